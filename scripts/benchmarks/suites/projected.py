"""`ProjectedKernel`, with the covariant map on a chain unless another is named.

The PennyLane peers are written by hand: one QNode on `default.qubit` for all rows' expectations,
and then an RBF kernel. sQUlearn's `ProjectedQuantumKernel` runs the same circuit on Qulacs, with
its caches off. These peers hold a whole state, so none runs at 100 qubits. qdiff simulates only
each qubit's [light cone](devices.md#light-cones), which is also why it leads at 10. Accuracies are
on held-out rows.
"""

from functools import partial

import jax
import numpy as np
import pennylane as qml
import torch
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import WhiteKernel
from sklearn.metrics.pairwise import rbf_kernel
from squlearn import Executor
from squlearn.encoding_circuit import QiskitEncodingCircuit
from squlearn.kernel import ProjectedQuantumKernel

from benchmarks.ansatz import JAX, jax_step
from benchmarks.harness import Timing, seconds, timed
from benchmarks.race import race
from benchmarks.suites.kernels import THETA, chain, covariant, qiskit_covariant
from qdiff import CovariantMap, FidelityKernel, ProjectedKernel, QuantumSVC, TableMap, ZZMap

GAMMA = 0.1


def rows(count, n_features):
    return np.random.default_rng(0).normal(size=(count, n_features))


@qml.qnode(qml.device("default.qubit"))
def bloch_vectors(X, theta=THETA):
    covariant(X, theta)
    wires = range(X.shape[-1] // 2)
    return [qml.expval(axis(wire)) for axis in (qml.X, qml.Y, qml.Z) for wire in wires]


def on_jax(X, theta=THETA):
    features = jax.vmap(lambda x: jax.numpy.stack(bloch_vectors(x, theta)))(X)
    squares = (features**2).sum(1)
    return jax.numpy.exp(-GAMMA * (squares[:, None] + squares - 2 * features @ features.T))


def squlearn(n_wires, X):
    circuit = QiskitEncodingCircuit(qiskit_covariant(n_wires))
    executor = Executor("qulacs", caching=False)
    kernel = ProjectedQuantumKernel(circuit, executor, gamma=GAMMA, caching=False)
    return lambda: kernel.evaluate(X)


def matrices():
    for n_wires, count in ((4, 20), (10, 100), (10, 1000)):
        X = rows(count, 2 * n_wires)
        kernel = ProjectedKernel(CovariantMap(chain(n_wires), THETA), GAMMA)
        peers = {
            "PennyLane": lambda X=X: rbf_kernel(np.stack(bloch_vectors(X), 1), gamma=GAMMA),
            JAX: jax_step(on_jax, X),
        }
        if count < 1000:  # where it takes seconds
            peers["sQUlearn"] = squlearn(n_wires, X)
        job = f"Gram matrix, {n_wires} qubits, {count:,} rows"
        yield race(job, "kernel", partial(kernel, X), peers)


def gradient():
    X, kernel = torch.tensor(rows(200, 20)), ProjectedKernel(CovariantMap(chain(10)), GAMMA)
    theta = torch.tensor(THETA, dtype=torch.float64, requires_grad=True)

    def by_hand():
        features = torch.stack(bloch_vectors(X, theta), 1)
        return torch.exp(-GAMMA * torch.cdist(features, features) ** 2)

    yield race(
        "Gram matrix and its gradient, 10 qubits, 200 rows",
        "kernel, torch",
        lambda: torch.autograd.grad(kernel(X, theta=theta).mean(), theta)[0],
        {
            "PennyLane": lambda: torch.autograd.grad(by_hand().mean(), theta)[0],
            JAX: jax_step(
                jax.jacfwd(lambda X, theta: on_jax(X, theta).mean(), 1), X.numpy(), THETA
            ),
        },
    )


def wide():
    for name, feature_map, X in (
        ("heavy-hex graph", CovariantMap.from_backend("fake_fez", 100, THETA), rows(1000, 200)),
        ("ZZ map on a chain", ZZMap(edges="linear"), rows(1000, 100)),
    ):
        kernel = ProjectedKernel(feature_map)
        first = timed(kernel, X)[1]
        later = seconds(partial(kernel, X), warm=False)
        job = f"Gram matrix, {name}, 100 qubits, 1,000 rows"
        yield Timing(job, "kernel", later, references={"the first call": first})

    X = rows(1000, 100)
    y = X[:, 0] + X[:, 1] * X[:, 2] > 0
    model = QuantumSVC(kernel="projected", random_state=0)
    elapsed = timed(model.fit, X[:500], y[:500])[1]
    note = f"accuracy {model.score(X[500:], y[500:]):.0%}"
    yield Timing("QuantumSVC with alignment, 100 qubits, 500 rows", "estimator", elapsed, note=note)


def gaussian_processes():
    X = rows(400, 4)
    y = np.sin(2 * X[:, 0]) * X[:, 1] + 0.1 * np.random.default_rng(1).normal(size=len(X))
    for kind in (FidelityKernel, ProjectedKernel):
        kernel = 1.0 * kind(TableMap(theta=np.zeros(4))) + WhiteKernel(0.1)
        process = GaussianProcessRegressor(kernel)
        elapsed = timed(process.fit, X[:200], y[:200])[1]
        job = f"Gaussian process that trains a {kind.__name__}, table map, 5 qubits, 200 rows"
        yield Timing(job, "scikit-learn", elapsed, note=f"R² {process.score(X[200:], y[200:]):.2f}")


def run():
    for part in (matrices, gradient, wide, gaussian_processes):
        yield from part()
