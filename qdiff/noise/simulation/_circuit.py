"""The outcome probabilities of a circuit under noise, for many rows of angles."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np
import pennylane as qml
from numpy.typing import ArrayLike
from pennylane.operation import Channel
from scipy import sparse

from qdiff._arrays import Floats, Integers
from qdiff._parallel import blocks, map_shards
from qdiff._queuing import unrecorded
from qdiff.circuits.circuit import Instruction
from qdiff.circuits.lowering import lower, program_of
from qdiff.circuits.quantities import Basis
from qdiff.engine.state import Marginal, Program, Simulation
from qdiff.noise.description import Drift, Noise
from qdiff.noise.simulation._density import DensityProgram
from qdiff.noise.simulation._gate_noise import GateNoise, Mark, Step
from qdiff.noise.simulation._trajectories import TrajectoryProgram

_SHARD_TRAJECTORIES = 256
_FROM_PAULIS = np.array([[0.5, 0.5], [0.5, -0.5]])


class NoisyCircuit:
    """A circuit with its noise, to simulate at any angles. A device's ``noisy_circuit`` makes one.

    Its methods take angles of shape (rows, columns), with a column for each parametrised gate.
    They return each row's probabilities, those of several measurements concatenated. The first
    measured wire is the most significant bit.

    Parameters
    ----------
    instructions : sequence of Instruction
        Gates and channels on one or two wires. A noise with ``idle`` or ``layers`` acts where
        ``qdiff.noise.simulation.scheduled`` has marked them.
    measurements : sequence of Basis
        The change to each basis is free of noise.
    noise : Noise
    qubits : mapping of int to int
        Maps each wire to simulate to the wire of ``noise`` whose values it takes.
    routing : tuple of a matrix and a vector, optional
        For a transpiled circuit, whose own angles are ``angles @ matrix + vector``.

    Attributes
    ----------
    noise : Noise
        The noise on the simulated wires.
    n_wires : int
        The wires that are simulated, those that routing passes through included.
    qubits : tuple of int
        The processor's qubit under each of them.
    readout_flips : ndarray of shape (measured wires, 2)
        P(read 1 | 0) and P(read 0 | 1) for the wires of the first measurement.

    Examples
    --------
    >>> from qdiff.circuits.quantities import Basis
    >>> from qdiff.noise import Drift, Instruction, Noise
    >>> flip, basis = Instruction(qml.RX(0.0, 0), column=0), Basis((0,), "Z")
    >>> circuit = NoisyCircuit([flip], [basis], Noise(readout=0.1), {0: 0})
    >>> circuit.probabilities([[0.0], [np.pi]], Drift(readout=[1, 2])).round(3).tolist()
    [[0.9, 0.1], [0.2, 0.8]]
    """

    @unrecorded()
    def __init__(
        self,
        instructions: Sequence[Instruction],
        measurements: Sequence[Basis],
        noise: Noise,
        qubits: Mapping[int, int],
        routing: tuple[sparse.csc_array, Floats] | None = None,
    ) -> None:
        errors = GateNoise(noise, qubits)
        self.noise, self.n_wires, self.qubits = errors.noise, len(qubits), tuple(qubits.values())
        self._instructions, self._bases, self._routing = instructions, measurements, routing
        self._numbers = errors.numbers
        self._wires = [[self._numbers[wire] for wire in basis.wires] for basis in measurements]
        self._steps = list(errors.steps(instructions))
        self._flips = self.noise.readout_flips(self.n_wires)
        self.readout_flips = self._flips[self._wires[0]]
        self._densities: dict[tuple[tuple[int, ...], tuple[str, ...]], DensityProgram] = {}

    def probabilities(self, angles: ArrayLike, drift: Drift | None = None) -> Floats:
        """The exact probabilities, with readout error, each row under its own ``drift``."""
        angles = self._columns(angles)
        varied = (drift or Drift()).by_wire(len(angles), self.n_wires)
        factors = varied.pop("readout", None)
        tables: dict[int, Floats] = {}
        for members in self._shared_runs:
            values = self._density(members, tuple(varied)).run(angles, varied)
            tables.update(zip(members, self._split(values, members), strict=True))
        return self._read_out([tables[k] for k in sorted(tables)], _FROM_PAULIS, factors)

    def with_twirled_readout(self) -> "NoisyCircuit":
        """This circuit with each wire's two readout errors averaged, as twirling leaves them."""
        other, flips = copy.copy(self), self._flips.mean(axis=1)
        other.noise = replace(self.noise, readout=flips.tolist())
        other._flips = other.noise.readout_flips(self.n_wires)
        other.readout_flips = other._flips[self._wires[0]]
        return other

    def ideal(self, angles: ArrayLike) -> Floats:
        """The probabilities with no noise at all."""
        return np.asarray(Simulation(self._ideal, self._columns(angles)).measure(self._probes))

    def estimate(
        self,
        angles: ArrayLike,
        trajectories: int,
        seed: int,
        n_jobs: int | None = None,
        torch_device: str = "cpu",
    ) -> Floats:
        """The probabilities as a weighted mean over ``trajectories``, with readout error."""
        angles = self._columns(angles)
        shards = (
            (angles, self._probes, part.stop - part.start, (seed, part.start), torch_device)
            for part in blocks(trajectories, _SHARD_TRAJECTORIES)
        )
        sums = reduce(np.add, map_shards(self._trajectories.sums, shards, n_jobs))
        return self._read_out(self._split(sums, range(len(self._bases))), np.eye(2), None)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_densities": {}}  # large, and quick to make again

    def _columns(self, angles: ArrayLike) -> Floats:
        rows = np.asarray(angles, dtype=float)
        if self._routing is not None:
            return rows @ self._routing[0] + self._routing[1]
        if rows.ndim != 2 or rows.shape[1] < self._n_columns:
            raise ValueError(f"angles must have shape (rows, {self._n_columns}); got {rows.shape}.")
        return rows[:, : self._n_columns]

    @cached_property
    def _n_columns(self) -> int:
        return max((1 + k for _, k in self._instructions if k is not None), default=0)

    @cached_property
    def _ideal(self) -> Program:
        gates = [gate for gate in self._instructions if not isinstance(gate.op, Channel | Mark)]
        return program_of(gates, self._numbers)

    @cached_property
    def _trajectories(self) -> TrajectoryProgram:
        return TrajectoryProgram(self.n_wires, self._n_columns, self._steps)

    @cached_property
    def _shared_runs(self) -> list[tuple[int, ...]]:
        """One state serves all measurements along Pauli axes. Any other needs its own."""
        plain = tuple(k for k, basis in enumerate(self._bases) if not basis.gates)
        others = [(k,) for k, basis in enumerate(self._bases) if basis.gates]
        return [plain, *others] if plain else [*others]

    def _density(self, members: tuple[int, ...], varying: tuple[str, ...]) -> DensityProgram:
        if (members, varying) not in self._densities:
            with unrecorded():
                steps = self._steps + [
                    Step(gate, tuple(self._numbers[wire] for wire in op.wires))
                    for op in self._bases[members[0]].gates
                    if not isinstance(op, qml.GlobalPhase)
                    for gate in lower(Instruction(op, None), self._numbers)
                ]
            words = np.concatenate([self._words(k) for k in members])
            self._densities[members, varying] = DensityProgram(self.n_wires, steps, words, varying)
        return self._densities[members, varying]

    def _words(self, member: int) -> Integers:
        """The Pauli word of each subset of a basis's wires, in the order of the outcomes."""
        wires = self._wires[member]
        axes = ["IXYZ".index(axis) for axis in self._bases[member].axes.ljust(len(wires), "Z")]
        words = np.zeros((1 << len(wires), self.n_wires), np.int64)
        words[:, wires] = (np.arange(len(words))[:, None] >> np.arange(len(wires))[::-1] & 1) * axes
        return words

    @cached_property
    def _probes(self) -> list[Marginal]:
        probes = []
        for basis, wires in zip(self._bases, self._wires, strict=True):
            gates = [Instruction(op, None) for op in basis.rotations]
            rotation = program_of(gates, self._numbers) if gates else None
            probes.append(Marginal(self.n_wires, wires, rotation))
        return probes

    def _split(self, values: Floats, members: Sequence[int]) -> list[Floats]:
        ends = np.cumsum([1 << len(self._wires[k]) for k in members])
        return np.split(values, ends[:-1], axis=1)

    def _read_out(self, tables: list[Floats], to_bits: Floats, factors: Floats | None) -> Floats:
        """Take each wire of each table through ``to_bits`` and then its readout error."""
        results = []
        for table, wires in zip(tables, self._wires, strict=True):
            flips = self._flips[None, wires]
            if factors is not None:
                flips = flips * (factors if factors.ndim == 3 else factors[:, wires, None])
            up, down = np.moveaxis(np.clip(flips, 0, 1), -1, 0)
            maps = np.stack([1 - up, down, up, 1 - down], -1).reshape(*up.shape, 2, 2) @ to_bits
            # With rows last, each wire's step is a few long vector operations.
            values, maps = table.T, maps.transpose(1, 2, 3, 0)
            for position, matrix in enumerate(maps):
                values = values.reshape(
                    1 << position, 2, len(table.T) >> (position + 1), len(table)
                )
                values = matrix[:, :1] * values[:, :1] + matrix[:, 1:] * values[:, 1:]
            values = np.maximum(values.reshape(table.T.shape), 0)
            results.append((values / values.sum(0)).T)
        return np.hstack(results)
