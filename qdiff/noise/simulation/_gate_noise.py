"""What noise does to each gate of a circuit, as steps that either simulation method can run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pennylane as qml
from pennylane.operation import Operator
from scipy.linalg import expm

from qdiff._paulis import kraus_transfer
from qdiff.circuits.circuit import Instruction
from qdiff.circuits.lowering import lower
from qdiff.circuits.operators import PLAIN_GATES
from qdiff.engine import Angle, Flip, Gate, Matrix, Rotation
from qdiff.noise.description import PAULIS, Jump, Noise
from qdiff.noise.simulation._transfer import (
    Transfer,
    depolarizing,
    lindbladian,
    pauli_lindblad,
)

Wires = tuple[int, ...]

# The native pulses that IBM's processors spend on a gate. All other gates take two.
_PULSES = {
    **dict.fromkeys(["RZ", "PhaseShift", "U1", "PauliZ", "S", "T"], 0),
    **dict.fromkeys(["Identity", "PauliX", "PauliY", "SX", "Hadamard", "U2"], 1),
    **dict.fromkeys(["CNOT", "CY", "CZ", "CH", "ECR"], 1),
    **dict.fromkeys(["SWAP", "PSWAP"], 3),
}


@dataclass(frozen=True, eq=False)
class Channel:
    """Noise on one or two wires."""

    transfer: Transfer


class Step(NamedTuple):
    """A gate or a channel, and the field of `Drift` that varies it, if any.

    The angle of a rotation is still to be multiplied by ``1 + over_rotation``.
    """

    action: Gate | Channel
    wires: Wires
    drift: str = ""
    over_rotation: float = 0.0


class Mark(Operator):
    """No gate, but a place on one wire where the schedule puts noise."""

    num_params = 0


class Wait(Mark):
    """The wire idles for ``duration``."""

    def __init__(self, duration: float, wire: int) -> None:
        self.duration = duration
        super().__init__(wires=wire)


class LayerStart(Mark):
    """The circuit's ``run``-th run of entanglers begins, and has the noise of that ``layer``."""

    def __init__(self, layer: int, run: int, wire: int) -> None:
        self.layer, self.run = layer, run
        super().__init__(wires=wire)


class GateNoise:
    """The errors of gates on the wires of ``qubits``, which maps them to those of ``noise``.

    Steps count those wires from 0, in their order. Unless the noise ``may_drift``, coherent errors
    are part of the angles, and those of size zero are left out.
    """

    def __init__(self, noise: Noise, qubits: Mapping[int, int], may_drift: bool = True) -> None:
        self.noise, n_wires = noise.on(list(qubits.values())), len(qubits)
        self.numbers = {wire: number for number, wire in enumerate(qubits)}
        self._may_drift = may_drift
        self._jumps: dict[frozenset[int], list[Jump]] = defaultdict(list)
        for jump in self.noise.jump_operators(n_wires):
            self._jumps[frozenset(jump.wires)].append(jump)
        if wide := [jump.wires for jump in noise.jumps if len(jump.wires) > 2]:
            raise ValueError(
                f"In a circuit, a jump operator may span two wires; one spans {list(wide[0])}. "
                "Only unravel takes wider ones."
            )
        self._over_rotation = np.broadcast_to(self.noise.over_rotation, n_wires)
        self._zz = np.broadcast_to(self.noise.zz, n_wires)
        self._native = {(gate.name, gate.wires): gate[2:] for gate in self.noise.gates}
        # The pulse that stands in for a gate that the processor lacks.
        self._pulses = {
            gate.wires: gate[2:]
            for gate in self.noise.gates
            if gate.name in ("SX", "U2", "CNOT", "CZ", "ECR")
        }
        pairs = [gate[2:] for gate in noise.gates if len(gate.wires) == 2]
        self._typical_pair = tuple(np.median(pairs, axis=0)) if pairs else (0.0, 0.0)
        self._plain_gates: dict[tuple[type, Wires], list[Step]] = {}
        self._errors: dict[tuple[str, Wires], list[Step]] = {}
        self._generators: dict[Wires, Transfer] = {}
        self._decays: dict[tuple[Wires, float], list[Step]] = {}
        self._layers: dict[int, list[Step]] = {}
        self._channels: dict[bytes, Channel] = {}

    def steps(self, instructions: Iterable[Instruction]) -> Iterator[Step]:
        """Each gate as it is really applied, and then its errors."""
        run = None
        for instruction in instructions:
            op, wires = instruction.op, self._wires(instruction.op)
            if type(op) in PLAIN_GATES and (instruction.column is not None or not op.data):
                yield from self._plain(instruction, wires)
            elif isinstance(op, Wait):
                yield from self._decay(wires, op.duration)
            elif isinstance(op, LayerStart):
                if op.run != run:  # the first of a run's marks stands for them all
                    run = op.run
                    yield from self._layer(op.layer)
            elif isinstance(op, qml.Identity):
                for wire in wires:
                    yield from self._errors_of(op.name, (wire,))
            elif isinstance(op, qml.operation.Channel):
                yield Step(self._channel(kraus_transfer(op.kraus_matrices())), wires)
            elif wires and instruction.is_observable:
                yield from self._noisy(instruction, wires)

    def duration(self, op: Operator) -> float:
        """How long ``op`` keeps its wires busy."""
        if isinstance(op, qml.operation.Channel | qml.Barrier):
            return 0.0
        return self._timing(op.name, self._wires(op))[0]

    def _wires(self, op: Operator) -> Wires:
        return tuple(self.numbers[wire] for wire in op.wires.labels if wire in self.numbers)

    def _plain(self, instruction: Instruction, wires: Wires) -> Iterator[Step]:
        """Gates that differ only in their column share the work of finding their steps."""
        op, column = instruction
        if (type(op), wires) not in self._plain_gates:
            self._plain_gates[type(op), wires] = list(self._noisy(instruction, wires))
        for step in self._plain_gates[type(op), wires]:
            gate = step.action
            if column is not None and isinstance(gate, Rotation) and gate.angle.column >= 0:
                angle = Angle(gate.angle.offset, column, gate.angle.scale)
                step = Step(Rotation(gate.word, angle, gate.controls), *step[1:])
            yield step

    def _noisy(self, instruction: Instruction, wires: Wires) -> Iterator[Step]:
        name, has_angle = instruction.op.name, instruction.column is not None
        excess = float(sum(self._over_rotation[wire] for wire in wires)) / len(wires)
        is_pulse = self._timing(name, wires)[0] > 0 and (has_angle or len(wires) == 1)
        over_rotates = is_pulse and (self._may_drift or excess != 0)
        for gate in lower(instruction, self.numbers):
            if isinstance(gate, Rotation) and not (gate.word or gate.controls):
                continue
            for part in _as_rotations(gate) if over_rotates and len(wires) == 1 else [gate]:
                if not (over_rotates and isinstance(part, Rotation)):
                    yield Step(part, wires)
                elif self._may_drift:
                    yield Step(part, wires, "over_rotation", excess)
                else:
                    yield Step(replace(part, angle=part.angle.times(1 + excess)), wires)
        yield from self._errors_of(name, wires)

    def _errors_of(self, name: str, wires: Wires) -> list[Step]:
        if (name, wires) in self._errors:
            return self._errors[name, wires]
        duration, probability = self._timing(name, wires)
        steps = self._errors[name, wires] = []
        zz = float(sum(self._zz[wire] for wire in wires)) / 2
        if len(wires) == 2 and (zz or self._may_drift):
            word = tuple((wire, "Z") for wire in wires)
            steps.append(Step(Rotation(word, Angle(zz)), wires, "zz"))
        if probability:
            steps.append(Step(self._channel(depolarizing(probability, len(wires))), wires, "gates"))
        for group in [wires] if self._jumps[frozenset(wires)] else [(wire,) for wire in wires]:
            steps += self._decay(group, duration)
        return steps

    def _decay(self, wires: Wires, duration: float) -> list[Step]:
        """What the rates within ``wires`` do in that time: one step, or none."""
        if (wires, duration) in self._decays:
            return self._decays[wires, duration]
        if wires not in self._generators:
            groups = dict.fromkeys([*(frozenset([wire]) for wire in wires), frozenset(wires)])
            jumps = [jump for group in groups for jump in self._jumps[group]]
            self._generators[wires] = lindbladian(jumps, wires)
        steps = self._decays[wires, duration] = []
        if (exponent := duration * self._generators[wires]).any():
            steps.append(Step(self._channel(expm(exponent)), wires, "relaxation"))
        return steps

    def _layer(self, index: int) -> list[Step]:
        """One Pauli channel for each wire or pair that has rates."""
        if index not in self._layers:
            rates: dict[Wires, np.ndarray] = {}
            for word, rate in self.noise.layers[index].rates:
                wires, axes = zip(*word, strict=True)
                table = rates.setdefault(wires, np.zeros((4,) * len(wires)))
                table[tuple(map("IXYZ".index, axes))] = rate
            self._layers[index] = [
                Step(self._channel(pauli_lindblad(table.ravel())), wires, "gates")
                for wires, table in rates.items()
                if table.any()
            ]
        return self._layers[index]

    def _channel(self, transfer: Transfer) -> Channel:
        return self._channels.setdefault(transfer.tobytes(), Channel(transfer))

    def _timing(self, name: str, wires: Wires) -> tuple[float, float]:
        """The gate's duration, and its probability of depolarising."""
        plain = name.removeprefix("Adjoint(").removesuffix(")") if "Adjoint" in name else name
        if (name, wires) in self._native:
            return self._native[name, wires]
        if self._native:
            absent = self._typical_pair if len(wires) == 2 else (0.0, 0.0)
            duration, probability = self._pulses.get(wires, self._pulses.get(wires[::-1], absent))
            pulses = 3 if (plain, len(wires)) == ("QubitUnitary", 2) else _PULSES.get(plain, 2)
            return pulses * duration, 1 - (1 - probability) ** pulses
        durations = self.noise.durations
        if isinstance(durations, int | float):
            return durations, 0.0
        for key in (name, plain, len(wires)):
            if key in durations:
                return durations[key], 0.0
        raise ValueError(
            f"The noise's durations have no entry for {name}. Add {name!r}, or {len(wires)} for "
            f"all gates on {len(wires)} wires."
        )


def _as_rotations(gate: Gate) -> list[Gate]:
    """A one-wire gate with its turn, of at most π, made explicit. A global phase is dropped."""
    if isinstance(gate, Flip):
        return [Rotation(((gate.wire, "X"),), Angle(np.pi))]
    if not isinstance(gate, Matrix):
        return [gate]
    special = gate.matrix / np.sqrt(complex(np.linalg.det(gate.matrix)))
    quaternion = np.einsum("aij,ji->a", PAULIS, special) * [0.5, 0.5j, 0.5j, 0.5j]
    cosine, *axis = quaternion.real.round(14)
    # Both signs give the same gate. Take the shorter turn, and for a half turn the positive axis.
    sign = next(np.sign(part) for part in (cosine, *axis) if part)
    angle = Angle(2 * float(np.arctan2(np.linalg.norm(axis), abs(cosine))))
    if np.count_nonzero(axis) == 1:
        word = ((gate.wires[0], "XYZ"[np.flatnonzero(axis)[0]]),)
        return [Rotation(word, angle.times(sign * np.sign(sum(axis))))]
    frame = np.linalg.eigh(-np.tensordot(sign * np.array(axis), PAULIS[1:], 1))[1]
    turn = Rotation(((gate.wires[0], "Z"),), angle)
    return [Matrix(gate.wires, frame.conj().T), turn, Matrix(gate.wires, frame)]
