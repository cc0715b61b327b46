"""How the models run their QNode: traced for one row, and then mapped over any number."""

from collections.abc import Callable, Sequence

import numpy as np
import pennylane as qml

from qdiff._arrays import Array, Shape
from qdiff.circuits.tracer import UntraceableError
from qdiff.devices.jit._trace import Trace

RowMap = Callable[..., tuple[Array, Callable[[Array], Sequence[Array]]]]
"""From ``(rows, *shared)`` to a table with each row's results side by side, and its pullback to
each argument. Arrays are NumPy's, or on a GPU."""


def map_rows(
    qnode: qml.QNode, row: Shape, *shared: Shape, trains_rows: bool = True
) -> RowMap | None:
    """``qnode(row, *shared)`` for arguments of these shapes, or None if it cannot be traced.

    The QNode measures expectations or probabilities, and has no transforms. Without `trains_rows`,
    gates that only the row turns have no gradient, and cost no shifts.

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
    try:
        trace = Trace(qnode, [np.zeros(shape) for shape in (row, *shared)], {}, trainable)
    except UntraceableError:
        return None
    is_mapped = trace.lean and trace.lean.maps_rows and not qnode.compile_pipeline
    return trace.lean.map_rows if trace.lean and is_mapped else None
