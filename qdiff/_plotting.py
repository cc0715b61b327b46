"""What all plots share."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Okabe and Ito's colours, which colour-blind readers can tell apart. Their yellow is too pale for
#: lines, and grey stands last, where Matplotlib's own cycle has it (C7).
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#808080")


def literal(text: object) -> str:
    """Return a user's text so that Matplotlib draws it as it is, not as a formula."""
    return str(text).replace("$", r"\$")


def caption(text: object, length: int = 40) -> str:
    """Like `literal`, with the middle of a long text left out: names often differ at an end."""
    text = str(text)
    half = (length - 1) // 2
    return literal(text if len(text) <= length else f"{text[:half]}…{text[-half:]}")


def name_ticks(axes: "Axes", positions: ArrayLike, names: list[str], room: int) -> None:
    """Label the horizontal axis, at a slant if the names need more than ``room`` characters."""
    axes.set_xticks(positions, names)
    if len(names) * (max(map(len, names)) + 2) > room:
        for label in axes.get_xticklabels():
            label.set(rotation=35, ha="right", rotation_mode="anchor")


def draw_matrix(axes: "Axes", matrix: np.ndarray, label: str, **colours: Any) -> None:
    """Draw what ``imshow`` would, with a colour bar, in shapes that stay vectors in a PDF."""
    rows, columns = (np.arange(size + 1) - 0.5 for size in matrix.shape)
    # Without edges, PDF viewers show seams between the cells.
    cells = axes.pcolormesh(columns, rows, matrix, edgecolors="face", linewidth=0.3, **colours)
    axes.invert_yaxis()
    if (scale := axes.figure.colorbar(cells, label=label).solids) is not None:
        scale.set(rasterized=False, edgecolor="face")
