"""f, the one function that is differentiated: from rows of angles to rows of measured numbers."""

from collections.abc import Callable, Sequence

import numpy as np

from qdiff._arrays import Array, Shape, namespace
from qdiff.circuits.request import Request

Pullback = Callable[[Sequence[Array]], Sequence[Array]]
"""From the outputs' cotangents to the inputs', in torch's convention for complex numbers."""
Differentiable = Callable[[Sequence[Array]], tuple[Sequence[Array], Pullback]]
Group = Sequence[Array]
"""An array for each input of f, or for each output."""
Tangent = Callable[[list[np.ndarray], list[np.ndarray], np.ndarray | None], Sequence[np.ndarray]]
"""One request's first derivative along a direction, by a simulator that needs no shifts for it.

It takes the request's inputs, their direction, and a cotangent if the gradient is wanted.
"""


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
        tangent_of: Callable[[Request], Tangent | None],
    ) -> None:
        self.evaluate, self.tangent_of, self.max_order = evaluate, tangent_of, max_order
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

    def outputs(self, shapes: Sequence[Shape], is_gradient: bool) -> list[tuple[Shape, bool]]:
        """The shape of each value or gradient, and whether it is complex, given the inputs'."""
        requests = self.requests
        if is_gradient:
            return [(shapes[k], k >= len(requests)) for k in range(len(self.owners))]
        return [((shapes[k][0], r.size), r.quantities.state) for k, r in enumerate(requests)]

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
