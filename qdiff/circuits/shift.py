"""The parameter-shift rule, for any device that can run rows of angles."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np

from qdiff._arrays import Array, Floats, Integers, like, namespace, to_numpy
from qdiff.circuits._shift_rules import shift_rule
from qdiff.circuits.circuit import Circuit
from qdiff.circuits.commuting import effective_gates
from qdiff.circuits.quantities import Quantities
from qdiff.circuits.request import Answer, Part, Request
from qdiff.engine.state import Shifts

Measure = Callable[[Sequence[Request]], Iterable[tuple[int, Part, Answer]]]
_MOST_KEPT_NUMBERS = 1 << 22


class _Rule(NamedTuple):
    """Every shift that a gradient needs, with its coefficient and its column."""

    shifts: Shifts
    coefficients: Floats
    columns: Integers


class _Block(NamedTuple):
    """Shifted values for part of one request."""

    request: int
    rows: Integers
    shifts: slice
    values: Annotated[Array, "rows shifts quantities"]


class ShiftGradient:
    """A pullback that measures each trainable gate's shifted circuits, all in one batch.

    Rows whose cotangents are all zero cost nothing. Shifted values are kept if they are few, so
    the many pullbacks of a Jacobian pay for each circuit once. Of the light cone, gates that
    commute with the observables or with the state are left out, unless `every_gate` is asked for.
    """

    def __init__(
        self,
        measure: Measure,
        requests: Sequence[Request],
        trainable: Sequence[tuple[bool, ...]],
        every_gate: bool = False,
    ) -> None:
        self._every_gate = every_gate
        self._measure, self._requests, self._trainable = measure, requests, trainable
        self._kept: list[_Block] = []
        self._is_kept = [np.zeros(len(request.rows), bool) for request in requests]

    def __call__(self, cotangents: Sequence[Array]) -> list[Array]:
        needed = [to_numpy(namespace(c).any(c != 0, 1)) for c in cotangents]
        rules = []
        for request, trainable, rows in zip(self._requests, self._trainable, needed, strict=True):
            if request.quantities.state and any(trainable) and rows.any():
                raise ValueError(
                    "Parameter shift cannot differentiate a state, which hardware cannot measure. "
                    "Use diff_method='adjoint'."
                )
            rules.append(shifts_of(request, trainable, self._every_gate))

        gradients = [namespace(request.rows).zeros_like(request.rows) for request in self._requests]
        for index, rows, shifts, values in self._blocks(needed, rules):
            _, coefficients, columns = rules[index]
            sums, columns = _by_column(
                values, cotangents[index][rows], coefficients[shifts], columns[shifts]
            )
            gradients[index][rows[:, None], columns] += sums
        # Under parameter shift a trainable state is decomposed, so these are constants.
        return gradients + [r.initial * 0 for r in self._requests if r.initial is not None]

    def _blocks(self, needed: list[np.ndarray], rules: list[_Rule]) -> Iterator[_Block]:
        yield from list(self._kept)
        missing = [rows & ~kept for rows, kept in zip(needed, self._is_kept, strict=True)]
        if self._kept and any(rows.any() for rows in missing):
            missing = [~kept for kept in self._is_kept]  # a Jacobian: the rest will be asked for
        chosen, requests = [], []
        for request, is_missing, rule in zip(self._requests, missing, rules, strict=True):
            chosen.append(np.flatnonzero(is_missing & bool(rule.shifts)))
            quantities = request.quantities.without_draws
            requests.append(
                replace(request.select(chosen[-1]), quantities=quantities, shifts=rule.shifts)
            )
        is_small = sum(request.n_rows * request.size for request in requests) <= _MOST_KEPT_NUMBERS
        blocks = []
        for index, part, answer in self._measure(requests):
            rows = chosen[index][part.rows]
            values = answer.numbers.reshape(len(rows), len(part.request.shifts), -1)
            yield (block := _Block(index, rows, part.shifts, values))
            if is_small:
                blocks.append(block)
        self._kept += blocks
        for block in blocks:
            self._is_kept[block.request][block.rows] = True


def shifted_request(request: Request, trainable: tuple[bool, ...], every_gate: bool) -> Request:
    """The circuits that hardware would run for the gradient of all of the request's rows."""
    shifts = shifts_of(request, trainable, every_gate).shifts
    return replace(request if shifts else request.select(slice(0)), shifts=shifts)


def shifts_of(request: Request, trainable: tuple[bool, ...], every_gate: bool) -> _Rule:
    """The shifts of the trainable gates that can change what `request` measures."""
    from_zero = request.initial is None
    return _rule(request.circuit, request.quantities, trainable, from_zero, every_gate)


def _by_column(
    values: Array, cotangents: Array, coefficients: Floats, columns: Integers
) -> tuple[Array, Integers]:
    """The gradient in the distinct `columns`, which are ascending, and those columns."""
    distinct, starts, inverse = np.unique(columns, return_index=True, return_inverse=True)
    if isinstance(values, np.ndarray):
        terms = np.einsum("rsk,rk->rs", values, cotangents) * coefficients
        return np.add.reduceat(terms, starts, axis=1), distinct
    terms = (values * cotangents[:, None]).sum(-1) * like(coefficients, values)
    sums = namespace(terms).zeros_like(terms[:, : len(distinct)])
    return sums.index_add_(1, like(inverse, values), terms), distinct


@lru_cache(maxsize=256)
def _rule(
    circuit: Circuit,
    quantities: Quantities,
    trainable: tuple[bool, ...],
    from_zero: bool,
    every_gate: bool,
) -> _Rule:
    if every_gate:
        gates = circuit.light_cone(quantities.wires)
    else:
        gates = effective_gates(circuit, quantities, from_zero)
    shifts, coefficients = [], []
    for op, column in gates:
        if column is not None and trainable[column]:
            for coefficient, shift in shift_rule(op):
                shifts.append((column, float(shift)))
                coefficients.append(coefficient)
    return _Rule(tuple(shifts), np.array(coefficients), np.array([column for column, _ in shifts]))
