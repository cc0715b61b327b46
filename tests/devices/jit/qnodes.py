"""QNodes for the tests of `qdiff.jit`, and ways to compare their results."""

import numpy as np
import pennylane as qml
import torch
from numpy.testing import assert_allclose

from qdiff import Noise, jit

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
