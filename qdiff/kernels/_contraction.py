"""The exact covariant kernel with no state: a tensor network on the map's graph.

An amplitude is a sum over one bit of the bra and one of the ket on each wire. Taken together as a
variable with four values, that is a product of one factor a wire, which holds the two rows'
features, and a constant sign on each edge. The variables are summed out one at a time, for a tile
of pairs of rows at once.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from operator import iadd, mul
from typing import TypeGuard

import networkx as nx
import numpy as np

from qdiff._arrays import Array, Integers, is_tensor, is_traced, like, namespace
from qdiff._elimination import Term, eliminate, find_plan, sum_out_first
from qdiff._graphs import Edges
from qdiff.kernels._covariant import CovariantMap
from qdiff.kernels._map import BaseMap
from qdiff.kernels._states import MAX_STATE_WIRES
from qdiff.kernels._tiles import fill_tiles

MAX_TREEWIDTH = 9
_SIGNS = np.kron([[1, 1], [1, -1]], [[1, 1], [1, -1]])
# Entries of the largest factor, over all pairs of a tile.
_TILE, _CARD_TILE = 2**19, 2**24
# All factors of a tile, which a gradient holds at once, may be this many times larger.
_KEPT = 128


@dataclass(frozen=True)
class WirePlan:
    """An order in which to sum out the wires."""

    order: tuple[int, ...]
    #: For each step, the later steps whose wires share an edge with its wire.
    neighbours: tuple[tuple[int, ...], ...]
    treewidth: int
    #: Roughly, the multiplications for one entry of the matrix.
    cost: int


@lru_cache(maxsize=32)
def plan_wires(edges: Edges, n_wires: int) -> WirePlan:
    scopes = [*edges, *((wire,) for wire in range(n_wires))]
    plan = find_plan(scopes, [4] * n_wires, cheap=4**2, limit=4 ** (MAX_TREEWIDTH + 1))
    graph = nx.empty_graph(n_wires)
    graph.add_edges_from(edges)
    order = plan.order if plan.treewidth > MAX_TREEWIDTH else _depth_first(graph, plan.order)
    step_of = {wire: step for step, wire in enumerate(order)}
    neighbours = tuple(
        tuple(sorted(step_of[other] for other in graph[wire] if step_of[other] > step))
        for step, wire in enumerate(order)
    )
    return WirePlan(order, neighbours, plan.treewidth, plan.cost)


def _depth_first(graph: nx.Graph, order: tuple[int, ...]) -> tuple[int, ...]:
    """The same steps, but each straight after those that feed it, so that few messages wait."""
    tree, parts = nx.DiGraph(), nx.utils.UnionFind()
    latest: dict[int, int] = {}  # the last step so far in each connected part
    for wire in order:
        tree.add_node(wire)
        joined = {parts[other] for other in graph[wire] if other in tree}
        tree.add_edges_from((wire, latest.pop(part)) for part in sorted(joined))
        parts.union(wire, *joined)
        latest[parts[wire]] = wire
    return tuple(wire for root in latest.values() for wire in nx.dfs_postorder_nodes(tree, root))


def can_contract(feature_map: BaseMap) -> TypeGuard[CovariantMap]:
    """Whether it is the covariant circuit, which a subclass may have changed."""
    methods = ("operations", "__call__")
    return all(getattr(type(feature_map), m) is getattr(CovariantMap, m) for m in methods)


def should_contract(feature_map: CovariantMap, shape: tuple[int, int], forced: bool) -> bool:
    """Whether to contract a matrix of ``shape``: if ``forced`` to, or if states are slower."""
    edges, n_wires = feature_map.graph()
    plan = plan_wires(edges, n_wires)
    if plan.treewidth > MAX_TREEWIDTH and forced:
        raise ValueError(
            f"This graph of {n_wires} wires is too dense to contract: the best order found has "
            f"treewidth {plan.treewidth}, and the limit is {MAX_TREEWIDTH}. Remove edges, or "
            f"keep to {MAX_STATE_WIRES} wires, where states can be used."
        )
    if forced or plan.treewidth > MAX_TREEWIDTH:
        return forced
    # Rough nanoseconds of each way.
    pairs, rows = shape[0] * shape[1], sum(shape)
    by_states = 2**n_wires * (0.1 * pairs + n_wires * rows)
    return pairs * (2 * plan.cost + 40 * n_wires) < by_states


def fill_by_contraction(
    matrix: Array,
    feature_map: CovariantMap,
    X: Array,
    Y: Array | None,
    theta: Array,
    n_jobs: int | None,
) -> None:
    """Set ``matrix`` to the kernel of a graph whose plan is within ``MAX_TREEWIDTH``."""
    plan = plan_wires(*feature_map.graph())
    left = feature_map.wire_factors(X, theta)
    right = None if Y is None else feature_map.wire_factors(Y, theta)
    tile = partial(_contract, plan)
    if is_traced(left) or is_traced(right):
        from torch.utils.checkpoint import checkpoint

        # Recomputing a tile in the backward pass keeps memory flat in the number of pairs.
        tile = partial(checkpoint, tile, use_reentrant=False, preserve_rng_state=False)
    entries = _CARD_TILE if is_tensor(X) and X.is_cuda else _TILE
    size = max(1, math.isqrt(entries // max(4**plan.treewidth, 64, plan.cost // _KEPT)))
    fill_tiles(matrix, tile, left, right, size, n_jobs)


def _contract(plan: WirePlan, left: Array, right: Array | None) -> Array:
    """The kernel for every pair of a row of ``left`` and a row of ``right``."""
    other = left if right is None else right
    if right is None:
        rows, columns = np.triu_indices(len(left))
    else:
        rows, columns = np.indices((len(left), len(right))).reshape(2, -1)
    # Pairs go last, where they make long contiguous loops: (wires, out, in, rows).
    kets, bras = (list(namespace(w).moveaxis(w, 0, -1)) for w in (left, other.conj()))
    signs = like(_SIGNS[..., None], left, left.dtype)

    def buckets() -> Iterator[list[Term]]:
        for step, wire in enumerate(plan.order):
            ket, bra = _take(kets[wire], rows), _take(bras[wire], columns)
            own = reduce(iadd, map(mul, bra[:, :, None], ket))
            yield [((step,), own), *(((step, later), signs) for later in plan.neighbours[step])]

    # What is left is the amplitude of each connected part of the graph.
    parts = eliminate(buckets(), partial(sum_out_first, [4] * len(plan.order)))
    amplitude = reduce(mul, (part for _, part in parts))
    values = (amplitude * amplitude.conj()).real
    pair_of = np.empty((len(left), len(other)), dtype=int)
    pair_of[rows, columns] = np.arange(len(rows))
    if right is None:
        pair_of[columns, rows] = pair_of[rows, columns]
    return values[pair_of]


def _take(array: Array, index: Integers) -> Array:
    # NumPy's own indexing would leave the last axis strided.
    return array.take(index, axis=-1) if isinstance(array, np.ndarray) else array[..., index]
