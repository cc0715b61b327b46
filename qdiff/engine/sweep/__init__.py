"""Shots of a wide, shallow circuit of CZ gates under Pauli errors, from a state of few wires.

A wire joins the state when a gate first needs it, and is measured and dropped after its last one.
The sweep takes the wires in an order that keeps few of them in the state at once. Each shot has
errors of its own, so shots are exact and independent.
"""

from qdiff.engine.sweep._kernels import Kind
from qdiff.engine.sweep._sweep import Sweep

__all__ = ["Kind", "Sweep"]
