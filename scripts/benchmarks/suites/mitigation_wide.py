"""`mitigate` and `ExpvalMitigator` with their defaults, on simulations. Figures are the
root-mean-square error against the noise-free result, on unseen inputs.

The regressor has 100 qubits on the couplers of `fake_fez`, and was trained without noise on
Friedman 1. The Aer circuits are Ising chains, of which each ⟨Z⟩ is wanted. The mitigator is not
told their noise: depolarising that differs from pair to pair, and readout errors. They also have
two errors that its prior lacks, a ZZ turn after each CX and an over-rotation of each RX. *Linear*
is our estimate before the score model, and *readout*, *zne* and *clifford* are the other values of
`method`.
"""

import numpy as np
import pennylane as qml
from qiskit import QuantumCircuit
from qiskit.circuit.library import UnitaryGate
from qiskit.quantum_info import Operator
from qiskit_aer import AerSimulator, noise
from sklearn.datasets import make_friedman1

from benchmarks.circuit_families import coverage, rmse
from benchmarks.harness import Figure
from qdiff import ExpvalMitigator, QuantumRegressor, intervals, mitigate


def regressor():
    X, y = make_friedman1(400, 5, noise=0.5, random_state=0)
    model = QuantumRegressor(100, 2, "adjoint", edges="fake_fez", max_iter=30, random_state=0)
    train, test = X[:300], X[300:]
    truth = model.fit(train, y[:300]).predict(test)
    for shots in 20_000, 200_000:
        model.set_params(diff_method="parameter-shift", backend="auto", shots=shots)
        floor = rmse(model.predict(test), truth)
        model.set_params(backend="fake_fez")
        result = intervals(mitigate(model, train).predict, test)
        raw, ours = rmse(model.predict(test), truth), rmse(result.value, truth)
        others = {
            method: rmse(mitigate(model, train, method=method).predict(test), truth)
            for method in ("readout", "zne", "clifford")
        }
        yield Figure(
            f"Regressor of 100 qubits on fake_fez, {shots:,} shots",
            f"**ours {ours:.4f}**, raw {raw:.4f} ({raw / ours:.1f}×); 90% intervals cover "
            f"{coverage(result.low, result.high, truth):.0%}; shot noise alone {floor:.4f}, "
            + ", ".join(f"{name} {error:.4f}" for name, error in others.items()),
        )


def links(n_wires):
    return [(wire, wire + 1) for wire in [*range(0, n_wires - 1, 2), *range(1, n_wires - 1, 2)]]


def aer_noise(n_wires, rng):
    """Depolarising commutes with any gate on its pair, so that of two CX can come after both."""
    model = noise.NoiseModel()
    for link in links(n_wires):
        each = 0.008 * rng.lognormal(0, 0.4)
        model.add_quantum_error(noise.depolarizing_error(1 - (1 - each) ** 2, 2), "unitary", link)
    model.add_all_qubit_readout_error([[0.99, 0.01], [0.03, 0.97]])
    return model


def faulty_zz(strength):
    """CX, RZ, CX with a ZZ turn after each CX, as one gate, which Aer runs far sooner."""
    block = QuantumCircuit(2)
    for angle in strength, 0:
        block.cx(0, 1)
        block.rzz(0.02, 0, 1)
        block.rz(angle, 1)
    return UnitaryGate(Operator(block))


def aer_values(inputs, n_wires, steps, shots, rng):
    circuits = []
    for field, strength in inputs:
        circuit, zz = QuantumCircuit(n_wires), faulty_zz(strength)
        for _ in range(steps):
            circuit.rx(field + 0.01, range(n_wires))
            for link in links(n_wires):
                circuit.append(zz, link)
        circuit.measure_all()
        circuits.append(circuit)
    simulator = AerSimulator(noise_model=aer_noise(n_wires, rng), precision="single")
    values = []
    for counts in simulator.run(circuits, shots=shots, seed_simulator=0).result().get_counts():
        signs = [[1 - 2 * int(bit) for bit in reversed(outcome)] for outcome in counts]
        values.append(np.average(signs, axis=0, weights=list(counts.values())))
    return np.array(values)


def on_aer(n_wires, steps, n_known, n_test, shots):
    def circuit(x):
        for _ in range(steps):
            for wire in range(n_wires):
                qml.RX(x[..., 0], wire)
            for link in links(n_wires):
                qml.IsingZZ(x[..., 1], link)
        return [qml.expval(qml.Z(wire)) for wire in range(n_wires)]

    rng = np.random.default_rng(0)
    inputs = rng.uniform([0.1, 0.4], [0.6, 1.2], (n_known + n_test, 2))
    values = aer_values(inputs, n_wires, steps, shots, rng)
    known, test = (inputs[:n_known], values[:n_known]), (inputs[n_known:], values[n_known:])
    truth = np.transpose(qml.QNode(circuit, qml.device("default.qubit"))(test[0]))
    ours, clifford = (
        ExpvalMitigator(circuit, method=method, random_state=0)
        .fit(inputs, known, errors=shots**-0.5)
        .estimate(*test, errors=shots**-0.5)
        for method in ("diffusion", "clifford")
    )
    raw, error = rmse(test[1], truth), rmse(ours.values, truth)
    return Figure(
        f"Aer, {n_wires} qubits, {steps} steps, {n_known} known circuits, {shots:,} shots",
        f"**ours {error:.4f}**, raw {raw:.4f} ({raw / error:.1f}×); 90% intervals cover "
        f"{coverage(*ours.interval(0.9), truth):.0%} of {truth.size}, 50% ones "
        f"{coverage(*ours.interval(0.5), truth):.0%}; linear {rmse(ours.linear, truth):.4f}, "
        f"clifford {rmse(clifford.values, truth):.4f}",
    )


def run():
    yield from regressor()
    yield on_aer(6, 6, n_known=16, n_test=100, shots=10_000)
    yield on_aer(12, 10, n_known=8, n_test=10, shots=2000)
