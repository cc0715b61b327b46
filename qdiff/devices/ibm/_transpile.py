"""A circuit structure, transpiled once with a symbol for each angle."""

from collections.abc import Hashable
from functools import cached_property

import numpy as np
import pennylane as qml
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ParameterExpression
from qiskit.providers import BackendV2
from qiskit.transpiler import Target, TranspilerError
from scipy import sparse

from qdiff._arrays import Floats
from qdiff._queuing import unrecorded
from qdiff.circuits.circuit import Circuit, Instruction
from qdiff.circuits.quantities import Basis
from qdiff.devices.ibm._convert import UNFIT, to_qiskit
from qdiff.noise import NATIVE_GATES, Noise, NoisyCircuit

Layout = tuple[int, ...] | None

_SIMULATED = [name for name, known_as in NATIVE_GATES.items() if known_as not in UNFIT]


class Transpiled:
    """``circuit`` and then ``basis``, in the native gates of ``backend``.

    Every angle stays a symbol, so the transpiler cannot cancel the gates of some rows, such as
    those on a kernel's diagonal, and all rows meet the same noise.

    Attributes
    ----------
    native : QuantumCircuit
        Its classical bit i holds the basis's i-th wire.
    logical : LogicalCircuit
        The circuit before it was transpiled. It names the job in the journal, so it never changes.
    """

    def __init__(
        self, circuit: Circuit, basis: Basis, backend: BackendV2, layout: Layout, level: int
    ) -> None:
        self._backend, self._n_columns = backend, circuit.n_columns
        self.logical = to_qiskit(circuit, basis)
        gates, ending = self.logical
        if layout is None and (unfolded := _unfolded(gates)) is not None:
            chosen = _transpile(unfolded.compose(ending), backend, None, level).layout
            layout = chosen and chosen.initial_index_layout(filter_ancillas=True)
        self.native = _transpile(gates.compose(ending), backend, layout, level)
        self._columns = [symbol.index for symbol in self.native.parameters]
        self.two_qubit_depth = self.native.depth(
            lambda gate: len(gate.qubits) == 2 and not gate.is_directive()
        )

    def bindings(self, angles: Floats) -> Floats:
        """The columns of ``angles`` that survived, in the order of the circuit's parameters."""
        return angles[:, self._columns]

    @cached_property
    def noisy(self) -> NoisyCircuit:
        """The native gates under the calibration of the qubits that they use."""
        native, measured = split_measurements(self.native)
        if not native.count_ops().keys() <= {*_SIMULATED, "barrier"}:
            native = transpile(native, basis_gates=_SIMULATED, optimization_level=0)
        steps = [
            (gate, [native.find_bit(qubit).index for qubit in gate.qubits])
            for gate in native.data
            if not gate.is_directive()
        ]
        qubits = list(dict.fromkeys([*measured, *(q for _, on in steps for q in on)]))
        gates: list[Instruction] = []
        angles: list[ParameterExpression] = []
        with unrecorded():
            for gate, on in steps:
                kind = getattr(qml, NATIVE_GATES[gate.name])
                op = kind(*[0.0] * len(gate.params), wires=[qubits.index(qubit) for qubit in on])
                gates.append(Instruction(op, len(angles) if gate.params else None))
                angles += gate.params
        basis = Basis(tuple(range(len(measured))), "Z" * len(measured))
        noise, routing = Noise.from_backend(self._backend), _linear_map(angles, self._n_columns)
        return NoisyCircuit(gates, [basis], noise, dict(enumerate(qubits)), routing)


def calibration_key(backend: BackendV2) -> Hashable:
    """What the transpiler and the noise models read of a backend."""
    target = backend.target
    times = [qubit and (qubit.t1, qubit.t2) for qubit in target.qubit_properties or ()]
    gates = [
        (name, qubits, gate and (gate.error, gate.duration))
        for name in target
        for qubits, gate in target[name].items()
    ]
    return hash((*times, *gates))


def _transpile(
    circuit: QuantumCircuit, backend: BackendV2, layout: Layout, level: int
) -> QuantumCircuit:
    target = backend.target
    chip = {"target": _without_matrices(target)} if "unitary" in target else {"backend": backend}
    qubits = layout and list(layout)
    try:
        return transpile(
            circuit, **chip, initial_layout=qubits, optimization_level=level, seed_transpiler=0
        )
    except BaseException as error:
        # A panic in Qiskit's Rust is no Exception, and its class cannot be imported.
        if not isinstance(error, TranspilerError) and type(error).__name__ != "PanicException":
            raise
        raise ValueError(
            f"The circuit cannot be transpiled for {backend.name}: {error} Check the layout and "
            "the number of wires, or try another optimization_level."
        ) from error


def _without_matrices(target: Target) -> Target:
    """Qiskit panics if it must translate any gate in a circuit that keeps a matrix, as Aer's do."""
    plain = Target(num_qubits=target.num_qubits, qubit_properties=target.qubit_properties)
    for name in sorted(target.keys() - {"unitary"}):
        gate = target.operation_from_name(name)
        plain.add_instruction(gate, None if isinstance(gate, type) else target[name], name)
    return plain


def _unfolded(circuit: QuantumCircuit) -> QuantumCircuit | None:
    """The circuit up to a fold, which chooses the qubits so that all noise scales share them.

    That is the first barrier across all wires after which no further wires interact.
    """
    if "barrier" not in circuit.count_ops():
        return None
    gates = [gate for gate in circuit.data if gate.name != "barrier"]
    unseen = {frozenset(gate.qubits) for gate in gates if len(gate.qubits) > 1}
    start = circuit.copy_empty_like()
    for gate in circuit.data:
        if gate.name != "barrier":
            unseen.discard(frozenset(gate.qubits))
        elif not unseen and len(gate.qubits) == circuit.num_qubits:
            return start
        start.append(gate)
    return None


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


def _linear_map(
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
