"""A QNode that is recorded once, and then run without PennyLane's work on each call."""

from qdiff.circuits.tracer import TracedValueError
from qdiff.devices.jit._jitted import JittedQNode, UntracedWarning, jit
from qdiff.devices.jit._lean import FailedGuardError
from qdiff.devices.jit._rows import RowMap, map_rows

__all__ = [
    "FailedGuardError",
    "JittedQNode",
    "RowMap",
    "TracedValueError",
    "UntracedWarning",
    "jit",
    "map_rows",
]
