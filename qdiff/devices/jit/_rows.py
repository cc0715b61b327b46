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
    """Trace ``qnode(row, *shared)`` for one row, and return a function that runs it on many.

    Parameters
    ----------
    qnode : QNode
        It must measure expectations or probabilities, and have no transforms.
    row, *shared : tuple of int
        The shape of one row, and of each argument that all rows share, such as weights.
    trains_rows : bool, default=True
        Whether to differentiate with respect to the rows. If not, gates that depend only on the
        row cost no parameter shifts.
    examples : sequence of ndarray, optional
        Values of the arguments, for gates that check their input, as a state preparation checks
        its norm. A later call for which a check has another outcome raises `FailedGuardError`.

    Returns
    -------
    callable or None
        From ``(rows, *shared)`` to a table of each row's results, and that table's vector-Jacobian
        product. None if the QNode cannot be traced.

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
