"""Variable elimination: a sum over a product of small tables, taken one variable at a time.

It contracts the covariant kernel's tensor network, and a Bayesian network's tables.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial, reduce
from operator import iadd, mul
from typing import NamedTuple, TypeAlias

import numpy as np

from qdiff._arrays import Array

Scope: TypeAlias = tuple[int, ...]
Term: TypeAlias = tuple[Scope, Array]
"""Variables, numbered by their steps and in that order, and an array with an axis for each.

One more axis may follow, for a batch.
"""
Operation: TypeAlias = Callable[[Array, Array], Array]
_Graph: TypeAlias = list[set[int]]

#: Past this treewidth nothing can be contracted, and the search for an order stops.
HOPELESS_TREEWIDTH = 100
#: The most variables that NumPy's einsum can name.
EINSUM_LABELS = 52
_EINSUM_OPERANDS = 3  # it has fast loops for so many
_MOST_FILL_NEIGHBOURS = 40
# The entries that a first sweep allows a product. That rises when a sweep leaves over this share.
_FIRST_BOUND, _STALLED = 16, 0.6


class Plan(NamedTuple):
    """An order in which to sum out variables, and what it takes."""

    order: tuple[int, ...]
    #: The most variables that one step leaves coupled.
    treewidth: int
    #: The entries of the largest product of tables, and of all of them together.
    largest: int
    cost: int


def find_plan(
    scopes: Collection[Sequence[int]],
    sizes: Sequence[int],
    *,
    cheap: int,
    limit: int,
    kept: Collection[int] = (),
    late: Collection[int] = (),
) -> Plan:
    """Order the variables greedily: by the size of their product, or by the edges that they add.

    Parameters
    ----------
    scopes : collection of sequence of int
        The variables of each table.
    sizes : sequence of int
        The number of values of each variable.
    cheap, limit : int
        A rough order comes first. Better ones take far longer, and are not sought if it costs at
        most ``cheap`` a variable, nor if its largest product is hopelessly over ``limit``.
    kept, late : collection of int
        Variables that end the order, and are not summed out, or only after all the others.
    """
    summed = [variable for variable in range(len(sizes)) if variable not in kept]
    stages = [[v for v in summed if v not in late], [v for v in summed if v in late]]

    def plan_by(rule: Callable[[_Order, list[int]], None]) -> Plan:
        order = _Order(scopes, sizes)
        for stage in stages:
            rule(order, stage)
        return order.finish(summed, kept)

    plan = plan_by(_by_sweeps)
    if plan.cost <= cheap * len(sizes) or plan.largest > limit**2:
        return plan
    others = [plan_by(partial(_greedy, by_fill=by_fill)) for by_fill in (False, True)]
    return min(*others, plan, key=lambda each: (max(each.largest, limit), each.cost))


class _Order:
    """An order in the making, and the graph of the variables that are left."""

    def __init__(self, scopes: Collection[Sequence[int]], sizes: Sequence[int]) -> None:
        self.size_of = sizes.__getitem__
        #: Each variable's neighbours, and the variable itself.
        self.graph: _Graph = [set() for _ in sizes]
        for scope in scopes:
            for variable in scope:
                self.graph[variable].update(scope)
        #: The entries of the product that each variable so far is summed out of.
        self.entries: dict[int, int] = {}
        self.treewidth = 0

    def append(self, variable: int, entries: int) -> None:
        """Take a variable out of the graph, and join its neighbours."""
        self.entries[variable] = entries
        neighbours = self.graph[variable]
        neighbours.discard(variable)
        if len(neighbours) > self.treewidth:
            self.treewidth = len(neighbours)
        for other in neighbours:
            family = self.graph[other]
            family |= neighbours
            family.remove(variable)

    def finish(self, summed: list[int], kept: Collection[int]) -> Plan:
        given_up = [variable for variable in summed if variable not in self.entries]
        entries = [*self.entries.values(), math.prod(map(self.size_of, kept))]
        treewidth = max(self.treewidth, len(kept) - 1)
        return Plan((*self.entries, *given_up, *kept), treewidth, max(entries), sum(entries))


def _by_sweeps(order: _Order, waiting: list[int]) -> None:
    """Sweep over the variables, and take those whose product is within a bound that rises.

    That is nearly the smallest first, and several times quicker than a heap.
    """
    graph, size_of, bound = order.graph, order.size_of, _FIRST_BOUND
    while waiting:
        passed = {}
        for variable in waiting:
            if order.treewidth > HOPELESS_TREEWIDTH:
                return
            entries = math.prod(map(size_of, graph[variable]))
            if entries <= bound:
                order.append(variable, entries)
            else:
                passed[variable] = entries
        if len(passed) > _STALLED * len(waiting):
            bound = max(2 * bound, min(passed.values()))
        waiting = list(passed)


def _greedy(order: _Order, waiting: list[int], by_fill: bool) -> None:
    """Always take the variable with the smallest product, or that adds the fewest edges."""
    graph = order.graph

    def key(variable: int) -> tuple[int, int, int]:
        family = graph[variable]
        fill = _count_fill(graph, family) if by_fill else 0
        return fill, math.prod(map(order.size_of, family)), variable

    keys = {variable: key(variable) for variable in waiting}
    heap = sorted(keys.values())
    while keys and order.treewidth <= HOPELESS_TREEWIDTH:
        fill, entries, variable = best = heapq.heappop(heap)
        if keys.get(variable) is not best:
            continue
        del keys[variable]
        neighbours = graph[variable] - {variable}
        order.append(variable, entries)
        for other in neighbours | _bystanders(graph, neighbours) if fill else neighbours:
            if other in keys:
                keys[other] = key(other)
                heapq.heappush(heap, keys[other])


def _count_fill(graph: _Graph, family: set[int]) -> int:
    """Twice the edges that would join all of ``family``; for a hub, just a large number."""
    if len(family) > _MOST_FILL_NEIGHBOURS:
        return len(family) ** 2
    return sum([len(family - graph[member]) for member in family])


def _bystanders(graph: _Graph, joined: set[int]) -> set[int]:
    """The variables next to two or more of ``joined``, whose fill a new edge may have changed."""
    once: set[int] = set()
    twice: set[int] = set()
    for member in joined:
        twice |= once & graph[member]
        once |= graph[member]
    return twice


def eliminate(buckets: Iterable[list[Term]], sum_out: Callable[[list[Term]], Term]) -> list[Term]:
    """Sum out a variable for each bucket, which holds the terms that begin with that variable.

    Returns the messages that no bucket took. They are on later variables, or on none.
    """
    waiting: dict[int | None, list[Term]] = defaultdict(list)
    for step, terms in enumerate(buckets):
        scope, message = sum_out(terms + waiting.pop(step, []))
        waiting[scope[0] if scope else None].append((scope, message))
    return [term for terms in waiting.values() for term in terms]


def aligned(terms: list[Term], sizes: Sequence[int]) -> tuple[Scope, list[Array]]:
    """All variables of ``terms``, and their arrays shaped to broadcast over those and a batch."""
    scope = sorted({variable for variables, _ in terms for variable in variables})
    return tuple(scope), [
        values.reshape(*[sizes[each] if each in variables else 1 for each in scope], -1)
        for variables, values in terms
    ]


def sum_out_first(sizes: Sequence[int], terms: list[Term], add: Operation = iadd) -> Term:
    """Multiply terms that share their first variable, and sum over it."""
    scope, (*smaller, largest) = aligned(sorted(terms, key=lambda term: len(term[0])), sizes)
    if not smaller and add is iadd:
        return scope[1:], largest.sum(0)
    # Summing while multiplying never builds the full product.
    return scope[1:], reduce(add, map(mul, reduce(mul, smaller), largest) if smaller else largest)


def einsum_terms(terms: list[Term], n_summed: int = 1) -> Term:
    """Multiply terms, and sum over the first ``n_summed`` of all their variables.

    It is quicker than `sum_out_first`, and takes axes in any order, but only NumPy's and no batch.
    """
    if len(terms) > _EINSUM_OPERANDS:
        # The product grows an axis at a time.
        terms = sorted(terms, key=lambda term: max(term[0], default=0), reverse=True)
        while len(terms) > _EINSUM_OPERANDS:
            terms[-_EINSUM_OPERANDS:] = [einsum_terms(terms[-_EINSUM_OPERANDS:], n_summed=0)]
    operands: list = []
    for variables, values in terms:
        operands += values, variables
    scope = kept = tuple(sorted(set().union(*operands[1::2])))
    if scope and scope[-1] >= EINSUM_LABELS:
        operands[1::2] = [[*map(scope.index, variables)] for variables in operands[1::2]]
        kept = tuple(range(len(scope)))
    return scope[n_summed:], np.einsum(*operands, kept[n_summed:])
