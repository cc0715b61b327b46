"""The recorded steps of some words, to run at any rows on all threads."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Annotated

import numpy as np

from qdiff._arrays import Floats, Integers
from qdiff._limits import require_memory
from qdiff._parallel import blocks
from qdiff.engine.compiler import Records
from qdiff.engine.lanes import new_tiles
from qdiff.engine.pauli import _replay
from qdiff.engine.pauli._replay import LANES, Workspace
from qdiff.engine.pauli._table import ONE
from qdiff.engine.threads import map_threads, thread_count

_STEPS_PER_THREAD = 50_000  # fewer take less time than waking a thread


class Program:
    def __init__(self, parameters: Records, recordings: Sequence[Records]) -> None:
        self._parameters = parameters
        self.steps = np.concatenate([steps.view("u1") for steps in recordings]).view(
            recordings[0].dtype
        )
        ends = np.cumsum([0, *map(len, recordings)])
        self._spans = np.column_stack([ends[:-1], ends[1:]])
        self._n_nodes = int(self.steps["target"][ends[1:] - 1].max()) + 1

    def expectations(self, rows: Floats, words: Integers) -> Annotated[Floats, "rows words"]:
        spans, values = self._spans[words], np.empty((len(rows), len(words)))

        def run(some: slice, work: Workspace) -> None:
            _replay.expectations(
                self.steps, spans, self._parameters, rows[some], work, values[some]
            )

        self._share(run, len(rows))
        return values

    def gradient(self, rows: Floats, cotangents: Floats) -> Annotated[Floats, "rows columns"]:
        gradient = np.zeros(rows.shape)

        def run(some: slice, work: Workspace) -> None:
            program = self.steps, self._spans, self._parameters
            _replay.add_gradient(*program, rows[some], work, cotangents[some], gradient[some])

        self._share(run, len(rows))
        return gradient

    def sweep(self, rows: Floats) -> "Sweep":
        parts = {}

        def run(some: slice, work: Workspace) -> None:
            parts[some.start] = part = np.empty((len(self._uses), 2, len(rows[some])))
            program = self.steps, self._spans, self._parameters
            _replay.harmonics(*program, rows[some], work, self._uses, part)

        self._share(run, len(rows))
        harmonics = np.concatenate([parts[start] for start in sorted(parts)], axis=2)
        return Sweep(self.expectations(rows, np.arange(len(self._spans))), self._uses, harmonics)

    @cached_property
    def _uses(self) -> Annotated[Integers, "uses 2"]:
        """Each word with each parameter that it depends on."""
        pairs = []
        for word, (start, stop) in enumerate(self._spans):
            factors = self.steps["factor"][start:stop]
            used = np.unique((factors[factors != ONE] - 1) // 2)
            pairs.append(np.column_stack([np.full(len(used), word), used]))
        return np.concatenate(pairs)

    def _share(self, run: Callable[[slice, Workspace], None], n_rows: int) -> None:
        n_passes = -(-n_rows // LANES)
        work = n_passes * (len(self.steps) + 16 * len(self._parameters))
        n_threads = max(1, min(thread_count(), n_passes, work // _STEPS_PER_THREAD))
        require_memory(
            n_threads * self._n_nodes * LANES * 16,
            f"Replaying {len(self.steps):,} steps on {n_threads} threads",
            "Lower NUMBA_NUM_THREADS.",
        )
        parts = blocks(n_rows, LANES * max(1, -(-n_passes // n_threads)))
        map_threads(lambda some: run(some, _workspace(self._parameters, self._n_nodes)), parts)


class Sweep:
    """The values when any one rotation turns further. They are linear in its cosine and sine."""

    def __init__(self, values: Floats, uses: Integers, harmonics: Floats) -> None:
        self._values, self._harmonics = values.T.copy(), harmonics
        self._order = np.argsort(uses[:, 1], kind="stable")
        self._words, self._parameters = uses[self._order].T.copy()

    def turned(self, parameter: int, angle: float, words: Integers) -> Floats:
        uses = slice(*np.searchsorted(self._parameters, [parameter, parameter + 1]))
        users, values = self._words[uses], self._values[words]
        places = users.searchsorted(words)
        is_moved = users.searchsorted(words, "right") > places
        even, odd = self._harmonics[self._order[uses][places[is_moved]]].transpose(1, 0, 2)
        values[is_moved] += even * (np.cos(angle) - 1) + odd * np.sin(angle)
        return values.T


def factors_at(parameters: Records, row: Floats) -> Floats:
    work = _workspace(parameters, 0)
    _replay.fill_factors(parameters, row[None], 0, work)
    return work.factors[:, 0, 0].copy()


def _workspace(parameters: Records, n_nodes: int) -> Workspace:
    n_factors = 1 + 2 * len(parameters)
    forward, backward = new_tiles(2, n_factors + n_nodes, float)
    return Workspace(
        forward[:n_factors],
        forward[n_factors:],
        backward[:n_factors],
        backward[n_factors:],
        np.empty(LANES, int),
    )
