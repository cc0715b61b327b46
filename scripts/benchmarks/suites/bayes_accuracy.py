"""Whether posteriors from shots are unbiased, whether their intervals cover, and what Grover rounds
save.

Coverage is over ten random queries on each of six standard networks, with 50 seeds of 4,096 shots.
A *preparation* is one run of the network's circuit or its inverse. Plain rejection sampling needs
1 / P(evidence) of them for each sample, and theory gives Grover rounds the square root of that. The
count leaves out the two sign flips of each round, which `resources` includes. The noisy figures are
of a fake, and say nothing of real hardware.
"""

import numpy as np

from benchmarks.harness import Figure
from benchmarks.networks import QUERIES, SHOTS, STANDARD, answer, by_name, in_pgmpy, random_queries
from qdiff import BayesianNetwork, Node, QuantumInference


def standard_network(name):
    """The largest difference from pgmpy, and the share of intervals that cover."""
    network, rng = BayesianNetwork.example(name), np.random.default_rng(2027)
    queries = [(node, by_name(network, seen)) for node, seen in random_queries(network, rng)]
    classical, errors, covered = in_pgmpy(network), [], []
    for node, seen in queries:
        truth = classical.query([node], seen, show_progress=False).values
        errors.append(np.abs(QuantumInference(network).query(node, seen).table - truth).max())
        for _ in range(50):
            frame = QuantumInference(network, SHOTS, random_state=rng).query(node, seen).to_frame()
            covered += list((frame.low <= truth + 1e-12) & (truth - 1e-12 <= frame.high))
    return max(errors), np.mean(covered)


def standard_networks():
    errors, coverages = zip(*map(standard_network, STANDARD), strict=True)
    yield Figure("Largest difference of an exact posterior from pgmpy's", f"{max(errors):.0e}")
    yield Figure(
        "Coverage of 95% intervals, on the worst and the best network",
        f"{min(coverages):.1%} and {max(coverages):.1%}",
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
            f"A probability of 0.016 on fake_manila, {shots:,} shots, median of 10 seeds",
            f"raw {raw:.3f}, mitigated {np.median([run.table[1] for run in runs]):.3f}, "
            f"interval [{low:.3f}, {high:.3f}]",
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
        "Mean error of 40 random networks of 2 to 4 nodes on fake_manila, 102,400 shots",
        f"raw {raw / 40:.3f}, mitigated {mitigated / 40:.3f}; {covered:.0f} intervals cover, "
        f"{refused:.0f} are refused",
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
    yield Figure(
        "Preparations for each sample, as P(evidence) falls from 1e-1 to 1e-5",
        f"grow as P to the power {slope:.3f}",
    )
    yield Figure(
        "Preparations at P(evidence) = 1e-4",
        f"{1e4 / costs[3]:.0f} times fewer than plain rejection's",
    )


def run():
    for part in (standard_networks, bias, preparations, noise):
        yield from part()
