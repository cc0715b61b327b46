"""Every device passes the one suite, and the suite catches a device that is wrong."""

from functools import partial

import numpy as np
import pennylane as qml
import pytest
from qiskit_aer import AerSimulator

from qdiff import Noise
from qdiff.devices import BatchDevice, DeviceTraits, PauliDevice, RowDevice, TrajectoryDevice
from qdiff.devices.conformance import CHECKS, Subject, check_device
from qdiff.devices.ibm import IBMDevice
from qdiff.devices.outcomes import Distribution, Expectations


class ExpectationDevice(RowDevice):
    """A user's device that knows expectations and no bases."""

    traits = DeviceTraits(is_exact=True, state_base=2, costs_money=False)

    @staticmethod
    def takes_gate(op):
        return op.name in {"RX", "RY", "RZ", "CNOT", "GlobalPhase"}

    def run(self, requests):
        for request in requests:
            yield Expectations(np.array([self.values(request, row) for row in request.angles]))

    def values(self, request, angles):
        gates = [
            op if column is None else type(op)(angles[column], wires=op.wires)
            for op, column in request.circuit.gates
        ]

        def measure(rotations, measurement):
            tape = qml.tape.QuantumScript([*gates, *rotations], [measurement])
            return qml.device("default.qubit").execute(tape)

        words = [qml.pauli.PauliWord(dict(word)).operation() for word in request.quantities.words]
        tables = [measure(b.rotations, qml.probs(b.wires)) for b in request.quantities.tables]
        return np.hstack([[measure([], qml.expval(word)) for word in words], *tables])


SUBJECTS = {
    "batch": Subject(BatchDevice),
    "batch with shots": Subject(BatchDevice, 20_000),
    "density": Subject(partial(TrajectoryDevice, noise=Noise())),
    "trajectories": Subject(partial(TrajectoryDevice, noise=Noise(), method="trajectories")),
    "pauli": Subject(PauliDevice),
    "pauli with shots": Subject(PauliDevice, 20_000),
    "pauli with noise": Subject(partial(PauliDevice, noise=Noise())),
    "pauli with a cutoff": Subject(partial(PauliDevice, cutoff=1e-13)),
    "ibm": Subject(partial(IBMDevice, backend=AerSimulator()), 4_000),
    "a user's": Subject(ExpectationDevice),
}


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("name", SUBJECTS)
def test_conformance(name, check):
    check(SUBJECTS[name])


class LittleEndian(BatchDevice):
    def run(self, requests):
        for outcomes in super().run(requests):
            if isinstance(outcomes, list):
                tables = (o.table.reshape(-1, *[2] * o.n_wires).T for o in outcomes)
                outcomes = [Distribution(t.reshape(-1, t.shape[-1]).T) for t in tables]
            yield outcomes


class Frozen(BatchDevice):
    def run(self, requests):
        self._rng = np.random.default_rng(0)
        return super().run(requests)


@pytest.mark.parametrize("device", [LittleEndian, Frozen])
def test_a_wrong_device_fails(device):
    with pytest.raises(AssertionError):
        check_device(device)


def test_a_user_s_simulator_gains_light_cones():
    @qml.qnode(ExpectationDevice())
    def circuit(x):
        qml.AngleEmbedding(x, range(40))
        return [qml.expval(qml.Z(wire)) for wire in range(40)]

    x = np.linspace(0, 3, 40)
    np.testing.assert_allclose(circuit(x), np.cos(x), atol=1e-13)


def test_expectations_give_no_samples():
    with pytest.raises(qml.exceptions.DeviceError, match="gives no samples"):
        qml.QNode(lambda: qml.sample(wires=0), ExpectationDevice(), shots=5)()
