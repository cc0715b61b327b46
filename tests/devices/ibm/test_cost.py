"""Estimates, dry runs, and the budget as a cap on the stand-in's bill."""

import math
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pennylane as qml
import pytest
from joblib import Parallel, delayed
from sklearn.base import clone

from qdiff import QuantumRegressor
from qdiff.devices.ibm import BudgetError, Cost, JobError, _jobs, dry_run, ibm_options, is_dry_run
from tests.marks import slow


def test_a_dry_run_sends_nothing_and_counts_what_a_run_then_sends(cloud):
    @qml.qnode(qml.device("qdiff.ibm", backend="ibm_mock"), shots=100)
    def circuit(x):
        qml.RY(x, 0), qml.CNOT([0, 1]), qml.RX(x, 1), qml.RX(x, 0), qml.CZ([0, 1])
        return qml.expval(qml.X(0) @ qml.X(1)), qml.expval(qml.Z(1))

    with dry_run() as cost:
        assert circuit(np.ones(5))[0].shape == (5,) and is_dry_run()
    assert not (cloud.jobs or is_dry_run() or Path("qdiff-jobs").exists())
    assert cost == Cost(jobs=1, circuits=10, shots=1000, two_qubit_depth=2)
    assert cost.to_dict()["seconds"] == pytest.approx(2.256, abs=0.001)
    assert str(cost).startswith("1 job, 10 circuits, 1,000 shots, two-qubit depth 2, about 2.")
    circuit(np.ones(5))
    assert circuit.device.spent == cost


@pytest.mark.parametrize(("backend", "rep_delay"), [("ibm_fez", 250e-6), ("ibm_miami", 4e-3)])
def test_the_estimate_follows_the_processors_own_timings(cloud, rotation, backend, rep_delay):
    circuit = rotation(backend, 16_000, instance="lab", budget=1000)
    circuit(np.zeros(10))
    spent = circuit.device.spent
    assert spent.seconds_per_shot == pytest.approx(rep_delay + 2e-6, abs=0.6e-6)
    assert math.ceil(spent.seconds) == spent.billed == cloud.bill


def test_what_fits_the_default_budget_on_heron_is_refused_on_nighthawk(cloud, rotation):
    with pytest.raises(BudgetError, match=r"about 642.* s.*budget of 60 s.*ibm_options\(budget"):
        rotation("ibm_miami", 16_000, instance="lab")(np.zeros(10))
    assert not cloud.jobs


def test_ibm_is_told_to_stop_a_job_within_the_budget(cloud, rotation):
    cloud.slowness = 11
    with ibm_options(budget=20), pytest.raises(JobError, match="ran out of processor time"):
        rotation(shots=20_000)(0.0)
    assert [job["cost"] for job in cloud.jobs] == [20] and cloud.bill == 20


def test_a_job_that_was_stopped_may_take_the_whole_budget_the_next_time(cloud, rotation):
    cloud.slowness = 15
    with pytest.raises(JobError, match="ran out of processor time"):
        rotation(budget=100)(0.0)
    assert rotation(budget=100)(0.0) == 1 and [job["cost"] for job in cloud.jobs] == [22, 100]


@pytest.mark.parametrize("slowness", [slow(0.4), slow(1), 3])
@pytest.mark.parametrize("billing_delay", [0, 20])
def test_the_budget_is_corrected_by_the_bills(cloud, rotation, slowness, billing_delay):
    cloud.slowness, cloud.billing_delay = slowness, billing_delay
    circuit = rotation(shots=2000, budget=20)
    with pytest.raises(BudgetError):
        while True:
            circuit(0.0)
    assert 20 - max(3, cloud.jobs[0]["billed"]) < cloud.bill <= 20
    assert all(job["fate"] == "done" for job in cloud.jobs)


def test_threads_share_a_budget(cloud, rotation):
    def spend(circuit):
        with suppress(BudgetError):
            while True:
                circuit(0.0)

    circuits = [rotation() for _ in range(4)]
    with ibm_options(budget=30), ThreadPoolExecutor(4) as threads:
        list(threads.map(spend, circuits))
    assert 24 <= cloud.bill <= 30


def test_every_budget_around_a_job_holds(cloud, rotation):
    with ibm_options(budget=7), ibm_options(budget=100):
        circuit = rotation(budget=100)
        circuit(0.0), circuit(0.0)
        with pytest.raises(BudgetError, match="budget of 7 s"):
            circuit(0.0)


def test_the_default_budget_spans_all_devices_on_real_processors(cloud, rotation):
    with pytest.raises(BudgetError, match="budget of 60 s"):
        for _ in range(3):
            rotation(shots=110_000)(0.0)
    assert len(cloud.jobs) == 1
    with ibm_options(budget=math.inf):
        rotation(shots=110_000)(0.0)


def test_jobs_that_would_wait_for_their_quota_are_not_sent(cloud, rotation):
    cloud.quota = 4
    rotation()(0.0)
    with pytest.raises(BudgetError, match="'open' has only 1 s left"):
        rotation()(0.0)


def test_a_dry_run_ignores_the_budget_and_reaches_joblibs_tasks(cloud, rotation):
    with dry_run() as cost:
        Parallel(n_jobs=2)(delayed(rotation(shots=10**6))(x) for x in (0.1, 0.2))
    assert cost.seconds == pytest.approx(515, abs=1) and not cloud.jobs


def test_a_dry_run_counts_more_shots_than_memory_could_hold(rotation):
    with dry_run() as cost:
        rotation("fake_manila", 10**6)(np.zeros(20_000))
    assert (cost.jobs, cost.shots) == (2000, 2 * 10**10)


def test_a_dry_run_prices_a_wide_gradient_in_little_memory():
    @qml.qnode(qml.device("qdiff.ibm", backend="fake_guadalupe"), shots=4096)
    def circuit(angles):
        qml.AngleEmbedding(angles, range(16))
        return [qml.expval(qml.Z(wire)) for wire in range(16)]

    def price(n_rows):
        with dry_run() as cost:
            qml.grad(lambda x: sum(circuit(x)).sum() ** 2)(qml.numpy.ones((n_rows, 16)))
        return cost

    price(1)  # transpiles
    tracemalloc.start()
    cost, peak = price(200), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert cost.circuits == 200 * 33
    assert peak < cost.shots  # less than a byte a shot


def test_a_dry_run_leaves_the_seed_unused(rotation):
    first, second = (rotation("fake_manila", seed=0) for _ in range(2))
    with dry_run():
        first(np.ones(4))
    assert np.array_equal(first(np.ones(4)), second(np.ones(4)))


def test_no_job_of_a_call_is_sent_unless_all_fit(cloud, rotation, monkeypatch):
    monkeypatch.setattr(_jobs, "MAX_EXECUTIONS", 100)
    with pytest.raises(BudgetError, match="3 jobs"):
        rotation(budget=5)(np.ones(3))
    assert not cloud.jobs


def test_fakes_have_a_budget_only_if_given_one(rotation):
    rotation("fake_manila", 250_000)(0.0)
    with pytest.raises(BudgetError):
        rotation("fake_manila", 250_000, budget=60)(0.0)


def test_clones_of_a_model_share_their_devices_budget():
    device = qml.device("qdiff.ibm", wires=1, budget=7)
    model = QuantumRegressor(1, 1, backend=device, shots=10, max_iter=1)
    clone(model).fit([[0], [1]], [0, 1])
    with pytest.raises(BudgetError):
        clone(model).fit([[0], [1]], [0, 1])


def test_compiled_jax_code_does_not_outlast_a_block_or_fall_into_one(cloud, rotation):
    jax = pytest.importorskip("jax")
    circuit, matrix = rotation(), jax.numpy.zeros((400, 400))
    # JAX returns at once from a function whose argument is still being computed.
    slow = jax.jit(lambda m: jax.lax.fori_loop(0, 10, lambda _, a: jax.numpy.tanh(a @ a), m)[0, 0])
    compiled = jax.jit(circuit)
    before = [compiled(slow(matrix)) for _ in range(2)]
    with dry_run() as cost:
        compiled(slow(matrix))
    with ibm_options(tags=["mine"]):
        after = compiled(slow(matrix))
    assert [*before, after] == [1, 1, 1] and cost.jobs == 1
    assert ["mine" in job["tags"] for job in cloud.jobs] == [False, False, True]
