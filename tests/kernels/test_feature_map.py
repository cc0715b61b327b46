"""A user's own quantum function as a feature map."""

import math

import numpy as np
import pennylane as qml
import pytest
import torch

from qdiff.kernels import FeatureMap, FidelityKernel, QuantumSVC, ZZMap
from tests.kernels.reference import row_by_row


def by_index(x):
    for wire in range(3):
        qml.RY(x[wire], wire)
    qml.IsingXX(x[0] * x[2], [0, 2])


def by_template(x):
    qml.AngleEmbedding(x, range(3))
    qml.CNOT([0, 1])
    qml.AngleEmbedding(x, range(3), rotation="Y")


def by_norm(x):
    qml.AngleEmbedding(x / np.linalg.norm(x), range(3))


def by_scalar_math(x):
    qml.Rot(float(x[0]), max(x), 0.3, wires=0)
    qml.IQPEmbedding(x, range(3))


def by_amplitudes(x):
    qml.AmplitudeEmbedding(x, range(2), pad_with=0.5, normalize=True)
    qml.Hadamard(2)


@pytest.mark.parametrize(
    "function", [by_index, by_template, by_norm, by_scalar_math, by_amplitudes]
)
@pytest.mark.parametrize("rows", [1, 3, 12])
@pytest.mark.parametrize("method", ["states", "overlap"])
def test_own_function_equals_a_loop_over_rows(rng, function, rows, method):
    X = rng.normal(size=(rows, 3))
    kernel = FidelityKernel(FeatureMap(function), method=method)
    np.testing.assert_allclose(kernel(X), row_by_row(function, X, 3), atol=1e-10)


def test_own_function_with_as_many_rows_as_features(rng):
    def function(x):
        for i in range(12):
            qml.Rot(x[i], x[(i + 1) % 12], 0.2, wires=i % 2)

    X = rng.normal(size=(12, 12))
    expected = row_by_row(function, X, 2)
    np.testing.assert_allclose(FidelityKernel(FeatureMap(function))(X), expected, atol=1e-12)


def test_gates_that_depend_on_the_row_are_refused():
    def function(x):
        (qml.RX if x[0] > 0 else qml.RY)(x[0], 0)

    with pytest.raises(ValueError, match="different gates to different rows"):
        FidelityKernel(FeatureMap(function))([[1.0], [-1.0]])


def test_own_function_is_differentiable():
    def function(x, theta):
        qml.RY(theta[0] * x[0], 0)

    theta = torch.tensor([0.5], dtype=torch.float64, requires_grad=True)
    FidelityKernel(FeatureMap(function, theta=[1.0]))([[0.0], [2.0]], theta=theta)[0, 1].backward()
    assert theta.grad.item() == pytest.approx(-np.sin(1.0))


def by_exponent(x):
    qml.pow(qml.X(0), x[0])
    qml.pow(qml.RY(0.4, 1), float(x[1]))


def by_evolution(x):
    qml.evolve(qml.X(0) @ qml.X(1), x[0])
    qml.exp(qml.X(1) + qml.Y(1) @ qml.Z(2), 1j * x[1])


@pytest.mark.parametrize("function", [by_exponent, by_evolution])
@pytest.mark.parametrize("method", ["states", "overlap"])
def test_features_may_be_exponents(rng, function, method):
    X = rng.normal(size=(12, 3))
    kernel = FidelityKernel(FeatureMap(function), method=method)
    np.testing.assert_allclose(kernel(X), row_by_row(function, X, 3), atol=1e-10)


def test_a_pauli_word_that_depends_on_the_row_is_refused():
    def function(x):
        qml.PauliRot(x[0], "X" if x[0] > 0 else "Y", 0)

    with pytest.raises(ValueError, match="different gates to different rows"):
        FidelityKernel(FeatureMap(function))([[1.0], [-1.0]])


@pytest.mark.parametrize("exp", [math.exp, np.exp])
def test_arithmetic_that_torch_cannot_follow_is_trained_by_spsa_and_gives_no_gradient(rng, exp):
    def function(x, theta):
        qml.RY(exp(theta[0]) * x[0], 0)
        qml.RY(theta[1] * x[1], 1)

    X, feature_map = rng.uniform(-1, 1, (30, 2)), FeatureMap(function, theta=[-1.0, 0.5])
    model = QuantumSVC(feature_map, random_state=0).fit(X, X[:, 0] > 0)
    assert model.theta_[0] > -0.5
    with pytest.raises(TypeError, match=r"qml\.math"):
        model.set_params(gradient="exact").fit(X, X[:, 0] > 0)


def test_a_gradient_by_the_rows_is_never_dropped_silently():
    rows = torch.tensor([[0.0], [1.0]], requires_grad=True)
    with pytest.raises(TypeError, match=r"qml\.math"):
        FidelityKernel(FeatureMap(lambda x: qml.RY(math.sin(x[0]), 0)))(rows)
    FidelityKernel(FeatureMap(lambda x: qml.RY(abs(x[0]), 0)))(rows)[0, 1].backward()
    assert rows.grad[1].item() == pytest.approx(-np.sin(1.0) / 2)


def test_a_function_that_needs_theta_says_so():
    with pytest.raises(TypeError, match="has no theta="):
        FidelityKernel(FeatureMap(lambda x, theta: qml.RY(theta * x[0], 0)))([[1.0]])


def test_a_map_under_autograd_asks_for_torch():
    @qml.qnode(qml.device("default.qubit"))
    def circuit(theta):
        ZZMap()([0.1, 0.2], theta)
        return qml.expval(qml.X(0))

    with pytest.raises(TypeError, match="torch alone"):
        qml.grad(circuit)(qml.numpy.array(0.5))


def test_a_gradient_whose_states_outgrow_memory_is_refused(rng):
    theta = torch.tensor(0.1, requires_grad=True)
    with pytest.raises(MemoryError, match="subsample"):
        FidelityKernel(ZZMap())(rng.normal(size=(4000, 24)), theta=theta)


BUFFER = np.zeros(3)


def in_place(x):
    x *= 2
    qml.AngleEmbedding(x, range(3))


def through_a_buffer(x):
    BUFFER[:] = x
    qml.AngleEmbedding(BUFFER, range(3))


def by_a_rare_branch(x):
    qml.RY(x[0] if np.any(x[1] != 0) else 3.0, 0)


def by_a_rare_norm(x):
    qml.RY(x[0] if np.linalg.norm(x[1:2]) > 1e-3 else 3.0, 0)


def by_a_rare_error(x):
    try:
        qml.RY(math.log(abs(x[1])), 0)
    except Exception:
        qml.RY(x[0], 0)


def by_a_division_by_zero(x):
    try:
        with np.errstate(divide="raise"):
            qml.RY(1 / x[1], 0)
    except FloatingPointError:
        qml.RY(x[0], 0)


def by_a_rare_cap(x):
    qml.RY(min(np.abs(x[1:]).sum(), 0.6) + np.asarray(x).prod(), 0)


def by_type(x):
    qml.RY(x[0] if isinstance(x[0], float) else x[1], 0)


def by_shared_statistics(x):
    qml.AngleEmbedding(np.tanh(x - x.mean()) / (1 + x.std()) + x @ x, range(3))
    qml.ctrl(qml.RY(2 - x[0] % 1, 2), [0, 1], [0, 1])
    qml.adjoint(qml.Rot(2 ** x[0], 0.1, 1 / (9 + x[2]), 1))


class KeepsItsAngle(qml.operation.Operation):
    def __init__(self, angle, wires):
        self.angle = angle
        super().__init__(wires=wires)

    def decomposition(self):
        return [qml.RY(self.angle, self.wires)]


def by_own_gates(x):
    KeepsItsAngle(x[0], 0)
    qml.adjoint(KeepsItsAngle(float(x[1]), 1))


def by_a_block(x):
    qml.MPS(range(3), 2, lambda wires: qml.IsingXX(x[wires[0]], wires), 0)


def by_principal_roots(x):
    qml.pow(qml.RY(7.0, 0), x[0])
    qml.pow(qml.RY(9 * x[1], 1), 0.3)


def by_mottonen(x):
    qml.MottonenStatePreparation(np.array([x[0], x[1], 0, x[2]]) / np.linalg.norm(x), range(2))


def by_whole_exponents(x):
    qml.pow(qml.X(0), float(x[1] > 0))


@pytest.mark.parametrize(
    "function",
    [
        *(in_place, through_a_buffer, by_mottonen, by_whole_exponents, by_principal_roots),
        *(by_a_rare_branch, by_a_rare_norm, by_a_rare_error, by_a_rare_cap, by_type),
        *(by_shared_statistics, by_own_gates, by_a_block, by_a_division_by_zero),
    ],
)
@pytest.mark.parametrize("rare", [0, 7])
def test_no_short_cut_changes_what_a_function_does(rng, function, rare):
    X = rng.normal(size=(40, 3))
    X[rare] = [0.5, 0, -0.5]
    before = X.copy()
    gram = FidelityKernel(FeatureMap(function))(X)
    assert np.array_equal(X, before)
    np.testing.assert_allclose(gram, row_by_row(function, before, 3), atol=1e-7)


@pytest.mark.parametrize(
    "function", [by_index, by_template, by_norm, by_amplitudes, by_shared_statistics, by_a_block]
)
def test_own_function_is_not_called_once_a_row_unless_rows_differ(rng, function):
    calls = []
    FidelityKernel(FeatureMap(lambda x: calls.append(function(x))))(rng.normal(size=(200, 3)))
    assert len(calls) < 5


@pytest.mark.parametrize("method", ["states", "overlap"])
def test_gradients_by_rows_and_theta_are_right_for_a_batch(rng, method):
    def function(x, theta):
        qml.AngleEmbedding(qml.math.sin(theta[0] * x), range(2))
        qml.CRY(theta[1, 0], [0, 1])
        qml.Rot(theta[1] @ x, 0.3, x.sum() ** 2, 0)

    kernel = FidelityKernel(FeatureMap(function, theta=np.ones((2, 2))), method=method)
    inputs = [torch.tensor(rng.normal(size=(n, 2)), requires_grad=True) for n in (3, 2)]
    assert torch.autograd.gradcheck(lambda X, theta: kernel(X, theta=theta), inputs, fast_mode=True)


def test_a_function_is_read_anew_at_each_call():
    factor = [1.0]
    kernel = FidelityKernel(FeatureMap(lambda x: qml.RY(factor[0] * x[0], 0)))
    for factor[0] in 1.0, 2.0:
        assert kernel([[0.0], [1.0]])[0, 1] == pytest.approx(np.cos(factor[0] / 2) ** 2)


@pytest.mark.parametrize("value", [0.0, 0.3, 1.0])
@pytest.mark.parametrize(
    "gate",
    [
        lambda x, theta: qml.RY(theta * x.sum(), 0),
        lambda x, theta: qml.pow(qml.Y(0), theta * x[0]),
        lambda x, theta: qml.pow(qml.Y(0), theta),
        lambda x, theta: qml.pow(qml.H(0), theta),
        lambda x, theta: qml.pow(qml.RY(0.4, 0), theta * x[0]),
    ],
)
def test_no_value_of_theta_decides_its_gradient(rng, gate, value):
    def function(x, theta):
        qml.RX(x[0], 0)
        qml.RY(x[1], 0)
        gate(x, theta)
        qml.RZ(x[0], 0)

    X, theta = rng.normal(size=(20, 2)), torch.tensor(value, dtype=torch.float64).requires_grad_()
    FidelityKernel(FeatureMap(function, theta=value))(X, theta=theta).sum().backward()
    above, below = (row_by_row(function, X, 1, value + step).sum() for step in (1e-5, -1e-5))
    assert theta.grad.item() == pytest.approx((above - below) / 2e-5, rel=1e-5)


@pytest.mark.parametrize("X", [[[0.0, 1.0], [1.0, 0.0]], [[0.01, 100.0], [0.02, 50.0]]])
def test_no_row_hides_a_dropped_gradient(X):
    def function(x, theta):
        qml.RY(math.exp(theta[0]) * x[0], 0)
        qml.RY(theta[1] * x[1], 1)

    with pytest.raises(TypeError, match=r"qml\.math"):
        FidelityKernel(FeatureMap(function, theta=[0, 0]))(X, theta=torch.ones(2).requires_grad_())


@pytest.mark.parametrize("X", [np.ones((1, 2)), np.ones((3, 2)), torch.ones(3, 2, dtype=int)])
def test_a_batch_in_a_qnode_keeps_its_rows(X):
    feature_map = FeatureMap(lambda x, theta: qml.RY(theta * float(x[0]), 0), theta=0.5)
    circuit = qml.QNode(
        lambda: (feature_map(X), qml.expval(qml.Z(0)))[1], qml.device("default.qubit")
    )
    np.testing.assert_allclose(circuit(), np.full(len(X), np.cos(0.5)), rtol=1e-6, strict=True)
