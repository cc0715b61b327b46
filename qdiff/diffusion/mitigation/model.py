"""The posterior over a circuit's ideal distribution, given its counts in one basis."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from qdiff._arrays import Floats
from qdiff._limits import require_memory
from qdiff._parallel import blocks
from qdiff.circuits.quantities import Basis
from qdiff.diffusion.mitigation.asymmetry import Asymmetry
from qdiff.diffusion.mitigation.counts import (
    Draws,
    Flips,
    Table,
    correct_readout,
    nearest_distribution,
)
from qdiff.diffusion.mitigation.estimate import Estimate
from qdiff.diffusion.mitigation.narrow import NarrowDirections
from qdiff.diffusion.mitigation.pairs import Angles, Pairs, Region
from qdiff.diffusion.mitigation.regression import LinearMap
from qdiff.diffusion.mitigation.widths import Widths
from qdiff.diffusion.novelty import Novelty
from qdiff.diffusion.score.conditional import Examples, Sampler, draw_conditional, train_conditional
from qdiff.diffusion.score.network import ScoreNetwork
from qdiff.diffusion.score.training import Training
from qdiff.storage import Storable, schema

_MOST_HELD_OUT = 4096
_REFERENCES = 2048
# A little way outside its training set, the network still beats readout correction by far.
_NOVELTY_MARGIN = 1.5
# Fewer shots than in training make its intervals too narrow, by 10% at this share.
_LEAST_SHARE_OF_SHOTS = 0.8
_IN_FAMILY_SHARE = 0.6  # of the training rows, for which the network is shown the asymmetry
_OTHER_SHARE = 0.1
_OTHER_DISTANCES = (0.03, 0.3)


@dataclass
class CountsModel(Storable):
    """A linear map, a score model of its residual, and a test of whether either applies."""

    linear: LinearMap
    network: ScoreNetwork
    novelty: Novelty
    narrow: NarrowDirections | None  # which files of version 1 lack
    shots: tuple[int, int]
    seed: int
    asymmetry: Asymmetry | None = None

    _schema = schema("linear", "network", "novelty", "narrow", "shots", "seed", "asymmetry")
    _if_missing: ClassVar = {"asymmetry": None}

    @classmethod
    def train(
        cls,
        pairs: Pairs,
        inverse_noise: Floats,
        shots: tuple[int, int],
        new_network: Callable[[int, int, int], ScoreNetwork],
        training: Training,
    ) -> tuple[Self, list[float]]:
        """A model of ``pairs``, and its losses. Each batch gets fresh shot noise."""
        rng = np.random.default_rng([training.seed, 0])
        usual = pairs.select(~pairs.is_stray)
        measured, _ = _measure(usual.noisy, shots, rng)
        narrow = NarrowDirections.fit(usual, measured, inverse_noise)
        asymmetry = Asymmetry.fit(narrow, measured)
        held_out = min(len(pairs.ideal) // 8, _MOST_HELD_OUT)
        novelty = _novelty(usual.noisy[held_out:], usual.noisy[:held_out], shots, rng)

        pairs = _with_other_circuits(pairs, narrow, inverse_noise, rng)
        seen, unseen = pairs.select(slice(held_out, None)), pairs.select(slice(held_out))
        linear = LinearMap.fit(narrow.hidden(_measure(seen.noisy, shots, rng)[0]), seen.ideal)

        def examples(pairs: Pairs, rng: np.random.Generator) -> Examples:
            frequencies, totals = _measure(pairs.noisy, shots, rng)
            shown = narrow.hidden(frequencies)
            contexts = linear.context(shown, totals)
            if asymmetry is not None:
                is_in_family = rng.random(len(shown)) < _IN_FAMILY_SHARE
                contexts = np.hstack([contexts, asymmetry.context(frequencies, is_in_family)])
            return Examples(linear.residual(shown, pairs.ideal), contexts)

        def simulate(rows: int, rng: np.random.Generator) -> Examples:
            return examples(seen.select(rng.integers(len(seen.ideal), size=rows)), rng)

        size, validation = len(linear.residual_axes), examples(unseen, rng)
        network = new_network(size, size, validation.contexts.shape[1])
        losses = train_conditional(network, simulate, validation, training)
        return cls(linear, network.cpu(), novelty, narrow, shots, training.seed, asymmetry), losses

    def applies(self, frequencies: Table, shots: Floats) -> NDArray[np.bool_]:
        """Whether each row is like those of training. ``shots`` is a column."""
        variance = _shot_variance(frequencies, np.minimum(shots, self.shots[1]))
        has_shots = shots[:, 0] >= _LEAST_SHARE_OF_SHOTS * self.shots[0]
        return has_shots & ~self.novelty.flags(np.sqrt(frequencies), variance)

    def posterior(
        self, frequencies: Table, shots: Floats, sampler: Sampler, is_in_family: bool
    ) -> tuple[Table, Draws]:
        """The estimates, and the draws."""
        shown = self.narrow.hidden(frequencies) if self.narrow else frequencies
        contexts = self.linear.context(shown, np.minimum(shots, self.shots[1]))
        if self.asymmetry is not None:
            contexts = np.hstack([contexts, self.asymmetry.context(frequencies, is_in_family)])
        size = len(self.linear.residual_axes)
        residuals = draw_conditional(self.network, contexts, size, sampler, self.seed)
        draws = self.linear.distribution(shown, residuals)
        if self.narrow is None:
            return draws.mean(axis=0), draws
        return self.narrow.restore(draws, frequencies, shots, self.seed, is_in_family)


@dataclass
class FamilyModel(Storable):
    """What is known of one circuit structure in one basis. Without a model, all is flagged."""

    wires: tuple
    axes: str
    qubits: tuple[int, ...]
    flips: Flips
    model: CountsModel | None = None
    region: Region | None = None
    losses: list[float] = field(default_factory=list)
    widths: Widths | None = None

    _schema = schema("wires", "axes", "qubits", "flips", "model", "region", "losses", "widths")
    _if_missing: ClassVar = {"widths": None}

    def estimate(self, counts: Table, sampler: Sampler, angles: Angles | None = None) -> Estimate:
        """Mitigate each row of ``counts`` by itself. Its ``angles``, if known, can only flag it."""
        shape = (len(counts), sampler.n_draws, counts.shape[1])
        require_memory(
            8.0 * math.prod(shape), f"Draws of shape {shape}", "Pass fewer rows at once."
        )
        shots = counts.sum(axis=1, keepdims=True)
        frequencies = counts / shots
        estimate = Estimate(
            Basis(self.wires, self.axes),
            correct_readout(frequencies, self.flips),
            np.full(shape, np.nan, np.float32),
            np.ones(len(counts), dtype=bool),
        )
        if self.model is None:
            return estimate
        for block in blocks(len(counts), sampler.rows_at_once):
            applies = self.model.applies(frequencies[block], shots[block])
            if angles is not None and self.region is not None:
                applies &= self.region.contains(angles[block])
            rows = block.start + np.flatnonzero(applies)
            probabilities, draws = self.model.posterior(
                frequencies[rows], shots[rows], sampler, is_in_family=angles is not None
            )
            if self.widths is not None:
                draws = self.widths.apply(probabilities, draws)
            estimate.probabilities[rows], estimate.flagged[rows] = probabilities, False
            # All rows were drawn from the same noise, which must not pass for a correlation.
            for row, drawn in zip(rows, draws.swapaxes(0, 1), strict=True):
                estimate.draws[row] = np.roll(drawn, zlib.crc32(counts[row].tobytes()) >> 8, axis=0)
        return estimate


def _measure(
    noisy: Table, shots: tuple[int, int], rng: np.random.Generator
) -> tuple[Table, Floats]:
    """Frequencies, and their numbers of shots as a column, which are log-uniform in ``shots``."""
    totals = _log_uniform(*shots, len(noisy), rng).round()
    return rng.multinomial(totals[:, 0].astype(np.int64), noisy) / totals, totals


def _log_uniform(low: float, high: float, rows: int, rng: np.random.Generator) -> Floats:
    return np.exp(rng.uniform(math.log(low), math.log(high), (rows, 1)))


def _shot_variance(frequencies: Table, shots: Floats) -> Floats:
    """The squared Hellinger distance that shot noise is expected to add."""
    return frequencies.shape[1] / (4 * shots[:, 0])


def _novelty(
    seen: Table, unseen: Table, shots: tuple[int, int], rng: np.random.Generator
) -> Novelty:
    frequencies, totals = _measure(unseen, shots, rng)
    roots = np.sqrt(seen[:_REFERENCES]), np.sqrt(unseen), np.sqrt(frequencies)
    variance = _shot_variance(frequencies, totals)
    return Novelty.fit(*roots, variance, quantile=0.999, margin=_NOVELTY_MARGIN)


def _with_other_circuits(
    pairs: Pairs, narrow: NarrowDirections, inverse_noise: Floats, rng: np.random.Generator
) -> Pairs:
    """Move some rows off the family in a random direction, as another gate or weight would.

    The model then does not put every such change down to the noise.
    """
    rows, size = pairs.ideal.shape
    distances = _log_uniform(*_OTHER_DISTANCES, rows, rng) * (rng.random((rows, 1)) < _OTHER_SHARE)
    moved = np.square(rng.normal(np.sqrt(pairs.ideal), distances / math.sqrt(size)))
    change = narrow.wide_part(moved / moved.sum(axis=1, keepdims=True) - pairs.ideal)
    ideal = nearest_distribution(pairs.ideal + change)
    noisy = nearest_distribution(pairs.noisy + (ideal - pairs.ideal) @ np.linalg.inv(inverse_noise))
    return pairs._replace(ideal=ideal, noisy=noisy)
