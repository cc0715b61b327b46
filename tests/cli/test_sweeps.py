import json
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from qdiff.cli.tasks import regression

QDIFF = [sys.executable, "-m", "qdiff.cli"]


@pytest.fixture
def sweep(command, tmp_path, monkeypatch):
    """Run a sweep in the folder `study`; the result has its `table`, `means` and `figure`."""
    figures, save = [], Figure.savefig

    def keep_and_save(figure, *arguments, **options):
        figures.append(figure)
        save(figure, *arguments, **options)

    monkeypatch.setattr(Figure, "savefig", keep_and_save)

    def run(*arguments):
        result, folder = command("-m", "hydra.sweep.dir=study", *arguments), tmp_path / "study"
        assert (folder / "summary.png").read_bytes().startswith(b"\x89PNG")
        table = pd.read_csv(folder / "summary.csv", keep_default_na=False, na_values="")
        means = pd.read_csv(folder / "means.csv")
        found = {"folder": folder, "table": table, "means": means, "figure": figures[-1]}
        return SimpleNamespace(**vars(result), **found)

    return run


@pytest.fixture
def toy(monkeypatch):
    """In place of training, a task whose error is layers + seed². Seeds 98 and 99 break it."""

    def run(config, output):
        if config.seed in (98, 99):
            raise ZeroDivisionError("a bug") if config.seed == 98 else KeyboardInterrupt
        return {"test_mse": (config.layers or 0) + config.seed**2, "epochs": 3, "curve": [1, 2]}

    monkeypatch.setattr(regression, "run", run)


def texts(artists):
    return [artist.get_text() for artist in artists]


def test_a_row_holds_a_runs_keys_and_metrics(sweep):
    result = sweep("function=sin(x),cos(2*x)", "epochs=1")
    assert result.code == 0
    assert result.table["function"].tolist() == ["sin(x)", "cos(2*x)"]
    for row in result.table.to_dict("records"):
        metrics = json.loads((result.folder / str(row["folder"]) / "metrics.json").read_text())
        assert {name: row[name] for name in metrics} == pytest.approx(metrics)
    assert [axes.get_ylabel() for axes in result.figure.axes] == ["test_mse", "test_r2"]
    assert "Each point is one run" in result.figure.get_suptitle()


def test_the_bars_are_standard_deviations_over_the_seeds(sweep, toy):
    result = sweep("layers=2,1", "seed=range(3)")
    assert list(result.table)[:4] == ["run", "layers", "seed", "test_mse"]
    assert "curve" not in result.table
    expected = result.table.groupby("layers")["test_mse"].agg(["mean", "std"])
    means = result.means.query("metric == 'test_mse'").set_index("layers").sort_index()
    pd.testing.assert_frame_equal(means[["mean", "std"]], expected)
    (axes,) = result.figure.axes
    line, _, (bars,) = axes.containers[0]
    np.testing.assert_allclose(line.get_xydata(), expected["mean"].reset_index())
    np.testing.assert_allclose(np.ptp(bars.get_segments(), axis=1)[:, 1] / 2, expected["std"])
    assert "standard deviation over 3 seeds" in result.figure.get_suptitle()


def test_both_seeds_only_repeat_a_run(sweep, toy):
    result = sweep("seed=0,2", "data.split_seed=0,1")
    assert result.means.iloc[0].tolist() == ["test_mse", 2, pytest.approx(4 / 3**0.5), 4]


def test_a_numeric_key_runs_across_and_the_others_make_series(sweep, toy):
    result = sweep("edges=[[0,1]],null", "epochs=10,100,1000", "early_stopping=choice(true)")
    assert result.table["edges"].tolist()[::3] == ["[[0,1]]", "null"]
    assert result.table[["epochs", "metrics.epochs"]].iloc[1].tolist() == [100, 3]
    (axes,) = result.figure.axes
    assert (axes.get_xlabel(), axes.get_xscale()) == ("epochs", "log")
    (legend,) = result.figure.legends
    assert legend.get_title().get_text() == "edges, early_stopping"
    assert texts(legend.texts) == ["[[0,1]], true", "null, true"]


def test_a_legend_of_many_keys_is_not_cut_off(sweep, toy):
    keys = ("learning_rate", "weight_scale", "early_stopping", "data.categories", "diff_method")
    figure = sweep(
        "layers=1,2", "data.encoding=choice(a)", *(f"{k}=choice(a)" for k in keys)
    ).figure
    assert figure.legends[0].get_window_extent().width < figure.bbox.width


def test_users_text_stays_text(sweep, toy):
    result = sweep("data.target='=1+1','$5_{ to $6',Größe (€)")
    assert result.table["data.target"].tolist() == ["'=1+1", "$5_{ to $6", "Größe (€)"]
    assert texts(result.figure.axes[0].get_xticklabels())[1] == r"\$5_{ to \$6"


def test_long_values_are_labelled_by_where_they_differ(sweep, toy):
    paths = ",".join(f"experiments/{site}/processed/table.csv" for site in ("north", "south"))
    targets = ",".join(
        f"{end} of the yearly {n} total of the site" for end, n in ("aa", "ab", "ba")
    )
    figure = sweep(f"data.path={paths}", f"data.target={targets}").figure
    assert texts(figure.legends[0].texts) == ["data.path = …north…", "data.path = …south…"]
    assert len(set(texts(figure.axes[0].get_xticklabels()))) == 3


def test_a_sweep_goes_on_past_a_failed_run_and_shows_it(sweep, toy):
    result = sweep("seed=-1,1,2")
    assert (result.code, "seed must be" in result.err) == (1, True)
    assert result.table["status"].tolist() == ["failed", "finished", "finished"]
    assert "seed must be" in result.table["error"][0]
    assert result.means["mean"][0] == 2.5
    assert "1 of 3 runs failed" in result.figure.get_suptitle()


def test_a_bug_keeps_its_traceback_and_the_summary(sweep, toy, tmp_path):
    with pytest.raises(ZeroDivisionError):
        sweep("seed=98,1")
    assert pd.read_csv(tmp_path / "study/summary.csv")["status"].tolist() == ["failed", "finished"]


def test_ctrl_c_leaves_a_summary_of_what_has_run(sweep, toy):
    result = sweep("layers=1,2", "seed=1,99")
    assert result.code == 130
    rows = result.table[["layers", "seed", "status"]].to_numpy().tolist()
    assert rows[:2] == [[1, 1, "finished"], [1, 99, "unfinished"]]
    assert rows[2:] == [[2, 1, "not started"], [2, 99, "not started"]]
    assert result.table["run"].tolist() == [0, 1, 2, 3]
    assert "3 of 4 runs" in result.figure.get_suptitle()


def test_a_glob_of_experiments_is_planned_like_any_list(sweep, toy, tmp_path):
    (tmp_path / "experiment").mkdir()
    for name, seed in ("a", 1), ("b", 99), ("c", 2):
        (tmp_path / f"experiment/{name}.yaml").write_text(f"# @package _global_\nseed: {seed}")
    table = sweep("+experiment=glob(*)", "--config-dir=.").table
    assert table["experiment"].tolist() == ["a", "b", "c"]
    assert table["status"].tolist() == ["finished", "unfinished", "not started"]


def test_a_reused_folder_shows_only_the_last_sweep(sweep, toy):
    old = (sweep("seed=1,2,3", "plot.format=svg").folder / "summary.svg").read_bytes()
    result = sweep("seed=-1,-2")
    assert result.table["status"].tolist() == ["failed"] * 2
    assert "test_mse" not in result.table
    assert (result.folder / "summary.svg").read_bytes() != old


@pytest.mark.slow
def test_a_sweep_that_cannot_start_leaves_the_last_summary(sweep, toy):
    sweep("seed=1,2")
    result = sweep("task=regression,bayes", "layers=1")
    assert (result.code, result.table["seed"].tolist()) == (1, [1, 2])


def test_paths_start_where_the_command_did_also_under_chdir(sweep, tmp_path, monkeypatch):
    (tmp_path / "table.csv").write_text("12345")

    def run(config, output):
        return {"size": Path(config.data.path).stat().st_size}

    monkeypatch.setattr(regression, "run", run)
    result = sweep("data.path=table.csv", "hydra.job.chdir=true")
    assert result.table["size"].tolist() == [5]
    assert (result.folder / "0/metrics.json").exists()


def test_runs_may_have_any_folders(sweep, toy):
    folders = "hydra.sweep.subdir=by/${hydra.job.override_dirname}"
    result = sweep("seed=1,2", folders, "hydra.job.chdir=true")
    assert result.table["folder"].tolist() == ["by/seed=1", "by/seed=2"]
    assert result.table["test_mse"].tolist() == [1, 4]


def test_a_config_file_can_name_the_swept_keys(sweep, toy, tmp_path):
    (tmp_path / "plan").mkdir()
    plan = "# @package _global_\nhydra: {sweeper: {params: {seed: '1,2', layers: 3}}}"
    (tmp_path / "plan/mine.yaml").write_text(plan)
    table = sweep("+plan=mine", f"--config-dir={tmp_path}").table
    assert table[["seed", "test_mse"]].to_numpy().tolist() == [[1, 4], [2, 7]]


def test_several_tasks_each_fill_their_own_columns(sweep, toy):
    result = sweep("task=regression,bayes")
    filled = result.table.set_index("task")[["test_mse", "marginals.burglary.yes"]].notna()
    assert filled.to_numpy().tolist() == [[True, False], [False, True]]


def test_the_nested_metrics_of_all_get_dotted_names(sweep, toy):
    result = sweep("task=all", "tasks=[regression]", "seed=1,2")
    assert result.table["regression.test_mse"].tolist() == [1, 4]
    assert [axes.get_ylabel() for axes in result.figure.axes] == ["regression.test_mse"]


@pytest.mark.slow
def test_a_dry_run_shows_the_costs(sweep):
    result = sweep("backend=fake_manila", "ibm.dry_run=true", "shots=10,20", "epochs=1")
    assert result.table["metrics.shots"].tolist() == [2900, 5800]
    assert "shots" in [axes.get_ylabel() for axes in result.figure.axes]


def test_a_sweep_can_be_summarised_again(sweep, toy, run_task):
    result = sweep("seed=1,2", "plot.metrics=epochs", "plot.format=pdf")
    assert result.out.splitlines()[-2].startswith("Results are in")  # and no log of fonts
    assert result.figure.axes[0].get_ylabel() == "epochs"
    table = (result.folder / "summary.csv").read_bytes()
    (result.folder / "summary.csv").unlink()
    again = run_task("task=summary", "sweep=study", "plot.format=svg", "plot.metrics=[typo]")
    assert again.metrics == {"finished": 2}
    assert "No run has the metric typo" in again.out
    assert (result.folder / "summary.csv").read_bytes() == table
    assert {path.suffix for path in result.folder.glob("summary.*")} >= {".pdf", ".svg"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "launcher", ["launcher=joblib", "launcher=submitit_local", "-m hydra/launcher=joblib"]
)
def test_a_launcher_gives_the_summary_of_serial_runs(sweep, tmp_path, launcher):
    arguments = ("task=bayes", "shots=0,200", "seed=0,1")
    command = [*QDIFF, *launcher.split(), "hydra.sweep.dir=parallel", *arguments]
    assert subprocess.run(command).returncode == 1
    serial = sweep(*arguments)
    assert serial.table["status"].tolist() == ["failed"] * 2 + ["finished"] * 2
    for name in "summary.csv", "summary.png":
        assert (tmp_path / "parallel" / name).read_bytes() == (serial.folder / name).read_bytes()


@pytest.mark.slow
def test_ctrl_c_under_a_launcher_leaves_a_summary(command, tmp_path):
    arguments = ("launcher=joblib", "hydra.launcher.n_jobs=2", "task=bayes", "seed=range(40)")
    with subprocess.Popen(
        [*QDIFF, *arguments, "hydra.sweep.dir=study"],
        # A shell's background jobs ignore SIGINT, and their children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not (tmp_path / "study/4").exists():
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert "finished" in set(pd.read_csv(tmp_path / "study/summary.csv")["status"])


def test_slurm_off_a_cluster_gets_one_line(refused, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "launcher=joblib" in refused("launcher=slurm", "seed=0")


def test_a_task_file_without_code_gets_one_line(refused, tmp_path):
    (tmp_path / "task").mkdir()
    (tmp_path / "task/mine.yaml").write_text("# @package _global_\nlayers: 2")
    assert "+experiment=NAME" in refused("task=mine", "--config-dir=.")


def test_the_slurm_config_selects_submitit(command):
    shown = command("launcher=slurm", "--cfg", "hydra", "-p", "hydra.launcher").out
    assert "submitit_launcher.SlurmLauncher" in shown
    assert "cpus_per_task: 4" in shown
