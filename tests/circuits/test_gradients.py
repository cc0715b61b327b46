"""Gradients at the points where a decomposition is singular."""

import numpy as np
import pennylane as qml
import pytest
import torch
from numpy.testing import assert_allclose

from qdiff import Noise

WAYS = {
    "adjoint": (qml.device("qdiff.batch"), {"diff_method": "adjoint"}),
    "shift": (qml.device("qdiff.batch"), {"diff_method": "parameter-shift"}),
    "shots": (qml.device("qdiff.batch", seed=0), {"shots": 200_000}),
    "trajectory": (qml.device("qdiff.trajectory", noise=Noise()), {}),
}


def gradient(function, x):
    x = torch.tensor(np.array(x), requires_grad=True)
    function(x).sum().backward()
    return x.grad


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "x",
    [
        [0.5, 0.5, 0.5, 0.5],
        [0.3, 0.5, 0.7],
        [1.0, 0, 0, 0],
        [0, 0, 0.6j, -0.8],
        [1, 1e-9, -1e-9, 0],
        [[0.6, 0.8], [0.0, -1.0]],
    ],
)
def test_amplitudes_of_zero_and_a_norm_of_one(x, way):
    device, options = WAYS[way]
    observable = qml.X(0) + 0.5 * qml.Z(0) @ qml.X(1) + 0.3 * qml.Y(1)

    @qml.qnode(device, **options)
    def circuit(x):
        qml.AmplitudeEmbedding(x, range(2), pad_with=0.0)
        return qml.expval(observable)

    def rayleigh_quotient(x):
        x = torch.nn.functional.pad(x, (0, 4 - x.shape[-1])) + 0j
        image = x @ torch.tensor(qml.matrix(observable)).T
        return ((x.conj() * image).sum(-1) / (x.conj() * x).sum(-1)).real

    tolerance = 0.06 if way == "shots" else 1e-9
    assert_allclose(gradient(circuit, x), gradient(rayleigh_quotient, x), atol=tolerance)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("n_wires", [1, 3])
def test_a_unitary_that_starts_at_the_identity(n_wires, way):
    def circuit(generator):
        qml.AngleEmbedding([0.4, 1.0, 2.0], range(3))
        qml.QubitUnitary(torch.matrix_exp(generator - generator.mH), range(n_wires))
        return qml.expval(qml.prod(*map(qml.X, range(n_wires))))

    device, options = WAYS[way]
    zeros = np.zeros((2**n_wires,) * 2, complex)
    expected = gradient(qml.QNode(circuit, qml.device("default.qubit")), zeros)
    ours = gradient(qml.QNode(circuit, device, **options), zeros)
    assert_allclose(ours, expected, atol=0.02 if way == "shots" else 1e-10)


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        (lambda x: qml.adjoint(qml.StatePrep(x[0], 0)), "amplitude of zero"),
        (lambda x: qml.BasisRotation([0, 1], x), "loses the gradient"),
        pytest.param(
            lambda x: qml.BlockEncode(x / 2, [0, 1]),
            "loses the gradient",
            marks=pytest.mark.filterwarnings("ignore:To copy construct from a tensor"),
        ),
        (lambda x: qml.QubitUnitary(torch.kron(x, torch.eye(64)), range(7)), "limit is 6"),
    ],
)
def test_a_gradient_that_cannot_be_had_is_refused(gate, message):
    circuit = qml.QNode(lambda x: [gate(x), qml.probs(0)][1], qml.device("qdiff.batch"))
    with pytest.raises(ValueError, match=message):
        gradient(circuit, np.eye(2))


@pytest.mark.parametrize("gate", [qml.CRX, qml.CRY, qml.ControlledPhaseShift, qml.IsingXY])
@pytest.mark.parametrize("wires", [None, 3])
def test_metric_tensor_with_generators_that_are_not_unitary(gate, wires):
    def circuit(x):
        qml.RY(x[0], 0), qml.H(1)
        gate(x[1], [0, 1])
        gate(x[2], [1, 0])
        return qml.expval(qml.Z(1))

    x = qml.numpy.array([0.9, 0.4, -1.2])
    ours, theirs = (
        qml.metric_tensor(qml.QNode(circuit, qml.device(name, wires=wires)))(x)
        for name in ("qdiff.batch", "default.qubit")
    )
    assert_allclose(ours, theirs, atol=1e-10)


@pytest.mark.parametrize("power", [0.0, 0.3, 2.0])
@pytest.mark.parametrize("way", ["adjoint", "shift", "trajectory"])
def test_a_trainable_power(way, power):
    device, options = WAYS[way]

    @qml.qnode(device, **options)
    def circuit(power):
        qml.pow(qml.X(0), power)
        return qml.expval(qml.Y(0))

    assert_allclose(gradient(circuit, power), -np.pi * np.cos(np.pi * power), atol=1e-9)


@pytest.mark.parametrize(
    ("circuit", "options"),
    [
        (
            lambda x: [qml.RY(x[0], 0), qml.var(qml.X(0) + qml.Z(0))][1],
            {"gradient_kwargs": {"broadcast": True}},
        ),
        (lambda x: [qml.SpecialUnitary(x, 0), qml.expval(qml.Z(0))][1], {"max_diff": 2}),
    ],
)
def test_what_pennylane_s_shift_gets_wrong_is_refused(circuit, options):
    with pytest.raises(ValueError, match="PennyLane's, which is wrong"):
        gradient(qml.QNode(circuit, qml.device("qdiff.batch"), **options), [0.1, 0.2, 0.3])
