"""A whole circuit of any width as noisy steps, for a simulator that holds no state."""

from collections.abc import Hashable, Sequence
from numbers import Integral

import numpy as np
from pennylane.wires import Wires

from qdiff._queuing import unrecorded
from qdiff.circuits.circuit import Circuit
from qdiff.noise.description import Noise
from qdiff.noise.simulation._gate_noise import GateNoise, Step
from qdiff.noise.simulation._schedule import scheduled


@unrecorded()
def noisy_steps(circuit: Circuit, noise: Noise, qubits: Sequence[int]) -> list[Step]:
    """The gates as they are really applied, with all channels between them.

    Parameters
    ----------
    circuit : Circuit
        Gates on one or two wires. Give all of it, since any gate can make other wires wait.
    noise : Noise
    qubits : sequence of int
        The wire of ``noise`` under each wire of the circuit.

    Returns
    -------
    list of Step
        Over-rotation is part of their angles, and equal channels are one object.

    Examples
    --------
    >>> import pennylane as qml
    >>> from qdiff.noise import Instruction
    >>> flip = Circuit((0, 1), (Instruction(qml.X(0), None),))
    >>> steps = noisy_steps(flip, Noise(damping=0.1, idle=True), [0, 1])
    >>> [(type(step.action).__name__, step.wires) for step in steps]
    [('Channel', (1,)), ('Matrix', (0,)), ('Channel', (0,))]
    """
    errors = GateNoise(noise, dict(enumerate(qubits)), may_drift=False)
    return list(errors.steps(scheduled(circuit, noise, qubits).gates))


def noise_wires(noise: Noise, wires: Wires | None, labels: Sequence[Hashable]) -> tuple[int, ...]:
    """The wire of ``noise`` under each of a circuit's ``labels``, on a device with ``wires``."""
    if wires is not None:
        return tuple(wires.indices(labels))
    if noise.n_wires is None and not (noise.jumps or noise.gates or noise.layers):
        return tuple(range(len(labels)))
    if not all(isinstance(label, Integral) for label in labels):
        raise ValueError(
            f"The noise differs by wire, and the labels {list(labels)} do not say which wire "
            "is which. Give the device its wires, in the order of the noise's values."
        )
    return tuple(np.array(labels, int).tolist())


def check_width(noise: Noise, n_wires: int) -> None:
    """Refuse a noise that does not fit a device of ``n_wires``."""
    noise.on(range(n_wires))
    if not noise.gates:  # only a calibration may cover more wires than are used
        noise.jump_operators(n_wires)
