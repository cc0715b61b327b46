"""A layered circuit, described once and built for qdiff and for each peer.

Angles have shape ([rows,] layers, wires, 2), and every wire's <Z> is measured. The loss is the
mean square of their sum. Each `*_step` returns a function that gives its gradient.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import torch

from qdiff.devices import AngleTemplate

jax.config.update("jax_enable_x64", True)
JAX, TENSORCIRCUIT = "PennyLane + jax.jit", "TensorCircuit-NG + jax.jit"


def ring_gates(n_layers, n_wires):
    """RY and RZ on each wire, then a ring of CZ: (name, wires, index of the angle)."""
    for layer in range(n_layers):
        for wire in range(n_wires):
            yield "RY", (wire,), (layer, wire, 0)
            yield "RZ", (wire,), (layer, wire, 1)
        yield from (("CZ", (wire, (wire + 1) % n_wires), None) for wire in range(n_wires))


def reuploading_gates(n_layers, n_wires):
    """The circuit of `ReuploadingLayer`."""
    yield from (("H", (wire,), None) for wire in range(n_wires))
    for layer in range(n_layers):
        if layer:
            yield from (("CZ", (wire, (wire + 1) % n_wires), None) for wire in range(n_wires))
        for wire in range(n_wires):
            yield "RY", (wire,), (layer, wire, 0)
            yield "H", (wire,), None
            yield "RZ", (wire,), (layer, wire, 1)


def operators(gates, angles):
    return [
        getattr(qml, name)(*([] if index is None else [angles[..., *index]]), wires=wires)
        for name, wires, index in gates(*angles.shape[-3:-1])
    ]


class Ring(AngleTemplate):
    ndim_params = (3,)

    @staticmethod
    def compute_decomposition(angles, wires):
        return operators(ring_gates, angles)


def qnode(gates, device, **options):
    """The circuit gate by gate, or as one template if `gates` is `Ring`."""

    def circuit(angles):
        wires = range(angles.shape[-2])
        Ring(angles, wires=wires) if gates is Ring else operators(gates, angles)
        return [qml.expval(qml.Z(wire)) for wire in wires]

    return qml.QNode(circuit, device, **options)


def loss(values):
    return (values.sum(-1) ** 2).mean()


def torch_step(circuit, angles):
    angles = angles.detach().requires_grad_()
    return lambda: torch.autograd.grad(loss(torch.stack(circuit(angles), -1)), angles)[0]


def pennylane_jax_row(gates, n_wires):
    """One row's values, to put under `jax.vmap`."""
    circuit = qnode(gates, qml.device("default.qubit", wires=n_wires), interface="jax")
    return lambda angles: jnp.stack(circuit(angles))


def z_signs(n_wires):
    """Probabilities times these give every <Z>, faster than one expectation value a wire."""
    return 1.0 - 2 * (np.arange(2**n_wires)[:, None] >> np.arange(n_wires)[::-1] & 1)


def tensorcircuit():
    import tensorcircuit as tc

    tc.set_backend("jax")
    tc.set_dtype("complex128")
    return tc


def tensorcircuit_state(gates, angles, start=None):
    circuit = tensorcircuit().Circuit(angles.shape[1], inputs=start)
    for name, wires, index in gates(*angles.shape[:2]):
        angle = {} if index is None else {"theta": angles[index]}
        getattr(circuit, name.lower())(*wires, **angle)
    return circuit.state()


def pennylane_state(gates, angles, start):
    @qml.qnode(qml.device("default.qubit", wires=angles.shape[1]), interface="jax")
    def circuit():
        qml.StatePrep(start, range(angles.shape[1]))
        operators(gates, angles)
        return qml.state()

    return circuit()


def squared(amplitudes):
    return amplitudes.real**2 + amplitudes.imag**2


def z_values(state):
    return squared(state) @ z_signs(len(state).bit_length() - 1)


def pennylane_probabilities(gates):
    @qml.qnode(qml.device("default.qubit"), interface="jax")
    def circuit(angles):
        operators(gates, angles)
        return qml.probs(range(angles.shape[1]))

    return circuit


def tensorcircuit_probabilities(gates):
    return lambda angles: squared(tensorcircuit_state(gates, angles))


def tensorcircuit_row(gates, n_wires):
    return lambda angles: z_values(tensorcircuit_state(gates, angles))


def scanned_ring(evolve):
    """One row of `ring_gates` as a scan over layers. Unrolled, XLA compiles for many minutes."""

    def values(angles):
        start = jnp.zeros(2 ** angles.shape[1], complex).at[0].set(1)
        final, _ = jax.lax.scan(
            lambda state, layer: (evolve(ring_gates, layer[None], state), None), start, angles
        )
        return z_values(final)

    return values


SCANNED_PEERS = {
    JAX: scanned_ring(pennylane_state),
    TENSORCIRCUIT: scanned_ring(tensorcircuit_state),
}
JAX_PEERS = {JAX: pennylane_jax_row, TENSORCIRCUIT: tensorcircuit_row}
JAX_PROBABILITIES = {JAX: pennylane_probabilities, TENSORCIRCUIT: tensorcircuit_probabilities}


def jax_step(function, *arguments):
    """A jitted call that waits for its result."""
    compiled, arguments = jax.jit(function), jax.tree.map(jnp.asarray, arguments)
    return lambda: jax.block_until_ready(compiled(*arguments))


def jax_gradient_step(row, angles):
    return jax_step(jax.grad(lambda angles: loss(jax.vmap(row)(angles))), angles)


def qulacs_step(gates, angles):
    import qulacs

    n_wires = angles.shape[2]
    circuit, total = qulacs.ParametricQuantumCircuit(n_wires), qulacs.Observable(n_wires)
    for name, wires, index in gates(*angles.shape[1:3]):
        if index is None:
            getattr(circuit, f"add_{name}_gate")(*wires)
        else:
            getattr(circuit, f"add_parametric_{name}_gate")(*wires, 0.0)
    for wire in range(n_wires):
        total.add_operator(1.0, f"Z {wire}")
    state, bra, scratch = (qulacs.QuantumState(n_wires) for _ in range(3))

    def step():
        gradient = []
        for row in angles.reshape(len(angles), -1):
            for k, angle in enumerate(row):
                circuit.set_parameter(k, -angle)  # Qulacs turns the other way
            state.set_zero_state()
            circuit.update_quantum_state(state)
            total.apply_to_state(scratch, state, bra)
            value = qulacs.state.inner_product(state, bra).real
            gradient.append(
                -4 * value / len(angles) * np.array(circuit.backprop_inner_product(bra))
            )
        return np.reshape(gradient, angles.shape)

    return step
