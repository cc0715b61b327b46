"""Mitigation at its defaults, on counts from Aer."""

import numpy as np
import pennylane as qml
import pytest
from sklearn.datasets import make_friedman1

from qdiff import FidelityKernel, Mitigator, QuantumRegressor, ZZMap, intervals, mitigate
from qdiff.diffusion import ChainExperiment
from scripts.benchmarks.circuit_families import FAMILIES, coverage, drifted_manila, rmse

pytestmark = pytest.mark.slow

SHOTS = 4096
# Qiskit may as well take the mirror image of these qubits, which has other errors.
CHAIN = {"wires": 4, "layout": (4, 3, 2, 1), "seed": 0}
NOISY = {"backend": "fake_manila", "shots": 20_000}


@pytest.mark.parametrize(("name", "target"), [("Ising", 0.018), ("Random RY", 0.035)])
def test_error_and_coverage(name, target):
    experiment, size, span = FAMILIES[name]
    examples, X = np.split(np.random.default_rng(0).uniform(*span, (800, size)), [300])
    truth = experiment.values(experiment.ideal(X))

    @qml.qnode(qml.device("qdiff.ibm", backend="fake_manila", **CHAIN), shots=SHOTS)
    def qnode(x):
        experiment(x)
        return tuple(qml.expval(observable) for observable in experiment.observables)

    mitigated = mitigate(qnode, examples, random_state=0)
    assert rmse(mitigated(X), truth.T) <= target
    _, low, high, _ = intervals(mitigated, X)
    assert 0.85 <= coverage(np.array(low), np.array(high), truth.T) <= 0.97

    drifted = qml.device("qdiff.ibm", backend=drifted_manila(), **CHAIN)
    counts = experiment.counts(X[:200], drifted, SHOTS)
    estimate = mitigated.device.mitigator.estimate(counts)
    assert estimate.flagged.mean() < 0.02
    assert coverage(*estimate.interval(experiment.observables), truth[:200]) >= 0.8


def test_seven_qubits():
    experiment = ChainExperiment(7)
    device = qml.device("qdiff.ibm", wires=7, backend="fake_guadalupe", seed=0)
    examples, X = np.split(np.random.default_rng(0).uniform(0.1, 1, (250, 2)), [200])
    options = {"simulations": 8192, "iterations": 1500, "random_state": 0}
    mitigator = Mitigator(experiment, device, shots=SHOTS, **options).fit(examples)
    counts, truth = experiment.counts(X, device, SHOTS), experiment.values(experiment.ideal(X))
    ours = mitigator.estimate(counts).expval(experiment.observables)
    assert rmse(ours, truth) < rmse(experiment.corrected(counts, X, device), truth) / 3


def test_a_regressors_error_halves():
    X, y = make_friedman1(400, 5, random_state=1)
    model = QuantumRegressor(3, 3, "adjoint", random_state=0).fit(X[:300], y[:300])
    truth = model.predict(X[300:])
    model.set_params(diff_method="parameter-shift", **NOISY)
    mitigated = mitigate(model, X[:300], iterations=1000, random_state=0)
    assert rmse(mitigated.predict(X[300:]), truth) <= rmse(model.predict(X[300:]), truth) / 2


def test_the_error_of_kernel_entries_halves():
    train, test = np.split(np.random.default_rng(1).uniform(0, 1, (45, 3)), [40])
    kernel, truth = (
        FidelityKernel(ZZMap(3), random_state=0, **NOISY),
        FidelityKernel(ZZMap(3))(test, train),
    )
    mitigated = mitigate(kernel, train, iterations=1000, random_state=0)
    assert rmse(mitigated(test, train), truth) <= rmse(kernel(test, train), truth) / 2
