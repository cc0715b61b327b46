"""Sessions, which are billed by the clock, and Batches, which are billed by their jobs."""

from contextlib import suppress

import numpy as np
import pytest
from qiskit_ibm_runtime import Batch, Session

from qdiff.devices.ibm import BudgetError, ibm_options
from qdiff.noise import find_backend
from tests.devices.ibm.cloud import PAID
from tests.devices.ibm.test_jobs import ANGLES, VALUES
from tests.marks import slow


@pytest.fixture
def paid(cloud):
    with ibm_options(instance="lab"):
        yield find_backend("ibm_mock", instance="lab")


def sessions_of(cloud):
    return [job["session_id"] for job in cloud.jobs]


def test_the_free_plan_has_batches(cloud, rotation, small_jobs):
    with ibm_options(batch=True):
        assert np.allclose(rotation()(ANGLES), VALUES)
        rotation()(0.0)
    (batch,) = cloud.sessions
    assert (batch["mode"], batch["state"]) == ("batch", "closed")
    assert sessions_of(cloud) == ["session-0"] * 5


@pytest.mark.parametrize("instance", ["open", "lab"], ids=["the Session", "its first job"])
def test_a_refused_session_falls_back_to_single_jobs(cloud, rotation, instance):
    circuit = rotation(session=True, instance=instance)
    cloud.faults = [("POST /jobs", 403)] * (instance == "lab")
    with pytest.warns(UserWarning, match="refused the Session") as caught:
        assert np.allclose([circuit(ANGLES), circuit(ANGLES)], VALUES)
    assert sum("Session" in str(warning.message) for warning in caught) == 1
    assert sessions_of(cloud) == [None, None]
    assert not any(session["accepting_jobs"] for session in cloud.sessions)


def test_a_session_ends_with_its_block_or_device(cloud, paid, rotation):
    with ibm_options(session=True, budget=30):
        rotation()(0.0), rotation()(0.0)
    circuit = rotation(session=True)
    with circuit.device:
        circuit(0.0)
    assert sessions_of(cloud) == ["session-0"] * 2 + ["session-1"]
    assert [session["state"] for session in cloud.sessions] == ["closed"] * 2


@pytest.mark.parametrize("idle", [slow(0), 4, slow(1000)])
@pytest.mark.parametrize(
    "other", [{}, {"session": True}, {"backend": "ibm_spare", "session": True}], ids=str
)
def test_sessions_share_the_budget_with_their_idle_time(cloud, paid, rotation, idle, other):
    circuits = rotation(session=True), rotation(**other)
    with ibm_options(budget=40), pytest.raises(BudgetError):
        while True:
            for circuit in circuits:
                circuit(0.0)
                cloud.sleep(idle)
    assert 30 < cloud.bill <= 40 and all(job["fate"] == "done" for job in cloud.jobs)


def test_a_job_that_runs_past_its_sessions_end_is_within_the_budget(cloud, paid, rotation):
    circuit = rotation(session=True, budget=40)
    circuit(0.0)
    cloud.sleep(cloud.sessions[0]["max_ttl"] - cloud.sessions[0]["elapsed_time"] - 1)
    cloud.slowness = 100
    with suppress(OSError):
        circuit(0.0)
    assert sessions_of(cloud) == ["session-0"] * 2 and cloud.bill == 39


def test_a_session_that_ibm_has_closed_is_opened_again(cloud, paid, rotation):
    circuit = rotation(session=True, budget=100)
    circuit(0.0)
    with cloud.state() as state:
        state.sessions[0]["closed"] = state.now
    assert circuit(0.0) == 1 and sessions_of(cloud) == ["session-0", "session-1"]


@pytest.mark.filterwarnings("ignore:Job")
def test_jobs_that_outlast_a_users_session_go_singly(cloud, paid, rotation, small_jobs):
    with pytest.warns(UserWarning, match="refused the Session"):
        assert np.allclose(rotation(session=Session(paid, max_time=5))(ANGLES), VALUES)
    assert [job["fate"] for job in cloud.jobs] == ["done"] * 2 + ["expired"] * 2 + ["done"] * 2


def test_jobs_that_outlast_a_users_session_stay_on_its_instance(cloud, rotation, small_jobs):
    # Left to itself, the client would take this other paid instance.
    cloud.instances.insert(0, cloud.instances[0] | {"crn": PAID + "other", "name": "other"})
    cloud.instances.pop()
    session = Session(find_backend("ibm_mock", instance="lab"), max_time=5)
    with pytest.warns(match="is sent again"), pytest.warns(match="refused the Session"):
        rotation(session=session)(ANGLES)
    assert {job["crn"] for job in cloud.jobs} == {PAID}


def test_a_users_session_stays_open_and_its_idle_time_counts(cloud, paid, rotation):
    with ibm_options(session=Session(paid), budget=20):
        rotation()(0.0)
        cloud.sleep(20)
        with pytest.raises(BudgetError):
            rotation()(0.0)
    assert sessions_of(cloud) == ["session-0"] and cloud.sessions[0]["accepting_jobs"]


def test_the_batch_of_a_with_block_is_used(cloud, paid, rotation):
    with Batch(paid):
        rotation()(0.0)
    assert sessions_of(cloud) == ["session-0"]


@pytest.mark.parametrize("kind", [Batch, Session])
def test_a_session_on_another_processor_is_refused(cloud, paid, rotation, kind):
    circuit = rotation("ibm_spare", **{kind.__name__.lower(): kind(paid)})
    with pytest.raises(ValueError, match="belongs to ibm_mock, and the device is on ibm_spare"):
        circuit(0.0)
    assert not cloud.jobs
