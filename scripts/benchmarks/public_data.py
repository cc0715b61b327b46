"""Published data sets, which are not part of the repository. Tests and benchmarks both ask here."""

import json
import os
from pathlib import Path

FOLDER = Path(os.environ.get("QDIFF_DATA", Path(__file__).parents[3] / "shared" / "data"))


def find(name: str) -> Path | None:
    """The file or folder `name` inside the folder that QDIFF_DATA names, if it is there."""
    path = FOLDER / name
    return path if path.exists() else None


def eagle_edges(folder: Path) -> list[tuple[int, int]]:
    """The couplers of ``hardware/eagle-127``, in three layers of disjoint pairs."""
    layers = json.loads((folder / "edges.json").read_text(encoding="utf-8"))["layers"]
    return [tuple(edge) for layer in layers for edge in layer]
