"""What held-out known circuits say: which estimate to trust how far, and how large errors are."""

import numpy as np

from qdiff.diffusion.mitigation.expval.decay import Linear
from qdiff.diffusion.mitigation.expval.mixing import Mixing, Prediction
from qdiff.diffusion.mitigation.expval.pooling import Pooled, pool
from qdiff.diffusion.mitigation.expval.runs import Cells, Runs

FEWEST_KNOWN = 4
_FURTHEST = 3.0  # standard errors that the regression may move a value
_PRIOR_WEIGHT = 6.0  # the model's own word counts as much as this many held-out errors
_CAUTION = 2.0  # the same, against the regression
_LEAST_SCALE = 0.7
_MEAN_SIZE = np.sqrt(2 / np.pi)  # of a standard normal number


class Calibration:
    """A blend with the regression, and factors on the error bars. It needs `FEWEST_KNOWN` rows.

    Attributes
    ----------
    errors : ndarray
        The held-out errors that are left, in units of their error bars.
    """

    def __init__(self, known: Runs, held_out: Linear, length: float) -> None:
        self._excess = _size((known.answers - held_out.mean) / np.sqrt(held_out.variance)) ** 2 - 1
        pooled = self._pooled(held_out)
        units = np.sqrt(np.median(pooled.error**2, axis=0))
        self._mixing = Mixing(known, units, length)
        own, other = (
            (known.answers - mean.clip(-1, 1)) / units
            for mean in (pooled.mean, self._mixing.held_out.mean)
        )
        gap = np.sum((own - other) ** 2) + _CAUTION * np.mean(own**2) + 1e-12
        self._weight = np.clip(np.sum(own * (own - other)) / gap, 0, 1)
        # Few rows say little of each observable's own error, so they share one factor.
        self._other_variance = np.mean(other**2) * units**2
        blend = self._blended(pooled, self._mixing.held_out)
        errors = (known.answers - blend.mean) / blend.error
        self._scale, self.errors = max(_size(errors), _LEAST_SCALE), errors.ravel() / _size(errors)

    def apply(self, runs: Runs, linear: Linear) -> Pooled:
        """The estimates of other rows: pooled, blended, and with calibrated error bars."""
        blend = self._blended(self._pooled(linear), self._mixing.predict(runs))
        return blend._replace(error=self._scale * blend.error)

    def _pooled(self, linear: Linear) -> Pooled:
        """Errors beyond those expected are scatter, which more shots would not remove."""
        scatter = linear.scatter + max(self._excess, 0) * linear.variance
        return pool(linear._replace(scatter=scatter))

    def _blended(self, pooled: Pooled, other: Prediction) -> Pooled:
        # The regression counts for less in a row that is unlike the known ones.
        strangeness = np.maximum(other.doubt / 2, 1)
        weight = self._weight / (1 + (1 - self._weight) * (strangeness - 1))
        reach = _FURTHEST * np.sqrt(pooled.linear.variance)
        change = np.clip(weight * (other.mean - pooled.mean), -reach, reach)
        other_variance = np.maximum(other.doubt, 1) * self._other_variance
        variance = (1 - weight) * pooled.error**2 + weight * other_variance
        return pooled._replace(mean=pooled.mean + change, error=np.sqrt(variance))


def _size(errors: Cells) -> float:
    """The standard deviation, from the mean size, which a few outliers do not sway."""
    return (np.abs(errors).sum() / _MEAN_SIZE + _PRIOR_WEIGHT) / (errors.size + _PRIOR_WEIGHT)
