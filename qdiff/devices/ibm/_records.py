"""Listing, fetching and cancelling the jobs that a journal holds."""

import os
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from qdiff._qiskit import explained
from qdiff.devices.ibm._blocks import is_dry_run, options_in_force
from qdiff.devices.ibm._journal import Entry, JobError, entries_in

if TYPE_CHECKING:
    from qiskit_ibm_runtime import QiskitRuntimeService, RuntimeJobV2

Folder = str | os.PathLike[str] | None
Action = Callable[[Entry, "RuntimeJobV2"], None]


class JobRecord(NamedTuple):
    """A job in the journal.

    Attributes
    ----------
    job_id, backend : str
        IBM's id of the job, and the name of its processor.
    state : str
        ``"fetched"`` if its results are on disk, ``"failed"`` if it will have none, ``"missing"``
        if the account has no such job, and else what IBM says: ``"queued"``, ``"running"``,
        ``"done"``, ``"error"`` or ``"cancelled"``.
    sent : datetime or None
        When the job was submitted.
    shots, seconds, billed : number or None
        As in `Cost`. These and ``sent`` are None in a journal from before version 0.3.

    Examples
    --------
    >>> JobRecord("d2k8v1", "ibm_fez", "queued").billed is None
    True
    """

    job_id: str
    backend: str
    state: str
    sent: datetime | None = None
    shots: int | None = None
    seconds: float | None = None
    billed: float | None = None


def list_jobs(job_dir: Folder = None) -> list[JobRecord]:
    """The jobs in a journal, the oldest first. IBM is asked only about those without results.

    Examples
    --------
    >>> list_jobs("a-folder-without-a-journal")
    []
    """
    return _visit(job_dir, lambda entry, job: None)


def fetch_jobs(job_dir: Folder = None) -> list[JobRecord]:
    """Download the results of finished jobs into the journal, and return the list of all jobs.

    Examples
    --------
    >>> fetch_jobs("a-folder-without-a-journal")
    []
    """

    def fetch(entry: Entry, job: "RuntimeJobV2") -> None:
        from qdiff.devices.ibm import _client

        if _client.patiently(job.done) and (
            results := _client.patiently(partial(_client.fetch, job))
        ):
            entry.save(results)
            entry.update(billed=_client.billed(job))

    return _visit(job_dir, fetch)


def cancel_jobs(job_ids: Sequence[str] | None = None, job_dir: Folder = None) -> list[JobRecord]:
    """Cancel ``job_ids``, by default all unfinished jobs, and return the list of all jobs.

    Examples
    --------
    >>> cancel_jobs(job_dir="a-folder-without-a-journal")
    []
    """
    job_ids = [job_ids] if isinstance(job_ids, str) else job_ids
    known = {record.job_id for record in list_jobs(job_dir)} if job_ids else set()
    if unknown := sorted(set(job_ids or ()) - known):
        raise ValueError(
            f"The journal has no job {', '.join(unknown)}. List its jobs for their ids."
        )

    def cancel(entry: Entry, job: "RuntimeJobV2") -> None:
        from qdiff.devices.ibm import _client

        is_meant = job_ids is None or job.job_id() in job_ids
        if is_meant and not is_dry_run() and not _client.patiently(job.in_final_state):
            _client.patiently(job.cancel)

    return _visit(job_dir, cancel)


def _visit(job_dir: Folder, act: Action) -> list[JobRecord]:
    options = options_in_force({})
    folder = Path(job_dir).expanduser() if job_dir else options.journal(is_real=True)

    # Qiskit loads only if IBM has to be asked.
    @cache
    def service(account: str | None) -> "QiskitRuntimeService":
        from qdiff.noise.description import sign_in

        return sign_in(account)

    def ask(entry: Entry) -> str | None:
        return _ask(entry, partial(service, options.account or entry.read().get("account")), act)

    entries = sorted(entries_in(Path(str(folder))), key=lambda entry: entry.read().get("sent", 0))
    return [record for entry in entries for record in _records(entry, ask)]


def _records(entry: Entry, ask: Callable[[Entry], str | None]) -> Iterator[JobRecord]:
    record = entry.read()
    for job_id in record.get("failed", ()):
        yield JobRecord(job_id, record["backend"], "failed")
    if not record.get("tag"):
        return
    state = "fetched" if entry.has_results else ask(entry)
    if state is None:
        return
    record = entry.read()
    cost = record.get("cost", {})
    yield JobRecord(
        record["job_id"],
        record["backend"],
        "fetched" if entry.has_results else state,
        datetime.fromtimestamp(int(record["sent"])) if "sent" in record else None,
        cost.get("shots"),
        cost.get("seconds"),
        record.get("billed"),
    )


def _ask(entry: Entry, service: "Callable[[], QiskitRuntimeService]", act: Action) -> str | None:
    """Act on the job, and return its state at IBM, or None if it never arrived."""
    from qiskit_ibm_runtime.exceptions import IBMError, RuntimeJobNotFound

    from qdiff.devices.ibm import _client

    record = entry.read()
    try:
        if (job := _client.patiently(partial(_client.find_job, service(), record))) is None:
            return None
        if not record["job_id"]:
            entry.update(job_id=job.job_id())
        act(entry, job)
        return _client.patiently(job.status).lower()
    except RuntimeJobNotFound:
        return "missing"
    except IBMError as error:
        raise JobError(
            f"IBM cannot be reached, or refuses a request: {explained(error)}"
        ) from error
