"""The estimators on a projected kernel."""

from itertools import pairwise

import numpy as np
import pennylane as qml
import pytest
from sklearn.datasets import make_moons
from sklearn.svm import SVC, SVR

import qdiff
from qdiff import CovariantMap, FeatureMap, ProjectedKernel, QuantumSVC, QuantumSVR, ZZMap
from qdiff.kernels._alignment import AlignmentLoss
from qdiff.kernels._problems import Classification
from qdiff.kernels._projected import SelfScaledKernel

X, y = make_moons(60, noise=0.1, random_state=0)


@pytest.mark.parametrize(("ours", "theirs"), [(QuantumSVC, SVC), (QuantumSVR, SVR)])
def test_it_equals_sklearn_on_the_same_kernel(ours, theirs):
    ours = ours(ZZMap(theta=0.3), 2.0, None, kernel="projected", gamma=0.7).fit(X, y)
    theirs = theirs(kernel=ProjectedKernel(ZZMap(theta=0.3), 0.7), C=2.0).fit(X, y)
    found, expected = (getattr(m, "decision_function", m.predict)(X + 0.1) for m in (ours, theirs))
    np.testing.assert_allclose(found, expected, atol=0.01)
    np.testing.assert_allclose(ours.gram(X[:3], X), theirs.kernel(X[:3], X))


def turn(x, theta):
    qml.RY(theta[0] * x[0] + theta[1] * x[1], 0)


@pytest.mark.parametrize(
    "options", [{}, {"gradient": "parameter-shift"}, {"shots": 2000}, {"backend": "qdiff.pauli"}]
)
def test_alignment_finds_the_direction_that_matters(rng, options):
    rows, feature_map = rng.normal(size=(160, 2)), FeatureMap(turn, theta=[0.4, 0.4])
    model = QuantumSVC(feature_map, kernel="projected", random_state=0, **options)
    model.fit(rows[:60], rows[:60, 0] > 0)
    assert abs(model.theta_[1] / model.theta_[0]) < 0.2
    assert model.score(rows[60:], rows[60:, 0] > 0) > 0.9


def test_the_alignment_gradient_counts_the_change_of_gamma():
    kernel, theta = SelfScaledKernel(FeatureMap(turn, theta=[0, 0])), np.array([0.3, -0.8])
    dual = Classification(y, np.ones(60), 1.0).dual_loss
    loss = AlignmentLoss(kernel, X, dual, theta, 0, "exact", 0, [], str, lambda: None)
    step = np.array([1e-4, 2e-4])
    difference = (loss.value(theta + step) - loss.value(theta - step)) / 2
    assert loss.value_and_gradient(theta)[1] @ step == pytest.approx(difference, rel=1e-3)


def test_a_fit_and_a_prediction_take_three_circuits_a_row(tmp_path):
    device = qml.device("qdiff.batch", seed=0)
    model = QuantumSVC(kernel="projected", align=None, backend=device, shots=1000)
    with qml.Tracker(device) as tracker:
        assert model.fit(X[:40], y[:40]).score(X[40:], y[40:]) > 0.75
    assert tracker.totals["shots"] == 60 * 3 * 1000
    qdiff.save(model.set_params(backend="auto", shots=None), tmp_path / "model")
    loaded = qdiff.load(tmp_path / "model")
    assert np.array_equal(loaded.decision_function(X), model.decision_function(X))


def test_100_qubits(rng):
    labels = np.arange(100) % 2
    rows = rng.normal(size=(100, 200)) * 0.3 + 0.1 * labels[:, None]
    feature_map = CovariantMap(list(pairwise(range(100))), 0.5)
    model = QuantumSVC(feature_map, kernel="projected", n_starts=1, max_iter=2)
    assert model.fit(rows[:60], labels[:60]).score(rows[60:], labels[60:]) > 0.85


@pytest.mark.parametrize("method", ["readout", "zne"])
def test_mitigation_takes_the_kernel_and_the_model(method):
    noisy = {"backend": qml.device("qdiff.pauli", noise=qdiff.Noise(readout=0.1))}
    model = QuantumSVR(kernel="projected", align=None).fit(X, y)
    rows, exact = model.scaled(X), model.kernel_
    mitigated = qdiff.mitigate(model.kernel_.set_params(**noisy), rows, method=method)
    np.testing.assert_allclose(mitigated(rows), exact(rows), atol=1e-6)
    expected = model.predict(X)
    assert abs(model.set_params(**noisy).predict(X) - expected).max() > 0.1
    mitigated = qdiff.mitigate(model, X, method=method)
    np.testing.assert_allclose(mitigated.predict(X), expected, atol=1e-4)


def test_a_kernel_in_place_of_the_map_is_explained():
    with pytest.raises(TypeError, match="kernel='projected'"):
        QuantumSVC(ProjectedKernel(ZZMap())).fit(X, y)
