"""A sweep's tables: a row for each run, and each metric's mean over the seeds."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from qdiff.cli._figures import FORMATS, check_formats
from qdiff.cli._output import Output
from qdiff.cli._sweeps.chart import SEED_KEYS, Point, draw_summary
from qdiff.cli._sweeps.records import Run, Setting, read_runs, sweep_folder

# What plot.metrics=auto draws: the scores of each task.
_SCORES = ("test_mse", "test_r2", "test_accuracy", "*_infidelity", "*_rmse", "*_mae", "marginals.*")
_MOST_PANELS = 8


def summarise(records: Path, plot: Mapping[str, Any] | None = None) -> Counter[str]:
    """Write the summary into the sweep's folder, and count the runs by their status.

    ``plot`` stands in for the plot keys that the runs had.
    """
    runs, folder = read_runs(records), sweep_folder(records)
    plots = [plot] if plot else [run.plot for run in runs if run.plot]
    asked = {name for each in plots for name in check_formats(each["format"])}
    # An earlier sweep's picture is drawn again, so that none disagrees with the table.
    asked |= {name for name in FORMATS if (folder / f"summary.{name}").exists()}
    output = Output(folder, sorted(asked | {"png"}))

    output.table("summary", _run_table(runs))
    points = _points(runs)
    output.table("means", _mean_table(points))
    shown = _choose(points, plots[0]["metrics"] if plots else "auto")
    with output.panels("summary", max(len(shown), 1)) as panels:
        draw_summary(panels, {name: points[name] for name in shown}, runs)

    counts = Counter(run.status for run in runs)
    tally = ", ".join(f"{count} {status}" for status, count in counts.items())
    print(f"Runs: {tally}. The summary is in {folder / 'summary.csv'}")
    return counts


def _single_values(metrics: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested metrics under dotted names. Lists, such as curves, fit in no cell."""
    for name, value in metrics.items():
        if isinstance(value, Mapping):
            yield from _single_values(value, f"{prefix}{name}.")
        elif not isinstance(value, list):
            yield prefix + name, value


def _run_table(runs: list[Run]) -> dict[str, list[Any]]:
    first = {"run": [run.number for run in runs]} | {
        key: [run.settings[key] for run in runs] for key in runs[0].settings
    }
    last = {name: [getattr(run, name) for run in runs] for name in ("status", "folder", "error")}
    rows = [dict(_single_values(run.metrics)) for run in runs]
    metrics = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        # The key `epochs` is a limit, and the metric of that name is how many ran.
        column = f"metrics.{name}" if name in first or name in last else name
        metrics[column] = [row.get(name) for row in rows]
    return first | metrics | last


def _points(runs: list[Run]) -> dict[str, list[Point]]:
    """Each numeric metric's values, gathered from the runs that differ only in their seeds."""
    values: dict[str, dict[tuple[tuple[str, Setting], ...], list[float]]]
    values = defaultdict(lambda: defaultdict(list))
    for run in runs:
        settings = tuple(item for item in run.settings.items() if item[0] not in SEED_KEYS)
        for name, value in _single_values(run.metrics):
            if isinstance(value, int | float):
                values[name][settings].append(float(value))
    return {
        name: [Point(dict(settings), repeats) for settings, repeats in groups.items()]
        for name, groups in values.items()
    }


def _mean_table(points: dict[str, list[Point]]) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = defaultdict(list)
    for name, group in points.items():
        for point in group:
            row = {"mean": point.mean, "std": point.deviation, "runs": len(point.values)}
            for column, cell in ({"metric": name} | point.settings | row).items():
                columns[column].append(cell)
    return columns or {name: [] for name in ("metric", "mean", "std", "runs")}


def _choose(points: dict[str, list[Point]], wanted: object) -> list[str]:
    """The metrics to draw. A name also matches inside a task of ``task=all``."""
    asked = [str(name) for name in (wanted if isinstance(wanted, list) else [wanted])]
    patterns = _SCORES if wanted == "auto" else asked
    names = [
        name
        for pattern in patterns
        for name in points
        if name == pattern or fnmatchcase(name, pattern) or fnmatchcase(name, f"*.{pattern}")
    ]
    if points and not names:
        if wanted != "auto":
            print(f"No run has the metric {' or '.join(asked)}, so the plot shows others.")
        # As in a dry run, which has costs and no scores.
        varying = [name for name in points if len({point.mean for point in points[name]}) > 1]
        names = varying or list(points)
    return list(dict.fromkeys(names))[:_MOST_PANELS]
