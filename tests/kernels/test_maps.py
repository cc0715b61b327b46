import networkx as nx
import numpy as np
import pennylane as qml
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from qdiff.kernels import CovariantMap, FeatureMap, FidelityKernel, TableMap, ZZMap
from tests.kernels.reference import row_by_row


def test_covariant_map_is_the_published_circuit(rng):
    theta, X = rng.normal(size=3), rng.normal(size=(5, 6))

    def published(x):
        for wire in range(3):
            qml.RY(theta[wire], wire)
        qml.CZ([0, 1])
        qml.CZ([0, 2])
        for wire in range(3):
            qml.RZ(-2 * x[2 * wire + 1], wire)
            qml.RX(-2 * x[2 * wire], wire)

    feature_map = CovariantMap([(0, 1), (2, 0)], theta)
    expected = row_by_row(published, X, 3)
    np.testing.assert_allclose(FidelityKernel(feature_map)(X), expected, atol=1e-12)
    np.testing.assert_allclose(row_by_row(feature_map, X, 3), expected, atol=1e-12)


def test_edges_may_come_in_any_form_and_both_directions():
    from qiskit.transpiler import CouplingMap

    forms = [
        [(0, 1), (1, 0), (2, 1)],
        np.array([[0, 1], [1, 2]]),
        nx.path_graph(3),
        CouplingMap.from_line(3),
    ]
    assert {CovariantMap(edges).graph() for edges in forms} == {(((0, 1), (1, 2)), 3)}


def test_graph_from_a_backend():
    assert CovariantMap.from_backend("fake_manila").graph()[0] == ((0, 1), (1, 2), (2, 3), (3, 4))
    edges, n_wires = CovariantMap.from_backend("fake_torino", n_wires=20).graph()
    assert n_wires == 20
    assert nx.is_connected(nx.Graph(edges))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: CovariantMap([(0, 5)], n_wires=3), r"edge \(0, 5\) is off the graph"),
        (lambda: CovariantMap([(-1, 0)]), "off the graph"),
        (lambda: CovariantMap([(1, 1)]), "two different wire numbers"),
        (lambda: CovariantMap([]), "empty"),
        (lambda: CovariantMap([(0, 1), (1, 5)]), r"edge \(1, 5\) is off a graph of 3 wires"),
        (lambda: CovariantMap([(0, 1)]), "takes 4 features, two a wire; got 6"),
        (lambda: CovariantMap([(0, 2)], [1, 2]), "one for each of the 3 wires"),
        (lambda: CovariantMap([(0, 2)], np.nan), "finite"),
        (lambda: ZZMap(4), "takes 4 features; got 6"),
        (lambda: ZZMap(edges=[(0, 6)]), "off the graph"),
        (lambda: ZZMap(edges="fake_fez"), r"ZZMap.from_backend\('fake_fez', \d\)"),
        (lambda: FeatureMap(lambda x: qml.RX(x[6], 0)), "reads past the 6 features"),
        (lambda: FeatureMap(lambda x: qml.RX(x[0], 0), n_features=1), "takes 1 features; got 6"),
        (lambda: FeatureMap(lambda x: qml.RX(x[0], "a")), "numbered from 0"),
    ],
)
def test_a_map_that_does_not_fit_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        FidelityKernel(make())(np.zeros((2, 6)))


@pytest.mark.parametrize(
    ("edges", "theirs"), [("full",) * 2, ("linear",) * 2, ("ring", "circular")]
)
def test_zz_map_agrees_with_qiskit(rng, edges, theirs):
    from qiskit.circuit.library import zz_feature_map
    from qiskit.quantum_info import Statevector

    X = rng.normal(size=(4, 4))
    circuit = zz_feature_map(4, reps=2, entanglement=theirs)
    states = np.array([Statevector(circuit.assign_parameters(x)).data for x in X])
    expected = np.abs(states @ states.conj().T) ** 2
    np.testing.assert_allclose(FidelityKernel(ZZMap(edges=edges))(X), expected, atol=1e-12)


@pytest.mark.parametrize("n_features", [1, 3, 7, 13, 64])
def test_table_map_is_close_to_the_rbf_kernel_and_stationary(rng, n_features):
    X = rng.normal(size=(30, n_features))
    kernel = FidelityKernel(TableMap())
    assert np.abs(kernel(X) - rbf_kernel(X)).mean() < 0.03
    np.testing.assert_allclose(kernel(X + 5), kernel(X), atol=1e-12)


def test_table_map_refuses_more_features_than_it_can_tell_apart():
    with pytest.raises(ValueError, match="at most 3,252 features"):
        FidelityKernel(TableMap())(np.zeros((2, 3253)))


def test_a_subclass_of_the_covariant_map_is_not_contracted_as_its_parent(rng):
    class Doubled(CovariantMap):
        def operations(self, X, theta, wires):
            return super().operations(2 * X, theta, wires)

    edges, X = [(i, i + 1) for i in range(13)], rng.normal(scale=0.1, size=(3, 28))
    expected = FidelityKernel(CovariantMap(edges))(2 * X)
    np.testing.assert_allclose(FidelityKernel(Doubled(edges))(X), expected, atol=1e-12)
