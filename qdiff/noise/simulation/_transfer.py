"""Channels on one or two wires as Pauli transfer matrices: real, with rows ordered I, X, Y, Z."""

from collections.abc import Sequence
from functools import cache
from itertools import product

import numpy as np

from qdiff._arrays import Floats
from qdiff._paulis import sandwich
from qdiff.noise.description import PAULIS, Jump

Transfer = Floats


def lindbladian(jumps: Sequence[Jump], wires: tuple[int, ...]) -> Transfer:
    """The generator of the effect of ``jumps``, each of which acts within ``wires``."""
    identity = np.eye(2 ** len(wires), dtype=complex)
    generator = np.zeros((4 ** len(wires),) * 2)
    for jump in jumps:
        matrix = widen(jump.matrix, jump.wires, wires)
        generator += sandwich(matrix, matrix) - sandwich(matrix.conj().T @ matrix, identity)
    return generator


def pauli_lindblad(rates: Floats) -> Transfer:
    """The channel exp(Σ λ (P ρ P − ρ)), from the rate λ of each of the 4 or 16 words P."""
    return np.diag(np.exp((_commutation(len(rates)) - 1) @ rates))


def pauli_chances(transfer: Transfer) -> Floats | None:
    """The probability of each word as an error, or None if it is no Pauli channel."""
    fidelities = np.diag(transfer)
    if np.abs(transfer - np.diag(fidelities)).max() > 1e-14:
        return None
    return np.maximum(_commutation(len(transfer)) @ fidelities / len(transfer), 0)


@cache
def _commutation(size: int) -> Floats:
    """For two of the ``size`` words, 1 if they commute and −1 if not."""
    one_wire = np.array([[1, 1, 1, 1], [1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]], float)
    return one_wire if size == 4 else np.kron(one_wire, one_wire)


def depolarizing(probability: float, n_wires: int) -> Transfer:
    """With ``probability``, the wires are left in the fully mixed state."""
    return np.diag([1.0] + [1 - probability] * (4**n_wires - 1))


def widen(matrix: np.ndarray, wires: Sequence[int], among: Sequence[int]) -> np.ndarray:
    """An operator or a transfer matrix on ``wires``, as one on the one or two wires ``among``."""
    if tuple(wires) == tuple(among):
        return matrix
    if len(wires) == 1:
        identity = np.eye(len(matrix))
        return np.kron(matrix, identity) if wires[0] == among[0] else np.kron(identity, matrix)
    size = round(len(matrix) ** 0.5)
    return matrix.reshape((size,) * 4).transpose(1, 0, 3, 2).reshape(matrix.shape)


def random_operators(transfer: Transfer) -> np.ndarray:
    """Eight 2 x 2 matrices M, such that the mean of M ρ M† is the one-wire channel ``transfer``.

    They are the sums K₀ ± K₁ ± K₂ ± K₃ of Kraus operators, which are chosen so that Pauli noise
    gives unitary M. A trajectory's weight then varies only through damping.
    """
    basis = PAULIS * np.array([1, 1j, 1j, 1j])[:, None, None]
    traces = np.einsum("ij,iab,mbc,jcd,nad->mn", transfer, PAULIS, basis, PAULIS, basis.conj())
    process, kraus = traces.conj() / 8, np.zeros((4, 2, 2), complex)
    # Cholesky's method, which unlike NumPy's must get past zero pivots.
    for k in range(4):
        if (pivot := process[k, k].real) > 1e-15:
            column = process[:, k] / np.sqrt(pivot)
            kraus[k] = np.tensordot(column, basis, 1)
            process = process - np.outer(column, column.conj())
    return np.tensordot(np.array(list(product([1], *[(1, -1)] * 3))), kraus, 1)
