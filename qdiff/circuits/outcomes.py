"""What measuring some wires gave, for each of many rows.

`positions` below count among the measured wires.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import xor
from typing import Annotated, Protocol

import numpy as np

from qdiff._arrays import Array
from qdiff._parallel import blocks
from qdiff.engine.threads import map_threads

_DRAWS_PER_THREAD = 1 << 15
_SIGNS_AT_ONCE = 1 << 20


def bit_string(outcome: int | np.integer, width: int) -> str:
    return f"{outcome:0{width}b}"


def _bits(table: np.ndarray, shots: int, rng: np.random.Generator) -> np.ndarray:
    outcomes = np.empty((len(table), shots), ">u8")
    for row, cumulative in enumerate(np.cumsum(table, 1, out=table)):
        outcomes[row] = np.searchsorted(cumulative, rng.random(shots) * cumulative[-1], "right")
    n_wires = table.shape[1].bit_length() - 1
    n_bytes = -(-n_wires // 8)
    packed = outcomes[..., None].view(np.uint8)[..., 8 - n_bytes :]
    return np.unpackbits(packed, axis=-1)[..., 8 * n_bytes - n_wires :]


@dataclass(frozen=True)
class Distribution:
    """Exact probabilities, or counts of `shots` draws. The first wire is the highest bit.

    `table` has the shape (rows, 2**wires).
    """

    table: Annotated[np.ndarray, "rows 2**wires"]
    shots: int | None = None

    @property
    def n_wires(self) -> int:
        return self.table.shape[1].bit_length() - 1

    def draw(self, shots: int, rng: np.random.Generator, in_order: bool) -> "Distribution | Bits":
        """Sample the probabilities, shot by shot if their order matters or if that is cheaper."""
        is_tally = not in_order and self.table.shape[1] <= shots
        parts = blocks(
            len(self.table),
            max(1, _DRAWS_PER_THREAD // (self.table.shape[1] if is_tally else shots)),
        )
        # Each part has its own stream, so the samples ignore the number of threads.
        seeds = rng.integers(2**63, size=len(parts))

        def sample(part: int) -> np.ndarray:
            table = np.maximum(self.table[parts[part]], 0, dtype=float)
            table /= table.sum(1, keepdims=True)
            stream = np.random.default_rng(seeds[part])
            return stream.multinomial(shots, table) if is_tally else _bits(table, shots, stream)

        drawn = np.concatenate(map_threads(sample, range(len(parts))))
        return Distribution(drawn, shots) if is_tally else Bits(drawn)

    def parities(self, words: Sequence[Sequence[int]]) -> np.ndarray:
        """For each list of positions, the mean product of ±1 there."""
        masks = np.array([sum(1 << (self.n_wires - 1 - k) for k in word) for word in words])
        outcomes, table = np.arange(self.table.shape[1]), np.asarray(self.table, float)
        sums = np.empty((len(table), len(words)))
        for some in blocks(len(words), max(1, _SIGNS_AT_ONCE // len(outcomes))):
            is_odd = np.bitwise_count(masks[some, None] & outcomes) & 1
            sums[:, some] = np.einsum("ro,wo->rw", table, 1.0 - 2.0 * is_odd)
        return sums / (self.shots or 1)

    def probabilities(self, positions: Sequence[int]) -> np.ndarray:
        return self._marginal(positions) / (self.shots or 1)

    def counts(self, positions: Sequence[int]) -> list[dict[str, int]]:
        return [
            {
                bit_string(outcome, len(positions)): int(row[outcome])
                for outcome in np.flatnonzero(row)
            }
            for row in self._marginal(positions)
        ]

    def _marginal(self, positions: Sequence[int]) -> np.ndarray:
        rows = self.n_wires
        table = self.table.reshape(len(self.table), *(2,) * self.n_wires)
        kept = np.einsum(table, [rows, *range(self.n_wires)], [rows, *positions])
        return kept.reshape(len(self.table), 1 << len(positions))


@dataclass(frozen=True)
class Bits:
    """Each shot's measured bits, as an integer array of shape (rows, shots, wires)."""

    bits: Annotated[np.ndarray, "rows shots wires"]

    def parities(self, words: Sequence[Sequence[int]]) -> np.ndarray:
        odd = [reduce(xor, [self.bits[..., k] for k in word]).mean(axis=-1) for word in words]
        return 1.0 - 2.0 * np.transpose(odd)

    def probabilities(self, positions: Sequence[int]) -> np.ndarray:
        n_rows, shots, size = *self.bits.shape[:2], 1 << len(positions)
        cells = np.arange(n_rows).repeat(shots).reshape(n_rows, shots)
        for position in positions:
            cells = 2 * cells + self.bits[..., position]
        return np.bincount(cells.ravel(), minlength=n_rows * size).reshape(n_rows, size) / shots

    def counts(self, positions: Sequence[int]) -> list[dict[str, int]]:
        text = np.ascontiguousarray(self.bits[..., list(positions)] + ord("0"), np.uint8)
        tallies = (np.unique_counts(row) for row in text.view(f"S{len(positions)}"))
        return [
            dict(zip(labels.astype(str).tolist(), counts.tolist(), strict=True))
            for labels, counts in tallies
        ]


Outcomes = Distribution | Bits


class Statistics(Protocol):
    """What numbers are read from: `Outcomes`, or anything that knows their means."""

    def parities(self, words: Sequence[Sequence[int]]) -> np.ndarray: ...
    def probabilities(self, positions: Sequence[int]) -> np.ndarray: ...


@dataclass(frozen=True)
class Expectations:
    """A request's quantities, from a device that needs no bases: exact, or means over `shots`.

    `values` has the shape (rows, quantities).
    """

    values: Annotated[Array, "rows quantities"]
    shots: int | None = None
