"""What the estimators choose from their training rows."""

from pathlib import Path

import numpy as np
import pennylane as qml
import pytest
from sklearn.datasets import load_iris, make_blobs, make_hastie_10_2
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.svm import SVC, SVR

import qdiff
from qdiff import QuantumSVC, QuantumSVR, TableMap
from qdiff.kernels import _training
from qdiff.kernels._problems import Classification, Regression
from qdiff.kernels._selection import CrossValidation


@pytest.fixture
def stripes(rng):
    X = rng.uniform(0, 6, (400, 2))
    return X, np.floor(X[:, 0]) % 2


def test_the_choice_is_that_of_a_full_cross_validation(rng):
    X = rng.normal(size=(100, 1))
    y = np.sin(3 * X[:, 0]) + rng.normal(scale=0.3, size=100)
    validation = CrossValidation.of(Regression(y, np.ones(100), 1.0, 0.1), X)
    X, y, folds = X[validation.rows], y[validation.rows], PredefinedSplit(validation.folds)
    gammas, penalties = (0.01, 0.1, 1, 10, 100), (0.01, 0.1, 1, 10, 100)
    errors = {
        (gamma, C): np.sum((cross_val_predict(SVR(gamma=gamma, C=C), X, y, cv=folds) - y) ** 2)
        for gamma in gammas
        for C in penalties
    }
    choice = validation.choose({gamma: rbf_kernel(X, gamma=gamma) for gamma in gammas}, penalties)
    assert errors[choice] < 1.02 * min(errors.values())


def test_a_row_is_judged_by_the_machines_of_its_own_class():
    problem = Classification(np.array([0, 1, 2]), np.array([1.0, 10, 100]), 1.0)
    # Machines for 0 or 1, 0 or 2, and 1 or 2. Only the row of class 1 loses a contest.
    scores = 99.0 * np.array([[-1, -1, 1], [1, -1, 1], [-1, 1, 1]])
    assert problem.prediction_loss(scores) == pytest.approx(10)


def test_fine_structure_gets_a_narrow_kernel_that_scikit_learn_can_repeat(stripes):
    X, y = stripes
    model = QuantumSVC().fit(X[:200], y[:200])
    usual = QuantumSVC(TableMap(bandwidth=1), C=1).fit(X[:200], y[:200])
    assert model.score(X[200:], y[200:]) > 0.9 > 0.75 > usual.score(X[200:], y[200:])
    assert (usual.C_, usual.power_, usual.feature_map_.bandwidth) == (1, 1, 1)
    theirs = SVC(kernel="precomputed", C=model.C_).fit(model.gram(X[:200]), y[:200])
    assert np.array_equal(theirs.predict(model.gram(X[200:], X[:200])), model.predict(X[200:]))


def test_a_flat_boundary_gets_a_wide_kernel(rng):
    X = rng.uniform(-1, 1, (1200, 12))
    X = X[abs(X.sum(1)) > 0.25]
    model = QuantumSVC().fit(X[:240], X[:240].sum(1) > 0)
    assert model.feature_map_.bandwidth < 1 < model.C_
    assert model.score(X[240:], X[240:].sum(1) > 0) > 0.98


@pytest.mark.parametrize("kernel", ["fidelity", "projected"])
def test_the_regressor_finds_a_high_frequency(rng, kernel):
    X = rng.uniform(-1, 1, (300, 1))
    y = np.sin(15 * X[:, 0])
    assert QuantumSVR(kernel=kernel).fit(X[:150], y[:150]).score(X[150:], y[150:]) > 0.95


def test_a_measured_fit_chooses_from_its_one_matrix(stripes):
    (X, y), device = stripes, qml.device("qdiff.batch", seed=0)
    model = QuantumSVC(align=None, backend=device, shots=4000)
    with qml.Tracker(device) as tracker:
        model.fit(X[:150], y[:150])
    assert tracker.totals["executions"] == 150 * 149 / 2
    assert model.power_ > 1
    assert model.score(X[300:], y[300:]) > 0.75


@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])
def test_shots_that_a_fit_can_bear_leave_it_the_same_model(rng, unit):
    X = rng.normal(size=(60, 2))
    model = QuantumSVR(align=None, random_state=0).fit(X, unit * X[:, 0])
    rows = 0.3 + 1e-3 * rng.normal(size=(400, 2))
    exact, shots = (
        model.predict(rows),
        4 * int(np.square(model.dual_coef_ / unit / X[:, 0].std()).sum()),
    )
    errors = model.set_params(shots=shots).predict(rows) - exact
    assert model.C_ > 1 and abs(errors.mean()) < 4 * errors.std() / 20
    with pytest.warns(UserWarning, match="uses C=1"):
        model.set_params(shots=shots // 8).predict(rows)


def test_shots_after_an_exact_choice_of_a_large_C_are_warned_of(stripes):
    X = stripes[0][:60]
    model = QuantumSVC(align=None).fit(X, X[:, 0] > X[:, 1])
    with pytest.warns(UserWarning, match="magnifies the noise of 10 shots"):
        model.set_params(shots=10).predict(X)


@pytest.mark.parametrize("kind", [QuantumSVC, QuantumSVR])
def test_shots_after_an_exact_fit_cost_no_more_than_at_the_usual_settings(rng, tmp_path, kind):
    X = rng.normal(size=(400, 4))
    y = X.sum(1) > 0 if kind is QuantumSVC else 50 + 9 * X.sum(1)
    qdiff.save(kind(random_state=0).fit(X[:200], y[:200]), tmp_path / "model")
    model = qdiff.load(tmp_path / "model").set_params(shots=1024)
    usual = kind(TableMap(bandwidth=1), C=1, random_state=0).fit(X[:200], y[:200])
    assert model.C_ > 8
    with pytest.warns(UserWarning, match="uses C=1"):
        score = model.score(X[200:], y[200:])
    assert score == pytest.approx(usual.set_params(shots=1024).score(X[200:], y[200:]))
    assert score > 0.9


def test_the_wide_map_of_an_exact_fit_serves_a_measured_one():
    X, y = load_iris(return_X_y=True)
    trained = QuantumSVC().fit(X[::2], y[::2]).feature_map_
    assert trained.bandwidth < 0.5
    model = QuantumSVC(trained, align=None, shots=1024, random_state=0).fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.9


def test_trial_fits_on_few_features_stay_small(rng, monkeypatch):
    X, sizes, solve = rng.normal(size=(1000, 2)), [], Regression.solve

    def counted(problem, gram, *settings):
        sizes.append(len(gram))
        return solve(problem, gram, *settings)

    monkeypatch.setattr(Regression, "solve", counted)
    QuantumSVR(align=None).fit(X, X[:, 0] + rng.normal(size=1000))
    assert np.square(sizes).sum() < 12 * 1000**2


def test_heavy_tails_are_tamed_and_saved(rng, tmp_path):
    normal = rng.normal(size=(700, 4))
    X, y = np.exp(3 * normal), normal[:, 0] * normal[:, 1] > 0
    qdiff.save(QuantumSVC().fit(X[:300], y[:300]), tmp_path / "model")
    assert qdiff.load(tmp_path / "model").score(X[300:], y[300:]) > 0.9
    assert QuantumSVC(scale=True).fit(X[:300], y[:300]).knots_ == {}


def test_a_target_that_follows_a_heavy_tail_keeps_it(rng):
    X = rng.lognormal(size=(400, 3))
    model = QuantumSVR().fit(X[:200], X[:200].sum(1))
    assert model.knots_ == {}
    assert model.score(X[200:], X[200:].sum(1)) > 0.95


def test_a_chosen_C_that_the_solver_cannot_finish_is_lowered(monkeypatch, stripes):
    X = stripes[0][:100]
    y = X[:, 0] > X[:, 1]
    chosen = QuantumSVC(align=None).fit(X, y).C_
    monkeypatch.setattr(_training, "_STEPS_A_ROW", 0)
    monkeypatch.setattr(_training, "_STEPS_TIMES_ROWS", 100)
    model = QuantumSVC(align=None).fit(X, y)
    assert model.C_ == 1 < chosen
    theirs = SVC(kernel="precomputed").fit(model.gram(X), y).decision_function(model.gram(X))
    np.testing.assert_allclose(model.decision_function(X), theirs, atol=0.01)


def test_rare_classes_and_few_rows():
    X, y = make_blobs([30, 2, 1], 2, random_state=0)
    assert QuantumSVC(class_weight="balanced").fit(X, y).score(X, y) > 0.8
    few = QuantumSVC().fit(X[:24], np.arange(24) % 2)
    assert (few.C_, few.power_, few.feature_map_.bandwidth) == (1, 1, 1)


def test_the_choice_ignores_units_row_order_and_label_names(stripes):
    X, y = stripes[0][:80], stripes[1][:80]
    one = QuantumSVC(align=None).fit(X, y)
    other = QuantumSVC(align=None).fit(7 * X[::-1] + 3, np.where(y, "a", "b")[::-1])
    assert (one.C_, one.power_) == (other.C_, other.power_)
    np.testing.assert_allclose(one.gram(X), other.gram(7 * X + 3), atol=1e-9)


def test_rows_of_little_weight_have_little_say(stripes):
    X, y = stripes
    is_noise = np.arange(400) % 2 == 0
    labels = np.where(is_noise, X[:, 1] > 3, y)
    model = QuantumSVC(align=None).fit(X, labels, np.where(is_noise, 1e-6, 1))
    assert model.score(X[is_noise], y[is_noise]) > 0.85


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_stored_model_keeps_its_settings_when_fitted_again(stripes, version):
    model = qdiff.load(Path(__file__).parents[1] / "storage" / version / "svc.qdiff")
    assert (model.kernel, model.C_, model.gamma_) == ("fidelity", model.C, None)
    X = np.tile(stripes[0][:40], model.n_features_in_)[:, : model.n_features_in_]
    assert model.set_params(align=None).fit(X, stripes[1][:40]).C_ == model.C


@pytest.mark.slow
def test_hastie_with_more_rows_than_the_search_uses():
    X, y = make_hastie_10_2(2200, random_state=0)
    assert QuantumSVC(random_state=0).fit(X[:1200], y[:1200]).score(X[1200:], y[1200:]) > 0.92
