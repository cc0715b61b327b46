"""Exact density matrices for many rows, each under its own angles and its own noise.

A state is its 4**n real Pauli coefficients, which takes half the memory and a quarter of the
arithmetic of a complex matrix. Gates and channels gather into blocks on two wires.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from qdiff._arrays import Floats, Integers
from qdiff._limits import require_memory
from qdiff._parallel import blocks
from qdiff._paulis import PAULIS, sandwich
from qdiff.engine import Angle, Flip, Gate, Matrix, Rotation
from qdiff.engine.gates import Controls, Word
from qdiff.engine.lanes import new_tiles
from qdiff.engine.threads import map_threads, thread_count
from qdiff.noise.simulation._density_kernel import BLOCK, ENTRY, FACTOR, N_WEIGHTS, run_rows
from qdiff.noise.simulation._gate_noise import Channel, Step
from qdiff.noise.simulation._transfer import Transfer, widen

MAX_DENSITY_WIRES = 14
_WORK_PER_TASK = 1 << 21  # coefficients times blocks: about 2 ms
_BUILD_WORK = 512
_ONE = -1  # the last column of a row holds 1

Pair = tuple[int, ...]


class _Source(NamedTuple):
    """A factor's x is ``(offset + scale * row[column]) * row[multiplier]``."""

    is_rotation: bool = False
    column: int = _ONE
    multiplier: int = _ONE
    offset: float = 0.0
    scale: float = 0.0


class DensityProgram:
    """Noisy ``steps`` from |0…0⟩, and the expectations of Pauli ``words`` after them.

    A word has one digit for each wire, from 0 to 3 for I, X, Y and Z. Steps whose drift is among
    ``varying`` are kept apart, so that each row can set their strength.
    """

    def __init__(
        self,
        n_wires: int,
        steps: Sequence[Step],
        words: Integers,
        varying: Collection[str] = (),
    ) -> None:
        if n_wires > MAX_DENSITY_WIRES:
            raise MemoryError(
                f"A density matrix of {n_wires} wires does not fit: the limit is "
                f"{MAX_DENSITY_WIRES}. Use fewer wires, or trajectories."
            )
        self._n_wires = max(2, n_wires)
        self._varying = varying
        self._drifts: dict[tuple[str, Pair, float], int] = {}
        order = list(range(self._n_wires))  # the wire of each digit of the index, lowest first
        table: list[tuple[int, ...]] = []
        factors: list[tuple[float, ...]] = []
        entries, n_entries = [np.empty(0, ENTRY)], 0
        for pair, members in _gather(steps, self._n_wires):
            start = len(factors)
            for terms, source in reversed(list(self._factors(pair, members))):
                factors.append((n_entries, len(terms) // 16, *source))
                entries.append(terms)
                n_entries += len(terms)
            high, low = (4 ** order.index(wire) for wire in pair)
            table.append((start, len(factors), high, low, 4**self._n_wires - 1 - 3 * (high + low)))
            order = [*pair[::-1], *(wire for wire in order if wire not in pair)]
        self._arrays = (
            np.array(table, BLOCK),
            np.array(factors, FACTOR),
            np.concatenate(entries),
            reduce(lambda ones, _: np.r_[4 * ones, 4 * ones + 3], order, np.zeros(1, np.int64)),
            words @ 4 ** np.argsort(order)[:n_wires],
        )

    def run(self, angles: Floats, drift: Mapping[str, Floats]) -> Floats:
        """The words' expectations, given an array of shape (rows, wires) for each varying drift."""
        size, (table, factors, *_, wanted) = 4**self._n_wires, self._arrays
        require_memory(
            16 * size * min(thread_count(), len(angles)) + 8 * len(angles) * len(wanted),
            f"Density matrices of {self._n_wires} wires",
            "Use fewer wires or rows, or trajectories.",
        )
        results = np.empty((len(angles), len(wanted)))

        def run_task(part: slice) -> None:
            columns = [
                drift[name][part, wires].mean(1) + base for name, wires, base in self._drifts
            ]
            rows = np.column_stack([angles[part], *columns[::-1], np.ones(len(angles[part]))])
            matrices, tiles = new_tiles(3 + len(table), 32, float), new_tiles(2, size // 8, float)
            matrices[0] = np.eye(16).reshape(matrices[0].shape)
            work = np.full(len(factors), np.nan), np.ones((len(factors), N_WEIGHTS)), matrices
            rows = np.ascontiguousarray(rows)
            run_rows(*self._arrays, rows, results[part], *work, tiles, tiles.reshape(2, -1))

        each = max(1, _WORK_PER_TASK // ((size + _BUILD_WORK) * max(1, len(table))))
        map_threads(run_task, blocks(len(angles), each))
        return results

    def _factors(self, pair: Pair, steps: list[Step]) -> Iterator[tuple[np.ndarray, _Source]]:
        """Each factor's entries, and where its x comes from. Constant steps multiply into one."""
        constant = None
        for action, wires, drift, excess in steps:
            varies, source = drift in self._varying, None
            if isinstance(action, Rotation):
                angle, multiplier = action.angle.times(1 + excess), _ONE
                if varies and drift == "zz":
                    angle = Angle(angle.offset, self._column("zz", wires, 0.0))
                elif varies:
                    angle, multiplier = action.angle, self._column(drift, wires, 1 + excess)
                terms, entries = _rotation(action.word, action.controls, pair)
                if varies or angle.column >= 0:
                    scale = 0.0 if angle.column == _ONE else angle.scale
                    source = _Source(True, angle.column, multiplier, angle.offset, scale)
                else:
                    matrix = np.tensordot(_weights(angle.offset), terms, 1)
            elif isinstance(action, Channel):
                matrix, entries = _channel(action, wires, pair)
                if varies:
                    source = _Source(column=self._column(drift, wires, 0.0), scale=1.0)
            else:
                matrix = _constant(action, pair)
            if source is None:
                constant = matrix if constant is None else matrix @ constant
                continue
            if constant is not None and not np.array_equal(constant, np.eye(16)):
                yield _entries(constant[None]), _Source()
            constant = None
            yield entries, source
        if constant is not None:
            yield _entries(constant[None]), _Source()

    def _column(self, name: str, wires: Pair, base: float) -> int:
        """Where a row holds ``base`` plus the mean drift of ``wires``, counted from its end."""
        return _ONE - 1 - self._drifts.setdefault((name, wires, base), len(self._drifts))


def _gather(steps: Sequence[Step], n_wires: int) -> list[tuple[Pair, list[Step]]]:
    """Blocks of steps on two wires. A one-wire step joins its wire's last block, or its first."""
    gathered: list[tuple[Pair, list[Step]]] = []
    last: dict[int, list[Step]] = {}
    early: dict[int, list[Step]] = {}
    for step in steps:
        first, second = step.wires[0], step.wires[-1]
        if first == second and first not in last:
            early.setdefault(first, []).append(step)
        elif first in last and last[first] is last.get(second):
            last[first].append(step)
        else:
            last[first] = last[second] = [*early.pop(first, []), *early.pop(second, []), step]
            gathered.append((step.wires, last[first]))
    return gathered + [((wire, (wire + 1) % n_wires), alone) for wire, alone in early.items()]


def _on_pair(factors: Mapping[int, np.ndarray], pair: Pair) -> np.ndarray:
    return np.kron(*(factors.get(wire, PAULIS[0]) for wire in pair))


def _projector(controls: Controls, pair: Pair) -> np.ndarray:
    return _on_pair({wire: np.diag([1 - bit, bit + 0j]) for wire, bit in controls}, pair)


def _weights(angle: float) -> list[float]:
    return [1, np.cos(angle / 2), np.sin(angle / 2), np.cos(angle), np.sin(angle)]


@lru_cache(maxsize=1024)
def _rotation(word: Word, controls: Controls, pair: Pair) -> tuple[Transfer, np.ndarray]:
    """The terms of idle + cos(x/2) · acting + sin(x/2) · turned, for each of the weights."""
    acting = _projector(controls, pair)
    idle = np.eye(4) - acting
    turned = -1j * acting @ _on_pair({wire: PAULIS["IXYZ".index(a)] for wire, a in word}, pair)
    kept, flipped = sandwich(acting, acting), sandwich(turned, turned)
    terms = np.array(
        [
            sandwich(idle, idle) + (kept + flipped) / 2,
            2 * sandwich(idle, acting),
            2 * sandwich(idle, turned),
            (kept - flipped) / 2,
            sandwich(acting, turned),
        ]
    )
    return terms, _entries(terms)


@lru_cache(maxsize=1024)
def _channel(channel: Channel, wires: Pair, pair: Pair) -> tuple[Transfer, np.ndarray]:
    """Its matrix C, and the entries of 1 + x (C − 1): its errors made x times as likely."""
    transfer = widen(channel.transfer, wires, pair)
    return transfer, _entries(np.array([np.eye(16), transfer - np.eye(16)]))


def _constant(action: Gate, pair: Pair) -> Transfer:
    assert isinstance(action, Flip | Matrix)
    if isinstance(action, Flip):
        target = widen(PAULIS[1], (action.wire,), pair)
    else:
        target = widen(action.matrix, action.wires, pair)
    acting = _projector(action.controls, pair)
    unitary = np.eye(4) - acting + acting @ target
    return sandwich(unitary, unitary)


def _entries(terms: Floats) -> np.ndarray:
    """The transposed ``terms`` as 16 sparse rows, padded to one width for the branch predictor."""
    rows = terms.transpose(2, 0, 1).reshape(16, -1)
    is_zero = np.abs(rows) < 1e-15
    kept = np.argsort(is_zero, axis=1, kind="stable")[:, : max(1, (~is_zero).sum(1).max())]
    entries = np.empty(kept.shape, ENTRY)
    entries["weight"], entries["source"] = kept // 16, 2 * (kept % 16)
    entries["value"] = np.take_along_axis(rows, kept, 1)
    return entries.ravel()
