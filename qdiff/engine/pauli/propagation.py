"""The expectations of Pauli words at rows of angles: exact, or with a cutoff."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qdiff._arrays import Floats, Integers
from qdiff.engine.gates import Word
from qdiff.engine.pauli._constants import constants
from qdiff.engine.pauli._exact import Recorder
from qdiff.engine.pauli._gates import PauliGate
from qdiff.engine.pauli._propagate import Limits, cone_of
from qdiff.engine.pauli._table import ONE, Gates
from qdiff.engine.pauli._truncated import Truncation

#: Either is reached in a second or two.
EXACT_LIMITS = Limits(words=1 << 21, steps=1 << 25)
CUTOFF_LIMITS = Limits(words=1 << 25, steps=1 << 27)


class Estimates(NamedTuple):
    """Expectations, and for each the sum of the squares of the coefficients that were dropped."""

    values: Annotated[Floats, "rows words"]
    dropped: Annotated[Floats, "rows words"]


class Reach(NamedTuple):
    """What a word's expectation can depend on."""

    wires: Integers
    columns: Integers


class Propagation:
    """The expectations of `words` after `gates` have acted on |0…0⟩.

    Without a cutoff, each word is propagated once, and the record is replayed for all rows. With
    one, each row is propagated afresh. Past its `limits` it raises `TooManyWords`.

    A column that holds the same whole number of quarter turns in all rows is a constant, and its
    rotations are Clifford gates, unless it is marked as `trainable`.

    Examples
    --------
    >>> from qdiff.engine import Angle, Rotation
    >>> turn = Rotation(((0, "X"), (99, "X")), Angle(column=0))
    >>> Propagation(100, [turn], [((99, "Z"),)]).expectations([[0.0], [np.pi / 3]]).values
    array([[1. ],
           [0.5]])
    """

    def __init__(
        self,
        n_wires: int,
        gates: Iterable[PauliGate] | Gates,
        words: Sequence[Word],
        cutoff: float = 0.0,
        limits: Limits | None = None,
    ) -> None:
        if not all(word and all(0 <= wire < n_wires for wire, _ in word) for word in words):
            raise ValueError(f"Each word needs letters, on the wires 0 to {n_wires - 1}.")
        self.words, self.cutoff = words, cutoff
        self._gates = gates if isinstance(gates, Gates) else Gates(n_wires, gates)
        self._recorder = Recorder(self._gates, words, limits or EXACT_LIMITS)
        self._truncation = Truncation(self._gates, words, cutoff, limits or CUTOFF_LIMITS)

    def expectations(
        self, rows: ArrayLike, trainable: ArrayLike = False, words: Integers | None = None
    ) -> Estimates:
        """The values of all words, or of those numbered `words`.

        Mark the columns that a later gradient will be in, so that one record serves both.
        """
        rows = self._checked(rows)
        words = np.arange(len(self.words)) if words is None else words
        if self.cutoff:
            return Estimates(*self._truncation.expectations(rows, words))
        values = np.zeros((len(rows), len(words)))
        if values.size:
            for some, program in self._recorder.programs(rows, trainable):
                values[some] = program.expectations(rows[some], words)
        return Estimates(values, np.zeros(values.shape))

    def gradient(
        self, rows: ArrayLike, cotangents: ArrayLike, trainable: ArrayLike = True
    ) -> Annotated[Floats, "rows columns"]:
        """The gradient of ``sum(cotangents * values)``. Words whose cotangent is 0 cost nothing."""
        rows, cotangents = self._checked(rows), np.ascontiguousarray(cotangents, float)
        if cotangents.shape != (len(rows), len(self.words)):
            raise ValueError(f"There must be a cotangent for each value; got {cotangents.shape}.")
        if not cotangents.size:
            return np.zeros(rows.shape)
        if self.cutoff:
            return self._truncation.gradient(rows, cotangents, trainable)
        gradient = np.zeros(rows.shape)
        for some, program in self._recorder.programs(rows, trainable):
            if isinstance(some, slice):  # all rows, which need no copy
                return program.gradient(rows, cotangents)
            gradient[some] = program.gradient(rows[some], cotangents[some])
        return gradient

    def shifted(
        self, rows: ArrayLike, shifts: Sequence[tuple[int, float]], words: Sequence[Integers]
    ) -> Iterator[Annotated[Floats, "rows words"]]:
        """For each column and amount in `shifts`, the values of its `words` under that shift.

        One sweep gives them for all columns that turn a single rotation.
        """
        rows, parameters = self._checked(rows), self._gates.parameters
        trainable = np.isin(np.arange(rows.shape[1]), [column for column, _ in shifts])
        sweep = None
        if self.words and not self.cutoff:
            some, program = next(self._recorder.programs(rows, trainable))
            sweep = program.sweep(rows) if isinstance(some, slice) else None
        for (column, amount), wanted in zip(shifts, words, strict=True):
            moved = np.flatnonzero(parameters["column"] == column)
            if sweep and len(moved) == 1 and not parameters["is_rate"][moved[0]]:
                yield sweep.turned(moved[0], amount * parameters["scale"][moved[0]], wanted)
            else:
                moved_rows = rows + amount * (np.arange(rows.shape[1]) == column)
                yield self.expectations(moved_rows, trainable, wanted).values

    def reaches(self, n_columns: int) -> list[Reach]:
        """Each word's light cone at any angles. Gates that commute with it are left out."""
        table, results = self._gates.table(np.full(n_columns, np.nan)), []
        for word in self.words:
            cone = cone_of(table, word)
            factors = table.gates["factor"][cone.gates]
            columns = self._gates.parameters["column"][factors[factors != ONE] // 2]
            results.append(Reach(cone.wires, np.unique(columns)))
        return results

    def count_steps(self, rows: ArrayLike, trainable: ArrayLike, limits: Limits) -> int:
        """The length of the one exact program for all `rows`, which is recorded within `limits`."""
        fixed = constants(self._checked(rows), trainable)
        return len(self._recorder.program(fixed, limits).steps)

    def _checked(self, rows: ArrayLike) -> Floats:
        rows = np.ascontiguousarray(rows, float)
        n_columns = self._gates.parameters["column"].max(initial=-1) + 1
        if rows.ndim != 2 or rows.shape[1] < n_columns:
            raise ValueError(f"rows must have shape (rows, {n_columns}); got {rows.shape}.")
        return rows
