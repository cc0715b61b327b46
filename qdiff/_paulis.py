"""The Pauli matrices, and maps of matrices in their basis: I, X, Y, Z, the first wire highest."""

from collections.abc import Iterable
from functools import cache, reduce
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from qdiff._arrays import Floats

PAULIS = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
#: The phase of a product of two of them, as in XY = iZ.
POWERS_OF_I = np.array([[0, 0, 0, 0], [0, 0, 1, 3], [0, 3, 0, 1], [0, 1, 3, 0]], "i1")


@cache
def _words(size: int) -> np.ndarray:
    """The Pauli words that span matrices of ``size`` rows."""
    return np.array([reduce(np.kron, w) for w in product(PAULIS, repeat=size.bit_length() - 1)])


def sandwich(left: np.ndarray, right: np.ndarray) -> Floats:
    """The Pauli transfer matrix of ρ → (left ρ right† + right ρ left†) / 2."""
    words = _words(len(left))
    images = (left @ words @ right.conj().T).reshape(len(words), -1)
    return (words.reshape(len(words), -1).conj() @ images.T).real / len(left)


def kraus_transfer(operators: Iterable[ArrayLike]) -> Floats:
    """The Pauli transfer matrix of the channel with these Kraus operators."""
    matrices = [np.asarray(operator, complex) for operator in operators]
    return np.sum([sandwich(matrix, matrix) for matrix in matrices], axis=0)
