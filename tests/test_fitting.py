"""A fit that fails, is interrupted or is only priced leaves the estimator as it was."""

import copy
import gc
import weakref

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import qdiff
from qdiff.storage import Checkpoint, _checkpoint

X = pd.DataFrame(np.random.default_rng(0).normal(size=(8, 2)), columns=["a", "b"])
y = np.arange(8) % 2
ON_A_FAKE = {"backend": "fake_manila", "shots": 10}
EXACT = {"backend": "auto", "shots": None}


@pytest.fixture(
    params=[
        qdiff.QuantumRegressor(2, 1),
        qdiff.QuantumRegressor(2, 1, warm_start=True),
        qdiff.QuantumClassifier(2, 1, warm_start=True),
        qdiff.QuantumSVC(qdiff.ZZMap(), n_starts=1),
        qdiff.QuantumSVR(qdiff.ZZMap(), n_starts=1),
    ],
    ids=["regressor", "warm regressor", "warm classifier", "svc", "svr"],
)
def model(request):
    return clone(request.param).set_params(max_iter=2, random_state=0)


def outputs(model):
    methods = ("predict_proba", "decision_function", "predict")
    return next(getattr(model, name) for name in methods if hasattr(model, name))(X)


def assert_alike(model, untouched):
    assert vars(model).keys() == vars(untouched).keys()
    assert np.array_equal(outputs(model), outputs(untouched))
    assert np.array_equal(outputs(model.fit(X, y)), outputs(untouched.fit(X, y)))


def test_a_dry_run_prices_a_fit_and_a_prediction_and_then_undoes_the_fit(model):
    untouched = copy.deepcopy(model.fit(X, y))
    with qdiff.dry_run() as cost:
        model.set_params(**ON_A_FAKE).fit(X + 1, y).fit(X + 2, y)
        for_fits = cost.jobs
        model.predict(X)
        model.set_params(**EXACT)
    assert cost.jobs == for_fits + 1 > 1
    assert_alike(model, untouched)


def test_an_unfitted_model_is_unfitted_after_a_dry_run_that_raises(model):
    with pytest.raises(KeyboardInterrupt), qdiff.dry_run():
        model.fit(X, y).score(X, y)
        raise KeyboardInterrupt
    assert vars(model).keys() == vars(clone(model)).keys()
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
@pytest.mark.parametrize("seed", [int, np.random.default_rng, np.random.RandomState])
def test_a_fit_that_breaks_at_its_last_step_changes_nothing(model, error, seed, monkeypatch):
    def fail(checkpoint):
        raise error

    untouched = copy.deepcopy(model.set_params(random_state=seed(0)).fit(X, y))
    other = X + 1 if getattr(model, "warm_start", False) else X[["b", "a"]]
    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setattr(Checkpoint, "finish", fail)
        model.fit(other, 1 - y)
    assert_alike(model, untouched)


def test_searches_and_pipelines_can_be_priced(model):
    pipeline = make_pipeline(StandardScaler(), model.set_params(**ON_A_FAKE))
    with qdiff.dry_run() as scoring:
        cross_val_score(pipeline, X, y, cv=2, error_score="raise")
    with qdiff.dry_run() as searching:
        GridSearchCV(model, {"shots": [10]}, cv=2, error_score="raise").fit(X, y).predict(X)
    assert searching.jobs > scoring.jobs > 0


@pytest.mark.parametrize(
    "make",
    [
        lambda model, folder: make_pipeline(StandardScaler(), model),
        lambda model, folder: make_pipeline(StandardScaler(), model, memory=str(folder)),
        lambda model, folder: GridSearchCV(model, {"C": [1, 2]}, cv=2),
        lambda model, folder: SVC(kernel=qdiff.FidelityKernel(qdiff.ZZMap())),
    ],
    ids=["pipeline", "caching pipeline", "search", "solver on a kernel"],
)
def test_a_dry_run_undoes_the_fit_of_what_surrounds_a_model(make, tmp_path):
    whole = make(qdiff.QuantumSVC(align=None), tmp_path).fit(X, y)
    before = outputs(whole)
    with qdiff.dry_run():
        assert not np.array_equal(outputs(whole.fit(2 * X + 1, 1 - y)), before)
    assert np.array_equal(outputs(whole), before)


def test_a_dry_run_keeps_no_model_alive(model):
    with qdiff.dry_run():
        reference = weakref.ref(clone(model).fit(X, y))
        gc.collect()
        assert reference() is None


def test_a_dry_run_neither_reads_writes_nor_deletes_a_checkpoint(model, tmp_path, monkeypatch):
    monkeypatch.setattr(_checkpoint, "_SECONDS_BETWEEN_WRITES", 0)
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "finish", lambda checkpoint: None)
        clone(model.set_params(checkpoint_dir=tmp_path)).fit(X, y)
    (path,) = tmp_path.iterdir()
    path.write_bytes(b"not to be read")
    with qdiff.dry_run():
        model.fit(X, y)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"not to be read"]


@pytest.mark.parametrize("model", [qdiff.QuantumRegressor(1, 1), qdiff.QuantumSVC(qdiff.ZZMap())])
def test_an_unseeded_fit_that_starts_again_finds_its_jobs_in_the_journal(model, tmp_path):
    model = clone(model).set_params(**ON_A_FAKE, max_iter=2)
    journals = []
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt), qdiff.ibm_options(job_dir=tmp_path):
            model.fit(X[:4], y[:4])
            raise KeyboardInterrupt
        journals.append(sorted(tmp_path.rglob("*")))
    assert journals[0] == journals[1]


def test_a_dry_run_leaves_other_estimators_their_fits():
    scaler = StandardScaler()
    with qdiff.dry_run():
        scaler.fit(X)
    assert np.allclose(scaler.mean_, X.mean(axis=0))
