"""What the noise does: to states under a Hamiltonian, and to circuits gate by gate."""

from qdiff.noise.simulation._circuit import NoisyCircuit
from qdiff.noise.simulation._gate_noise import Channel, Step
from qdiff.noise.simulation._schedule import scheduled, waits
from qdiff.noise.simulation._steps import check_width, noise_wires, noisy_steps
from qdiff.noise.simulation._transfer import pauli_chances
from qdiff.noise.simulation._unravel import Paths, as_states, unravel
from qdiff.noise.simulation._unraveling import Unraveling

__all__ = [
    "Channel",
    "NoisyCircuit",
    "Paths",
    "Step",
    "Unraveling",
    "as_states",
    "check_width",
    "noise_wires",
    "noisy_steps",
    "pauli_chances",
    "scheduled",
    "unravel",
    "waits",
]
