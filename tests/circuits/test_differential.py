"""Every qubit operation of PennyLane, under each wrapper, against `default.qubit`.

Gradients are held against finite differences of its values, at a random point and at angles of
zero, since its own gradients are wrong at some of those.
"""

import inspect
import zlib

import numpy as np
import pennylane as qml
import pytest
import torch
from numpy.testing import assert_allclose

from qdiff import Noise, jit
from tests.circuits.operations import (
    FIXED,
    FIXED_PREPARATIONS,
    PARAMETRIC,
    PREPARATIONS,
    WRAPPERS,
)

pytestmark = pytest.mark.filterwarnings("ignore")

WITH_ANGLES = PARAMETRIC | PREPARATIONS
OPERATIONS = WITH_ANGLES | {
    name: lambda _, make=make: make() for name, make in (FIXED | FIXED_PREPARATIONS).items()
}
# PennyLane detaches their parameters, or cannot decompose them under torch, on any device.
NO_GRADIENT = {"BlockEncode", "BasisRotation", "HilbertSchmidt", "LocalHilbertSchmidt"}
WORK_WIRES = (4, 5)
DEVICES = {
    "batch": lambda: qml.device("qdiff.batch"),
    "pauli": lambda: qml.device("qdiff.pauli"),
    "trajectory": lambda: qml.device("qdiff.trajectory", noise=Noise()),
}


def cases(names):
    """A noisy device takes long over a wide gate under controls, so it gets the narrow ones."""
    for name in names:
        is_first = name in PREPARATIONS | FIXED_PREPARATIONS
        with qml.QueuingManager.stop_recording():
            width = len(OPERATIONS[name]([0.1, 0.2, 0.3]).wires)
        for wrapper in ["plain"] if is_first else WRAPPERS:
            yield pytest.param(
                name, wrapper, "batch", marks=[pytest.mark.slow] * (wrapper != "plain")
            )
            if wrapper == "plain" or width == 1 or (width == 2 and wrapper == "controlled"):
                yield pytest.param(name, wrapper, "trajectory", marks=pytest.mark.slow)
                if width <= 5:  # a wider gate can make any of 4**width words
                    yield pytest.param(name, wrapper, "pauli", marks=pytest.mark.slow)


def make_circuit(name, wrapper):
    is_first = name in PREPARATIONS | FIXED_PREPARATIONS

    def circuit(angles):
        with qml.QueuingManager.stop_recording():
            op = WRAPPERS[wrapper](OPERATIONS[name](list(angles)))
        wires = sorted(op.wires, key=str)
        for k, wire in enumerate([] if is_first else wires):
            if wire not in WORK_WIRES:
                qml.Rot(0.3, 0.4 + k, 1.1 * k + 0.2, wire)
        qml.apply(op)
        for k, wire in enumerate(wires):
            qml.RX(0.9 + k, wire)
        return qml.probs(wires)

    return circuit


def random_angles(name, *shape):
    return np.random.default_rng(zlib.crc32(name.encode())).uniform(-5, 5, (3, *shape))


def reference(circuit):
    return qml.QNode(circuit, qml.device("default.qubit"))


def reference_or_skip(circuit, angles):
    """Some wrappers are undefined, or give `default.qubit` a matrix that is not unitary."""
    try:
        values = reference(circuit)(angles)
    except Exception as error:
        pytest.skip(f"default.qubit raises {type(error).__name__}")
    if not np.allclose(values.sum(-1), 1):
        pytest.skip("default.qubit loses the norm")
    return values


@pytest.mark.parametrize(("name", "wrapper", "device"), list(cases(OPERATIONS)))
def test_values(name, wrapper, device):
    circuit, angles = make_circuit(name, wrapper), random_angles(name)
    expected = (
        reference(circuit)(angles) if wrapper == "plain" else reference_or_skip(circuit, angles)
    )
    assert_allclose(qml.QNode(circuit, DEVICES[device]())(angles), expected, atol=1e-7)


@pytest.mark.parametrize(("name", "wrapper", "device"), list(cases(WITH_ANGLES)))
def test_batches_and_gradients(name, wrapper, device):
    circuit, rows = make_circuit(name, wrapper), random_angles(name, 2)
    reference_or_skip(circuit, rows[:, 0])
    if name != "MultiplexerStatePreparation":  # which PennyLane cannot decompose at a basis state
        rows[:, 1] = 0
    expected = np.array([reference(circuit)(row) for row in rows.T])
    ours = qml.QNode(circuit, DEVICES[device]())
    batches = [rows[:, :n] for n in (1, 2) if takes_batch(circuit, rows[:, :n], expected[:n])]
    for batch in batches:
        assert_allclose(ours(batch), expected[: batch.shape[1]], atol=1e-7, strict=True)
    if name in NO_GRADIENT or wrapper == "root":  # a root's branch depends on whether it trains
        return

    weights = np.cos(np.arange(expected.shape[1]))
    gradients = np.array(
        [finite_differences(reference(circuit), row) @ weights for row in rows.T]
    ).T
    inputs = [(rows[:, k], gradients[:, k]) for k in (0, 1)]
    if any(batch.shape == rows.shape for batch in batches):
        inputs.append((rows, gradients))
    for method in ours.device.gradient_methods(has_shots=False):
        for angles, gradient in inputs:
            tensor = torch.tensor(angles, requires_grad=True)
            (ours.update(diff_method=method)(tensor) @ torch.tensor(weights)).sum().backward()
            assert_allclose(tensor.grad, gradient, atol=1e-6)


@pytest.mark.parametrize(("name", "wrapper", "device"), list(cases(WITH_ANGLES)))
def test_jit_gives_what_the_qnode_does(name, wrapper, device):
    """Traced at one point, and then called at others, the singular one at zero among them."""
    circuit, rows = make_circuit(name, wrapper), random_angles(name, 2)
    reference_or_skip(circuit, rows[:, 0])
    plain = qml.QNode(circuit, DEVICES[device]())
    fast, points = jit(plain), [rows[:, 0], rows[:, 1]]
    points += [np.zeros(3)] * (name != "MultiplexerStatePreparation")
    for angles in points:
        assert_allclose(fast(angles), plain(angles), atol=1e-12, rtol=0, strict=True)
    if takes_batch(circuit, rows, np.array([plain(row) for row in rows.T])):
        assert_allclose(fast(rows), plain(rows), atol=1e-12, rtol=0, strict=True)

    def gradient(qnode, angles):
        values = qnode(tensor := torch.tensor(angles, requires_grad=True))
        return torch.autograd.grad(values @ torch.arange(len(values)).double().cos(), tensor)[0]

    for angles in points if name not in NO_GRADIENT and wrapper != "root" else ():
        assert_allclose(gradient(fast, angles), gradient(plain, angles), atol=1e-11, rtol=0)


def takes_batch(circuit, rows, expected):
    try:
        values = reference(circuit)(rows)
    except Exception:
        return False
    return values.shape == expected.shape and np.allclose(values, expected)


def finite_differences(function, angles, step=1e-5):
    return np.array([function(angles + h) - function(angles - h) for h in step * np.eye(3)]) / (
        2 * step
    )


@pytest.mark.parametrize("method", ["adjoint", "parameter-shift"])
@pytest.mark.parametrize("name", ["QubitUnitary", "StatePrep", "AmplitudeEmbedding", "Exp", "Sum"])
def test_autograd_at_singular_points(name, method):
    circuit = make_circuit(name, "plain")
    ours = qml.QNode(circuit, qml.device("qdiff.batch"), diff_method=method)
    expected = finite_differences(reference(circuit), np.zeros(3)).T
    assert_allclose(qml.jacobian(ours)(qml.numpy.zeros(3)), expected, atol=1e-6)


def test_no_operation_is_left_out():
    with qml.QueuingManager.stop_recording():
        covered = {type(make([0.1, 0.2, 0.3])) for make in OPERATIONS.values()}
    not_gates = {
        *["Operation", "Operator", "SymbolicOp", "ScalarSymbolicOp", "CompositeOp", "SubroutineOp"],
        *["Adjoint", "Controlled", "ControlledOp", "Pow"],  # the wrappers
        *["Hermitian", "Projector", "SparseHamiltonian", "LinearCombination", "Snapshot"],
        *["Conditional", "MidMeasure", "PauliMeasure", "QubitDensityMatrix"],
        *["CVNeuralNetLayers", "DisplacementEmbedding", "SqueezingEmbedding"],
        "FromBloq",  # needs Qualtran
        "SumOfSlatersPrep",  # which default.qubit cannot run
    }
    known = {
        kind.__name__
        for module in (qml, qml.ops, qml.templates)
        for _, kind in inspect.getmembers(module, inspect.isclass)
        if issubclass(kind, qml.operation.Operator)
        and not issubclass(kind, qml.operation.CV | qml.operation.Channel)
        and "qutrit" not in kind.__module__
    }
    assert known - {kind.__name__ for kind in covered} - not_gates == set()
