"""Trainable fidelity and projected kernels, and support vector machines on them."""

from qdiff.kernels._covariant import CovariantMap
from qdiff.kernels._custom import FeatureMap
from qdiff.kernels._estimators import QuantumSVC, QuantumSVR
from qdiff.kernels._kernel import FidelityKernel
from qdiff.kernels._projected import ProjectedKernel
from qdiff.kernels._table import TableMap
from qdiff.kernels._zz import ZZMap

__all__ = [
    "CovariantMap",
    "FeatureMap",
    "FidelityKernel",
    "ProjectedKernel",
    "QuantumSVC",
    "QuantumSVR",
    "TableMap",
    "ZZMap",
]
