"""The linear estimate: how far noise shrank each value, fitted to known circuits and to gains.

A value x is measured at each gain as

    y = x · exp(−readout − decay · (1 + excess)) + offset + scatter + shot noise.

The readout, the excess and the offsets are linear in normal parameters that the cells share. The
fit is Gauss and Newton's, with each unknown x integrated out under a flat prior. The spreads of
the parameters and of the scatter maximise the evidence (MacKay, Neural Computation 4, 415, 1992).
"""

from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np
from scipy import linalg, sparse

from qdiff._arrays import Floats
from qdiff.diffusion.mitigation.expval.design import EFFECTS, Design
from qdiff.diffusion.mitigation.expval.runs import ByGain, Cells, Prior, Runs

N_DRAWS = 128
_ITERATIONS = 10
_CELL_ITERATIONS = 3
_MOST_FOLDS = 16
_FLAT = 100.0  # the variance that stands in for a flat prior
_LARGEST_DECAY = 12.0
_PRIOR_WEIGHT = 4.0  # a default spread counts as much as this many observations

# The default scatter of a cell: of its decay, as a share of it; of its value, as a share of what
# noise took from a value of 1; and of its value at each gain by itself.
_DECAY_SCATTER, _VALUE_SCATTER, _GAIN_SCATTER = 0.06, 0.03, 0.003


class Linear(NamedTuple):
    """Estimates that are linear in the measured values, and the parts of their errors."""

    mean: Cells
    weights: ByGain  # of the measured values
    shots: Cells  # the variance from shot noise
    scatter: Cells  # the variance from errors that each cell has by itself
    common: Annotated[Floats, "rows observables draws"]  # draws of the errors that cells share
    proportional: Cells  # the part of the whole variance that scales with the value

    @property
    def variance(self) -> Cells:
        return self.shots + self.scatter + np.mean(self.common**2, axis=-1)

    def select(self, rows: slice | np.ndarray) -> "Linear":
        return Linear._make(field[rows] for field in self)


class _Tangent(NamedTuple):
    """The model of each cell, linearised about its best value."""

    value: Cells
    shrinking: ByGain
    weights: ByGain
    residual: ByGain
    jacobian: Annotated[Floats, "rows observables gains effects"]
    scatters: Annotated[Floats, "rows observables gains scatters"]  # each at its default size
    precision: Annotated[Floats, "rows observables gains gains"]


def overall_scale(runs: Runs, prior: Prior) -> float:
    """The one factor on every decay that fits best. It may be far from 1, so it is searched for."""
    values, errors = runs.values - prior.offsets[:, None], np.hypot(runs.errors, 0.02)

    def cost(scale: float) -> float:
        shrinking = np.exp(-np.minimum(prior.readout[:, None] + scale * runs.decay, _LARGEST_DECAY))
        fitted = np.vecdot(values, shrinking) / np.vecdot(shrinking, shrinking)
        ideal = np.where(np.isnan(runs.answers), fitted.clip(-1.2, 1.2), runs.answers)
        misfits = ((values - ideal[..., None] * shrinking) / errors) ** 2
        doubt = 0.4 if prior.is_calibrated else 1.5
        return 4 * np.log1p(misfits / 3).sum() + (np.log(scale) / doubt) ** 2

    return float(min(np.geomspace(1 / 50, 50, 61), key=cost))


class DecayFit:
    """The posterior of the shared parameters, given ``runs``."""

    def __init__(self, runs: Runs, prior: Prior, seed: int) -> None:
        self._runs, self._prior, self._scale = runs, prior, overall_scale(runs, prior)
        self._design = design = Design(runs, prior)
        self._normals = design.normals(N_DRAWS, seed)
        self._effects = design.effects(runs)
        self._mean = np.zeros(design.size)
        # Both are variances, as multiples of the defaults.
        self._spreads = np.ones(design.groups.max() + 1)
        self._scatters = np.ones((len(prior.readout), 3 + runs.n_gains))
        for iteration in range(_ITERATIONS):
            tangent = self._tangent(runs, self._effects, self._mean)
            information, gradient = _normal_equations(tangent, self._effects)
            precision = design.precision / self._spreads[design.groups]
            self._information = information + precision
            root = linalg.cholesky(self._information)
            step = linalg.cho_solve((root, False), gradient - precision @ self._mean)
            self._draws = linalg.solve_triangular(root, self._normals)
            if iteration < _ITERATIONS - 1:  # the information must be that at the final mean
                self._mean = self._mean + step
            if 0 < iteration < _ITERATIONS - 3:
                self._learn_spreads(root, precision)
                self._learn_scatters(tangent, step)

    def estimate(self, runs: Runs) -> Linear:
        """With several gains each row has a parameter, so ``runs`` must be the fitted ones."""
        return self._estimate(runs, self._design.effects(runs), self._mean, self._draws)

    def held_out(self) -> Linear:
        """The estimate of each known row, by a fit that was not told its answers."""
        known = np.flatnonzero(self._runs.is_known)
        folds = [known[start::_MOST_FOLDS] for start in range(min(len(known), _MOST_FOLDS))]
        order = np.argsort(np.concatenate(folds))
        parts = zip(*map(self._without_answers, folds), strict=True)
        return Linear._make(np.concatenate(part)[order] for part in parts)

    def _without_answers(self, rows: np.ndarray) -> Linear:
        runs, per_row = self._runs[rows], EFFECTS * len(self._prior.readout)
        effects = self._effects[(per_row * rows[:, None] + np.arange(per_row)).ravel()]
        told, untold = (
            _normal_equations(self._tangent(version, effects, self._mean), effects)
            for version in (runs, _unanswered(runs))
        )
        root = linalg.cholesky(self._information - told[0] + untold[0])
        mean = self._mean + linalg.cho_solve((root, False), untold[1] - told[1])
        return self._estimate(runs, effects, mean, linalg.solve_triangular(root, self._normals))

    def _estimate(
        self, runs: Runs, effects: sparse.csr_array, mean: Floats, draws: Floats
    ) -> Linear:
        tangent = self._tangent(_unanswered(runs), effects, mean)
        weights, drawn = tangent.weights, _by_cell(effects @ draws, runs.dropped.shape)
        slopes = np.vecmat(weights, tangent.jacobian)
        scatters = np.vecmat(weights, tangent.scatters) ** 2 * self._scatters
        proportional = np.vecmat(slopes[..., :2], drawn[:, :, :2])
        return Linear(
            mean=tangent.value,
            weights=weights,
            shots=np.sum((weights * runs.errors) ** 2, axis=-1),
            scatter=scatters.sum(axis=-1),
            common=proportional + np.vecmat(slopes[..., 2:], drawn[:, :, 2:]),
            proportional=np.mean(proportional**2, axis=-1) + scatters[..., 0],
        )

    def _tangent(self, runs: Runs, effects: sparse.csr_array, parameters: Floats) -> _Tangent:
        shared = _by_cell(effects @ parameters, runs.dropped.shape)
        excess, readout, offset, relaxation = np.split(shared, EFFECTS, axis=-1)
        readout, offset = (
            readout + self._prior.readout[:, None],
            offset + self._prior.offsets[:, None],
        )
        decay, is_unknown = self._scale * runs.decay, np.isnan(runs.answers)
        doubt = np.hypot(_DECAY_SCATTER, 0.6 * runs.dropped**0.5)[..., None] * np.maximum(
            1 + excess, 0.3
        )
        ones, identity = np.ones_like(decay), np.eye(runs.n_gains)
        # A cell's own excess, in units of `doubt`, and the part of its value that stands out.
        own, signal = np.zeros_like(excess), np.nan_to_num(runs.answers)
        for _ in range(_CELL_ITERATIONS):
            exponent = decay * np.maximum(1 + excess + doubt * own, 0)
            shrinking = np.exp(-np.clip(readout + exponent, -1, _LARGEST_DECAY))
            lost, expected = -np.expm1(-exponent), signal[..., None] * shrinking
            by_own = -expected * decay * doubt
            residual = runs.values - offset - relaxation * lost + by_own * own
            directions = [by_own, runs.misfit * self._scale, _VALUE_SCATTER * lost * shrinking**0.5]
            by_gain = _GAIN_SCATTER * ones[..., None] * identity
            scatters = np.concatenate([np.stack(directions, axis=-1), by_gain], axis=-1)
            covariance = scatters * self._scatters[:, None] @ scatters.mT
            precision = np.linalg.inv(covariance + runs.errors[..., None] ** 2 * identity)
            along = np.matvec(precision, shrinking)
            sureness = np.vecdot(along, shrinking)
            weights = along / sureness[..., None]
            value = np.where(is_unknown, np.vecdot(weights, residual), runs.answers)
            # An unknown value takes up whatever lies along its own direction.
            freedom = is_unknown / (sureness + 1 / _FLAT)
            precision -= freedom[..., None, None] * along[..., None] * along[..., None, :]
            residual = residual - value[..., None] * shrinking
            pull = np.vecdot(by_own, np.matvec(precision, residual))
            own = np.clip(self._scatters[:, 0] * pull, -4, 4)[..., None]
            signal = np.sign(value) * np.sqrt(np.clip(value**2 - freedom, 0, 1))
        jacobian = np.stack([-expected * decay, -expected, ones, lost], axis=-1)
        return _Tangent(value, shrinking, weights, residual, jacobian, scatters, precision)

    def _learn_spreads(self, root: Floats, precision: Floats) -> None:
        groups = self._design.groups
        inverse, _ = linalg.lapack.dpotri(root)
        covariance = inverse + np.triu(inverse, 1).T
        determined = np.bincount(groups, 1 - np.vecdot(precision, covariance))
        squares = np.bincount(groups, self._mean * (self._design.precision @ self._mean))
        self._spreads = (squares + _PRIOR_WEIGHT) / (determined + _PRIOR_WEIGHT)

    def _learn_scatters(self, tangent: _Tangent, step: Floats) -> None:
        """Each observable has its own scatter, which is drawn towards that of them all."""
        shape = tangent.value.shape
        probes = tangent.scatters.mT @ tangent.precision
        moved = np.matvec(tangent.jacobian, _by_cell(self._effects @ step, shape))
        squares = (self._scatters * np.matvec(probes, tangent.residual - moved)) ** 2
        unsure = probes @ tangent.jacobian @ _by_cell(self._effects @ self._draws, shape)
        seen = np.vecdot(probes, tangent.scatters.mT) - np.mean(unsure**2, axis=-1)
        squares, determined = squares.sum(axis=0), np.maximum(self._scatters * seen.sum(axis=0), 0)
        pooled = (squares.sum(axis=0) + _PRIOR_WEIGHT) / (determined.sum(axis=0) + _PRIOR_WEIGHT)
        self._scatters = (squares + _PRIOR_WEIGHT * pooled) / (determined + _PRIOR_WEIGHT)


def _unanswered(runs: Runs) -> Runs:
    return replace(runs, answers=np.full_like(runs.answers, np.nan))


def _by_cell(effects: Floats, shape: tuple[int, ...]) -> Floats:
    return effects.reshape(*shape, EFFECTS, *effects.shape[1:])


def _normal_equations(tangent: _Tangent, effects: sparse.csr_array) -> tuple[Floats, Floats]:
    """The information that the cells hold on the parameters, and their likelihood's gradient."""
    weighted = tangent.jacobian.mT @ tangent.precision
    blocks = (weighted @ tangent.jacobian).reshape(-1, EFFECTS, EFFECTS)
    cells = np.arange(len(blocks) + 1)
    diagonal = sparse.bsr_array((blocks, cells[:-1], cells), shape=(effects.shape[0],) * 2).tocsr()
    information = (effects.T @ (diagonal @ effects)).toarray()
    return information, effects.T @ np.matvec(weighted, tangent.residual).ravel()
