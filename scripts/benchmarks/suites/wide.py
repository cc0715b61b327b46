"""Gradients of circuits whose state is too large for the processor's cache. Each layer is RY and RZ
on every qubit, and a ring of CZ.

The JAX peers loop over the layers with `scan`, since unrolled they take many minutes to compile.
The 156-qubit rows are simulated one [light cone](devices.md#light-cones) at a time, and no peer's
state vector reaches them.
"""

import numpy as np
import pennylane as qml
import torch

from benchmarks import ansatz
from benchmarks.harness import Timing, counted, seconds
from benchmarks.race import SINGLE_PRECISION, race

GATES = ansatz.ring_gates
WIDEST_FOR_JAX = 18  # backpropagation keeps a state for each gate


def light_cones(method, n_wires=156, n_rows=256):
    @qml.qnode(qml.device("qdiff.batch"), diff_method=method)
    def chain(angles):
        for layer in range(2):
            qml.AngleEmbedding(angles[:, layer], range(n_wires), "Y")
            for wire in [*range(0, n_wires - 1, 2), *range(1, n_wires - 1, 2)]:
                qml.CZ([wire, wire + 1])
        return [qml.expval(qml.X(wire)) for wire in range(n_wires)]

    angles = torch.from_numpy(np.random.default_rng(0).uniform(-3, 3, (n_rows, 2, n_wires)))
    job = f"Gradient of every ⟨X⟩ of a chain by {method}, {n_wires} qubits, 2 layers, {n_rows} rows"
    return Timing(job, "QNode, torch", seconds(ansatz.torch_step(chain, angles)))


def run():
    for n_qubits, n_rows, n_layers in ((12, 1, 8), (14, 16, 8), (18, 2, 8), (22, 1, 2)):
        angles = np.random.default_rng(0).uniform(-3, 3, (n_rows, n_layers, n_qubits, 2))
        tensor = torch.from_numpy(angles)
        ours = ansatz.qnode(ansatz.Ring, qml.device("qdiff.batch"), diff_method="adjoint")
        lightning = qml.device("lightning.qubit", wires=n_qubits)
        theirs = ansatz.qnode(GATES, lightning, diff_method="adjoint", device_vjp=True)
        peers = {
            "lightning.qubit": ansatz.torch_step(theirs, tensor),
            "Qulacs": ansatz.qulacs_step(GATES, angles),
        }
        if n_qubits <= WIDEST_FOR_JAX:
            for name, row in ansatz.SCANNED_PEERS.items():
                peers[name] = ansatz.jax_gradient_step(row, angles)
        job = f"Gradient by adjoint, {n_qubits} qubits, {n_layers} layers, {counted(n_rows, 'row')}"
        step = ansatz.torch_step(ours, tensor)
        yield race(job, "QNode, torch", step, peers, tolerance=SINGLE_PRECISION)
    yield from map(light_cones, ["adjoint", "parameter-shift"])
