"""Sending jobs, and seeing each through to its samples whatever happens on the way."""

import logging
import math
import time
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from qiskit.primitives import BasePrimitiveJob, PrimitiveResult
from qiskit.providers import BackendV2
from qiskit_ibm_runtime import IBMBackend, SamplerV2, Session
from qiskit_ibm_runtime.exceptions import (
    IBMError,
    RuntimeInvalidStateError,
    RuntimeJobFailureError,
    RuntimeJobMaxTimeoutError,
    RuntimeJobNotFound,
    RuntimeJobTimeoutError,
)
from tqdm.auto import tqdm

from qdiff._seeding import draw_seed
from qdiff.devices.ibm._cost import DEFAULT_BUDGET, Budget, Cost
from qdiff.devices.ibm._fakes import FakeSampler
from qdiff.devices.ibm._jobs import Job
from qdiff.devices.ibm._journal import Entry, JobError, Samples, Unrecorded
from qdiff.devices.ibm._native import has_recorded_noise
from qdiff.devices.ibm._options import Options, check_may_spend

POLL_SECONDS = 5.0
_MOST_OUTAGES = 12

logger = logging.getLogger("qdiff.ibm")
# What real processors fall back on. Models make devices as they go, so it spans the process.
_default_budget = Budget(DEFAULT_BUDGET)


@dataclass
class _Ticket:
    """A job on its way."""

    job: Job
    entry: Entry
    seed: int
    samples: Samples | None = None
    handle: BasePrimitiveJob = None


class Dispatcher:
    """Runs jobs on ``backend`` under a device's ``options``, and counts them in ``spent``."""

    def __init__(self, backend: BackendV2, options: Options, spent: Cost) -> None:
        self._backend, self._options, self._spent = backend, options, spent
        self._is_real = isinstance(backend, IBMBackend)
        self._budget = options.budget or (_default_budget if self._is_real else Budget(math.inf))
        self._journal = options.journal(self._is_real)

    def run(
        self, jobs: Sequence[Job], name: str, had: set[Path], rng: np.random.Generator
    ) -> list[Samples]:
        """Each job's samples. ``name`` is the backend as asked for, and ``had`` is the device's."""
        options = self._options
        settings = name, options.optimization_level, options.dynamical_decoupling, options.twirling
        with ExitStack() as stack:
            entries: list[Entry] = [Unrecorded()] * len(jobs)
            if self._journal:
                digests = [job.digest(settings) for job in jobs]
                entries = stack.enter_context(self._journal.entries(digests, had))
                for entry in sorted(entries, key=lambda entry: entry.name):
                    stack.enter_context(entry.locked())
            # Jobs in the journal draw their seeds too, so a resumed run ends as an unbroken one.
            tickets = [
                _Ticket(job, entry, draw_seed(rng), entry.load())
                for job, entry in zip(jobs, entries, strict=True)
            ]
            waiting = [ticket for ticket in tickets if ticket.samples is None]
            if kept := len(tickets) - len(waiting):
                logger.info("Reusing the results of %d jobs in %s.", kept, entries[0].path.parent)
            unsent, cost = [ticket for ticket in waiting if not self._recover(ticket)], Cost()
            for ticket in unsent:
                cost.add(ticket.job.cost)
            if unsent:
                self._budget.check(cost)
            # All are sent before any is awaited, so that they queue side by side.
            for ticket in unsent:
                self._send(ticket)
            is_hidden = not (waiting and self._is_real and options.progress)
            with tqdm(waiting, name, unit="job", leave=False, disable=is_hidden) as bar:
                for ticket in bar:
                    self._finish(ticket, bar)
        return [ticket.samples or [] for ticket in tickets]

    def _recover(self, ticket: _Ticket) -> bool:
        """Find the job that an earlier attempt sent: by its id, or if that was lost by its tag."""
        if not self._is_real or not (record := ticket.entry.read()).get("tag"):
            return False
        service = self._backend.service
        try:
            if record["job_id"]:
                ticket.handle = service.job(record["job_id"])
            elif found := service.jobs(job_tags=[record["tag"]]):
                ticket.handle = found[0]
                ticket.entry.update(job_id=ticket.handle.job_id())
        except RuntimeJobNotFound as error:
            raise JobError(
                f"Your IBM account has no job {record['job_id']}. Use the account that sent it, or "
                f"delete {ticket.entry.path} to pay for it again."
            ) from error
        except (IBMError, OSError) as error:
            raise _unreachable(ticket.entry, error) from error
        return ticket.handle is not None

    def _send(self, ticket: _Ticket) -> None:
        """The one place where anything is submitted."""
        if self._is_real:
            check_may_spend()
        cost, sessions = ticket.job.cost, self._options.session
        seconds_left = self._budget.seconds - self._budget.spent
        tag = ticket.entry.begin(self._backend.name)
        self._budget.spend(cost)
        mode = sessions.mode(self._backend, seconds_left) if self._is_real else self._backend
        pubs = [(c.native, c.bindings(angles), shots) for c, angles, shots, _ in ticket.job.pubs]
        try:
            ticket.handle = self._sampler(mode, tag, ticket.seed).run(pubs)
            ticket.entry.update(job_id=ticket.handle.job_id())
        except IBMError as error:
            # The connection may have dropped after IBM took the job.
            if not self._recover(ticket):
                self._budget.refund(cost)
                if mode is self._backend:
                    raise JobError(f"IBM did not accept the job: {error.message}") from error
                sessions.give_up(error)
                return self._send(ticket)
        self._spent.add(cost)

    def _sampler(self, mode: BackendV2 | Session, tag: str, seed: int) -> SamplerV2:
        options = self._options
        if has_recorded_noise(mode):
            return FakeSampler(mode, seed)
        sampler = SamplerV2(mode=mode)
        if not self._is_real:
            # A seed of 0 would be ignored, and a fixed one would repeat each job's noise.
            sampler.options.simulator.seed_simulator = 1 + seed
            return sampler
        sampler.options.environment.job_tags = [*options.tags, tag]
        sampler.options.dynamical_decoupling.enable = bool(options.dynamical_decoupling)
        if isinstance(options.dynamical_decoupling, str):
            sampler.options.dynamical_decoupling.sequence_type = options.dynamical_decoupling
        sampler.options.twirling.enable_gates = options.twirling
        sampler.options.twirling.enable_measure = options.twirling
        return sampler

    def _finish(self, ticket: _Ticket, bar: tqdm) -> None:
        for retries_left in range(self._options.retries, -1, -1):
            job_id = ticket.handle.job_id()
            try:
                result = self._wait(ticket, bar)
            except (RuntimeJobFailureError, RuntimeInvalidStateError) as error:
                ticket.entry.failed(job_id)
                if not retries_left:
                    raise JobError(
                        f"Job {job_id} failed, and no retries are left: {error.message} Run again "
                        "to send it anew; the results of other jobs are kept."
                    ) from error
                warnings.warn(f"Job {job_id} is sent again: {error.message}", stacklevel=2)
                self._send(ticket)
            except RuntimeJobMaxTimeoutError as error:
                ticket.entry.failed(job_id)
                raise JobError(
                    f"Job {job_id} ran out of processor time, and would again: {error.message} "
                    "Use fewer shots or rows, or check your plan's remaining time."
                ) from error
            else:
                ticket.samples = [pub.join_data().array for pub in result]
                return ticket.entry.save(ticket.samples)

    def _wait(self, ticket: _Ticket, bar: tqdm) -> PrimitiveResult:
        handle, outages = ticket.handle, 0
        if not self._is_real:
            return handle.result()
        while True:
            try:
                bar.set_postfix_str(f"{handle.job_id()} {str(handle.status()).lower()}")
                return handle.result(timeout=POLL_SECONDS)
            except RuntimeJobTimeoutError:
                outages = 0  # Only this client stopped waiting: the job lives on.
            except (RuntimeInvalidStateError, RuntimeJobMaxTimeoutError):
                raise
            except (IBMError, OSError) as error:
                if (outages := outages + 1) > _MOST_OUTAGES:
                    raise _unreachable(ticket.entry, error) from error
                time.sleep(POLL_SECONDS * outages)


def _unreachable(entry: Entry, error: Exception) -> JobError:
    return JobError(
        f"IBM cannot be reached ({error}). The jobs sent so far are noted in "
        f"{entry.path.parent}: run again to fetch them at no cost."
    )
