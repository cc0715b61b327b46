"""The record on disk of every job: its tag before it is sent, its id, and then its results.

Journals hold results that were paid for, so entries keep their names, and only ever gain fields.
"""

import json
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from qdiff.storage import atomic_write

Results = list[np.ndarray]
"""For each PUB of a job, the Sampler's packed bits or the Estimator's values."""


class JobError(OSError):
    """Raised when a job fails, or its result cannot be fetched. Other jobs' results are kept."""


class Entry:
    """One job's files: ``NAME.json`` says where it is at IBM, and ``NAME.npz`` has its results."""

    def __init__(self, folder: Path, name: str) -> None:
        self.name = name
        self.path = folder / f"{name}.json"

    @property
    def has_results(self) -> bool:
        return self.path.with_suffix(".npz").exists()

    def read(self) -> dict[str, Any]:
        """The ``tag`` and ``job_id`` of the current attempt, and what else is known of it."""
        try:
            return json.loads(self.path.read_bytes()) if self.path.exists() else {}
        except ValueError as error:
            raise JobError(
                f"The journal entry {self.path} is damaged. Delete it to pay for its job again."
            ) from error

    def update(self, **changes: object) -> None:
        record = self.read() | changes
        with atomic_write(self.path) as file:
            file.write(json.dumps(record, indent=1).encode())

    def failed(self, job_id: str, **changes: object) -> None:
        """Note that the job will never have a result."""
        failed = [*self.read().get("failed", []), job_id]
        self.update(tag=None, job_id=None, failed=failed, **changes)

    def load(self) -> Results | None:
        """The results, or None if they must be fetched."""
        try:
            with self.path.with_suffix(".npz").open("rb") as file, np.load(file) as arrays:
                return list(arrays.values())
        except (FileNotFoundError, BadZipFile, EOFError, ValueError):
            return None

    def save(self, results: Results) -> None:
        """Keep the results."""
        with atomic_write(self.path.with_suffix(".npz")) as file:
            np.savez_compressed(file, *results)


def entries_in(folder: Path) -> list[Entry]:
    """All entries of a journal, those of seeds too."""
    return [Entry(folder, path.stem) for path in sorted(folder.glob("*-*.json"))]
