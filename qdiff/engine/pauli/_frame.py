"""A word's scheduled gates as *actions* on words, with the Clifford gates taken out.

Every word is written as it would stand at the circuit's start, had only the Clifford gates acted.
Those then move no word at all, and each other gate is conjugated by them once, here (Begušić,
Gray and Chan, arXiv:2308.05077).
"""

from typing import Annotated, NamedTuple

import numpy as np

from qdiff._arrays import Integers
from qdiff._paulis import POWERS_OF_I
from qdiff.engine.compiler import Record, Records, allocating, inner, subroutine
from qdiff.engine.pauli._table import (
    CLIFFORD,
    DECAY,
    DEPOLARIZE,
    ONE,
    START,
    TRANSFER,
    Table,
)
from qdiff.engine.pauli._words import multiply

_X, _Y, _Z = 1, 2, 3
STAYS = -1

#: A word's *class* has bit k set if it anticommutes with the action's k-th probe. Class 0 is left
#: alone. A word of any other class is replaced by the sum of the moves from that class.
_ACTION = np.dtype([(name, "i8") for name in ("probe", "n_probes", "move", "n_moves")])
#: A move gives ``weight * factor * i**power * words[multiplier] @ word``.
_MOVE = np.dtype(
    [*((name, "i8") for name in ("source", "multiplier", "power", "factor")), ("weight", "f8")]
)


class Plan(NamedTuple):
    actions: Records  # in the order to apply them
    moves: Records
    words: Annotated[Integers, "words blocks"]  # the last is the measured one
    sign: float  # of that word


class _Frame(NamedTuple):
    """What the Clifford gates so far make of each wire's X and Z, and the plan as it grows."""

    images: Annotated[Integers, "wires 2 blocks"]
    powers: Annotated[Integers, "wires 2"]
    numbers: Integers  # of the circuit's wires, among the cone's
    words: Integers
    moves: Records
    counts: Integers  # of words and of moves


@allocating
def make_plan(
    table: Table, cone_wires: Integers, order: Integers, wires: Integers, letters: Integers
) -> Plan:
    """The plan for the word of `letters` on `wires`, whose cone is scheduled as `order`."""
    n_blocks = (len(cone_wires) + 63) >> 6
    n_actions, n_words, n_moves = _sizes(table, order)
    frame = _Frame(
        np.zeros((len(cone_wires), 2, 2 * n_blocks), np.int64),
        np.zeros((len(cone_wires), 2), np.int64),
        np.empty(len(table.last), np.int64),
        np.zeros((n_words + 1, 2 * n_blocks), np.int64),
        np.empty(n_moves, _MOVE),
        np.zeros(2, np.int64),
    )
    for number, wire in enumerate(cone_wires):
        frame.numbers[wire] = number
        for half in range(2):
            frame.images[number, half, half * n_blocks + (number >> 6)] = 1 << (number & 63)

    actions = np.empty(n_actions, _ACTION)
    for index in order[::-1]:
        if index >= 0 and table.gates[index].kind == CLIFFORD:
            _conjugate(frame, table, table.gates[index])
            continue
        n_actions -= 1
        action = actions[n_actions]
        action.probe, action.move = frame.counts[0], frame.counts[1]
        if index < 0:
            action.n_probes = _add_transfer(frame, table.matrices[START], ~index, ~index)
        else:
            action.n_probes = _add_gate(frame, table, table.gates[index])
        action.n_moves = frame.counts[1] - action.move
    power = _image(frame, wires, letters)
    return Plan(
        actions,
        frame.moves[: frame.counts[1]],
        frame.words[: frame.counts[0] + 1],
        1.0 - (power & 2),
    )


@subroutine
def _sizes(table: Table, order: Integers) -> tuple[int, int, int]:
    """The number of actions, and bounds on those of their words and moves."""
    n_actions = n_words = n_moves = 0
    for index in order:
        if index >= 0 and table.gates[index].kind == CLIFFORD:
            continue
        n_actions, n_words, n_moves = n_actions + 1, n_words + 4, n_moves + 15
        if index >= 0 and table.gates[index].kind == TRANSFER:
            matrix = table.matrices[table.gates[index].index]
            for source in range(1, 16):
                for target in range(16):
                    if source != target and matrix[source, target]:
                        n_words, n_moves = n_words + 1, n_moves + 1
    return n_actions, n_words, n_moves


@subroutine
def _append_letter(frame: _Frame, wire: int, letter: int) -> int:
    """Multiply the next free word by a letter's image, and give the power of i that this adds."""
    word, number = frame.words[frame.counts[0]], frame.numbers[wire]
    power = 1 if letter == _Y else 0
    for half in range(2):
        if letter == _Y or letter == (_X, _Z)[half]:
            power += frame.powers[number, half] + multiply(word, frame.images[number, half], word)
    return power


@subroutine
def _image(frame: _Frame, wires: Integers, letters: Integers) -> int:
    power = 0
    for k in range(len(wires)):
        power += _append_letter(frame, wires[k], letters[k])
    return power


@subroutine
def _conjugate(frame: _Frame, table: Table, gate: Record) -> None:
    """A quarter turn about G sends a letter P that anticommutes with it to iGP."""
    wires, letters = table.wires[gate.start : gate.stop], table.letters[gate.start : gate.stop]
    power, axis = _image(frame, wires, letters), frame.words[frame.counts[0]]
    for k in range(len(wires)):
        number = frame.numbers[wires[k]]
        for half in range(2):
            if letters[k] != (_X, _Z)[half]:
                frame.powers[number, half] += gate.index
                if gate.index & 1:
                    image = frame.images[number, half]
                    frame.powers[number, half] += power + multiply(axis, image, image)
                frame.powers[number, half] &= 3
    for block in range(len(axis)):
        axis[block] = 0


@subroutine
def _add_gate(frame: _Frame, table: Table, gate: Record) -> int:
    """Add the gate's probes and moves, and give the number of probes."""
    high, low = table.wires[gate.start], table.wires[gate.stop - 1]
    if gate.kind == TRANSFER:
        return _add_transfer(frame, table.matrices[gate.index], high, low)
    if gate.kind == DEPOLARIZE:
        n_probes = _add_probes(frame, high, low)
        _add_shrinking(frame, gate, n_probes)
        return n_probes
    return _add_turn(frame, table, gate)


@subroutine
def _add_turn(frame: _Frame, table: Table, gate: Record) -> int:
    """A rotation about G sends P to cos θ P + i sin θ GP. A decay only shrinks P."""
    entries = slice(gate.start, gate.stop)
    power, axis = _image(frame, table.wires[entries], table.letters[entries]), frame.counts[0]
    frame.counts[0] += 1
    if gate.kind == DECAY:
        _add_shrinking(frame, gate, 1)
    elif gate.factor == ONE:
        _add_move(frame, 1, STAYS, 0, ONE, np.cos(gate.constant))
        _add_move(frame, 1, axis, power + 1, ONE, np.sin(gate.constant))
    else:
        _add_move(frame, 1, STAYS, 0, gate.factor, 1.0)
        _add_move(frame, 1, axis, power + 1, gate.factor + 1, 1.0)
    return 1


@subroutine
def _add_shrinking(frame: _Frame, gate: Record, n_probes: int) -> None:
    weight = np.exp(-gate.constant) if gate.factor == ONE else 1.0
    for source in range(1, 1 << n_probes):
        _add_move(frame, source, STAYS, 0, gate.factor, weight)


@subroutine
def _add_probes(frame: _Frame, high: int, low: int) -> int:
    """With Y and X as each wire's probes, a word's class is the number of its letters there."""
    n_probes = 2 if high == low else 4
    for probe in range(n_probes):
        _append_letter(frame, high if probe >> 1 else low, _X if probe & 1 else _Y)
        frame.counts[0] += 1
    return n_probes


@subroutine
def _add_transfer(frame: _Frame, matrix: np.ndarray, high: int, low: int) -> int:
    n_probes = _add_probes(frame, high, low)
    for source in range(1, 1 << n_probes):
        for target in range(1 << n_probes):
            if not matrix[source, target]:
                continue
            multiplier, power, change = STAYS, 0, source ^ target
            if change:
                multiplier = frame.counts[0]
                for wire, shift in ((high, 2), (low, 0)):
                    letter = change >> shift & 3
                    power += _append_letter(frame, wire, letter)
                    power -= POWERS_OF_I[letter, source >> shift & 3]
                frame.counts[0] += 1
            _add_move(frame, source, multiplier, power, ONE, matrix[source, target])
    return n_probes


@inner
def _add_move(
    frame: _Frame, source: int, multiplier: int, power: int, factor: int, weight: float
) -> None:
    move = frame.moves[frame.counts[1]]
    move.source, move.multiplier, move.power = source, multiplier, power
    move.factor, move.weight = factor, weight
    frame.counts[1] += 1
