"""Each task's default run in a new process, timed once, with the engine already compiled.

Beside a task stands the time that a bare Python process takes to import the task's libraries and
exit. The command can take less, since it spares Python's garbage collector most of its searches.
JAX is installed here, so PennyLane imports that too. `task=all` runs the examples of regression,
kernels, inference and denoising in one process. A sweep's time includes its summary.
"""

import compileall
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import make_friedman1

import qdiff
from benchmarks.harness import Figure, Timing

QDIFF = ["-m", "qdiff.cli"]
# What any program on these libraries waits for, before it does anything.
IMPORTS = dict.fromkeys(
    ("regression", "classification", "predict", "kernel"), "pennylane, torch, sklearn.svm"
) | {"bayes": "pandas, networkx, matplotlib.figure", "jobs": "hydra, numpy"}
NEEDED = {"predict": ["model=regression", "data.path=new.csv"], "jobs": ["ibm.job_dir=empty"]}
SWEEP = ("task=classification", "epochs=40", "layers=1,2,4", "seed=range(4)")
# A child's peak memory starts at its parent's, so a small process stands between it and this one.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def process(folder, *arguments):
    """The seconds and the peak gigabytes of a new Python process."""
    command = [sys.executable, "-c", MEASURE, sys.executable, *arguments]
    took, kibibytes = map(float, subprocess.check_output(command, cwd=folder).split())
    return took, kibibytes * 1024 / 1e9


def write_table(path, rows):
    X, y = make_friedman1(rows, 10, noise=1, random_state=0)
    names = [f"x{k}" for k in range(10)]
    pd.DataFrame(np.column_stack([X, y]).round(6), columns=[*names, "y"]).to_csv(path, index=False)


def run():
    compileall.compile_dir(Path(qdiff.__file__).parent, quiet=1)  # as pip does
    with tempfile.TemporaryDirectory() as folder:
        # This compiles the engine and the kernels' code, if nothing has yet.
        process(folder, *QDIFF, "task=all", "tasks=[regression,kernel]")
        for name, arguments in (
            ("import qdiff", ["-c", "import qdiff"]),
            ("qdiff --help", [*QDIFF, "--help"]),
        ):
            yield Figure(f"`{name}` in a new process", f"{process(folder, *arguments)[0]:.2f} s")

        Path(folder, "new.csv").write_text("x\n0.5\n")
        floors = {
            libraries: process(folder, "-c", f"import {libraries}")[0]
            for libraries in set(IMPORTS.values())
        }
        for task, libraries in IMPORTS.items():
            extra = NEEDED.get(task, [])
            took, _ = process(folder, *QDIFF, f"task={task}", f"hydra.run.dir={task}", *extra)
            floor = {f"import {libraries}": floors[libraries]}
            yield Timing(f"qdiff task={task}", "command line", took, references=floor)

        for launcher in "--multirun", "launcher=joblib":
            took, _ = process(folder, *QDIFF, launcher, *SWEEP, "hydra.sweep.dir=study")
            yield Timing(f"A sweep of 12 iris classifiers, {launcher}", "command line", took)
        took, _ = process(folder, *QDIFF, "task=summary", "sweep=study")
        yield Timing("qdiff task=summary, of that sweep", "command line", took)

        for rows in 20_000, 200_000:
            write_table(Path(folder, "table.csv"), rows)
            took, peak = process(folder, *QDIFF, "data.path=table.csv", "epochs=5")
            name = f"`qdiff task=regression` on a CSV of {rows:,} rows, 5 epochs"
            yield Figure(name, f"{took:.1f} s, {peak:.2f} GB")

        for task in "denoise", "mitigate", "all":
            took, _ = process(folder, *QDIFF, f"task={task}")
            yield Timing(f"qdiff task={task}", "command line", took)
