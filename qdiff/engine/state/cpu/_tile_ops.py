"""Each kind of op on a tile, forwards and backwards.

Every loop walks the submasks of ``op.free`` by ``i = (i - free) & free``, which skips controls
that fail and amplitudes outside the support with no test. `gates` is a tile with four entries for
each op: its matrix, as `prepare` leaves it for the rows now in the lanes.
"""

from typing import NamedTuple

import numpy as np

from qdiff.engine.compiler import Record, Records, inner, subroutine
from qdiff.engine.lanes import Tile, count_bits, gather, load, store
from qdiff.engine.state import _algebra
from qdiff.engine.state._fusion import Kind
from qdiff.engine.trigonometry import half_turn

rotate_after = inner(_algebra.rotate_after)
apply_gate = inner(_algebra.apply_gate)
pauli_gate = inner(_algebra.pauli_gate)
pauli_gradient = inner(_algebra.pauli_gradient)
axis_gradients = inner(_algebra.axis_gradients)
gradients_before = inner(_algebra.gradients_before)

ROTATE, PAULI, PHASE, FLIP, DENSE, DIAGONAL, ROW_MATRIX = map(int, Kind)
GATE_ENTRIES = 4
_WEIGHT = 2  # the entry of a rotation or a flip that holds its weight in each lane

_SIGNS = np.array([1.0, -1.0])


class Workspace(NamedTuple):
    """One thread's memory for a stage."""

    tiles: np.ndarray
    gates: Tile
    turns: Tile
    acts: np.ndarray  # whether each op acts in any lane
    lanes: np.ndarray  # for each lane: its angles' start, its outer bits, its block's start


@inner
def sign_of(index: int, signs: int) -> float:
    return _SIGNS[count_bits(index & signs) & 1]


@inner
def prepare(
    op: Record,
    slot: int,
    factors: Records,
    angles: np.ndarray,
    work: Workspace,
    column: int,
    shift: float,
) -> bool:
    """Work out an op's matrix in each lane, with `shift` added to the angles in `column`.

    A lane's weight is 0 where a control on an outer bit fails, and -1 where the outer bits flip
    a Pauli word's sign. Returns whether the op acts in any lane.
    """
    rows, outer, gates, turns = work.lanes[0], work.lanes[1], work.gates, work.turns
    if op.kind == ROW_MATRIX:
        for entry in range(GATE_ENTRIES):
            real = gather(angles, rows, op.start + 2 * entry)
            imag = gather(angles, rows, op.start + 2 * entry + 1)
            store(gates, slot + entry, complex(real, imag))
    if op.kind >= DENSE:
        return True

    store(gates, slot + _WEIGHT, 1 + 0j)
    if op.outer_tested | op.outer_signs:
        acts = False
        for lane in range(len(outer)):
            holds = outer[lane] & op.outer_tested == op.outer_wanted
            gates[slot + _WEIGHT, 0, lane] = holds * sign_of(outer[lane], op.outer_signs)
            acts |= holds
        if not acts:
            return False

    weight = load(gates, slot + _WEIGHT).real
    zero = weight * 0.0
    a, b = complex(zero + 1.0, zero), complex(zero, zero)
    for index in range(op.start, op.stop):
        factor = factors[index]
        if factor.column >= 0:
            value = gather(angles, rows, factor.column) + shift * (factor.column == column)
            turn = half_turn((value * factor.scale + factor.offset) * weight)
        else:
            acting = weight * weight
            turn = complex(acting * factor.cosine + (1.0 - acting), weight * factor.sine)
        store(turns, index, turn)
        if op.kind == PAULI:
            a, b = pauli_gate(turn, count_bits(op.targets & op.signs))
        else:
            a, b = rotate_after(a, b, turn, factor.x, factor.y, factor.z)
    store(gates, slot, a)
    store(gates, slot + 1, b)
    return True


@inner
def _mix_pair(tile: Tile, low: int, high: int, cosine: float, b: complex) -> None:
    """Apply a gate whose `a` is real, at three quarters of the cost."""
    old_low, old_high = load(tile, low), load(tile, high)
    store(tile, low, cosine * old_low - b.conjugate() * old_high)
    store(tile, high, cosine * old_high + b * old_low)


@subroutine
def _multiply_dense(op: Record, table: np.ndarray, tile: Tile, spare: Tile, undo: bool) -> None:
    size = 1 << count_bits(op.targets)
    down, across = (1, size) if undo else (size, 1)
    i = 0
    for _ in range(1 << count_bits(op.free)):
        member = 0
        for column in range(size):
            store(spare, column, load(tile, i | member))
            member = (member - op.targets) & op.targets
        for row in range(size):
            total = load(spare, 0) * 0.0
            for column in range(size):
                entry = table[op.start + row * down + column * across]
                if entry != 0:
                    total += load(spare, column) * (entry.conjugate() if undo else entry)
            store(tile, i | member, total)
            member = (member - op.targets) & op.targets
        i = (i - op.free) & op.free


@inner
def apply(
    op: Record, slot: int, gates: Tile, table: np.ndarray, tile: Tile, spare: Tile, undo: bool
) -> None:
    """Apply an op to a tile, or undo a unitary one."""
    free, wanted, targets, signs = op.free, op.wanted, op.targets, op.signs
    visits = 1 << count_bits(free)
    a, b = load(gates, slot), load(gates, slot + 1)
    if undo:
        a, b = a.conjugate(), -b
    i = 0
    if op.kind == ROTATE:
        for _ in range(visits):
            low, high = i | wanted, i | wanted | targets
            new_low, new_high = apply_gate(a, b, load(tile, low), load(tile, high))
            store(tile, low, new_low)
            store(tile, high, new_high)
            i = (i - free) & free
    elif op.kind == PAULI:
        for _ in range(visits):
            low = i | wanted
            _mix_pair(tile, low, low ^ targets, a.real, b * sign_of(low, signs))
            i = (i - free) & free
    elif op.kind == PHASE:
        for _ in range(visits):
            at = i | wanted
            store(tile, at, load(tile, at) * complex(a.real, a.imag * sign_of(at, signs)))
            i = (i - free) & free
    elif op.kind == FLIP:
        swap = load(gates, slot + _WEIGHT).real
        stay = 1.0 - swap
        for _ in range(visits):
            low, high = i | wanted, i | wanted | targets
            old_low, old_high = load(tile, low), load(tile, high)
            store(tile, low, old_low * stay + old_high * swap)
            store(tile, high, old_high * stay + old_low * swap)
            i = (i - free) & free
    elif op.kind == DIAGONAL:
        start, sign = op.start, -1.0 if undo else 1.0
        for _ in range(visits):
            entry = table[start + i]
            store(tile, i, load(tile, i) * complex(entry.real, entry.imag * sign))
            i = (i - free) & free
    elif op.kind == ROW_MATRIX:
        c, d = load(gates, slot + 2), load(gates, slot + 3)
        for _ in range(visits):
            old_low, old_high = load(tile, i), load(tile, i | targets)
            store(tile, i, a * old_low + b * old_high)
            store(tile, i | targets, c * old_low + d * old_high)
            i = (i - free) & free
    else:
        _multiply_dense(op, table, tile, spare, undo)


@inner
def undo_rotation(
    op: Record, slot: int, gates: Tile, turns: Tile, factors: Records, tile: Tile, bra: Tile
) -> None:
    """Undo a rotation on the state in `tile`, and on its cotangent in `bra`.

    Each factor's entry in `turns` is replaced by the loss's gradient in that factor's column.
    """
    free, wanted, targets, signs = op.free, op.wanted, op.targets, op.signs
    visits = 1 << count_bits(free)
    a, b = load(gates, slot), load(gates, slot + 1)
    weight = load(gates, slot + _WEIGHT).real
    gx = gy = gz = weight * 0.0
    i = 0
    if op.kind == ROTATE:
        for _ in range(visits):
            low, high = i | wanted, i | wanted | targets
            state_pair = load(tile, low), load(tile, high)
            bra_pair = load(bra, low), load(bra, high)
            x, y, z = axis_gradients(state_pair[0], state_pair[1], bra_pair[0], bra_pair[1])
            gx, gy, gz = gx + x, gy + y, gz + z
            state_pair = apply_gate(a.conjugate(), -b, state_pair[0], state_pair[1])
            store(tile, low, state_pair[0])
            store(tile, high, state_pair[1])
            bra_pair = apply_gate(a.conjugate(), -b, bra_pair[0], bra_pair[1])
            store(bra, low, bra_pair[0])
            store(bra, high, bra_pair[1])
            i = (i - free) & free
    elif op.kind == PAULI:
        for _ in range(visits):
            low, high = i | wanted, (i | wanted) ^ targets
            sign = sign_of(low, signs)
            x, y, z = axis_gradients(
                load(tile, low), load(tile, high), load(bra, low), load(bra, high)
            )
            gx, gy = gx + x * sign, gy + y * sign
            _mix_pair(tile, low, high, a.real, -b * sign)
            _mix_pair(bra, low, high, a.real, -b * sign)
            i = (i - free) & free
        gz = pauli_gradient(gx, gy, count_bits(targets & signs))  # a word's axis is filed as Z
    else:
        for _ in range(visits):
            at = i | wanted
            sign, amplitude, cotangent = sign_of(at, signs), load(tile, at), load(bra, at)
            gz += (cotangent.conjugate() * amplitude).imag * sign
            back = complex(a.real, -a.imag * sign)
            store(tile, at, amplitude * back)
            store(bra, at, cotangent * back)
            i = (i - free) & free

    for index in range(op.stop - 1, op.start - 1, -1):
        factor = factors[index]
        gradient = (gx * factor.x + gy * factor.y + gz * factor.z) * weight * (0.5 * factor.scale)
        gx, gy, gz = gradients_before(gx, gy, gz, load(turns, index), factor.x, factor.y, factor.z)
        store(turns, index, complex(gradient, gradient))
