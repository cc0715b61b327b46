"""A network as boxes and arrows, whose text scales with them and so never overlaps."""

from collections.abc import Hashable
from textwrap import fill

import networkx as nx
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import PathCollection, PolyCollection
from matplotlib.font_manager import FontProperties
from matplotlib.patches import FancyBboxPatch, Patch
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

from qdiff._plotting import literal
from qdiff.bayes._layout import Point, lay_out
from qdiff.bayes._names import ByName
from qdiff.bayes._plots import COLOURS

# In points, which are the units of the axes.
_FONT, _ARROW, _MARGIN = 9.0, 6.0, 8.0
_SMALLEST_PICTURE = np.array([300.0, 180.0])
_LONGEST_LINE = 24


class _Zoom(Artist):
    """Is drawn first, and sets the size of the labels to that of their boxes."""

    zorder = -1

    def __init__(self, ax: Axes, labels: list[Text]) -> None:
        super().__init__()
        self._ax, self._labels = ax, labels
        self.set_in_layout(False)

    def draw(self, renderer: RendererBase) -> None:
        pixels_a_unit = self._ax.transData.get_matrix()[0, 0]
        for label in self._labels:
            label.set_fontsize(_FONT * pixels_a_unit / renderer.points_to_pixels(1.0))


def draw_network(ax: Axes, graph: nx.DiGraph, roles: ByName[str], captions: ByName[str]) -> None:
    """``roles`` colour some nodes, and ``captions`` go under their names."""
    texts = {name: _text(name, captions.get(name)) for name in graph}
    sizes = {name: _box_size(text) for name, text in texts.items()}
    layout = lay_out(graph, sizes)
    labels, corners = [], [point for route in layout.routes for point in route]
    for name, centre in layout.centres.items():
        size, colour = np.array(sizes[name]), COLOURS[roles.get(name, "other")]
        corners += [centre - size / 2, centre + size / 2]
        style = "round,pad=0,rounding_size=4"
        box = FancyBboxPatch(corners[-2], *sizes[name], style, fc=colour, ec="grey", lw=0.7)
        ax.add_patch(box)
        text = literal(texts[name])
        labels.append(ax.text(*centre, text, size=_FONT, ha="center", va="center", in_layout=False))
    curves = [_curve(route) for route in layout.routes]
    ax.add_collection(PathCollection(curves, facecolor="none", edgecolor="dimgrey", linewidth=0.7))
    head = _ARROW * np.array([(0, 0), (-0.4, -1), (0.4, -1)])
    heads = [route[-1] + head for route in layout.routes]
    ax.add_collection(PolyCollection(heads, facecolor="dimgrey", linewidth=0))
    ax.add_artist(_Zoom(ax, labels))

    low, high = np.min(corners, 0), np.max(corners, 0)
    half = np.maximum(high - low + 2 * _MARGIN, _SMALLEST_PICTURE) / 2
    (left, top), (right, bottom) = (low + high) / 2 - half, (low + high) / 2 + half
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
    ax.set_axis_off()
    if roles:
        handles = [Patch(fc=COLOURS[r], ec="grey", label=r) for r in dict.fromkeys(roles.values())]
        ax.legend(handles=handles, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3)


def _text(name: Hashable, caption: str | None) -> str:
    return "\n".join(fill(str(part), _LONGEST_LINE) for part in (name, caption) if part is not None)


def _box_size(text: str) -> Point:
    font, lines = FontProperties(size=_FONT), text.split("\n")
    width = max(text_to_path.get_text_width_height_descent(line, font, False)[0] for line in lines)
    # Small text is drawn wider than in proportion.
    return 1.08 * width + _FONT, _FONT * (1.25 * len(lines) + 0.7)


def _curve(route: list[Point]) -> Path:
    """Through the points, heading down at each, up to the base of the arrow's head."""
    points = np.array(route)
    points[-2:, 1] = np.minimum(points[-2:, 1], points[-1, 1] - _ARROW)
    starts, ends = points[:-1], points[1:]
    lead = (ends - starts) * (0, 0.4)
    vertices = np.stack([starts + lead, ends - lead, ends], 1).reshape(-1, 2)
    return Path([points[0], *vertices], [Path.MOVETO] + [Path.CURVE4] * len(vertices))
