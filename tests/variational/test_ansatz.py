"""A user's own circuit, in the layer and in the estimators."""

import math
import pickle
from itertools import pairwise

import numpy as np
import pennylane as qml
import pytest
import torch
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

import qdiff
from qdiff import Ansatz, AnsatzLayer, QuantumClassifier, QuantumRegressor, ReuploadingLayer
from qdiff.devices.jit import UntracedWarning
from qdiff.storage import _checkpoint


def ladder(x, weights):
    """For any number of features, and of layers."""
    for layer in weights:
        for k, value in enumerate(x):
            qml.RY(layer[k % 2, 0] * value, k % 2)
        for wire in range(2):
            qml.RY(layer[wire, 1], wire)
        qml.CZ([0, 1])
    return [qml.expval(qml.X(0)), qml.expval(qml.Z(1)), qml.expval(qml.X(1) - qml.Z(0) / 2)]


def projections(x, weights):
    for wire, w in enumerate(weights):
        qml.RY(w[0] + np.dot(x, w[1 : len(x) + 1]), wire)
    return [qml.expval(qml.X(wire)) for wire in range(len(weights))]


def templates(x, weights):
    qml.AngleEmbedding(x, wires=range(3))
    qml.StronglyEntanglingLayers(weights, wires=range(3))
    return qml.expval(qml.Z(0) @ qml.Y(2)), qml.probs(wires=[1, 0])


def amplitudes(x, weights):
    qml.AmplitudeEmbedding(x, wires=[0, 1], pad_with=0, normalize=True)
    qml.BasicEntanglerLayers(weights, wires=[0, 1])
    return qml.expval(qml.Z(1))


def named_wires(x, weights):
    qml.RX(qml.math.tanh(weights[0] * x[0]) + x[1] ** 2, "a")
    qml.CRY(weights[1] * x[2], ["a", "b"])
    return qml.expval(qml.Hermitian(np.array([[1, 2], [2, 0]]), "b"))


LADDER = Ansatz(ladder, weights=(2, 2, 2))
ANSATZE = [LADDER, Ansatz(templates, (1, 3, 3)), Ansatz(amplitudes, (2, 2)), Ansatz(named_wires, 2)]
BRIEF = {"ansatz": Ansatz(projections, (3, 31)), "max_iter": 30, "learning_rate": 0.05}


@pytest.mark.slow
@parametrize_with_checks([QuantumRegressor(**BRIEF), QuantumClassifier(**BRIEF)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::qdiff.devices.jit.UntracedWarning")  # shifted amplitudes
@pytest.mark.parametrize("ansatz", ANSATZE, ids=lambda ansatz: ansatz.function.__name__)
@pytest.mark.parametrize(
    ("backend", "method"),
    [("auto", "parameter-shift"), ("auto", "adjoint"), ("default.qubit", "backprop")],
)
def test_values_and_gradients_are_those_of_default_qubit(table, ansatz, backend, method):
    layer = AnsatzLayer(ansatz, 3, method, backend=backend, random_state=0)
    x = torch.tensor(table[0][:3], requires_grad=True)
    qnode = qml.QNode(ansatz.function, qml.device("default.qubit"))
    rows = [qnode(row, layer.weights) for row in x]
    expected = torch.stack(
        [row[None] if torch.is_tensor(row) else torch.hstack([*row]) for row in rows]
    )
    found, inputs = layer(x), [x, layer.weights]
    cotangent = torch.linspace(1, 2, found.numel(), dtype=float).reshape(found.shape)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(v, inputs, cotangent) for v in (found, expected))
    )


@pytest.mark.parametrize(
    "angle",
    [
        lambda x, w: np.sin(w[0]) * (x[0] - 2 * x[1]) / w[1] + np.sum(-x) + w[0] ** 2,
        lambda x, w: w[0] * x[0] * x[1],
        lambda x, w: w[0] / (x[0] + 5),
        lambda x, w: np.clip(w[0] * x[0], -1, 1),
        lambda x, w: np.where(x[0] > 1.2, w[0], w[1]),
    ],
    ids=["affine", "product", "quotient", "clipped", "chosen"],
)
def test_many_rows_get_the_angles_and_gradients_of_single_ones(table, angle):
    layer = AnsatzLayer(turned(angle), 3, random_state=0)
    inputs = [x := torch.tensor(table[0], requires_grad=True), layer.weights]
    many, single = layer(x), torch.stack([layer(row) for row in x])
    torch.testing.assert_close(many, single)
    torch.testing.assert_close(
        *(torch.autograd.grad(v.exp().sum(), inputs) for v in (many, single))
    )


def test_a_copy_of_the_built_in_circuit_is_that_layer(table):
    def copy(x, weights):
        for wire in range(3):
            qml.H(wire)
        for depth, layer in enumerate(weights):
            for pair in pairwise([2, 0, 1, 2] if depth else []):
                qml.CZ(pair)
            for wire, w in enumerate(layer):
                qml.RY(w[:-2] @ x + w[-2], wire)
                qml.H(wire)
                qml.RZ(w[-1], wire)
        return [qml.expval(qml.Z(wire)) for wire in range(3)]

    ours, x = ReuploadingLayer(3, 3, 2, random_state=0), torch.tensor(table[0])
    first = torch.cat([ours.weight, ours.bias[..., None], ours.phase[..., None]], -1)
    torch.testing.assert_close(AnsatzLayer(Ansatz(copy, first), 3)(x), ours(x))


def test_the_layer_has_second_derivatives_and_takes_no_rows(table):
    layer, x = (
        AnsatzLayer(LADDER, 3, random_state=0),
        torch.tensor(table[0][:1], requires_grad=True),
    )
    assert torch.autograd.gradgradcheck(layer, x, fast_mode=True)
    assert layer(torch.zeros(0, 3)).shape == (0, 3)


def test_the_function_is_not_called_for_each_row_or_step(table):
    calls = []

    def counted(x, weights):
        calls.append(1)
        return amplitudes(x, weights)

    QuantumRegressor(ansatz=Ansatz(counted, (2, 2)), max_iter=5).fit(*table).predict(table[0])
    assert len(calls) < 10


def test_gates_that_only_features_turn_are_not_shifted(table):
    def circuit(x, weights):
        qml.AngleEmbedding(x, wires=range(3))
        qml.RY(weights[0], 0)
        return qml.expval(qml.Z(0) @ qml.Z(1) @ qml.Z(2))

    device, options = qml.device("qdiff.batch"), {"max_iter": 1, "early_stopping": False}
    with qml.Tracker(device) as tracker:
        QuantumRegressor(ansatz=Ansatz(circuit, 1), backend=device, shots=1, **options).fit(*table)
    assert tracker.totals["shots"] == 60 * (1 + 2)


@pytest.mark.parametrize("backend", ["lightning.qubit", "default.mixed", "qdiff.pauli"])
@pytest.mark.parametrize("optimizer", ["adam", "natural"])
def test_every_backend_trains_the_same_model(table, backend, optimizer):
    X, y = table[0][:2], table[1][:2]
    ours = QuantumRegressor(ansatz=LADDER, optimizer=optimizer, max_iter=1, random_state=0)
    theirs = clone(ours).set_params(backend=backend).fit(X, y)
    np.testing.assert_allclose(theirs.predict(X), ours.fit(X, y).predict(X), atol=1e-7)


def test_it_trains_on_shots_and_predicts_on_a_fake_processor(table):
    X, y = table
    ansatz = Ansatz(projections, (2, 11))
    model = QuantumRegressor(ansatz=ansatz, shots=2000, max_iter=50, random_state=0).fit(X, y)
    assert model.score(X, y) > 0.9
    assert model.set_params(backend="fake_manila").score(X[:10], y[:10]) > 0.8


def test_it_is_mitigated(table):
    X, y = table
    model = QuantumRegressor(ansatz=LADDER, max_iter=20, random_state=0).fit(X, y)
    exact = model.predict(X)
    model.set_params(backend=qml.device("qdiff.trajectory", noise=qdiff.Noise(readout=0.1)))
    raw, mended = model.predict(X), qdiff.mitigate(model, X, method="readout").predict(X)
    assert np.abs(mended - exact).max() < np.abs(raw - exact).max() / 10


def test_a_search_varies_its_weights(table):
    model = QuantumRegressor(ansatz=LADDER, max_iter=3, random_state=0)
    search = GridSearchCV(model, {"ansatz__weights": [(1, 2, 2), (3, 2, 2)]}, cv=2).fit(*table)
    assert search.best_estimator_.layer_.weights.shape == search.best_params_["ansatz__weights"]
    assert LADDER.weights == (2, 2, 2)


def test_it_is_saved_without_its_code(table, tmp_path):
    X, y = table
    model = QuantumRegressor(ansatz=LADDER, max_iter=3, random_state=0, warm_start=True).fit(X, y)
    qdiff.save(model, path := tmp_path / "model")
    with pytest.raises(ValueError, match="uses ladder"):
        qdiff.load(path)
    with pytest.raises(ValueError, match="the function that trained it"):
        qdiff.load(path, lambda x, w: named_wires(x, w[0, 0])).predict(X)
    copies = qdiff.load(path, ladder), pickle.loads(pickle.dumps(model))
    assert all(np.array_equal(other.predict(X), model.predict(X)) for other in copies)
    assert copies[0].fit(X, y).loss_curve_ == model.fit(X, y).loss_curve_
    values = model.qnode_(model.inputs(X)[0], model.layer_.weights.numpy(force=True))
    np.testing.assert_allclose(values, model.layer_(torch.tensor(model.inputs(X)))[0].detach())


def test_an_edited_function_resumes_no_checkpoint(table, tmp_path, monkeypatch):
    monkeypatch.setattr(_checkpoint, "_SECONDS_BETWEEN_WRITES", 0)
    monkeypatch.setattr(_checkpoint.Checkpoint, "finish", lambda checkpoint: None)
    for function in ladder, ladder, lambda x, weights: ladder(2 * x, weights):
        ansatz = Ansatz(function, (1, 2, 2))
        QuantumRegressor(ansatz=ansatz, max_iter=1, checkpoint_dir=tmp_path).fit(*table)
    assert len(list(tmp_path.iterdir())) == 2


def fixed(x, weights):
    qml.RY(x[0], 0)
    return qml.expval(qml.X(0))


def test_a_circuit_without_weights_trains_its_readout(table):
    X = table[0]
    model = QuantumRegressor(ansatz=Ansatz(fixed, 0), standardize=False, alpha=0, random_state=0)
    assert model.fit(X, np.sin(X[:, 0]) / 2).score(X, np.sin(X[:, 0]) / 2) > 0.99


def test_a_function_that_cannot_be_traced_is_right_and_warns(table):
    def circuit(x, weights):
        qml.RY(weights[0] * np.median(x), 0)
        return qml.expval(qml.Z(0))

    x = table[0][:4]
    with pytest.warns(UntracedWarning):
        found = (layer := AnsatzLayer(Ansatz(circuit, [2.0]), 3))(torch.tensor(x))
    found.sum().backward()
    middle = np.median(x, axis=1)
    np.testing.assert_allclose(found.detach()[:, 0], np.cos(2 * middle))
    np.testing.assert_allclose(layer.weights.grad, -middle @ np.sin(2 * middle))


def turned(angle, result=lambda: qml.expval(qml.Z(0))):
    def circuit(x, weights):
        qml.RY(angle(x, weights), 0)
        return result()

    return Ansatz(circuit, 2)


@pytest.mark.parametrize(
    ("ansatz", "words"),
    [
        (Ansatz(fixed, 2), "ignores its weights"),
        (turned(lambda x, w: w[0], lambda: None), "must return expectations"),
        (turned(lambda x, w: w[0], qml.state), "must return expectations"),
        (turned(lambda x, w: w[0], lambda: qml.var(qml.Z(0))), "must return expectations"),
        (turned(lambda x, w: w[0] if x[0] > 0 else w[1]), "cannot branch"),
        (turned(lambda x, w: x[0] * math.sin(w[0])), "in place of `math`"),
        (turned(lambda x, w: w[0] * x), "for one row"),
        (turned(lambda x, w: w[0] * x[3]), "n_features=3"),
        (Ansatz(ladder, (2, -1)), "Each size in weights"),
        (Ansatz(ladder, [np.nan]), "finite real first values"),
        (ladder, "must be a qdiff.Ansatz"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_function_that_makes_no_model_is_refused(table, ansatz, words):
    with pytest.raises((ValueError, TypeError), match=words):
        QuantumRegressor(ansatz=ansatz, max_iter=1).fit(*table)


@pytest.mark.parametrize("options", [{"n_qubits": 5}, {"n_layers": 2}, {"edges": "ring"}], ids=str)
def test_the_built_in_circuits_shape_is_refused_beside_an_ansatz(table, options):
    with pytest.raises(ValueError, match="With an ansatz, leave"):
        QuantumRegressor(ansatz=LADDER, **options).fit(*table)
