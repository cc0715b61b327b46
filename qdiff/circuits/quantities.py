"""What a circuit is asked for, and the bases in which hardware would measure it."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
import pennylane as qml
from pennylane.operation import Operator

from qdiff._arrays import Floats
from qdiff._queuing import unrecorded
from qdiff.circuits.circuit import renumbered
from qdiff.circuits.outcomes import Distribution, Statistics
from qdiff.engine.gates import Word

_TO_Z = {"X": (qml.RY, -np.pi / 2), "Y": (qml.RX, np.pi / 2)}


@dataclass(frozen=True, eq=False)
class Basis:
    """Measure ``wires`` along their Pauli ``axes``, the first wire as the most significant bit.

    An observable that is no Pauli word has ``gates`` that diagonalise it, which come first. Without
    those, a basis unpacks and compares as the pair ``(wires, axes)``.

    Examples
    --------
    >>> Basis((2, 0), "XZ").rotations
    (RY(-1.57..., wires=[2]),)
    """

    wires: tuple[int, ...]
    axes: str
    gates: tuple[Operator, ...] = ()
    gates_key: Hashable = field(default=(), repr=False)  # PennyLane's own equality rounds

    def __iter__(self) -> Iterator[tuple[int, ...] | str]:
        return iter((self.wires, self.axes))

    def __eq__(self, other: object) -> bool:
        return self._key == (other._key if isinstance(other, Basis) else other)

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def _key(self) -> Hashable:
        return (self.wires, self.axes, self.gates_key) if self.gates else (self.wires, self.axes)

    @property
    def rotations(self) -> tuple[Operator, ...]:
        """All that is applied before the wires are read in the computational basis."""
        turns = []
        with unrecorded():
            for wire, axis in zip(self.wires, self.axes, strict=False):
                if axis != "Z":
                    rotation, angle = _TO_Z[axis]
                    turns.append(rotation(angle, wire))
        return (*self.gates, *turns)

    def renumbered(self, numbers: Mapping[int, int]) -> "Basis":
        wires = tuple(numbers[wire] for wire in self.wires)
        gates = tuple(renumbered(gate, numbers) for gate in self.gates)
        return Basis(wires, self.axes, gates, (self.gates_key, self.wires) if gates else ())


def renumbered_words(words: Sequence[Word], numbers: Mapping[int, int]) -> tuple[Word, ...]:
    return tuple(tuple((numbers[wire], axis) for wire, axis in word) for word in words)


class PauliSum(NamedTuple):
    words: tuple[Word, ...]
    coefficients: tuple[float, ...]


class Location(NamedTuple):
    """Where something is read: in which basis, and at which positions among its wires."""

    basis: int
    positions: tuple[int, ...]


@dataclass(frozen=True)
class Quantities:
    """One row of numbers: the `words`' expectations, then the `squares`', then the `tables`.

    Those are linear in the density matrix, so parameter shift applies to all of them alike.
    `draws` are the bases whose samples or counts are wanted as they are. Only a device that holds
    a state is asked for squares of sums, or for the `state`, which is then the whole row.
    """

    words: tuple[Word, ...] = ()
    tables: tuple[Basis, ...] = ()  # of probabilities
    draws: tuple[Basis, ...] = ()
    in_order: bool = False  # whether the draws are needed shot by shot
    state: bool = False
    squares: tuple[PauliSum, ...] = ()

    @cached_property
    def size(self) -> int:
        cells = sum(1 << len(table.wires) for table in self.tables)
        return len(self.words) + len(self.squares) + cells

    @cached_property
    def wires(self) -> frozenset[int]:
        words = [*self.words, *(word for square in self.squares for word in square.words)]
        bases = [*self.tables, *self.draws]
        return frozenset(wire for word in words for wire, _ in word).union(
            *(b.wires for b in bases)
        )

    @property
    def bases(self) -> tuple[Basis, ...]:
        """Few bases that cover everything: items that agree on every shared wire share shots."""
        return self._grouping.bases

    @property
    def words_by_basis(self) -> list[list[int]]:
        """The numbers of the words that are read from each basis's shots."""
        return self._grouping.members

    @cached_property
    def without_draws(self) -> "Quantities":
        return Quantities(self.words, self.tables) if self.draws else self

    def numbers(
        self, outcomes: Sequence[Statistics], n_rows: int
    ) -> Annotated[Floats, "rows size"]:
        """The rows of numbers, given what each of `bases` gave."""
        grouping = self._grouping
        means = np.empty((n_rows, len(self.words)))
        for outcome, members in zip(outcomes, grouping.members, strict=True):
            if members:
                means[:, members] = outcome.parities([grouping.words[k].positions for k in members])
        tables = [outcomes[basis].probabilities(positions) for basis, positions in grouping.tables]
        return np.hstack([means, *tables])

    def sample(self, exact: Floats, shots: int, rng: np.random.Generator) -> Floats:
        """Estimates of the `exact` numbers, each word and each table from shots of its own."""
        sizes = [len(self.words), *(1 << len(table.wires) for table in self.tables)]
        means, *tables = np.split(exact, np.cumsum(sizes)[:-1], axis=1)
        ups = rng.binomial(shots, np.clip((1 + means) / 2, 0, 1))
        frequencies = [
            Distribution(table).draw(shots, rng, False).probabilities(range(len(basis.wires)))
            for table, basis in zip(tables, self.tables, strict=True)
        ]
        return np.hstack([2 * ups / shots - 1, *frequencies])

    def locate_draw(self, index: int) -> Location:
        return self._grouping.draws[index]

    @cached_property
    def _grouping(self) -> "_Grouping":
        return _Grouping(self)


class _Grouping:
    """The `bases`, the location of each word, table and draw, and each basis's `members`."""

    def __init__(self, quantities: Quantities) -> None:
        words = [
            Basis(tuple(wire for wire, _ in word), "".join(axis for _, axis in word))
            for word in quantities.words
        ]
        groups: list[dict[int, str | Basis]] = []
        homes = {}
        items = [*words, *quantities.tables, *quantities.draws]
        # Greedy colouring does best with the widest items first.
        for item in sorted(items, key=lambda item: -len(item.wires)):
            homes[item] = _join(groups, item)
        self.bases = tuple(map(_joint_basis, groups))

        def locate(item: Basis) -> Location:
            return Location(
                homes[item], tuple(map(self.bases[homes[item]].wires.index, item.wires))
            )

        self.words = list(map(locate, words))
        self.tables = list(map(locate, quantities.tables))
        self.draws = list(map(locate, quantities.draws))
        self.members: list[list[int]] = [[] for _ in groups]
        for index, location in enumerate(self.words):
            self.members[location.basis].append(index)


def _join(groups: list[dict[int, str | Basis]], item: Basis) -> int:
    """Add `item` to the first group whose wires it can share, or to a new one, and say which."""
    axes: Sequence[str | Basis] = item.axes or [item] * len(item.wires)
    needs = dict(zip(item.wires, axes, strict=True))
    for index, group in enumerate(groups):
        if all(group.get(wire, need) == need for wire, need in needs.items()):
            group.update(needs)
            return index
    groups.append(needs)
    return len(groups) - 1


def _joint_basis(needs: dict[int, str | Basis]) -> Basis:
    """One basis from each wire's Pauli axis, or the other eigenbasis that it is part of."""
    wires = tuple(sorted(needs))
    others = list(dict.fromkeys(need for need in needs.values() if isinstance(need, Basis)))
    axes = "".join(need if isinstance(need := needs[wire], str) else "Z" for wire in wires)
    gates = tuple(gate for other in others for gate in other.gates)
    return Basis(wires, axes, gates, tuple(other.gates_key for other in others))
