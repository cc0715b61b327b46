"""Jump operators, as users give them."""

from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from qdiff._arrays import to_numpy

if TYPE_CHECKING:
    from pennylane.operation import Operator


class Jump(NamedTuple):
    """A jump operator L, with the square root of its rate included.

    Examples
    --------
    >>> from qdiff import Noise
    >>> Noise(damping=0.25).jump_operators(1)[0].matrix.real.tolist()
    [[0.0, 0.5], [0.0, 0.0]]
    """

    matrix: np.ndarray
    wires: tuple[int, ...]


def as_jump(jump: "Operator") -> Jump:
    """A copy of an operator, or of a pair of a matrix and its wires."""
    if hasattr(jump, "has_matrix"):
        jump = (jump.matrix(), jump.wires)
    if not isinstance(jump, Sequence) or len(jump) != 2:
        raise TypeError(f"A jump must be a PennyLane operator or (matrix, wires); got {jump!r}.")
    matrix = to_numpy(jump[0]).astype(complex)
    wires = (jump[1],) if isinstance(jump[1], Integral) else tuple(jump[1])
    counted = all(isinstance(wire, Integral) and int(wire) >= 0 for wire in wires)
    if not (wires and counted and len(set(wires)) == len(wires)):
        raise ValueError(f"A jump's wires must be distinct integers from 0; got {list(wires)}.")
    if matrix.shape != (2 ** len(wires),) * 2 or not np.isfinite(matrix).all():
        raise ValueError(
            f"A jump on {len(wires)} wires needs a finite matrix of shape "
            f"{(2 ** len(wires),) * 2}; got shape {matrix.shape}."
        )
    matrix.flags.writeable = False
    return Jump(matrix, tuple(int(wire) for wire in wires))
