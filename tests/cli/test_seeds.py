"""`data.split_seed` decides the data and the test rows, and `seed` all else."""

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.usefixtures("unrendered")

SMALL = ("epochs=1", "qubits=2", "layers=1", "early_stopping=false")
ISING = ("qubits=2", "steps=1", "examples=20", "test_size=4", "iterations=5")
# Each task's arguments, and the table and columns that show its test data and its answers.
TASKS = {
    "regression": (("data.path=table.csv", *SMALL), "predictions", "row", "predicted"),
    "classification": (SMALL, "predictions", "row", "probability setosa"),
    "kernel": (("n_qubits=2", "align=null", "shots=1"), "predictions", "row", "predicted"),
    "denoise": (("qubits=1", "examples=40", "iterations=5"), "fidelity", "forward", "reverse"),
    "mitigate": (ISING, "values", "ideal", "raw"),
}


@pytest.mark.parametrize(
    "task", ["regression", *(pytest.param(task, marks=pytest.mark.slow) for task in [*TASKS][1:])]
)
def test_the_seed_changes_the_answers_and_not_the_test_data(run_task, task):
    arguments, table, data, answers = TASKS[task]
    np.savetxt("table.csv", np.random.default_rng(0).normal(size=(40, 3)), delimiter=",")
    first, reseeded, split_anew = (
        pd.read_csv(run_task(f"task={task}", *arguments, seed).folder / f"{table}.csv")
        for seed in ("seed=0", "seed=1", "data.split_seed=1")
    )
    assert reseeded[data].equals(first[data])
    assert not reseeded[answers].equals(first[answers])
    assert not split_anew[data].equals(first[data])


def test_the_split_can_follow_the_seed(command):
    shown = command("seed=7", "data.split_seed=${seed}", "--cfg", "job", "--resolve").out
    assert "split_seed: 7" in shown
