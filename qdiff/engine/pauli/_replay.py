"""Kernels that run recorded steps with rows in the SIMD lanes, forwards and backwards.

Everything here is real, so the two halves of a tile's entry hold twice as many rows.
"""

from typing import NamedTuple

import numpy as np

from qdiff._arrays import Floats, Integers
from qdiff.engine.compiler import Records, inner, kernel, subroutine
from qdiff.engine.lanes import REGISTER_BYTES, Tile, gather, load, store
from qdiff.engine.trigonometry import half_turn

_HALF = REGISTER_BYTES // 8
LANES = 2 * _HALF


class Workspace(NamedTuple):
    """One thread's memory."""

    factors: Tile
    nodes: Tile
    factor_cotangents: Tile
    node_cotangents: Tile
    starts: Integers  # of each lane's row


@kernel
def expectations(
    steps: Records,
    spans: Integers,
    parameters: Records,
    rows: Floats,
    work: Workspace,
    values: Floats,
) -> None:
    """Fill `values`, which has a column for each span of the steps."""
    for first in range(0, len(rows), LANES):
        fill_factors(parameters, rows, first, work)
        for word in range(len(spans)):
            last = _forward(steps[spans[word, 0] : spans[word, 1]], work)
            for lane in range(min(LANES, len(rows) - first)):
                values[first + lane, word] = _lane(work.nodes, last, lane)


@kernel
def add_gradient(
    steps: Records,
    spans: Integers,
    parameters: Records,
    rows: Floats,
    work: Workspace,
    cotangents: Floats,
    gradient: Floats,
) -> None:
    for first in range(0, len(rows), LANES):
        n_lanes = min(LANES, len(rows) - first)
        fill_factors(parameters, rows, first, work)
        _clear(work.factor_cotangents, 0, len(work.factors))
        for word in range(len(spans)):
            is_wanted = False
            for lane in range(n_lanes):
                is_wanted |= cotangents[first + lane, word] != 0
            if is_wanted:
                own = steps[spans[word, 0] : spans[word, 1]]
                last = _forward(own, work)
                _clear(work.node_cotangents, 0, last + 1)
                for lane in range(n_lanes):
                    seed = cotangents[first + lane, word]
                    work.node_cotangents[last, lane // _HALF, lane % _HALF] = seed
                _backward(own, work)
        for k in range(len(parameters)):
            parameter = parameters[k]
            for lane in range(n_lanes):
                even, odd = _harmonics(work, k, lane)
                slope = -even if parameter.is_rate else odd
                gradient[first + lane, parameter.column] += parameter.scale * slope


@kernel
def harmonics(
    steps: Records,
    spans: Integers,
    parameters: Records,
    rows: Floats,
    work: Workspace,
    uses: Integers,
    results: Floats,
) -> None:
    """A value moves by ``a (cos s - 1) + b sin s`` when one of its rotations turns by s more.

    For each of `uses`, a word and a parameter in the order of the words, give a and b.
    """
    for first in range(0, len(rows), LANES):
        fill_factors(parameters, rows, first, work)
        _clear(work.factor_cotangents, 0, len(work.factors))
        for use in range(len(uses)):
            word, k = uses[use, 0], uses[use, 1]
            if use == 0 or word != uses[use - 1, 0]:
                own = steps[spans[word, 0] : spans[word, 1]]
                last = _forward(own, work)
                _clear(work.node_cotangents, 0, last)
                store(work.node_cotangents, last, 1 + 1j)
                _backward(own, work)
            for lane in range(min(LANES, len(rows) - first)):
                even, odd = _harmonics(work, k, lane)
                results[use, 0, first + lane], results[use, 1, first + lane] = even, odd
            _clear(work.factor_cotangents, 2 * k + 1, 2 * k + 3)


@kernel
def fill_factors(parameters: Records, rows: Floats, first: int, work: Workspace) -> None:
    """The factors of the rows from `first` on. Spare lanes repeat the last row."""
    for lane in range(LANES):
        work.starts[lane] = min(first + lane, len(rows) - 1) * rows.shape[1]
    store(work.factors, 0, 1 + 1j)
    for k in range(len(parameters)):
        parameter = parameters[k]
        if parameter.is_rate:
            store(work.factors, 2 * k + 2, 0j)
            for lane in range(LANES):
                value = rows[min(first + lane, len(rows) - 1), parameter.column]
                rate = parameter.offset + parameter.scale * value
                work.factors[2 * k + 1, lane // _HALF, lane % _HALF] = np.exp(-rate)
            continue
        scale, offset = 2 * parameter.scale, 2 * parameter.offset
        low = half_turn(gather(rows, work.starts, parameter.column) * scale + offset)
        high = half_turn(gather(rows, work.starts[_HALF:], parameter.column) * scale + offset)
        store(work.factors, 2 * k + 1, complex(low.real, high.real))
        store(work.factors, 2 * k + 2, complex(low.imag, high.imag))


@subroutine
def _forward(steps: Records, work: Workspace) -> int:
    """Fill the nodes, and give the number of the last."""
    last = steps[len(steps) - 1].target
    store(work.nodes, 0, 1 + 1j)
    _clear(work.nodes, 1, last + 1)
    for step in steps:
        term = _times(load(work.factors, step.factor), load(work.nodes, step.source))
        store(work.nodes, step.target, load(work.nodes, step.target) + term * step.weight)
    return last


@subroutine
def _backward(steps: Records, work: Workspace) -> None:
    of_nodes, of_factors = work.node_cotangents, work.factor_cotangents
    for k in range(len(steps) - 1, -1, -1):
        step = steps[k]
        cotangent = load(of_nodes, step.target) * step.weight
        to_source = _times(load(work.factors, step.factor), cotangent)
        to_factor = _times(load(work.nodes, step.source), cotangent)
        store(of_nodes, step.source, load(of_nodes, step.source) + to_source)
        store(of_factors, step.factor, load(of_factors, step.factor) + to_factor)


@inner
def _harmonics(work: Workspace, parameter: int, lane: int) -> tuple[float, float]:
    first, second = 2 * parameter + 1, 2 * parameter + 2
    cosine, of_cosine = _lane(work.factors, first, lane), _lane(work.factor_cotangents, first, lane)
    sine, of_sine = _lane(work.factors, second, lane), _lane(work.factor_cotangents, second, lane)
    return of_cosine * cosine + of_sine * sine, of_sine * cosine - of_cosine * sine


@inner
def _times(left: complex, right: complex) -> complex:
    return complex(left.real * right.real, left.imag * right.imag)


@inner
def _lane(tile: Tile, entry: int, lane: int) -> float:
    return tile[entry, lane // _HALF, lane % _HALF]


@inner
def _clear(tile: Tile, start: int, stop: int) -> None:
    for entry in range(start, stop):
        store(tile, entry, 0j)
