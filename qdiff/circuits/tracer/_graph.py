"""The record of one trace: what fills each register."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qdiff._arrays import Floats, Integers
from qdiff.circuits.autodiff import Framework
from qdiff.circuits.tracer._errors import TracedValueError, UntraceableError
from qdiff.circuits.tracer._operations import OPERATIONS

_MOST_REGISTERS = 1 << 25  # a trace then holds about 1 GB
_COMPARISONS = ("less", "less_equal", "equal")
_KEEP_BOOLEANS = ("multiply", "abs", "maximum", "minimum", "detach")


class Step(NamedTuple):
    """An operation, with a row of each operand for each of the registers that it fills."""

    name: str
    operands: list[Integers]
    results: slice


class Graph:
    """Registers, filled by inputs, constants and steps. The inputs come first.

    Attributes
    ----------
    examples : list of arrays or None
        The inputs' values at the trace, if they have any.
    framework : Framework
        That of the arrays for which the inputs stand.
    guards : dict
        The truth of each register that a library has branched on, at those values.
    failure : str or None
        Why the trace does not hold. It is noted here, since an exception may be caught.
    """

    def __init__(
        self, examples: Sequence[Floats] | None, framework: Framework | None = None
    ) -> None:
        self.examples, self.framework = examples, framework or Framework()
        self.size, self.is_open = 0, True
        self.inputs: list[tuple[slice, tuple[int, ...]]] = []
        self.constants: list[tuple[slice, Floats]] = []
        self.steps: list[Step] = []
        self.guards: dict[int, bool] = {}
        self.failure: str | None = None
        self.trainable = np.zeros(1024, bool)  # for each register, with room to grow
        self.is_boolean = np.zeros(1024, bool)

    def input(self, shape: tuple[int, ...], is_trainable: bool) -> Integers:
        block = self._allocate(math.prod(shape), is_trainable)
        self.inputs.append((block, tuple(shape)))
        return _numbers(block, shape)

    def constant(self, values: ArrayLike) -> Integers:
        array = np.array(values, float)
        self.constants.append((block := self._allocate(array.size, False), array.ravel()))
        self.is_boolean[block] = np.asarray(values).dtype == bool
        return _numbers(block, array.shape)

    def apply(self, name: str, *operands: Integers) -> Integers:
        """An operation on each element, with broadcasting."""
        shape = np.broadcast(*operands).shape
        self._require(math.prod(shape))
        rows = [(o if o.shape == shape else np.broadcast_to(o, shape)).flatten() for o in operands]
        if name == "add" and all(self.is_boolean[operand].any() for operand in rows):
            raise self.refuse("it adds booleans, which gives 2 in Python and True in an array")
        trainable: np.ndarray | bool = False
        for operand, pullback in zip(rows, OPERATIONS[name].pullbacks, strict=True):
            if pullback:
                trainable = trainable | self.trainable[operand]
        self.steps.append(Step(name, rows, block := self._allocate(len(rows[0]), trainable)))
        if name in _COMPARISONS:
            self.is_boolean[block] = True
        elif name in _KEEP_BOOLEANS:
            self.is_boolean[block] = self.is_boolean[rows[0]] & self.is_boolean[rows[-1]]
        return _numbers(block, shape)

    def sum(self, terms: Integers) -> Integers:
        """Sums along the last axis."""
        *shape, length = terms.shape
        rows = terms.reshape(math.prod(shape), length).copy()
        block = self._allocate(len(rows), self.trainable[rows].any(1))
        self.steps.append(Step("sum", [rows], block))
        return _numbers(block, tuple(shape))

    def refuse(self, reason: str) -> UntraceableError:
        self.failure = self.failure or reason
        return UntraceableError(reason)

    def _require(self, count: int) -> None:
        if not self.is_open:
            raise TracedValueError(
                "A stand-in for an argument was kept from an earlier trace by qdiff.jit. A traced "
                "function must not store its arguments, nor a transform use them on the results."
            )
        if self.size + count > _MOST_REGISTERS:
            raise self.refuse(f"its angles take more than {_MOST_REGISTERS:,} numbers to compute")

    def _allocate(self, count: int, trainable: ArrayLike) -> slice:
        self._require(count)
        block, self.size = slice(self.size, self.size + count), self.size + count
        if self.size > len(self.trainable):
            self.trainable = np.pad(self.trainable, (0, self.size))
            self.is_boolean = np.pad(self.is_boolean, (0, self.size))
        self.trainable[block] = trainable
        return block


def _numbers(block: slice, shape: tuple[int, ...]) -> Integers:
    return np.arange(block.start, block.stop).reshape(shape)
