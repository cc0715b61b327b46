"""A user's circuit on one device: traced once where that can be done, and else row by row."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any

import autograd
import numpy as np
import pennylane as qml

from qdiff._arrays import Array, like, to_numpy
from qdiff.devices import RowDevice
from qdiff.devices.jit import FailedGuardError, RowMap, TracedValueError, UntracedWarning, map_rows
from qdiff.variational._ansatz import Ansatz
from qdiff.variational._circuits import Circuits, Pullback


class AnsatzCircuits(Circuits):
    """The QNode's arguments are a row of features, and the weights."""

    def __init__(self, ansatz: Ansatz, labels: Sequence[Hashable], *place: Any) -> None:
        super().__init__(*place)
        self._ansatz, self._shape = ansatz, ansatz.shape
        has_labels = set(labels) <= set(self._device.wires or labels)
        self._wire_map = None if has_labels else dict(zip(labels, self._wires, strict=True))
        self._functions: dict[tuple[int | None, str | None, bool], RowMap | None] = {}

    def run(
        self,
        arguments: Sequence[Array],
        shots: int | None,
        method: str | None,
        trains_rows: bool = False,
    ) -> tuple[Array, Pullback]:
        """Without ``trains_rows``, gates that only the features turn are not shifted."""
        qnode, key = self.qnode(shots, method), (shots, method, trains_rows)
        if key not in self._functions:
            self._functions[key] = self._trace(qnode, arguments, trains_rows)
        if function := self._functions[key]:
            with suppress(FailedGuardError):
                return function(*arguments)
        return _row_by_row(qnode, arguments, self._is_shared(arguments[1]), trains_rows)

    def _is_shared(self, weights: Array) -> bool:
        return weights.ndim == len(self._shape)

    def _trace(
        self, qnode: qml.QNode, arguments: Sequence[Array], trains_rows: bool
    ) -> RowMap | None:
        if not isinstance(self._device, RowDevice):
            return None
        x, weights = arguments
        examples = [to_numpy(x[0]), to_numpy(weights if self._is_shared(weights) else weights[0])]
        shapes = (example.shape for example in examples)
        try:
            function = map_rows(qnode, *shapes, trains_rows=trains_rows, examples=examples)
        except TracedValueError as error:
            raise TracedValueError(
                "The ansatz's function runs once for all rows and weights, so it cannot branch on "
                "their values or turn one into a Python number. Choose between angles with "
                "np.where, and compute with NumPy or qml.math in place of `math` and float()."
            ) from error
        if function is None:
            warnings.warn(
                "The ansatz's function cannot be traced, so it is recorded anew for each row, "
                "which is far slower. qdiff.jit on its QNode tells the reason.",
                UntracedWarning,
                stacklevel=2,
            )
        return function

    def _function(self) -> Callable[..., object]:
        ansatz, wire_map = self._ansatz, self._wire_map

        def circuit(x: Array, weights: Array) -> object:
            return ansatz._call(x, weights)

        return qml.map_wires(circuit, wire_map) if wire_map else circuit


def _row_by_row(
    qnode: qml.QNode, arguments: Sequence[Array], is_shared: bool, trains_rows: bool
) -> tuple[Array, Pullback]:
    """A tape for each row, all in one job.

    Autograd differentiates them, since torch would let ``math.sin`` drop a gradient unseen.
    """
    x, weights = map(to_numpy, arguments)

    def table(trained: list[Array]) -> Array:
        rows = trained[1] if trains_rows else x
        own = [trained[0]] * len(x) if is_shared else trained[0]
        tapes = [qnode.construct((rows[k], own[k]), {}) for k in range(len(x))]
        results = qml.execute(tapes, qnode.device, qnode.diff_method, "auto")
        return qml.math.stack([side_by_side(result) for result in results])

    if qnode.diff_method is None:
        return like(table([weights, x]), arguments[0]), lambda cotangent: []
    trained = [qml.numpy.array(array) for array in [weights, x][: 1 + trains_rows]]
    backward, values = autograd.make_vjp(table)(trained)

    def pullback(cotangent: Array) -> list[Array]:
        by_weight, *by_row = backward(to_numpy(cotangent))
        gradients = by_row[0] if trains_rows else np.zeros_like(x), by_weight
        return [like(gradient, arguments[0]) for gradient in gradients]

    return like(values, arguments[0]), pullback


def side_by_side(result: Any) -> Array:
    """All numbers that a QNode returned for one row, in one vector."""
    parts = result if isinstance(result, tuple | list) else [result]
    return qml.math.concatenate([qml.math.reshape(part, (-1,)) for part in parts])
