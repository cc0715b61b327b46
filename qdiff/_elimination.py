"""Variable elimination: a sum over a product of small tables, taken one variable at a time.

It contracts the covariant kernel's tensor network, and a Bayesian network's tables.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import reduce
from operator import iadd, mul
from typing import NamedTuple, TypeAlias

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
_MOST_FILL_NEIGHBOURS = 40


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
        The second rule is better and far slower. It is not tried if the first costs at most
        ``cheap`` a variable, nor if its largest product is hopelessly over ``limit``.
    kept, late : collection of int
        Variables that end the order, and are not summed out, or only after all the others.
    """
    graph: _Graph = [set() for _ in sizes]
    for scope in scopes:
        for variable in scope:
            graph[variable].update(scope)
    plan = _greedy([set(family) for family in graph], sizes, kept, late, by_fill=False)
    if plan.cost <= cheap * len(sizes) or plan.largest > limit**2:
        return plan
    other = _greedy(graph, sizes, kept, late, by_fill=True)
    return min(plan, other, key=lambda each: (max(each.largest, limit), each.cost))


def _greedy(
    graph: _Graph, sizes: Sequence[int], kept: Collection[int], late: Collection[int], by_fill: bool
) -> Plan:
    """``graph`` holds each variable's neighbours and the variable itself. It is used up."""
    size_of = sizes.__getitem__

    def key(variable: int) -> tuple[bool, int, int, int]:
        family = graph[variable]
        fill = _count_fill(graph, family) if by_fill else 0
        return variable in late, fill, math.prod(map(size_of, family)), variable

    keys = {variable: key(variable) for variable in range(len(sizes)) if variable not in kept}
    heap = sorted(keys.values())
    order = []
    treewidth, largest = len(kept) - 1, math.prod(map(size_of, kept))
    cost = largest
    while keys and treewidth <= HOPELESS_TREEWIDTH:
        _, fill, entries, variable = best = heapq.heappop(heap)
        if keys.get(variable) is not best:
            continue
        del keys[variable]
        order.append(variable)
        neighbours = graph[variable] - {variable}
        treewidth, largest = max(treewidth, len(neighbours)), max(largest, entries)
        cost += entries
        for other in neighbours:
            graph[other] |= neighbours
            graph[other].remove(variable)
        changed = neighbours | _bystanders(graph, neighbours) if fill else neighbours
        for other in changed:
            if other in keys:
                keys[other] = key(other)
                heapq.heappush(heap, keys[other])
    return Plan((*order, *keys, *kept), max(treewidth, 0), largest, cost)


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
