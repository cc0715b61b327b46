"""The tables that a query needs, with all its conditions turned into plain observations."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import count
from typing import Annotated, NamedTuple, Self

import networkx as nx
import numpy as np

from qdiff._arrays import Array, is_tensor, like, namespace
from qdiff.bayes._names import ByName, Names
from qdiff.bayes._node import Node
from qdiff.bayes._query import Query


class Factor(NamedTuple):
    """A table with an axis for each node of ``scope``. A node's own axis follows its parents'."""

    scope: Names
    table: Annotated[Array, "*scope"]

    @property
    def name(self) -> Hashable:
        return self.scope[-1]

    def given(self, states: ByName[int]) -> "Factor":
        """The part of the table where some nodes are in these states, without their axes."""
        if states.keys().isdisjoint(self.scope):
            return self
        index = tuple([states.get(name, slice(None)) for name in self.scope])
        return Factor(tuple([name for name in self.scope if name not in states]), self.table[index])


@dataclass(frozen=True)
class Reading:
    """The name of a virtual child, which is observed in place of uncertain evidence on ``node``."""

    node: Hashable


@dataclass(frozen=True)
class Subnetwork:
    """The part of a network that bears on a query: P(asked, observed) is its sum over the rest."""

    #: A table for each node, parents before their children.
    factors: list[Factor]
    asked: Names
    observed: dict[Hashable, int]
    #: The observed nodes that `connected` has left out.
    ignored: tuple[Hashable, ...] = ()

    @property
    def n_qubits(self) -> int:
        """An observed node needs one qubit, for match or mismatch."""
        return sum(
            1 if scope[-1] in self.observed else count_bits(table.shape[-1])
            for scope, table in self.factors
        )

    def connected(self) -> Self:
        """Without what the evidence cuts off from the query, which matters to P(evidence) alone."""
        graph = nx.Graph(
            {f.name: [name for name in f.scope if name not in self.observed] for f in self.factors}
        )
        needed: set[Hashable] = set()
        for name in self.asked:
            if name not in needed:
                needed |= nx.node_connected_component(graph, name)
        absent = (name for name in self.observed if name not in needed)
        return replace(
            self,
            factors=[factor for factor in self.factors if factor.name in needed],
            ignored=tuple(dict.fromkeys(n.node if isinstance(n, Reading) else n for n in absent)),
        )


@cache
def count_bits(n_states: int) -> int:
    return max(1, (n_states - 1).bit_length())


def number_wires(factors: Sequence[Factor]) -> dict[Hashable, list[int]]:
    numbers = count()
    return {f.name: [next(numbers) for _ in range(count_bits(f.table.shape[-1]))] for f in factors}


def prune(nodes: ByName[Node], query: Query) -> Subnetwork:
    """Keep the ancestors of the asked and observed nodes. A node that is set has none."""
    weights, observed = query.weights, dict(query.observed)
    needed = {*query.asked, *observed}
    factors = []  # children first
    for name, node in reversed(list(nodes.items())):
        if name not in needed and name not in weights:
            continue
        factor = factor_of(node)
        if name in weights:
            reading = acceptance(weights[name])
            if name in needed:
                observed[Reading(name)] = 1
                factors.append(Factor((name, Reading(name)), reading))
            else:  # only its reading matters, which can then take its place
                observed[name] = 1
                table, reading = alike([factor.table, reading])
                factor = Factor(factor.scope, table @ reading)
        if query.intervened:
            factor = factor.given(query.intervened)
        needed.update(factor.scope)
        factors.append(factor)
    return Subnetwork(factors[::-1], query.asked, observed)


def factor_of(node: Node) -> Factor:
    table: Array = node.table  # type: ignore[assignment]
    if is_tensor(table):  # its rows are rescaled here, so that a gradient sees that
        table = table.double() / table.double().sum(-1, keepdim=True)
    return Factor((*node.parents, node.name), table)


def acceptance(weights: Annotated[Array, "states"]) -> Annotated[Array, "states 2"]:
    """The table of a `Reading`: in each state, the chance of a mismatch and of a match."""
    return namespace(weights).stack([1 - weights, weights], -1)


def alike(tables: list[Array]) -> list[Array]:
    """All as tensors on one device, if any is a tensor."""
    tensor = next(
        (table for table in tables if not isinstance(table, np.ndarray | np.generic)), None
    )
    return tables if tensor is None else [like(table, tensor) for table in tables]


def observe(factor: Factor, evidence: ByName[int]) -> Factor:
    """Simplify a node's table in ways that change only the outcomes that will be rejected.

    Observed parents are taken at their observed state, so they control nothing. An observed node
    keeps two states: a mismatch, and a match.
    """
    factor = factor.given({name: evidence[name] for name in factor.scope[:-1] if name in evidence})
    if factor.name not in evidence:
        return factor
    table, state = factor.table, evidence[factor.name]
    others = table[..., :state].sum(-1) + table[..., state + 1 :].sum(-1)
    return Factor(factor.scope, namespace(table).stack([others, table[..., state]], -1))
