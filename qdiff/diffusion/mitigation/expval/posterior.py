"""The score model: the posterior of a value, given its linear estimate.

It learns what a normal error bar leaves out: the bounds at ±1, the skew that an unsure decay
gives, and the tails of this processor's held-out errors. It is told three statistics of the
estimate, never its sign or the circuit's angles, so it cannot learn any answer by heart.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
import torch
from scipy.interpolate import RegularGridInterpolator

from qdiff._arrays import Floats
from qdiff.diffusion.score.conditional import Examples, train_conditional, transport
from qdiff.diffusion.score.network import ScoreNetwork
from qdiff.diffusion.score.training import Training, seeded
from qdiff.storage import Storable, schema

#: Quantiles are kept at those of these standard normal numbers.
NODES = np.linspace(-3.5, 3.5, 15)
#: An estimate this many standard errors beyond ±1 is like none in training.
FURTHEST_OUTSIDE = 4.0
_FAR = 6.0  # standard errors from a bound

# The distance to the nearer bound in standard errors, the logarithm of the standard error, and
# the share of the variance that scales with the value.
_GRID = (
    np.linspace(-FURTHEST_OUTSIDE, _FAR, 21),
    np.linspace(np.log(0.003), np.log(1.5), 9),
    np.linspace(0, 1, 3),
)
_DEFAULT_ERRORS = 100  # Student's errors count as much as this many held-out ones
_DEGREES_OF_FREEDOM = 7
_MOST_PROPORTIONAL = 0.6
_HELD_OUT = 4096
_STEPS = 12


@dataclass
class ValuePosterior(Storable):
    """The quantiles of the error, in standard errors, that the score model gives on a grid.

    In one dimension the probability flow keeps the order of its points, so it carries normal
    quantiles to the posterior's. They are found once, and an estimate only interpolates them.
    """

    table: Annotated[Floats, "distances errors shares nodes"]

    _schema = schema("table")

    @classmethod
    def train(cls, held_out_errors: Floats, training: Training) -> tuple[Self, list[float]]:
        """The posterior, and the losses of its training."""

        def simulate(rows: int, rng: np.random.Generator) -> Examples:
            return _simulate(rows, held_out_errors, rng)

        network = ScoreNetwork(1, 1, 3, width=32, depth=1, generator=seeded(training.seed, 1))
        held_out = simulate(_HELD_OUT, np.random.default_rng([training.seed, 0]))
        losses = train_conditional(network, simulate, held_out, training)
        distance, log_error, share = np.meshgrid(*_GRID, indexing="ij")
        # Points of the grid that no estimate can have take the nearest that one can.
        distance = np.minimum(distance, np.exp(-log_error))
        share = np.minimum(share, (0.8 * _MOST_PROPORTIONAL * (np.exp(-log_error) - distance)) ** 2)
        statistics = np.stack([distance, log_error, share], axis=-1)
        start = torch.tensor(NODES, dtype=torch.float32)[:, None, None]
        errors = transport(network, _context(statistics).reshape(-1, 3), start, _STEPS)
        return cls(np.sort(errors[..., 0].T).reshape(*distance.shape, -1).astype(float)), losses

    def quantiles(
        self, mean: Floats, error: Floats, share: Floats
    ) -> Annotated[Floats, "rows observables nodes"]:
        errors = RegularGridInterpolator(_GRID, self.table)(_statistics(mean, error, share))
        # The posterior turns symmetric far from the bounds, and where the sign is in doubt.
        nearness = _FAR * error / np.maximum(1 - np.abs(mean), _FAR * error)
        lean = (np.tanh(2 * mean / error) * nearness)[..., None]
        errors = ((1 + lean) * errors - (1 - lean) * errors[..., ::-1]) / 2
        return np.clip(mean[..., None] + error[..., None] * errors, -1, 1)


def _statistics(mean: Floats, error: Floats, share: Floats) -> Floats:
    statistics = np.stack([(1 - np.abs(mean)) / error, np.log(error), share], axis=-1)
    return np.clip(statistics, [axis[0] for axis in _GRID], [axis[-1] for axis in _GRID])


def _context(statistics: Floats) -> Floats:
    distance, log_error, share = np.moveaxis(statistics, -1, 0)
    return np.stack([distance / 2 - 1, 3 * np.exp(log_error / 2) - 1, 2 * share - 1], axis=-1)


def _simulate(count: int, held_out_errors: Floats, rng: np.random.Generator) -> Examples:
    """Values that are the cosine of a uniform angle, and estimates of them."""
    rows = 2 * count
    size = np.exp(rng.uniform(_GRID[1][0], _GRID[1][-1], rows))
    balance = rng.uniform(0, np.pi / 2, rows)
    additive, proportional = (
        size * np.cos(balance),
        np.minimum(size * np.sin(balance), _MOST_PROPORTIONAL),
    )
    value = np.cos(rng.uniform(0, np.arccos(1 - np.minimum(16 * size, 2))))
    error = _standard_errors(rows, held_out_errors, rng)
    turn = np.arctan2(proportional * np.abs(value), additive)
    other = 0.7 * rng.standard_normal(rows)
    # The two parts of the error add up to one with the tails of `error`.
    first, second = error * np.cos(turn), error * np.sin(turn)
    first, second = first - other * np.sin(turn), second + other * np.cos(turn)
    factor = np.exp(np.clip(proportional * second * np.sign(value), -2, 2))
    mean = value * factor + additive * first
    spread = np.hypot(additive, proportional * mean)
    statistics = _statistics(mean, spread, (proportional * mean / spread) ** 2)
    targets = np.clip(np.sign(mean) * (value - mean) / spread, -8, 8)
    # To choose by what the network is told leaves each posterior as it is.
    near = np.resize(np.flatnonzero(1 - np.abs(mean) < (_FAR + 0.5) * spread), count)
    return Examples(targets[near, None], _context(statistics[near]))


def _standard_errors(rows: int, held_out: Floats, rng: np.random.Generator) -> Floats:
    """Errors like the held-out ones, smoothed, and like Student's where those are few."""
    errors = 0.93 * rng.standard_t(_DEGREES_OF_FREEDOM, rows)
    is_own = rng.random(rows) < len(held_out) / (len(held_out) + _DEFAULT_ERRORS)
    if count := is_own.sum():
        signed = rng.choice(held_out, count) * rng.choice([-1, 1], count)
        errors[is_own] = 0.98 * signed + 0.25 * rng.standard_normal(count)
    return errors
