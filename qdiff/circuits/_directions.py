"""Derivatives of a `CircuitFunction` along directions, by the shift rule or by a `Tangent`.

Only those rows and columns are shifted where a direction is not zero. A loss on a derivative in
the inputs thus shifts the gates that the inputs turn, and no others.
"""

from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from qdiff._arrays import Floats, Integers, like, to_numpy
from qdiff._parallel import blocks
from qdiff.circuits.function import CircuitFunction, Group
from qdiff.circuits.shift import shifts_of

_NUMBERS_AT_ONCE = 1 << 22


class _Stencil(NamedTuple):
    """Shifted inputs of one request. Each adds to one of the caller's `rows`, which ascend."""

    rows: Integers
    weights: Floats
    inputs: list[np.ndarray]  # the angles, and any initial states

    def select(self, points: Integers | slice) -> "_Stencil":
        inputs = [array[points] for array in self.inputs]
        return _Stencil(self.rows[points], self.weights[points], inputs)

    def add(self, terms: np.ndarray, total: np.ndarray) -> None:
        rows, starts = np.unique(self.rows, return_index=True)
        weighted = terms * self.weights[:, None]
        total[rows] += weighted if len(rows) == len(terms) else np.add.reduceat(weighted, starts)


def along(
    function: CircuitFunction, inputs: Group, directions: list[Group], cotangents: Group | None
) -> Group:
    """The derivative of the values along all the directions or, given cotangents, its gradient."""
    shapes = function.outputs([array.shape for array in inputs], cotangents is not None)
    totals = [np.zeros(shape, complex if is_complex else float) for shape, is_complex in shapes]
    weights = None if cotangents is None else list(map(to_numpy, cotangents))

    def of_request(group: Group, index: int) -> list[np.ndarray]:
        pairs = zip(group, function.owners, strict=False)
        return [to_numpy(array) for array, owner in pairs if owner == index]

    starts, streams = [], []
    for index, request in enumerate(function.requests):
        rows, tangent = np.arange(len(inputs[index])), function.tangent_of(request)
        own = [of_request(direction, index) for direction in directions]
        starts.append(_Stencil(rows, np.ones(len(rows)), of_request(inputs, index)))
        stream = iter(starts[-1:])
        for direction in own[:-1] if tangent else own:
            stream = _shifted(stream, direction, function, index)
        if tangent:  # it takes the last direction, and leaves nothing for the runs below
            for stencil in stream:
                cotangent = None if weights is None else weights[index][stencil.rows]
                parts = tangent(stencil.inputs, [d[stencil.rows] for d in own[-1]], cotangent)
                for part, total in zip(parts, of_request(totals, index), strict=True):
                    stencil.add(part, total)
        streams.append(stream)

    # All requests go to the device together, as they did for the values.
    for some in zip_longest(*streams):
        stencils = [s or start.select(slice(0)) for s, start in zip(some, starts, strict=True)]
        points = [stencils[o].inputs[k >= len(starts)] for k, o in enumerate(function.owners)]
        terms, pullback = function.evaluate(list(points))
        if weights is not None:
            terms = pullback([w[s.rows] for w, s in zip(weights, stencils, strict=True)])
        for total, term, owner in zip(totals, terms, function.owners, strict=False):
            stencils[owner].add(to_numpy(term), total)
    return [like(total, inputs[0]) for total in totals]


def _shifted(
    stencils: Iterator[_Stencil], direction: list[np.ndarray], function: CircuitFunction, index: int
) -> Iterator[_Stencil]:
    """The stencils of one more derivative of one request, in parts of a bounded size."""
    request, trainable = function.requests[index], function.trainable[index]
    if request.quantities.state:
        raise ValueError(
            "This derivative of a state needs the shift rule, which holds only for what can be "
            "measured. Return expval, var or probs, or use default.qubit."
        )
    shifts, coefficients, columns = shifts_of(request, trainable, function.every_gate)
    amounts, columns = np.array([amount for _, amount in shifts]), columns.astype(int)
    width = request.size + sum(array.shape[1] for array in direction)
    for stencil in stencils:
        weights = direction[0][:, columns][stencil.rows] * coefficients
        points, terms = np.nonzero(weights)
        for part in blocks(len(points), max(1, _NUMBERS_AT_ONCE // max(1, width))):
            moved, term = stencil.select(points[part]), terms[part]
            moved.inputs[0][np.arange(len(term)), columns[term]] += amounts[term]
            yield moved._replace(weights=moved.weights * weights[points[part], term])
        if direction[1:]:
            yield from _shifted_states(stencil, direction[1])


def _shifted_states(stencil: _Stencil, direction: np.ndarray) -> Iterator[_Stencil]:
    """Numbers are quadratic in the initial state, so a central difference is exact."""
    norms = np.linalg.norm(direction, axis=1)
    moved = stencil.select(np.flatnonzero(norms[stencil.rows]))
    if len(moved.rows):
        (angles, states), lengths = moved.inputs, norms[moved.rows]
        step = direction[moved.rows] / lengths[:, None]
        for sign in (1, -1):
            weights = sign * moved.weights * lengths / 2
            yield _Stencil(moved.rows, weights, [angles, states + sign * step])
