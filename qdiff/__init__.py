"""Differentiable quantum programming on PennyLane.

Names load on first use, so importing the package costs nothing.
"""

from importlib import import_module
from typing import Any

__version__ = "0.4.0"

_EXPORTS = {
    "variational": (
        "Ansatz",
        "AnsatzLayer",
        "QuantumClassifier",
        "QuantumRegressor",
        "ReuploadingLayer",
    ),
    "kernels": (
        "CovariantMap",
        "FeatureMap",
        "FidelityKernel",
        "ProjectedKernel",
        "QuantumSVC",
        "QuantumSVR",
        "TableMap",
        "ZZMap",
    ),
    "bayes": ("BayesianNetwork", "Node", "Posterior", "QuantumInference", "StatePreparation"),
    "noise": ("Drift", "Noise", "Unraveling", "unravel"),
    "devices.jit": ("jit",),
    "devices.ibm": ("dry_run", "ibm_options"),
    "diffusion": ("ExpvalMitigator", "Mitigator", "StateDenoiser", "intervals", "mitigate"),
    "storage": ("load", "save"),
}
_HOMES = {name: package for package, names in _EXPORTS.items() for name in names}

__all__ = sorted([*_HOMES, "datasets"])


def __getattr__(name: str) -> Any:
    if name == "datasets":
        return import_module("qdiff.datasets")
    if name in _HOMES:
        return getattr(import_module(f"qdiff.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'qdiff' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
