"""A graph as a few array operations, to run in NumPy with a pullback, or in any framework."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pennylane as qml
from scipy.sparse import csr_array

from qdiff._arrays import Array, Floats, Integers
from qdiff.circuits.autodiff import Framework
from qdiff.circuits.tracer._graph import Graph, Step
from qdiff.circuits.tracer._operations import OPERATIONS

_FEW = 64
_SMALL_TABLE = 2048


class Gather:
    """Some registers as an array. Registers may have a second axis, for rows of inputs."""

    def __init__(self, numbers: Integers) -> None:
        self.numbers, self._flat = numbers, numbers.ravel()
        start = int(self._flat[0]) if numbers.size else 0
        is_run = np.array_equal(self._flat, np.arange(start, start + numbers.size))
        self.run = slice(start, start + numbers.size) if is_run else None
        # A table of angles has columns that all its rows share: those are read and added once.
        self._shared: Integers | None = None
        if numbers.ndim == 2 and len(numbers) > 1 and numbers.size > _SMALL_TABLE:
            is_shared = (numbers == numbers[0]).all(0)
            if is_shared.any():
                self._shared, self._own = np.flatnonzero(is_shared), np.flatnonzero(~is_shared)
                self._of_own = numbers[:, self._own].copy()
        # For a few numbers, one indexing costs less than the tests and the reshaping below.
        self._quick: slice | Integers | None = numbers if numbers.size <= _FEW else None
        self._quick = self.run if self.run and numbers.ndim == 1 else self._quick

    def take(self, registers: Floats) -> Floats:
        if self._quick is not None:
            return registers[self._quick]
        if self.run:
            return registers[self.run].reshape(self.numbers.shape + registers.shape[1:])
        if self._shared is None or registers.ndim > 1:
            return registers[self.numbers]
        table = np.empty(self.numbers.shape)
        table[:] = registers[self.numbers[0]]
        table[:, self._own] = registers[self._of_own]
        return table

    def add(self, cotangent: Floats, gradients: Floats) -> None:
        """The transpose of `take`."""
        if self.run:
            target = gradients[self.run]
            target += cotangent.reshape(target.shape)
        elif gradients.ndim > 1 and self._is_injective:
            gradients[self._flat] += cotangent.reshape(len(self._flat), gradients.shape[1])
        elif gradients.ndim > 1:
            targets, matrix = self._scatter
            gradients[targets] += matrix @ cotangent.reshape(len(self._flat), gradients.shape[1])
        elif self._shared is None:
            np.add.at(gradients, self._flat, cotangent.ravel())
        else:
            np.add.at(gradients, self.numbers[0, self._shared], cotangent.sum(0)[self._shared])
            np.add.at(gradients, self._of_own.ravel(), cotangent.take(self._own, 1).ravel())

    def replay(self, registers: Array, framework: Framework) -> Array:
        """As `take`, on a framework's array."""
        if self.run:
            return registers[self.run].reshape(self.numbers.shape)
        if self._shared is None:
            return framework.take(registers, self.numbers)
        xp, shared = framework.xp, framework.take(registers, self.numbers[:1, self._shared])
        repeated = xp.broadcast_to(shared, (len(self.numbers), len(self._shared)))
        table = xp.concatenate([repeated, framework.take(registers, self._of_own)], 1)
        return framework.take(table, np.argsort(np.concatenate([self._shared, self._own])))

    @cached_property
    def _is_injective(self) -> bool:
        return len(np.unique(self._flat)) == len(self._flat)

    @cached_property
    def _scatter(self) -> tuple[Integers, csr_array]:
        targets, inverse = np.unique(self._flat, return_inverse=True)
        return targets, csr_array((np.ones(len(inverse)), (inverse, np.arange(len(inverse)))))


class _Joined(NamedTuple):
    """Like steps as one."""

    name: str
    operands: list[Gather]
    results: slice
    differentiated: list[int]  # which operands


class Formula:
    """What `outputs` depend on in a graph. Steps of one kind and depth become one."""

    def __init__(self, graph: Graph, outputs: Sequence[Integers]) -> None:
        is_live = np.zeros(graph.size, bool)
        for numbers in outputs:
            is_live[numbers] = True
        steps = []
        for step in reversed(graph.steps):
            if (kept := is_live[step.results]).any():
                steps.append(step._replace(operands=[operand[kept] for operand in step.operands]))
                for operand in steps[-1].operands:
                    is_live[operand] = True

        renumbered, self.size = np.zeros(graph.size, np.int64), 0

        def place(blocks: list[slice]) -> slice:
            start = self.size
            for block in blocks:
                old = block.start + np.flatnonzero(is_live[block])
                renumbered[old] = np.arange(self.size, self.size + len(old))
                self.size += len(old)
            return slice(start, self.size)

        for block, _ in graph.inputs:
            is_live[block] = True
        self.inputs = [(place([block]), shape) for block, shape in graph.inputs]
        self._first_constant = place([block for block, _ in graph.constants]).start
        constants = [values[is_live[block]] for block, values in graph.constants]
        self._constants = np.concatenate([np.zeros(0), *constants])
        self._steps = []
        for group in _like_steps(steps[::-1], graph):
            name, results = group[0].name, place([step.results for step in group])
            operands = list(map(np.concatenate, zip(*(s.operands for s in group), strict=True)))
            differentiated = [
                k
                for k, pullback in enumerate(OPERATIONS[name].pullbacks)
                if pullback and graph.trainable[operands[k]].any()
            ]
            gathers = [Gather(renumbered[operand]) for operand in operands]
            self._steps.append(_Joined(name, gathers, results, differentiated))
        self.outputs = [Gather(renumbered[numbers]) for numbers in outputs]
        n_results = self.size - self._first_constant - len(self._constants)
        self._tail = np.concatenate([self._constants, np.zeros(n_results)])

    def forward(self, inputs: Sequence[Array]) -> Floats:
        """The registers."""
        return self._fill(np.concatenate([*inputs, self._tail], axis=None))

    def forward_rows(self, inputs: Sequence[Floats], n_rows: int) -> Floats:
        """Registers with a column for each row. Each input is a table of one row, or of all."""
        registers = np.empty((self.size, n_rows))
        for (block, _), table in zip(self.inputs, inputs, strict=True):
            registers[block] = table.T
        registers[self._first_constant :] = self._tail[:, None]
        return self._fill(registers)

    def backward(self, registers: Floats, gradients: Floats) -> None:
        """Carry `gradients`, which has an entry for each register, back to the inputs."""
        for name, operands, results, differentiated in reversed(self._steps):
            if differentiated:
                values = [operand.take(registers) for operand in operands]
                pullbacks, cotangent = OPERATIONS[name].pullbacks, gradients[results]
                for k in differentiated:
                    if pullback := pullbacks[k]:
                        operands[k].add(pullback(cotangent, registers[results], *values), gradients)

    def replay(self, inputs: Sequence[Array], framework: Framework) -> list[Array]:
        """The outputs by the framework's own operations, which it can transform as it likes."""
        xp, parts = framework.xp, [*inputs, self._constants]
        registers = xp.concatenate([xp.reshape(framework.asarray(p), (-1,)) for p in parts])
        for name, operands, _, differentiated in self._steps:
            values = [operand.replay(registers, framework) for operand in operands]
            # A derivative that nobody needs, such as that in a constant exponent, may be NaN.
            values = [
                v if k in differentiated else qml.math.detach(v) for k, v in enumerate(values)
            ]
            results = OPERATIONS[name].function(xp, *values)
            registers = xp.concatenate([registers, framework.asarray(results)])
        return [output.replay(registers, framework) for output in self.outputs]

    def is_affine(self, output: Gather) -> bool:
        """Whether `output` is affine in the first input, for all values of the others."""
        degrees = np.zeros(self.size)  # 2 stands for anything higher, and for no polynomial
        degrees[self.inputs[0][0]] = 1
        for name, operands, results, _ in self._steps:
            parts = [operand.take(degrees) for operand in operands]
            highest = np.max(parts, axis=0)
            if name == "sum":
                degrees[results] = highest.max(axis=1, initial=0)
            elif name in ("add", "subtract", "negative"):
                degrees[results] = highest
            elif name in ("multiply", "divide"):
                degrees[results] = np.minimum(parts[0] + parts[1] * (1 + (name == "divide")), 2)
            else:
                degrees[results] = 2 * (highest > 0)
        return bool(output.take(degrees).max(initial=0) < 2)

    def _fill(self, registers: Floats) -> Floats:
        for name, operands, results, _ in self._steps:
            values = [operand.take(registers) for operand in operands]
            registers[results] = OPERATIONS[name].function(np, *values)
        return registers


def _like_steps(steps: list[Step], graph: Graph) -> list[list[Step]]:
    """Groups of steps that can run as one, in an order in which they can run."""
    depths = np.zeros(graph.size, np.int32)
    groups: dict[tuple, list[Step]] = defaultdict(list)
    for step in steps:
        depth = 1 + max(depths[operand].max(initial=0) for operand in step.operands)
        depths[step.results] = depth
        trains = tuple(graph.trainable[operand].any() for operand in step.operands)
        groups[depth, step.name, step.operands[0].shape[1:], trains].append(step)
    return [groups[key] for key in sorted(groups)]
