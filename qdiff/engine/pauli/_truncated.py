"""Propagation with a cutoff. What is dropped depends on the angles, so no record is kept."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qdiff._arrays import Floats, Integers
from qdiff._parallel import blocks
from qdiff.engine.gates import Word
from qdiff.engine.pauli._constants import constants
from qdiff.engine.pauli._program import Program, factors_at
from qdiff.engine.pauli._propagate import Limits, Propagated, plan_of, propagate
from qdiff.engine.pauli._table import Gates
from qdiff.engine.threads import map_threads

_GRADIENTS_AT_ONCE = 64


class Truncation(NamedTuple):
    gates: Gates
    words: Sequence[Word]
    cutoff: float
    limits: Limits

    def expectations(self, rows: Floats, words: Integers) -> Floats:
        """The values and the dropped weights, with shape (2, rows, words)."""

        def estimate(pair: tuple[int, int]) -> tuple[float, float]:
            result = self._propagate(rows[pair[0]], pair[1], False, is_recording=False)
            return result.value, result.dropped

        pairs = [(row, word) for row in range(len(rows)) for word in words.tolist()]
        return np.transpose(map_threads(estimate, pairs)).reshape(2, len(rows), len(words))

    def gradients(
        self, rows: Floats, cotangents: Floats, trainable: ArrayLike
    ) -> Iterator[tuple[int, Floats]]:
        """Each word's share of a row's gradient, with the number of that row."""

        def share(pair: list[int]) -> tuple[int, Floats]:
            row, word = pair
            steps = self._propagate(rows[row], word, trainable, is_recording=True).steps
            program = Program(self.gates.parameters, [steps])
            return row, program.gradient(rows[[row]], cotangents[[row]][:, [word]])[0]

        pairs = np.argwhere(cotangents).tolist()
        for some in blocks(len(pairs), _GRADIENTS_AT_ONCE):
            yield from map_threads(share, pairs[some])

    def _propagate(
        self, row: Floats, word: int, trainable: ArrayLike, *, is_recording: bool
    ) -> Propagated:
        # A row's own quarter turns decide its plan, so that no row depends on the others.
        plan = plan_of(self.gates.table(constants(row[None], trainable)), self.words[word])
        factors = factors_at(self.gates.parameters, row)
        return propagate(plan, factors, self.cutoff, self.limits, is_recording=is_recording)
