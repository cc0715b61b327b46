"""Derivatives along a direction of the angles, of values and of adjoint gradients, on the CPU."""

from functools import lru_cache

import numpy as np
from numpy import ndarray

from qdiff.engine.lanes import new_tiles
from qdiff.engine.state import cpu
from qdiff.engine.state._stages import Stage
from qdiff.engine.state.cpu import _sweeps, _tangents
from qdiff.engine.state.probes import Amplitudes, Probe
from qdiff.engine.state.program import Program
from qdiff.engine.state.simulation import Simulation, _columns, _has_amplitudes, _read


class TangentSimulation(Simulation):
    """A simulation whose angles and initial states move along a direction, one for each row.

    Examples
    --------
    >>> from qdiff.engine import Angle, Rotation
    >>> from qdiff.engine.state import Paulis
    >>> program, z = Program(1, [Rotation(((0, "Y"),), Angle(column=0))]), Paulis(1, [((0, "Z"),)])
    >>> moving = TangentSimulation(program, np.zeros((1, 1)), np.ones((1, 1)))
    >>> moving.curvatures([z], np.ones((1, 1)))[0]  # the second derivative of cos at 0
    array([[-1.]])
    """

    def __init__(
        self,
        program: Program,
        angles: ndarray,
        direction: ndarray,
        initial: ndarray | None = None,
        initial_direction: ndarray | None = None,
    ) -> None:
        super().__init__(program, angles, initial)
        self._require(7 * self._state_bytes)
        self._direction = cpu.dense(direction, self._real, direction)
        self._initial_direction = initial_direction
        self._stages = _moving_stages(program, initial is None, direction.any(0).tobytes())

    def slopes(self, probes: list[Probe]) -> ndarray:
        """The derivative of the probes' values."""
        values = np.asarray(self._new_values(probes, len(self.angles)))

        def run(rows: slice) -> None:
            state, tangent = self._forward(rows, 2)
            if _has_amplitudes(probes):
                values[rows] = tangent
                return
            # Values are quadratic in the state, so a central difference is exact at any step.
            lengths = np.linalg.norm(tangent, axis=1, keepdims=True)
            step, below = tangent / np.where(lengths, lengths, 1), np.empty_like(values[rows])
            _read(probes, state + step, values[rows])
            _read(probes, state - step, below)
            values[rows] = (values[rows] - below) * lengths / 2

        self._in_chunks(run, states_per_row=2)
        return values

    def curvatures(self, probes: list[Probe], weights: ndarray) -> tuple[ndarray, ndarray | None]:
        """The derivative of what `adjoint` gives."""
        angles = np.asarray(self.angles)
        gradients = np.zeros_like(angles)
        whole = [Amplitudes(self.program.n_wires)]
        in_states = None if self.initial is None else self._new_values(whole, len(angles))
        is_linear = _has_amplitudes(probes)
        dtype = self._complex if is_linear else self._real

        def run(rows: slice) -> None:
            states = self._forward(rows, 4)
            for probe, columns in _columns(probes):
                own = cpu.dense(weights[rows, columns], dtype, states)
                probe.backward(states[0], own, states[2])
                if not is_linear:
                    probe.backward(states[1], own, states[3])
            for stage, moves in reversed(self._stages):
                work = _sweeps.workspace(stage, angles.dtype, 5)
                twin = work._replace(turns=new_tiles(1, len(work.turns), angles.dtype)[0])
                arrays = angles[rows], self._direction[rows], states, gradients[rows].reshape(-1)
                n_blocks = states.shape[1] * len(stage.outer)
                _tangents.backward(stage, moves, *arrays, 0, n_blocks, work, twin)
            if in_states is not None:
                in_states[rows] = states[3]

        self._in_chunks(run, states_per_row=4)
        return gradients, None if in_states is None else np.asarray(in_states)

    def _forward(self, rows: slice, n_arrays: int) -> ndarray:
        """The final states and their tangents, and zeros for any further arrays."""
        start, angles = self._start(rows), np.asarray(self.angles[rows])
        states = np.zeros((n_arrays, *start.shape), start.dtype)
        states[0] = start
        if self._initial_direction is not None:
            states[1] = self._initial_direction[rows]
        for stage, moves in self._stages:
            work, n_blocks = (
                _sweeps.workspace(stage, angles.dtype, 3),
                len(start) * len(stage.outer),
            )
            _tangents.forward(
                stage, moves, angles, self._direction[rows], states, 0, n_blocks, work
            )
        return states


@lru_cache(maxsize=64)
def _moving_stages(program: Program, from_zero: bool, moving: bytes) -> list[tuple[Stage, ndarray]]:
    stages = []
    for step in program.steps(cpu.TILE_BITS, from_zero):
        if not isinstance(step, Stage):
            raise ValueError("Grover rounds have no gradient. Give their gates one by one.")
        stages.append(_tangents.split_moving(step, np.frombuffer(moving, bool)))
    return stages
