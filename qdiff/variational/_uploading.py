"""From features to angles, and from angles to ⟨Z⟩ on one device, each with its gradient."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any

import autograd
import pennylane as qml
import torch

from qdiff._arrays import Array, like, namespace, on_device, to_numpy
from qdiff._graphs import Edges
from qdiff.devices import RowDevice
from qdiff.devices.jit import RowMap, map_rows
from qdiff.variational._circuits import Circuits, Pullback
from qdiff.variational._template import make_circuit

Angles = Annotated[Array, "rows layers wires 2"]
Features = Annotated[Array, "rows features"]

_MOST_AMPLITUDES = 2**22


def upload(x: Features, weight: Array, bias: Array, phase: Array) -> Angles:
    """The circuit's angles, (w·x + b, c) for each row, layer and wire."""
    xp = namespace(x)
    turns = (x @ weight.reshape(-1, x.shape[1]).T).reshape(len(x), *bias.shape) + bias
    return xp.stack([turns, xp.broadcast_to(phase, turns.shape)], -1)


def upload_backward(x: Features, cotangent: Angles) -> tuple[Array, Array, Array]:
    """The gradients in the weight, the bias and the phase, from that in the angles."""
    totals = cotangent.sum(0)
    by_feature = cotangent.reshape(len(x), -1).T @ x
    return by_feature[::2].reshape(*totals.shape[:2], -1), totals[..., 0], totals[..., 1]


class ReuploadingCircuits(Circuits):
    """The built-in circuit, whose one argument is its angles."""

    def __init__(self, n_layers: int, edges: Edges | None, *place: Any) -> None:
        super().__init__(*place)
        self._shape, self._edges = (n_layers, len(self._wires)), edges
        self._functions: dict[tuple[int | None, str | None], RowMap | None] = {}

    def on_arrays(self, shots: int | None, method: str | None) -> RowMap | None:
        """The QNode on plain arrays, or None if it is to be called on tensors."""
        if (shots, method) not in self._functions:
            qnode = self.qnode(shots, method)
            if isinstance(self._device, RowDevice) or method in (None, "backprop"):
                self._functions[shots, method] = map_rows(qnode, (*self._shape, 2))
            else:
                self._functions[shots, method] = partial(_through_autograd, qnode)
        return self._functions[shots, method]

    def measure(self, angles: torch.Tensor, shots: int | None, method: str | None) -> torch.Tensor:
        """Call the QNode on a tensor of angles, and return ⟨Z⟩ with shape (rows, n_qubits)."""
        if not len(angles):
            return angles[:, 0, :, 0]
        # PennyLane's simulators hold a state for each row that they are given at once.
        at_once = _MOST_AMPLITUDES // self._state_size if self._state_size else len(angles)
        qnode = self.qnode(shots, method)
        tables = (_expectations(qnode, block) for block in angles.split(max(1, at_once)))
        return torch.cat(
            [torch.as_tensor(table, dtype=torch.float64, device=angles.device) for table in tables]
        )

    def run(
        self, arguments: Sequence[Array], shots: int | None, method: str | None
    ) -> tuple[Array, Pullback]:
        (angles,) = arguments
        if function := self.on_arrays(shots, method):
            return function(angles)
        tensor = torch.as_tensor(angles).requires_grad_(method is not None)
        with torch.enable_grad():
            values = self.measure(tensor, shots, method)

        def pullback(cotangent: Array) -> list[Array]:
            seed = torch.as_tensor(cotangent)
            (gradient,) = torch.autograd.grad(values, tensor, seed, retain_graph=True)
            return [on_device(gradient, self.torch_device)]

        return on_device(values, self.torch_device), pullback

    def _function(self) -> Callable[..., object]:
        return make_circuit(self._wires, self._edges)


def _expectations(qnode: qml.QNode, angles: Angles) -> Array:
    values = qnode(angles)
    # PennyLane drops the axis of a single measurement or, on some devices, of a single row.
    stacked = qml.math.stack(values, axis=-1) if isinstance(values, tuple | list) else values
    return stacked.reshape(len(angles), -1)


def _through_autograd(qnode: qml.QNode, angles: Angles) -> tuple[Array, Callable[[Array], list]]:
    """PennyLane's bridge to torch would round Lightning's results to single precision."""
    trainable = qml.numpy.array(to_numpy(angles))
    pullback, values = autograd.make_vjp(partial(_expectations, qnode))(trainable)
    return like(values, angles), lambda cotangent: [like(pullback(to_numpy(cotangent)), angles)]
