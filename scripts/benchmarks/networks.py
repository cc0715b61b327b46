"""The Bayesian networks and queries that are measured, for qdiff and for each peer."""

import numpy as np
import pyagrum
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork
from qiskit import QuantumCircuit, QuantumRegister
from qiskit.circuit.library import RYGate
from qiskit.primitives import StatevectorSampler
from qiskit_machine_learning.algorithms import QBayesian

from qdiff import QuantumInference

SHOTS = 4096
STANDARD = ("alarm", "insurance", "hailfinder", "hepar2", "win95pts", "andes")
QUERIES = {
    "burglary": ({"burglary": "yes"}, {"john_calls": "yes"}),
    "asia": ({"lung": "yes"}, {"xray": "yes", "dysp": "yes"}),
    # Every leaf is asked about, so that nothing can be pruned.
    "sachs": ({"Akt": "LOW", "Jnk": "LOW", "P38": "LOW", "PIP2": "LOW"}, {}),
    "child": ({"Disease": "TGA"}, {"LowerBodyO2": "<5", "CO2Report": ">=7.5"}),
}


def in_pgmpy(network):
    model = DiscreteBayesianNetwork(network.edges)
    model.add_nodes_from(network.nodes)
    for name, node in network.nodes.items():
        columns = node.table.reshape(-1, len(node.states)).T
        names = {member: list(network.states[member]) for member in (name, *node.parents)}
        sizes = node.table.shape[:-1]
        model.add_cpds(TabularCPD(name, len(columns), columns, list(node.parents), sizes, names))
    return VariableElimination(model)


def in_pyagrum(network):
    model = pyagrum.BayesNet()
    for name, node in network.nodes.items():
        model.add(pyagrum.RangeVariable(name, "", 0, len(node.states) - 1))
        for parent in reversed(node.parents):
            model.addArc(parent, name)
        model.cpt(name).fillWith(node.table.ravel().tolist())
    return model


def in_qiskit(network, asked, evidence):
    registers = {name: QuantumRegister(1, name) for name in network.nodes}
    circuit = QuantumCircuit(*registers.values())
    for name, node in network.nodes.items():
        wires = [registers[member][0] for member in (*node.parents, name)]
        for bits in np.ndindex(node.table.shape[:-1]):
            gate = RYGate(2 * np.arcsin(np.sqrt(node.table[bits][1])))
            setting = "".join(map(str, bits[::-1]))
            circuit.append(
                gate.control(len(bits), ctrl_state=setting, annotated=False) if bits else gate,
                wires,
            )
    codes = [{n: network.states[n].index(s) for n, s in d.items()} for d in (asked, evidence)]
    sampler = StatevectorSampler(default_shots=SHOTS, seed=np.random.default_rng(0))
    return lambda: QBayesian(circuit, sampler=sampler).inference(*codes)


def answer(network, asked, evidence, shots, backend="auto"):
    """Each call draws fresh shots."""
    rng = np.random.default_rng(0)
    inference = QuantumInference(network, shots, backend=backend, random_state=rng)
    return lambda: inference.query(list(asked), evidence).probability(asked)


def random_queries(network, rng):
    """A node with children, and up to five leaves as they are in one draw from the network."""
    parents = sorted({parent for parent, _ in network.edges})
    leaves = [name for name in network.nodes if name not in parents]
    for _ in range(10):
        drawn = {}
        for name, node in network.nodes.items():
            row = node.table[tuple(drawn[parent] for parent in node.parents)]
            drawn[name] = int(rng.choice(len(row), p=row))
        seen = rng.permutation(leaves).tolist()[: rng.integers(1, 6)]
        yield str(rng.choice(parents)), {name: drawn[name] for name in seen}


def by_name(network, seen):
    return {name: network.states[name][position] for name, position in seen.items()}
