"""A mitigated value follows the measurement, also where training saw only one value."""

import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pennylane as qml
import pytest

from qdiff import Mitigator, Noise, intervals, mitigate
from qdiff.diffusion import ChainExperiment
from tests.marks import slow

NOISE, SHOTS = Noise(depolarizing=0.01, readout=0.03), 1000
QUICK = {"iterations": 150, "simulations": 4096, "width": 32, "depth": 2}
ANGLES = np.linspace(0, np.pi, 200)
ZZ = qml.Z(0) @ qml.Z(1)


def bell(angle):
    qml.RY(angle, 0)
    qml.CNOT((0, 1))


def ghz(angle):
    bell(angle)
    qml.CNOT((1, 2))


def exchange(angle):
    qml.X(0)
    for wire in range(3):
        qml.IsingXY(angle, (wire, wire + 1))


def mirrored(angle):
    for wire in range(4):
        qml.RX(angle, wire)
    qml.IsingZZ(0.8, (0, 1))
    qml.IsingZZ(0.8, (2, 3))


def spectator(angle):
    qml.RY(angle, 0)
    qml.Hadamard(1)


def no_angles(_):
    qml.Hadamard(0)
    qml.CNOT((0, 1))


def noisy_device():
    return qml.device("qdiff.trajectory", noise=NOISE, seed=0)


def run(mitigator, circuit, angles, observable):
    """The estimate from noisy runs of `circuit`, and default.qubit's values."""
    wires = mitigator.bases_[0].wires
    noisy = qml.QNode(lambda: [circuit(angles), qml.probs(wires)][1], noisy_device(), shots=SHOTS)
    exact = qml.QNode(
        lambda: [circuit(angles), qml.expval(observable)][1], qml.device("default.qubit")
    )
    return mitigator.estimate(np.round(SHOTS * noisy())), exact()


def coverage(estimate, observable, truth):
    low, high = estimate.interval(observable)
    return np.mean((low <= truth) & (truth <= high))


@pytest.mark.parametrize(
    ("circuit", "observable", "seed"),
    [
        (bell, ZZ, 0),
        slow(bell, ZZ, 1),
        slow(bell, qml.Z(0) - qml.Z(1), 2),
        slow(ghz, qml.Z(1) @ qml.Z(2), 3),
        (exchange, qml.sum(*map(qml.Z, range(4))), 4),
        slow(mirrored, qml.Z(0) - qml.Z(1), 5),
        slow(spectator, qml.Z(1), 6),
    ],
    ids=["parity", "another seed", "difference", "GHZ", "particle number", "symmetry", "zero"],
)
def test_an_observable_that_is_constant_over_the_family(circuit, observable, seed):
    mitigator = Mitigator(circuit, NOISE, shots=SHOTS, random_state=seed, **QUICK).fit(ANGLES[::4])
    estimate, truth = run(mitigator, circuit, ANGLES, observable)
    assert np.ptp(truth) < 1e-12
    assert estimate.flagged.mean() < 0.02
    assert coverage(estimate, observable, truth) >= 0.85
    low, high = estimate.interval(observable)
    assert np.mean(high - low) > 0.02

    for turn in 0.1, 0.2, 0.4:

        def broken(angle, turn=turn):
            circuit(angle)
            qml.RY(turn, 1)

        estimate, truth = run(mitigator, broken, ANGLES, observable)
        assert coverage(estimate, observable, truth) >= 0.7


def test_a_symmetry_that_the_counts_contradict_is_dropped():
    """The chain is its own mirror image, which ties six combinations of parities to zero."""

    def chain(angle, turn=0.0):
        for _ in range(2):
            for wire in range(4):
                qml.RX(angle, wire)
            for wire in range(3):
                qml.IsingZZ(0.7, (wire, wire + 1))
        qml.RX(turn, 0)

    angles, difference = np.linspace(0.1, 1.1, 200), qml.Z(0) - qml.Z(3)
    mitigator = Mitigator(chain, NOISE, shots=SHOTS, random_state=0, **QUICK).fit(angles[::4])
    for turn in 0.0, 0.1, 0.3, 0.6:
        estimate, truth = run(mitigator, partial(chain, turn=turn), angles, difference)
        assert coverage(estimate, difference, truth) >= 0.85
    stands_out = ~estimate.flagged & (np.abs(truth) > 0.25)
    assert stands_out.sum() > 20
    ours = estimate.expval(difference)[stands_out]
    assert ours.mean() == pytest.approx(truth[stands_out].mean(), rel=0.1)


def test_asymmetry_is_evidence_of_noise_only_where_the_symmetry_is_known():
    def chain(angle):
        ChainExperiment(steps=2)(np.stack([angle, np.full_like(angle, 0.7)], axis=-1))
        return qml.probs(range(4))

    qnode = qml.QNode(chain, noisy_device(), shots=SHOTS)
    mitigated = mitigate(qnode, np.linspace(0.1, 1.1, 50), random_state=0, **QUICK)
    (family,) = mitigated.device.mitigator.families_.values()
    asymmetry = pickle.loads(pickle.dumps(family)).model.asymmetry
    honest = qnode(np.linspace(0.3, 0.9, 40))
    first_wire_flipped = np.roll(honest, 8, axis=1)
    assert asymmetry.context(honest, is_in_family=True).all()
    assert not asymmetry.context(honest, is_in_family=False).any()
    assert not asymmetry.context(first_wire_flipped[:10], is_in_family=True).any()


def test_a_constant_parity_moves_as_far_as_its_counts():
    """Readout errors alone damp ⟨ZZ⟩ by (1 − 2p)²."""
    noise = Noise(readout=0.05)
    mitigator = Mitigator(bell, noise, shots=SHOTS, random_state=0, **QUICK).fit(ANGLES[::4])
    estimate = mitigator.estimate([[500 - odd, odd, odd, 500 - odd] for odd in (55, 65, 75)])
    assert not estimate.flagged.any()
    expected = (1 - np.array([55, 65, 75]) / 250) / 0.9**2
    np.testing.assert_allclose(estimate.expval(ZZ), expected, atol=0.01)


@pytest.mark.parametrize("centres", [[1.2], slow([1.2, 2.0])], ids=["one cluster", "two"])
def test_examples_that_barely_differ(centres):
    examples = np.random.default_rng(0).normal(centres, 0.002, (50, len(centres))).ravel()
    mitigator = Mitigator(bell, NOISE, shots=SHOTS, random_state=0, **QUICK).fit(examples)
    for angle in 1.2, 1.25, 1.35, 1.6:
        estimate, truth = run(mitigator, bell, np.full(200, angle), qml.Z(0))
        assert coverage(estimate, qml.Z(0), truth) >= 0.8
        assert estimate.expval(qml.Z(0)).mean() == pytest.approx(np.cos(angle), abs=0.03)


@pytest.mark.parametrize(
    ("circuit", "examples"),
    [(bell, [1.0]), (bell, [1.0, 1.0 + 1e-9]), (no_angles, [0, 1])],
    ids=["one example", "two alike", "no angles"],
)
def test_with_nothing_to_learn_the_counts_are_corrected_and_flagged(circuit, examples):
    with pytest.warns(UserWarning, match="would only repeat that simulation"):
        mitigator = Mitigator(circuit, NOISE, **QUICK).fit(examples)
    estimate = mitigator.estimate([400, 100, 100, 400])
    assert estimate.flagged
    assert estimate.expval(ZZ) == pytest.approx(0.6 / 0.94**2)


def test_the_bounds_that_clifford_circuits_reach_are_covered():
    def clifford(x):
        bell(x[..., 0])
        qml.RX(x[..., 1], 1)
        return qml.expval(qml.Z(0) @ qml.Z(1))

    turns = np.random.default_rng(0).integers(4, size=(100, 2)) * np.pi / 2
    qnode, truth = qml.QNode(clifford, noisy_device(), shots=SHOTS), np.cos(turns[:, 1])
    mitigated = mitigate(qnode, turns, random_state=0, **QUICK)
    _, low, high, flagged = intervals(mitigated, turns)
    assert not flagged.any()
    assert np.mean((low <= truth) & (truth <= high)) >= 0.85
    estimate, _ = run(mitigated.device.mitigator, bell, 0.0, ZZ)
    assert estimate.interval(qml.Z(0)).high == pytest.approx(1, abs=2e-6)


def test_a_wire_that_reads_at_random_leaves_a_constant_parity_unknown():
    noise = Noise(readout=[0.01, 0.5])
    mitigator = Mitigator(bell, noise, shots=SHOTS, random_state=0, **QUICK).fit(ANGLES[::4])
    low, high = mitigator.estimate([250, 250, 250, 250]).interval(ZZ)
    assert high - low > 1


def test_a_mitigated_qnode_follows_a_device_that_runs_something_else(monkeypatch):
    """Here the processor turns a wire by 0.4 where the circuit asks for no turn."""

    @qml.qnode(noisy_device(), shots=SHOTS)
    def parity(angle):
        bell(angle)
        qml.RX(0.0, 1)
        return qml.expval(ZZ)

    mitigated = mitigate(parity, ANGLES[::4], random_state=0, **QUICK)
    honest = parity.device.run

    def faulty(requests):
        return honest([replace(r, rows=r.rows + np.array([0, 0.4])) for r in requests])

    monkeypatch.setattr(parity.device, "run", faulty)
    value, low, high, flagged = intervals(mitigated, ANGLES)
    assert flagged.mean() < 0.1
    assert value[~flagged].mean() == pytest.approx(np.cos(0.4), abs=0.015)
    assert np.mean((low <= np.cos(0.4)) & (np.cos(0.4) <= high)) >= 0.85
