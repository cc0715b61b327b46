"""Shots scatter as those of a state vector do, also where they share a basis on many wires."""

import numpy as np
import pennylane as qml
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from qdiff import Noise
from qdiff.devices.pauli import TooManyWords
from qdiff.engine.sampling import correlated_means
from tests.marks import slow

N_ROWS = 4000


def ghz(x, n_wires):
    qml.RY(x, 0)
    for wire in range(n_wires - 1):
        qml.CNOT([wire, wire + 1])


def test_the_words_of_a_wide_ghz_state_share_their_shots():
    def circuit(x):
        ghz(x, 30)
        return [qml.expval(qml.Z(wire)) for wire in range(30)]

    means = np.array(
        qml.QNode(circuit, qml.device("qdiff.pauli", seed=0), shots=50)(np.ones(N_ROWS))
    )
    assert_array_equal(means, np.tile(means[0], (30, 1)))
    assert_allclose(means[0].mean(), np.cos(1), atol=4 / (50 * N_ROWS) ** 0.5)
    assert_allclose(means[0].var() * 50, np.sin(1) ** 2, rtol=0.1)


def entangled(x):
    for wire in range(8):
        qml.RY(x * (1 + wire / 10), wire)
    for wire in range(7):
        qml.CNOT([wire, wire + 1])
        qml.CRX(x / 2, [wire + 1, wire])
    words = [*map(qml.Z, range(8)), qml.Z(2) @ qml.Z(5), qml.X(3)]
    return [*map(qml.expval, words), qml.probs([0])]


@pytest.mark.parametrize("shots", [20, 1000])
@pytest.mark.parametrize(
    "noise", [slow(Noise()), Noise(damping=0.02, readout=0.05)], ids=["none", "some"]
)
def test_covariances_are_those_of_joint_samples(noise, shots):
    def scatter(name):
        device = qml.device(name, noise=noise, seed=0)
        exact = np.hstack(qml.QNode(entangled, device)(0.6))
        means = np.column_stack(qml.QNode(entangled, device, shots=shots)(np.full(N_ROWS, 0.6)))
        assert_allclose(means.mean(0), exact, atol=5 / (shots * N_ROWS) ** 0.5)
        assert_allclose(means * shots, np.rint(means * shots), atol=1e-9)
        return np.cov(means.T) * shots

    ours, theirs = scatter("qdiff.pauli"), scatter("qdiff.trajectory")
    assert theirs[6, 7] > 0.3  # so independent draws would fail
    assert_allclose(ours[:10, :10], theirs[:10, :10], atol=0.12)
    assert_allclose(ours.diagonal(), theirs.diagonal(), atol=0.12)


@pytest.mark.parametrize("cutoff", [0, 1e-8])
def test_shifted_circuits_scatter_with_the_covariance_of_their_words(cutoff):
    def circuit(x):
        ghz(x, 8)
        qml.RY(x, 8)
        return qml.expval(qml.sum(*map(qml.Z, range(9))))

    n_rows, shots = (50 if cutoff else N_ROWS), 100
    x = torch.ones(n_rows, dtype=torch.float64, requires_grad=True)
    device = qml.device("qdiff.pauli", cutoff=cutoff, seed=1)
    qml.QNode(circuit, device, shots=shots)(x).sum().backward()
    variance = (8**2 + 1) * np.cos(1) ** 2 / 2 / shots  # of half the difference of two circuits
    assert_allclose(x.grad.mean(), -9 * np.sin(1), atol=4 * (variance / n_rows) ** 0.5)
    assert_allclose(x.grad.var(), variance, rtol=4 * (2 / n_rows) ** 0.5)


def test_gradients_with_shots_are_unbiased_for_gates_of_several_rotations():
    gradients = []
    for shots in (None, 10**8):
        x = torch.tensor([0.6, 2.0], dtype=torch.float64, requires_grad=True)
        results = qml.QNode(entangled, qml.device("qdiff.pauli", seed=0), shots=shots)(x)
        (torch.column_stack(results) * torch.arange(12).cos()).sum().backward()
        gradients.append(x.grad)
    assert_allclose(*gradients, atol=3e-3)


def test_counts_on_a_few_wires_of_many():
    def circuit():
        ghz(np.pi / 2, 100)
        return qml.counts(wires=[0, 50, 99])

    counts = qml.QNode(circuit, qml.device("qdiff.pauli", seed=0), shots=400)()
    assert set(counts) == {"000", "111"}
    assert abs(counts["000"] - 200) < 40


def test_an_uncorrelated_mean_is_binomial():
    none = np.zeros(0, int)
    means = np.tile([0.8, -1.0], (20_000, 1))
    drawn = correlated_means(means, none, none, means[:, :0], 2, np.random.default_rng(0))
    shares = [np.mean(drawn[:, 0] == value) for value in (-1, 0, 1)]
    assert_allclose(shares, [0.01, 0.18, 0.81], atol=0.01)
    assert_array_equal(drawn[:, 1], -1)


def test_a_word_shares_the_shots_of_a_table_that_spans_its_basis():
    def circuit():
        ghz(1.0, 8)
        return qml.probs(range(8)), qml.expval(qml.Z(3))

    table, mean = qml.QNode(circuit, qml.device("qdiff.pauli", seed=0), shots=10_000)()
    assert_allclose(table[0] - table[-1], mean)


def test_a_wide_noisy_variance_pairs_only_words_whose_cones_meet():
    def circuit():
        for wire in range(0, 100, 2):
            qml.H(wire)
            qml.CNOT([wire, wire + 1])
        return qml.var(qml.sum(*map(qml.Z, range(100))))

    device = qml.device("qdiff.pauli", noise=Noise(readout=0.1), seed=0)
    assert_allclose(qml.QNode(circuit, device, shots=10**6)(), 100 * (1 + 0.8**2), rtol=0.01)


def test_too_many_correlated_words_are_refused():
    def circuit():
        ghz(1.0, 40)
        return qml.var(qml.sum(*map(qml.Z, range(40))))

    with pytest.raises(TooManyWords, match=r"more than 262,144.*no shots"):
        qml.QNode(circuit, qml.device("qdiff.pauli"), shots=100)()


def test_words_past_the_first_hundreds_share_their_shots_too():
    def circuit():
        for wire in range(1, 600, 2):
            qml.H(wire)
            qml.CNOT([wire, wire + 1])
        return [qml.expval(qml.Z(wire)) for wire in range(601)]

    means = np.array(qml.QNode(circuit, qml.device("qdiff.pauli", seed=0), shots=1000)())
    assert_array_equal(means[1::2], means[2::2])
    assert_allclose(means[1::2].var() * 1000, 1, rtol=0.3)
