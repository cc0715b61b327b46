"""Exact programs: recorded once for each pattern of quarter turns, and kept."""

import threading
from collections.abc import Hashable, Iterator, Sequence

from cachetools import LRUCache
from numpy.typing import ArrayLike

from qdiff._arrays import Floats, Integers
from qdiff.engine.compiler import Records
from qdiff.engine.gates import Word
from qdiff.engine.pauli._constants import alike, constants
from qdiff.engine.pauli._program import Program
from qdiff.engine.pauli._propagate import Limits, TooManyWords, plan_of, record, too_many
from qdiff.engine.pauli._table import Gates, Table
from qdiff.engine.threads import map_threads

_KEPT_STEPS = 1 << 26
_STEPS_OF_AN_ENTRY = 1 << 17  # so that there are never many, however short

#: A program, or why there is none.
_programs: LRUCache[Hashable, Program | str] = LRUCache(
    _KEPT_STEPS, lambda entry: _STEPS_OF_AN_ENTRY + len(getattr(entry, "steps", ()))
)
_lock = threading.Lock()


class Recorder:
    def __init__(self, gates: Gates, words: Sequence[Word], limits: Limits) -> None:
        self._gates, self._words, self._limits = gates, words, limits
        self._identity = object()

    def programs(
        self, rows: Floats, trainable: ArrayLike
    ) -> Iterator[tuple[slice | Integers, Program]]:
        """One program for all rows. Failing that, near-Clifford rows may each have a short one.

        Those come one at a time, since together they could grow with the rows.
        """
        try:
            program = self.program(constants(rows, trainable))
        except TooManyWords:
            program = None
        if program is not None:
            yield slice(None), program
            return
        for some, fixed in alike(rows, trainable):
            yield some, self.program(fixed)

    def program(self, fixed: Floats, limits: Limits | None = None) -> Program:
        """A program that is kept serves under any limits, and a refusal only under its own."""
        key, limits = (self._identity, fixed.tobytes()), limits or self._limits
        with _lock:
            program = _programs.get(key) or _programs.get((key, limits))
        if program is None:
            try:
                program = self._record(self._gates.table(fixed), limits)
            except TooManyWords as error:
                program = str(error)
            with _lock:
                _programs[(key, limits) if isinstance(program, str) else key] = program
        if isinstance(program, str):
            raise TooManyWords(program)
        return program

    def _record(self, table: Table, limits: Limits) -> Program:
        total, lock = 0, threading.Lock()

        def steps_of(word: Word) -> Records:
            nonlocal total
            steps = record(plan_of(table, word), limits)
            with lock:
                total += len(steps)
            if total > limits.steps:
                raise too_many(limits.steps, "steps", cutoff=0.0)
            return steps

        return Program(self._gates.parameters, map_threads(steps_of, self._words))
