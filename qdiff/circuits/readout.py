"""From PennyLane's measurements to `Quantities`, and from those back to PennyLane's results."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from itertools import product
from typing import Annotated

import numpy as np
import pennylane as qml
from pennylane import measurements as mp
from pennylane.operation import Operator
from pennylane.pauli import PauliSentence
from pennylane.typing import Result
from pennylane.wires import Wires
from scipy.sparse import coo_array, sparray

from qdiff._arrays import Array, is_traced, to_numpy
from qdiff.circuits._keys import NoKeyError, value_key
from qdiff.circuits._squares import Products, products
from qdiff.circuits.autodiff import Framework
from qdiff.circuits.circuit import Circuit
from qdiff.circuits.cones import wide_cones
from qdiff.circuits.operators import is_trainable, is_users, snapshot
from qdiff.circuits.outcomes import Bits, Outcomes, bit_string
from qdiff.circuits.quantities import Basis, PauliSum, Quantities
from qdiff.circuits.tracer import holds_traced
from qdiff.engine.gates import Word

_PAULIS = (qml.X, qml.Y, qml.Z)
_MOST_TABLE_WIRES = 30
_LONG_SUM = 16  # from this many words on, a state gives a variance more cheaply than their products
_WIDEST_EIGENBASIS = 10


@dataclass
class Readings:
    """What one execution gave. Without a batch, the arrays have no row axis."""

    framework: Framework
    quantities: Quantities
    shots: int | None
    numbers: Annotated[Array, "*rows quantities"] = field(init=False)
    state: Annotated[Array, "*rows amplitudes"] = field(init=False)
    outcomes: list[Sequence[Outcomes]] = field(default_factory=list)  # for each part of the rows

    @cached_property
    def means(self) -> Sequence[Array]:
        n_words = len(self.quantities.words)
        is_all = self.numbers.shape[-1] == n_words
        return self.framework.columns(self.numbers if is_all else self.numbers[..., :n_words])


Recipe = Callable[[Readings], Result]


class Readout:
    """A tape's measurements, as quantities to measure and a recipe for each result."""

    def __init__(
        self,
        measurements: Sequence[mp.MeasurementProcess],
        labels: tuple[Hashable, ...],
        decompose: Callable[[Sequence[Operator]], Sequence[Operator]],
        has_shots: bool,
        has_state: bool,
        circuit: Circuit | None,  # if its light cones are simulated apart
    ) -> None:
        self._labels, self._decompose, self._circuit = labels, decompose, circuit
        self._has_shots, self._has_state = has_shots, has_state
        self._numbers = {label: wire for wire, label in enumerate(labels)}
        self._words: dict[Word, int] = {}
        self._squares: list[PauliSum] = []
        self._tables: dict[Basis, int] = {}
        self._draws: list[Basis] = []
        self._in_order = self.needs_state = self.needs_numbers = False
        self._recipes = [self._recipe(measurement) for measurement in measurements]
        self.needs_numbers |= bool(self._words or self._tables or self._draws)
        words, tables, draws = tuple(self._words), tuple(self._tables), tuple(self._draws)
        self.quantities = _shared(
            words, tables, draws, self._in_order, squares=tuple(self._squares)
        )

    def results(self, readings: Readings) -> Result:
        results = tuple(recipe(readings) for recipe in self._recipes)
        return results[0] if len(results) == 1 else results

    def with_recipe(self, recipe: Recipe) -> "Readout":
        """The same quantities, and one recipe for all their results."""
        readout = copy.copy(self)
        readout._recipes = [recipe]
        return readout

    def _recipe(self, measurement: mp.MeasurementProcess) -> Recipe:
        if isinstance(measurement, mp.ExpectationMP | mp.VarianceMP):
            return self._moments(measurement)
        if isinstance(measurement, mp.ProbabilityMP):
            return self._table(self._basis(measurement.obs, measurement.wires))
        if self._has_shots:
            return self._draw(measurement)
        self.needs_state = True
        return lambda readings: measurement.process_state(readings.state, Wires(self._labels))

    def _moments(self, measurement: mp.ExpectationMP | mp.VarianceMP) -> Recipe:
        obs, is_variance = measurement.obs, isinstance(measurement, mp.VarianceMP)
        if obs is None:  # a mid-circuit measurement's value
            table = self._table(self._basis(None, measurement.wires))
            moment = partial(_weighted, table, measurement.eigvals())
        elif is_variance and (sentence := _sentence(obs)) is not None:
            return self._pauli_variance(sentence)
        else:
            moment = partial(self._mean, obs)
        return _variance(moment(1), moment(2)) if is_variance else moment(1)

    def _mean(self, obs: Operator, power: int) -> Recipe:
        """The expectation of the observable, or of the square of one that is no Pauli sum."""
        if type(obs) in _PAULIS:
            index = self._index(self._word([(obs.wires[0], obs.name[-1])]))
            return lambda readings: readings.means[index]
        if (sentence := _sentence(obs)) is not None:
            return self._pauli_sum(sentence)
        if isinstance(obs, qml.SparseHamiltonian) and not self._has_shots:
            if self._has_state:
                self.needs_state = True
                return partial(_sparse_mean, (obs.sparse_matrix(self._labels) ** power).tocoo())
            if len(obs.wires) <= _WIDEST_EIGENBASIS:
                return self._pauli_sum(_sparse_as_sum(obs.sparse_matrix() ** power, obs.wires))
        terms = _terms(obs)
        if terms[0][1] is not obs and (power == 1 or len(terms) == 1):
            means = [(weight**power, self._mean(part, power)) for weight, part in terms]
            return lambda readings: sum(
                _real(weight, readings.framework) * mean(readings) for weight, mean in means
            )
        table = self._table(self._basis(obs, obs.wires))
        return _weighted(table, qml.math.real(obs.eigvals()), power)

    def _pauli_sum(self, sentence: PauliSentence) -> Recipe:
        means = self._means([self._word(word.items()) for word in sentence if word])
        weights = [weight for word, weight in sentence.items() if word]
        constant = sum(weight for word, weight in sentence.items() if not word)

        def result(readings: Readings) -> Array:
            vector = _vector(weights, readings.framework)
            return (means(readings) * vector).sum(-1) + _real(constant, readings.framework)

        return result

    def _pauli_variance(self, sentence: PauliSentence) -> Recipe:
        sentence = PauliSentence({word: weight for word, weight in sentence.items() if word})
        words = tuple(self._word(word.items()) for word in sentence)
        weights = list(sentence.values())
        cones = None if self._circuit is None else wide_cones(self._circuit, words)
        is_long = len(words) >= _LONG_SUM and _are_constant(weights)
        if is_long and self._has_state and not self._has_shots and cones is None:
            index = len(self._squares)
            self._squares.append(PauliSum(words, tuple(complex(w).real for w in weights)))
            mean = self._pauli_sum(sentence)
            return _variance(mean, lambda readings: readings.numbers[..., len(self._words) + index])
        wires = sentence.wires
        if is_long and self._has_state and self._has_shots and len(wires) <= _WIDEST_EIGENBASIS:
            matrix = qml.Hermitian(to_numpy(sentence.to_mat(wires)), wires)  # as on default.qubit
            return _variance(self._mean(matrix, 1), self._mean(matrix, 2))
        return self._covariances(words, weights, products(words, cones))

    def _covariances(
        self, words: Sequence[Word], weights: list[complex], pairs: Products
    ) -> Recipe:
        """Σ cᵢ cⱼ cov(Pᵢ, Pⱼ)."""
        of_words, of_products = self._means(words), self._means(pairs.words)

        def result(readings: Readings) -> Array:
            vector, means = _vector(weights, readings.framework), of_words(readings)
            take, signs = readings.framework.take, readings.framework.asarray(pairs.signs)
            joint = take(of_products(readings), pairs.word) * signs
            covariances = joint - take(means, pairs.left) * take(means, pairs.right)
            across = (covariances * take(vector, pairs.left) * take(vector, pairs.right)).sum(-1)
            return ((1 - means**2) * vector**2).sum(-1) + 2 * across

        return result

    def _means(self, words: Sequence[Word]) -> Callable[[Readings], Array]:
        self.needs_numbers = True  # even for no words, since the result has their shape
        indices = np.array([self._index(word) for word in words], int)
        return lambda readings: readings.framework.asarray(
            readings.framework.take(readings.numbers, indices)
        )

    def _word(self, letters: Iterable[tuple[Hashable, str]]) -> Word:
        return tuple(sorted((self._numbers[label], axis) for label, axis in letters))

    def _index(self, word: Word) -> int:
        return self._words.setdefault(word, len(self._words))

    def _table(self, basis: Basis) -> Callable[[Readings], Array]:
        if len(basis.wires) > _MOST_TABLE_WIRES:
            raise MemoryError(
                f"Probabilities on {len(basis.wires)} wires do not fit in memory: the limit is "
                f"{_MOST_TABLE_WIRES}. Measure fewer wires, or use counts or expectation values."
            )
        offset = self._tables.setdefault(basis, sum(1 << len(t.wires) for t in self._tables))

        def result(readings: Readings) -> Array:
            start = len(self._words) + len(self._squares) + offset
            return readings.numbers[..., start : start + (1 << len(basis.wires))]

        return result

    def _basis(self, obs: Operator | None, wires: Sequence[Hashable]) -> Basis:
        numbers = tuple(self._numbers[label] for label in wires or self._labels)
        if obs is None:
            return Basis(numbers, "Z" * len(numbers))
        factors = obs.operands if isinstance(obs, qml.ops.Prod) else [obs]
        if len(factors) == len(numbers) and all(type(factor) in _PAULIS for factor in factors):
            return Basis(numbers, "".join(factor.name[-1] for factor in factors))
        if not obs.has_diagonalizing_gates:
            raise qml.exceptions.DeviceError(
                f"{obs.name} has no basis to be sampled in. Write it as a sum of Pauli words."
            )
        if is_trainable(obs):
            raise ValueError(
                f"There is no gradient in the parameters of {obs.name}. Write it as a sum of Pauli "
                "words with trainable coefficients, or make it constant."
            )
        gates = self._decompose(obs.map_wires(self._numbers).diagonalizing_gates())
        try:
            key = tuple(map(value_key, gates))
        except NoKeyError:
            return Basis(numbers, "", tuple(gates), object())
        return Basis(numbers, "", tuple(map(snapshot, gates)), key)

    def _draw(self, measurement: mp.SampleMeasurement) -> Recipe:
        index = len(self._draws)
        self._draws.append(self._basis(measurement.obs, measurement.wires))
        is_tally = isinstance(measurement, mp.CountsMP)
        self._in_order |= not is_tally

        def result(readings: Readings) -> Result:
            basis, positions = self.quantities.locate_draw(index)
            parts = [outcomes[basis] for outcomes in readings.outcomes]
            if is_tally:
                tallies = [tally for part in parts for tally in part.counts(positions)]
                rows = _counts(measurement, tallies, len(positions))
            else:
                no_rows = np.zeros((0, readings.shots or 0, len(positions)), np.uint8)
                drawn = [part.bits[..., positions] for part in parts if isinstance(part, Bits)]
                order = measurement.wires or Wires(self._labels)
                rows = _samples(measurement, np.concatenate([no_rows, *drawn]), order, readings)
            return rows if readings.numbers.ndim == 2 else rows[0]

        return result


#: Equal quantities are one object, which works out its bases once.
_shared = lru_cache(maxsize=256)(Quantities)


def _sentence(obs: Operator) -> PauliSentence | None:
    """A user's subclass may inherit one that no longer fits."""
    return None if is_users(type(obs)) else obs.pauli_rep


def _sparse_as_sum(matrix: sparray, wires: Wires) -> PauliSentence:
    """PennyLane drops coefficients below 1e-8, so the matrix is scaled up for it."""
    scale = 1e6 / (abs(matrix).max() or 1.0)
    return qml.pauli_decompose(matrix * scale, wire_order=wires, pauli=True) / scale


def _terms(obs: Operator) -> Sequence[tuple[Array | float, Operator]]:
    """As `Operator.terms`, which merges terms by their hashes and drops them by their values."""
    if isinstance(obs, qml.Hamiltonian):
        return list(zip(*obs.terms(), strict=True))
    if isinstance(obs, qml.ops.Sum):
        return [term for operand in obs.operands for term in _terms(operand)]
    if isinstance(obs, qml.ops.SProd):
        return [(obs.scalar * weight, part) for weight, part in _terms(obs.base)]
    if isinstance(obs, qml.ops.Prod) and is_trainable(obs):
        choices = [zip(*choice, strict=True) for choice in product(*map(_terms, obs.operands))]
        terms = [(math.prod(weights), qml.ops.Prod(*parts)) for weights, parts in choices]
        if not any(is_trainable(part) for _, part in terms):
            return terms
    return [(1.0, obs)]


def _variance(mean: Recipe, square: Recipe) -> Recipe:
    return lambda readings: square(readings) - mean(readings) ** 2


def _real(weight: Array | complex, framework: Framework) -> Array:
    return framework.xp.real(framework.asarray(weight, "complex128"))


def _are_constant(weights: Sequence[complex]) -> bool:
    return not any(map(is_traced, weights)) and not holds_traced(weights)


def _vector(weights: Sequence[complex], framework: Framework) -> Array:
    if not _are_constant(weights):
        return framework.stack([_real(weight, framework) for weight in weights])
    return framework.asarray([complex(weight).real for weight in weights])


def _weighted(table: Callable[[Readings], Array], eigenvalues: Array, power: int) -> Recipe:
    weights = eigenvalues**power
    return lambda readings: (table(readings) * readings.framework.asarray(weights)).sum(-1)


def _sparse_mean(matrix: coo_array, readings: Readings) -> Array:
    xp, state = readings.framework.xp, readings.state
    entries = readings.framework.asarray(matrix.data, "complex128")
    return xp.real((xp.conj(state[..., matrix.row]) * entries * state[..., matrix.col]).sum(-1))


def _counts(measurement: mp.CountsMP, tallies: list[dict[str, int]], n_wires: int) -> Result:
    """Tallies of bit strings, under the keys that `measurement` gives its outcomes."""
    every = range(1 << n_wires if measurement.all_outcomes else 0)
    zeros = {bit_string(outcome, n_wires): 0 for outcome in every}
    rows = [zeros | tally for tally in tallies]
    if isinstance(measurement.mv, Sequence) or (eigenvalues := measurement.eigvals()) is None:
        return rows
    by_value: list[Counter[float]] = [Counter() for _ in rows]
    for row, counter in zip(rows, by_value, strict=True):
        for bits, count in row.items():
            counter[eigenvalues[int(bits, 2)].real.item()] += count
    return [dict(sorted(counter.items())) for counter in by_value]


def _samples(
    measurement: mp.SampleMeasurement, bits: np.ndarray, order: Wires, readings: Readings
) -> Result:
    if not isinstance(measurement, mp.SampleMP):
        return [measurement.process_samples(row.astype(np.int64), order) for row in bits]
    rows = measurement.process_samples(bits.astype(np.int64), order)
    return readings.framework.asarray(rows, str(rows.dtype).removeprefix("torch."))
