"""Propagation with a cutoff. What is dropped depends on the angles, so no record is kept."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qdiff._arrays import Floats, Integers
from qdiff._parallel import blocks
from qdiff.engine.compiler import Records
from qdiff.engine.gates import Word
from qdiff.engine.pauli._constants import constants
from qdiff.engine.pauli._program import Program, factors_at
from qdiff.engine.pauli._propagate import Limits, Propagated, plan_of, propagate
from qdiff.engine.pauli._table import Gates, Table
from qdiff.engine.threads import map_threads, thread_count

_GRADIENTS_AT_ONCE = 64


class Truncation(NamedTuple):
    gates: Gates
    words: Sequence[Word]
    cutoff: float
    limits: Limits

    def expectations(self, rows: Floats, words: Integers) -> Floats:
        """The values and the dropped weights, with shape (2, rows, words)."""
        propagate_at = self._propagator(rows, False, is_recording=False)
        results = np.empty((2, len(rows), len(words)))

        def estimate(pair: int) -> None:
            row, place = divmod(pair, len(words))
            result = propagate_at(row, words[place])
            results[:, row, place] = result.value, result.dropped

        map_threads(estimate, range(len(rows) * len(words)))
        return results

    def gradient(self, rows: Floats, cotangents: Floats, trainable: ArrayLike) -> Floats:
        propagate_at = self._propagator(rows, trainable, is_recording=True)

        def share(pair: Integers) -> tuple[Integers, Floats]:
            """The columns that one word depends on in one row, and its gradient in them."""
            row, word = pair
            steps, parameters = _with_own_parameters(propagate_at(row, word).steps, self.gates)
            columns, parameters["column"] = np.unique(parameters["column"], return_inverse=True)
            angles, cotangent = rows[row, columns][None], np.array([[cotangents[row, word]]])
            return columns, Program(parameters, [steps]).gradient(angles, cotangent)[0]

        gradient, pairs = np.zeros(rows.shape), np.argwhere(cotangents)
        for some in blocks(len(pairs), _GRADIENTS_AT_ONCE):
            shares = map_threads(share, list(pairs[some]))
            for (row, _), (columns, part) in zip(pairs[some], shares, strict=True):
                gradient[row, columns] += part
        return gradient

    def _propagator(
        self, rows: Floats, trainable: ArrayLike, *, is_recording: bool
    ) -> Callable[[int, int], Propagated]:
        """From the numbers of a row and of a word. A row's words share what spans the circuit."""

        @lru_cache(maxsize=2 * thread_count())
        def prepared(row: int) -> tuple[Table, Floats]:
            # A row's own quarter turns decide its plan, so that no row depends on the others.
            table = self.gates.table(constants(rows[row, None], trainable))
            return table, factors_at(self.gates.parameters, rows[row])

        def propagate_at(row: int, word: int) -> Propagated:
            table, factors = prepared(row)
            plan = plan_of(table, self.words[word])
            return propagate(plan, factors, self.cutoff, self.limits, is_recording=is_recording)

        return propagate_at


def _with_own_parameters(steps: Records, gates: Gates) -> tuple[Records, Records]:
    """`steps`, renumbered in place, and only the parameters that they use."""
    is_used = np.zeros(1 + 2 * len(gates.parameters), bool)
    is_used[steps["factor"]] = True
    used = np.flatnonzero(is_used[1::2] | is_used[2::2])
    numbers = np.zeros(len(is_used), np.int32)
    for first in (1, 2):
        numbers[first + 2 * used] = first + 2 * np.arange(len(used))
    steps["factor"] = numbers[steps["factor"]]
    return steps, gates.parameters[used]
