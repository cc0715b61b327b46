"""The exact values that Kim et al. published for their 127-qubit circuits, Nature 618, 500."""

import pandas as pd
import pennylane as qml
import pytest
from numpy.testing import assert_allclose

from scripts.benchmarks.public_data import eagle_edges
from tests.data import shared_data
from tests.devices.pauli.circuits import kicked_ising

ROUNDING = 1e-6


@pytest.fixture
def eagle():
    return shared_data("hardware/eagle-127")


def five_steps(folder, observables, angles):
    circuit = kicked_ising(eagle_edges(folder), 5, observables)
    return qml.QNode(circuit, qml.device("qdiff.pauli"))(angles.to_numpy())


def test_every_z(eagle):
    table = pd.read_csv(eagle / "z_5_steps.csv").pivot(index="qubit", columns="theta_h")["exact"]
    assert table.size == 1651
    assert_allclose(
        five_steps(eagle, list(map(qml.Z, table.index)), table.columns), table, atol=ROUNDING
    )


def test_the_word_of_weight_ten(eagle):
    table = pd.read_csv(eagle / "weight10_5_steps.csv")
    word = qml.prod(
        *map(qml.X, (13, 29, 31)), *map(qml.Y, (9, 30)), *map(qml.Z, (8, 12, 17, 28, 32))
    )
    assert_allclose(five_steps(eagle, [word], table.theta_h)[0], table.exact, atol=ROUNDING)
