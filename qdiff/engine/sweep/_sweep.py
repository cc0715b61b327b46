"""Planning a sweep: which gates fuse, and in which order the wires are measured."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from qdiff._arrays import Floats, Integers
from qdiff._parallel import blocks
from qdiff._seeding import draw_seed
from qdiff.engine.lanes import REGISTER_BYTES, new_tiles
from qdiff.engine.sweep._kernels import Kind, Op, run_shots
from qdiff.engine.threads import map_threads

_LANES = REGISTER_BYTES // np.dtype(np.float32).itemsize
_TILES_AT_ONCE = 16
_ORDERS_TRIED = 512


@dataclass
class _Turn:
    """All that acts on one wire alone between two of its runs of CZ gates.

    Monomials and errors within a run join the turn after it, so the gates of a run commute.
    """

    wire: int
    previous: int | None
    cone: set[int]  # the wires that must be in the state by then
    partners: list[int] = field(default_factory=list)  # the turn before each CZ that follows it
    mixes: bool = False


class Sweep:
    """A circuit's steps, each a `Kind` and its wires, after which every wire is measured.

    Attributes
    ----------
    width : int
        The most wires that are in the state at once.

    Examples
    --------
    >>> steps = [(Kind.GATE, [0]), (Kind.GATE, [1]), (Kind.CZ, [0, 1]), (Kind.GATE, [1])]
    >>> sweep, hadamards = Sweep(3, steps), np.tile([[1, 1], [1, -1]], (3, 1, 1)) / np.sqrt(2)
    >>> bits = sweep.sample(hadamards, np.empty((0, 15)), 100, np.random.default_rng(0))
    >>> sweep.width, np.unique(bits, axis=0).tolist()
    (2, [[0, 0, 0], [1, 1, 0]])
    """

    def __init__(self, n_wires: int, steps: Iterable[tuple[Kind, Sequence[int]]]) -> None:
        # A wire's first turn opens it, and so can wait for no CZ.
        self._turns = [_Turn(wire, None, {wire}, mixes=True) for wire in range(n_wires)]
        self._latest = list(range(n_wires))
        self._steps = np.array(list(self._fused(steps)), np.intp).reshape(-1, 4)
        cones = np.zeros((n_wires, n_wires), np.float32)
        for wire, last in enumerate(self._latest):
            cones[wire, list(self._turns[last].cone)] = 1
        self._order, self.width = _narrowest_order(cones)

    def sample(
        self,
        matrices: Annotated[np.ndarray, "gates 2 2"],
        bounds: Annotated[Floats, "errors 15"],
        shots: int,
        rng: np.random.Generator,
    ) -> Annotated[NDArray[np.uint8], "shots wires"]:
        """Measured bits, given each one-wire gate and each error in the order of the steps.

        A uniform number that passes k of an error's ``bounds`` draws its k-th Pauli word.
        """
        tables = self._steps, self._ops, matrices.astype(np.complex64), np.ascontiguousarray(bounds)
        bits = np.empty((-(-shots // _LANES), _LANES, len(self._latest)), np.uint8)

        def run(part: tuple[slice, int]) -> None:
            (turns,) = new_tiles(1, 4 * len(self._turns), np.float32)
            (state,) = new_tiles(1, (1 << self.width) + 2, np.float32)
            run_shots(*tables, turns, state, np.random.default_rng(part[1]), bits[part[0]])

        map_threads(run, [(tiles, draw_seed(rng)) for tiles in blocks(len(bits), _TILES_AT_ONCE)])
        return bits.reshape(-1, len(self._latest))[:shots]

    def _fused(self, steps: Iterable[tuple[Kind, Sequence[int]]]) -> Iterator[tuple[int, ...]]:
        """Each step's kind, the one or two turns that it joins, and its matrix or its bounds."""
        n_gates = n_errors = 0
        for kind, wires in steps:
            if kind == Kind.CZ:
                self._entangle(*wires)
            first, second, *_ = *(self._latest[wire] for wire in wires), -1
            self._turns[first].mixes |= kind == Kind.GATE
            yield kind, first, second, n_errors if kind == Kind.ERROR else n_gates
            n_gates += kind in (Kind.GATE, Kind.MONOMIAL)
            n_errors += kind == Kind.ERROR

    def _entangle(self, *wires: int) -> None:
        before = []
        for wire in wires:
            if (turn := self._turns[self._latest[wire]]).mixes:
                self._turns.append(_Turn(wire, self._latest[wire], set(turn.cone)))
                self._latest[wire] = len(self._turns) - 1
            before.append(self._turns[self._latest[wire]].previous)
        for wire, own, partner in zip(wires, before, before[::-1], strict=True):
            assert own is not None and partner is not None
            self._turns[own].partners.append(partner)
            self._turns[self._latest[wire]].cone |= self._turns[partner].cone

    @cached_property
    def _ops(self) -> Integers:
        """Each is an `Op`, a place in the state, and another place, a turn or a wire."""
        ops: list[tuple[int, int, int]] = []
        held: list[int] = []  # the wire at each place
        done: set[int] = set()
        passed: set[int] = set()  # the turns whose CZ gates are done too
        for wire in self._order:
            for index in self._needed_for(self._latest[wire], done):
                turn = self._turns[index]
                if turn.previous is None:
                    ops.append((Op.OPEN, 0, 0))
                    held.append(turn.wire)
                else:
                    for partner in self._turns[turn.previous].partners:
                        if partner not in passed:
                            pair = map(held.index, (turn.wire, self._turns[partner].wire))
                            low, high = sorted(pair)
                            ops.append((Op.CZ, low, high))
                    passed.add(turn.previous)
                ops.append((Op.TURN, held.index(turn.wire), index))
            ops.append((Op.MEASURE, held.index(wire), wire))
            held.remove(wire)
        return np.array(ops, np.intp)

    def _needed_for(self, last: int, done: set[int]) -> Iterator[int]:
        """That turn and those before it that are not ``done``, each after all that it needs."""
        stack = [last]
        while stack:
            previous = self._turns[stack[-1]].previous
            needs = [] if previous is None else [previous, *self._turns[previous].partners]
            if missing := [index for index in needs if index not in done]:
                stack.append(missing[0])
            else:
                done.add(stack[-1])
                yield stack.pop()


def _narrowest_order(cones: NDArray[np.float32]) -> tuple[list[int], int]:
    """The cheapest of many orders in which each next wire opens the fewest others, and its width.

    They begin at each wire in turn, and break ties at random.
    """
    tries, n_wires = np.arange(_ORDERS_TRIED), len(cones)
    penalties = np.random.default_rng(0).random((len(tries), n_wires), np.float32)
    # A penalty below 1 only breaks ties, and a measured wire's is infinite.
    opened, orders, widths = np.zeros_like(penalties), [], []
    for n_measured in range(n_wires):
        to_open = (1 - opened) @ cones.T
        wires = (to_open + penalties).argmin(1) if n_measured else tries % n_wires
        penalties[tries, wires] = np.inf
        opened = np.maximum(opened, cones[wires])
        orders.append(wires)
        widths.append(opened.sum(1, dtype=float) - n_measured)
    best = np.logaddexp2.reduce(widths).argmin()
    return np.array(orders)[:, best].tolist(), int(np.array(widths)[:, best].max())
