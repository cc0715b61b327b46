"""The command with a user's own circuit, loss and optimiser."""

import sys

import numpy as np
import pandas as pd
import pytest

import qdiff

pytestmark = pytest.mark.usefixtures("unrendered")

MODULE = """
import pennylane as qml
import qdiff

def circuit(x, weights):
    for wire, w in enumerate(weights):
        qml.RY(w[0] * x[0] + w[1], wire)
    return [qml.expval(qml.X(wire)) for wire in range(len(weights))]

def make(wires=2):
    return qdiff.Ansatz(circuit, (wires, 2))

ready = make()
"""
TABLE = ("data.path=table.csv", "data.target=y")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "own_circuits.py").write_text(MODULE)
    x = np.linspace(-1, 1, 50)
    pd.DataFrame({"x": x, "y": np.sin(2 * x)}).to_csv(tmp_path / "table.csv", index=False)
    yield
    sys.modules.pop("own_circuits", None)


@pytest.mark.parametrize(
    "keys",
    [
        "ansatz._target_=own_circuits.circuit ansatz.weights=[2,2]",
        "ansatz._target_=own_circuits.ready",
        "ansatz._target_=own_circuits.make +ansatz.wires=2",
        "ansatz._target_=qdiff.Ansatz ansatz.function=own_circuits.circuit ansatz.weights=[2,2]",
    ],
)
def test_an_ansatz_trains_and_predicts(run_task, keys):
    trained = run_task(*TABLE, *keys.split(), "optimizer=lbfgs", "loss=huber", "epochs=30")
    assert trained.metrics["qubits"] == 2
    assert trained.metrics["test_r2"] > 0.99
    again = run_task("task=predict", f"model={trained.folder}", *TABLE, *keys.split())
    assert again.metrics["test_r2"] > 0.99


def test_the_example_takes_an_ansatz_and_a_file_names_no_code(run_task, refused):
    trained = run_task("ansatz._target_=own_circuits.ready")
    assert trained.metrics["test_r2"] > 0.99
    predict = ("task=predict", f"model={trained.folder}", *TABLE)
    assert "ansatz._target_=MODULE.circuit" in refused(*predict)
    assert run_task(*predict, "ansatz._target_=own_circuits.circuit").metrics["test_r2"] > 0.99


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("ansatz._target_=absent.circuit", "cannot import absent.circuit"),
        ("ansatz._target_=own_circuits.circuit", "the shape of its weights"),
        ("optimizer=newton", "optimizer must be one of"),
    ],
)
def test_mistakes_get_one_line(refused, key, words):
    assert words in refused(key)


def test_class_weights_reach_the_model(run_task):
    result = run_task("task=classification", "class_weight={setosa:5}", "epochs=1")
    assert qdiff.load(result.folder / "model.qdiff").class_weight == {"setosa": 5}
