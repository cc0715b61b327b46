"""What the torch layers share: checks of the input, a device, shots, and saving."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, Generic, Self, TypeVar

import numpy as np
import pennylane as qml
import torch

from qdiff._arrays import Array, is_traced, is_transformed
from qdiff._limits import check_count
from qdiff._seeding import Seed, draw_seed, make_rng
from qdiff.devices import Backend
from qdiff.storage import Storable, Stored
from qdiff.variational._circuits import Circuits

OwnCircuits = TypeVar("OwnCircuits", bound=Circuits)


class CircuitLayer(torch.nn.Module, Storable, ABC, Generic[OwnCircuits]):
    """A circuit as a torch layer: features in, expectations out.

    The estimators train it without torch, on plain arrays, through `_arguments` and `_gradients`.
    """

    n_qubits: int
    out_features: int
    _allocate: Callable[..., None]
    """Keeps the settings, and makes parameters without values."""
    _settings: ClassVar[tuple[str, ...]]
    """The arguments of `_allocate`, which a file holds."""

    def seed_shots(self, seed: int | Sequence[int] | None) -> None:
        """Restart the stream that shots are drawn from. A Device given as backend has its own."""
        self._shot_rng.bit_generator.state = np.random.PCG64(seed).state
        self._follows_torch = False

    @torch.no_grad()
    def reset_parameters(
        self, weight_scale: float | str = "auto", random_state: Seed = None
    ) -> None:
        """Draw the first parameters anew."""
        rng = make_rng(_torch_seed() if random_state is None else random_state)
        for parameter, values in zip(self.parameters(), self._draw(weight_scale, rng), strict=True):
            parameter.copy_(torch.from_numpy(values))
        self.seed_shots(draw_seed(rng))
        self._follows_torch = random_state is None

    @property
    def qnode(self) -> qml.QNode:
        """The QNode that the layer runs."""
        circuits = self._circuits_on(next(self.parameters()).device)
        return circuits.qnode(self.shots, self.diff_method)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Map features of shape (..., in_features) to expectations, (..., out_features)."""
        if torch.compiler.is_compiling():  # the compiled graph pauses while circuits run
            return torch.compiler.disable(self._forward)(x)
        return self._forward(x)

    @abstractmethod
    def _draw(self, weight_scale: float | str, rng: np.random.Generator) -> list[np.ndarray]:
        """First values for each parameter."""

    @abstractmethod
    def _make_circuits(self, torch_device: torch.device) -> OwnCircuits: ...

    @abstractmethod
    def _expectations(self, inputs: list[torch.Tensor], method: str | None) -> torch.Tensor:
        """The differentiable table for ``inputs``: rows of features, and then the parameters."""

    @abstractmethod
    def _arguments(self, x: Array, parameters: Sequence[Array], apart: bool = False) -> list[Array]:
        """The QNode's arguments. Rows may share one, unless they are to be ``apart``."""

    @abstractmethod
    def _gradients(self, x: Array, cotangents: Sequence[Array]) -> list[Array]:
        """The gradient in each parameter, from those in the arguments."""

    @abstractmethod
    def _row_gradients(self, x: Array, cotangents: Sequence[Array]) -> list[Array]:
        """The same for each row, from arguments that were apart."""

    def _connect(
        self, in_features: int, diff_method: str, backend: Backend, shots: int | None
    ) -> None:
        self.in_features = check_count("in_features", in_features)
        self.diff_method, self.backend, self.shots = diff_method, backend, shots
        self._shot_rng, self._follows_torch = np.random.default_rng(), False
        self._circuits: OwnCircuits | None = None
        self._placement: dict[str, object] = {}

    def _forward(self, x: torch.Tensor) -> torch.Tensor:
        if not isinstance(x, torch.Tensor) or x.is_complex():
            raise TypeError(f"The input must be a real torch tensor; got {type(x).__name__}.")
        if x.shape[-1:] != (self.in_features,):
            raise ValueError(
                f"The input must have shape (..., {self.in_features}); got {tuple(x.shape)}."
            )
        if not is_transformed(x) and not x.isfinite().all():  # else the device checks the angles
            raise ValueError("The input holds NaN or infinity. Remove or fill in those values.")
        parameters = self._own_parameters()
        inputs = [x.reshape(-1, self.in_features), *parameters]
        inputs = [tensor.to(x.device, torch.float64) for tensor in inputs]
        if self._follows_torch and self.shots is not None:
            self._shot_rng.bit_generator.state = np.random.PCG64(_torch_seed()).state
        method = self.diff_method if any(map(is_traced, inputs)) else None
        values = self._expectations(inputs, method)
        dtype = x.dtype if x.is_floating_point() else parameters[0].dtype
        return values.reshape(*x.shape[:-1], self.out_features).to(dtype)

    @abstractmethod
    def _own_parameters(self) -> list[torch.Tensor]:
        """By their attributes, where torch's parametrisations and `functional_call` put theirs."""

    def _with_weights(self, weights: Sequence[Array]) -> Self:
        """A new layer with these parameters, on the device of this one."""
        tensors = dict(zip(self.state_dict(), map(torch.tensor, weights), strict=True))
        layer = self._from_stored(
            self._to_stored() | {"weights": tensors, "shot_rng": self._shot_rng}
        )
        layer.backend, layer._circuits = self.backend, self._circuits
        return layer

    def _circuits_on(self, torch_device: torch.device) -> OwnCircuits:
        known = self._circuits
        if known is None or (known.backend, known.torch_device) != (self.backend, torch_device):
            self._circuits = known = self._make_circuits(torch_device)
        return known

    def __getstate__(self) -> Stored:
        # A device made from a backend's name may hold a connection, and the account's token.
        return Storable.__getstate__(self) | {"_circuits": None}

    def _to_stored(self) -> Stored:
        state = self.__getstate__()
        return {
            "settings": {name: state[name] for name in self._settings},
            "weights": self.state_dict(),
            "shot_rng": None if self._follows_torch else self._shot_rng,
            "placement": self._placement,
        }

    @classmethod
    def _from_stored(cls, state: Stored) -> Self:
        # No device is made here, so loading never contacts a backend.
        layer = cls.__new__(cls)
        torch.nn.Module.__init__(layer)
        layer._allocate(**state["settings"])
        layer.load_state_dict(state["weights"], assign=True)
        layer._shot_rng = state["shot_rng"] or layer._shot_rng
        layer._placement = state.get("placement", {})
        layer._follows_torch = state["shot_rng"] is None
        return layer


def _torch_seed() -> int:
    return int(torch.randint(2**62, (), device="cpu"))
