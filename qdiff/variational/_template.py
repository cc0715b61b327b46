"""The data re-uploading circuit, as one operation with one array of angles."""

from collections.abc import Callable, Hashable, Sequence
from itertools import pairwise

import pennylane as qml
from pennylane.measurements import ExpectationMP
from pennylane.wires import Wires

from qdiff._arrays import Array
from qdiff._graphs import Edges
from qdiff.devices import AngleTemplate


class Reuploading(AngleTemplate):
    """H on every wire, then layers of RY, H and RZ, with CZ gates between layers.

    Parameters
    ----------
    angles : array of shape ([rows,] layers, wires, 2)
        The angles of RY and of RZ, in that order along the last axis.
    wires : sequence
    edges : sequence of pairs, optional
        The CZ gates in their order, as positions among ``wires``. By default, a ring.

    Examples
    --------
    >>> import numpy as np
    >>> [gate.name for gate in Reuploading(np.zeros((1, 1, 2)), wires=[0]).decomposition()]
    ['Hadamard', 'RY', 'Hadamard', 'RZ']
    """

    ndim_params = (3,)

    def __init__(
        self, angles: Array, wires: Sequence[Hashable], edges: Edges | None = None
    ) -> None:
        shape = qml.math.shape(angles)
        if len(shape) not in (3, 4) or tuple(shape[-2:]) != (len(wires), 2):
            raise ValueError(
                f"angles must have shape ([rows,] layers, {len(wires)}, 2); got {tuple(shape)}."
            )
        self._hyperparameters = {"edges": edges}
        super().__init__(angles, wires=wires)

    @staticmethod
    def compute_decomposition(
        angles: Array, wires: Wires, edges: Edges | None = None
    ) -> list[qml.operation.Operator]:
        """The circuit, gate by gate."""
        if edges is None:
            # Closing the ring on two wires would undo its only CZ.
            closing = [(len(wires) - 1, 0)] if len(wires) > 2 else []
            edges = (*closing, *pairwise(range(len(wires))))
        gates = [qml.Hadamard(wire) for wire in wires]
        for layer in range(qml.math.shape(angles)[-3]):
            if layer:
                gates += [qml.CZ([wires[a], wires[b]]) for a, b in edges]
            for k, wire in enumerate(wires):
                gates.append(qml.RY(angles[..., layer, k, 0], wire))
                gates.append(qml.Hadamard(wire))
                gates.append(qml.RZ(angles[..., layer, k, 1], wire))
        return gates


def make_circuit(
    wires: Sequence[Hashable], edges: Edges | None = None
) -> Callable[[Array], tuple[ExpectationMP, ...]]:
    """The quantum function of every variational model: angles in, ⟨Z⟩ of each wire out."""
    labels = Wires(wires)
    with qml.queuing.AnnotatedQueue():  # keeps them off any tape that is being recorded
        measurements = tuple(qml.expval(qml.Z(wire)) for wire in wires)

    def circuit(angles: Array) -> tuple[ExpectationMP, ...]:
        Reuploading(angles, labels, edges)
        # Making the measurements anew would take longer than simulating a small circuit.
        for measurement in measurements:
            qml.QueuingManager.append(measurement)
        return measurements

    return circuit
