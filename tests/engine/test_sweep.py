"""Shots of a sweep, against the density matrix."""

from itertools import pairwise, product

import numpy as np
import pytest
from qiskit.circuit.library import CZGate
from qiskit.quantum_info import DensityMatrix, Kraus, Operator, Pauli
from scipy.stats import chisquare, unitary_group

from qdiff.engine import threads
from qdiff.engine.sweep import Kind, Sweep

HADAMARD = np.array([[1, 1], [1, -1]]) / np.sqrt(2)


def random_circuit(rng, n_wires):
    """Steps, their matrices and bounds, and the exact probabilities with wire 0 as the low bit."""
    rho, steps, matrices, bounds = DensityMatrix.from_int(0, 2**n_wires), [], [], []
    kinds = rng.choice(list(Kind), 36, p=[0.15, 0.3, 0.35, 0.2])
    for k, kind in enumerate(map(Kind, [*[Kind.GATE] * n_wires, *kinds, *[Kind.GATE] * n_wires])):
        is_pair = kind == Kind.CZ or (kind == Kind.ERROR and rng.random() < 0.5)
        wires = rng.permutation(n_wires)[:2].tolist() if is_pair else [k % n_wires]
        steps.append((kind, wires))
        if kind == Kind.ERROR:
            words = ["".join(word) for word in product("IXYZ", repeat=len(wires))]
            chances = np.r_[0.85, 0.15 * rng.dirichlet(np.full(len(words) - 1, 0.2))]
            bounds.append(np.r_[chances.cumsum()[:-1], np.ones(16 - len(words))])
            terms = zip(np.sqrt(chances), words, strict=True)
            action = Kraus([size * Pauli(word).to_matrix() for size, word in terms])
        elif kind == Kind.CZ:
            action = CZGate()
        else:
            monomial = rng.permutation(np.diag(np.exp(1j * rng.uniform(0, 7, 2))))
            matrices.append(unitary_group.rvs(2, 1, rng) if kind == Kind.GATE else monomial)
            action = Operator(matrices[-1])
        rho = rho.evolve(action, wires[::-1])
    return steps, np.array(matrices), np.reshape(bounds, (-1, 15)), rho.probabilities()


@pytest.mark.parametrize("seed", range(12))
def test_shots_follow_the_density_matrix(seed):
    rng, n_wires, shots = np.random.default_rng(seed), 3 + seed % 4, 30_001
    steps, matrices, bounds, exact = random_circuit(rng, n_wires)
    bits = Sweep(n_wires, steps).sample(matrices, bounds, shots, rng)
    counts = np.bincount(bits @ 2 ** np.arange(n_wires), minlength=2**n_wires)
    assert chisquare(counts, shots * exact).pvalue > 1e-3


def cluster_state(n_wires):
    """On a shuffled line, with every second wire measured along X."""
    line = np.random.default_rng(0).permutation(n_wires)
    steps = [(Kind.GATE, [wire]) for wire in line]
    steps += [(Kind.CZ, pair) for pair in pairwise(line)]
    steps += [(Kind.GATE, [wire]) for wire in line[1::2]]
    return line, Sweep(n_wires, steps), np.tile(HADAMARD, (n_wires + n_wires // 2, 1, 1))


def test_a_long_cluster_state_is_narrow_and_keeps_its_stabilisers():
    line, cluster, hadamards = cluster_state(301)
    bits = cluster.sample(hadamards, np.empty((0, 15)), 200, np.random.default_rng(0))[:, line]
    assert cluster.width == 2 and 0.48 < bits.mean() < 0.52
    assert not (bits[:, :-2:2] ^ bits[:, 1::2] ^ bits[:, 2::2]).any()


def test_a_seed_gives_the_same_shots_on_any_number_of_threads(monkeypatch):
    _, cluster, hadamards = cluster_state(21)
    draws = []
    for count in 1, 3:
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        draws.append(cluster.sample(hadamards, np.empty((0, 15)), 900, np.random.default_rng(0)))
    assert np.array_equal(*draws) and len(np.unique(draws[0], axis=0)) > 500
