"""The derivatives of a traced function, by itself and in each framework."""

import numpy as np
import pennylane as qml
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from qdiff import jit
from qdiff.devices import BatchDevice
from qdiff.devices.jit import map_rows
from tests.devices.jit.qnodes import (
    MEASUREMENTS,
    H,
    W,
    X,
    assert_same,
    gates,
    make,
    on_batch,
    torch_gradients,
)

pytestmark = pytest.mark.filterwarnings("error::qdiff.devices.jit.UntracedWarning")


@pytest.mark.parametrize("method", ["adjoint", "parameter-shift"])
@pytest.mark.parametrize("name", ["sum", "list", "nested"])
def test_gradients_are_default_qubit_s(name, method):
    fast = jit(make(MEASUREMENTS[name], diff_method=method))
    expected = torch_gradients(make(MEASUREMENTS[name], "default.qubit"), W, X)
    assert_same(torch_gradients(fast, W, X), expected, 1e-11)

    def loss(weights, x):
        return sum(((r - 0.3) ** 2).sum() for r in qml.pytrees.flatten(fast(weights, x))[0])

    by_autograd = qml.grad(loss)(qml.numpy.array(W), qml.numpy.array(X))
    assert_same(tuple(map(torch.tensor, by_autograd)), expected, 1e-11)


@pytest.mark.parametrize(
    ("name", "method"), [("sum", "adjoint"), ("sum", "parameter-shift"), ("variance", "adjoint")]
)
def test_value_and_grad(name, method):
    measure = MEASUREMENTS.get(name, lambda: qml.var(H))
    fast, reference = jit(make(measure, diff_method=method)), make(measure, "default.qubit")
    for x in X[:2]:
        value, gradients = fast.value_and_grad(W, list(x))
        assert value == pytest.approx(reference(W, x), abs=1e-12)
        expected = qml.grad(reference)(qml.numpy.array(W), qml.numpy.array(x))
        assert_same(gradients, tuple(map(np.asarray, expected)), 1e-11)


def test_value_and_grad_takes_constants_by_name_and_refuses_the_rest():
    @on_batch
    def circuit(angle, offset=0.0, turns=1):
        for _ in range(turns):
            qml.RY(angle + offset, 0)
        return qml.expval(qml.Z(0))

    for offset in 0.1, 0.2:
        _, (slope,) = circuit.value_and_grad(1, offset=offset, turns=2)
        assert slope == pytest.approx(-2 * np.sin(2 + 2 * offset))
    with pytest.raises(ValueError, match="returns one number"):
        circuit.value_and_grad([0.1, 0.2])
    with pytest.raises(TypeError, match="by its name"):
        circuit.value_and_grad(0.1, "a")
    with pytest.raises(ValueError, match="must be finite"):
        circuit.value_and_grad(np.nan)
    with pytest.raises(ValueError, match="no gradient"):
        jit(circuit.qnode.update(diff_method=None)).value_and_grad(0.1)


def test_scipy_finds_a_ground_state():
    hamiltonian = qml.Z(0) @ qml.Z(1) + 0.5 * qml.X(0) + 0.3 * qml.X(1)

    @on_batch
    def energy(angles):
        qml.StronglyEntanglingLayers(angles.reshape(2, 2, 3), [0, 1])
        return qml.expval(hamiltonian)

    def objective(angles):
        value, (gradient,) = energy.value_and_grad(angles)
        return value, gradient

    result = minimize(objective, np.linspace(0.1, 2, 12), jac=True)
    assert result.fun == pytest.approx(hamiltonian.eigvals().min(), abs=1e-7)


def test_only_columns_that_need_a_gradient_are_trainable():
    seen = []

    class Spy(BatchDevice):
        def evaluate(self, requests, trainable, method):
            seen.extend(trainable)
            return super().evaluate(requests, trainable, method)

    @jit
    @qml.qnode(Spy(), diff_method="parameter-shift")
    def circuit(w, x):
        qml.AngleEmbedding(torch.stack([w[0], x[0], w[1].detach()]), range(3))
        qml.IsingZZ(-np.pi / 2, [0, 1])
        return qml.expval(qml.Z(0))

    circuit(torch.ones(2, requires_grad=True), torch.ones(1))
    assert seen == [(True, False, False, False)]


def test_a_second_derivative_needs_max_diff():
    def hessian(qnode):
        return torch.autograd.functional.hessian(
            lambda x: qnode(torch.tensor(W), x), torch.tensor(X[0])
        )

    assert_same(hessian(jit(make(max_diff=2))), hessian(make(device="default.qubit")), 1e-10)
    with pytest.raises(ValueError, match="max_diff=2"):
        hessian(jit(make()))


def test_torch_func_and_torch_compile():
    plain, weights, x = make(), torch.tensor(W), torch.tensor(X)
    fast = jit(plain)
    expected = torch.autograd.functional.jacobian(lambda w: plain(w, x), weights)
    assert_same(torch.func.vmap(torch.func.grad(fast), (None, 0))(weights, x), expected)
    compiled = torch.compile(lambda w: fast(w.sin(), x).cos(), backend="eager")
    assert_same(torch_gradients(compiled, W), torch_gradients(lambda w: plain(w.sin(), x).cos(), W))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_pennylane_s_torch_layer_takes_it_in_any_precision(dtype):
    @on_batch
    def circuit(inputs, weights):
        qml.RY(inputs[:, 0] * weights, 0)
        return qml.expval(qml.Z(0))

    layer = qml.qnn.TorchLayer(circuit, {"weights": ()}, torch.nn.init.ones_).to(dtype)
    layer(torch.full((3, 1), 0.5, dtype=dtype)).sum().backward()
    assert layer.weights.grad.item() == pytest.approx(-1.5 * np.sin(0.5), abs=0.01)


@pytest.mark.parametrize("method", ["adjoint", "parameter-shift"])
def test_one_row_s_trace_maps_over_rows(method):
    def circuit(x, weights):
        gates(weights, x)
        return qml.expval(H), qml.expval(qml.Z(1))

    qnode = qml.QNode(circuit, qml.device("qdiff.batch"), diff_method=method)
    table, pullback = map_rows(qnode, (3,), W.shape)(X, W)
    reference = qnode.update(device=qml.device("default.qubit"), diff_method="backprop")
    assert_allclose(table, np.column_stack(reference(X, W)), atol=1e-12)
    gradients = tuple(map(torch.tensor, pullback(2 * (table - 0.3))))
    assert_same(gradients, torch_gradients(reference, X, W), 1e-11)
