"""The gates that words are carried through."""

from dataclasses import dataclass

from qdiff._arrays import Floats
from qdiff.engine.gates import Angle, Rotation, Word


@dataclass(frozen=True, eq=False)
class Transfer:
    """A channel on one or two wires that keeps the trace, by its Pauli transfer matrix.

    Rows and columns go I, X, Y, Z, with the first wire as the more significant.
    """

    wires: tuple[int, ...]
    matrix: Floats


@dataclass(frozen=True)
class Decay:
    """Pauli-Lindblad noise: words that anticommute with `word` shrink by ``exp(-2 rate)``."""

    word: Word
    rate: Angle


@dataclass(frozen=True)
class Depolarize:
    """Words that are not I on all of one or two `wires` shrink by ``exp(-rate)``."""

    wires: tuple[int, ...]
    rate: Angle


PauliGate = Rotation | Transfer | Decay | Depolarize
"""A `Rotation` has no controls here."""
