"""The device that runs circuits on another, and answers with mitigated expectations."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import pennylane as qml
from pennylane.operation import Operator

from qdiff._arrays import Array, Floats, like, to_numpy
from qdiff._seeding import Seed
from qdiff.circuits.operators import TakesGate
from qdiff.circuits.outcomes import Expectations
from qdiff.circuits.request import Answer, Request
from qdiff.devices import Backend, DeviceTraits, RowDevice, traits_of
from qdiff.devices.base import Evaluation
from qdiff.diffusion.mitigation.base import BaseMitigatedDevice
from qdiff.diffusion.mitigation.expval.baselines import Baseline
from qdiff.diffusion.mitigation.expval.estimate import ExpvalEstimate
from qdiff.diffusion.mitigation.expval.family import (
    Family,
    family_name,
    noise_on,
    qubits_on,
)
from qdiff.diffusion.mitigation.expval.learner import Model
from qdiff.diffusion.mitigation.expval.measuring import Folding, Measurement, parities_of
from qdiff.diffusion.mitigation.responding import Uncertain, current_responder, warn_of_flags
from qdiff.storage import Storable, schema


@dataclass
class Recipe(Storable):
    """How one circuit structure is run and mitigated, as long as it lies on ``qubits``."""

    model: Model
    gains: tuple[int, ...]
    least_wires: int
    qubits: tuple[int, ...] | None  # None for a circuit that nothing was learnt of
    n_known: int = 0

    _schema = schema("model", "gains", "least_wires", "qubits", "n_known")


@cache
def at_most_two_wires(takes_gate: TakesGate) -> TakesGate:
    """Noise is modelled on gates of one and two wires. One function a device keeps caches warm."""
    return lambda op: takes_gate(op) and (len(op.wires) <= 2 or isinstance(op, qml.Barrier))


class MitigatedExpvalDevice(BaseMitigatedDevice):
    """What `mitigate` puts in the place of a noisy device, for all methods but ``"counts"``.

    It is valid at any angles, so a model can train on it. A gradient runs the shifted circuits on
    the backend, and gives each the linear correction of its unshifted one. A circuit whose gates,
    observables or qubits differ from the examples' is flagged, and gets only readout correction.

    Attributes
    ----------
    backend : str, Device or BackendV2
        Where the circuits run.
    method : str
    gains : tuple of int
        Each circuit runs once at each of these gains, with all its shots.
    known_circuits : int
        How many ran, at each gain, to learn from.
    """

    name = "qdiff.mitigated_expval"
    _schema = BaseMitigatedDevice._schema | schema("method", recipes="_recipes")

    def __init__(
        self,
        backend: Backend,
        method: str,
        recipes: dict[str, Recipe],
        seed: Seed = None,
        placement: dict[str, object] | None = None,
        is_provisional: bool = False,
    ) -> None:
        super().__init__(backend, seed, placement, is_provisional)
        self.method, self._recipes = method, recipes
        own = traits_of(backend)
        self.traits = DeviceTraits(
            gradient_methods=own.gradient_methods, costs_money=own.costs_money
        )

    @property
    def gains(self) -> tuple[int, ...]:
        return max((recipe.gains for recipe in self._recipes.values()), key=len)

    @property
    def known_circuits(self) -> int:
        return sum(recipe.n_known for recipe in self._recipes.values())

    @property
    def takes_gate(self) -> Callable[[Operator], bool]:  # type: ignore[override]
        return at_most_two_wires(self._device.takes_gate)

    def run(self, requests: Sequence[Request]) -> Iterator[Expectations]:
        plain = [replace(request, rows=request.angles, shifts=()) for request in requests]
        for (answer,) in self.evaluate(plain, [], None).answers:
            yield Expectations(answer.numbers)

    def evaluate(
        self, requests: Sequence[Request], trainable: Sequence[tuple[bool, ...]], method: str | None
    ) -> Evaluation:
        self._check_learnt()
        live = [k for k, r in enumerate(requests) if r.n_rows and parities_of(r.quantities).words]
        marks = [trainable[k] for k in live] if trainable else None
        batch = _Batch(self._device, self._recipe, [requests[k] for k in live], marks, method)
        if responder := current_responder.get():
            tables = responder(batch.uncertain, [requests[k].n_rows for k in live])
        else:
            tables = batch.numbers()
        answers: list[list[Answer]] = [[] for _ in requests]
        for index, table in zip(live, tables, strict=True):
            answers[index].append(Answer(like(table, requests[index].rows)))

        def pullback(cotangents: Sequence[Array]) -> list[Array]:
            found = dict(zip(live, batch.gradients([cotangents[k] for k in live]), strict=True))
            return [
                like(found.get(index, np.zeros(request.rows.shape)), request.rows)
                for index, request in enumerate(requests)
            ]

        return Evaluation(answers, pullback)

    def _recipe(self, request: Request) -> Recipe:
        circuit, words = request.circuit, parities_of(request.quantities).words
        recipe = self._recipes.get(family_name(circuit, words))
        # A later calibration, or another layout, can move the circuit to other qubits.
        if recipe is not None and recipe.qubits == qubits_on(circuit, self._device):
            return recipe
        family = Family(circuit, words, noise_on(circuit, self._device), np.ones(1), request.angles)
        return Recipe(Baseline.of("readout", family), *Folding(), qubits=None)


@dataclass
class _Batch:
    """One call's requests. They run when their results are first wanted."""

    device: RowDevice
    recipe_of: Callable[[Request], Recipe]
    requests: list[Request]
    trainable: list[tuple[bool, ...]] | None
    method: str | None

    def numbers(self) -> list[Floats]:
        estimates = self._results[1]
        warn_of_flags(
            [estimate.flagged for estimate in estimates],
            "values are flagged: noise has erased them, or their circuit's gates are unlike the "
            "examples' and got plain readout correction. qdiff.intervals tells which.",
        )
        pairs = zip(self.requests, estimates, strict=True)
        return [parities_of(request.quantities).numbers(each.values) for request, each in pairs]

    def uncertain(self) -> list[Uncertain]:
        results, rng = [], np.random.default_rng(0)
        for request, estimate in zip(self.requests, self._results[1], strict=True):
            numbers, values = parities_of(request.quantities).numbers, estimate.values
            low, high = estimate.interval()
            is_at_bound = ~estimate.flagged & (np.where(values < 0, -low, high) == 1)
            extreme = np.where(is_at_bound & (high - low < 0.2), np.sign(values), values)
            scrambled = np.where(estimate.flagged, rng.uniform(-1, 1, values.shape), values)
            tables = map(numbers, (values, estimate.draws, extreme, scrambled))
            results.append(Uncertain(next(tables), next(tables), None, *tables))
        return results

    def gradients(self, cotangents: Sequence[Array]) -> list[Floats]:
        measurement, estimates = self._results
        of_words = [
            to_numpy(cotangent) @ parities_of(request.quantities).to_numbers.T
            for request, cotangent in zip(self.requests, cotangents, strict=True)
        ]
        # The weight of an erased value has no bound, and would drown the gradient in shot noise.
        weights = [
            np.where(each.flagged[:, None], 1 / each.weights.shape[1], each.weights).mT
            for each in estimates
        ]
        return measurement.pullback(of_words, weights)

    @cached_property
    def _results(self) -> tuple[Measurement, list[ExpvalEstimate]]:
        recipes = list(map(self.recipe_of, self.requests))  # before any is paid for
        foldings = [Folding(recipe.gains, recipe.least_wires) for recipe in recipes]
        measured = Measurement(self.device, self.requests, foldings, self.trainable, self.method)
        estimates = []
        runs = zip(self.requests, recipes, measured.values, measured.errors, strict=True)
        for request, recipe, values, errors in runs:
            words = parities_of(request.quantities).words
            estimate = recipe.model.estimate(request.circuit, words, request.angles, values, errors)
            estimates.append(replace(estimate, flagged=estimate.flagged | (recipe.qubits is None)))
        return measured, estimates
