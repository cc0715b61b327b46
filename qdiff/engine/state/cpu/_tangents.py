"""The sweeps, with the derivative of each state along a direction of the angles beside it.

A rotation exp(-iθP/2) whose angle moves at the rate v adds -ivP/2 times the state to that
*tangent*. The same holds for the cotangent on the way back, which gives the Hessian's product with
the direction for twice the work of a gradient. Only the first factor of an op may move.
"""

from itertools import pairwise

import numpy as np
from numpy import ndarray

from qdiff.engine.compiler import inner, kernel
from qdiff.engine.lanes import Tile, count_bits, gather, load, store
from qdiff.engine.state._stages import Stage
from qdiff.engine.state.cpu._sweeps import (
    _BACKWARDS,
    _FORWARDS,
    _NO_COLUMN,
    _ZERO,
    _apply_ops,
    _assign,
    _prepare_ops,
    _read,
    _write,
)
from qdiff.engine.state.cpu._tile_ops import (
    _WEIGHT,
    GATE_ENTRIES,
    PAULI,
    PHASE,
    Workspace,
    apply_gate,
    pauli_gate,
    sign_of,
    undo_rotation,
)


def split_moving(stage: Stage, is_moving: ndarray) -> tuple[Stage, ndarray]:
    """The stage with its ops cut before each factor that moves, and which start with one."""
    ops, moves, columns = [], [], stage.factors["column"]
    for op in stage.ops:
        factors = range(op["start"], op["stop"]) if op["kind"] <= PHASE else ()
        moving = [k for k in factors if columns[k] >= 0 and is_moving[columns[k]]]
        cuts = sorted({op["start"], op["stop"], *moving})
        for start, stop in pairwise(cuts) if moving else [(op["start"], op["stop"])]:
            ops.append(part := op.copy())
            part["start"], part["stop"] = start, stop
            moves.append(start in moving)
    return stage._replace(ops=np.array(ops, stage.ops.dtype)), np.array(moves, bool)


@inner
def _add_generator(
    stage: Stage, k: int, direction: ndarray, sign: float, work: Workspace, state: Tile, total: Tile
) -> None:
    """Add ∓ivP/2 times `state` to `total`, for the first factor of the op at `k`."""
    op = stage.ops[k]
    factor, weight = stage.factors[op.start], load(work.gates, GATE_ENTRIES * k + _WEIGHT).real
    rate = gather(direction, work.lanes[0], factor.column) * weight * (0.5 * sign * factor.scale)
    zero = rate * 0.0
    a, b = complex(zero, -rate * factor.z), complex(rate * factor.y, -rate * factor.x)
    if op.kind == PAULI:
        a, b = pauli_gate(complex(zero, rate), count_bits(op.targets & op.signs))
    i = 0
    for _ in range(1 << count_bits(op.free)):
        low = i | op.wanted
        if op.kind == PHASE:
            store(total, low, load(total, low) + load(state, low) * a * sign_of(low, op.signs))
        else:
            high, signed = low ^ op.targets, b * sign_of(low, op.signs)
            to_low, to_high = apply_gate(a, signed, load(state, low), load(state, high))
            store(total, low, load(total, low) + to_low)
            store(total, high, load(total, high) + to_high)
        i = (i - op.free) & op.free


@inner
def _undo(
    stage: Stage, k: int, work: Workspace, state: Tile, bra: Tile, n_lanes: int, gradients: ndarray
) -> None:
    """Undo the op at `k` on both tiles, and add its gradient between them to `gradients`."""
    op = stage.ops[k]
    if op.kind > PHASE:
        _apply_ops(stage, k, k + 1, work, state, _BACKWARDS)
        _apply_ops(stage, k, k + 1, work, bra, _BACKWARDS)
    elif work.acts[k]:
        undo_rotation(op, GATE_ENTRIES * k, work.gates, work.turns, stage.factors, state, bra)
        for index in range(op.start, op.stop):
            column = stage.factors[index].column
            for lane in range(n_lanes if column >= 0 else 0):
                gradients[work.lanes[0, lane] + column] += work.turns[index, 0, lane]


@kernel
def forward(
    stage: Stage,
    moves: ndarray,
    angles: ndarray,
    direction: ndarray,
    states: ndarray,
    start: int,
    stop: int,
    work: Workspace,
) -> None:
    """Apply a stage in place to `states`, which holds the states and then their tangents."""
    state, tangent, starts = work.tiles[0], work.tiles[1], work.lanes[2]
    for first in range(start, stop, len(starts)):
        _assign(first, stop, stage.outer, angles.shape[1], states.shape[2], work.lanes)
        _prepare_ops(stage, _ZERO, len(stage.ops), angles, work, _NO_COLUMN, 0.0)
        for which in range(2):
            _read(states[which], starts, stage.local, stage.before, work.tiles[which])
        done = _ZERO
        for k in range(len(stage.ops) + 1):
            if k == len(stage.ops) or moves[k]:
                _apply_ops(stage, done, k, work, state, _FORWARDS)
                _apply_ops(stage, done, k, work, tangent, _FORWARDS)
                done = k
            if k < len(stage.ops) and moves[k]:
                _add_generator(stage, k, direction, 1.0, work, state, tangent)
        for which in range(2):
            _write(work.tiles[which], stage.after, states[which], starts, stage.local, _ZERO)


@kernel
def backward(
    stage: Stage,
    moves: ndarray,
    angles: ndarray,
    direction: ndarray,
    states: ndarray,
    gradients: ndarray,
    start: int,
    stop: int,
    work: Workspace,
    twin: Workspace,
) -> None:
    """Undo a stage on the states, their tangents, the cotangents and theirs.

    The gradient's own derivative is added to `gradients`. Undoing an op overwrites its turns, so
    the `twin` is the same workspace with turns of its own.
    """
    state, tangent, bra, bra_tangent = work.tiles[0], work.tiles[1], work.tiles[2], work.tiles[3]
    starts = work.lanes[2]
    for first in range(start, stop, len(starts)):
        _assign(first, stop, stage.outer, angles.shape[1], states.shape[2], work.lanes)
        _prepare_ops(stage, _ZERO, len(stage.ops), angles, work, _NO_COLUMN, 0.0)
        for index in range(len(stage.factors)):
            store(twin.turns, index, load(work.turns, index))
        for which in range(4):
            _read(states[which], starts, stage.local, stage.after, work.tiles[which])
        n_lanes = min(len(starts), stop - first)
        for k in range(len(stage.ops) - 1, -1, -1):
            _undo(stage, k, work, tangent, bra, n_lanes, gradients)
            _undo(stage, k, twin, state, bra_tangent, n_lanes, gradients)
            if moves[k]:
                _add_generator(stage, k, direction, -1.0, work, state, tangent)
                _add_generator(stage, k, direction, -1.0, work, bra, bra_tangent)
        for which in range(4):
            _write(work.tiles[which], stage.before, states[which], starts, stage.local, _ZERO)
