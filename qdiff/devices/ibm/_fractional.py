"""IBM's `rzz` takes angles from 0 to π/2 alone, so one-qubit gates around it give it the rest."""

from collections.abc import Sequence

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterExpression, ParameterVector, Qubit

from qdiff._arrays import Floats
from qdiff.devices.ibm._native import linear_map


class FoldedAngles:
    """A transpiled circuit in which every `rzz` is within its range, whatever the row of angles.

    Write an angle as kπ + r with |r| ≤ π/2. An odd k adds Z on both qubits, and a negative r needs
    X on one of them before and after. Those gates are rotations by 0 or π, so that one circuit
    serves all rows. IBM's own conversion binds each angle in Python, and makes a circuit a call.

    Attributes
    ----------
    circuit : QuantumCircuit
    unfolded : QuantumCircuit
        With the angles as they were, and each added pulse as a turn by 0, which has its noise.
    """

    def __init__(self, native: QuantumCircuit, n_columns: int) -> None:
        gates = [gate for gate in native.data if gate.name == "rzz"]
        self._matrix, self._offsets = linear_map([gate.params[0] for gate in gates], n_columns)
        symbols = ParameterVector("folded", 3 * len(gates))
        triples = (symbols[start : start + 3] for start in range(0, len(symbols), 3))
        self.circuit, self.unfolded = native.copy_empty_like(), native.copy_empty_like()
        self.circuit.global_phase = 0  # or its symbols could stay with no gate to use them
        for gate in native.data:
            if gate.name == "rzz":
                phase, flip, size = next(triples)
                self.circuit.rz(phase, gate.qubits)
                _append_flipped(self.circuit, flip, size, gate.qubits)
                _append_flipped(self.unfolded, 0.0, gate.params[0], gate.qubits)
            else:
                self.circuit.append(gate)
                self.unfolded.append(gate)
        self._columns = [
            symbol.index + n_columns * (symbol.vector.name == symbols.name)
            for symbol in self.circuit.parameters
        ]

    def bindings(self, angles: Floats) -> Floats:
        """The values of the circuit's parameters, in their order."""
        half_turns, rest = np.divmod(angles @ self._matrix + self._offsets + np.pi / 2, np.pi)
        rest -= np.pi / 2
        folded = np.stack([np.pi * (half_turns % 2), np.pi * (rest < 0), np.abs(rest)], axis=-1)
        return np.hstack([angles, folded.reshape(len(angles), -1)])[:, self._columns]


def _append_flipped(
    circuit: QuantumCircuit,
    flip: ParameterExpression | float,
    angle: ParameterExpression | float,
    qubits: Sequence[Qubit],
) -> None:
    circuit.rx(flip, qubits[0])
    circuit.rzz(angle, *qubits)
    circuit.rx(flip, qubits[0])
