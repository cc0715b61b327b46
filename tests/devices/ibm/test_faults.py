"""Under faults, no result is lost, no job is paid twice, and the bill stays within the budget."""

import json
import signal
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from requests import ConnectionError as Dropped

from qdiff.devices.ibm import JobError, ibm_options
from tests.devices.ibm.cloud import ENDINGS
from tests.devices.ibm.test_jobs import ANGLES, VALUES

POST, STATE, RESULTS = "POST /jobs", r"GET /jobs/[^/]+", "GET .*/results"
PASSING = {
    "rate limit": [(POST, 429)] * 3,
    "error before the job is taken": [(POST, 500), (POST, 503)],
    "gateway's error after it is taken": [(POST, [502])],
    "request dropped": [(POST, Dropped())],
    "reply dropped": [(POST, [Dropped()]), ("GET /jobs", Dropped())],
    "dropped before the POST": [("GET .*/status", Dropped()), ("GET .*/usage", 429)],
    "listing": [("GET .*/configuration", 429), ("GET .*/properties", Dropped())],
    "while waiting": [(STATE, Dropped()), (STATE, 429), *[(STATE, 502)] * 8],
    "empty result": [(RESULTS, 204), (RESULTS, Dropped()), (RESULTS, 204)],
    "no bill": [("GET .*/metrics", 404)],
}


@pytest.mark.parametrize("faults", PASSING.values(), ids=PASSING)
def test_a_passing_fault_costs_nothing(cloud, rotation, faults):
    cloud.faults = list(faults)
    assert np.allclose(rotation(budget=3)(ANGLES), VALUES)
    assert len(cloud.jobs) == 1 and not cloud.faults


def test_more_than_five_jobs_a_minute_wait_their_turn(cloud, rotation, small_jobs):
    assert np.allclose(rotation()(np.tile(ANGLES, 2)), np.tile(VALUES, 2))
    assert len(cloud.jobs) == 7 < cloud.requests.count(POST)


@pytest.mark.filterwarnings("ignore:Job", "ignore:IBM refused")
@pytest.mark.parametrize("mode", [{}, {"batch": True}, {"session": True}], ids=str)
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(k, marks=pytest.mark.slow) for k in range(1, 10))]
)
def test_random_faults_everywhere(cloud, rotation, small_jobs, crash, mode, seed):
    rng = np.random.default_rng(seed)
    faults = [429, 500, 503, [504], Dropped(), [Dropped()], [KeyboardInterrupt()]]

    def random_fault(line):
        if rng.random() < 0.15 and "/backends" not in line:
            return 204 if line.endswith("results") else faults[rng.integers(len(faults))]

    cloud.random_fault, cloud.wait, cloud.fates = random_fault, 7, {2: "fault"}
    values = None
    with ibm_options(budget=400, instance="lab"):
        while values is None:
            with ibm_options(**mode), suppress(KeyboardInterrupt):
                values = rotation()(ANGLES)
            crash()
    assert np.allclose(values, VALUES) and cloud.bill <= 400
    assert sum(job["billed"] > 0 for job in cloud.jobs) == 4


def test_a_request_that_arrives_after_it_was_given_up_is_cancelled(cloud, rotation, monkeypatch):
    cloud.faults, cloud.wait, serve, hidden = [(POST, [Dropped()])], 100, cloud._serve, []

    def lagging(line, *rest):
        if line == "GET /jobs" and not hidden:
            return hidden.append(line) or {"jobs": [], "count": 0}
        return serve(line, *rest)

    monkeypatch.setattr(cloud, "_serve", lagging)
    assert rotation()(0.0) == 1
    assert sorted(job["billed"] for job in cloud.jobs) == [0, 3]


def test_only_the_job_that_ibm_lost_is_sent_again(cloud, rotation, small_jobs):
    cloud.fates = {2: "fault"}
    with pytest.warns(UserWarning, match="job-002 is sent again"):
        assert np.allclose(rotation(budget=12)(ANGLES), VALUES)
    assert len(cloud.jobs) == 5 and cloud.bill == 12


@pytest.mark.parametrize(
    ("fate", "message"),
    [
        ("invalid", "is invalid.*1517"),
        ("cancelled", "was cancelled"),
        ("billed failure", "was billed 1 s"),
        ("too long", "ran out of processor time"),
    ],
)
def test_a_failure_that_the_user_caused_is_not_repeated(cloud, rotation, fate, message):
    cloud.fates = {0: fate}
    with pytest.raises(JobError, match=message):
        rotation()(ANGLES)
    assert len(cloud.jobs) == 1
    assert np.allclose(rotation(budget=100)(ANGLES), VALUES)


@pytest.mark.filterwarnings("ignore:Job")
@pytest.mark.parametrize(("code", "n_jobs"), [(1002, 1), (3211, 1), (1500, 2)])
def test_ibms_code_tells_an_invalid_job_from_an_unknown_error(
    cloud, rotation, monkeypatch, code, n_jobs
):
    monkeypatch.setitem(ENDINGS["fault"], "reason_code", code)
    cloud.fates = {0: "fault"}
    with suppress(JobError):
        rotation()(0.0)
    assert len(cloud.jobs) == n_jobs


@pytest.mark.filterwarnings("ignore:Job")
def test_retries_are_bounded_and_the_other_results_kept(cloud, rotation, small_jobs):
    cloud.fates = dict.fromkeys([2, 4, 5], "fault")
    circuit = rotation()
    with pytest.raises(JobError, match=r"no retries are left.*electronics"):
        circuit(ANGLES)
    assert len(cloud.jobs) == 6
    assert np.allclose(circuit(ANGLES), VALUES)
    assert len(cloud.jobs) == 7


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ([(STATE, Dropped())] * 12, "run again to fetch"),
        ([(RESULTS, 204)] * 11, "is done, but IBM gives no result"),
        ([(POST, [Dropped()]), *[("GET /jobs", Dropped())] * 12], "run again to fetch"),
    ],
    ids=["outage", "empty result", "outage after a lost reply"],
)
def test_a_lasting_fault_loses_nothing(cloud, rotation, finish, faults, message):
    cloud.faults = list(faults)
    with pytest.raises(JobError, match=message):
        rotation()(ANGLES)
    finish()
    assert np.allclose(rotation()(ANGLES), VALUES) and len(cloud.jobs) == 1


def test_a_refused_job_costs_nothing(cloud, rotation, small_jobs):
    circuit, cloud.faults = rotation(budget=12), [(POST, 403)]
    with pytest.raises(JobError, match=r"did not accept.*Refused by"):
        circuit(ANGLES)
    assert np.allclose(circuit(ANGLES), VALUES) and circuit.device.spent.jobs == 4


def test_the_id_is_on_disk_before_waiting(cloud, rotation):
    cloud.faults = [(STATE, KeyboardInterrupt())]
    with pytest.raises(KeyboardInterrupt):
        rotation()(ANGLES)
    (entry,) = Path("qdiff-jobs").glob("*.json")
    assert json.loads(entry.read_text())["job_id"] == "job-000"


KILLED = """
import pennylane as qml

cloud.faults = [{fault}]

@qml.qnode(qml.device("qdiff.ibm", wires=1, backend="ibm_mock"), shots=100)
def circuit(x):
    qml.RY(x, 0)
    return qml.expval(qml.Z(0))

circuit(qml.numpy.array({angles}))
"""


@pytest.mark.parametrize(
    "fault",
    [(POST, ["killed"]), (STATE, "killed")],
    ids=["sending", "waiting"],
)
@pytest.mark.slow
def test_a_killed_process_does_not_pay_twice(cloud, script, rotation, fault):
    child = script(KILLED.format(fault=fault, angles=ANGLES.tolist()))
    assert child.returncode == -signal.SIGKILL and len(cloud.jobs) == 1
    assert np.allclose(rotation()(ANGLES), VALUES) and len(cloud.jobs) == 1
