"""What is sent to a real processor, and what is refused first."""

import copy
import logging
import pickle
from pathlib import Path

import numpy as np
import pennylane as qml
import pytest

from qdiff.devices.ibm import _jobs, dry_run, ibm_options
from qdiff.noise import find_backend
from tests.devices.ibm import processors
from tests.devices.ibm.cloud import TOKEN

# Without noise, these angles give values that no shot can blur.
ANGLES = np.pi * np.array([0, 1, 1, 0, 0, 0, 1, 0, 1, 1])
VALUES = np.cos(ANGLES)


def sample():
    return qml.sample(wires=0)


@pytest.mark.parametrize("backend", ["ibm_mock", "least_busy"])
def test_rows_go_out_as_one_job_with_no_session(cloud, rotation, backend):
    assert np.allclose(rotation(backend)(ANGLES), VALUES)
    (job,) = cloud.jobs
    assert job["pubs"] == [[10, 100]] and job["session_id"] is None and not cloud.sessions


def test_options_reach_ibm(cloud, rotation):
    quicker = {"execution": {"rep_delay": 1e-4}, "max_execution_time": 4}
    with ibm_options(tags=["block"], twirling=True, runtime_options=quicker):
        rotation(tags="paper", dynamical_decoupling="XY4")(0.0)
    rotation()(0.0)
    first, second = cloud.jobs
    assert first["tags"][0] == "paper" and "block" not in first["tags"]
    assert first["options"]["dynamical_decoupling"] == {"enable": True, "sequence_type": "XY4"}
    assert first["options"]["twirling"] == {"enable_gates": True, "enable_measure": True}
    assert first["options"]["execution"] == {"rep_delay": 1e-4} and first["cost"] == 4
    assert not second["options"]["twirling"]["enable_gates"]


def test_too_many_executions_make_several_jobs_in_order(cloud, rotation, small_jobs):
    assert np.allclose(rotation()(ANGLES), VALUES)
    assert [job["pubs"] for job in cloud.jobs] == [[[3, 100]]] * 3 + [[[1, 100]]]


def test_a_large_payload_makes_several_jobs(cloud, rotation, monkeypatch):
    monkeypatch.setattr(_jobs, "MAX_PAYLOAD_BYTES", 1_100)
    assert np.allclose(rotation()(ANGLES), VALUES)
    assert len(cloud.jobs) > 1
    monkeypatch.setattr(_jobs, "MAX_PAYLOAD_BYTES", 100)
    with pytest.raises(ValueError, match="too large for one IBM job"):
        rotation()(ANGLES)


def test_no_job_has_too_many_instructions_on_a_qubit(cloud, rotation, monkeypatch):
    monkeypatch.setitem(processors.LIMITS, "instructions", 150)
    monkeypatch.setattr(_jobs, "MAX_INSTRUCTIONS", 150)
    assert np.allclose(rotation(budget=100)(ANGLES), VALUES)
    assert len(cloud.jobs) > 1 and all(job["fate"] == "done" for job in cloud.jobs)


def test_no_job_on_nighthawk_passes_three_hours(cloud, rotation):
    with dry_run() as cost:
        rotation("ibm_miami", shots=100_000)(np.zeros(100))
    assert cost.seconds > 40_000 and cost.seconds / cost.jobs < 3 * 3600


def test_more_shots_than_a_job_may_have(cloud, rotation, small_jobs):
    bits = rotation(shots=401, measure=sample)(ANGLES[:2])
    assert bits.shape == (2, 401, 1) and not bits[0].any() and bits[1].all()
    assert [job["pubs"] for job in cloud.jobs] == [[[1, 201]]] * 4


def test_shots_are_equal_within_a_job(cloud, rotation):
    assert np.allclose(rotation(shots=(10, 100, 10))(ANGLES), [VALUES] * 3)
    assert [job["pubs"] for job in cloud.jobs] == [[[20, 10]], [[10, 100]]]


def test_twirling_is_priced_by_its_rounded_shots_and_gives_those_asked_for(cloud, rotation):
    circuit = rotation(shots=10, measure=sample, twirling=True)
    assert circuit(ANGLES).shape == (10, 10, 1) and circuit.device.spent.shots == 640


@pytest.mark.parametrize(("twirling", "flips"), [(False, [0.0158, 0.0548]), (True, [0.0353] * 2)])
def test_twirling_makes_the_readout_error_that_is_mitigated_symmetric(
    cloud, rotation, twirling, flips, monkeypatch
):
    circuit, requests = rotation(layout=[0], twirling=twirling), []
    run = circuit.device.run
    monkeypatch.setattr(circuit.device, "run", lambda batch: run(requests.extend(batch) or batch))
    circuit(0.0)
    noisy = circuit.device.noisy_circuit(requests[0].circuit, *requests[0].bases)
    assert np.allclose(noisy.readout_flips, [flips])
    assert noisy.probabilities([[0.0]])[0, 1] == pytest.approx(flips[0], abs=1e-3)


def test_a_queued_job_is_asked_about_every_five_seconds(cloud, rotation, capsys):
    cloud.wait = 60
    rotation()(0.0)
    assert 12 <= cloud.requests.count("GET /jobs/job-000") <= 14
    assert "job-000 queued" in capsys.readouterr().err


def entangled(x):
    qml.RY(x, "a"), qml.CNOT(["a", "b"]), qml.RX(0.4, "c"), qml.CNOT(["c", "a"]), qml.H("b")
    qml.CZ(["b", "c"]), qml.RZ(0.9, "a"), qml.RZ(x, "b")
    return (
        qml.expval(qml.X("a") @ qml.Y("b")),
        qml.expval(0.5 * qml.Z("c") - qml.X("b") + 2 * qml.I("a")),
        qml.var(qml.Y("b") @ qml.Z("c")),
    )


@pytest.mark.parametrize(("level", "circuits"), [(0, 4), (1, 4), (2, 12)])
def test_the_estimator_gives_values_and_gradients_in_one_job_each(cloud, level, circuits):
    x = qml.numpy.array([0.3, 1.2])
    exact = qml.QNode(entangled, qml.device("default.qubit"))
    device = qml.device("qdiff.ibm", backend="ibm_mock", resilience_level=level)
    circuit = qml.QNode(entangled, device, shots=1000)
    assert np.allclose(circuit(x), exact(x))  # the stand-in's Estimator has no shot noise
    (job,) = cloud.jobs
    assert (job["program_id"], job["resilience_level"]) == ("estimator", level)
    assert job["pubs"] == [[2, 1000]] and device.spent.circuits == circuits
    assert device.spent.billed - 1 <= device.spent.seconds <= device.spent.billed + 0.6
    gradients = [qml.grad(lambda x, f=f: f(x)[0].sum())(x) for f in (circuit, exact)]
    assert np.allclose(*gradients) and len(cloud.jobs) == 3


def test_the_estimator_takes_a_circuit_without_angles(cloud):
    device = qml.device("qdiff.ibm", backend="ibm_mock", resilience_level=1)
    circuit = qml.QNode(lambda: (qml.H(0), qml.S(0), qml.expval(qml.Y(0)))[2], device, shots=10)
    assert circuit() == pytest.approx(1)


def test_probabilities_come_from_the_sampler_with_a_warning(cloud, rotation):
    with pytest.warns(UserWarning, match="Sampler, unmitigated"):
        assert rotation(measure=qml.probs, resilience_level=1)(np.pi).tolist() == [0, 1]
    assert cloud.jobs[0]["program_id"] == "sampler"


def test_a_fake_is_priced_for_the_estimator_and_runs_without_it(rotation):
    circuit = rotation("fake_manila", 2048, resilience_level=2, layout=[0])
    with dry_run() as cost:
        circuit(ANGLES)
    assert cost.shots == 2048 * (3 * 10 + 1)
    assert circuit(np.pi) > -0.95  # with its readout error


def test_fractional_gates_are_used_and_never_twirled(cloud):
    def circuit():
        qml.RX(0.3, 0), qml.IsingZZ(-0.3, [0, 1])
        return qml.expval(qml.Z(0))

    device = qml.device("qdiff.ibm", backend="ibm_fez", fractional_gates=True)
    assert qml.QNode(circuit, device, shots=1000)() == pytest.approx(np.cos(0.3), abs=0.05)
    assert [name for name, on in cloud.jobs[0]["gates"][0] if len(on) == 2] == ["rzz"]
    for twirled in {"twirling": True}, {"resilience_level": 2}:
        with ibm_options(**twirled), dry_run(), pytest.raises(ValueError, match="cannot twirl"):
            qml.QNode(circuit, device, shots=10)()


def test_the_token_reaches_no_pickle_log_or_file(cloud, rotation, caplog, capsys):
    caplog.set_level(logging.DEBUG, "qdiff")
    cloud.billing_delay = 1000
    circuit = rotation(find_backend("ibm_mock"), batch=True, budget=100)
    circuit(ANGLES)
    pickled = pickle.dumps(circuit.device)
    written = b"".join(path.read_bytes() for path in Path("qdiff-jobs").iterdir())
    shown = caplog.text + "".join(capsys.readouterr()) + repr(circuit.device)
    assert TOKEN.encode() not in pickled + written + shown.encode()
    for other in pickle.loads(pickled), copy.deepcopy(circuit.device):
        assert np.allclose(circuit.update(device=other)(ANGLES), VALUES)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "ibm_torino"}, r"no backend 'ibm_torino'.*has: ibm_fez.*miami \(on a paid"),
        ({"backend": "fake_atlantis"}, "The fakes are: .*fake_manila"),
        ({"backend": "manila"}, "Unknown IBM backend"),
        ({"wires": 6}, "ibm_mock has 5 qubits, and 6 wires"),
        ({"backend": "least_busy", "wires": 200}, "200 or more qubits"),
        ({"shots": None}, "needs shots"),
        ({"layout": [9]}, "qubits 0 to 4"),
        ({"layout": [1, 1]}, "distinct"),
        ({"layout": [1], "wires": 2}, "for each of the wires"),
        ({"budget": -1}, "budget must be"),
        ({"optimization_level": 7}, "from 0 to 3"),
        ({"resilience_level": 3}, "from 0 to 2"),
        ({"dynamical_decoupling": "ZZ"}, "XY4"),
        ({"tags": list("abcdefgh")}, "up to 7 tags"),
        ({"tags": ["x" * 87]}, "86 characters"),
        ({"session": True, "batch": True}, "only one of the two"),
        ({"fractional_gates": True}, "does not support fractional gates.*Leave out"),
        ({"runtime_options": {"twirl": True}}, "twirl"),
        ({"instance": "atlantis"}, "not a valid instance name"),
        ({"account": "nobody"}, "no valid one is saved as 'nobody'"),
        ({"token": TOKEN}, r"no options \['token'\]"),
    ],
)
def test_mistakes_are_refused_before_anything_is_sent(cloud, options, message):
    settings = {"wires": 1, "backend": "ibm_mock", "shots": 10} | options
    shots = settings.pop("shots")
    with pytest.raises((ValueError, TypeError), match=message) as caught:
        qml.QNode(lambda: qml.expval(qml.Z(0)), qml.device("qdiff.ibm", **settings), shots=shots)()
    assert not cloud.jobs and TOKEN not in str(caught.value)
