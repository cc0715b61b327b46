"""One word's way back through a circuit: the memory that it takes, and what it leaves."""

import os
import threading
from contextlib import AbstractContextManager, ExitStack
from functools import cache
from typing import NamedTuple

import numpy as np

from qdiff._arrays import Floats, Integers
from qdiff._limits import SMALL_JOB_BYTES, memory_limit, require_memory
from qdiff.engine.compiler import Record, Records, allocating
from qdiff.engine.gates import Word
from qdiff.engine.pauli._frame import Plan, make_plan
from qdiff.engine.pauli._schedule import Cone, light_cone, schedule
from qdiff.engine.pauli._table import LETTERS, ONE, Table
from qdiff.engine.pauli._terms import ACTIVE, PROGRESS, STEP, TERM, Terms, advance, copy_alive
from qdiff.engine.threads import thread_count

_FIRST_SLOTS = 512
_FIRST_STEPS = 1 << 13
_ARRAYS_AT_ONCE = 4  # the words and the steps, each with its larger copy


class TooManyWords(MemoryError):
    """Pauli propagation would exceed its limit of Pauli words or of recorded operations.

    Examples
    --------
    >>> issubclass(TooManyWords, MemoryError)
    True
    """


def too_many(limit: int, things: str, cutoff: float) -> TooManyWords:
    needs = f"needs more than {limit:,} {things}"
    if cutoff:
        return TooManyWords(f"With cutoff={cutoff:g}, this circuit {needs}. Raise the cutoff.")
    return TooManyWords(
        f"Exact Pauli propagation of this circuit {needs}. Use fewer layers or more local "
        "observables, or give qdiff.pauli a cutoff, such as cutoff=1e-4. That drops smaller "
        "coefficients, so it trades an error of unknown size for speed: check dropped_weight()."
    )


class Limits(NamedTuple):
    """The most words in one sum, and the most steps in one recording or one program."""

    words: int
    steps: int


class Propagated(NamedTuple):
    value: float  # with a cutoff
    dropped: float
    steps: Records  # if recorded. Node 0 is 1, and the last step's target is the expectation


class _Memory(ExitStack):
    """Words that outgrow a thread's share take turns, or many cores would fill the memory."""

    _has_turn = False

    def take(self, n_bytes: int) -> None:
        if self._has_turn or n_bytes <= SMALL_JOB_BYTES:
            return
        if n_bytes * _ARRAYS_AT_ONCE * thread_count() > memory_limit():
            self._has_turn = self.enter_context(_turn(os.getpid()))


@cache
def _turn(process_id: int) -> AbstractContextManager[bool]:
    """Keyed by process, since a forked child would inherit a lock that nobody releases."""
    return threading.Lock()


def cone_of(table: Table, word: Word) -> Cone:
    return light_cone(table, *_as_arrays(word))


def plan_of(table: Table, word: Word) -> Plan:
    cone = cone_of(table, word)
    return make_plan(table, cone.wires, schedule(table, cone), *_as_arrays(word))


def _as_arrays(word: Word) -> tuple[Integers, Integers]:
    return np.array([wire for wire, _ in word]), np.array([LETTERS[axis] for _, axis in word])


def record(plan: Plan, limits: Limits) -> Records:
    """The steps that give the word's expectation at any angles."""
    return propagate(plan, np.ones(1), 0.0, limits, is_recording=True).steps


def propagate(
    plan: Plan, factors: Floats, cutoff: float, limits: Limits, *, is_recording: bool
) -> Propagated:
    """Carry the word back at one row's `factors`, and drop terms below `cutoff` after each gate.

    While recording, a term stays if its value or its derivative reaches the cutoff. Otherwise a
    rotation by 0 would lose its whole gradient.
    """
    progress = np.zeros(1, PROGRESS)
    state = progress[0]
    state["n_nodes"], state["cutoff"], state["is_recording"] = 1, cutoff, is_recording
    first = np.array([(plan.sign, plan.sign, 0, 0.0, 0)], TERM)
    sum_ = _new_terms(_FIRST_SLOTS, plan.words.shape[1])
    copy_alive(plan.words[-1:], first, np.ones(1, int), sum_, progress)
    steps = np.empty(_FIRST_STEPS if is_recording else 0, STEP)
    with _Memory() as memory:
        while True:
            advance(plan, factors, sum_, steps, progress)
            if state["action"] == len(plan.actions):
                break
            if state["wanted"]:
                sum_ = _with_room(sum_, progress, limits.words, memory)
            else:
                steps = _longer(steps, state, limits.steps, memory)

    # Every wire has been read, so only the identity can be left.
    chunks = np.flatnonzero(sum_.alive)
    if not len(chunks):
        return Propagated(0.0, state["dropped"], np.array([(1, 0, ONE, 0.0)], STEP))
    term = sum_.terms[64 * chunks[0] + np.bitwise_count(sum_.alive[chunks[0]].view("u8") - 1)]
    if is_recording:
        steps = _pruned(steps[: state["n_steps"]], state["n_nodes"], term["node"], term["weight"])
    return Propagated(term["value"], state["dropped"], steps)


def _new_terms(n_slots: int, n_blocks: int) -> Terms:
    n_chunks = n_slots // 64
    return Terms(
        words=np.empty((n_slots, n_blocks), int),
        terms=np.empty(n_slots, TERM),
        alive=np.zeros(n_chunks, int),
        with_bit=np.zeros((64 * n_blocks, n_chunks + 8), int),  # so rows share no cache set
        places=np.zeros(2 * n_slots, int),
        probed=np.empty((4, n_chunks), int),
        active=np.empty(n_slots, ACTIVE),
        product=np.empty(n_blocks, int),
    )


def _with_room(old: Terms, progress: Records, most_words: int, memory: _Memory) -> Terms:
    n_words = int(np.bitwise_count(old.alive.view("u8")).sum() + progress[0]["wanted"])
    if n_words > most_words:
        raise too_many(most_words, "Pauli words at once", progress[0]["cutoff"])
    n_slots, n_blocks = max(_FIRST_SLOTS, 1 << (3 * n_words // 2).bit_length()), old.words.shape[1]
    n_bytes = n_slots * (16 * n_blocks + 16 + TERM.itemsize + ACTIVE.itemsize)
    require_memory(n_bytes, f"A sum of {n_words:,} Pauli words", "Raise the cutoff.")
    memory.take(n_bytes)
    new = _new_terms(n_slots, n_blocks)
    copy_alive(old.words, old.terms, old.alive, new, progress)
    return new


def _longer(steps: Records, state: Record, most_steps: int, memory: _Memory) -> Records:
    if len(steps) >= most_steps:
        raise too_many(most_steps, "steps", state["cutoff"])
    n_steps = min(4 * len(steps), most_steps)
    memory.take(n_steps * STEP.itemsize)
    longer = np.empty(n_steps, STEP)
    longer.view("u1")[: steps.nbytes] = steps.view("u1")  # NumPy copies records field by field
    return longer


@allocating
def _pruned(steps: Records, n_nodes: int, node: int, weight: float) -> Records:
    """The steps that reach `node`, renumbered, and one more that gives it its weight."""
    numbers = np.zeros(n_nodes, np.int32)
    numbers[node], n_kept = 1, 0
    for k in range(len(steps) - 1, -1, -1):
        if numbers[steps[k].target]:
            numbers[steps[k].source] = 1
            n_kept += 1
    numbers[0], n_used = 0, 1
    for k in range(1, n_nodes):
        if numbers[k]:
            numbers[k] = n_used
            n_used += 1
    kept, n_kept = np.empty(n_kept + 1, STEP), 0
    for step in steps:
        if numbers[step.target]:
            kept[n_kept] = step
            kept[n_kept].target, kept[n_kept].source = numbers[step.target], numbers[step.source]
            n_kept += 1
    last = kept[-1]
    last.target, last.source, last.factor, last.weight = n_used, numbers[node], ONE, weight
    return kept
