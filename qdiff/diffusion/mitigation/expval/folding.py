"""Amplifying noise gate by gate: G becomes G G† G, which leaves the light cones as they are."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pennylane as qml
from pennylane.operation import Channel, Operator

from qdiff._arrays import Floats, Integers
from qdiff._queuing import unrecorded
from qdiff.circuits.circuit import Circuit, Instruction
from qdiff.circuits.decomposition import decompose
from qdiff.circuits.fold_mark import entangler_fold_mark
from qdiff.circuits.operators import TakesGate


class Folded(NamedTuple):
    """Its columns are ``signs`` times the columns ``sources`` of the circuit that was folded."""

    circuit: Circuit
    sources: Integers
    signs: Floats
    originals: Integers  # its column for each of that circuit's, which a gradient shifts


@lru_cache(maxsize=64)
@unrecorded()
def fold(circuit: Circuit, gain: int, least_wires: int, takes_gate: TakesGate) -> Folded:
    """The circuit with ``gain`` times each gate on ``least_wires`` or more."""
    gates: list[Instruction] = []
    sources: list[int] = []
    signs: list[int] = []

    def append(op: Operator, source: int | None, sign: int = 1) -> None:
        gates.append(Instruction(op, None if source is None else len(sources)))
        if source is not None:
            sources.append(source)
            signs.append(sign)

    for gate in circuit.gates:
        op, column = gate
        append(op, column)
        if not gate.is_observable or len(op.wires) < least_wires:
            continue
        barrier = qml.Barrier(op.wires)  # or a transpiler cancels the fold
        for sign in (-1, 1) * (gain // 2):
            if takes_gate(barrier):
                append(barrier, None)
            is_same = sign > 0 or column is not None or isinstance(op, Channel)
            for part in [op] if is_same else _inverse(op, takes_gate):
                append(part, column, sign)
    originals = np.unique(sources, return_index=True)[1]
    folded = circuit if gain == 1 else Circuit(circuit.labels, tuple(gates))
    return Folded(folded, np.array(sources, int), np.array(signs, float), originals)


@lru_cache(maxsize=64)
@unrecorded()
def fold_after_routing(circuit: Circuit, gain: int) -> Folded:
    """The circuit with a mark that has ``qdiff.ibm`` fold its native entanglers."""
    columns = np.arange(circuit.n_columns)
    if gain > 1:
        mark = Instruction(entangler_fold_mark(range(circuit.n_wires), gain), None)
        circuit = Circuit(circuit.labels, (*circuit.gates, mark))
    return Folded(circuit, columns, np.ones(len(columns)), columns)


def _inverse(op: Operator, takes_gate: TakesGate) -> list[Operator]:
    matrix = qml.matrix(op)
    if np.allclose(matrix, matrix.conj().T):
        return [op]
    return decompose([qml.adjoint(op)], takes_gate, "gate folding")
