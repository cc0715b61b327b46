"""From features to angles, and from angles to ⟨Z⟩ on one device, each with its gradient."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import autograd
import numpy as np
import pennylane as qml
import torch

from qdiff._arrays import Array, like, namespace, on_device, to_numpy
from qdiff._graphs import Edges
from qdiff._limits import check_choice
from qdiff.devices import Backend, RowDevice, make_device, make_qnode
from qdiff.devices.jit import RowMap, map_rows
from qdiff.variational._template import make_circuit

DIFF_METHODS = ("parameter-shift", "adjoint", "backprop")
_HIGHEST_ORDER = 3  # the gradient of a loss on second derivatives, as in a diffusion equation

Angles = Annotated[Array, "rows layers wires 2"]
Features = Annotated[Array, "rows features"]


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


class Circuits:
    """One device, and the model's QNode on it for each number of shots and gradient method."""

    def __init__(
        self,
        backend: Backend,
        torch_device: torch.device,
        shape: tuple[int, int],
        rng: np.random.Generator,
        edges: Edges | None = None,
        placement: dict[str, object] | None = None,
    ) -> None:
        self._edges = edges
        self.backend, self.torch_device, self._shape = backend, torch_device, shape
        n_qubits = shape[1]
        self._device = device = make_device(
            backend, n_qubits, random_state=rng, torch_device=str(torch_device), placement=placement
        )
        self._wires = list(device.wires or range(n_qubits))[:n_qubits]
        if len(self._wires) < n_qubits:
            raise ValueError(
                f"The model has {n_qubits} qubits, and {device.name} has only "
                f"{len(self._wires)} wires. Give it more, or lower n_qubits."
            )
        self._qnodes: dict[tuple[int | None, str | None], qml.QNode] = {}
        self._functions: dict[tuple[int | None, str | None], RowMap | None] = {}

    def qnode(self, shots: int | None, method: str | None) -> qml.QNode:
        """The QNode. Without a ``method`` it has no gradient, and any device can run it."""
        if (shots, method) not in self._qnodes:
            if method is not None:
                check_choice("diff_method", method, DIFF_METHODS)
            if shots is not None and method not in (None, "parameter-shift"):
                raise ValueError(
                    f"diff_method={method!r} needs the exact state, so it cannot have shots. "
                    'Use diff_method="parameter-shift", or shots=None.'
                )
            qnode = make_qnode(
                make_circuit(self._wires, self._edges),
                self._device,
                shots=shots,
                diff_method=method,
            )
            if method and isinstance(self._device, RowDevice):  # where unused orders cost nothing
                qnode = qnode.update(max_diff=_HIGHEST_ORDER, cache=False)
            self._qnodes[shots, method] = qnode
        return self._qnodes[shots, method]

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
        values = _expectations(self.qnode(shots, method), angles)
        return torch.as_tensor(values, dtype=torch.float64, device=angles.device)

    def run(
        self, angles: Angles, shots: int | None, method: str | None
    ) -> tuple[Array, Callable[[Array], Array]]:
        """⟨Z⟩ for a plain array of angles, and the pullback of its gradient to those."""
        if function := self.on_arrays(shots, method):
            table, backward = function(angles)
            return table, lambda cotangent: backward(cotangent)[0]
        tensor = torch.as_tensor(angles).requires_grad_(method is not None)
        with torch.enable_grad():
            values = self.measure(tensor, shots, method)

        def pullback(cotangent: Array) -> Array:
            (gradient,) = torch.autograd.grad(values, tensor, torch.as_tensor(cotangent))
            return on_device(gradient, self.torch_device)

        return on_device(values, self.torch_device), pullback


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
