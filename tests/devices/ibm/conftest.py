import subprocess
import sys
import warnings

import pennylane as qml
import pytest

from qdiff.devices.ibm import _blocks, _jobs, _runs, _session
from qdiff.devices.ibm._budget import DEFAULT_BUDGET, Ledger
from tests.devices.ibm import cloud as stand_in


@pytest.fixture(autouse=True)
def cut_off(tmp_path, monkeypatch):
    """No saved account, no network, and nothing left over from another test."""
    stand_in.cut_off(tmp_path, monkeypatch)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_blocks, "_default_ledger", Ledger(DEFAULT_BUDGET))
    yield
    for mode in list(_session._opened):
        _session.close(mode)
    _runs.end_runs()


@pytest.fixture
def cloud(cut_off, tmp_path, monkeypatch):
    """The stand-in behind the saved account."""
    warnings.filterwarnings("ignore", "The ParameterVector")  # as the stand-in decodes a job
    return stand_in.Cloud(tmp_path, monkeypatch)


@pytest.fixture
def crash():
    """End the journal's run as a killed process would."""
    return lambda: _runs.end_runs(is_broken=True)


@pytest.fixture
def finish():
    """End the journal's run as a script that reaches its end would."""
    return _runs.end_runs


@pytest.fixture
def small_jobs(monkeypatch):
    """Three rows of 100 shots fill a job."""
    monkeypatch.setattr(_jobs, "MAX_EXECUTIONS", 300)


@pytest.fixture
def script(cloud, pytestconfig, monkeypatch):
    """Run Python in a process of its own, where ``cloud`` is the same stand-in."""
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath), prepend=":")
    opening = "from tests.devices.ibm.cloud import in_new_process\ncloud = in_new_process()\n"

    def run(source):
        command = [sys.executable, "-c", opening + source]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    return run


@pytest.fixture
def rotation():
    """Make a QNode for <Z> after RY(x), on a new device."""

    def make(backend="ibm_mock", shots=100, measure=lambda: qml.expval(qml.Z(0)), **options):
        def circuit(x):
            qml.RY(x, 0)
            return measure()

        device = qml.device("qdiff.ibm", wires=1, backend=backend, **options)
        return qml.QNode(circuit, device, shots=shots)

    return make
