"""A sweep's picture: a panel for each metric, with one key across and a series for the others."""

import math
import re
import statistics
from collections.abc import Iterable, Sequence
from itertools import cycle, takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from qdiff._plotting import PALETTE, caption, literal, name_ticks
from qdiff.cli._sweeps.records import Run, Setting

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SEED_KEYS = ("seed", "data.split_seed")

_MARKERS = "osD^vPX<>"
_MOST_TICKS = 8
_CHARACTERS_A_PANEL = 44
_LONGEST_NAME = 24


class Point(NamedTuple):
    """A metric's values in the runs that have these settings, and any seeds."""

    settings: dict[str, Setting]
    values: list[float]

    @property
    def mean(self) -> float:
        return statistics.mean(self.values)

    @property
    def deviation(self) -> float | None:
        """The sample standard deviation, which one run does not have."""
        return statistics.stdev(self.values) if len(self.values) > 1 else None


class _Axis:
    """Where the values of the key across lie: at their numbers, or else evenly spaced."""

    def __init__(self, key: str | None, values: list[Any]) -> None:
        self.key, self.values = key, values
        self.is_numeric = _are_numbers(values)

    def position(self, point: Point) -> float:
        value: Any = point.settings[self.key] if self.key else self.values[0]
        return value if self.is_numeric else self.values.index(value)

    def label(self, axes: "Axes") -> None:
        axes.set_xlabel(caption(self.key or ""))
        if not self.is_numeric:
            names = list(_short_names(self.values).values())
            name_ticks(axes, range(len(names)), names, room=_CHARACTERS_A_PANEL)
            axes.set_xlim(-0.5, len(names) - 0.5)
            return
        values = sorted(self.values)
        is_logarithmic = values[0] > 0 and _unevenness(np.log(values)) < _unevenness(values)
        if is_logarithmic:
            axes.set_xscale("log")
        unevenness = _unevenness(np.log(values) if is_logarithmic else values)
        if len(values) <= _MOST_TICKS and unevenness < 3:
            axes.set_xticks(values, [f"{value:g}" for value in values])
            axes.set_xticks([], minor=True)
        elif not is_logarithmic:
            axes.locator_params("x", integer=all(isinstance(value, int) for value in values))


def draw_summary(panels: list["Axes"], points: dict[str, list[Point]], runs: list[Run]) -> None:
    """Draw each metric's points in a panel, and say above them what the marks are."""
    figure = panels[0].figure.figure
    figure.suptitle(_explain(points, runs), size="small")
    if not points:
        panels[0].set_axis_off()
        return
    swept = {key: _distinct(run.settings[key] for run in runs) for key in runs[0].settings}
    keys = [key for key in swept if key not in SEED_KEYS]
    across = max(keys, key=lambda key: (_are_numbers(swept[key]), len(swept[key])), default=None)
    axis = _Axis(across, swept[across] if across else ["all runs"])

    def series_of(settings: dict[str, Setting]) -> tuple[tuple[str, Setting], ...]:
        return tuple((key, settings[key]) for key in keys if key != across)

    series = _distinct(series_of(run.settings) for run in runs)
    styles = _styles(len(series))
    # A few points apart, the series do not hide each other's error bars.
    has_bars = any(len(point.values) > 1 for group in points.values() for point in group)
    spacing = min(4, 24 / len(series)) if has_bars or not axis.is_numeric else 0
    shifts = spacing * (np.arange(len(series)) - (len(series) - 1) / 2)
    handles = {}
    for axes, (name, group) in zip(panels, points.items(), strict=True):
        for each, style, shift in zip(series, styles, shifts, strict=True):
            if own := [point for point in group if series_of(point.settings) == each]:
                handles[each] = _draw_series(axes, own, axis, shift, style)
        values = [value for point in group for value in point.values]
        if min(values) > 0 and max(values) > 100 * min(values):
            axes.set_yscale("log")
        axes.set_ylabel(caption(name, 36))
        if len(series) > 3:
            axes.set_xmargin(0.1)  # room for the shifts
        axis.label(axes)
    if len(keys) > 1:
        names = {key: _short_names(swept[key]) for key in keys}
        drawn = [each for each in series if each in handles]
        labels = [", ".join(names[key][value] for key, value in each) for each in drawn]
        title = ", ".join(caption(key) for key in keys if key != across)
        if len(keys) == 2:  # one key is short enough to stand in each label
            labels, title = [f"{title} = {label}" for label in labels], ""
        _add_legend(panels, [handles[each] for each in drawn], labels, title)


def _draw_series(
    axes: "Axes", points: list[Point], axis: _Axis, shift: float, style: dict[str, Any]
) -> Any:
    from matplotlib.transforms import offset_copy

    points = sorted(points, key=axis.position)
    x = [axis.position(point) for point in points]
    means = [point.mean for point in points]
    bars = [math.nan if point.deviation is None else point.deviation for point in points]
    dots = np.repeat(x, [len(point.values) for point in points])
    values = [value for point in points for value in point.values]
    runs = axes.plot(dots, values, "o", color=style["color"], alpha=0.3, mew=0, markersize=3.5)
    line = "-" if axis.is_numeric else "none"
    marks = axes.errorbar(x, means, bars, linestyle=line, capsize=2, elinewidth=0.8, **style)
    for artist in (*runs, *marks.get_children()):
        artist.set_transform(offset_copy(axes.transData, axes.figure.figure, shift, units="points"))
    return marks[0]


def _styles(count: int) -> list[dict[str, Any]]:
    """A colour and a marker for each series, so that they differ in grey too."""
    from matplotlib import colormaps

    many = colormaps["viridis"](np.linspace(0, 0.9, count))
    colours = PALETTE[:count] if count <= len(PALETTE) else map(tuple, many)
    return [{"color": c, "marker": m} for c, m in zip(colours, cycle(_MARKERS), strict=False)]


def _add_legend(panels: list["Axes"], handles: list[Any], labels: list[str], title: str) -> None:
    figure, room = panels[0].figure.figure, _CHARACTERS_A_PANEL * min(len(panels), 2)
    columns = int(np.clip(room * 1.3 // (max(map(len, labels)) + 8), 1, len(labels)))
    legend = figure.legend(handles, labels, loc="outside lower center", ncols=columns, title=title)
    width, height = np.divide(legend.get_window_extent().size, figure.dpi)
    figure.set_size_inches(max(figure.get_figwidth(), width + 0.1), figure.get_figheight() + height)


def _explain(points: dict[str, list[Point]], runs: list[Run]) -> str:
    counts = sorted({len(point.values) for group in points.values() for point in group})
    lines = []
    if counts and counts[-1] > 1:
        number = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
        lines.append(f"Mean ± standard deviation over {number} seeds; dots are runs")
    elif counts:
        lines.append("Each point is one run")
    if missing := sum(run.status != "finished" for run in runs):
        lines.append(f"{missing} of {len(runs)} runs failed or did not finish")
    return "\n".join(lines or ["The runs have no numbers to draw"])


def _short_names(values: list[Setting]) -> dict[Setting, str]:
    """Labels that tell a key's values apart. Long ones, such as paths, lose what they all share."""
    texts = [f"{value:.12g}" if isinstance(value, float) else str(value) for value in values]
    if len(texts) > 1 and max(map(len, texts)) > _LONGEST_NAME:
        words = [re.findall(r"\w+|\W", text) for text in texts]
        start = _shared_length(words)
        end = _shared_length([each[start:][::-1] for each in words])
        before, after = "…" if start else "", "…" if end else ""
        texts = [before + "".join(each[start : len(each) - end]) + after for each in words]
    names = [caption(text, _LONGEST_NAME) for text in texts]
    if len(set(names)) < len(names):
        names = [literal(text) for text in texts]
    return dict(zip(values, names, strict=True))


def _shared_length(lists: list[list[str]]) -> int:
    """The number of items that all these lists start with."""
    return len(list(takewhile(lambda items: len(set(items)) == 1, zip(*lists, strict=False))))


def _distinct(values: Iterable[Any]) -> list[Any]:
    return list(dict.fromkeys(values))


def _are_numbers(values: Iterable[Setting]) -> bool:
    return all(not isinstance(value, str) and math.isfinite(value) for value in values)


def _unevenness(ascending: Sequence[float] | np.ndarray) -> float:
    """The widest gap between neighbours, over the narrowest."""
    gaps = np.diff(ascending)
    return gaps.max() / gaps.min() if len(gaps) > 1 else 1
