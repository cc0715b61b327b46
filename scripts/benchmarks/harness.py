"""What every suite shares: the row that it reports, and how a call is timed."""

import gc
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Timing:
    """One job done by qdiff and by its peers, in seconds.

    `peers` give the same result, and the lead is over the fastest of them. `references` are only
    shown: another way of ours, a peer that does other work, or an operation that bounds the job.
    """

    job: str
    interface: str
    ours: float
    peers: dict[str, float] = field(default_factory=dict)
    references: dict[str, float] = field(default_factory=dict)
    note: str = ""


@dataclass
class Figure:
    """A measured quantity that is no race: an accuracy, an error, peak memory."""

    name: str
    value: str


def timed(call: Callable[..., object], *arguments: object) -> tuple[object, float]:
    """The result of one call, and its time. As in `timeit`, the garbage collector waits."""
    gc.disable()  # with all peers imported, one full pass takes half a second
    try:
        start = time.perf_counter()
        return call(*arguments), time.perf_counter() - start
    finally:
        gc.enable()


def seconds(call: Callable[[], object], *, budget: float = 0.3, warm: bool = True) -> float:
    """The median time of `call`, repeated for about `budget` seconds and at least once."""
    if warm:
        call()
    times: list[float] = []
    while sum(times) < budget:
        times.append(timed(call)[1])
    return statistics.median(times)


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "1,000 rows"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
