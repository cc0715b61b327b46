"""A whole QNode in NumPy, from its arguments to its results, with a pullback of its own.

On a few qubits, a framework's graph for the arithmetic around the circuit would take longer than
simulating it.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Annotated

import numpy as np

from qdiff._arrays import Array, Floats, like, to_numpy
from qdiff.circuits.autodiff import Framework
from qdiff.circuits.function import Pullback
from qdiff.circuits.readout import Readings
from qdiff.circuits.tracer import Formula
from qdiff.circuits.tracing import TracedCircuit
from qdiff.devices._execution import RowFunction, requests_of
from qdiff.devices.base import RowDevice

_MOST_QUANTITIES = 2048

Table = Annotated[Array, "rows values"]
_Inputs = tuple[Floats, np.ndarray | None, Callable[[Sequence[Array]], list[Floats]]]
"""Rows of angles, any traced first states, and the pullback from those to the arguments."""


class FailedGuardError(Exception):
    """A trace does not hold for these arguments: PennyLane would apply other gates, or raise."""


class LeanFunction:
    """One circuit, whose results lie side by side in the table ``numbers @ matrix + offsets``."""

    def __init__(
        self, traced: TracedCircuit, run: RowFunction, formula: Formula, guards: list[bool]
    ) -> None:
        self._run, self._formula, self._guards = run, formula, guards
        self._initial, self.is_batched = traced.initial, traced.is_batched
        self._angles, *states, self._guarded = formula.outputs
        self._states = states[0] if states else None
        self._shapes = [shape for _, shape in formula.inputs]

        size = traced.readout.quantities.size
        readings = Readings(Framework(), traced.readout.quantities, None)
        readings.numbers = np.eye(size + 1, size)  # each quantity alone, and then none
        results = traced.readout.results(readings)
        results = results if isinstance(results, tuple) else (results,)
        table = np.column_stack(results)
        offsets, matrix = table[-1], table[:-1] - table[-1]
        self._offsets = offsets if offsets.any() else None
        self._matrix = None if np.array_equal(matrix, np.eye(size)) else matrix
        self._columns, start = list[int | slice](), 0
        for result in results:
            stop = start + result[0].size
            self._columns.append(slice(start, stop) if result.ndim > 1 else start)
            start = stop
        self.is_scalar = self._columns == [0] and not self.is_batched

    def __call__(self, arrays: Sequence[Array]) -> tuple[list[Array], Pullback]:
        """Each result apart."""
        table, pullback = self.table(arrays)
        rows = slice(None) if self.is_batched else 0

        def backward(cotangents: Sequence[Array]) -> list[Array]:
            joined = np.empty(table.shape)
            for columns, cotangent in zip(self._columns, cotangents, strict=True):
                joined[rows, columns] = cotangent
            return pullback(joined)

        return [table[rows, columns].copy() for columns in self._columns], backward

    def table(self, arrays: Sequence[Array]) -> tuple[Floats, Callable[[Floats], list[Array]]]:
        formula, states = self._formula, self._states
        registers = formula.forward(arrays)
        if self._guards and (self._guarded.take(registers) != 0).tolist() != self._guards:
            raise FailedGuardError
        initial = self._initial if states is None else states.take(registers).astype(complex)
        numbers, pullback = self._run(self._angles.take(registers), initial)

        def backward(cotangent: Floats) -> list[Array]:
            by_input = pullback(cotangent if self._matrix is None else cotangent @ self._matrix.T)
            gradients = np.zeros(len(registers))
            self._angles.add(by_input[0], gradients)
            if states is not None:
                states.add(by_input[1].real, gradients)
            formula.backward(registers, gradients)
            return [gradients[block].reshape(shape) for block, shape in formula.inputs]

        return self._read_out(numbers), backward

    def map_rows(self, x: Array, *others: Array) -> tuple[Table, Callable[[Table], list[Array]]]:
        """The table for each row of `x` as the first argument, if the circuit is for one row.

        Each of the `others` is shared, or has an axis for the rows too. Arrays on a GPU stay there
        if `x` is just the angles.
        """
        first, _ = self._formula.inputs[0]
        is_direct = self._angles.run == first and not (others or self._guards)
        if is_direct and self._matrix is self._offsets is self._initial is None:
            numbers, to_angles = self._run(x.reshape(len(x), first.stop), None)
            return numbers, lambda cotangent: [to_angles(cotangent)[0].reshape(x.shape)]

        arrays = [to_numpy(array) for array in (x, *others)]
        is_shared = [array.shape for array in arrays[1:]] == self._shapes[1:]
        is_quicker = is_shared and len(x) > 2 * first.stop and self._is_affine
        angles, states, to_arrays = (self._by_product if is_quicker else self._by_row)(arrays)
        numbers, pullback = self._run(
            like(angles, x), self._initial if states is None else like(states, x)
        )

        def backward(cotangent: Table) -> list[Array]:
            table = to_numpy(cotangent)
            by_input = pullback(like(table if self._matrix is None else table @ self._matrix.T, x))
            return [like(gradient, x) for gradient in to_arrays(by_input)]

        return like(self._read_out(to_numpy(numbers)), x), backward

    @cached_property
    def _is_affine(self) -> bool:
        is_plain = self._states is None and not self._guards
        return is_plain and self._formula.is_affine(self._angles)

    def _by_row(self, arrays: list[Floats]) -> _Inputs:
        """The formula for each row."""
        formula, states, n_rows = self._formula, self._states, len(arrays[0])
        has_rows = [a.ndim > len(shape) for a, shape in zip(arrays, self._shapes, strict=True)]
        tables = [
            array.reshape(n_rows if is_apart else 1, math.prod(shape))
            for array, shape, is_apart in zip(arrays, self._shapes, has_rows, strict=True)
        ]
        registers = formula.forward_rows(tables, n_rows)
        if self._guards and np.not_equal(self._guarded.take(registers).T != 0, self._guards).any():
            raise FailedGuardError

        def backward(by_input: Sequence[Array]) -> list[Floats]:
            gradients = np.zeros(registers.shape)
            self._angles.add(to_numpy(by_input[0]).T, gradients)
            if states is not None:
                states.add(to_numpy(by_input[1]).real.T, gradients)
            formula.backward(registers, gradients)
            return [
                (gradients[block].T if is_apart else gradients[block].sum(1)).reshape(array.shape)
                for array, (block, _), is_apart in zip(
                    arrays, formula.inputs, has_rows, strict=True
                )
            ]

        initial = None
        if states is not None:
            initial = states.take(registers).reshape(-1, n_rows).T.astype(complex, "C")
        return self._angles.take(registers)[0].T.copy(), initial, backward

    def _by_product(self, arrays: list[Floats]) -> _Inputs:
        """Angles that are affine in a row follow from those at the origin and the unit vectors."""
        x, *shared = arrays
        rows = x.reshape(len(x), -1)
        corners = np.eye(rows.shape[1] + 1, rows.shape[1]).reshape(-1, *x.shape[1:])
        angles, _, to_arrays = self._by_row([corners, *shared])
        offsets, slopes = angles[-1], angles[:-1] - angles[-1]

        def backward(by_input: Sequence[Array]) -> list[Floats]:
            by_angle = to_numpy(by_input[0])
            by_slope = rows.T @ by_angle
            by_corner = np.vstack([by_slope, by_angle.sum(0) - by_slope.sum(0)])
            return [(by_angle @ slopes.T).reshape(x.shape), *to_arrays([by_corner])[1:]]

        return rows @ slopes + offsets, None, backward

    def _read_out(self, numbers: Floats) -> Floats:
        table = numbers if self._matrix is None else numbers @ self._matrix
        return table if self._offsets is None else table + self._offsets


def lean_function(
    device: RowDevice,
    traced: TracedCircuit,
    shots: int | None,
    method: str | None,
    formula: Formula,
    guards: list[bool],
) -> LeanFunction | None:
    """For a circuit that measures only expectations and probabilities, if they are not many."""
    if traced.readout.needs_state or not 0 < traced.readout.quantities.size <= _MOST_QUANTITIES:
        return None
    (request,) = requests_of(traced, shots)
    run = device.row_function(request, traced.trainable, method)
    return LeanFunction(traced, run, formula, guards)
