"""Test accuracy of `QuantumSVC`, and R² of `QuantumSVR`, with their defaults. These see the
training rows only.

Each of the six named families is 19 tables of Bowles, Ahmed and Schuld (2024). A table has 240
training rows and 60 test rows, so a family's mean has a standard error of up to 0.012. The *tuned
SVC* and the *best quantum kernel* are the paper's, chosen by grid search on each table.

The other tables are generated, with 1,000 training rows and 2,000 test rows. The *best classical
default* is whichever of four scikit-learn models does best on the test rows: boosted trees, a
random forest, a linear model and an RBF machine, the last two on standardised features.
"""

import numpy as np
from scipy import stats
from sklearn import datasets, ensemble, linear_model, svm
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.harness import Figure
from benchmarks.qml_tables import REFERENCES, load_families
from qdiff import QuantumSVC, QuantumSVR

TRAINING_ROWS, ROWS = 1000, 3000


def families():
    means = []
    for family, tables in load_families().items():
        scores = [
            QuantumSVC(random_state=0).fit(t.X_train, t.y_train).score(t.X_test, t.y_test)
            for t in tables
        ]
        reference = REFERENCES[family]
        means.append([np.mean(scores), reference.tuned_svc, reference.quantum_kernel])
        yield beside_references(f"`{family}`", *means[-1])
    if means:
        yield beside_references("All 114 tables", *np.mean(means, axis=0))


def beside_references(name, ours, tuned, quantum):
    return Figure(name, f"{ours:.3f}; tuned SVC {tuned:.3f}, best quantum kernel {quantum:.3f}")


def beside_classical(name, X, y):
    if y.dtype.kind == "f" and len(np.unique(y)) > 2:
        ours, scaled = QuantumSVR(random_state=0), [linear_model.Ridge(), svm.SVR()]
        trees = [ensemble.HistGradientBoostingRegressor, ensemble.RandomForestRegressor]
    else:
        ours, scaled = QuantumSVC(random_state=0), [linear_model.LogisticRegression(), svm.SVC()]
        trees = [ensemble.HistGradientBoostingClassifier, ensemble.RandomForestClassifier]
    classical = [kind(random_state=0) for kind in trees]
    classical += [make_pipeline(StandardScaler(), model) for model in scaled]
    train, test = slice(TRAINING_ROWS), slice(TRAINING_ROWS, None)
    score, *others = (
        model.fit(X[train], y[train]).score(X[test], y[test]) for model in (ours, *classical)
    )
    return Figure(name, f"{score:.3f}; best classical default {max(others):.3f}")


def generated():
    yield beside_classical("Hastie 10.2", *datasets.make_hastie_10_2(ROWS, random_state=0))
    X, y = datasets.make_classification(ROWS, 10, n_informative=6, random_state=0)
    X = StandardScaler().fit_transform(X)
    yield beside_classical("Log-normal features", np.exp(2 * X), y)
    yield beside_classical("Cauchy features", stats.cauchy.ppf(stats.norm.cdf(X)), y)
    X, y = datasets.make_friedman1(ROWS, noise=1, random_state=0)
    yield beside_classical("R² on Friedman 1", X, y)
    yield beside_classical("R² on Friedman 1, Pareto features", 1 / (1 - X), y)


def run():
    yield from families()
    yield from generated()
