"""Choosing the number of Grover rounds from measured acceptance alone.

With P(evidence) = sin²a, a shot after k rounds matches the evidence with probability
sin²((2k + 1) a). The search keeps the likelihood of a over all shots so far. It probes deeper, by
doubling, until a is known roughly, and then spends what is left at the best depth. Near the peak of
that sine, one depth cannot tell a from its mirror image, and a few shots go to a depth that can.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import scipy  # loads scipy.special on first use, which an exact query never makes

from qdiff._arrays import Floats, Integers
from qdiff._limits import MAX_SHOTS

_GRID = 1024
# Falls in log-likelihood: past the first, a is ruled out; the second bounds it for the next probe.
_RULED_OUT, _UNLIKELY = 25.0, 3.0
# The search ends when the bounds on a are within this ratio.
_KNOWN = 1.8
_DEPTHS_PER_PROBE = 3
# The (2k + 1) a at which an accepted sample costs the fewest preparations: tan x = 2x.
_BEST_TURN = 1.1656
# Two more falls. Past the first, an angle beyond the sine's peak is not worth one more job: it is
# there in under 1 of 1,000 runs. Past the second, another peak of the likelihood is no rival.
_REMOTE, _RIVAL = 5.0, 10.0
# To tell two peaks apart: the standard errors wanted between them, how many times deeper than the
# best depth that may go, and its largest share of the preparations.
_APART, _DEEPER, _MIRROR_SHARE = 8.0, 5, 1 / 8


class Trial(NamedTuple):
    """Shots at one number of rounds, and how many of them matched the evidence."""

    rounds: int
    shots: int
    matched: int


#: Runs some numbers of rounds, with the given shots each, in one job.
Run = Callable[[Sequence[int], int], list[Trial]]


class Sampler(Protocol):
    """Where a query's shots come from."""

    @property
    def accepted(self) -> int:
        """The samples so far that matched the evidence."""

    def sample(self, rounds: Sequence[int], shots: int) -> list[Trial]:
        """Run each number of rounds, with the given shots each, in one job."""


@dataclass
class PlaneSampler:
    """Shots with no circuit: the amplified state stays in the plane of matches and mismatches.

    Which states the matches are in does not depend on the rounds, so it can be drawn afterwards.
    """

    evidence_probability: float
    rng: np.random.Generator
    accepted: int = 0

    def sample(self, rounds: Sequence[int], shots: int) -> list[Trial]:
        angle = angle_of(self.evidence_probability)
        chances = (math.sin((2 * k + 1) * angle) ** 2 for k in rounds)
        matched = [int(self.rng.binomial(shots, chance)) for chance in chances]
        self.accepted += sum(matched)
        return [Trial(k, shots, count) for k, count in zip(rounds, matched, strict=True)]


def angle_of(probability: float) -> float:
    return math.asin(math.sqrt(min(max(probability, 0.0), 1.0)))


class Likelihood:
    """The likelihood of the angle a, on a grid that narrows as trials come in."""

    def __init__(self, trials: Sequence[Trial] = ()) -> None:
        self.trials: list[Trial] = []
        self.angles = np.geomspace(1e-12, np.pi / 2, _GRID)
        for trial in trials:
            self.add(trial)

    def add(self, trial: Trial) -> None:
        self.trials.append(trial)
        rounds, shots, matched = np.array(self.trials).T[..., None]
        while True:
            turns = (2 * rounds + 1) * self.angles
            terms = scipy.special.xlogy(matched, np.sin(turns) ** 2) + scipy.special.xlogy(
                shots - matched, np.cos(turns) ** 2
            )
            heights = terms.sum(0)
            self.fall = heights.max() - heights
            low, high = self.bounds(_RULED_OUT)
            if math.log(high / low) >= math.log(self.angles[-1] / self.angles[0]) / 2:
                return
            self.angles = np.geomspace(low, high, _GRID)

    @property
    def best(self) -> float:
        return float(self.angles[self.fall.argmin()])

    @property
    def evidence_probability(self) -> float:
        """The maximum-likelihood estimate, from a parabola through the best three grid points."""
        index, angle = int(self.fall.argmin()), self.best
        if 0 < index < _GRID - 1:
            before, _, after = self.fall[index - 1 : index + 2]
            steps = (before - after) / (2 * (before + after))
            angle *= (self.angles[1] / self.angles[0]) ** steps
        return math.sin(angle) ** 2

    @property
    def rival(self) -> float | None:
        """The angle of the second-highest peak, if there is one that is still possible."""
        before, fall, after = self.fall[:-2], self.fall[1:-1], self.fall[2:]
        is_rival = (before > fall) & (fall <= after) & (fall > 0) & (fall < _RIVAL)
        if not is_rival.any():
            return None
        return float(self.angles[1:-1][is_rival][fall[is_rival].argmin()])

    def bounds(self, fall: float) -> tuple[float, float]:
        """The grid points just outside all angles whose log-likelihood falls by at most this."""
        inside = np.flatnonzero(self.fall <= fall)
        low, high = self.angles.take([inside[0] - 1, inside[-1] + 1], mode="clip")
        return float(low), float(high)

    def probability_interval(self, level: float) -> tuple[float, float]:
        """The likelihood-ratio interval of P(evidence)."""
        low, high = self.bounds(scipy.special.ndtri((1 + level) / 2) ** 2 / 2)
        return math.sin(low) ** 2, math.sin(high) ** 2

    def acceptance(self, rounds: Integers | int) -> Floats:
        """The expected share of matching shots, over the angles that are still likely."""
        weights = np.exp(-self.fall)
        turns = np.multiply.outer(2 * np.asarray(rounds) + 1, self.angles)
        return np.sin(turns) ** 2 @ weights / weights.sum()

    def cheapest_rounds(self, max_rounds: int) -> int:
        """The rounds that give the most accepted samples for each preparation."""
        rounds = candidate_rounds(self.best, max_rounds)
        return int(rounds[np.argmax(self.acceptance(rounds) / (2 * rounds + 1))])


def candidate_rounds(angle: float, max_rounds: int) -> Integers:
    """None, and the rounds on either side of the best turn."""
    below = min(max(int((_BEST_TURN / angle - 1) / 2), 0), max_rounds)
    return np.array([0, below, min(below + 1, max_rounds)])


def samples_for(precision: float) -> int:
    """The samples that put every 95% interval within ± ``precision``.

    They are set for the worst case, a probability of one half. Stopping as soon as the intervals
    happened to be narrow would bias the answer.
    """
    return math.ceil((scipy.special.ndtri(0.975) / (2 * precision)) ** 2 + 1 / precision)


def shots_for(samples: int, acceptance: float) -> int:
    """The shots that are all but sure to give so many accepted samples."""
    return math.ceil((samples + 2 * math.sqrt(samples)) / acceptance)


def check_affordable(shots: int, precision: float) -> None:
    if shots > MAX_SHOTS:
        raise ValueError(
            f"A precision of {precision:g} would take over {MAX_SHOTS:,} shots. "
            "Ask for less, or raise max_rounds."
        )


def search(run: Run, shots: int, max_rounds: int) -> tuple[Likelihood, int]:
    """Probe with a part of ``shots``. Return what was learnt, and how many shots are left."""
    first = shots if max_rounds == 0 else max(shots // 8, 1)
    likelihood = Likelihood(run([0], first))
    return likelihood, probe(run, likelihood, shots, max_rounds)


def probe(run: Run, likelihood: Likelihood, shots: int, max_rounds: int) -> int:
    """Go deeper than the first trial, until the angle is known. Return what is left of `shots`."""
    left, each, deepest = shots - likelihood.trials[0].shots, max(shots // 64, 3), 0
    while deepest < max_rounds and left >= 2 * each:
        low, high = likelihood.bounds(_UNLIKELY)
        budget_decides = (2 * max_rounds + 1) * high < _BEST_TURN
        has_matches = any(trial.matched for trial in likelihood.trials)
        if high < _KNOWN * low or budget_decides or (has_matches and left < shots // 2):
            break
        # The first depth turns no likely angle past a right angle, so its count is unambiguous.
        start = np.pi / (2 * high)
        depths = [start * 2**step for step in range(min(_DEPTHS_PER_PROBE, left // each - 1))]
        rounds = sorted({min(int((d - 1) / 2), max_rounds) for d in depths if d * low < np.pi / 2})
        for trial in run(rounds, each):
            likelihood.add(trial)
        left -= each * len(rounds)
        # A probe that goes no deeper shows that shots are lacking, not depth.
        each *= 1 if rounds[-1] > 2 * deepest else 2
        deepest = max(deepest, rounds[-1])
    return left


def rule_out_mirror(run: Run, likelihood: Likelihood, shots: int, max_rounds: int) -> int:
    """Where the best depth may turn past the peak, find out on which side the angle is.

    Unless two candidates stand out already, half of the ``shots`` go to that depth. If there are
    two, a few shots go to the depth that best tells them apart. Returns the shots that are left.
    """
    rounds = likelihood.cheapest_rounds(max_rounds)
    _, high = likelihood.bounds(_REMOTE)
    if (2 * rounds + 1) * high <= np.pi / 2 or not rounds or shots < 4:
        return shots
    left = shots
    if likelihood.rival is None:
        likelihood.add(*run([rounds], shots // 2))
        left -= shots // 2
    if (rival := likelihood.rival) is None:
        return left
    depths = np.arange(1, min(_DEEPER * (2 * rounds + 1), 2 * max_rounds + 1) + 1, 2)
    # On the scale of arcsin √p, a share of n shots has the standard error 1 / (2√n).
    first, second = np.arcsin(np.abs(np.sin(np.outer([likelihood.best, rival], depths))))
    information = 4 * (first - second) ** 2
    chosen = int(np.argmax(information / depths))
    affordable = min(_MIRROR_SHARE * shots * (2 * rounds + 1) / depths[chosen], left // 2)
    spent = math.ceil(min(_APART**2 / information[chosen], affordable))
    likelihood.add(*run([chosen], spent))
    return left - spent


def collect(
    sampler: Sampler, shots: int | None, precision: float | None, max_rounds: int
) -> Likelihood:
    """Sample to the ``precision`` or, if there is none, use the ``shots``."""
    if precision is None:
        return spend_shots(sampler.sample, shots or 0, max_rounds)
    return reach_precision(sampler.sample, precision, max_rounds, lambda: sampler.accepted)


def spend_shots(run: Run, shots: int, max_rounds: int) -> Likelihood:
    """Use exactly ``shots``."""
    likelihood, left = search(run, shots, max_rounds)
    if left := rule_out_mirror(run, likelihood, left, max_rounds):
        likelihood.add(*run([likelihood.cheapest_rounds(max_rounds)], left))
    return likelihood


def reach_precision(
    run: Run, precision: float, max_rounds: int, accepted: Callable[[], int]
) -> Likelihood:
    """Sample until every 95% interval is within ± ``precision``."""
    needed = samples_for(precision)
    likelihood, left = search(run, max(needed, 1024), max_rounds)
    if left and not accepted():
        likelihood.add(*run([max_rounds], left))
    if 0 < accepted() < needed:
        # A shot gives at most one sample, so these are too few to overshoot.
        rule_out_mirror(run, likelihood, needed - accepted(), max_rounds)
    while accepted() and (missing := needed - accepted()) > 0:
        rounds = likelihood.cheapest_rounds(max_rounds)
        shots = shots_for(missing, float(likelihood.acceptance(rounds)))
        check_affordable(shots + sum(trial.shots for trial in likelihood.trials), precision)
        likelihood.add(*run([rounds], shots))
    return likelihood
