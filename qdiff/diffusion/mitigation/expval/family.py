"""One circuit structure with its observables: the unit that a model is fitted for."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache

from qdiff._arrays import Floats
from qdiff.circuits.circuit import Circuit
from qdiff.circuits.quantities import Basis
from qdiff.devices import RowDevice
from qdiff.diffusion.mitigation.backend import NoisyDevice
from qdiff.diffusion.mitigation.expval.known import Known
from qdiff.diffusion.mitigation.recording import describe
from qdiff.engine.gates import Word
from qdiff.noise import Noise
from qdiff.noise.simulation import noise_wires

MAX_OBSERVABLES = 1024


@dataclass
class Family:
    """What is at hand to learn from. ``noise`` has the circuit's wires."""

    circuit: Circuit
    words: tuple[Word, ...]
    noise: Noise | None
    gains: Floats
    examples: Floats
    known: Known | None = None


@lru_cache(maxsize=256)
def family_name(circuit: Circuit, words: tuple[Word, ...]) -> str:
    """A digest of the gates and of what is measured, which is the same in every process."""
    if len(words) > MAX_OBSERVABLES:
        raise ValueError(
            f"Mitigation takes at most {MAX_OBSERVABLES:,} Pauli words of one circuit, and this "
            f"one has {len(words):,}. Mitigate them in groups."
        )
    text = describe(circuit, _all_wires(circuit)) + repr([sorted(word) for word in words])
    return hashlib.sha256(text.encode()).hexdigest()


def noise_on(circuit: Circuit, device: object) -> Noise | None:
    """The noise that ``device`` expects on the circuit's wires, if it can say."""
    if isinstance(noise := getattr(device, "noise", None), Noise):
        return noise.on(noise_wires(noise, getattr(device, "wires", None), circuit.labels))
    if isinstance(device, NoisyDevice):
        return device.noisy_circuit(circuit, _all_wires(circuit)).noise.on(range(circuit.n_wires))
    return None


def qubits_on(circuit: Circuit, device: RowDevice) -> tuple[int, ...]:
    """The qubits that a processor chooses for the circuit. A simulator chooses none."""
    if hasattr(device, "noise") or not isinstance(device, NoisyDevice):
        return ()
    return device.noisy_circuit(circuit, _all_wires(circuit)).qubits


def _all_wires(circuit: Circuit) -> Basis:
    return Basis(tuple(range(circuit.n_wires)), "Z" * circuit.n_wires)
