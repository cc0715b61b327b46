"""Axes for pictures, and the bars of a posterior."""

from textwrap import fill
from typing import TYPE_CHECKING

import numpy as np

from qdiff._arrays import Floats
from qdiff._plotting import literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = {"queried": "#9ecae1", "observed": "#fdd0a2", "set": "#d98cb3", "other": "#f0f0f0"}
_LARGEST_FIGURE = 60  # inches


def new_axes() -> "Axes":
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def draw_bars(
    ax: "Axes", labels: list[str], values: Floats, low: Floats, high: Floats, title: str
) -> None:
    low, high = (np.where(np.isnan(bound), values, bound) for bound in (low, high))
    errors = None if np.array_equal(low, high) else [values - low, high - values]
    ax.barh(range(len(values)), values, xerr=errors, color=COLOURS["queried"], capsize=3)
    room = 0.66 * 72 * ax.figure.figure.get_figheight()  # points
    size = min(float(ax.xaxis.label.get_fontsize()), room / len(values))
    for row, (value, end) in enumerate(zip(values, high, strict=True)):
        ax.annotate(
            f"{value:.3g}", (end, row), (4, 0), textcoords="offset points", va="center", size=size
        )
    ax.set_yticks(range(len(labels)), [literal(label) for label in labels], size=size)
    ax.set(xlim=(0, 1.18 * high.max()), ylim=(len(values) - 0.4, -0.6))
    ax.set_title(literal(fill(title, 60)), wrap=True)


def fit_figure(ax: "Axes") -> None:
    """Size the figure so that a network, whose units are points, is drawn at its true size."""
    inches = np.abs(ax.viewLim.size) / 72 + (0.2, 0.7)  # with room for the legend
    width, height = inches * min(1, _LARGEST_FIGURE / inches.max())
    ax.figure.figure.set_size_inches(width, height)
