"""The training rows: their weights, their scale, and their division into held-out and batches."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from qdiff._arrays import Array, Floats
from qdiff._limits import check_count
from qdiff._scaling import check_range, moments

_FEWEST_HELD_OUT = 5
_MOST_HELD_OUT = 10_000
_LARGEST = 1e6


class Rows(NamedTuple):
    """Features, the targets of a `Loss`, and each row's weight unless all are 1."""

    X: Array
    y: Array
    weight: Array | None = None

    @property
    def count(self) -> float:  # type: ignore[override]
        """How many rows they stand for. Weights that sum to less are shares, and not counts."""
        return len(self.X) if self.weight is None else max(len(self.X), float(self.weight.sum()))

    def map(self, function: Callable[[Array], Array]) -> "Rows":
        return Rows(function(self.X), function(self.y), self._weight(function))

    def take(self, indices: Array | slice) -> "Rows":
        return self.map(lambda column: column[indices])

    def normalised(self) -> "Rows":
        """With weights whose mean is 1."""
        return self._replace(weight=self._weight(lambda weight: weight / weight.mean()))

    def _weight(self, function: Callable[[Array], Array]) -> Array | None:
        return None if self.weight is None else function(self.weight)


def weighted(X: Floats, y: np.ndarray, sample_weight: ArrayLike | None) -> Rows:
    """The rows that have any weight."""
    if sample_weight is None:
        return Rows(X, y)
    if isinstance(sample_weight, int | float):
        sample_weight = np.full(len(X), sample_weight)
    weight = check_array(sample_weight, dtype=float, ensure_2d=False, input_name="sample_weight")
    if weight.shape != (len(X),):
        raise ValueError(f"sample_weight must have shape ({len(X)},); got {weight.shape}.")
    if weight.min() < 0 or not weight.any():
        raise ValueError("sample_weight must hold no negative weight, and not all can be zero.")
    return Rows(X, y) if (weight == 1).all() else Rows(X, y, weight).take(weight > 0)


def merged(rows: Rows) -> Rows:
    """Equal rows as one, with the sum of their weights, in an order of their own.

    So a weight of 2 gives the very model that the row would give twice, and no row is held out
    while its copy is trained on.
    """
    X, y, weight = np.asarray(rows.X), np.asarray(rows.y), rows.weight
    if weight is None and len(np.unique(X[:, 0])) == len(X):
        return rows
    table = np.ascontiguousarray(np.column_stack([X, y]))
    keys = table.view(np.dtype((np.void, table[0].nbytes))).ravel()
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    if weight is None and len(first) == len(X):
        return rows
    return Rows(X[first], y[first], np.bincount(group, weight).astype(float))


def standardiser(
    values: Array, name: str, wanted: bool, weight: Array | None
) -> tuple[Floats, Floats]:
    """Each column's mean and scale, or 0 and 1 if standardising is not ``wanted``."""
    if wanted:
        return moments(np.asarray(values), name, None if weight is None else np.asarray(weight))
    check_range(np.asarray(values), name, "set standardize=True")
    return np.zeros(values.shape[1]), np.ones(values.shape[1])


def rescaled(values: Array, mean: Floats, scale: Floats, name: str) -> Floats:
    """Training values as the model sees them, unless they lie too far out for it to learn."""
    with np.errstate(over="ignore"):
        scaled = (np.asarray(values) - mean) / scale
    if max(scaled.max(), -scaled.min()) > _LARGEST:
        raise ValueError(
            f"{name} lies too far from the scale that the model works on. Rescale {name}, or fit "
            "with standardize=True and warm_start=False."
        )
    return np.ascontiguousarray(scaled)


def hold_out(rows: Rows, fraction: float, seed: int) -> tuple[Rows, Rows | None]:
    """Rows to train on, and random ones for validation: a share of each class, never all of one."""
    targets, n_rows = np.asarray(rows.y), len(rows.y)
    fraction = min(fraction, _MOST_HELD_OUT / n_rows)
    classes = targets if targets.dtype.kind == "i" else np.zeros(n_rows)
    order = np.random.default_rng(seed).permutation(n_rows)
    held = np.zeros(n_rows, dtype=bool)
    for label in np.unique(classes):
        members = order[classes[order] == label]
        held[members[: int(fraction * len(members))]] = True
    if held.sum() < _FEWEST_HELD_OUT:  # so few rows would stop training by chance
        return rows, None
    # A row that stands for many is too much of the table to go unlearnt.
    is_common = False if rows.weight is None else np.asarray(rows.weight) * fraction >= 1
    return rows.take(~held | is_common), rows.take(held)


def batch_count(n_rows: int, batch_size: int | str) -> int:
    """The steps in an epoch. "auto" gives small tables up to 4, and large ones larger batches."""
    if batch_size != "auto":
        return -(-n_rows // check_count("batch_size", batch_size))
    size = min(max(128, n_rows // 32), 1024)
    return max(-(-n_rows // size), min(4, n_rows // 16))
