"""Fakes past the density matrix, checked on narrow circuits against it, and then at full width."""

from functools import partial

import numpy as np
import pennylane as qml
import pytest
import torch
from numpy.testing import assert_allclose

import qdiff
from qdiff.devices.ibm import BudgetError, _fakes, _propagation
from qdiff.noise import best_qubits

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

ANGLES = np.array([0.4, 2.0])


def gates(x):
    for _ in range(3):
        qml.RY(x, 0), qml.CNOT([0, 2]), qml.RX(0.5, 1), qml.IsingZZ(-2 * x, [1, 0])
        qml.H(3), qml.CNOT([3, 2]), qml.CZ([3, 1])


def on_fake(measure, shots, name="fake_manila", **options):
    device = qml.device("qdiff.ibm", backend=name, seed=0, **options)
    return qml.QNode(lambda x: [gates(x), measure()][1], device, shots=shots)


@pytest.fixture
def propagate_all(monkeypatch):
    return lambda: monkeypatch.setattr(_propagation, "MAX_DENSITY_QUBITS", 0)


@pytest.fixture
def chain_for_all(monkeypatch):
    def switch():
        monkeypatch.setattr(_fakes, "_MAX_STATE_QUBITS", 0)
        monkeypatch.setattr(_fakes, "_MAX_SWEEP_QUBITS", 0)
        monkeypatch.setattr(_fakes, "MOST_CUT_GATES", 100)

    return switch


def several():
    return qml.expval(qml.X(0) @ qml.Y(2)), qml.var(qml.Z(3)), qml.probs(wires=[2, 0])


@pytest.mark.parametrize("name", ["fake_manila", "fake_sherbrooke"])
def test_propagation_gives_what_aer_s_density_matrix_gives(name, propagate_all):
    dense = on_fake(several, 400_000, name)
    expected = dense(ANGLES)
    propagate_all()
    propagated = on_fake(several, 400_000, name)
    for got, want in zip(propagated(ANGLES), expected, strict=True):
        assert_allclose(got, want, atol=0.008)
    assert propagated.device.spent == dense.device.spent


def test_so_does_its_parameter_shift(propagate_all):
    def gradient():
        x = torch.tensor(ANGLES, requires_grad=True)
        on_fake(lambda: qml.expval(qml.Z(1) @ qml.X(2)), 200_000)(x).sum().backward()
        return x.grad

    expected = gradient()
    propagate_all()
    assert_allclose(gradient(), expected, atol=0.03)
    assert expected.abs().min() > 0.1


@pytest.mark.parametrize(
    "name",
    [
        "fake_manila",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("fake_sherbrooke", "fake_fez")),
    ],
)
def test_the_chain_samples_nearly_what_the_density_matrix_does(name, chain_for_all):
    rows = np.full(3 if name == "fake_manila" else 12, 0.4)  # whose noise is far larger
    measure = partial(qml.probs, wires=[2, 0, 3])
    expected = on_fake(measure, 20_000, name)(rows).mean(0)
    ideal = qml.QNode(lambda: [gates(0.4), measure()][1], qml.device("default.qubit"))()
    chain_for_all()
    error = np.abs(on_fake(measure, 20_000, name)(rows).mean(0) - expected).sum()
    assert error < 0.3 * np.abs(ideal - expected).sum()


def test_so_does_the_sweep(monkeypatch):
    measure = partial(qml.probs, wires=[2, 0, 3])
    expected = on_fake(measure, 10**6, "fake_fez")(ANGLES)
    ideal = qml.QNode(lambda: [gates(ANGLES), measure()][1], qml.device("default.qubit"))()
    monkeypatch.setattr(_fakes, "_MAX_STATE_QUBITS", 0)
    monkeypatch.setattr(_fakes, "ChainSampler", None)
    error = np.abs(on_fake(measure, 200_000, "fake_fez")(ANGLES) - expected).sum()
    assert error < 0.2 * np.abs(ideal - expected).sum()


@pytest.mark.parametrize("sweep_qubits", [18, 0], ids=["sweep", "chain"])
def test_wide_samples_keep_their_wires_and_their_seed(sweep_qubits, monkeypatch):
    monkeypatch.setattr(_fakes, "_MAX_SWEEP_QUBITS", sweep_qubits)
    ones = [3, 40, 64, 99]

    def draw():
        device = qml.device("qdiff.ibm", wires=100, backend="fake_fez", seed=0)
        return qml.QNode(lambda: [*map(qml.X, ones), qml.sample()][-1], device, shots=200)()

    bits = draw()
    assert np.flatnonzero(bits.mean(0) > 0.5).tolist() == ones
    assert 0.002 < bits[:, 4:40].mean() < 0.05 and np.array_equal(bits, draw())


@pytest.mark.parametrize("sweep_qubits", [18, 0], ids=["sweep", "chain"])
def test_samples_agree_with_propagation_on_100_qubits(sweep_qubits, monkeypatch):
    monkeypatch.setattr(_fakes, "_MAX_SWEEP_QUBITS", sweep_qubits)
    edges = best_qubits("fake_fez", 100).edges
    device = qml.device("qdiff.ibm", wires=100, backend="fake_fez", seed=0)

    def circuit(measure):
        qml.AngleEmbedding(np.full(100, 0.5), range(100), "Y")
        for pair in edges:
            qml.CZ(pair)
        qml.AngleEmbedding(np.full(100, -0.5), range(100), "Y")
        return measure()

    def every_z():
        return [qml.expval(qml.Z(wire)) for wire in range(100)]

    exact = np.array(qml.QNode(circuit, qml.device("qdiff.pauli"))(every_z))
    propagated = np.array(qml.QNode(circuit, device, shots=4000)(every_z))
    sampled = 1 - 2 * qml.QNode(circuit, device, shots=4000)(qml.sample).mean(0)
    assert 0.01 < (exact - propagated).mean() < 0.05
    assert abs((sampled - propagated).mean()) < 0.004
    assert (device.spent.jobs, device.spent.shots) == (2, 8000)


@pytest.mark.slow
def test_a_kernel_runs_on_every_qubit():
    feature_map = qdiff.CovariantMap.from_backend("fake_fez", 156)
    X = np.zeros((2, 312))
    X[:, 40] = 0.01, np.pi / 2
    exact = qdiff.FidelityKernel(feature_map)(0 * X[:1], X)
    kernel = qdiff.FidelityKernel(feature_map, backend="fake_fez", shots=8000, random_state=0)
    (same, other), *_ = kernel(0 * X[:1], X)
    assert 0.01 < same < 0.2 and other / same == pytest.approx(exact[0, 1], abs=0.15)


def test_a_ladder_down_and_up_again_needs_the_chain():
    @qml.qnode(qml.device("qdiff.ibm", backend="fake_fez", seed=0), shots=300)
    def circuit():
        qml.H(0), [qml.CNOT([wire, wire + 1]) for wire in range(29)]
        qml.Z(29), qml.Barrier()
        [qml.CNOT([wire, wire + 1]) for wire in reversed(range(29))], qml.H(0)
        return qml.counts()

    counts = circuit()
    assert max(counts, key=counts.get) == "1" + "0" * 29


@pytest.mark.slow
def test_a_wide_model_trains_and_predicts_on_a_fake():
    X = np.linspace(-1, 1, 8)[:, None]
    model = qdiff.QuantumRegressor(100, 2, edges="fake_fez", backend="qdiff.pauli", random_state=0)
    exact = model.set_params(max_iter=40).fit(X, X[:, 0] ** 2).predict(X)
    noisy = model.set_params(backend="fake_fez", shots=10**5).predict(X)
    assert np.corrcoef(exact, noisy)[0, 1] > 0.99 and not np.allclose(exact, noisy, atol=1e-3)
    model.set_params(shots=1000, max_iter=1, warm_start=True).fit(X, X[:, 0] ** 2)
    with qdiff.ibm_options(budget=3), pytest.raises(BudgetError):
        model.predict(X)


def test_a_circuit_that_is_wide_and_deep_is_refused():
    edges = best_qubits("fake_fez", 60).edges

    @qml.qnode(qml.device("qdiff.ibm", backend="fake_fez"), shots=10)
    def circuit():
        for _ in range(14):
            qml.AngleEmbedding(np.ones(60), range(60), "Y")
            for pair in edges:
                qml.CZ(pair)
        return qml.counts()

    with pytest.raises(MemoryError, match=r"two-qubit gates cross.*Use fewer layers"):
        circuit()
