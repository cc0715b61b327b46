"""Derivatives of any order of a `CircuitFunction` f.

Given directions v₁ … vₖ, there are two kinds: the value Dᵏf[v₁ … vₖ], and the gradient of its
product with a cotangent. Differentiating either one, forwards or backwards, gives one of these
again. So these few rules serve torch, autograd and JAX, to any order. Each treats its rows apart,
so `vmap` only adds rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Protocol

from qdiff._arrays import Array
from qdiff._parallel import blocks
from qdiff.circuits._directions import along
from qdiff.circuits.function import CircuitFunction, Group


def too_high(most: int) -> ValueError:
    """The error for a derivative past the order `most`, where a framework would give zero."""
    if not most:
        return ValueError("This QNode has diff_method=None, and so no gradient.")
    given = "first derivatives" if most == 1 else f"derivatives up to order {most}"
    return ValueError(
        f"This circuit gives {given} only. For the next order, build its QNode with "
        f"max_diff={most + 1}."
    )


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
            return along(self.function, inputs, directions, cotangents)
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
