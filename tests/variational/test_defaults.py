"""What "auto" finds out from the data."""

from copy import deepcopy
from itertools import count

import numpy as np
import pennylane as qml
import pytest
from sklearn.base import clone
from sklearn.datasets import make_hastie_10_2

from qdiff import QuantumClassifier, QuantumRegressor
from qdiff._scaling import tail_knots, tame
from qdiff.storage import _checkpoint
from qdiff.variational import _uploading
from qdiff.variational._training import Trainer


@pytest.mark.slow
def test_curvature_in_many_directions_gets_a_wide_circuit():
    X, y = make_hastie_10_2(2500, random_state=3)
    model = QuantumClassifier(diff_method="adjoint", random_state=0).fit(X[:1500], y[:1500])
    assert model.n_qubits_ == model.design_["n_qubits"] == 20
    assert model.score(X[1500:], y[1500:]) >= 0.92


@pytest.mark.parametrize("scale", [1, 1e6])
def test_a_target_that_four_qubits_fit_stays_ready_for_a_small_processor(scale):
    X = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    y = scale * np.sin(2 * X[:, 0]) * X[:, 1]
    model = QuantumRegressor(random_state=0).fit(X, y)
    assert model.n_qubits_ == 4
    assert model.score(X, y) > 0.99


def test_a_quick_oscillation_is_found():
    X = np.random.default_rng(0).uniform(-1, 1, (300, 1))
    y = np.sin(25 * X[:, 0])
    assert QuantumRegressor(random_state=0).fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.95


@pytest.mark.parametrize(
    "options",
    [
        {"shots": 100},
        {"backend": "qdiff.batch"},
        {"backend": "qdiff.pauli"},
        {"early_stopping": False},
    ],
    ids=str,
)
def test_only_exact_simulation_tries_other_designs(table, options, monkeypatch):
    monkeypatch.setattr(QuantumRegressor, "_search", None)
    assert QuantumRegressor(max_iter=1, **options).fit(*table).n_qubits_ == 4


@pytest.fixture(scope="module")
def widened():
    X = np.random.default_rng(0).normal(size=(60, 20))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("qdiff.variational._base.choose", lambda trials, weight: 1)
        return QuantumRegressor(max_iter=2, tame_tails=False, random_state=0).fit(X, X[:, 0]), X


@pytest.mark.parametrize(
    ("backend", "shots", "error"),
    [
        ("fake_manila", 100, ValueError),
        ("default.qubit", None, MemoryError),
        ("lightning.qubit", None, MemoryError),
        ("qdiff.batch", 100, MemoryError),
        (qml.device("default.mixed"), None, MemoryError),
        (qml.device("default.qubit", wires=4), None, ValueError),
    ],
    ids=["manila", "default", "lightning", "batch", "device", "device of 4 wires"],
)
def test_a_backend_too_small_for_the_chosen_width_names_the_mend(widened, backend, shots, error):
    model, X = deepcopy(widened)
    model.set_params(backend=backend, shots=shots, warm_start=True)
    with pytest.raises(error, match=r"chose 40 qubits.*n_qubits=4"):
        model.predict(X)
    with pytest.raises(error, match=r"chose 40 qubits.*n_qubits=4"):
        model.fit(X, X[:, 0])


def test_other_errors_do_not_blame_the_width(widened):
    model, X = deepcopy(widened)
    with pytest.raises(ValueError, match=r"^Unknown backend"):
        model.set_params(backend="nowhere").predict(X)


def test_another_simulator_gets_only_the_rows_that_fit(table, quick, monkeypatch):
    X, y = table
    model = QuantumRegressor(**quick).fit(X, y)
    expected = model.predict(X[:7])
    monkeypatch.setattr(_uploading, "_MOST_AMPLITUDES", 3 * 2**model.n_qubits_)
    with qml.Tracker(model.set_params(backend="default.qubit").qnode_.device) as tracker:
        np.testing.assert_allclose(model.predict(X[:7]), expected)
    assert tracker.history["executions"] == [3, 3, 1]


def test_a_given_setting_holds_in_every_design(table, monkeypatch):
    tried, attempt = [], QuantumRegressor._try

    def noted(self, *arguments):
        tried.append(self.design_)
        return attempt(self, *arguments)

    monkeypatch.setattr(QuantumRegressor, "_try", noted)
    QuantumRegressor(n_layers=1, alpha=0.5, max_iter=2).fit(*table)
    assert len(tried) == 4
    assert {(design["n_layers"], design["alpha"]) for design in tried} == {(1, 0.5)}


def test_scoring_many_epochs_at_once_changes_neither_weights_nor_curve(table, monkeypatch):
    monkeypatch.setattr("qdiff.variational._base.choose", lambda trials, weight: 2)
    model = QuantumRegressor(max_iter=8, random_state=0)
    at_once, start = clone(model).fit(*table), Trainer.__init__

    def epoch_by_epoch(self, *arguments):
        start(self, *arguments)
        self._defers_scores = False

    monkeypatch.setattr(Trainer, "__init__", epoch_by_epoch)
    assert np.array_equal(model.fit(*table).predict(table[0]), at_once.predict(table[0]))
    assert len(at_once.validation_curve_) == 8
    np.testing.assert_allclose(at_once.validation_curve_, model.validation_curve_)


def test_only_heavy_tails_are_tamed():
    z = np.random.default_rng(0).normal(size=2000)
    X = np.column_stack([z, np.exp(2 * z), z > 2, np.tanh(z), np.where(z > 1, np.exp(5 * z), 0)])
    tamed = tame(X, knots := tail_knots(X))
    assert list(knots) == [1, 4]
    assert np.abs(tamed[:, 1] - z).mean() < 0.1


def test_heavy_tailed_features_are_learnt_as_their_logarithms_are():
    Z = np.random.default_rng(0).normal(size=(700, 3))
    y = Z[:, 0] + Z[:, 1] * Z[:, 2] > 0
    model = QuantumClassifier(4, 3, "adjoint", max_iter=100, random_state=0)
    raw, logged = (model.fit(X[:400], y[:400]).score(X[400:], y[400:]) for X in (np.exp(3 * Z), Z))
    assert raw > logged - 0.03


@pytest.mark.parametrize("distance", [2, 10, 1e6])
def test_far_rows_keep_the_sign_of_the_trend(distance):
    rng = np.random.default_rng(0)
    X, far = rng.uniform(-1, 1, (200, 2)), rng.uniform(-1, 1, (100, 2))
    far[:, 0] = np.sign(far[:, 0]) * distance * (1 + np.abs(far[:, 0]))
    model = QuantumRegressor(max_iter=40, random_state=0).fit(X, X[:, 0] + X[:, 1] / 4)
    assert np.array_equal(np.sign(model.predict(far)), np.sign(far[:, 0]))


def test_a_warm_start_widens_the_range(table, quick):
    X, y = table
    model = QuantumRegressor(**quick, warm_start=True).fit(X, y).fit(3 * X, y)
    np.testing.assert_allclose(model.inputs(3 * X), (3 * X - model.x_mean_) / model.x_scale_)


@pytest.mark.parametrize("broken_at", [3, 14, 25, 27])
def test_an_interrupted_search_ends_as_an_unbroken_one(table, broken_at, tmp_path, monkeypatch):
    X, y = np.exp(2 * table[0]), table[1]
    model = QuantumRegressor(max_iter=4, random_state=0, checkpoint_dir=tmp_path)
    calls, step = count(1), Trainer._step
    breaks = []

    def failing_step(self, evaluation):
        if next(calls) in breaks:
            raise KeyboardInterrupt
        return step(self, evaluation)

    monkeypatch.setattr(Trainer, "_step", failing_step)
    unbroken, steps = clone(model).fit(X, y), next(calls)
    monkeypatch.setattr(_checkpoint, "monotonic", count(step=100).__next__)
    monkeypatch.setattr(_checkpoint, "_WORK_PER_WRITE", 0)
    breaks.append(steps + broken_at)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert np.array_equal(model.fit(X, y).predict(X), unbroken.predict(X))
    assert model.validation_curve_ == unbroken.validation_curve_
    assert next(calls) == 2 * steps + 1  # only the broken step was taken twice
