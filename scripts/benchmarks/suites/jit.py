"""Circuits so small that Python's share of a call decides, QNodes inside JAX, and second
derivatives.

A *first gradient* is of a circuit that the process has not seen, so ours includes the trace. Its
peers are the devices that compile nothing, and JAX's compilation is only shown. The training steps
have three layers, each an embedding and a `StronglyEntanglingLayers`. The physics-informed loss is
that of the equation u′ + u = 0, so its gradient holds a second derivative. By parameter shift, that
takes thousands of circuits for each point.
"""

import jax
import numpy as np
import pennylane as qml
import torch

from benchmarks import ansatz
from benchmarks.ansatz import JAX
from benchmarks.harness import Timing, timed
from benchmarks.race import check_same, race
from benchmarks.suites.qnodes import entangling, lean_step, qaoa
from qdiff import jit
from qdiff.devices.jit import map_rows
from qdiff.variational import Reuploading

LAYERS = 3


def hydrogen(n_wires, rng):
    molecule = qml.qchem.Molecule(["H", "H"], np.array([[0, 0, -0.66], [0, 0, 0.66]]))
    hamiltonian, _ = qml.qchem.molecular_hamiltonian(molecule)

    def circuit(weights, x):
        qml.BasisState(np.array([1, 1, 0, 0]), range(n_wires))
        qml.DoubleExcitation(weights[0], range(n_wires))
        qml.SingleExcitation(weights[1], [0, 2])
        qml.SingleExcitation(weights[2], [1, 3])
        return qml.expval(hamiltonian)

    return circuit, (3,), 1


def ising_chain(n_wires, rng):
    terms = [qml.Z(wire) @ qml.Z(wire + 1) for wire in range(n_wires - 1)]
    hamiltonian = qml.sum(*terms, *(0.7 * qml.X(wire) for wire in range(n_wires)))

    def circuit(weights, x):
        for layer in weights:
            for wire in range(n_wires):
                qml.RY(layer[wire, 0] * qml.math.arctan(x[wire]) + layer[wire, 1], wire)
            for wire in range(n_wires - 1):
                qml.CNOT([wire, wire + 1])
        return qml.expval(hamiltonian)

    return circuit, (LAYERS, n_wires, 2), n_wires


SMALL = [
    ("Ising chain with arctan features", ising_chain, 2),
    ("VQE of H₂", hydrogen, 4),
    ("StronglyEntanglingLayers", entangling, 4),
    ("QAOA", qaoa, 6),
    ("Ising chain with arctan features", ising_chain, 10),
]


def on(device, function, **options):
    return qml.QNode(function, qml.device(device), **options)


def by_autograd(device, function, weights, x):
    return lambda: qml.grad(on(device, function), 0)(weights, x)


def small(name, make, n_wires):
    rng = np.random.default_rng(0)
    function, shape, n_features = make(n_wires, rng)
    weights, x = rng.normal(size=shape), rng.normal(size=n_features)
    ours = lean_step(jit(on("qdiff.batch", function)), weights, x)
    theirs = ansatz.jax_step(jax.grad(on("default.qubit", function)), weights, x)
    job, uncompiled = f"{name}, {n_wires} qubits", {}
    (gradient, our_time), (_, compiling) = timed(ours), timed(theirs)
    for device in "lightning.qubit", "default.qubit":
        result, uncompiled[device] = timed(by_autograd(device, function, weights, x))
        check_same(result, gradient, device)
    yield race(f"{job}: gradient", "jit", ours, {JAX: theirs})
    yield Timing(f"{job}: first gradient", "jit", our_time, uncompiled, {JAX: compiling})


def model(weights, x):
    wires = range(weights.shape[-2])
    for layer in weights:
        qml.AngleEmbedding(x, wires, "Y")
        qml.StronglyEntanglingLayers(layer, wires)
    return qml.expval(qml.Z(0))


def jax_training(n_wires, n_rows):
    rng = np.random.default_rng(0)
    weights, x = rng.normal(size=(LAYERS, 1, n_wires, 3)), rng.normal(size=(n_rows, n_wires))

    def step(circuit):
        gradient = jax.grad(lambda weights, x: ((circuit(weights, x) - x[:, 0]) ** 2).mean())
        return ansatz.jax_step(gradient, weights, x)

    ours, theirs = on("qdiff.batch", model), on("default.qubit", model)
    peers = {JAX: step(theirs), f"{JAX} and vmap": step(jax.vmap(theirs, (None, 0)))}
    job = f"Training step under jax.jit, {n_wires} qubits, {n_rows} rows"
    return race(
        job, "QNode, JAX", step(ours), peers, references={"with qdiff.jit": step(jit(ours))}
    )


def physics_informed(n_wires, n_points):
    weights = torch.tensor(np.random.default_rng(0).normal(size=(LAYERS, 1, n_wires, 3)))
    points = torch.linspace(0, 1, n_points, dtype=torch.float64)
    weights.requires_grad_(), points.requires_grad_()

    def step(circuit):
        u = circuit(weights, points[:, None].expand(-1, n_wires))
        (slope,) = torch.autograd.grad(u.sum(), points, create_graph=True)
        return torch.autograd.grad(((slope + u) ** 2).mean(), weights)[0]

    def on_batch(method):
        return on("qdiff.batch", model, diff_method=method, max_diff=2)

    ours, shifted, theirs = (
        on_batch("adjoint"),
        on_batch("parameter-shift"),
        on("default.qubit", model),
    )
    fast = jit(ours)

    def jax_loss(weights, points):
        def u(points):
            return theirs(weights, points[:, None] * np.ones(n_wires))

        values, slopes = jax.jvp(u, [points], [np.ones(n_points)])
        return ((slopes + values) ** 2).mean()

    arrays = weights.numpy(force=True), points.numpy(force=True)
    peers = {
        JAX: ansatz.jax_step(jax.grad(jax_loss), *arrays),
        "default.qubit": lambda: step(theirs),
    }
    return race(
        f"Physics-informed step, {n_wires} qubits, {n_points} points",
        "QNode, torch",
        lambda: step(ours),
        peers,
        references={
            "with qdiff.jit": lambda: step(fast),
            "by parameter shift": lambda: step(shifted),
        },
    )


def gate_by_gate(n_wires, n_rows):
    """What the models run: one row's trace, mapped over a batch."""
    angles = np.random.default_rng(0).normal(size=(n_rows, LAYERS, n_wires, 2))

    def step(apply):
        def circuit(angles):
            apply(angles, qml.wires.Wires(range(n_wires)))
            return [qml.expval(qml.Z(wire)) for wire in range(n_wires)]

        function = map_rows(on("qdiff.batch", circuit), angles.shape[1:])

        def gradient():
            values, pullback = function(angles)
            return pullback(values)[0]

        return gradient

    job = f"The estimators' circuit written gate by gate, {n_wires} qubits, {n_rows} rows: gradient"
    references = {"as a template": step(Reuploading)}
    return race(job, "jit", step(Reuploading.compute_decomposition), {}, references=references)


def run():
    list(small("", entangling, 2))  # both sides load their libraries
    for case in SMALL:
        yield from small(*case)
    yield jax_training(6, 128)
    yield physics_informed(6, 256)
    yield gate_by_gate(6, 256)
