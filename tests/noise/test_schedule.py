"""Idle decay and rates by layer, against Aer and against channels placed by hand."""

from dataclasses import replace

import numpy as np
import pennylane as qml
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from qiskit import QuantumCircuit, transpile
from qiskit.quantum_info import PauliList
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from qiskit_ibm_runtime.utils.noise_learner_result import LayerError, PauliLindbladError

import qdiff
from qdiff import Noise
from qdiff.circuits.circuit import Circuit, Instruction
from qdiff.noise.simulation import Channel, noisy_steps
from qdiff.noise.simulation._density import DensityProgram
from tests.cli.conftest import command, run_task  # noqa: F401

EVEN = ([(0, 1), (2, 3)], {"X0": 0.02, "Y1 Z2": 0.05, "Z0 X1": 0.03, "Y3": 0.01})
ODD = ([(2, 1)], {"Z0": 0.04, "X2X3": 0.06, "Y1": 0.02})


def run(gates, noise, measure=lambda: qml.probs(wires=range(4)), **options):
    device = qml.device("qdiff.trajectory", noise=noise, seed=0, **options)
    return qml.QNode(lambda: [gates(), measure()][1], device)()


def on_mixed(gates, measure=lambda: qml.probs(wires=range(4))):
    return qml.QNode(lambda: [gates(), measure()][1], qml.device("default.mixed", wires=4))()


def pauli_errors(layer):
    for word, rate in layer[1].items():
        letters = word.replace(" ", "")
        pauli = qml.pauli.string_to_pauli_word(letters[::2])
        chance, matrix = (1 - np.exp(-2 * rate)) / 2, qml.matrix(pauli)
        kraus = [np.sqrt(1 - chance) * np.eye(len(matrix)), np.sqrt(chance) * matrix]
        qml.QubitChannel(kraus, [int(wire) for wire in letters[1::2]])


def kicked(errors=lambda layer: None, angle=0.7):
    for step in range(2):
        for wire in range(4):
            qml.RX(angle + wire + step, wire)
        for layer in EVEN, ODD:
            errors(layer)
            for pair in layer[0]:
                qml.IsingZZ(0.9, pair)
    for wire in range(4):
        qml.RY(0.4, wire)


@settings(derandomize=True, max_examples=4, deadline=None)
@given(st.integers(0, 2**31))
def test_idle_decay_is_that_of_aer_on_a_scheduled_circuit(seed):
    rng, backend, native, ops = np.random.default_rng(seed), FakeManilaV2(), QuantumCircuit(5), []
    for kind, wire in zip(
        rng.choice(4, 30, p=[0.4, 0.2, 0.3, 0.1]), rng.choice(3, 30).tolist(), strict=True
    ):
        if kind == 0:
            native.sx(wire), ops.append(qml.SX(wire))
        elif kind == 1:
            native.rz(1.0, wire), ops.append(qml.RZ(1.0, wire))
        elif kind == 2:
            native.cx(wire, wire + 1), ops.append(qml.CNOT([wire, wire + 1]))
        else:
            native.barrier(wire, 3), ops.append(qml.Barrier([wire, 3]))
    padded = transpile(
        native, backend, scheduling_method="alap", initial_layout=range(5), optimization_level=0
    )
    padded.save_probabilities([3, 2, 1, 0])
    model = NoiseModel.from_backend(backend, readout_error=False)
    aer = AerSimulator(method="density_matrix", noise_model=model).run(padded, shots=1)
    noise = replace(Noise.from_backend(backend, idle=True), readout=0)
    ours, busy = (
        run(lambda: [*map(qml.apply, ops)], n) for n in (noise, replace(noise, idle=False))
    )
    assert_allclose(ours, aer.result().data()["probabilities"], atol=1e-7)
    assert np.abs(ours - busy).max() > 1e-4


def test_gates_outside_the_light_cone_make_a_wire_wait():
    def circuit():
        for wire in range(40):
            qml.X(wire)
        qml.Barrier()
        for _ in range(3):
            qml.Y(0)

    noise = Noise(damping=0.1, durations=1, idle=True)
    values = run(circuit, noise, lambda: [qml.expval(qml.Z(wire)) for wire in range(1, 40)])
    assert_allclose(values, 1 - 2 * np.exp(-0.4))


def test_a_gate_runs_as_late_as_it_can():
    def circuit():
        qml.X(1), qml.Y(0), qml.Y(0), qml.Y(0)

    value = run(circuit, Noise(damping=0.1, idle=True), lambda: qml.expval(qml.Z(1)))
    assert value == pytest.approx(1 - 2 * np.exp(-0.1))


@pytest.mark.parametrize(("method", "tolerance"), [("density", 1e-12), ("trajectories", 0.006)])
def test_each_layer_follows_its_pauli_channel(method, tolerance):
    ours = run(kicked, Noise(layers=[EVEN, ODD]), method=method, trajectories=30_000)
    assert_allclose(ours, on_mixed(lambda: kicked(pauli_errors)), atol=tolerance)
    assert np.abs(ours - on_mixed(kicked)).max() > 0.02


def test_gates_written_pair_by_pair_still_form_layers():
    def by_pair():
        for pair in EVEN[0]:
            qml.H(pair[0]), qml.CNOT(pair), qml.RY(0.3, pair[1]), qml.CNOT(pair)

    def by_layer():
        qml.H(0), qml.H(2), pauli_errors(EVEN), qml.CNOT([0, 1]), qml.CNOT([2, 3])
        qml.RY(0.3, 1), qml.RY(0.3, 3), pauli_errors(EVEN), qml.CNOT([0, 1]), qml.CNOT([2, 3])

    assert_allclose(run(by_pair, Noise(layers=[ODD, EVEN])), on_mixed(by_layer), atol=1e-12)


def test_a_barrier_parts_two_runs_and_the_smallest_layer_serves():
    alone = ([(0, 1)], {"X3": 0.2})

    def circuit(errors=lambda layer: None):
        errors(alone), qml.CZ([0, 1]), qml.Barrier(), errors(EVEN), qml.CZ([2, 3])

    ours = run(circuit, Noise(layers=[EVEN, alone]))
    assert_allclose(ours, on_mixed(lambda: circuit(pauli_errors)), atol=1e-12)


def test_rates_on_every_pair_leave_the_light_cones_narrow():
    line = [(wire, wire + 1) for wire in range(59)]
    rates = {f"X{a} Y{b}": 0.01 for a, b in line}
    noise = Noise(layers=[(line[::2], rates), (line[1::2], rates)])

    def circuit():
        for pair in line[::2] + line[1::2]:
            qml.CZ(pair)

    values = run(circuit, noise, lambda: [qml.expval(qml.Z(wire)) for wire in range(60)])
    assert_allclose(values, np.exp(-2 * 0.01 * 2 * np.array([1, *[2] * 58, 1])))


def test_gradients_under_both():
    noise = Noise(damping=0.03, idle=True, layers=[EVEN, ODD])
    device = qml.device("qdiff.trajectory", noise=noise)
    circuit = qml.QNode(lambda x: [kicked(angle=x), qml.expval(qml.Z(0))][1], device)
    slope = (circuit(0.3 + 1e-5) - circuit(0.3 - 1e-5)) / 2e-5
    assert qml.grad(circuit)(qml.numpy.array(0.3)) == pytest.approx(slope, abs=1e-8)


def test_the_steps_of_a_whole_circuit_give_the_device_s_results():
    noise = Noise(0.01, 0.02, over_rotation=0.05, zz=0.1, idle=True, layers=[EVEN, ODD])
    ops = [*qml.tape.make_qscript(kicked)().operations, qml.H(0)]
    gates = tuple(Instruction(op, k if op.data else None) for k, op in enumerate(ops))
    steps = noisy_steps(Circuit((0, 1, 2, 3), gates), noise, range(4))
    channels = [step.action for step in steps if isinstance(step.action, Channel)]
    assert len(set(channels)) == len({channel.transfer.tobytes() for channel in channels})
    angles = np.array([[op.data[0] for op in ops[:-1]]])
    value = DensityProgram(4, steps, np.array([[3, 2, 0, 0]])).run(angles, {})
    expected = run(lambda: [*map(qml.apply, ops)], noise, lambda: qml.expval(qml.Z(0) @ qml.Y(1)))
    assert_allclose(value, expected, atol=1e-12)


def test_pauli_propagation_meets_the_same_noise():
    noise = Noise(0.01, 0.02, readout=0.03, idle=True, layers=[EVEN, ODD])

    def circuit():
        kicked(), qml.Barrier([0, 3]), qml.H(3)
        return qml.probs(wires=range(4))

    devices = (qml.device(name, noise=noise) for name in ("qdiff.pauli", "qdiff.trajectory"))
    assert_allclose(*(qml.QNode(circuit, device)() for device in devices), atol=1e-12)


def test_the_command_takes_both(run_task):  # noqa: F811
    noise = "device_noise={damping:0.01,idle:true,layers:[[[[0,1]],{X0:0.01,Z0Z1:0.02}]]}"
    run_task(
        "task=regression", "qubits=2", "layers=2", "epochs=1", "backend=qdiff.trajectory", noise
    )
    expected = Noise(damping=0.01, idle=True, layers=[([(0, 1)], {"X0": 0.01, "Z0 Z1": 0.02})])
    assert qdiff.load("run0/model.qdiff").backend.noise == expected


def test_layers_are_read_from_operators_and_from_ibm_s_learner():
    circuit = QuantumCircuit(3)
    circuit.cz(2, 0)
    learnt = LayerError(
        circuit, [7, 4, 8], PauliLindbladError(PauliList(["IIX", "ZYI"]), [0.1, 0.2])
    )
    written = Noise(layers=[([(7, 8)], {"X7": 0.1, qml.Z(8) @ qml.Y(4): 0.2})])
    assert Noise(layers=[learnt]) == written
    assert written.scaled(2).on([8, 7]) == Noise(layers=[([(0, 1)], {"X1": 0.2, "Z0": 0.4})])


def test_both_are_stored(tmp_path):
    noise = Noise(damping=0.1, idle=True, layers=[EVEN, ODD])
    qdiff.save(noise, tmp_path / "noise")
    assert qdiff.load(tmp_path / "noise") == noise == Noise(**noise.to_dict())
    assert noise not in (replace(noise, idle=False), replace(noise, layers=[EVEN]))


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ({"X0": 0.1}, r"must be \(pairs, rates\)"),
        (([(0, 1), (1, 2)], {}), "share no wire"),
        (([(0, 1)], {"XX": 0.1}), "keyed by Pauli words"),
        (([(0, 1)], {"X0 Z0": 0.1}), "keyed by Pauli words"),
        (([(0, 1)], {"X0 Z1 Y2": 0.1}), "one or two"),
        (([(0, 1)], {2 * qml.X(0): 0.1}), "keyed by Pauli words"),
        (([(0, 1)], {"X0": -0.1}), "must not be negative"),
    ],
)
def test_a_wrong_layer_is_refused(layer, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Noise(layers=[layer])


def test_a_gate_in_no_layer_is_refused():
    with pytest.raises(ValueError, match=r"CZ acts on the wires \[0, 3\].*Add the pair"):
        run(lambda: qml.CZ([0, 3]), Noise(layers=[EVEN]))
