"""Stand-ins for arrays, which record the arithmetic that leads from arguments to angles.

Each element of a `TracedArray` is a numbered *register*. Indexing, reshaping and stacking only
rearrange those numbers, and leave no record. Arithmetic fills new registers. A `Formula` then joins
like steps, so that a thousand gates that each compute their own angle cost a few array operations.
"""

from qdiff.circuits.tracer._array import TracedArray, Tracing, holds_traced, numbers_of
from qdiff.circuits.tracer._dispatch import keeping_stand_ins_whole
from qdiff.circuits.tracer._errors import TracedValueError, UntraceableError
from qdiff.circuits.tracer._formula import Formula, Gather
from qdiff.circuits.tracer._graph import Graph

__all__ = [
    "Formula",
    "Gather",
    "Graph",
    "TracedArray",
    "TracedValueError",
    "Tracing",
    "UntraceableError",
    "holds_traced",
    "keeping_stand_ins_whole",
    "numbers_of",
]
