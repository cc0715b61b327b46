"""Open systems by `unravel`, and noisy circuits on `qdiff.trajectory`.

`unravel` evolves an Ising chain with four jump operators on each wire. dynamiqs and QuTiP take
their cheapest steps, which are Euler's, and every side's mean is checked against QuTiP's master
equation. QuTiP runs one trajectory at a time, so it gets only the smallest job.

The circuits have three layers of RY, RZ and a CZ chain, with damping after each gate. Aer and
Qulacs get them ready-made, through their own interfaces. Up to 10 qubits every side computes a
density matrix, and shots are one binomial draw from it. Beyond that, each shot is a trajectory. The
JAX peer is `default.mixed`, at 4 qubits.
"""

from functools import partial

import dynamiqs
import jax
import numpy as np
import pennylane as qml
import qulacs
import qutip
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, amplitude_damping_error
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from benchmarks.ansatz import JAX, jax_step
from benchmarks.harness import Figure, counted
from benchmarks.race import race
from benchmarks.shot_noise import ShotNoise
from qdiff import Noise, QuantumRegressor, jit, unravel

NOISE = Noise(depolarizing=0.02, damping=0.05, dephasing=0.03)
STEPS = 100
LAYERS = 3
DECAY = 0.01  # the probability that each gate loses an excitation on each of its wires
DAMPING = Noise(damping=-np.log(1 - DECAY))
SHOTS = 1000
MOST_DENSE_WIRES = 10
MOST_WIRES_ON_JAX = 4


def run():
    dynamiqs.set_precision("double")
    for n_wires, rows in ((2, 16), (2, 8192), (4, 2048), (6, 256)):
        yield trajectories(n_wires, rows)
    yield distance_from_aer()
    for n_wires, rows, shots in ((4, 1, None), (4, 256, None), (4, 256, SHOTS), (8, 8, None)):
        yield values(n_wires, rows, shots)
    yield values(12, 1, SHOTS // 4)
    yield gradient(4, 32)
    yield prediction(4, 256)


def trajectories(n_wires, rows):
    """An Ising chain with four jumps on each wire. Each solver's mean must be the Lindblad one."""
    chain = [qml.Z(wire) @ qml.Z(wire + 1) for wire in range(n_wires - 1)]
    hamiltonian = qml.sum(*chain, *(0.5 * qml.X(wire) for wire in range(n_wires)))
    start = np.eye(2**n_wires, dtype=complex)[-1]

    def dense(op):
        return qml.matrix(op, wire_order=range(n_wires))

    matrix = dense(hamiltonian)
    jumps = [dense(qml.QubitUnitary(*jump)) for jump in NOISE.jump_operators(n_wires)]
    q_matrix, *q_jumps = (qutip.Qobj(m).to("csr") for m in (matrix, *jumps))
    exact = qutip.mesolve(q_matrix, qutip.Qobj(start), [0, 1], q_jumps).states[-1].diag().real

    def populations(states):
        weights = (abs(np.reshape(states, (-1, len(start)))) ** 2).sum(0)
        return weights / weights.sum()  # the peers' Euler steps inflate the norm

    def ours(rows=rows):
        return unravel(np.tile(start, (rows, 1)), NOISE, hamiltonian, steps=STEPS, random_state=rng)

    def by_dynamiqs(layout):
        d_matrix, *d_jumps = (dynamiqs.asqarray(m, layout=layout) for m in (matrix, *jumps))
        method = dynamiqs.method.EulerMaruyama(dt=1 / STEPS)

        def call():
            keys = jax.random.split(jax.random.key(rng.integers(2**31)), rows)
            arguments = (d_matrix, d_jumps, start[:, None], (0.0, 1.0), keys)
            result = dynamiqs.dssesolve(*arguments, method=method, save_states=False)
            return populations(np.asarray(result.final_state.to_jax()))

        return call

    options = {"dt": 1 / STEPS, "method": "euler", "progress_bar": "", "keep_runs_results": True}
    solver = qutip.SSESolver(q_matrix, q_jumps, False, options=options)

    def by_qutip():
        result = solver.run(qutip.Qobj(start), [0, 1], rows, seeds=int(rng.integers(2**31)))
        return populations([states[-1].full() for states in result.states])

    rng = np.random.default_rng(0)
    peers = {"dynamiqs": by_dynamiqs(dynamiqs.dense)}
    if n_wires >= 6:
        peers["dynamiqs, sparse"] = by_dynamiqs(dynamiqs.dia)
    if rows <= 16:
        peers["QuTiP"] = by_qutip
    # A trajectory is the shot here.
    noise = ShotNoise(exact, np.var(abs(ours(1000)) ** 2, axis=0), rows)
    job = f"{rows:,} trajectories of {STEPS} steps, {n_wires} qubits"
    return race(job, "unravel", lambda: populations(ours()), peers, noise=noise)


def distance_from_aer():
    rng, theirs, ours = np.random.default_rng(7), QuantumCircuit(5), []
    for layer in range(8):
        for qubit, angle in enumerate(rng.normal(np.pi, 0.4, 5)):
            theirs.sx(qubit), theirs.rz(angle, qubit), theirs.sx(qubit)
            ours += [qml.SX(qubit), qml.RZ(angle, qubit), qml.SX(qubit)]
        for qubit in range(layer % 2, 4, 2):
            theirs.cx(qubit, qubit + 1), ours.append(qml.CNOT([qubit, qubit + 1]))
    shots, backend = 200_000, FakeManilaV2()
    counts = backend.run(theirs.measure_all(False), shots=shots).result().get_counts()
    aer = np.array([counts.get(f"{k:05b}"[::-1], 0) for k in range(32)]) / shots
    tape = qml.tape.QuantumScript(ours, [qml.probs(wires=range(5))])

    def distance(noise, **options):
        device = qml.device("qdiff.trajectory", noise=noise, seed=0, **options)
        return abs(qml.execute([tape], device)[0] - aer).sum() / 2

    noise = Noise.from_backend(backend)
    return Figure(
        "Total variation distance from Aer on fake_manila, 5 qubits, 200,000 shots",
        f"{distance(noise):.4f} by density matrix, "
        f"{distance(noise, method='trajectories', trajectories=10_000):.4f} by 10,000 "
        f"trajectories, {distance(Noise()):.2f} with no noise",
    )


def gates(n_wires):
    """Each gate's name, its wires, and the column of its angle."""
    columns = iter(range(2 * LAYERS * n_wires))
    for _ in range(LAYERS):
        for wire in range(n_wires):
            yield from ((name, [wire], next(columns)) for name in ("RY", "RZ"))
        yield from (("CZ", [wire, wire + 1], None) for wire in range(n_wires - 1))


def circuit(angles, channels=False):
    n_wires = angles.shape[-1] // (2 * LAYERS)
    for name, wires, column in gates(n_wires):
        getattr(qml, name)(*([] if column is None else [angles[..., column]]), wires=wires)
        for wire in wires if channels else ():
            qml.AmplitudeDamping(DECAY, wire)
    return qml.expval(qml.prod(*map(qml.Z, range(n_wires))))


def by_aer(angles, n_wires, shots):
    """Exact values where a density matrix fits, and otherwise one trajectory a shot."""
    shots = shots if n_wires > MOST_DENSE_WIRES else None
    symbols, native = ParameterVector("a", angles.shape[1]), QuantumCircuit(n_wires)
    for name, wires, column in gates(n_wires):
        getattr(native, name.lower())(*([] if column is None else [symbols[column]]), *wires)
    native.measure_all() if shots else native.save_probabilities()
    model, error = NoiseModel(), amplitude_damping_error(DECAY)
    model.add_all_qubit_quantum_error(error, ["ry", "rz"])
    model.add_all_qubit_quantum_error(error.tensor(error), ["cz"])
    method = "statevector" if shots else "density_matrix"
    simulator = AerSimulator(noise_model=model, method=method, max_parallel_experiments=0)
    simulator.set_options(runtime_parameter_bind_enable=len(angles) > 1)
    signs = 1.0 - 2.0 * (np.bitwise_count(np.arange(2**n_wires)) & 1)

    def parity(data):
        if not shots:
            return data["probabilities"] @ signs
        return sum(signs[int(key, 16)] * count for key, count in data["counts"].items()) / shots

    def call():
        binds = [dict(zip(symbols, angles.T.tolist(), strict=True))]
        result = simulator.run(native, parameter_binds=binds, shots=shots or 1).result()
        return np.array([parity(result.data(row)) for row in range(len(angles))])

    return call


def by_qulacs(angles, n_wires, shots):
    """As `by_aer`."""
    shots = shots if n_wires > MOST_DENSE_WIRES else None
    native = qulacs.ParametricQuantumCircuit(n_wires)
    for name, wires, column in gates(n_wires):
        if column is None:
            native.add_CZ_gate(*wires)
        else:
            getattr(native, f"add_parametric_{name}_gate")(*wires, 0.0)
        for wire in wires:
            native.add_gate(qulacs.gate.AmplitudeDampingNoise(wire, DECAY))
    word = qulacs.Observable(n_wires)
    word.add_operator(1.0, " ".join(f"Z {wire}" for wire in range(n_wires)))
    state = (qulacs.QuantumState if shots else qulacs.DensityMatrix)(n_wires)

    def once():
        state.set_zero_state()
        native.update_quantum_state(state)
        if not shots:
            return word.get_expectation_value(state)
        return 1 - 2 * (state.sampling(1)[0].bit_count() % 2)

    def value(row):
        for column, angle in enumerate(row):
            native.set_parameter(column, -angle)
        return np.mean([once() for _ in range(shots or 1)])

    return lambda: np.array([value(row) for row in angles])


def noisy_device():
    return qml.device("qdiff.trajectory", noise=DAMPING, seed=0)


def on_jax(n_wires):
    mixed = qml.QNode(circuit, qml.device("default.mixed", wires=n_wires))
    return jax.vmap(partial(mixed, channels=True))


def values(n_wires, rows, shots):
    rng = np.random.default_rng(0)
    angles = rng.normal(0, 0.3, (rows, 2 * LAYERS * n_wires))
    device = qml.device("qdiff.trajectory", noise=DAMPING, seed=0, trajectories=shots)
    ours = qml.QNode(circuit, device, shots=shots)
    peers = {"Aer": by_aer(angles, n_wires, shots), "Qulacs": by_qulacs(angles, n_wires, shots)}
    if n_wires <= MOST_WIRES_ON_JAX:
        mixed = qml.QNode(circuit, qml.device("default.mixed", wires=n_wires))
        peers["default.mixed"] = partial(mixed, angles, channels=True)
        peers[JAX] = jax_step(on_jax(n_wires), angles)
    job, noise = f"Noisy circuit, {n_wires} qubits, {counted(rows, 'row')}", None

    def drawn(exact):
        return 2 * rng.binomial(shots, (1 + np.asarray(exact())) / 2) / shots - 1

    if shots:
        job += f", {shots:,} shots"
        # Where no density matrix fits, so many more trajectories are as good as exact.
        many = qml.device("qdiff.trajectory", noise=DAMPING, seed=1, trajectories=40 * shots)
        exact = qml.QNode(circuit, many)(angles)
        noise = ShotNoise.of_signs(exact, shots, wrong=np.zeros(rows))
    if shots and n_wires <= MOST_DENSE_WIRES:
        peers = {name: partial(drawn, exact) for name, exact in peers.items()}
    references = {"without jit": partial(ours, angles)}
    return race(job, "jit", partial(jit(ours), angles), peers, references=references, noise=noise)


def gradient(n_wires, rows):
    start = np.random.default_rng(0).normal(0, 0.3, (rows, 2 * LAYERS * n_wires))

    def step(qnode, **options):
        angles = torch.tensor(start, requires_grad=True)
        qnode(angles, **options).sum().backward()
        return angles.grad

    ours = qml.QNode(circuit, noisy_device(), diff_method="parameter-shift")
    mixed = qml.QNode(circuit, qml.device("default.mixed", wires=n_wires), diff_method="backprop")
    fast = jit(ours)
    return race(
        f"Gradient under noise, {n_wires} qubits, {rows} rows",
        "jit, torch",
        lambda: step(fast),
        {
            "default.mixed": lambda: step(mixed, channels=True),
            JAX: jax_step(jax.grad(lambda angles: on_jax(n_wires)(angles).sum()), start),
        },
        references={"without jit": lambda: step(ours)},
    )


def prediction(n_wires, rows):
    X = np.random.default_rng(0).normal(size=(rows, 3))
    model = QuantumRegressor(n_wires, max_iter=2, random_state=0).fit(X, X[:, 0])
    mixed = qml.noise.insert(
        qml.device("default.mixed", wires=n_wires), qml.AmplitudeDamping, DECAY, "all"
    )
    ours = noisy_device()
    return race(
        f"Regressor under noise, {n_wires} qubits, predicting {rows} rows",
        "estimator",
        lambda: model.set_params(backend=ours).predict(X),
        {},
        references={"on default.mixed": lambda: model.set_params(backend=mixed).predict(X)},
    )
