"""The projected kernel, with the covariant map on a chain unless another is named.

sQUlearn's `ProjectedQuantumKernel` runs the same circuit with its caches off, on Qulacs and, in the
smallest job, on its slower default executor. The PennyLane peer is written by hand: one broadcast
QNode on `default.qubit` for all expectations, then scikit-learn's RBF kernel. These peers hold a
state, so none runs at 100 qubits; there our first call is timed apart. Accuracies are on held-out
rows.
"""

import numpy as np
import pennylane as qml
import torch
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import WhiteKernel
from sklearn.metrics.pairwise import rbf_kernel
from squlearn import Executor
from squlearn.encoding_circuit import QiskitEncodingCircuit
from squlearn.kernel import ProjectedQuantumKernel

from benchmarks.harness import Timing, seconds
from benchmarks.race import race
from benchmarks.suites.kernels import THETA, chain, covariant, once, qiskit_covariant
from qdiff import CovariantMap, FidelityKernel, ProjectedKernel, QuantumSVC, TableMap, ZZMap

GAMMA = 0.1


def rows(count, n_features):
    return np.random.default_rng(0).normal(size=(count, n_features))


@qml.qnode(qml.device("default.qubit"))
def bloch_vectors(X, theta=THETA):
    covariant(X, theta)
    wires = range(X.shape[1] // 2)
    return [qml.expval(axis(wire)) for axis in (qml.X, qml.Y, qml.Z) for wire in wires]


def squlearn(n_wires, executor, X):
    circuit = QiskitEncodingCircuit(qiskit_covariant(n_wires))
    executor = Executor(executor, caching=False)
    kernel = ProjectedQuantumKernel(circuit, executor, gamma=GAMMA, caching=False)
    return lambda: kernel.evaluate(X)


def matrices():
    for n_wires, count in ((4, 20), (10, 100), (10, 1000)):
        X = rows(count, 2 * n_wires)
        kernel = ProjectedKernel(CovariantMap(chain(n_wires), THETA), GAMMA)
        peers = {
            "PennyLane": lambda X=X: rbf_kernel(np.stack(bloch_vectors(X), 1), gamma=GAMMA),
            "sQUlearn on Qulacs": squlearn(n_wires, "qulacs", X),
        }
        if count <= 20:
            peers["sQUlearn on PennyLane"] = squlearn(n_wires, "pennylane", X)
        job = f"Gram matrix, {n_wires} qubits, {count:,} rows"
        yield race(job, "kernel", lambda kernel=kernel, X=X: kernel(X), peers)


def gradient():
    X, kernel = torch.tensor(rows(200, 20)), ProjectedKernel(CovariantMap(chain(10)), GAMMA)
    theta = torch.tensor(THETA, dtype=torch.float64, requires_grad=True)

    def by_hand():
        features = torch.stack(bloch_vectors(X, theta), 1)
        return torch.exp(-GAMMA * torch.cdist(features, features) ** 2)

    yield race(
        "Gram matrix and its gradient, 10 qubits, 200 rows",
        "torch",
        lambda: torch.autograd.grad(kernel(X, theta=theta).mean(), theta)[0],
        {"PennyLane": lambda: torch.autograd.grad(by_hand().mean(), theta)[0]},
    )


def wide():
    for name, feature_map, X in (
        ("heavy-hex graph", CovariantMap.from_backend("fake_fez", 100, THETA), rows(1000, 200)),
        ("ZZ map on a chain", ZZMap(edges="linear"), rows(1000, 100)),
    ):
        kernel = ProjectedKernel(feature_map)
        first = once(lambda kernel=kernel, X=X: kernel(X))[1]
        later = seconds(lambda kernel=kernel, X=X: kernel(X), warm=False)
        job = f"Gram matrix, {name}, 100 qubits, 1,000 rows"
        yield Timing(job, "kernel", later, references={"the first call": first})

    X = rows(1000, 100)
    y = X[:, 0] + X[:, 1] * X[:, 2] > 0
    model = QuantumSVC(kernel="projected", random_state=0)
    elapsed = once(lambda: model.fit(X[:500], y[:500]))[1]
    note = f"accuracy {model.score(X[500:], y[500:]):.0%}"
    yield Timing("QuantumSVC with alignment, 100 qubits, 500 rows", "estimator", elapsed, note=note)


def gaussian_processes():
    X = rows(400, 4)
    y = np.sin(2 * X[:, 0]) * X[:, 1] + 0.1 * np.random.default_rng(1).normal(size=len(X))
    for kind in (FidelityKernel, ProjectedKernel):
        kernel = 1.0 * kind(TableMap(theta=np.zeros(4))) + WhiteKernel(0.1)
        process = GaussianProcessRegressor(kernel)
        elapsed = once(lambda process=process: process.fit(X[:200], y[:200]))[1]
        job = f"Gaussian process that trains a {kind.__name__}, table map, 5 qubits, 200 rows"
        yield Timing(job, "kernel", elapsed, note=f"R² {process.score(X[200:], y[200:]):.2f}")


def run():
    for part in (matrices, gradient, wide, gaussian_processes):
        yield from part()
