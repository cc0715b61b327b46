"""Requests through IBM's client, on the right instance and patient with faults that pass.

It relies on internals of the client: see ``tests/devices/ibm/test_upstream.py``.
"""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from qiskit.primitives import PrimitiveResult
from qiskit_ibm_runtime import IBMBackend, QiskitRuntimeService, RuntimeJobV2, Session
from qiskit_ibm_runtime.exceptions import IBMError
from qiskit_ibm_runtime.utils.default_session import get_cm_session
from urllib3.util import Retry

from qdiff._qiskit import http_status
from qdiff.devices.ibm._journal import JobError, Results

POLL_SECONDS = 5.0
MOST_TRIES = 12  # with growing pauses, that is five and a half minutes
FAULTS = (IBMError, OSError)

Result = TypeVar("Result")
_lock = threading.RLock()


def may_pass(error: Exception) -> bool:
    """Whether the same request may succeed later: IBM was busy, broken or out of reach."""
    status = http_status(error)
    if status is None:
        return isinstance(error, OSError) and not isinstance(error, JobError)
    return status in (-1, 408, 429) or status >= 500


def pause(tries: float = 1) -> None:
    time.sleep(POLL_SECONDS * tries)


def patiently(request: Callable[[], Result], most_tries: int = MOST_TRIES) -> Result:
    """Repeat a ``request`` that is safe to repeat, until it succeeds or is refused."""
    for tries in range(1, most_tries):
        try:
            return request()
        except FAULTS as error:
            if not may_pass(error):
                raise
        pause(tries)
    return request()


@contextmanager
def on_instance(service: QiskitRuntimeService, crn: str | None) -> Iterator[None]:
    """Direct requests to an instance. Client 0.45 sends them to whichever it used last."""
    with _lock:
        before = service._active_api_client
        service._get_or_create_cloud_client(crn or service.active_instance())
        try:
            yield
        finally:
            service._active_api_client = before


@contextmanager
def posting_once(service: QiskitRuntimeService) -> Iterator[None]:
    """The client repeats a POST after a gateway's error, though IBM may have taken the job."""
    adapter = service._active_api_client._session.get_adapter("https://")
    before, adapter.max_retries = adapter.max_retries, Retry(0, read=False)
    try:
        yield
    finally:
        adapter.max_retries = before


def session_around() -> Session | None:
    """The Session or Batch of an open ``with`` block, which the client puts every job in."""
    return get_cm_session()


def backend_of(session: Session) -> IBMBackend:
    return session._backend


def jobs_tagged(service: QiskitRuntimeService, crn: str | None, tag: str) -> list[RuntimeJobV2]:
    """The jobs with ``tag``, the oldest first."""
    with on_instance(service, crn):
        return service.jobs(job_tags=[tag], descending=False)


def find_job(service: QiskitRuntimeService, record: Mapping[str, Any]) -> RuntimeJobV2 | None:
    """The job of a journal's ``record``: by its id, or if that was lost by its tag."""
    if not record.get("job_id"):
        return next(iter(jobs_tagged(service, record.get("instance"), record["tag"])), None)
    with on_instance(service, record.get("instance")):
        return service.job(record["job_id"])


def billed(job: RuntimeJobV2) -> float | None:
    """The seconds that a job was billed, or None while IBM does not say."""
    with suppress(*FAULTS):
        if job.in_final_state():
            # Not `job.usage()`, which gives 0 for a bill that is still being drawn up.
            usage = job.metrics().get("usage") or {}
            seconds = usage.get("qpu_charge_time_seconds", usage.get("quantum_seconds"))
            if usage.get("status") != "pending" and (seconds or not job.done()):
                return float(seconds or 0)
    return None


def fetch(job: RuntimeJobV2) -> Results | None:
    """The results of a job that is done, or None if IBM's answer is empty or cut short."""
    result = job.result()
    return results_of(result) if isinstance(result, PrimitiveResult) else None


def results_of(result: PrimitiveResult) -> Results:
    return [pub.data.evs if "evs" in pub.data else pub.join_data().array for pub in result]
