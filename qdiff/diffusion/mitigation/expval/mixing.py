"""A second estimate, for coherent errors: a regression of known answers on all measured values.

Coherent errors turn the state, and so mix the observables in a way that changes smoothly with the
angles. A Gaussian process learns to undo that. Its kernel has the inner product of two rows'
measured values as a factor, so its estimate is linear in them: no data, no value.
"""

from itertools import compress, product
from typing import Annotated, NamedTuple

import numpy as np
from scipy import linalg, special

from qdiff._arrays import Floats
from qdiff.diffusion.mitigation.expval.design import likeness
from qdiff.diffusion.mitigation.expval.runs import Cells, Runs

_LENGTHS = (np.inf, 1, 0.5, 0.25)  # as multiples of the usual distance between rows
_STRENGTHS = (1, 3, 10, 30, 100, 300, 1000)  # the map's variance, as a multiple of the rest
_LEAST_CHANCE = 1e-3


class Prediction(NamedTuple):
    mean: Cells
    doubt: Annotated[Floats, "rows 1"]  # the variance, as a multiple of a held-out row's


class _Process(NamedTuple):
    length: float
    strength: float
    inverse: Floats  # of the covariance between the known rows
    coefficients: Cells
    size: float  # the factor on that covariance that fits best
    log_evidence: float


class Mixing:
    """Processes of several lengths and strengths, averaged by their evidence.

    Attributes
    ----------
    held_out : Prediction
        For each known row, from the others.
    """

    def __init__(self, known: Runs, units: Annotated[Floats, "observables"], length: float) -> None:
        self._known, self._units = known, units
        self._norm = np.sum(known.values**2) / len(known) + 1e-12
        missing = (known.answers - known.values[..., 0]) / units
        choices = product(length * np.array(_LENGTHS), _STRENGTHS)
        processes = [self._fit(missing, *choice) for choice in choices]
        chances = special.softmax([process.log_evidence for process in processes])
        self._processes = list(compress(processes, chances > _LEAST_CHANCE))
        self._chances = chances[chances > _LEAST_CHANCE] / chances[chances > _LEAST_CHANCE].sum()

        diagonals = np.array([process.inverse.diagonal() for process in self._processes])
        sizes = np.array([process.size for process in self._processes])
        errors = [each.coefficients for each in self._processes] / diagonals[..., None]
        variance = self._chances * sizes @ (1 / diagonals)
        self._usual_variance = variance.mean()
        mean = known.answers - np.tensordot(self._chances, errors, 1) * units
        self.held_out = Prediction(mean, variance[:, None] / self._usual_variance)

    def predict(self, runs: Runs) -> Prediction:
        mean, variance = runs.values[..., 0].copy(), np.zeros(len(runs))
        own = np.sum(runs.values**2, axis=(1, 2)) / self._norm
        for chance, process in zip(self._chances, self._processes, strict=True):
            kernel = process.strength * self._kernel(runs, process.length)
            mean += chance * (kernel @ process.coefficients) * self._units
            unexplained = process.strength * own - np.vecdot(kernel @ process.inverse, kernel)
            variance += chance * process.size * (1 + np.maximum(unexplained, 0))
        return Prediction(mean, variance[:, None] / self._usual_variance)

    def _fit(self, missing: Cells, length: float, strength: float) -> _Process:
        covariance = np.eye(len(missing)) + strength * self._kernel(self._known, length)
        inverse = linalg.inv(covariance)
        coefficients = inverse @ missing
        size = np.mean(missing * coefficients) + 1e-12
        volume = missing.shape[1] * np.linalg.slogdet(covariance)[1]
        log_evidence = -(missing.size * np.log(size) + volume) / 2
        return _Process(length, strength, inverse, coefficients, size, log_evidence)

    def _kernel(self, runs: Runs, length: float) -> Floats:
        alike = (1 + likeness(runs.angles, self._known.angles, length)) / 2
        return alike * np.tensordot(runs.values, self._known.values, ((1, 2), (1, 2))) / self._norm
