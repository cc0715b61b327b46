"""The products of a Pauli sum's words, for a variance that is measured word by word."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qdiff._arrays import Floats, Integers
from qdiff._paulis import POWERS_OF_I
from qdiff.engine.gates import Word

MOST_WORDS = 1500  # their products then take about 1 GB


class Products(NamedTuple):
    """For each pair k of the words Pᵢ, P_left P_right + P_right P_left = 2 signs[k] words[word[k]].

    The sign is 0 where they anticommute.
    """

    words: list[Word]
    word: Integers
    left: Integers
    right: Integers
    signs: Floats


@lru_cache(maxsize=8)
def products(words: Sequence[Word], cones: Sequence[int] | None) -> Products:
    """Given the words' `cones`, pairs that share no wire are left out: they are uncorrelated."""
    if len(words) > MOST_WORDS:
        raise MemoryError(
            f"The variance of a sum of {len(words):,} Pauli words measures all their products, and "
            f"the limit is {MOST_WORDS:,} words. Use qdiff.batch without shots and with constant "
            "coefficients, which has no such limit."
        )
    wires = sorted({wire for word in words for wire, _ in word})
    # With I, X, Y, Z as 0 to 3, the product of two letters is their exclusive or, up to a phase.
    letters = np.array(
        [["IXYZ".index(axes.get(w, "I")) for w in wires] for axes in map(dict, words)], "i1"
    ).reshape(len(words), len(wires))
    left, right = np.triu_indices(len(words), 1)
    if cones is not None:
        masks = np.array(cones, object)
        overlap = np.flatnonzero(masks[left] & masks[right])
        left, right = left[overlap], right[overlap]
    powers_of_i = POWERS_OF_I[letters[left], letters[right]].sum(1) % 4
    signs = np.array([1.0, 0.0, -1.0, 0.0])[powers_of_i]
    # A pair that anticommutes needs no product, so it is given a word that is measured anyway.
    rows = np.where(signs[:, None], letters[left] ^ letters[right], letters[left])
    distinct, word = np.unique(rows, axis=0, return_inverse=True)
    pairs = [[(wire, axis) for axis in "IXYZ"] for wire in wires]  # shared, to save memory
    results = [tuple(pairs[k][a] for k, a in enumerate(row) if a) for row in distinct.tolist()]
    return Products(results, word, left, right, signs)
