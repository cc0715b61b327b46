"""Every model and task, moved to IBM by its backend alone."""

import copy
import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pennylane as qml
import pytest
import torch
from qiskit_ibm_runtime import QiskitRuntimeService
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import qdiff
from qdiff.bayes import Node
from qdiff.devices import make_device
from qdiff.devices.ibm import BudgetError, dry_run, find_backend, ibm_options
from qdiff.diffusion.mitigation.expval import planning
from qdiff.storage import Checkpoint
from tests.cli.conftest import command, refused, run_task  # noqa: F401
from tests.devices.ibm.cloud import PAID, TOKEN
from tests.kernels.conftest import public  # noqa: F401

X = np.random.default_rng(0).uniform(-1, 1, (6, 4))
y = np.array([0, 1] * 3)


def two_nodes():
    first = Node("A", (0, 1), [0.5, 0.5])
    return qdiff.BayesianNetwork([first, Node("B", (0, 1), [[0.7, 0.3], [0.3, 0.7]], ("A",))])


@pytest.mark.slow
def test_a_kernel_on_torino_is_one_job_and_classifies(public):  # noqa: F811
    edges, rows, labels = public("graph7")
    device = qml.device("qdiff.ibm", wires=7, backend="fake_torino", seed=0)
    feature_map = qdiff.CovariantMap(edges, theta=np.pi / 2)
    model = qdiff.QuantumSVC(feature_map, align=None, backend=device, shots=1000)
    model.fit(rows[:20], labels[:20])
    assert (device.spent.jobs, device.spent.circuits) == (1, 190)
    assert model.score(rows[20:40], labels[20:40]) >= 0.95


def test_ten_rows_of_a_kernel_are_45_pairs_in_one_job():
    kernel = qdiff.FidelityKernel(qdiff.CovariantMap([(0, 1)]), backend="fake_manila", shots=100)
    with dry_run() as cost:
        kernel(np.random.default_rng(0).normal(size=(10, 4)))
    assert (cost.jobs, cost.circuits, cost.shots) == (1, 45, 4500)


def test_a_query_on_manila_is_close_and_says_what_its_interval_covers():
    inference = qdiff.QuantumInference(two_nodes(), 4000, backend="fake_manila", random_state=0)
    with dry_run() as cost:
        inference.query(["A"], evidence={"B": 1})
    assert cost.shots == 4000 and cost.two_qubit_depth > 0
    posterior = inference.query(["A"], evidence={"B": 1})
    assert posterior.probability({"A": 1}) == pytest.approx(0.7, abs=0.1)
    assert "allow for the bias" in repr(posterior)


ESTIMATORS = {
    "regressor": partial(qdiff.QuantumRegressor, 2, 1, max_iter=2, shots=10),
    "svc": partial(
        qdiff.QuantumSVC, qdiff.CovariantMap([(0, 1)]), max_iter=1, n_starts=1, shots=10
    ),
}
each_estimator = pytest.mark.parametrize("make", ESTIMATORS.values(), ids=ESTIMATORS)


def places(jobs):
    return {(job["backend"], *qubits) for job in jobs for qubits in job["qubits"]}


def move_on(cloud):
    """Another processor becomes the least busy, and the qubits in use turn poor."""
    name, qubits = cloud.jobs[0]["backend"], cloud.jobs[0]["qubits"][0]
    cloud.queues[name], cloud.recalibrated[name] = 100, qubits


@each_estimator
@pytest.mark.parametrize(
    ("seed", "is_new_process"),
    [
        pytest.param(0, True, marks=pytest.mark.slow),
        pytest.param(None, False, marks=pytest.mark.slow),
        (None, True),
    ],
)
def test_a_fit_that_the_budget_stopped_goes_on_where_it_was_without_paying_twice(
    cloud, crash, make, seed, is_new_process
):
    model = make(backend="least_busy", random_state=seed)
    with dry_run() as cost:
        model.fit(X[:4], y[:4])
    with ibm_options(budget=7), pytest.raises(BudgetError):
        model.fit(X[:4], y[:4])
    assert len(cloud.jobs) == 2
    move_on(cloud)
    if is_new_process:
        crash()
    model.fit(X[:4], y[:4])
    assert len(cloud.jobs) == cost.jobs > 2 and len(places(cloud.jobs)) == 1


def test_a_fit_that_breaks_between_jobs_is_free_on_the_same_device(cloud, monkeypatch):
    model = ESTIMATORS["regressor"](backend=qml.device("qdiff.ibm", wires=2, backend="ibm_mock"))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Checkpoint, "finish", lambda _: 1 / 0)
        model.fit(X, y)
    paid = len(cloud.jobs)
    model.fit(X, y)
    assert len(cloud.jobs) == paid > 0


@each_estimator
def test_a_model_stays_on_its_processor_and_qubits(cloud, make):
    model = make(backend="least_busy").fit(X[:4], y[:4])
    move_on(cloud)
    qdiff.save(model, "model.qdiff")
    loaded = [qdiff.load("model.qdiff", backend=name) for name in ("least_busy", "ibm_mock")]
    for each in model, pickle.loads(pickle.dumps(model)), *loaded:
        each.predict(X[4:])
    assert len(places(cloud.jobs)) == 1
    for backend in "ibm_mock", "least_busy":  # a new fit chooses anew
        model.set_params(backend=backend).fit(X[:4], y[:4])
    assert len(places(cloud.jobs)) == 3


def test_a_model_predicts_on_a_processor_what_it_does_on_the_simulator(cloud):
    model = qdiff.QuantumRegressor(3, 2, max_iter=30, random_state=0).fit(X, y)
    exact = model.predict(X)
    with ibm_options(resilience_level=1):
        assert np.allclose(model.set_params(backend="ibm_mock", shots=10).predict(X), exact)
    assert np.allclose(model.set_params(shots=16_000).predict(X), exact, atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ibm_fez", "ibm_marrakesh"])
def test_a_hundred_qubits_reach_ibm_with_no_dead_coupler_and_no_swap(cloud, name):
    feature_map = qdiff.CovariantMap.from_backend(name, n_wires=100)
    rows = np.random.default_rng(0).normal(size=(3, 200))
    qdiff.FidelityKernel(feature_map, backend=name, shots=10)(rows)
    layer = qdiff.ReuploadingLayer(1, 100, 3, edges=name, backend=name, shots=10)
    layer(torch.zeros(2, 1))
    errors = find_backend(name).target["cz"]
    for job, edges in zip(cloud.jobs, [feature_map.graph()[0], layer.edges], strict=True):
        pairs = [on for _, on in job["gates"][0] if len(on) == 2]
        assert len(pairs) == 2 * len(edges) and max(errors[on].error for on in pairs) < 1


@pytest.mark.parametrize("method", ["counts", "zne"])
@pytest.mark.filterwarnings("ignore:.* values are flagged")  # only the qubits matter here
def test_a_mitigated_model_stays_where_it_was_trained(cloud, method):
    model = ESTIMATORS["regressor"](backend="least_busy", max_iter=1).fit(X[:4], y[:4])
    move_on(cloud)
    quick = {"iterations": 2, "simulations": 512} if method == "counts" else {}
    qdiff.save(qdiff.mitigate(model, X, method=method, progress=False, **quick), "model.qdiff")
    with pytest.raises(ValueError, match="sends no job until"):
        qdiff.load("model.qdiff").predict(X)
    qdiff.load("model.qdiff", backend="ibm_mock").predict(X)
    assert len(places(cloud.jobs)) == 1


@pytest.mark.parametrize("is_new_process", [False, True])
def test_an_unseeded_mitigation_that_breaks_does_not_pay_twice(
    cloud, crash, monkeypatch, is_new_process
):
    kernel = qdiff.ProjectedKernel(qdiff.CovariantMap([(0, 1)]), backend="ibm_mock", shots=10)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(planning, "learn", lambda *_: 1 / 0)
        qdiff.mitigate(kernel, X, method="clifford")
    paid = len(cloud.jobs)
    if is_new_process:
        crash()
    qdiff.mitigate(kernel, X, method="clifford")
    assert len(cloud.jobs) == paid > 0


def test_an_unseeded_fit_of_a_mitigated_model_does_not_pay_twice(cloud, crash):
    model = ESTIMATORS["regressor"](max_iter=1).fit(X, y).set_params(backend="ibm_mock")
    qdiff.mitigate(model, X, method="readout").fit(X, y)
    paid = len(cloud.jobs)
    crash()
    qdiff.mitigate(model, X, method="readout").fit(X, y)
    assert len(cloud.jobs) == paid > 0


def test_a_solver_predicts_where_its_kernel_was_trained(cloud):
    kernel = qdiff.FidelityKernel(qdiff.CovariantMap([(0, 1)]), backend="least_busy", shots=10)
    solver = SVC(kernel=kernel).fit(X, y)
    move_on(cloud)
    solver.predict(X[:2])
    assert len(cloud.jobs) == 2 and len(places(cloud.jobs)) == 1


@each_estimator
def test_a_loaded_file_sends_no_job_until_its_backend_is_named(cloud, make):
    model = make(backend="auto").fit(X, y).set_params(backend="ibm_mock")
    qdiff.save(make_pipeline(model), "model.qdiff")
    loaded = qdiff.load("model.qdiff")
    for each in loaded, copy.deepcopy(loaded), pickle.loads(pickle.dumps(loaded)):
        with pytest.raises(ValueError, match=r"sends no job until.*backend='ibm_mock'"):
            each.predict(X)
    assert not cloud.requests
    loaded[0].set_params(backend="ibm_mock").predict(X)
    assert len(cloud.jobs) == 1


@pytest.mark.slow
def test_a_command_resumes_if_it_broke_and_else_measures_afresh(cloud, command, run_task, finish):  # noqa: F811
    settings = ("task=bayes", "backend=ibm_mock", "shots=200", "max_rounds=0", "ibm.tags=[paper]")
    cloud.faults = [("GET .*results", KeyboardInterrupt())]
    assert command(*settings).code == 130
    finish()
    assert "Resuming a broken run" in run_task(*settings).out
    finish()
    paid = len(cloud.jobs)
    assert "Resuming" not in run_task(*settings).out
    assert len(cloud.jobs) == 2 * paid and "paper" in cloud.jobs[0]["tags"]
    files = [path for folder in ("run0", "qdiff-jobs") for path in Path(folder).rglob("*.*")]
    assert not any(TOKEN.encode() in path.read_bytes() for path in files if path.is_file())


def test_no_account_is_one_line_on_the_command_line(refused):  # noqa: F811
    assert "needs an IBM account" in refused("backend=ibm_fez", "shots=10")


@pytest.mark.parametrize(
    "make",
    [
        lambda **on: qdiff.QuantumRegressor(1, 1, max_iter=1, **on).fit(X, y),
        lambda **on: qdiff.QuantumClassifier(2, 1, max_iter=1, **on).fit(X, y),
        lambda **on: qdiff.ReuploadingLayer(1, 1, 1, **on),
        lambda **on: qdiff.FidelityKernel(qdiff.ZZMap(), **on),
        lambda **on: qdiff.QuantumSVC(qdiff.CovariantMap([(0, 1)]), align=None, **on).fit(X, y),
        lambda **on: qdiff.QuantumInference(two_nodes(), **on),
    ],
    ids=["regressor", "classifier", "layer", "kernel", "svc", "inference"],
)
@pytest.mark.parametrize("as_device", [False, True], ids=["backend", "qiskit.remote"])
def test_a_pickle_keeps_a_live_backends_instance_and_not_its_token(cloud, make, as_device):
    backend = QiskitRuntimeService(instance="lab").backend("ibm_mock")
    if as_device:
        backend = qml.device("qiskit.remote", wires=4, backend=backend)
    with dry_run():
        pickled = pickle.dumps(make(backend=backend, shots=10))
    assert TOKEN.encode() not in pickled
    device = make_device(pickle.loads(pickled).backend, 1)
    qml.QNode(lambda: qml.expval(qml.Z(0)), device, shots=1)()
    assert [job["crn"] for job in cloud.jobs] == [PAID]
