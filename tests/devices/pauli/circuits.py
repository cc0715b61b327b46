"""Circuits for the tests of Pauli propagation."""

import numpy as np
import pennylane as qml
import torch

ONE_WIRE = (qml.RX, qml.RY, qml.RZ, qml.PhaseShift)
TWO_WIRES = (qml.IsingXX, qml.IsingZZ, qml.IsingXY, qml.CRX, qml.CRZ, qml.ControlledPhaseShift)
FIXED = (qml.H, qml.S, qml.T, qml.SX, qml.X, qml.Y, qml.Z)
FIXED_PAIRS = (qml.CNOT, qml.CZ, qml.CY, qml.CH, qml.SWAP, qml.ISWAP, qml.ECR)
N_ANGLES = 6


def random_circuit(seed, n_wires=4, n_gates=24):
    """A quantum function of `N_ANGLES` angles, and observables of every kind."""

    def circuit(x):
        rng = np.random.default_rng(seed)

        def pick(options):
            return options[rng.integers(len(options))]

        for _ in range(n_gates):
            pair = rng.permutation(n_wires)[:2].tolist()
            angle = pick([x[..., rng.integers(N_ANGLES)]] * 3 + [np.pi / 2 * rng.integers(-4, 5)])
            kind = rng.integers(4)
            if kind < 2:
                pick((ONE_WIRE, TWO_WIRES)[kind])(angle, pair[: kind + 1])
            else:
                pick((FIXED, FIXED_PAIRS)[kind - 2])(pair[: kind - 1])
        words = [
            qml.pauli.string_to_pauli_word(
                pick("XYZ") + "".join(rng.choice([*"IXYZ"], n_wires - 1))
            )
            for _ in range(3)
        ]
        return (
            qml.expval(qml.dot([0.5, -1.2, 0.3], words)),
            qml.var(qml.X(0) + 0.7 * qml.Z(1) @ qml.Y(0)),
            qml.expval(qml.Hermitian(np.array([[0.3, 1j], [-1j, 2.0]]), 1)),
            qml.probs([n_wires - 1, 0]),
        )

    return circuit


def values_and_gradient(qnode, rows):
    """All results side by side, and the gradient of a weighted sum of them."""
    x = torch.tensor(rows, requires_grad=True)
    values = torch.column_stack(qnode(x))
    loss = (values * torch.arange(values.numel()).reshape(values.shape).cos()).sum()
    return values.detach().numpy(), torch.autograd.grad(loss, x)[0].numpy()


def kicked_ising(edges, n_steps, observables):
    wires = sorted({wire for edge in edges for wire in edge})

    def circuit(theta):
        for _ in range(n_steps):
            for wire in wires:
                qml.RX(theta, wire)
            for edge in edges:
                qml.IsingZZ(-np.pi / 2, edge)
        return [qml.expval(observable) for observable in observables]

    return circuit


def brickwork(n_wires, n_layers):
    """RY by ``x[..., layer, wire]`` and CZ on a chain, with every ⟨Z⟩ measured."""

    def circuit(x):
        for layer in range(n_layers):
            for wire in range(n_wires):
                qml.RY(x[..., layer, wire], wire)
            for wire in [*range(0, n_wires - 1, 2), *range(1, n_wires - 1, 2)]:
                qml.CZ([wire, wire + 1])
        return [qml.expval(qml.Z(wire)) for wire in range(n_wires)]

    return circuit


def grid(side):
    across = [(k, k + 1) for k in range(side * side) if (k + 1) % side]
    return across + [(k, k + side) for k in range(side * (side - 1))]
