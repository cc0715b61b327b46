"""``backend="auto"``: the circuit's outcomes at any width, with no circuit."""

import subprocess
import sys
from itertools import product

import numpy as np
import pytest
import torch
from scipy.stats import binomtest, chi2_contingency

from qdiff.bayes import BayesianNetwork, Node, QuantumInference
from tests.marks import slow

STANDARD = ["alarm", "insurance", "hailfinder", "hepar2", "win95pts", "andes"]


def random_query(network, rng):
    """A node with children, and up to five leaves as they are in one draw from the network."""
    drawn = {}
    for name, node in network.nodes.items():
        row = node.table[tuple(drawn[parent] for parent in node.parents)]
        drawn[name] = rng.choice(len(row), p=row)
    parents = sorted({parent for parent, _ in network.edges})
    leaves = rng.permutation([name for name in network.nodes if name not in parents]).tolist()
    seen = leaves[: rng.integers(1, 6)]
    return str(rng.choice(parents)), {name: network.states[name][drawn[name]] for name in seen}


@pytest.mark.parametrize("name", [STANDARD[0], *map(slow, STANDARD[1:])])
def test_leaf_evidence_agrees_with_pgmpy_and_is_covered(example, pgmpy_model, name):
    from pgmpy.inference import VariableElimination

    network, theirs = example(name), VariableElimination(pgmpy_model(name))
    rng, covered = np.random.default_rng(0), []
    for _ in range(10):
        node, evidence = random_query(network, rng)
        expected = theirs.query([node], evidence, show_progress=False).values
        found = QuantumInference(network).query(node, evidence)
        np.testing.assert_allclose(found.table, expected, atol=1e-12)
        for _ in range(50):
            sampled = QuantumInference(network, 2048, random_state=rng).query(node, evidence)
            for state, truth in zip(network.states[node], expected, strict=True):
                low, high = sampled.interval({node: state})
                covered.append(low <= truth <= high + 1e-12)
    assert np.mean(covered) >= 0.92


def test_the_textbook_query_on_alarm(example, pgmpy_model):
    from pgmpy.inference import VariableElimination

    posterior = QuantumInference(example("alarm")).query("HYPOVOLEMIA", {"BP": "LOW"})
    joint = VariableElimination(pgmpy_model("alarm")).query(["HYPOVOLEMIA", "BP"])
    assert posterior.n_qubits == 37
    assert posterior.evidence_probability * posterior.table[0] == pytest.approx(
        joint.get_value(HYPOVOLEMIA="TRUE", BP="LOW")
    )


@pytest.mark.parametrize("backend", ["qdiff.batch", "default.qubit"])
def test_shots_have_the_distribution_of_the_grover_circuit(example, backend):
    asked, evidence = ["lung", "bronc"], {"asia": "yes", "xray": "yes"}
    runs = [
        QuantumInference(example("asia"), 10**5, backend=each, random_state=0).query(
            asked, evidence
        )
        for each in ("auto", backend)
    ]
    assert min(run.rounds for run in runs) > 10
    assert runs[0].n_qubits == runs[1].n_qubits
    assert chi2_contingency([run.counts.ravel() for run in runs]).pvalue > 0.001
    angle = np.arcsin(
        QuantumInference(example("asia")).query(asked, evidence).evidence_probability ** 0.5
    )
    for rounds, shots, matched in runs[0].trials + runs[1].trials:
        assert binomtest(matched, shots, np.sin((2 * rounds + 1) * angle) ** 2).pvalue > 1e-4


def grid(size):
    """Each node depends on those above it and to its left."""
    rng, nodes = np.random.default_rng(0), []
    for i, j in product(range(size), repeat=2):
        parents = [(a, b) for a, b in ((i - 1, j), (i, j - 1)) if min(a, b) >= 0]
        nodes.append(Node((i, j), [0, 1], rng.dirichlet([1, 1], [2] * len(parents)), parents))
    return BayesianNetwork(nodes)


@pytest.mark.parametrize("method", ["query", "most_probable", "resources"])
def test_a_large_treewidth_is_refused_with_its_size(method):
    with pytest.raises(ValueError, match=r"treewidth \d\d, and a table of .* entries.*67,108,864"):
        getattr(QuantumInference(grid(30)), method)([(0, 0)], {(29, 29): 1})


def test_a_joint_table_that_is_too_large_is_refused(example):
    with pytest.raises(ValueError, match=r"these 37 nodes has about 10\^16 entries"):
        QuantumInference(example("alarm")).query()


def test_a_dense_part_that_the_evidence_cuts_off_is_left_out():
    last = Node("last", [0, 1], [[0.9, 0.1], [0.3, 0.7]], [(29, 29)])
    network = BayesianNetwork([*grid(30).nodes.values(), last])
    posterior = QuantumInference(network).query("last", {(29, 29): 1})
    assert posterior.table == pytest.approx([0.3, 0.7])
    assert (posterior.evidence_probability, posterior.ignored_evidence) == (None, [(29, 29)])
    assert QuantumInference(network, 100).query("last", {(29, 29): 1}).accepted == 100


def test_evidence_below_the_smallest_float_still_gives_the_posterior():
    prior = torch.tensor([0.5, 0.5], dtype=torch.float64, requires_grad=True)
    words = [Node(n, [0, 1], [[0.9, 0.1], [0.8999, 0.1001]], ["class"]) for n in range(1000)]
    inference = QuantumInference(BayesianNetwork([Node("class", [0, 1], prior), *words]))
    evidence, expected = dict.fromkeys(range(1000), 1), 1 / (1 + 1.001**-1000)
    found = inference.query("class", evidence).probability({"class": 1})
    assert found.item() == pytest.approx(expected)
    slope = torch.autograd.grad(found, prior)[0][1]
    assert slope.item() == pytest.approx(2 * expected * (1 - expected))
    best = inference.most_probable("class", evidence)
    assert (best.state, best.probability.item()) == ({"class": 1}, pytest.approx(expected))


@pytest.mark.parametrize("n_words", [100, 1000])
def test_a_node_with_many_observed_children(n_words):
    words = [Node(n, [0, 1], [[0.9, 0.1], [0.8999, 0.1001]], ["class"]) for n in range(n_words)]
    network = BayesianNetwork([Node("class", [0, 1], [0.5, 0.5]), *words])
    found = QuantumInference(network).query("class", dict.fromkeys(range(n_words), 1))
    assert found.table[1] == pytest.approx(1 / (1 + 1.001**-n_words))


def test_more_parents_than_einsum_has_letters():
    parents = [Node(n, ["only"], [1.0]) for n in range(55)]
    network = BayesianNetwork([*parents, Node("child", [0, 1], [[0.3, 0.7]], range(55))])
    assert QuantumInference(network).query("child").table == pytest.approx([0.3, 0.7])


def test_a_wide_gradient_matches_finite_differences(example):
    def answer(table):
        network = example("alarm").with_tables({"LVFAILURE": table})
        return QuantumInference(network).query("HYPOVOLEMIA", {"BP": "LOW"}).table

    table = torch.tensor([0.05, 0.95], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(answer, table)


def test_a_query_imports_no_simulator():
    code = (
        "import sys, qdiff; network = qdiff.BayesianNetwork.example();"
        "print(qdiff.QuantumInference(network, 100).query('burglary', {'alarm': 'yes'}));"
        "assert not {'pennylane', 'numba', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
