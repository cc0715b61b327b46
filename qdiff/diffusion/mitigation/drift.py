"""What is believed of the true noise, around its calibration."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import least_squares

from qdiff._arrays import Floats
from qdiff.diffusion.mitigation.counts import Table
from qdiff.noise import Drift, NoisyCircuit

_KINDS = 5  # relaxation, gate errors, readout, over-rotation, ZZ
_COMMON, _OF_KIND, _OF_WIRE = 0.8, 0.4, 0.45  # their squares add up to about 1
_DIFFERENCE = 1e-4
_DRIFT_AFTER_CALIBRATION = 0.25  # of the first spread: noise goes on drifting after it is measured
_MODEL_ERROR = 0.002  # of the square root of a probability, which no number of shots removes


@dataclass(frozen=True)
class NoiseBelief:
    """A normal distribution over hidden causes, each of which moves some of the errors.

    One cause scales all incoherent errors, one each kind of error, and one each kind on each wire.
    """

    drift: float
    coherent: float
    mean: Floats
    root: Floats  # of the covariance

    @classmethod
    def around(cls, n_wires: int, drift: float, coherent: float) -> Self:
        """Errors mostly within a factor ``drift``, and coherent angles of about ``coherent``."""
        size = 1 + _KINDS * (1 + n_wires)
        return cls(drift, coherent, np.zeros(size), np.eye(size))

    def draw(self, widening: Floats, rng: np.random.Generator) -> Drift:
        """A different noise for each row of ``widening``, a column of factors on the spread."""
        causes = widening * rng.standard_normal((len(widening), len(self.mean)))
        return self._noise(self.mean + causes @ self.root.T)

    @property
    def n_determined(self) -> float:
        """How many of the causes known circuits have settled."""
        return float(len(self.mean) - np.sum(self.root**2))

    def tightened(self, noisy: NoisyCircuit, angles: Floats, counts: Table) -> Self:
        """Laplace's approximation to the belief, once known circuits have given ``counts``."""
        shots = counts.sum(axis=1, keepdims=True)
        # The square root of a frequency has the same variance whatever the probability.
        measured, spread = np.sqrt(counts / shots), np.sqrt(0.25 / shots + _MODEL_ERROR**2)

        def misfits(causes: Floats) -> Floats:
            noise = self._noise(causes.repeat(len(angles), axis=0))
            table = noisy.probabilities(np.tile(angles, (len(causes), 1)), noise)
            errors = (np.sqrt(table).reshape(len(causes), *counts.shape) - measured) / spread
            return np.hstack([errors.reshape(len(causes), -1), causes])

        def jacobian(causes: Floats) -> Floats:
            steps = np.eye(len(causes) + 1, len(causes), k=-1) * _DIFFERENCE
            values = misfits(causes + steps)
            return (values[1:] - values[0]).T / _DIFFERENCE

        fit = least_squares(lambda causes: misfits(causes[None])[0], self.mean, jacobian, ftol=1e-3)
        # Where the model cannot explain the counts, they say less than their shots promise.
        overdispersion = max(2 * fit.cost / counts.size, 1.0)
        identity = np.eye(len(fit.x))
        covariance = np.linalg.inv((fit.jac.T @ fit.jac - identity) / overdispersion + identity)
        covariance += _DRIFT_AFTER_CALIBRATION**2 * (identity - covariance)
        return replace(self, mean=fit.x, root=np.linalg.cholesky(covariance))

    def _noise(self, causes: Floats) -> Drift:
        common, others = causes[:, :1], causes[:, 1:].reshape(len(causes), _KINDS, -1)
        of_kind, of_wire = others[:, :, :1], others[:, :, 1:]
        logarithms = _COMMON * common[:, None] + _OF_KIND * of_kind + _OF_WIRE * of_wire
        # The standard deviation of a logarithm that is uniform between 1/drift and drift.
        factors = np.exp(logarithms[:, :3] * math.log(self.drift) / math.sqrt(3))
        angles = self.coherent * (math.hypot(_COMMON, _OF_KIND) * of_kind + _OF_WIRE * of_wire)
        relaxation, gates, readout = factors.swapaxes(0, 1)
        return Drift(relaxation, gates, readout, over_rotation=angles[:, 3] / 2, zz=angles[:, 4])
