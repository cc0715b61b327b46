"""Observables grouped by light cone, so that a wide, shallow circuit runs as narrow ones."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from qdiff._arrays import Array, Integers, like, namespace
from qdiff._traits import DeviceTraits
from qdiff.circuits.circuit import Circuit, Instruction, renumbered
from qdiff.circuits.quantities import Basis, PauliSum, Quantities, renumbered_words
from qdiff.circuits.request import Answer, Request
from qdiff.engine.gates import Word

# Costs count the updates of amplitudes. A run costs this much besides, whatever its size.
_COST_OF_A_RUN = 300_000
_LEAST_GAIN = 2  # the estimate is rough
_WIDEST_JOINT_SAMPLE = 26


@dataclass(frozen=True, eq=False)
class Cone:
    """Some of a request's quantities, with only the wires and gates that they depend on."""

    circuit: Circuit
    quantities: Quantities
    columns: Integers  # of the whole circuit, under each of this one's
    entries: Integers  # of the whole row of numbers, under each of this one's


def light_cones(request: Request, state_base: int | None) -> Sequence[Cone]:
    """The cones to run apart on a simulator with that base, or none if that is no cheaper."""
    quantities = request.quantities
    if not state_base or request.initial is not None or quantities.state or quantities.draws:
        return ()
    rows = 4 ** round(math.log(max(request.n_rows, 1), 4))  # few sizes, and so few plans to make
    return _plan(request.circuit, quantities, rows, state_base, bool(request.shots))


def loses_covariance(request: Request, state_base: int | None) -> bool:
    """Whether cones that overlap would each be sampled in shots of their own."""
    cones = light_cones(request, state_base) if request.shots else ()
    labels = [label for cone in cones for label in cone.circuit.labels]
    return len(set(labels)) < len(labels)


def simulation_cost(request: Request, traits: DeviceTraits, shifted: tuple[bool, ...]) -> float:
    """About how many amplitudes a request and the shifts of its `shifted` columns update.

    It is infinite if a state is wider than the simulator holds.
    """
    cones = light_cones(request, traits.state_base) or _joint(request.circuit, request.quantities)
    per_row = _cost_per_row(tuple(cones), traits, shifted)
    return len(cones) * _COST_OF_A_RUN + request.n_rows * per_row


@lru_cache(maxsize=256)
def _joint(circuit: Circuit, quantities: Quantities) -> list[Cone]:
    pasts = _wire_cones(circuit)
    return [_cone(circuit, quantities, _union(pasts[wire] for wire in quantities.wires))]


@lru_cache(maxsize=256)
def _cost_per_row(cones: Sequence[Cone], traits: DeviceTraits, shifted: tuple[bool, ...]) -> float:
    total = 0.0
    for cone in cones:
        if cone.circuit.n_wires > (traits.max_wires or math.inf):
            return math.inf
        # The two shifts of a gate each start halfway through the circuit, on average.
        runs = 1 + (sum(shifted[column] for column in cone.columns) if shifted else 0)
        total += runs * len(cone.circuit.gates) * (traits.state_base or 1) ** cone.circuit.n_wires
    return total


def wide_cones(circuit: Circuit, words: Sequence[Word]) -> tuple[int, ...] | None:
    """The wires of each word's cone, as a mask, if all of them are too many to sample jointly."""
    if circuit.n_wires <= _WIDEST_JOINT_SAMPLE:
        return None
    pasts = _wire_cones(circuit)
    masks = tuple(_union(pasts[wire] for wire, _ in word).wires for word in words)
    return masks if reduce(or_, masks, 0).bit_count() > _WIDEST_JOINT_SAMPLE else None


class Split:
    """A request as narrower `requests`, or as itself alone, and the way back to its numbers."""

    def __init__(self, request: Request, state_base: int | None) -> None:
        cones = light_cones(request, state_base)
        self._whole, self._is_whole = request, not cones
        if self._is_whole:
            self.requests = [request]
            return
        self.requests = []
        self._cones: list[tuple[Cone, Integers]] = []  # each with the shifts that fall inside it
        shifted = np.array([column for column, _ in request.shifts], int)
        for cone in cones:
            inside = np.flatnonzero(np.isin(shifted, cone.columns))
            if len(inside) or not request.shifts:
                columns = cone.columns.searchsorted(shifted[inside]).tolist()
                shifts = tuple(zip(columns, (request.shifts[k][1] for k in inside), strict=True))
                rows = request.rows[:, cone.columns]
                self.requests.append(
                    Request(cone.circuit, cone.quantities, request.shots, rows, shifts=shifts)
                )
                self._cones.append((cone, inside if request.shifts else np.zeros(1, int)))

    def join(self, answers: Sequence[Answer]) -> Answer:
        """A shift outside a cone adds nothing to that cone's gradient, so its numbers stay zero."""
        if self._is_whole:
            return answers[0]
        rows, n_shifts = self._whole.rows, max(1, len(self._whole.shifts))
        shape = len(rows), n_shifts, self._whole.size
        numbers = namespace(rows).zeros(shape, dtype=rows.dtype, device=rows.device)
        for (cone, shifts), answer in zip(self._cones, answers, strict=True):
            part = like(answer.numbers, rows, rows.dtype).reshape(
                len(rows), len(shifts), len(cone.entries)
            )
            numbers[:, shifts[:, None], cone.entries] = part
        return Answer(numbers.reshape(-1, self._whole.size))

    def cotangents(self, cotangent: Array) -> list[Array]:
        """Each request's share of the cotangent of the joined numbers."""
        return [cotangent] if self._is_whole else [cotangent[:, c.entries] for c, _ in self._cones]

    def gradient(self, gradients: Sequence[Array]) -> Array:
        """The gradient in the whole request's rows, from that of each request."""
        rows = self._whole.rows
        if self._is_whole:
            return like(gradients[0], rows)
        total = namespace(rows).zeros_like(rows)
        for (cone, _), gradient in zip(self._cones, gradients, strict=True):
            total[:, cone.columns] += like(gradient, rows)
        return total


class _Group(NamedTuple):
    """Items, and the wires and gates of their joint cone, each as a mask of bits."""

    items: int = 0
    wires: int = 0
    gates: int = 0

    def __or__(self, other: "_Group") -> "_Group":
        return _Group(self.items | other.items, self.wires | other.wires, self.gates | other.gates)


@lru_cache(maxsize=256)
def _plan(
    circuit: Circuit, quantities: Quantities, rows: int, state_base: int, has_shots: bool
) -> Sequence[Cone]:
    def cost(group: _Group) -> int:
        passes = group.gates.bit_count() + group.items.bit_count()
        return _COST_OF_A_RUN + rows * passes * state_base ** group.wires.bit_count()

    passes = len(circuit.gates) + quantities.size
    if rows * passes * state_base**circuit.n_wires < _LEAST_GAIN * 2 * _COST_OF_A_RUN:
        return ()
    cones = _item_cones(circuit, quantities)
    if has_shots:
        cones = _correlated(cones)
    groups: list[_Group] = []
    # Wide cones go first, so that those inside them join at no cost.
    for cone in sorted(cones, key=lambda cone: -cone.wires.bit_count()):
        extra = [cost(group | cone) - cost(group) for group in groups]
        if extra and min(extra) <= cost(cone):
            groups[extra.index(min(extra))] |= cone
        else:
            groups.append(cone)
    if _LEAST_GAIN * sum(map(cost, groups)) > cost(_union(groups)):
        return ()
    return [_cone(circuit, quantities, group) for group in groups]


@lru_cache(maxsize=64)
def _wire_cones(circuit: Circuit) -> list[_Group]:
    pasts = [_Group(wires=1 << wire) for wire in range(circuit.n_wires)]
    for index, gate in enumerate(circuit.gates):
        if gate.is_observable:
            past = _union([_Group(gates=1 << index), *(pasts[wire] for wire in gate.op.wires)])
            for wire in gate.op.wires:
                pasts[wire] = past
    return pasts


def _item_cones(circuit: Circuit, quantities: Quantities) -> list[_Group]:
    """The distinct cones of the words, squares and tables."""
    pasts = _wire_cones(circuit)
    measured = [{wire for wire, _ in word} for word in quantities.words]
    measured += [{wire for word in words for wire, _ in word} for words, _ in quantities.squares]
    measured += [set(table.wires) for table in quantities.tables]
    by_wires: dict[int, _Group] = {}
    for index, wires in enumerate(measured):
        cone = _union([_Group(items=1 << index), *(pasts[wire] for wire in wires)])
        by_wires[cone.wires] = by_wires.get(cone.wires, cone) | cone
    return list(by_wires.values())


def _correlated(cones: list[_Group]) -> list[_Group]:
    """Cones that overlap have correlated shots, so join them, if their state can be held."""
    components: list[list[_Group]] = []
    for cone in cones:
        touching = [members for members in components if _union(members).wires & cone.wires]
        components = [members for members in components if members not in touching]
        components.append([cone, *(other for members in touching for other in members)])
    groups = []
    for members in components:
        joint = _union(members)
        groups += [joint] if joint.wires.bit_count() <= _WIDEST_JOINT_SAMPLE else members
    return groups


def _union(groups: Iterable[_Group]) -> _Group:
    return reduce(or_, groups, _Group())


def _members(mask: int) -> list[int]:
    return [index for index, bit in enumerate(reversed(f"{mask:b}")) if bit == "1"]


def _cone(circuit: Circuit, quantities: Quantities, group: _Group) -> Cone:
    numbers = {wire: number for number, wire in enumerate(_members(group.wires))}
    gates, columns = [], list[int]()
    for op, column in (circuit.gates[index] for index in _members(group.gates)):
        gates.append(Instruction(renumbered(op, numbers), None if column is None else len(columns)))
        if column is not None:
            columns.append(column)

    words: list[Word] = []
    squares: list[PauliSum] = []
    tables: list[Basis] = []
    entries: list[int] = []
    items: list[Word | PauliSum | Basis] = [
        *quantities.words,
        *quantities.squares,
        *quantities.tables,
    ]
    starts = np.cumsum([0, *(1 << len(i.wires) if isinstance(i, Basis) else 1 for i in items)])
    for index in _members(group.items):
        entries += range(starts[index], starts[index + 1])
        if isinstance(item := items[index], Basis):
            tables.append(item.renumbered(numbers))
        elif isinstance(item, PauliSum):
            squares.append(PauliSum(renumbered_words(item.words, numbers), item.coefficients))
        else:
            words += renumbered_words([item], numbers)
    return Cone(
        Circuit(tuple(circuit.labels[wire] for wire in numbers), tuple(gates)),
        Quantities(tuple(words), tuple(tables), squares=tuple(squares)),
        np.array(columns, int),
        np.array(entries, int),
    )
