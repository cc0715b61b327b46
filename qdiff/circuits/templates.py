"""Templates whose decomposition is traced once, so that calling them costs no Python per gate."""

import copy
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pennylane as qml
from pennylane.operation import Operation, Operator
from pennylane.ops.op_math import Adjoint

from qdiff._arrays import Floats, Shape
from qdiff._queuing import unrecorded
from qdiff.circuits._code_keys import code_key
from qdiff.circuits._keys import Cache, NoKeyError, freeze, shape_key, value_key
from qdiff.circuits.operators import PLAIN_GATES, TakesGate, has_one_angle, is_users, snapshot
from qdiff.circuits.symbols import Symbol, as_arrays, make_symbols


class AngleTemplate(Operation):
    """An operation that only routes the elements of its parameters into gates.

    Subclass it as any PennyLane template, with a static ``compute_decomposition`` and
    ``ndim_params``. Parameters may have a leading batch axis. qdiff's devices decompose it once
    for each shape if each angle is constant or ``a * element + b``, no gate depends on a value,
    and the code reads nothing that can change unseen, such as a global list or array. Otherwise
    they decompose it at each call, as other devices do.

    Examples
    --------
    >>> class Turns(AngleTemplate):
    ...     ndim_params = (1,)
    ...
    ...     @staticmethod
    ...     def compute_decomposition(angles, wires):
    ...         return [qml.RY(2 * angles[..., k], wire) for k, wire in enumerate(wires)]
    >>> @qml.qnode(qml.device("qdiff.batch"))
    ... def circuit(angles):
    ...     Turns(angles, wires=[0, 1])
    ...     return qml.expval(qml.Z(1))
    >>> circuit(np.array([[0.0, 0.0], [0.0, np.pi / 2]]))
    array([ 1., -1.])
    """

    grad_method = None


# PennyLane's own, and how many axes one row of each parameter has, which some do not declare.
ROW_NDIMS: dict[type, tuple[int, ...]] = {
    qml.AngleEmbedding: (1,),
    qml.BasicEntanglerLayers: (2,),
    qml.QAOAEmbedding: (1, 2),
    qml.Rot: (0, 0, 0),
    qml.SelectPauliRot: (1,),
    qml.SimplifiedTwoDesign: (1, 3),
    qml.StronglyEntanglingLayers: (3,),
    qml.U2: (0, 0),
    qml.U3: (0, 0, 0),
}


class TracedGate(NamedTuple):
    """A gate, and its angle in terms of the template's flattened parameters, if it varies."""

    op: Operator
    angle: Symbol | None = None


@dataclass(frozen=True, eq=False)
class Expansion:
    """A traced template. Equal templates share one, so it can key a cache."""

    gates: list[TracedGate]


_expansions: Cache[Expansion | None] = Cache(1024)


def is_template(op: Operator) -> bool:
    if type(op) in PLAIN_GATES:
        return False
    if type(op) in ROW_NDIMS or isinstance(op, AngleTemplate):
        return True
    if not isinstance(op, Adjoint):
        return False
    return is_template(op.base) or type(op.base) in (qml.RX, qml.RY, qml.RZ)


def row_shapes(op: Operator) -> tuple[Shape, ...]:
    """The shape of each parameter, without any batch axis."""
    if isinstance(op, Adjoint):
        return row_shapes(op.base)
    ndims = ROW_NDIMS.get(type(op)) or op.ndim_params
    return tuple(
        tuple(value.shape[-ndim:]) if ndim else ()
        for value, ndim in zip(op.data, ndims, strict=True)
    )


def expand(op: Operator, takes_gate: TakesGate) -> Expansion | None:
    """The template as gates that the device takes, or None if no trace would hold for all calls."""
    shapes = row_shapes(op)
    try:
        key = takes_gate, _template_key(op), shapes
    except NoKeyError:
        return None
    return _expansions.get(key, lambda: _expand(op, shapes, takes_gate))


def _template_key(op: Operator) -> Hashable:
    if isinstance(op, Adjoint):
        return Adjoint, _template_key(op.base)
    if not is_users(type(op)):
        return shape_key(op)
    if op.has_matrix or type(op).decomposition is not Operator.decomposition:
        raise NoKeyError
    return code_key(op.compute_decomposition), op.wires.labels, freeze(op.hyperparameters)


def _generic_point(size: int) -> Floats:
    """Mitigators in files of format 1 know their circuits by the gates at this very point."""
    return np.random.default_rng(0).choice(2**32, (2, size), replace=False)[0] / 2**32 + 0.25


@unrecorded()
def _expand(op: Operator, shapes: Sequence[Shape], takes_gate: TakesGate) -> Expansion | None:
    """Symbols give the angles, and numbers give gates that a device can work with."""
    numbers = as_arrays(_generic_point(sum(map(math.prod, shapes))), shapes)

    def gates_at(values: Sequence[np.ndarray]) -> Iterator[Operator]:
        template = copy.copy(op)
        template.data = tuple(values)
        return _leaves(template, takes_gate)

    try:
        pairs = zip(gates_at(numbers), gates_at(make_symbols(*shapes)), strict=True)
        return Expansion([_traced_gate(gate, symbolic) for gate, symbolic in pairs])
    except Exception:  # whatever symbols cannot do; a real fault recurs in the plain decomposition
        return None


def _traced_gate(gate: Operator, symbolic: Operator) -> TracedGate:
    if has_one_angle(gate) and isinstance(angle := np.asarray(symbolic.data[0])[()], Symbol):
        is_same = shape_key(gate) == shape_key(symbolic)
    else:
        angle, is_same = None, value_key(gate) == value_key(symbolic) and not gate.batch_size
    if not is_same:
        raise NoKeyError
    return TracedGate(snapshot(gate), angle)


def _leaves(op: Operator, takes_gate: TakesGate) -> Iterator[Operator]:
    if not is_template(op) and takes_gate(op):
        yield op
        return
    is_taken_whole = type(op) is qml.SelectPauliRot and takes_gate(op)
    for part in _controlled_rotations(op) if is_taken_whole else op.decomposition():
        yield from _leaves(part, takes_gate)


def _controlled_rotations(op: qml.SelectPauliRot) -> list[Operator]:
    """A uniformly controlled rotation as one rotation for each setting of its controls."""
    *controls, target = op.wires
    rotation = getattr(qml, "R" + op.hyperparameters["rot_axis"])
    if not controls:
        return [rotation(op.data[0][0], target)]
    return [
        qml.ops.ControlledOp(rotation(angle, target), controls, control_values=bits)
        for angle, bits in zip(op.data[0], np.ndindex((2,) * len(controls)), strict=True)
    ]
