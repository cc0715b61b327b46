"""Trajectories of a noisy circuit: each channel becomes a random 2 x 2 matrix on the engine."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from qdiff._arrays import Array, Floats, Integers, like, namespace, on_device, to_numpy
from qdiff._parallel import blocks
from qdiff.engine import Gate, Rotation, RowMatrix
from qdiff.engine.state import Marginal, Program, Simulation, evolve
from qdiff.noise.description import PAULIS
from qdiff.noise.simulation._gate_noise import Channel, Step
from qdiff.noise.simulation._transfer import pauli_chances, random_operators

_NUMBERS_AT_ONCE = 1 << 22
_AMPLITUDES_AT_ONCE = 1 << 24
# The most that the variance of the weights can grow between two resamplings, in the worst state.
_SEGMENT_VARIANCE = 2.0
_FEWEST_TO_RESAMPLE = 64


class TrajectoryProgram:
    """Noisy ``steps`` from |0…0⟩, whose first ``n_columns`` of angles are the circuit's own.

    Each channel is unravelled exactly, so there is no time step. As in `unravel`, a squared norm is
    its trajectory's weight. Damping spreads the weights, and would leave the mean to a few rare
    trajectories, so a long circuit runs in segments with resampling between them. Where too few
    states fit in memory for that, each damping matrix is drawn in view of the state that it meets.
    """

    def __init__(self, n_wires: int, n_columns: int, steps: Sequence[Step]) -> None:
        self._n_columns = n_columns
        # Each slot is one random matrix: a Pauli from a two-wire channel, then a channel.
        transfers: list[Floats] = []
        pairs: list[tuple[int, Floats]] = []
        gates: list[Gate] = []
        open_slots: dict[int, int] = {}

        def open_slot(wire: int) -> None:
            open_slots[wire] = len(transfers)
            gates.append(RowMatrix(wire, n_columns + 8 * len(transfers)))
            transfers.append(np.eye(4))

        for step in steps:
            if not isinstance(step.action, Channel):
                gate = step.action
                if isinstance(gate, Rotation):
                    if step.drift == "zz" and not gate.angle.offset:
                        continue
                    gate = replace(gate, angle=gate.angle.times(1 + step.over_rotation))
                gates.append(gate)
                for wire in step.wires:
                    open_slots.pop(wire, None)
            elif len(step.wires) == 1:
                if step.wires[0] not in open_slots:
                    open_slot(step.wires[0])
                slot = open_slots[step.wires[0]]
                transfers[slot] = step.action.transfer @ transfers[slot]
            elif (chances := pauli_chances(step.action.transfer)) is not None:
                pairs.append((len(transfers), chances))
                for wire in step.wires:
                    open_slot(wire)
            else:
                raise ValueError(
                    "On two wires, trajectories of a circuit take only Pauli errors. Use "
                    "method='density' for any other jump or channel there."
                )
        flat = np.reshape(transfers, (-1, 4, 4))
        distinct, self._kinds = np.unique(flat, axis=0, return_inverse=True)
        operators = np.reshape(list(map(random_operators, distinct)), (-1, 8, 1, 2, 2))
        self._matrices = operators @ PAULIS  # by kind, operator and Pauli
        gains = operators.conj().swapaxes(-1, -2) @ operators - np.eye(2)
        variances = (np.linalg.norm(gains, 2, axis=(-2, -1)) ** 2).mean(axis=(1, 2))[self._kinds]
        segments = _segments(gates, iter(variances))
        self._guided: list[tuple[int, int]] = []  # the slot and the wire that open each segment
        if len(segments) > 1 and _AMPLITUDES_AT_ONCE >> n_wires < _FEWEST_TO_RESAMPLE:
            slots = [(k, gate.wire) for k, gate in enumerate(gates) if isinstance(gate, RowMatrix)]
            damped = np.flatnonzero(variances > 1e-12).tolist()
            self._guided = [(slot, slots[slot][1]) for slot in damped]
            cuts = [0, *(slots[slot][0] for slot in damped), len(gates)]
            segments = [gates[start:stop] for start, stop in pairwise(cuts)]
        self._programs = [Program(n_wires, part) for part in segments]
        self._pair_slots = np.array([slot for slot, _ in pairs], int)
        self._pair_bounds = np.reshape([chances for _, chances in pairs], (-1, 16)).cumsum(1)[
            :, :-1
        ]

    def sums(
        self,
        angles: Floats,
        probes: Sequence[Marginal],
        trajectories: int,
        seed: Sequence[int],
        torch_device: str = "cpu",
    ) -> Floats:
        """The probes' values summed over trajectories, with shape (rows, their total size).

        All rows meet the same random matrices, so the noise of the method largely cancels in the
        differences that parameter shift takes.
        """
        rng = np.random.default_rng(seed)
        size = sum(probe.size for probe in probes)
        at_once = max(1, _NUMBERS_AT_ONCE // (self._n_columns + 8 * len(self._kinds) + size))
        if len(self._programs) > 1:
            at_once = min(at_once, max(1, _AMPLITUDES_AT_ONCE >> self._programs[0].n_wires))
        totals = np.zeros((len(angles), size))
        for part in blocks(trajectories, at_once):
            operators, paulis = self._draw(part.stop - part.start, rng)
            matrices = self._matrices[self._kinds, operators, paulis].reshape(len(paulis), -1)
            inputs = np.hstack([np.empty((len(paulis), self._n_columns)), matrices.view(float)])
            columns, rows = on_device(inputs, torch_device), on_device(angles, torch_device)
            uniforms = rng.random((len(self._programs) - 1, len(paulis) if self._guided else 1))
            for total, row in zip(totals, rows, strict=True):
                columns[:, : self._n_columns] = row
                states = None
                for k, uniform in enumerate(uniforms):
                    states = evolve(self._programs[k], columns, states)
                    if self._guided:
                        self._redraw(*self._guided[k], states, columns, paulis, uniform)
                    else:
                        states = _resampled(states, uniform[0])
                values = Simulation(self._programs[-1], columns, states).measure(probes)
                total += to_numpy(values.sum(0))
        return totals

    def _draw(self, count: int, rng: np.random.Generator) -> tuple[Integers, Integers]:
        """Each slot's operator, and the Pauli before it, in each of ``count`` trajectories."""
        operators = rng.integers(8, size=(count, len(self._kinds)))
        uniform, paulis = rng.random((count, len(self._pair_slots))), np.zeros_like(operators)
        words = np.zeros(uniform.shape, int)
        hits = np.nonzero(uniform >= self._pair_bounds[:, 0])  # few: most draws are no error
        words[hits] = (uniform[hits][:, None] >= self._pair_bounds[hits[1]]).sum(1)
        paulis[:, self._pair_slots], paulis[:, self._pair_slots + 1] = divmod(words, 4)
        return operators, paulis

    def _redraw(
        self, slot: int, wire: int, states: Array, columns: Array, paulis: Integers, uniform: Floats
    ) -> None:
        """Set a slot to the operator M with probability ‖Mψ‖² / 8, scaled to keep the weight 1."""
        halves = states.reshape(len(states), 1 << wire, 2, -1)
        rho = to_numpy(namespace(states).einsum("riak,ribk->rab", halves, halves.conj()))
        options = self._matrices[self._kinds[slot], :, paulis[:, slot]]
        gains = np.einsum("rjab,rbc,rjac->rj", options, rho, options.conj()).real
        bounds = gains.cumsum(1)
        chosen = np.arange(len(gains)), (bounds > uniform[:, None] * bounds[:, -1:]).argmax(1)
        matrices = options[chosen].reshape(-1, 4) / np.sqrt(gains[chosen])[:, None]
        start = self._n_columns + 8 * slot
        columns[:, start : start + 8] = like(matrices.view(float), columns)


def _segments(gates: list[Gate], variances: Iterator[float]) -> list[list[Gate]]:
    """Cut ``gates``, given how much each random matrix among them can spread the weights."""
    segments: list[list[Gate]] = [[]]
    spread = 0.0
    for gate in gates:
        if spread > _SEGMENT_VARIANCE:
            segments.append([])
            spread = 0.0
        segments[-1].append(gate)
        spread += next(variances) if isinstance(gate, RowMatrix) else 0.0
    return segments


def _resampled(states: Array, offset: float) -> Array:
    """Systematic resampling: states of equal weight, whose mean ψψ† is unbiased."""
    weights = to_numpy((states.real**2 + namespace(states).imag(states) ** 2).sum(1))
    mean = weights.mean()
    if not mean:
        return states
    chosen = np.searchsorted(np.cumsum(weights)[:-1], (np.arange(len(weights)) + offset) * mean)
    return states[chosen] * like(np.sqrt(mean / weights[chosen]), states)[:, None]
