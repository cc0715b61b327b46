"""Test accuracy of the variational models with their defaults and seed 0.

The six families are the 114 tables of Bowles, Ahmed and Schuld (2024), and are skipped without
them. Their best variational model was tuned on each table. "Narrow" is `n_qubits=4` without taming
or clipping, which tries no other design. Times are CPU seconds of whole fits.
"""

import time

import numpy as np
from sklearn.datasets import make_hastie_10_2
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.harness import Figure
from benchmarks.qml_tables import REFERENCES, Table, load_families
from qdiff import QuantumClassifier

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


def run():
    X, y = make_hastie_10_2(12_000, random_state=0)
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
        yield Figure("All six", "{:.3f} (paper's best: {:.3f}; narrow: {:.3f})".format(*mean))
        (took, ratio), most = np.median(ratios, axis=0), np.max(ratios, axis=0)[1]
        value = f"median {took:.2f} s, {ratio:.1f} times the narrow one's; at most {most:.1f} times"
        yield Figure("A fit on one table", value)
