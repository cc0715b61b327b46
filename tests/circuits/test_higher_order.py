"""Derivatives of derivatives, forward mode and `torch.func`, against backprop on default.qubit."""

from functools import partial

import numpy as np
import pennylane as qml
import pytest
import torch
from numpy.testing import assert_allclose
from torch import func
from torch.autograd import forward_ad
from torch.autograd.functional import hessian, jacobian

from qdiff import Noise

RNG = np.random.default_rng(0)
W, X = torch.tensor(RNG.normal(size=(2, 3))), torch.tensor(RNG.normal(size=(4, 2)))
WAYS = {
    "adjoint": ("qdiff.batch", {}, "adjoint"),
    "shift": ("qdiff.batch", {}, "parameter-shift"),
    "pauli": ("qdiff.pauli", {}, "adjoint"),
    "trajectory": ("qdiff.trajectory", {"noise": Noise()}, "parameter-shift"),
}
each_way = pytest.mark.parametrize("way", WAYS)


def gates(w, x):
    for layer in w:
        qml.RY(x[..., 0] * layer[0], 0)
        qml.Rot(x[..., 1], layer[1], 0.3, 1)
        qml.CRX(layer[2] + x[..., 0], [0, 1])
        qml.IsingXY(layer[0], [1, 2])
        qml.CRZ(x[..., 1], [2, 0])
        qml.IsingZZ(layer[1], [0, 2])
        qml.H(2)


def circuit(w, x):
    gates(w, x)
    return qml.expval(qml.Z(0) @ qml.X(2)), qml.var(qml.Y(1))


def make(way=None, function=circuit, **options):
    name, settings, method = WAYS.get(way, ("default.qubit", {}, "backprop"))
    qnode = qml.QNode(function, qml.device(name, **settings), diff_method=method, **options)
    return lambda *arrays: (lambda mean, other: mean * (1 + other))(*qnode(*arrays))


def physics_gradient(u, order, x=X):
    """The gradient of a loss on derivatives in the inputs, in the weights and in those inputs."""
    w, x = W.clone().requires_grad_(), x.clone().requires_grad_()
    terms = [u(w, x)]
    for _ in range(order - 1):
        terms.append(torch.autograd.grad(terms[-1].sum(), x, create_graph=True)[0][:, 0])
    gradients = torch.autograd.grad((sum(terms) ** 2).mean(), (w, x))
    return torch.cat([gradient.ravel() for gradient in gradients])


@each_way
def test_a_loss_on_a_slope(way):
    assert_allclose(
        physics_gradient(make(way, max_diff=2), 2), physics_gradient(make(), 2), atol=1e-11
    )


@pytest.mark.parametrize("way", ["adjoint", "shift"])
def test_a_loss_on_a_curvature_needs_a_third_order(way):
    assert_allclose(
        physics_gradient(make(way, max_diff=3), 3), physics_gradient(make(), 3), atol=1e-10
    )
    with pytest.raises(ValueError, match="max_diff=3"):
        physics_gradient(make(way, max_diff=2), 3)


def test_second_derivatives_with_shots_are_sampled():
    device = qml.device("qdiff.batch", seed=0)
    qnode = qml.QNode(
        lambda x: [qml.RY(x, 0), qml.expval(qml.Z(0))][1], device, max_diff=2, shots=4000
    )
    second = hessian(lambda x: qnode(x).sum(), X[:, 0])
    assert 1e-6 < (second + X[:, 0].cos().diag()).abs().max() < 0.04


@pytest.mark.parametrize("way", ["adjoint", "shift"])
def test_autograd_s_hessian(way):
    def second(u):
        return qml.jacobian(qml.grad(lambda x: (u(W.numpy(), x) ** 2).sum()))(
            qml.numpy.array(X[:2].numpy())
        )

    assert_allclose(second(make(way, max_diff=2)), second(make()), atol=1e-11)


def test_a_trainable_state_and_wide_light_cones():
    def embedded(w, x):
        qml.AmplitudeEmbedding(torch.cat([x, x.cos()], 1) * w[0, 0].exp(), [0, 1], normalize=True)
        return circuit(w, x)

    def wide(w, x, n_wires=40):
        for wire in range(n_wires):
            qml.RY(x[:, 0] * w[0, wire % 3], wire)
        for wire in range(0, n_wires, 2):
            qml.CRX(w[1, 0], [wire, wire + 1])
        return qml.expval(qml.Z(1)), qml.expval(qml.Y(3))

    for ours, theirs in (embedded, embedded), (wide, lambda w, x: wide(w, x, 4)):
        gradient = physics_gradient(make("adjoint", ours, max_diff=2), 2)
        assert_allclose(gradient, physics_gradient(make(None, theirs), 2), atol=1e-11)


def test_adjoint_on_a_state_of_many_tiles_and_a_state_as_the_result():
    def deep(w, x):
        for wire in range(13):
            qml.RY(x[:, 0] * w[0, wire % 3] + wire, wire)
        for wire in range(13):
            qml.CRX(x[:, 1], [wire, (wire + 5) % 13])
            qml.PauliRot(w[1, wire % 3] * x[:, 0], "ZY", [wire, (wire + 1) % 13])
            qml.CPhase(x[:, 0], [wire, (wire + 2) % 13])
        return qml.expval(qml.Z(0) @ qml.X(12)), qml.probs(op=qml.Y(3))

    def state(w, x):
        gates(w, x)
        return qml.state()

    for function, read in (
        (deep, lambda r: r[0] * r[1][:, 0]),
        (state, lambda r: (r[:, 1] * r[:, 6]).imag),
    ):
        ours, theirs = (
            physics_gradient(lambda w, x, q=q, read=read: read(q(w, x)), 2, X[:2])
            for q in (
                qml.QNode(function, qml.device("qdiff.batch"), max_diff=2),
                qml.QNode(function, qml.device("default.qubit")),
            )
        )
        assert_allclose(ours, theirs, atol=1e-12)


def test_a_trainable_matrix_is_never_taken_as_linear():
    def inner(w, x):
        qml.QubitUnitary(qml.Rot.compute_matrix(*w[0]), 0)

    def nested(w, x):
        qml.RY(0.4, 0)
        qml.adjoint(inner)(w, x)
        return qml.expval(qml.X(0)), qml.expval(qml.Z(0))

    with pytest.raises(qml.exceptions.QuantumFunctionError, match="does not support adjoint"):
        make("adjoint", nested, max_diff=2)(W.clone().requires_grad_(), X)


def by_row(function, u):
    return torch.stack([function(lambda w, x=x: u(w, x), W) for x in X])


# Each with what gives the same without `torch.func`, under which default.qubit does not run.
TRANSFORMS = {
    "vmap": (lambda u: func.vmap(u, (None, 0))(W, X), lambda u: u(W, X)),
    "vmap of batches": (
        lambda u: func.vmap(u, (0, 1))(torch.stack([W, -W]), torch.stack([X, X], 1)),
        lambda u: torch.stack([u(W, X), u(-W, X)]),
    ),
    "jacrev": (lambda u: func.jacrev(u, 1)(W, X), lambda u: jacobian(u, (W, X))[1]),
    "jacfwd": (lambda u: func.jacfwd(u)(W, X), partial(by_row, jacobian)),
    "grad by row": (lambda u: func.vmap(func.grad(u), (None, 0))(W, X), partial(by_row, jacobian)),
    "grad through vmap": (
        lambda u: func.grad(lambda w: func.vmap(u, (None, 0))(w, X).sum())(W),
        lambda u: by_row(jacobian, u).sum(0),
    ),
    "hessian": (lambda u: func.vmap(func.hessian(u), (None, 0))(W, X), partial(by_row, hessian)),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_torch_func(name):
    transformed, reference = TRANSFORMS[name]
    expected = reference(make())
    for way in "adjoint", "shift":
        ours = make(way, max_diff=2 if name == "hessian" else 1)
        assert_allclose(transformed(ours), expected, atol=1e-11)


def test_dual_tensors():
    with forward_ad.dual_level():
        result = forward_ad.unpack_dual(make("adjoint")(W, forward_ad.make_dual(X, X.cos())))
    expected = (jacobian(make(), (W, X))[1] * X.cos()).sum((1, 2))
    assert_allclose(result.tangent, expected, atol=1e-12)


def test_a_mapped_jacobian_pays_for_each_shift_once():
    @qml.qnode(qml.device("qdiff.batch"), diff_method="parameter-shift")
    def turn(x):
        qml.RY(x, 0)
        return qml.probs(0)

    with qml.Tracker(turn.device) as tracker:
        func.jacrev(turn)(X[:, 0])
    assert tracker.totals["executions"] == 3 * len(X)


def test_samples_cannot_be_mapped():
    qnode = qml.QNode(lambda x: [qml.RY(x, 0), qml.sample()][1], qml.device("qdiff.batch"), shots=2)
    with pytest.raises(ValueError, match="Give the QNode a batch"):
        func.vmap(qnode)(X[:, 0])
