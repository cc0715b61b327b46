"""QNodes that nothing was tuned for, through `qdiff.jit`, with the plain QNode's time beside them.
Peers run the very same function. A gradient is torch's, but at one row `value_and_grad`'s.
"""

import jax
import networkx as nx
import numpy as np
import pennylane as qml
import torch

from benchmarks import ansatz
from benchmarks.race import race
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
    job = f"Variance of {n_words} Pauli words, {n_wires} qubits, 1 row"
    return race(job, "jit", jit(ours), {"lightning.qubit": theirs}, references={PLAIN: ours})


def run():
    for name, make, n_wires, n_rows in CASES:
        rng = np.random.default_rng(0)
        function, shape, n_features = make(n_wires, rng)
        weights, rows = rng.normal(size=shape), rng.normal(size=(n_rows, n_features))
        x = rows if n_rows > 1 else rows[0]

        def on(device, function=function, n_wires=n_wires, **options):
            return qml.QNode(function, qml.device(device, wires=n_wires), **options)

        def mean_over_rows(weights, rows, row=on("default.qubit", interface="jax")):  # noqa: B008
            return jax.vmap(row, (None, 0))(weights, rows).mean()

        others = ["default.qubit", "lightning.qubit"][: 1 + (n_rows <= MOST_ROWS_ON_LIGHTNING)]
        options = {
            "default.qubit": {},
            "lightning.qubit": {"diff_method": "adjoint", "device_vjp": True},
        }
        peers = {other: gradient_step(on(other, **options[other]), weights, x) for other in others}
        peers["PennyLane + jax.jit"] = ansatz.jax_step(jax.grad(mean_over_rows), weights, rows)
        plain = on("qdiff.batch", diff_method="adjoint")
        ours, references = gradient_step(jit(plain), weights, x), {}
        if n_rows == 1:
            ours, references = lean_step(jit(plain), weights, x), {"jit under torch": ours}
        size = f"{n_wires} qubits, {n_rows} row{'s' * (n_rows > 1)}"
        references[PLAIN] = gradient_step(plain, weights, x)
        yield race(f"{name}, gradient, {size}", "jit", ours, peers, references=references)

        sampled = [on(device, shots=SHOTS) for device in ["qdiff.batch", *others]]
        ours, plain, *theirs = (
            lambda c=circuit, w=weights, x=x: np.mean(c(w, x))
            for circuit in [jit(sampled[0]), *sampled]
        )
        yield race(
            f"{name}, {SHOTS} shots, {size}",
            "jit",
            ours,
            dict(zip(others, theirs, strict=True)),
            tolerance=1.5,
            references={PLAIN: plain},
        )
    yield long_variance(10, 150)
    yield long_variance(16, 500)
