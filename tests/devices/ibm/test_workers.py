"""No process escapes the dry run or the budget of the one that started it."""

import multiprocessing
import os
import subprocess
import sys
from contextlib import nullcontext, suppress

import pennylane as qml
import pytest
from joblib.externals.loky import ProcessPoolExecutor

from qdiff.devices.ibm import BudgetError, _processes, dry_run, ibm_options
from tests.devices.ibm.cloud import Cloud


def spend_all(circuit):
    with ibm_options(budget=1000), suppress(BudgetError):
        while True:
            circuit(0.0)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers_with_budgets_of_their_own_share_their_parents(cloud, rotation):
    circuit = rotation()
    with ibm_options(budget=30):
        circuit(0.0)
        fork = multiprocessing.get_context("fork")
        workers = [fork.Process(target=spend_all, args=[circuit]) for _ in range(3)]
        for step in "start", "join":
            for worker in workers:
                getattr(worker, step)()
        by_workers = len(cloud.jobs) - 1
        spend_all(circuit)
    assert [worker.exitcode for worker in workers] == [0] * 3 and by_workers >= 3
    assert cloud.bill == 30


@pytest.mark.slow
def test_a_worker_process_spends_only_under_a_block_of_its_own(
    cloud, tmp_path, pytestconfig, monkeypatch
):
    monkeypatch.syspath_prepend(pytestconfig.rootpath)

    def task(budget):
        os.chdir(tmp_path)
        Cloud(tmp_path)
        device = qml.device("qdiff.ibm", backend="ibm_mock", budget=100)
        with ibm_options(budget=budget) if budget else nullcontext():
            return qml.QNode(lambda: qml.expval(qml.Z(0)), device, shots=10)()

    with ProcessPoolExecutor(1) as worker:
        with dry_run(), pytest.raises(BudgetError, match="worker process"):
            worker.submit(task, None).result()
        with ibm_options(budget=1), pytest.raises(BudgetError, match="budget of 1 s"):
            worker.submit(task, 10).result()
        assert not cloud.jobs
        assert worker.submit(task, 10).result() == 1 and len(cloud.jobs) == 1


@pytest.mark.parametrize("engine", ["ray", "fork"])
def test_a_worker_has_no_default_budget(cloud, rotation, monkeypatch, engine):
    if engine == "ray":
        monkeypatch.setenv("RAY_RAYLET_PID", "1")  # which Ray gives to each worker that it starts
    else:
        monkeypatch.setattr(_processes, "_IMPORTED_BY", os.getppid())
    for block in nullcontext(), ibm_options(tags=["no budget"]):
        with block, pytest.raises(BudgetError, match="worker process"):
            rotation()(0.0)
    with ibm_options(budget=10):
        rotation()(0.0)
    assert len(cloud.jobs) == 1


CHILD = """
import sys
from contextlib import nullcontext
from qdiff.devices.ibm import BudgetError, _blocks, ibm_options

for line in sys.stdin:
    try:
        with ibm_options(budget=1) if "own" in line else nullcontext():
            _blocks.check_may_spend()
        print("spends", flush=True)
    except BudgetError:
        print("refuses", flush=True)
"""


@pytest.mark.slow
def test_a_program_that_was_started_sees_its_parents_blocks(pytestconfig, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CHILD], **pipes) as child:

        def answers():
            print("plain\nown", file=child.stdin, flush=True)
            return [child.stdout.readline().strip() for _ in range(2)]

        assert answers() == ["spends", "spends"]
        with dry_run():
            assert answers() == ["refuses", "refuses"]
        with ibm_options(budget=10):
            assert answers() == ["refuses", "spends"]
        assert answers() == ["spends", "spends"]
