"""PennyLane's gates in terms of the engine's."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

import numpy as np
import pennylane as qml
from pennylane.operation import Operator
from pennylane.ops.op_math import Controlled

from qdiff import engine
from qdiff._queuing import unrecorded
from qdiff.circuits.autodiff import Framework
from qdiff.circuits.binding import bind
from qdiff.circuits.circuit import Circuit, Instruction
from qdiff.circuits.decomposition import can_bind, decompose
from qdiff.circuits.operators import PLAIN_GATES, generator_matrix, has_one_angle
from qdiff.engine import Angle, Flip, Matrix, Rotation, phase
from qdiff.engine.gates import Controls, is_unitary
from qdiff.engine.state import Program

#: Gates of one angle whose generator is a sum of commuting Pauli words.
_ROTATIONS = frozenset(
    {qml.RX, qml.RY, qml.RZ, qml.MultiRZ, qml.PauliRot, qml.GlobalPhase, qml.PhaseShift, qml.U1}
    | {
        qml.IsingXX,
        qml.IsingYY,
        qml.IsingZZ,
        qml.IsingXY,
        qml.SingleExcitation,
        qml.DoubleExcitation,
    }
)
_ABOUT_ONE_AXIS = frozenset(
    {qml.RX, qml.RY, qml.RZ, qml.MultiRZ, qml.IsingXX, qml.IsingYY, qml.IsingZZ}
)
_IDLE = frozenset({qml.Identity, qml.Barrier, qml.WireCut, qml.Snapshot})
_FIXED = frozenset(
    {
        qml.X,
        qml.Y,
        qml.Z,
        qml.H,
        qml.S,
        qml.T,
        qml.SX,
        qml.SWAP,
        qml.FlipSign,
        qml.DiagonalQubitUnitary,
    }
)
_NATIVE = PLAIN_GATES | _ROTATIONS | _FIXED | _IDLE | {qml.SelectPauliRot}
_GROVER = (qml.AmplitudeAmplification, qml.Reflection)
_WIDEST_MATRIX = 10  # it must fit one tile, on a GPU too


def is_native(op: Operator) -> bool:
    """Whether `lower` takes `op`."""
    kind = type(op)
    if kind in _NATIVE:
        return True
    if isinstance(op, Controlled) and (type(op.base) in _ROTATIONS or type(op.base) in _FIXED):
        return True
    if is_word_evolution(op):
        return True
    if isinstance(op, qml.ops.Pow) or (isinstance(op, Controlled) and has_one_angle(op)):
        return False
    core = op.base if isinstance(op, Controlled) and isinstance(op.base, qml.QubitUnitary) else op
    if not isinstance(core, qml.QubitUnitary | qml.ops.Exp) and op.has_decomposition:
        return False
    return op.has_matrix and len(op.wires) <= _WIDEST_MATRIX


def is_word_evolution(op: Operator) -> bool:
    return isinstance(op, qml.ops.Evolution) and len(op.base.pauli_rep or ()) == 1


def is_whole_reflection(op: Operator, wires: set[object]) -> bool:
    """Whether `op` is Grover rounds that the engine applies at once, in a circuit on `wires`."""
    if not isinstance(op, _GROVER) or set(op.hyperparameters["reflection_wires"]) != wires:
        return False
    if isinstance(op, qml.Reflection):
        is_batched = qml.math.ndim(op.data[0]) or op.hyperparameters["base"].batch_size
        return len(op.data) > 1 and not is_batched
    if op.hyperparameters["U"].batch_size:
        return False
    return (
        isinstance(op.hyperparameters["O"], qml.FlipSign) and not op.hyperparameters["fixed_point"]
    )


def lower(
    gate: Instruction, wires: Mapping[int, int], controls: Controls = ()
) -> Iterator[engine.Gate]:
    """The engine's gates for one of a circuit's, its wires renumbered by `wires`."""
    op, column = gate
    targets = tuple(wires[wire] for wire in op.wires if wire in wires)
    if type(op) in _IDLE:
        return
    if isinstance(op, _GROVER):
        yield _amplify(op, wires)
    elif isinstance(op, Controlled) and _takes_controls(op.base):
        more = zip(
            (wires[wire] for wire in op.control_wires), map(int, op.control_values), strict=True
        )
        yield from lower(Instruction(op.base, column), wires, controls + tuple(more))
    elif type(op) in _ROTATIONS or is_word_evolution(op):
        angle = Angle(float(op.data[0])) if column is None else Angle(column=column)
        yield from _rotations(op, angle, wires, controls)
    elif column is not None:
        yield from _in_eigenbasis(op, Angle(column=column), targets)
    elif isinstance(op, qml.FlipSign):
        yield phase(Angle(np.pi), controls + _marked(op, wires))
    elif isinstance(op, qml.SWAP):
        first, second = targets
        for control, target in ((first, second), (second, first), (first, second)):
            yield Flip(target, (*controls, (control, 1)))
    elif isinstance(op, qml.X) and controls:
        yield Flip(targets[0], controls)
    elif isinstance(op, qml.DiagonalQubitUnitary) or (
        controls and isinstance(op, qml.Z | qml.S | qml.T)
    ):
        for bits, entry in zip(np.ndindex((2,) * len(targets)), op.eigvals(), strict=True):
            if entry != 1:
                yield phase(
                    Angle(float(np.angle(entry))), (*controls, *zip(targets, bits, strict=True))
                )
    else:
        yield Matrix(targets, np.asarray(op.matrix(), complex), controls)


def _takes_controls(op: Operator) -> bool:
    if type(op) in _ROTATIONS or type(op) in _FIXED:
        return True
    return len(op.wires) == 1 and is_unitary(np.asarray(op.matrix()))


def _rotations(
    op: Operator, angle: Angle, wires: Mapping[int, int], controls: Controls
) -> Iterator[Rotation]:
    if isinstance(op, qml.GlobalPhase):
        yield phase(angle.times(-1.0), controls)
    elif isinstance(op, qml.PhaseShift | qml.U1):
        yield phase(angle, (*controls, (wires[op.wires[0]], 1)))
    elif type(op) in _ABOUT_ONE_AXIS:  # a generator takes PennyLane long to build
        yield Rotation(tuple((wires[wire], op.name[-1]) for wire in op.wires), angle, controls)
    else:
        for word, weight in op.generator().pauli_rep.items():
            letters = tuple((wires[wire], axis) for wire, axis in word.items())
            yield Rotation(letters, angle.times(-2 * complex(weight).real), controls)


def _in_eigenbasis(op: Operator, angle: Angle, targets: tuple[int, ...]) -> Iterator[engine.Gate]:
    """A gate known only by its generator, as phases between two changes of basis."""
    values, vectors = np.linalg.eigh(generator_matrix(op))
    yield Matrix(targets, vectors.conj().T)
    for bits, value in zip(np.ndindex((2,) * len(targets)), values, strict=True):
        yield phase(angle.times(value), tuple(zip(targets, bits, strict=True)))
    yield Matrix(targets, vectors)


def _marked(flip: qml.FlipSign, wires: Mapping[int, int]) -> Controls:
    bits = flip.hyperparameters["arr_bin"]
    return tuple((wires[wire], int(bit)) for wire, bit in zip(flip.wires, bits, strict=True))


def _amplify(op: Operator, wires: Mapping[int, int]) -> engine.Amplify:
    settings = op.hyperparameters
    is_reflection = isinstance(op, qml.Reflection)
    ops = decompose(
        [settings["base" if is_reflection else "U"]],
        lambda part: can_bind(part, is_native),
        "qdiff.batch",
    )
    circuit, angles, _, _ = bind(
        ops, tuple(sorted(wires, key=wires.__getitem__)), is_native, Framework()
    )
    if len(angles) != 1:  # a batch that U does not declare
        raise ValueError(f"The U of {op.name} must prepare one state, not a batch of them.")
    preparation, angles = whole_program(circuit), np.asarray(angles)
    if is_reflection:
        return engine.Amplify(preparation, angles, None, 1, float(op.data[0]))
    return engine.Amplify(preparation, angles, _marked(settings["O"], wires), settings["iters"])


@unrecorded()
def program_of(gates: Iterable[Instruction], wires: Mapping[int, int]) -> Program:
    return Program(len(wires), (part for gate in gates for part in lower(gate, wires)))


@lru_cache(maxsize=64)
def whole_program(circuit: Circuit) -> Program:
    return program_of(circuit.gates, {wire: wire for wire in range(circuit.n_wires)})
