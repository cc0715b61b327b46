"""The usual methods, for comparison: readout correction, extrapolation, Clifford regression."""

import zlib
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from qdiff._arrays import Floats
from qdiff.circuits.circuit import Circuit
from qdiff.diffusion.mitigation.expval.decay import N_DRAWS
from qdiff.diffusion.mitigation.expval.estimate import ExpvalEstimate
from qdiff.diffusion.mitigation.expval.family import Family
from qdiff.diffusion.mitigation.expval.known import Known
from qdiff.diffusion.mitigation.expval.model import ERASED
from qdiff.diffusion.mitigation.expval.posterior import NODES
from qdiff.diffusion.mitigation.expval.response import readout_of
from qdiff.diffusion.mitigation.expval.runs import ByGain, Cells
from qdiff.engine.gates import Word
from qdiff.storage import Storable, schema

BASELINES = ("readout", "zne", "zne-linear", "clifford")
_CLEAR_SIGNAL = 3  # standard errors from zero, past which a value has a logarithm worth fitting
_RIDGE = 1e-4


@dataclass
class Baseline(Storable):
    """An estimate ``(values − offsets) @ coefficients``, unless it is an exponential's."""

    method: str
    gains: Floats
    offsets: Annotated[Floats, "observables gains"]
    coefficients: Annotated[Floats, "observables gains"]
    intercepts: Annotated[Floats, "observables"]

    _schema = schema("method", "gains", "offsets", "coefficients", "intercepts")

    @classmethod
    def of(cls, method: str, family: Family) -> Self:
        gains = family.gains
        _, exponents, offsets = readout_of(family.words, family.circuit.n_wires, family.noise)
        weights = _extrapolation(gains) if "zne" in method else np.eye(len(gains))[gains.argmin()]
        coefficients, intercepts = np.outer(np.exp(exponents), weights), np.zeros(len(offsets))
        offsets = offsets[:, None].repeat(len(gains), axis=1)
        if method == "clifford" and family.known is not None:
            coefficients, intercepts = _regression(family.known, offsets, coefficients)
        return cls(method, gains, offsets, coefficients, intercepts)

    def estimate(
        self,
        circuit: Circuit,
        words: tuple[Word, ...],
        angles: Floats,
        values: ByGain,
        errors: ByGain,
    ) -> ExpvalEstimate:
        """Its error bars hold shot noise alone, and none of the method's bias."""
        centred = values - self.offsets
        mean = np.vecdot(centred, self.coefficients) + self.intercepts
        weights = np.broadcast_to(self.coefficients, values.shape)
        slopes = weights
        if self.method == "zne":  # a gradient keeps the line's weights, which are far steadier
            mean, slopes = self._exponential(centred, errors, mean, weights)
        error = np.linalg.norm(slopes * errors, axis=-1)
        rng = np.random.default_rng(zlib.crc32(values.tobytes()))
        return ExpvalEstimate(
            values=mean.clip(-1, 1),
            flagged=error > ERASED,
            linear=mean,
            weights=weights.mT,
            measured=values.mT,
            quantiles=np.clip(mean[..., None] + error[..., None] * NODES, -1, 1),
            scores=rng.standard_normal((*mean.shape, N_DRAWS), np.float32),
        )

    def _exponential(
        self, values: ByGain, errors: ByGain, line: Cells, line_weights: ByGain
    ) -> tuple[Cells, ByGain]:
        """The exponential through values that clearly have one sign, and elsewhere the line."""
        signs = np.sign(values[..., :1])
        is_clear = np.all(signs * values > _CLEAR_SIGNAL * errors, axis=-1, keepdims=True)
        sizes, powers = np.where(is_clear, signs * values, 1), _extrapolation(self.gains)
        size = self.coefficients.sum(axis=1) * np.exp(np.log(sizes) @ powers)
        weights = np.where(is_clear, size[..., None] * powers / sizes, line_weights)
        return np.where(is_clear[..., 0], signs[..., 0] * size, line), weights


def _extrapolation(gains: Floats) -> Floats:
    """The weights that give the least-squares line's value at a gain of zero."""
    return np.linalg.pinv(np.vander(gains, 2))[1]


def _regression(known: Known, offsets: Floats, start: Floats) -> tuple[Floats, Floats]:
    """For each observable, a line from its values at all gains to the known answers.

    This is Clifford data regression (arXiv:2005.10189). What the known circuits leave open stays
    as it is in ``start``, and with few of them there is no intercept.
    """
    values = (known.values - offsets).swapaxes(0, 1)
    missed = known.answers.T - np.matvec(values, start)
    has_intercept = values.shape[1] > values.shape[2] + 1
    inputs = np.concatenate([values, np.full_like(values[..., :1], has_intercept)], axis=-1)
    gram = inputs.mT @ inputs + _RIDGE * values.shape[1] * np.eye(inputs.shape[-1])
    change = np.linalg.solve(gram, inputs.mT @ missed[..., None])[..., 0]
    return start + change[:, :-1], change[:, -1]
