"""Making the intervals of a counts model as wide as its errors on known circuits show."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg

from qdiff.diffusion.mitigation.counts import Draws, Table
from qdiff.diffusion.mitigation.estimate import central
from qdiff.diffusion.score.conditional import white_draws
from qdiff.storage import Storable, schema

FEWEST_KNOWN = 4
_LEVEL = 0.9
_HEAVIEST_WORD = 2  # the words that users mostly ask for, and that noise leaves a signal in


@dataclass
class Widths(Storable):
    """Draws come ``share`` as far from the estimate, and each parity errs by ``excess`` besides.

    Only one of the two departs from its default. The excess is added, not multiplied, since an
    error that the noise model lacks does not shrink with more shots.
    """

    share: float = 1.0
    excess: float = 0.0

    _schema = schema("share", "excess")

    @classmethod
    def fit(cls, estimates: Table, draws: Draws, ideal: Table) -> Self:
        """The narrowest whose intervals hold the known answers as often as they claim to."""
        size = ideal.shape[1]
        signs = linalg.hadamard(size)[:, np.bitwise_count(np.arange(size)) <= _HEAVIEST_WORD][:, 1:]
        truth = ideal @ signs
        # As in conformal prediction, few errors must be covered more often than later ones.
        wanted = _LEVEL + 0.2 / len(ideal)
        choices = [cls(share=share) for share in np.linspace(0.6, 1, 9)]
        choices += [cls(excess=excess) for excess in np.geomspace(0.002, 0.5, 40)]
        for widths in choices:
            low, high = central(widths.apply(estimates, draws) @ signs, [estimates @ signs], _LEVEL)
            # An interval is taken on to a bound that it comes near.
            reach = (high - low) / 4
            low, high = (
                np.where(low < reach - 1, -np.inf, low),
                np.where(high > 1 - reach, np.inf, high),
            )
            if np.mean((low <= truth) & (truth <= high)) >= wanted:
                break
        return widths

    def apply(self, estimates: Table, draws: Draws) -> Draws:
        n_draws, _, size = draws.shape
        if not self.excess:
            return draws + (1 - self.share) * (estimates - draws)
        errors = white_draws(n_draws, size - 1, [0, 8]) @ linalg.hadamard(size)[1:] / size
        # Made distributions again, draws would move away from a result that has rare outcomes.
        return draws + self.excess * errors
