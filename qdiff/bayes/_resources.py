"""What a query would cost a processor, counted from the shapes of its tables."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qdiff._limits import check_number
from qdiff.bayes._factors import number_wires, observe, prune
from qdiff.bayes._network import BayesianNetwork
from qdiff.bayes._preparation import StatePreparation
from qdiff.bayes._query import Query, describe_query, likelihood_scale
from qdiff.bayes._search import angle_of, candidate_rounds, samples_for, shots_for
from qdiff.bayes._settings import Settings
from qdiff.bayes._simulation import acceptance_of

_LEAST_PROBABILITY = 1e-36  # its rounds still fit a 64-bit integer


class Gates(NamedTuple):
    """Two-qubit gates, and the layers that they take."""

    total: int
    depth: int


class Circuit(NamedTuple):
    """All that the cost needs of a query's circuit."""

    n_qubits: int
    n_observed: int
    preparation: Gates


class Sampling(NamedTuple):
    """One way to reach a precision: a circuit, and its shots."""

    rounds: int
    two_qubit_gates: int
    depth: int
    shots: int

    @property
    def total_gates(self) -> int:
        return self.shots * self.two_qubit_gates


@dataclass(frozen=True, repr=False)
class Resources:
    """What a query would cost a processor on which any two qubits can interact.

    Attributes
    ----------
    title : str
        The query.
    n_qubits : int
    evidence_probability : float
    precision : float
        The half-width of the 95% intervals that the shots give.
    rounds : int
        The Grover rounds that the search would settle on.
    two_qubit_gates, depth : int
        The CNOTs of one shot, and a bound on their layers. Routing on a real chip adds to both.
    shots : int
        The shots needed for that precision, not counting those of the search and of mitigation.
    rejection : (rounds, two_qubit_gates, depth, shots)
        The same for plain rejection.
    gain : float
        The factor by which amplification lowers the two-qubit gates, summed over all shots.
    break_even_error : float
        The two-qubit error rate below which amplification spends fewer gates on each accepted,
        error-free shot. It is 0 if amplification never does.

    Examples
    --------
    >>> from qdiff import BayesianNetwork, QuantumInference
    >>> inference = QuantumInference(BayesianNetwork.example("burglary"))
    >>> cost = inference.resources("burglary", {"john_calls": "yes"}, precision=0.05)
    >>> cost.rounds, cost.two_qubit_gates, cost.rejection.two_qubit_gates
    (2, 58, 6)
    """

    title: str
    n_qubits: int
    evidence_probability: float
    precision: float
    rounds: int
    two_qubit_gates: int
    depth: int
    shots: int
    rejection: Sampling
    gain: float
    break_even_error: float

    def __repr__(self) -> str:
        amplified = Sampling(self.rounds, self.two_qubit_gates, self.depth, self.shots)
        labels = ("rounds", "two-qubit gates", "two-qubit depth", "shots", "gates in all shots")
        columns = [(*way, way.total_gates) for way in (amplified, self.rejection)]
        verdict = "Amplification does not gain here, even without errors."
        if self.break_even_error:
            verdict = (
                f"Amplification saves {self.gain:.3g}× the gates without errors, and gains below a "
                f"two-qubit error rate of {self.break_even_error:.2g}."
            )
        return "\n".join(
            [
                f"{self.title} to ± {self.precision:g}",
                f"{self.n_qubits} qubits; P(evidence) = {self.evidence_probability:.3g}",
                f"{'':<18} {'amplified':>17} {'plain rejection':>17}",
                *(f"{a:<18} {b:>17,} {c:>17,}" for a, b, c in zip(labels, *columns, strict=True)),
                verdict,
            ]
        )


def count_resources(
    network: BayesianNetwork | StatePreparation,
    query: Query,
    settings: Settings,
    evidence_probability: float | None,
) -> Resources:
    scale, known = likelihood_scale(query.likelihood), None
    if not query.has_evidence:
        known = 1.0
    elif evidence_probability is not None:
        known = check_number("evidence_probability", evidence_probability, 0, scale, open_low=True)
        known /= scale
    if isinstance(network, BayesianNetwork):
        circuit, acceptance = _of_network(network, query, settings.max_qubits, known)
    else:
        circuit, acceptance = _of_own_circuit(network, query, settings.max_qubits, known)
    check_number("P(evidence)", acceptance, low=_LEAST_PROBABILITY)

    angle, precision = angle_of(acceptance), settings.precision or 0.0
    rounds = candidate_rounds(angle, 2**62 if settings.max_rounds is None else settings.max_rounds)
    best = int(rounds[np.argmax(np.sin((2 * rounds + 1) * angle) ** 2 / (2 * rounds + 1))])
    amplified, plain = (_sampling(circuit, angle, k, samples_for(precision)) for k in (best, 0))
    gain = plain.total_gates / amplified.total_gates if amplified.total_gates else 1.0
    # A shot of g gates has no error with probability (1 − ε)^g.
    extra = amplified.two_qubit_gates - plain.two_qubit_gates
    break_even = -math.expm1(-math.log(gain) / extra) if gain > 1 and extra else 0.0
    title = describe_query(query.asked, str(query))
    return Resources(
        title, circuit.n_qubits, acceptance * scale, precision, *amplified, plain, gain, break_even
    )


def _sampling(circuit: Circuit, angle: float, rounds: int, samples: int) -> Sampling:
    """A round marks the evidence, undoes the preparation, marks all zeros, and prepares again."""
    parts = [(2 * rounds + 1, circuit.preparation)]
    if rounds:
        marked = (circuit.n_observed, circuit.n_qubits)
        parts += [(rounds, _flip_sign(width, circuit.n_qubits - width)) for width in marked]
    return Sampling(
        rounds,
        sum(times * gates.total for times, gates in parts),
        sum(times * gates.depth for times, gates in parts),
        shots_for(samples, math.sin((2 * rounds + 1) * angle) ** 2),
    )


def _of_network(
    network: BayesianNetwork, query: Query, max_qubits: int, acceptance: float | None
) -> tuple[Circuit, float]:
    part = prune(network.nodes, query)
    factors = [observe(factor, part.observed) for factor in part.factors]
    wires, rotations = number_wires(factors), []
    for factor in factors:
        controls = [wire for parent in factor.scope[:-1] for wire in wires[parent]]
        for wire in wires[factor.name]:
            if controls:  # a CNOT for each setting of the controls, one after the other
                rotations.append(([*controls, wire], 2 ** len(controls)))
            controls = [*controls, wire]
    if acceptance is None:
        acceptance = acceptance_of(part, query, max_qubits)
    return Circuit(part.n_qubits, len(part.observed), _schedule(rotations)), acceptance


def _of_own_circuit(
    network: StatePreparation, query: Query, max_qubits: int, acceptance: float | None
) -> tuple[Circuit, float]:
    import pennylane as qml

    from qdiff._queuing import unrecorded
    from qdiff.bayes._circuit import constant_gates
    from qdiff.bayes._execution import check_width, ideal_acceptance

    with unrecorded():
        circuit = network._compile(query)
        (tape,), _ = qml.transforms.decompose(
            qml.tape.QuantumScript(constant_gates(circuit.gates)),
            gate_set={"CNOT", "CZ", "GlobalPhase", "Barrier"},
            stopping_condition=lambda gate: len(gate.wires) < 2,
        )
    if acceptance is None:
        check_width(circuit.n_qubits, max_qubits, "Give evidence_probability, or a guess at it.")
        acceptance = ideal_acceptance(circuit, query)
    pairs = [(gate.wires, 1) for gate in tape.operations if gate.name in ("CNOT", "CZ")]
    return Circuit(circuit.n_qubits, len(circuit.required), _schedule(pairs)), acceptance


def _schedule(blocks: Iterable[tuple[Sequence[int], int]]) -> Gates:
    """Each block, of some wires and gates in a row, starts as soon as all its wires are free."""
    busy_until: dict[int, int] = {}
    total = 0
    for wires, length in blocks:
        start = max(busy_until.get(wire, 0) for wire in wires)
        busy_until.update(dict.fromkeys(wires, start + length))
        total += length
    return Gates(total, max(busy_until.values(), default=0))


@lru_cache(maxsize=256)
def _flip_sign(n_wires: int, n_idle: int) -> Gates:
    """As Qiskit synthesises it for ``qdiff.ibm``, borrowing the qubits that are idle."""
    if n_wires < 2:
        return Gates(0, 0)
    from qiskit import QuantumCircuit, transpile

    circuit = QuantumCircuit(n_wires + n_idle)
    circuit.mcx(list(range(n_wires - 1)), n_wires - 1)
    native = transpile(
        circuit, basis_gates=["cx", "u"], optimization_level=1, qubits_initially_zero=False
    )
    return Gates(native.count_ops()["cx"], native.depth(lambda gate: len(gate.qubits) == 2))
