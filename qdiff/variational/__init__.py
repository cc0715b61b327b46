"""Variational models: our circuit or yours, as a torch layer and as scikit-learn estimators."""

from importlib import import_module
from typing import TYPE_CHECKING

from qdiff.variational import _version1  # noqa: F401 (registers its upgrades)
from qdiff.variational._ansatz import Ansatz
from qdiff.variational._ansatz_layer import AnsatzLayer
from qdiff.variational._layer import ReuploadingLayer
from qdiff.variational._template import Reuploading

if TYPE_CHECKING:
    from qdiff.variational._classifier import QuantumClassifier
    from qdiff.variational._regressor import QuantumRegressor

__all__ = [
    "Ansatz",
    "AnsatzLayer",
    "QuantumClassifier",
    "QuantumRegressor",
    "Reuploading",
    "ReuploadingLayer",
]

# Loaded on first use, so that a torch program does not wait for scikit-learn.
_ESTIMATORS = {"QuantumClassifier": "_classifier", "QuantumRegressor": "_regressor"}


def __getattr__(name: str) -> type:
    if name in _ESTIMATORS:
        return getattr(import_module(f"{__name__}.{_ESTIMATORS[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
