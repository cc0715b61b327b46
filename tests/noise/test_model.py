import pickle
from dataclasses import fields
from pathlib import Path

import numpy as np
import pennylane as qml
import pytest
from qiskit.circuit import Measure
from qiskit.circuit.library import CXGate, SXGate
from qiskit.providers import QubitProperties
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import PTM, average_gate_fidelity
from qiskit.transpiler import InstructionProperties, Target
from scipy.linalg import expm

import qdiff
from qdiff import Noise
from qdiff.noise import find_backend
from qdiff.noise.simulation._transfer import depolarizing, lindbladian

RICH = Noise(
    depolarizing={"X": [0.01, 0.02], "z": 0.03},
    damping=[0.1, 0.2],
    readout={"0->1": 0.016, "1->0": [0.055, 0.03]},
    jumps=[0.1 * qml.Y(1), (0.2 * np.eye(4)[::-1], [1, 0])],
    over_rotation=-0.01,
    zz=0.02,
    durations={1: 0.1, "CNOT": 1.0},
)


def test_jump_operators():
    jumps = Noise(depolarizing={"Z": 0.03}, damping=[0, 0.25], dephasing=0.01).jump_operators(2)
    assert [jump.wires for jump in jumps] == [(0,), (1,), (1,)]
    assert np.allclose(
        [jump.matrix for jump in jumps[1:]], [np.diag([0.2, -0.2]), [[0, 0.5], [0, 0]]]
    )


def test_scaling_and_choosing_wires():
    noise = RICH.scaled(4).on([1])
    assert noise.depolarizing == {"X": (0.08,), "Y": 0.0, "Z": 0.12} and noise.damping == (0.8,)
    assert np.allclose(noise.readout_flips(1), [[0.064, 0.12]])
    ((matrix, wires),) = noise.jumps
    assert wires == (0,) and np.allclose(matrix, 0.2 * qml.Y.compute_matrix())


@pytest.mark.parametrize("make", [lambda: RICH, lambda: Noise.from_backend("fake_manila")])
def test_round_trips(make, tmp_path):
    noise = make()
    qdiff.save(noise, tmp_path / "noise.qdiff")
    copies = [qdiff.load(tmp_path / "noise.qdiff"), pickle.loads(pickle.dumps(noise))]
    assert all(copy == noise for copy in [*copies, eval(repr(noise))])
    assert noise != noise.scaled(2)


def test_a_version_1_file_still_loads():
    device = qdiff.load(Path(__file__).parents[1] / "storage" / "v1" / "trajectory_device.qdiff")
    assert device.noise == RICH and device.wires.tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Noise(damping=-0.1), ValueError, "damping must not be negative"),
        (lambda: Noise(depolarizing={"X": [0.1, -1]}), ValueError, "'X'.*not be negative"),
        (lambda: Noise(dephasing=np.nan), ValueError, "finite"),
        (lambda: Noise(readout=1.5), ValueError, "at most 1"),
        (lambda: Noise(readout={"up": 0.1}), ValueError, "0->1"),
        (lambda: Noise(damping="much"), TypeError, "one number for each wire"),
        (lambda: Noise(damping=[0.1] * 2, depolarizing=[0.1] * 3), ValueError, "give axes as"),
        (lambda: Noise(durations={"RX": -1}), ValueError, "not be negative"),
        (lambda: Noise(jumps=[np.eye(2)]), TypeError, r"\(matrix, wires\)"),
        (lambda: Noise(jumps=[(np.eye(2), [0, 1])]), ValueError, r"shape \(4, 4\)"),
        (lambda: Noise(jumps=[qml.X("a")]), ValueError, "integers"),
        (lambda: Noise(jumps=[qml.X(3)]).jump_operators(2), ValueError, "only 2 wires"),
        (lambda: Noise.from_t1_t2(1.0, 2.5), ValueError, "cannot exceed"),
        (lambda: Noise.from_t1_t2(0, 0), ValueError, "positive"),
        (lambda: Noise.from_backend("fake_manila", [0, 5]), ValueError, "0 to 4"),
        (lambda: Noise.from_backend(5), TypeError, "BackendV2"),
    ],
)
def test_bad_input_is_named(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_a_calibration_gives_times_and_asymmetric_readout():
    noise, properties = (
        Noise.from_backend("fake_manila", [3, 0]),
        find_backend("fake_manila").properties(),
    )
    assert np.allclose(noise.readout_flips(2)[1], [0.0158, 0.0548])
    assert 1 / noise.damping[0] == pytest.approx(properties.t1(3))
    assert 1 / (noise.damping[0] / 2 + 2 * noise.dephasing[0]) == pytest.approx(properties.t2(3))


def test_a_gates_total_error_is_the_reported_one():
    noise, backend = Noise.from_backend("fake_manila", [0, 1]), find_backend("fake_manila")
    gate = next(gate for gate in noise.gates if gate[:2] == ("CNOT", (0, 1)))
    channel = expm(lindbladian(noise.jump_operators(2), (0, 1)) * gate.duration)
    channel = channel @ depolarizing(gate.depolarizing, 2)
    assert 1 - average_gate_fidelity(PTM(channel)) == pytest.approx(
        backend.target["cx"][0, 1].error
    )


def test_unphysical_values_on_torino_are_clipped():
    noise, target = Noise.from_backend("fake_torino"), find_backend("fake_torino").target
    too_coherent = [q for q, times in enumerate(target.qubit_properties) if times.t2 > 2 * times.t1]
    assert too_coherent and np.allclose(np.take(noise.dephasing, too_coherent), 0)
    dead = [g for g in noise.gates if g.name == "CZ" and target["cz"][g.wires].error == 1]
    assert dead and all(1 < gate.depolarizing <= 16 / 15 for gate in dead)


def test_gaps_in_a_calibration_are_ideal():
    times = [QubitProperties(t1=None, t2=None), QubitProperties(t1=1e-4, t2=None)]
    target = Target(num_qubits=2, qubit_properties=times)
    target.add_instruction(SXGate(), {(0,): None, (1,): InstructionProperties(error=0.01)})
    target.add_instruction(CXGate(), {(0, 1): InstructionProperties(duration=1e-7)})
    target.add_instruction(Measure(), {(0,): InstructionProperties(error=0.1), (1,): None})
    backend = GenericBackendV2(2)
    backend._target = target
    noise = Noise.from_backend(backend)
    assert noise.damping == (0, 1e4) and noise.dephasing == (0, 0)
    assert noise.readout_flips(2).tolist() == [[0.1, 0.1], [0, 0]]
    assert [gate.depolarizing for gate in noise.gates] == pytest.approx([0, 0, 0.02])


def test_a_lone_operator_is_one_jump_and_not_its_operands():
    product = 0.1 * qml.Z(0) @ qml.Z(1)
    assert Noise(jumps=product) == Noise(jumps=[product])


def test_durations_know_a_gate_by_its_other_names():
    noise = Noise(durations={"X": 1, "H": 2, "cx": 3, "1": 4})
    assert noise.durations == {"PauliX": 1, "Hadamard": 2, "CNOT": 3, 1: 4}
    with pytest.raises(TypeError, match="name or its width"):
        Noise(durations={qml.RZ: 0, 1: 1})


def test_a_noise_shares_nothing_with_its_caller():
    matrix, rates, durations = np.diag([0.1, 0j]), {"X": [0.1]}, {1: 0.5}
    noise = Noise(rates, jumps=[(matrix, 0)], durations=durations)
    before = pickle.loads(pickle.dumps(noise))
    matrix[:], rates["X"][0], durations[1] = 1, 1, 1
    noise.to_dict()["depolarizing"]["X"] = noise.to_dict()["durations"][1] = 2
    assert noise == before and hash(noise) == hash(before)
    with pytest.raises(ValueError, match="read-only"):
        noise.jumps[0].matrix[0, 0] = 1


def test_files_hold_every_parameter():
    assert set(Noise()._to_stored()) == {field.name for field in fields(Noise)}
