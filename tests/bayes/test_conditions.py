"""Sets of states, soft evidence, interventions, and the most probable state."""

import numpy as np
import pandas as pd
import pennylane as qml
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import qdiff
from qdiff.bayes import BayesianNetwork, Node, QuantumInference, StatePreparation
from tests.marks import slow

BOTH = ["auto", "qdiff.batch"]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(2, 4), min_size=5, max_size=6), st.integers(0, 9999))
@pytest.mark.parametrize("backend", BOTH)
def test_any_conditions_agree_with_the_product_of_tables(backend, sizes, seed):
    rng = np.random.default_rng(seed)
    fixed, seen, *free = rng.permutation(len(sizes)).tolist()
    asked, several, soft = free[:2], int(rng.choice(free)), int(rng.choice([seen, *free]))
    allowed = rng.permutation(sizes[several])[:2].tolist()
    weights = 3 * rng.random(sizes[soft])
    nodes, operands = [], []
    for name, size in enumerate(sizes):
        parents = [int(p) for p in rng.permutation(name) if rng.random() < 0.5]
        table = rng.dirichlet(np.ones(size), [sizes[parent] for parent in parents])
        nodes.append(Node(name, range(size), table, parents))
        operands += [np.eye(size)[1], [name]] if name == fixed else [table, [*parents, name]]
    operands += [np.eye(sizes[seen])[0], [seen], weights, [soft]]
    operands += [np.eye(sizes[several])[allowed].sum(0), [several]]
    joint = np.einsum(*operands, asked)

    inference = QuantumInference(BayesianNetwork(nodes), backend=backend)
    query = (asked, {seen: 0, several: allowed})
    conditions = {"do": {fixed: 1}, "likelihood": {soft: weights}}
    posterior = inference.query(*query, **conditions)
    np.testing.assert_allclose(posterior.table, joint / joint.sum(), atol=1e-12)
    assert posterior.evidence_probability == pytest.approx(joint.sum())
    best = inference.most_probable(*query, **conditions)
    assert tuple(best.state.values()) == np.unravel_index(joint.argmax(), joint.shape)
    assert best[1:] == pytest.approx((joint.max() / joint.sum(), 1))


@pytest.mark.parametrize("name", ["alarm", slow("insurance"), slow("hepar2")])
def test_soft_evidence_and_interventions_agree_with_pgmpy(example, pgmpy_model, name):
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.inference import VariableElimination

    network, rng = example(name), np.random.default_rng(0)
    for _ in range(4):
        fixed, asked = network.edges[rng.integers(len(network.edges))]
        soft = str(rng.choice([n for n in network.nodes if n != fixed]))
        states, state = list(network.states[soft]), network.states[fixed][0]
        weights = rng.dirichlet(np.ones(len(states)))
        virtual = TabularCPD(soft, len(states), weights[:, None], state_names={soft: states})
        expected = VariableElimination(pgmpy_model(name).do([fixed])).query(
            [asked], {fixed: state}, virtual_evidence=[virtual], show_progress=False
        )
        found = QuantumInference(network).query(
            asked, do={fixed: state}, likelihood={soft: weights}
        )
        np.testing.assert_allclose(found.table, expected.values, atol=1e-12)


@pytest.mark.parametrize("backend", [*BOTH, "default.qubit"])
def test_shots_under_every_condition(example, backend):
    query = ("E", {"T": ["train", "other"]})
    conditions = {"do": {"S": "F"}, "likelihood": {"O": {"emp": 0.1, "self": 0.6}}}
    exact = QuantumInference(example("survey")).query(*query, **conditions)
    inference = QuantumInference(example("survey"), 20_000, backend=backend, random_state=0)
    posterior = inference.query(*query, **conditions)
    low, high = posterior.interval({"E": "uni"}, 0.999)
    assert low < exact.probability({"E": "uni"}) < high < low + 0.04
    low, high = posterior.evidence_interval(0.999)
    assert low < exact.evidence_probability < high < 1.1 * low
    assert posterior.rounds > 0
    assert posterior.title == "P(E | T in {train, other}, O ~ 0.1:0.6, do(S=F))"


def test_setting_a_node_says_nothing_of_its_causes(burglary):
    posterior = QuantumInference(burglary).query(do={"alarm": "yes"})
    assert "alarm" not in posterior.states
    assert posterior.probability({"burglary": "yes"}) == pytest.approx(0.001)
    assert posterior.probability({"john_calls": "yes"}) == pytest.approx(0.9)


def test_a_tuple_is_one_state_if_the_node_has_it():
    states = [(0, 1), 0, 1]
    copy = Node("B", ["a", "b", "c"], np.eye(3), ["A"])
    inference = QuantumInference(BayesianNetwork([Node("A", states, [0.2, 0.2, 0.6]), copy]))
    assert inference.query("B", {"A": (0, 1)}).table == pytest.approx([1, 0, 0])
    for several in ([0, 1], (1, 0), {0, 1}, np.array([0, 1])):
        assert inference.query("B", {"A": several}).table == pytest.approx([0, 0.25, 0.75])


@pytest.mark.parametrize("backend", [*BOTH, "lightning.qubit"])
@pytest.mark.parametrize("asked", ["A", ["A", "B"]], ids=["a leaf", "asked about"])
def test_gradients_in_tables_and_likelihoods(backend, asked):
    values = ([0.7, 0.3], [[0.2, 0.3, 0.5], [0.6, 0.0, 0.4]], [2.0, 0.0, 0.5])
    a, b, soft = (torch.tensor(v, dtype=torch.float64, requires_grad=True) for v in values)
    cause = Node("C", [0, 1], [0.5, 0.5])
    nodes = [
        cause,
        Node("A", [0, 1], torch.stack([a, a.flip(0)]), ["C"]),
        Node("B", range(3), b, ["A"]),
    ]
    posterior = QuantumInference(BayesianNetwork(nodes), backend=backend).query(
        asked, {"B": [0, 1]}, do={"C": 0}, likelihood={"B": soft}
    )
    joint = a / a.sum() * ((b / b.sum(1, True))[:, :2] @ soft[:2])
    for pair in (
        (posterior.probability({"A": 1}), joint[1] / joint.sum()),
        (posterior.evidence_probability, joint.sum()),
    ):
        gradients = (torch.autograd.grad(v, [a, b, soft], retain_graph=True) for v in pair)
        torch.testing.assert_close(*gradients, atol=1e-6, rtol=0)


def test_conditions_on_a_circuit_of_ones_own():
    def prepare():
        qml.Hadamard("high")
        qml.CRY(2 * np.arcsin(0.6), ["high", "low"])

    preparation = StatePreparation(prepare, {"N": ["high", "low"]})  # 0.5, 0, 0.32, 0.18
    soft = torch.tensor([0.1, 1.0, 0.5, 1.0], dtype=torch.float64, requires_grad=True)
    posterior = QuantumInference(preparation).query("N", {"N": [0, 2]}, likelihood={"N": soft})
    np.testing.assert_allclose(posterior.table.detach(), [5 / 21, 0, 16 / 21, 0], atol=1e-12)
    (gradient,) = torch.autograd.grad(posterior.evidence_probability, soft)
    np.testing.assert_allclose(gradient, [0.5, 0, 0.32, 0], atol=1e-9)
    sampled = QuantumInference(preparation, 4000, random_state=0).query("N", {"N": [1, 3]})
    assert sampled.rounds == 1 and sampled.table.tolist() == [0, 0, 0, 1]
    with pytest.raises(ValueError, match="do needs a network's causal graph"):
        QuantumInference(prepare).query("low", do={"high": 1})


@pytest.mark.parametrize("backend", BOTH)
@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ({"evidence": {"xray": []}}, "allows node 'xray' no state"),
        ({"evidence": {"xray": ["yes", "maybe"]}}, "has no state 'maybe'"),
        ({"likelihood": {"xray": [1, 2, 3]}}, "a number for each of its states, 'yes', 'no'"),
        ({"likelihood": {"xray": [1, -1]}}, "none negative"),
        ({"likelihood": {"xray": [0, 0]}}, "not all 0"),
        ({"likelihood": {"xray": [np.nan, 1]}}, "a number for each"),
        ({"likelihood": {"xray": "yes"}}, "a number for each"),
        ({"likelihood": {"xray": {"yes": 1}}}, "a number for each"),
        ({"likelihood": {"x": [1, 1]}}, "Unknown node 'x'"),
        ({"do": {"smoke": "yes"}}, "both asked about and set"),
        ({"do": {"tub": ["yes", "no"]}}, "has no state"),
        ({"do": {"tub": "no"}, "evidence": {"tub": "no"}}, "both set by do and observed"),
        ({"do": {"tub": "yes"}, "likelihood": {"either": [0, 1]}}, r"do\(tub=yes\) has prob"),
    ],
)
def test_bad_conditions(example, backend, conditions, message):
    with pytest.raises(ValueError, match=message):
        QuantumInference(example("asia"), backend=backend).query("smoke", **conditions)


def test_conditions_are_saved(tmp_path, burglary):
    posterior = QuantumInference(burglary, 500, random_state=0).query(
        "burglary",
        {"mary_calls": ["no", "yes"]},
        do={"earthquake": "no"},
        likelihood={"alarm": [1, 9]},
    )
    qdiff.save(posterior, tmp_path / "posterior.qdiff")
    again = qdiff.load(tmp_path / "posterior.qdiff")
    assert (str(again), again.evidence_interval()) == (
        str(posterior),
        posterior.evidence_interval(),
    )


def test_the_likeliest_state_of_a_whole_network(example):
    network, evidence = example("alarm"), {"BP": "LOW", "SAO2": "LOW"}
    best = QuantumInference(network).most_probable(evidence=evidence)

    def joint(state):
        codes = {name: network.states[name].index(s) for name, s in (state | evidence).items()}
        rows = (
            n.table[tuple(codes[m] for m in (*n.parents, n.name))] for n in network.nodes.values()
        )
        return np.prod(list(rows))

    total = QuantumInference(network).query("HR", evidence).evidence_probability
    assert best.probability == pytest.approx(joint(best.state) / total)
    sampled = QuantumInference(network, 10**5, random_state=0).most_probable(evidence=evidence)
    assert sampled.state == best.state and sampled.confidence > 0.99
    assert sampled.probability == pytest.approx(best.probability, rel=0.1)


def test_the_likeliest_state_agrees_with_pgmpy(example, pgmpy_model):
    from pgmpy.inference import VariableElimination

    asked, evidence = ["Disease", "Age", "LungFlow", "Sick"], {"XrayReport": "Plethoric"}
    expected = VariableElimination(pgmpy_model("child")).map_query(
        asked, evidence, show_progress=False
    )
    assert QuantumInference(example("child")).most_probable(asked, evidence).state == expected


def test_confidence_is_rarely_high_for_a_wrong_state():
    network = BayesianNetwork([Node("A", range(4), [0.25001, 0.25, 0.25, 0.24999])])
    runs = [
        QuantumInference(network, 200, random_state=s).query().most_probable() for s in range(300)
    ]
    assert np.mean([run.confidence > 0.8 and run.state != {"A": 0} for run in runs]) < 0.2
    assert any(run.confidence > 0.5 for run in runs)


def test_a_likelihood_in_a_series_goes_by_its_labels(burglary):
    def answer(weights):
        return QuantumInference(burglary).query("burglary", likelihood={"alarm": weights}).table

    expected = answer([0.1, 0.9])
    assert answer(pd.Series({"yes": 0.9, "no": 0.1})) == pytest.approx(expected)
    assert answer(pd.Series([0.1, 0.9])) == pytest.approx(expected)
    with pytest.raises(ValueError, match="no state 'ja'"):
        answer(pd.Series({"ja": 0.9, "no": 0.1}))


def test_one_number_of_a_likelihood_may_be_a_tensor(burglary):
    def answer(weight):
        likelihood = {"alarm": {"yes": weight, "no": 0.1}}
        return QuantumInference(burglary).query("burglary", likelihood=likelihood).table

    weight = torch.tensor(0.9, dtype=torch.float64, requires_grad=True)
    assert answer(weight).tolist() == pytest.approx(answer(0.9))
    assert torch.autograd.gradcheck(answer, weight)
