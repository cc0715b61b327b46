"""The runs behind the journals of versions 0.1.0 and 0.2.0. Never write those anew.

``journal_0_1/`` holds `paid_runs`, and ``journal_0_2/`` holds `paid_models` after those.
"""

import numpy as np
import pennylane as qml
import torch

import qdiff


def rotations(x):
    qml.RY(x, "a"), qml.CNOT(["a", "b"]), qml.Rot(0.1, 0.2, 0.3, "b")
    return qml.expval(qml.X("a") @ qml.Y("b")), qml.probs(wires=["b"])


def matrices():
    qml.StatePrep(np.array([1, 2j, 0, -2]) / 3, [2, 0])
    qml.QubitUnitary(qml.CRX.compute_matrix(1.0), [2, 1]), qml.Barrier()
    qml.FlipSign([1, 0, 1], [0, 1, 2]), qml.MultiControlledX([0, 1, 2], [0, 1])
    return qml.expval(qml.Hermitian(np.array([[1, 0.5j], [-0.5j, 0]]), 1))


def layers(weights):
    qml.AngleEmbedding([0.3, 0.6], [0, 1]), qml.StronglyEntanglingLayers(weights, [0, 1])
    return qml.expval(qml.Z(1))


def paid_runs():
    """Each run's results as a flat list."""

    def qnode(circuit, backend="ibm_mock", **options):
        return qml.QNode(circuit, qml.device("qdiff.ibm", backend=backend, **options), shots=20)

    angles = np.array([0.4, 1.3])
    weights = torch.linspace(0, 1, 6, dtype=torch.float64).reshape(1, 2, 3).requires_grad_()
    repeated = qnode(rotations)
    results = [
        *repeated(angles),
        *repeated(angles),
        *qnode(rotations, wires=["b", "a"], layout=[3, 4], twirling=True)(0.7),
        qnode(matrices, "least_busy", optimization_level=1, dynamical_decoupling="XX")(),
        *torch.autograd.grad(qnode(layers)(weights), weights),
    ]
    return [np.ravel(result).tolist() for result in results]


def paid_models():
    """Likewise for a kernel, and for a fit that keeps its seed in the journal."""
    X, on = np.linspace(-1, 1, 12).reshape(3, 4), {"backend": "ibm_mock", "shots": 20}
    gram = qdiff.FidelityKernel(qdiff.CovariantMap([(0, 1)]), **on)(X)
    model = qdiff.QuantumRegressor(2, 2, max_iter=2, **on).fit(X, X[:, 0])
    return [np.ravel(result).tolist() for result in (gram, model.predict(X))]
