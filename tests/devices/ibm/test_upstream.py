"""Why qdiff reaches into IBM's client. The other tests here fail if what it reaches for moves."""

import pytest
from qiskit import QuantumCircuit
from qiskit_ibm_runtime import QiskitRuntimeService, SamplerV2, __version__

from tests.devices.ibm.cloud import FREE, PAID


@pytest.fixture
def empty():
    circuit = QuantumCircuit(1, 1)
    circuit.measure(0, 0)
    return circuit


def run(backend, circuit):
    sampler = SamplerV2(backend, {"environment": {"job_tags": ["stock"]}})
    sampler.run([circuit], shots=1)


def test_the_client_pays_twice_after_a_gateways_error(cloud, empty):
    cloud.faults = [("POST /jobs", [502])]
    run(QiskitRuntimeService().backend("ibm_mock"), empty)
    assert len(cloud.jobs) == 2


def test_the_pinned_client_submits_through_the_instance_that_it_used_last(cloud, empty):
    service = QiskitRuntimeService()
    backend = service.backend("ibm_mock")
    service.backend("ibm_premium")
    run(backend, empty)
    assert cloud.jobs[0]["crn"] == (PAID if __version__.startswith("0.45") else FREE)
