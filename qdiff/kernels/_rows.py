"""Finding equal rows, so that no circuit runs twice and no fit depends on their order."""

import numpy as np
from numpy.typing import ArrayLike

from qdiff._arrays import Floats, Integers


def distinct_rows(rows: Floats) -> tuple[Integers, Integers]:
    """Return where each distinct row first stands, and each row's index among the distinct ones."""
    # Adding zero turns −0.0 into 0.0, after which equal rows are equal bytes.
    rows = np.ascontiguousarray(rows + 0.0)
    keys = rows.view(np.dtype((np.void, rows.itemsize * rows.shape[1]))).ravel()
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first, inverse


def submatrix(matrix: Floats, rows: Integers, columns: Integers) -> Floats:
    return matrix.take(rows, 0).take(columns, 1)


def merge_rows(
    X: Floats, y: np.ndarray, sample_weight: ArrayLike | None
) -> tuple[Integers, np.ndarray]:
    """Return where the distinct rows of nonzero weight first stand, and their summed weights.

    They come sorted by their features, so a fit does not depend on the order of the rows.
    """
    weights = np.ones(len(X)) if sample_weight is None else np.asarray(sample_weight, dtype=float)
    if weights.shape != (len(X),) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(
            f"sample_weight must be {len(X)} finite numbers of at least 0, one for each row; "
            f"got shape {weights.shape}."
        )
    (kept,) = np.nonzero(weights)
    if not len(kept):
        raise ValueError("Every sample weight is zero; at least one must be positive.")
    first, inverse = distinct_rows(np.column_stack([X[kept], y[kept]]))
    return kept[first], np.bincount(inverse, weights[kept])
