"""Files of formats 2 and 3. They stand for users' files: never write them anew."""

from pathlib import Path

import numpy as np
import pennylane as qml
import pytest
import torch
from numpy.testing import assert_allclose

import qdiff

X = np.linspace(-1, 1, 12).reshape(6, 2)
STATES = np.array([[0.8, 0.1, 0.1j, 0.6], [0.1, 0.7, 0.7, 0.1]])
COUNTS = np.array([[600, 40, 50, 310], [200, 60, 40, 700]])


def bell(angle):
    qml.RY(angle, 0)
    qml.CNOT([0, 1])


def ladder(x, weights):
    qml.RY(x[0] * weights[0], 0)
    qml.RY(x[1] + weights[1], 1)
    qml.CNOT([0, 1])
    return qml.expval(qml.Z(1)), qml.expval(qml.X(0))


def bell_words(x):
    bell(x[..., 0])
    return qml.expval(qml.Z(1)), qml.expval(qml.X(0) @ qml.X(1))


def measured(device):
    return qml.QNode(lambda: [bell(1.0), qml.probs()][1], device)()


OUTPUTS = {
    "regressor": lambda model: model.predict(X),
    "classifier": lambda model: model.predict_proba(X),
    "layer": lambda layer: layer(torch.tensor(X)).detach(),
    "svc": lambda model: model.decision_function(X),
    "svr_with_projection": lambda model: model.predict(np.tile(X, 10) + 1),
    "fidelity_kernel": lambda kernel: kernel(X),
    "inference": lambda inference: inference.query("lung", {"xray": "yes"}).table,
    "posterior": lambda posterior: posterior.interval({"lung": "yes"}),
    "trajectory_device": measured,
    "denoiser": lambda model: abs(model.transform(STATES)),
    "mitigator": lambda model: model.estimate(COUNTS).interval(qml.Z(0) @ qml.Z(1)),
    "mitigated_regressor": lambda model: qdiff.intervals(model.predict, X)[:3],
}
# The kinds that are new in format 3, or that hold more there.
NEW_OUTPUTS = {
    "wide_regressor": OUTPUTS["regressor"],
    "ansatz_classifier": OUTPUTS["classifier"],
    "ansatz_layer": OUTPUTS["layer"],
    "projected_svc": OUTPUTS["svc"],
    "tuned_svr": OUTPUTS["regressor"],
    "projected_kernel": OUTPUTS["fidelity_kernel"],
    "posterior": OUTPUTS["posterior"],
    "pauli_device": measured,
    "expval_mitigator": lambda model: model.estimate(X[:, :1], X[:, None] / 2, 0.01).interval(0.9),
    "mitigated_regressor": OUTPUTS["mitigated_regressor"],
}
FORMATS = {"v2": OUTPUTS, "v3": NEW_OUTPUTS}
FUNCTIONS = {"ansatz_classifier": ladder, "ansatz_layer": ladder, "expval_mitigator": bell_words}


def output(path):
    needs = [FUNCTIONS.get(path.stem, bell)] * len(qdiff.storage.read_needs(path))
    return FORMATS[path.parent.name][path.stem](qdiff.load(path, *needs))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("file", [f"{key}/{name}" for key in FORMATS for name in FORMATS[key]])
def test_a_stored_model_gives_what_it_gave(file):
    path = Path(__file__).parent / f"{file}.qdiff"
    with np.load(path.with_name("outputs.npz")) as outputs:
        assert_allclose(output(path), outputs[path.stem], atol=1e-4)  # networks are in float32
