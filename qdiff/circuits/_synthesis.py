"""Gates for matrices, exponentials and states, whose gradients hold at every value.

PennyLane's decompositions of these are charts with singular points, such as the identity matrix,
a coefficient of zero or an amplitude of zero. Training often starts at just such a point.
"""

from functools import reduce
from itertools import combinations, product

import numpy as np
import pennylane as qml
from pennylane.operation import Operator
from pennylane.ops.op_math import Evolution, Exp, Pow
from pennylane.wires import Wires
from scipy.linalg import schur

from qdiff._arrays import Array, is_traced, to_numpy
from qdiff._paulis import PAULIS
from qdiff.circuits.operators import generator_matrix, has_one_angle, is_batched, varies
from qdiff.circuits.tracer import UntraceableError, holds_traced

_NAMED_ROTATIONS = {
    "X": qml.RX,
    "Y": qml.RY,
    "Z": qml.RZ,
    "XX": qml.IsingXX,
    "YY": qml.IsingYY,
    "ZZ": qml.IsingZZ,
}
_MOST_TRAINABLE_WIRES = 6  # a matrix takes a rotation for each Pauli word
_SMALL_AMPLITUDE = 1e-3  # below this, a gradient magnifies shot noise
_SINGULAR_AMPLITUDE = 1e-6  # below this, it overflows


def from_matrix(op: Operator) -> list[Operator]:
    """The matrix U as the constant U₀ after rotations by zero, which carry its gradient.

    To first order U₀†U = 1 − (i/2) Σ θₚ P over the Pauli words P, for any change that keeps U
    unitary.
    """
    matrix = op.matrix()
    if is_batched(op):  # some drop the axis of a batch of one
        return [qml.QubitUnitary(matrix.reshape(op.batch_size, *matrix.shape[-2:]), op.wires)]
    if not is_traced(matrix):
        return [qml.QubitUnitary(matrix, op.wires)]
    if len(op.wires) > _MOST_TRAINABLE_WIRES:
        raise ValueError(
            f"{op.name} is a trainable matrix on {len(op.wires)} wires, and the limit is "
            f"{_MOST_TRAINABLE_WIRES}. Write it as rotations, or use default.qubit."
        )
    if holds_traced(matrix):  # stand-ins are real, and NumPy 2.5 crashes on their failed products
        raise UntraceableError(f"an argument enters the matrix of {op.name}")
    matrix = qml.math.cast(matrix, "complex128")
    constant = _value(matrix)
    change = qml.math.convert_like(constant.conj().T, matrix) @ (matrix - qml.math.detach(matrix))
    angles = -2 * qml.math.imag(_pauli_coefficients(change))
    words = product("IXYZ", repeat=len(op.wires))
    rotations = [_rotation(a, word, op.wires) for a, word in zip(angles, words, strict=True)]
    return [*rotations, qml.QubitUnitary(constant, op.wires)]


def controlled_rotation(op: Operator, controls: Wires) -> list[Operator]:
    """RX, RY, RZ, a phase shift or a global phase, where all `controls` are 1."""
    angle = op.data[0]
    if isinstance(op, qml.GlobalPhase):
        phase = qml.PhaseShift(-angle, controls[-1])
        return [qml.ctrl(phase, controls[:-1]) if controls[:-1] else phase]
    if len(controls) == 1:
        return [qml.ctrl(op, controls)]
    if isinstance(op, qml.PhaseShift):
        parts = [qml.RZ(angle, op.wires), qml.GlobalPhase(-angle / 2)]
        return [qml.ctrl(part, controls) for part in parts]
    flip = qml.ctrl((qml.Z if isinstance(op, qml.RX) else qml.X)(op.wires), controls)
    return [type(op)(angle / 2, op.wires), flip, type(op)(-angle / 2, op.wires), flip]


def from_generator(op: Operator) -> list[Operator]:
    """A gate of one angle, as Z rotations in its generator's eigenbasis."""
    values, vectors = np.linalg.eigh(generator_matrix(op))
    weights = _pauli_coefficients(np.diag(values)).real
    words = product("IXYZ", repeat=len(op.wires))
    rotations = [
        _rotation(-2 * weight * op.data[0], word, op.wires)
        for weight, word in zip(weights, words, strict=True)
        if abs(weight) > 1e-14 * abs(values).max()
    ]
    return [
        qml.QubitUnitary(vectors.conj().T, op.wires),
        *rotations,
        qml.QubitUnitary(vectors, op.wires),
    ]


def from_exponential(op: Exp) -> list[Operator] | None:
    """Rotations for a sum of commuting words, or an evolution under a constant Hamiltonian."""
    sentence = op.base.pauli_rep
    if sentence and all(a.commutes_with(b) for a, b in combinations(sentence, 2)):
        return [
            _rotation(2j * op.coeff * weight, tuple(word.values()), Wires(list(word)))
            for word, weight in sentence.items()
        ]
    if not has_one_angle(op) and not varies(op.base) and op.base.is_verified_hermitian:
        return [Evolution(op.base, 1j * op.coeff)]
    return None


def from_power(op: Pow) -> list[Operator]:
    """A trainable power of a constant gate, as an evolution under its principal logarithm."""
    diagonal, vectors = schur(to_numpy(op.base.matrix()), output="complex")
    phases = np.angle(np.diag(diagonal) * np.exp(-1e-12j)) + 1e-12  # so that -1 has the phase π
    return [Evolution(qml.Hermitian(-vectors * phases @ vectors.conj().T, op.wires), op.z)]


def from_state(op: Operator, acts_on_zeros: bool) -> list[Operator] | None:
    """A trainable state with small amplitudes, prepared in a rotated basis where it has none."""
    state, n_wires = op.data[0], len(op.wires)
    smallest = abs(_value(state)).min()
    if smallest < _SINGULAR_AMPLITUDE and not acts_on_zeros:
        raise ValueError(
            "A state preparation has no gradient at an amplitude of zero when it is inverted, "
            "controlled, or applied after other gates. Pad with a small constant, not with 0."
        )
    if not acts_on_zeros:
        return None
    if smallest > _SMALL_AMPLITUDE / 2 ** (n_wires / 2):
        return qml.MottonenStatePreparation.compute_decomposition(state, op.wires)

    def unturned(angles: np.ndarray) -> Array:
        matrix = reduce(np.kron, [qml.RY.compute_matrix(-angle).real for angle in angles])
        return qml.math.cast_like(qml.math.convert_like(matrix, state), state) @ state

    candidates = np.random.default_rng(0).uniform(1, 2, (4, n_wires))
    best = max(candidates, key=lambda angles: abs(_value(unturned(angles))).min())
    turns = [qml.RY(angle, wire) for angle, wire in zip(best, op.wires, strict=True)]
    return [*qml.MottonenStatePreparation.compute_decomposition(unturned(best), op.wires), *turns]


def _value(array: Array) -> np.ndarray:
    return np.array(qml.math.unwrap([array])[0])


def _pauli_coefficients(matrix: Array) -> Array:
    """tr(P M) / 2ⁿ for each word P, in alphabetical order."""
    n_wires = len(matrix).bit_length() - 1
    paulis = qml.math.convert_like(PAULIS / 2, matrix)
    tensor = matrix.reshape((2,) * (2 * n_wires))
    for left in range(n_wires, 0, -1):
        tensor = qml.math.tensordot(tensor, paulis, axes=[[0, left], [2, 1]])
    return tensor.reshape(-1)


def _rotation(angle: Array, letters: tuple[str, ...], wires: Wires) -> Operator:
    """``exp(-i angle P / 2)``, on only those wires where P acts."""
    acting = {wire: letter for wire, letter in zip(wires, letters, strict=True) if letter != "I"}
    if not acting:
        return qml.GlobalPhase(angle / 2)
    word = "".join(acting.values())
    if word in _NAMED_ROTATIONS:  # which processors have, and calibrations know
        return _NAMED_ROTATIONS[word](angle, list(acting))
    if set(word) == {"Z"}:
        return qml.MultiRZ(angle, list(acting))
    return qml.PauliRot(angle, word, list(acting))
