"""The look of the command's plots, which is that of a journal's column, and their formats."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qdiff._limits import check_choice
from qdiff._plotting import PALETTE
from qdiff.storage import atomic_write

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Each format, and the metadata that would make two runs' files differ.
FORMATS: dict[str, dict[str, None]] = {
    "png": {},
    "pdf": {"CreationDate": None},
    "svg": {"Date": None},
}
_PANEL_WIDTH, _PANEL_HEIGHT = 3.4, 2.6  # inches
_DPI, _MOST_PIXELS_ACROSS = 250, 6000
_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 5),
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "legend.fontsize": 7,
    "legend.edgecolor": "none",
    "text.usetex": False,  # TeX would interpret users' text
    "pdf.fonttype": 42,  # TrueType, since publishers refuse Type 3
    "svg.hashsalt": "qdiff",  # else the ids of clip paths are random
}


def check_formats(given: Any) -> list[str]:
    """The formats that ``plot.format`` names: one, or a list."""
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    formats = list(given) if is_list else [given]
    for name in formats or [given]:
        check_choice("plot.format", name, tuple(FORMATS))
    return formats


@contextmanager
def draw(stem: Path, formats: Iterable[str], n_panels: int) -> Iterator[list["Axes"]]:
    """Yield the panels of a figure, two to a row, and then save it in each format."""
    from matplotlib import cycler, rc_context  # type: ignore[attr-defined]
    from matplotlib.figure import Figure

    columns, rows = min(n_panels, 2), math.ceil(n_panels / 2)
    with rc_context(_STYLE | {"axes.prop_cycle": cycler(color=PALETTE)}):
        size = (_PANEL_WIDTH * columns, _PANEL_HEIGHT * rows)
        figure = Figure(figsize=size, layout="constrained")
        yield [figure.add_subplot(rows, columns, k + 1) for k in range(n_panels)]
        dpi = min(_DPI, _MOST_PIXELS_ACROSS / max(figure.get_size_inches()))
        for name in formats:
            with atomic_write(stem.with_suffix(f".{name}")) as file:
                figure.savefig(file, format=name, dpi=dpi, metadata=FORMATS[name])
