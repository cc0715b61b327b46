"""`qdiff.pauli` on the 127-qubit heavy-hex graph, unless another is named.

A *model* has layers of RY, RZ and RX on each qubit, with ZZ(π/2) on all edges between them, and
every ⟨Z⟩ is measured. A *kicked Ising* step is RX(θ) on each qubit and ZZ(−π/2) on each edge.

Three peers do Pauli propagation too. They get their circuits ready-made and cut to the light cone.
Of them only monoprop has gradients: it takes one row a call, and also differentiates the fixed ZZ
angles. So the model also races a state vector for each qubit's light cone, under `jax.jit`. qdiff's
short cut is to record the propagation once, and to replay only the arithmetic that reaches the
result, on several rows at a time. With a cutoff, each library drops slightly different terms, so
those rows give each side's value.
"""

import itertools
import tracemalloc
import warnings

import jax
import networkx as nx
import numpy as np
import pennylane as qml
import torch

import qdiff
from benchmarks import ansatz, cone_peer, pauli_peers
from benchmarks.harness import Figure, Timing, seconds, timed
from benchmarks.race import check_same, race
from qdiff._graphs import in_layers, read_graph
from qdiff.devices import make_device
from qdiff.noise import find_backend

HEAVY_HEX = in_layers(read_graph(find_backend("fake_sherbrooke").coupling_map.get_edges())[0])
WEIGHT_10 = ("XXXYYZZZZZ", (13, 29, 31, 9, 30, 8, 12, 17, 28, 32))
Z_62 = ("Z", (62,))
# For each peer, the coarsest of 1, 2, 3, 5 times a power of ten that is within the error.
WEIGHT_10_CUTOFFS = {"paulistrings-rs": 1e-4, "propaq": 2e-4, "monoprop": 2e-4}
TRUNCATION_ERROR = 0.002
_n_idle_gates = itertools.count(1)


def unseen(circuit):
    """The same circuit after some idle gates, so that no cache knows it."""
    n_gates = next(_n_idle_gates)

    def padded(*arguments):
        for _ in range(n_gates):
            qml.Identity(0)
        return circuit(*arguments)

    return padded


def quarter_zz(edge):
    qml.IsingZZ(np.pi / 2, edge)


def model(edges, n_layers=3, entangle=quarter_zz):
    wires = range(1 + np.max(edges))

    def circuit(angles):
        for layer in range(n_layers):
            for edge in edges if layer else ():
                entangle(edge)
            for wire in wires:
                for axis, rotation in enumerate((qml.RY, qml.RZ, qml.RX)):
                    rotation(angles[:, layer, wire, axis], wire)
        return [qml.expval(qml.Z(wire)) for wire in wires]

    return circuit


def random_angles(n_rows, edges, n_layers=3):
    return np.random.default_rng(0).uniform(-3, 3, (n_rows, n_layers, 1 + np.max(edges), 3))


def step(function, angles):
    tensor = torch.from_numpy(angles).requires_grad_()
    return lambda: torch.autograd.grad(torch.stack(function(tensor)).sum(), tensor)[0].numpy()


def jitted(circuit, shots=None, **options):
    return qdiff.jit(qml.QNode(circuit, qml.device("qdiff.pauli", **options), shots=shots))


def model_gradients(n_rows, is_recorded):
    angles = random_angles(n_rows, HEAVY_HEX)
    layer = [(axis, (wire,), 1.0) for wire in range(127) for axis in "YZX"]
    gates = [*layer, *([("ZZ", edge, np.pi / 2) for edge in HEAVY_HEX] + layer) * 2]
    is_turn = np.array([letters != "ZZ" for letters, _, _ in gates])
    rows = np.full((n_rows, len(gates)), np.pi / 2)
    rows[:, is_turn] = angles.reshape(n_rows, -1)
    arguments = 127, gates, rows, is_recorded
    theirs, their_time = pauli_peers.alone(pauli_peers.monoprop_gradients, *arguments)

    def first_call():
        return step(jitted(unseen(model(HEAVY_HEX))), angles)()

    ours = step(jitted(model(HEAVY_HEX)), angles) if is_recorded else first_call
    check_same(np.array(theirs)[:, is_turn], ours().reshape(n_rows, -1), "monoprop")
    job = "Model of 3 layers, values and gradients, "
    if not is_recorded:
        return Timing(
            f"{job}1 row, first call", "jit, torch", seconds(ours), {"monoprop": their_time}
        )

    plain = qml.QNode(model(HEAVY_HEX), qml.device("qdiff.pauli"))
    fast = qdiff.jit(plain)
    in_jax = ansatz.jax_step(jax.grad(lambda rows: jax.numpy.stack(fast(rows)).sum()), angles)
    peers = {
        "light cones on TensorCircuit-NG + jax.jit": cone_peer.gradient_step(HEAVY_HEX, angles)
    }
    references = {"qdiff inside jax.jit": in_jax, "without jit": step(plain, angles)}
    row = race(f"{job}{n_rows} rows", "jit, torch", ours, peers, references=references)
    row.peers["monoprop"] = their_time
    return row


def kicked_ising(n_steps, observable):
    def circuit(theta):
        for _ in range(n_steps):
            for wire in range(127):
                qml.RX(theta, wire)
            for edge in HEAVY_HEX:
                qml.IsingZZ(-np.pi / 2, edge)
        word = {wire: axis for axis, wire in zip(*observable, strict=True)}
        return qml.expval(qml.pauli.PauliWord(word).operation())

    return circuit


def peer_runs(n_steps, theta, observable, cutoffs):
    gates = [("X", (wire,), theta) for wire in range(127)]
    gates += [("ZZ", edge, -np.pi / 2) for edge in HEAVY_HEX]
    gates = pauli_peers.light_cone(gates * n_steps, observable[1])
    return {
        name: pauli_peers.alone(peer, 127, gates, observable, cutoffs[name])
        for name, peer in pauli_peers.PEERS.items()
    }


def weight_10():
    def ours():
        circuit = unseen(kicked_ising(5, WEIGHT_10))
        return qml.QNode(circuit, qml.device("qdiff.pauli"))(1.0)

    exact, runs = ours(), peer_runs(5, 1.0, WEIGHT_10, WEIGHT_10_CUTOFFS)
    np.testing.assert_allclose([value for value, _ in runs.values()], exact, atol=TRUNCATION_ERROR)
    job = "Kicked Ising, 5 steps, θ = 1, an observable on 10 qubits, first call"
    note = (
        f"qdiff is exact, {exact:.6f}; each peer has its coarsest cutoff within {TRUNCATION_ERROR}"
    )
    return Timing(job, "QNode", seconds(ours), {n: t for n, (_, t) in runs.items()}, note=note)


def twenty_steps(theta, cutoff):
    device = qml.device("qdiff.pauli", cutoff=cutoff)
    ours = qdiff.jit(qml.QNode(kicked_ising(20, Z_62), device))
    value = ours(np.array(theta))
    runs = peer_runs(20, theta, Z_62, dict.fromkeys(pauli_peers.PEERS, cutoff))
    values = [value for value, _ in runs.values()]
    # Ours may stray from the peers' values by no more than they differ among themselves.
    np.testing.assert_allclose(value, np.median(values), atol=np.ptp(values) + TRUNCATION_ERROR)
    note = f"value {value:.3f} with a dropped weight of {device.dropped_weight()[0]:.3f}"
    note += f", and the peers {min(values):.3f} to {max(values):.3f}"
    job = f"Kicked Ising, 20 steps, θ = {theta}, ⟨Z₆₂⟩, cutoff {cutoff:g}"
    times = {name: time for name, (_, time) in runs.items()}
    return Timing(job, "jit", seconds(lambda: ours(np.array(theta))), times, note=note)


def predictions():
    angles, circuit = random_angles(256, HEAVY_HEX), model(HEAVY_HEX)
    noise = qdiff.Noise.from_backend("fake_sherbrooke")
    free, noisy, sampled = jitted(circuit), jitted(circuit, noise=noise), jitted(circuit, 4096)
    references = {"without noise or shots": seconds(lambda: free(angles))}
    job = "Model of 3 layers, values, 256 rows, "
    yield Timing(job + "Sherbrooke's noise", "jit", seconds(lambda: noisy(angles)), {}, references)
    yield Timing(job + "4,096 shots", "jit", seconds(lambda: sampled(angles)))
    job = "Model of 3 layers, values and gradients, 32 rows, 4,096 shots for each shift"
    yield Timing(job, "jit, torch", seconds(step(sampled, angles[:32])))


def other_circuits():
    def graph(network):
        return in_layers(read_graph(nx.convert_node_labels_to_integers(network).edges)[0])

    cases = [
        ("heavy-hex, 4 layers", HEAVY_HEX, 4, quarter_zz),
        ("heavy-hex, 3 layers, CNOT", HEAVY_HEX, 3, qml.CNOT),
        ("heavy-hex, 3 layers, ZZ(0.4)", HEAVY_HEX, 3, lambda edge: qml.IsingZZ(0.4, edge)),
        ("12 × 10 grid, 3 layers, CZ", graph(nx.grid_2d_graph(12, 10)), 3, qml.CZ),
        ("chain of 100, 6 layers, CZ", graph(nx.path_graph(100)), 6, qml.CZ),
        ("chain of 100, 3 layers, CZ", graph(nx.path_graph(100)), 3, qml.CZ),
        ("chain of 1,000, 3 layers, CZ", graph(nx.path_graph(1000)), 3, qml.CZ),
    ]
    for name, edges, n_layers, entangle in cases:
        circuit, angles = model(edges, n_layers, entangle), random_angles(256, edges, n_layers)
        ours = step(jitted(circuit), angles)
        gradient, first = timed(ours)
        auto = qdiff.jit(qml.QNode(circuit, make_device("auto", None)))
        check_same(step(auto, angles)(), gradient, "auto")
        references = {"the first call": first, 'backend="auto"': seconds(step(auto, angles))}
        job = f"Model on {name}, values and gradients, 256 rows"
        yield Timing(job, "jit, torch", seconds(ours), {}, references)


def memory():
    """Beyond the angles and the values, which any simulator must hold."""
    from qdiff.engine import Angle, Rotation
    from qdiff.engine.pauli import Propagation

    gates = []
    for _ in range(4):
        gates += [Rotation(((wire, "X"),), Angle(column=0)) for wire in range(127)]
        gates += [Rotation(((a, "Z"), (b, "Z")), Angle(0.4)) for a, b in HEAVY_HEX]
    propagation, peaks = Propagation(127, gates, [((62, "Z"),)]), []
    for n_rows in (100, 100, 10_000):
        rows = np.linspace(0.1, 1, n_rows)[:, None]
        tracemalloc.start()
        propagation.gradient(rows, rows)
        peaks.append(tracemalloc.get_traced_memory()[1] - rows.nbytes)
        tracemalloc.stop()
    name = "The engine's peak memory for a gradient, beyond its result, at 100 and 10,000 rows"
    return Figure(name, f"{peaks[1] / 1e6:.2f} MB and {peaks[2] / 1e6:.2f} MB")


def run():
    warnings.filterwarnings("ignore", "cutoff=")
    yield model_gradients(256, is_recorded=True)
    yield model_gradients(1, is_recorded=False)
    yield weight_10()
    yield twenty_steps(0.3, 1e-4)
    yield twenty_steps(0.6, 3e-4)
    yield from predictions()
    yield from other_circuits()
    yield memory()
