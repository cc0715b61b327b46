"""Classical inference on a query's tables, by variable elimination."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial, reduce
from itertools import chain
from operator import iadd, mul, or_
from typing import Annotated, NamedTuple

import numpy as np

from qdiff._arrays import Array, Floats, Integers, is_tensor, is_traced, to_numpy, transpose
from qdiff._elimination import (
    EINSUM_LABELS,
    HOPELESS_TREEWIDTH,
    Operation,
    Term,
    aligned,
    einsum_terms,
    eliminate,
    find_plan,
    sum_out_first,
)
from qdiff._limits import require_memory
from qdiff.bayes._factors import Factor, Subnetwork, alike
from qdiff.bayes._names import Names

# A closer look at the order takes about as long as this many entries a node.
_CHEAP = 4000
_MOST_MERGED_ENTRIES = 2**22
# A sum above this has lost nothing that matters to underflow.
_SAFE_TOTAL = 1e-200
_FEWER_NODES = "Ask about fewer nodes, observe nodes that are closer to them, or raise max_qubits."


class Scaled(NamedTuple):
    """``values`` × 2^``exponent``, which much evidence makes smaller than any float."""

    values: Array
    exponent: int = 0

    @property
    def unscaled(self) -> Array:
        return self.values * 2.0**self.exponent

    def __truediv__(self, other: "Scaled") -> Array:
        return self.values * (other.values**-1 * 2.0 ** (self.exponent - other.exponent))


class Contraction:
    """A sum over a product of tables, with its order planned and nothing computed yet.

    The nodes of ``kept`` stay as axes. Those of ``late`` go last, so that they can be decoded.
    """

    def __init__(
        self, factors: Sequence[Factor], limit: int, kept: Names = (), late: Names = ()
    ) -> None:
        names = chain.from_iterable([scope for scope, _ in factors])
        lengths = chain.from_iterable([table.shape for _, table in factors])
        sizes: dict[Hashable, int] = dict(zip(names, lengths, strict=True))
        numbers = {name: number for number, name in enumerate(sizes)}
        self.plan = find_plan(
            [[numbers[name] for name in scope] for scope, _ in factors],
            list(sizes.values()),
            cheap=_CHEAP,
            limit=limit,
            kept=dict.fromkeys(numbers[name] for name in kept),
            late={numbers[name] for name in late},
        )
        by_number = list(sizes)
        self._steps = {by_number[number]: step for step, number in enumerate(self.plan.order)}
        self._sizes = [sizes[name] for name in self._steps]
        self._factors, self._kept, self._late, self._limit = factors, kept, late, limit
        self._n_summed = len(sizes) - len(kept)

    @property
    def fits(self) -> bool:
        return self.plan.largest <= self._limit and self.plan.treewidth <= HOPELESS_TREEWIDTH

    def check_size(self, remedy: str = _FEWER_NODES) -> None:
        """Refuse a table that has more entries than the largest state allowed."""
        if self.fits:
            return
        limit = f"The limit is {self._limit:,}, as in a state of max_qubits."
        if (entries := math.prod(self._sizes[self._n_summed :])) > self._limit:
            raise ValueError(
                f"The joint table of these {len(self._kept)} nodes has {_count(entries)} entries. "
                f"{limit} Ask about fewer nodes, or for their most probable state."
            )
        more = " or more" if self.plan.treewidth > HOPELESS_TREEWIDTH else ""
        raise ValueError(
            f"This query is too dense to contract: the best order found has treewidth "
            f"{self.plan.treewidth}{more}, and a table of {_count(self.plan.largest)} entries. "
            f"{limit} {remedy}"
        )

    def total(self) -> Scaled:
        """The sum, with an axis for each kept node."""
        has_tensor = any(is_tensor(table) for _, table in self._factors)
        suits_einsum = not has_tensor and self.plan.treewidth < EINSUM_LABELS
        values = self._total_by_einsum() if suits_einsum else self._total_by_broadcasting()
        if to_numpy(values).sum() > _SAFE_TOTAL:
            return Scaled(values)
        (buckets, others), multiply = self._buckets(), _Rescaling()
        left = eliminate(buckets, lambda terms: self._sum_out(self._merged(terms, multiply)))
        return Scaled(self._product(left + others, multiply), multiply.exponent)

    def is_true(self) -> bool:
        """Of Boolean tables: whether some states make all of them true."""
        buckets, others = self._buckets()
        left = eliminate(buckets, partial(sum_out_first, self._sizes, add=or_))
        return all(to_numpy(values).all() for _, values in left + others)

    def maximum(self) -> Annotated[Integers, "late"]:
        """The likeliest joint state of the late nodes."""

        def best(counts: Integers, weights: Floats) -> Integers:
            return np.eye(weights.shape[1], dtype=np.int64)[weights.argmax(1)]

        return self._decode(1, np.maximum, best)[0][0]

    def sample(self, size: int, rng: np.random.Generator) -> tuple[Integers, Integers]:
        """Draw joint states of the late nodes. Returns the distinct ones, and their counts."""
        distinct = min(size, math.prod(self._sizes[-len(self._late) :]))
        n_bytes = 16 * distinct * (len(self._late) + max(self._sizes))
        require_memory(n_bytes, f"Holding {distinct:,} different samples", "Use fewer shots.")

        def split(counts: Integers, weights: Floats) -> Integers:
            return rng.multinomial(counts, weights / weights.sum(1, keepdims=True))

        return self._decode(size, iadd, split)

    def _total_by_einsum(self) -> Array:
        """For NumPy's arrays: one call a step, which takes their axes in any order."""
        self._check_memory(self.plan.largest)
        step_of = self._steps.__getitem__
        buckets: list[list[Term]] = [[] for _ in range(len(self._sizes) + 1)]
        for names, table in self._factors:
            steps = tuple(map(step_of, names))
            buckets[min(steps) if steps else -1].append((steps, table))
        left = eliminate(buckets[: self._n_summed], einsum_terms)
        left += chain.from_iterable(buckets[self._n_summed :])
        return einsum_terms(left, n_summed=0)[1]

    def _total_by_broadcasting(self) -> Array:
        buckets, others = self._buckets()
        left = eliminate(buckets, partial(sum_out_first, self._sizes))
        return self._product(left + others, mul)

    def _decode(
        self, size: int, add: Operation, split: Callable[[Integers, Floats], Integers]
    ) -> tuple[Integers, Integers]:
        """Eliminate the late nodes by ``add``. Then go back, and ``split`` counts among states."""
        first, multiply = len(self._sizes) - len(self._late), _Rescaling()
        products: list[Term] = []

        def sum_out(terms: list[Term]) -> Term:
            scope, product = self._merged([(s, to_numpy(values)) for s, values in terms], multiply)
            if scope[0] < first:
                return self._sum_out((scope, product))
            products.append((scope, product))
            return self._sum_out((scope, product), add)

        eliminate(self._buckets()[0], sum_out)
        states, counts = np.zeros((1, len(self._late)), np.int64), np.array([size])
        for (step, *later), product in reversed(products):
            given = [states[:, other - first] for other in later] + [np.zeros_like(counts)]
            shares = split(counts, to_numpy(product)[:, *given].T)
            rows, chosen = np.nonzero(shares)
            states, counts = states[rows], shares[rows, chosen]
            states[:, step - first] = chosen
        return states[:, [self._steps[name] - first for name in self._late]], counts

    def _buckets(self) -> tuple[list[list[Term]], list[Term]]:
        """The tables by the step that first needs them, and those that no step needs."""
        tables = alike([factor.table for factor in self._factors])
        is_held = self._late or any(map(is_traced, tables))
        self._check_memory(self.plan.cost if is_held else self.plan.largest)
        buckets: list[list[Term]] = [[] for _ in range(self._n_summed)]
        others: list[Term] = []
        for (names, _), table in zip(self._factors, tables, strict=True):
            steps = [self._steps[name] for name in names]
            if steps != (scope := sorted(steps)):
                table = transpose(table, [steps.index(step) for step in scope])
            is_summed = scope and scope[0] < self._n_summed
            (buckets[scope[0]] if is_summed else others).append((tuple(scope), table))
        return buckets, others

    def _check_memory(self, entries: int) -> None:
        self.check_size()
        require_memory(24 * entries, "Contracting this query", "Ask about fewer nodes.")

    def _merged(self, terms: list[Term], multiply: Operation) -> Term:
        scope, arrays = aligned(terms, self._sizes)
        return scope, reduce(multiply, arrays)

    def _sum_out(self, product: Term, add: Operation = iadd) -> Term:
        return sum_out_first(self._sizes, [product], add)

    def _product(self, terms: list[Term], multiply: Operation) -> Array:
        growing = sorted(terms, key=lambda term: term[0][-1:])  # an axis at a time
        return self._merged(growing, multiply)[1].reshape(self._sizes[self._n_summed :])


class _Rescaling:
    """A multiplication that keeps each product near 1, and counts the powers of two taken out."""

    def __init__(self) -> None:
        self.exponent = 0

    def __call__(self, left: Array, right: Array) -> Array:
        return self._near_one(self._near_one(left) * self._near_one(right))

    def _near_one(self, values: Array) -> Array:
        exponent = max(math.frexp(to_numpy(values).max())[1], -1000)
        self.exponent += exponent
        return values * 2.0**-exponent


def contraction_of(
    network: Subnetwork, limit: int, kept: Names = (), late: Names = ()
) -> Contraction:
    return Contraction([f.given(network.observed) for f in network.factors], limit, kept, late)


def is_possible(network: Subnetwork) -> bool:
    """Whether P(evidence) > 0. Only the zeros decide it, so no rounding or noise can hide one."""
    factors, observed = network.factors, network.observed
    leaves = (factor for factor in factors if factor.name in observed)
    if all(to_numpy(factor.table)[..., observed[factor.name]].all() for factor in leaves):
        return True  # whatever the other nodes are
    supports = (Factor(factor.scope, to_numpy(factor.table) > 0) for factor in factors)
    return _is_satisfiable([support.given(observed) for support in supports])


def _is_satisfiable(constraints: list[Factor]) -> bool:
    """Whether some states make every Boolean table true."""
    if not all(np.any(constraint.table) for constraint in constraints):
        return False
    constraints = [constraint for constraint in constraints if not np.all(constraint.table)]
    contraction = Contraction(constraints, _MOST_MERGED_ENTRIES)
    if contraction.fits:
        return contraction.is_true()
    # Too wide to merge: try each state of the node that most tables share.
    axes = (zip(each.scope, each.table.shape, strict=True) for each in constraints)
    (hub, size), _ = Counter(axis for pairs in axes for axis in pairs).most_common(1)[0]
    cases = ([each.given({hub: state}) for each in constraints] for state in range(size))
    return any(map(_is_satisfiable, cases))


def _count(entries: int) -> str:
    return f"{entries:,}" if entries < 10**15 else f"about 10^{math.log10(entries):.0f}"
