"""The options of IBM devices, and their checks."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from qdiff._limits import check_choice, check_count, check_number
from qdiff.devices.ibm._budget import Ledger

if TYPE_CHECKING:
    from qiskit_ibm_runtime import Session

DEFAULT_JOB_DIR = "qdiff-jobs"
# IBM takes eight tags, and one is the journal's.
_MOST_TAGS, _LONGEST_TAG = 7, 86


class Grouping:
    """The ``kind`` of session that qdiff is to open, if any, or else the user's own ``session``."""

    def __init__(self, kind: str | None = None, session: "Session | None" = None) -> None:
        self.kind, self.session = kind, session
        self.on_close: list[Callable[[], None]] = []

    def close(self) -> None:
        """Close what was opened for it. A user's own stays open."""
        while self.on_close:
            self.on_close.pop()()

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self

    def __reduce__(self) -> tuple[object, ...]:
        # A Session holds the account's token.
        return type(self), (self.kind,)


@dataclass(frozen=True)
class Options:
    """The arguments of `ibm_options`, checked. ``session`` stands for ``batch`` too."""

    budget: Ledger | None = None
    account: str | None = None
    instance: str | None = None
    job_dir: Path | None = None
    layout: tuple[int, ...] | None = None
    optimization_level: int = 2
    fractional_gates: bool = False
    resilience_level: int | None = None
    tags: tuple[str, ...] = ()
    dynamical_decoupling: bool | str = False
    twirling: bool = False
    session: Grouping = field(default_factory=Grouping)
    runtime_options: Mapping[str, Any] | None = None
    retries: int = 2
    progress: bool = True

    def journal(self, is_real: bool) -> Path | None:
        """The folder that was named, or on a real processor the default one."""
        return self.job_dir or (Path(DEFAULT_JOB_DIR).absolute() if is_real else None)

    def identity(self, backend: str) -> tuple[object, ...]:
        """What changes a job's results, for its name in the journal. New options only append."""
        runtime = dict(self.runtime_options or {})
        for incidental in "environment", "max_execution_time":
            runtime.pop(incidental, None)
        newer = {
            "fractional_gates": self.fractional_gates or None,
            "resilience_level": self.resilience_level,
            "runtime_options": sorted(runtime.items()) or None,
        }
        first = backend, self.optimization_level, self.dynamical_decoupling, self.twirling
        return (*first, *(item for item in newer.items() if item[1] is not None))


def check_options(given: Mapping[str, object]) -> dict[str, Any]:
    """The options that are not None, as `Options` holds them."""
    names = [*(option.name for option in fields(Options)), "batch"]
    if unknown := sorted(given.keys() - set(names)):
        raise TypeError(f"qdiff.ibm has no options {unknown}. It has: {', '.join(names)}.")
    if given.get("session") and given.get("batch"):
        raise ValueError("Jobs go into a Session or into a Batch. Give only one of the two.")
    checked = {name: _checked(name, value) for name, value in given.items() if value is not None}
    if (batch := checked.pop("batch", None)) and not given.get("session"):
        checked["session"] = batch
    return checked


def check_tags(tags: Iterable[object]) -> tuple[str, ...]:
    """The tags as text, if IBM would take them."""
    texts = tuple(map(str, tags))
    if len(texts) > _MOST_TAGS or not all(0 < len(text) <= _LONGEST_TAG for text in texts):
        raise ValueError(
            f"A job takes up to {_MOST_TAGS} tags of 1 to {_LONGEST_TAG} characters; got {texts}."
        )
    return texts


def _checked(name: str, value: Any) -> object:
    match name:
        case "budget":
            return Ledger(math.inf if value == math.inf else check_number(name, value))
        case "job_dir":
            return Path(value).expanduser().absolute()
        case "account" | "instance":
            return str(value)
        case "session" | "batch":
            if isinstance(value, bool):
                return Grouping(name.title() if value else None)
            if not hasattr(value, "session_id"):
                raise TypeError(
                    f"{name} must be True, False or a Qiskit {name.title()}; got {value!r}."
                )
            return Grouping(session=value)
        case "layout":
            qubits = list(value) if hasattr(value, "__iter__") else [math.nan]
            if not all(isinstance(q, Integral) for q in qubits) or len(set(qubits)) < len(qubits):
                raise ValueError(f"layout must list distinct physical qubits; got {value!r}.")
            return tuple(map(int, qubits))
        case "tags":
            return check_tags([value] if isinstance(value, str | Integral) else value)
        case "runtime_options":
            if not isinstance(value, Mapping):
                raise TypeError(f"runtime_options must be a dictionary; got {value!r}.")
            return dict(value)
        case "optimization_level":
            return check_count(name, value, low=0, high=3)
        case "resilience_level":
            return check_count(name, value, low=0, high=2)
        case "retries":
            return check_count(name, value, low=0)
        case "dynamical_decoupling":
            check_choice(name, value, (False, True, "XX", "XpXm", "XY4"))
        case _:
            check_choice(name, value, (False, True))
    return value
