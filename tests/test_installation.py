"""The package as users get it: built, installed elsewhere, and run far from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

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
    "summary": ["sweep=study"],
    "all": ["tasks=[regression]"],
}

pytestmark = pytest.mark.slow


def call(*arguments, **options):
    result = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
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


def test_every_task_runs_from_a_wheel_in_a_read_only_folder(source, tmp_path):
    call(sys.executable, "-m", "build", "--outdir", tmp_path, source)
    package = install(next(tmp_path.glob("*.whl")), tmp_path / "env")
    assert {path.stem for path in (package / "conf" / "task").iterdir()} == set(SMALLEST)
    make_read_only(package)
    files = set(package.rglob("*"))
    (tmp_path / "new.csv").write_text("x\n0.5\n")
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    sweep = ["--multirun", "task=bayes", "seed=0,1", "hydra.sweep.dir=study"]
    call(tmp_path / "env" / "bin" / "qdiff", *sweep, cwd=tmp_path, env=environment)
    for task, overrides in SMALLEST.items():
        arguments = [f"task={task}", *overrides, f"hydra.run.dir={task}"]
        call(tmp_path / "env" / "bin" / "qdiff", *arguments, cwd=tmp_path, env=environment)
        assert json.loads((tmp_path / task / "metrics.json").read_text())
    assert set(package.rglob("*")) == files


def test_a_sweep_runs_from_a_git_url(source, tmp_path):
    install(f"git+{source.as_uri()}", tmp_path / "env")
    call(tmp_path / "env" / "bin" / "qdiff", "--multirun", "seed=1,2", cwd=tmp_path)
    runs = [json.loads(path.read_text()) for path in tmp_path.glob("multirun/**/metrics.json")]
    assert [metrics["test_mse"] < 2e-4 for metrics in runs] == [True, True]
