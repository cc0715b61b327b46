"""A power of the kernel, for wide maps whose fidelities are all tiny."""

import numpy as np

from qdiff._arrays import Floats
from qdiff.kernels._rows import distinct_rows
from qdiff.kernels._sampled import spectrum_if_indefinite

# A kernel is concentrated if nine rows in ten have no neighbour above the first. The power then
# raises the median row's nearest neighbour to the second.
_CONCENTRATED, _RAISED = 0.1, 0.5
_LEAST_EIGENVALUE = 1e-8


def choose_power(gram: Floats, X: Floats) -> float:
    """1, unless the kernel is so small off the diagonal that the intercept would decide alone."""
    _, names = distinct_rows(X)
    rows = slice(None, None, max(1, len(X) // 256))
    nearest = np.where(names[rows, None] == names, 0, gram[rows]).max(axis=1)
    typical = float(np.median(nearest))
    concentrated = typical > 0 and np.quantile(nearest, 0.9) < _CONCENTRATED
    return float(np.log(_RAISED) / np.log(typical)) if concentrated else 1.0


def to_power(gram: Floats, power: float) -> Floats:
    """Raise each entry to ``power``, in place."""
    return gram if power == 1 else np.power(gram.clip(0, None, out=gram), power, out=gram)


def positive_part(gram: Floats) -> Floats | None:
    """W such that, with k(x) a row of ``gram``, k(x) W Wᵀ k(y)ᵀ is its semidefinite part.

    That is a true kernel for new rows too. It is None where ``gram`` has no other part.
    """
    if (spectrum := spectrum_if_indefinite(gram)) is None:
        return None
    values, vectors = spectrum
    kept = values > _LEAST_EIGENVALUE
    return vectors[:, kept] / np.sqrt(values[kept])
