import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pennylane as qml
import pytest
import torch
from sklearn import datasets
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.utils.estimator_checks import parametrize_with_checks

import qdiff
from qdiff.kernels import (
    CovariantMap,
    FeatureMap,
    FidelityKernel,
    QuantumSVC,
    QuantumSVR,
    TableMap,
    ZZMap,
)

SAVED = Path(__file__).parents[1] / "storage" / "v1"


@parametrize_with_checks([QuantumSVC(max_iter=2)])
def test_sklearn_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@parametrize_with_checks([QuantumSVR(max_iter=2), QuantumSVC(kernel="projected", max_iter=1)])
def test_sklearn_checks_of_the_other_machines(estimator, check):
    check(estimator)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3.0}])
def test_classifier_equals_sklearn_on_the_same_kernel(rng, n_classes, class_weight):
    X, y, test = (
        rng.normal(size=(40, 2)),
        rng.integers(n_classes, size=40),
        rng.normal(size=(30, 2)),
    )
    feature_map = ZZMap(theta=0.2)
    ours = QuantumSVC(feature_map, 2.0, None, class_weight=class_weight).fit(X, y)
    theirs = SVC(kernel=FidelityKernel(feature_map), C=2.0, class_weight=class_weight, tol=1e-8)
    expected = theirs.fit(X, y).decision_function(test)
    # A margin within the solver's tolerance of zero may cast its vote either way.
    assert np.mean(np.abs(ours.decision_function(test) - expected) < 0.01) > 0.97


def test_regressor_equals_sklearn_on_the_same_kernel(rng):
    X, y, feature_map = rng.normal(size=(30, 2)), rng.normal(size=30), ZZMap(theta=0.2)
    ours = QuantumSVR(feature_map, 1.0, align=None, epsilon=0.2).fit(X, y)
    theirs = SVR(kernel=FidelityKernel(feature_map), epsilon=0.2).fit(X, y)
    np.testing.assert_allclose(ours.predict(X + 0.1), theirs.predict(X + 0.1), atol=0.01)


@pytest.mark.parametrize(
    "load",
    [
        datasets.load_iris,
        pytest.param(datasets.load_wine, marks=pytest.mark.slow),
        pytest.param(datasets.load_breast_cancer, marks=pytest.mark.slow),
    ],
)
def test_defaults_are_within_three_points_of_rbf(load):
    X, y = load(return_X_y=True)
    rbf = cross_val_score(make_pipeline(StandardScaler(), SVC()), X, y).mean()
    assert cross_val_score(QuantumSVC(random_state=0), X, y).mean() > rbf - 0.03


def test_regressor_needs_no_scaling_and_finds_the_features_that_matter(rng):
    X = rng.normal(size=(200, 4)) * [1000, 1, 1, 0.001]
    y = 5e4 + 1e3 * np.sin(X[:, 0] / 500)
    model = QuantumSVR().fit(X[:150], y[:150])
    assert model.score(X[150:], y[150:]) > 0.9
    assert model.theta_.argmax() == 0


def test_a_target_within_epsilon_leaves_no_support_vectors(rng):
    model = QuantumSVR().fit(rng.normal(size=(9, 2)), np.full(9, 3.0))
    np.testing.assert_allclose(model.predict(np.zeros((2, 2))), 3)


def test_one_class_is_refused():
    with pytest.raises(ValueError, match="one class only, a"):
        QuantumSVC().fit(np.eye(3), ["a"] * 3)


@pytest.mark.parametrize(
    "options",
    [
        {"C": 0},
        {"align": "best"},
        {"gradient": "exact", "shots": 9},
        {"subsample": 1},
        {"power": 0},
        {"kernel": "rbf"},
        {"gamma": "scale"},
    ],
)
def test_bad_settings_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        QuantumSVC(**options).fit(np.eye(4), [0, 1, 0, 1])


def test_too_many_rows_are_refused_before_alignment(rng):
    with pytest.raises(MemoryError, match="Fitting 1,000,000 rows"):
        QuantumSVC().fit(rng.random((10**6, 1)), np.arange(10**6) % 2)


@pytest.mark.slow
def test_parallel_grid_search_equals_serial_and_leaves_the_original(rng):
    X, y = datasets.make_moons(60, noise=0.2, random_state=0)
    model = QuantumSVC(ZZMap(), shots=200, max_iter=2, random_state=0)
    grid = {"feature_map__reps": [1, 2], "C": [1, 10]}
    serial, parallel = (GridSearchCV(model, grid, cv=2, n_jobs=n).fit(X, y) for n in (1, 2))
    assert np.array_equal(*(s.cv_results_["mean_test_score"] for s in (serial, parallel)))
    assert model.feature_map.get_params() == ZZMap().get_params()


def test_a_fitted_model_moves_to_another_backend():
    X, y = datasets.make_moons(30, random_state=0)
    model = QuantumSVC(TableMap(bandwidth=1), C=1).fit(X, y)
    exact, device = model.decision_function(X[:5] + 0.1), qml.device("qdiff.batch", seed=0)
    with qml.Tracker(device) as tracker:
        sampled = model.set_params(backend=device, shots=20_000).decision_function(X[:5] + 0.1)
    assert tracker.totals["executions"] == 5 * len(model.support_)
    np.testing.assert_allclose(sampled, exact, atol=0.05)


@pytest.mark.slow
def test_fits_leave_global_state_and_memory_alone():
    X, y = datasets.make_moons(200, random_state=0)
    model = QuantumSVC(max_iter=1).fit(X, y)
    before = pickle.dumps(np.random.get_state()), torch.get_rng_state()  # noqa: NPY002
    tracemalloc.start()
    for _ in range(5):
        model.fit(X, y)
    QuantumSVR(max_iter=1).fit(X, y)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 8 * 200**2 * 4
    assert pickle.dumps(np.random.get_state()) == before[0]  # noqa: NPY002
    assert torch.equal(torch.get_rng_state(), before[1])


def own_map(x, theta):
    qml.RY(theta[0] * x[0], 0)
    qml.CRX(theta[1] * x[1], [0, 1])


@pytest.mark.parametrize("shots", [None, 100])
def test_save_load_and_pickle(tmp_path, shots):
    X, y = datasets.make_moons(30, random_state=0)
    X, y = pd.DataFrame(X, columns=["u", "v"]), np.array(["a", "b"])[y]
    model = QuantumSVC(FeatureMap(own_map, theta=[1, 1]), shots=shots, max_iter=2, random_state=0)
    expected = model.fit(X, y).decision_function(X)
    qdiff.save(model, tmp_path / "model.qdiff")
    assert np.array_equal(
        qdiff.load(tmp_path / "model.qdiff", own_map).decision_function(X), expected
    )
    model = QuantumSVR(shots=shots, max_iter=2, random_state=0).fit(X, X.u)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


def test_version_1_files():
    rows = np.linspace(-1, 1, 12).reshape(3, 4)
    svc, svr, kernel = (qdiff.load(SAVED / f"{n}.qdiff") for n in ("svc", "svr", "fidelity_kernel"))
    np.testing.assert_allclose(
        svc.decision_function(rows),
        [
            [1.026372298, 2.192583189, -0.197510474],
            [-0.190712348, 2.22738552, 0.850929913],
            [-0.20664028, 1.082298169, 2.188606881],
        ],
        atol=1e-8,
    )
    assert svc.predict(rows).tolist() == ["versicolor", "versicolor", "virginica"]
    np.testing.assert_allclose(
        svr.predict(rows), [-0.510398282, 0.273463932, 0.883629953], atol=1e-8
    )
    np.testing.assert_allclose(kernel(rows)[0], [1.0, 0.534137137, 0.010868249], atol=1e-8)


def test_outliers_do_not_come_full_circle():
    # Standardised, a flag that is set in 1% of the rows is a whole period of the map from the rest.
    flag = np.arange(400) < 4
    X = np.column_stack([flag, np.random.default_rng(0).uniform(size=400)])
    for align in ("svc", None):
        assert QuantumSVC(align=align).fit(X, flag).score(X, flag) == 1


@pytest.mark.parametrize("options", [{}, {"power": 0.3}, {"power": 1.2}, {"shots": 10**6}])
@pytest.mark.parametrize("kind", [QuantumSVC, QuantumSVR])
def test_the_solver_sees_a_semidefinite_matrix_at_any_power(rng, kind, options):
    X = rng.uniform(0, 3, (100, 40))
    feature_map = CovariantMap([(i, i + 1) for i in range(19)])
    model = kind(feature_map, align=None, random_state=0, **options).fit(X, X[:, 0] > 1.5)
    gram = model.gram(X) if model.gram_ is None else model.gram_
    assert model.power_ != 1
    assert np.linalg.eigvalsh(gram)[0] > -1e-10
    assert np.array_equal(model.gram(X), model.gram(X, X.copy()))


def test_gram_gives_scikit_learn_the_same_machine_at_a_power(rng):
    X, test = rng.uniform(0, 3, (2, 60, 40))
    y = X[:, 0] > 1.5
    model = QuantumSVC(CovariantMap([(i, i + 1) for i in range(19)]), align=None).fit(X, y)
    theirs = SVC(kernel="precomputed", C=model.C_).fit(model.gram(X), y)
    expected = theirs.decision_function(model.gram(test, X))
    np.testing.assert_allclose(model.decision_function(test), expected, atol=0.01)


def test_new_rows_meet_the_kernel_that_the_solver_saw(rng, tmp_path):
    X = rng.uniform(0, 3, (400, 40))
    y = np.sin(2 * X[:, :8:2]).sum(axis=1)
    model = QuantumSVR(CovariantMap([(i, i + 1) for i in range(19)]), align=None)
    qdiff.save(model.fit(X[:300], y[:300]), tmp_path / "model")
    model = qdiff.load(tmp_path / "model")
    assert model.score(X[300:], y[300:]) > 0.8
    raw = model.kernel_(X[:300]) ** model.power_
    values, vectors = np.linalg.eigh(raw)
    clipped = vectors * values.clip(0) @ vectors.T
    np.testing.assert_allclose(model.gram(X[:300]), clipped, atol=1e-8)
    np.testing.assert_allclose(model.gram(X[:5], X[3:9]), clipped[:5, 3:9], atol=1e-8)
