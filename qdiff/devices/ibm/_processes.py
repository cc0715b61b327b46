"""What a process can know of the budgets and dry runs of those that started it."""

import multiprocessing
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_IMPORTED_BY = os.getpid()


@contextmanager
def announced(block: str) -> Iterator[Path]:
    """A folder that this process's descendants find, also those that are running already."""
    prefix = f"qdiff-{block}-{os.getpid()}-"
    with tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def announced_by_parents(block: str) -> list[Path]:
    """The folder of each such ``block`` that is open above this process, the outermost first."""
    folders = []
    for parent in reversed(psutil.Process().parents()):
        with suppress(OSError, psutil.Error):
            found = sorted(Path(tempfile.gettempdir()).glob(f"qdiff-{block}-{parent.pid}-*"))
            # An older one was left by a killed process that had the same id.
            folders += [each for each in found if each.stat().st_mtime > parent.create_time() - 1]
    return folders


def is_worker() -> bool:
    """Whether this process was forked, or runs tasks for multiprocessing, joblib, Dask or Ray."""
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].get_worker() is not None
    is_child = multiprocessing.parent_process() is not None or os.getpid() != _IMPORTED_BY
    return is_child or "RAY_RAYLET_PID" in os.environ
