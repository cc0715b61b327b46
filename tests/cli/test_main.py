import shlex
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest
import yaml

import qdiff
from qdiff.cli._main import task_names

pytestmark = pytest.mark.usefixtures("unrendered")

QDIFF = [sys.executable, "-m", "qdiff.cli"]


def test_help_lists_every_task_with_an_example(command):
    result = command("--help")
    assert result.code == 0
    for name in task_names():
        assert f"\n  {name} " in result.out
        assert f"\n  qdiff task={name}" in result.out


def test_the_examples_in_the_help_name_real_keys(command):
    examples = [line for line in command("--help").out.splitlines() if line.startswith("  qdiff ")]
    for example in examples:
        assert command(*shlex.split(example)[1:], "--cfg", "job").code == 0, example


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["task=regresion"], "regression"),
        (["layer=3"], "'layer'"),
        (["regression"], "key=value"),
        (["layers=1,2"], "--multirun"),
        (["layers=0"], "error: layers must be a whole number"),
        (["epochs=many"], "error: epochs must be a whole number"),
        (["learning_rate=-1"], "learning_rate"),
        (["batches=0"], "batches"),
        (["points=1000000000000"], "points"),
        (["shots=0"], "shots"),
        (["shots=100000000000000"], "shots"),
        (["seed=-1"], "seed"),
        (["qubits=60", "layers=40", "backend=qdiff.batch"], "60 qubits"),
        (["backend=nowhere"], "Unknown backend"),
        (["backend=fake_manila"], "shots"),
        (["backend=qdiff.trajectory"], "device_noise"),
        (["backend=qdiff.trajectory", "device_noise={dumping:1}"], "dumping"),
        (["diff_method=backprop"], "backprop"),
        (["function=open('x')"], "not a formula"),
        (["function=1/(x+1)"], "no finite value at x = -1"),
        (["function=3"], "the same at all"),
        (["data.path=missing.csv"], "no file at missing.csv"),
        (["data.target=price"], "data.path=FILE"),
        (["data.split_seed=-1"], "data.split_seed"),
        (["plot.format=jpg"], "'png', 'pdf', 'svg'"),
        (["plot.format=[]"], "plot.format"),
        (["task=summary"], "sweep=FOLDER"),
        (["task=summary", "sweep=."], "holds no sweep"),
        (["task=predict"], "model=FILE"),
        (["task=all", "tasks=[all]"], "other tasks"),
    ],
)
def test_a_mistake_gets_one_line(refused, arguments, words):
    assert words in refused(*arguments)


def test_the_items_of_a_list_need_no_quotes(command):
    shown = command('data.drop=[Größe, Price (€),"a, b",3]', "--cfg", "job").out
    assert yaml.safe_load(shown)["data"]["drop"] == ["Größe", "Price (€)", "a, b", 3]
    shown = command("data.target=Größe, netto", "--cfg", "job").out
    assert yaml.safe_load(shown)["data"]["target"] == "Größe, netto"


def test_a_traceback_can_be_asked_for(command, monkeypatch):
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    with pytest.raises(ValueError, match="shots"):
        command("shots=0")


def test_runs_in_the_same_second_keep_their_own_results(command, tmp_path):
    for _ in range(2):
        command("epochs=1")
    assert len(list(tmp_path.glob("outputs/*/*/metrics.json"))) == 2


def test_all_runs_each_task_with_the_shared_keys(run_task):
    both = run_task("task=all", "tasks=[regression,bayes]", "seed=3")
    assert both.metrics["regression"] == run_task("seed=3").metrics
    assert (both.folder / "bayes" / "model.qdiff").exists()


def test_a_dry_run_counts_what_a_real_run_sends_and_keeps_no_model(run_task):
    result = run_task("backend=fake_manila", "shots=100", "epochs=3", "ibm.dry_run=true")
    # Each epoch runs 30 points, and two shifts of RY. The last RZ cannot change the result.
    assert (result.metrics["jobs"], result.metrics["shots"]) == (7, 100 * (3 * 30 * 3 + 200))
    assert "test_mse" not in result.out
    assert not (result.folder / "model.qdiff").exists()


def test_the_trajectory_device_takes_its_noise_from_the_config(run_task):
    result = run_task("backend=qdiff.trajectory", "device_noise={readout:0.25}", "epochs=1")
    model, x = qdiff.load(result.folder / "model.qdiff"), pd.DataFrame({"x": [0.3]})
    noisy = model.predict(x)
    assert noisy == pytest.approx(model.set_params(backend="auto").predict(x) / 2)


def test_a_budget_stops_a_run(refused):
    assert "budget" in refused("backend=fake_manila", "shots=100", "ibm.budget=0.001")


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_killed_run_resumes_and_ends_as_an_unbroken_one(run_task, tmp_path, ending):
    settings = ["epochs=3000", "threshold=0", "shots=100"]
    with subprocess.Popen(
        [*QDIFF, *settings],
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background jobs ignore SIGINT, and their children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not list(tmp_path.glob("outputs/checkpoints/*.checkpoint")):
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(ending)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode in (130, -signal.SIGKILL)
    resumed, unbroken = run_task(*settings), run_task(*settings)
    assert "Resuming" in resumed.out
    assert "Resuming" not in unbroken.out
    assert resumed.metrics == unbroken.metrics
