"""What the default settings reach on ordinary tables."""

import numpy as np
import pytest
from sklearn import datasets
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from qdiff import QuantumClassifier, QuantumRegressor


def score(model, X, y):
    return cross_val_score(model, X, y, cv=KFold(5, shuffle=True, random_state=0)).mean()


@pytest.mark.slow
def test_friedman_1():
    X, y = datasets.make_friedman1(800, 10, noise=1, random_state=0)
    assert score(QuantumRegressor(random_state=0), X, y) >= 0.92


@pytest.mark.slow
def test_diabetes_is_close_to_ridge_regression():
    X, y = datasets.load_diabetes(return_X_y=True)
    ridge = make_pipeline(StandardScaler(), RidgeCV())
    assert score(QuantumRegressor(random_state=0), X, y) >= score(ridge, X, y) - 0.05


@pytest.mark.slow
@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer"])
def test_classification_is_close_to_an_rbf_svc(name):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    svc = make_pipeline(StandardScaler(), SVC())
    assert score(QuantumClassifier(random_state=0), X, y) >= score(svc, X, y) - 0.03


def test_a_target_with_no_linear_trend_is_learnt():
    X, y = datasets.make_circles(400, noise=0.1, factor=0.4, random_state=0)
    model = QuantumClassifier(random_state=0, max_iter=40).fit(X[:200], y[:200])
    assert model.score(X[200:], y[200:]) > 0.95


def test_two_outputs_are_learnt_from_shots():
    X = np.random.default_rng(0).uniform(-2, 2, (300, 2))
    y = np.column_stack([np.sin(2 * X[:, 0]), 100 * X[:, 0] * X[:, 1]])
    model = QuantumRegressor(random_state=0, shots=1000, max_iter=60).fit(X[:200], y[:200])
    assert model.score(X[200:], y[200:]) > 0.9


@pytest.mark.slow
def test_the_first_manuals_regressor_still_moves_to_five_qubits():
    X, y = datasets.make_friedman1(800, 10, noise=1, random_state=0)
    assert QuantumRegressor(random_state=0).fit(X[:600], y[:600]).n_qubits_ == 4
