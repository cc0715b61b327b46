"""What it costs to bring a circuit of your own as an `Ansatz`, or to make the built-in one wide.
There is no peer here: each row stands beside qdiff's own built-in or narrow circuit.

All learn scikit-learn's Friedman 1, with 10 features. The user's circuit is the built-in one,
written out gate by gate, and a fit's time includes its trace. Width costs little because of a short
cut: without shots, [Pauli propagation](pauli.md) runs no shifted circuit, and gets the same
gradient in one backward pass.
"""

from itertools import pairwise

import numpy as np
import pennylane as qml
import torch
from sklearn.datasets import make_friedman1

from benchmarks.harness import Figure, Timing, counted, seconds
from qdiff import Ansatz, AnsatzLayer, QuantumRegressor, ReuploadingLayer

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


def layer_step(n_qubits, n_rows):
    x, ansatz = torch.tensor(X[:n_rows]), Ansatz(copy_of_ours, (3, n_qubits, 12))
    own, built_in = (
        seconds(lambda layer=layer: layer(x).square().mean().backward())
        for layer in (
            AnsatzLayer(ansatz, 10, "adjoint"),
            ReuploadingLayer(10, n_qubits, 3, "adjoint"),
        )
    )
    job = f"A user's circuit, a step by adjoint, {n_qubits} qubits, {counted(n_rows, 'row')}"
    return Timing(job, "torch layer", own, references={"built in": built_in})


def run():
    for n_qubits, method, epochs in (
        (4, "parameter-shift", 100),
        (4, "adjoint", 100),
        (8, "adjoint", 100),
    ):
        ansatz = Ansatz(copy_of_ours, (3, n_qubits, 12))
        own = fit_seconds(epochs, ansatz=ansatz, diff_method=method)
        ours = fit_seconds(epochs, n_qubits=n_qubits, diff_method=method)
        job = f"A user's circuit, a fit of {epochs} epochs by {method}, {n_qubits} qubits, 768 rows"
        yield Timing(
            job,
            "estimator",
            own,
            references={"built in": ours},
            note=f"ratio {own / ours:.2f}",
        )
    yield layer_step(4, 1)
    yield layer_step(60, 256)

    narrow = fit_seconds(30, n_qubits=4) / 30
    for name, edges in ("a ring", None), ("fake_fez's couplers", "fake_fez"):
        wide = fit_seconds(30, n_qubits=100, edges=edges) / 30
        model = QuantumRegressor(100, 3, edges=edges, random_state=0).fit(*TRAIN)
        job = f"Epoch by parameter shift, 100 qubits on {name}, 3 layers, 768 rows"
        yield Timing(
            job,
            "estimator",
            wide,
            references={"on 4 qubits": narrow},
            note=f"ratio {wide / narrow:.1f}",
        )
        yield Figure(f"Test R² at 100 qubits on {name}", f"{model.score(*TEST):.3f}")
