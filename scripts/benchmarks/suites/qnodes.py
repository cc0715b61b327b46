"""Ordinary PennyLane circuits that nothing was tuned for, through `qdiff.jit`. The time of the
plain QNode stands under *Also*.

The peers run the very same function. Our gradients are torch's, but for one row they come from
`value_and_grad`, which needs no framework. With shots, PennyLane's devices sample as they always
do. The JAX peer takes a short cut: it computes each Pauli word exactly, and then makes one binomial
draw for it.
"""

from functools import partial

import jax
import networkx as nx
import numpy as np
import pennylane as qml
import torch

from benchmarks import ansatz
from benchmarks.harness import counted
from benchmarks.race import SINGLE_PRECISION, race
from benchmarks.shot_noise import ShotNoise
from qdiff import jit

PLAIN = "without jit"
SHOTS = 1000
MOST_ROWS_ON_LIGHTNING = 64  # it runs a tape a row, and is far behind by then


def entangling(n_wires, rng):
    def circuit(weights, x):
        qml.AngleEmbedding(x, range(n_wires))
        qml.StronglyEntanglingLayers(weights, range(n_wires))
        return qml.expval(qml.Z(0) @ qml.Z(n_wires - 1))

    return circuit, (3, n_wires, 3), n_wires


def amplitudes(n_wires, rng):
    def circuit(weights, x):
        qml.AmplitudeEmbedding(x, range(n_wires), normalize=True)
        qml.BasicEntanglerLayers(weights, range(n_wires))
        return qml.expval(qml.Z(0))

    return circuit, (4, n_wires), 2**n_wires


def two_qubit_rotations(n_wires, rng):
    def circuit(weights, x):
        qml.AngleEmbedding(x, range(n_wires), "Y")
        for wire in range(n_wires):
            for k, gate in enumerate((qml.CRX, qml.IsingXX, qml.CRY, qml.IsingZZ)):
                gate(weights[wire, k], [wire, (wire + 1 + k % 2) % n_wires])
        return qml.expval(qml.Z(0))

    return circuit, (n_wires, 4), n_wires


def qaoa(n_wires, rng):
    edges = list(nx.random_regular_graph(3, n_wires, seed=0).edges)
    cost = qml.Hamiltonian(np.ones(len(edges)), [qml.Z(a) @ qml.Z(b) for a, b in edges])

    def circuit(weights, x):
        for wire in range(n_wires):
            qml.H(wire)
        for gamma, beta in weights:
            for edge in edges:
                qml.IsingZZ(gamma, edge)
            for wire in range(n_wires):
                qml.RX(beta, wire)
        return qml.expval(cost)

    return circuit, (3, 2), 1


def many_terms(n_wires, rng):
    paulis = [qml.X, qml.Y, qml.Z]
    words = [
        qml.prod(*[rng.choice(paulis)(wire) for wire in rng.permutation(n_wires)[:4].tolist()])
        for _ in range(200)
    ]
    hamiltonian = qml.Hamiltonian(rng.normal(size=200) / 10, words)

    def circuit(weights, x):
        qml.StronglyEntanglingLayers(weights, range(n_wires))
        return qml.expval(hamiltonian)

    return circuit, (2, n_wires, 3), 1


CASES = [
    ("StronglyEntanglingLayers", entangling, 4, 1),
    ("StronglyEntanglingLayers", entangling, 9, 512),
    ("Amplitude embedding", amplitudes, 8, 512),
    ("Controlled and Ising rotations", two_qubit_rotations, 5, 32),
    ("Controlled and Ising rotations", two_qubit_rotations, 11, 128),
    ("QAOA", qaoa, 8, 1),
    ("QAOA", qaoa, 18, 1),
    ("Hamiltonian of 200 terms", many_terms, 14, 1),
]


def gradient_step(circuit, weights, x):
    weights, x = torch.tensor(weights, requires_grad=True), torch.from_numpy(x)
    return lambda: torch.autograd.grad(circuit(weights, x).mean(), weights)[0]


def lean_step(fast, *arguments):
    return lambda: fast.value_and_grad(*arguments)[1][0]


def long_variance(n_wires, n_words):
    letters = np.random.default_rng(0).choice(list("IXYZ"), (n_words, n_wires))
    total = qml.sum(*(qml.pauli.string_to_pauli_word("".join(word)) for word in letters))

    def circuit():
        qml.StronglyEntanglingLayers(np.ones((2, n_wires, 3)), range(n_wires))
        return qml.var(total)

    ours, theirs = (
        qml.QNode(circuit, qml.device(name, wires=n_wires))
        for name in ("qdiff.batch", "lightning.qubit")
    )
    job = f"Sum of {n_words} Pauli words, {n_wires} qubits, 1 row: variance"
    return race(job, "jit", jit(ours), {"lightning.qubit": theirs}, references={PLAIN: ours})


def on(device, function, n_wires, **options):
    return qml.QNode(function, qml.device(device, wires=n_wires), **options)


def devices_for(rows):
    return ["default.qubit", "lightning.qubit"][: 1 + (len(rows) <= MOST_ROWS_ON_LIGHTNING)]


def gradient(job, function, n_wires, weights, rows):
    x, row = rows.squeeze(0) if len(rows) == 1 else rows, on("default.qubit", function, n_wires)
    options = {
        "default.qubit": {},
        "lightning.qubit": {"diff_method": "adjoint", "device_vjp": True},
    }
    peers = {
        device: gradient_step(on(device, function, n_wires, **options[device]), weights, x)
        for device in devices_for(rows)
    }
    mean = jax.grad(lambda weights, rows: jax.vmap(row, (None, 0))(weights, rows).mean())
    peers[ansatz.JAX] = ansatz.jax_step(mean, weights, rows)
    plain = on("qdiff.batch", function, n_wires, diff_method="adjoint")
    ours, references = gradient_step(jit(plain), weights, x), {}
    if len(rows) == 1:
        ours, references = lean_step(jit(plain), weights, x), {"jit under torch": ours}
    references[PLAIN] = gradient_step(plain, weights, x)
    return race(job, "jit", ours, peers, references=references, tolerance=SINGLE_PRECISION)


def measuring(function, measure):
    """`function` with `measure(observable)` in place of its expectation."""

    def circuit(weights, x):
        expectation = function(weights, x)
        qml.QueuingManager.remove(expectation)
        return measure(expectation.obs)

    return circuit


def by_binomial_draws(function, n_wires, weights, rows):
    coefficients, words = zip(
        *((c, word.operation()) for word, c in function(weights, rows[0]).obs.pauli_rep.items()),
        strict=True,
    )
    each_word = measuring(function, lambda _: [qml.expval(word) for word in words])
    row, rng = on("default.qubit", each_word, n_wires), np.random.default_rng(0)
    exact = ansatz.jax_step(
        jax.vmap(lambda weights, x: jax.numpy.stack(row(weights, x), -1), (None, 0)), weights, rows
    )
    coefficients = np.real(coefficients)

    def call():
        ups = rng.binomial(SHOTS, np.clip((1 + np.asarray(exact())) / 2, 0, 1))
        return (2 * ups / SHOTS - 1) @ coefficients

    return call


def clear_of_noise(function, n_wires, weights, x):
    """A sum's terms get the signs of their expectations. Random ones would cancel to about 0."""
    observable = function(weights, x).obs
    if not isinstance(observable, qml.Hamiltonian):
        return function
    coefficients, words = observable.terms()
    each_word = measuring(function, lambda _: [qml.expval(word) for word in words])
    signed = np.copysign(coefficients, on("qdiff.batch", each_word, n_wires)(weights, x))
    hamiltonian = qml.Hamiltonian(signed, words)
    return measuring(function, lambda _: qml.expval(hamiltonian))


def with_shots(job, function, n_wires, weights, rows):
    x = rows.squeeze(0) if len(rows) == 1 else rows
    function = clear_of_noise(function, n_wires, weights, x)
    moments = measuring(function, lambda observable: (qml.expval(observable), qml.var(observable)))
    noise = ShotNoise(*on("qdiff.batch", moments, n_wires)(weights, x), SHOTS)
    plain = on("qdiff.batch", function, n_wires, shots=SHOTS)
    peers = {
        device: partial(on(device, function, n_wires, shots=SHOTS), weights, x)
        for device in devices_for(rows)
    }
    peers[ansatz.JAX] = by_binomial_draws(function, n_wires, weights, rows)
    ours, references = partial(jit(plain), weights, x), {PLAIN: partial(plain, weights, x)}
    return race(job, "jit", ours, peers, references=references, noise=noise)


def run():
    for name, make, n_wires, n_rows in CASES:
        rng = np.random.default_rng(0)
        function, shape, n_features = make(n_wires, rng)
        case = function, n_wires, rng.normal(size=shape), rng.normal(size=(n_rows, n_features))
        size = f"{n_wires} qubits, {counted(n_rows, 'row')}"
        yield gradient(f"{name}, {size}: gradient", *case)
        yield with_shots(f"{name}, {size}: value from {SHOTS:,} shots", *case)
    yield long_variance(10, 150)
    yield long_variance(16, 500)
