"""Shifts that are left out, and entanglers that are reordered, change no result."""

from itertools import pairwise

import numpy as np
import pennylane as qml
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from qdiff import Noise, QuantumRegressor, mitigate
from qdiff.circuits.circuit import Circuit, Instruction
from qdiff.circuits.commuting import in_parallel

GATES = [
    *(qml.RX, qml.RY, qml.RZ, qml.RZ, qml.PhaseShift, qml.H, qml.S, qml.SX, qml.CZ, qml.CNOT),
    *(qml.IsingZZ, qml.IsingXX, qml.IsingXY, qml.CRX, qml.CRZ, qml.ControlledPhaseShift, qml.CY),
    *(qml.SWAP, qml.Toffoli),
]
MEASUREMENTS = [
    lambda: qml.expval(qml.Z(0) @ qml.X(1)),
    lambda: qml.expval(qml.Y(2) + qml.Z(0) @ qml.Z(2)),
    lambda: qml.var(qml.X(0) + qml.X(1)),
    lambda: qml.probs(wires=[2, 0]),
    lambda: qml.probs(op=qml.X(1)),
    lambda: qml.expval(qml.Hermitian(np.array([[1, 0.5j], [-0.5j, 0]]), 1)),
]


def random_circuit(seed, gates, count, n_wires):
    rng = np.random.default_rng(seed)
    kinds = rng.choice(gates, count)
    wires = [rng.permutation(n_wires)[: kind.num_wires].tolist() for kind in kinds]
    return lambda angles: [
        kind(*[angles[k]] * kind.num_params, wires=on)
        for k, (kind, on) in enumerate(zip(kinds, wires, strict=True))
    ]


def shifts_of(circuit, device, angles):
    qnode = qml.QNode(circuit, device, diff_method="parameter-shift")
    with qml.Tracker(device) as tracker:
        gradient = qml.grad(qnode)(qml.numpy.array(angles))
    return gradient, tracker.totals["executions"] - 1


@settings(derandomize=True, max_examples=80, deadline=None)
@given(st.integers(0, 2**31), st.sampled_from(MEASUREMENTS), st.booleans())
def test_gradients_are_those_of_backprop(seed, measure, is_prepared):
    gates = random_circuit(seed, GATES, 9, 3)

    def circuit(angles):
        if is_prepared:
            qml.StatePrep(np.arange(8) + 1j, range(3), normalize=True)
        gates(angles), qml.RZ(angles[0], 0)
        return measure()

    angles = qml.numpy.array(np.random.default_rng(seed).normal(size=9))
    ours = qml.QNode(circuit, qml.device("qdiff.batch"), diff_method="parameter-shift")
    theirs = qml.QNode(circuit, qml.device("default.qubit"))
    assert_allclose(qml.jacobian(ours)(angles), qml.jacobian(theirs)(angles), atol=1e-10)


def turns(angles):
    qml.RZ(angles[0], 0), qml.RY(angles[1], 0), qml.RX(angles[2], 1), qml.CZ([0, 1])
    qml.IsingZZ(angles[3], [0, 1]), qml.RZ(angles[4], 0)
    return qml.expval(qml.Z(0))


def test_only_the_gate_that_matters_is_shifted():
    gradient, count = shifts_of(turns, qml.device("qdiff.batch"), np.ones(5))
    assert count == 2
    assert_allclose(gradient, [0, -np.sin(1), 0, 0, 0], atol=1e-12)


@pytest.mark.parametrize(
    ("noise", "count"),
    [(Noise(0.01, 0.1, over_rotation=0.0), 2), (Noise(jumps=[0.3 * (qml.X(0) + qml.Z(0))]), 10)],
    ids=["damping", "a skew jump"],
)
def test_noise_that_gives_a_last_rz_a_gradient_gets_it(noise, count):
    device = qml.device("qdiff.trajectory", noise=noise)
    gradient, shifts = shifts_of(turns, device, np.ones(5))
    value = qml.QNode(turns, device)
    slopes = [(value(1 + step) - value(1 - step)) / 2e-5 for step in 1e-5 * np.eye(5)]
    assert_allclose(gradient, slopes, atol=1e-8)
    assert shifts == count


def test_so_does_a_mitigated_circuit_to_second_order():
    device = qml.device("qdiff.trajectory", noise=Noise(jumps=[0.3 * (qml.X(0) + qml.Z(0))]))
    noisy = qml.QNode(lambda x: [qml.H(0), qml.RZ(x, 0), qml.expval(qml.Z(0))][2], device)
    value = mitigate(noisy, np.linspace(0, 2, 8), method="readout").update(max_diff=2)
    curvature = (value(0.701) - 2 * value(0.7) + value(0.699)) / 1e-6
    assert curvature < -0.05
    assert qml.grad(qml.grad(value))(qml.numpy.array(0.7)) == pytest.approx(curvature, abs=1e-5)


def test_the_built_in_model_does_not_shift_its_last_rz():
    device, X = qml.device("qdiff.batch"), np.linspace(-1, 1, 4)[:, None]
    with qml.Tracker(device) as tracker:
        QuantumRegressor(4, 3, backend=device, max_iter=1).fit(X, X[:, 0])
    assert max(tracker.history["executions"]) == len(X) * 2 * (24 - 4)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(0, 2**31))
def test_reordering_keeps_the_unitary(seed):
    gates = random_circuit(seed, [*GATES, *[qml.CZ, qml.IsingZZ] * 12], 25, 5)(np.arange(25.0))
    circuit = Circuit(tuple(range(5)), tuple(Instruction(op, None) for op in gates))
    before, after = (
        qml.matrix(qml.tape.QuantumScript([op for op, _ in each.gates]), wire_order=range(5))
        for each in (circuit, in_parallel(circuit))
    )
    assert_allclose(after, before, atol=1e-12)


@pytest.mark.parametrize(("between", "depth"), [(qml.S, 2), (qml.H, 9)])
def test_a_chain_runs_in_two_layers_if_its_gates_commute(between, depth):
    ops = [op for pair in pairwise(range(10)) for op in (between(pair[0]), qml.CZ(pair))]
    circuit = in_parallel(Circuit(tuple(range(10)), tuple(Instruction(op, None) for op in ops)))
    pairs = qml.tape.QuantumScript([op for op, _ in circuit.gates if op.name == "CZ"])
    assert pairs.graph.get_depth() == depth
