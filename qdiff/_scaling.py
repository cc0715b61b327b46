"""Features and targets of any size, whose squares may overflow or vanish, and heavy tails."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_array

from qdiff._arrays import Floats

_LARGEST = 1e300  # leaves room for differences and sums
_HEAVY = 1.5  # the standard deviation, over that of a normal distribution with the same quartiles
_NORMAL_QUARTILE_RANGE = 1.349
_FEWEST_FOR_A_TAIL = 20
_SCORE_STEP = 0.5  # closer knots would follow the sample's noise


def moments(values: Floats, name: str, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """Each column's mean and standard deviation. A constant column has its value, and 1."""
    unit = _unit(values)
    if (unit > _LARGEST).any():
        raise ValueError(f"{name} holds values too large to standardise. Rescale them below 1e299.")
    scaled = values / unit
    mean = np.average(scaled, axis=0, weights=weights)
    scaled -= mean
    spread = unit * np.sqrt(np.average(np.square(scaled, out=scaled), axis=0, weights=weights))
    # A constant column's spread is rounding error, which must not be blown up.
    varies = (np.ptp(values, axis=0) > 0) & (spread > 0)
    return np.where(varies, unit * mean, values[0]), np.where(varies, spread, 1.0)


def tail_knots(X: Floats) -> dict[int, Floats]:
    """For each column with a heavy tail, the quantiles that `tame` maps to normal scores.

    Only distinct values count, so that repeats, such as the zeros of a sparse column, hide no tail.
    """
    knots = {}
    for column in range(X.shape[1]):
        values = np.unique(X[:, column])
        if len(values) < _FEWEST_FOR_A_TAIL:
            continue
        scaled = values / _unit(values)
        low, high = np.quantile(scaled, [0.25, 0.75])
        if scaled.std() > _HEAVY * (high - low) / _NORMAL_QUARTILE_RANGE:
            knots[column] = np.quantile(values, ndtr(_normal_scores(len(values))))
    return knots


def tame(X: Floats, knots: Mapping[int, Floats]) -> Floats:
    """``X`` with the columns in ``knots`` mapped, in order, to a standard normal distribution."""
    tamed = X.copy() if knots else X
    for column, quantiles in knots.items():
        scores = _SCORE_STEP * (np.arange(len(quantiles)) - len(quantiles) // 2)
        tamed[:, column] = np.interp(X[:, column], quantiles, scores)
    return tamed


def _normal_scores(n_values: int) -> Floats:
    """Evenly spaced, and as far out as so many values reach."""
    reach = math.ceil(-ndtri(0.5 / n_values) / _SCORE_STEP)
    return _SCORE_STEP * np.arange(-reach, reach + 1)


def has_usual_range(values: Floats, low: float = 1e-6, high: float = 1e6) -> bool:
    """Whether the widest column's range is one that a model can learn from as it is."""
    with np.errstate(over="ignore", invalid="ignore"):
        return bool(low <= np.ptp(values, axis=0).max() <= high)


def check_range(
    values: Floats, name: str, advice: str, low: float = 1e-6, high: float = 1e6
) -> None:
    if not has_usual_range(values, low, high) and (values != values[0]).any():
        raise ValueError(
            f"{name} varies too little or too much to be learnt without standardising: its size is "
            f"about {np.abs(values).max():.0e}. Rescale {name}, or {advice}."
        )


class ScaleFreeRegressor(RegressorMixin):
    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The coefficient of determination R², for targets of any size."""
        targets = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        predictions = self.predict(X)
        true, found = (values.reshape(len(values), -1) for values in (targets, predictions))
        unit = _unit(true) if true.shape == found.shape else 1
        return r2_score(true / unit, found / unit, sample_weight=sample_weight)


def _unit(values: Floats) -> Floats:
    """A power of two near each column's largest size. Dividing by it rounds nothing."""
    return np.ldexp(0.5, np.frexp(np.abs(values).max(axis=0))[1])
