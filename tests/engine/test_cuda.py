"""The CUDA kernels against the CPU's: on a GPU if there is one, else in Numba's interpreter."""

import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pennylane as qml
import pytest
import torch
from numpy.testing import assert_allclose

from qdiff import Noise
from qdiff.circuits.quantities import Basis
from qdiff.engine import Amplify, Matrix, RowMatrix
from qdiff.engine.state import Marginal, Program, Simulation, SquaredSum, cuda, evolve
from qdiff.engine.state.cuda import _kernels
from qdiff.noise import Instruction, NoisyCircuit, unravel
from tests.engine.reference import Case
from tests.marks import slow

HAS_GPU = torch.cuda.is_available()
IS_INTERPRETED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"
DEVICE = "cpu" if IS_INTERPRETED else "cuda"
# (wires, bits a tile, gates): the interpreter needs a Python thread for each CUDA thread.
SIZES = (
    [(3, 10, 12), (4, 3, 10)]
    if IS_INTERPRETED
    else [(1, 10, 9), (5, 3, 40), (10, 10, 80), (14, 10, 80)]
)
KERNELS = {_kernels.fuse_gates, _kernels.forward, _kernels.backward, _kernels.factor_gradients}
needs_kernels = pytest.mark.skipif(not (HAS_GPU or IS_INTERPRETED), reason="runs in the subprocess")


@pytest.fixture(autouse=True)
def quick_thread_switches():
    """The interpreter spins at each barrier, and would hold the GIL for 5 ms at a time."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(usual)


def put(array):
    return None if array is None else torch.tensor(array, device=DEVICE)


def assert_agree(tensor, array, atol=1e-12):
    assert tensor.device.type == DEVICE
    assert_allclose(tensor.numpy(force=True), array, atol=atol, rtol=0)


@pytest.mark.skipif(HAS_GPU or IS_INTERPRETED, reason="the kernels run in this process")
@pytest.mark.parametrize("selection", ["not slow", slow("slow")])
def test_kernels_in_the_interpreter(selection):
    # Numba reads the variable once, when it is imported.
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-m", selection, __file__],
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-5000:]
    assert " passed" in run.stdout


@needs_kernels
@pytest.mark.parametrize("seed", [slow(0), 1, slow(2), slow(3)])
@pytest.mark.parametrize(("n_wires", "tile_bits", "n_gates"), SIZES)
def test_values_and_gradients(n_wires, tile_bits, n_gates, seed):
    case = Case(seed, n_wires, 2, has_initial=seed % 2, n_gates=n_gates)
    rotation = Program(n_wires, [Matrix((0,), np.array([[1, 1j], [1j, 1]]) / np.sqrt(2))])
    squared = SquaredSum(n_wires, case.words, case.rng.normal(size=len(case.words)))
    probes = [*case.probes, Marginal(n_wires, [0], rotation), squared]
    values = case.simulation.measure(probes)
    weights = case.rng.normal(size=values.shape)
    gradients, cotangents = case.simulation.adjoint(probes, weights)

    with mock.patch("qdiff.engine.state.cuda.TILE_BITS", tile_bits):
        simulation = Simulation(case.program, put(case.angles), put(case.initial))
        assert_agree(simulation.measure(probes, keep=True), values)
        our_gradients, our_cotangents = simulation.adjoint(probes, put(weights))
    assert_agree(our_gradients, gradients)
    if cotangents is not None:
        assert_agree(our_cotangents, cotangents)


@needs_kernels
def test_every_kernel_is_launched_and_a_block_may_hold_several_warps(mocker):
    launch = mocker.spy(cuda, "_launch")
    case = Case(1, 9, 1, has_initial=True, n_gates=4)
    weights = case.rng.normal(size=case.simulation.measure(case.probes).shape)
    expected, _ = case.simulation.adjoint(case.probes, weights)
    assert abs(expected).max() > 1e-3

    simulation = Simulation(case.program, put(case.angles), put(case.initial))
    assert_agree(simulation.adjoint(case.probes, put(weights))[0], expected)
    kernels, _, shapes, *_ = zip(*(call.args for call in launch.call_args_list), strict=False)
    assert set(kernels) == KERNELS
    assert shapes[kernels.index(_kernels.backward)][1] > _kernels.WARP


@needs_kernels
@pytest.mark.parametrize("n_gates", [0, 6])
def test_gradients_in_single_precision(n_gates):
    case = Case(0, 2, 1, has_initial=True, n_gates=n_gates)
    weights = case.rng.normal(size=case.simulation.measure(case.probes).shape)
    initial = put(case.initial).to(torch.complex64)
    simulation = Simulation(case.program, put(case.angles).float(), initial)
    ours = simulation.adjoint(case.probes, put(weights).float())
    assert [tensor.dtype for tensor in ours] == [torch.float32, torch.complex64]
    for tensor, array in zip(ours, case.simulation.adjoint(case.probes, weights), strict=True):
        assert_agree(tensor, array, atol=1e-5)


@needs_kernels
def test_shifts_in_single_precision():
    case, shifts = Case(0, 2, 1, n_gates=6), ((1, 0.5), (4, -1.0))
    simulation = Simulation(case.program, put(case.angles).float())
    values = simulation.measure_shifted(case.probes, shifts)
    assert values.dtype == torch.float32
    assert_agree(values, case.simulation.measure_shifted(case.probes, shifts), atol=1e-5)


@needs_kernels
def test_row_matrices_and_grover_rounds():
    case = Case(1, 2, 1, n_gates=5)
    program = Program(2, [RowMatrix(1, 0), Amplify(case.program, case.angles, ((0, 1),), 3)])
    angles = case.rng.normal(size=(2, 8))
    assert_agree(evolve(program, put(angles)), evolve(program, angles))


@needs_kernels
@pytest.mark.parametrize("amplitudes", [slow(8), 2**24], ids=["guided", "resampled"])
def test_trajectories_of_a_damped_circuit(amplitudes, monkeypatch):
    module = "qdiff.noise.simulation._trajectories"
    monkeypatch.setattr(f"{module}._AMPLITUDES_AT_ONCE", amplitudes)
    gates = [Instruction(qml.RY(0.0, wire), k) for k, wire in enumerate([0, 1] * 4)]
    circuit = NoisyCircuit(gates, [Basis((0, 1), "ZX")], Noise(damping=1.0), {0: 0, 1: 1})
    expected = circuit.estimate(np.full((1, 8), 2.0), 2, seed=0)
    assert len(circuit._trajectories._programs) > 1
    monkeypatch.setattr(f"{module}.on_device", lambda array, _: put(array))
    assert_allclose(circuit.estimate(np.full((1, 8), 2.0), 2, seed=0), expected, atol=1e-12)


@needs_kernels
def test_unraveling(monkeypatch):
    noise = Noise(damping=0.1, jumps=[0.1 * qml.Z(0) @ qml.Z(1)])
    states, options = np.eye(4)[2:], {"time": 0.01, "steps": 1, "paths": True, "random_state": 0}
    expected = unravel(states, noise, **options)
    if IS_INTERPRETED:  # let CPU tensors take a card's path
        monkeypatch.setattr("qdiff.noise.simulation._unravel.check_torch_device", lambda _: "cuda")
        for module in "_unravel", "_unraveling":
            monkeypatch.setattr(
                f"qdiff.noise.simulation.{module}.on_device", lambda array, _: array
            )
    paths = unravel(put(states), noise, **options)
    assert_agree(paths.states, expected.states)
    assert_agree(paths.increments, expected.increments)
