"""A layer's circuit on one device: as a QNode, and as a function of plain arrays."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import pennylane as qml
import torch

from qdiff._arrays import Array
from qdiff._limits import check_choice, require_memory
from qdiff.devices import Backend, RowDevice, make_device, make_qnode, traits_of

DIFF_METHODS = ("parameter-shift", "adjoint", "backprop")
_HIGHEST_ORDER = 3  # the gradient of a loss on second derivatives, as in a diffusion equation

Pullback = Callable[[Array], Sequence[Array]]
"""From the gradient in a table of expectations to that in each argument."""


class Circuits(ABC):
    """One device, and the model's QNode on it for each number of shots and gradient method.

    The QNode's ``arguments`` have a first axis for the rows, unless all rows share them.
    """

    def __init__(
        self,
        backend: Backend,
        torch_device: torch.device,
        n_qubits: int,
        rng: np.random.Generator,
        placement: dict[str, object],
    ) -> None:
        self.backend, self.torch_device = backend, torch_device
        self._device = device = make_device(
            backend, n_qubits, random_state=rng, torch_device=str(torch_device), placement=placement
        )
        self._wires = list(device.wires or range(n_qubits))[:n_qubits]
        if len(self._wires) < n_qubits:
            raise ValueError(
                f"The model has {n_qubits} qubits, and {device.name} has only "
                f"{len(self._wires)} wires. Give it more, or lower n_qubits."
            )
        # qdiff's own devices simulate light cones, and guard their memory themselves.
        base = None if isinstance(device, RowDevice) else traits_of(device).state_base
        self._state_size = base**n_qubits if base else 0
        job = f"A state of {n_qubits} qubits on {device.name}"
        require_memory(32 * self._state_size, job, "Use fewer qubits.")
        self._qnodes: dict[tuple[int | None, str | None], qml.QNode] = {}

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
            qnode = make_qnode(self._function(), self._device, shots=shots, diff_method=method)
            if method and isinstance(self._device, RowDevice):  # where unused orders cost nothing
                qnode = qnode.update(max_diff=_HIGHEST_ORDER, cache=False)
            self._qnodes[shots, method] = qnode
        return self._qnodes[shots, method]

    @abstractmethod
    def run(
        self, arguments: Sequence[Array], shots: int | None, method: str | None
    ) -> tuple[Array, Pullback]:
        """The expectations for plain arrays, of shape (rows, expectations), and their pullback."""

    @abstractmethod
    def _function(self) -> Callable[..., object]:
        """The quantum function, on this device's wires."""
