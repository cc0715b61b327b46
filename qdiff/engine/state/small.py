"""A simulation so small that Python's share of it counts: one stage, one chunk and one thread."""

import threading
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from numpy import ndarray

from qdiff.engine.state import cpu
from qdiff.engine.state._stages import Stage
from qdiff.engine.state.cpu import _readout, _sweeps
from qdiff.engine.state.probes import Paulis, Probe
from qdiff.engine.state.program import Program


class SmallSimulation(threading.local):
    """Expectations of Pauli words in double precision, and their adjoint gradient.

    Each thread has its own workspace, which is made once.
    """

    MOST_WIRES = cpu.TILE_BITS

    def __init__(self, stage: Stage, paulis: Paulis) -> None:
        self._stage, self._size = stage, paulis.size
        self.most_rows = cpu.CHUNK_AMPLITUDES // len(stage.local)
        self._work = _sweeps.workspace(stage, np.dtype(float), 3)
        self._tables = paulis.groups, paulis.terms, paulis.signs(float)
        self._line = np.empty((2, paulis.signs(float).shape[1]))

    @classmethod
    def of(cls, program: Program, probes: Sequence[Probe], from_zero: bool) -> Self | None:
        """The simulation, if the program is one stage and is asked only for Pauli words."""
        match program.steps(cpu.TILE_BITS, from_zero), probes:
            case [Stage() as stage], [Paulis() as paulis]:
                return cls(stage, paulis)
        return None

    def run(
        self, angles: ndarray, initial: ndarray | None
    ) -> tuple[ndarray, Callable[[ndarray], list[ndarray]]]:
        """The values for rows of angles, and their pullback to those and to any initial states."""
        angles = np.ascontiguousarray(angles)
        kept, values = [self._states(angles, initial)], np.zeros((len(angles), self._size))
        _readout.expectations(kept[0], *self._tables, values, self._line)

        def pullback(weights: ndarray) -> list[ndarray]:
            states = kept.pop() if kept else self._states(angles, initial)
            bras, gradients = np.zeros(states.shape, complex), np.zeros(angles.size)
            lines, rows = (self._line, 0, states.shape[1]), (0, len(angles))
            _readout.expectations_backward(states, *self._tables, weights.copy(), bras, *lines)
            _sweeps.backward(self._stage, angles, states, bras, gradients, *rows, self._work)
            in_angles = gradients.reshape(angles.shape)
            return [in_angles] if initial is None else [in_angles, bras]

        return values, pullback

    def _states(self, angles: ndarray, initial: ndarray | None) -> ndarray:
        states = np.zeros((len(angles), len(self._stage.local)), complex)
        if initial is None:
            states[:, 0] = 1
        else:
            states[:] = initial
        _sweeps.forward(self._stage, angles, states, 0, len(angles), self._work)
        return states
