"""Derivatives of any order of f, the function from rows of angles to rows of measured numbers.

Given directions v₁ … vₖ, there are two kinds: the value Dᵏf[v₁ … vₖ], and the gradient of its
product with a cotangent. Differentiating either one, forwards or backwards, gives one of these
again. So these few rules serve torch, autograd and JAX, to any order. Each treats its rows apart,
so `vmap` only adds rows.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import NamedTuple, Protocol

import numpy as np

from qdiff._arrays import Array, Floats, Integers, like, namespace, to_numpy
from qdiff._parallel import blocks
from qdiff.circuits.request import Request
from qdiff.circuits.shift import shifts_of

Pullback = Callable[[Sequence[Array]], Sequence[Array]]
"""From the outputs' cotangents to the inputs', in torch's convention for complex numbers."""
Differentiable = Callable[[Sequence[Array]], tuple[Sequence[Array], Pullback]]
Group = Sequence[Array]
"""An array for each input of f, or for each output."""

_NUMBERS_AT_ONCE = 1 << 22


def too_high(most: int) -> ValueError:
    """The error for a derivative past the order `most`, where a framework would give zero."""
    if not most:
        return ValueError("This QNode has diff_method=None, and so no gradient.")
    given = "first derivatives" if most == 1 else f"derivatives up to order {most}"
    return ValueError(
        f"This circuit gives {given} only. For the next order, build its QNode with "
        f"max_diff={most + 1}."
    )


class CircuitFunction:
    """f for some requests. Its inputs are the `rows` of each, and then each `initial` there is.

    It remembers its last run, since a pullback can reuse that run's states or shifted values.
    """

    def __init__(
        self,
        evaluate: Differentiable,
        requests: Sequence[Request],
        trainable: Sequence[tuple[bool, ...]],
        max_order: int,
        every_gate: bool,  # as for `ShiftGradient`
    ) -> None:
        self.evaluate, self.max_order = evaluate, max_order
        self.requests, self.trainable, self.every_gate = requests, trainable, every_gate
        with_initial = [k for k, request in enumerate(requests) if request.initial is not None]
        self.owners = [*range(len(requests)), *with_initial]  # the request of each input
        self._n_rows = [requests[owner].rows.shape[0] for owner in self.owners]
        self._last: tuple[Group, Pullback] | None = None

    def values(self, inputs: Group) -> Group:
        outputs, pullback = self.evaluate(inputs)
        self._last = inputs, pullback
        return outputs

    def gradient(self, inputs: Group, cotangents: Group) -> Group:
        """A Jacobian maps many cotangents over copies of one input, which then runs only once."""
        n_copies = max(1, len(inputs[0]) // max(1, self._n_rows[0]))
        firsts = [array[:n_rows] for array, n_rows in zip(inputs, self._n_rows, strict=True)]
        if n_copies == 1 or not all(map(_repeats, inputs, firsts)):
            return self._pullback(inputs)(cotangents)
        pullback = self._pullback(firsts)
        copies = zip(*(c.reshape(n_copies, -1, c.shape[1]) for c in cotangents), strict=True)
        parts = zip(*map(pullback, copies), strict=True)
        return [namespace(part[0]).concatenate(part) for part in parts]

    def forget(self) -> None:
        self._last = None

    def _pullback(self, inputs: Group) -> Pullback:
        if last := self._last:
            pairs = zip(inputs, last[0], strict=True)
            if all(a.shape == b.shape and _repeats(a, b) for a, b in pairs):
                return last[1]
        return self.evaluate(inputs)[1]


def _repeats(array: Array, first: Array) -> bool:
    if 0 in first.shape:
        return True
    return bool(namespace(array).all(array.reshape(-1, *first.shape) == first))


class Apply(Protocol):
    """Calls a `Derivative` on a framework's arrays, so that the framework records it."""

    def __call__(self, derivative: "Derivative", arrays: Group, /) -> Group: ...


@dataclass(frozen=True)
class Derivative:
    """A function of flat arrays: f's inputs, each direction, and for a gradient the cotangent."""

    function: CircuitFunction
    n_directions: int = 0
    is_gradient: bool = False

    def __post_init__(self) -> None:
        if self.n_directions + self.is_gradient > self.function.max_order:
            raise too_high(self.function.max_order)

    def __call__(self, arrays: Group) -> Group:
        """On plain arrays."""
        inputs, *directions = self._groups(arrays)
        cotangents = directions.pop() if self.is_gradient else None
        if directions:
            return self._along(inputs, directions, cotangents)
        if cotangents is None:
            return self.function.values(inputs)
        return self.function.gradient(inputs, cotangents)

    def mapped(self) -> "Derivative":
        """Itself, for a transform that calls it later or on other rows, which loses any draws."""
        if any(request.quantities.draws for request in self.function.requests):
            raise ValueError(
                "Samples and counts cannot pass through this transform. Give the QNode a batch of "
                "inputs in place of mapping it, or measure expval, var or probs."
            )
        return self

    def outputs(self, shapes: Sequence[tuple[int, ...]]) -> list[tuple[tuple[int, ...], bool]]:
        """Each output's shape and whether it is complex, given the shapes of the arguments."""
        requests = self.function.requests
        if self.is_gradient:
            return [(shapes[k], k >= len(requests)) for k in range(len(self.function.owners))]
        return [((shapes[k][0], r.size), r.quantities.state) for k, r in enumerate(requests)]

    def jvp(self, apply: Apply, arrays: Group, tangents: Group, moves: Sequence[bool]) -> Group:
        """The outputs' tangents. The tangent of an argument that does not move is zero."""
        groups, terms = self._groups(arrays), []
        for index, tangent in enumerate(self._groups(tangents)):
            if any(self._groups(moves)[index]):
                rest = groups[1:index] + groups[index + 1 :]
                # It is linear in all but the inputs, whose tangent is one more direction.
                changed = [*rest, tangent] if self._is_cotangent(index) else [tangent, *rest]
                terms.append(self._call(apply, groups[0], changed, self.is_gradient))
        return [sum(parts[1:], parts[0]) for parts in zip(*terms, strict=True)]

    def vjp(
        self, apply: Apply, arrays: Group, cotangents: Group, needs: Sequence[bool]
    ) -> list[Array | None]:
        """The gradient in each argument that `needs` one."""
        inputs, *linear = self._groups(arrays)
        gradients: list[Array | None] = []
        for index, needed in enumerate(self._groups(needs)):
            if not any(needed):
                gradients += [None] * len(needed)
                continue
            rest = [group for k, group in enumerate(linear, 1) if k != index]
            # A gradient's cotangent is shaped as the inputs, and so is one more direction.
            joined = [cotangents, *rest] if self.is_gradient else [*rest, cotangents]
            found = self._call(apply, inputs, joined, not self._is_cotangent(index))
            gradients += [g if need else None for g, need in zip(found, needed, strict=True)]
        return gradients

    def _call(self, apply: Apply, inputs: Group, linear: list[Group], is_gradient: bool) -> Group:
        derivative = Derivative(self.function, len(linear) - is_gradient, is_gradient)
        return apply(derivative, [*inputs, *chain(*linear)])

    def _is_cotangent(self, group: int) -> bool:
        return group > self.n_directions

    def _groups(self, flat: Sequence) -> list[Sequence]:
        return [flat[part] for part in blocks(len(flat), len(self.function.owners))]

    def _along(self, inputs: Group, directions: list[Group], cotangents: Group | None) -> Group:
        """By the shift rule, in only those rows and columns where each direction is not zero."""
        function, n_requests = self.function, len(self.function.requests)
        shapes = self.outputs([array.shape for array in inputs])
        totals = [np.zeros(shape, complex if is_complex else float) for shape, is_complex in shapes]

        def of_request(group: Group, index: int) -> list[np.ndarray]:
            pairs = zip(group, function.owners, strict=True)
            return [to_numpy(array) for array, owner in pairs if owner == index]

        starts, streams = [], []
        for index in range(n_requests):
            rows = np.arange(len(inputs[index]))
            starts.append(_Stencil(rows, np.ones(len(rows)), of_request(inputs, index)))
            stream = iter(starts[-1:])
            for direction in directions:
                stream = _shifted(stream, of_request(direction, index), function, index)
            streams.append(stream)

        for some in zip_longest(*streams):
            stencils = [s or start.select(slice(0)) for s, start in zip(some, starts, strict=True)]
            points = [stencils[o].inputs[k >= n_requests] for k, o in enumerate(function.owners)]
            terms, pullback = function.evaluate(list(points))
            if cotangents is not None:
                pairs = zip(cotangents, stencils, strict=True)
                terms = pullback([to_numpy(cotangent)[s.rows] for cotangent, s in pairs])
            for total, term, owner in zip(totals, terms, function.owners, strict=False):
                stencils[owner].add(to_numpy(term), total)
        return [like(total, inputs[0]) for total in totals]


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
        total[rows] += np.add.reduceat(terms * self.weights[:, None], starts)


def _shifted(
    stencils: Iterator[_Stencil],
    direction: list[np.ndarray],
    function: CircuitFunction,
    index: int,
) -> Iterator[_Stencil]:
    """The stencils of one more derivative of one request, in parts of a bounded size."""
    request, trainable = function.requests[index], function.trainable[index]
    if request.quantities.state:
        raise ValueError(
            "A state has only first derivatives, and only in reverse mode. Measure expval, var or "
            "probs, or use default.qubit."
        )
    shifts, coefficients, columns = shifts_of(request, trainable, function.every_gate)
    amounts, columns = np.array([amount for _, amount in shifts]), columns.astype(int)
    width = request.size + sum(array.shape[1] for array in direction)
    for stencil in stencils:
        weights = direction[0][:, columns][stencil.rows] * coefficients
        points, terms = np.nonzero(weights)
        for part in blocks(len(points), max(1, _NUMBERS_AT_ONCE // width)):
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
