"""Sampling on a device that may be noisy: what is run besides the samples, and what it shows."""

import math
from dataclasses import dataclass

import numpy as np
from pennylane.tape import QuantumScript

from qdiff.bayes import _checks
from qdiff.bayes._extrapolation import Extrapolation
from qdiff.bayes._runner import Runner, as_counts
from qdiff.bayes._search import (
    Likelihood,
    check_affordable,
    collect,
    probe,
    samples_for,
    shots_for,
)

# Shots go in equal parts, of which a check takes one.
_CHECK_SHARE = 32
_FEWEST_SHOTS = 64
# The parts of the last job. The fold has a third of the circuit's weight, and more noise.
_PARTS, _FOLD_PARTS = 28, 7
# The rounds are chosen for an echo that loses at most the first; past the second, noise saturates
# and extrapolation misses more than it corrects.
_AIMED_LOSS, _MOST_LOSS = 0.3, 0.5
# P(evidence) is read from the first rise of sin²((2k + 1) a), so the turn stays well within it.
_MOST_TURN = 1.3
# The shots that mitigation needs for a precision, over those that a device without noise does.
_MITIGATION_COST = 10


@dataclass
class NoisyRun:
    """A query's shots on a device that is not known to be exact."""

    runner: Runner
    #: Whether the device has noise. It is False once checks have found none.
    noisy: bool = True
    #: Why no interval can be given, if none can.
    refusal: str = ""
    extrapolation: Extrapolation | None = None
    #: Spent on checks and on the fold.
    extra_shots: int = 0
    extra_preparations: int = 0

    def collect(self, shots: int | None, precision: float | None, max_rounds: int) -> Likelihood:
        budget = shots or max(_MITIGATION_COST * samples_for(precision or 1), 1024)
        each, is_enough = budget // _CHECK_SHARE, budget >= _FEWEST_SHOTS
        if not is_enough or not self.runner.query.is_unitary:
            cause = "a channel has no inverse" if is_enough else f"that takes {_FEWEST_SHOTS} shots"
            self.refusal = f"The device's noise could not be checked, since {cause}."
            return collect(self.runner, shots, precision, max_rounds)
        if self.runner.traits.knows_noise:
            return self._mitigate(budget, precision, max_rounds)
        reserved = each * (2 + len(_checks.calibrations(self.runner, each)))
        likelihood = collect(self.runner, shots and shots - reserved, precision, max_rounds)
        self.check(likelihood.trials[-1].rounds, each)
        return likelihood

    def check(self, rounds: int = 0, shots: int | None = None) -> None:
        """Give intervals only if every check is free of errors."""
        if self.runner.query.is_unitary:
            tapes = self._check_tapes(rounds, shots)
            loss, coherent = self._read_checks(tapes, self.runner.execute(tapes))
            self.noisy = loss > _checks.ROUNDING or coherent > 0
        if self.noisy:
            self.refusal = (
                "The device is noisy, and mitigation needs shots and a device that reports its "
                "readout errors: qdiff.ibm or qdiff.trajectory."
            )

    def _mitigate(self, shots: int, precision: float | None, max_rounds: int) -> Likelihood:
        runner, likelihood, rounds = self.runner, Likelihood(), 0
        if max_rounds or precision is not None:
            rounds = self._choose_rounds(likelihood, shots, max_rounds)
        left = shots - self.extra_shots - sum(trial.shots for trial in likelihood.trials)
        if precision is not None:
            acceptance = float(likelihood.acceptance(rounds))
            left = _MITIGATION_COST * shots_for(samples_for(precision), acceptance)
            check_affordable(left, precision)
        each = max(left // _PARTS, 1)
        checks = self._check_tapes(rounds, each)
        tapes = [
            runner.tape(runner.amplified(rounds), each, _PARTS - _FOLD_PARTS - len(checks)),
            runner.tape(_checks.folded(runner, rounds), each, _FOLD_PARTS),
        ]
        self._charge(each * _FOLD_PARTS, 3 * (2 * rounds + 1))
        flips = np.array([_checks.readout_flips(runner, tape) for tape in tapes])
        plain, fold, *results = runner.execute(tapes + checks)
        counts = np.array([as_counts(plain, tapes[0]), as_counts(fold, tapes[1])])
        likelihood.add(runner.keep(rounds, counts[0]))

        loss, coherent = self._read_checks(checks, results)
        if coherent:
            self.refusal = (
                f"The device's gates have a coherent error of about {coherent:.2g}, which folding "
                "cannot remove or bound. Calibrate them or, on IBM, set twirling=True."
            )
        elif loss > _MOST_LOSS:
            self.refusal = (
                f"The circuit is too deep for this device: with its inverse it went wrong in "
                f"{min(loss, 1):.0%} of shots, and the limit is {_MOST_LOSS:.0%}. Ask a smaller "
                "query, or use a better device."
            )
        self.extrapolation = Extrapolation(
            counts,
            flips,
            required=list(runner.query.required.values()),
            widths=[len(wires) for wires in runner.query.asked.values()],
            sizes=list(runner.counts.shape),
            kept=list(range(runner.counts.ndim)),
            rounds=rounds,
            echo_loss=min(loss, 1.0),
        )
        return likelihood

    def _choose_rounds(self, likelihood: Likelihood, shots: int, max_rounds: int) -> int:
        """Search as without noise, but only as deep as the echoes of 0 and 1 rounds allow."""
        runner, each = self.runner, shots // _CHECK_SHARE
        echoes = [self._echo(rounds, 1, each) for rounds in range(2 if max_rounds else 0)]
        plain = runner.tape(runner.amplified(0), each, 2)
        first, *results = runner.execute([plain, *echoes])
        likelihood.add(runner.keep(0, as_counts(first, plain)))
        if not max_rounds:
            return 0
        pairs = zip(echoes, results, strict=True)
        losses = [_checks.echo_loss(runner, tape, 1, result) for tape, result in pairs]
        if max(losses) > _AIMED_LOSS:
            return 0
        # A loss too small to show in these shots counts as one shot.
        rate, aim = -math.log1p(-losses[0]), -math.log1p(-_AIMED_LOSS)
        step = max(-math.log1p(-losses[1]) - rate, rate, 1 / (2 * each))
        max_rounds = min(max_rounds, int((aim - rate) / step))
        probe(runner.sample, likelihood, shots // 4, max_rounds)
        _, angle = likelihood.bounds(3.0)
        within_first_rise = max(int((_MOST_TURN / angle - 1) / 2), 0)
        return likelihood.cheapest_rounds(min(max_rounds, within_first_rise))

    def _echo(self, rounds: int, bit: int, shots: int | None) -> QuantumScript:
        self._charge(shots or 0, 2 * (2 * rounds + 1))
        return _checks.echo(self.runner, rounds, bit, shots)

    def _check_tapes(self, rounds: int, shots: int | None) -> list[QuantumScript]:
        calibrations = _checks.calibrations(self.runner, shots)
        self._charge(len(calibrations) * (shots or 0), 0)
        return [self._echo(rounds, 0, shots), self._echo(rounds, 1, shots), *calibrations]

    def _read_checks(self, tapes: list[QuantumScript], results: list) -> tuple[float, float]:
        """The larger loss of the two echoes, and the coherent error."""
        loss = max(_checks.echo_loss(self.runner, tapes[bit], bit, results[bit]) for bit in (0, 1))
        return loss, _checks.coherent_error(results[2:], tapes[2].shots.total_shots, loss)

    def _charge(self, shots: int, preparations_a_shot: int) -> None:
        self.extra_shots += shots
        self.extra_preparations += shots * preparations_a_shot
