"""A user's own circuit as a torch module."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace

import numpy as np
import torch

from qdiff._arrays import Array, is_traced, namespace
from qdiff._limits import check_number
from qdiff._seeding import Seed
from qdiff.circuits.torch_bridge import call_in_one_node
from qdiff.devices import Backend
from qdiff.variational._ansatz import Ansatz, Outline
from qdiff.variational._ansatz_circuits import AnsatzCircuits, side_by_side
from qdiff.variational._module import CircuitLayer

_SPREAD = 0.3  # near the identity, where gradients are largest and frequencies are low


class AnsatzLayer(CircuitLayer[AnsatzCircuits]):
    """An :class:`Ansatz` as a torch layer: features in, its function's expectations out.

    Parameters
    ----------
    ansatz : Ansatz
    in_features : int
        The size of the input's last axis.
    diff_method, backend, shots, random_state
        As in :class:`ReuploadingLayer`.
    weight_scale : float or "auto", default="auto"
        The standard deviation of the initial weights, if the ansatz gives only their shape. "auto"
        is 0.3.

    Attributes
    ----------
    weights : Parameter
    n_qubits, out_features : int
        The circuit's width, and the size of the output's last axis.
    qnode : QNode
        The circuit, which takes one row of features and the weights.

    Examples
    --------
    >>> import pennylane as qml
    >>> from qdiff import Ansatz
    >>> def circuit(x, weights):
    ...     qml.AngleEmbedding(x, wires=[0, 1])
    ...     qml.BasicEntanglerLayers(weights, wires=[0, 1])
    ...     return qml.expval(qml.Z(0) @ qml.X(1)), qml.probs(wires=1)
    >>> AnsatzLayer(Ansatz(circuit, weights=(3, 2)), in_features=2)(torch.zeros(5, 2)).shape
    torch.Size([5, 3])
    """

    _settings = ("ansatz", "in_features", "diff_method", "backend", "shots", "outline")

    def __init__(
        self,
        ansatz: Ansatz,
        in_features: int,
        diff_method: str = "parameter-shift",
        *,
        backend: Backend = "auto",
        shots: int | None = None,
        weight_scale: float | str = "auto",
        random_state: Seed = None,
    ) -> None:
        super().__init__()
        if not isinstance(ansatz, Ansatz):
            raise TypeError(f"ansatz must be a qdiff.Ansatz(function, weights); got {ansatz!r}.")
        own = replace(ansatz, weights=copy(ansatz.weights))
        self._allocate(own, in_features, diff_method, backend, shots)
        self.reset_parameters(weight_scale, random_state)
        self.qnode  # noqa: B018 (building it refuses a wrong backend at once)

    def _allocate(
        self,
        ansatz: Ansatz,
        in_features: int,
        diff_method: str,
        backend: Backend,
        shots: int | None,
        outline: Outline | None = None,
    ) -> None:
        self._connect(in_features, diff_method, backend, shots)
        self.ansatz = ansatz
        self.outline = Outline(*outline) if outline else ansatz._outline(self.in_features)
        self._is_loaded = outline is not None
        self.n_qubits, self.out_features = len(self.outline.wires), self.outline.n_outputs
        self.weights = torch.nn.Parameter(torch.empty(ansatz.shape, dtype=torch.float64))

    def extra_repr(self) -> str:
        """The settings, as ``print(model)`` shows them."""
        shown = (name for name in self._settings if name != "outline")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in shown)

    def _own_parameters(self) -> list[torch.Tensor]:
        return [self.weights]

    def _draw(self, weight_scale: float | str, rng: np.random.Generator) -> list[np.ndarray]:
        spread = _SPREAD if weight_scale == "auto" else check_number("weight_scale", weight_scale)
        given = self.ansatz._first_values()
        return [rng.normal(0, spread, self.weights.shape) if given is None else given]

    def _make_circuits(self, torch_device: torch.device) -> AnsatzCircuits:
        if self._is_loaded and self.ansatz._outline(self.in_features) != self.outline:
            raise ValueError(
                "The ansatz's function has other wires or observables than the model was made "
                "with. Load the model with the function that trained it."
            )
        place = (self.backend, torch_device, self.n_qubits, self._shot_rng, self._placement)
        return AnsatzCircuits(self.ansatz, self.outline.wires, *place)

    def _arguments(self, x: Array, parameters: Sequence[Array], apart: bool = False) -> list[Array]:
        (weights,) = parameters
        return [
            x,
            namespace(x).broadcast_to(weights, (len(x), *weights.shape)) if apart else weights,
        ]

    def _gradients(self, x: Array, cotangents: Sequence[Array]) -> list[Array]:
        by_weight = cotangents[1]
        return [by_weight.sum(0) if by_weight.ndim > self.weights.ndim else by_weight]

    def _row_gradients(self, x: Array, cotangents: Sequence[Array]) -> list[Array]:
        return [cotangents[1]]

    def _expectations(self, inputs: list[torch.Tensor], method: str | None) -> torch.Tensor:
        x, weights = inputs
        if not len(x):
            return weights.sum() * x.new_zeros(0, self.out_features)
        circuits, shots, trains_rows = self._circuits_on(x.device), self.shots, is_traced(x)

        def on_arrays(arrays: Sequence[Array]) -> tuple[list[Array], Callable[..., list[Array]]]:
            values, pullback = circuits.run(arrays, shots, method, trains_rows)
            return [values], lambda cotangents: [*pullback(cotangents[0])]

        def in_torch(x: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
            qnode = circuits.qnode(shots, method)
            return torch.stack([torch.as_tensor(side_by_side(qnode(row, weights))) for row in x])

        return call_in_one_node(on_arrays, in_torch, inputs)
