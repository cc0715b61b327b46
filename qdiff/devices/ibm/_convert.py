"""From PennyLane's gates and observables to Qiskit's, through pennylane-qiskit's converter."""

import hashlib
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pennylane as qml
from pennylane.devices.preprocess import null_postprocessing
from pennylane.operation import Operator
from pennylane.tape import QuantumScript
from pennylane_qiskit.converter import QISKIT_OPERATION_MAP, mp_to_pauli, operation_to_qiskit
from qiskit import QuantumCircuit, QuantumRegister
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import Barrier, MCXGate, XGate
from qiskit.quantum_info import SparsePauliOp
from scipy import linalg

from qdiff._queuing import unrecorded
from qdiff.circuits.circuit import Circuit
from qdiff.circuits.fold_mark import entangler_gain
from qdiff.circuits.operators import has_one_angle
from qdiff.circuits.quantities import Basis
from qdiff.engine.gates import Word

# StatePrep would become a reset, and gates of several angles would be transpiled for each value.
UNFIT = {"StatePrep", "U2", "U3", "Adjoint(GlobalPhase)"}
_GATES = QISKIT_OPERATION_MAP.keys() - UNFIT | {"GlobalPhase", "FlipSign", "MultiControlledX"}


class LogicalCircuit(NamedTuple):
    """A circuit's ``gates``, and the ``ending`` that turns into a basis and measures it."""

    gates: QuantumCircuit
    ending: QuantumCircuit

    def fingerprint(self, layout: tuple[int, ...] | None, with_matrices: bool = True) -> str:
        """Part of a job's name in the journal, so a circuit must give the same one for ever."""
        checksum = hashlib.sha256(repr(layout).encode())
        for circuit in self:
            for gate in circuit.data:
                bits = [circuit.find_bit(bit).index for bit in (*gate.qubits, *gate.clbits)]
                params = gate.params
                if gate.name == "unitary":  # whose instruction does not show its matrix
                    params = gate.operation.params if with_matrices else []
                values = [
                    p.name if isinstance(p, Parameter) else (np.round(p, 10) + 0.0).tolist()
                    for p in params
                ]
                checksum.update(repr((gate.name, bits, values)).encode())
        return checksum.hexdigest()


def to_qiskit(circuit: Circuit, basis: Basis) -> LogicalCircuit:
    """``circuit`` with a symbol for each column. Classical bit i holds the basis's i-th wire."""
    symbols = ParameterVector("angle", circuit.n_columns)
    gates, ending = (QuantumCircuit(circuit.n_wires, len(basis.wires)) for _ in range(2))
    with unrecorded():
        for op, column in circuit.gates:
            _append(gates, op, None if column is None else symbols[column])
        for op in basis.rotations:
            _append(ending, op, None)
    ending.measure(basis.wires, range(len(basis.wires)))
    return LogicalCircuit(gates, ending)


def observables(words: Sequence[Word], qubits: Sequence[int], width: int) -> list[SparsePauliOp]:
    """``words`` on a processor of ``width`` qubits, with wire i on ``qubits[i]``."""
    placed = [qml.pauli.PauliWord({qubits[wire]: axis for wire, axis in word}) for word in words]
    with unrecorded():
        return [mp_to_pauli(qml.expval(word.operation()), width) for word in placed]


def takes_gate(op: Operator) -> bool:
    """Whether ``op`` converts to a Qiskit gate. Any other is decomposed first."""
    return op.name in _GATES or _is_only_a_matrix(op)


def _is_only_a_matrix(op: Operator) -> bool:
    return op.has_matrix and not has_one_angle(op) and not op.has_decomposition


@qml.transform
def keep_folds(tape: QuantumScript) -> tuple[Sequence[QuantumScript], Callable]:
    """Put a barrier where a gate meets its own `Adjoint`, or the transpiler would undo a fold."""
    ops = tape.operations[:1]
    for first, second in pairwise(tape.operations):
        if _is_adjoint(first, of=second) or _is_adjoint(second, of=first):
            with unrecorded():
                ops.append(qml.Barrier())
        ops.append(second)
    is_folded = len(ops) > len(tape.operations)
    return (tape.copy(operations=ops) if is_folded else tape,), null_postprocessing


def _is_adjoint(op: Operator, of: Operator) -> bool:
    # The very same gate: a kernel's two halves are merely equal, and should cancel where they can.
    return getattr(op, "base", None) is of and isinstance(op, qml.ops.Adjoint)


def _append(circuit: QuantumCircuit, op: Operator, symbol: Parameter | None) -> None:
    """The first branches are the gates that pennylane-qiskit's converter refuses."""
    wires = op.wires.tolist()
    if isinstance(op, qml.Barrier):
        if not op.hyperparameters["only_visual"]:
            wires = wires or list(range(circuit.num_qubits))
            for _ in range(entangler_gain(op) or 1):  # so that each gain has its own fingerprint
                circuit.append(Barrier(len(wires)), wires)
    elif isinstance(op, qml.MultiControlledX):
        _flip(circuit, wires, op.control_values)
    elif isinstance(op, qml.FlipSign):
        *controls, last = op.hyperparameters["arr_bin"]
        # A turn that takes the marked bit of the last wire to |−⟩, which a flip negates.
        turn = np.pi / 2 if last else -np.pi / 2
        circuit.ry(turn, wires[-1])
        _flip(circuit, wires, controls)
        circuit.ry(-turn, wires[-1])
    elif not isinstance(op, qml.GlobalPhase | qml.Identity):
        converted = operation_to_qiskit(_on_first_wires(op, symbol), QuantumRegister(len(wires)))
        circuit.compose(converted, wires, inplace=True, copy=False)


def _on_first_wires(op: Operator, symbol: Parameter | None) -> Operator:
    """The converter builds a whole circuit for each gate, so it is given the narrowest."""
    wires = range(len(op.wires))
    if isinstance(op, qml.QubitUnitary) or op.name not in _GATES:
        # Qiskit allows a matrix no rounding.
        return qml.QubitUnitary(linalg.polar(np.asarray(op.matrix(), complex))[0], wires)
    moved = op.map_wires(dict(zip(op.wires, wires, strict=True)))
    angles = [float(value) for value in op.data] if symbol is None else [symbol]
    return qml.ops.functions.bind_new_parameters(moved, angles) if angles else moved


def _flip(circuit: QuantumCircuit, wires: list[int], control_values: Sequence[int]) -> None:
    """Qiskit's synthesis of a flip with many controls is shorter than PennyLane's."""
    zeros = [wire for wire, value in zip(wires[:-1], control_values, strict=True) if not value]
    for wire in zeros:
        circuit.x(wire)
    circuit.append(MCXGate(len(wires) - 1) if len(wires) > 1 else XGate(), wires)
    for wire in zeros:
        circuit.x(wire)
