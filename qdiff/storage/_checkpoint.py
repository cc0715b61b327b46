"""Checkpoints from which a broken run goes on as if nothing had happened."""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from qdiff import __version__
from qdiff._fitting import fits_are_provisional
from qdiff.storage._atomic import FilePath, remove_abandoned_drafts
from qdiff.storage._codec import Encoder, digest
from qdiff.storage._file import FORMAT_VERSION, load, write
from qdiff.storage._fingerprint import fingerprint

_SECONDS_BETWEEN_WRITES = 1.0
_WORK_PER_WRITE = 50

logger = logging.getLogger(__name__)


class Checkpoint:
    """The saved state of one training run.

    Parameters
    ----------
    folder : path-like or None
        Where checkpoints are kept. With None, and in a dry run, every method does nothing.
    *identity
        The settings and the data that decide the run's result. The file is named by their digest,
        so the same run finds it again, and other runs can share the folder. Functions, torch
        modules and devices count by their :func:`fingerprint`.
    rng : numpy.random.Generator, optional
        A generator outside the run's own state, such as a device's, to save and restore with it.

    Examples
    --------
    >>> checkpoint = Checkpoint("checkpoints", {"learning_rate": 0.1})
    >>> step = checkpoint.restore() or 0
    >>> checkpoint.update(lambda: step)
    >>> checkpoint.finish()
    """

    def __init__(
        self, folder: FilePath | None, *identity: object, rng: np.random.Generator | None = None
    ) -> None:
        self._rng = rng
        self.path = None
        if folder is not None and not fits_are_provisional():
            encoder = Encoder()
            tree = encoder.encode([__version__, FORMAT_VERSION, rng is None, *identity])
            text = json.dumps([tree, fingerprint(encoder.externals)])
            self.path = Path(folder) / f"{digest(text, encoder.arrays)[:32]}.checkpoint"
        self._due = monotonic() + _SECONDS_BETWEEN_WRITES

    def restore(self) -> Any:
        """Return the state that was last written, or None if the run is new."""
        if self.path is None or not self.path.exists():
            return None
        logger.info("Resuming from %s", self.path)
        state, rng = load(self.path)
        if self._rng is not None:
            self._rng.bit_generator.state = rng.bit_generator.state
        return state

    def update(self, state: Callable[[], object]) -> None:
        """Write ``state()`` at most once a second, spending at most 2% of the time on it."""
        if self.path is not None and (start := monotonic()) >= self._due:
            write((state(), self._rng), self.path)
            end = monotonic()
            self._due = end + max(_SECONDS_BETWEEN_WRITES, _WORK_PER_WRITE * (end - start))

    def finish(self) -> None:
        """Remove the checkpoint of a run that has ended."""
        if self.path is not None:
            self.path.unlink(missing_ok=True)
            remove_abandoned_drafts(self.path.parent)
