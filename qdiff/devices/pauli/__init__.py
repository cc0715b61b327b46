"""`qdiff.pauli`: expectations of circuits of any width, with or without noise."""

from qdiff.devices.pauli._device import PauliDevice
from qdiff.devices.pauli._propagator import PauliCircuit
from qdiff.devices.pauli._shots import fits_tables, measure
from qdiff.engine.pauli import TooManyWords

__all__ = ["PauliCircuit", "PauliDevice", "TooManyWords", "fits_tables", "measure"]
