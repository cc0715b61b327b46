"""The Pauli suite's model of 3 layers by state vectors, one for each qubit's light cone, in JAX.

Its two layers of ZZ reach two edges from a qubit. On a heavy-hex graph that is a tree of at most 7
qubits, and cones of one shape share their compiled code.
"""

from collections import defaultdict

import jax
import networkx as nx
import numpy as np

from benchmarks import ansatz


def cones_by_shape(edges):
    """For each tuple of the neighbours' numbers of children, the wires of its cones."""
    graph, cones = nx.Graph(edges), defaultdict(list)
    for centre in graph:
        near = sorted(graph[centre], key=graph.degree)
        far = [other for wire in near for other in graph[wire] if other != centre]
        cones[tuple(graph.degree(wire) - 1 for wire in near)].append([centre, *near, *far])
    return {shape: np.array(wires) for shape, wires in cones.items()}


def z_at_centre(shape, angles):
    """`angles` are those of the cone's wires, with shape (layers, wires, 3)."""
    tc, n_inner = ansatz.tensorcircuit(), 1 + len(shape)
    inner = [(0, wire) for wire in range(1, n_inner)]
    parents = np.repeat(range(1, n_inner), shape).tolist()
    outer = [(parent, wire) for wire, parent in enumerate(parents, n_inner)]
    circuit = tc.Circuit(angles.shape[1])
    layers = (angles.shape[1], inner + outer), (n_inner, inner), (1, [])
    for turns, (n_wires, edges) in zip(angles, layers, strict=True):
        for wire in range(n_wires):
            for axis, rotate in enumerate((circuit.ry, circuit.rz, circuit.rx)):
                rotate(wire, theta=turns[wire, axis])
        for edge in edges:
            circuit.rzz(*edge, theta=np.pi / 2)
    return ansatz.z_values(circuit.state())[0]


def gradient_step(edges, angles):
    """The gradient of the sum of all <Z>, over rows of `angles`."""
    cones = cones_by_shape(edges)

    def total(row):
        return sum(
            jax.vmap(lambda own, shape=shape: z_at_centre(shape, own), 1)(row[:, wires]).sum()
            for shape, wires in cones.items()
        )

    return ansatz.jax_step(lambda rows: jax.lax.map(jax.grad(total), rows, batch_size=8), angles)
