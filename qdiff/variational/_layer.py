"""The re-uploading circuit as a torch module."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from qdiff._arrays import Array
from qdiff._graphs import Edges, GraphLike, in_layers
from qdiff._limits import check_count, check_number, require_memory
from qdiff._seeding import Seed
from qdiff.circuits.torch_bridge import call_in_one_node
from qdiff.devices import Backend
from qdiff.devices.jit import RowMap
from qdiff.noise.description import resolve_edges
from qdiff.variational._module import CircuitLayer
from qdiff.variational._uploading import ReuploadingCircuits, upload, upload_backward

MAX_QUBITS = 156
MAX_LAYERS = 1000


class ReuploadingLayer(CircuitLayer[ReuploadingCircuits]):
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
        Where the CZ gates act: pairs of wires, ``"linear"``, ``"ring"`` or ``"full"``. A processor,
        such as ``"fake_fez"``, stands for the couplers among its best ``n_qubits``. The gates are
        ordered so that many run in parallel. The default is a ring, applied one pair at a time.
    backend : str or Device, default="auto"
        Where the circuits run: a PennyLane device or its name, or an IBM backend's name.
    shots : int, optional
        Samples for each circuit. By default, results are exact.
    weight_scale : float or "auto", default="auto"
        The standard deviation of the initial weights, which act as frequencies. "auto" is
        2 / in_features**1.3, and suits standardised features.
    random_state : int or numpy.random.Generator, optional
        Seeds the initial weights and the shots. By default both follow ``torch.manual_seed``.

    Attributes
    ----------
    weight : Parameter of shape (n_layers, n_qubits, in_features)
        The vectors w.
    bias, phase : Parameter of shape (n_layers, n_qubits)
        The angles b and c.
    edges : tuple of pairs or None
        The CZ gates in their order. They stay as they are when a calibration changes.
    qnode : QNode
        The circuit. Its argument is what :meth:`angles` returns.

    Notes
    -----
    Parameters start as float64, and angles are always computed in float64. The output has the
    input's dtype and device. ``backend``, ``shots`` and ``diff_method`` may be assigned at any
    time.

    Examples
    --------
    >>> ReuploadingLayer(3, n_qubits=2, n_layers=2)(torch.zeros(5, 3)).shape
    torch.Size([5, 2])
    """

    _settings = ("in_features", "n_qubits", "n_layers", "diff_method", "backend", "shots", "edges")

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
        self._connect(in_features, diff_method, backend, shots)
        self.edges = edges
        self.n_qubits = self.out_features = check_count("n_qubits", n_qubits, high=MAX_QUBITS)
        self.n_layers = check_count("n_layers", n_layers, high=MAX_LAYERS)
        shape = (self.n_layers, self.n_qubits, self.in_features)
        require_memory(32 * math.prod(shape), "Training the weights", "Use fewer features.")
        self.weight = torch.nn.Parameter(torch.empty(shape, dtype=torch.float64))
        self.bias = torch.nn.Parameter(self.weight.new_empty(shape[:2]))
        self.phase = torch.nn.Parameter(self.weight.new_empty(shape[:2]))

    def angles(self, x: torch.Tensor) -> torch.Tensor:
        """The circuit's angles, of shape (rows, n_layers, n_qubits, 2), for rows of features."""
        parameters = (p.to(x.device, torch.float64) for p in self._own_parameters())
        return torch.as_tensor(upload(x.double(), *parameters))

    def extra_repr(self) -> str:
        """The settings, as ``print(model)`` shows them."""
        shown = [f"{name}={getattr(self, name)!r}" for name in self._settings if name != "edges"]
        return ", ".join(shown if self.edges is None else [*shown, f"{len(self.edges)} edges"])

    def _own_parameters(self) -> list[torch.Tensor]:
        return [self.weight, self.bias, self.phase]

    def _draw(self, weight_scale: float | str, rng: np.random.Generator) -> list[np.ndarray]:
        # With one or two features, a nearly linear start never finds an oscillation. With many,
        # any other start fits noise before it fits the trend.
        auto = 2 / self.in_features**1.3
        spread = auto if weight_scale == "auto" else check_number("weight_scale", weight_scale)
        weight = rng.normal(0, spread, self.weight.shape)
        return [weight, *rng.uniform(-np.pi, np.pi, (2, *self.bias.shape))]

    def _make_circuits(self, torch_device: torch.device) -> ReuploadingCircuits:
        place = (self.backend, torch_device, self.n_qubits, self._shot_rng, self._placement)
        return ReuploadingCircuits(self.n_layers, self.edges, *place)

    def _arguments(self, x: Array, parameters: Sequence[Array], apart: bool = False) -> list[Array]:
        return [upload(x, *parameters)]

    def _gradients(self, x: Array, cotangents: Sequence[Array]) -> list[Array]:
        return [*upload_backward(x, *cotangents)]

    def _row_gradients(self, x: Array, cotangents: Sequence[Array]) -> list[Array]:
        by_turn, by_phase = cotangents[0][..., 0], cotangents[0][..., 1]
        return [by_turn[..., None] * x[:, None, None], by_turn, by_phase]

    def _expectations(self, inputs: list[torch.Tensor], method: str | None) -> torch.Tensor:
        circuits, shots = self._circuits_on(inputs[0].device), self.shots

        def in_torch(*tensors: torch.Tensor) -> torch.Tensor:
            return circuits.measure(torch.as_tensor(upload(*tensors)), shots, method)

        if len(inputs[0]) and (function := circuits.on_arrays(shots, method)):
            return call_in_one_node(partial(_forward_in_one_node, function), in_torch, inputs)
        return in_torch(*inputs)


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
