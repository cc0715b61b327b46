"""A circuit structure, transpiled once with a symbol for each angle."""

from collections.abc import Hashable
from functools import cached_property
from threading import Lock

from cachetools import LRUCache, cached
from qiskit.providers import BackendV2

from qdiff._arrays import Floats
from qdiff._graphs import gate_errors
from qdiff._traits import traits_of
from qdiff.circuits.circuit import Circuit
from qdiff.circuits.fold_mark import before_mark, entangler_gain
from qdiff.circuits.quantities import Basis
from qdiff.devices.ibm._convert import LogicalCircuit, to_qiskit
from qdiff.devices.ibm._fake_noise import has_recorded_noise
from qdiff.devices.ibm._fractional import FoldedAngles
from qdiff.devices.ibm._native import NativeGates
from qdiff.devices.ibm._routing import Layout, folded, routed, with_folded_entanglers
from qdiff.noise import Noise, NoisyCircuit
from qdiff.noise.simulation import scheduled


class Transpiled:
    """``circuit`` and then ``basis``, in the native gates of ``backend``.

    Every angle stays a symbol, so the transpiler cannot cancel the gates of some rows, such as
    those on a kernel's diagonal, and all rows meet the same noise. Entanglers that commute run in
    parallel, and no gate is put on a dead coupler.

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
        self._n_measured = len(basis.wires)
        self.logical = to_qiskit(circuit, basis)
        if plain := before_mark(circuit):
            native = _routed_once(plain, basis, to_qiskit(plain, basis), backend, layout, level)
            if gain := entangler_gain(circuit.gates[-1].op):
                self._routed = with_folded_entanglers(native, gain, backend)
            else:
                self._routed = folded(native, backend)
        else:
            self._routed = _routed_once(circuit, basis, self.logical, backend, layout, level)
        self.native, self._folded = self._routed, None
        if "rzz" in self.native.count_ops() and gate_errors(backend.target, "rzz"):
            self._folded = FoldedAngles(self.native, self._n_columns)
            self.native = self._folded.circuit
        self._columns = [symbol.index for symbol in self._routed.parameters]
        self.two_qubit_depth = self.native.depth(
            lambda gate: len(gate.qubits) == 2 and not gate.is_directive()
        )

    def bindings(self, angles: Floats) -> Floats:
        """The values of the native circuit's parameters, in their order, for rows of ``angles``."""
        return self._folded.bindings(angles) if self._folded else angles[:, self._columns]

    @cached_property
    def gates(self) -> NativeGates:
        """The native gates as qdiff's simulators take them."""
        native = self._folded.unfolded if self._folded else self._routed
        return NativeGates.read(native, self._n_columns)

    @cached_property
    def noise(self) -> Noise:
        """The calibration. Qubits decay while they wait, but on simulators that Qiskit runs."""
        idle = traits_of(self._backend).costs_money or has_recorded_noise(self._backend)
        return Noise.from_backend(self._backend, idle=idle)

    @cached_property
    def noisy(self) -> NoisyCircuit:
        """The native gates under the calibration of the qubits that they use."""
        circuit, qubits, routing = self.gates
        gates = scheduled(circuit, self.noise, qubits).gates
        basis = Basis(tuple(range(self._n_measured)), "Z" * self._n_measured)
        return NoisyCircuit(gates, [basis], self.noise, dict(enumerate(qubits)), routing)


def _routing_key(
    circuit: Circuit,
    basis: Basis,
    logical: LogicalCircuit,
    backend: BackendV2,
    layout: Layout,
    level: int,
) -> Hashable:
    return logical.fingerprint(layout), backend, calibration_key(backend), level


# Qiskit breaks ties between layouts at random, and a fold needs its plain circuit's choice.
_routed_once = cached(LRUCache(16), _routing_key, Lock())(routed)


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
