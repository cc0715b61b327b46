"""Models and kernels on the best qubits of IBM's large fake backends. These too are times of local
simulation.

The regressor has 3 layers and learns scikit-learn's Friedman 1. Aer runs the transpiled circuit
after Qiskit has scheduled it, under the noise of the qubits in use. Its density matrices are the
same result as ours. Its matrix-product state is not, so it is shown and not raced: it applies each
shot's relaxation exactly, where our samples by [qubit reuse](layouts.md#what-a-fake-simulates) have
its Pauli twirl, and our expectations have no single shots at all.
"""

import tempfile
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np
import pennylane as qml
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Delay, ParameterVector
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, RelaxationNoisePass
from qiskit_aer.noise.device import basic_device_gate_errors, basic_device_readout_errors
from sklearn.datasets import make_friedman1

from benchmarks.harness import Figure, Timing, seconds, timed
from benchmarks.race import race
from benchmarks.shot_noise import ShotNoise
from qdiff import CovariantMap, FidelityKernel, Noise, QuantumRegressor, dry_run, load, save
from qdiff._graphs import in_layers
from qdiff.noise import Patch, best_qubits, find_backend

WIRES, SHOTS = 100, 1000


def run():
    yield from map(overlap_circuit, ["fake_fez", "fake_marrakesh"])
    yield from regressor()
    yield idle_decay(8, 64)
    yield from wide_fake()
    yield from map(wide_kernel, [WIRES, 156])


def overlap_circuit(name):
    backend, feature_map = find_backend(name), CovariantMap.from_backend(name, WIRES)
    with dry_run() as cost:
        FidelityKernel(feature_map, backend=name, shots=1)(np.eye(2, 2 * WIRES))
    written, angles = QuantumCircuit(WIRES), iter(ParameterVector("a", 2 * WIRES))
    for edges in feature_map.edges, feature_map.edges[::-1]:
        for wire in range(WIRES):
            written.ry(next(angles), wire)
        written.cz(*zip(*edges, strict=True))
    theirs = transpile(written, backend, seed_transpiler=0).depth(lambda gate: gate.name == "cz")
    return Figure(
        f"Two-qubit depth of a covariant overlap circuit, {WIRES} qubits on {name}",
        f"{cost.two_qubit_depth}, against {theirs} by Qiskit's transpiler alone",
    )


def regressor():
    X, y = make_friedman1(1500, noise=1.0, random_state=0)
    train, test = (X[:1000], y[:1000]), (X[1000:], y[1000:])

    def epoch(n_qubits, **settings):
        model = QuantumRegressor(n_qubits, early_stopping=False, random_state=0, **settings)
        short, long = (seconds(partial(_fit, model, n, *train)) for n in (1, 11))
        return (long - short) / 10

    name = f"Regressor on {WIRES} qubits of fake_fez"
    job = f"{name}: an epoch of 1,000 rows by parameter shift, no noise"
    wide, narrow = epoch(WIRES, edges="fake_fez"), epoch(4)
    yield Timing(job, "estimator", wide, references={"on 4 qubits": narrow})
    model = QuantumRegressor(WIRES, edges="fake_fez", random_state=0).fit(*train)
    exact = model.score(*test)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.qdiff"
        saving, loading = seconds(lambda: save(model, path)), seconds(lambda: load(path))
        yield Timing(f"{name}: saving", "estimator", saving, references={"loading": loading})

    model.set_params(backend="fake_fez", shots=SHOTS)
    yield Figure(
        f"{name}: test R² after a fit with defaults",
        f"{exact:.3f}; on fake_fez with {SHOTS:,} shots, unmitigated, {model.score(*test):.3f}",
    )
    job = f"{name}: predicting 500 rows under its noise, {SHOTS:,} shots"
    yield Timing(job, "estimator", seconds(lambda: model.predict(test[0])))
    for action, call in (
        ("that prediction", lambda: model.predict(test[0])),
        ("an epoch of 1,000 rows", lambda: _fit(model, 1, *train)),
    ):
        yield Timing(f"{name}: pricing {action}", "dry_run", seconds(partial(_priced, call)))


def _priced(call):
    with dry_run():
        call()


def _fit(model, epochs, X, y):
    model.set_params(max_iter=epochs).fit(X, y)


def native_layers(angles, edges, rotate, entangle):
    """Gates that IBM's processors have, so that both sides run the same ones."""
    for layer, row in enumerate(angles):
        for pair in edges if layer else ():
            entangle(pair)
        for wire, angle in enumerate(row):
            rotate(angle, wire)


def for_pennylane(angles, edges):
    def rotate(angle, wire):
        qml.SX(wire), qml.RZ(angle, wire), qml.SX(wire)

    native_layers(np.moveaxis(angles, 0, -1), edges, rotate, qml.CZ)


def for_aer(n_layers, patch):
    """The scheduled circuit on wires 0 to n − 1, its symbols, and its noise."""
    backend, n_wires = find_backend("fake_fez"), len(patch.qubits)
    symbols, circuit = ParameterVector("a", n_layers * n_wires), QuantumCircuit(n_wires)

    def rotate(angle, wire):
        circuit.sx(wire), circuit.rz(angle, wire), circuit.sx(wire)

    rows = [symbols[k : k + n_wires] for k in range(0, len(symbols), n_wires)]
    native_layers(rows, in_layers(patch.edges), rotate, lambda pair: circuit.cz(*pair))
    placed = transpile(
        circuit,
        backend,
        initial_layout=patch.qubits,
        optimization_level=0,
        scheduling_method="alap",
    )
    wire_of, compact = {qubit: k for k, qubit in enumerate(patch.qubits)}, QuantumCircuit(n_wires)
    for gate in placed.data:
        qubits = [placed.find_bit(qubit).index for qubit in gate.qubits]
        if qubits[0] in wire_of:
            compact.append(gate.operation, [wire_of[qubit] for qubit in qubits])
    times = [backend.qubit_properties(qubit) for qubit in patch.qubits]
    t1s, t2s = [each.t1 for each in times], [min(each.t2, 2 * each.t1) for each in times]
    relaxed = RelaxationNoisePass(t1s, t2s, backend.dt, op_types=[Delay])(compact)
    model = NoiseModel(["rz", "sx", "cz"])
    for name, qubits, error in basic_device_gate_errors(backend.properties()):
        if name in ("sx", "cz") and wire_of.keys() >= set(qubits):
            model.add_quantum_error(error, name, [wire_of[qubit] for qubit in qubits])
    for (qubit,), error in basic_device_readout_errors(backend.properties()):
        if qubit in wire_of:
            model.add_readout_error(error, [wire_of[qubit]])
    return relaxed, symbols, model


def bindings(symbols, angles):
    return [dict(zip(symbols, angles.reshape(len(angles), -1).T.tolist(), strict=True))]


def idle_decay(n_wires, n_rows, n_layers=4):
    patch = best_qubits("fake_fez", n_wires)
    angles = np.random.default_rng(0).normal(size=(n_rows, n_layers, n_wires))
    noise = Noise(
        **Noise.from_backend("fake_fez", patch.qubits, idle=True).to_dict() | {"readout": 0}
    )

    @qml.qnode(qml.device("qdiff.trajectory", noise=noise))
    def ours():
        for_pennylane(angles, in_layers(patch.edges))
        return qml.probs(wires=range(n_wires))

    circuit, symbols, model = for_aer(n_layers, patch)
    circuit.save_probabilities(range(n_wires)[::-1])
    aer = AerSimulator(
        method="density_matrix", noise_model=model, runtime_parameter_bind_enable=True
    )

    def theirs():
        result = aer.run(circuit, parameter_binds=bindings(symbols, angles), shots=1).result()
        return np.array([result.data(row)["probabilities"] for row in range(n_rows)])

    job = f"Probabilities with idle qubits decaying, {n_wires} qubits of fake_fez, {n_rows} rows"
    return race(job, "QNode", ours, {"Aer": theirs}, tolerance=1e-7)


def along_a_chain(patch):
    """In the chip's own order, Aer's matrix-product state takes seconds a shot."""
    order = nx.spectral_ordering(nx.Graph(patch.edges), seed=0)
    edges = tuple((order.index(a), order.index(b)) for a, b in patch.edges)
    return Patch(tuple(patch.qubits[wire] for wire in order), edges)


def wide_fake(n_layers=2, shots=20):
    patch = along_a_chain(best_qubits("fake_fez", WIRES))
    angles = np.random.default_rng(0).normal(size=(1, n_layers, WIRES))
    device = qml.device("qdiff.ibm", wires=WIRES, backend="fake_fez", layout=patch.qubits, seed=0)

    @qml.qnode(device, shots=shots)
    def ours(measure):
        for_pennylane(angles, patch.edges)
        return measure()

    circuit, symbols, model = for_aer(n_layers, patch)
    circuit.measure_all()
    aer = AerSimulator(method="matrix_product_state", noise_model=model, mps_lapack=True)
    options = {"parameter_binds": bindings(symbols, angles), "shots": shots, "memory": True}
    result, aer_time = timed(lambda: aer.run(circuit, **options).result())
    bits = np.array([list(map(int, text[::-1])) for text in result.get_memory(0)])

    def every_z():
        return [qml.expval(qml.Z(wire)) for wire in range(WIRES)]

    nearly_exact = np.ravel(qml.set_shots(ours, 10**6)(every_z))
    noise = ShotNoise.of_signs(nearly_exact, shots, wrong=np.zeros(WIRES))
    noise.check(lambda: 1 - 2 * bits.mean(0), "Aer")
    calls = {
        "Every ⟨Z⟩": lambda: np.ravel(ours(every_z)),
        "Samples": lambda: 1 - 2 * ours(qml.sample)[0].mean(0),
    }
    for name, call in calls.items():
        job = f"{name} of {WIRES} qubits on fake_fez, {n_layers} layers, {shots} shots"
        row = race(job, "QNode", call, {}, noise=noise)
        row.references["Aer's matrix-product state"] = aer_time
        yield row


def wide_kernel(n_wires):
    feature_map = CovariantMap.from_backend("fake_fez", n_wires)
    kernel = FidelityKernel(feature_map, backend="fake_fez", shots=SHOTS, random_state=0)
    rows = np.random.default_rng(0).normal(0, 0.03, (3, 2 * n_wires))
    job = f"Gram matrix of 3 rows, covariant map, {n_wires} qubits on fake_fez, {SHOTS:,} shots"
    return Timing(job, "kernel", seconds(lambda: kernel(rows)))
