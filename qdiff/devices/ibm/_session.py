"""Sessions and Batches: opened on request, held to the budget, and given up without harm.

IBM bills a Batch by its jobs, and a Session for as long as it is open.
"""

import math
import threading
import warnings
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from qiskit_ibm_runtime import Batch, IBMBackend, Session

from qdiff._qiskit import explained, instance_of
from qdiff.devices.ibm import _client
from qdiff.devices.ibm._budget import Budget
from qdiff.devices.ibm._client import FAULTS, patiently
from qdiff.devices.ibm._cost import Cost
from qdiff.devices.ibm._options import Grouping


@dataclass(eq=False)
class Mode:
    """Where jobs go: singly to ``backend``, or into a ``session``, which may be a Batch."""

    backend: IBMBackend
    session: Session | None = None
    budget: Budget | None = None  # of a Session that qdiff opened, which holds all its time
    max_time: float = math.inf
    longest_job: float = math.inf
    n_jobs: int = 0

    @property
    def timed_id(self) -> str | None:
        """The id of a Session that is billed by the clock."""
        is_timed = self.session is not None and not isinstance(self.session, Batch)
        return self.session.session_id if self.session and is_timed else None

    def details(self) -> dict:
        return (self.session and patiently(self.session.details)) or {}

    def has_expired(self) -> bool:
        """Whether the session was closed at the end of its time."""
        details = self.details()
        elapsed, max_time = details.get("usage_time") or 0, details.get("max_time") or math.inf
        return details.get("state") == "closed" and elapsed >= max_time


_lock = threading.RLock()
_opened: dict[Mode, weakref.finalize] = {}
_ended: "weakref.WeakSet[Session]" = weakref.WeakSet()  # the users' own that took no more jobs


def mode_for(
    backend: IBMBackend,
    grouping: Grouping,
    budget: Budget,
    costs: Sequence[Cost],
    needs: Sequence[int],
    longest: int,
) -> Mode:
    """The mode for jobs that need so many seconds each, and are best allowed up to ``longest``."""
    users = grouping.session or _client.session_around()
    with _lock:
        for mode in list(_opened):
            if users is None and _serves(mode, backend, grouping, budget, needs):
                return mode
            # It holds all that is left of the budget, and would be billed while it idles.
            if mode.budget and set(mode.budget.ledgers) & set(budget.ledgers):
                close(mode)
        if users is not None:
            return _users_mode(backend, users, budget)
        if grouping.kind is None:
            return Mode(backend)
        try:
            mode = _open(backend, grouping.kind, budget, costs, needs, longest)
        except FAULTS as refusal:
            _give_up(grouping, refusal)
            return Mode(backend)
        if mode.session is not None:
            _opened[mode] = weakref.finalize(grouping, _close, mode.session)
            grouping.on_close.append(partial(close, mode))
        return mode


def lost(mode: Mode, grouping: Grouping, cause: Exception) -> None:
    """Stop using a session that takes no more jobs. One that has worked is opened again."""
    if mode in _opened:
        close(mode)
        if not mode.n_jobs:
            _give_up(grouping, cause)
    elif mode.session is not None and mode.session is grouping.session:
        if mode.session not in _ended:
            _warn(type(mode.session).__name__, cause)
        _ended.add(mode.session)


def close(mode: Mode) -> None:
    if closing := _opened.pop(mode, None):
        closing()


def _serves(
    mode: Mode, backend: IBMBackend, grouping: Grouping, budget: Budget, needs: Sequence[int]
) -> bool:
    is_alike = (
        _opened[mode].alive
        and type(mode.session).__name__ == grouping.kind
        and (mode.backend.name, instance_of(mode.backend)) == (backend.name, instance_of(backend))
        and mode.backend.target.keys() == backend.target.keys()
    )
    if not is_alike or mode.budget is None:
        return is_alike
    if mode.budget.ledgers != budget.ledgers or max(needs) > mode.longest_job:
        return False
    details = mode.details()
    last_start = (details.get("usage_time") or 0) + sum(needs[:-1])
    return details.get("state") != "closed" and last_start < mode.max_time


def _users_mode(backend: IBMBackend, session: Session, budget: Budget) -> Mode:
    if session.backend() != backend.name:
        raise ValueError(
            f"The {type(session).__name__} belongs to {session.backend()}, and the device is on "
            f"{backend.name}. Name {session.backend()!r} as the backend, or open one for "
            f"{backend.name}."
        )
    mode = Mode(_client.backend_of(session), session)
    if mode.timed_id:
        budget.meter(mode.timed_id, mode.details().get("usage_time") or 0)
    # Single jobs stay on the session's instance, which is the one that the user chose.
    return Mode(mode.backend) if session in _ended else mode


def _open(
    backend: IBMBackend,
    kind: str,
    budget: Budget,
    costs: Sequence[Cost],
    needs: Sequence[int],
    longest: int,
) -> Mode:
    if kind == "Batch":
        return Mode(backend, patiently(partial(Batch, backend), 3))
    await_bills(budget, sum(needs))
    with budget.locked():
        budget.check(costs, sum(needs))
        if math.isinf(left := budget.left):
            return Mode(backend, patiently(partial(Session, backend), 3), budget)
        # A job that is running when the Session's time ends runs on, so the longest is set aside.
        longest = max(*needs, min(longest, int(left - sum(needs)) // 2))
        max_time = int(left) - longest
        if max_time <= sum(needs[:-1]):
            return Mode(backend)
        session = patiently(partial(Session, backend, max_time), 3)
        budget.hold(session.session_id, max_time + longest)
    budget.expect(session.session_id, partial(_bill, session))
    return Mode(backend, session, budget, max_time, longest)


def await_bills(budget: Budget, seconds: float) -> None:
    """Give IBM a little time to report the bills that would leave ``seconds`` in the budget."""
    for _ in range(6):
        if not budget.collect() or budget.left >= seconds:
            return
        _client.pause()


def _bill(session: Session) -> float | None:
    with suppress(*FAULTS):
        if (details := session.details() or {}).get("state") == "closed":
            return float(details.get("usage_time") or 0)
    return None


def _close(session: Session) -> None:
    with suppress(*FAULTS):  # it still ends at its max_time, which the budget holds
        patiently(session.close, 3)


def _give_up(grouping: Grouping, refusal: Exception) -> None:
    _warn(str(grouping.kind), refusal)
    grouping.kind = None


def _warn(kind: str, refusal: Exception) -> None:
    text = f"IBM refused the {kind}, so jobs are sent singly: {explained(refusal)}"
    warnings.warn(text, stacklevel=2)
