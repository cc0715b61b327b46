"""What a request's shots would give, drawn from exact expectations.

On a few wires, they are drawn from the joint distribution. On more, words that are read from the
same shots get their true means, variances and covariances, which need only the words' products.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from qdiff._arrays import Floats, Integers, to_numpy
from qdiff._parallel import blocks
from qdiff.circuits.outcomes import Distribution, Expectations
from qdiff.circuits.quantities import Quantities
from qdiff.circuits.request import Request
from qdiff.devices.pauli._propagator import MOST_TABLE_WIRES, Dropped, PauliCircuit
from qdiff.engine.pauli import TooManyWords
from qdiff.engine.sampling import correlated_means

_MOST_JOINT_WIRES = 6
_MOST_PAIRS = 1 << 18
_WORDS_AT_ONCE = 256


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


def fits_tables(quantities: Quantities) -> bool:
    """Whether the joint distributions that these need are all on few enough wires."""
    tables = quantities.bases if quantities.draws else quantities.tables
    return all(len(table.wires) <= MOST_TABLE_WIRES for table in tables)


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
    """Whether shots are drawn from each basis's whole distribution.

    That costs nothing more for a basis whose wires are those of a table.
    """
    tabled = {frozenset(table.wires) for table in quantities.tables}
    return bool(quantities.draws) or all(
        len(basis.wires) <= _MOST_JOINT_WIRES or frozenset(basis.wires) in tabled
        for basis in quantities.bases
    )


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
    lefts, rights = _overlapping(wires, quantities.words_by_basis)
    products = []
    for left, right in zip(lefts.tolist(), rights.tolist(), strict=True):
        # In one basis, the letters that two words share cancel.
        product = tuple(sorted(set(words[left]) ^ set(words[right])))
        products.append(numbers.setdefault(product, len(numbers)))
    columns = _incidence([reach.columns for reach in reaches], circuit.n_columns).tocsc()
    return _Pairs(Quantities(tuple(numbers)), lefts, rights, np.array(products, int), columns)


def _overlapping(wires: sparse.csr_array, words_by_basis: list[list[int]]) -> Integers:
    """The first and the second word of each pair that shares a basis and any of its `wires`."""
    pairs, n_pairs = [np.zeros((2, 0), int)], 0
    for members in map(np.array, filter(None, words_by_basis)):
        of_members = wires[members].T.tocsr()
        for some in blocks(len(members), _WORDS_AT_ONCE):
            overlaps = sparse.triu(wires[members[some]] @ of_members, some.start + 1)
            pairs.append(np.stack([members[some][overlaps.row], members[overlaps.col]]))
            n_pairs += overlaps.nnz
            if n_pairs > _MOST_PAIRS:
                raise TooManyWords(
                    "Shots need the product of each pair of words that share a basis and a light "
                    f"cone, and here there are more than {_MOST_PAIRS:,}. Measure fewer words, or "
                    "use no shots. A variance counts the products of its words among them."
                )
    return np.hstack(pairs)


def _incidence(members: list[Integers], width: int) -> sparse.csr_array:
    indices = np.concatenate([np.zeros(0, int), *members])
    starts = np.cumsum([0, *map(len, members)])
    return sparse.csr_array((np.ones(len(indices)), indices, starts), shape=(len(members), width))
