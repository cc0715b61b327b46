import json
import os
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
        (["task=predict"], "model=FILE"),
        (["task=all", "tasks=[all]"], "other tasks"),
    ],
)
def test_a_mistake_gets_one_line(refused, arguments, words):
    assert words in refused(*arguments)


def test_the_items_of_a_list_or_a_sweep_need_no_quotes(command, tmp_path):
    shown = command('data.drop=[Größe, Price (€),"a, b",3]', "--cfg", "job").out
    assert yaml.safe_load(shown)["data"]["drop"] == ["Größe", "Price (€)", "a, b", 3]
    shown = command("data.target=Größe, netto", "--cfg", "job").out
    assert yaml.safe_load(shown)["data"]["target"] == "Größe, netto"
    assert command("--multirun", "function=sin(x),cos(2*x)", "epochs=1").code == 0
    assert len({metrics["test_mse"] for metrics in swept(tmp_path)}) == 2


def test_a_traceback_can_be_asked_for(command, monkeypatch):
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    with pytest.raises(ValueError, match="shots"):
        command("shots=0")


def test_runs_in_the_same_second_keep_their_own_results(command, tmp_path):
    for _ in range(2):
        command("epochs=1")
    assert len(list(tmp_path.glob("outputs/*/*/metrics.json"))) == 2


def swept(folder):
    files = sorted(folder.glob("multirun/*/*/*/metrics.json"))
    return [json.loads(path.read_text()) for path in files]


def test_a_sweep_goes_on_past_a_mistake_and_reports_it(command, tmp_path):
    result = command("--multirun", "layers=0,2", "epochs=2")
    assert result.code == 1
    assert "layers must be" in result.err
    assert [metrics["layers"] for metrics in swept(tmp_path)] == [2]


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_a_launcher_gives_the_results_of_serial_runs(run_task, tmp_path, launcher):
    subprocess.run([*QDIFF, f"launcher={launcher}", "layers=1,2", "epochs=5"], check=True)
    assert swept(tmp_path) == [run_task(f"layers={n}", "epochs=5").metrics for n in (1, 2)]


def test_the_slurm_config_selects_submitit(command):
    shown = command("launcher=slurm", "--cfg", "hydra", "-p", "hydra.launcher").out
    assert "submitit_launcher.SlurmLauncher" in shown
    assert "cpus_per_task: 4" in shown


def test_all_runs_each_task_with_the_shared_keys(run_task):
    both = run_task("task=all", "tasks=[regression,classification]", "seed=3")
    assert both.metrics["regression"] == run_task("seed=3").metrics
    assert (both.folder / "classification" / "model.qdiff").exists()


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


def imported_by(code):
    """The libraries that a new process has loaded when it ends."""
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); "
    environment = os.environ | {"PYTHONWARNINGS": "ignore"}
    result = subprocess.run(
        [sys.executable, "-c", report + code], capture_output=True, text=True, env=environment
    )
    return set(result.stderr.splitlines()[-1].split())


def command_line(*arguments):
    return f"from qdiff.cli import main; sys.argv[1:] = {list(arguments)}; main()"


def test_the_package_and_the_help_import_nothing_heavy(command):
    heavy = {"torch", "pennylane", "sklearn", "pandas", "matplotlib", "numba", "scipy"}
    assert not imported_by("import qdiff") & (heavy | {"numpy"})
    assert not imported_by(command_line("--help")) & heavy


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "unused"),
    [
        (
            ["task=regression"],
            {"qiskit", "pgmpy", "torchsde", "openpyxl", "torch._dynamo", "qdiff.kernels"},
        ),
        (["task=kernel"], {"qiskit", "pgmpy", "torchsde", "qdiff.variational"}),
        (["task=bayes"], {"qiskit", "torch", "sklearn", "qdiff.variational"}),
        (["task=classification", "data.path=missing.csv"], {"torch", "pennylane", "sklearn"}),
    ],
)
def test_a_task_imports_only_what_it_uses(command, arguments, unused):
    modules = imported_by(command_line(*arguments))
    assert f"qdiff.cli.tasks.{arguments[0].removeprefix('task=')}" in modules
    assert not modules & unused
