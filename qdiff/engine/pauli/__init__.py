"""Pauli propagation: expectations of shallow or near-Clifford circuits of any width.

A word is carried backwards through the gates as a sum of words. `_table` lays the gates out as
arrays, `_schedule` picks and orders those that one word meets, `_frame` takes the Clifford gates
out of the way, `_terms` carries the sum and records its arithmetic, and `_program` replays that.
"""

from qdiff.engine.pauli._gates import Decay, Depolarize, PauliGate, Transfer
from qdiff.engine.pauli._propagate import Limits, TooManyWords
from qdiff.engine.pauli._table import Gates
from qdiff.engine.pauli.propagation import EXACT_LIMITS, Estimates, Propagation

__all__ = [
    "EXACT_LIMITS",
    "Decay",
    "Depolarize",
    "Estimates",
    "Gates",
    "Limits",
    "PauliGate",
    "Propagation",
    "TooManyWords",
    "Transfer",
]
