"""The built-in circuit on a graph."""

import networkx as nx
import numpy as np
import pennylane as qml
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.base import clone

import qdiff
from qdiff import QuantumClassifier, QuantumRegressor, ReuploadingLayer
from qdiff.noise import best_qubits, find_backend
from tests.cli.conftest import command, refused, run_task  # noqa: F401

X = np.random.default_rng(0).uniform(-1, 1, (40, 2))
y = X[:, 0] * X[:, 1]
STAR = [(1, 0), (1, 2), (1, 3), (3, 4)]


def test_the_layer_is_the_circuit_on_those_edges():
    layer, x = ReuploadingLayer(2, 5, 2, edges=STAR, random_state=0), torch.tensor(X[:1])
    angles = layer.angles(x).detach().numpy()[0]

    @qml.qnode(qml.device("default.qubit"))
    def by_hand():
        for wire in range(5):
            qml.H(wire)
        for k, pairs in enumerate([STAR, []]):
            for wire, (turn, phase) in enumerate(angles[k]):
                qml.RY(turn, wire), qml.H(wire), qml.RZ(phase, wire)
            for pair in pairs:
                qml.CZ(pair)
        return [qml.expval(qml.Z(wire)) for wire in range(5)]

    assert_allclose(layer(x).detach()[0], by_hand(), atol=1e-12)


@pytest.mark.parametrize(("edges", "depth"), [("fake_fez", 3), ("ring", 2), ("linear", 2)])
def test_entanglers_are_in_parallel_layers(edges, depth):
    layer = ReuploadingLayer(1, 100, 2, edges=edges, backend="fake_fez", shots=1)
    assert qml.tape.QuantumScript(map(qml.CZ, layer.edges)).graph.get_depth() == depth


@pytest.mark.parametrize(
    ("make", "width", "pairs"),
    [
        (lambda: STAR, 5, STAR),
        (lambda: nx.Graph(STAR), 5, STAR),
        (lambda: "fake_fez", 4, best_qubits("fake_fez", 4).edges),
        (lambda: find_backend("fake_fez"), 4, best_qubits("fake_fez", 4).edges),
    ],
    ids=["pairs", "graph", "name", "backend"],
)
def test_a_model_keeps_its_edges_in_a_file(make, width, pairs, tmp_path):
    model = clone(QuantumRegressor(edges=make(), max_iter=2, random_state=0)).fit(X, y)
    assert model.n_qubits_ == width
    assert set(map(frozenset, model.layer_.edges)) == set(map(frozenset, pairs))
    qdiff.save(model, tmp_path / "model")
    loaded = qdiff.load(tmp_path / "model")
    assert_allclose(loaded.predict(X), model.predict(X))
    assert loaded.set_params(warm_start=True).fit(X, y).n_iter_ == 4


def test_a_classifier_learns_on_a_graph():
    model = QuantumClassifier(edges=STAR, early_stopping=False, max_iter=60, random_state=0)
    assert model.fit(X, y > 0).score(X, y > 0) >= 0.9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"edges": "star"}, "edges must be pairs of wires, one of"),
        ({"edges": STAR, "n_qubits": 3}, r"edge \(1, 3\) is off the graph"),
        ({"edges": "fake_manila", "n_qubits": 6}, "at most the 5 of fake_manila"),
        ({"edges": [(0, 0)]}, "two different"),
    ],
)
def test_wrong_edges_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        QuantumRegressor(**settings).fit(X, y)


def test_a_warm_start_cannot_change_the_edges():
    model = QuantumRegressor(max_iter=1, warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match="cannot change edges"):
        model.set_params(edges="linear").fit(X, y)


@pytest.mark.parametrize("edges", ["[[0,1],[1,2]]", "fake_manila"])
def test_the_command_takes_edges(edges, run_task):  # noqa: F811
    run_task("task=regression", "qubits=3", "epochs=1", f"edges={edges}")
    assert qdiff.load("run0/model.qdiff").layer_.edges == ((0, 1), (1, 2))


def test_the_command_gives_a_processor_s_edges_the_noise_of_their_qubits(run_task):  # noqa: F811
    settings = "qubits=30", "edges=fake_fez", "backend=qdiff.pauli", "device_noise=fake_fez"
    run_task("task=regression", "layers=2", "epochs=1", *settings)
    noise = qdiff.Noise.from_backend("fake_fez", best_qubits("fake_fez", 30).qubits)
    assert qdiff.load("run0/model.qdiff").backend.noise == noise
