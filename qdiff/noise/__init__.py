"""Open-system noise: its `description`, and its `simulation` on states and in circuits."""

from qdiff.circuits.circuit import Instruction
from qdiff.circuits.quantities import Basis as Measurement
from qdiff.noise.description import (
    NATIVE_GATES,
    Drift,
    GateCalibration,
    Jump,
    Noise,
    Patch,
    best_qubits,
    find_backend,
)
from qdiff.noise.simulation import NoisyCircuit, Paths, Unraveling, as_states, unravel

__all__ = [
    "NATIVE_GATES",
    "Drift",
    "GateCalibration",
    "Instruction",
    "Jump",
    "Measurement",
    "Noise",
    "NoisyCircuit",
    "Patch",
    "Paths",
    "Unraveling",
    "as_states",
    "best_qubits",
    "find_backend",
    "unravel",
]
