"""Whole fits of a user's circuit, of wide circuits, and of the designs that the defaults try.

All learn Friedman 1, with 10 features. The user's circuit is the built-in one, written out gate by
gate, and its time includes tracing. Without shots, Pauli propagation gives the gradient that the
shifted circuits would in one sweep, which is why width costs so little.
"""

from itertools import pairwise

import numpy as np
import pennylane as qml
from sklearn.datasets import make_friedman1

from benchmarks.harness import Figure, Timing, seconds
from qdiff import Ansatz, QuantumRegressor

X, y = make_friedman1(2768, 10, noise=1, random_state=0)
TRAIN, TEST = (X[:768], y[:768]), (X[768:], y[768:])


def copy_of_ours(x, weights):
    wires = range(weights.shape[1])
    for wire in wires:
        qml.H(wire)
    for depth, layer in enumerate(weights):
        for pair in pairwise([wires[-1], *wires] if depth else []):
            qml.CZ(pair)
        for wire, w in zip(wires, layer, strict=True):
            qml.RY(np.dot(w[:-2], x) + w[-2], wire)
            qml.H(wire)
            qml.RZ(w[-1], wire)
    return [qml.expval(qml.Z(wire)) for wire in wires]


def fit_seconds(epochs, **options):
    model = QuantumRegressor(**options, max_iter=epochs, early_stopping=False, random_state=0)
    return seconds(lambda: model.fit(*TRAIN))


def run():
    for n_qubits, method, epochs in (
        (4, "parameter-shift", 100),
        (4, "adjoint", 100),
        (8, "adjoint", 100),
    ):
        ansatz = Ansatz(copy_of_ours, (3, n_qubits, 12))
        own = fit_seconds(epochs, ansatz=ansatz, diff_method=method)
        ours = fit_seconds(epochs, n_qubits=n_qubits, diff_method=method)
        job = f"{epochs} epochs of a user's circuit, {method}, {n_qubits} qubits, 768 rows"
        yield Timing(
            job,
            "estimator",
            own,
            references={"built in": ours},
            note=f"{own / ours:.2f} times that",
        )

    narrow = fit_seconds(30, n_qubits=4) / 30
    for name, edges in ("a ring", None), ("fake_fez's couplers", "fake_fez"):
        wide = fit_seconds(30, n_qubits=100, edges=edges) / 30
        model = QuantumRegressor(100, 3, edges=edges, random_state=0).fit(*TRAIN)
        job = f"Epoch by parameter shift, 100 qubits on {name}, 3 layers, 768 rows"
        yield Timing(
            job,
            "estimator",
            wide,
            references={"4 qubits": narrow},
            note=f"{wide / narrow:.1f} times that",
        )
        yield Figure(f"Test R² at 100 qubits on {name}", f"{model.score(*TEST):.3f}")
