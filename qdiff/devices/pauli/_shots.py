"""What a request's shots would give, drawn from exact expectations.

On a few wires, they are drawn from the joint distribution. On more, words that are read from the
same shots get their true means, variances and covariances, which need only the words' products.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from qdiff._arrays import Floats, Integers, to_numpy
from qdiff.circuits.outcomes import Distribution, Expectations
from qdiff.circuits.quantities import Quantities
from qdiff.circuits.request import Request
from qdiff.devices.pauli._propagator import Dropped, PauliCircuit
from qdiff.engine.sampling import correlated_means

_MOST_JOINT_WIRES = 6


class _Pairs(NamedTuple):
    """Words that share shots and may be correlated, with `left` < `right`."""

    quantities: Quantities  # the words, and then any other products
    left: Integers
    right: Integers
    product: Integers
    words_at: sparse.csc_array  # whether each word's light cone holds each column


def needed(source: PauliCircuit, request: Request) -> list[Quantities]:
    """All that has to be propagated for a request."""
    quantities = request.quantities
    if not request.shots:
        return [quantities]
    if is_joint(quantities):
        return [Quantities(tables=quantities.bases)]
    return [_pairs(source, quantities).quantities, Quantities(tables=quantities.tables)]


def widest_table(request: Request) -> int:
    """The most wires whose joint distribution a request needs."""
    quantities = request.quantities
    tables = quantities.bases if quantities.draws else quantities.tables
    return max((len(table.wires) for table in tables), default=0)


def measure(
    source: PauliCircuit, request: Request, rng: np.random.Generator
) -> tuple[list[Distribution] | Expectations, Dropped]:
    """What a `RowDevice`'s `run` yields for `request`, whose circuit is that of `source`."""
    rows, shots = to_numpy(request.rows), request.shots

    def exact(quantities: Quantities) -> tuple[Floats, Dropped]:
        propagator = source.propagator(quantities)
        if request.shifts:
            return propagator.shifted(rows, request.shifts), []
        return propagator.numbers(rows)

    if not shots or is_joint(request.quantities):
        numbers, dropped = exact(*needed(source, request))
        return request.distributions(numbers) if shots else Expectations(numbers), dropped

    pairs, n_words = _pairs(source, request.quantities), len(request.quantities.words)
    if request.shifts:
        means, dropped = _shifted_means(source, pairs, request, shots, rng), []
    else:
        values, dropped = exact(pairs.quantities)
        products = values[:, pairs.product]
        means = correlated_means(values[:, :n_words], pairs.left, pairs.right, products, shots, rng)
    if request.quantities.tables:
        tables = Quantities(tables=request.quantities.tables)
        probabilities, more = exact(tables)
        means = np.hstack([means, tables.sample(probabilities, shots, rng)])
        dropped += more
    return Expectations(means, shots), dropped


def is_joint(quantities: Quantities) -> bool:
    """Whether shots are drawn from each basis's whole distribution."""
    widest = max((len(basis.wires) for basis in quantities.bases), default=0)
    return bool(quantities.draws) or widest <= _MOST_JOINT_WIRES


def _shifted_means(
    source: PauliCircuit, pairs: _Pairs, request: Request, shots: int, rng: np.random.Generator
) -> Floats:
    """A shift outside a word's light cone adds nothing to its gradient, so that mean stays zero."""
    rows, shifts, words_at = to_numpy(request.rows), request.shifts, pairs.words_at
    means = np.zeros((len(rows), len(shifts), words_at.shape[0]))
    inside, links, wanted = [], [], []
    for column, _ in shifts:
        words = words_at.indices[words_at.indptr[column] : words_at.indptr[column + 1]]
        is_inside = np.zeros(words_at.shape[0], bool)
        is_inside[words] = True
        inside.append(words)
        links.append(np.flatnonzero(is_inside[pairs.left] & is_inside[pairs.right]))
        wanted.append(np.concatenate([words, pairs.product[links[-1]]]))
    propagation = source.propagator(pairs.quantities).parts[0]
    for shift, values in enumerate(propagation.shifted(rows, shifts, wanted)):
        words, link = inside[shift], links[shift]
        left, right = words.searchsorted(pairs.left[link]), words.searchsorted(pairs.right[link])
        own, products = values[:, : len(words)], values[:, len(words) :]
        means[:, shift, words] = correlated_means(own, left, right, products, shots, rng)
    return means.reshape(request.n_rows, -1)


@lru_cache(maxsize=32)
def _pairs(source: PauliCircuit, quantities: Quantities) -> _Pairs:
    """Words whose light cones share no wire are uncorrelated."""
    words, circuit = quantities.words, source.circuit
    reaches = source.propagator(Quantities(words)).parts[0].reaches(circuit.n_columns)
    wires = _incidence([reach.wires for reach in reaches], circuit.n_wires)
    numbers = {word: number for number, word in enumerate(words)}
    triples = []
    for members in filter(None, quantities.words_by_basis):
        overlaps = sparse.triu(wires[members] @ wires[members].T, 1)
        for first, second in zip(overlaps.row, overlaps.col, strict=True):
            left, right = members[first], members[second]
            # In one basis, the letters that two words share cancel.
            product = tuple(sorted(set(words[left]) ^ set(words[right])))
            triples.append((left, right, numbers.setdefault(product, len(numbers))))
    columns = _incidence([reach.columns for reach in reaches], circuit.n_columns).tocsc()
    lefts, rights, products = np.array(triples, int).reshape(-1, 3).T.copy()
    return _Pairs(Quantities(tuple(numbers)), lefts, rights, products, columns)


def _incidence(members: list[Integers], width: int) -> sparse.csr_array:
    indices = np.concatenate([np.zeros(0, int), *members])
    starts = np.cumsum([0, *map(len, members)])
    return sparse.csr_array((np.ones(len(indices)), indices, starts), shape=(len(members), width))
