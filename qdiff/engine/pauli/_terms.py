"""A sum of Pauli words in slots, and the kernel that carries it through a plan's actions.

Words are found in two ways. A hash table finds one word. A bit set for each bit of a word lets a
few exclusive ors find all that anticommute with a probe, 64 slots at a time. A word that dies keeps
its slot until the sum is next copied.

A term's coefficient is ``weight * node``, where *nodes* are the numbers of a recorded program, and
its *steps* add one node, times a factor and a weight, to another. With a cutoff, a term also has
its `value` at one row of angles.
"""

from typing import Annotated, NamedTuple

import numpy as np

from qdiff._arrays import Floats, Integers
from qdiff.engine.compiler import Record, Records, inner, kernel, subroutine
from qdiff.engine.lanes import prefetch
from qdiff.engine.pauli._frame import STAYS, Plan
from qdiff.engine.pauli._table import ONE
from qdiff.engine.pauli._words import fingerprint, lowest_bit, mix, multiply

STEP = np.dtype([("target", "i4"), ("source", "i4"), ("factor", "i4"), ("weight", "f8")])
#: `slope` is about the largest derivative of the value in any one parameter. `hash` is the
#: `fingerprint` of the word's product with the measured one.
TERM = np.dtype(
    [("value", "f8"), ("weight", "f8"), ("hash", "i8"), ("slope", "f4"), ("node", "i4")]
)
#: A term that an action changes, as it was before.
ACTIVE = np.dtype([("slot", "i4"), ("kind", "i4"), *TERM.descr])
PROGRESS = np.dtype(
    [
        *((name, "i8") for name in ("action", "n_slots", "n_steps", "n_nodes")),
        ("first_new_node", "i8"),  # made by the current action, and so still open to sums
        ("wanted", "i8"),  # the room that the next action needs, in slots and in steps
        ("dropped", "f8"),
        ("cutoff", "f8"),
        ("is_recording", "?"),
    ],
    align=True,
)
_LOOK_AHEAD = 12
_SLOT = (1 << 32) - 1


class Terms(NamedTuple):
    words: Annotated[Integers, "slots blocks"]
    terms: Records
    alive: Integers  # a bit for each slot
    with_bit: Annotated[Integers, "bits_of_a_word slots/64"]
    places: Integers  # the hash table: half of a word's hash above its slot + 1, or 0
    probed: Annotated[Integers, "4 slots/64"]
    active: Records
    product: Integers  # room for one word


@kernel
def advance(plan: Plan, factors: Floats, sum_: Terms, steps: Records, progress: Records) -> None:
    """Apply the actions from `progress` on, until the end or until one lacks room."""
    state = progress[0]
    while state.action < len(plan.actions):
        action = plan.actions[state.action]
        n_active = _gather(plan, action, sum_, state.n_slots)
        moves = plan.moves[action.move : action.move + action.n_moves]
        if n_active and not _apply(plan, moves, factors, sum_, n_active, steps, state):
            return
        state.action += 1
    state.wanted = 0


@subroutine
def _gather(plan: Plan, action: Record, sum_: Terms, n_slots: int) -> int:
    """Copy the terms that anticommute with any probe to `active`, with their classes."""
    n_chunks, n_blocks = (n_slots + 63) >> 6, plan.words.shape[1] >> 1
    for k in range(action.n_probes):
        probed = sum_.probed[k]
        for chunk in range(n_chunks):
            probed[chunk] = 0
        for block in range(2 * n_blocks):
            bits = plan.words[action.probe + k, block]
            opposite = block + n_blocks if block < n_blocks else block - n_blocks
            while bits:
                with_bit = sum_.with_bit[64 * opposite + lowest_bit(bits)]
                for chunk in range(n_chunks):
                    probed[chunk] ^= with_bit[chunk]
                bits &= bits - 1
    n_active = 0
    for chunk in range(n_chunks):
        bits = 0
        for k in range(action.n_probes):
            bits |= sum_.probed[k, chunk]
        bits &= sum_.alive[chunk]
        while bits:
            bit, kind = lowest_bit(bits), 0
            for k in range(action.n_probes):
                kind |= (sum_.probed[k, chunk] >> bit & 1) << k
            active, term = sum_.active[n_active], sum_.terms[64 * chunk + bit]
            active.slot, active.kind = 64 * chunk + bit, kind
            active.value, active.slope = term.value, term.slope
            active.weight, active.node, active.hash = term.weight, term.node, term.hash
            n_active += 1
            bits &= bits - 1
    return n_active


@subroutine
def _apply(
    plan: Plan,
    moves: Records,
    factors: Floats,
    sum_: Terms,
    n_active: int,
    steps: Records,
    state: Record,
) -> bool:
    actives = sum_.active[:n_active]
    most_moves = run = 0
    for k in range(len(moves)):
        run = run * (k > 0 and moves[k].source == moves[k - 1].source)
        run += moves[k].multiplier != STAYS
        most_moves = max(most_moves, run)
    state.wanted = n_active * most_moves
    n_steps = state.n_steps + n_active + 2 * state.wanted
    if state.n_slots + state.wanted > len(sum_.terms):
        return False
    if state.is_recording and n_steps > len(steps):
        state.wanted = 0
        return False

    state.first_new_node = state.n_nodes
    for active in actives:
        _kill(sum_, active.slot)
    for move in moves:
        if move.multiplier == STAYS:
            for active in actives:
                if active.kind == move.source:
                    _add(sum_, active.slot, active, move, 1.0, factors, steps, state)
    for move in moves:
        if move.multiplier != STAYS:
            _move(plan.words[move.multiplier], move, factors, sum_, actives, steps, state)
    if state.cutoff:
        for active in actives:
            term = sum_.terms[active.slot]
            if _is_alive(sum_, active.slot) and max(abs(term.value), term.slope) < state.cutoff:
                state.dropped += term.value**2
                _kill(sum_, active.slot)
    return True


@subroutine
def _move(
    multiplier: Integers,
    move: Record,
    factors: Floats,
    sum_: Terms,
    actives: Records,
    steps: Records,
    state: Record,
) -> None:
    """Add each active term of the move's class to the term of its product with `multiplier`."""
    change, n_blocks = fingerprint(multiplier), len(multiplier)
    for k in range(len(actives)):
        active, later = actives[k], actives[min(k + _LOOK_AHEAD, len(actives) - 1)]
        prefetch(sum_.places, _home(sum_, later.hash ^ change))
        prefetch(sum_.words, later.slot * n_blocks)
        if active.kind != move.source:
            continue
        place = _find(sum_, active.hash ^ change, sum_.words[active.slot], multiplier)
        slot = (sum_.places[place] & _SLOT) - 1
        if state.cutoff and (slot < 0 or not _is_alive(sum_, slot)):
            value, slope = _contribution(active, move, factors, state)
            if max(abs(value), slope) < state.cutoff:
                state.dropped += value**2
                continue
        power = move.power + multiply(multiplier, sum_.words[active.slot], sum_.product)
        if slot < 0:
            slot = _insert(sum_, sum_.product, active.hash ^ change, place, state)
        _add(sum_, slot, active, move, 1.0 - (power & 2), factors, steps, state)


@inner
def _contribution(
    active: Record, move: Record, factors: Floats, state: Record
) -> tuple[float, float]:
    """The value that a move carries and, where a gradient is wanted, its slope."""
    scale = move.weight * factors[move.factor]
    if not state.is_recording:
        return scale * active.value, 0.0
    own_slope = 0.0 if move.factor == ONE else abs(active.value)
    return scale * active.value, max(abs(scale) * active.slope, own_slope)


@inner
def _add(
    sum_: Terms,
    slot: int,
    active: Record,
    move: Record,
    sign: float,
    factors: Floats,
    steps: Records,
    state: Record,
) -> None:
    """Add what `move` makes of `active` to the term in `slot`."""
    term, was_alive = sum_.terms[slot], _is_alive(sum_, slot)
    sum_.alive[slot >> 6] |= 1 << (slot & 63)
    if state.cutoff:
        value, slope = _contribution(active, move, factors, state)
        term.value = sign * value + (term.value if was_alive else 0.0)
        term.slope = max(slope, term.slope if was_alive else 0.0)
    if not state.is_recording:
        return
    weight = sign * move.weight * active.weight
    if not was_alive and move.factor == ONE:  # a constant multiple costs no step
        term.node, term.weight = active.node, weight
        return
    if not was_alive or term.node < state.first_new_node:
        if was_alive:
            _record(steps, state, state.n_nodes, term.node, ONE, term.weight)
        term.node, term.weight = state.n_nodes, 1.0
        state.n_nodes += 1
    _record(steps, state, term.node, active.node, move.factor, weight)


@inner
def _record(
    steps: Records, state: Record, target: int, source: int, factor: int, weight: float
) -> None:
    step = steps[state.n_steps]
    step.target, step.source, step.factor, step.weight = target, source, factor, weight
    state.n_steps += 1


@inner
def _is_alive(sum_: Terms, slot: int) -> bool:
    return sum_.alive[slot >> 6] >> (slot & 63) & 1 != 0


@inner
def _kill(sum_: Terms, slot: int) -> None:
    sum_.alive[slot >> 6] &= ~(1 << (slot & 63))


@inner
def _home(sum_: Terms, hash_: int) -> int:
    return mix(hash_) & (len(sum_.places) - 1)


@inner
def _find(sum_: Terms, hash_: int, left: Integers, right: Integers) -> int:
    """The place that holds the product of two words, or else the free one for it."""
    place = _home(sum_, hash_)
    while sum_.places[place]:
        if (sum_.places[place] ^ hash_) & ~_SLOT == 0:
            found, differences = sum_.words[(sum_.places[place] & _SLOT) - 1], 0
            for block in range(len(found)):
                differences |= left[block] ^ right[block] ^ found[block]
            if not differences:
                break
        place = (place + 1) & (len(sum_.places) - 1)
    return place


@inner
def _insert(sum_: Terms, word: Integers, hash_: int, place: int, state: Record) -> int:
    slot = state.n_slots
    state.n_slots += 1
    sum_.places[place], sum_.terms[slot].hash = hash_ & ~_SLOT | (slot + 1), hash_
    for block in range(len(word)):
        sum_.words[slot, block] = bits = word[block]
        while bits:
            sum_.with_bit[64 * block + lowest_bit(bits), slot >> 6] |= 1 << (slot & 63)
            bits &= bits - 1
    return slot


@kernel
def copy_alive(
    words: Integers, terms: Records, alive: Integers, new: Terms, progress: Records
) -> None:
    state = progress[0]
    state.n_slots = 0
    for chunk in range(len(alive)):
        bits = alive[chunk]
        while bits:
            old = 64 * chunk + lowest_bit(bits)
            place = _home(new, terms[old].hash)
            while new.places[place]:
                place = (place + 1) & (len(new.places) - 1)
            slot = _insert(new, words[old], terms[old].hash, place, state)
            new.terms[slot] = terms[old]
            new.alive[slot >> 6] |= 1 << (slot & 63)
            bits &= bits - 1
