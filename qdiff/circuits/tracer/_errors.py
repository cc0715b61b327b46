"""The two ways for a trace to fail, and whose doing it is when code asks for a value."""

import inspect
from collections.abc import Sequence
from typing import Any

_HELPERS = (
    *("numpy", "scipy", "autoray", "autograd", "pennylane.math", "pennylane.numpy"),
    "qdiff.circuits.tracer",
)


class TracedValueError(TypeError):
    """A quantum function asked for the value of a traced argument, which a trace cannot keep."""


class UntraceableError(Exception):
    """The circuit is valid, but has to be recorded at each call."""


def is_asked_by_user() -> bool:
    """Whether the code that wants a value, past any array library, is not PennyLane's or ours."""
    frame = inspect.currentframe()
    while frame and _is_within(frame.f_globals, _HELPERS):
        frame = frame.f_back
    return frame is not None and not _is_within(frame.f_globals, ("pennylane", "qdiff"))


def _is_within(module: dict[str, Any], packages: Sequence[str]) -> bool:
    name = f"{module.get('__name__')}."
    return any(name.startswith(f"{package}.") for package in packages)
