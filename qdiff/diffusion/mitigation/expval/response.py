"""How noise shrinks each expectation, by Pauli propagation. No simulated value leaves here."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, NamedTuple, Self

import numpy as np

from qdiff._arrays import Floats, Integers
from qdiff.circuits.circuit import Circuit
from qdiff.diffusion.mitigation.expval.rates import KINDS, lumped, noisy_gates
from qdiff.diffusion.mitigation.expval.runs import ByGain, Cells, Prior, Runs
from qdiff.engine.gates import Word
from qdiff.engine.pauli import Gates, Limits, Propagation, TooManyWords
from qdiff.noise import Noise
from qdiff.storage import Storable, schema

_RATES_PER_CELL = 32
_SMALL_VALUE = 0.1  # near this, a value's own decay is ill defined, and the usual one takes over
_EXACT_LIMITS = Limits(words=1 << 17, steps=1 << 22)
_CUTOFF, _LARGEST_CUTOFF = 1e-3, 1e-2
_GUESSED_DECAY = 0.3  # of an observable whose every simulated value is zero


class Slopes(NamedTuple):
    """Noisy values, and how fast they fall as the factors on the rates grow.

    For each gain they are taken halfway to it, where the slope is that of the whole way.
    """

    values: ByGain
    totals: ByGain  # as all factors grow together
    by_rate: Annotated[Floats, "rows observables rates"]  # at the first gain
    dropped: Cells


class Simulator:
    """One circuit and its observables, under the expected noise."""

    def __init__(self, circuit: Circuit, words: tuple[Word, ...], noise: Noise | None) -> None:
        self.circuit, self.words, self.noise = circuit, words, noise
        self._gates, self.kinds, self.damping = noisy_gates(circuit, noise)
        self._propagations = self._ever_cheaper()
        self._propagation = next(self._propagations)

    def slopes(self, angles: Floats, factors: Floats) -> Slopes:
        """For each row of ``angles``, with all rates times each of ``factors``."""
        while not self._propagation.cutoff:
            try:
                return self._slopes(angles, factors)
            except TooManyWords:
                self._propagation = next(self._propagations)
        # Each gain would drop other words, and extrapolation would magnify the difference.
        values, totals, by_rate, dropped = self._slopes(angles, factors[:1])
        values, totals = (part.repeat(len(factors), axis=-1) for part in (values, totals))
        return Slopes(values, totals, by_rate, dropped)

    def _ever_cheaper(self) -> Iterator[Propagation]:
        n_wires, words = self.circuit.n_wires, self.words
        yield Propagation(n_wires, self._gates, words, limits=_EXACT_LIMITS)
        gates = Gates(n_wires, lumped(self._gates))
        yield Propagation(n_wires, gates, words, limits=_EXACT_LIMITS)
        yield Propagation(n_wires, gates, words, min(_CUTOFF * len(words) ** 0.5, _LARGEST_CUTOFF))

    def _slopes(self, angles: Floats, factors: Floats) -> Slopes:
        propagation, (n_rows, n_angles) = self._propagation, angles.shape
        n_words, n_rates = len(self.words), len(self.kinds)
        halfway = np.tile(factors / 2, n_rows)[:, None].repeat(n_rates, axis=1)
        rows = np.hstack([angles.repeat(len(factors), axis=0), halfway])
        is_rate = np.arange(rows.shape[1]) >= n_angles
        values, dropped = (
            np.reshape(part, (n_rows, len(factors), n_words)).swapaxes(1, 2)
            for part in propagation.expectations(rows, is_rate)
        )
        totals, by_rate = np.empty(values.shape), np.zeros((n_rows, n_words, n_rates))
        for group in _groups(propagation, n_angles, n_rates):
            picked = np.isin(range(n_words), list(group))
            gradient = propagation.gradient(rows, np.tile(picked, (len(rows), 1)), is_rate)
            falls = -gradient[:, n_angles:].reshape(n_rows, len(factors), n_rates)
            for word, rates in group.items():
                totals[:, word] = falls[..., rates].sum(axis=-1)
                by_rate[:, word, rates] = falls[:, 0, rates]
        return Slopes(values, totals, by_rate, dropped[..., 0])


@lru_cache(maxsize=16)
def _groups(propagation: Propagation, n_angles: int, n_rates: int) -> list[dict[int, Integers]]:
    """Words with the rates that reach them. No two in a group share one, so one gradient serves."""
    groups: list[tuple[set[int], dict[int, Integers]]] = []
    for word, reach in enumerate(propagation.reaches(n_angles + n_rates)):
        rates = reach.columns[reach.columns >= n_angles] - n_angles
        home = next((group for group in groups if group[0].isdisjoint(rates.tolist())), None)
        if home is None:
            groups.append(home := (set(), {}))
        taken, members = home
        taken.update(rates.tolist())
        members[word] = rates
    return [members for _, members in groups]


simulator_of = lru_cache(maxsize=16)(Simulator)


@dataclass
class Response(Storable):
    """The usual decay of each observable, which stands in where a row's own is unclear."""

    factors: Annotated[Floats, "gains"]  # on the expected rates
    totals: Annotated[Floats, "observables gains"]
    by_rate: Annotated[Floats, "observables rates"]

    _schema = schema("factors", "totals", "by_rate")

    @classmethod
    def of(cls, slopes: Slopes, factors: Floats) -> Self:
        """The least-squares ratio of slope to value, over the rows."""
        values = slopes.values
        products, squares = np.sum(values * slopes.totals, axis=0), np.sum(values**2, axis=0)
        # An observable that is zero in all rows takes the decay of the others.
        guess = 1e-9 * _GUESSED_DECAY / factors[0]
        overall = (products.sum(axis=0) + guess) / (squares.sum(axis=0) + 1e-9)
        weight = 0.1 * squares.mean(axis=0) + 1e-12
        totals = np.maximum((products + weight * overall) / (squares + weight), 1e-9)
        by_rate = np.sum(values[..., :1] * slopes.by_rate, axis=0) / (squares + weight)[:, :1]
        return cls(factors, totals, by_rate)

    def runs(
        self, simulator: Simulator, slopes: Slopes, angles: Floats, values: ByGain, errors: ByGain
    ) -> Runs:
        """Measured rows with their decays, as yet without answers."""
        halfway = np.exp(-np.minimum(self.factors * self.totals, 12) / 2)
        dropped = np.minimum(slopes.dropped / halfway[:, 0] ** 2, 1)
        small = (_SMALL_VALUE * halfway) ** 2
        own, usual = (part / (slopes.values**2 + small) for part in (slopes.values, small))
        totals = np.maximum(own * slopes.totals + usual * self.totals, 0.1 * self.totals)
        by_rate = own[..., :1] * slopes.by_rate + usual[..., :1] * self.by_rate
        shares = by_rate / totals[..., :1]
        rates = np.argsort(-np.abs(shares), axis=-1)[..., :_RATES_PER_CELL]
        return Runs(
            angles,
            values,
            errors,
            answers=np.full(dropped.shape, np.nan),
            # The words that a cutoff drops are the heavy ones, which decay fastest.
            decay=self.factors * totals * np.exp(np.sqrt(dropped))[..., None],
            misfit=self.factors * np.abs(slopes.totals - totals * slopes.values) * halfway,
            dropped=dropped,
            rates=rates,
            shares=np.take_along_axis(shares, rates, axis=-1),
            kinds=shares @ np.eye(KINDS)[simulator.kinds],
        )


def readout_of(
    words: tuple[Word, ...], n_wires: int, noise: Noise | None
) -> tuple[np.ndarray, Floats, Floats]:
    """The wires that each word reads, the exponent by which readout shrinks it, and its offset."""
    measured = np.zeros((len(words), n_wires), bool)
    for row, word in zip(measured, words, strict=True):
        row[[wire for wire, _ in word]] = True
    up, down = (noise or Noise()).readout_flips(n_wires).T
    exponents = measured @ -np.log(np.maximum(1 - up - down, 1e-3))
    return measured, exponents, np.where(measured, down - up, 1).prod(axis=1)


def prior_of(simulator: Simulator, examples: Floats) -> Prior:
    readout = readout_of(simulator.words, simulator.circuit.n_wires, simulator.noise)
    length = float(np.sqrt(2 * examples.var(axis=0).sum())) or 1.0
    is_calibrated = simulator.noise is not None
    return Prior(*readout, simulator.damping, len(simulator.kinds), is_calibrated, length)
