"""What the regressor and the classifier share: fitting, and the outputs of the readout."""

import copy
import math
import os
import zlib
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import ClassVar, Literal, Self

import numpy as np
import pennylane as qml
import torch
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from qdiff._adam import Adam
from qdiff._arrays import Floats, TorchDevice, on_device, to_numpy
from qdiff._cuda import check_torch_device
from qdiff._fitting import all_or_nothing, fits_are_provisional
from qdiff._graphs import MAX_WIRES, GraphLike, in_layers, read_graph
from qdiff._limits import check_choice, check_count, check_number, require_memory
from qdiff._parallel import blocks, map_shards
from qdiff._seeding import Seed, device_rng, draw_seed, make_rng
from qdiff._traits import is_processor
from qdiff.devices import Backend, traits_of
from qdiff.devices.ibm import restart_seed
from qdiff.noise.description import resolve_edges
from qdiff.storage import Checkpoint, Storable, Stored, schema
from qdiff.variational._data import batch_count, hold_out, rescaled, standardiser
from qdiff.variational._layer import ReuploadingLayer
from qdiff.variational._loss import Rows, TrainingLoss, Weights
from qdiff.variational._training import Settings, Trainer, TrainingState

_BYTES_PER_ANGLE = 32  # itself, its gradient, and their temporaries
_SHARD_ROWS = 16_384
_READOUT_SPREAD = 0.3
# These settings change where and how visibly a fit runs, but not its result.
_INCIDENTAL = ("checkpoint_dir", "verbose", "n_jobs")


@dataclass(eq=False, repr=False)
class VariationalEstimator(Storable, BaseEstimator, ABC):
    """A `ReuploadingLayer` on standardised features, with a linear readout."""

    n_qubits: int | Literal["auto"] = "auto"
    n_layers: int = 3
    diff_method: str = "parameter-shift"
    _: KW_ONLY
    edges: "str | GraphLike | None" = None
    backend: Backend = "auto"
    shots: int | None = None
    learning_rate: float = 0.02
    max_iter: int = 300
    batch_size: int | Literal["auto"] = "auto"
    alpha: float = 0.25
    weight_scale: float | Literal["auto"] = "auto"
    betas: tuple[float, float] = (0.9, 0.99)
    averaging: float = 0.95
    early_stopping: bool = True
    validation_fraction: float = 0.15
    n_iter_no_change: int = 30
    threshold: float = 0.0
    standardize: bool = True
    readout: bool = True
    warm_start: bool = False
    checkpoint_dir: str | os.PathLike[str] | None = None
    torch_device: TorchDevice = "cpu"
    n_jobs: int | None = None
    verbose: bool = False
    random_state: Seed = None

    _loss: ClassVar[staticmethod]
    _schema = schema(
        *("n_qubits", "n_layers", "diff_method", "backend", "shots", "learning_rate", "max_iter"),
        *("batch_size", "alpha", "weight_scale", "betas", "averaging", "early_stopping"),
        *("validation_fraction", "n_iter_no_change", "threshold", "standardize", "readout"),
        *("warm_start", "checkpoint_dir", "torch_device", "n_jobs", "verbose", "random_state"),
        *("n_features_in_", "feature_names_in_", "x_mean_", "x_scale_", "n_qubits_", "n_iter_"),
        *("n_steps_", "readout_coef_", "readout_intercept_", "loss_curve_", "validation_curve_"),
        "edges",
        layer="_layer",
        training="_state",
    )
    _if_missing: ClassVar[Stored] = {"edges": None}

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train the model. If that fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : array-like of shape (rows, features)
        y : array-like of shape (rows,), or (rows, outputs) for the regressor

        Returns
        -------
        self
        """
        for name in "early_stopping", "standardize", "readout":
            check_choice(name, getattr(self, name), (True, False))
        warm = bool(self.warm_start) and self.__sklearn_is_fitted__()
        rows, targets, n_outputs = self._targets(X, y, warm)
        require_memory(3 * rows.nbytes, f"Training on {len(rows):,} rows", "Use a sample of them.")
        state = self._warm_state(n_outputs) if warm else self._first_state(rows, targets, n_outputs)

        identity = {k: v for k, v in self.get_params(deep=False).items() if k not in _INCIDENTAL}
        identity["edges"] = self._layer.edges
        start, rng = state if warm else None, device_rng(self.backend)
        checkpoint = Checkpoint(self.checkpoint_dir, identity, rows, targets, start, rng=rng)
        state = checkpoint.restore() or state
        loss = self._training_loss(rows, targets, state.seed)
        settings = self._settings(len(loss.train.X), len(self._state.loss_curve) if warm else 0)
        trainer = Trainer(loss, settings, state.move(loss.circuits.torch_device), self._weights())
        trainer.run(after_step=lambda: checkpoint.update(lambda: state))
        self._adopt(state.move("cpu"))
        checkpoint.finish()
        return self

    @property
    def layer_(self) -> ReuploadingLayer:
        """The trained layer, on the estimator's present backend."""
        check_is_fitted(self)
        for name in "backend", "shots", "diff_method":
            setattr(self._layer, name, getattr(self, name))
        return self._layer

    @property
    def qnode_(self) -> qml.QNode:
        """The QNode that trains the model. Its argument is what :meth:`angles` returns."""
        return self.layer_.qnode

    def angles(self, X: ArrayLike) -> np.ndarray:
        """The circuit's angles for each row, of shape (rows, n_layers, n_qubits, 2)."""
        rows = self._scaled(self._checked(X))
        return to_numpy(self._weights().angles(rows))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_layer")

    def __getstate__(self) -> Stored:
        # Through `layer_`, the layer lets go of any device that the estimator has moved on from.
        fitted = {"_layer": self.layer_} if self.__sklearn_is_fitted__() else {}
        return super().__getstate__() | fitted | {"edges": self._plain_edges()}

    @abstractmethod
    def _targets(self, X: ArrayLike, y: ArrayLike, warm: bool) -> tuple[Floats, np.ndarray, int]:
        """Check the data. Return the features, the targets of `_loss`, and the outputs it needs."""

    def _first_state(self, X: Floats, targets: np.ndarray, n_outputs: int) -> TrainingState:
        rng = make_rng(restart_seed(self.random_state, self.backend, X, targets))
        self._layer = ReuploadingLayer(
            X.shape[1],
            self._width(n_outputs),
            self.n_layers,
            self.diff_method,
            edges=self.edges,
            backend=self.backend,
            shots=self.shots,
            weight_scale=self.weight_scale,
            random_state=rng,
        )
        shape = (self._layer.n_qubits, n_outputs)
        if not self.readout and n_outputs > shape[0]:
            raise ValueError(f"With readout=False, {n_outputs} outputs need n_qubits={n_outputs}.")
        self.readout_coef_ = (
            rng.normal(0, _READOUT_SPREAD, shape) if self.readout else np.eye(*shape)
        )
        self.readout_intercept_ = np.zeros(n_outputs)
        self.x_mean_, self.x_scale_ = standardiser(X, "X", self.standardize)
        # Training cannot correct the weights of a feature that is always 0, so they start at 0.
        weights = self._weights()
        weights.weight[..., ~(self.x_mean_ != X).any(axis=0)] = 0
        if self.readout and targets.ndim == 2:
            weights.coef[:, ~targets.any(axis=0)] = 0  # a constant target is predicted exactly
        flat = to_numpy(weights.flatten())
        adam = Adam.start(flat, self._betas())
        return TrainingState(flat, flat.copy(), flat.copy(), adam, draw_seed(rng))

    def _warm_state(self, n_outputs: int) -> TrainingState:
        fitted = (self._layer.n_qubits, self._layer.n_layers, len(self.readout_intercept_))
        if fitted != (asked := (self._width(n_outputs), self.n_layers, n_outputs)):
            raise ValueError(
                f"warm_start cannot change (qubits, layers, outputs) from {fitted} to {asked}. "
                "Set warm_start=False to start again."
            )
        if not is_processor(self.edges):  # whose best qubits change with each calibration
            edges = None if self.edges is None else in_layers(resolve_edges(self.edges, fitted[0]))
            if edges != self._layer.edges:
                raise ValueError("warm_start cannot change edges. Set warm_start=False.")
        state, weights = copy.deepcopy(self._state), to_numpy(self._weights().flatten())
        # Early stopping went back to an earlier epoch, or the user has set weights by hand.
        if not np.array_equal(weights, state.average):
            state.weights, state.average = weights, weights.copy()
        state.best_loss, state.stale_epochs, state.adam.betas = math.inf, 0, self._betas()
        return state

    def _width(self, n_outputs: int) -> int:
        if self.n_qubits != "auto":
            return self.n_qubits
        if isinstance(edges := self._plain_edges(), list):
            return read_graph(edges)[1]
        return min(max(4, n_outputs), 8)

    def _plain_edges(self) -> str | list[tuple[int, int]] | None:
        """Of a backend only its name, and of a graph object only its pairs."""
        if self.edges is None or isinstance(self.edges, str):
            return self.edges
        if is_processor(self.edges):
            return self.edges.name  # type: ignore[union-attr]
        return list(read_graph(self.edges, MAX_WIRES)[0])

    def _betas(self) -> tuple[float, float]:
        if np.shape(self.betas) != (2,):
            raise ValueError(f"betas must be a pair of numbers; got {self.betas!r}.")
        first, second = (check_number("Each of betas", b, high=0.999999) for b in self.betas)
        return first, second

    def _training_loss(self, X: Floats, targets: np.ndarray, seed: int) -> TrainingLoss:
        device = torch.device(check_torch_device(self.torch_device))
        fraction = check_number("validation_fraction", self.validation_fraction, high=0.5)
        held = hold_out(targets, fraction if self.early_stopping else 0, seed)
        X = rescaled(X, self.x_mean_, self.x_scale_, "X")
        train, held_out = (
            Rows(on_device(X[rows], device), on_device(targets[rows], device))
            for rows in (~held, held)
        )
        layer = self.layer_
        circuits = layer._circuits_on(device)
        return TrainingLoss(layer, circuits, self._loss, train, held_out if held.any() else None)

    def _settings(self, n_rows: int, epochs_done: int) -> Settings:
        patience = check_count("n_iter_no_change", self.n_iter_no_change)
        threshold = check_number("threshold", self.threshold)
        # A dry run's results are random, and it is to count the most that a fit can cost.
        may_stop = not fits_are_provisional()
        batches = batch_count(n_rows, self.batch_size)
        batch_bytes = _BYTES_PER_ANGLE * 2 * self._layer.bias.numel() * n_rows / batches
        require_memory(batch_bytes, "A batch's angles", "Use smaller batches, or fewer layers.")
        return Settings(
            epochs=epochs_done + check_count("max_iter", self.max_iter),
            batches=batches,
            learning_rate=check_number("learning_rate", self.learning_rate, high=10, open_low=True),
            averaging=check_number("averaging", self.averaging, high=1),
            alpha=check_number("alpha", self.alpha),
            threshold=threshold if may_stop else 0,
            patience=patience if may_stop and self.early_stopping else math.inf,
            train_readout=bool(self.readout),
            verbose=bool(self.verbose),
        )

    def _weights(self) -> Weights:
        """The fitted weights, as NumPy arrays."""
        layer = (p.numpy(force=True) for p in self._layer.parameters())
        return Weights._make([*layer, self.readout_coef_, self.readout_intercept_])

    def _adopt(self, state: TrainingState) -> None:
        best = self._weights().unflatten(to_numpy(state.best).copy())
        self._layer = self._layer._with_weights(best.weight, best.bias, best.phase)
        self.readout_coef_, self.readout_intercept_ = map(to_numpy, (best.coef, best.intercept))
        self.loss_curve_, self.validation_curve_ = state.loss_curve, state.validation_curve
        self.n_qubits_ = self._layer.n_qubits
        self.n_iter_, self.n_steps_ = len(state.loss_curve), state.adam.steps
        self._state = state

    def _checked(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, dtype=np.float64, reset=False)

    def _scaled(self, X: Floats) -> np.ndarray:
        return np.ascontiguousarray((X - self.x_mean_) / self.x_scale_)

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
        return np.concatenate(list(map_shards(_measure, jobs, n_jobs)))


def _measure(
    layer: ReuploadingLayer,
    weights: Weights,
    x: np.ndarray,
    torch_device: torch.device,
    seed: tuple[int, int],
) -> np.ndarray:
    """The readout's values for one shard of standardised rows."""
    if layer.shots is not None:
        # The same rows get the same shots again, and other rows independent ones.
        layer.seed_shots([*seed, zlib.crc32(x.data)])
    moved = Weights._make(on_device(part, torch_device) for part in weights)
    angles = moved.angles(on_device(x, torch_device))
    values, _ = layer._circuits_on(torch_device).run(angles, layer.shots, None)
    return to_numpy(weights.read_out(to_numpy(values)))
