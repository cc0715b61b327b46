"""The one test of sampled results: they must lie about the exact ones as their shots imply."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import norm

FALSE_ALARM = 1e-4
_RUNS = 2 ** np.arange(8)
_ENOUGH_ENTRIES = 30
_SPREADS = 6


@dataclass
class ShotNoise:
    """An exact result, the variance that one shot has about it, and the number of shots.

    A check that cannot fail shows nothing. So it averages as many runs as it takes to refuse
    `wrong`, which by default is half of the exact result.
    """

    exact: ArrayLike
    variance: ArrayLike
    shots: int
    wrong: ArrayLike | None = None

    @classmethod
    def of_probabilities(cls, exact, shots, wrong=None):
        return cls(exact, np.clip(exact * (1 - exact), 0, None), shots, wrong)

    @classmethod
    def of_signs(cls, exact, shots, wrong=None):
        """For means of ±1, as the expectation of a Pauli word is."""
        return cls(exact, np.clip(1 - np.square(exact), 0, None), shots, wrong)

    def check(self, call: Callable[[], ArrayLike], name: str) -> None:
        """Each run of `call` must draw fresh shots."""
        wrong = np.divide(self.exact, 2) if self.wrong is None else self.wrong
        enough = [runs for runs in _RUNS if not self._is_near(wrong, runs * self.shots)]
        assert enough, f"{name}: so few shots cannot tell the exact result from a wrong one"
        mean, shots = np.mean([call() for _ in range(enough[0])], axis=0), enough[0] * self.shots
        assert self._is_near(mean, shots), f"{name} is further off than {shots:,} shots allow"
        assert self._scatters_as_due(mean, shots), f"{name} does not scatter as {shots:,} shots do"

    def _is_near(self, values: ArrayLike, shots: int) -> bool:
        # The second term is one shot's worth, for rare outcomes, whose counts are far from normal.
        error = np.sqrt(np.divide(self.variance, shots)) + 2 / shots
        allowed = norm.isf(FALSE_ALARM / 2 / np.size(self.exact)) * error
        return bool(np.all(np.abs(np.subtract(values, self.exact)) <= allowed))

    def _scatters_as_due(self, values: ArrayLike, shots: int) -> bool:
        """Many entries also show a small bias, and too little noise, in their squared errors."""
        variances = np.broadcast_to(self.variance, np.shape(self.exact)) / shots
        entries = 2 * variances.sum() ** 2 / np.sum(2 * variances**2 + variances / shots**2)
        ratio = np.sum(np.subtract(values, self.exact) ** 2) / variances.sum()
        most = np.exp(_SPREADS * np.sqrt(2 / entries))
        return bool(entries < _ENOUGH_ENTRIES or 1 / most < ratio < most)
