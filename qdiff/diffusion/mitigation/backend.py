"""What mitigation needs of a noisy device: its noise model, and its counts."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import numpy as np
from pennylane.operation import Operator
from pennylane.wires import Wires

from qdiff._arrays import Floats
from qdiff.circuits.circuit import Circuit
from qdiff.circuits.outcomes import Distribution, Outcomes
from qdiff.circuits.quantities import Basis, Quantities
from qdiff.circuits.request import Request
from qdiff.devices import Backend, RowDevice, make_device, traits_of
from qdiff.diffusion.mitigation.counts import Table
from qdiff.noise import NoisyCircuit

MAX_WIRES = 8
EXACT_SHOTS = 10**6  # what probabilities without shot noise count as
_MOST_ROUTED_WIRES = MAX_WIRES + 2


class TooWideError(ValueError):
    """The circuits are too large for a model of their counts."""


@runtime_checkable
class NoisyDevice(Protocol):
    """A `RowDevice` that can say what its noise is."""

    wires: Wires | None

    def takes_gate(self, op: Operator) -> bool: ...
    def track(self, requests: Sequence[Request]) -> None: ...
    def run(self, requests: Sequence[Request]) -> Iterable[Sequence[Outcomes]]: ...
    def noisy_circuit(self, circuit: Circuit, basis: Basis) -> NoisyCircuit: ...


def noisy_row_device(
    backend: Backend, rng: np.random.Generator, placement: dict[str, object] | None = None
) -> RowDevice:
    """The device that ``backend`` names, if it is one of ours with noise."""
    if not traits_of(backend).is_exact:
        backend = make_device(backend, None, random_state=rng, placement=placement)
    if not isinstance(backend, RowDevice) or backend.traits.is_exact:
        raise ValueError(
            f"The backend {getattr(backend, 'name', backend)!r} has no noise model to learn from. "
            "Run on qdiff.ibm (such as backend='fake_manila', with shots), or with a noise on "
            "qdiff.trajectory or qdiff.pauli. For results from anywhere else, use Mitigator or "
            "ExpvalMitigator, with a qdiff.Noise or with known circuits."
        )
    return backend


def noisy_device(
    backend: Backend, rng: np.random.Generator, placement: dict[str, object] | None = None
) -> NoisyDevice:
    """The device that ``backend`` names, if it can say what its noise is."""
    if traits_of(backend).knows_noise:
        backend = make_device(backend, None, random_state=rng, placement=placement)
    if not isinstance(backend, NoisyDevice):
        raise ValueError(
            f"The backend {getattr(backend, 'name', backend)!r} has no noise model to learn from. "
            "Run on qdiff.ibm (such as backend='fake_manila', with shots) or on qdiff.trajectory. "
            "For counts from anywhere else, use Mitigator(circuit, noise)."
        )
    return backend


def check_width(circuit: Circuit, basis: Basis) -> None:
    """Refuse a circuit that is too wide to simulate for training."""
    if circuit.n_wires <= MAX_WIRES:
        return
    gates = circuit.light_cone(basis.wires)
    width = len(set(basis.wires).union(*(gate.op.wires for gate in gates)))
    if width > MAX_WIRES:
        raise TooWideError(
            f"Mitigation of counts takes at most {MAX_WIRES} wires, since training simulates them "
            f"with their noise; this circuit has {width}. Use fewer wires, or mitigate its "
            "expectation values, with mitigate() or ExpvalMitigator."
        )


def simulator(device: NoisyDevice, circuit: Circuit, basis: Basis) -> NoisyCircuit:
    """The circuit as ``device`` runs it, unless routing makes it too wide to train on."""
    noisy = device.noisy_circuit(circuit, basis)
    if noisy.n_wires > _MOST_ROUTED_WIRES:
        raise TooWideError(
            f"On this backend the circuit is routed through {noisy.n_wires} qubits, and mitigation "
            f"simulates at most {_MOST_ROUTED_WIRES}. Choose a layout of neighbouring qubits."
        )
    return noisy


def measure_counts(
    device: NoisyDevice, requests: Sequence[Request], rng: np.random.Generator
) -> Iterator[Table]:
    """Run ``requests`` on ``device``, and yield each one's counts in each of its bases."""
    device.track(requests)
    for request, outcomes in zip(requests, device.run(requests), strict=True):
        for basis, outcome in zip(request.bases, outcomes, strict=True):
            if request.shots and isinstance(outcome, Distribution) and outcome.shots is None:
                outcome = outcome.draw(request.shots, rng, in_order=False)
            yield outcome.probabilities(range(len(basis.wires))) * (request.shots or EXACT_SHOTS)


def request_in(circuit: Circuit, basis: Basis, angles: Floats, shots: int) -> Request:
    """A request for the outcomes in ``basis``, with its wires in the order given."""
    return _InBasis(circuit, Quantities(), shots, angles, basis=basis)


@dataclass(frozen=True, eq=False)
class _InBasis(Request):
    basis: Basis = field(kw_only=True)

    @property
    def bases(self) -> tuple[Basis, ...]:
        return (self.basis,)


def as_outcomes(probabilities: Table, request: Request) -> Distribution:
    """Probabilities that a device passes on as they are, unless samples or counts are wanted."""
    if request.shots is None or request.quantities.draws:
        return Distribution(probabilities)
    return Distribution(probabilities * request.shots, request.shots)
