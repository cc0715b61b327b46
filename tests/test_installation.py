"""The package as users get it: built, installed elsewhere, and run far from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
SMALLEST = {
    "regression": [],
    "classification": ["epochs=2"],
    "predict": ["model=regression", "data.path=new.csv"],
    "kernel": [],
    "bayes": [],
    "denoise": ["examples=100", "iterations=20", "draws=4"],
    "mitigate": ["qubits=2", "steps=1", "examples=20", "test_size=4", "iterations=20"],
    "jobs": [],
    "summary": ["sweep=sweep"],
    "all": ["tasks=[regression]"],
}
# A PYTHONPATH could lead back to the checkout.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

pytestmark = pytest.mark.slow


def call(*arguments, cwd=None, env=ENVIRONMENT):
    command = list(map(str, arguments))
    result = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=env)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository that holds the working tree's package."""
    folder = tmp_path_factory.mktemp("source")
    for name in "qdiff", "conf":
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", "LICENSE", ".gitignore":
        shutil.copy(ROOT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]:
        call(*git, *command)
    return folder


def install(requirement, folder):
    """Install into a new environment, which borrows this one's dependencies but not its qdiff."""
    venv.create(folder)
    python = folder / "bin" / "python"
    call(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", requirement)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    found = call(python, "-B", "-c", "import qdiff; print(qdiff.__file__)", cwd=folder)
    assert Path(found.strip()) == packages / "qdiff" / "__init__.py"
    return packages / "qdiff"


def make_read_only(package):
    for folder in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        if folder.name != "__pycache__" and folder.exists():
            # Permissions do not bind root, but nobody can make a cache where a file has its name.
            shutil.rmtree(folder / "__pycache__", ignore_errors=True)
            (folder / "__pycache__").touch()
            folder.chmod(0o555)


def wheel(source, folder):
    call(sys.executable, "-m", "build", "--outdir", folder, source)
    return next(folder.glob("*.whl"))


def git_url(source, folder):
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("requirement", [wheel, git_url])
def test_a_sweep_and_every_task_run_from_a_read_only_installation(requirement, source, tmp_path):
    package = install(requirement(source, tmp_path), tmp_path / "env")
    assert {path.stem for path in (package / "conf" / "task").iterdir()} == set(SMALLEST)
    make_read_only(package)
    files = set(package.rglob("*"))
    environment = ENVIRONMENT | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    qdiff = partial(call, tmp_path / "env" / "bin" / "qdiff", cwd=tmp_path, env=environment)

    qdiff("--multirun", "seed=1,2", "hydra.sweep.dir=sweep")
    summary = pd.read_csv(tmp_path / "sweep" / "summary.csv")
    assert summary.seed.tolist() == [1, 2]
    assert (summary.test_mse < 2e-4).all()
    assert (tmp_path / "sweep" / "summary.png").exists()

    (tmp_path / "new.csv").write_text("x\n0.5\n")
    for task, overrides in SMALLEST.items():
        qdiff(f"task={task}", *overrides, f"hydra.run.dir={task}")
        assert json.loads((tmp_path / task / "metrics.json").read_text())
    assert set(package.rglob("*")) == files
