"""What a symmetric circuit's counts say of the noise, by how far they break the symmetry.

Qubits differ, so noise pulls apart observables that are equal without it, and the more so the
stronger it is. That is evidence only where the circuit is known to have the symmetry.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from qdiff._arrays import Floats
from qdiff.diffusion.mitigation.counts import Table
from qdiff.diffusion.mitigation.narrow import NarrowDirections
from qdiff.storage import Storable, schema

_FEWEST_SYMMETRIES = 3  # as for shrinking them together
_EXPLAINED = 0.999  # the share of simulated runs whose asymmetry is put down to noise


@dataclass
class Asymmetry(Storable):
    """The narrow directions of measured frequencies, as further context for the score model."""

    centre: Annotated[Floats, "outcomes"]
    whitening: Annotated[Floats, "outcomes narrow"]
    largest: float  # the squared size beyond which noise does not explain it

    _schema = schema("centre", "whitening", "largest")

    @classmethod
    def fit(cls, narrow: NarrowDirections, frequencies: Table) -> Self | None:
        """None unless all narrow directions are symmetries, and no observable is one by itself."""
        if narrow.of_noisy.shape[1] < _FEWEST_SYMMETRIES or not narrow.is_pooled.all():
            return None
        centred = frequencies - narrow.usual
        root = linalg.cholesky(np.cov((centred @ narrow.of_noisy).T))
        whitening = narrow.of_noisy @ linalg.inv(root)
        sizes = np.sum((centred @ whitening) ** 2, axis=1)
        return cls(narrow.usual, whitening, float(np.quantile(sizes, _EXPLAINED)))

    def context(self, frequencies: Table, is_in_family: ArrayLike) -> Floats:
        """The asymmetry and a 1 where it is evidence, and elsewhere zeros."""
        asymmetry = (frequencies - self.centre) @ self.whitening
        is_evidence = (np.sum(asymmetry**2, axis=1) <= self.largest) & np.asarray(is_in_family)
        return np.column_stack([asymmetry * is_evidence[:, None], is_evidence])
