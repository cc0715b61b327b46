"""What "auto" stands for: the designs that a fit may try, and how one is chosen."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from qdiff._arrays import Array, Floats, to_numpy


class Design(NamedTuple):
    """The settings that the data may decide. Each is a parameter of the estimators."""

    n_qubits: int
    n_layers: int
    optimizer: Any
    penalty: str
    alpha: float
    weight_scale: float | str
    tame_tails: bool


class Trial(NamedTuple):
    """How a design did on the held-out rows."""

    errors: Floats
    epochs: int
    validation_curve: list[float]


MOST_NARROW_QUBITS = 8
MOST_WIDE_LAYERS = 3  # deeper, a wide circuit is no longer cheap to simulate
WIDE_EPOCHS = 150
_MOST_FULL_BATCH_ROWS = 20_000
_MOST_FEATURES_TO_OSCILLATE = 4  # with more, random high frequencies only memorise the rows
_MOST_WEIGHTS_A_LAYER = 2048
_NEGLIGIBLE_SHARE = 0.01


def narrow_design(n_outputs: int) -> Design:
    """A circuit that any processor holds. Its penalty finds the few features that matter."""
    n_qubits = min(max(4, n_outputs), MOST_NARROW_QUBITS)
    return Design(n_qubits, 3, "adam", "sparse", 0.25, "auto", True)


def wide_designs(n_rows: int, n_features: int, n_outputs: int) -> list[Design]:
    """Shallow circuits with many directions, for smooth, detailed and wavy targets."""
    directions = min(2 * n_features, _MOST_WEIGHTS_A_LAYER // n_features)
    n_qubits = min(max(16, directions, 2 * n_outputs), 64)
    optimizer = "lbfgs" if n_rows <= _MOST_FULL_BATCH_ROWS else "adam"
    # Each alpha, with the spread of the first angles over the rows.
    scales = [(15.0, 0.35), (0.2, 0.7)] + [(0.02, 3.0)] * (
        n_features <= _MOST_FEATURES_TO_OSCILLATE
    )
    return [
        Design(n_qubits, 2, optimizer, "ridge", alpha, spread / n_features**0.5, True)
        for alpha, spread in scales
    ]


def explains_all(trial: Trial, targets: Array) -> bool:
    """Whether the squared errors leave too little to gain for a model that fewer backends run."""
    return bool(trial.errors.mean() < _NEGLIGIBLE_SHARE * to_numpy(targets).var(axis=0).mean())


def choose(trials: Sequence[Trial], weight: Array | None) -> int:
    """The index of the best, among the first and those that lead it by a standard error.

    The first is the narrow design, which more backends can run.
    """
    shares = 1 if weight is None else np.asarray(weight / weight.mean())
    gains = shares * np.array([trials[0].errors - trial.errors for trial in trials])
    means, errors = gains.mean(axis=1), gains.std(axis=1) / np.sqrt(gains.shape[1])
    return int(np.argmax(np.where(means > errors, means, 0)))
