"""Choosing the qubits and the order of gates, and then running Qiskit's transpiler."""

from qiskit import QuantumCircuit, transpile
from qiskit.providers import BackendV2
from qiskit.transpiler import Target, TranspilerError

from qdiff._graphs import live_couplers
from qdiff.circuits.circuit import Circuit
from qdiff.circuits.commuting import in_parallel, without_folds
from qdiff.circuits.quantities import Basis
from qdiff.devices.ibm._convert import LogicalCircuit, to_qiskit
from qdiff.devices.ibm._native import qubits_in_use, qubits_of, split_measurements
from qdiff.noise import best_qubits

Layout = tuple[int, ...] | None


def routed(
    circuit: Circuit,
    basis: Basis,
    written: LogicalCircuit,
    backend: BackendV2,
    layout: Layout,
    level: int,
) -> QuantumCircuit:
    """The circuit in parallel layers or, if that needs more swaps, in the order ``written``.

    Without a ``layout``, a folded circuit gets the qubits of the plain one.
    """
    if layout is None and (plain := without_folds(circuit)) is not circuit:
        layout = _qubits(routed(plain, basis, to_qiskit(plain, basis), backend, None, level))
    if (parallel := in_parallel(circuit)) is circuit:
        return _placed(written, backend, layout, level)
    native = _placed(to_qiskit(parallel, basis), backend, layout, level)
    if not _has_swaps(native):
        return native
    other = _placed(written, backend, layout, level)
    return min(native, other, key=QuantumCircuit.num_nonlocal_gates)


def folded(native: QuantumCircuit, backend: BackendV2) -> QuantumCircuit:
    """``native`` with its gates undone and done again, swaps and all, before it is measured."""
    gates, measured = split_measurements(native)
    in_place = tuple(range(native.num_qubits)) if native.layout else None
    folded = native.copy_empty_like()
    for part in (gates, _transpile(gates.inverse(), backend, in_place, level=0)):
        folded.compose(part, inplace=True)
        folded.barrier(*qubits_in_use(gates, measured))
    return folded.compose(native)


def with_folded_entanglers(native: QuantumCircuit, gain: int, backend: BackendV2) -> QuantumCircuit:
    """``native`` with ``gain`` times each entangler, those of swaps too: G G† G, and so on."""
    gates = QuantumCircuit(native.num_qubits, native.num_clbits)
    for gate in native.data:
        qubits = qubits_of(gate, native)
        gates.append(gate.operation, qubits, [native.find_bit(bit).index for bit in gate.clbits])
        if len(qubits) > 1 and not gate.is_directive():
            for operation in (gate.operation.inverse(), gate.operation) * (gain // 2):
                gates.append(operation, qubits)
    in_place = tuple(range(native.num_qubits)) if native.layout else None
    return native.copy_empty_like().compose(_transpile(gates, backend, in_place, level=0))


def _placed(
    logical: LogicalCircuit, backend: BackendV2, layout: Layout, level: int
) -> QuantumCircuit:
    """The circuit on ``layout``, or else on the best qubits that can be found."""
    gates, ending = logical
    if layout is None:
        if (unfolded := _unfolded(gates)) is None:
            return _placed_freely(gates.compose(ending), backend, level)
        layout = _qubits(_placed_freely(unfolded.compose(ending), backend, level))
    return _transpile(gates.compose(ending), backend, layout, level)


def _qubits(native: QuantumCircuit) -> Layout:
    return native.layout and tuple(native.layout.initial_index_layout(filter_ancillas=True))


def _placed_freely(circuit: QuantumCircuit, backend: BackendV2, level: int) -> QuantumCircuit:
    """On Qiskit's choice of qubits, unless those of `best_qubits` need no swap where it does."""
    if level == 0 and backend.coupling_map:  # Qiskit would take the first qubits, dead or alive
        return _transpile(circuit, backend, best_qubits(backend, circuit.num_qubits).qubits, level)
    native = _transpile(circuit, backend, None, level)
    if _has_swaps(native):
        qubits, edges = best_qubits(backend, circuit.num_qubits)
        entanglers = (g for g in circuit.data if len(g.qubits) > 1 and not g.is_directive())
        if {tuple(sorted(qubits_of(gate, circuit))) for gate in entanglers} <= set(edges):
            return _transpile(circuit, backend, qubits, level)
    return native


def _has_swaps(native: QuantumCircuit) -> bool:
    moves = native.layout.routing_permutation() if native.layout else []
    return moves != sorted(moves)


def _transpile(
    circuit: QuantumCircuit, backend: BackendV2, layout: Layout, level: int
) -> QuantumCircuit:
    target, qubits = _usable(backend.target), layout and list(layout)
    try:
        return transpile(
            circuit,
            backend=None if "unitary" in backend.target else backend,  # for its own passes
            target=target,
            initial_layout=qubits,
            optimization_level=level,
            seed_transpiler=0,
        )
    except BaseException as error:
        # A panic in Qiskit's Rust is no Exception, and its class cannot be imported.
        if not isinstance(error, TranspilerError) and type(error).__name__ != "PanicException":
            raise
        raise ValueError(
            f"The circuit cannot be transpiled for {backend.name}: {error} Check the number of "
            "wires, and that live couplers connect the layout's qubits, or try another "
            "optimization_level."
        ) from error


def _usable(target: Target) -> Target:
    """``target`` without its dead couplers, and without matrices.

    Qiskit panics if it must translate any gate in a circuit that keeps a matrix, as Aer's do.
    """
    live = live_couplers(target)
    dead = {
        on for on in target.qargs or () if on and len(on) == 2 and (min(on), max(on)) not in live
    }
    if not dead and "unitary" not in target:
        return target
    usable = Target(num_qubits=target.num_qubits, qubit_properties=target.qubit_properties)
    usable.dt = target.dt
    for name in sorted(target.keys() - {"unitary"}):
        gate = target.operation_from_name(name)
        places = {on: properties for on, properties in target[name].items() if on not in dead}
        usable.add_instruction(gate, None if isinstance(gate, type) else places, name)
    return usable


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
