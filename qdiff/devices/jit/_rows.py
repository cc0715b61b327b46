"""How the models run their QNode: traced for one row, and then mapped over any number."""

from collections.abc import Callable, Sequence

import numpy as np
import pennylane as qml

from qdiff._arrays import Array, Floats, Shape
from qdiff.circuits.tracer import UntraceableError
from qdiff.devices.jit._trace import Trace

RowMap = Callable[..., tuple[Array, Callable[[Array], Sequence[Array]]]]
"""From ``(rows, *shared)`` to a table with each row's results side by side, and its pullback to
each argument. A shared array may have an axis for the rows too. Arrays are NumPy's, or on a GPU.
"""


def map_rows(
    qnode: qml.QNode,
    row: Shape,
    *shared: Shape,
    trains_rows: bool = True,
    examples: Sequence[Floats] | None = None,
) -> RowMap | None:
    """``qnode(row, *shared)`` for arguments of these shapes, or None if it cannot be traced.

    The QNode measures expectations or probabilities, and has no transforms. Without `trains_rows`,
    gates that only the row turns have no gradient, and cost no shifts. With `examples`
    of the arguments, its gates may check values, and a call at which a check turns out otherwise
    raises `FailedGuardError`.

    Examples
    --------
    >>> @qml.qnode(qml.device("qdiff.batch"))
    ... def circuit(x, weight):
    ...     qml.RY(x[0] * weight, wires=0)
    ...     return qml.expval(qml.Z(0))
    >>> table, pullback = map_rows(circuit, (1,), ())(np.array([[0.0], [1.0]]), np.pi)
    >>> table
    array([[ 1.], [-1.]])
    """
    has_gradient = qnode.diff_method is not None
    trainable = [has_gradient and trains_rows] + [has_gradient] * len(shared)
    arguments = [np.zeros(shape) for shape in (row, *shared)]
    try:
        trace = Trace(qnode, arguments, {}, trainable, examples)
    except UntraceableError:
        return None
    is_mapped = trace.lean and not trace.lean.is_batched and not qnode.compile_pipeline
    return trace.lean.map_rows if trace.lean and is_mapped else None
