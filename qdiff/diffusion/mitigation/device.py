"""The device that runs circuits on another, and answers with mitigated probabilities."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np
from pennylane.operation import Operator

from qdiff._seeding import Seed
from qdiff.circuits.outcomes import Distribution
from qdiff.circuits.quantities import Basis
from qdiff.circuits.request import Request
from qdiff.devices import Backend, DeviceTraits, traits_of
from qdiff.diffusion.mitigation._version1 import family_digest
from qdiff.diffusion.mitigation.backend import (
    NoisyDevice,
    as_outcomes,
    check_width,
    measure_counts,
    noisy_device,
)
from qdiff.diffusion.mitigation.base import BaseMitigatedDevice
from qdiff.diffusion.mitigation.counts import Table, invert_readout, nearest_distribution
from qdiff.diffusion.mitigation.estimate import Estimate, sparsest
from qdiff.diffusion.mitigation.mitigator import Mitigator
from qdiff.diffusion.mitigation.model import FamilyModel
from qdiff.diffusion.mitigation.narrow import inverse_noise
from qdiff.diffusion.mitigation.options import sampler_of
from qdiff.diffusion.mitigation.recording import describe
from qdiff.diffusion.mitigation.responding import Uncertain, current_responder, warn_of_flags
from qdiff.noise import NoisyCircuit
from qdiff.storage import schema

_DRAWS_FOR_A_MEAN = 16


class MitigatedDevice(BaseMitigatedDevice):
    """What `mitigate` puts in the place of a noisy device, for the method ``"counts"``.

    A circuit whose gates, basis or qubits training did not see is flagged, and gets plain readout
    correction. One with other angles is flagged too, and gets a linear correction for the mean
    decay of each Pauli word, as do the shifted circuits of a gradient.

    Attributes
    ----------
    backend : str, Device or BackendV2
        Where the circuits run.
    mitigator : Mitigator
    """

    name = "qdiff.mitigated"
    request_size = None
    _schema = BaseMitigatedDevice._schema | schema("mitigator")

    def __init__(
        self,
        backend: Backend,
        mitigator: Mitigator,
        seed: Seed = None,
        placement: dict[str, object] | None = None,
        is_provisional: bool = False,
    ) -> None:
        super().__init__(backend, seed, placement, is_provisional)
        self.mitigator = mitigator
        self.traits = DeviceTraits(costs_money=traits_of(backend).costs_money)

    @cached_property
    def _noisy(self) -> NoisyDevice:
        return noisy_device(self._device, self._rng)

    @property
    def takes_gate(self) -> Callable[[Operator], bool]:  # type: ignore[override]
        return self._device.takes_gate

    def run(self, requests: Sequence[Request]) -> Iterator[list[Distribution]]:
        self._check_learnt()
        if any(request.shifts for request in requests):
            tables = self._shifted(requests)
        elif responder := current_responder.get():
            n_rows = [request.n_rows for request in requests for _ in request.bases]
            tables = responder(lambda: list(map(_uncertain, self._estimates(requests))), n_rows)
        else:
            estimates = self._estimates(requests, _DRAWS_FOR_A_MEAN)
            warn_of_flags(
                [estimate.flagged for estimate in estimates],
                "circuits were unlike any that the mitigator learnt from, and got a linear "
                "correction or, with other gates, plain readout correction. qdiff.intervals tells "
                "which. Examples like them would cover them, as would method='diffusion'.",
            )
            tables = [estimate.probabilities for estimate in estimates]
        left = iter(tables)
        for request in requests:
            yield [as_outcomes(next(left), request) for _ in request.bases]

    def _estimates(self, requests: Sequence[Request], n_draws: int | None = None) -> list[Estimate]:
        sampler, estimates = sampler_of(self.mitigator, n_draws), []
        for request, basis, model, counts in self._measured(requests):
            estimate = model.estimate(counts, sampler, request.angles)
            if model.region is not None and (rows := estimate.flagged).any():
                corrected = self._corrected(request, basis, model, counts[rows])
                estimate.probabilities[rows] = nearest_distribution(corrected)
            estimates.append(estimate)
        return estimates

    def _shifted(self, requests: Sequence[Request]) -> list[Table]:
        """A gradient's circuits are unlike the examples, so they get the linear correction."""
        return [self._corrected(*run) for run in self._measured(requests)]

    def _measured(
        self, requests: Sequence[Request]
    ) -> list[tuple[Request, Basis, FamilyModel, Table]]:
        # The models are found before any circuit is paid for.
        runs = [(r, basis, self._model(r, basis)) for r in requests for basis in r.bases]
        counts = measure_counts(self._noisy, requests, self._rng)
        return [(*run, table) for run, table in zip(runs, counts, strict=True)]

    def _corrected(
        self, request: Request, basis: Basis, model: FamilyModel, counts: Table
    ) -> Table:
        """Undo readout and the mean damping of each parity, which holds at any angles."""
        frequencies = counts / counts.sum(axis=1, keepdims=True)
        if model.region is None:
            return invert_readout(frequencies, model.flips)
        noisy = self._noisy.noisy_circuit(request.circuit, basis)
        return frequencies @ _inverse_noise(noisy, tuple(model.region.centre))

    def _model(self, request: Request, basis: Basis) -> FamilyModel:
        circuit, families = request.circuit, self.mitigator.families_
        check_width(circuit, basis)
        noisy = self._noisy.noisy_circuit(circuit, basis)
        found = families.get(describe(circuit, basis))
        found = found or families.get(family_digest(circuit, basis))
        # A later calibration, or another layout, can move the circuit to other qubits.
        if found is None or found.qubits != noisy.qubits:
            return FamilyModel(basis.wires, basis.axes, noisy.qubits, noisy.readout_flips)
        return replace(found, flips=noisy.readout_flips)


@lru_cache(maxsize=64)
def _inverse_noise(noisy: NoisyCircuit, centre: tuple[float, ...]) -> Table:
    return inverse_noise(noisy, np.array([centre]), np.random.default_rng(0))


def _uncertain(estimate: Estimate) -> Uncertain:
    probabilities, flagged = estimate.probabilities, estimate.flagged[:, None]
    draws = np.where(flagged, probabilities, estimate.draws.swapaxes(0, 1))
    draws = nearest_distribution(draws) if np.any(draws < 0) else draws
    # Each row's draws in one order: from those that assume weak noise to those of strong noise.
    contrast = np.vecdot(draws, draws.mean(axis=0))
    aligned = np.take_along_axis(draws, contrast.argsort(axis=0)[..., None], axis=0)
    random = np.random.default_rng(0).dirichlet(np.ones(probabilities.shape[1]), len(flagged))
    scrambled = np.where(flagged, random, probabilities)
    return Uncertain(probabilities, draws, aligned, sparsest(estimate), scrambled)
