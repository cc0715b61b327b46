"""Gates split into a structure, which is cached, and rows of angles, which are not."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np
import pennylane as qml
from pennylane.operation import Operator

from qdiff._arrays import Array, Shape, is_traced
from qdiff._queuing import unrecorded
from qdiff.circuits._keys import Cache, NoKeyError, shape_key, value_key
from qdiff.circuits.autodiff import Framework, is_complex
from qdiff.circuits.circuit import Circuit, Instruction, renumbered
from qdiff.circuits.operators import (
    TakesGate,
    check_unitary,
    has_one_angle,
    snapshot,
    with_parameters,
)
from qdiff.circuits.symbols import Routing, Symbol
from qdiff.circuits.templates import Expansion, TracedGate, expand, is_template, row_shapes

# Parameters are laid side by side in this order, so that each group is stacked in one call.
_SCALARS, _BATCHES, _BLOCKS = 0, 1, 2
_GROUPS = (_SCALARS, _BATCHES, _BLOCKS)


class Binding(NamedTuple):
    circuit: Circuit
    angles: Annotated[Array, "rows columns"]  # in the caller's framework
    trainable: tuple[bool, ...]  # for each column
    is_batched: bool


class _Parameters(NamedTuple):
    """What an operator puts among the angles. A constant gate has no group."""

    group: int | None = None
    shapes: tuple[Shape, ...] = ()
    traced: tuple[bool, ...] = ()
    expansion: Expansion | None = None  # of a template


class _Structure(NamedTuple):
    circuit: Circuit
    routing: Routing  # from the parameters, side by side, to the columns
    trainable: tuple[bool, ...]


_structures: Cache[_Structure] = Cache(128)
_CONSTANT = _Parameters()
_ONE_ANGLE = {
    (group, traced): _Parameters(group, ((),), (traced,))
    for group in (_SCALARS, _BATCHES)
    for traced in (False, True)
}


def bind(
    ops: Sequence[Operator],
    labels: tuple[Hashable, ...],
    takes_gate: TakesGate,
    framework: Framework,
) -> Binding:
    """Split decomposed operators into a `Circuit` on the wires `labels`, and its angles."""
    groups: list[list[Array]] = [[] for _ in _GROUPS]
    batch_sizes: set[int] = set()
    layout = []
    for op in ops:
        if is_template(op):
            shapes = row_shapes(op)
            for value, shape in zip(op.data, shapes, strict=True):
                block = _real(value, op, framework)
                batch = block.shape[: block.ndim - len(shape)]
                batch_sizes.update(batch)
                groups[_BLOCKS].append(block.reshape(*(batch or [1]), math.prod(shape)))
            traced = tuple(map(is_traced, op.data))
            layout.append(_Parameters(_BLOCKS, shapes, traced, expand(op, takes_gate)))
        elif has_one_angle(op):
            angle = _real(op.data[0], op, framework)
            if angle.ndim > 1:
                raise ValueError(
                    f"{op.name} takes one angle or a batch of them, got shape {tuple(angle.shape)}."
                )
            group = _BATCHES if angle.ndim else _SCALARS
            batch_sizes.update(angle.shape)
            groups[group].append(angle)
            layout.append(_ONE_ANGLE[group, is_traced(op.data[0])])
        else:
            layout.append(_CONSTANT)
    if len(batch_sizes) > 1:
        raise ValueError(f"All batched angles must have one length, got {sorted(batch_sizes)}.")

    circuit, routing, trainable = _structure(ops, layout, labels)
    parameters = _side_by_side(groups, max(batch_sizes, default=1), framework)
    return Binding(circuit, routing.apply(parameters, framework), trainable, bool(batch_sizes))


def _real(angles: Array, op: Operator, framework: Framework) -> Array:
    if is_complex(angles):
        if not qml.math.allclose(qml.math.imag(angles), 0):
            raise ValueError(f"{op.name} is not unitary at a complex angle. Give it a real one.")
        angles = qml.math.real(angles)
    return framework.asarray(angles)


def _side_by_side(groups: list[list[Array]], n_rows: int, framework: Framework) -> Array:
    xp = framework.xp
    parts = [framework.stack(groups[_SCALARS]).reshape(1, -1)] if groups[_SCALARS] else []
    parts += [framework.stack(groups[_BATCHES])] if groups[_BATCHES] else []
    parts += groups[_BLOCKS]
    parts = [p if len(p) == n_rows else xp.broadcast_to(p, (n_rows, p.shape[1])) for p in parts]
    if not parts:
        return framework.asarray(np.zeros((n_rows, 0)))
    return parts[0] if len(parts) == 1 else xp.concatenate(parts, 1)


def _structure(
    ops: Sequence[Operator],
    layout: list[_Parameters],
    labels: tuple[Hashable, ...],
) -> _Structure:
    """The cached structure, or a new one if a user's gate leaves no way to recognise it."""
    try:
        keys = tuple(
            value_key(op) if parameters is _CONSTANT else shape_key(op)
            for op, parameters in zip(ops, layout, strict=True)
            if not parameters.expansion
        )
    except NoKeyError:
        return _new_structure(ops, layout, labels, is_kept=False)
    return _structures.get(
        (labels, keys, tuple(layout)),
        lambda: _new_structure(ops, layout, labels, is_kept=True),
    )


@unrecorded()
def _new_structure(
    ops: Sequence[Operator],
    layout: list[_Parameters],
    labels: tuple[Hashable, ...],
    is_kept: bool,
) -> _Structure:
    starts, is_trainable = _number_elements(layout)
    numbers = {label: wire for wire, label in enumerate(labels)}
    gates: list[Instruction] = []
    columns: list[Symbol] = []
    for op, parameters, start in zip(ops, layout, starts, strict=True):
        if parameters.expansion:
            parts = parameters.expansion.gates
        elif parameters is _CONSTANT:
            parts = [TracedGate(snapshot(op) if is_kept else op)]
        else:
            at_zero = with_parameters(op, [0.0])
            parts = [TracedGate(snapshot(at_zero) if is_kept else at_zero, Symbol(0))]
        for gate, angle in parts:
            column = None if angle is None else len(columns)
            gates.append(Instruction(renumbered(gate, numbers), column))
            if angle is None:
                check_unitary(gate)  # outside the light cone too, where only unitary gates may go
            else:
                columns.append(replace(angle, source=start + angle.source))
    return _Structure(
        Circuit(labels, tuple(gates)),
        Routing.of(columns, len(is_trainable)),
        tuple(is_trainable[column.source] for column in columns),
    )


def _number_elements(layout: list[_Parameters]) -> tuple[list[int], list[bool]]:
    """Where each operator's parameters start when laid side by side, and which elements train."""
    starts, is_trainable = [0] * len(layout), list[bool]()
    for group in _GROUPS:
        for index, parameters in enumerate(layout):
            if parameters.group == group:
                starts[index] = len(is_trainable)
                for shape, traced in zip(parameters.shapes, parameters.traced, strict=True):
                    is_trainable += [traced] * math.prod(shape)
    return starts, is_trainable
