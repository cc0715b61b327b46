"""Exact Pauli propagation against a state vector, a density matrix and Stim."""

import numpy as np
import pennylane as qml
import pytest
import stim
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import qdiff
from qdiff import Noise
from qdiff.devices.pauli import TooManyWords
from tests.devices.pauli.circuits import (
    N_ANGLES,
    brickwork,
    grid,
    kicked_ising,
    random_circuit,
    values_and_gradient,
)

SEEDS = st.integers(0, 10**6)
NOISES = {
    "Pauli": Noise(depolarizing={"X": 0.01, "Y": 0.03, "Z": 0.02}, dephasing=[0.01, 0, 0.05, 0.02]),
    "damping": Noise(damping=0.04, readout={"0->1": 0.02, "1->0": [0.1, 0.05, 0.0, 0.2]}),
    "coherent": Noise(over_rotation=0.05, zz=0.1, durations={1: 0.5, 2: 2, "RZ": 0}),
    "jumps": Noise(jumps=[0.2 * qml.H(0), 0.1 * qml.X(1) @ qml.Z(2) + 0.1j * qml.Y(1)]),
    "idle": Noise(damping=0.02, dephasing=0.01, idle=True),
    "calibration": Noise.from_backend("fake_manila", [0, 1, 2, 3]),
}


def assert_same(ours, theirs, seed, n_rows):
    rows = np.random.default_rng(seed).uniform(-4, 4, (n_rows, N_ANGLES))
    rows[0, :2] = 0, np.pi / 2  # a trainable quarter turn still has a gradient
    for actual, expected in zip(
        *(values_and_gradient(q, rows) for q in (ours, theirs)), strict=True
    ):
        assert_allclose(actual, expected, atol=1e-10)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(SEEDS, st.integers(2, 6), st.sampled_from([1, 3, 19]), st.booleans())
def test_random_circuits_agree_with_the_state_vector(seed, n_wires, n_rows, by_shifts):
    circuit, method = (
        random_circuit(seed, n_wires, 30),
        "parameter-shift" if by_shifts else "adjoint",
    )
    ours = qml.QNode(circuit, qml.device("qdiff.pauli"), diff_method=method)
    assert_same(ours, qml.QNode(circuit, qml.device("qdiff.batch")), seed, n_rows)


@pytest.mark.parametrize("name", NOISES)
@settings(max_examples=4, deadline=None, derandomize=True)
@given(SEEDS)
def test_random_noisy_circuits_agree_with_the_density_matrix(name, seed):
    ours, theirs = (
        qml.QNode(random_circuit(seed), qml.device(device, wires=4, noise=NOISES[name]))
        for device in ("qdiff.pauli", "qdiff.trajectory")
    )
    assert_same(ours, theirs, seed, 2)


def test_channels_in_the_circuit_agree_with_default_mixed():
    def circuit(x):
        qml.RY(x, 0)
        qml.CNOT([0, 1])
        qml.GeneralizedAmplitudeDamping(0.2, 0.3, 0)
        qml.PauliError("XY", 0.1, [1, 0])
        qml.RX(0.4, 1)
        qml.ResetError(0.1, 0.2, 1)
        return qml.probs([0, 1])

    ours, theirs = (
        qml.QNode(circuit, qml.device(d, wires=2)) for d in ("qdiff.pauli", "default.mixed")
    )
    assert_allclose(ours(0.7), theirs(0.7), atol=1e-12)


@pytest.mark.parametrize("n_wires", [65, 200])
def test_wide_clifford_circuits_agree_with_stim(n_wires):
    rng, simulator = np.random.default_rng(n_wires), stim.TableauSimulator()
    names = {"H": qml.H, "S": qml.S, "SQRT_X": qml.SX, "Y": qml.Y, "CX": qml.CNOT, "CZ": qml.CZ}
    names |= {"ISWAP": qml.ISWAP, "CY": qml.CY, "SQRT_YY": lambda w: qml.IsingYY(np.pi / 2, w)}
    ops = []
    for name in rng.choice(list(names), 12 * n_wires):
        width = 2 if stim.gate_data(name).is_two_qubit_gate else 1
        wires = rng.permutation(n_wires)[:width].tolist()
        ops.append(names[name](wires))
        simulator.do(stim.CircuitInstruction(name, wires))
    strings = [*simulator.canonical_stabilizers()[:12], *map(stim.PauliString, ["XZ", "ZZY"])]
    strings = [string * string.sign for string in strings]
    words = [{k: "_XYZ"[a] for k, a in enumerate(string) if a} for string in strings]
    tape = qml.tape.QuantumScript(
        ops, [qml.expval(qml.pauli.PauliWord(w).operation()) for w in words]
    )
    expected = [simulator.peek_observable_expectation(string) for string in strings]
    assert {-1, 0, 1} == set(expected)
    assert_array_equal(qml.execute([tape], qml.device("qdiff.pauli"))[0], expected)


def test_a_wide_circuit_agrees_with_its_light_cones():
    rows = np.random.default_rng(0).uniform(-3, 3, (9, 3, 70))
    ours, theirs = (
        values_and_gradient(qml.QNode(brickwork(70, 3), qml.device(name)), rows)
        for name in ("qdiff.pauli", "qdiff.batch")
    )
    for actual, expected in zip(ours, theirs, strict=True):
        assert_allclose(actual, expected, atol=1e-10)


def test_a_record_at_quarter_turns_is_not_used_at_other_angles():
    def circuit(x):
        qml.H(0)
        qml.IsingZZ(x, [0, 1])
        return qml.expval(qml.X(0))

    qnode = qml.QNode(circuit, qml.device("qdiff.pauli"))
    for angles in (0.0, np.pi / 2, 0.3, np.pi, np.array([0, np.pi]), np.pi / 2 + 1e-9):
        assert_allclose(qnode(angles), np.cos(angles), atol=1e-14)


def test_a_deep_circuit_is_refused_but_at_clifford_angles():
    qnode = qml.QNode(kicked_ising(grid(7), 10, [qml.Z(24)]), qml.device("qdiff.pauli"))
    with pytest.raises(TooManyWords, match=r"more than [\d,]+ .* cutoff=1e-4.*dropped_weight"):
        qnode(np.array([0.0, 0.6]))
    assert_array_equal(qnode(np.array([0.0, np.pi, 0.0]))[0], [1, 1, 1])


def test_many_probabilities_are_refused():
    with pytest.raises(MemoryError, match="at most 12 wires"):
        qml.QNode(lambda: qml.probs(range(13)), qml.device("qdiff.pauli"))()


def test_the_tracker_counts_the_circuits_of_parameter_shift():
    counts = []
    for name in ("qdiff.pauli", "qdiff.batch"):
        qnode = qml.QNode(brickwork(3, 2), qml.device(name), diff_method="parameter-shift")
        with qml.Tracker(qnode.device) as tracker:
            sum(qnode(torch.ones(5, 2, 3, requires_grad=True))).sum().backward()
        counts.append(tracker.history["executions"])
    assert counts[0] == counts[1] == [5, 5 * 12]


@pytest.mark.parametrize(
    ("options", "error"),
    [({"noise": 0.1}, TypeError), ({"cutoff": -1}, ValueError), ({"cutoff": "1e-3"}, ValueError)],
)
def test_bad_settings_are_named(options, error):
    with pytest.raises(error, match=next(iter(options))):
        qml.device("qdiff.pauli", **options)


def test_a_model_is_saved_with_its_device(tmp_path):
    X = np.random.default_rng(0).uniform(-1, 1, (20, 2))
    device = qml.device("qdiff.pauli", wires=2, noise=Noise(damping=0.01), cutoff=1e-9)
    model = qdiff.QuantumRegressor(n_qubits=2, backend=device, max_iter=1).fit(X, X[:, 0])
    qdiff.save(model, tmp_path / "model.qdiff")
    loaded = qdiff.load(tmp_path / "model.qdiff")
    assert (loaded.backend.noise, loaded.backend.cutoff) == (device.noise, 1e-9)
    assert_array_equal(loaded.predict(X), model.predict(X))


def test_over_rotated_shifts_never_pass_for_a_second_adjoint_derivative():
    def circuit(x):
        qml.RX(x, 0)
        return qml.expval(qml.Z(0))

    device, x = qml.device("qdiff.pauli", noise=Noise(over_rotation=0.1)), qml.numpy.array(0.7)
    gradient = qml.grad(qml.QNode(circuit, device, diff_method="adjoint", max_diff=2))
    assert_allclose(gradient(x), -1.1 * np.sin(1.1 * 0.7))
    with pytest.raises(ValueError, match=r"over_rotation.*parameter-shift"):
        qml.grad(gradient)(x)


def test_rounding_makes_no_probability_negative():
    def circuit(x):
        qml.RY(x, 0)
        qml.CNOT([0, 1])
        qml.CNOT([1, 2])
        qml.RX(0.3, 2)
        qml.RX(-0.3, 2)
        return qml.probs([0, 1, 2])

    assert qml.QNode(circuit, qml.device("qdiff.pauli"))(np.linspace(0, 3, 50)).min() == 0


@pytest.mark.parametrize("name", ["qdiff.pauli", "qdiff.trajectory"])
def test_a_wide_variance_sees_a_layers_error_on_a_pair_that_no_gate_joins(name):
    def circuit():
        qml.CZ([0, 1])
        return qml.var(qml.sum(*map(qml.Z, range(27))))

    noise = Noise(layers=[([(0, 1)], {"X2 X3": 0.1})])
    variance = qml.QNode(circuit, qml.device(name, wires=27, noise=noise))()
    assert_allclose(variance, 4 * (1 - np.exp(-0.4)))


@pytest.mark.parametrize("size", [1.0, 1e-9, 0.0])
def test_a_sparse_hamiltonian_is_measured_as_its_words(size):
    terms = size * (qml.X("a") @ qml.Y("b") + 0.3 * qml.Z("b") + 0.5 * qml.I("a"))
    sparse = qml.SparseHamiltonian(terms.sparse_matrix(["b", "a"]), ["b", "a"])

    def circuit(observable):
        qml.RY(0.4, "a")
        qml.CRX(1.1, ["a", "b"])
        return qml.expval(observable), qml.var(observable)

    ours, theirs = (qml.QNode(circuit, qml.device(d)) for d in ("qdiff.pauli", "qdiff.batch"))
    assert_allclose(ours(sparse), theirs(terms), rtol=1e-10)
