"""How `intervals` gets a posterior out of the mitigated devices, and replays its draws."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Annotated, NamedTuple

import numpy as np

from qdiff._arrays import Floats
from qdiff._fitting import fits_are_provisional
from qdiff.diffusion.novelty import SHARE_WORTH_A_WARNING

Numbers = Annotated[Floats, "rows numbers"]


class Uncertain(NamedTuple):
    """A circuit's mitigated probabilities or expectations, and others that they might be."""

    estimate: Numbers
    draws: Annotated[Floats, "draws rows numbers"]
    #: The draws as if all circuits erred together, unless `draws` has the right correlations.
    aligned: Annotated[Floats, "draws rows numbers"] | None
    extreme: Numbers  # at the bounds that the draws come near
    scrambled: Numbers  # random where flagged, which shows the results that rest on those


Run = Callable[[], list[Uncertain]]

Responder = Callable[[Run, list[int]], list[Numbers]]
"""Gives the numbers for a call's circuits, which have so many rows each. It need not run them."""

current_responder: ContextVar[Responder | None] = ContextVar("responder", default=None)


@contextmanager
def responding(responder: Responder) -> Iterator[None]:
    """Have every mitigated device in the block answer through ``responder``."""
    token = current_responder.set(responder)
    try:
        yield
    finally:
        current_responder.reset(token)


def warn_of_flags(flagged: Sequence[np.ndarray], message: str) -> None:
    """Warn if many are flagged, but not of the random results of a dry run."""
    flags = np.concatenate([np.zeros(0, bool), *(part.ravel() for part in flagged)])
    if flags.sum() > SHARE_WORTH_A_WARNING * len(flags) and not fits_are_provisional():
        warnings.warn(f"{flags.sum()} of {len(flags)} {message}", stacklevel=3)
