"""A mark that asks a processor to fold a circuit after it has been routed.

C C† C is meant to meet each error of C three times. A router that sees all of it swaps other qubits
in each copy, and so it does not.
"""

import pennylane as qml
from pennylane.wires import WiresLike

from qdiff.circuits.circuit import Circuit


def fold_mark(wires: WiresLike) -> qml.Barrier:
    """As a circuit's last gate on ``qdiff.ibm``: run the native gates, their inverse, and again."""
    mark = qml.Barrier(wires)
    mark.hyperparameters["folds"] = True
    return mark


def before_mark(circuit: Circuit) -> Circuit | None:
    """The circuit to fold, if ``circuit`` ends in the mark."""
    if circuit.gates and circuit.gates[-1].op.hyperparameters.get("folds"):
        return Circuit(circuit.labels, circuit.gates[:-1])
    return None
