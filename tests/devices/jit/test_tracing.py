"""What a trace takes for a constant, what it refuses, and what it leaves to the QNode."""

import inspect
import math
from collections import OrderedDict, namedtuple

import numpy as np
import pandas as pd
import pennylane as qml
import pytest
import torch

from qdiff import jit
from qdiff.devices.jit import TracedValueError, UntracedWarning
from tests.devices.jit.qnodes import W, X, assert_same, make, on_batch, torch_gradients

pytestmark = pytest.mark.filterwarnings("error::qdiff.devices.jit.UntracedWarning")


def test_it_traces_once_for_each_shape_and_constant_and_freezes_the_rest():
    calls, scale = [], [1.0]
    Settings = namedtuple("Settings", "axis angles")

    @on_batch
    def circuit(settings, wire=0):
        """Turn."""
        calls.append(wire)
        qml.PauliRot(scale[0] * settings.angles["turn"], settings.axis, wire)
        return qml.expval(qml.Z(0))

    assert circuit(Settings("X", {"turn": 1.0})) == pytest.approx(np.cos(1))
    scale[0] = 2.0
    assert circuit(Settings("X", {"turn": 0.5})) == pytest.approx(np.cos(0.5))
    assert len(calls) == 1
    assert circuit(Settings("X", {"turn": np.ones(2)})) == pytest.approx(np.cos([2, 2]))
    assert circuit(Settings("Z", {"turn": 1.0})) == circuit(Settings("X", {"turn": 1.0}), wire=1)
    assert len(calls) == 4
    assert circuit.__doc__ == "Turn."
    assert list(inspect.signature(circuit).parameters) == ["settings", "wire"]


def test_integer_arrays_and_operators_are_constants_that_are_told_apart():
    @on_batch
    def circuit(bits, observable):
        qml.BasisState(bits, [0, 1])
        return qml.expval(observable)

    bits = np.array([0, 1])
    assert [circuit(bits, qml.Z(0)), circuit(bits, 2 * qml.Z(1))] == pytest.approx([1, -2])
    bits[0] = 1
    assert circuit(bits, qml.Z(0)) == pytest.approx(-1)


@pytest.mark.parametrize(
    "angle",
    [
        lambda x: x[0] if x[0] > 0 else 0.0,
        lambda x: 1.0 if qml.math.allclose(x, 0) else 0.0,
        lambda x: max(x),
        lambda x: math.sin(x[0]),
        lambda x: [0.1, 0.2][int(x[0])],
        lambda x: x[x > 0].sum(),
        lambda x: x[0].item(),
    ],
    ids=["if", "allclose", "max", "math", "int", "mask", "item"],
)
def test_a_branch_on_a_value_is_an_error(angle):
    circuit = on_batch(lambda x: [qml.RX(angle(x), 0), qml.expval(qml.Z(0))][1])
    for call in circuit, circuit.value_and_grad, lambda x: circuit(torch.tensor(x)):
        with pytest.raises(TracedValueError, match=r"np\.where"):
            call(np.array([0.5, 0.2]))


def test_pennylane_s_own_checks_of_values_are_made_at_each_call():
    def circuit(x, normalize):
        qml.AmplitudeEmbedding(x, [0, 1], normalize=normalize)
        qml.H(2)
        return qml.expval(qml.Z(0) + qml.X(1))

    fast, reference = on_batch(circuit), qml.QNode(circuit, qml.device("default.qubit"))
    unit, other = np.full(4, 0.5), np.arange(4.0)
    for x in unit, other, np.stack([other, unit]), np.stack([unit, -unit]):
        assert_same(fast(x, True), reference(x, True))
    assert_same(
        *(torch_gradients(lambda x, f=f: f(x, True), X.T[:2, :4]) for f in (fast, reference))
    )
    assert fast(unit, False) == pytest.approx(1)
    with pytest.raises(ValueError, match="norm 1"):
        fast(other, False)


@pytest.mark.parametrize(
    ("gate", "device", "reason"),
    [
        (lambda x: qml.RX(np.sort(x)[0], 0), "qdiff.batch", "it calls sort"),
        (lambda x: qml.QubitUnitary(qml.RX.compute_matrix(x[0]), 0), "qdiff.batch", "complex"),
        (lambda x: qml.cond(x[0] > 0, qml.X)(0), "qdiff.batch", None),
        (lambda x: qml.RX(x[0], 0), "default.qubit", "executes tapes"),
    ],
    ids=["function", "matrix", "cond", "device"],
)
def test_what_cannot_be_traced_runs_in_the_usual_way(gate, device, reason, recwarn):
    plain = qml.QNode(lambda x: [gate(x), qml.expval(qml.Z(0))][1], qml.device(device))
    fast = jit(plain)
    for x in np.array([0.3, 0.1]), np.array([-0.2, 0.5]):
        assert fast(x) == pytest.approx(plain(x))
    assert [reason in str(warning.message) for warning in recwarn] == [True] * bool(reason)


def test_a_fault_of_the_qnode_is_raised_as_it_is():
    with pytest.raises(ValueError, match="Features must be of length 3"):
        jit(make())(W, np.ones(4))


def test_a_trainable_tensor_that_is_no_argument_is_never_frozen():
    weight = torch.tensor(0.5, dtype=torch.float64, requires_grad=True)
    circuit = on_batch(lambda x: [qml.RY(x + 2 * weight, 0), qml.expval(qml.Z(0))][1])
    with pytest.warns(UntracedWarning, match="not one of its arguments"), torch.no_grad():
        circuit(torch.tensor(0.0))
        weight += 0.25
    circuit(torch.tensor(0.0)).backward()
    assert weight.grad == pytest.approx(-2 * np.sin(1.5))


def test_an_array_with_labels_is_not_taken_for_a_plain_one():
    circuit = on_batch(lambda x: [qml.RX(x[0], 0), qml.expval(qml.Z(0))][1])
    for labels, angle in ([1, 0], 0.7), ([0, 1], 0.2):
        with pytest.warns(UntracedWarning, match="plain array"):
            assert circuit(pd.Series([0.2, 0.7], labels)) == pytest.approx(np.cos(angle))


def test_an_ordered_dict_is_traced_as_a_dict_is():
    circuit = on_batch(lambda state: [qml.RX(state["x"], 0), qml.expval(qml.Z(0))][1])
    x = torch.tensor(0.3, dtype=torch.float64, requires_grad=True)
    circuit(OrderedDict(x=x)).backward()
    assert x.grad == pytest.approx(-np.sin(0.3))


def test_a_tensor_of_integers_gives_tensors_as_the_qnode_does():
    circuit = on_batch(lambda bits: [qml.AngleEmbedding(bits, [0, 1]), qml.probs(0)][1])
    torch.testing.assert_close(circuit(torch.tensor([1, 0])), circuit.qnode(torch.tensor([1, 0])))
