"""pennylane-qiskit's own devices as the ``backend`` of a model."""

import numpy as np
import pennylane as qml
import pytest
from pennylane_qiskit import qiskit_session
from qiskit_aer.noise import NoiseModel
from qiskit_ibm_runtime import QiskitRuntimeService
from sklearn.model_selection import cross_val_score

import qdiff
from qdiff.devices import make_device, traits_of
from qdiff.devices.ibm import BudgetError, dry_run, ibm_options
from qdiff.noise import find_backend
from tests.devices.ibm.cloud import PAID
from tests.devices.ibm.test_models import X, two_nodes, y

MODELS = {
    "regressor": lambda **on: qdiff.QuantumRegressor(2, 1, max_iter=1, **on).fit(X, y).predict(X),
    "classifier": lambda **on: qdiff.QuantumClassifier(2, 1, max_iter=1, **on).fit(X, y).predict(X),
    "kernel": lambda **on: qdiff.FidelityKernel(qdiff.CovariantMap([(0, 1)]), **on)(X),
    "svc": lambda **on: qdiff.QuantumSVC(qdiff.CovariantMap([(0, 1)]), align=None, **on).fit(X, y),
    "inference": lambda **on: qdiff.QuantumInference(two_nodes(), **on).query(["A"], {"B": 1}),
}


@pytest.fixture
def remote(cloud):
    backend = QiskitRuntimeService(instance="lab").backend("ibm_mock")
    return lambda **options: qml.device("qiskit.remote", wires=2, backend=backend, **options)


def flips(device, shots=100):
    def circuit(x):
        qml.RY(x, device.wires[0])
        return [qml.expval(qml.Z(wire)) for wire in device.wires]

    return np.array(qml.QNode(circuit, make_device(device, 2), shots=shots)(np.array([0, np.pi])))


@pytest.mark.parametrize("use", MODELS.values(), ids=MODELS)
def test_every_model_takes_them_at_one_job_a_batch(cloud, remote, use):
    with dry_run() as named:
        use(backend="ibm_mock", shots=100, random_state=0)
    for device in remote(), qml.device("qiskit.aer", wires=2):
        with dry_run() as cost:
            use(backend=device, shots=100, random_state=0)
        assert (cost.jobs, cost.shots) == (named.jobs, named.shots)
        use(backend=device, shots=100, random_state=0)
    # A query adapts its course to its results.
    assert cloud.jobs if use is MODELS["inference"] else len(cloud.jobs) == named.jobs


def test_the_clones_of_a_search_keep_a_remote_devices_instance_and_session(cloud, remote):
    device = remote()
    model = qdiff.QuantumSVC(qdiff.CovariantMap([(0, 1)]), align=None, backend=device, shots=10)
    with qiskit_session(device):
        cross_val_score(model, X, y, cv=2, error_score="raise")
    assert [(job["crn"], job["session_id"]) for job in cloud.jobs] == [(PAID, "session-0")] * 4


def test_the_options_of_a_remote_device_reach_ibm(cloud, remote):
    decoupling = {"enable": True, "sequence_type": "XpXm"}
    common = {"initial_layout": [4, 3], "dynamical_decoupling": decoupling, "seed_transpiler": 1}
    for extra in {}, {"resilience_level": 1, "options": {"environment": {"job_tags": ["mine"]}}}:
        assert np.allclose(flips(remote(**common, **extra)), [[1, -1], [1, 1]])
    sampled, estimated = cloud.jobs
    assert sampled["program_id"] == "sampler" and sampled["qubits"] == [[3, 4]]
    assert (estimated["resilience_level"], estimated["tags"][0]) == (1, "mine")
    assert all(job["options"]["dynamical_decoupling"] == decoupling for job in cloud.jobs)


def test_a_remote_device_is_held_to_the_budget(cloud, remote):
    assert traits_of(remote()).costs_money
    with ibm_options(budget=1), pytest.raises(BudgetError):
        flips(remote())


def test_qiskit_session_holds_for_a_model_that_was_made_before_it(cloud, remote):
    device = remote()
    model = qdiff.QuantumRegressor(2, 1, max_iter=1).fit(X, y)
    model.set_params(backend=device, shots=10).predict(X)
    with qiskit_session(device, max_time=30):
        model.predict(X)
    model.predict(X)
    assert [job["session_id"] for job in cloud.jobs] == [None, "session-0", None]


@pytest.mark.parametrize("wires", [[1, 0], ["a", "b"]])
def test_aer_keeps_its_noise_on_the_wires_that_it_was_given_for(wires):
    noise = NoiseModel()
    noise.add_readout_error([[0, 1], [1, 0]], [1])
    assert flips(qml.device("qiskit.aer", wires=wires, noise_model=noise)).tolist() == [
        [1, -1],
        [-1, -1],
    ]


def test_aer_keeps_its_seed_and_options_and_default_shots():
    def run(seed):
        device = qml.device("qiskit.aer", wires=1, seed_simulator=seed, precision="single")
        circuit = qml.QNode(lambda: (qml.H(0), qml.sample())[1], make_device(device, 1), shots=50)
        assert circuit.device.backend.options.precision == "single"
        return circuit().tolist()

    assert run(0) == run(0) != run(1)
    with pytest.warns(UserWarning, match="1024 are taken"):
        flips(make_device("qiskit.aer", 2), shots=None)


def test_exact_and_transformed_devices_run_in_their_own_way():
    fake = qml.device("qiskit.remote", wires=1, backend=find_backend("fake_manila"))
    assert not traits_of(fake).costs_money and make_device(fake, 1).name == "qdiff.ibm"
    for device in (
        qml.device("qiskit.aer", wires=1, method="statevector"),
        qml.transforms.merge_rotations(fake),
        qml.transforms.merge_rotations(qml.device("qiskit.aer", wires=1)),
    ):
        assert make_device(device, 1) is device


def test_a_remote_device_that_would_pay_by_itself_is_refused(cloud, remote):
    class Own(type(remote())):
        pass

    for device in qml.transforms.merge_rotations(remote()), Own(2, remote().backend):
        for use in MODELS.values():
            with dry_run(), pytest.raises(ValueError, match="past any budget and dry run"):
                use(backend=device, shots=10)
    ours = qml.transforms.merge_rotations(qml.device("qdiff.ibm", backend=remote()))
    with dry_run() as cost:
        MODELS["kernel"](backend=ours, shots=10)
    with ibm_options(budget=1), pytest.raises(BudgetError):
        MODELS["kernel"](backend=ours, shots=10)
    assert cost.jobs == 1 and not cloud.jobs


def test_options_of_the_transpiler_that_are_not_used_are_named(remote):
    with pytest.warns(UserWarning, match=r"ignores \['routing_method'\]"):
        make_device(remote(routing_method="basic"), 2)
