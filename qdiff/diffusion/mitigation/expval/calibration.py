"""What the held-out errors of known circuits say of the linear estimate.

Coherent errors turn the state, and so mix the observables in a way that changes smoothly with the
angles. A Gaussian process learns that mixing. Its kernel is a product with the inner product of
the rows' estimates, so the correction is linear in what was measured: no data, no correction.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from qdiff._arrays import Floats
from qdiff.diffusion.mitigation.expval.decay import Linear
from qdiff.diffusion.mitigation.expval.design import likeness
from qdiff.diffusion.mitigation.expval.pooling import Pooled, pool
from qdiff.diffusion.mitigation.expval.runs import Cells, Runs

FEWEST_KNOWN = 4
_LENGTHS = (4, 1, 0.5, 0.25, 0.125)  # as multiples of the usual distance between rows
_STRENGTHS = (0.3, 1, 3, 10, 30)  # the mixing's variance, as a multiple of the rest
_LEAST_EVIDENCE = 2.0  # in favour of any mixing, as a logarithm
_PRIOR_WEIGHT = 6.0  # the model's own error bars count as much as this many held-out errors
_LEAST_SCALE = 0.7
_MEAN_SIZE = np.sqrt(2 / np.pi)  # of a standard normal number


class _Mixing(NamedTuple):
    length: float
    strength: float


class Calibration:
    """A correction, and a factor on the error bars. With too few known rows there is neither.

    Attributes
    ----------
    errors : ndarray
        The held-out errors after both, in units of their error bars.
    """

    def __init__(self, known: Runs, held_out: Linear | None, length: float) -> None:
        self._mixing: _Mixing | None = None
        self._unexplained, self._scale, self.errors = 1.0, 1.0, np.empty(0)
        if held_out is None:
            return
        self._angles, self._estimates = known.angles, held_out.mean.clip(-1, 1)
        self._norm = np.mean(np.sum(self._estimates**2, axis=1)) + 1e-12
        self._units = np.sqrt(np.median(held_out.variance, axis=0))
        self._noise = np.diag(np.mean(held_out.variance / self._units**2, axis=1))
        errors = (known.answers - held_out.mean) / self._units
        self._fit_mixing(errors, length)
        if self._mixing:
            # The errors that the process would leave, had it not seen each row.
            diagonal = self._inverse.diagonal()
            correction = errors - self._coefficients / diagonal[:, None]
            doubt = 1 / diagonal - self._noise.diagonal()
            held_out = self._corrected(held_out, correction, doubt)
        pooled = pool(self._rescaled(held_out))
        errors = np.ravel((known.answers - pooled.mean) / pooled.error)
        size = (np.abs(errors).sum() / _MEAN_SIZE + _PRIOR_WEIGHT) / (errors.size + _PRIOR_WEIGHT)
        self._scale = max(size, _LEAST_SCALE)
        self.errors = errors / size

    def apply(self, angles: Floats, linear: Linear) -> Pooled:
        """The estimates of other rows, corrected and pooled, with calibrated error bars."""
        if self._mixing:
            estimates = linear.mean.clip(-1, 1)
            kernel = self._kernel(self._mixing, angles, estimates)
            own = self._mixing.strength * np.sum(estimates**2, axis=1) / self._norm
            doubt = own - np.vecdot(kernel @ self._inverse, kernel)
            linear = self._corrected(linear, kernel @ self._coefficients, doubt)
        pooled = pool(self._rescaled(linear))
        return pooled._replace(error=self._scale * pooled.error)

    def _fit_mixing(self, errors: Cells, length: float) -> None:
        """Choose the mixing, or none, by its evidence, with the errors' size left free."""

        def covariance(mixing: _Mixing) -> Floats:
            return self._noise + self._kernel(mixing, self._angles, self._estimates)

        def variance(mixing: _Mixing) -> float:
            squares = np.sum(errors * np.linalg.solve(covariance(mixing), errors))
            return (squares + _PRIOR_WEIGHT) / (errors.size + _PRIOR_WEIGHT)

        def cost(mixing: _Mixing) -> float:
            volume = errors.shape[1] * np.linalg.slogdet(covariance(mixing))[1]
            price = _LEAST_EVIDENCE if mixing.strength else 0
            return (errors.size * np.log(variance(mixing)) + volume) / 2 + price

        choices = [_Mixing(length * share, size) for share, size in product(_LENGTHS, _STRENGTHS)]
        best = min([_Mixing(length, 0), *choices], key=cost)
        self._unexplained = variance(best)
        if best.strength:
            self._mixing, self._inverse = best, np.linalg.inv(covariance(best))
            self._coefficients = self._inverse @ errors

    def _kernel(self, mixing: _Mixing, angles: Floats, estimates: Cells) -> Floats:
        overlaps = estimates @ self._estimates.T / self._norm
        return mixing.strength * likeness(angles, self._angles, mixing.length) * overlaps

    def _corrected(self, linear: Linear, correction: Cells, doubt: Floats) -> Linear:
        scatter = linear.scatter + np.maximum(doubt, 0)[:, None] * self._units**2
        return linear._replace(mean=linear.mean + correction * self._units, scatter=scatter)

    def _rescaled(self, linear: Linear) -> Linear:
        """Errors beyond those expected are scatter, which more shots would not remove."""
        if self._unexplained >= 1:
            excess = (self._unexplained - 1) * linear.variance
            return linear._replace(scatter=linear.scatter + excess)
        share = max(self._unexplained, 0.0 if self._mixing else _LEAST_SCALE**2)
        return linear._replace(
            scatter=share * linear.scatter,
            common=np.sqrt(share) * linear.common,
            proportional=share * linear.proportional,
        )
