"""A fitted estimator: its circuit, its outputs, and its stored form."""

import copy
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from numbers import Integral
from typing import ClassVar

import numpy as np
import pennylane as qml
import torch
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from qdiff._arrays import Floats, on_device, to_numpy
from qdiff._cuda import check_torch_device
from qdiff._parallel import blocks, map_shards
from qdiff._scaling import tame
from qdiff._seeding import draw_seed, make_rng
from qdiff.devices import traits_of
from qdiff.storage import Storable, Stored, schema
from qdiff.variational._design import MOST_NARROW_QUBITS, Design, narrow_design
from qdiff.variational._layer import ReuploadingLayer
from qdiff.variational._module import CircuitLayer
from qdiff.variational._parameters import Parameters
from qdiff.variational._state import TrainingState
from qdiff.variational._weights import Weights

_SHARD_ROWS = 16_384


class FittedModel(Parameters, Storable, BaseEstimator):
    """A layer on standardised features, with a linear readout."""

    x_knots_: dict[int, Floats]
    x_mean_: Floats
    x_scale_: Floats
    x_range_: Floats | None
    readout_coef_: Floats
    readout_intercept_: Floats
    design_: Stored
    n_iter_: int
    validation_curve_: list[float]
    _layer: CircuitLayer
    _state: TrainingState

    _schema = schema(
        *(parameter.name for parameter in fields(Parameters)),
        *("n_features_in_", "feature_names_in_", "x_knots_", "x_mean_", "x_scale_", "x_range_"),
        *("design_", "n_qubits_", "n_iter_", "n_steps_", "readout_coef_", "readout_intercept_"),
        *("loss_curve_", "validation_curve_"),
        layer="_layer",
        training="_state",
    )
    _if_missing: ClassVar[Stored] = {
        **dict.fromkeys(["ansatz", "edges", "callback"]),
        **dict.fromkeys(["loss", "optimizer", "penalty", "tame_tails"], "auto"),
        "clip": True,
    }

    @property
    def layer_(self) -> CircuitLayer:
        """The trained layer, on the estimator's present backend."""
        check_is_fitted(self)
        for name in "backend", "shots", "diff_method":
            setattr(self._layer, name, getattr(self, name))
        return self._layer

    @property
    def qnode_(self) -> qml.QNode:
        """The model's QNode. It takes :meth:`angles`, or an ansatz's own arguments."""
        with self._explaining_width():
            return self.layer_.qnode

    def inputs(self, X: ArrayLike) -> np.ndarray:
        """The features as the layer gets them: heavy tails mapped, standardised and clipped."""
        return self._scaled(self._checked(X))

    def angles(self, X: ArrayLike) -> np.ndarray:
        """The built-in circuit's angles for each row, of shape (rows, n_layers, n_qubits, 2)."""
        if not isinstance(layer := self.layer_, ReuploadingLayer):
            raise TypeError(
                "With an ansatz, the QNode takes no angles. Call it as "
                "model.qnode_(model.inputs(X)[0], model.layer_.weights)."
            )
        return to_numpy(*layer._arguments(self.inputs(X), self._weights().circuit))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_layer")

    def __getstate__(self) -> Stored:
        # Through `layer_`, the layer lets go of any device that the estimator has moved on from.
        fitted = {"_layer": self.layer_} if self.__sklearn_is_fitted__() else {}
        return super().__getstate__() | fitted | {"edges": self._plain_edges()}

    def _to_stored(self) -> Stored:
        """A file asks for no callback, and knows torch's own optimisers by name."""
        state = super()._to_stored() | {"callback": None, "optimizer": _named(self.optimizer)}
        if "design_" in state:
            state["design_"] = self.design_ | {"optimizer": _named(self.design_["optimizer"])}
        return state

    @classmethod
    def _from_stored(cls, state: Stored) -> "FittedModel":
        """Until format 3, a fit tried no designs, and neither tamed nor clipped its features."""
        if "layer" in state and "design_" not in state:
            design = narrow_design(1)._replace(tame_tails=False)._asdict()
            design |= {name: getattr(state["layer"], name) for name in ("n_qubits", "n_layers")}
            design |= {name: state[name] for name in ("alpha", "weight_scale")}
            state = {"design_": design, "x_knots_": {}, "x_range_": None} | state
        return super()._from_stored(state)

    @property
    def _design(self) -> Design:
        return Design(**self.design_)

    def _weights(self) -> Weights:
        """The fitted weights, as NumPy arrays."""
        circuit = [parameter.numpy(force=True) for parameter in self._layer.parameters()]
        return Weights(circuit, self.readout_coef_, self.readout_intercept_)

    def _checked(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, dtype=np.float64, reset=False)

    def _scaled(self, X: Floats) -> np.ndarray:
        scaled = np.ascontiguousarray((tame(X, self.x_knots_) - self.x_mean_) / self.x_scale_)
        if self.clip and self.x_range_ is not None:
            scaled.clip(*self.x_range_, out=scaled)
        return scaled

    def _outputs(self, X: ArrayLike) -> np.ndarray:
        """The readout's values, of shape (rows, outputs)."""
        X, layer, weights = self._checked(X), self.layer_, self._weights()
        torch_device = torch.device(check_torch_device(self.torch_device))
        # A generator is not drawn from here, so that predicting leaves the next fit as it was.
        is_plain = self.random_state is None or isinstance(self.random_state, Integral)
        seed = draw_seed(make_rng(self.random_state)) if is_plain else self._state.seed
        shards = blocks(len(X), _SHARD_ROWS)
        # Copies of a live device would all draw the same shots, and each open a connection.
        is_simulator = isinstance(self.backend, str) and not traits_of(self.backend).costs_money
        n_jobs = effective_n_jobs(self.n_jobs) if is_simulator and len(shards) > 1 else 1
        layers = [layer if n_jobs == 1 else copy.deepcopy(layer) for _ in shards]
        jobs = (
            (layers[k], weights, self._scaled(X[rows]), torch_device, (seed, k))
            for k, rows in enumerate(shards)
        )
        with self._explaining_width():
            return np.concatenate(list(map_shards(_measure, jobs, n_jobs)))

    @contextmanager
    def _explaining_width(self) -> Iterator[None]:
        """Where a backend refuses a width that the user never asked for, say how it came about."""
        try:
            yield
        except (MemoryError, ValueError) as error:
            is_chosen = self.n_qubits == "auto" and self.ansatz is None and self.edges is None
            width = self._layer.n_qubits if is_chosen and self.__sklearn_is_fitted__() else 0
            if width <= MOST_NARROW_QUBITS or not re.search(rf"{width} (qubit|wire)", str(error)):
                raise
            raise (MemoryError if isinstance(error, MemoryError) else ValueError)(
                f'With n_qubits="auto", the fit chose {width} qubits, which this backend cannot '
                "hold. Fit a new model with n_qubits=4 (in the command, qubits=4), or keep this "
                f'one on backend="auto". {error}'
            ) from error


def _named(optimizer: object) -> object:
    name = getattr(optimizer, "__name__", "")
    return f"torch.optim.{name}" if vars(torch.optim).get(name) is optimizer else optimizer


def _measure(
    layer: CircuitLayer,
    weights: Weights,
    x: np.ndarray,
    torch_device: torch.device,
    seed: tuple[int, int],
) -> np.ndarray:
    """The readout's values for one shard of standardised rows."""
    if layer.shots is not None:
        # The same rows get the same shots again, and other rows independent ones.
        layer.seed_shots([*seed, zlib.crc32(x.data)])
    moved = [on_device(part, torch_device) for part in weights.circuit]
    arguments = layer._arguments(on_device(x, torch_device), moved)
    values, _ = layer._circuits_on(torch_device).run(arguments, layer.shots, None)
    return to_numpy(weights.read_out(to_numpy(values)))
