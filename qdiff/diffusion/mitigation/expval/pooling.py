"""Sharing strength among a row's observables, as far as the measurements show them to be alike.

Each row's values scatter by some spread about some mean. How often each size of those two occurs
is learnt from the estimates alone (empirical Bayes), so no simulated value has a say.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from qdiff.diffusion.mitigation.expval.decay import Linear
from qdiff.diffusion.mitigation.expval.runs import Cells

_SIZES = np.geomspace(0.005, 0.64, 8)
_PRIOR_ROWS = 4.0  # the default belief in each size counts as much as this many rows
_ITERATIONS = 20
_FURTHEST = 2.0  # standard errors that a value may move, so that an odd one out is followed


class Pooled(NamedTuple):
    mean: Cells
    error: Cells  # the standard error
    kept: Cells  # the weight of the cell's own estimate, against that of its row's mean
    linear: Linear  # what was pooled


def pool(linear: Linear) -> Pooled:
    """Shrink each estimate towards its row's mean, and that mean towards zero."""
    # An error that the whole row has says nothing about the differences within it.
    of_row = np.mean(linear.common.mean(axis=1, keepdims=True) ** 2, axis=-1)
    own = np.maximum(linear.variance - of_row, linear.shots + linear.scatter)
    values, variances = linear.mean[..., None], own[..., None]

    # The last two axes are the size of the spread, and that of the mean.
    precisions = 1 / (variances + _SIZES**2)
    total = precisions.sum(axis=1)[..., None]
    weighted = (precisions * values).sum(axis=1)[..., None]
    misfit = np.sum(precisions * values**2 - np.log(precisions), axis=1)[..., None]
    centre_variance = 1 / (total + _SIZES**-2)
    centre = weighted * centre_variance
    log_evidence = -(misfit - weighted * centre + np.log1p(total * _SIZES**2)) / 2

    belief = default = np.sqrt(np.outer(_SIZES, _SIZES)) / np.sqrt(_SIZES).sum() ** 2
    for _ in range(_ITERATIONS):
        chances = special.softmax(log_evidence + np.log(belief), axis=(1, 2))
        belief = (chances.sum(axis=0) + _PRIOR_ROWS * default) / (len(chances) + _PRIOR_ROWS)

    chance, first, second = (
        (chances * moment).sum(axis=2)[:, None]
        for moment in (1, centre, centre**2 + centre_variance)
    )
    kept = _SIZES**2 * precisions
    alone, borrowed = kept * values, 1 - kept
    mean = np.sum(chance * alone + borrowed * first, axis=-1)
    squares = chance * (alone**2 + kept * variances) + borrowed * (
        2 * alone * first + borrowed * second
    )
    reach = _FURTHEST * np.sqrt(own)
    limited = np.clip(mean, linear.mean - reach, linear.mean + reach)
    variance = squares.sum(axis=-1) - mean**2 + (limited - mean) ** 2 + linear.variance - own
    # A value that noise has erased must keep its doubt, whatever its neighbours read.
    variance = np.maximum(variance, 0.1 * linear.variance)
    return Pooled(limited, np.sqrt(variance), np.sum(chance * kept, axis=-1), linear)
