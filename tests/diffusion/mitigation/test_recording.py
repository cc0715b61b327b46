"""Families of circuits, and their descriptions."""

import numpy as np
import pennylane as qml

from qdiff import Noise
from qdiff.diffusion.mitigation.recording import Recorder, record


def descriptions(gates, examples=(0.3,), observable=None):
    def circuit(x):
        gates(x)
        return qml.probs() if observable is None else qml.expval(observable)

    recorder = Recorder(qml.device("qdiff.trajectory", noise=Noise(damping=0.01)))
    record(recorder, qml.QNode(circuit, recorder), np.array(examples), {})
    return list(recorder.families)


def test_a_description_gives_each_gate_by_its_matrix():
    assert descriptions(lambda x: [qml.RY(x, "a"), qml.CZ(("a", "b"))]) == [
        "wires a b\n"
        "RY(angle 0) on 0: 1=0,0.5 2=0,-0.5\n"
        "CZ on 0 1: 0=1,0 5=1,0 10=1,0 15=-1,0\n"
        "measure ZZ on 0 1"
    ]


def test_angles_batches_and_templates_leave_the_family_alone():
    by_hand = descriptions(lambda x: [qml.RX(x, 0), qml.RX(2 * x, 1)], [0.0, 0.3])
    assert len(by_hand) == 1
    assert descriptions(lambda x: qml.AngleEmbedding(x, [0, 1]), np.ones((1, 5, 2))) == by_hand


def test_whatever_changes_a_gate_or_a_basis_makes_another_family():
    gates = [
        lambda x: qml.PauliRot(x, "XY", [0, 1]),
        lambda x: qml.PauliRot(x, "YX", [0, 1]),
        lambda x: qml.ctrl(qml.RX(x, 1), 0, control_values=[0]),
        lambda x: qml.ctrl(qml.RX(x, 1), 0, control_values=[1]),
        lambda x: qml.QubitUnitary(qml.RX.compute_matrix(0.1), 0),
        lambda x: qml.QubitUnitary(qml.RX.compute_matrix(0.1001), 0),
        lambda x: qml.BitFlip(0.1, 0),
        lambda x: qml.BitFlip(0.2, 0),
    ]
    found = [name for each in gates for name in descriptions(each)]
    for matrix in [[1, 2], [2, 0]], [[1, 3], [3, 0]]:
        found += descriptions(gates[0], observable=qml.Hermitian(np.array(matrix), 0))
    assert len(set(found)) == 10
