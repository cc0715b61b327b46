"""A traced function gives the results of its QNode, and of `default.qubit`."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pennylane as qml
import pytest
import torch
from numpy.testing import assert_allclose, assert_equal

from qdiff import jit
from tests.devices.jit.qnodes import (
    DEVICES,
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
