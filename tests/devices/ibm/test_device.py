"""What the device computes, on noiseless Qiskit backends and on fakes."""

import pickle
from pathlib import Path

import numpy as np
import pennylane as qml
import pytest
import torch
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from qiskit_ibm_runtime import SamplerV2
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from qdiff.devices.ibm import _fakes, _jobs, _native, _routing
from qdiff.noise import find_backend
from tests.marks import slow

pytestmark = pytest.mark.filterwarnings("ignore:Qiskit backend .* has no QubitProperties")

SHOTS = 6_000
TOLERANCE = 4.5 / SHOTS**0.5
MATRIX = np.array([[1, 0.5j, 0, 0], [-0.5j, 0, 0.2, 0], [0, 0.2, -1, 0], [0, 0, 0, 0.3]])


@pytest.fixture(scope="module")
def noiseless():
    """Eight qubits in a line, so that circuits need routing."""
    line = [pair for q in range(7) for pair in ([q, q + 1], [q + 1, q])]
    return GenericBackendV2(8, coupling_map=line, noise_info=False, seed=0)


@pytest.fixture
def submitted(monkeypatch):
    """The PUBs of each job."""
    jobs, run = [], SamplerV2.run
    monkeypatch.setattr(SamplerV2, "run", lambda self, pubs: run(self, jobs.append(pubs) or pubs))
    return jobs


def ibm(backend, wires=None, **options):
    return qml.device("qdiff.ibm", wires=wires, backend=backend, **{"seed": 0} | options)


def both(circuit, device, *arguments):
    exact = qml.QNode(circuit, qml.device("default.qubit", wires=device.wires))(*arguments)
    return qml.QNode(circuit, device, shots=SHOTS)(*arguments), exact


def entangle(x, a, b, c):
    qml.RY(x, a), qml.RX(0.4, b), qml.CNOT([a, c]), qml.CRY(1.1, [c, b]), qml.RX(0.7, c), qml.T(a)


LABELS = pytest.mark.parametrize(
    ("wires", "layout"),
    [([0, 1, 2], None), ([2, 0, 1], None), (["c", "a", "b"], [5, 7, 2])],
    ids=["plain", "permuted", "strings on a layout"],
)


@LABELS
def test_values_agree_with_default_qubit(noiseless, wires, layout):
    a, b, c = sorted(wires)

    def circuit(x):
        entangle(x, a, b, c)
        return (
            qml.expval(qml.Z(a)),
            qml.expval(qml.X(a) @ qml.Y(c)),
            qml.expval(0.5 * qml.Y(b) - 0.3 * qml.Z(a) @ qml.Z(b) + 1.0 * qml.I(a)),
            qml.expval(qml.Hermitian(MATRIX, [c, a])),
            qml.var(qml.Y(c)),
            qml.probs(wires=[c, a]),
            qml.probs(op=qml.X(b)),
            qml.probs(),
        )

    device = ibm(noiseless, wires, layout=layout)
    for got, exact in zip(*both(circuit, device, np.array([0.8, 2.1])), strict=True):
        assert got.shape == exact.shape and np.allclose(got, exact, atol=TOLERANCE)
    assert device.spent.jobs == 1


@LABELS
def test_samples_and_counts_agree_with_default_qubit(noiseless, wires, layout):
    a, b, c = sorted(wires)

    def circuit(*measurements):
        entangle(0.8, a, b, c)
        return [measure() for measure in measurements]

    bits, signs, counts = qml.QNode(circuit, ibm(noiseless, wires, layout=layout), shots=SHOTS)(
        qml.sample, lambda: qml.sample(qml.Y(b)), lambda: qml.counts(wires=[c, b])
    )
    every, mean, pair = qml.QNode(circuit, qml.device("default.qubit", wires=wires))(
        qml.probs, lambda: qml.expval(qml.Y(b)), lambda: qml.probs(wires=[c, b])
    )
    assert np.allclose(np.bincount(bits @ [4, 2, 1], minlength=8) / SHOTS, every, atol=TOLERANCE)
    assert signs.mean() == pytest.approx(mean, abs=TOLERANCE)
    assert np.allclose([counts[f"{k:02b}"] / SHOTS for k in range(4)], pair, atol=TOLERANCE)


def test_x_on_the_first_wire_laid_out_on_qubits_5_and_7(noiseless, submitted):
    @qml.qnode(ibm(noiseless, 2, layout=[5, 7]), shots=50)
    def circuit():
        qml.X(0)
        return qml.counts()

    assert circuit() == {"10": 50}
    assert _native.split_measurements(submitted[0][0][0])[1] == [5, 7]


def test_outcomes_wider_than_a_byte():
    @qml.qnode(ibm(AerSimulator(), 19), shots=5)
    def circuit():
        qml.X(0), qml.X(9), qml.X(17)
        return qml.counts()

    assert circuit() == {"1000000001000000010": 5}


@pytest.mark.parametrize(
    "gates",
    [
        lambda: qml.StatePrep(np.array([1, 2j, 0, -2]) / 3, [2, 0]),
        lambda: (qml.H(0), qml.H(1), qml.H(2), qml.FlipSign([1, 1, 0], [2, 0, 1]), qml.H(0)),
        lambda: (qml.H(2), qml.QubitUnitary(qml.CRX.compute_matrix(1.0), [2, 1]), qml.Barrier()),
        lambda: (
            qml.H(1),
            qml.Rot(0.3, 1.1, 0.5, 1),
            qml.U3(0.9, 0.2, 1, 2),
            qml.IsingXY(1, [1, 2]),
        ),
        lambda: (qml.H(0), qml.SX(1), qml.ECR([0, 1]), qml.ctrl(qml.RY(2, 2), [0, 1], [0, 1])),
        lambda: (qml.H(0), qml.SX(1), qml.ctrl(qml.X(2), 0, 0), qml.CPhase(1, [0, 1]), qml.H(0)),
        lambda: (qml.RY(1, 0), qml.H(1), qml.GroverOperator([0, 1, 2]), qml.GlobalPhase(0.3)),
        lambda: (qml.H(0), qml.SelectPauliRot(np.array([0.5, 2.0]), [0], 2, "Y")),
        lambda: (qml.pow(qml.X(0), 0.3), qml.BlockEncode([[0.1, 0.2], [0.3, 0.4]], [2, 0])),
        lambda: (qml.RY(1, 0), qml.cond(qml.measure(0), qml.RX)(2.0, 1)),
    ],
)
def test_gates_that_trip_the_stock_converter(noiseless, submitted, gates):
    def circuit():
        gates()
        return qml.probs(wires=[0, 1, 2]), qml.expval(qml.X(0) @ qml.Y(2))

    for got, exact in zip(*both(circuit, ibm(noiseless)), strict=True):
        assert np.allclose(got, exact, atol=TOLERANCE)
    assert "reset" not in submitted[0][0][0].count_ops()


@pytest.mark.parametrize("bit", [0, 1])
def test_a_one_wire_flip_sign(noiseless, bit):
    @qml.qnode(ibm(noiseless), shots=20)
    def circuit():
        qml.H(0), qml.FlipSign([bit], 0), qml.H(0)
        return qml.counts()

    assert circuit() == {"1": 20}


def test_parameter_shift_on_batched_angles_takes_one_job(noiseless):
    device, x = ibm(noiseless, 1), torch.tensor([0.0, 1.0, 2.0])
    weight = torch.tensor(0.5, requires_grad=True)

    @qml.qnode(device, shots=SHOTS, diff_method="parameter-shift")
    def circuit(angle):
        qml.RY(angle, 0)
        return qml.expval(qml.Z(0))

    circuit(weight * x).sum().backward()
    assert abs(weight.grad + (x * torch.sin(0.5 * x)).sum()) < TOLERANCE
    assert (device.spent.jobs, device.spent.circuits) == (2, 9)


def test_tapes_of_one_structure_are_transpiled_once_and_sent_together(submitted, monkeypatch):
    calls, transpile = [], _routing.transpile
    monkeypatch.setattr(
        _routing, "transpile", lambda *a, **k: calls.append(a) or transpile(*a, **k)
    )
    angles = np.linspace(0, 3, 8)
    tapes = [
        qml.tape.QuantumScript([gate(angle, "q")], [qml.expval(qml.Z("q"))], shots=SHOTS)
        for angle in angles
        for gate in (qml.RX, qml.RZ)
    ]
    device = ibm(AerSimulator())
    for _ in range(2):
        results = np.reshape(qml.execute(tapes, device), (8, 2))
        assert np.allclose(results, np.column_stack([np.cos(angles), np.ones(8)]), atol=TOLERANCE)
    assert len(calls) == 2 and [len(pubs) for pubs in submitted] == [2, 2]


def test_a_shot_vector_gives_one_result_each(rotation):
    results = rotation("fake_manila", (10, 100, 10), lambda: qml.sample(wires=0))(np.ones(3))
    assert [result.shape for result in results] == [(3, 10, 1), (3, 100, 1), (3, 10, 1)]


@pytest.mark.parametrize("backend", ["fake_manila", AerSimulator()], ids=["fake", "aer"])
def test_samples_are_in_no_order_and_seeds_work(rotation, backend):
    def draw():
        circuit = rotation(backend, 400, lambda: qml.sample(wires=0), seed=0)
        return np.concatenate([circuit(np.full(2, np.pi / 2)) for _ in range(2)])[..., 0]

    rows = draw()
    assert np.array_equal(rows, draw()) and len(np.unique(rows, axis=0)) == 4
    assert (np.diff(rows) != 0).mean() == pytest.approx(0.5, abs=0.06)
    assert not list(Path().iterdir())


def test_a_seed_gives_one_result_over_several_jobs_and_after_a_restart(
    rotation, crash, monkeypatch
):
    monkeypatch.setattr(_jobs, "MAX_EXECUTIONS", 500)

    def run(calls, **options):
        circuit = rotation("fake_manila", 500, seed=3, **options)
        return [circuit(np.ones(4)) for _ in range(calls)]

    run(1, job_dir="jobs")
    crash()
    assert np.array_equal(run(2, job_dir="jobs"), run(2))


def test_a_fake_keeps_a_journal_if_asked(rotation, crash):
    first, again = (rotation("fake_manila", 500, job_dir="jobs") for _ in range(2))
    angles = np.linspace(1, 2, 5)
    before = first(angles)
    crash()
    assert np.array_equal(before, again(angles)) and again.device.spent.jobs == 0


def test_folds_and_kernel_diagonals_keep_their_gates(submitted):
    def block(x):
        qml.RY(x, 0), qml.CNOT([0, 1]), qml.RY(x, 1)

    @qml.qnode(ibm("fake_manila", 2, optimization_level=3), shots=10)
    def diagonal(x):
        block(x), qml.adjoint(block)(x)
        return qml.probs()

    @qml.qnode(ibm("fake_manila", 2), shots=10)
    def folded(barrier):
        for _ in range(3):
            qml.CNOT([0, 1]), barrier()
        return qml.probs()

    diagonal(0.3), folded(qml.Barrier), folded(lambda: None)
    assert [job[0][0].count_ops()["cx"] for job in submitted] == [2, 3, 1]


def rungs(x):
    for _ in range(4):
        qml.RY(x, 0), qml.CNOT([0, 2]), qml.RX(0.5, 1), qml.CZ([1, 0])


def ladder(x):
    rungs(x)
    return qml.probs(wires=[2, 0, 1])


@pytest.mark.parametrize("density_qubits", [10, slow(0)], ids=["density", "shot by shot"])
def test_a_pruned_fake_has_the_stock_fakes_noise(submitted, monkeypatch, density_qubits):
    monkeypatch.setattr(_fakes, "MAX_DENSITY_QUBITS", density_qubits)
    shots = 60_000 if density_qubits else 8_000
    ours = qml.QNode(ladder, ibm("fake_manila", 3, layout=[4, 3, 2]), shots=shots)(0.4)
    native, angles, _ = submitted[0][0]
    fake, bound = FakeManilaV2(), native.assign_parameters(angles[0])
    padded = _routing.transpile(bound, fake, scheduling_method="alap", optimization_level=0)
    job = fake.run(padded, shots=60_000, seed_simulator=1)
    counts = job.result().get_counts()
    stock = np.array([counts.get(f"{k:03b}"[::-1], 0) for k in range(8)]) / 60_000
    stock = stock.reshape(2, 2, 2).transpose(2, 0, 1).ravel()
    assert abs(ours - stock).sum() / 2 < 2.5 / shots**0.5
    assert abs(ours - qml.QNode(ladder, qml.device("default.qubit"))(0.4)).sum() / 2 > 0.05


def test_readout_is_asymmetric_and_not_mitigated(rotation):
    values = rotation("fake_manila", 200_000, layout=[0], seed=0)(np.array([0, np.pi]))
    assert np.allclose([(1 - values[0]) / 2, (1 + values[1]) / 2], [0.0158, 0.0548], atol=0.002)


def test_the_noise_of_a_large_fake_is_pruned(rotation, monkeypatch):
    models, pruned = [], _fakes._pruned
    monkeypatch.setattr(_fakes, "_pruned", lambda *a: models.append(pruned(*a)) or models[-1])
    assert rotation("fake_torino", 1000, layout=[40])(0.0) > 0.7
    assert models[0][0].options.noise_model.noise_qubits == [40]


@pytest.mark.parametrize(
    ("backend", "layout"),
    [
        ("fake_manila", [0, 1, 3]),
        ("fake_torino", None),
        ("fake_sherbrooke", None),
        ("fake_vigo", None),
        (None, None),
    ],
    ids=["routed through a spare qubit", "cz", "ecr", "old", "no gate set"],
)
def test_noisy_circuit_predicts_what_the_device_measures(backend, layout, monkeypatch):
    device = ibm(find_backend(backend or AerSimulator()), 3, layout=layout)
    requests, run = [], device.run
    monkeypatch.setattr(device, "run", lambda batch: run(requests.extend(batch) or batch))

    def circuit(x):
        rungs(x)
        qml.CRX(x, [1, 2]), qml.RZ(x, 0), qml.RZ(-0.3, 0), qml.IsingXX(x, [0, 1])
        return qml.probs(op=qml.X(0) @ qml.Z(1) @ qml.Y(2))

    angles = np.array([0.4, 2.0])
    measured = qml.QNode(circuit, device, shots=100_000 if backend else 10_000)(angles)
    (request,) = requests
    noisy = device.noisy_circuit(request.circuit, request.bases[0])
    assert abs(noisy.probabilities(request.angles) - measured).max() < (0.006 if backend else 0.02)
    exact = qml.QNode(circuit, qml.device("default.qubit"))(angles)
    assert np.allclose(noisy.ideal(request.angles), exact, atol=1e-10)
    assert device.spent.jobs == 1 and noisy.n_wires == 3 + bool(layout)
    assert not layout or sorted(noisy.qubits) == [0, 1, 2, 3]


@pytest.mark.parametrize("level", range(4))
@pytest.mark.parametrize("gate", [qml.IsingXY, qml.SingleExcitationPlus, qml.PSWAP])
def test_matrices_beside_gates_that_aer_lacks(gate, level):
    def circuit():
        qml.H(2), qml.RY(1.0, 0), qml.ctrl(gate(1.3, [0, 1]), 2), qml.ISWAP([0, 2]), qml.CH([1, 0])
        return qml.probs(wires=[0, 1, 2])

    got, exact = both(circuit, ibm(AerSimulator(), optimization_level=level))
    assert np.allclose(got, exact, atol=TOLERANCE)


def test_a_panic_of_the_transpiler_becomes_an_error(rotation, monkeypatch):
    def panic(*_, **__):
        raise type("PanicException", (BaseException,), {})("entered unreachable code")

    monkeypatch.setattr(_routing, "transpile", panic)
    with pytest.raises(ValueError, match=r"cannot be transpiled.*unreachable"):
        rotation(AerSimulator())(0.0)


def test_a_backend_that_is_edited_in_place_is_transpiled_for_anew(submitted):
    backend = GenericBackendV2(3, seed=0)
    circuit = qml.QNode(lambda: (qml.X(0), qml.probs(0))[1], ibm(backend), shots=10)
    circuit()
    (first,) = _native.split_measurements(submitted[0][0][0])[1]
    backend.target["measure"][first,].error = 0.4
    backend.target.update_instruction_properties(
        "measure", (first,), backend.target["measure"][first,]
    )
    circuit()
    assert _native.split_measurements(submitted[1][0][0])[1] != [first]


@pytest.mark.parametrize("backend", ["fake_manila", "fake_torino"])
def test_all_scales_of_a_folded_circuit_share_their_qubits(submitted, backend):
    @qml.qnode(ibm(backend), shots=1)
    def circuit():
        qml.RY(0.3, 0), qml.CNOT([0, 1]), qml.RX(0.2, 1), qml.CNOT([1, 2])
        return qml.expval(qml.X(0) @ qml.Y(2))

    for scale in 1, 2, 3, 15:
        qml.noise.fold_global(circuit, scale)()
    assert len({tuple(job[0][0].layout.initial_index_layout(True)) for job in submitted}) == 1


def test_a_pickled_fake_keeps_a_noise_model_of_the_users():
    fake, model = FakeManilaV2(), NoiseModel()
    model.add_all_qubit_readout_error([[0, 1], [1, 0]])
    fake.set_options(noise_model=model)
    assert pickle.loads(pickle.dumps(ibm(fake))).backend.options.noise_model == model
