"""Test scores of `QuantumRegressor` and `QuantumClassifier` with their defaults and seed 0. Rows
that name no score give accuracy.

*Narrow* is the same model held to 4 qubits, with `tame_tails=False` and `clip=False`. It shows what
the defaults' choice of circuit and treatment of features add. The six named families are the 114
tables of Bowles, Ahmed and Schuld (2024), and are skipped without those files. *Paper's best* is
their best variational model, which they tuned on each table. Times are CPU seconds of whole fits.
"""

import time

import numpy as np
from sklearn import datasets
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from benchmarks.harness import Figure
from benchmarks.qml_tables import REFERENCES, Table, load_families
from qdiff import QuantumClassifier, QuantumRegressor

NARROW = {"n_qubits": 4, "tame_tails": False, "clip": False}


def score_and_seconds(model, table):
    start = time.process_time()
    model.fit(table.X_train, table.y_train)
    took = time.process_time() - start
    return model.score(table.X_test, table.y_test), took


def ours(table, **options):
    return score_and_seconds(QuantumClassifier(random_state=0, **options), table)


def split(name, X, y, n_rows):
    return Table(name, X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])


def heavy_tails():
    rng = np.random.default_rng(1)
    Z, T = rng.normal(size=(3000, 8)), rng.standard_t(1.5, (3000, 8))
    noise = 0.3 * rng.normal(size=3000)
    yield split("Log-normal", np.exp(2 * Z), Z[:, 0] * Z[:, 1] + Z[:, 2] - Z[:, 3] > noise, 1000)
    yield split("Student's t", T, np.tanh(T[:, :4]).sum(axis=1) > noise, 1000)


def cross_validated(name, model, rival_name, rival, X, y):
    folds = KFold(5, shuffle=True, random_state=0)
    score, other = (
        cross_val_score(each, X, y, cv=folds).mean()
        for each in (model, make_pipeline(StandardScaler(), rival))
    )
    return Figure(f"{name}, 5 folds", f"{score:.3f} ({rival_name}: {other:.3f})")


def well_known_tables():
    regressor, classifier = QuantumRegressor(random_state=0), QuantumClassifier(random_state=0)
    friedman = datasets.make_friedman1(800, 10, noise=1, random_state=0)
    yield cross_validated("R² on Friedman 1", regressor, "RBF SVR", SVR(C=30), *friedman)
    diabetes = datasets.load_diabetes(return_X_y=True)
    yield cross_validated("R² on diabetes", regressor, "ridge", RidgeCV(), *diabetes)
    for name in "wine", "breast_cancer":
        table = getattr(datasets, f"load_{name}")(return_X_y=True)
        title = f"Accuracy on {name.replace('_', ' ')}"
        yield cross_validated(title, classifier, "RBF SVC", SVC(), *table)


def run():
    yield from well_known_tables()
    X, y = datasets.make_hastie_10_2(12_000, random_state=0)
    for table in (split(f"Hastie 10.2, {n:,} rows", X, y, n) for n in (1000, 2000)):
        yield Figure(table.name, f"{ours(table)[0]:.3f} (narrow: {ours(table, **NARROW)[0]:.3f})")

    classical = {
        "gradient boosting": HistGradientBoostingClassifier(random_state=0),
        "random forest": RandomForestClassifier(random_state=0),
        "RBF SVC": make_pipeline(StandardScaler(), SVC()),
        "logistic regression": make_pipeline(StandardScaler(), LogisticRegression()),
    }
    for table in heavy_tails():
        best, name = max((score_and_seconds(m, table)[0], name) for name, m in classical.items())
        others = f"narrow: {ours(table, **NARROW)[0]:.3f}; best classical, {name}: {best:.3f}"
        yield Figure(f"{table.name} features, raw", f"{ours(table)[0]:.3f} ({others})")

    means, ratios = [], []
    for family, tables in load_families().items():
        (scores, times), (narrow, narrow_times) = (
            np.transpose([ours(table, **options) for table in tables]) for options in ({}, NARROW)
        )
        means.append([scores.mean(), REFERENCES[family].variational, narrow.mean()])
        ratios.extend(zip(times, times / narrow_times, strict=True))
        yield Figure(family, "{:.3f} (paper's best: {:.3f}; narrow: {:.3f})".format(*means[-1]))
    if means:
        mean = np.mean(means, axis=0)
        yield Figure(
            "All six families", "{:.3f} (paper's best: {:.3f}; narrow: {:.3f})".format(*mean)
        )
        (took, ratio), most = np.median(ratios, axis=0), np.max(ratios, axis=0)[1]
        value = f"median {took:.2f} s, {ratio:.1f} times the narrow one's; at most {most:.1f} times"
        yield Figure("Time of a fit on one of those tables", value)
