"""Queries on the standard networks that pgmpy ships.

With `backend="auto"` a query is classical variable elimination, so its peers are classical too:
pgmpy, and pyAgrum's two exact engines. Each such row is ten random queries, of one node given up to
five leaves, and each query is planned afresh at each call.

The other rows run the Grover circuit on `qdiff.batch`. They claim no lead, since classical
inference gives the same posterior sooner, and since `qdiff.batch` takes two short cuts that no
processor has. It applies all of a node's controlled rotations in one pass over the state. And it
runs no gate of any Grover round: rounds only turn the prepared state within a plane, so it computes
that turn in closed form. PennyLane's simulators and Qiskit's `QBayesian` run every gate of every
round.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pyagrum
import torch

from benchmarks import networks
from benchmarks.harness import Figure, seconds
from benchmarks.networks import QUERIES, SHOTS, STANDARD, answer, by_name, random_queries
from benchmarks.race import race
from benchmarks.shot_noise import ShotNoise
from qdiff import BayesianNetwork, Node, QuantumInference

NO_CIRCUIT = "qdiff with no circuit"


def by_pyagrum(network, queries):
    """Each query is a node and its evidence: a state's position, or a weight for each state."""

    def posteriors(engine):
        tables = []
        for node, seen in queries:
            engine.setEvidence(seen)
            engine.setTargets({node})
            tables.append(engine.posterior(node).toarray())
        return np.concatenate(tables)

    model = networks.in_pyagrum(network)
    return {
        "pyAgrum's elimination": partial(posteriors, pyagrum.VariableElimination(model)),
        "pyAgrum's junction tree": partial(posteriors, pyagrum.LazyPropagation(model)),
    }


def plain_queries(name):
    network = BayesianNetwork.example(name)
    coded = list(random_queries(network, np.random.default_rng(2027)))
    named = [(node, by_name(network, seen)) for node, seen in coded]
    inference, classical = QuantumInference(network), networks.in_pgmpy(network)

    def ours():
        return np.concatenate([inference.query(*query).table for query in named])

    def pgmpy():
        factors = [classical.query([node], seen, show_progress=False) for node, seen in named]
        return np.concatenate([factor.values for factor in factors])

    job = f"Ten exact queries on {name}, {len(network.nodes)} nodes"
    return race(job, "inference", ours, {**by_pyagrum(network, coded), "pgmpy": pgmpy})


def uncertain_queries(name):
    """pyAgrum gets the network with the intervention already made, and weights for all evidence."""
    network, rng = BayesianNetwork.example(name), np.random.default_rng(2027)
    drawn, states = list(random_queries(network, rng)), network.states
    parents = {parent for parent, _ in network.edges} - {node for node, _ in drawn}
    forced = next(n for n in network.nodes.values() if n.parents and n.name in parents)
    certain = replace(forced, table=np.eye(len(forced.states))[0], parents=())
    cut = BayesianNetwork({**network.nodes, forced.name: certain}.values())
    queries, coded = [], []
    for node, seen in drawn:
        first, *others = seen
        weights = {other: rng.uniform(0.1, 1, len(states[other])).tolist() for other in others}
        queries.append((node, {first: list(states[first][1:])}, weights))
        coded.append((node, {first: [0] + [1] * (len(states[first]) - 1), **weights}))
    query = partial(QuantumInference(network).query, do={forced.name: forced.states[0]})

    def ours():
        return np.concatenate([query(n, sets, likelihood=soft).table for n, sets, soft in queries])

    job = f"Ten exact queries on {name}, with `do`, `likelihood` and a set of states"
    return race(job, "inference", ours, by_pyagrum(cut, coded))


def circuit(name):
    network, (asked, evidence) = BayesianNetwork.example(name), QUERIES[name]
    run = QuantumInference(network, SHOTS, random_state=0).query(list(asked), evidence)
    backends = ["lightning.qubit", "default.qubit"][: 2 if run.n_qubits < 12 else 1]
    references = {NO_CIRCUIT: answer(network, asked, evidence, SHOTS)}
    references |= {each: answer(network, asked, evidence, SHOTS, each) for each in backends}
    if name == "burglary":
        references["QBayesian"] = networks.in_qiskit(network, asked, evidence)
    return race(
        f"Grover circuit of a query on {name}, {run.n_qubits} qubits, {SHOTS:,} shots",
        "inference",
        answer(network, asked, evidence, SHOTS, "qdiff.batch"),
        {},
        references=references,
        noise=ShotNoise.of_probabilities(answer(network, asked, evidence, None)(), run.accepted),
    )


def sensitivity():
    network, (asked, evidence) = BayesianNetwork.example("asia"), QUERIES["asia"]
    tables = {n: torch.tensor(node.table, requires_grad=True) for n, node in network.nodes.items()}

    def gradient(backend):
        probability = answer(network.with_tables(tables), asked, evidence, None, backend)
        return lambda: torch.autograd.grad(probability(), list(tables.values()))[0]

    return race(
        "Gradient of a posterior in all tables of asia, through its circuit",
        "inference, torch",
        gradient("qdiff.batch"),
        {},
        references={NO_CIRCUIT: gradient("auto"), "lightning.qubit": gradient("lightning.qubit")},
    )


def too_dense():
    side, nodes = 40, []
    for i, j in np.ndindex(side, side):
        parents = [(a, b) for a, b in ((i - 1, j), (i, j - 1)) if min(a, b) >= 0]
        nodes.append(Node((i, j), [0, 1], np.full((2 ** len(parents), 2), 0.5), parents))
    inference = QuantumInference(BayesianNetwork(nodes))

    def refuse():
        with np.testing.assert_raises_regex(ValueError, "treewidth"):
            inference.query([(0, 0)], {(side - 1, side - 1): 1})

    return Figure("Time to refuse a 40 × 40 grid as too dense", f"{seconds(refuse) * 1e3:.0f} ms")


def run():
    yield from map(plain_queries, STANDARD)
    yield from map(uncertain_queries, ["alarm", "andes"])
    yield from map(circuit, QUERIES)
    yield sensitivity()
    yield too_dense()
