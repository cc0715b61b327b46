"""The fidelity kernel by the plainest way."""

import numpy as np
import pennylane as qml


def row_by_row(function, X, n_wires, *arguments):
    """The kernel from one default.qubit state a row."""

    @qml.qnode(qml.device("default.qubit", wires=n_wires))
    def state(x):
        function(x, *arguments)
        return qml.state()

    states = np.array([state(x) for x in X])
    return np.abs(states @ states.conj().T) ** 2
