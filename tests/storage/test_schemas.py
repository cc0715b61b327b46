"""A file holds all that a model is, under names of our own."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open
from sklearn.base import clone

import qdiff
from qdiff.storage import _storable, upgrades

X = pd.DataFrame(np.random.default_rng(0).normal(size=(8, 2)), columns=["a", "b"])
MODELS = [
    qdiff.QuantumRegressor(max_iter=1),
    qdiff.QuantumClassifier(max_iter=1),
    qdiff.QuantumSVC(qdiff.CovariantMap([], n_wires=1), max_iter=1),
    qdiff.QuantumSVR(max_iter=1),
    qdiff.FidelityKernel(qdiff.ZZMap(edges=nx.path_graph(2))),
    qdiff.CovariantMap(nx.path_graph(2)),
    qdiff.TableMap(),
    qdiff.ZZMap(),
]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("fitted", [False, True])
def test_every_attribute_comes_back_and_no_private_name_is_stored(model, fitted, tmp_path):
    if fitted and hasattr(model, "fit"):
        model = clone(model).fit(X, np.arange(8) % 2)
    qdiff.save(model, tmp_path / "model")
    assert vars(qdiff.load(tmp_path / "model")).keys() == vars(model).keys()
    with safe_open(tmp_path / "model", "np") as file:
        assert '["_' not in file.metadata()["content"]


@pytest.mark.parametrize(("version", "expected"), [(1, "until 2"), (2, "until 2"), (3, "today")])
def test_an_upgrade_serves_its_format_and_older_ones(version, expected, monkeypatch):
    monkeypatch.setattr(_storable, "_UPGRADES", {})
    monkeypatch.setattr(qdiff.ZZMap, "_if_missing", {"origin": "today"})
    name = "qdiff.kernels.ZZMap"
    upgrades(name, version=2)(lambda state: qdiff.ZZMap._from_stored({"origin": "until 2"}))
    assert _storable.find_builder(name, version)({}).origin == expected
