"""`qdiff.jit` against the QNode itself, and against `default.qubit`."""

import copy
import inspect
import math
import pickle
from collections import OrderedDict, namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pennylane as qml
import pytest
import torch
from numpy.testing import assert_allclose, assert_equal
from scipy.optimize import minimize

from qdiff import Noise, jit
from qdiff.devices import BatchDevice
from qdiff.devices.jit import TracedValueError, UntracedWarning, map_rows

pytestmark = pytest.mark.filterwarnings("error::qdiff.devices.jit.UntracedWarning")

RNG = np.random.default_rng(0)
W, X = RNG.normal(size=(2, 3, 3)), RNG.normal(size=(5, 3))
H = 0.5 * qml.X(0) @ qml.Z(2) - 1.5 * qml.Y(1) + 0.25 * qml.I(0)
DEVICES = {
    "batch": lambda: qml.device("qdiff.batch", seed=0),
    "pauli": lambda: qml.device("qdiff.pauli", seed=0),
    "trajectory": lambda: qml.device("qdiff.trajectory", noise=Noise(damping=0.05), seed=0),
    "ibm": lambda: qml.device("qdiff.ibm", wires=3, backend="fake_manila", seed=0),
}
MEASUREMENTS = {
    "sum": lambda: qml.expval(H),
    "list": lambda: [qml.expval(qml.Z(0)), qml.probs([2, 1]), qml.expval(H)],
    "one in a tuple": lambda: (qml.expval(qml.Z(1)),),
    "nested": lambda: {"a": qml.var(H), "b": (qml.expval(qml.X(1)), qml.probs(0))},
    "hermitian": lambda: qml.expval(qml.Hermitian(np.array([[1, 2j], [-2j, 0]]), 1)),
    "state": lambda: (qml.state(), qml.density_matrix(0), qml.expval(qml.Z(0))),
}


def gates(weights, x):
    qml.AngleEmbedding(qml.math.arctan(x), range(3), "Y")
    qml.StronglyEntanglingLayers(weights, range(3))
    qml.CRX((np.pi - x[..., 0]) * (np.pi - x[..., 1]) * weights[0, 0, 0], [0, 2])
    qml.IsingZZ(-np.pi / 2, [0, 1])
    qml.RY(x @ weights[1, 1] + (x[..., 2] - 5) ** 2, 1)


def make(measure=MEASUREMENTS["sum"], device="batch", **options):
    def circuit(weights, x):
        gates(weights, x)
        return measure()

    return qml.QNode(circuit, DEVICES.get(device, lambda: qml.device(device))(), **options)


def on_batch(function, **options):
    return jit(qml.QNode(function, qml.device("qdiff.batch"), **options))


def assert_same(actual, expected, atol=1e-12):
    (ours, shape), (theirs, expected_shape) = map(qml.pytrees.flatten, (actual, expected))
    assert shape == expected_shape
    for a, b in zip(ours, theirs, strict=True):
        assert torch.is_tensor(a) == torch.is_tensor(b)
        assert_allclose(*qml.math.unwrap([a, b]), atol=atol, rtol=0, strict=True)


def torch_gradients(function, *arrays):
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    results, _ = qml.pytrees.flatten(function(*tensors))
    return torch.autograd.grad(
        sum((result - 0.3).abs().square().sum() for result in results), tensors
    )


@pytest.mark.parametrize("x", [X[0], X[:1], X, X[:0]], ids=["row", "one", "batch", "none"])
@pytest.mark.parametrize("name", MEASUREMENTS)
def test_results_are_the_qnode_s(name, x):
    if name == "state" and not len(x):
        pytest.skip("PennyLane cannot reduce an empty batch of states")
    plain = make(MEASUREMENTS[name])
    fast = jit(plain)
    for scale in (1, -2):
        assert_same(fast(W * scale, x * scale), plain(W * scale, x * scale))
    assert_same(fast(torch.tensor(W), x=torch.tensor(x)), plain(torch.tensor(W), torch.tensor(x)))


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


@pytest.mark.parametrize("device", DEVICES)
def test_with_shots_each_device_runs_just_what_the_qnode_would(device):
    def run(wrap):
        qnode = make(lambda: qml.expval(qml.Z(1) + qml.X(0)), device, shots=50)
        function, x = wrap(qnode), torch.tensor(X[:2])
        with qml.Tracker(qnode.device) as tracker:
            gradients = [torch_gradients(lambda w: function(w, x), W[:, :, :]) for _ in range(2)]
        return gradients, tracker.totals

    (ours, totals), (theirs, expected_totals) = run(jit), run(lambda qnode: qnode)
    assert_same(ours, theirs)
    assert totals == expected_totals
    assert not torch.equal(ours[0][0], ours[1][0])


@pytest.mark.parametrize("shots", [20, (5, 7)])
def test_samples_and_counts(shots):
    plain, fast = (make(lambda: (qml.sample(), qml.counts(qml.Z(0))), shots=shots) for _ in "ab")
    fast = jit(fast)
    for _ in range(2):
        assert_equal(fast(W, X), plain(W, X))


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


@pytest.mark.parametrize("measure", [qml.expval, qml.var])
def test_an_observable_s_coefficients_may_be_arguments(measure):
    def circuit(weights, x, c):
        gates(weights, x)
        return measure(qml.dot(c, [qml.X(0), qml.Z(1) @ qml.Y(2), qml.I(0)])), qml.probs(0)

    fast, plain = on_batch(circuit), qml.QNode(circuit, qml.device("qdiff.batch"))
    for x, c in (X, X[0]), (X, X[1]), (X[0], X[2]):
        assert_same(fast(W, x, c), plain(W, x, c))
        assert_same(torch_gradients(fast, W, x, c), torch_gradients(plain, W, x, c), 1e-11)


@pytest.mark.parametrize(
    "transform", [qml.transforms.split_non_commuting, qml.transforms.broadcast_expand]
)
def test_transforms_run_at_the_trace(transform):
    plain = transform(make())
    assert_same(jit(plain)(W, X), plain(W, X))
    assert_same(torch_gradients(jit(plain), W, X), torch_gradients(plain, W, X))


@pytest.mark.parametrize(
    "evolve",
    [
        lambda t: qml.evolve(H, t[0]),
        lambda t: qml.exp(qml.X(0) @ qml.Y(1), -0.5j * t[0]),
        lambda t: qml.TrotterProduct(qml.X(0) + qml.Z(0) @ qml.Z(1), t[0], n=2, order=2),
        lambda t: qml.ApproxTimeEvolution(H, t[0], 2),
        lambda t: qml.CommutingEvolution(qml.X(0) @ qml.X(1) + qml.Z(0) @ qml.Z(1), t[0]),
        lambda t: qml.evolve(t[0] * qml.Y(0) + qml.Z(1) * t[1], t[2]),
    ],
    ids=["evolve", "exp", "trotter", "approximate", "commuting", "coefficients"],
)
def test_evolutions(evolve):
    def circuit(t):
        qml.RX(0.4, 0), qml.H(1), evolve(t)
        return qml.expval(qml.Y(1) + qml.Z(0))

    fast, reference = on_batch(circuit), qml.QNode(circuit, qml.device("default.qubit"))
    for t in X[:2]:
        value, gradients = fast.value_and_grad(t)
        assert value == pytest.approx(reference(t), abs=1e-12)
        slopes = [(reference(t + h) - reference(t - h)) / 2e-6 for h in 1e-6 * np.eye(3)]
        assert_allclose(gradients[0], slopes, atol=1e-8)


def test_mid_circuit_measurements():
    @on_batch
    def circuit(x):
        qml.RY(x, 0)
        qml.cond(qml.measure(0), qml.RX)(2 * x, 1)
        return qml.expval(qml.Z(1))

    for x in 0.4, 1.3:
        assert circuit(x) == pytest.approx(np.cos(x / 2) ** 2 + np.sin(x / 2) ** 2 * np.cos(2 * x))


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


def test_results_and_arguments_may_be_written_to():
    fast, x = jit(make(MEASUREMENTS["list"])), X.copy()
    first = fast(W, x)
    expected = copy.deepcopy(first)
    first[0][:] = 0
    assert_same(fast(W, x), expected)
    assert_equal(x, X)


def test_threads_share_one_function():
    fast, rows = jit(make()), np.random.default_rng(1).normal(size=(200, 3))
    with ThreadPoolExecutor(4) as pool:
        values = [value for value, _ in pool.map(lambda x: fast.value_and_grad(W, x), rows)]
    assert_allclose(values, make()(W, rows), atol=1e-12)


def turn(x):
    qml.RX(x, 0)
    return qml.expval(qml.Z(0))


def test_it_pickles_and_refuses_what_is_no_qnode():
    fast = on_batch(turn)
    assert fast(0.3) == pickle.loads(pickle.dumps(fast))(0.3) == copy.deepcopy(fast)(0.3)
    with pytest.raises(TypeError, match=r"above @qml\.qnode"):
        jit(turn)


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
