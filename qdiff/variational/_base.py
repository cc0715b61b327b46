"""How the regressor and the classifier are fitted: the data, the search, and the checkpoint."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_regressor

from qdiff._arrays import Floats, on_device, to_numpy
from qdiff._fitting import all_or_nothing
from qdiff._limits import require_memory
from qdiff._seeding import device_rng, make_rng
from qdiff.devices.ibm import restart_seed
from qdiff.storage import Checkpoint, Storable, schema
from qdiff.variational._data import Rows, hold_out, merged
from qdiff.variational._design import WIDE_EPOCHS, Design, Trial, choose, explains_all
from qdiff.variational._objective import Objective
from qdiff.variational._state import TrainingState
from qdiff.variational._trainable import TrainableModel

# These settings change where and how visibly a fit runs, but not its result.
_INCIDENTAL = ("checkpoint_dir", "verbose", "n_jobs", "callback")


@dataclass
class Progress(Storable):
    """What a checkpoint holds: the designs that were tried, and the run that is under way."""

    seed: int
    trials: list[Trial] = field(default_factory=list)
    state: TrainingState | None = None

    _schema = schema("seed", "trials", "state")


class VariationalEstimator(TrainableModel, ABC):
    """Tries the designs that its parameters leave open, and trains the best."""

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train the model. If that fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : array-like of shape (rows, features)
        y : array-like of shape (rows,), or (rows, outputs) for the regressor
        sample_weight : array-like of shape (rows,), optional
            How many times each row counts.

        Returns
        -------
        self
        """
        self._check_parameters()
        warm = bool(self.warm_start) and self.__sklearn_is_fitted__()
        rows = self._read(X, y, sample_weight, warm)
        n_bytes = 3 * to_numpy(rows.X).nbytes
        require_memory(n_bytes, f"Training on {len(rows.X):,} rows", "Use a sample of them.")
        # With shots each copy of a row is a measurement, and a user's loss may take no weights.
        if self.shots is None and not callable(self.loss):
            rows = merged(rows)
        rows, n_outputs = self._with_targets(rows, warm)

        if warm:
            state = self._warm_state(n_outputs)
        else:
            rng = make_rng(restart_seed(self.random_state, self.backend, rows.X, rows.y))
            designs = self._designs(len(rows.X), rows.X.shape[1], n_outputs)
            state = self._first_state(designs[0], rows, n_outputs, rng)
        checkpoint = self._checkpoint(rows, state if warm else None)
        progress = checkpoint.restore() or Progress(state.seed)

        def save() -> None:
            checkpoint.update(lambda: progress)

        fraction = self.validation_fraction if self.early_stopping else 0
        train, held_out = hold_out(rows, fraction, progress.seed)
        if not warm and held_out and (len(designs) > 1 or self._may_untame()):
            self._search(designs, n_outputs, (rows, train, held_out), progress, save)
        else:
            progress.state = progress.state or state
            settings = self._settings(self._design, len(train.X), len(state.loss_curve))
            with self._explaining_width():
                objective = self._objective(train, held_out)
                self._train(progress.state, objective, settings, save, self.callback)
        checkpoint.finish()
        return self

    @abstractmethod
    def _read(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None, warm: bool
    ) -> Rows:
        """Check the data."""

    @abstractmethod
    def _with_targets(self, rows: Rows, warm: bool) -> tuple[Rows, int]:
        """The rows with the targets that a loss takes, and the number of outputs that it needs."""

    def _may_untame(self) -> bool:
        """Whether to try heavy tails as they are too, since a target may grow with the tail."""
        return bool(self.x_knots_) and self.tame_tails == "auto" and self._may_try_designs()

    def _search(
        self,
        designs: list[Design],
        n_outputs: int,
        data: tuple[Rows, Rows, Rows],
        progress: Progress,
        save: Callable[[], None],
    ) -> None:
        """Try each design on the held-out rows, and train the best as long again on all rows."""
        rows, train, held_out = data
        trials = progress.trials = [Trial(*trial) for trial in progress.trials]

        def start(design: Design) -> TrainingState:
            first = self._first_state(design, rows, n_outputs, make_rng(progress.seed))
            progress.state = progress.state or first
            return progress.state

        def best_of(designs: list[Design]) -> int:
            for design in designs[len(trials) :]:
                state, objective = start(design), self._objective(train, held_out)
                trials.append(self._try(state, objective, save))
                progress.state = None
            return choose(trials[: len(designs)], self._weighed(held_out).weight)

        best_of(designs[:1])
        if is_regressor(self) and self.loss == "auto" and explains_all(trials[0], held_out.y):
            designs = designs[:1]
        best = best_of(designs)
        if self._may_untame():
            designs = [*designs, designs[best]._replace(tame_tails=False)]
            best = best_of(designs)
        state, trial = start(designs[best]), trials[best]
        settings = self._settings(self._design, len(rows.X)).without_stopping(trial.epochs)
        self._train(state, self._objective(rows, None), settings, save, self.callback)
        self.validation_curve_ = trial.validation_curve[: self.n_iter_]

    def _try(self, state: TrainingState, objective: Objective, save: Callable[[], None]) -> Trial:
        settings = self._settings(self._design, len(objective.train.X))
        # A ridge keeps a design from overfitting better than a few held-out rows can.
        to_the_end = self._design.optimizer == "lbfgs" and self._design.penalty == "ridge"
        if to_the_end:
            settings = settings.without_stopping(min(settings.epochs, WIDE_EPOCHS))
        self._train(state, objective, settings, save, None)
        curve = self.validation_curve_
        epochs = settings.epochs if to_the_end else int(np.argmin(curve)) + 1
        return Trial(self._held_out_errors(objective), epochs, curve)

    def _held_out_errors(self, objective: Objective) -> Floats:
        assert objective.held_out is not None
        weights = self._weights()
        flat = on_device(weights.flatten(), objective.circuits.torch_device)
        outputs, targets = objective.held_out_outputs(weights.unflatten(flat)), objective.held_out.y
        if callable(self.loss):
            rows = map(slice, range(len(targets)), range(1, len(targets) + 1))
            return np.array([objective.loss(outputs[row], targets[row], None)[0] for row in rows])
        # For classes a bounded error, so that one confident mistake among few rows decides nothing.
        is_own = self.loss != "auto" and not objective.is_classifier
        errors, _ = self._losses[self.loss if is_own else "squared_error"](outputs, targets)
        return to_numpy(errors).reshape(len(targets), -1).mean(axis=1)

    def _checkpoint(self, rows: Rows, start: TrainingState | None) -> Checkpoint:
        identity = {k: v for k, v in self.get_params(deep=False).items() if k not in _INCIDENTAL}
        identity["edges"] = getattr(self._layer, "edges", None)
        rng = device_rng(self.backend)
        return Checkpoint(self.checkpoint_dir, identity, rows, start, rng=rng)
