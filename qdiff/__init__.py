"""Differentiable quantum programming on PennyLane.

Names load on first use, so importing the package costs nothing.
"""

from qdiff._lazy import lazy_names

__version__ = "0.4.0"

_EXPORTS = {
    ".variational": (
        "Ansatz",
        "AnsatzLayer",
        "QuantumClassifier",
        "QuantumRegressor",
        "ReuploadingLayer",
    ),
    ".kernels": (
        "CovariantMap",
        "FeatureMap",
        "FidelityKernel",
        "ProjectedKernel",
        "QuantumSVC",
        "QuantumSVR",
        "TableMap",
        "ZZMap",
    ),
    ".bayes": ("BayesianNetwork", "Node", "Posterior", "QuantumInference", "StatePreparation"),
    ".noise": ("Drift", "Noise", "Unraveling", "unravel"),
    ".devices.jit": ("jit",),
    ".devices.ibm": ("dry_run", "ibm_options"),
    ".diffusion": ("ExpvalMitigator", "Mitigator", "StateDenoiser", "intervals", "mitigate"),
    ".storage": ("load", "save"),
}

__all__ = sorted(["datasets", *(name for names in _EXPORTS.values() for name in names)])

__getattr__, __dir__ = lazy_names(__name__, _EXPORTS)
