"""Counts from a noisy device, corrected for readout and extrapolated to no gate noise.

A circuit C and its fold C C† C meet the same errors, the second three times as often. So, to first
order, the ideal probabilities are 3/2 of C's less 1/2 of the fold's. That and the inverse of the
readout error are linear in the measured frequencies, which gives the variance of each estimate.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Annotated, Self

import numpy as np
import scipy

from qdiff._arrays import Floats, Integers
from qdiff.bayes._search import angle_of
from qdiff.storage import Storable, schema

_EXTRAPOLATION = np.array([1.5, -0.5])
# The share of a correction that may be wrong, since a calibration is never quite fresh.
_DRIFT = 0.25
# Shots with two errors escape extrapolation. In proportion to the echo's loss, they add these
# shares of the correction, as they would if noise decayed the signal exponentially, and of the
# fold's own result, in case the correction is small only by chance.
_CURVATURE, _SATURATION = 0.75, 0.25
_BISECTIONS = 30


@dataclass(eq=False)
class Extrapolation(Storable):
    """What was measured of a query's circuit and of its fold."""

    counts: Annotated[Integers, "2 outcomes"]
    #: P(read 1 | 0) and P(read 0 | 1) of each measured wire, as the device reports them.
    flips: Annotated[Floats, "2 wires 2"]
    #: The first wires hold the evidence, and must have these bits.
    required: list[int]
    #: For each queried node, whose wires follow: how many they are, and its number of states.
    widths: list[int]
    sizes: list[int]
    #: The queried nodes that are not summed over, in the order of the result's axes.
    kept: list[int]
    rounds: int
    #: The share of shots in which the circuit and its inverse did not undo each other.
    echo_loss: float

    _schema = schema(
        *("counts", "flips", "required", "widths", "sizes", "kept"),
        *("rounds", "echo_loss"),
    )

    def marginal(self, axes: Sequence[int]) -> Self:
        return replace(self, kept=[self.kept[axis] for axis in axes])

    def joint(self) -> Floats:
        """The estimate of P(queried nodes, match), which may hold negative numbers."""
        return np.tensordot(_EXTRAPOLATION, [self._corrected(0), self._corrected(1)], 1)

    def bounds(self, level: float) -> tuple[Floats, Floats]:
        """Fieller's interval: each p for which joint − p × total is within its error of 0."""
        joint, error = self.joint(), self._error(level)
        total = joint.sum()
        estimate = np.clip(joint / total, 0, 1) if total > 0 else np.zeros_like(joint)

        def is_inside(p: Floats) -> np.ndarray:
            return np.abs(joint - p * total) <= error(p)

        def edge(end: float) -> Floats:
            inside, outside = estimate, np.full_like(joint, end)
            for _ in range(_BISECTIONS):
                middle = (inside + outside) / 2
                holds = is_inside(middle)
                inside, outside = np.where(holds, middle, inside), np.where(holds, outside, middle)
            return np.where(is_inside(np.full_like(joint, end)) | (total <= 0), end, outside)

        return edge(0.0), edge(1.0)

    def evidence_probability(self) -> float:
        return self._before_rounds(self.joint().sum())

    def evidence_interval(self, level: float) -> tuple[float, float]:
        whole = self.marginal([])
        total, error = whole.joint().sum(), whole._error(level)(np.zeros(())).sum()
        return self._before_rounds(total - error), self._before_rounds(total + error)

    def _before_rounds(self, acceptance: float) -> float:
        return math.sin(angle_of(acceptance) / (2 * self.rounds + 1)) ** 2

    def _error(self, level: float) -> Callable[[Floats], Floats]:
        """The most by which the estimate of joint − p × total may be off, as a function of p."""
        z, shots = scipy.special.ndtri((1 + level) / 2), self.counts.sum(1)
        one_count = _EXTRAPOLATION[0] / shots[0]
        plain, folded = self._corrected(0), self._corrected(1)
        doubts = self._doubts(plain, folded)
        moments = [self._second_moments(run) for run in (0, 1)]

        def error(p: Floats) -> Floats:
            variance = np.zeros_like(p)
            for run, mean in enumerate((plain, folded)):
                own, mixed, whole = moments[run]
                spread = own - 2 * p * mixed + p**2 * whole - (mean - p * mean.sum()) ** 2
                variance = variance + _EXTRAPOLATION[run] ** 2 * np.maximum(spread, 0) / shots[run]
            bias = reduce(np.add, (np.abs(each - p * each.sum()) for each in doubts))
            # A count near 0 understates its variance: the score bound is n + z²/2 + z√(n + z²/4).
            deviation = np.sqrt(variance + (z * one_count / 2) ** 2)
            return _radius(level, deviation, bias) + z**2 * one_count / 2

        return error

    def _doubts(self, plain: Floats, folded: Floats) -> list[Floats]:
        """Changes to the joint that the noise may have made, and that mitigation has not undone."""
        doubts = [
            (_DRIFT + _CURVATURE * self.echo_loss) * (plain - folded) / 2,
            _SATURATION * self.echo_loss * folded,
        ]
        for wire_and_bit in np.ndindex(self.flips[0].shape):
            flips = self.flips[0].copy()
            flips[wire_and_bit] *= 1 + _DRIFT
            doubts.append(self._mean(0, self._weights(flips)) - plain)
        return doubts

    def _corrected(self, run: int) -> Floats:
        return self._mean(run, self._weights(self.flips[run]))

    def _second_moments(self, run: int) -> tuple[Floats, Floats, Floats]:
        """Means over the shots of w², w W and W²: w is a shot's weight in a state, W in all."""
        own = self._weights(self.flips[run])
        whole = [weights.sum(0, keepdims=True) for weights in own]
        first, second, third = (
            self._mean(run, [a * b for a, b in zip(left, right, strict=True)])
            for left, right in ((own, own), (own, whole), (whole, whole))
        )
        return first, second, third

    def _weights(self, flips: Floats) -> list[Floats]:
        """For each observed wire and queried node, what each pattern read adds to each state."""
        inverses = iter(np.linalg.pinv([[[1 - up, down], [up, 1 - down]] for up, down in flips]))
        weights = [next(inverses)[[bit]] for bit in self.required]
        for node, (width, size) in enumerate(zip(self.widths, self.sizes, strict=True)):
            states = reduce(np.kron, [next(inverses) for _ in range(width)])[:size]
            weights.append(states if node in self.kept else states.sum(0, keepdims=True))
        return weights

    def _mean(self, run: int, weights: list[Floats]) -> Floats:
        table = self.counts[run] / self.counts[run].sum()
        for each in weights:  # takes the first axis, and puts its result last
            table = (each @ table.reshape(each.shape[1], -1)).T
        table = table.reshape([len(each) for each in weights])
        axes = [len(self.required) + node for node in self.kept]
        table = np.moveaxis(table, axes, range(len(axes)))
        return table.reshape(table.shape[: len(axes)])


def _radius(level: float, deviation: Floats, bias: Floats) -> Floats:
    """How far a normal estimate strays, with probability ``level``, if its bias is at most this.

    A bias towards one end of an interval makes a miss at the other end rare. What chance is left
    there is bounded, and the first end gets the rest of 1 − ``level``.
    """
    other_end = scipy.special.ndtr(-scipy.special.ndtri(level) - 2 * bias / deviation)
    return bias + deviation * scipy.special.ndtri(np.minimum(level + other_end, (1 + level) / 2))
