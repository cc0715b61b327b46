"""A circuit with Pauli noise after its gates, whose rates are columns beside its angles."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pennylane as qml

from qdiff._arrays import Integers
from qdiff._queuing import unrecorded
from qdiff.circuits.circuit import Circuit, Instruction
from qdiff.circuits.lowering import lower
from qdiff.circuits.transfers import pauli_gates
from qdiff.engine import Angle, Rotation
from qdiff.engine.pauli import Decay, Depolarize, PauliGate
from qdiff.noise import Noise
from qdiff.noise.simulation import Channel, noisy_steps

#: X, Y and Z errors of a wire, and the depolarising of a pair.
KINDS = 4
_PAIR = 3

# Without a calibration, the rates of a good processor. Runs then set their overall size.
_WIRE_RATE, _PAIR_RATE, _ONE_WIRE_GATE_RATE = 5e-4, 3e-3, 3e-5
_SHARE_OF_A_WIRE = 0.65  # of a pair's depolarising: between a word on one wire and one on both
_LEAST_FIDELITY = 1e-6


class NoisyGates(NamedTuple):
    """Each column past the circuit's own is a factor on some expected rates, of one kind."""

    gates: list[PauliGate]
    kinds: Integers
    damping: float  # the share of the noise that pulls towards |0⟩


def ideal_gates(circuit: Circuit) -> list[PauliGate]:
    return [gate for instruction in _unitary(circuit).gates for gate in _lowered(instruction)]


def noisy_gates(circuit: Circuit, noise: Noise | None) -> NoisyGates:
    """The gates under the Pauli part of ``noise``, which has the circuit's wires, if any."""
    columns: dict[tuple[tuple[int, ...], int], int] = {}
    gates: list[PauliGate] = []
    first_column, pull, loss = circuit.n_columns, 0.0, 0.0

    def add(wires: tuple[int, ...], kind: int, rate: float) -> None:
        if rate > 1e-9:
            column = columns.setdefault((tuple(sorted(wires)), kind), len(columns))
            scaled = Angle(0.0, first_column + column, rate)
            is_pair = kind == _PAIR
            gates.append(
                Depolarize(wires, scaled) if is_pair else Decay(((wires[0], "XYZ"[kind]),), scaled)
            )

    if noise is None:
        for instruction in _unitary(circuit).gates:
            gates += _lowered(instruction)
            for site in _default_rates(instruction):
                add(*site)
    else:
        for action, wires, *_ in noisy_steps(circuit, noise, range(circuit.n_wires)):
            if not isinstance(action, Channel):
                gates += pauli_gates([action])
                continue
            losses = -np.log(np.maximum(action.transfer.diagonal()[1:], _LEAST_FIDELITY))
            pull, loss = pull + np.abs(action.transfer[1:, 0]).max(), loss + losses.mean()
            if len(wires) == 2:
                add(wires, _PAIR, losses.mean())
            else:
                for axis, rate in enumerate((losses.sum() - 2 * losses) / 4):
                    add(wires, axis, rate)
    kinds = np.array([kind for _, kind in columns], int)
    return NoisyGates(gates, kinds, float(pull / loss) if loss > 0 else 0.0)


def lumped(gates: list[PauliGate]) -> list[PauliGate]:
    """Nearly the same noise, on single wires, and put off until a wire turns off its Z axis.

    Diagonal gates then commute again, which makes a deep circuit far cheaper to propagate.
    """
    result: list[PauliGate] = []
    waiting: defaultdict[int, defaultdict[tuple[str, int], float]] = defaultdict(
        lambda: defaultdict(float)
    )

    def release(wire: int) -> None:
        for (axis, column), scale in waiting.pop(wire, {}).items():
            rate = Angle(0.0, column, scale)
            result.append(Decay(((wire, axis),), rate) if axis else Depolarize((wire,), rate))

    for gate in gates:
        if isinstance(gate, Depolarize):
            for wire in gate.wires:
                waiting[wire]["", gate.rate.column] += _SHARE_OF_A_WIRE * gate.rate.scale
        elif isinstance(gate, Decay):
            ((wire, axis),) = gate.word
            waiting[wire][axis, gate.rate.column] += gate.rate.scale
        else:
            letters = gate.word if isinstance(gate, Rotation) else [(w, "") for w in gate.wires]
            for wire, axis in letters:
                if axis != "Z":
                    release(wire)
            result.append(gate)
    for wire in list(waiting):
        release(wire)
    return result


def without_channels(circuit: Circuit) -> Circuit:
    gates = (gate for gate in circuit.gates if not isinstance(gate.op, qml.operation.Channel))
    return Circuit(circuit.labels, tuple(gates))


@unrecorded()
def _unitary(circuit: Circuit) -> Circuit:
    """The gates that act, with each CNOT, RZ, CNOT as the IsingZZ that it was compiled from.

    Propagation sees that those commute with each other, which can save it a factor of a hundred.
    """
    gates: dict[int, Instruction] = {}
    on_wire: list[list[int]] = [[] for _ in range(circuit.n_wires)]
    for index, gate in enumerate(without_channels(circuit).gates):
        if not gate.is_observable:
            continue
        wires = gate.op.wires
        if type(gate.op) is qml.CNOT:
            on_control, on_target = on_wire[wires[0]], on_wire[wires[1]]
            if len(on_target) > 1 and on_control[-1:] == on_target[-2:-1]:
                first, turn = gates[on_target[-2]], gates[on_target[-1]]
                if (
                    type(first.op) is qml.CNOT
                    and first.op.wires == wires
                    and type(turn.op) is qml.RZ
                ):
                    del gates[on_target.pop()]
                    gates[on_target[-1]] = turn._replace(op=qml.IsingZZ(*turn.op.data, wires))
                    continue
        gates[index] = gate
        for wire in wires:
            on_wire[wire].append(index)
    return Circuit(circuit.labels, tuple(gates.values()))


@unrecorded()
def _lowered(instruction: Instruction) -> list[PauliGate]:
    return list(pauli_gates(lower(instruction, {wire: wire for wire in instruction.op.wires})))


def _default_rates(gate: Instruction) -> Iterator[tuple[tuple[int, ...], int, float]]:
    wires, pulses = tuple(gate.op.wires), 1 if gate.column is None else 2
    if len(wires) == 2:
        yield wires, _PAIR, pulses * _PAIR_RATE
    for wire in wires:
        for axis in range(3):
            yield (wire,), axis, pulses * (_WIRE_RATE if len(wires) == 2 else _ONE_WIRE_GATE_RATE)
