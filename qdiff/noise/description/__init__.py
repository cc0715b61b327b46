"""What the noise is: rates, calibrations and their drift. Nothing here simulates."""

from qdiff.noise.description._backends import find_backend, sign_in
from qdiff.noise.description._calibration import NATIVE_GATES, GateCalibration, coherence_times
from qdiff.noise.description._drift import Drift
from qdiff.noise.description._jumps import Jump
from qdiff.noise.description._layers import Layer
from qdiff.noise.description._layout import Patch, best_qubits, resolve_edges
from qdiff.noise.description._noise import PAULIS, Noise

__all__ = [
    "NATIVE_GATES",
    "PAULIS",
    "Drift",
    "GateCalibration",
    "Jump",
    "Layer",
    "Noise",
    "Patch",
    "best_qubits",
    "coherence_times",
    "find_backend",
    "resolve_edges",
    "sign_in",
]
