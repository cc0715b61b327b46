import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pennylane as qml
import pytest
import torch
from joblib import parallel_config
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from qdiff import QuantumClassifier, QuantumRegressor
from qdiff.variational import _fitted

BRIEF = {"n_qubits": 3, "n_layers": 1, "max_iter": 15, "learning_rate": 0.1}


@parametrize_with_checks([QuantumRegressor(**BRIEF), QuantumClassifier(**BRIEF)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@parametrize_with_checks([QuantumRegressor(), QuantumClassifier()])
def test_scikit_learn_checks_with_default_settings(estimator, check):
    check(estimator)


@pytest.mark.parametrize("shape", [(6,), (6, 1), (6, 2)])
def test_predictions_are_shaped_as_the_targets(quick, shape):
    rng = np.random.default_rng(0)
    model = QuantumRegressor(**quick).fit(rng.normal(size=(6, 2)), rng.normal(size=shape))
    assert model.predict(np.zeros((5, 2))).shape == (5, *shape[1:])


def test_the_qnode_is_the_model(table, quick):
    X, y = table
    model = QuantumRegressor(**quick).fit(X, y)
    assert isinstance(model.qnode_, qml.QNode)
    assert model.qnode_.diff_method == "parameter-shift"
    values = np.column_stack(model.qnode_(model.angles(X)))
    outputs = values @ model.readout_coef_ + model.readout_intercept_
    np.testing.assert_allclose(model.predict(X), (outputs * model.y_scale_ + model.y_mean_)[:, 0])
    assert "RY" in qml.draw(
        model.qnode_.update(device=qml.device("default.qubit")), level="device"
    )(model.angles(X)[0])


def test_without_a_readout_the_prediction_is_the_expectation(table, quick):
    X, y = table
    model = QuantumRegressor(**quick, readout=False, standardize=False).fit(X, np.tanh(y))
    np.testing.assert_allclose(model.predict(X), model.layer_(torch.tensor(X)).detach()[:, 0])


def test_the_units_of_features_and_targets_do_not_matter(table, quick):
    X, y = table
    X = np.column_stack([X, np.full(len(X), 0.1)])
    plain = QuantumRegressor(**quick).fit(X, y).predict(X)
    other = QuantumRegressor(**quick).fit(1e6 * X + 3, 1e-6 * y).predict(1e6 * X + 3)
    np.testing.assert_allclose(1e6 * other, plain, atol=1e-7)


def test_labels_may_be_coded_in_any_way(table, quick):
    X, y = table
    codes = np.digitize(y, [-0.5, 0.5])
    names = np.array(["high", "low", "middle"])
    by_code, by_name = (QuantumClassifier(**quick).fit(X, c) for c in (codes, names[codes]))
    assert np.array_equal(names[by_code.predict(X)], by_name.predict(X))
    assert np.array_equal(by_code.predict_proba(X), by_name.predict_proba(X))


@pytest.mark.parametrize(
    "backend", ["lightning.qubit", "default.qubit", qml.device("default.mixed")]
)
def test_every_backend_trains_the_same_model(table, quick, backend):
    X, y = table[0][:3], table[1][:3]
    ours = QuantumRegressor(**quick | {"max_iter": 2}).fit(X, y)
    theirs = clone(ours).set_params(backend=backend).fit(X, y)
    np.testing.assert_allclose(theirs.predict(X), ours.predict(X), atol=1e-7)


def test_a_trained_model_moves_to_another_backend_with_shots(table, quick):
    X, y = table
    model = QuantumRegressor(**quick, diff_method="adjoint").fit(X, y)
    exact = model.predict(X)
    device = qml.device("default.qubit", seed=0)
    with qml.Tracker(device) as tracker:
        sampled = model.set_params(backend=device, shots=10_000).predict(X)
    assert tracker.totals["shots"] == 10_000 * len(X)
    assert 0 < np.abs(sampled - exact).max() < 0.05


@pytest.mark.parametrize("backend", ["auto", "lightning.qubit"])
def test_one_seed_gives_one_result_with_shots(table, quick, backend):
    X, y = table[0][:3], table[1][:3]
    model = QuantumRegressor(**quick | {"max_iter": 2}, shots=50, backend=backend).fit(X, y)
    first = model.predict(X)
    assert np.array_equal(model.predict(X), first)
    assert np.array_equal(clone(model).fit(X, y).predict(X), first)
    assert not np.array_equal(clone(model).set_params(random_state=1).fit(X, y).predict(X), first)


def test_a_new_seed_gives_a_fitted_model_new_shots(table, quick):
    model = QuantumRegressor(**quick, shots=50).fit(*table)
    first, other, again = (model.set_params(random_state=k).predict(table[0]) for k in (0, 1, 0))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_tracker_counts_every_shard(table, quick, monkeypatch):
    monkeypatch.setattr(_fitted, "_SHARD_ROWS", 20)
    model = QuantumRegressor(**quick, shots=10).fit(*table)
    with qml.Tracker(model.qnode_.device) as tracker:
        model.predict(table[0])
    assert tracker.totals["shots"] == 10 * 60


def test_a_feature_that_never_varied_has_no_effect_and_such_a_target_is_exact(table, quick):
    X, y = table
    model = QuantumRegressor(**quick).fit(np.c_[X, [0.1] * 60], np.c_[y, [1e-7] * 60])
    usual, later = (model.predict(np.c_[X, [value] * 60]) for value in (0.1, 2000))
    assert np.array_equal(usual, later)
    assert (usual[:, 1] == 1e-7).all()


@pytest.mark.parametrize("shots", [None, 100])
def test_predictions_do_not_depend_on_the_workers(table, quick, shots, monkeypatch):
    monkeypatch.setattr(_fitted, "_SHARD_ROWS", 20)
    X, y = table
    model = QuantumRegressor(**quick, shots=shots).fit(X, y)
    X = np.tile(X[:20], (3, 1))
    serial = model.predict(X)
    with parallel_config(backend="threading"):
        assert np.array_equal(model.set_params(n_jobs=2).predict(X), serial)
    assert np.array_equal(serial[:20], serial[20:40]) == (shots is None)


def test_fits_in_threads_equal_serial_fits(table, quick):
    def predictions(layers):
        return QuantumRegressor(**quick | {"n_layers": layers}).fit(*table).predict(table[0])

    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(predictions, range(5, 13)))
    assert np.array_equal(threaded, [predictions(layers) for layers in range(5, 13)])


@pytest.mark.slow
def test_work_in_other_processes_equals_serial_work(table, quick):
    X, y = table
    pipeline = make_pipeline(MinMaxScaler(), QuantumRegressor(**quick, shots=100))
    grid = {"quantumregressor__n_layers": [1, 3]}
    serial, spread = (GridSearchCV(pipeline, grid, cv=2, n_jobs=n).fit(X, y) for n in (1, 2))
    assert np.array_equal(*(search.cv_results_["mean_test_score"] for search in (serial, spread)))
    assert pipeline[-1].n_layers == 2
    assert not hasattr(pipeline[-1], "qnode_")
    model, many = spread.best_estimator_[-1], np.tile(X, (600, 1))
    assert np.array_equal(model.predict(many), model.set_params(n_jobs=2).predict(many))


@pytest.mark.parametrize("random_state", [None, 0])
def test_global_state_is_left_alone(table, quick, random_state):
    def snapshot():
        legacy = np.random.get_state()  # noqa: NPY002
        torch_state = torch.get_rng_state().tolist()
        return (
            legacy[1].tolist(),
            legacy[2],
            torch_state,
            torch.get_default_dtype(),
            torch.get_num_threads(),
        )

    before = snapshot()
    QuantumRegressor(**quick | {"random_state": random_state}, shots=10).fit(*table).predict(
        table[0]
    )
    assert snapshot() == before


@pytest.mark.slow
def test_memory_is_flat_over_many_fits(quick):
    X = np.random.default_rng(0).normal(size=(200, 500))
    model, held = QuantumRegressor(**quick | {"max_iter": 1}), []
    tracemalloc.start()
    try:
        for fits in 5, 20:
            for _ in range(fits):
                model.fit(X, X[:, 0])
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert held[1] - held[0] < X.nbytes / 4


def test_a_failed_fit_leaves_the_model_as_it_was(table, quick):
    X, y = pd.DataFrame(table[0], columns=list("abc")), table[1]
    model = QuantumRegressor(**quick).fit(X, y)
    before = model.predict(X)
    with pytest.raises(ValueError, match="learning_rate"):
        model.set_params(learning_rate=-1).fit(X[["a", "b"]], 2 * y)
    assert np.array_equal(model.predict(X), before)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("kind", [QuantumRegressor, QuantumClassifier])
def test_a_gpu_trains_the_same_model(table, quick, kind):
    X, y = table[0], np.sign(table[1])
    cpu, gpu = (kind(**quick, torch_device=name).fit(X, y) for name in ("cpu", "cuda"))
    np.testing.assert_allclose(gpu.loss_curve_, cpu.loss_curve_, atol=1e-7)
    np.testing.assert_allclose(gpu.predict(X), cpu.predict(X), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"backend": "nowhere"}, ValueError, "Unknown backend 'nowhere'"),
        ({"n_qubits": 60, "n_layers": 20}, MemoryError, "too wide for a state"),
        ({"n_qubits": 60, "backend": "qdiff.batch"}, MemoryError, "60 qubits"),
        ({"n_qubits": 60, "backend": "lightning.qubit"}, MemoryError, "60 qubits"),
        ({"n_qubits": "many"}, ValueError, "n_qubits"),
        ({"shots": 10**12}, ValueError, "shots"),
        ({"max_iter": 0}, ValueError, "max_iter"),
        ({"batch_size": 0.5}, ValueError, "batch_size"),
        ({"betas": 0.9}, ValueError, "betas"),
        ({"early_stopping": "no"}, ValueError, "early_stopping"),
        ({"torch_device": "abacus"}, ValueError, "torch_device"),
        ({"random_state": -1}, ValueError, "random_state"),
    ],
)
def test_bad_settings_are_refused(table, options, error, words):
    with pytest.raises(error, match=words):
        QuantumRegressor(**options).fit(*table)


def test_bad_data_are_refused(table, quick):
    X, y = table
    model = QuantumRegressor(**quick).fit(X, y)
    with pytest.raises(ValueError, match="2 features, but QuantumRegressor is expecting 3"):
        model.predict(X[:, :2])
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X, np.where(y > 0, y, np.nan))
    with pytest.raises(ValueError, match="too large to standardise"):
        model.fit(1e305 * X, y)
    with pytest.raises(ValueError, match="only one class"):
        QuantumClassifier().fit(X, np.ones(len(X)))
