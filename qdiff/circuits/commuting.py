"""Gates that commute: those that cannot change a result, and entanglers that can run at once.

A gate has an *axis* on a wire if it commutes with that Pauli operator there, as CNOT has Z on its
control and X on its target. Gates commute if they have the same axes on the wires that they share.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, groupby

import pennylane as qml
from pennylane.operation import Operator
from pennylane.ops.op_math import Adjoint, Controlled

from qdiff._graphs import colour_edges
from qdiff._queuing import unrecorded
from qdiff.circuits.circuit import Circuit, Instruction
from qdiff.circuits.operators import has_one_angle, is_users
from qdiff.circuits.quantities import Quantities

Fold = Sequence[Instruction]
"""One gate, or a folded entangler: G, and then each G or G† after a barrier on its pair."""

_ANY, _NONE = "any", "none"  # beside "X", "Y" and "Z"
_AXES = {
    **dict.fromkeys([qml.X, qml.SX, qml.RX, qml.IsingXX], "X"),
    **dict.fromkeys([qml.Y, qml.RY, qml.IsingYY], "Y"),
    **dict.fromkeys([qml.Z, qml.S, qml.T, qml.RZ, qml.PhaseShift, qml.U1], "Z"),
    **dict.fromkeys([qml.CZ, qml.IsingZZ, qml.MultiRZ], "Z"),
    qml.H: _NONE,
}


def effective_gates(circuit: Circuit, quantities: Quantities, from_zero: bool) -> list[Instruction]:
    """The gates but those that commute with the observables, or with the state, that they meet."""
    measured = [_ANY] * circuit.n_wires
    for wire, axis in _measured_axes(quantities):
        measured[wire] = _shared(measured[wire], axis)
    gates = [gate for gate in circuit.gates if gate.is_observable]
    gates = list(_not_commuting(reversed(gates), measured))[::-1]
    return list(_not_commuting(gates, ["Z"] * circuit.n_wires)) if from_zero else gates


def in_parallel(circuit: Circuit) -> Circuit:
    """``circuit`` with commuting entanglers in edge-coloured layers, if that makes it shallower."""
    staged = sorted(_stages(_folds(circuit.gates), circuit.n_wires), key=lambda item: item[0])
    ordered = []
    for _, members in groupby(staged, key=lambda item: item[0]):
        stage = [fold for _, fold in members]
        pairs = [fold for fold in stage if len(fold[0].op.wires) == 2]
        colours = colour_edges([fold[0].op.wires.labels for fold in pairs])
        ordered += [fold for fold in stage if len(fold[0].op.wires) != 2]
        ordered += [pairs[k] for k in sorted(range(len(pairs)), key=colours.__getitem__)]
    parallel = Circuit(circuit.labels, tuple(chain.from_iterable(ordered)))
    return parallel if _depth(parallel) < _depth(circuit) else circuit


def without_folds(circuit: Circuit) -> Circuit:
    """``circuit`` with only the first gate of each run that barriers on its pair hold together."""
    firsts, columns = [fold[0] for fold in _folds(circuit.gates)], count()
    if len(firsts) == len(circuit.gates):
        return circuit
    gates = (Instruction(op, None if column is None else next(columns)) for op, column in firsts)
    return Circuit(circuit.labels, tuple(gates))


def _folds(gates: Sequence[Instruction]) -> Iterator[Fold]:
    start = 0
    while start < len(gates):
        stop, first = start + 1, gates[start]
        if len(first.op.wires) == 2 and first.is_observable:
            while _is_repeat(gates[stop : stop + 2], first):
                stop += 2
        yield gates[start:stop]
        start = stop


def _is_repeat(gates: Sequence[Instruction], first: Instruction) -> bool:
    if len(gates) < 2 or type(gates[0].op) is not qml.Barrier or not gates[1].is_observable:
        return False
    on_its_pair = all(gate.op.wires == first.op.wires for gate in gates)
    return on_its_pair and _axes(gates[1].op) == _axes(first.op)


def _stages(folds: Iterable[Fold], n_wires: int) -> Iterator[tuple[int, Fold]]:
    """Even stages hold one-wire gates in their order, and odd ones entanglers that all commute."""
    # Of the latest run of commuting gates on each wire: its axis, and its first and next stages.
    run_axis, start, stop = [_NONE] * n_wires, [0] * n_wires, [0] * n_wires
    for fold in folds:
        wires, axes = _wires(fold[0], n_wires), _axes(fold[0].op)
        for wire in wires:
            axis = axes.get(wire, _NONE)
            if axis == _NONE or axis != run_axis[wire]:
                run_axis[wire], start[wire] = axis, stop[wire]
        stage = max((start[wire] for wire in wires), default=0)
        if len(wires) > 1:
            stage += 1
            for wire in wires:
                stop[wire] = max(stop[wire], stage + 1)
        yield stage, fold


def _depth(circuit: Circuit) -> int:
    """The longest chain of gates on several wires."""
    depths = [0] * circuit.n_wires
    for gate in circuit.gates:
        if len(wires := _wires(gate, circuit.n_wires)) > 1:
            depth = max(depths[wire] for wire in wires) + gate.is_observable
            for wire in wires:
                depths[wire] = depth
    return max(depths, default=0)


def _wires(gate: Instruction, n_wires: int) -> Sequence[int]:
    return gate.op.wires.labels or range(n_wires if isinstance(gate.op, qml.Barrier) else 0)


def _not_commuting(gates: Iterable[Instruction], carried: list[str]) -> Iterator[Instruction]:
    """Carry an operator through ``gates``, knowing only what it commutes with on each wire."""
    for gate in gates:
        axes = _axes(gate.op)
        met = {wire: axes.get(wire, _NONE) for wire in gate.op.wires.labels}
        if not all(carried[w] == _ANY or carried[w] == axis != _NONE for w, axis in met.items()):
            for wire, axis in met.items():
                carried[wire] = _shared(carried[wire], axis)
            yield gate


def _shared(known: str, axis: str) -> str:
    return axis if known in (_ANY, axis) else _NONE


def _measured_axes(quantities: Quantities) -> Iterator[tuple[int, str]]:
    for word in (*quantities.words, *(w for square in quantities.squares for w in square.words)):
        yield from word
    for table in quantities.tables:
        axes = (
            [_NONE] * len(table.wires) if table.gates else table.axes.ljust(len(table.wires), "Z")
        )
        yield from zip(table.wires, axes, strict=True)


def _axes(op: Operator) -> dict[int, str]:
    """The gate's axis on each wire where one is known."""
    if type(op) in _AXES:
        return dict.fromkeys(op.wires.labels, _AXES[type(op)])
    if is_users(type(op)):
        return {}
    if isinstance(op, Controlled):
        return dict.fromkeys(op.control_wires, "Z") | _axes(op.base)
    if isinstance(op, Adjoint):
        return _axes(op.base)
    axes: dict[int, str] = {}
    if has_one_angle(op):
        with unrecorded():
            words = op.generator().pauli_rep or ()
        for wire, axis in (letter for word in words for letter in word.items()):
            axes[wire] = _shared(axes.get(wire, _ANY), axis)
    return axes
