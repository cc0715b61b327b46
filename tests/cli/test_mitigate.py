import csv

import numpy as np
import pytest

import qdiff


def test_a_run_compares_the_methods_and_saves_its_model(run_task):
    run = run_task("task=mitigate", "qubits=2", "examples=40", "test_size=30", "iterations=200")
    metrics = run.metrics
    assert metrics["mitigated_rmse"] < metrics["readout_rmse"] < metrics["raw_rmse"]
    assert metrics["zne_rmse"] < metrics["raw_rmse"]
    assert (run.folder / "errors.png").exists()
    rows = list(csv.DictReader((run.folder / "values.csv").read_text().splitlines()))
    errors = [float(row["mitigated"]) - float(row["ideal"]) for row in rows]
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(metrics["mitigated_rmse"])
    estimate = qdiff.load(run.folder / "model.qdiff").estimate([2000, 500, 500, 1096])
    assert estimate.probabilities.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["backend=auto"], "no noise model"),
        (["shots=null"], "shots"),
        (["low=2"], "high"),
        (["backend=fake_guadalupe", "qubits=12"], "at most 8 wires"),
    ],
)
def test_mistakes_get_one_line(refused, overrides, message):
    assert message in refused("task=mitigate", *overrides)


CIRCUIT = """
import pennylane as qml

def circuit(angle):
    qml.RY(angle, 0)
    qml.CNOT((0, 1))
"""


def write_table(folder, change=lambda rows: rows):
    """A Bell-like pair whose values decay by exp(−0.2 gain), with its rows in no order."""
    rows = [
        [angle, name, gain, exact * np.exp(-0.2 * gain), 0.002, int(angle in (0, 1.5)), exact]
        for gain in (3, 1)
        for angle in (0.9, 0, 1.5, 0.4)
        for name, exact in [("z(1)", np.cos(angle)), ("X1 X0", np.sin(angle))]
    ]
    header = ["Angle", "Observable", "Gain", "Value", "Error", "Known", "Exact"]
    with (folder / "measured.csv").open("w", newline="") as file:
        csv.writer(file).writerows(change([header, *rows]))
    (folder / "pair.py").write_text(CIRCUIT)
    return "task=mitigate", "data.path=measured.csv", "circuit=pair.py"


@pytest.mark.parametrize("method", ["diffusion", "zne"])
def test_a_table_of_measured_values(run_task, tmp_path, method):
    run = run_task(*write_table(tmp_path), f"method={method}")
    rows = list(csv.DictReader((run.folder / "values.csv").read_text().splitlines()))
    assert [(row["Angle"], row["observable"]) for row in rows[:2]] == [
        ("0.9", "Z1"),
        ("0.9", "X0 X1"),
    ]
    truth = [np.cos(0.9), np.sin(0.9), np.cos(0.4), np.sin(0.4)]
    np.testing.assert_allclose([float(row["mitigated"]) for row in rows], truth, atol=0.01)
    assert run.metrics["mitigated_mae"] < run.metrics["raw_mae"] / 10
    assert (run.folder / "values.png").exists()


def with_cell(column, text):
    return lambda rows: [rows[0], [*rows[1][:column], text, *rows[1][column + 1 :]], *rows[2:]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[:-1], "lacks some observable at some gain"),
        (lambda rows: [*rows, rows[1]], "of an earlier row"),
        (lambda rows: [row[:4] for row in rows], "no column 'error'"),
        (
            lambda rows: [[str(c).replace("z(1)", "Z7") for c in row] for row in rows],
            "does not use",
        ),
        (with_cell(1, "energy"), "row 2, column 'Observable': 'energy' is no Pauli word"),
        (with_cell(3, "n/a"), "row 2, column 'Value'"),
        (with_cell(5, 1), "Mark all of its rows alike"),
    ],
    ids=["gap", "repeat", "errors", "wire", "word", "value", "known"],
)
def test_mistakes_in_a_table_get_one_line(refused, tmp_path, change, message):
    assert message in refused(*write_table(tmp_path, change))


def test_a_table_needs_its_circuit(refused, tmp_path):
    arguments = write_table(tmp_path)[:2]
    assert "circuit=FILE.py" in refused(*arguments)
    assert "no function 'other'" in refused(*arguments, "circuit=pair.py:other")
