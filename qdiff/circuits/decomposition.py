"""Any operators as gates that a device takes.

Most decompositions are PennyLane's. Ours stand in where it has none, where its choice of gates
depends on a parameter's value, which loses gradients, and where it fails on a batch.
"""

from collections.abc import Hashable, Iterator, Sequence

import pennylane as qml
from pennylane.exceptions import DecompositionUndefinedError, DeviceError
from pennylane.operation import Operator
from pennylane.ops.op_math import Adjoint, Controlled, Exp, Pow

from qdiff._arrays import is_tensor, is_traced
from qdiff._queuing import unrecorded
from qdiff.circuits import _synthesis
from qdiff.circuits.operators import (
    ANY_CONTROLLED,
    PLAIN_GATES,
    TakesGate,
    check_unitary,
    has_one_angle,
    innermost,
    is_batched,
    is_trainable,
    is_users,
    matrix_overrides,
    varies,
    with_parameters,
)
from qdiff.circuits.templates import ROW_NDIMS, expand, is_template, row_shapes

_MATRICES = (qml.QubitUnitary, qml.DiagonalQubitUnitary)
_STATES = (qml.StatePrep, qml.MottonenStatePreparation, qml.MultiplexerStatePreparation)
_ROTATIONS = (qml.RX, qml.RY, qml.RZ, qml.PhaseShift, qml.GlobalPhase)
_OF_ANGLES = PLAIN_GATES.union(ROW_NDIMS)


def can_bind(op: Operator, takes_gate: TakesGate) -> bool:
    """Whether `op` is a traced template, a gate of one angle, or a constant gate."""
    if type(op) in PLAIN_GATES:
        return takes_gate(op)
    if is_template(op):
        return expand(op, takes_gate) is not None
    if type(op) is qml.Identity and len(op.wires) > 1:  # it would join their light cones
        return False
    return (has_one_angle(op) or not varies(op)) and takes_gate(op)


@unrecorded()
def decompose(ops: Sequence[Operator], accepts: TakesGate, name: str) -> list[Operator]:
    """`ops` as operators that the device called `name` accepts, or that `needs_rows` picks."""
    used: set[Hashable] = set()

    def leaves(op: Operator) -> Iterator[Operator]:
        if accepts(op) or needs_rows(op):
            used.update(op.wires)
            yield op
            return
        try:
            parts = _parts(op, acts_on_zeros=used.isdisjoint(op.wires))
        except DecompositionUndefinedError:
            raise DeviceError(
                f"Operator {op} is not supported with {name}. A gate needs a decomposition or a "
                "matrix. A channel needs qdiff.trajectory or qdiff.pauli, constant parameters and "
                "at most 2 wires."
            ) from None
        for part in parts:
            yield from leaves(part)

    try:
        return [leaf for op in ops for leaf in leaves(op)]
    except RecursionError:
        raise DeviceError(f"A decomposition never reaches gates that {name} takes.") from None


def reads_values(ops: Sequence[Operator], takes_gate: TakesGate) -> bool:
    """Whether `decompose` would choose gates by the value of a trainable matrix or state.

    Such gates give only a first derivative, and `jax.jit` has no value to choose them by.
    """

    def is_leaf(op: Operator) -> bool:
        return not is_trainable(op) or _is_by_value(op) or can_bind(op, takes_gate)

    gates = [op.base if isinstance(op, qml.ops.Conditional) else op for op in ops]
    others = [op for op in gates if type(op) not in _OF_ANGLES and is_trainable(op)]
    leaves = decompose(others, is_leaf, "qdiff's devices") if others else ()
    return any(is_trainable(op) and _is_by_value(op) for op in leaves)


def _is_by_value(op: Operator) -> bool:
    if isinstance(op, Adjoint | Controlled):
        return _is_by_value(op.base)
    if has_one_angle(op) or is_template(op):
        return False
    if isinstance(op, Exp):
        return _synthesis.from_exponential(op) is None
    if isinstance(op, Pow):
        is_root = not isinstance(op.z, int) and varies(op.base) and not has_one_angle(op.base)
        return is_root or (is_trainable(op.base) and _is_by_value(op.base))
    has_own_matrix = matrix_overrides(op, "decomposition", "compute_decomposition")
    is_array = isinstance(op, (*_MATRICES, *_STATES, qml.SpecialUnitary))
    return is_array or has_own_matrix or not op.has_decomposition


def needs_rows(op: Operator) -> bool:
    """Whether `op` holds a batch of states or matrices, which decompose only one at a time."""
    if type(op) in PLAIN_GATES:
        return False
    if isinstance(op, Adjoint | Controlled):
        return needs_rows(op.base)
    return isinstance(op, _MATRICES + _STATES) and is_batched(op)


def select_row(op: Operator, row: int) -> Operator:
    """An operator that `decompose` gave, at one row of its batch."""
    if is_template(op):
        ndims = list(map(len, row_shapes(op)))
    elif is_batched(op):
        ndims = [qml.math.ndim(op.data[0]) - 1]
    else:
        return op
    pairs = zip(op.data, ndims, strict=True)
    return with_parameters(op, [v[row] if qml.math.ndim(v) > ndim else v for v, ndim in pairs])


def normalised(prep: qml.StatePrep) -> qml.StatePrep:
    """PennyLane skips the division at a norm of 1, and so loses its term of the gradient."""
    settings, state = prep.hyperparameters, prep.data[0]
    if not is_trainable(prep) or not (settings["normalize"] or settings["pad_with"] is not None):
        return prep
    norm = qml.math.sqrt(qml.math.sum(qml.math.real(state * qml.math.conj(state)), axis=-1))
    return qml.StatePrep(state / qml.math.expand_dims(norm, -1), prep.wires)


def _parts(op: Operator, acts_on_zeros: bool = False) -> Sequence[Operator]:
    """One step of decomposition."""
    if type(op) is qml.Identity and len(op.wires) > 1:
        return [qml.Identity(wire) for wire in op.wires]
    if isinstance(op, Exp):
        return _synthesis.from_exponential(op) or _without_decomposition(op)
    if isinstance(op, Pow):
        return _power(op)
    if isinstance(op, Adjoint):
        return _adjoint(op)
    if type(op) in ANY_CONTROLLED and op.data:
        return _controlled(op)
    if isinstance(op, qml.SpecialUnitary):
        return _synthesis.from_matrix(op)
    if is_trainable(op) and (parts := _trainable(op, acts_on_zeros)) is not None:
        return parts
    if isinstance(op, qml.QubitUnitary):
        check_unitary(op)
    is_trusted = not matrix_overrides(op, "decomposition", "compute_decomposition")
    return op.decomposition() if is_trusted and op.has_decomposition else _without_decomposition(op)


def _trainable(op: Operator, acts_on_zeros: bool) -> Sequence[Operator] | None:
    if isinstance(op, qml.QubitUnitary):
        return _synthesis.from_matrix(op)
    if isinstance(op, qml.BasisRotation):
        raise ValueError(
            "PennyLane's decomposition of BasisRotation loses the gradient in its matrix. Train "
            "the angles of SingleExcitation and PhaseShift gates, or detach the matrix."
        )
    if isinstance(op, qml.BlockEncode) and is_tensor(op.data[0]):
        raise ValueError(
            "Under torch, PennyLane's BlockEncode loses the gradient in its matrix. Train a "
            "QubitUnitary that holds the block, or detach the matrix."
        )
    if isinstance(op, qml.FABLE) and not op.hyperparameters["tol"]:
        return op.compute_decomposition(*op.data, op.wires, tol=-1)  # which keeps angles of zero
    if isinstance(op, qml.StatePrep):
        return [qml.MottonenStatePreparation(normalised(op).data[0], op.wires)]
    if isinstance(op, _STATES):
        return _synthesis.from_state(op, acts_on_zeros)
    return None


def _without_decomposition(op: Operator) -> Sequence[Operator]:
    """Gates for an operator that is known only by its generator or its matrix."""
    if has_one_angle(op):
        if is_users(type(op)) and not is_users(type(generator := op.generator())):
            return [qml.evolve(generator, -op.data[0])]
        return _synthesis.from_generator(op)
    if not op.has_matrix or type(op) is qml.QubitUnitary:
        raise DecompositionUndefinedError
    return _synthesis.from_matrix(op)


def _adjoint(op: Adjoint) -> Sequence[Operator]:
    base = op.base
    if base.has_adjoint and not is_users(type(innermost(base))):
        return [base.adjoint()]
    if has_one_angle(base):
        return [with_parameters(base, [-base.data[0]])]
    return [Adjoint(part) for part in reversed(_parts(base))]


def _power(op: Pow) -> Sequence[Operator]:
    base, is_whole = op.base, isinstance(op.z, int)
    # As on `default.qubit`, a root goes by the angle if it trains, and else is the principal one.
    if has_one_angle(base) and (is_whole or is_trainable(base) or is_traced(op.z)):
        return [with_parameters(base, [base.data[0] * op.z])]
    if is_traced(op.z) and not varies(base):
        return _synthesis.from_power(op)
    if is_whole and type(base) in ANY_CONTROLLED:  # PennyLane can forget its control values
        return [qml.ctrl(Pow(base.base, op.z), base.control_wires, base.control_values)]
    is_plain = not base.data or (is_whole and type(base) in _MATRICES and not varies(base))
    if is_plain and not is_users(type(base)) and op.has_decomposition:
        return op.decomposition()
    if is_whole:
        return [base if op.z > 0 else Adjoint(base)] * abs(op.z)
    return _without_decomposition(op)


def _controlled(op: Controlled) -> Sequence[Operator]:
    base, controls = op.base, op.control_wires
    if type(base) is qml.QubitUnitary and not is_trainable(base) and op.has_decomposition:
        check_unitary(base)
        return op.decomposition()
    if type(base) not in _ROTATIONS:
        return [qml.ctrl(part, controls, op.control_values) for part in _parts(base)]
    flips = [qml.X(wire) for wire, bit in zip(controls, op.control_values, strict=True) if not bit]
    return [*flips, *_synthesis.controlled_rotation(base, controls), *flips]
