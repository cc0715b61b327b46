"""The state engine's gates as those of Pauli propagation.

All become Pauli rotations, but a matrix on two wires. H, S and CZ become constant quarter turns,
which that engine knows for Clifford gates.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache

import numpy as np
from scipy.linalg import schur

from qdiff import engine
from qdiff._paulis import sandwich
from qdiff.engine import Angle, Flip, Matrix, Rotation
from qdiff.engine.gates import Controls, Word
from qdiff.engine.pauli import Transfer

_MOST_CONTROLS = 6  # each doubles the number of rotations
_ROUNDING = 1e-15


def has_pauli_gates(gate: engine.Gate) -> bool:
    if isinstance(gate, Matrix) and len(gate.wires) > 1:
        return len(gate.wires) == 2 and not gate.controls
    return isinstance(gate, Rotation | Flip | Matrix) and len(gate.controls) <= _MOST_CONTROLS


def pauli_gates(gates: Iterable[engine.Gate]) -> Iterator[Rotation | Transfer]:
    """Gates with the same effect on every word. Each of `gates` must pass `has_pauli_gates`."""
    for gate in gates:
        if isinstance(gate, Rotation):
            yield from _controlled(gate.word, gate.angle, gate.controls)
        elif isinstance(gate, Flip):  # X = i RX(π)
            yield from _controlled(((gate.wire, "X"),), Angle(np.pi), gate.controls)
            yield from _controlled((), Angle(-np.pi), gate.controls)
        elif not (isinstance(gate, Matrix) and has_pauli_gates(gate)):
            raise TypeError(f"Pauli propagation cannot take this {type(gate).__name__} gate.")
        elif len(gate.wires) == 2:
            yield Transfer(gate.wires, sandwich(gate.matrix, gate.matrix))
        elif not gate.controls:
            yield from _one_wire(gate.matrix, gate.wires[0])
        else:
            yield from _controlled_matrix(gate)


def _controlled(word: Word, angle: Angle, controls: Controls) -> Iterator[Rotation]:
    """A control is the projector (I ± Z) / 2, so the generator is a sum of commuting words."""
    if not controls:
        if word:
            yield Rotation(word, angle)
        return
    (wire, bit), others = controls[0], controls[1:]
    yield from _controlled(word, angle.times(0.5), others)
    yield from _controlled((*word, (wire, "Z")), angle.times(-0.5 if bit else 0.5), others)


def _controlled_matrix(gate: Matrix) -> Iterator[Rotation]:
    """Phases on the eigenvectors, between two changes of basis that need no controls."""
    diagonal, vectors = schur(gate.matrix, "complex")
    (wire,), (first, second) = gate.wires, np.angle(diagonal.diagonal())
    yield from _one_wire(vectors.conj().T, wire)
    yield from _controlled(((wire, "Z"),), Angle(second - first), gate.controls)
    yield from _controlled((), Angle(-first - second), gate.controls)
    yield from _one_wire(vectors, wire)


def _one_wire(matrix: np.ndarray, wire: int) -> Iterator[Rotation]:
    for axis, angle in _euler_angles(np.asarray(matrix, complex).tobytes()):
        yield Rotation(((wire, axis),), Angle(angle))


@lru_cache(maxsize=1024)
def _euler_angles(entries: bytes) -> list[tuple[str, float]]:
    """The turns about Z, Y and Z that are not zero."""
    matrix = np.frombuffer(entries, complex).reshape(2, 2)
    upper, lower = matrix[:, 0] / np.sqrt(np.linalg.det(matrix))
    tilt = 2 * np.arctan2(abs(lower), abs(upper))
    half_sum, half_difference = -np.angle(upper), np.angle(lower)
    # At the poles only one of the two is defined, and the other is chosen to save a rotation.
    if abs(lower) < _ROUNDING:
        half_difference = half_sum
    elif abs(upper) < _ROUNDING:
        half_sum = half_difference
    angles = half_sum - half_difference, tilt, half_sum + half_difference
    return [(axis, float(a)) for axis, a in zip("ZYZ", angles, strict=True) if abs(a) > _ROUNDING]
