"""A cutoff drops small terms, says how much, and never serves angles that it was not chosen at."""

import numpy as np
import pennylane as qml
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from qdiff import Noise
from tests.devices.pauli.circuits import (
    N_ANGLES,
    grid,
    kicked_ising,
    random_circuit,
    values_and_gradient,
)


def there_and_back(x):
    qml.RX(-x, 0)
    qml.RX(x, 0)
    return qml.expval(qml.Z(0)), qml.expval(3 * qml.Z(0) + 4 * qml.Z(1))


def test_the_dropped_weight_is_the_sum_of_the_squares_that_were_dropped():
    device, x = qml.device("qdiff.pauli", cutoff=0.1), np.array([0.05, 1.0])
    values, _ = qml.QNode(there_and_back, device)(x)
    sine, cosine = np.sin(0.05), np.cos(0.05)
    lost = sine**2 + (sine * cosine) ** 2
    assert_allclose(values, [cosine**2, 1])
    assert_allclose(device.dropped_weight(), [lost, 0], atol=1e-15)
    assert_allclose(device.dropped_weight(qml.Z(1)), [0, 0])
    assert_allclose(device.dropped_weight(3 * qml.Z(0) + 4 * qml.Z(1))[0], lost * 9 / 25)
    with pytest.raises(ValueError, match="last call"):
        device.dropped_weight(qml.X(0))


def test_an_exact_result_has_dropped_nothing():
    device = qml.device("qdiff.pauli")
    with pytest.raises(ValueError, match="nothing yet"):
        device.dropped_weight()
    qml.QNode(there_and_back, device)(np.array([0.05, 1.0]))
    assert_array_equal(device.dropped_weight(), [0, 0], strict=False)


def test_no_row_depends_on_other_rows_or_on_earlier_calls():
    circuit = kicked_ising(grid(3), 4, [qml.Z(4)])
    qnode = qml.QNode(circuit, qml.device("qdiff.pauli", cutoff=1e-3))
    angles = np.array([0.01, 0.7, np.pi / 2, 0.0, 1.3])
    (together,) = qnode(angles)
    assert_array_equal(together, [qnode(angle)[0] for angle in angles])
    assert_allclose(together, qml.QNode(circuit, qml.device("qdiff.batch"))(angles)[0], atol=0.02)


@pytest.mark.parametrize("noise", [None, Noise(damping=0.03, depolarizing=0.01)], ids=bool)
@pytest.mark.parametrize("seed", range(3))
def test_a_small_cutoff_gives_exact_values_and_gradients(seed, noise):
    """At an angle of zero, the terms that carry its gradient have no value."""
    rows = np.random.default_rng(seed).uniform(-3, 3, (3, N_ANGLES))
    rows[1], rows[2, ::2] = 0, 0
    cut, exact = (
        qml.QNode(random_circuit(seed), qml.device("qdiff.pauli", noise=noise, cutoff=cutoff))
        for cutoff in (1e-9, 0)
    )
    for actual, expected in zip(*(values_and_gradient(q, rows) for q in (cut, exact)), strict=True):
        assert_allclose(actual, expected, atol=1e-6)


def test_a_large_dropped_weight_is_tracked_and_warned_of():
    device = qml.device("qdiff.pauli", cutoff=0.02)
    with qml.Tracker(device) as tracker, pytest.warns(UserWarning, match="may be far off"):
        qml.QNode(kicked_ising(grid(5), 8, [qml.Z(12)]), device)(0.7)
    assert tracker.history["dropped_weight"] == [device.dropped_weight()[0]]
    assert 0.1 < device.dropped_weight()[0] <= 1


def test_tapes_that_measure_different_words_each_have_their_dropped_weight():
    device, words = qml.device("qdiff.pauli", cutoff=0.1), [qml.Z(0), qml.Y(0)]
    tapes = [
        qml.tape.QuantumScript([qml.RX(angle, 0)], map(qml.expval, words[:n_words]))
        for angle, n_words in ((1.5, 1), (0.05, 2))
    ]
    qml.execute(tapes, device)
    assert_allclose(device.dropped_weight(), [np.cos(1.5) ** 2, np.sin(0.05) ** 2])
    with pytest.raises(ValueError, match="different rows"):
        device.dropped_weight(qml.sum(*words))
