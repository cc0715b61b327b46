"""Accounts, instances, quotas, and the command that shows the journal."""

import csv
import re

import numpy as np
import pytest
from qiskit_ibm_runtime import QiskitRuntimeService
from qiskit_ibm_runtime.api.rest.base import RestAdapterBase

import qdiff
from qdiff.devices.ibm import BudgetError, JobError, Quota, ibm_options, list_jobs, quotas
from tests.cli.conftest import command, refused, run_task  # noqa: F401
from tests.devices.ibm.cloud import FREE, INSTANCES, PAID, save_account
from tests.devices.ibm.test_faults import STATE
from tests.devices.ibm.test_jobs import ANGLES, VALUES


def payers(cloud):
    return [(job["backend"], job["crn"]) for job in cloud.jobs]


def test_with_no_instance_chosen_only_the_free_one_pays(cloud, rotation):
    service = QiskitRuntimeService()
    backend = service.backend("ibm_spare")
    service.backend("ibm_premium")  # which leaves the paid instance active
    for each in "least_busy", "ibm_spare", backend:
        rotation(each)(0.0)
    for each in "ibm_premium", service.least_busy():
        with pytest.raises(BudgetError, match=r"paid instance 'lab'.*instance='lab'"):
            rotation(each)(0.0)
    assert payers(cloud) == [("ibm_mock", FREE), ("ibm_spare", FREE), ("ibm_spare", FREE)]


def test_the_paid_instance_does_not_stand_in_for_a_free_one_that_is_down(cloud, rotation):
    serve = cloud._serve
    cloud._serve = lambda line, query, request: (
        {}
        if (line, request.headers["Service-CRN"]) == ("GET /backends", FREE)
        else serve(line, query, request)
    )
    with pytest.raises(BudgetError, match="paid instance"):
        rotation()(0.0)
    assert not cloud.jobs


def test_each_way_to_choose_a_paid_instance(cloud, rotation):
    rotation("least_busy", instance="lab")(0.0)
    circuit = rotation()
    with ibm_options(instance=PAID):
        circuit(0.0)
    rotation(QiskitRuntimeService().backend("ibm_mock", instance=PAID))(0.0)
    save_account(name="work", instance=PAID)
    rotation(account="work")(0.0)
    cloud.instances = INSTANCES[:1]
    rotation()(0.0)
    assert payers(cloud) == [("ibm_premium", PAID)] + [("ibm_mock", PAID)] * 4


def test_edges_and_calibrations_come_from_the_account_and_instance_of_the_block(cloud, run_task):  # noqa: F811
    save_account(name="work")
    save_account(instance=FREE)
    uses = [
        lambda: qdiff.CovariantMap.from_backend("ibm_premium", n_wires=3),
        lambda: qdiff.ReuploadingLayer(1, 3, 1, edges="ibm_premium"),
        lambda: qdiff.Noise.from_backend("ibm_premium"),
    ]
    for use in uses:
        with pytest.raises(ValueError, match="has no backend 'ibm_premium'"):
            use()
        for chosen in {"account": "work"}, {"instance": "lab"}:
            with ibm_options(**chosen), ibm_options(budget=5):
                use()
    noisy = "backend=qdiff.trajectory", "device_noise=ibm_premium"
    run_task("task=jobs", *noisy, "ibm.account=work")
    run_task("task=regression", "epochs=1", "edges=ibm_premium", "ibm.account=work")


def test_a_backends_object_cannot_be_moved_to_another_instance(cloud, rotation):
    with pytest.raises(ValueError, match="has another instance"):
        rotation(QiskitRuntimeService().backend("ibm_mock"), instance="lab")


def test_a_live_backend_needs_no_saved_account(cloud, rotation):
    backend = QiskitRuntimeService().backend("ibm_mock")
    QiskitRuntimeService.delete_account(channel="ibm_quantum_platform")
    assert rotation(backend)(0.0) == 1
    with pytest.raises(ValueError, match=r"needs an IBM account.*save_account"):
        rotation()


def test_an_account_that_ibm_turns_away(cloud, rotation):
    cloud.random_fault = lambda line: 401
    with pytest.raises(ConnectionError, match="401"):
        rotation()


@pytest.mark.parametrize("instance", [None, "open"])
def test_a_refused_api_version_names_the_upgrade(cloud, rotation, instance):
    circuit, upgrade = rotation(instance=instance), r'pip install "qiskit-ibm-runtime==0.49.\*"'
    cloud.refused_version = RestAdapterBase._HEADER_API_VERSION["IBM-API-Version"]
    with pytest.raises(JobError, match=upgrade):
        circuit(0.0)
    for backend in "ibm_fez", "least_busy":
        with pytest.raises(ConnectionError, match=upgrade):
            rotation(backend, instance=instance)


def test_billed_usage_and_remaining_quota(cloud, rotation, run_task):  # noqa: F811
    circuit = rotation()
    circuit(0.0)
    assert str(circuit.device.spent).endswith("about 2.0 s of processor time, 3.0 s billed")
    assert quotas() == [
        Quota("lab", "pay-as-you-go", False, 0, None),
        Quota("open", "open", True, 3, 597),
    ]
    assert "597" in run_task("task=jobs", "action=quota").out


def test_the_command_lists_fetches_and_cancels(cloud, rotation, small_jobs, crash, run_task):  # noqa: F811
    def states(*arguments):
        folder = run_task("task=jobs", "ibm.job_dir=paper", *arguments).folder
        with (folder / "jobs.csv").open() as file:
            return [row["state"] for row in csv.DictReader(file)]

    cloud.wait, cloud.faults = 100, [(STATE, KeyboardInterrupt())]
    with pytest.raises(KeyboardInterrupt):
        rotation(job_dir="paper")(ANGLES)
    crash()
    assert states() == ["queued"] * 4
    assert states("action=cancel", "job=job-001") == ["queued", "cancelled", "queued", "queued"]
    cloud.sleep(200)
    assert states("action=cancel", "job=all") == ["done", "cancelled", "done", "done"]
    assert states("action=fetch") == ["fetched", "cancelled", "fetched", "fetched"]
    assert [job.billed for job in list_jobs("paper")] == [3, None, 3, 3]
    assert np.allclose(rotation(job_dir="paper")(ANGLES), VALUES) and cloud.bill == 12
    cloud.requests.clear()
    assert sorted(states()) == ["failed"] + ["fetched"] * 4 and not cloud.requests


def test_the_command_with_no_journal_and_with_mistakes(run_task, refused):  # noqa: F811
    assert run_task("task=jobs").metrics == {"jobs": 0, "billed": 0}
    assert "job=all" in refused("task=jobs", "action=cancel")
    assert "has no job d2k8" in refused("task=jobs", "action=cancel", "job=d2k8")
    assert "'fetch'" in refused("task=jobs", "action=get")


def test_examples_name_only_processors_of_the_free_plan(pytestconfig):
    patterns = "README.md", "docs/**/*.md", "conf/**/*.yaml", "qdiff/**/*.py"
    paths = [path for pattern in patterns for path in pytestconfig.rootpath.glob(pattern)]
    text = "".join(path.read_text(encoding="utf-8") for path in paths)
    names = set(re.findall(r"""(?<=["'=])ibm_(?!options)[a-z]+""", text))
    assert "ibm_fez" in names and names <= {"ibm_fez", "ibm_kingston", "ibm_marrakesh"}
