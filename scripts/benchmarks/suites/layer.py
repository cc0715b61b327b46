"""One training step of the torch layer `ReuploadingLayer`: a loss and its gradient, with 4 layers,
256 rows and a feature for each qubit.

Without shots, parameter shift and backpropagation give the same gradient. So our shift step races
JAX's backpropagation, and JAX's own parameter shift is only shown. With shots, the peers compute
all shifted circuits in one compiled call, and draw each one's shots with NumPy's `multinomial`.

Three short cuts make our shifts cheap, and none changes a result. The state before a shifted gate
is computed once for all later shifts. The state after a gate's second shift is a linear
combination of the unshifted state and the first shift's, so it takes no gates. And gates that
cannot change the result, such as a last `RZ`, are not shifted; the peers get this one too. A
processor has only the last of these. Shots are one multinomial draw for each circuit.

At 10 qubits the layer's default backend finds [Pauli propagation](pauli.md#what-auto-chooses)
cheaper for so shallow a circuit. The last row holds a state vector, as the peers do.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import torch

from benchmarks import ansatz
from benchmarks.harness import Figure
from benchmarks.race import race
from benchmarks.shift_peers import by_weight, shift_peers, uploaded
from benchmarks.shot_noise import ShotNoise
from qdiff import ReuploadingLayer

N_LAYERS, N_ROWS, SHOTS = 4, 256, 1000
GATES = ansatz.reuploading_gates

PEAK_MEMORY = """
import re, torch, qdiff
layer = qdiff.ReuploadingLayer(10, 10, 4, diff_method="{method}")
layer(torch.rand(100_000, 10, dtype=torch.float64)).square().mean().backward()
# getrusage would report the peak of the parent process.
print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024e-9)
"""
COMPILATION = """
import time, torch, qdiff
layers = [qdiff.ReuploadingLayer(2, 2, 2, diff_method=m) for m in ("adjoint", "parameter-shift")]
layers.append(qdiff.ReuploadingLayer(2, 2, 2, shots=10))
start = time.perf_counter()
for layer in layers:
    layer(torch.rand(8, 2)).sum().backward()
print(time.perf_counter() - start)
"""


def features(n_qubits):
    return torch.from_numpy(np.random.default_rng(0).normal(size=(N_ROWS, n_qubits)))


def layer_step(x, method, **options):
    layer = ReuploadingLayer(x.shape[1], x.shape[1], N_LAYERS, method, random_state=0, **options)
    parameters = list(layer.parameters())
    return layer, lambda: torch.autograd.grad(ansatz.loss(layer(x)), parameters)[0]


def weights_of(layer):
    return [parameter.numpy(force=True) for parameter in layer.parameters()]


def by_backpropagation(layer, x):
    def step(row):
        def loss(weights):
            return ansatz.loss(jax.vmap(row)(uploaded(x.numpy(), *weights, xp=jnp)))

        gradients = ansatz.jax_step(jax.grad(loss), weights_of(layer))
        return lambda: gradients()[0]

    return {name: step(make(GATES, layer.n_qubits)) for name, make in ansatz.JAX_PEERS.items()}


def by_shifts(peer, x, weights, shots):
    values, pullback = peer.run(uploaded(x, *weights), shots)
    cotangents = np.broadcast_to(2 * values.sum(-1, keepdims=True) / len(x), values.shape)
    return by_weight(x, pullback(cotangents))


def adjoint_and_shift(n_qubits):
    x = features(n_qubits)
    layer, adjoint = layer_step(x, "adjoint")
    backpropagation = by_backpropagation(layer, x)
    yield race(f"Step by adjoint, {n_qubits} qubits", "torch layer", adjoint, backpropagation)
    if n_qubits != 6:
        return

    peers, rows, weights = shift_peers(N_LAYERS, n_qubits), x.numpy(), weights_of(layer)

    def stacked(shots, suffix):
        steps = {name: partial(by_shifts, peers[name], rows, weights, shots) for name in peers}
        return {name + suffix: step for name, step in steps.items()}

    job = f"Step by parameter shift, {n_qubits} qubits"
    exact = layer_step(x, "parameter-shift")[1]
    references = stacked(None, " by parameter shift")
    yield race(f"{job}, no shots", "torch layer", exact, backpropagation, references=references)

    sums = layer(x).sum(-1).numpy(force=True)
    by_angle = peers[ansatz.JAX].variance(uploaded(rows, *weights), np.ones(n_qubits), sums, SHOTS)
    noise = ShotNoise(adjoint().numpy(), by_weight(rows**2, by_angle) * (2 / N_ROWS) ** 2, SHOTS)
    sampled = layer_step(x, "parameter-shift", shots=SHOTS)[1]
    yield race(f"{job}, {SHOTS:,} shots", "torch layer", sampled, stacked(SHOTS, ""), noise=noise)


def gate_by_gate(n_qubits):
    x = features(n_qubits)
    angles = layer_step(x, "adjoint")[0].angles(x).detach()
    ours = ansatz.qnode(GATES, qml.device("qdiff.batch"), diff_method="adjoint")
    theirs = ansatz.qnode(GATES, qml.device("default.qubit"), diff_method="backprop")
    row = ansatz.tensorcircuit_row(GATES, n_qubits)
    peers = {
        ansatz.TENSORCIRCUIT: ansatz.jax_gradient_step(row, angles.numpy()),
        "default.qubit": ansatz.torch_step(theirs, angles),
    }
    job = f"Step by adjoint, the circuit written gate by gate, {n_qubits} qubits"
    return race(job, "QNode, torch", ansatz.torch_step(ours, angles), peers)


def in_new_process(program, **environment):
    run = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | environment,
        capture_output=True,
        check=True,
    )
    return float(run.stdout)


def run():
    for n_qubits in (4, 6, 10):
        yield from adjoint_and_shift(n_qubits)
    yield gate_by_gate(10)

    for method in ("adjoint", "parameter-shift"):
        peak = in_new_process(PEAK_MEMORY.format(method=method))
        yield Figure(
            f"Peak memory, gradient of 100,000 rows at 10 qubits, {method}", f"{peak:.2f} GB"
        )
    with tempfile.TemporaryDirectory() as cache:
        first, later = (in_new_process(COMPILATION, NUMBA_CACHE_DIR=cache) for _ in range(2))
    yield Figure(
        "Compiling the engine, once an install", f"{first:.1f} s (then {later:.1f} s to load)"
    )
