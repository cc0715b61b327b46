"""One batch of tapes, from the caller's arrays to requests and back to the caller's arrays."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from pennylane.measurements import Shots
from pennylane.typing import Result

from qdiff._arrays import Array, like, namespace
from qdiff._limits import check_shots, require_memory
from qdiff.circuits.autodiff import Framework
from qdiff.circuits.derivatives import Derivative
from qdiff.circuits.function import CircuitFunction, Differentiable, Pullback, Tangent
from qdiff.circuits.quantities import Quantities
from qdiff.circuits.readout import Readings
from qdiff.circuits.request import Answer, Request
from qdiff.circuits.tracing import Target, TracedCircuit
from qdiff.devices._merging import Merged

_STATE = Quantities(state=True)
_LARGEST_ANGLE = 1e12  # past this, a double no longer holds the angle's fraction of a turn

RowFunction = Callable[[Any, Any], tuple[Any, Callable[[Any], Sequence[Any]]]]
"""From rows of angles and any initial states to rows of numbers, with their pullback to both."""


class Evaluation(NamedTuple):
    """Each request's answers, and a pullback to the `rows`, then to each `initial`, of requests."""

    answers: list[list[Answer]]
    pullback: Pullback


class Evaluating(Target, Protocol):
    @property
    def shifts_every_gate(self) -> bool: ...
    def tangent(self, request: Request, method: str | None) -> Tangent | None: ...
    def row_function(
        self, request: Request, trainable: tuple[bool, ...], method: str | None
    ) -> RowFunction: ...
    def evaluate(
        self, requests: Sequence[Request], trainable: Sequence[tuple[bool, ...]], method: str | None
    ) -> Evaluation: ...


class _Run(NamedTuple):
    """A request, the circuit that it is from, and where its answer goes."""

    request: Request
    traced: TracedCircuit
    readings: Readings


class Gradients(NamedTuple):
    """The device's own method, if it is to differentiate, and the highest order it may give."""

    method: str | None = None
    max_order: int = 0


def execute(
    device: Evaluating,
    traces: Sequence[TracedCircuit],
    shots: Sequence[Shots],
    framework: Framework,
    gradients: Gradients,
) -> tuple[Result, ...]:
    """Run traced tapes as requests: one for each entry of a shot vector, and one for any state."""
    readings = [
        [Readings(framework, traced.readout.quantities, count) for count in of_tape or [None]]
        for traced, of_tape in zip(traces, shots, strict=True)
    ]
    runs = [
        _Run(request, traced, reading)
        for traced, of_tape in zip(traces, readings, strict=True)
        for reading in of_tape
        for request in requests_of(traced, reading.shots)
    ]
    _fill_readings(device, runs, framework, gradients)
    results = []
    for vector, traced, of_tape in zip(shots, traces, readings, strict=True):
        by_shots = tuple(map(traced.readout.results, of_tape))
        results.append(by_shots if vector.has_partitioned_shots else by_shots[0])
    return tuple(results)


def requests_of(traced: TracedCircuit, shots: int | None) -> list[Request]:
    readout = traced.readout
    wanted = [_STATE] if readout.needs_state else []
    if readout.needs_numbers:
        wanted.append(readout.quantities)
    shots = check_shots(shots)
    return [Request(traced.circuit, each, shots, traced.angles, traced.initial) for each in wanted]


def check_inputs(rows: Array, initial: Array | None) -> None:
    if 0 not in rows.shape and not (largest := abs(rows).max()) < _LARGEST_ANGLE:
        raise ValueError(
            f"A gate's angle is {float(largest)}: angles must be finite, and smaller than "
            f"{_LARGEST_ANGLE:g}. Check the inputs and weights for NaN."
        )
    if initial is not None and not abs(complex(initial.sum())) < np.inf:
        raise ValueError(
            "A prepared state holds NaN or infinity. Check the inputs for those, and for a row of "
            "zeros, which cannot be normalised."
        )


def check_request(request: Request) -> None:
    """Refuse inputs that mean nothing, and sampled results that would not fit in memory."""
    n_rows, quantities = len(request.rows), request.quantities
    check_inputs(request.rows, request.initial)
    if request.shots and quantities.in_order:
        n_bytes = 10 * n_rows * request.shots * (1 + sum(len(d.wires) for d in quantities.draws))
        job = f"{n_rows} rows of {request.shots} samples"
        require_memory(n_bytes, job, "Use counts, or fewer shots.")
    if quantities.tables:  # they are held in parts, and then joined
        job = f"{n_rows:,} rows of {request.size:,} probabilities"
        require_memory(16 * n_rows * request.size, job, "Use fewer rows or wires, or counts.")


def joined(request: Request, parts: list[Answer]) -> Array:
    """The request's numbers, from those of its parts."""
    if not parts:  # no rows, or nothing to measure
        dtype = complex if request.quantities.state else float
        return like(np.zeros((len(request.rows), request.size), dtype), request.rows)
    first = parts[0].numbers
    return namespace(first).concatenate([part.numbers for part in parts]) if parts[1:] else first


def _prepared(
    device: Evaluating, request: Request, trainable: tuple[bool, ...], method: str | None
) -> Differentiable:
    """The device's quick way to run one request, which compiled code does many times."""
    run = device.row_function(request, trainable, method)

    def evaluate(arrays: Sequence[Array]) -> tuple[list[Array], Pullback]:
        numbers, pullback = run(arrays[0], arrays[1] if arrays[1:] else None)
        return [numbers], lambda cotangents: pullback(cotangents[0])

    return evaluate


def _fill_readings(
    device: Evaluating, runs: list[_Run], framework: Framework, gradients: Gradients
) -> None:
    """The one function that the caller's framework differentiates through our pullback."""
    trainable, is_drawn = [run.traced.trainable for run in runs], False

    def evaluate(arrays: Sequence[Array]) -> tuple[list[Array], Pullback]:
        nonlocal is_drawn
        states = iter(arrays[len(runs) :])
        requests = [
            replace(request, rows=rows, initial=None if request.initial is None else next(states))
            for (request, _, _), rows in zip(runs, arrays, strict=False)
        ]
        merged = Merged(requests, trainable)
        for request in merged.requests:
            check_request(request)
        answers, pullback = device.evaluate(merged.requests, merged.trainable, gradients.method)
        if not is_drawn:  # later runs are for derivatives
            for (first, *_), parts in zip(merged.groups, answers, strict=True):
                runs[first].readings.outcomes += [p.outcomes for p in parts if p.outcomes]
        is_drawn = True
        numbers = merged.split(list(map(joined, merged.requests, answers)))
        return numbers, lambda cotangents: merged.split(pullback(merged.join(cotangents)))

    inputs = [run.request.rows for run in runs]
    inputs += [run.request.initial for run in runs if run.request.initial is not None]
    requests = [run.request for run in runs]
    tangent_of = partial(device.tangent, method=gradients.method)
    is_reused = framework.compiles and len(runs) == 1 and not requests[0].quantities.draws
    run_all = (
        _prepared(device, requests[0], trainable[0], gradients.method) if is_reused else evaluate
    )
    function = CircuitFunction(
        run_all, requests, trainable, gradients.max_order, device.shifts_every_gate, tangent_of
    )
    outputs = framework.apply(Derivative(function), inputs) if runs else ()
    for run, output in zip(runs, outputs, strict=True):
        output = output if run.traced.is_batched else output[0]
        if run.request.quantities.state:
            run.readings.state = output
        else:
            run.readings.numbers = output
