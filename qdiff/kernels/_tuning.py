"""The settings that a machine tries on its training rows: scaling, kernel width and C."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import cache

from qdiff._arrays import Floats, to_numpy
from qdiff._scaling import moments, tail_knots, tame
from qdiff.kernels._kernel import FidelityKernel
from qdiff.kernels._problems import Problem
from qdiff.kernels._projected import gaussian, usual_gamma
from qdiff.kernels._selection import FEWEST_ROWS, CrossValidation, Key

USUAL_C = 1.0

_PENALTIES = tuple(4.0**exponent for exponent in range(-1, 8))
_BANDWIDTHS = (1.0, 1 / 2, 1 / 4, 1 / 8)
# A larger bandwidth would wrap the features round their circle. A whole power narrows the kernel
# as √power times the bandwidth would, stays a kernel, and takes no more circuits.
_POWERS = (1.0, 3.0, 9.0, 27.0, 81.0)
_GAMMA_FACTORS = (*(bandwidth**2 for bandwidth in _BANDWIDTHS), *_POWERS[1:])
# Enough to tell which scaling is the better.
_FEW_PENALTIES, _FEW_GAMMA_FACTORS = (1.0, 16.0, 256.0), (1.0, 1 / 16, 9.0)


class Tuner:
    """Chooses by cross-validation what the user left open; with few rows, the usual settings.

    A setting that is None is open, and any other comes back as it is.
    """

    def __init__(self, problem: Problem, X: Floats, chooses_C: bool) -> None:
        self.problem = problem
        self._penalties = _PENALTIES if chooses_C else (problem.C,)
        self._validation = CrossValidation.of(problem, X)
        self._has_rows = len(X) >= FEWEST_ROWS

    def choose_knots(self, X: Floats, counts: Floats) -> dict[int, Floats]:
        """Those that tame heavy tails, if an RBF kernel does better with them than without."""
        if not (knots := tail_knots(X)):
            return knots
        rows = self._validation.rows
        plain, tamed = (_standardised(each, counts)[rows] for each in (X, tame(X, knots)))

        def matrix(key: tuple[bool, float]) -> Floats:
            is_tamed, factor = key
            return _rbf(tamed if is_tamed else plain, factor)

        keys = [(is_tamed, factor) for is_tamed in (False, True) for factor in _FEW_GAMMA_FACTORS]
        (is_tamed, _), _ = self._choose(keys, matrix, _FEW_PENALTIES)
        return knots if is_tamed else {}

    def choose_C(self, gram: Floats) -> float:
        return self._choose([None], lambda _: self._validation.part_of(gram))[1]

    def choose_power(
        self, gram: Floats, power: float | None, bandwidth: float
    ) -> tuple[float, float]:
        """The power of a `TableMap`'s measured matrix, and C.

        The first power makes up for a small bandwidth, whose large C would magnify the noise.
        """
        part = self._validation.part_of(gram).clip(0)
        usual = max(1, round(bandwidth**-2)) if self._has_rows else 1
        powers = [power] if power else [usual * factor for factor in _POWERS]
        return self._choose(powers, part.__pow__)

    def choose_bandwidth(
        self, kernel: FidelityKernel, X: Floats, power: float | None, clips: bool
    ) -> tuple[float, float, float]:
        """The bandwidth of a `TableMap`, the power of its matrix, and C."""
        rows = X[self._validation.rows]

        @cache
        def at_bandwidth(bandwidth: float) -> Floats:
            feature_map = copy(kernel.feature_map).set_params(bandwidth=bandwidth)
            trial = replace(kernel, feature_map=feature_map)
            return trial(feature_map.clip(rows) if clips else rows)

        keys = [(bandwidth, power or 1.0) for bandwidth in _BANDWIDTHS]
        keys += [] if power else [(1.0, higher) for higher in _POWERS[1:]]
        (bandwidth, power), C = self._choose(keys, lambda key: at_bandwidth(key[0]) ** key[1])
        return bandwidth, power, C

    def choose_gamma(self, features: Floats, gamma: float | None) -> tuple[float, float]:
        """The γ of a projected kernel, and C."""
        usual, rows = float(usual_gamma(features)), features[self._validation.rows]
        gammas = [gamma] if gamma else [usual * factor for factor in _GAMMA_FACTORS]
        return self._choose(gammas, lambda gamma: to_numpy(gaussian(rows, None, gamma)))

    def _choose(
        self, keys: Sequence[Key], matrix: Callable[[Key], Floats], penalties: Sequence[float] = ()
    ) -> tuple[Key, float]:
        """The best key, of which the first is the usual one, and its C."""
        penalties = penalties or self._penalties
        if not self._has_rows or len(keys) * len(penalties) == 1:
            return keys[0], self.problem.C
        return self._validation.choose({key: matrix(key) for key in keys}, penalties)


def _standardised(X: Floats, counts: Floats) -> Floats:
    mean, scale = moments(X, "X", counts)
    return (X - mean) / scale


def _rbf(rows: Floats, factor: float) -> Floats:
    return to_numpy(gaussian(rows, None, factor * usual_gamma(rows)))
