"""An example family of states, and how far states are from each other."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qdiff._limits import check_count, require_memory
from qdiff._seeding import Seed, make_rng


def make_ghz_states(
    rows: int, n_wires: int = 3, random_state: Seed = None
) -> NDArray[np.complex128]:
    """Draw states cos(a/2)|0…0⟩ + exp(ib) sin(a/2)|1…1⟩, with a and b uniform in [0, π].

    Examples
    --------
    >>> make_ghz_states(5, n_wires=3).shape
    (5, 8)
    """
    size = 2 ** check_count("n_wires", n_wires, high=30)
    require_memory(16 * check_count("rows", rows) * size, f"{rows} states", "Ask for fewer.")
    polar, phase = make_rng(random_state).uniform(0, np.pi, (2, rows))
    states = np.zeros((rows, size), dtype=complex)
    states[:, 0] = np.cos(polar / 2)
    states[:, -1] = np.exp(1j * phase) * np.sin(polar / 2)
    return states


def infidelity(first: ArrayLike, second: ArrayLike) -> NDArray[np.float64]:
    """``1 − |⟨first|second⟩|²`` along the last axis, for states of any norm. Others broadcast.

    Examples
    --------
    >>> float(infidelity([1, 0], [1, 1]))
    0.5
    """
    first, second = np.asarray(first), np.asarray(second)
    norms = np.vecdot(first, first).real * np.vecdot(second, second).real
    return 1 - np.abs(np.vecdot(first, second)) ** 2 / norms
