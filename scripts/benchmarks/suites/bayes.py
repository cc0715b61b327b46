"""Queries on Bayesian networks.

With `backend="auto"` a query is classical variable elimination, so its peers are pgmpy's and the
faster of pyAgrum's two exact engines. Each such row is ten random queries, of one node given up to
five leaves, planned afresh at each call. Their coverage is over 50 seeds of 4,096 shots a query.

The rows that name `qdiff.batch` run the Grover circuit. Its leads come from two short cuts. It
applies each `SelectPauliRot` in one pass, and it does not repeat the rounds' gates: it turns the
prepared state in its plane, so any number of rounds costs about as much as one. PennyLane's
simulators get the same operators, and decompose them. Qiskit's `QBayesian` runs a hand-wired
circuit with its default settings. Results with shots must agree within five standard errors.

The exponent and the saving count preparations alone. They leave out the two sign flips of each
round, which `resources` counts. The noisy figures are of a fake, and say nothing of real hardware.
"""

import numpy as np
import pyagrum
import torch
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork
from qiskit import QuantumCircuit, QuantumRegister
from qiskit.circuit.library import RYGate
from qiskit.primitives import StatevectorSampler
from qiskit_machine_learning.algorithms import QBayesian

from benchmarks.harness import Figure, seconds
from benchmarks.race import race
from qdiff import BayesianNetwork, Node, QuantumInference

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
    inference = QuantumInference(network, shots, backend=backend, random_state=0)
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


def standard_network(name):
    """The race, the largest difference from pgmpy, and whether each interval covers."""
    network, rng = BayesianNetwork.example(name), np.random.default_rng(2027)
    coded = list(random_queries(network, rng))
    named = [(node, {n: network.states[n][i] for n, i in seen.items()}) for node, seen in coded]
    exact, classical, model = QuantumInference(network), in_pgmpy(network), in_pyagrum(network)

    def ours():
        return np.concatenate([exact.query(*query).table for query in named])

    def pgmpy():
        factors = [classical.query([node], seen, show_progress=False) for node, seen in named]
        return np.concatenate([factor.values for factor in factors])

    def agrum(engine):
        tables = []
        for node, seen in coded:
            engine.setEvidence(seen)
            engine.setTargets({node})
            tables.append(engine.posterior(node).toarray())
        return np.concatenate(tables)

    engines = {"lazy": pyagrum.LazyPropagation(model), "VE": pyagrum.VariableElimination(model)}
    peers = {"pgmpy": pgmpy}
    for label, engine in engines.items():
        peers[f"pyAgrum {label}"] = lambda engine=engine: agrum(engine)
    row = race(f"Ten exact queries on {name}", "inference", ours, peers)
    row.note = f"{row.peers['pgmpy'] / row.ours:.1f} × pgmpy"

    covered = []
    for query in named:
        truth = exact.query(*query).table
        for _ in range(50):
            frame = QuantumInference(network, SHOTS, random_state=rng).query(*query).to_frame()
            covered += list((frame.low <= truth + 1e-12) & (truth - 1e-12 <= frame.high))
    return row, np.abs(ours() - pgmpy()).max(), np.mean(covered)


def standard_networks():
    rows, errors, coverages = zip(*map(standard_network, STANDARD), strict=True)
    yield from rows
    yield Figure("Largest difference from pgmpy on those six networks", f"{max(errors):.0e}")
    yield Figure(
        "Coverage of their 95% intervals, the lowest and the highest network",
        f"{min(coverages):.1%}; {max(coverages):.1%}",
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

    yield Figure("Time to refuse a 40 × 40 grid", f"{seconds(refuse) * 1e3:.0f} ms")


def circuits():
    for name, (asked, evidence) in QUERIES.items():
        network = BayesianNetwork.example(name)
        run = QuantumInference(network, SHOTS, random_state=0).query(list(asked), evidence)
        truth = answer(network, asked, evidence, None)()
        # Five standard errors of the difference between two runs.
        tolerance = 5 * np.sqrt(2 * truth * (1 - truth) / run.accepted)
        backends = ["lightning.qubit", "default.qubit"][: 2 if run.n_qubits < 12 else 1]
        row = race(
            f"Circuit of a query on {name}, {run.n_qubits} qubits, 4,096 shots",
            "qdiff.batch",
            answer(network, asked, evidence, SHOTS, "qdiff.batch"),
            {backend: answer(network, asked, evidence, SHOTS, backend) for backend in backends},
            tolerance=tolerance,
            references={"qdiff with no circuit": answer(network, asked, evidence, SHOTS)},
        )
        if name == "burglary":
            qiskit = in_qiskit(network, asked, evidence)
            np.testing.assert_allclose(qiskit(), run.probability(asked), atol=tolerance)
            row.peers["QBayesian"] = seconds(qiskit, warm=False)
        yield row


def sensitivity():
    network, (asked, evidence) = BayesianNetwork.example("asia"), QUERIES["asia"]
    tables = {n: torch.tensor(node.table, requires_grad=True) for n, node in network.nodes.items()}

    def gradient(backend):
        probability = answer(network.with_tables(tables), asked, evidence, None, backend)
        return lambda: torch.autograd.grad(probability(), list(tables.values()))[0]

    yield race(
        "Gradient of a circuit in all tables of asia",
        "qdiff.batch",
        gradient("qdiff.batch"),
        {"lightning.qubit": gradient("lightning.qubit")},
        tolerance=1e-6,
        references={"qdiff with no circuit": gradient("auto")},
    )


def noise():
    network, (asked, evidence) = BayesianNetwork.example("burglary"), QUERIES["burglary"]
    for shots in (SHOTS, 25 * SHOTS):
        runs = [
            QuantumInference(network, shots, backend="fake_manila", random_state=seed).query(
                list(asked), evidence
            )
            for seed in range(10)
        ]
        raw = np.median([run.counts[1] / run.accepted for run in runs])
        low, high = np.median([run.interval(asked) for run in runs], axis=0)
        yield Figure(
            f"Burglary (0.016) on fake_manila, {shots:,} shots: raw; mitigated; interval. "
            "Medians of 10 seeds",
            f"{raw:.3f}; {np.median([run.table[1] for run in runs]):.3f}; [{low:.3f}, {high:.3f}]",
        )

    results, rng = [], np.random.default_rng(2027)
    for _ in range(40):
        nodes = []
        for name in range(rng.integers(2, 5)):
            parents = rng.permutation(name)[: rng.integers(1, 3)].tolist()
            nodes.append(Node(name, [0, 1], rng.dirichlet([1, 1], [2] * len(parents)), parents))
        network, query = BayesianNetwork(nodes), (0, {len(nodes) - 1: 1})
        truth = QuantumInference(network).query(*query).table[1]
        inference = QuantumInference(network, 25 * SHOTS, backend="fake_manila", random_state=rng)
        run = inference.query(*query)
        _, _, low, high = run.to_frame().iloc[1]
        errors = np.array([run.counts[1] / run.accepted, run.table[1]]) - truth
        results.append([*np.abs(errors), low <= truth <= high, np.isnan(low)])
    raw, mitigated, covered, refused = np.sum(results, axis=0)
    yield Figure(
        "40 random networks of 2 to 4 nodes there, 102,400 shots: mean error, raw and mitigated; "
        "intervals that cover; refused",
        f"{raw / 40:.3f}, {mitigated / 40:.3f}; {covered:.0f}; {refused:.0f}",
    )


def bias():
    for name in ("burglary", "asia"):
        network, (asked, evidence) = BayesianNetwork.example(name), QUERIES[name]
        runs = [
            QuantumInference(network, SHOTS, backend="qdiff.batch", random_state=seed)
            for seed in range(200)
        ]
        found = np.array([run.query(list(asked), evidence).probability(asked) for run in runs])
        errors = found - answer(network, asked, evidence, None)()
        yield Figure(
            f"Bias of the circuit on {name}, over 200 seeds of 4,096 shots",
            f"{errors.mean():+.5f} ± {errors.std() / np.sqrt(200):.5f}",
        )


def preparations():
    chances, costs = np.logspace(-1, -5, 5), []
    for chance in chances:
        rows = [[1 - p, p] for p in (0.5 * chance, 1.5 * chance)]
        network = BayesianNetwork([Node("A", [0, 1], [0.5, 0.5]), Node("B", [0, 1], rows, ["A"])])
        runs = [
            QuantumInference(network, SHOTS, random_state=s).query("A", {"B": 1}) for s in range(20)
        ]
        costs.append(sum(run.preparations for run in runs) / sum(run.accepted for run in runs))
    slope = np.polyfit(np.log(chances), np.log(costs), 1)[0]
    yield Figure("Exponent of preparations a sample in P(e), from 1e-1 to 1e-5", f"{slope:.3f}")
    yield Figure(
        "Preparations saved over plain rejection at P(e) = 1e-4", f"{1e4 / costs[3]:.0f} ×"
    )


def run():
    for part in (standard_networks, circuits, sensitivity, too_dense, bias, preparations, noise):
        yield from part()
