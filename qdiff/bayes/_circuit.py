"""From tables to rotations, and from a query's tables to its circuit."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pennylane as qml
from pennylane.operation import Channel, Operator

from qdiff._arrays import Array, is_tensor, is_traced, like, to_numpy
from qdiff._queuing import unrecorded
from qdiff.bayes._factors import Factor, Subnetwork, count_bits, number_wires, observe
from qdiff.bayes._names import ByName

MAX_ANGLES = 2**17
# An angle has no derivative at a probability of zero, and loses digits near one.
_NEAR_ZERO = 1e-10


@dataclass
class QueryCircuit:
    """A query as a circuit on wires 0 to ``n_qubits`` − 1."""

    n_qubits: int
    #: The wires of each queried node, the most significant bit first.
    asked: dict[Hashable, list[int]]
    #: The bit that the evidence requires of each of its wires.
    required: dict[int, int]
    gates: list[Operator] = field(default_factory=list)
    #: For each trainable table with a zero, the gates that give the gradient in that table.
    gradient_circuits: list[list[Operator]] = field(default_factory=list)

    @property
    def is_unitary(self) -> bool:
        return not any(isinstance(gate, Channel) for gate in self.gates)

    def followed_by(self, factors: Sequence[Factor], wires: ByName[Sequence[int]]) -> Self:
        """This circuit, and then the rotations of some nodes."""
        singular = {factor.name for factor in factors if _is_singular(factor)}
        plain = [_constant(f) if f.name in singular else f for f in factors]
        variants = [
            [_at_uniform(f) if f is chosen else _constant(f) for f in factors]
            for chosen in factors
            if chosen.name in singular
        ]
        return replace(
            self,
            gates=self.gates + rotations(plain, wires),
            gradient_circuits=[constant_gates(self.gates) + rotations(v, wires) for v in variants],
        )


def rotations(factors: Sequence[Factor], wires: ByName[Sequence[Hashable]]) -> list[Operator]:
    """One rotation a wire, uniformly controlled by the parents and the node's earlier bits."""
    gates = []
    for factor in factors:
        controls = [wire for parent in factor.scope[:-1] for wire in wires[parent]]
        table = _padded(factor.table, [len(wires[name]) for name in factor.scope])
        for wire in wires[factor.name]:
            halves = table.reshape(2 ** len(controls), 2, -1).sum(-1) ** 0.5
            angles = 2 * qml.math.arctan2(halves[:, 1], halves[:, 0])
            if controls:
                gates.append(qml.SelectPauliRot(angles, controls, wire, rot_axis="Y"))
            else:
                gates.append(qml.RY(angles[0], wire))
            controls = [*controls, wire]
    return gates


def _padded(table: Array, widths: list[int]) -> Array:
    """Give each axis a power of two entries; those that are added have no probability."""
    padded = like(np.zeros([2**width for width in widths]), table)
    padded[tuple(map(slice, table.shape))] = table
    return padded


def apply_network(factors: Sequence[Factor], wires: ByName[Sequence[Hashable]]) -> list[Operator]:
    """Queue a network's gates, in a form that any device differentiates by any method."""
    # Under backprop, default.qubit turns a tensor's SelectPauliRot into zeros, and a constant one
    # makes its adjoint method miscount the parameters.
    has_tensor = any(is_tensor(factor.table) for factor in factors)
    gates = []
    with unrecorded():
        for factor in factors:
            is_singular = _is_singular(factor)
            for gate in rotations([_off_zero(factor) if is_singular else factor], wires):
                if has_tensor and isinstance(gate, qml.SelectPauliRot):
                    gates += _by_setting(gate) if is_singular else _by_gray_code(gate)
                else:
                    gates.append(gate)
    return [qml.apply(gate) for gate in gates] if qml.QueuingManager.recording() else gates


def _is_singular(factor: Factor) -> bool:
    return is_traced(factor.table) and to_numpy(factor.table).min() < _NEAR_ZERO


def _off_zero(factor: Factor) -> Factor:
    """Raise a table's zeros by just enough to give its angles derivatives."""
    is_small = to_numpy(factor.table) < _NEAR_ZERO
    # Between two zeros an angle's derivative is 1 / floor, and at one only 1 / √floor.
    floors = np.where(is_small.sum(-1, keepdims=True) > 1, _NEAR_ZERO, 1e-16)
    return Factor(factor.scope, factor.table + like(is_small * floors, factor.table))


def _by_gray_code(gate: qml.SelectPauliRot) -> list[Operator]:
    """RY and CNOT in turn. CNOT reverses RY as it does RZ, so one decomposition serves both."""
    parts = gate.compute_decomposition(gate.data[0], gate.wires[:-1], gate.wires[-1:], "Z")
    return [qml.RY(*part.data, part.wires) if part.data else part for part in parts]


def _by_setting(gate: qml.SelectPauliRot) -> list[Operator]:
    """A deeper form, which keeps a tiny gradient in one angle apart from the others' rounding."""
    *controls, target = gate.wires
    settings = zip(gate.data[0], np.ndindex((2,) * len(controls)), strict=True)
    return [qml.ctrl(qml.RY(angle, target), controls, bits) for angle, bits in settings]


def compile_subnetwork(network: Subnetwork) -> QueryCircuit:
    factors = [observe(factor, network.observed) for factor in network.factors]
    _check_angles(factors)
    wires = number_wires(factors)
    return QueryCircuit(
        n_qubits=network.n_qubits,
        asked={name: wires[name] for name in network.asked},
        required={wires[name][0]: 1 for name in network.observed if name in wires},
    ).followed_by(factors, wires)


def _constant(factor: Factor) -> Factor:
    return Factor(factor.scope, factor.table.detach()) if is_tensor(factor.table) else factor


def constant_gates(gates: list[Operator]) -> list[Operator]:
    (constant,), _ = qml.transforms.convert_to_numpy_parameters(qml.tape.QuantumScript(gates))
    return constant.operations


def _at_uniform(factor: Factor) -> Factor:
    """The table moved to uniform rows. The joint is linear in it, so its gradient is the same."""
    return Factor(factor.scope, factor.table - _constant(factor).table + 1 / factor.table.shape[-1])


def _check_angles(factors: list[Factor]) -> None:
    angles = {}
    for factor in factors:
        *control_bits, own_bits = map(count_bits, factor.table.shape)
        angles[factor.name] = 2 ** sum(control_bits) * (2**own_bits - 1)
    if (total := sum(angles.values())) > MAX_ANGLES:
        raise ValueError(
            f"This query needs {total:,} rotation angles, and the limit is {MAX_ANGLES:,}. Most "
            f"are for node {max(angles, key=angles.__getitem__)!r}: observe some of its parents."
        )
