import numpy as np
import pennylane as qml
import pytest

from qdiff.bayes import BayesianNetwork, Node, QuantumInference

XRAY = {"xray": "yes", "asia": "yes"}


def test_a_preparation_has_the_gates_of_pennylanes_decomposition(example):
    network = example("survey")
    (tape,), _ = qml.transforms.decompose(
        qml.tape.QuantumScript(network.circuit()),
        gate_set={"CNOT", "RY", "RZ", "H", "S", "Adjoint(S)"},
    )
    cnots = qml.tape.QuantumScript([gate for gate in tape if gate.name == "CNOT"])
    for model in (network, network.circuit):
        cost = QuantumInference(model).resources()
        assert (cost.n_qubits, cost.two_qubit_gates, cost.rounds) == (8, len(cnots), 0)
        assert cnots.graph.get_depth() <= cost.depth <= len(cnots)


def test_rounds_and_shots_are_those_of_a_run(example):
    inference = QuantumInference(example("asia"), precision=0.005, random_state=0)
    cost, run = inference.resources("lung", XRAY), inference.query("lung", XRAY)
    assert (cost.n_qubits, cost.precision) == (run.n_qubits, 0.005)
    assert cost.rounds == pytest.approx(run.rounds, abs=1)
    assert cost.shots == pytest.approx(
        run.accepted * run.trials[-1].shots / run.trials[-1].matched, rel=0.05
    )
    assert cost.rejection.shots == pytest.approx(run.rejection_preparations, rel=0.05)
    plain = QuantumInference(example("asia"), max_rounds=0).resources("lung", XRAY)
    assert (plain.rounds, plain.gain, plain.break_even_error) == (0, 1, 0)


def test_a_round_costs_two_preparations_and_two_sign_flips(burglary):
    cost = QuantumInference(burglary).resources(
        "burglary", {"john_calls": "yes", "mary_calls": "no"}
    )
    preparation, cz, four_controls = 4 + 2 + 2, 1, 36
    assert cost.rejection.two_qubit_gates == preparation
    assert cost.two_qubit_gates == preparation + cost.rounds * (
        2 * preparation + cz + four_controls
    )


def test_at_the_break_even_error_both_ways_cost_the_same(example):
    cost = QuantumInference(example("asia")).resources("lung", XRAY)
    spent = [
        way.shots * way.two_qubit_gates / (1 - cost.break_even_error) ** way.two_qubit_gates
        for way in (cost, cost.rejection)
    ]
    assert cost.gain > 1 and spent[0] == pytest.approx(spent[1])
    assert f"error rate of {cost.break_even_error:.2g}" in str(cost)


def test_a_guess_serves_where_nothing_can_be_contracted_or_simulated():
    def wide():
        for wire in range(40):
            qml.CRY(0.3, [wire, wire + 1])

    with pytest.raises(ValueError, match="Give evidence_probability"):
        QuantumInference(wide).resources(0, {40: 1})
    cost = QuantumInference(wide, backend="ibm_fez").resources(
        0, {40: 1}, evidence_probability=1e-6
    )
    assert (cost.n_qubits, cost.rejection.two_qubit_gates, cost.rounds) == (41, 80, 582)
    with pytest.raises(ValueError, match="evidence_probability must be"):
        QuantumInference(wide).resources(0, {40: 1}, evidence_probability=2)


def test_impossible_evidence_has_no_cost():
    network = BayesianNetwork([Node("A", [0, 1], [1, 0]), Node("B", [0, 1], np.eye(2), ["A"])])
    with pytest.raises(ValueError, match="probability 0"):
        QuantumInference(network).resources("A", {"B": 1})
