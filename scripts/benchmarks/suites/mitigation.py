"""`Mitigator`, which corrects the counts of a few qubits. Figures are the root-mean-square error
(RMSE) of each ⟨Z⟩ and each neighbouring ⟨ZZ⟩ on unseen inputs, for 4 qubits, 6 steps and 4,096
shots in all. The counts come from Aer's simulation of `fake_manila`, and nothing here ran on a real
processor.

The mitigator has its defaults and 300 examples. It is compared with:

- *raw* counts, and those with their *readout* errors corrected;
- *ZNE*, zero-noise extrapolation, which shares the shots between 1 and 3 folds. It is the best of
  three extrapolations, chosen on the test data;
- *our linear map*, the mitigator with its network set to zero;
- a *random forest* and an *MLP*, which learn from the same 65,536 simulated pairs as it does.

*Drifted* means that every error is 25% above the calibration, and that each CX is followed by a ZZ
turn of 0.02. Rows with steps *passed off as 6* are misuse on purpose: the mitigator gets the counts
of another depth. `mitigate` would see that the gates differ, and give readout correction with a
flag.
"""

import copy
import warnings
from dataclasses import replace
from unittest import mock

import numpy as np
import pennylane as qml
from sklearn.datasets import make_friedman1
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.circuit_families import FAMILIES, coverage, drifted_manila, rmse
from benchmarks.harness import Figure
from qdiff import FidelityKernel, Mitigator, QuantumRegressor, ZZMap, intervals, mitigate
from qdiff.diffusion import ChainExperiment
from qdiff.diffusion.mitigation import learner
from qdiff.diffusion.mitigation.pairs import simulate_pairs

SHOTS = 4096
OTHER_RANGES = {"Ising": (1.0, 1.5), "Random RY": (0.0, 0.5)}


def ibm(backend, wires=4):
    return qml.device("qdiff.ibm", wires=wires, backend=backend, seed=1)


def fit_and_keep_pairs(mitigator, examples):
    """Fit, and return the training set that the fit simulated."""
    kept = []

    def simulate(*arguments):
        kept.append(simulate_pairs(*arguments))
        return kept[-1]

    with mock.patch.object(learner, "simulate_pairs", simulate):
        mitigator.fit(examples)
    return kept[0]


def learnt_baselines(mitigator, experiment, pairs, rng):
    """Functions from counts to the observables' values."""
    frequencies, truth = rng.multinomial(SHOTS, pairs.noisy) / SHOTS, experiment.values(pairs.ideal)
    network = MLPRegressor(
        hidden_layer_sizes=(128, 128), batch_size=128, max_iter=30, tol=0, random_state=0
    )
    forest = RandomForestRegressor(
        60, min_samples_leaf=3, max_features=0.3, n_jobs=-1, random_state=0
    )
    network = make_pipeline(StandardScaler(), network)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for model in network, forest:
            model.fit(frequencies, truth)
    linear = copy.deepcopy(mitigator)
    for family in linear.families_.values():
        for weights in family.model.network.read.parameters():
            weights.data.zero_()
    return {
        "our linear map": lambda counts: linear.estimate(counts).expval(experiment.observables),
        "random forest": lambda counts: forest.predict(counts / SHOTS),
        "MLP": lambda counts: network.predict(counts / SHOTS),
    }


def compare(mitigator, baselines, experiment, X, device, calibrated, with_zne=False):
    """Each method's error on runs of `device`, whose calibration is that of `calibrated`."""
    truth, counts = experiment.values(experiment.ideal(X)), experiment.counts(X, device, SHOTS)
    errors = {
        "raw": rmse(experiment.values(counts), truth),
        "readout": rmse(experiment.corrected(counts, X, calibrated), truth),
    }
    if with_zne:
        errors["ZNE"] = min(
            rmse(v, truth) for v in experiment.extrapolated(X, device, SHOTS).values()
        )
    errors |= {name: rmse(predict(counts), truth) for name, predict in baselines.items()}
    estimate = mitigator.estimate(counts)
    low, high = estimate.interval(experiment.observables)
    covered, width = coverage(low, high, truth), np.median(high - low) / 2
    half = coverage(*estimate.interval(experiment.observables, 0.5), truth)
    return (
        f"**ours {rmse(estimate.expval(experiment.observables), truth):.4f}** "
        f"(90% intervals of ±{width:.3f} cover {covered:.0%}, 50% ones {half:.0%}; "
        f"{estimate.flagged.mean():.0%} flagged); "
        + ", ".join(f"{name} {error:.4f}" for name, error in errors.items())
    )


def family(name, rng):
    experiment, size, span = FAMILIES[name]
    manila, drifted = ibm("fake_manila"), ibm(drifted_manila())

    def draw(rows, span=span):
        return rng.uniform(*span, (rows, size))

    examples, mitigator = draw(300), Mitigator(experiment, manila, shots=SHOTS, random_state=0)
    pairs = fit_and_keep_pairs(mitigator, examples)
    models = mitigator, learnt_baselines(mitigator, experiment, pairs, rng)
    usual = compare(*models, experiment, draw(1000), manila, manila, with_zne=True)
    yield Figure(f"{name} circuit", usual)
    X = draw(300)
    yield Figure(f"{name}, drifted", compare(*models, experiment, X, drifted, manila))
    other = OTHER_RANGES[name]
    label = f"{name}, inputs from {other[0]} to {other[1]}"
    yield Figure(label, compare(*models, experiment, draw(300, other), manila, manila))
    for steps in 2, 4, 9:
        unseen = replace(experiment, steps=steps)
        label = f"{name}, {steps} steps passed off as 6"
        yield Figure(label, compare(*models, unseen, draw(300), manila, manila))


def after_known_circuits():
    experiment, manila, drifted = ChainExperiment(), ibm("fake_manila"), ibm(drifted_manila())
    examples, X = np.random.default_rng(0).uniform(0.1, 1, (2, 300, 2))
    known = examples[:8], experiment.counts(examples[:8], drifted, SHOTS)
    mitigator = Mitigator(experiment, manila, shots=SHOTS, random_state=0)
    result = compare(mitigator.fit(examples, known=known), {}, experiment, X, drifted, manila)
    return Figure("Ising, drifted, after 8 known circuits", result)


def seven_qubits(rng):
    experiment, device = ChainExperiment(7), ibm("fake_guadalupe", 7)
    mitigator = Mitigator(experiment, device, shots=SHOTS, random_state=0)
    mitigator.fit(rng.uniform(0.1, 1, (300, 2)))
    result = compare(mitigator, {}, experiment, rng.uniform(0.1, 1, (150, 2)), device, device)
    yield Figure("Ising, 7 qubits on fake_guadalupe", result)


def gain(name, raw, result, truth):
    before, after = rmse(raw, truth), rmse(result.value, truth)
    covered = coverage(result.low, result.high, truth)
    value = f"{before:.4f} → {after:.4f} ({before / after:.1f}×); 90% intervals cover {covered:.0%}"
    return Figure(f"{name}, 20,000 shots: RMSE against the noise-free result", value)


def fitted_models(rng):
    noisy = {"backend": "fake_manila", "shots": 20_000}
    X, y = make_friedman1(700, 5, noise=0.5, random_state=0)
    model = QuantumRegressor(4, 3, "adjoint", random_state=0).fit(X[:500], y[:500])
    truth = model.predict(X[500:])
    model.set_params(diff_method="parameter-shift", **noisy)
    result = intervals(mitigate(model, X[:500], random_state=0).predict, X[500:])
    yield gain("Regressor on Friedman 1", model.predict(X[500:]), result, truth)

    train, test = rng.uniform(0, 1, (60, 4)), rng.uniform(0, 1, (5, 4))
    kernel = FidelityKernel(ZZMap(4), random_state=0, **noisy)
    result = intervals(mitigate(kernel, train, random_state=0), test, train)
    yield gain(
        "Kernel entries, ZZ map", kernel(test, train), result, FidelityKernel(ZZMap(4))(test, train)
    )


def run():
    rng = np.random.default_rng(2025)
    for name in FAMILIES:
        yield from family(name, rng)
    yield after_known_circuits()
    yield from seven_qubits(rng)
    yield from fitted_models(rng)
