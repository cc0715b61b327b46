"""Bayesian networks, their circuits, and inference by amplitude amplification."""

from qdiff.bayes import _version1  # noqa: F401
from qdiff.bayes._inference import QuantumInference
from qdiff.bayes._mode import MostProbable
from qdiff.bayes._network import BayesianNetwork
from qdiff.bayes._node import Node
from qdiff.bayes._posterior import Posterior
from qdiff.bayes._preparation import StatePreparation
from qdiff.bayes._resources import Resources

__all__ = [
    "BayesianNetwork",
    "MostProbable",
    "Node",
    "Posterior",
    "QuantumInference",
    "Resources",
    "StatePreparation",
]
