"""Edge colouring, and the choice of qubits by calibration."""

import copy

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_aer import AerSimulator

import qdiff
from qdiff import CovariantMap
from qdiff._graphs import colour_edges, read_graph
from qdiff.noise import best_qubits, find_backend


def is_proper(edges, colours):
    ends = [(wire, colour) for edge, colour in zip(edges, colours, strict=True) for wire in edge]
    return len(set(ends)) == len(ends)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 7), st.integers(8, 15)), min_size=1, max_size=60))
def test_a_graph_with_no_odd_cycle_gets_as_many_colours_as_its_degree(edges):
    colours = colour_edges(edges)
    assert is_proper(edges, colours)
    assert 1 + max(colours) == np.bincount(np.ravel(edges)).max()


@pytest.mark.parametrize("seed", range(5))
def test_any_graph_is_coloured_properly(seed):
    graph = nx.gnp_random_graph(25, 0.2 * (seed + 1), seed)
    colours = colour_edges(list(graph.edges))
    assert is_proper(list(graph.edges), colours)
    assert max(colours) < 1.3 * max(degree for _, degree in graph.degree)


@pytest.mark.parametrize(("name", "dead"), [("fake_fez", 7), ("fake_marrakesh", 13)])
def test_the_best_qubits_are_connected_by_live_couplers_and_beat_the_rest(name, dead):
    backend = find_backend(name)
    errors = backend.target["cz"]
    qubits, edges = best_qubits(name, 100)
    graph = nx.Graph(edges)
    assert len(graph) == len(set(qubits)) == 100 and nx.is_connected(graph)
    used = [errors[qubits[a], qubits[b]].error for a, b in edges]
    assert np.mean(used) < 0.75 * np.mean([e.error for e in errors.values() if e.error < 1])
    assert len(best_qubits(name).edges) == len(errors) // 2 - dead
    assert read_graph(backend) == (best_qubits(name).edges, 156)
    assert CovariantMap.from_backend(name, 100).graph() == (edges, 100)


def test_the_choice_follows_the_calibration():
    line = [[a, a + 1] for a in range(5)]
    backend = GenericBackendV2(6, ["sx", "rz", "cz"], coupling_map=line, seed=0)
    backend.target["cz"][1, 2].error = 1.0
    assert best_qubits(backend, 4).qubits == (2, 3, 4, 5)
    assert len(best_qubits(backend, 5).edges) == 3  # no five are connected
    backend.target["measure"][3,].error = backend.target["measure"][4,].error = 0.3
    assert best_qubits(backend, 2).qubits == (0, 1)
    backend.target["sx"][5,].error = 1.0
    assert copy.deepcopy(CovariantMap(backend)).graph() == (((0, 1), (2, 3), (3, 4)), 6)


def test_a_simulator_couples_all_pairs():
    assert best_qubits(AerSimulator(), 3).edges == ((0, 1), (0, 2), (1, 2))


def test_an_iterator_is_refused_since_it_would_soon_be_a_graph_with_no_edge():
    with pytest.raises(TypeError, match=r"list\(edges\)"):
        qdiff.QuantumRegressor(edges=zip([0, 1], [1, 2], strict=True)).fit([[0.0], [1.0]], [0, 1])
