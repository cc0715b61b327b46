"""Jobs on CUDA tensors. A step is the gradient of 8 layers of RY, RZ and a CZ ring, with ⟨Z⟩
measured on every wire. Without a GPU this suite is skipped.
"""

import os

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # JAX shares the card with torch

import numpy as np
import pennylane as qml
import torch

import qdiff
from benchmarks import ansatz
from benchmarks.harness import Figure, Timing, seconds
from benchmarks.race import race


def finished(call):
    def waiting():
        result = call()
        torch.cuda.synchronize()
        return result

    return waiting


def step(gates, device, angles, **options):
    return finished(ansatz.torch_step(ansatz.qnode(gates, device, **options), angles))


def on_default_qubit(angles):
    call = step(ansatz.ring_gates, qml.device("default.qubit"), angles)

    def with_default_device():
        with angles.device:  # or PennyLane makes the first state on the host, and fails
            return call()

    return with_default_device


def adjoint_steps():
    for n_qubits, n_rows in ((10, 4096), (14, 256)):
        angles = np.random.default_rng(0).uniform(-3, 3, (n_rows, 8, n_qubits, 2))
        on_card = torch.tensor(angles, device="cuda")
        ours = step(ansatz.Ring, qml.device("qdiff.batch"), on_card)
        row = ansatz.SCANNED_PEERS["PennyLane + jax.jit"]
        peers = {
            "PennyLane + torch": on_default_qubit(on_card),
            "PennyLane + jax.jit": ansatz.jax_gradient_step(row, angles),
        }
        references = {
            "qdiff in complex64": step(
                ansatz.Ring, qml.device("qdiff.batch", dtype="complex64"), on_card
            ),
            "qdiff gate by gate": step(ansatz.ring_gates, qml.device("qdiff.batch"), on_card),
        }
        size = f"{n_qubits} qubits, {n_rows:,} rows"
        yield race(f"Adjoint step, {size}", "QNode", ours, peers, references=references)
        on_cpu = step(ansatz.Ring, qml.device("qdiff.batch"), on_card.cpu())()
        yield Figure(
            f"Largest difference from the CPU's gradient, {size}",
            f"{(ours().cpu() - on_cpu).abs().max():.0e}",
        )


def gram_matrix():
    X = torch.rand((20_000, 12), dtype=torch.float64, device="cuda")
    kernel = qdiff.FidelityKernel(qdiff.ZZMap())
    states = torch.randn((20_000, 2**12), dtype=torch.complex128, device="cuda")
    product = seconds(finished(lambda: states @ states.mH))
    ours = seconds(finished(lambda: kernel(X)))
    yield Timing(
        "Gram matrix, 12 qubits, 20,000 rows",
        "torch",
        ours,
        references={"the bare product": product},
    )
    difference = (kernel(X)[:500, -500:].cpu() - kernel(X[:500].cpu(), X[-500:].cpu())).abs().max()
    yield Figure(
        "Largest difference from the CPU's Gram matrix, in a block of 500 by 500",
        f"{difference:.0e}",
    )


def beside_the_cpu():
    def layer_step(device):
        layer = qdiff.ReuploadingLayer(10, 10, 4, random_state=0).to(device)
        x = torch.rand((1024, 10), dtype=torch.float64, device=device)
        return lambda: layer(x).square().mean().backward()

    def trajectories(device):
        states = torch.ones((10_000, 2**6), dtype=torch.complex128, device=device) / 8
        return lambda: qdiff.unravel(states, qdiff.Noise(depolarizing=0.02, damping=0.05))

    for job, make in (
        ("Layer step, parameter shift, 10 qubits, 1,024 rows", layer_step),
        ("10,000 trajectories of 100 steps, 6 qubits", trajectories),
    ):
        on_cpu = {f"qdiff on the host's {os.cpu_count()} cores": seconds(make("cpu"))}
        yield Timing(job, "torch", seconds(finished(make("cuda"))), references=on_cpu)


def run():
    if torch.cuda.is_available():
        yield from adjoint_steps()
        yield from gram_matrix()
        yield from beside_the_cpu()
