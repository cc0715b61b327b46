"""The re-uploading circuit as a torch module."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

import numpy as np
import pennylane as qml
import torch

from qdiff._arrays import Array, is_traced, is_transformed
from qdiff._graphs import Edges, GraphLike, in_layers
from qdiff._limits import check_count, check_number, require_memory
from qdiff._seeding import Seed, draw_seed, make_rng
from qdiff.circuits.torch_bridge import call_in_one_node
from qdiff.devices import Backend
from qdiff.devices.jit import RowMap
from qdiff.noise.description import resolve_edges
from qdiff.storage import Storable, Stored
from qdiff.variational._circuits import Circuits, upload, upload_backward

MAX_QUBITS = 156
MAX_LAYERS = 1000

_SETTINGS = ("in_features", "n_qubits", "n_layers", "diff_method", "backend", "shots", "edges")


class ReuploadingLayer(torch.nn.Module, Storable):
    """A data re-uploading circuit as a torch layer: features in, ⟨Z⟩ of each wire out.

    After H on every wire, each layer applies RY(w·x + b), H and RZ(c) to every wire, with w a
    vector over all features. CZ gates stand between layers.

    Parameters
    ----------
    in_features : int
        The size of the input's last axis.
    n_qubits : int
        The number of wires, and the size of the output's last axis.
    n_layers : int
        How many times the features are uploaded.
    diff_method : {"parameter-shift", "adjoint", "backprop"}, default="parameter-shift"
        Parameter shift runs on any device. Adjoint is faster, for exact simulation only, and
        backprop needs ``default.qubit``.
    edges : str, list of pairs or graph, optional
        Where the CZ gates act, in as few parallel layers as colouring finds: pairs of wires,
        ``"linear"``, ``"ring"``, ``"full"``, or a processor such as ``"fake_fez"``, for the
        couplers among its best ``n_qubits``. By default, a ring that is applied pair after pair.
    backend : str or Device, default="auto"
        Where the circuits run: a PennyLane device or its name, or an IBM backend's name.
    shots : int, optional
        Samples for each circuit. By default, results are exact.
    weight_scale : float or "auto", default="auto"
        The standard deviation of the first weights, which are the frequencies that the layer
        starts with. "auto" is 2 / in_features**1.3, and suits standardised features.
    random_state : int or numpy.random.Generator, optional
        Seeds the first weights and the shots. By default both follow ``torch.manual_seed``.

    Attributes
    ----------
    weight : Parameter of shape (n_layers, n_qubits, in_features)
        The vectors w.
    bias, phase : Parameter of shape (n_layers, n_qubits)
        The angles b and c.
    edges : tuple of pairs or None
        The CZ gates in their order. They stay as they are when a calibration changes.

    Notes
    -----
    Parameters start as float64, and angles are always computed so. The output has the input's
    dtype and is on the input's device. ``backend``, ``shots`` and ``diff_method`` may be assigned
    at any time.

    Examples
    --------
    >>> ReuploadingLayer(3, n_qubits=2, n_layers=2)(torch.zeros(5, 3)).shape
    torch.Size([5, 2])
    """

    def __init__(
        self,
        in_features: int,
        n_qubits: int,
        n_layers: int,
        diff_method: str = "parameter-shift",
        *,
        edges: "str | GraphLike | None" = None,
        backend: Backend = "auto",
        shots: int | None = None,
        weight_scale: float | str = "auto",
        random_state: Seed = None,
    ) -> None:
        super().__init__()
        self._allocate(in_features, n_qubits, n_layers, diff_method, backend, shots)
        if edges is not None:
            self.edges: Edges | None = in_layers(resolve_edges(edges, n_qubits))
        self.reset_parameters(weight_scale, random_state)
        self.qnode  # noqa: B018 (building it refuses a wrong backend at once)

    def _allocate(
        self,
        in_features: int,
        n_qubits: int,
        n_layers: int,
        diff_method: str,
        backend: Backend,
        shots: int | None,
        edges: Edges | None = None,
    ) -> None:
        self.edges = edges
        self.in_features = check_count("in_features", in_features)
        self.n_qubits = check_count("n_qubits", n_qubits, high=MAX_QUBITS)
        self.n_layers = check_count("n_layers", n_layers, high=MAX_LAYERS)
        self.diff_method, self.backend, self.shots = diff_method, backend, shots
        shape = (self.n_layers, self.n_qubits, self.in_features)
        require_memory(32 * math.prod(shape), "Training the weights", "Use fewer features.")
        self.weight = torch.nn.Parameter(torch.empty(shape, dtype=torch.float64))
        self.bias = torch.nn.Parameter(self.weight.new_empty(shape[:2]))
        self.phase = torch.nn.Parameter(self.weight.new_empty(shape[:2]))
        self._shot_rng, self._follows_torch = np.random.default_rng(), False
        self._circuits: Circuits | None = None
        self._placement: dict[str, object] = {}

    @torch.no_grad()
    def reset_parameters(
        self, weight_scale: float | str = "auto", random_state: Seed = None
    ) -> None:
        """Draw new weights from a normal distribution, and new angles from the whole circle."""
        rng = make_rng(_torch_seed() if random_state is None else random_state)
        # With one or two features, a nearly linear start never finds an oscillation. With many,
        # any other start fits noise before it fits the trend.
        auto = 2 / self.in_features**1.3
        spread = auto if weight_scale == "auto" else check_number("weight_scale", weight_scale)
        self.weight.copy_(torch.from_numpy(rng.normal(0, spread, self.weight.shape)))
        for angles in self.bias, self.phase:
            angles.copy_(torch.from_numpy(rng.uniform(-np.pi, np.pi, angles.shape)))
        self.seed_shots(draw_seed(rng))
        self._follows_torch = random_state is None

    def seed_shots(self, seed: int | Sequence[int] | None) -> None:
        """Restart the stream that shots are drawn from. A Device given as backend has its own."""
        self._shot_rng.bit_generator.state = np.random.PCG64(seed).state
        self._follows_torch = False

    @property
    def qnode(self) -> qml.QNode:
        """The QNode that the layer runs. Its argument is what :meth:`angles` returns."""
        return self._circuits_on(self.weight.device).qnode(self.shots, self.diff_method)

    def angles(self, x: torch.Tensor) -> torch.Tensor:
        """The circuit's angles, of shape (rows, n_layers, n_qubits, 2), for rows of features."""
        return torch.as_tensor(upload(x.double(), *self._weights_on(x.device)))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Map features of shape (..., in_features) to ⟨Z⟩ of shape (..., n_qubits)."""
        if torch.compiler.is_compiling():  # the compiled graph pauses while circuits run
            return torch.compiler.disable(self._forward)(x)
        return self._forward(x)

    def _forward(self, x: torch.Tensor) -> torch.Tensor:
        if not isinstance(x, torch.Tensor) or x.is_complex():
            raise TypeError(f"The input must be a real torch tensor; got {type(x).__name__}.")
        if x.shape[-1:] != (self.in_features,):
            raise ValueError(
                f"The input must have shape (..., {self.in_features}); got {tuple(x.shape)}."
            )
        if not is_transformed(x) and not x.isfinite().all():  # else the device checks the angles
            raise ValueError("The input holds NaN or infinity. Remove or fill in those values.")
        values = self._expectations(x.reshape(-1, self.in_features).double())
        dtype = x.dtype if x.is_floating_point() else self.weight.dtype
        return values.reshape(*x.shape[:-1], self.n_qubits).to(dtype)

    def extra_repr(self) -> str:
        """The settings, as ``print(model)`` shows them."""
        shown = [f"{name}={getattr(self, name)!r}" for name in _SETTINGS if name != "edges"]
        return ", ".join(shown if self.edges is None else [*shown, f"{len(self.edges)} edges"])

    def _with_weights(self, weight: Array, bias: Array, phase: Array) -> Self:
        """A new layer with these parameters, on the device of this one."""
        weights = {"weight": weight, "bias": bias, "phase": phase}
        tensors = {name: torch.tensor(values) for name, values in weights.items()}
        layer = self._from_stored(
            self._to_stored() | {"weights": tensors, "shot_rng": self._shot_rng}
        )
        layer.backend, layer._circuits = self.backend, self._circuits
        return layer

    def _weights_on(self, torch_device: torch.device) -> list[torch.Tensor]:
        return [p.to(torch_device, torch.float64) for p in (self.weight, self.bias, self.phase)]

    def _circuits_on(self, torch_device: torch.device) -> Circuits:
        known = self._circuits
        if known is None or (known.backend, known.torch_device) != (self.backend, torch_device):
            shape = (self.n_layers, self.n_qubits)
            known = Circuits(
                self.backend, torch_device, shape, self._shot_rng, self.edges, self._placement
            )
            self._circuits = known
        return known

    def _expectations(self, x: torch.Tensor) -> torch.Tensor:
        circuits, inputs = self._circuits_on(x.device), [x, *self._weights_on(x.device)]
        method = self.diff_method if any(map(is_traced, inputs)) else None
        if self._follows_torch and self.shots is not None:
            self._shot_rng.bit_generator.state = np.random.PCG64(_torch_seed()).state
        shots = self.shots

        def in_torch(*tensors: torch.Tensor) -> torch.Tensor:
            return circuits.measure(torch.as_tensor(upload(*tensors)), shots, method)

        if len(x) and (function := circuits.on_arrays(shots, method)):
            return call_in_one_node(partial(_forward_in_one_node, function), in_torch, inputs)
        return in_torch(*inputs)

    def __getstate__(self) -> Stored:
        # A device made from a backend's name may hold a connection, and the account's token.
        return Storable.__getstate__(self) | {"_circuits": None}

    def _to_stored(self) -> Stored:
        settings = {name: value for name, value in self.__getstate__().items() if name in _SETTINGS}
        shot_rng = None if self._follows_torch else self._shot_rng
        return {
            "settings": settings,
            "weights": self.state_dict(),
            "shot_rng": shot_rng,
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


def _forward_in_one_node(
    function: RowMap, arrays: Sequence[Array]
) -> tuple[list[Array], Callable[[Sequence[Array]], list[Array]]]:
    """The layer on plain arrays, with its pullback: quicker than torch's graph for the same."""
    x, weight, *_ = arrays
    values, circuit_pullback = function(upload(*arrays))

    def pullback(cotangents: Sequence[Array]) -> list[Array]:
        (by_angle,) = circuit_pullback(cotangents[0])
        by_input = by_angle[..., 0].reshape(len(x), -1) @ weight.reshape(-1, x.shape[1])
        return [by_input, *upload_backward(x, by_angle)]

    return [values], pullback
