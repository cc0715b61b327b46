"""Choosing a matrix and C by cross-validation on the training rows."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self, TypeVar

import numpy as np

from qdiff._arrays import Floats, Integers
from qdiff.kernels._problems import Problem
from qdiff.kernels._rows import submatrix

Key = TypeVar("Key", bound=Hashable)
Split = tuple[Integers, Integers]
"""The rows that a fold holds out, and those that it trains on."""

#: With fewer distinct rows, a fold says too little to overrule the usual settings.
FEWEST_ROWS = 25
_MOST_ROWS = 1024
# Successive halving: the share of all candidates that goes on after each of the five folds, and the
# most rows that a trial fit gets there. Its time grows with their square, while judging it on all
# held-out rows costs next to nothing. More features than these need more rows, in proportion.
_SURVIVING_SHARES, _FEWEST_SURVIVORS = (1 / 3, 1 / 6, 1 / 12, 1 / 16, 0), 3
_TRIAL_ROWS, _FEW_FEATURES = (192, 192, 256, 384, 384), 6
# A trial fit is rough. One that runs out of steps, as with a large C on noisy rows, foretells a
# slow final fit, and must win clearly.
_TOLERANCE, _STEPS_A_ROW, _HANDICAP = 1e-2, 20, 1.05


@dataclass
class CrossValidation:
    """Some training ``rows``, the ``problem`` on them, and the fold that holds out each."""

    rows: Integers
    problem: Problem
    folds: Integers
    n_features: int

    @classmethod
    def of(cls, problem: Problem, X: Floats) -> Self:
        """Deal rows out in order, so that folds are alike and depend on no seed."""
        order = np.lexsort(X.T[::-1])
        problem = problem.restrict(order).without_names().without_outliers()
        rows = np.arange(len(X))
        if len(rows) > _MOST_ROWS:
            rows = problem.choose_rows(_MOST_ROWS, np.random.default_rng(0))
        problem = problem.restrict(rows)
        return cls(order[rows], problem, problem.folds(len(_SURVIVING_SHARES)), X.shape[1])

    def part_of(self, gram: Floats) -> Floats:
        """The entries among our rows, of the matrix of all training rows."""
        return submatrix(gram, self.rows, self.rows)

    def choose(self, grams: Mapping[Key, Floats], penalties: Sequence[float]) -> tuple[Key, float]:
        """The best pair of a matrix of ``rows`` and a C, if it clearly beats the usual one.

        That is the first matrix with the problem's own C. Among so many candidates some look
        better by chance, so the gain in errors must pass its standard error.
        """
        usual = next(iter(grams)), self.problem.C
        splits = self._splits()
        key, C = self._race(grams, penalties, splits)
        if (key, C) == usual:
            return usual
        usual_errors = self._errors(grams[usual[0]], self.problem.C, splits)
        gains = usual_errors - self._errors(grams[key], C, splits)
        is_clear = gains.sum() > np.sqrt(len(gains)) * gains.std()
        return (key, C) if is_clear else usual

    def _errors(self, gram: Floats, C: float, splits: list[Split]) -> Floats:
        """The error of each row while it is held out."""
        errors = []
        for held, kept in splits:
            trial, steps = replace(self.problem.restrict(kept), C=C), _STEPS_A_ROW * len(kept)
            coefficients, intercepts, _ = trial.solve_within(
                submatrix(gram, kept, kept), steps, _TOLERANCE
            )
            scores = submatrix(gram, held, kept) @ coefficients + intercepts
            errors.append(self.problem.restrict(held).errors(scores))
        return np.concatenate(errors)

    def _splits(self) -> list[Split]:
        splits, rng = [], np.random.default_rng(0)
        for fold, size in enumerate(_TRIAL_ROWS):
            most = size * max(self.n_features, _FEW_FEATURES) // _FEW_FEATURES
            held, kept = np.flatnonzero(self.folds == fold), np.flatnonzero(self.folds != fold)
            if len(kept) > most:
                kept = kept[self.problem.restrict(kept).choose_rows(most, rng)]
            splits.append((held, kept))
        return splits

    def _race(
        self, grams: Mapping[Key, Floats], penalties: Sequence[float], splits: list[Split]
    ) -> tuple[Key, float]:
        """The pair of least held-out loss. Ties go to the earlier one."""
        losses = dict.fromkeys(product(grams, penalties), 0.0)
        for (held, kept), share in zip(splits, _SURVIVING_SHARES, strict=True):
            training, held_out = self.problem.restrict(kept), self.problem.restrict(held)
            for key, gram in grams.items():
                if alive := [C for C in penalties if (key, C) in losses]:
                    matrices = submatrix(gram, kept, kept), submatrix(gram, held, kept)
                    found = _held_out_losses(training, held_out, *matrices, alive)
                    for C, loss in zip(alive, found, strict=True):
                        losses[key, C] += loss
            survivors = max(_FEWEST_SURVIVORS, int(share * len(grams) * len(penalties)))
            best = set(sorted(losses, key=losses.__getitem__)[:survivors])
            losses = {candidate: loss for candidate, loss in losses.items() if candidate in best}
        return min(losses, key=losses.__getitem__)


def _held_out_losses(
    training: Problem, held_out: Problem, gram: Floats, cross: Floats, penalties: Sequence[float]
) -> list[float]:
    """The loss at each C, in rising order."""
    losses: list[float] = []
    for C in penalties:
        trial, steps = replace(training, C=C), _STEPS_A_ROW * len(gram)
        coefficients, intercepts, converged = trial.solve_within(gram, steps, _TOLERANCE)
        loss = held_out.prediction_loss(cross @ coefficients + intercepts)
        losses.append(loss if converged else _HANDICAP * loss)
        # Once no coefficient reaches its bound, a larger C gives the same machine.
        is_unbound = (np.abs(coefficients) < 0.999 * C * training.weights[:, None]).all()
        is_slower_and_worse = not converged and losses[-1] > min(losses)
        if (converged and is_unbound) or is_slower_and_worse:
            break
    return losses + losses[-1:] * (len(penalties) - len(losses))
