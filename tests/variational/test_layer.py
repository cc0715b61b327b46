import copy
import pickle

import numpy as np
import pennylane as qml
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import qdiff
from qdiff import ReuploadingLayer


def features(*shape, dtype=torch.float64):
    return torch.tensor(np.random.default_rng(1).normal(size=shape), dtype=dtype)


def gate_by_gate(layer, x):
    """The documented circuit on default.qubit, one row at a time."""
    n = layer.n_qubits
    ring = {1: [], 2: [(0, 1)]}.get(n, [(k, (k + 1) % n) for k in range(n)])

    @qml.qnode(qml.device("default.qubit"), diff_method="backprop")
    def circuit(row):
        for k in range(n):
            qml.H(k)
        for depth in range(layer.n_layers):
            for pair in ring if depth else []:
                qml.CZ(pair)
            for k in range(n):
                qml.RY(layer.weight[depth, k] @ row + layer.bias[depth, k], k)
                qml.H(k)
                qml.RZ(layer.phase[depth, k], k)
        return [qml.expval(qml.Z(k)) for k in range(n)]

    return torch.stack([torch.stack(circuit(row)) for row in x])


def assert_matches_reference(layer, rows):
    x = features(rows, layer.in_features).requires_grad_()
    results = []
    for values in layer(x), gate_by_gate(layer, x):
        gradients = torch.autograd.grad(values, [x, *layer.parameters()], features(*values.shape))
        results.append([values, *gradients])
    torch.testing.assert_close(*results, atol=1e-10, rtol=0)


@settings(derandomize=True, max_examples=15, deadline=None, database=None)
@given(*[st.integers(1, 4)] * 4, st.sampled_from(["parameter-shift", "adjoint"]))
def test_values_and_gradients_are_those_of_the_circuit(rows, inputs, qubits, layers, method):
    assert_matches_reference(ReuploadingLayer(inputs, qubits, layers, method, random_state=0), rows)


@pytest.mark.parametrize(("rows", "qubits"), [(2, 2), (1, 2), (2, 1)])
@pytest.mark.parametrize(
    ("backend", "method"),
    [
        ("default.qubit", "parameter-shift"),
        ("default.qubit", "backprop"),
        ("lightning.qubit", "parameter-shift"),
        ("lightning.qubit", "adjoint"),
    ],
)
def test_foreign_devices_agree(backend, method, rows, qubits):
    layer = ReuploadingLayer(2, qubits, 2, method, backend=backend, random_state=0)
    assert_matches_reference(layer, rows)


def test_a_device_with_named_wires_is_used_as_it_is():
    device = qml.device("qdiff.batch", wires=["a", "b", "c"])
    layer = ReuploadingLayer(2, 2, 2, backend=device, random_state=0)
    assert layer.qnode.device is device
    assert_matches_reference(layer, 3)


def test_one_layer_is_a_cosine_whose_gradient_is_right_at_zero():
    layer = ReuploadingLayer(1, 1, 1, random_state=0)
    layer.load_state_dict(
        {"weight": torch.full((1, 1, 1), 0.5), "bias": torch.zeros(1, 1)}, strict=False
    )
    x = torch.tensor([[0.0], [0.1], [0.2]], dtype=torch.float64)
    values = layer(x)
    values.sum().backward()
    torch.testing.assert_close(values, torch.cos(0.5 * x))
    assert layer.weight.grad.item() == pytest.approx(-(x * torch.sin(0.5 * x)).sum().item())


@pytest.mark.parametrize("leading", [(), (1,), (3,), (2, 4), (0,), (2, 0)])
def test_leading_axes_are_kept(leading):
    layer, x = ReuploadingLayer(3, 2, 2, random_state=0), features(*leading, 3)
    values = layer(x)
    assert values.shape == (*leading, 2)
    for index in np.ndindex(leading):
        torch.testing.assert_close(values[index], layer(x[index]))
    values.sum().backward()
    assert layer.weight.grad.shape == layer.weight.shape


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("converted", [False, True])
def test_it_trains_between_classical_layers(dtype, converted):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        first, last = torch.nn.Linear(3, 2, dtype=dtype), torch.nn.Linear(2, 1, dtype=dtype)
    model = torch.nn.Sequential(first, ReuploadingLayer(2, 2, 2, random_state=0), last)
    model = model.to(dtype) if converted else model
    x = features(32, 3, dtype=dtype)
    losses = []
    for _ in range(60):
        loss = (model(x) - x[:, :1].sin()).square().mean()
        gradients = torch.autograd.grad(loss, list(model.parameters()))
        for parameter, gradient in zip(model.parameters(), gradients, strict=True):
            parameter.data -= 0.2 * gradient
        losses.append(loss.item())
    assert loss.dtype == dtype
    assert losses[-1] < losses[0] / 5


def test_copies_compute_the_same(tmp_path):
    layer, x = ReuploadingLayer(3, 2, 2, random_state=0), features(4, 3)
    other = ReuploadingLayer(3, 2, 2, random_state=1)
    assert not torch.equal(other(x), layer(x))
    other.load_state_dict(layer.state_dict())
    qdiff.save(layer, tmp_path / "layer.qdiff")
    loaded = qdiff.load(tmp_path / "layer.qdiff")
    assert all(parameter.requires_grad for parameter in loaded.parameters())
    for each in other, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), loaded:
        assert torch.equal(each(x), layer(x))


def test_shots_are_seeded_fresh_at_each_call_and_unbiased():
    x = features(200, 2)
    exact = ReuploadingLayer(2, 2, 2, random_state=0)(x)
    layer, other = (ReuploadingLayer(2, 2, 2, shots=400, random_state=0) for _ in range(2))
    values = layer(x)
    assert torch.equal(values, other(x))
    assert not torch.equal(values, layer(x))
    deviations = (values - exact) / ((1 - exact**2) / 400).sqrt()
    assert deviations.mean().abs() < 0.2
    assert 0.8 < deviations.std() < 1.2


@pytest.mark.parametrize(("method", "shots"), [("parameter-shift", 50), ("adjoint", None)])
def test_the_layer_runs_and_counts_exactly_what_its_qnode_does(method, shots):
    x, outcomes = features(5, 3), []
    for through_qnode in False, True:
        layer = ReuploadingLayer(3, 3, 2, method, shots=shots, random_state=0)
        with qml.Tracker(layer.qnode.device) as tracker:
            values = torch.stack(layer.qnode(layer.angles(x)), -1) if through_qnode else layer(x)
            values.square().sum().backward()
        outcomes.append([values, *(p.grad for p in layer.parameters()), tracker.totals])
    torch.testing.assert_close(*outcomes, atol=1e-14, rtol=0)


@pytest.mark.parametrize("method", ["adjoint", "parameter-shift"])
def test_a_loss_on_second_derivatives_has_its_gradient(method):
    def gradient(layer):
        x = features(3, 2).requires_grad_()
        (slope,) = torch.autograd.grad((layer(x) ** 2).sum(), x, create_graph=True)
        (curvature,) = torch.autograd.grad(slope[:, 0].sum(), x, create_graph=True)
        return torch.autograd.grad((curvature**2).sum(), list(layer.parameters()))

    reference = ReuploadingLayer(2, 2, 2, "backprop", backend="default.qubit", random_state=0)
    ours = ReuploadingLayer(2, 2, 2, method, random_state=0)
    torch.testing.assert_close(gradient(ours), gradient(reference), rtol=0, atol=1e-10)


def test_torch_func_maps_and_differentiates_the_layer():
    layer, x = ReuploadingLayer(2, 3, 2, random_state=0), features(4, 2)
    expected = torch.stack([torch.autograd.functional.jacobian(layer, row) for row in x])
    torch.testing.assert_close(torch.func.vmap(layer)(x), layer(x))
    torch.testing.assert_close(torch.func.vmap(torch.func.jacrev(layer))(x), expected)


@pytest.mark.parametrize("backend", ["eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_torch_compiles_a_network_that_holds_the_layer(backend):
    layers = (
        torch.nn.Linear(2, 2),
        torch.nn.Tanh(),
        ReuploadingLayer(2, 2, 2),
        torch.nn.Linear(2, 1),
    )
    network, x = torch.nn.Sequential(*layers).double(), features(5, 2)
    compiled = torch.compile(lambda x: network(x).square().sum(), backend=backend)
    gradients = [
        torch.autograd.grad(loss, list(network.parameters()))
        for loss in (compiled(x), network(x).square().sum())
    ]
    torch.testing.assert_close(*gradients)


def test_the_backend_can_be_changed():
    layer, x = ReuploadingLayer(2, 2, 2, random_state=0), features(3, 2)
    before = layer(x)
    layer.backend = "default.qubit"
    assert layer.qnode.device.name == "default.qubit"
    torch.testing.assert_close(layer(x), before)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("method", ["parameter-shift", "adjoint"])
@pytest.mark.parametrize("home", ["cpu", "cuda"])
def test_cuda_inputs_give_the_results_of_the_cpu(method, home):
    layer, x = ReuploadingLayer(3, 4, 2, method, random_state=0), features(9, 3)
    expected = layer(x)
    (gradient,) = torch.autograd.grad(expected.sum(), layer.weight)
    values = layer.to(home)(x.cuda())
    assert values.is_cuda
    (found,) = torch.autograd.grad(values.sum(), layer.weight)
    torch.testing.assert_close(
        (values.cpu(), found.cpu()), (expected, gradient), atol=1e-10, rtol=0
    )


@pytest.mark.parametrize(
    ("x", "error", "words"),
    [
        (torch.zeros(5, 2), ValueError, r"shape \(..., 3\); got \(5, 2\)"),
        (torch.tensor(1.0), ValueError, "shape"),
        (torch.tensor([0, 1, torch.nan]), ValueError, "NaN"),
        (np.zeros(3), TypeError, "torch tensor"),
    ],
)
def test_bad_input_is_refused(x, error, words):
    with pytest.raises(error, match=words):
        ReuploadingLayer(3, 2, 1)(x)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"n_qubits": 0}, "n_qubits must be"),
        ({"n_layers": 10**9}, "n_layers must be"),
        ({"backend": "lightening"}, "Unknown backend"),
        ({"diff_method": "magic"}, "diff_method must be one of"),
        ({"diff_method": "adjoint", "shots": 10}, "cannot have shots"),
        ({"shots": (10, 100)}, "shots must be a whole number"),
        ({"backend": qml.device("default.qubit", wires=1)}, "only 1 wires"),
    ],
)
def test_bad_settings_are_refused_at_once(options, words):
    with pytest.raises(ValueError, match=words):
        ReuploadingLayer(**{"in_features": 3, "n_qubits": 2, "n_layers": 1} | options)


def test_torchs_seed_decides_weights_and_shots_unless_the_layer_has_its_own(tmp_path):
    def outputs(seed, layer=None, **options):
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            layer = layer or ReuploadingLayer(2, 2, 2, shots=100, **options)
            values = torch.stack([layer(features(9, 2)) for _ in range(2)])
        assert not torch.equal(*values)
        return torch.cat([values.ravel(), *torch.autograd.grad(values.sum(), layer.bias)[0]])

    assert torch.equal(outputs(0), outputs(0))
    assert not torch.equal(outputs(0), outputs(1))
    assert torch.equal(outputs(0, random_state=5), outputs(1, random_state=5))
    layer = ReuploadingLayer(2, 2, 2, shots=100)
    qdiff.save(layer, tmp_path / "layer")
    assert torch.equal(outputs(0, layer), outputs(0, qdiff.load(tmp_path / "layer")))
    assert not torch.equal(outputs(0, layer), outputs(1, layer))
