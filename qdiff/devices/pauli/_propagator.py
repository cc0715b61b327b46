"""A circuit with its noise as the Pauli engine's gates, and its quantities as words."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pennylane import operation

from qdiff._arrays import Floats
from qdiff._paulis import kraus_transfer
from qdiff._queuing import unrecorded
from qdiff.circuits.circuit import Circuit, Instruction
from qdiff.circuits.lowering import lower
from qdiff.circuits.quantities import Basis, Quantities
from qdiff.circuits.transfers import pauli_gates
from qdiff.engine.gates import Word
from qdiff.engine.pauli import Gates, PauliGate, Propagation, Transfer
from qdiff.engine.state import Shifts
from qdiff.noise import Noise
from qdiff.noise.simulation import Channel, noisy_steps

MOST_TABLE_WIRES = 12
_ROUNDING = 1e-12

Dropped = list[tuple[Sequence[Word], Floats]]
"""Lists of words that were propagated, each with their dropped weights, a row for each row."""


class PauliCircuit(NamedTuple):
    """A circuit as Pauli propagation runs it. `qubits` has the wire of `noise` under each wire."""

    circuit: Circuit
    noise: Noise | None = None
    qubits: tuple[int, ...] = ()
    cutoff: float = 0.0

    def propagator(self, quantities: Quantities) -> "Propagator":
        return _propagator(self, quantities)


class Propagator:
    """The numbers of some quantities. A table comes from the words on all subsets of its wires."""

    def __init__(self, source: PauliCircuit, quantities: Quantities) -> None:
        def propagation(words: tuple[Word, ...], basis: Basis | None = None) -> Propagation:
            gates = _gates(source, basis if basis and basis.gates else None)
            return Propagation(source.circuit.n_wires, gates, words, source.cutoff)

        self.parts = [propagation(quantities.words)]
        self.parts += [propagation(_subset_words(table), table) for table in quantities.tables]

    def numbers(self, rows: Floats, trainable: ArrayLike = False) -> tuple[Floats, Dropped]:
        estimates = [part.expectations(rows, trainable) for part in self.parts]
        dropped = [(part.words, e.dropped) for part, e in zip(self.parts, estimates, strict=True)]
        return _joined([estimate.values for estimate in estimates]), dropped

    def gradient(self, rows: Floats, cotangents: Floats, trainable: ArrayLike) -> Floats:
        words, *tables = self.parts
        start = len(words.words)
        gradient = words.gradient(rows, cotangents[:, :start], trainable)
        for table in tables:
            stop = start + len(table.words) + 1
            gradient += table.gradient(rows, _walsh(cotangents[:, start:stop])[:, 1:], trainable)
            start = stop
        return gradient

    def shifted(self, rows: Floats, shifts: Shifts) -> Floats:
        """The numbers of each row under each shift in turn."""
        values = []
        for part in self.parts:
            every = [np.arange(len(part.words))] * len(shifts)
            stacked = np.stack(list(part.shifted(rows, shifts, every)), axis=1)
            values.append(stacked.reshape(len(rows) * len(shifts), len(part.words)))
        return _joined(values)


_propagator = lru_cache(maxsize=64)(Propagator)


def _joined(values: list[Floats]) -> Floats:
    means, *subsets = values
    tables = [_walsh(np.column_stack([np.ones(len(means)), some])) for some in subsets]
    for table in tables:  # a root or a logarithm of a probability must not meet -1e-17
        table[(table < 0) & (table > -_ROUNDING)] = 0.0
    return np.hstack([means, *tables]) if tables else means


def _walsh(values: Floats) -> Floats:
    """From the words on all subsets of some wires to the probabilities. It is its own transpose."""
    n_rows, size = values.shape
    for wire in range(size.bit_length() - 1):
        without, with_wire = values.reshape(n_rows << wire, 2, size >> (wire + 1)).swapaxes(0, 1)
        values = np.stack([without + with_wire, without - with_wire], axis=1) / 2
    return values.reshape(n_rows, size)


def _subset_words(basis: Basis) -> tuple[Word, ...]:
    """The word on each subset of the wires but the empty one, the first wire as the highest bit."""
    n_wires = len(basis.wires)
    if n_wires > MOST_TABLE_WIRES:
        raise MemoryError(
            f"Pauli propagation gives probabilities and samples on at most {MOST_TABLE_WIRES} "
            f"wires at once, and this needs {n_wires} wires. Measure expectations or fewer wires."
        )
    letters = list(zip(basis.wires, basis.axes.ljust(n_wires, "Z"), strict=True))
    return tuple(
        tuple(sorted(letter for k, letter in enumerate(reversed(letters)) if subset >> k & 1))
        for subset in range(1, 1 << n_wires)
    )


@lru_cache(maxsize=32)
@unrecorded()
def _gates(source: PauliCircuit, basis: Basis | None) -> Gates:
    """As on `qdiff.trajectory`, the change to an observable's eigenbasis is free of noise."""
    circuit = source.circuit
    ending = [Instruction(op, None) for op in basis.gates] if basis else []
    if source.noise is None:
        return Gates(circuit.n_wires, _noise_free([*circuit.gates, *ending], circuit.n_wires))
    gates: list[PauliGate] = []
    for step in noisy_steps(circuit, source.noise, source.qubits):
        if isinstance(step.action, Channel):
            gates.append(Transfer(step.wires, step.action.transfer))
        else:
            gates += pauli_gates([step.action])
    gates += _noise_free(ending, circuit.n_wires)
    flips = source.noise.on(source.qubits).readout_flips(circuit.n_wires)
    gates += [_misreading(wire, *pair) for wire, pair in enumerate(flips) if pair.any()]
    return Gates(circuit.n_wires, gates)


def _noise_free(instructions: list[Instruction], n_wires: int) -> Iterator[PauliGate]:
    wires = {wire: wire for wire in range(n_wires)}
    for instruction in instructions:
        op = instruction.op
        if isinstance(op, operation.Channel):
            yield Transfer(op.wires.labels, kraus_transfer(op.kraus_matrices()))
        else:
            yield from pauli_gates(lower(instruction, wires))


def _misreading(wire: int, up: float, down: float) -> Transfer:
    """Readout error shrinks and offsets whichever axis is measured."""
    matrix = np.diag([1.0, *[1 - up - down] * 3])
    matrix[1:, 0] = down - up
    return Transfer((wire,), matrix)
