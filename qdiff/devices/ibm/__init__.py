"""IBM's processors and their fakes: the ``qdiff.ibm`` device, its options and its costs.

Qiskit is imported only with the names that need it, so that any run can afford `ibm_options`.
"""

from typing import TYPE_CHECKING

from qdiff._lazy import lazy_names
from qdiff.devices.ibm._blocks import dry_run, ibm_options, is_dry_run, restart_seed
from qdiff.devices.ibm._budget import BudgetError
from qdiff.devices.ibm._cost import Cost
from qdiff.devices.ibm._journal import JobError
from qdiff.devices.ibm._records import JobRecord, cancel_jobs, fetch_jobs, list_jobs

if TYPE_CHECKING:
    from qdiff.devices.ibm._account import Quota, quotas
    from qdiff.devices.ibm._device import IBMDevice
    from qdiff.noise import find_backend

__all__ = [
    "BudgetError",
    "Cost",
    "IBMDevice",
    "JobError",
    "JobRecord",
    "Quota",
    "cancel_jobs",
    "dry_run",
    "fetch_jobs",
    "find_backend",
    "ibm_options",
    "is_dry_run",
    "list_jobs",
    "quotas",
    "restart_seed",
]

__getattr__, __dir__ = lazy_names(
    __name__,
    {
        "._account": ("Quota", "quotas"),
        "._device": ("IBMDevice",),
        "qdiff.noise": ("find_backend",),
    },
)
