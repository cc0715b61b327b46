"""Which noise a simulated backend runs under: its calibration, or the user's own model."""

import numpy as np
import pennylane as qml
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit.library import RXGate
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError, coherent_unitary_error, pauli_error
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def after_a_run():
    fake, circuit = FakeManilaV2(), QuantumCircuit(1)
    circuit.measure_all()
    fake.run(circuit, shots=1).result()
    return fake


def chance_of_one(backend, **options):
    """Of a qubit that is flipped, and then waits."""

    def circuit():
        qml.X(0), qml.Barrier()
        for _ in range(25):
            qml.CNOT([1, 2]), qml.Barrier([1, 2])
        qml.Barrier()
        return qml.probs(wires=0)

    device = qml.device("qdiff.ibm", wires=3, backend=backend, layout=[0, 1, 2], seed=0, **options)
    return qml.QNode(circuit, device, shots=600)()[1]


def always_misread():
    model = NoiseModel()
    model.add_all_qubit_readout_error(ReadoutError([[0, 1], [1, 0]]))
    return model


@pytest.mark.slow
def test_a_fake_that_qiskit_has_run_still_lets_its_qubits_decay():
    assert chance_of_one(after_a_run()) == chance_of_one(FakeManilaV2()) < 0.92


@pytest.mark.slow
def test_an_edit_of_the_model_that_a_fake_gave_itself_counts():
    fake = after_a_run()
    assert chance_of_one(fake) > 0.8
    fake.options.noise_model.add_quantum_error(pauli_error([("X", 1)]), "x", [0], warnings=False)
    assert chance_of_one(fake) < 0.1


@pytest.mark.parametrize("make", [FakeManilaV2, after_a_run])
def test_a_model_that_the_user_set_on_a_fake_is_the_one_that_runs(make):
    fake = make()
    fake.set_options(noise_model=always_misread())
    assert chance_of_one(fake) == chance_of_one(fake) == 0


def test_so_is_one_among_the_sampler_s_options():
    options = {"simulator": {"noise_model": always_misread()}}
    assert chance_of_one("fake_manila", runtime_options=options) == 0


def test_coherent_noise_of_the_user_s_gives_a_last_rz_its_gradient():
    model = NoiseModel(["rz", "h"])
    model.add_all_qubit_quantum_error(coherent_unitary_error(RXGate(0.5).to_matrix()), "rz")
    backend = AerSimulator(noise_model=model)
    device = qml.device("qdiff.ibm", backend=backend, optimization_level=0, seed=0)
    circuit = qml.QNode(lambda x: [qml.H(0), qml.RZ(x, 0), qml.expval(qml.Z(0))][2], device)
    slope = qml.grad(qml.set_shots(circuit, 10_000))(qml.numpy.array(0.3))
    assert slope == pytest.approx(np.sin(0.5) * np.cos(0.3), abs=0.03)
