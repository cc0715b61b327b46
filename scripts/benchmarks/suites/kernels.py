"""`FidelityKernel` and `QuantumSVC`, with the covariant map on a chain unless another is named.

The PennyLane peers are written by hand: one QNode on `default.qubit` for all rows' states, and then
a matrix product, in NumPy, in torch, or compiled by `jax.jit`. Qiskit's peer is
`FidelityStatevectorKernel`. For the covariant map on many qubits qdiff makes no states: it
contracts a tensor network on the map's graph, which gives the same matrix.

With shots, every side takes the same short cut: one binomial draw from each exact fidelity. All but
Qiskit then repair the matrix, so that it has no negative eigenvalue. *Overlap circuits* are the
slow way to those numbers that a processor must take, a circuit for each pair of rows, so they claim
no lead. Nor does alignment, where the peer has another optimiser.

Alignment first tries 8 evenly spaced values of θ, and then descends from the best. The data's
optimum is π/2, and we start where it lies midway between two of those values, as far from both as
it can. Accuracies are on held-out rows.
"""

import tracemalloc
from functools import partial
from itertools import combinations, pairwise

import jax
import numpy as np
import pennylane as qml
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.primitives import StatevectorSampler
from qiskit_machine_learning.kernels import FidelityQuantumKernel, FidelityStatevectorKernel
from qiskit_machine_learning.state_fidelities import ComputeUncompute
from scipy.linalg.blas import zherk
from sklearn import datasets
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.ansatz import JAX, jax_step
from benchmarks.harness import Figure, Timing, seconds, timed
from benchmarks.race import best_seconds, check_same, race
from benchmarks.shot_noise import ShotNoise
from qdiff import CovariantMap, FeatureMap, FidelityKernel, QuantumSVC, ZZMap
from qdiff.datasets import make_cosets

THETA = 1.0
FAR_START = np.pi / 16  # the 8 starts are π/8 apart, and this puts π/2 midway between two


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


def on_jax(function, X, *shared):
    """`by_hand` for JAX, with the rows mapped and the product in real numbers, which is quicker."""
    states = jax.vmap(lambda x: states_of(function, x, *shared))(X)
    real, imaginary = states.real, states.imag
    cross = imaginary @ real.T
    return (real @ real.T + imaginary @ imaginary.T) ** 2 + (cross - cross.T) ** 2


def pennylane_peers(function, X):
    return {"PennyLane": partial(by_hand, function, X), JAX: jax_step(partial(on_jax, function), X)}


def exact_matrices():
    for n_wires, rows in ((4, 20), (7, 200), (14, 100), (10, 2000)):
        X = make_cosets(chain(n_wires), rows, random_state=0)[0]
        kernel = FidelityKernel(CovariantMap(chain(n_wires), THETA))
        job = f"Gram matrix, {n_wires} qubits, {rows:,} rows"
        row = race(job, "kernel", partial(kernel, X), pennylane_peers(covariant, X))
        if rows < 2000:  # where it takes half a minute
            qiskit = FidelityStatevectorKernel(feature_map=qiskit_covariant(n_wires))
            theirs, row.peers["Qiskit"] = timed(qiskit.evaluate, X)
            check_same(theirs, kernel(X), "Qiskit")
        else:
            product = partial(zherk, 1, states_of(covariant, X).T, trans=2)
            row.references["the bare product of the states"] = seconds(product)
        yield row


def other_maps():
    def own(x):
        qml.IQPEmbedding(x, range(8), n_repeats=2)

    def zz(x):
        for _ in range(2):
            for wire in range(8):
                qml.H(wire), qml.RZ(2 * x[..., wire], wire)
            for a, b in combinations(range(8), 2):
                qml.IsingZZ(2 * (np.pi - x[..., a]) * (np.pi - x[..., b]), [a, b])

    X = np.random.default_rng(0).normal(size=(500, 8))
    for name, feature_map, function in (
        ("ZZ map", ZZMap(), zz),
        ("a user's own map", FeatureMap(own), own),
    ):
        ours, peers = partial(FidelityKernel(feature_map), X), pennylane_peers(function, X)
        yield race(f"Gram matrix, {name}, 8 qubits, 500 rows", "kernel", ours, peers)


def with_shots(shots=1024):
    """The draws are checked before their repair, which moves them."""
    rng, feature_map = np.random.default_rng(0), CovariantMap(chain(7), THETA)
    X = make_cosets(chain(7), 200, random_state=0)[0]
    pairs, peers = np.triu_indices(len(X), 1), pennylane_peers(covariant, X)

    def drawn(exact):
        upper = np.zeros((len(X), len(X)))
        upper[pairs] = rng.binomial(shots, np.asarray(exact())[pairs].clip(0, 1)) / shots
        return upper + upper.T + np.eye(len(X))

    def repaired(exact):
        values, vectors = np.linalg.eigh(drawn(exact))
        return vectors * values.clip(0) @ vectors.T

    qiskit = FidelityStatevectorKernel(
        feature_map=qiskit_covariant(7), shots=shots, enforce_psd=False
    )
    theirs, qiskit_time = timed(qiskit.evaluate, X)
    sampled = FidelityKernel(feature_map, shots=shots, repair=False)(X)
    noise = ShotNoise.of_probabilities(by_hand(covariant, X)[pairs], shots)
    matrices = {name: drawn(exact) for name, exact in peers.items()}
    for name, matrix in (matrices | {"qdiff": sampled, "Qiskit": theirs}).items():
        noise.check(lambda matrix=matrix: matrix[pairs], name)
    times = {name: best_seconds(name, partial(repaired, exact)) for name, exact in peers.items()}
    yield Timing(
        f"Gram matrix, 7 qubits, 200 rows, {shots:,} shots",
        "kernel",
        seconds(partial(FidelityKernel(feature_map, shots=shots), X)),
        times | {"Qiskit": qiskit_time},
        {"the repair's eigendecomposition alone": seconds(partial(np.linalg.eigh, sampled))},
    )


def overlap_circuits(shots=1024):
    X, pairs = make_cosets(chain(7), 20, random_state=0)[0], np.triu_indices(20, 1)
    ours = FidelityKernel(
        CovariantMap(chain(7), THETA), shots=shots, method="overlap", repair=False
    )
    fidelity = ComputeUncompute(
        StatevectorSampler(default_shots=shots, seed=np.random.default_rng(0))
    )
    qiskit = FidelityQuantumKernel(
        feature_map=qiskit_covariant(7), fidelity=fidelity, enforce_psd=False
    )

    @qml.qnode(qml.device("default.qubit"), shots=shots)
    def overlaps(left, right):
        covariant(left)
        qml.adjoint(covariant)(right)
        return qml.probs()

    yield race(
        f"Gram matrix by overlap circuits, 7 qubits, 20 rows, {shots:,} shots",
        "kernel",
        lambda: ours(X)[pairs],
        {},
        references={
            "PennyLane": lambda: overlaps(X[pairs[0]], X[pairs[1]])[:, 0],
            "Qiskit's FidelityQuantumKernel": lambda: qiskit.evaluate(X)[pairs],
        },
        noise=ShotNoise.of_probabilities(by_hand(covariant, X)[pairs], shots),
    )


def gradients():
    for n_wires, rows in ((7, 20), (10, 500)):
        X = torch.tensor(make_cosets(chain(n_wires), rows, random_state=0)[0])
        kernel = FidelityKernel(CovariantMap(chain(n_wires)))
        theta = torch.tensor(THETA, dtype=torch.float64, requires_grad=True)

        def step(gram, theta=theta):
            return lambda: torch.autograd.grad(gram(theta).mean(), theta)[0]

        # With one parameter, forward mode is JAX's quicker one.
        slope = jax.jacfwd(lambda theta, X: on_jax(covariant, X, theta).mean())
        yield race(
            f"Gram matrix and its gradient, {n_wires} qubits, {rows} rows",
            "kernel, torch",
            step(lambda theta, kernel=kernel, X=X: kernel(X, theta=theta)),
            {
                "PennyLane": step(partial(by_hand, covariant, X)),
                JAX: jax_step(slope, THETA, X.numpy()),
            },
        )


def alignment():
    X, y = make_cosets(chain(7), 120, random_state=0)
    feature_map = CovariantMap(chain(7), FAR_START)

    def adam_by_hand(steps=15):
        rows = torch.tensor(X[:20])
        theta = torch.tensor(FAR_START, dtype=torch.float64, requires_grad=True)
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
        "Alignment and prediction, 7 qubits, 20 rows",
        "estimator",
        lambda: QuantumSVC(feature_map).fit(X[:20], y[:20]).predict(X[20:]),
        {},
        references={"15 steps of Adam on PennyLane": adam_by_hand},
    )
    model = QuantumSVC(feature_map, shots=4096, backend="qdiff.batch", random_state=0)
    job = "Alignment by SPSA on overlap circuits, 7 qubits, 20 rows, 4,096 shots"
    elapsed = seconds(lambda: model.fit(X[:20], y[:20]))
    yield Timing(job, "estimator", elapsed, note=f"accuracy {model.score(X[20:], y[20:]):.0%}")


def wide_graphs():
    for backend in ("fake_mumbai", "fake_fez"):
        feature_map = CovariantMap.from_backend(backend, theta=FAR_START)
        X, y = make_cosets(feature_map.edges, 140, random_state=0)
        size = f"{X.shape[1] // 2} qubits on a heavy-hex graph"
        elapsed = seconds(partial(FidelityKernel(feature_map), X[:100]))
        yield Timing(f"Gram matrix, {size}, 100 rows", "kernel", elapsed)
        model, elapsed = timed(QuantumSVC(feature_map).fit, X[:40], y[:40])
        alone = QuantumSVC(feature_map, n_starts=1).fit(X[:40], y[:40])
        note, other = (
            f"θ = {fit.theta_:.2f}, accuracy {fit.score(X[40:], y[40:]):.0%}"
            for fit in (model, alone)
        )
        note = f"ends at {note}; from θ = {FAR_START:.2f} alone, at {other}"
        yield Timing(f"Alignment, {size}, 40 rows", "estimator", elapsed, note=note)


def tables():
    for name in ("iris", "wine", "breast_cancer"):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        models = QuantumSVC(random_state=0), make_pipeline(StandardScaler(), SVC())
        (ours, elapsed), (rbf, rbf_time) = (timed(cross_val_score, model, X, y) for model in models)
        job = f"Default QuantumSVC, 5-fold cross-validation on {name.replace('_', ' ')}"
        note = f"accuracy {ours.mean():.3f}, RBF {rbf.mean():.3f}"
        yield Timing(job, "estimator", elapsed, references={"RBF SVC": rbf_time}, note=note)


def memory():
    X = make_cosets(chain(10), 10_000, random_state=0)[0]
    tracemalloc.start()
    gram, elapsed = timed(FidelityKernel(CovariantMap(chain(10), THETA)), X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield Timing("Gram matrix, 10 qubits, 10,000 rows", "kernel", elapsed)
    yield Figure("Peak memory allocated for 10,000 rows", f"{peak / gram.nbytes:.2f} × the matrix")


def run():
    for part in (
        exact_matrices,
        other_maps,
        with_shots,
        overlap_circuits,
        gradients,
        alignment,
        wide_graphs,
        tables,
        memory,
    ):
        yield from part()
