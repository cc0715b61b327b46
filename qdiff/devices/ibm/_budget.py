"""Budgets of processor seconds, which no bill can pass.

A job or a Session is charged the most that IBM would let it cost, and is told that limit. Once IBM
reports its bill, that takes the place of the charge.
"""

import json
import math
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

from filelock import FileLock

from qdiff.devices.ibm._cost import Cost, total
from qdiff.storage import atomic_write

# A tenth of what IBM's free plan gives in 28 days.
DEFAULT_BUDGET = 60.0

Bill = Callable[[], float | None]
"""Asks IBM what something has cost. None while that may still grow."""


class BudgetError(ValueError):
    """Raised, before anything is sent, for jobs that would overspend the budget."""


class Charge(NamedTuple):
    seconds: float
    session: str | None = None  # the Session whose wall-clock time includes this job's


class Ledger:
    """One budget and its charges. The copies of a device all draw on the same one."""

    _lock = threading.RLock()

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.charges: dict[str, Charge] = {}
        self.bills: dict[str, Bill] = {}
        self.first_readings: dict[str, float] = {}
        self.finished: dict[str, Cost] = defaultdict(Cost)  # by processor

    @property
    def spent(self) -> float:
        jobs_in: dict[str | None, float] = defaultdict(float)
        with self.locked():
            for charge in self.charges.values():
                jobs_in[charge.session] += charge.seconds
            spent = jobs_in.pop(None, 0.0)
            for session, seconds in jobs_in.items():
                spent += max(0.0, seconds - self.charges.get(str(session), Charge(0)).seconds)
        return spent

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep out all others, with ``charges`` up to date."""
        with self._lock:
            yield

    def charge(self, key: str, charge: Charge) -> None:
        with self.locked():
            self.charges[key] = charge

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self

    def __reduce__(self) -> tuple[object, ...]:
        # An open bill holds a connection, and the account's token.
        return Ledger, (self.seconds,), {"charges": self.charges}


class SharedLedger(Ledger):
    """A budget in a file, which other processes draw on too for as long as the file is there."""

    def __init__(self, folder: Path, seconds: float | None = None) -> None:
        super().__init__(math.inf if seconds is None else seconds)
        self._path, self._file_lock = folder / "ledger.json", FileLock(folder / "ledger.lock")
        if seconds is not None:
            self._write()

    @contextmanager
    def locked(self) -> Iterator[None]:
        with self._lock, ExitStack() as stack:
            if self._path.exists():
                stack.enter_context(self._file_lock)
                self.seconds, charges = json.loads(self._path.read_bytes())
                self.charges = {key: Charge(*charge) for key, charge in charges.items()}
            yield

    def charge(self, key: str, charge: Charge) -> None:
        with self.locked():
            super().charge(key, charge)
            if self._path.exists():
                self._write()

    def _write(self) -> None:
        with atomic_write(self._path) as file:
            file.write(json.dumps([self.seconds, self.charges]).encode())


ledger_in = cache(SharedLedger)
if hasattr(os, "register_at_fork"):  # a lock on a file does not carry over into a fork
    os.register_at_fork(after_in_child=ledger_in.cache_clear)


class Budget:
    """All the ledgers that a job draws on, the outermost first. The tightest one decides."""

    def __init__(self, ledgers: Sequence[Ledger]) -> None:
        self.ledgers = ledgers

    @property
    def left(self) -> float:
        with self.locked():
            return min((each.seconds - each.spent for each in self.ledgers), default=math.inf)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Let nobody spend between a check and the charges that follow from it."""
        with ExitStack() as stack:
            for ledger in self.ledgers:
                stack.enter_context(ledger.locked())
            yield

    def check(self, costs: Sequence[Cost], seconds: float) -> None:
        """Refuse jobs that need more ``seconds`` than are left."""
        with self.locked():
            if seconds <= self.left:
                return
            tightest = min(self.ledgers, key=lambda each: each.seconds - each.spent)
            raise BudgetError(
                f"Not sent: {total(costs)}. That needs {seconds:,.4g} s, and would overspend the "
                f"budget of {tightest.seconds:,g} s, of which {tightest.spent:,.1f} s are spent or "
                "held for open jobs and Sessions. Estimate the whole run with qdiff.dry_run(), and "
                "allow it with qdiff.ibm_options(budget=...); on the command line, with "
                "ibm.dry_run=true and ibm.budget=SECONDS."
            )

    def spend(self, costs: Sequence[Cost]) -> None:
        """Charge simulated jobs their estimate, or refuse them."""
        seconds = total(costs).seconds
        with self.locked():
            self.check(costs, seconds)
            for ledger in self.ledgers:
                so_far = ledger.charges.get("simulated", Charge(0)).seconds
                ledger.charge("simulated", Charge(so_far + seconds))

    def need(self, processor: str, cost: Cost) -> int:
        """The whole seconds to allow a job: its estimate, raised if earlier ones fell short."""
        past = self.ledgers[-1].finished[processor]
        # IBM rounds each bill up to a second, which says nothing about larger jobs.
        shortfall = ((past.billed or 0) - past.jobs) / past.seconds if past.jobs else 1
        return math.ceil(cost.seconds * max(1, shortfall))

    def learn(self, processor: str, cost: Cost) -> None:
        """Note the estimate and the bill of a job that ran."""
        for ledger in self.ledgers:
            ledger.finished[processor].add(cost)

    def hold(self, key: str, seconds: float, session: str | None = None) -> None:
        """Charge the most that a job or a Session can cost."""
        for ledger in self.ledgers:
            ledger.charge(key, Charge(seconds, session))

    def expect(self, key: str, bill: Bill) -> None:
        """Have `collect` ask ``bill`` what to charge in place of what is held."""
        for ledger in self.ledgers:
            ledger.bills[key] = bill

    def settle(self, key: str, seconds: float) -> None:
        """Charge ``seconds`` in place of what is held, on the ledgers that hold anything."""
        with self.locked():
            for ledger in self.ledgers:
                ledger.bills.pop(key, None)
                if key in ledger.charges:
                    ledger.charge(key, ledger.charges[key]._replace(seconds=seconds))

    def collect(self) -> bool:
        """Settle what IBM has billed by now, and say whether any bill is still open."""
        bills = {key: bill for ledger in self.ledgers for key, bill in ledger.bills.copy().items()}
        for key, bill in bills.items():
            if (seconds := bill()) is not None:
                self.settle(key, seconds)
        return any(ledger.bills for ledger in self.ledgers)

    def meter(self, session: str, reading: float) -> None:
        """Charge the time that a user's Session has run since each ledger first saw it."""
        for ledger in self.ledgers:
            first = ledger.first_readings.setdefault(session, reading)
            ledger.charge(session, Charge(reading - first))
