"""An estimator that trains one design, from random weights or from its last fit."""

import copy
import math
from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np
import torch

from qdiff._adam import Adam
from qdiff._arrays import Floats, on_device, to_numpy
from qdiff._cuda import check_torch_device
from qdiff._fitting import fits_are_provisional
from qdiff._graphs import in_layers
from qdiff._limits import check_number, require_memory
from qdiff._scaling import tail_knots, tame
from qdiff._seeding import draw_seed
from qdiff._traits import is_processor
from qdiff.noise.description import resolve_edges
from qdiff.variational._ansatz import Ansatz
from qdiff.variational._ansatz_layer import AnsatzLayer
from qdiff.variational._data import Rows, rescaled, standardiser
from qdiff.variational._design import Design
from qdiff.variational._fitted import FittedModel
from qdiff.variational._layer import ReuploadingLayer
from qdiff.variational._losses import RowLoss, resolve_loss
from qdiff.variational._objective import Objective
from qdiff.variational._optimizers import resolve_optimizer
from qdiff.variational._state import TrainingState
from qdiff.variational._training import Settings, Trainer
from qdiff.variational._weights import Penalty

_BYTES_PER_ANGLE = 32  # itself, its gradient, and their temporaries
_READOUT_SPREAD = 0.3
_WIDEST_FULL_SPREAD = 16
_RANGE_MARGIN = 0.05  # of the training range, on each side


class TrainableModel(FittedModel):
    """Its methods bind new fitted attributes, and change no old one, as `all_or_nothing` asks."""

    _losses: ClassVar[Mapping[str, RowLoss]]

    def _importance(self, rows: Rows) -> Floats | None:
        """How much each row's loss counts, where that is no number of repeats."""
        return None

    def _weighed(self, rows: Rows) -> Rows:
        if (importance := self._importance(rows)) is None:
            return rows
        return rows._replace(weight=importance if rows.weight is None else rows.weight * importance)

    def _first_state(
        self, design: Design, rows: Rows, n_outputs: int, rng: np.random.Generator
    ) -> TrainingState:
        """Set the model up for a design, with random weights."""
        X, targets = to_numpy(rows.X), to_numpy(rows.y)
        self._layer = layer = self._new_layer(design, X.shape[1], rng)
        self.design_ = design._replace(n_qubits=layer.n_qubits)._asdict()
        shape = (layer.out_features, n_outputs)
        if not self.readout and n_outputs > shape[0]:
            need = f"n_qubits={n_outputs}" if self.ansatz is None else "as many expectations"
            raise ValueError(f"With readout=False, {n_outputs} outputs need {need}.")
        spread = _READOUT_SPREAD * min(1, math.sqrt(_WIDEST_FULL_SPREAD / shape[0]))
        self.readout_coef_ = rng.normal(0, spread, shape) if self.readout else np.eye(*shape)
        self.readout_intercept_ = np.zeros(n_outputs)
        self.x_knots_ = tail_knots(X) if self.standardize and design.tame_tails else {}
        X = tame(X, self.x_knots_)
        self.x_mean_, self.x_scale_ = standardiser(X, "X", self.standardize, rows.weight)
        self.x_range_ = np.zeros((2, X.shape[1])) if self.standardize else None
        weights = self._weights()
        if self.ansatz is None:
            # Training cannot correct the weights of a feature that is always 0, so they start at 0.
            weights.circuit[0][..., ~(self.x_mean_ != X).any(axis=0)] = 0
        if self.readout and targets.ndim == 2:
            weights.coef[:, ~targets.any(axis=0)] = 0  # a constant target is predicted exactly
        flat = to_numpy(weights.flatten())
        adam = Adam.start(flat, self._betas())
        return TrainingState(flat, flat.copy(), flat.copy(), adam, draw_seed(rng))

    def _new_layer(
        self, design: Design, n_features: int, rng: np.random.Generator
    ) -> ReuploadingLayer | AnsatzLayer:
        options: dict = {"backend": self.backend, "shots": self.shots, "random_state": rng}
        options |= {"diff_method": self.diff_method, "weight_scale": design.weight_scale}
        if self.ansatz is None:
            size = design.n_qubits, design.n_layers
            return ReuploadingLayer(n_features, *size, edges=self.edges, **options)
        layer = AnsatzLayer(self.ansatz, n_features, **options)
        if self.n_qubits not in ("auto", layer.n_qubits):
            raise ValueError(
                f"n_qubits is {self.n_qubits!r}, and the ansatz has {layer.n_qubits} wires. "
                "With an ansatz, leave n_qubits out."
            )
        return layer

    def _warm_state(self, n_outputs: int) -> TrainingState:
        design, layer = self._overruled(self._design), self._layer
        fitted = (*self._design[:2], len(self.readout_intercept_))
        if fitted != (asked := (*design[:2], n_outputs)):
            raise ValueError(
                f"warm_start cannot change (qubits, layers, outputs) from {fitted} to {asked}. "
                "Set warm_start=False to start again."
            )
        if _identity(self.ansatz) != _identity(getattr(layer, "ansatz", None)):
            raise ValueError("warm_start cannot change the ansatz. Set warm_start=False.")
        if not is_processor(self.edges):  # whose best qubits change with each calibration
            edges = None if self.edges is None else in_layers(resolve_edges(self.edges, fitted[0]))
            if edges != getattr(layer, "edges", None):
                raise ValueError("warm_start cannot change edges. Set warm_start=False.")
        if self.optimizer == "auto" and self.shots is not None:
            design = design._replace(optimizer="adam")
        self.design_ = design._asdict()
        state, weights = copy.deepcopy(self._state), to_numpy(self._weights().flatten())
        # Early stopping went back to an earlier epoch, or the user has set weights by hand.
        if not np.array_equal(weights, state.average):
            state.weights, state.average, state.memory = weights, weights.copy(), {}
        state.best_loss, state.stale_epochs, state.adam.betas = math.inf, 0, self._betas()
        return state

    def _train(
        self,
        state: TrainingState,
        objective: Objective,
        settings: Settings,
        after_step: Callable[[], None],
        callback: Callable[..., object] | None,
    ) -> None:
        """Train the present design from ``state``, and adopt the result."""
        X = objective.train.X
        arguments = self._layer._arguments(to_numpy(X[:1]), self._weights().circuit)
        per_row = _BYTES_PER_ANGLE * sum(math.prod(argument.shape) for argument in arguments)
        n_bytes = per_row * len(X) / settings.batches
        require_memory(n_bytes, "A batch's angles", "Use Adam on smaller batches, or fewer layers.")

        may_stop = not fits_are_provisional()  # a dry run counts the most that a fit can cost

        def stops() -> bool:
            if callback is None:
                return False
            self._adopt(state, to_numpy(state.average))
            answer = callback(self)
            return isinstance(answer, bool | np.bool_) and bool(answer) and may_stop

        state.move(objective.circuits.torch_device)
        Trainer(objective, settings, state, self._weights()).run(after_step, stops)
        self._adopt(state.move("cpu"), to_numpy(state.best))

    def _objective(self, train: Rows, held_out: Rows | None) -> Objective:
        device, design = torch.device(check_torch_device(self.torch_device)), self._design

        def prepared(rows: Rows) -> Rows:
            X = rescaled(tame(to_numpy(rows.X), self.x_knots_), self.x_mean_, self.x_scale_, "X")
            if self.x_range_ is not None:
                margin, (low, high) = _RANGE_MARGIN * np.ptp(X, axis=0), self.x_range_
                low, high = np.minimum(low, X.min(0) - margin), np.maximum(high, X.max(0) + margin)
                self.x_range_ = np.array([low, high])
            return (
                self._weighed(rows)
                ._replace(X=X)
                .normalised()
                .map(lambda column: on_device(column, device))
            )

        alpha = check_number("alpha", design.alpha)
        optimizer, _ = resolve_optimizer(design.optimizer)
        return Objective(
            layer=self.layer_,
            circuits=self.layer_._circuits_on(device),
            method=self.diff_method if optimizer.needs_gradient else None,
            loss=resolve_loss(self.loss, self._losses),
            penalty=Penalty(design.penalty, alpha, train.count, self.ansatz is None),
            train=prepared(train),
            held_out=held_out and prepared(held_out),
            keeps_rows_apart=optimizer.needs_row_gradients,
            is_classifier=train.y.ndim == 1,
        )

    def _adopt(self, state: TrainingState, flat: np.ndarray) -> None:
        weights = self._weights().unflatten(flat.copy())
        self._layer = self._layer._with_weights(weights.circuit)
        self.readout_coef_, self.readout_intercept_ = map(to_numpy, weights[1:])
        self.loss_curve_, self.validation_curve_ = [*state.loss_curve], [*state.validation_curve]
        self.n_qubits_ = self._layer.n_qubits
        self.n_iter_, self.n_steps_ = len(state.loss_curve), state.steps
        self._state = state


def _identity(ansatz: Ansatz | None) -> object:
    return ansatz and (ansatz.function, ansatz.shape)
