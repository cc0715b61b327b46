"""``backend="auto"`` takes the cheapest way, and each way is exact."""

import numpy as np
import pennylane as qml
import pytest
import torch
from numpy.testing import assert_allclose

from qdiff.devices import PauliDevice, make_device
from qdiff.devices.pauli import TooManyWords
from tests.devices.pauli.circuits import brickwork, grid, kicked_ising, values_and_gradient
from tests.marks import slow


@pytest.fixture
def propagations(mocker):
    return mocker.spy(PauliDevice, "evaluate")


@pytest.mark.parametrize("method", ["adjoint", "parameter-shift"])
@pytest.mark.parametrize(
    ("n_wires", "n_layers", "is_propagated"), [(4, 2, False), slow(9, 20, False), (40, 4, True)]
)
def test_the_cheaper_way_gives_the_same(n_wires, n_layers, is_propagated, method, propagations):
    rows = np.random.default_rng(0).uniform(-3, 3, (16, n_layers, n_wires))
    ours, theirs = (
        qml.QNode(brickwork(n_wires, n_layers), make_device(name, n_wires), diff_method=how)
        for name, how in (("auto", method), ("qdiff.batch", "adjoint"))
    )
    results = [values_and_gradient(qnode, rows) for qnode in (ours, theirs)]
    assert propagations.called == is_propagated
    for actual, expected in zip(*results, strict=True):
        assert_allclose(actual, expected, atol=1e-10)


@pytest.mark.parametrize("shots", [None, 10_000])
def test_a_cone_too_wide_for_a_state_is_propagated(shots):
    def circuit(x):
        qml.RY(x, 0)
        for wire in range(99):
            qml.CNOT([wire, wire + 1])
        return qml.expval(qml.Z(99)), qml.probs([0, 50])

    qnode = qml.QNode(circuit, make_device("auto", 100, random_state=0), shots=shots)
    with qml.Tracker(qnode.device) as tracker:
        mean, probabilities = qnode(np.pi / 3)
    assert_allclose([mean, *probabilities], [0.5, 0.75, 0, 0, 0.25], atol=0.04 if shots else 1e-12)
    assert tracker.totals["executions"] == 1


def test_overlapping_cones_share_their_shots_at_any_width():
    def circuit(x):
        for wire in range(0, 40, 2):
            qml.RY(x, wire)
            qml.CNOT([wire, wire + 1])
        for wire in range(1, 39, 2):
            qml.CZ([wire, wire + 1])
        return [qml.expval(qml.Z(wire)) for wire in range(40)]

    means = qml.QNode(circuit, make_device("auto", 40, random_state=0), shots=100)(np.ones(3))
    assert_allclose(means[::2], means[1::2], atol=0)


def test_what_no_exact_way_can_run_is_refused():
    qnode = qml.QNode(kicked_ising(grid(7), 10, [qml.Z(24)]), make_device("auto", 49))
    with pytest.raises(TooManyWords, match=r"too wide for a state vector.*cutoff"):
        qnode(0.6)


def test_a_gate_that_only_a_state_takes_stays_on_light_cones(propagations):
    unitary = np.linalg.qr(np.random.default_rng(0).normal(size=(8, 8)))[0]

    def circuit(x):
        qml.QubitUnitary(unitary, [0, 1, 2])
        return brickwork(40, 4)(x)

    rows = np.random.default_rng(1).uniform(-3, 3, (16, 4, 40))
    auto, pauli = (qml.QNode(circuit, make_device(name, 40)) for name in ("auto", "qdiff.pauli"))
    values = auto(rows)
    assert not propagations.called
    assert_allclose(values, pauli(rows), atol=1e-10)


def test_rows_that_are_each_near_clifford_are_propagated():
    qnode = qml.QNode(kicked_ising(grid(7), 10, [qml.Z(24)]), make_device("auto", 49))
    assert_allclose(qnode(np.array([0.0, np.pi])), [[1, 1]])


def test_each_tape_of_a_batch_takes_its_own_way():
    x = torch.tensor([0.3, 0.5, 0.9], dtype=torch.float64, requires_grad=True)
    chain = [qml.CNOT([wire, wire + 1]) for wire in range(49)]
    state = torch.stack([x[0].cos(), x[0].sin()])
    tapes = [
        qml.tape.QuantumScript([qml.StatePrep(state, 0)], [qml.expval(qml.Z(0))]),
        qml.tape.QuantumScript([qml.RY(x[1], 0), *chain], [qml.expval(qml.Z(49))]),
        qml.tape.QuantumScript([qml.RY(x[2], 0)], [qml.expval(qml.X(0))]),
    ]
    values = torch.stack(qml.execute(tapes, make_device("auto", 50), diff_method="adjoint"))
    values.sum().backward()
    assert_allclose(values.detach(), [np.cos(0.6), np.cos(0.5), np.sin(0.9)])
    assert_allclose(x.grad, [-2 * np.sin(0.6), -np.sin(0.5), np.cos(0.9)])
