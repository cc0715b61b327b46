"""The one way from a tape to what a device runs: a structure, rows of angles and a readout.

A QNode's call goes this way with the caller's arrays. Under `qdiff.jit` it goes once, with
stand-ins for them, and the trace then holds for all values.
"""

from collections.abc import Hashable, Iterable
from functools import partial
from typing import Annotated, NamedTuple, Protocol

import numpy as np
import pennylane as qml
from autograd.numpy.numpy_boxes import ArrayBox
from pennylane.math import Interface
from pennylane.operation import Operator
from pennylane.tape import QuantumScript
from pennylane.wires import Wires

from qdiff._arrays import Array, is_instance, is_tensor
from qdiff._limits import require_memory
from qdiff._queuing import unrecorded
from qdiff._traits import DeviceTraits
from qdiff.circuits.autodiff import Autograd, Framework
from qdiff.circuits.binding import bind
from qdiff.circuits.circuit import Circuit
from qdiff.circuits.decomposition import can_bind, decompose, normalised
from qdiff.circuits.operators import TakesGate
from qdiff.circuits.readout import Readout

JAX = (Interface.JAX, Interface.JAX_JIT)


class Target(Protocol):
    """What tracing asks of a device."""

    name: str
    wires: Wires | None
    traits: DeviceTraits

    @property
    def takes_gate(self) -> TakesGate: ...
    def takes_initial_state(self, tape: QuantumScript, method: str | None) -> bool: ...


class TracedCircuit(NamedTuple):
    circuit: Circuit
    angles: Annotated[Array, "rows columns"]
    initial: Annotated[Array, "rows amplitudes"] | None
    trainable: tuple[bool, ...]  # for each column
    is_batched: bool
    readout: Readout


@unrecorded()
def trace(
    tape: QuantumScript, target: Target, framework: Framework, method: str | None
) -> TracedCircuit:
    """Trace a tape whose operators `target` accepts. The arrays are those of `framework`."""
    labels, takes_gate = wire_labels(tape, target.wires), target.takes_gate
    has_initial = target.takes_initial_state(tape, method)
    gates = tape.operations[1:] if has_initial else tape.operations
    circuit, angles, trainable, is_batched = bind(gates, labels, takes_gate, framework)
    initial = None
    if has_initial:
        angles, initial = _with_initial(tape.operations[0], labels, angles, framework)
        is_batched |= tape.operations[0].batch_size is not None

    def is_rotation(op: Operator) -> bool:
        return takes_gate(op) and can_bind(op, takes_gate)

    to_rotations = partial(decompose, accepts=is_rotation, name=target.name)
    has_state = target.traits.gives_state
    has_cones = target.traits.is_exact or target.traits.has_local_noise
    in_cones = circuit if has_cones and not has_initial else None
    readout = Readout(
        tape.measurements, labels, to_rotations, bool(tape.shots), has_state, in_cones
    )
    return TracedCircuit(circuit, angles, initial, trainable, is_batched, readout)


def framework_of(values: Iterable[object], interface: Interface | None = None) -> Framework:
    """The framework that holds `values`, or that a QNode's `interface` asks for."""
    values = [value for value in values if type(value) not in (float, np.ndarray, np.float64)]
    tensors = [value for value in values if is_tensor(value)]
    if tensors or interface is Interface.TORCH:
        from qdiff.circuits.torch_bridge import Torch

        return Torch(next((tensor.device for tensor in tensors if tensor.is_cuda), "cpu"))
    if interface in JAX or any(is_instance(value, "jax", "Array") for value in values):
        from qdiff.circuits.jax_bridge import Jax

        return Jax()
    return Autograd() if any(isinstance(value, ArrayBox) for value in values) else Framework()


def wire_labels(tape: QuantumScript, device_wires: Wires | None) -> tuple[Hashable, ...]:
    """The wires in use, in the order in which `default.qubit` would lay out its state."""
    used = tape.wires.labels
    if device_wires is not None:
        if any(not m.wires and m.obs is None for m in tape.measurements):
            return device_wires.labels
        wanted = set(used)
        own = tuple(label for label in device_wires.labels if label in wanted)
        # Any others hold the results of mid-circuit measurements.
        return own if len(own) == len(used) else tuple(dict.fromkeys(own + used))
    gate_wires = {label for op in tape.operations for label in op.wires.labels}
    is_standard = gate_wires == set(range(len(gate_wires))) and set(used) == set(range(len(used)))
    return tuple(range(len(used))) if is_standard else used


def _with_initial(
    prep: qml.StatePrep, labels: tuple[Hashable, ...], angles: Array, framework: Framework
) -> tuple[Array, Array]:
    """The angles and a `StatePrep`'s states, with as many rows as each other."""
    size = 1 << len(labels)
    require_memory(
        16 * size * (prep.batch_size or 1),
        f"A state of {len(labels)} qubits",
        "Use fewer qubits or rows.",
    )
    vector = normalised(prep).state_vector(labels)
    initial = framework.asarray(vector.toarray() if prep.is_sparse else vector, "complex128")
    arrays = angles, initial.reshape(-1, size)
    lengths = {len(array) for array in arrays} - {1}
    if len(lengths) > 1:
        raise ValueError(f"Batched states and angles must have one length, got {sorted(lengths)}.")
    n_rows = max(lengths, default=1)
    angles, initial = (framework.xp.broadcast_to(a, (n_rows, a.shape[1])) for a in arrays)
    return angles, initial
