import numpy as np
import pennylane as qml

from qdiff import QuantumRegressor
from qdiff.devices.ibm import dry_run

X = np.linspace(-1, 1, 36)[:, None]
y = np.sin(2 * X[:, 0])
SMALL = {"n_qubits": 1, "n_layers": 1, "batch_size": 36, "shots": 500, "random_state": 0}


def test_the_regressor_trains_on_a_fake_in_two_jobs_a_step():
    device = qml.device("qdiff.ibm", wires=1, backend="fake_manila", seed=0)
    model = QuantumRegressor(**SMALL, backend=device, max_iter=15, learning_rate=0.2).fit(X, y)
    assert len(model.validation_curve_) == model.n_steps_ == 15
    assert device.spent.jobs == 2 * model.n_steps_
    assert model.score(X, y) > 0.8


def test_a_model_from_the_simulator_predicts_on_a_fake_in_one_job():
    model = QuantumRegressor(n_qubits=4, max_iter=30, random_state=0).fit(X, y)
    model.set_params(backend="fake_manila", shots=2000)
    assert model.score(X, y) > 0.8
    assert model.qnode_.device.spent.jobs == 1


def test_a_dry_run_counts_every_epoch():
    model = QuantumRegressor(**SMALL, backend="fake_manila", max_iter=10, n_iter_no_change=1)
    with dry_run() as cost:
        model.fit(X, y)
    assert cost.jobs == 20
