"""Every place where a circuit can run is a PennyLane device."""

from typing import TYPE_CHECKING

from qdiff._lazy import lazy_names
from qdiff._traits import DeviceTraits, traits_of

if TYPE_CHECKING:
    from qdiff.circuits.templates import AngleTemplate
    from qdiff.devices._backends import Backend, make_device, make_qnode, placement_of
    from qdiff.devices.base import RowDevice
    from qdiff.devices.batch import BatchDevice
    from qdiff.devices.pauli import PauliDevice
    from qdiff.devices.trajectory import TrajectoryDevice

__all__ = [
    "AngleTemplate",
    "Backend",
    "BatchDevice",
    "DeviceTraits",
    "PauliDevice",
    "RowDevice",
    "TrajectoryDevice",
    "make_device",
    "make_qnode",
    "placement_of",
    "traits_of",
]

# Reading the IBM journal needs no simulator.
__getattr__, __dir__ = lazy_names(
    __name__,
    {
        "qdiff.circuits.templates": ("AngleTemplate",),
        "._backends": ("Backend", "make_device", "make_qnode", "placement_of"),
        ".base": ("RowDevice",),
        ".batch": ("BatchDevice",),
        ".pauli": ("PauliDevice",),
        ".trajectory": ("TrajectoryDevice",),
    },
)
