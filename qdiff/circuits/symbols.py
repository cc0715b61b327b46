"""Stand-ins for numbers, which show how a function routes its inputs into angles.

A `Symbol` allows only arithmetic that keeps it of the form ``scale * input + offset``. Anything
else, a comparison too, raises TypeError. So what a function does with symbols, it does with
every value.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import NoReturn, Self

import autoray
import numpy as np

from qdiff._arrays import Array, Floats, Integers, Shape
from qdiff.circuits.autodiff import Framework


@dataclass(frozen=True, eq=False)
class Symbol:
    """``scale * inputs[source] + offset``."""

    source: int
    scale: float = 1.0
    offset: float = 0.0

    def __add__(self, other: object) -> "Symbol":
        if not isinstance(other, Real):
            return NotImplemented
        return Symbol(self.source, self.scale, self.offset + float(other))

    def __mul__(self, other: object) -> "Symbol":
        if not isinstance(other, Real):
            return NotImplemented
        return Symbol(self.source, self.scale * float(other), self.offset * float(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Symbol":
        return self * -1

    def __sub__(self, other: float) -> "Symbol":
        return self + -other

    def __rsub__(self, other: float) -> "Symbol":
        return -self + other

    def __truediv__(self, other: float) -> "Symbol":
        return self * (1 / other)

    def __bool__(self) -> NoReturn:
        raise TypeError("A traced angle has no value to branch on.")

    def __eq__(self, other: object) -> bool:
        return bool(self)


autoray.register_backend(Symbol, "numpy")  # so that `qml.math` takes one


def as_arrays(values: Iterable[object], shapes: Iterable[Shape]) -> list[np.ndarray]:
    """Deal `values` out into arrays of the given `shapes`."""
    rest = iter(values)
    return [np.array([next(rest) for _ in np.ndindex(shape)]).reshape(shape) for shape in shapes]


def make_symbols(*shapes: Shape) -> list[np.ndarray]:
    """Arrays of symbols, whose sources count through all their elements."""
    return as_arrays(map(Symbol, range(sum(map(math.prod, shapes)))), shapes)


@dataclass(frozen=True)
class Routing:
    """A row of symbols as arrays: ``inputs[:, sources] * scales + offsets``.

    A part that would change nothing is None.
    """

    sources: Integers | None
    scales: Floats | None
    offsets: Floats | None

    @classmethod
    def of(cls, symbols: list[Symbol], n_inputs: int) -> Self:
        sources = [symbol.source for symbol in symbols]
        scales = np.array([symbol.scale for symbol in symbols])
        offsets = np.array([symbol.offset for symbol in symbols])
        return cls(
            None if sources == list(range(n_inputs)) else np.array(sources, int),
            None if (scales == 1).all() else scales,
            offsets if offsets.any() else None,
        )

    def apply(self, inputs: Array, framework: Framework) -> Array:
        if self.sources is not None:
            inputs = framework.take(inputs, self.sources)
        if self.scales is not None:
            inputs = inputs * framework.asarray(self.scales)
        if self.offsets is not None:
            inputs = inputs + framework.asarray(self.offsets)
        return inputs
