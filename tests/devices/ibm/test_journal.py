"""Only a broken run resumes, and the journals of earlier versions still open."""

import json
import shutil
from pathlib import Path

import numpy as np
import pennylane as qml
import pytest

from qdiff.devices.ibm import JobError, _runs, dry_run, ibm_options, list_jobs, restart_seed
from tests.devices.ibm.cloud import FREE
from tests.devices.ibm.paid_runs import paid_models, paid_runs
from tests.devices.ibm.test_faults import KILLED, STATE
from tests.devices.ibm.test_jobs import ANGLES, VALUES, sample


@pytest.fixture
def three_calls(rotation):
    def run():
        first = rotation(measure=sample)
        return np.array([first(1.5), first(1.5), rotation(measure=sample)(1.5)])

    return run


def test_repeats_and_finished_runs_get_fresh_samples(cloud, three_calls, finish, caplog):
    first = three_calls()
    finish()
    assert len(np.unique([*first, *three_calls()], axis=0)) == len(cloud.jobs) == 6
    assert "Resuming" not in caplog.text


def test_a_broken_run_resumes_once_and_says_so(cloud, three_calls, crash, finish, caplog):
    three_calls()
    finish()
    broken = three_calls()
    for ending in crash, crash:
        ending()
        assert np.array_equal(three_calls(), broken) and len(cloud.jobs) == 6
    assert caplog.text.count("Resuming a broken run") == 2
    finish()
    assert not list(Path("qdiff-jobs").glob("run-*"))
    assert not np.array_equal(three_calls(), broken)


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "jobs"), [("", 2), ("1 / 0", 1)])
def test_a_script_is_finished_unless_an_error_ends_it(cloud, script, rotation, ending, jobs):
    child = script(KILLED.format(fault="", angles=ANGLES.tolist()) + ending)
    assert child.returncode == bool(ending), child.stderr
    rotation()(ANGLES)
    assert len(cloud.jobs) == jobs


def test_jobs_that_a_checkpoint_skipped_end_with_their_run(cloud, rotation, crash, finish):
    rotation()(1.0), rotation()(2.0)
    crash()
    rotation()(2.0)
    finish()
    rotation()(1.0)
    assert len(cloud.jobs) == 3


def test_another_script_leaves_a_broken_run_its_jobs_and_its_seed(cloud, rotation, crash, finish):
    seed = restart_seed(None, "ibm_mock", ANGLES)
    rotation()(1.0)
    crash()
    assert restart_seed(None, "ibm_mock", VALUES) != seed
    rotation()(2.0)
    finish()
    assert restart_seed(None, "ibm_mock", ANGLES) == seed
    rotation()(1.0)
    assert len(cloud.jobs) == 2


def test_a_run_that_is_alive_keeps_its_jobs(cloud, rotation):
    rotation()(1.0)
    alive = _runs._runs.popitem()[1]
    rotation()(1.0)
    alive.end(is_broken=False)
    assert len(cloud.jobs) == 2


def test_a_loop_that_starts_afresh_in_one_process_is_free(cloud, rotation):
    circuit = rotation(measure=sample)
    before = circuit(1.5)
    cloud.faults = [(STATE, KeyboardInterrupt())]
    with pytest.raises(KeyboardInterrupt):
        circuit(1.0)
    again = rotation(measure=sample)
    assert np.array_equal(again(1.5), before)
    again(1.0)
    assert len(cloud.jobs) == 2


def test_a_loop_that_goes_on_after_an_error_finishes(cloud, rotation, finish):
    circuit = rotation()
    circuit(1.5)
    cloud.faults = [(STATE, KeyboardInterrupt())]
    with pytest.raises(KeyboardInterrupt):
        circuit(1.0)
    circuit(1.0), circuit(1.5)
    finish()
    rotation()(1.5)
    assert len(cloud.jobs) == 4


def test_a_block_that_fails_is_free_when_it_runs_again(cloud, three_calls):
    with pytest.raises(ZeroDivisionError), ibm_options(budget=20):
        before = three_calls()
        raise ZeroDivisionError
    assert np.array_equal(three_calls(), before) and len(cloud.jobs) == 3


def test_a_block_that_exits_without_an_error_is_finished(cloud, rotation):
    with pytest.raises(SystemExit), ibm_options(budget=20):
        rotation()(0.0)
        raise SystemExit(0)
    rotation()(0.0)
    assert len(cloud.jobs) == 2


def test_other_angles_shots_layouts_or_options_are_other_jobs(cloud, rotation, crash):
    for angle, options in [
        (1.0, {}),
        (1.1, {}),
        (1.0, {"shots": 101}),
        (1.0, {"layout": [3]}),
        (1.0, {"twirling": True}),
        (1.0, {"optimization_level": 0}),
        (1.0, {"resilience_level": 0}),
        (1.0, {"resilience_level": 0, "measure": lambda: qml.expval(qml.X(0))}),
        (1.0, {"runtime_options": {"execution": {"rep_delay": 1e-4}}}),
        (1.0, {"measure": lambda: qml.expval(qml.X(0))}),
        (1.0, {"seed": 5, "tags": ["again"], "batch": True}),
    ]:
        crash()
        rotation(**options)(angle)
    assert len(cloud.jobs) == 10


def test_circuits_that_differ_only_in_a_matrix_are_other_jobs(cloud, crash):
    def circuit(matrix):
        qml.QubitUnitary(matrix, 0)
        return qml.expval(qml.Z(0))

    flip, stay = qml.X.compute_matrix(), qml.Z.compute_matrix()
    for matrix, value in (flip, -1), (stay, 1), (flip, -1):
        device = qml.device("qdiff.ibm", backend="ibm_mock")
        assert qml.QNode(circuit, device, shots=10)(matrix) == value
        crash()
    assert len(cloud.jobs) == 2


def test_a_truncated_result_is_fetched_again(cloud, rotation, crash):
    rotation()(ANGLES)
    (result,) = Path("qdiff-jobs").glob("*.npz")
    result.write_bytes(result.read_bytes()[:40])
    crash()
    assert np.allclose(rotation()(ANGLES), VALUES) and len(cloud.jobs) == 1


def test_a_job_that_the_account_lacks_is_not_silently_paid_again(cloud, rotation):
    cloud.faults = [(STATE, KeyboardInterrupt())]
    with pytest.raises(KeyboardInterrupt):
        rotation()(ANGLES)
    with cloud.state() as state:
        state.jobs.clear()
    with pytest.raises(JobError, match=r"has no job job-000.*delete"):
        rotation()(ANGLES)
    assert not cloud.jobs


def test_a_job_is_fetched_from_the_instance_that_it_went_to(cloud, rotation):
    cloud.faults = [("POST /jobs", [KeyboardInterrupt()])]
    with pytest.raises(KeyboardInterrupt):
        rotation()(ANGLES)
    assert np.allclose(rotation(instance="lab")(ANGLES), VALUES) and len(cloud.jobs) == 1


def test_nothing_is_sent_if_the_journal_cannot_be_written(cloud, rotation):
    Path("taken").write_text("")
    with pytest.raises(OSError, match="taken"):
        rotation(job_dir="taken")(ANGLES)
    assert not cloud.jobs


@pytest.mark.parametrize(
    ("folder", "runs", "n_jobs"),
    [("journal_0_1", [paid_runs], 6), ("journal_0_2", [paid_runs, paid_models], 12)],
    ids=["0.1.0", "0.2.0"],
)
def test_the_journal_of_an_earlier_release_is_read_whole(
    cloud, crash, finish, folder, runs, n_jobs
):
    kept = Path(__file__).with_name(folder)
    shutil.copytree(kept / "jobs", "qdiff-jobs")
    # The first job was sent, and its samples are still at IBM.
    job = json.loads((kept / "server" / "job-000").read_text())
    job |= {"crn": FREE, "backend": "ibm_mock", "program_id": "sampler", "fate": "done"}
    with cloud.state() as state:
        state.jobs.append(job | {"arrived": 0, "start": 0, "end": 0, "billed": 3})
    (first,) = (path for path in Path("qdiff-jobs").glob("*.json") if "job-000" in path.read_text())
    first.with_suffix(".npz").unlink()
    assert sorted(job.state for job in list_jobs()) == ["done"] + ["fetched"] * (n_jobs - 1)
    expected = json.loads((kept / "results.json").read_text())
    for ending in crash, finish:
        results = [result for run in runs for result in run()]
        assert np.allclose(np.concatenate(results), np.concatenate(expected))
        ending()
    assert len(cloud.jobs) == 1 and len(list(Path("qdiff-jobs").glob("*.npz"))) == n_jobs
    assert not qml.device("qdiff.ibm", backend="ibm_mock").shifts_every_gate


def test_the_seeds_of_the_second_release_are_still_read(finish):
    Path("qdiff-jobs").mkdir()
    for turn, seed in enumerate([11, 22]):
        Path(f"qdiff-jobs/seed-{turn}.json").write_text(json.dumps({"seed": seed}))
    seeds = [restart_seed(None, "ibm_fez", data) for data in (ANGLES, VALUES, ANGLES)]
    finish()
    assert seeds[:2] == [11, 22] and {seeds[2], restart_seed(None, "ibm_fez")}.isdisjoint(seeds[:2])


def test_unseeded_fits_get_their_seeds_from_the_journal(cloud, crash, finish):
    def seeds():
        device = qml.device("qdiff.ibm", backend="ibm_mock")
        return [restart_seed(None, "ibm_mock"), restart_seed(None, device)]

    first = seeds()
    crash()
    assert first == seeds() and first[0] != first[1]
    finish()
    assert first != seeds()
    assert restart_seed(5, "ibm_mock") == 5
    assert restart_seed(None, "auto") is restart_seed(None, "fake_manila") is None
    with dry_run():
        assert seeds() == [None, None]
