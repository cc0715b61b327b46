"""What the transpiler makes of wide and fractional circuits, and what waiting costs on a fake."""

from itertools import pairwise

import numpy as np
import pennylane as qml
import pytest
from numpy.testing import assert_allclose
from qiskit import transpile
from qiskit.primitives.containers.sampler_pub import SamplerPub
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Statevector
from qiskit_ibm_runtime.fake_provider import FakeFractionalBackend, FakeManilaV2
from qiskit_ibm_runtime.utils.utils import is_valid_rzz_pub

import qdiff
from qdiff.devices.ibm import _fakes, _transpile, dry_run
from qdiff.devices.ibm._native import qubits_of, split_measurements
from qdiff.noise import best_qubits, find_backend
from tests.marks import slow

X = np.random.default_rng(0).normal(size=(2, 200))


@pytest.fixture
def made(monkeypatch):
    """Each `Transpiled` that is made."""
    found, init = [], _transpile.Transpiled.__init__

    def record(self, *arguments):
        init(self, *arguments)
        found.append(self)

    monkeypatch.setattr(_transpile.Transpiled, "__init__", record)
    return found


def coupler_errors(native, name):
    errors = find_backend(name).target["cz"]
    return [errors[qubits_of(gate, native)].error for gate in native.data if gate.name == "cz"]


@pytest.mark.parametrize("name", ["fake_fez", slow("fake_marrakesh")])
@pytest.mark.parametrize("level", [0, 2])
def test_a_wide_overlap_circuit_has_depth_6_no_swap_and_no_dead_coupler(name, level, made):
    feature_map = qdiff.CovariantMap.from_backend(name, 100)
    with qdiff.ibm_options(optimization_level=level), dry_run() as cost:
        qdiff.FidelityKernel(feature_map, backend=name, shots=10)(X)
    errors = coupler_errors(made[-1].native, name)
    assert cost.two_qubit_depth == 6
    assert len(errors) == 2 * len(feature_map.edges) and max(errors) < 0.1


@pytest.mark.parametrize(
    ("name", "edges", "depth"),
    [("fake_fez", "fake_fez", 3), ("fake_marrakesh", "fake_marrakesh", 3), ("fake_fez", None, 2)],
)
def test_each_layer_of_a_wide_model_is_shallow(name, edges, depth, made):
    model = qdiff.QuantumRegressor(100, 3, edges=edges, backend=name, shots=10, max_iter=1)
    with dry_run() as cost:
        model.fit(X[:, :2], X[:, 2])
    errors = coupler_errors(made[-1].native, name)
    assert cost.two_qubit_depth == 2 * depth
    assert len(errors) == 2 * (len(best_qubits(name, 100).edges) if edges else 100)
    assert max(errors) < 1


def test_a_wide_zz_map_needs_no_swap(made):
    feature_map = qdiff.ZZMap.from_backend("fake_fez", 40, reps=1)
    with dry_run():
        qdiff.FidelityKernel(feature_map, backend="fake_fez", shots=10)(X[:, :40])
    errors = coupler_errors(made[-1].native, "fake_fez")
    assert len(errors) <= 4 * len(feature_map.edges) and max(errors) < 0.1


def test_a_layout_across_a_dead_coupler_goes_around_it(made):
    errors = find_backend("fake_fez").target["cz"]
    live = {qubit for pair, gate in errors.items() if gate.error < 1 for qubit in pair}
    dead = [pair for pair, gate in errors.items() if gate.error == 1]

    def run(layout):
        device = qml.device("qdiff.ibm", wires=2, backend="fake_fez", layout=layout)
        with dry_run():
            qml.QNode(lambda: [qml.H(0), qml.CNOT([0, 1]), qml.probs()][2], device, shots=1)()

    run(next(pair for pair in dead if live >= set(pair)))
    assert max(coupler_errors(made[-1].native, "fake_fez")) < 1
    with pytest.raises(ValueError, match="live couplers"):
        run(next(pair for pair in dead if not live >= set(pair)))


def test_folded_entanglers_keep_the_qubits_and_the_order_of_the_plain_ones(made):
    def circuit(folds):
        for wire in range(12):
            qml.RY(0.3, wire)
        for pair in pairwise(range(12)):
            qml.IsingZZ(0.2, pair)
            for _ in range(2 * folds * (pair[0] % 2)):
                qml.Barrier(pair), qml.IsingZZ(0.2, pair)
        return qml.expval(qml.X(5))

    with dry_run():
        for folds in 0, 1, 4:
            qml.QNode(circuit, qml.device("qdiff.ibm", backend="fake_fez"), shots=1)(folds)
    assert len({tuple(each.native.layout.initial_index_layout(True)) for each in made}) == 1
    assert [each.two_qubit_depth for each in made] == [4, 8, 20]


def test_fractional_gates_take_any_angle(made):
    gates = ["rz", "rx", "sx", "x", "cz", "rzz"]
    backend = GenericBackendV2(3, gates, coupling_map=[[0, 1], [1, 0], [1, 2], [2, 1]], seed=0)

    def circuit(x):
        qml.H(0), qml.RY(0.3, 1), qml.H(2), qml.IsingZZ(x, [0, 1]), qml.RX(0.7, 1)
        qml.IsingXX(-2 * x, [1, 2]), qml.ISWAP([0, 1]), qml.H(0), qml.RX(0.2, 2)
        return qml.probs(wires=range(3))

    x = np.array([-7, -np.pi, -2, -np.pi / 2, -0.3, 0, 0.3, np.pi / 2, 2, np.pi, 4, 5.5])
    with dry_run():
        qml.QNode(circuit, qml.device("qdiff.ibm", backend=backend), shots=1)(x)
    native = made[-1].native
    rows = made[-1].bindings(np.column_stack([x * 0 + 0.3, x, x * 0 + 0.7, -2 * x, x * 0 + 0.2]))
    assert native.count_ops()["rzz"] >= 2 and native.count_ops().keys() <= {*gates, "measure"}
    assert is_valid_rzz_pub(SamplerPub.coerce((native, rows))) == ""
    unmeasured, qubits = split_measurements(native)
    got = [Statevector(unmeasured.assign_parameters(r)).probabilities(qubits[::-1]) for r in rows]
    assert_allclose(got, qml.QNode(circuit, qml.device("default.qubit"))(x), atol=1e-9)


def test_the_noise_of_a_folded_rzz_has_its_pulses(made):
    backend = FakeFractionalBackend()
    noise = qdiff.Noise.from_backend(backend)

    def circuit(x):
        for _ in range(30):
            qml.IsingZZ(x, [0, 1]), qml.Barrier()
        return qml.probs(wires=[0, 1])

    device = qml.device("qdiff.ibm", wires=2, backend=backend, layout=[0, 1], seed=0)
    measured = qml.QNode(circuit, device, shots=4 * 10**6)(0.3)
    assert any(gate.name == "RX" and gate.depolarizing for gate in noise.gates)
    assert_allclose(made[-1].noisy.probabilities([[0.3] * 30])[0], measured, atol=6e-4)


@pytest.mark.parametrize("density_qubits", [10, 0], ids=["density", "shot by shot"])
def test_idle_qubits_decay_as_in_a_circuit_that_qiskit_schedules(density_qubits, made, monkeypatch):
    monkeypatch.setattr(_fakes, "MAX_DENSITY_QUBITS", density_qubits)

    def circuit():
        qml.RY(2.2, 0), qml.Barrier()
        for _ in range(40 + density_qubits // 10):
            qml.CNOT([1, 2]), qml.Barrier([1, 2])
        qml.Barrier(), qml.RY(0.9, 0)
        return qml.probs(wires=0)

    shots, backend = 100_000 if density_qubits else 3000, find_backend("fake_manila")
    device = qml.device("qdiff.ibm", wires=3, backend=backend, layout=[0, 1, 2], seed=0)
    measured = qml.QNode(circuit, device, shots=shots)()
    native = made[-1].native.assign_parameters([2.2, 0.9])
    padded = transpile(native, backend, scheduling_method="alap", optimization_level=0)
    job = FakeManilaV2().run(padded, shots=20_000, seed_simulator=0)
    ones = job.result().get_counts()["1"] / 20_000
    assert measured[1] == pytest.approx(ones, abs=0.01 if density_qubits else 0.025)
    assert made[-1].noisy.probabilities([[2.2, 0.9]])[0, 1] == pytest.approx(ones, abs=0.01)
    assert ones < 0.9  # readout alone would leave 0.94
