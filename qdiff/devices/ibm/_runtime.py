"""Sending jobs to IBM, and seeing each through to its results whatever happens on the way."""

import math
import re
import secrets
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from qiskit_ibm_runtime import IBMBackend, RuntimeJobV2
from qiskit_ibm_runtime.exceptions import (
    IBMError,
    RuntimeInvalidStateError,
    RuntimeJobFailureError,
    RuntimeJobMaxTimeoutError,
    RuntimeJobNotFound,
)
from tqdm.auto import tqdm

from qdiff._qiskit import explained, http_status, instance_of
from qdiff.devices.ibm import _client, _session
from qdiff.devices.ibm._account import check_payer
from qdiff.devices.ibm._blocks import check_may_spend
from qdiff.devices.ibm._budget import Bill, Budget
from qdiff.devices.ibm._client import FAULTS, may_pass, patiently, pause
from qdiff.devices.ibm._cost import Cost
from qdiff.devices.ibm._jobs import MAX_SECONDS, Job
from qdiff.devices.ibm._journal import Entry, JobError, Results
from qdiff.devices.ibm._options import Options
from qdiff.devices.ibm._session import Mode

# IBM's codes for a job that would fail again: it is invalid (1002, 3211), does not transpile
# (1003), has gates that the processor lacks (1005, 1517), or names no processor (1007).
_INVALID_JOB = re.compile(r"Error code (1002|1003|1005|1007|1517|3211)\b")


@dataclass(eq=False)
class Ticket:
    """A job on its way."""

    job: Job
    entry: Entry
    results: Results | None = None
    tag: str = ""
    handle: RuntimeJobV2 = None
    bill: Bill = field(init=False)
    mode: Mode | None = None  # None for a job that an earlier attempt sent


class Dispatcher:
    """Runs jobs on a real ``backend`` under a device's ``options``, and counts them in ``spent``.

    ``before_sending`` is called with each job's entry.
    """

    def __init__(
        self,
        backend: IBMBackend,
        options: Options,
        budget: Budget,
        spent: Cost,
        before_sending: Callable[[Entry], None],
    ) -> None:
        self._backend, self._options, self._spent = backend, options, spent
        self._budget, self._before_sending = budget, before_sending

    def run(self, jobs: Sequence[Job], entries: Sequence[Entry]) -> list[Results]:
        """Each job's results: from the journal, an earlier attempt's job or a new one."""
        tickets = [Ticket(job, e, e.load()) for job, e in zip(jobs, entries, strict=True)]
        waiting = [ticket for ticket in tickets if ticket.results is None]
        try:
            # All are sent before any is awaited, so that they queue side by side.
            self._send([ticket for ticket in waiting if not self._recover(ticket)])
            is_hidden = not (waiting and self._options.progress)
            with tqdm(
                waiting, self._backend.name, unit="job", leave=False, disable=is_hidden
            ) as bar:
                for ticket in bar:
                    self._finish(ticket, bar)
        except FAULTS as error:
            if not isinstance(error, IBMError) and "requests" not in type(error).__module__:
                raise
            raise JobError(
                f"IBM cannot be reached, or refuses a request: {explained(error)} The jobs sent so "
                f"far are noted in {entries[0].path.parent}: run again to fetch them at no cost."
            ) from error
        return [ticket.results or [] for ticket in tickets]

    def _recover(self, ticket: Ticket) -> bool:
        """Find the job that an earlier attempt sent, unless it was cancelled since."""
        if not (record := ticket.entry.read()).get("tag"):
            return False
        try:
            handle = patiently(partial(_client.find_job, self._backend.service, record))
        except RuntimeJobNotFound as error:
            raise JobError(
                f"Your IBM account has no job {record['job_id']}. Use the account that sent it, or "
                f"delete {ticket.entry.path} to pay for it again."
            ) from error
        if handle is None:
            self._budget.settle(record["tag"], 0)
            return False
        if patiently(handle.cancelled):
            ticket.entry.failed(handle.job_id())
            return False
        ticket.tag, ticket.handle = record["tag"], handle
        ticket.entry.update(job_id=handle.job_id())
        ticket.bill = self._bill_for(ticket, spent=Cost())
        return True

    def _send(self, tickets: list[Ticket]) -> None:
        """Send all of ``tickets``, or none if the budget cannot bear them."""
        if not tickets:
            return
        check_may_spend()
        mode, limits = self._allow(tickets)
        unsent = list(tickets)
        try:
            for ticket, seconds in zip(tickets, limits, strict=True):
                refusal = self._submit(unsent.pop(0), mode, seconds)
                if refusal is not None:
                    unsent.insert(0, ticket)
                    break
        finally:
            for ticket in unsent:
                self._budget.settle(ticket.tag, 0)
        if refusal is None:
            return
        is_ours_to_leave = mode.session not in (None, _client.session_around())
        if not is_ours_to_leave or may_pass(refusal) or not _is_about_session(refusal, mode):
            raise JobError(f"IBM did not accept the job: {explained(refusal)}") from refusal
        _session.lost(mode, self._options.session, refusal)
        self._send(unsent)

    def _allow(self, tickets: list[Ticket]) -> tuple[Mode, list[int]]:
        """The jobs' mode and time limits, which are charged to the budget until the bills come."""
        budget, costs = self._budget, [ticket.job.cost for ticket in tickets]
        check_payer(self._backend, self._options, costs)
        budget.collect()
        needs = self._needs(costs)
        # A job that is stopped is paid for and lost, so each gets far more than its estimate.
        wishes = [
            MAX_SECONDS if ticket.entry.read().get("overran") else min(4 * need + 10, MAX_SECONDS)
            for ticket, need in zip(tickets, needs, strict=True)
        ]
        grouping = self._options.session
        mode = _session.mode_for(self._backend, grouping, budget, costs, needs, max(wishes))
        is_prepaid = mode.budget is not None
        if not is_prepaid:
            _session.await_bills(budget, sum(needs))
        with budget.locked():
            shares = [mode.longest_job] * len(costs) if is_prepaid else self._shares(costs)
            limits = [
                MAX_SECONDS if math.isinf(share) else int(min(wish, share))
                for wish, share in zip(wishes, shares, strict=True)
            ]
            for ticket, seconds in zip(tickets, limits, strict=True):
                ticket.tag = f"qdiff-{secrets.token_hex(8)}"
                budget.hold(ticket.tag, seconds, mode.timed_id)
        return mode, limits

    def _needs(self, costs: list[Cost]) -> list[int]:
        return [min(self._budget.need(self._backend.name, cost), MAX_SECONDS) for cost in costs]

    def _shares(self, costs: list[Cost]) -> list[float]:
        """What is left of the budget, divided by need. Each job has at least its own."""
        needs = self._needs(costs)
        self._budget.check(costs, sum(needs))
        spare = self._budget.left - sum(needs)
        return [need + spare * need / sum(needs) for need in needs]

    def _submit(self, ticket: Ticket, mode: Mode, seconds: int) -> Exception | None:
        """Have IBM take the job exactly once, or return why it did not."""
        service, crn, first = mode.backend.service, instance_of(mode.backend), ticket.job.pubs[0]
        pubs = [pub.for_qiskit() for pub in ticket.job.pubs]
        self._before_sending(ticket.entry)
        ticket.entry.update(
            backend=self._backend.name,
            instance=crn,
            account=self._options.account,
            tag=ticket.tag,
            job_id=None,
            billed=None,
            sent=time.time(),
            cost=ticket.job.cost.to_dict(),
        )
        is_in_doubt, where = False, mode.session or mode.backend
        for tries in range(1, _client.MOST_TRIES + 1):
            try:
                with _client.on_instance(service, crn), _client.posting_once(service):
                    handle = first.primitive.submit(where, pubs, first.shots, ticket.tag, seconds)
                break
            except (*FAULTS, ValueError) as error:
                if may_pass(error):
                    pause(tries)
                # Unless IBM refused it, the job may have arrived and only the answer been lost.
                is_in_doubt |= may_pass(error) and http_status(error) != 429
                find = partial(_client.find_job, service, ticket.entry.read())
                if is_in_doubt and (handle := patiently(find)):
                    break
                if not may_pass(error) or tries == _client.MOST_TRIES:
                    return error
        ticket.handle, ticket.mode = handle, mode
        ticket.entry.update(job_id=handle.job_id())
        ticket.bill = self._bill_for(ticket, self._spent)
        self._budget.expect(ticket.tag, ticket.bill)
        self._spent.add(ticket.job.cost)
        mode.n_jobs += 1
        if is_in_doubt:
            self._cancel_twins(ticket, mode)
        return None

    def _cancel_twins(self, ticket: Ticket, mode: Mode) -> None:
        """A request that was given up for lost may have arrived after all."""
        service, crn = mode.backend.service, instance_of(mode.backend)
        for twin in patiently(partial(_client.jobs_tagged, service, crn, ticket.tag)):
            if twin.job_id() != ticket.handle.job_id():
                with suppress(RuntimeInvalidStateError):
                    patiently(twin.cancel)
                self._budget.hold(twin.job_id(), ticket.job.cost.seconds, mode.timed_id)
                self._budget.expect(twin.job_id(), partial(_client.billed, twin))

    def _finish(self, ticket: Ticket, bar: tqdm) -> None:
        for retries_left in range(self._options.retries, -1, -1):
            try:
                ticket.results = self._wait(ticket, bar)
            except (RuntimeJobFailureError, RuntimeInvalidStateError) as error:
                self._retry(ticket, error, retries_left)
            except RuntimeJobMaxTimeoutError as error:
                self._settle(ticket)
                ticket.entry.failed(ticket.handle.job_id(), overran=True)
                raise JobError(
                    f"Job {ticket.handle.job_id()} ran out of processor time: {explained(error)} "
                    "Raise the budget, or use fewer shots or rows. Sent again, it may take all "
                    "that is left of the budget."
                ) from error
            else:
                ticket.entry.save(ticket.results)
                self._settle(ticket)
                return

    def _retry(self, ticket: Ticket, error: IBMError, retries_left: int) -> None:
        """Send a job again only if the fault was IBM's, and so cost nothing."""
        job_id, mode = ticket.handle.job_id(), ticket.mode
        billed = self._settle(ticket, patience=3)
        ticket.entry.failed(job_id)
        if isinstance(error, RuntimeInvalidStateError) and not (mode and mode.has_expired()):
            obstacle = "was cancelled"
        elif _INVALID_JOB.search(error.message):
            obstacle = "is invalid"
        elif billed:
            obstacle = f"failed, and was billed {billed:g} s"
        elif not retries_left:
            obstacle = "failed, and no retries are left"
        else:
            warnings.warn(f"Job {job_id} is sent again: {explained(error)}", stacklevel=2)
            return self._send([ticket])
        raise JobError(
            f"Job {job_id} {obstacle}: {explained(error)} Run again to send it anew; the results "
            "of other jobs are kept."
        ) from error

    def _wait(self, ticket: Ticket, bar: tqdm) -> Results:
        handle = ticket.handle
        while (status := patiently(handle.status)) not in handle.JOB_FINAL_STATES:
            bar.set_postfix_str(f"{handle.job_id()} {status.lower()}")
            # A Session is billed while its next job waits for this one's results.
            pause(0.2 if ticket.mode and ticket.mode.timed_id else 1)
        for tries in range(1, _client.MOST_TRIES):
            if results := patiently(partial(_client.fetch, handle)):
                return results
            pause(tries)
        raise JobError(
            f"Job {handle.job_id()} is done, but IBM gives no result for it. Run again to ask once "
            f"more at no cost, or delete {ticket.entry.path} to pay for it again."
        )

    def _settle(self, ticket: Ticket, patience: int = 0) -> float | None:
        """The bill of a job that has ended. One that comes later is collected by the budget."""
        for tries in range(1 + patience):
            pause(tries)
            if (seconds := ticket.bill()) is not None:
                self._budget.settle(ticket.tag, seconds)
                return seconds
        return None

    def _bill_for(self, ticket: Ticket, spent: Cost) -> Bill:
        """Asks IBM for the bill of the ticket's present job, and notes it when it first comes."""
        handle, billed = ticket.handle, None

        def bill() -> float | None:
            nonlocal billed
            if billed is None and (billed := _client.billed(handle)) is not None:
                spent.add(Cost(billed=billed))
                ticket.entry.update(billed=billed)
                if handle.done():
                    self._budget.learn(self._backend.name, replace(ticket.job.cost, billed=billed))
            return billed

        return bill


def _is_about_session(refusal: Exception, mode: Mode) -> bool:
    """Whether a job was refused for its session's sake, and so may be taken outside it."""
    is_closed = "session" in explained(refusal).lower() or mode.details().get("state") == "closed"
    return is_closed or (http_status(refusal) == 403 and not mode.n_jobs)
