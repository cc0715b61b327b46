"""Training in mini-batches, with weight averaging and early stopping, resumable at any step."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from tqdm.auto import tqdm

from qdiff._arrays import Array, like, on_device, to_numpy
from qdiff.variational._data import Rows
from qdiff.variational._objective import Evaluation, Objective
from qdiff.variational._optimizers import Optimizer
from qdiff.variational._state import TrainingState
from qdiff.variational._weights import Weights

_LEAST_GAIN = 1e-4
_HELD_OUT_ROWS_A_CALL = 1024


@dataclass
class Settings:
    """How to train. The estimators' documentation describes each value."""

    optimizer: Callable[[TrainingState, Array], Optimizer]
    epochs: int
    batches: int
    learning_rate: float
    averaging: float
    threshold: float
    patience: float
    train_readout: bool
    verbose: bool
    keeps_best: bool = True

    def without_stopping(self, epochs: int) -> "Settings":
        """For a run of just so many epochs, whose last weights are its result."""
        return replace(self, epochs=epochs, patience=math.inf, keeps_best=False)


class Trainer:
    """Trains a state. A step runs the circuits twice: for the loss and for its gradient."""

    def __init__(
        self, objective: Objective, settings: Settings, state: TrainingState, shapes: Weights
    ) -> None:
        self.objective, self.settings, self.state = objective, settings, state
        flat_rates = 0 * state.weights + settings.learning_rate
        self._weights, self._average, rates = map(
            shapes.unflatten, (state.weights, state.average, flat_rates)
        )
        if objective.penalty.has_frequencies:
            # Adam moves every weight alike, so an angle that sums many features would move too far.
            rates.circuit[0][...] *= min(1, 2 / math.sqrt(objective.layer.in_features))
        for readout in rates.coef, rates.intercept:
            readout[...] *= settings.train_readout
        self._optimizer = settings.optimizer(state, flat_rates)
        # Where the held-out loss decides nothing, one call of the circuit scores many epochs.
        self._defers_scores = objective.held_out is not None and not settings.keeps_best

    def run(self, after_step: Callable[[], None], stops: Callable[[], bool]) -> None:
        """Train until a rule says to stop, or ``stops`` does. The result is ``state.best``."""
        state, epochs, hidden = self.state, self.settings.epochs, not self.settings.verbose
        with tqdm(initial=len(state.loss_curve), total=epochs, unit="epoch", disable=hidden) as bar:
            while len(state.loss_curve) < epochs:
                goes_on = self._epoch(after_step)
                if stops() or not goes_on:
                    break
                bar.set_postfix_str(f"loss {state.loss_curve[-1]:.3g}", refresh=False)
                bar.update()
        self._score_deferred()
        if state.loss_curve[-1] < self.settings.threshold:
            state.best[:] = state.weights
        elif (
            not self.settings.keeps_best
            or self.objective.held_out is None
            or state.validation_curve[-1] == state.best_loss
        ):
            state.best[:] = state.average

    def _epoch(self, after_step: Callable[[], None]) -> bool:
        """Run what is left of an epoch, and say whether training goes on."""
        state, layer, n_rows = self.state, self.objective.layer, len(self.objective.train.X)
        batches = self._batches()
        for indices in batches[state.batch :]:
            # Shots are seeded by the step, so a resumed run draws those of an unbroken one.
            if layer.shots is not None:
                layer.seed_shots([state.seed, 1, state.steps])
            state.batch += 1
            rows, is_last = self.objective.train.take(indices), state.batch == len(batches)
            candidate = self._average if is_last and not self._defers_scores else None
            evaluation, held_out_outputs = self._evaluate(rows, candidate)
            state.epoch_loss += len(rows.X) / n_rows * evaluation.loss
            if is_last and not self._close_epoch(held_out_outputs):
                return False
            if not self._step(evaluation):
                return False
            after_step()
        return True

    def _batches(self) -> list[Array | slice]:
        n_rows, count = len(self.objective.train.X), self.settings.batches
        if count == 1:
            return [slice(None)]
        rng = np.random.default_rng([self.state.seed, 0, len(self.state.loss_curve)])
        order = on_device(rng.permutation(n_rows), self.objective.circuits.torch_device)
        return [order[first::count] for first in range(count)]

    def _evaluate(self, rows: Rows, candidate: Weights | None) -> tuple[Evaluation, Array | None]:
        known, self._optimizer.next_evaluation = self._optimizer.next_evaluation, None
        if known is None:
            return self.objective.evaluate(self._weights, rows, candidate)
        if candidate is None or self.objective.held_out is None:
            return known, None
        return known, self.objective.held_out_outputs(candidate)

    def _close_epoch(self, held_out_outputs: Array | None) -> bool:
        state, held_out, watched = self.state, self.objective.held_out, self.state.epoch_loss
        if not math.isfinite(watched):
            raise ValueError("Training diverged: the loss is not finite. Lower learning_rate.")
        state.loss_curve.append(watched)
        state.batch, state.epoch_loss = 0, 0.0
        if held_out is not None and held_out_outputs is not None:
            watched, _ = self.objective.loss(held_out_outputs, held_out.y, held_out.weight)
            state.validation_curve.append(watched)
        elif held_out is not None:
            unscored = state.memory.setdefault("unscored", [])
            unscored.append(to_numpy(state.average).copy())
            if len(unscored) * len(held_out.X) >= _HELD_OUT_ROWS_A_CALL:
                self._score_deferred()
        has_gained = watched < state.best_loss - _LEAST_GAIN
        state.stale_epochs = 0 if has_gained else state.stale_epochs + 1
        if watched < state.best_loss:
            state.best_loss, state.best[:] = watched, state.average
        reached = state.loss_curve[-1] < self.settings.threshold
        return not reached and state.stale_epochs < self.settings.patience

    def _score_deferred(self) -> None:
        """Extend the validation curve by the epochs whose weights have been waiting."""
        state = self.state
        if unscored := state.memory.pop("unscored", None):
            candidates = [self._average.unflatten(like(flat, state.average)) for flat in unscored]
            state.validation_curve += self.objective.held_out_losses(candidates)

    def _step(self, evaluation: Evaluation) -> bool:
        state, goes_on = self.state, self._optimizer.step(evaluation)
        state.steps += 1
        # The average forgets its start quickly, so that short runs gain from it too.
        uptake = max(1 - self.settings.averaging, 9 / (8 + state.steps))
        state.average += uptake * (state.weights - state.average)
        return goes_on
