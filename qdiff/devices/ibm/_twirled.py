"""A transpiled circuit whose channels are twirled into Pauli errors, and its samples by a sweep."""

import numpy as np
from numpy.typing import NDArray
from qiskit import QuantumCircuit

from qdiff._arrays import Floats
from qdiff._paulis import PAULIS
from qdiff.devices.ibm._native import NativeGates
from qdiff.engine import Angle, Matrix, Rotation
from qdiff.engine.sweep import Kind, Sweep
from qdiff.noise import Noise
from qdiff.noise.simulation import Channel, noisy_steps, pauli_chances


class TwirledCircuit:
    """``native`` under ``noise``, on the qubits in use. The measured ones come first.

    Attributes
    ----------
    steps : list of Step
    entanglers : list of Operator
    bounds : array of shape (channels, 15)
        A uniform number that passes k of a channel's bounds draws its k-th Pauli word.
    """

    def __init__(self, native: QuantumCircuit, noise: Noise) -> None:
        columns = [symbol.index for symbol in native.parameters]
        circuit, qubits, (matrix, self._offsets) = NativeGates.read(
            native, 1 + max(columns, default=0)
        )
        self._matrix, self.n_wires, self.n_bits = matrix[columns], len(qubits), native.num_clbits
        self._flips = noise.on(qubits).readout_flips(len(qubits))[: self.n_bits]
        self.steps = noisy_steps(circuit, noise, qubits)
        self.entanglers = [g.op for g in circuit.gates if g.is_observable and len(g.op.wires) == 2]

        channels = [step.action for step in self.steps if isinstance(step.action, Channel)]
        bounds = {channel: _error_bounds(channel) for channel in set(channels)}
        self.bounds = np.reshape([bounds[channel] for channel in channels], (-1, 15))
        alone = [step.action for step in self.steps if len(step.wires) == 1]
        gates = [_as_rotation(action) for action in alone if not isinstance(action, Channel)]
        self._angles = np.reshape([angle for angle, _ in gates], (-1, 3)).T
        self._terms = np.reshape([terms for _, terms in gates], (-1, 2, 2, 2))

    def matrices(self, row: Floats) -> np.ndarray:
        """Each one-wire gate up to its phase, for one value of each of the circuit's symbols."""
        offsets, columns, scales = self._angles
        values = np.r_[row @ self._matrix + self._offsets, 0.0]  # a constant has column -1
        halves = (offsets + scales * values[columns.astype(int)])[:, None, None] / 2
        return np.cos(halves) * self._terms[:, 0] + np.sin(halves) * self._terms[:, 1]

    def kinds(self) -> list[Kind]:
        """What each step is to a sweep, if the entanglers are CZ gates."""
        is_monomial = iter(np.count_nonzero(self._terms.any(axis=1), axis=(1, 2)) == 2)

        def kind(action: object, wires: tuple[int, ...]) -> Kind:
            if isinstance(action, Channel):
                return Kind.ERROR
            if len(wires) == 2:
                return Kind.CZ
            return Kind.MONOMIAL if next(is_monomial) else Kind.GATE

        return [kind(step.action, step.wires) for step in self.steps]

    def read_out(self, bits: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
        """``bits`` of shape (shots, classical bits), with readout errors."""
        return bits ^ (rng.random(bits.shape) < self._flips[np.arange(self.n_bits), bits])


class SweepSampler:
    """Independent shots of a circuit whose entanglers are all CZ.

    Attributes
    ----------
    width : int
        The most qubits that its state holds.
    """

    def __init__(self, circuit: TwirledCircuit) -> None:
        wires = (step.wires for step in circuit.steps)
        self._sweep = Sweep(circuit.n_wires, zip(circuit.kinds(), wires, strict=True))
        self._circuit, self.width = circuit, self._sweep.width

    def sample(self, row: Floats, shots: int, rng: np.random.Generator) -> NDArray[np.uint8]:
        """Bits of shape (shots, classical bits), for one value of each of the circuit's symbols."""
        circuit = self._circuit
        bits = self._sweep.sample(circuit.matrices(row), circuit.bounds, shots, rng)
        return circuit.read_out(bits[:, : circuit.n_bits], rng)


def _error_bounds(channel: Channel) -> Floats:
    chances = pauli_chances(np.diag(np.diag(channel.transfer)))
    assert chances is not None
    return np.r_[chances.cumsum()[:-1], np.ones(16 - len(chances))].clip(max=1)


def _as_rotation(gate: object) -> tuple[Angle, list[np.ndarray]]:
    """An angle, A and B, such that a native gate is cos(angle / 2) A + sin(angle / 2) B."""
    if isinstance(gate, Matrix):
        return Angle(0.0), [gate.matrix, np.zeros((2, 2))]
    assert isinstance(gate, Rotation)
    if not gate.word:  # a phase where the wire is 1
        return gate.angle.times(-0.5), [PAULIS[0], -1j * PAULIS[3]]
    return gate.angle, [PAULIS[0], -1j * PAULIS["IXYZ".index(gate.word[0][1])]]
