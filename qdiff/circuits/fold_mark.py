"""A mark that asks a processor to fold a circuit after it has been routed.

C C† C is meant to meet each error of C three times. A router that sees all of it swaps other qubits
in each copy, and so it does not. Folding gate by gate fares no better before routing: swaps stay
single, and a gate that the transpiler drops or merges leaves its folds behind.
"""

import pennylane as qml
from pennylane.operation import Operator
from pennylane.wires import WiresLike

from qdiff.circuits.circuit import Circuit


def fold_mark(wires: WiresLike) -> qml.Barrier:
    """As a circuit's last gate on ``qdiff.ibm``: run the native gates, their inverse, and again."""
    mark = qml.Barrier(wires)
    mark.hyperparameters["folds"] = True
    return mark


def entangler_fold_mark(wires: WiresLike, gain: int) -> qml.Barrier:
    """The same, but each native entangler G runs ``gain`` times, as G G† G and so on."""
    mark = fold_mark(wires)
    mark.hyperparameters["gain"] = gain
    return mark


def entangler_gain(mark: Operator) -> int | None:
    """The gain of an `entangler_fold_mark`. Any other gate has None."""
    return mark.hyperparameters.get("gain")


def before_mark(circuit: Circuit) -> Circuit | None:
    """The circuit to fold, if ``circuit`` ends in the mark."""
    if circuit.gates and circuit.gates[-1].op.hyperparameters.get("folds"):
        return Circuit(circuit.labels, circuit.gates[:-1])
    return None
