from itertools import count

import numpy as np
import pennylane as qml
import pytest
import torch
from sklearn.base import clone

from qdiff import QuantumClassifier, QuantumRegressor
from qdiff.storage import _checkpoint
from qdiff.variational import _state, _trainable, _training
from qdiff.variational._data import Rows, hold_out
from qdiff.variational._training import Trainer
from qdiff.variational._uploading import ReuploadingCircuits

OPTIMIZERS = ["lbfgs", "spsa", "natural", "RMSprop"]


def test_steps_are_those_of_adam_on_the_documented_loss(table, quick):
    X, y = table
    plain = {"averaging": 0, "early_stopping": False, "standardize": False, "batch_size": 60}
    model = QuantumRegressor(**quick | plain | {"max_iter": 40})
    start = clone(model).set_params(threshold=1e9).fit(X, y)  # stops before its first step
    layer = start.layer_
    coef = torch.tensor(start.readout_coef_, requires_grad=True)
    intercept = torch.tensor(start.readout_intercept_, requires_grad=True)
    adam = torch.optim.Adam([*layer.parameters(), coef, intercept], 0.02, (0.9, 0.99))
    losses = []
    for step in range(1, 41):
        loss = ((layer(torch.tensor(X)) @ coef + intercept)[:, 0] - torch.tensor(y)).square().mean()
        w = layer.weight
        penalty = w.norm(dim=(0, 1)).sum() + 0.4 * w.abs().sum() + coef.square().sum() / 8
        adam.zero_grad()
        (loss + min(1, step / 30) * 0.25 / 60**0.5 * penalty).backward()
        adam.step()
        losses.append(loss.item())
    np.testing.assert_allclose(model.fit(X, y).loss_curve_, losses, rtol=1e-6)


@pytest.mark.parametrize("kind", [QuantumRegressor, QuantumClassifier])
@pytest.mark.parametrize(
    "options",
    [{}, {"shots": 100}, {"loss": "squared_error"}, *({"optimizer": name} for name in OPTIMIZERS)],
    ids=str,
)
def test_the_code_for_a_gpu_trains_alike_on_cpu_tensors(table, quick, kind, options, monkeypatch):
    X, y = table[0], np.sign(table[1])
    expected = kind(**quick | options).fit(X, y).loss_curve_

    def run_on_tensors(self, arguments, *options, run=ReuploadingCircuits.run):
        values, pullback = run(self, [arguments[0].numpy()], *options)
        return torch.tensor(values), lambda table: [*map(torch.tensor, pullback(table.numpy()))]

    def as_tensor(array, torch_device):
        # Training names its device by a torch.device, and returns to the CPU by a string.
        return np.asarray(array) if isinstance(torch_device, str) else torch.as_tensor(array)

    monkeypatch.setattr(ReuploadingCircuits, "run", run_on_tensors)
    for module in _state, _trainable, _training:
        monkeypatch.setattr(module, "on_device", as_tensor)
    np.testing.assert_allclose(kind(**quick | options).fit(X, y).loss_curve_, expected)


def test_early_stopping_keeps_the_best_epoch(quick):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 8)), rng.normal(size=60)
    model = QuantumRegressor(**quick | {"max_iter": 200}, n_iter_no_change=5, alpha=0).fit(X, y)
    assert model.n_iter_ < 200
    _, held = hold_out(Rows(X, y), 0.15, model._state.seed)
    loss = np.mean((model.predict(held.X) - held.y) ** 2) / y.var()
    assert loss == pytest.approx(min(model.validation_curve_))
    assert loss < model.validation_curve_[-1]


def test_every_class_keeps_rows_to_train_on():
    labels = np.repeat([0, 1, 2], [100, 20, 1])
    _, held = hold_out(Rows(labels[:, None], labels), 0.5, seed=0)
    assert np.bincount(held.y, minlength=3).tolist() == [50, 10, 0]


@pytest.mark.parametrize("shots", [None, 100])
def test_a_warm_start_goes_on_as_one_longer_fit_would(table, quick, shots):
    model = QuantumRegressor(**quick, early_stopping=False, shots=shots)
    whole = clone(model).set_params(max_iter=10).fit(*table)
    parts = model.set_params(warm_start=True).fit(*table).fit(*table)
    assert parts.loss_curve_ == whole.loss_curve_
    assert np.array_equal(parts.predict(table[0]), whole.predict(table[0]))


def test_warm_starts_of_one_epoch_make_progress(table, quick):
    model = QuantumRegressor(**quick | {"max_iter": 1}, batch_size=60, warm_start=True)
    for _ in range(40):
        model.fit(*table)
    assert model.loss_curve_[-1] < model.loss_curve_[0] / 2


def test_a_warm_start_refuses_another_shape_of_model(table, quick):
    X, y = table
    model = QuantumClassifier(**quick, warm_start=True).fit(X, y > 0)
    with pytest.raises(ValueError, match="new labels"):
        model.fit(X, np.arange(len(X)) % 3)
    with pytest.raises(ValueError, match="warm_start cannot change"):
        model.set_params(n_layers=3).fit(X, y > 0)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shots": 100},
        {"shots": 100, "backend": qml.device("qdiff.batch", seed=0)},
        *({"optimizer": name, "max_iter": 9} for name in OPTIMIZERS),
    ],
)
@pytest.mark.parametrize("broken_at", [4, 8])
def test_an_interrupted_fit_ends_as_an_unbroken_one(
    table, quick, options, broken_at, tmp_path, monkeypatch
):
    model = QuantumRegressor(**quick | options, checkpoint_dir=tmp_path)
    unbroken = clone(model).fit(*table)
    monkeypatch.setattr(_checkpoint, "monotonic", count(step=100).__next__)
    monkeypatch.setattr(_checkpoint, "_WORK_PER_WRITE", 0)
    calls, step = count(1), Trainer._step

    def failing_step(self, evaluation):
        if next(calls) == broken_at:
            raise KeyboardInterrupt
        return step(self, evaluation)

    monkeypatch.setattr(Trainer, "_step", failing_step)
    with pytest.raises(KeyboardInterrupt):
        clone(model).fit(*table)
    model = clone(model).fit(*table)
    assert next(calls) == unbroken.n_steps_ + 2  # only the broken step was taken twice
    assert model.loss_curve_ == unbroken.loss_curve_
    assert np.array_equal(model.predict(table[0]), unbroken.predict(table[0]))
    assert not list(tmp_path.iterdir())


def test_with_shots_a_step_is_two_batches_of_circuits_validation_included(table, quick):
    device = qml.device("qdiff.batch", seed=0)
    with qml.Tracker(device) as tracker:
        model = QuantumRegressor(**quick, backend=device, shots=100).fit(*table)
    assert len(model.validation_curve_) == 5
    assert tracker.totals["batches"] == 2 * model.n_steps_


def test_a_progress_bar_shows_only_when_asked(table, quick, capsys):
    QuantumRegressor(**quick).fit(*table)
    assert capsys.readouterr() == ("", "")
    QuantumRegressor(**quick, verbose=True).fit(*table)
    assert "5/5" in capsys.readouterr().err


def test_it_trains_inside_no_grad(table, quick):
    with torch.no_grad():
        model = QuantumRegressor(**quick).fit(*table)
    assert model.loss_curve_[-1] < model.loss_curve_[0]


@pytest.mark.parametrize(("flips", "resumes"), [(0.01, True), (0.02, False)])
def test_a_fit_resumes_only_under_the_same_noise(quick, tmp_path, monkeypatch, flips, resumes):
    def fit(p):
        device = qml.noise.insert(qml.device("default.mixed"), qml.BitFlip, p)
        options = quick | {"n_qubits": 1, "n_layers": 1, "max_iter": 1}
        QuantumRegressor(**options, backend=device, checkpoint_dir=tmp_path).fit([[0], [1]], [0, 1])

    monkeypatch.setattr(_checkpoint, "_SECONDS_BETWEEN_WRITES", 0)
    with monkeypatch.context() as patch:
        patch.setattr(_checkpoint.Checkpoint, "finish", lambda checkpoint: None)
        fit(0.01)
    fit(flips)
    assert len(list(tmp_path.iterdir())) == (0 if resumes else 1)
