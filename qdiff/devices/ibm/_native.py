"""A transpiled circuit, read back as qdiff's simulators take it."""

from typing import NamedTuple, Self

import numpy as np
import pennylane as qml
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import CircuitInstruction, ParameterExpression
from scipy import sparse

from qdiff._arrays import Floats
from qdiff._queuing import unrecorded
from qdiff.circuits.circuit import Circuit, Instruction
from qdiff.devices.ibm._convert import UNFIT
from qdiff.noise import NATIVE_GATES

_SIMULATED = [name for name, known_as in NATIVE_GATES.items() if known_as not in UNFIT]


class NativeGates(NamedTuple):
    """Native gates on the qubits in use, which are the ``circuit``'s labels: the measured first.

    Its columns are ``angles @ routing[0] + routing[1]``, for the angles before transpiling.
    """

    circuit: Circuit
    qubits: tuple[int, ...]
    routing: tuple[sparse.csc_array, Floats]

    @classmethod
    @unrecorded()
    def read(cls, native: QuantumCircuit, n_columns: int) -> Self:
        """From a transpiled circuit whose symbols are elements of one vector of ``n_columns``."""
        native, measured = split_measurements(native)
        if not native.count_ops().keys() <= {*_SIMULATED, "barrier"}:
            native = transpile(native, basis_gates=_SIMULATED, optimization_level=0)
        qubits = qubits_in_use(native, measured)
        wire_of = {qubit: wire for wire, qubit in enumerate(qubits)}
        gates: list[Instruction] = []
        angles: list[ParameterExpression] = []
        for gate in native.data:
            if wires := [wire_of[q] for q in qubits_of(gate, native) if q in wire_of]:
                kind = qml.Barrier if gate.is_directive() else getattr(qml, NATIVE_GATES[gate.name])
                if any(getattr(angle, "parameters", ()) for angle in gate.params):
                    gates.append(Instruction(kind(0.0, wires=wires), len(angles)))
                    angles += gate.params
                else:
                    gates.append(Instruction(kind(*map(float, gate.params), wires=wires), None))
        return cls(Circuit(qubits, tuple(gates)), qubits, linear_map(angles, n_columns))


def qubits_of(gate: CircuitInstruction, circuit: QuantumCircuit) -> tuple[int, ...]:
    return tuple(circuit.find_bit(qubit).index for qubit in gate.qubits)


def qubits_in_use(gates: QuantumCircuit, measured: list[int]) -> tuple[int, ...]:
    """The measured qubits, and then the others that a gate acts on."""
    active = (qubits_of(gate, gates) for gate in gates.data if not gate.is_directive())
    return tuple(dict.fromkeys([*measured, *(qubit for qubits in active for qubit in qubits)]))


def split_measurements(circuit: QuantumCircuit) -> tuple[QuantumCircuit, list[int]]:
    """The gates of ``circuit``, and the qubit that each classical bit is read from at the end."""
    measured = [0] * circuit.num_clbits
    for gate in circuit.data:
        if gate.name == "measure":
            bit, qubit = (circuit.find_bit(of[0]).index for of in (gate.clbits, gate.qubits))
            measured[bit] = qubit
    gates = circuit.copy()
    for index in reversed([k for k, gate in enumerate(gates.data) if gate.name == "measure"]):
        del gates.data[index]
    return gates, measured


def linear_map(
    angles: list[ParameterExpression], n_columns: int
) -> tuple[sparse.csc_array, Floats]:
    """Transpiling only adds and scales angles, so each is ``columns @ matrix + offsets``."""
    matrix, offsets = sparse.dok_array((n_columns, len(angles))), np.empty(len(angles))
    for index, angle in enumerate(angles):
        symbols = getattr(angle, "parameters", ())
        offsets[index] = float(angle.bind(dict.fromkeys(symbols, 0)) if symbols else angle)
        for symbol in symbols:
            matrix[symbol.index, index] = float(angle.gradient(symbol))
    return matrix.tocsc(), offsets
