"""Losses, and the weights of rows and classes."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from qdiff import QuantumClassifier, QuantumRegressor
from qdiff.variational._losses import CLASSIFICATION, REGRESSION, resolve_loss

EACH = {"reduction": "none"}
IN_TORCH = {
    ("regression", "squared_error"): lambda o, t: functional.mse_loss(o, t, **EACH),
    ("regression", "absolute_error"): lambda o, t: functional.l1_loss(o, t, **EACH),
    ("regression", "huber"): lambda o, t: functional.huber_loss(o, t, **EACH),
    ("labels", "log_loss"): lambda o, t: functional.cross_entropy(o, t, **EACH),
    ("labels", "hinge"): lambda o, t: 3 * functional.multi_margin_loss(o, t, **EACH),
    ("labels", "squared_error"): lambda o, t: (o.softmax(1) - torch.eye(3)[t]).square().sum(1),
}


@pytest.mark.parametrize(("task", "name"), IN_TORCH)
@pytest.mark.parametrize("scale", [1, 300])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_losses_and_their_gradients_are_those_of_torch(task, name, scale, is_weighted):
    rng = np.random.default_rng(0)
    targets = rng.integers(3, size=7) if task == "labels" else rng.normal(size=(7, 3))
    data = scale * rng.normal(size=(7, 3)), targets, rng.random(7) if is_weighted else None
    value, gradient = resolve_loss(name, CLASSIFICATION if task == "labels" else REGRESSION)(*data)
    expected, expected_gradient = resolve_loss(IN_TORCH[task, name], {})(*data)
    assert value == pytest.approx(expected)
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-12)


def test_a_loss_of_ones_own_trains_as_the_named_one(table, quick):
    own, named = (
        QuantumRegressor(**quick, loss=loss).fit(*table)
        for loss in (torch.nn.L1Loss(), "absolute_error")
    )
    np.testing.assert_allclose(own.loss_curve_, named.loss_curve_)


def test_a_pinball_loss_learns_its_quantile(quick):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 1))
    y = X[:, 0] + rng.normal(size=400)

    def pinball(outputs, targets):
        return torch.maximum(0.9 * (targets - outputs), 0.1 * (outputs - targets))

    model = QuantumRegressor(**quick | {"max_iter": 60}, loss=pinball, alpha=0).fit(X, y)
    assert np.mean(y < model.predict(X)) == pytest.approx(0.9, abs=0.04)


def test_a_weight_counts_as_so_many_rows(table):
    X, y = table
    counts = np.random.default_rng(0).integers(4, size=len(X))
    weighted = QuantumRegressor(max_iter=5, random_state=0).fit(X, y, counts)
    repeated = QuantumRegressor(max_iter=5, random_state=0).fit(
        X.repeat(counts, 0), y.repeat(counts)
    )
    np.testing.assert_allclose(weighted.predict(X), repeated.predict(X))


@pytest.mark.parametrize(
    ("class_weight", "expected"), [(None, 0.1), ("balanced", 0.5), ({"rare": 3}, 0.25)], ids=str
)
def test_class_weights_move_the_probabilities(quick, class_weight, expected):
    X, y = np.zeros((100, 1)), np.repeat(["rare", "usual"], [10, 90])
    model = QuantumClassifier(**quick | {"max_iter": 300}, class_weight=class_weight).fit(X, y)
    assert model.predict_proba([[0]])[0, 0] == pytest.approx(expected, abs=0.02)


def test_patterns_that_repeat_are_all_learnt():
    patterns = (np.arange(64)[:, None] >> np.arange(6)) & 1
    X = np.tile(patterns, (10, 1))
    y = X[:, 0] ^ (X[:, 1] & X[:, 2])
    assert QuantumClassifier(random_state=0, max_iter=60).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize(
    ("options", "weight", "words"),
    [
        ({"loss": "huber"}, None, "loss must be one of 'log_loss'"),
        ({"loss": lambda outputs, labels: 1.0}, None, "torch's functions"),
        ({"loss": lambda outputs, labels: (0 * outputs).log()}, None, "NaN or infinite"),
        ({"loss": functional.cross_entropy}, np.arange(60.0), "a value for each row"),
        ({"class_weight": {"absent": 2}}, None, "'absent', which is no label"),
        ({"class_weight": {True: -1}}, None, "class_weight"),
        ({"class_weight": "equal"}, None, "balanced"),
        ({}, -np.ones(60), "negative"),
        ({}, np.ones(59), r"shape \(60,\)"),
    ],
)
def test_bad_losses_and_weights_are_refused(table, quick, options, weight, words):
    with pytest.raises(ValueError, match=words):
        QuantumClassifier(**quick | options).fit(table[0], table[1] > 0, weight)
