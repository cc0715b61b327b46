from functools import partial

import numpy as np
import pennylane as qml
import pytest
import torch
from sklearn.base import clone

import qdiff
from qdiff import QuantumClassifier, QuantumRegressor

PLAIN = {"averaging": 0, "early_stopping": False, "standardize": False, "batch_size": 60}


def flat(model):
    parts = [*model.layer_.parameters(), model.readout_coef_, model.readout_intercept_]
    return torch.cat([torch.as_tensor(part).detach().ravel() for part in parts])


def outputs_of(model, X):
    """The model's outputs in torch, as a function of `flat`."""
    named = dict(model.layer_.named_parameters())
    shapes = [*(p.shape for p in named.values()), model.readout_coef_.shape, (-1,)]
    sizes = [
        *(p.numel() for p in named.values()),
        model.readout_coef_.size,
        len(model.readout_intercept_),
    ]

    def outputs(weights):
        *own, coef, intercept = map(torch.reshape, weights.split(sizes), shapes)
        values = torch.func.functional_call(
            model.layer_, dict(zip(named, own, strict=True)), torch.tensor(X)
        )
        return values @ coef + intercept

    return outputs


@pytest.mark.parametrize(
    "optimizer",
    ["adam", "L-BFGS", "spsa", "natural_gradient", "RMSprop", torch.optim.LBFGS],
    ids=str,
)
def test_each_optimiser_learns(table, optimizer):
    options = {"max_iter": 10, "learning_rate": 0.5, "batch_size": 60}
    options = options if optimizer is torch.optim.LBFGS else {"max_iter": 150}
    model = QuantumRegressor(3, 2, "adjoint", optimizer=optimizer, random_state=0, **options)
    assert model.fit(*table).score(*table) > 0.9


@pytest.mark.parametrize("n_rows", [4, 60])
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_a_natural_step_solves_the_damped_fisher_system(table, quick, n_rows, n_classes):
    X = table[0][:n_rows]
    y = np.arange(n_rows) % n_classes if n_classes else table[1][:n_rows]
    kind = QuantumClassifier if n_classes else QuantumRegressor
    model = kind(**quick | PLAIN | {"max_iter": 1}, optimizer="natural", alpha=0)
    start = clone(model).set_params(threshold=1e9).fit(X, y)
    outputs, weights = outputs_of(start, X), flat(start)

    def loss(values):
        if n_classes:
            return torch.nn.functional.cross_entropy(values, torch.tensor(y))
        return (values[:, 0] - torch.tensor(y)).square().mean()

    # For these losses, the Fisher information is the Gauss-Newton matrix.
    values = outputs(weights).detach()
    jacobian = torch.autograd.functional.jacobian(outputs, weights).flatten(0, 1)
    hessian = torch.func.hessian(loss)(values).reshape(len(jacobian), -1)
    fisher = jacobian.T @ hessian @ jacobian + 0.1 * torch.eye(len(weights), dtype=float)
    step = torch.linalg.solve(fisher, jacobian.T @ torch.func.grad(loss)(values).ravel())
    np.testing.assert_allclose(flat(model.fit(X, y)), weights - 0.2 * step, atol=1e-9)


def test_lbfgs_ends_at_a_minimum_of_the_documented_loss(table, quick):
    X, y = table
    model = QuantumRegressor(**quick | PLAIN | {"max_iter": 3000}, optimizer="lbfgs", alpha=2)
    weights = flat(model.set_params(n_layers=1, diff_method="adjoint").fit(X, y)).requires_grad_()
    error = (outputs_of(model, X)(weights)[:, 0] - torch.tensor(y)).square().mean()
    penalty = weights[:6].square().sum() + weights[-3:-1].square().sum() / 200
    assert torch.autograd.grad(error + 2 / 60 * penalty, weights)[0].abs().max() < 1e-6
    assert model.n_iter_ < 3000


@pytest.mark.parametrize(
    "optimizer",
    [
        partial(torch.optim.Adam, betas=(0.9, 0.99)),
        lambda p: torch.optim.Adam(p, 0.02, (0.9, 0.99)),
    ],
    ids=["partial", "function"],
)
def test_torchs_adam_takes_the_steps_of_ours(table, quick, optimizer):
    ours, theirs = (QuantumRegressor(**quick, optimizer=o).fit(*table) for o in ("adam", optimizer))
    np.testing.assert_allclose(theirs.loss_curve_, ours.loss_curve_, rtol=1e-6)


def test_a_fixed_readout_escapes_weight_decay(table, quick):
    model = QuantumRegressor(**quick, optimizer="AdamW", readout=False).fit(*table)
    assert model.readout_coef_.tolist() == [[1], [0]]


def test_spsa_runs_three_circuits_a_row_in_two_jobs(table, quick):
    device = qml.device("qdiff.batch", seed=0)
    with qml.Tracker(device) as tracker:
        model = QuantumRegressor(**quick | PLAIN, optimizer="spsa", backend=device, shots=10)
        model.fit(*table)
    assert tracker.totals["shots"] == 5 * 60 * 3 * 10
    assert tracker.totals["batches"] == 5 * 2


@pytest.mark.parametrize("optimizer", ["lbfgs", torch.optim.RMSprop], ids=str)
def test_a_file_needs_neither_the_callback_nor_torchs_class(table, quick, optimizer, tmp_path):
    model = QuantumRegressor(**quick | PLAIN, optimizer=optimizer, callback=lambda model: None)
    qdiff.save(model.fit(*table), tmp_path / "model")
    again = qdiff.load(tmp_path / "model").set_params(warm_start=True).fit(*table)
    assert again.loss_curve_ == model.set_params(max_iter=10).fit(*table).loss_curve_


@pytest.mark.parametrize("n_qubits", [2, "auto"])
def test_a_callback_sees_each_epoch_and_can_stop(table, n_qubits):
    seen = {}

    def callback(model):
        seen[model.n_iter_] = model.score(*table)
        return np.float64(model.n_iter_) == 7

    model = QuantumRegressor(n_qubits, max_iter=20, callback=callback, random_state=0).fit(*table)
    assert list(seen) == [1, 2, 3, 4, 5, 6, 7]
    assert seen[1] < seen[7] == model.score(*table)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"optimizer": "newton"}, "optimizer must be one of"),
        ({"optimizer": "lbfgs", "shots": 10}, "shots would blur"),
        ({"optimizer": lambda parameters: None}, "must return a torch optimiser"),
        ({"callback": "print"}, "callback must be a function"),
    ],
)
def test_bad_settings_are_refused(table, quick, options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        QuantumRegressor(**quick | options).fit(*table)
