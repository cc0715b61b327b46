import numpy as np
import pytest

from qdiff.datasets import make_cosets
from tests.data import shared_data

TREE = [(0, 2), (3, 4), (2, 5), (1, 4), (2, 3), (4, 6)]
GRAPHS = {"graph7": TREE, "graph10": [(i, i + 1) for i in range(9)]}


@pytest.fixture
def tree():
    return TREE


@pytest.fixture
def cosets():
    return make_cosets(TREE, 60, random_state=0)


@pytest.fixture
def public():
    """The data of qiskit-community/prototype-quantum-kernel-training, where a copy is at hand."""

    def load(name):
        table = np.loadtxt(shared_data(f"cosets/dataset_{name}.csv"), delimiter=",")
        return GRAPHS[name], table[:, :-1], table[:, -1]

    return load


@pytest.fixture
def rng():
    return np.random.default_rng(0)
