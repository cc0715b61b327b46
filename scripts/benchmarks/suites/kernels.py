"""Gram matrices and alignment, with the covariant map on a chain unless another is named.

The PennyLane peer is written by hand: one broadcast QNode on `default.qubit` for all states, then
one matrix product. Qiskit's is `FidelityStatevectorKernel`. With shots, all three draw binomial
counts from exact fidelities, and all but Qiskit repair the matrix. Rows that name overlap circuits
run one for each pair, in Qiskit by `FidelityQuantumKernel`. Sampled entries must agree within
what their shots allow. Accuracies are on held-out rows.
"""

import time
import tracemalloc
from itertools import pairwise

import numpy as np
import pennylane as qml
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit_machine_learning.kernels import FidelityQuantumKernel, FidelityStatevectorKernel
from scipy.linalg.blas import zherk
from scipy.stats import norm
from sklearn import datasets
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.harness import Figure, Timing, seconds
from benchmarks.race import race
from qdiff import CovariantMap, FeatureMap, FidelityKernel, QuantumSVC, ZZMap
from qdiff.datasets import make_cosets

THETA = 1.0


def chain(n_wires):
    return list(pairwise(range(n_wires)))


def covariant(x, theta=THETA):
    n_wires = x.shape[-1] // 2
    for wire in range(n_wires):
        qml.RY(theta, wire)
    for edge in chain(n_wires):
        qml.CZ(edge)
    for wire in range(n_wires):
        qml.RZ(-2 * x[..., 2 * wire + 1], wire)
        qml.RX(-2 * x[..., 2 * wire], wire)


def qiskit_covariant(n_wires):
    circuit, x = QuantumCircuit(n_wires), ParameterVector("x", 2 * n_wires)
    circuit.ry(THETA, range(n_wires))
    for edge in chain(n_wires):
        circuit.cz(*edge)
    for wire in range(n_wires):
        circuit.rz(-2 * x[2 * wire + 1], wire)
        circuit.rx(-2 * x[2 * wire], wire)
    return circuit


def states_of(function, *arguments):
    @qml.qnode(qml.device("default.qubit"))
    def circuit(*arguments):
        function(*arguments)
        return qml.state()

    return circuit(*arguments)


def by_hand(function, *arguments):
    states = states_of(function, *arguments)
    return abs(states @ states.conj().T) ** 2


def once(call):
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def exact_matrices():
    for n_wires, rows in ((4, 20), (7, 200), (14, 100), (10, 2000)):
        X = make_cosets(chain(n_wires), rows, random_state=0)[0]
        kernel = FidelityKernel(CovariantMap(chain(n_wires), THETA))
        qiskit = FidelityStatevectorKernel(feature_map=qiskit_covariant(n_wires))
        references = {}
        if rows == 2000:
            states = states_of(covariant, X).T
            references["the bare Hermitian product"] = lambda s=states: zherk(1, s, trans=2)
        row = race(
            f"Gram matrix, {n_wires} qubits, {rows:,} rows",
            "kernel",
            lambda kernel=kernel, X=X: kernel(X),
            {"PennyLane": lambda X=X: by_hand(covariant, X)},
            references=references,
        )
        theirs, row.peers["Qiskit"] = once(lambda qiskit=qiskit, X=X: qiskit.evaluate(X))
        np.testing.assert_allclose(theirs, kernel(X), atol=1e-9)
        yield row


def other_maps():
    def own(x):
        qml.IQPEmbedding(x, range(8), n_repeats=2)

    X = np.random.default_rng(0).normal(size=(500, 8))
    for name, feature_map, function in (
        ("ZZ map", ZZMap(), ZZMap()),
        ("own function", FeatureMap(own), own),
    ):
        yield race(
            f"Gram matrix, {name}, 8 qubits, 500 rows",
            "kernel",
            lambda feature_map=feature_map: FidelityKernel(feature_map)(X),
            {"PennyLane": lambda function=function: by_hand(function, X)},
        )


def shot_tolerance(exact, shots):
    """What the largest gap between two samplings of ``exact`` passes once in 1,000 runs."""
    return norm.isf(1e-3 / 2 / exact.size) * np.sqrt(2 * (exact * (1 - exact)).max() / shots)


def check_shot_noise(sampled, exact, shots):
    """The squared errors must sum to the binomial variances, within five standard deviations."""
    variances = exact * (1 - exact) / shots
    spread = np.sqrt((2 * variances**2 + variances / shots**2).sum())
    np.testing.assert_allclose(((sampled - exact) ** 2).sum(), variances.sum(), atol=5 * spread)


def with_shots(shots=1024):
    rng, feature_map = np.random.default_rng(0), CovariantMap(chain(7), THETA)
    X = make_cosets(chain(7), 200, random_state=0)[0]

    def drawn():
        upper = rng.binomial(shots, np.triu(by_hand(covariant, X), 1).clip(0, 1)) / shots
        values, vectors = np.linalg.eigh(upper + upper.T + np.eye(len(X)))
        return vectors * values.clip(0) @ vectors.T

    qiskit = FidelityStatevectorKernel(
        feature_map=qiskit_covariant(7), shots=shots, enforce_psd=False
    )
    sampled = FidelityKernel(feature_map, shots=shots, repair=False)(X)
    exact, pairs = by_hand(covariant, X), np.triu_indices(len(X), 1)
    row = race(
        "Gram matrix, 7 qubits, 200 rows, 1,024 shots",
        "kernel",
        lambda: FidelityKernel(feature_map, shots=shots)(X),
        {"PennyLane": drawn},
        tolerance=shot_tolerance(exact[pairs], shots),
        references={"the repair's eigendecomposition": lambda: np.linalg.eigh(sampled)},
    )
    theirs, row.peers["Qiskit"] = once(lambda: qiskit.evaluate(X))
    for matrix in theirs, sampled:
        check_shot_noise(matrix[pairs], exact[pairs], shots)
    yield row

    @qml.qnode(qml.device("default.qubit"), shots=shots)
    def overlaps(left, right):
        covariant(left)
        qml.adjoint(covariant)(right)
        return qml.probs()

    pairs, qiskit = np.triu_indices(20, 1), FidelityQuantumKernel(feature_map=qiskit_covariant(7))
    row = race(
        "Overlap circuits, 7 qubits, 20 rows, 1,024 shots",
        "kernel",
        lambda: FidelityKernel(feature_map, shots=shots, method="overlap")(X[:20])[pairs],
        {"PennyLane": lambda: overlaps(X[pairs[0]], X[pairs[1]])[:, 0]},
        tolerance=shot_tolerance(exact[pairs], shots),
    )
    theirs, row.peers["Qiskit"] = once(lambda: qiskit.evaluate(X[:20]))
    np.testing.assert_allclose(theirs, exact[:20, :20], atol=shot_tolerance(exact[pairs], shots))
    yield row


def gradients():
    for n_wires, rows in ((7, 20), (10, 500)):
        X = torch.tensor(make_cosets(chain(n_wires), rows, random_state=0)[0])
        kernel = FidelityKernel(CovariantMap(chain(n_wires)))
        theta = torch.tensor(THETA, dtype=torch.float64, requires_grad=True)

        def step(gram, theta=theta):
            return lambda: torch.autograd.grad(gram(theta).mean(), theta)[0]

        yield race(
            f"Gram matrix and its gradient, {n_wires} qubits, {rows} rows",
            "torch",
            step(lambda theta, kernel=kernel, X=X: kernel(X, theta=theta)),
            {"PennyLane": step(lambda theta, X=X: by_hand(covariant, X, theta))},
        )


def alignment():
    X, y = make_cosets(chain(7), 120, random_state=0)

    def adam_by_hand(steps=15):
        rows, theta = torch.tensor(X[:20]), torch.tensor(0.1, dtype=torch.float64).requires_grad_()
        optimizer = torch.optim.Adam([theta], lr=0.15)
        for _ in range(steps):
            gram = by_hand(covariant, rows, theta)
            svm = SVC(kernel="precomputed").fit(gram.detach(), y[:20])
            alpha = torch.tensor(svm.dual_coef_[0])
            optimizer.zero_grad()
            (-alpha @ gram[svm.support_][:, svm.support_] @ alpha / 2).backward()
            optimizer.step()
        gram = by_hand(covariant, X, theta.item())
        return SVC(kernel="precomputed").fit(gram[:20, :20], y[:20]).predict(gram[20:, :20])

    yield race(
        "Alignment from θ = 0.1 and prediction, 7 qubits, 20 rows",
        "estimator",
        lambda: QuantumSVC(CovariantMap(chain(7))).fit(X[:20], y[:20]).predict(X[20:]),
        {"PennyLane": adam_by_hand},
        note="the peer takes 15 steps of Adam",
    )
    model = QuantumSVC(CovariantMap(chain(7)), shots=4096, backend="qdiff.batch", random_state=0)
    job = "Alignment by SPSA on overlap circuits, 7 qubits, 20 rows, 4,096 shots"
    elapsed = seconds(lambda: model.fit(X[:20], y[:20]))
    yield Timing(job, "estimator", elapsed, note=f"accuracy {model.score(X[20:], y[20:]):.0%}")


def wide_graphs():
    for backend in ("fake_mumbai", "fake_fez"):
        feature_map = CovariantMap.from_backend(backend, theta=0.1)
        X, y = make_cosets(feature_map.edges, 140, random_state=0)
        size = f"{X.shape[1] // 2} qubits on a heavy-hex graph"
        elapsed = seconds(lambda m=feature_map, X=X[:100]: FidelityKernel(m)(X))
        yield Timing(f"Gram matrix, {size}, 100 rows", "kernel", elapsed)
        model = QuantumSVC(feature_map)
        elapsed = once(lambda model=model, X=X[:40], y=y[:40]: model.fit(X, y))[1]
        job = f"Alignment from θ = 0.1, {size}, 40 rows"
        note = f"ends at θ = {model.theta_:.2f}, accuracy {model.score(X[40:], y[40:]):.0%}"
        yield Timing(job, "estimator", elapsed, note=note)


def tables():
    for name in ("iris", "wine", "breast_cancer"):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        models = QuantumSVC(random_state=0), make_pipeline(StandardScaler(), SVC())
        (ours, elapsed), (rbf, rbf_time) = (
            once(lambda model=model, X=X, y=y: cross_val_score(model, X, y).mean())
            for model in models
        )
        job = f"Default QuantumSVC, 5-fold cross-validation on {name.replace('_', ' ')}"
        note = f"accuracy {ours:.3f}, RBF {rbf:.3f}"
        yield Timing(job, "estimator", elapsed, references={"RBF SVC": rbf_time}, note=note)


def memory():
    X = make_cosets(chain(10), 20_000, random_state=0)[0]
    tracemalloc.start()
    gram, elapsed = once(lambda: FidelityKernel(CovariantMap(chain(10), THETA))(X))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield Timing("Gram matrix, 10 qubits, 20,000 rows", "kernel", elapsed)
    yield Figure("Peak memory allocated for 20,000 rows", f"{peak / gram.nbytes:.2f} × the matrix")


def run():
    for part in (
        exact_matrices,
        other_maps,
        with_shots,
        gradients,
        alignment,
        wide_graphs,
        tables,
        memory,
    ):
        yield from part()
