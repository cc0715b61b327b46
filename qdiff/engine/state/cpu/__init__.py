"""The CPU backend: Numba kernels on NumPy arrays."""

from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike, DTypeLike

from qdiff._limits import memory_limit
from qdiff._parallel import blocks
from qdiff.engine.state._fusion import Kind
from qdiff.engine.state._stages import Stage
from qdiff.engine.state._tables import OutcomeTable, PauliTable
from qdiff.engine.state.cpu import _readout, _sweeps
from qdiff.engine.threads import map_threads

Result = TypeVar("Result")
TILE_BITS = 11  # two tiles of 2**11 entries fill half of a 512 kB second-level cache
CHUNK_AMPLITUDES = 1 << 15  # what one thread evolves and measures while it is in cache
_PART_AMPLITUDES = 1 << 16  # a wide state is shared among threads in parts of at least this size
_PART_PRODUCTS = 1 << 20  # and so is its readout, counting amplitudes times groups of words
_MOST_PARTS = 64


def memory(like: ndarray) -> int:
    return memory_limit()


def dense(array: ArrayLike, dtype: DTypeLike, like: ndarray) -> ndarray:
    """`array` in the one layout that kernels are compiled for, so none is compiled twice."""
    return np.require(array, dtype, ("C", "W"))


def _in_parts(stage: Stage, n_rows: int, run: Callable[[int, int], Result]) -> list[Result]:
    """Share a stage's blocks among threads. The cuts ignore their number, and so do results."""
    n_blocks = n_rows * len(stage.outer)
    size = max(8, _PART_AMPLITUDES // len(stage.local), n_blocks // _MOST_PARTS)
    return map_threads(lambda part: run(part.start, part.stop), blocks(n_blocks, size))


def forward(stage: Stage, angles: ndarray, states: ndarray) -> None:
    def run(start: int, stop: int) -> None:
        work = _sweeps.workspace(stage, angles.dtype, 2)
        _sweeps.forward(stage, angles, states, start, stop, work)

    _in_parts(stage, len(states), run)


def backward(stage: Stage, angles: ndarray, states: ndarray, cotangents: ndarray) -> ndarray:
    def run(start: int, stop: int) -> ndarray:
        work = _sweeps.workspace(stage, angles.dtype, 3)
        gradients = np.zeros(angles.size, angles.dtype)
        _sweeps.backward(stage, angles, states, cotangents, gradients, start, stop, work)
        return gradients

    first, *rest = _in_parts(stage, len(states), run)
    return sum(rest, first).reshape(angles.shape)


def shifted(
    stage: Stage, angles: ndarray, states: ndarray, shifts: tuple[tuple[int, float], ...]
) -> ndarray:
    """The final states, row by row, under each (column, shift) in turn."""
    results = np.empty((len(states) * len(shifts), states.shape[1]), states.dtype)
    work = _sweeps.workspace(stage, angles.dtype, 4)
    _sweeps.shifted(stage, angles, states, _plan_shifts(stage, shifts), results, work)
    return results


@lru_cache(maxsize=256)
def _plan_shifts(stage: Stage, shifts: tuple[tuple[int, float], ...]) -> ndarray:
    readers: dict[int, list[tuple[int, float]]] = {}
    for k, op in enumerate(stage.ops):
        if op["kind"] <= Kind.PHASE:
            for factor in stage.factors[op["start"] : op["stop"]]:
                readers.setdefault(factor["column"], []).append((k, factor["scale"]))
    plan: list[tuple[int, int, float, int, int, float]] = []
    for position, (column, shift) in enumerate(shifts):
        reads = readers.get(column, [])
        first, last = (reads[0][0], reads[-1][0] + 1) if reads else (len(stage.ops),) * 2
        # R(a + s) + R(a - s) = 2 cos(s / 2) R(a), so one extra state serves both shifts.
        is_second = position and shifts[position - 1] == (column, -shift)
        mirrors = is_second and len(reads) == 1 and stage.ops[first]["tested"] == 0
        mirror = 2 * np.cos(shift * reads[0][1] / 2) if mirrors else 0.0
        plan.append((position, column, shift, first, last, mirror))
    return np.array(sorted(plan, key=lambda step: step[3]), _sweeps.SHIFT)


def expectations(paulis: PauliTable, states: ndarray) -> ndarray:
    real = states.real.dtype
    values, signs = np.zeros((len(states), paulis.size), real), paulis.signs(real)

    def run(part: slice) -> None:
        products = np.empty((2, signs.shape[1]), real)
        _readout.expectations(states, paulis.groups[part], paulis.terms, signs, values, products)

    map_threads(run, blocks(len(paulis.groups), max(1, _PART_PRODUCTS // max(1, states.size))))
    return values


def expectations_backward(
    paulis: PauliTable, states: ndarray, weights: ndarray, cotangents: ndarray
) -> None:
    signs = paulis.signs(weights.dtype)
    tables, width = (paulis.groups, paulis.terms, signs), signs.shape[1]

    def run(part: slice) -> None:
        factors, first, last = np.empty((2, width), weights.dtype), part.start, part.stop
        _readout.expectations_backward(states, *tables, weights, cotangents, factors, first, last)

    n_lines = max(1, _PART_PRODUCTS // max(1, len(states) * len(paulis.groups) * width))
    map_threads(run, blocks(states.shape[1], n_lines * width))


def probabilities(marginal: OutcomeTable, states: ndarray) -> ndarray:
    values = np.zeros((len(states), marginal.size))  # single precision would drop small terms
    _readout.probabilities(states, marginal.lines, marginal.positions, values)
    return values.astype(states.real.dtype, copy=False)


def probabilities_backward(
    marginal: OutcomeTable, states: ndarray, weights: ndarray, cotangents: ndarray
) -> None:
    _readout.probabilities_backward(states, marginal.lines, marginal.positions, weights, cotangents)
