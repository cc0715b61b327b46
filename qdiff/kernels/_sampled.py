"""Matrices with shot noise: drawing one from exact fidelities, and repairing one."""

from contextlib import suppress

import numpy as np

from qdiff._arrays import Floats
from qdiff._limits import require_memory
from qdiff.kernels._rows import distinct_rows, submatrix

#: Bytes an entry, while pairs are sorted out or a matrix is repaired.
MEASURED_BYTES = 64


def draw_shots(
    exact: Floats, X: Floats, Y: Floats | None, shots: int, rng: np.random.Generator
) -> Floats:
    """What ideal overlap circuits would give: one binomial count for each distinct pair."""
    rows, row_of = distinct_rows(X)
    columns, column_of = (rows, row_of) if Y is None else distinct_rows(Y)
    chances = submatrix(exact, rows, columns)
    drawn = ~np.tri(len(rows), dtype=bool) if Y is None else ...
    measured = np.zeros(chances.shape)
    measured[drawn] = rng.binomial(shots, chances[drawn].clip(0, 1)) / shots
    if Y is None:
        measured += measured.T
        np.fill_diagonal(measured, 1)
    return submatrix(measured, row_of, column_of)


def repair(matrix: Floats, X: Floats, unit_diagonal: bool) -> Floats:
    """Make the training matrix of ``X`` positive semidefinite. Equal rows stay equal."""
    first, inverse = distinct_rows(X)
    repaired = _nearest_of_same_trace(submatrix(matrix, first, first).astype(float, copy=False))
    if unit_diagonal:
        norms = np.sqrt(repaired.diagonal())
        repaired /= np.outer(norms, norms)
        np.fill_diagonal(repaired, 1)
    return submatrix(repaired, inverse, inverse).astype(matrix.dtype, copy=False)


def spectrum_if_indefinite(matrix: Floats) -> tuple[Floats, Floats] | None:
    with suppress(np.linalg.LinAlgError):
        np.linalg.cholesky(matrix)  # a far quicker test than the eigenvalues
        return None
    require_memory(MEASURED_BYTES * matrix.size, "Repairing the Gram matrix", "Use fewer rows.")
    values, vectors = np.linalg.eigh(matrix.astype(float, copy=False))
    return (values, vectors) if values[0] < -1e-11 else None


def _nearest_of_same_trace(matrix: Floats) -> Floats:
    """Lower all eigenvalues by one amount, and drop those that are then negative.

    Merely dropping negative eigenvalues would inflate the diagonal, and scaling that back to 1
    would shrink every entry: the result would be further from the truth than the raw matrix.
    """
    if (spectrum := spectrum_if_indefinite(matrix)) is None:
        return matrix
    values, vectors = spectrum
    shift = np.max((values[::-1].cumsum() - values.sum()) / np.arange(1, len(values) + 1))
    # The matrix, less the shift, plus what brings the dropped eigenvalues back to zero.
    dropped = vectors[:, values < shift] * np.sqrt(shift - values[values < shift])
    repaired = dropped @ dropped.T
    repaired += matrix
    repaired[np.diag_indices(len(matrix))] -= shift
    return repaired
