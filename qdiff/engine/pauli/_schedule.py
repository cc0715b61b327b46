"""Which gates a word meets on its way back through a circuit, and in what order.

Once a wire has no gate left it is read in |0⟩: words with X or Y there vanish, and those that
differ by its Z merge. So wires are finished one at a time, as in the contraction of a tensor
network, and the sum only ever spans the wires that are open.
"""

import heapq
from typing import NamedTuple

import numpy as np

from qdiff._arrays import Integers
from qdiff.engine.compiler import Record, allocating, inner
from qdiff.engine.pauli._table import CLIFFORD, ROTATION, TRANSFER, Table
from qdiff.engine.pauli._words import lowest_bit

_ONLY_I = 1  # a set of letters has bit k for letter k


class Cone(NamedTuple):
    gates: Integers  # the last one first
    wires: Integers


@allocating
def light_cone(table: Table, wires: Integers, letters: Integers) -> Cone:
    """The gates that can change the word. One that commutes with all that may reach it cannot."""
    possible = np.full(len(table.last), _ONLY_I, np.uint8)
    is_open = np.zeros(len(table.last), np.bool_)
    pending = [-table.last[wire] for wire in wires]  # a heap, with the latest gate on top
    heapq.heapify(pending)
    for k, wire in enumerate(wires):
        possible[wire], is_open[wire] = 1 << letters[k], True
    kept, latest = [], -1
    while pending and pending[0] <= 0:
        index = -heapq.heappop(pending)
        if index == latest:
            continue
        latest, gate = index, table.gates[index]
        is_transfer = gate.kind == TRANSFER
        acts = _transfer(table, gate, possible) if is_transfer else _turn(table, gate, possible)
        if acts:
            kept.append(index)
        for entry in range(gate.start, gate.stop):
            is_open[table.wires[entry]] |= acts
            if possible[table.wires[entry]] != _ONLY_I:
                heapq.heappush(pending, -table.previous[entry])
    return Cone(np.array(kept), np.flatnonzero(is_open))


@inner
def _turn(table: Table, gate: Record, possible: np.ndarray) -> bool:
    """Whether a gate that has no matrix acts. If so, add the letters that it may give."""
    acts = False
    for entry in range(gate.start, gate.stop):
        commuting = _ONLY_I | 1 << table.letters[entry]
        acts |= possible[table.wires[entry]] & ~commuting != 0
    if not acts or (gate.kind == CLIFFORD and gate.index == 0):
        return False
    if gate.kind != ROTATION and not (gate.kind == CLIFFORD and gate.index & 1):
        return True  # it only scales words
    for entry in range(gate.start, gate.stop):
        wire, axis = table.wires[entry], table.letters[entry]
        before = possible[wire]
        for letter in range(4):
            # Alone on its wire, a rotation leaves I and its own axis as they are.
            moves = gate.stop - gate.start > 1 or letter not in (0, axis)
            if moves and before >> letter & 1:
                possible[wire] |= 1 << (letter ^ axis)
    return True


@inner
def _transfer(table: Table, gate: Record, possible: np.ndarray) -> bool:
    matrix, low = table.matrices[gate.index], table.wires[gate.stop - 1]
    high = table.wires[gate.start]
    is_pair = gate.stop - gate.start == 2
    on_high = possible[high] if is_pair else _ONLY_I
    acts, to_high, to_low = False, 0, 0
    for source in range(16):
        if on_high >> (source >> 2) & 1 and possible[low] >> (source & 3) & 1:
            for target in range(16 if is_pair else 4):
                entry = matrix[source, target] if source else 1.0 * (target == 0)
                acts |= entry != (source == target)
                if entry:
                    to_high |= 1 << (target >> 2)
                    to_low |= 1 << (target & 3)
    possible[high] = to_high
    possible[low] = to_low
    return acts


@allocating
def schedule(table: Table, cone: Cone) -> Integers:
    """The cone's gates in the order to undo them, with ``~wire`` where a wire is finished.

    The next wire to finish is the one that waits for the fewest rotations.
    """
    waiting = _waiting_wires(table, cone)
    n_wires = len(cone.wires)
    costs = np.zeros(n_wires, np.int64)
    for k, index in enumerate(cone.gates):
        if table.gates[index].kind == ROTATION:
            _add_to(costs, waiting[k], 1)
    order, n_done = np.empty(len(cone.gates) + n_wires, np.int64), 0
    left = np.arange(len(cone.gates))
    for _ in range(n_wires):
        wire, n_left = int(costs.argmin()), 0
        for position in left:
            if waiting[position, wire >> 6] >> (wire & 63) & 1:
                order[n_done] = cone.gates[position]
                n_done += 1
                if table.gates[cone.gates[position]].kind == ROTATION:
                    _add_to(costs, waiting[position], -1)
            else:
                left[n_left] = position
                n_left += 1
        left = left[:n_left]
        order[n_done], costs[wire] = ~cone.wires[wire], len(cone.gates) + 1
        n_done += 1
    return order


@allocating
def _waiting_wires(table: Table, cone: Cone) -> Integers:
    """For each gate, the bits of the cone's wires that cannot be finished before it is undone.

    Gates in a run about one axis of a wire commute there, so they do not wait for each other.
    """
    n_wires, n_blocks = len(cone.wires), (len(cone.wires) + 63) >> 6
    waiting = np.zeros((len(cone.gates), n_blocks), np.int64)
    before_run = np.zeros((n_wires, n_blocks), np.int64)
    for wire in range(n_wires):
        before_run[wire, wire >> 6] = 1 << (wire & 63)
    with_run, axes = before_run.copy(), np.zeros(n_wires, np.int64)
    for position in range(len(cone.gates) - 1, -1, -1):
        gate = table.gates[cone.gates[position]]
        for entry in range(gate.start, gate.stop):
            wire = np.searchsorted(cone.wires, table.wires[entry])
            is_new_run = not table.letters[entry] or table.letters[entry] != axes[wire]
            axes[wire] = table.letters[entry]
            for block in range(n_blocks):
                if is_new_run:
                    before_run[wire, block] = with_run[wire, block]
                waiting[position, block] |= before_run[wire, block]
        for entry in range(gate.start, gate.stop):
            wire = np.searchsorted(cone.wires, table.wires[entry])
            for block in range(n_blocks):
                with_run[wire, block] |= waiting[position, block]
    return waiting


@inner
def _add_to(costs: Integers, members: Integers, amount: int) -> None:
    for block in range(len(members)):
        bits = members[block]
        while bits:
            costs[64 * block + lowest_bit(bits)] += amount
            bits &= bits - 1
