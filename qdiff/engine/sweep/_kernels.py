"""The two passes of a sweep, with one shot in each SIMD lane.

A 2 × 2 matrix is four entries of a tile, row by row.
"""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from qdiff._arrays import Floats, Integers
from qdiff._paulis import PAULIS
from qdiff.engine.compiler import allocating, inner
from qdiff.engine.lanes import Tile, gather, load, store

_PAULIS = np.ascontiguousarray(PAULIS, np.complex64)


class Kind(IntEnum):
    """What a step of a circuit is."""

    GATE = 0  # on one wire
    MONOMIAL = 1  # a gate with one entry in each row, as RZ and X are
    CZ = 2
    ERROR = 3  # a random Pauli word on one or two wires


class Op(IntEnum):
    """What is done to the state."""

    OPEN = 0
    TURN = 1
    CZ = 2
    MEASURE = 3


@allocating
def run_shots(
    steps: Integers,
    ops: Integers,
    matrices: NDArray[np.complex64],
    bounds: Floats,
    turns: Tile,
    state: Tile,
    rng: np.random.Generator,
    bits: NDArray[np.uint8],
) -> None:
    """Fill ``bits``, of shape (tiles, lanes, wires). ``turns`` and ``state`` are scratch."""
    paulis, starts = _PAULIS.copy(), np.empty((2, bits.shape[1]), np.intp)
    for outcomes in bits:
        _fuse(steps, matrices, bounds, paulis, starts, rng, turns)
        store(state, 0, 1 + 0j)
        size = 1
        for op, place, other in ops:
            if op == Op.OPEN:
                for index in range(size, 2 * size):
                    store(state, index, 0j)
                size *= 2
            elif op == Op.TURN:
                a, b, c, d = _entries(turns, other)
                for index in range(size // 2):
                    low = _with_zero(index, place)
                    _rotate(state, low, low + (1 << place), a, b, c, d)
            elif op == Op.CZ:
                for index in range(size // 4):
                    both = _with_zero(_with_zero(index, place), other) + (1 << place) + (1 << other)
                    store(state, both, -load(state, both))
            else:
                size //= 2
                _measure(state, size, place, rng, outcomes[:, other])


@inner
def _fuse(
    steps: Integers,
    matrices: NDArray[np.complex64],
    bounds: Floats,
    paulis: NDArray[np.complex64],
    starts: Integers,
    rng: np.random.Generator,
    turns: Tile,
) -> None:
    """Multiply the gates, and errors drawn for each lane, into the turns that they belong to."""
    for entry in range(len(turns)):
        store(turns, entry, 1 + 0j if entry % 4 in (0, 3) else 0j)
    for step in range(len(steps)):
        kind, first, second, index = steps[step, 0], steps[step, 1], steps[step, 2], steps[step, 3]
        if kind == Kind.CZ:
            _pass_cz(turns, first, second)
            _pass_cz(turns, second, first)
        elif kind != Kind.ERROR:
            m = matrices[index]
            _follow(turns, first, m[0, 0], m[0, 1], m[1, 0], m[1, 1])
        elif _draw_letters(bounds[index], rng, starts):
            if second >= 0:
                _follow_with_paulis(turns, first, paulis, starts[0])
            _follow_with_paulis(turns, second if second >= 0 else first, paulis, starts[1])


@inner
def _draw_letters(bounds: Floats, rng: np.random.Generator, starts: Integers) -> bool:
    """Note where each lane's two letters start among the Paulis, and say if any is not I."""
    has_error = False
    for lane in range(starts.shape[1]):
        word, uniform = 0, rng.random()
        while word < len(bounds) and uniform >= bounds[word]:
            word, has_error = word + 1, True
        starts[0, lane], starts[1, lane] = 4 * (word // 4), 4 * (word % 4)
    return has_error


@inner
def _follow_with_paulis(turns: Tile, turn: int, paulis: np.ndarray, starts: Integers) -> None:
    a, b = gather(paulis, starts, 0), gather(paulis, starts, 1)
    _follow(turns, turn, a, b, gather(paulis, starts, 2), gather(paulis, starts, 3))


@inner
def _follow(turns: Tile, turn: int, a: complex, b: complex, c: complex, d: complex) -> None:
    for top in range(4 * turn, 4 * turn + 2):
        _rotate(turns, top, top + 2, a, b, c, d)


@inner
def _pass_cz(turns: Tile, turn: int, partner: int) -> None:
    """Let a turn that is still a monomial wait until after a CZ: a flip leaves Z on the partner."""
    corner = load(turns, 4 * turn + 1)
    sign = 1 - 2 * round((corner * corner.conjugate()).real)
    for entry in range(4 * partner + 1, 4 * partner + 4, 2):
        store(turns, entry, sign * load(turns, entry))


@inner
def _measure(
    state: Tile, size: int, place: int, rng: np.random.Generator, bits: NDArray[np.uint8]
) -> None:
    """Draw the bit at ``place``, and keep the ``size`` amplitudes that agree, normalised."""
    spare = len(state) - 2  # the weights of the two outcomes, and then their factors
    for bit in range(2):
        weight = 0 * load(state, 0)
        for index in range(size):
            amplitude = load(state, _with_zero(index, place) + (bit << place))
            weight += amplitude * amplitude.conjugate()
        store(state, spare + bit, weight)
    for lane in range(len(bits)):
        zero, one = state[spare, 0, lane], state[spare + 1, 0, lane]
        bits[lane] = is_one = rng.random() * (zero + one) < one
        state[spare, 0, lane] = 0 if is_one else 1 / np.sqrt(zero)
        state[spare + 1, 0, lane] = 1 / np.sqrt(one) if is_one else 0
    if_zero, if_one = load(state, spare).real, load(state, spare + 1).real
    for index in range(size):
        low = _with_zero(index, place)
        store(state, index, if_zero * load(state, low) + if_one * load(state, low + (1 << place)))


@inner
def _entries(turns: Tile, turn: int) -> tuple[complex, complex, complex, complex]:
    at = 4 * turn
    return load(turns, at), load(turns, at + 1), load(turns, at + 2), load(turns, at + 3)


@inner
def _rotate(
    tile: Tile, low: int, high: int, a: complex, b: complex, c: complex, d: complex
) -> None:
    x, y = load(tile, low), load(tile, high)
    store(tile, low, a * x + b * y)
    store(tile, high, c * x + d * y)


@inner
def _with_zero(index: int, place: int) -> int:
    return index + (index >> place << place)
