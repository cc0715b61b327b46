"""Fits and estimates with defaults. No other library has these models, so there is no peer.

`Mitigator` has a 4-qubit Ising circuit on `fake_manila`. `ExpvalMitigator` has five steps of the
kicked Ising model on the 127 qubits of `fake_brisbane`, with each ⟨Z⟩ at three gains and one known
circuit. Its measured values are made up, since they do not change the time. The regressor has 2
layers on 100 qubits of `fake_fez`, and its times include simulating that fake.
"""

import numpy as np
import pennylane as qml

from benchmarks.harness import Timing, counted, seconds, timed
from qdiff import ExpvalMitigator, Mitigator, QuantumRegressor, intervals, mitigate
from qdiff.diffusion import ChainExperiment, MitigatedDevice
from qdiff.noise import find_backend

SHOTS = 4096
GAINS = np.array([1, 1.2, 1.6])


def counts(rng):
    experiment = ChainExperiment()
    manila = qml.device("qdiff.ibm", wires=4, backend="fake_manila", seed=1)
    mitigator = Mitigator(experiment, manila, shots=SHOTS, random_state=0)
    examples = rng.uniform(0.1, 1, (300, 2))
    fit = timed(mitigator.fit, examples)[1]
    yield Timing("Counts of 4 qubits: fit", "estimator", fit)
    raw = experiment.qnode(manila, SHOTS)
    mitigated = raw.update(device=MitigatedDevice(manila, mitigator))
    for rows in 1, 1000:
        X, many = rng.uniform(0.1, 1, (rows, 2)), counted(rows, "row")
        table = experiment.counts(X, manila, SHOTS)
        estimate = seconds(lambda table=table: mitigator.estimate(table))
        yield Timing(f"Counts of 4 qubits: estimate {many}", "estimator", estimate)
        yield Timing(
            f"Counts of 4 qubits: run and mitigate {many}",
            "QNode",
            seconds(lambda X=X: mitigated(X)),
            references={"the unmitigated QNode": seconds(lambda X=X: raw(X))},
        )


def expectations(rng):
    edges = list(find_backend("fake_brisbane").coupling_map)

    def circuit(angle, steps=5):
        for _ in range(steps):
            for wire in range(127):
                qml.RX(angle, wire)
            for edge in edges:
                qml.IsingZZ(-np.pi / 2, edge)
        return [qml.expval(qml.Z(wire)) for wire in range(127)]

    angles = np.linspace(0, np.pi / 2, 13)
    decays = np.exp(-GAINS[:, None] * rng.uniform(0.1, 0.3, 127))
    values = rng.normal(np.cos(angles)[:, None, None] * decays, 0.007)
    known = angles[:1], values[:1]
    ExpvalMitigator(lambda angle: circuit(angle, 1), gains=GAINS, iterations=1).fit(angles, known)
    mitigator = ExpvalMitigator(circuit, gains=GAINS, random_state=0)
    fit = timed(mitigator.fit, angles, known)[1]
    yield Timing("Expectations of 127 qubits: fit", "estimator", fit)
    estimate = seconds(lambda: mitigator.estimate(angles[1:], values[1:], 0.007), warm=False)
    yield Timing("Expectations of 127 qubits: estimate 12 rows", "estimator", estimate)


def wide_model(rng):
    X = rng.uniform(size=(300, 5))
    model = QuantumRegressor(100, 2, edges="fake_fez", max_iter=5, random_state=0)
    model.fit(X, np.sin(3 * X[:, 0]) * X[:, 1]).set_params(backend="fake_fez", shots=SHOTS)
    mitigated, elapsed = timed(mitigate, model, X)
    yield Timing("Regressor of 100 qubits: `mitigate`", "estimator", elapsed)
    for rows in X[:1], X:
        yield Timing(
            f"Regressor of 100 qubits: predict {counted(len(rows), 'row')} with `intervals`",
            "estimator",
            seconds(lambda rows=rows: intervals(mitigated.predict, rows)),
            references={"unmitigated": seconds(lambda rows=rows: model.predict(rows))},
        )


def run():
    rng = np.random.default_rng(2025)
    yield from counts(rng)
    yield from expectations(rng)
    yield from wide_model(rng)
