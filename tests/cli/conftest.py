import json
import logging
import sys
from itertools import count
from types import SimpleNamespace

import pytest
from matplotlib.figure import Figure

from qdiff.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run `qdiff ARGUMENTS` in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HYDRA_FULL_ERROR", raising=False)
    # Hydra replaces the root logger's handlers; give it a list of its own to replace.
    monkeypatch.setattr(logging.root, "handlers", [])

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["qdiff", *map(str, arguments)])
        code = 0
        try:
            main()
        except SystemExit as ending:
            code = ending.code
        captured = capsys.readouterr()
        return SimpleNamespace(code=code, out=captured.out, err=captured.err)

    return run


@pytest.fixture
def unrendered(monkeypatch):
    """For tests that look at no plot: rendering takes longer than all else in a small run."""
    monkeypatch.setattr(Figure, "savefig", lambda *arguments, **options: None)


@pytest.fixture
def run_task(command, tmp_path):
    """Run a task that must succeed; the result has its `metrics`, `folder` and `out`."""
    numbers = count()

    def run(*overrides):
        folder = tmp_path / f"run{next(numbers)}"
        result = command(*overrides, f"hydra.run.dir='{folder}'")
        assert result.code == 0, result.err
        result.folder = folder
        result.metrics = json.loads((folder / "metrics.json").read_text())
        return result

    return run


@pytest.fixture
def refused(command):
    """Run a command that must fail with one line, and return that line."""

    def run(*overrides):
        result = command(*overrides)
        assert result.code == 1
        (line,) = result.err.splitlines()
        assert line.startswith("qdiff: error: ")
        return line

    return run
