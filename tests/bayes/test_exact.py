from itertools import combinations, product

import numpy as np
import pennylane as qml
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from qdiff import Noise
from qdiff.bayes import BayesianNetwork, Node, QuantumInference, StatePreparation, _contraction
from tests.marks import slow

JOHN = {"john_calls": "yes"}


def test_reference_values(pair, burglary):
    def answer(network, asked, evidence):
        return QuantumInference(network).query(list(asked), evidence).probability(asked)

    miswired = burglary.with_tables({"alarm": [[1 - p, p] for p in (0.001, 0.94, 0.29, 0.002)]})
    asia = BayesianNetwork.example("asia")
    found = [
        answer(pair(0.2, 0.3, 0.9), {"B": 0}, {"A": 1}),
        answer(pair(0.5, 0.3, 0.7), {"A": 1}, {"B": 1}),
        answer(pair(0.3, 0.2, 0.7), {"A": 1}, {"B": 1}),
        answer(burglary, {"burglary": "yes"}, JOHN),
        answer(miswired, {"burglary": "yes"}, JOHN),
        answer(asia, {"lung": "yes"}, {"xray": "yes", "dysp": "yes"}),
    ]
    expected = [0.1, 0.7, 0.6, 0.0162837299, 0.0056179762, 0.6212527967]
    np.testing.assert_allclose(found, expected, atol=1e-10, rtol=0)


@pytest.mark.parametrize(
    "name", ["asia", "survey", "child", *map(slow, ["cancer", "earthquake", "sachs"])]
)
def test_the_circuits_of_random_queries_agree_with_pgmpy(pgmpy_model, name):
    from pgmpy.inference import VariableElimination

    model, rng = pgmpy_model(name), np.random.default_rng(0)
    ours = QuantumInference(BayesianNetwork.example(name), backend="qdiff.batch")
    theirs = VariableElimination(model)
    for row in range(8):
        nodes = rng.permutation(list(model.nodes)).tolist()
        asked, evidence = nodes[: 1 + row % 2], {}
        for node in nodes[2 : 2 + row % 3]:
            draw = QuantumInference(ours.network, 200, random_state=row).query(node, evidence)
            evidence[node] = draw.samples[node][0]
        posterior, factor = (
            ours.query(asked, evidence),
            theirs.query(asked, evidence, show_progress=False),
        )
        for states in product(*posterior.states.values()):
            assignment = dict(zip(asked, states, strict=True))
            expected = factor.get_value(**assignment)
            assert posterior.probability(assignment) == pytest.approx(expected, abs=1e-12)
        if evidence:
            expected = theirs.query(list(evidence), show_progress=False).get_value(**evidence)
            assert posterior.evidence_probability == pytest.approx(expected, abs=1e-12)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 5), min_size=3, max_size=4), st.integers(0, 999))
@pytest.mark.parametrize("backend", ["auto", "qdiff.batch"])
def test_any_network_agrees_with_its_product_of_tables(backend, sizes, seed):
    rng, nodes, operands = np.random.default_rng(seed), [], []
    for name, size in enumerate(sizes):
        parents = [int(p) for p in rng.permutation(name) if rng.random() < 0.6]
        table = rng.dirichlet(np.ones(size), [sizes[parent] for parent in parents])
        nodes.append(Node(name, range(size), table, parents))
        operands += [table, [*parents, name]]
    first, second, observed = rng.permutation(len(sizes))[:3].tolist()
    state = int(rng.integers(sizes[observed]))
    joint = np.einsum(*operands, [first, second, observed])[..., state]
    inference = QuantumInference(BayesianNetwork(nodes), backend=backend)
    posterior = inference.query([first, second], {observed: state})
    np.testing.assert_allclose(posterior.table, joint / joint.sum(), atol=1e-12)
    np.testing.assert_allclose(posterior.marginal(second).table, joint.sum(0) / joint.sum())
    assert posterior.evidence_probability == pytest.approx(joint.sum())


def test_nothing_is_remembered(burglary):
    inference = QuantumInference(burglary)
    inference.query("burglary", JOHN)
    prior = inference.query("burglary")
    assert prior.probability({"burglary": "yes"}) == pytest.approx(0.001)
    assert (prior.n_qubits, prior.evidence_probability, prior.accepted) == (1, 1, None)


def test_evidence_that_cuts_the_query_off_lets_it_fit(pgmpy_model):
    inference = QuantumInference(BayesianNetwork.example("alarm"), backend="qdiff.batch")
    posterior = inference.query("HRBP", {"HR": "HIGH", "ERRLOWOUTPUT": "TRUE"})
    expected = (
        pgmpy_model("alarm").get_cpds("HRBP").get_value(HRBP="LOW", HR="HIGH", ERRLOWOUTPUT="TRUE")
    )
    assert posterior.probability({"HRBP": "LOW"}) == pytest.approx(expected)
    assert posterior.evidence_probability is None
    assert "P(evidence) is unknown" in posterior.note
    with pytest.raises(ValueError, match=r"needs 61 qubits, and the limit is 26.*backend='auto'"):
        inference.query()


def test_a_query_with_too_many_angles_is_refused():
    roots = [Node(name, [0, 1], [0.5, 0.5]) for name in range(18)]
    network = BayesianNetwork([*roots, Node("child", [0, 1], np.full((2**18, 2), 0.5), range(18))])
    with pytest.raises(ValueError, match=r"262,162 rotation angles.* node 'child'"):
        QuantumInference(network, backend="qdiff.batch").query("child")


@pytest.mark.parametrize("shots", [None, 300])
@pytest.mark.parametrize(
    ("variables", "evidence", "message"),
    [
        ("lungs", None, "Unknown node 'lungs'. The nodes are .*'lung'"),
        ("lung", {"x-ray": "yes"}, "Unknown node 'x-ray'. The nodes are .*'xray'"),
        ("lung", {"xray": True}, "'xray' has no state True. Its states are 'yes', 'no'"),
        ("lung", {"lung": "yes"}, "both asked about and observed"),
        ([], None, "needs a node"),
        (
            "smoke",
            {"lung": "yes", "either": "no"},
            "lung=yes, either=no.* probability 0.*'yes', 'no'",
        ),
    ],
)
def test_bad_queries(shots, variables, evidence, message):
    with pytest.raises(ValueError, match=message):
        QuantumInference(BayesianNetwork.example("asia"), shots).query(variables, evidence)


@pytest.mark.parametrize(
    "backend",
    ["default.qubit", "lightning.qubit", "default.mixed", qml.device("qdiff.batch", list("zyxwv"))],
)
@pytest.mark.parametrize(("shots", "error"), [(None, 1e-9), (3000, 0.01)])
def test_other_devices(burglary, backend, shots, error):
    inference = QuantumInference(burglary, shots, backend=backend, random_state=0)
    posterior = inference.query("burglary", JOHN)
    assert posterior.probability({"burglary": "yes"}) == pytest.approx(0.0162837299, abs=error)
    assert posterior.evidence_probability == pytest.approx(0.0521389757, abs=error / 3)


def own_circuit():
    qml.RY(2 * np.arcsin(0.1), "rare")
    qml.Hadamard("spare")
    qml.CRY(2 * np.arcsin(0.6), ["rare", "high"])
    qml.CNOT(["high", "low"])


@pytest.mark.parametrize(("shots", "error"), [(None, 1e-12), (4000, 0.03)])
def test_own_circuit(shots, error):
    posterior = QuantumInference(own_circuit, shots, random_state=0).query("high", {"rare": 1})
    assert posterior.probability({"high": 1}) == pytest.approx(0.36, abs=error)
    named = StatePreparation(own_circuit, {"R": "rare", "N": ["low", "spare"]}, {"R": ["n", "y"]})
    posterior = QuantumInference(named, shots, random_state=0).query("R", {"N": 2})
    assert posterior.probability({"R": "y"}) == pytest.approx(1)
    assert posterior.evidence_probability == pytest.approx(0.0018, rel=4 * error)


@pytest.mark.parametrize("backend", ["auto", "qdiff.batch", "default.qubit", "lightning.qubit"])
@pytest.mark.parametrize("rows", [[[0.8, 0.2], [0.3, 0.7]], [[1.0, 0.0], [0.0, 1.0]]])
def test_gradients_in_the_tables_also_at_zero(pair, backend, rows):
    prior = torch.tensor([0.7, 0.3], dtype=torch.float64, requires_grad=True)
    table = torch.tensor(rows, dtype=torch.float64, requires_grad=True)
    network = pair(0.5, 0.5, 0.5).with_tables({"A": prior, "B": table})
    posterior = QuantumInference(network, backend=backend).query("A", {"B": 1})
    joint = prior / prior.sum() * table[:, 1] / table.sum(1)
    for ours, expected in (
        (posterior.probability({"A": 1}), joint[1] / joint.sum()),
        (posterior.evidence_probability, joint.sum()),
    ):
        assert ours.item() == pytest.approx(expected.item(), abs=1e-14)
        gradients = (
            torch.autograd.grad(v, [prior, table], retain_graph=True) for v in (ours, expected)
        )
        torch.testing.assert_close(*gradients, atol=1e-6, rtol=0)
    assert posterior.to_frame()["probability"].sum() == pytest.approx(1)
    assert QuantumInference(network, 100, random_state=0).query("A", {"B": 1}).accepted > 0


def test_a_marginal_has_its_axes_in_the_order_asked_for(burglary):
    inference = QuantumInference(burglary)
    expected = inference.query(["alarm", "burglary"], JOHN).table
    for asked in (["burglary", "alarm"], ["burglary", "earthquake", "alarm"]):
        marginal = inference.query(asked, JOHN).marginal(["alarm", "burglary"])
        assert list(marginal.states) == ["alarm", "burglary"]
        np.testing.assert_allclose(marginal.table, expected, atol=1e-12)


@pytest.mark.parametrize("backend", ["auto", "qdiff.batch"])
def test_gradients_are_exact_among_many_zeros_and_rare_evidence(backend):
    rows = [[0, 0, 0.5, 0.5], [[1, 0, 0], [0, 1, 0], [0, 0, 1], [0.5, 0, 0.5]]]
    rows.append([[1 - 1e-9, 1e-9], [0, 1], [1, 0]])
    a, b, c = (torch.tensor(r, dtype=torch.float64, requires_grad=True) for r in rows)
    nodes = [Node(0, range(4), a), Node(1, range(3), b, [0]), Node(2, range(2), c, [1])]
    inference = QuantumInference(BayesianNetwork(nodes), backend=backend)
    found = inference.query(0, {2: 1}).evidence_probability
    expected = (a / a.sum()) @ (b / b.sum(1, True)) @ (c / c.sum(1, True))[:, 1]
    gradients = (torch.autograd.grad(value.log(), [a, b, c]) for value in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-9)


def test_impossible_evidence_is_refused_even_where_it_gets_no_qubits():
    copies = [Node(name, [0, 1], np.eye(2), ["source"]) for name in ("left", "right")]
    roots = [Node(name, [0, 1], [0.3, 0.7]) for name in ("source", "apart")]
    inference = QuantumInference(
        BayesianNetwork(roots + copies), max_qubits=1, backend="qdiff.batch"
    )
    assert inference.query("apart", {"left": 1, "right": 1}).ignored_evidence == ["left", "right"]
    with pytest.raises(ValueError, match="probability 0"):
        inference.query("apart", {"left": 0, "right": 1})


def colourings(edges, n_colours):
    """A node for each vertex, and for each edge one that says whether its ends differ."""
    vertices = sorted({vertex for edge in edges for vertex in edge})
    same = np.eye(n_colours)
    nodes = [Node(v, range(n_colours), np.full(n_colours, 1 / n_colours)) for v in vertices]
    nodes += [Node(edge, [0, 1], np.stack([same, 1 - same], -1), edge) for edge in edges]
    return BayesianNetwork([*nodes, Node("apart", [0, 1], [0.3, 0.7])])


@pytest.mark.parametrize(
    ("backend", "shots"),
    [
        ("auto", None),
        ("auto", 100),
        ("qdiff.batch", 100),
        ("default.mixed", None),
        (qml.device("qdiff.batch", dtype="complex64"), None),
        (qml.device("qdiff.trajectory", noise=Noise(readout=0.2)), 100),
    ],
)
@pytest.mark.parametrize("max_qubits", [1, 26])
def test_a_contradiction_around_a_loop_is_refused_on_any_device(backend, shots, max_qubits):
    edges = [(0, 1), (1, 2), (0, 2)]
    network = colourings(edges, 2)
    inference = QuantumInference(network, shots, backend=backend, max_qubits=max_qubits)
    with pytest.raises(ValueError, match="probability 0, by the zeros"):
        inference.query("apart", dict.fromkeys(edges, 1))


@pytest.mark.parametrize("most_merged", [8, 2**22])
@pytest.mark.parametrize("seed", range(12))
def test_evidence_is_refused_just_when_no_joint_state_allows_it(monkeypatch, seed, most_merged):
    monkeypatch.setattr(_contraction, "_MOST_MERGED_ENTRIES", most_merged)
    rng = np.random.default_rng(seed)
    edges = [edge for edge in combinations(range(7), 2) if rng.random() < 0.6]
    inference = QuantumInference(colourings(edges, 3), max_qubits=1)
    if any(all(x[i] != x[j] for i, j in edges) for x in product(range(3), repeat=7)):
        assert inference.query("apart", dict.fromkeys(edges, 1)).table == pytest.approx([0.3, 0.7])
    else:
        with pytest.raises(ValueError, match="probability 0"):
            inference.query("apart", dict.fromkeys(edges, 1))


@pytest.mark.parametrize("backend", ["default.mixed", qml.device("qdiff.batch", dtype="complex64")])
def test_rounding_is_not_evidence_in_a_circuit_of_ones_own(backend):
    def undone():
        qml.Hadamard("free")
        for angle in (0.3, 0.4, -0.7):
            qml.RY(angle, "zero")
            qml.CZ(["zero", "spare"])

    with pytest.raises(ValueError, match="probability 0"):
        QuantumInference(undone, backend=backend).query("free", {"zero": 1})
