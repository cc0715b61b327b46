"""`qdiff.ibm` on IBM's fake backends, with two layers of RY and a CZ chain on 4 qubits.

**These are times of local simulation, and say nothing of real hardware.** There the queue and the
number of jobs decide.

The peers are written by hand in Qiskit. They transpile once, onto the qubits that we use, and send
all rows as one job: to IBM's `SamplerV2`, or straight to Aer with the fake's noise model. A first
call includes that transpilation and the noise model, on every side. PennyLane's own device,
`qiskit.remote`, transpiles and sends each row apart.

qdiff simulates these circuits on Aer too, so it about ties with Aer by hand. Its gain over
`SamplerV2` is only in what IBM's local mode does around Aer, such as building the noise model for
each job.
"""

from functools import partial, reduce

import numpy as np
import pennylane as qml
import torch
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ParameterVector
from qiskit_aer import AerSimulator
from qiskit_aer.noise.device import readout_error_values
from qiskit_ibm_runtime import SamplerV2
from qiskit_ibm_runtime.fake_provider import FakeAthensV2, FakeManilaV2

from benchmarks.harness import Figure, Timing, counted, timed
from benchmarks.race import race
from benchmarks.shot_noise import ShotNoise
from qdiff import CovariantMap, QuantumRegressor, QuantumSVC, datasets

WIRES, LAYERS, SHOTS = 4, 2, 1024
QUBITS = list(range(WIRES))
SYMBOLS = ParameterVector("a", LAYERS * WIRES)
TREE = [(0, 2), (3, 4), (2, 5), (1, 4), (2, 3), (4, 6)]


def run():
    yield first_calls(100)
    for rows, shots in ((1, SHOTS), (200, 4096)):
        yield later_calls(rows, shots)
    yield gradient(4)
    yield regressor()
    yield kernel()


def circuit(angles):
    for layer in range(LAYERS):
        for wire in range(WIRES):
            qml.RY(angles[..., layer * WIRES + wire], wire)
        for wire in range(WIRES - 1):
            qml.CZ([wire, wire + 1])
    return qml.probs(wires=range(WIRES))


def rows_of_angles(rows):
    return np.random.default_rng(0).normal(0, 1, (rows, LAYERS * WIRES))


def by_qdiff(backend, shots):
    device = qml.device("qdiff.ibm", wires=WIRES, backend=backend, layout=QUBITS, seed=0)
    return qml.QNode(circuit, device, shots=shots)


def transpiled(backend, is_measured=True):
    logical = QuantumCircuit(WIRES, WIRES)
    for layer in range(LAYERS):
        for wire in range(WIRES):
            logical.ry(SYMBOLS[layer * WIRES + wire], wire)
        for wire in range(WIRES - 1):
            logical.cz(wire, wire + 1)
    if is_measured:
        logical.measure(range(WIRES), range(WIRES)[::-1])
    return transpile(logical, backend, initial_layout=QUBITS, seed_transpiler=0)


def by_sampler(backend, shots):
    native, sampler = transpiled(backend), SamplerV2(backend)

    def probabilities(angles):
        outcomes = sampler.run([(native, angles, shots)]).result()[0].data.c.array[..., 0]
        return np.array([np.bincount(row, minlength=2**WIRES) for row in outcomes]) / shots

    return probabilities


def by_aer(backend, shots):
    """Density matrices, the readout errors, and a multinomial draw unless `shots` is None."""
    native, rng = transpiled(backend, is_measured=False), np.random.default_rng(0)
    native.save_probabilities(QUBITS[::-1])
    aer = AerSimulator.from_backend(backend, method="density_matrix")
    flips = readout_error_values(backend.properties())[:WIRES]
    readout = reduce(np.kron, [np.array([[1 - up, up], [down, 1 - down]]) for up, down in flips])

    def probabilities(angles):
        bindings = [dict(zip(SYMBOLS, angles.T.tolist(), strict=True))]
        options = {"shots": 1, "runtime_parameter_bind_enable": len(angles) > 1}
        result = aer.run(native, parameter_binds=bindings, **options).result()
        table = np.array([result.data(k)["probabilities"] for k in range(len(angles))]) @ readout
        return rng.multinomial(shots, table) / shots if shots else table

    return probabilities


PEERS = {"SamplerV2 by hand": by_sampler, "Aer by hand": by_aer}


def shot_noise(angles, shots):
    """Its check must refuse a simulation that has no noise."""
    exact, ideal = by_aer(FakeManilaV2(), None), qml.QNode(circuit, qml.device("default.qubit"))
    return ShotNoise.of_probabilities(exact(angles), shots, wrong=ideal(angles))


def first_calls(rows):
    angles, ways = rows_of_angles(rows), {"qdiff": by_qdiff, **PEERS}
    for make in ways.values():  # each loads its libraries on another processor
        make(FakeAthensV2(), SHOTS)(angles[:2])
    noise, times = shot_noise(angles, SHOTS), {}

    def by_plugin(backend, shots):
        device = qml.device("qiskit.remote", wires=WIRES, backend=backend, initial_layout=QUBITS)
        return qml.QNode(circuit, device, shots=shots)

    def first_call(make):
        function = make(FakeManilaV2(), SHOTS)
        return function, function(angles)

    for name, make in (ways | {"qiskit.remote": by_plugin}).items():
        (function, result), times[name] = timed(first_call, make)
        noise.check(lambda result=result: result, name)
        if name == "qdiff":
            jobs = function.device.spent.jobs
    job = f"First call, {rows} circuits on fake_manila, {SHOTS:,} shots"
    return Timing(
        job, "QNode", times.pop("qdiff"), times, note=f"qdiff sends {counted(jobs, 'job')}"
    )


def later_calls(rows, shots):
    angles, manila = rows_of_angles(rows), FakeManilaV2()
    return race(
        f"{counted(rows, 'circuit')} on fake_manila, {shots:,} shots",
        "QNode",
        partial(by_qdiff(manila, shots), angles),
        {name: partial(make(manila, shots), angles) for name, make in PEERS.items()},
        noise=shot_noise(angles, shots),
    )


def gradient(rows):
    """Of the probability that all wires read 0."""
    start, manila = rows_of_angles(rows), FakeManilaV2()
    ours, shifts = by_qdiff(manila, SHOTS), np.pi / 2 * np.eye(start.shape[1])
    stacked = np.vstack([*(start[:, None] + shifts), *(start[:, None] - shifts), start])

    def our_step():
        angles = torch.tensor(start, requires_grad=True)
        ours(angles)[:, 0].sum().backward()
        return angles.grad

    def shifted(probabilities):
        return probabilities(stacked)[:-rows, 0].reshape(2, *start.shape)

    def their_step(probabilities):
        return np.subtract(*shifted(probabilities)) / 2

    exact = shifted(by_aer(manila, None))
    return race(
        f"Gradient by parameter shift on fake_manila, {rows} rows, {SHOTS:,} shots",
        "QNode, torch",
        our_step,
        {name: partial(their_step, make(manila, SHOTS)) for name, make in PEERS.items()},
        noise=ShotNoise(np.subtract(*exact) / 2, (exact * (1 - exact)).sum(0) / 4, SHOTS),
    )


def regressor():
    X = np.linspace(-1, 1, 24)[:, None]
    device = qml.device("qdiff.ibm", wires=2, backend="fake_manila", seed=0)
    model = QuantumRegressor(
        2, 2, backend=device, shots=SHOTS, max_iter=20, learning_rate=0.15, random_state=0
    )
    _, elapsed = timed(model.fit, X, np.sin(2 * X[:, 0]))
    jobs, between = device.spent.jobs, (X[1:] + X[:-1]) / 2
    score = model.score(between, np.sin(2 * between[:, 0]))
    return Figure(
        "Regressor trained on fake_manila, 2 qubits, 24 rows",
        f"{jobs / model.n_steps_:g} jobs a step, test R² {score:.3f}, {elapsed:.1f} s",
    )


def kernel():
    X, y = datasets.make_cosets(TREE, 40, random_state=0)
    device = qml.device("qdiff.ibm", wires=7, backend="fake_torino", seed=0)
    model = QuantumSVC(CovariantMap(TREE, np.pi / 2), align=None, backend=device, shots=SHOTS)
    _, elapsed = timed(model.fit, X[:20], y[:20])
    cost = str(device.spent)
    return Figure(
        "QuantumSVC fitted to 20 rows on fake_torino, 7 qubits",
        f"{cost}; simulated in {elapsed:.1f} s; test accuracy {model.score(X[20:], y[20:]):.2f}",
    )
