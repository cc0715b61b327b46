"""Known circuits set the width of a counts model's intervals."""

import numpy as np
import pennylane as qml
import pytest

from qdiff import Mitigator, Noise
from qdiff.diffusion import ChainExperiment
from tests.marks import slow

EXPERIMENT, SHOTS = ChainExperiment(n_wires=3, steps=2), 20_000
EXPECTED = Noise(depolarizing=0.004, readout=0.02)


@pytest.mark.parametrize("stray", [slow(0), 0.12])  # a turn of the first wire, which no drift holds
def test_intervals_hold_and_are_not_needlessly_wide(stray):
    @qml.qnode(qml.device("qdiff.trajectory", noise=EXPECTED, seed=0), shots=SHOTS)
    def processor(x):
        EXPERIMENT(x)
        qml.RY(stray, 0)
        return qml.probs(range(3))

    known, X = np.split(np.random.default_rng(0).uniform(0.1, 1, (232, 2)), [32])
    options = {"iterations": 300, "simulations": 4096, "width": 32, "depth": 2, "random_state": 0}
    mitigator = Mitigator(EXPERIMENT, EXPECTED, shots=SHOTS, **options)
    mitigator.fit(known, known=(known, np.round(processor(known) * SHOTS)))
    estimate = mitigator.estimate(np.round(processor(X) * SHOTS))
    truth = EXPERIMENT.values(EXPERIMENT.ideal(X))[~estimate.flagged]
    low, high = (end[~estimate.flagged] for end in estimate.interval(EXPERIMENT.observables))
    assert estimate.flagged.mean() < 0.1
    assert 0.85 <= np.mean((low <= truth) & (truth <= high)) <= 0.96
