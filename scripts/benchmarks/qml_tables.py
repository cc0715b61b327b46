"""The 114 tables of Bowles, Ahmed and Schuld, and the scores that their paper reports.

They are from "Better than classical? The subtle art of benchmarking quantum machine learning
models" (2024), and were made by the generators of XanaduAI/qml-benchmarks (Apache-2.0). Each has
240 training rows and 60 test rows, with labels of ±1.
"""

from typing import NamedTuple

import numpy as np

from .public_data import find


class Table(NamedTuple):
    name: str
    X_train: np.ndarray
    y_train: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray


class Reference(NamedTuple):
    """Mean test accuracies in a family, of models tuned by grid search on each table.

    The SVC's is the paper's grid rerun on these files. The others are the paper's best, and some
    of its quantum models ran on the smaller tables only.
    """

    tuned_svc: float
    quantum_kernel: float
    variational: float


REFERENCES = {
    "linearly_separable": Reference(0.991, 0.969, 0.996),
    "hidden_manifold": Reference(0.804, 0.793, 0.794),
    "hidden_manifold_diff": Reference(0.793, 0.776, 0.768),
    "hyperplanes_diff": Reference(0.769, 0.776, 0.787),
    "two_curves": Reference(0.989, 0.974, 0.947),
    "two_curves_diff": Reference(0.939, 0.929, 0.872),
}


def load_families() -> dict[str, list[Table]]:
    """The 19 tables of each family; no family if they are not in the data folder."""
    path = find("qml-benchmarks/tables.npz")
    if path is None:
        return {}
    families: dict[str, list[Table]] = {family: [] for family in REFERENCES}
    with np.load(path) as arrays:
        for key in sorted({key.rpartition("/")[0] for key in arrays}):
            family, name = key.split("/")
            train, test = arrays[f"{key}/train"], arrays[f"{key}/test"]
            table = Table(name, train[:, :-1], train[:, -1], test[:, :-1], test[:, -1])
            families[family].append(table)
    return families
