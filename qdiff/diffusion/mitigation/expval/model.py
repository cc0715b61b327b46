"""From measured values to their posterior, for one circuit structure."""

import zlib
from dataclasses import dataclass, field, replace
from typing import Self, cast

import numpy as np

from qdiff._arrays import Floats
from qdiff._parallel import blocks
from qdiff.circuits.circuit import Circuit
from qdiff.diffusion.mitigation.expval.calibration import FEWEST_KNOWN, Calibration
from qdiff.diffusion.mitigation.expval.decay import N_DRAWS, DecayFit, overall_scale
from qdiff.diffusion.mitigation.expval.estimate import ExpvalEstimate, joined
from qdiff.diffusion.mitigation.expval.family import Family
from qdiff.diffusion.mitigation.expval.known import Known
from qdiff.diffusion.mitigation.expval.pooling import Pooled, pool
from qdiff.diffusion.mitigation.expval.posterior import FURTHEST_OUTSIDE, NODES, ValuePosterior
from qdiff.diffusion.mitigation.expval.response import (
    Response,
    Simulator,
    Slopes,
    prior_of,
    simulator_of,
)
from qdiff.diffusion.mitigation.expval.runs import ByGain, Prior, Runs
from qdiff.engine.gates import Word
from qdiff.noise import Noise
from qdiff.storage import Storable, Stored, schema

ERASED = 0.4  # a standard error from which the measurement says next to nothing
_EXAMPLES = 6  # that are simulated, beside the known circuits
_TRIAL_ROWS = 3
_USUAL_ERROR = 0.01  # of known values, until others are given
_CELLS_AT_ONCE, _MOST_ROWS_AT_ONCE = 8192, 256


@dataclass
class ExpvalModel(Storable):
    """The response of one family to noise, its known runs, and the score model."""

    noise: Noise | None
    response: Response
    prior: Prior
    known: Runs
    seed: int
    posterior: ValuePosterior = field(init=False)

    _schema = schema("noise", "response", "prior", "known", "seed", "posterior")

    @classmethod
    def of(cls, family: Family, seed: int) -> Self:
        """All but the `posterior`, which the families of a mitigator share."""
        simulator = simulator_of(family.circuit, family.words, family.noise)
        prior, known = prior_of(simulator, family.examples), family.known
        examples = np.random.default_rng(0).permutation(family.examples)[:_EXAMPLES]
        if known is None:
            nothing = np.empty((0, len(family.words), len(family.gains)))
            known = Known(examples[:0], nothing, nothing, nothing[..., 0])

        def simulated(known: Known, others: Floats, factors: Floats) -> tuple[Response, Runs]:
            slopes = simulator.slopes(np.vstack([known.angles, others]), factors)
            response = Response.of(slopes, factors)
            of_known = Slopes._make(part[: len(known.angles)] for part in slopes)
            runs = response.runs(simulator, of_known, known.angles, known.values, known.errors)
            return response, replace(runs, answers=known.answers)

        factors = family.gains
        if len(known.angles):
            # The response is not quite linear, so it is taken at about the true strength.
            loudest = np.argsort(-np.sum(known.answers**2, axis=1))[:_TRIAL_ROWS]
            _, runs = simulated(Known._make(part[loudest] for part in known), examples[:0], factors)
            factors = factors * overall_scale(_with_errors(runs, _USUAL_ERROR), prior)
        response, runs = simulated(known, examples, factors)
        return cls(family.noise, response, prior, runs, seed)

    def held_out_errors(self) -> Floats:
        """Those of the known circuits, in units of their error bars."""
        if len(self.known) < FEWEST_KNOWN:
            return np.empty(0)
        _, calibration = self._known_fit(_USUAL_ERROR)
        return cast(Calibration, calibration).errors

    def estimate(
        self,
        circuit: Circuit,
        words: tuple[Word, ...],
        angles: Floats,
        values: ByGain,
        errors: ByGain,
    ) -> ExpvalEstimate:
        simulator = simulator_of(circuit, words, self.noise)
        n_blocks = -(-len(angles) // np.clip(_CELLS_AT_ONCE // len(words), 16, _MOST_ROWS_AT_ONCE))
        usual_error = float(f"{np.median(errors):.1e}")
        return joined(
            [
                self._estimate(simulator, angles[rows], values[rows], errors[rows], usual_error)
                for rows in blocks(len(angles), -(-len(angles) // n_blocks))
            ]
        )

    def __getstate__(self) -> Stored:
        return {name: value for name, value in vars(self).items() if name != "_last_fit"}

    def _estimate(
        self, simulator: Simulator, angles: Floats, values: ByGain, errors: ByGain, usual: float
    ) -> ExpvalEstimate:
        slopes = simulator.slopes(angles, self.response.factors)
        runs = self.response.runs(simulator, slopes, angles, values, errors)
        if runs.n_gains == 1:  # a value at one gain says nothing of the noise
            fit, calibration = self._known_fit(usual)
            linear = fit.estimate(runs)
        else:
            both = _with_errors(self.known, usual) + runs
            fit, calibration = self._fit(both)
            linear = fit.estimate(both).select(~both.is_known)
        pooled = pool(linear) if calibration is None else calibration.apply(runs, linear)
        mean, error, variance = pooled.mean, pooled.error, pooled.linear.variance
        share = np.minimum(pooled.linear.proportional / variance, 1)
        quantiles = self.posterior.quantiles(mean, error, share)
        return ExpvalEstimate(
            values=quantiles[..., len(NODES) // 2],
            flagged=(variance > ERASED**2) | (np.abs(mean) > 1 + FURTHEST_OUTSIDE * error),
            linear=mean,
            weights=linear.weights.mT,
            measured=values.mT,
            quantiles=quantiles,
            scores=self._scores(pooled, angles, values),
        )

    def _known_fit(self, usual_error: float) -> tuple[DecayFit, Calibration | None]:
        """The fit to the known circuits alone, which is kept from call to call."""
        key = usual_error if np.isnan(self.known.errors).any() else None
        last = vars(self).get("_last_fit")
        if last is None or last[0] != key:
            last = self._last_fit = key, self._fit(_with_errors(self.known, usual_error))
        return last[1]

    def _fit(self, runs: Runs) -> tuple[DecayFit, Calibration | None]:
        fit = DecayFit(runs, self.prior, self.seed)
        if len(self.known) < FEWEST_KNOWN:
            return fit, None
        return fit, Calibration(self.known, fit.held_out(), self.prior.length)

    def _scores(self, pooled: Pooled, angles: Floats, values: ByGain) -> np.ndarray:
        """Standard normal draws that are correlated as the errors are."""
        linear, shape = pooled.linear, pooled.linear.common.shape
        fresh = np.random.default_rng([self.seed, zlib.crc32(values.tobytes())])
        shots = np.sqrt(linear.shots)[..., None] * fresh.standard_normal(shape, np.float32)
        # Scatter is a smooth function of the angles: to repeat a circuit does not average it out.
        fixed = np.random.default_rng([self.seed, 2])
        phases = angles @ fixed.normal(0, 2 / self.prior.length, (angles.shape[1], N_DRAWS))
        even, odd = fixed.standard_normal((2, *shape[1:]))
        waves = even * np.cos(phases)[:, None] + odd * np.sin(phases)[:, None]
        own, kept = shots + np.sqrt(linear.scatter)[..., None] * waves, pooled.kept[..., None]
        drawn = linear.common + np.sqrt(kept) * own + (1 - kept) * own.mean(axis=1, keepdims=True)
        drawn -= drawn.mean(axis=-1, keepdims=True)
        return (drawn / drawn.std(axis=-1, keepdims=True)).astype(np.float32)


def _with_errors(runs: Runs, usual: float) -> Runs:
    return replace(runs, errors=np.nan_to_num(runs.errors, nan=usual))
