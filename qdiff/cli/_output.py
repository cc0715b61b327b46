"""What a run leaves in its folder: metrics, tables, plots and the model."""

import csv
import io
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from qdiff.cli._figures import draw
from qdiff.storage import atomic_write, save

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Metrics: TypeAlias = Mapping[str, object]

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Output:
    """The folder of one run. Every file in it is written whole or not at all."""

    def __init__(self, folder: Path, formats: Sequence[str] = ("png",)) -> None:
        self.folder, self.formats = folder, formats

    def metrics(self, metrics: Metrics) -> Metrics:
        """Write ``metrics.json``, print its single values, and return what it holds."""
        plain = {name: _plain(value) for name, value in metrics.items()}
        with atomic_write(self.folder / "metrics.json") as file:
            file.write(json.dumps(plain, indent=2).encode() + b"\n")
        for name, value in plain.items():
            if not isinstance(value, list | dict):
                print(f"{name}: {value:.6g}" if isinstance(value, float) else f"{name}: {value}")
        print(f"Results are in {self.folder}")
        return plain

    def table(self, name: str, columns: Mapping[str, Iterable[object]]) -> None:
        """Write a data frame, or a mapping of names to columns, as ``name.csv``."""
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(map(_inert, columns))
        writer.writerows(zip(*(map(_inert, columns[name]) for name in columns), strict=True))
        # Without a byte-order mark, Excel reads anything but ASCII in the wrong encoding.
        encoding = "ascii" if text.getvalue().isascii() else "utf-8-sig"
        with atomic_write(self.folder / f"{name}.csv") as file:
            file.write(text.getvalue().encode(encoding))

    def panels(self, name: str, count: int) -> AbstractContextManager[list["Axes"]]:
        """Yield the axes of a plot with several panels, and then save it in each format."""
        return draw(self.folder / name, self.formats, count)

    @contextmanager
    def figure(self, name: str) -> Iterator["Axes"]:
        """Like `panels`, for one panel."""
        with self.panels(name, 1) as (axes,):
            yield axes

    def model(self, model: object, schema: object = None) -> None:
        """Write ``model.qdiff``, with the columns that ``task=predict`` is to look for."""
        notes = None if schema is None else {"table": vars(schema)}
        save(model, self.folder / "model.qdiff", notes=notes)


def _plain(value: object) -> object:
    """Turn NumPy's types into JSON's, which has no NaN."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _inert(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula. NaN is no value."""
    if isinstance(cell, float) and math.isnan(cell):
        return None
    if not isinstance(cell, str) or not cell.lstrip(" ").startswith(_FORMULA_STARTS):
        return cell
    return cell if cell[1:].replace(".", "", 1).isdecimal() and cell[0] == "-" else f"'{cell}"
