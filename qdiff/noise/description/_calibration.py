"""Reading an IBM calibration, with its gaps and unphysical values."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from qdiff._arrays import Floats

if TYPE_CHECKING:
    from qiskit.providers import BackendV2
    from qiskit.transpiler import Target

# Qiskit's names for the gates that IBM calibrates, and PennyLane's.
NATIVE_GATES = {
    "id": "Identity",
    "x": "PauliX",
    "sx": "SX",
    "rx": "RX",
    "rz": "RZ",
    "u1": "U1",
    "u2": "U2",
    "u3": "U3",
    "cx": "CNOT",
    "cz": "CZ",
    "ecr": "ECR",
    "rzz": "IsingZZ",
}


class GateCalibration(NamedTuple):
    """The calibration of one native gate on given wires.

    After the gate, its wires are fully depolarised with probability ``depolarizing``, and then
    relax for its ``duration``.

    Examples
    --------
    >>> GateCalibration("CZ", (0, 1), duration=68e-9, depolarizing=0.004).scaled(2).depolarizing
    0.008
    """

    name: str
    wires: tuple[int, ...]
    duration: float
    depolarizing: float

    def scaled(self, factor: float) -> Self:
        """This gate with ``factor`` times the depolarising, as far as a channel can have it."""
        paulis = 4 ** len(self.wires)
        return self._replace(depolarizing=min(self.depolarizing * factor, paulis / (paulis - 1)))


def coherence_times(target: "Target", qubits: Sequence[int]) -> tuple[Floats, Floats]:
    """T1 and T2 of each qubit."""
    known = [target.qubit_properties and target.qubit_properties[qubit] for qubit in qubits]
    t1 = np.array([getattr(properties, "t1", None) or np.inf for properties in known])
    t2 = np.array([getattr(properties, "t2", None) or np.inf for properties in known])
    return t1, np.minimum(t2, 2 * t1)


def native_gates(target: "Target", qubits: Sequence[int]) -> Iterator[GateCalibration]:
    """The calibrated gates within ``qubits``, which become the wires 0, 1, …"""
    wire_of = {qubit: wire for wire, qubit in enumerate(qubits)}
    t1, t2 = coherence_times(target, qubits)
    for name in sorted(NATIVE_GATES.keys() & target.keys()):
        for on, gate in target[name].items():
            if on is not None and wire_of.keys() >= set(on):
                wires = [wire_of[qubit] for qubit in on]
                duration = getattr(gate, "duration", None) or 0.0
                error = getattr(gate, "error", None) or 0.0
                excess = _depolarizing(error, duration, t1[wires], t2[wires])
                yield GateCalibration(NATIVE_GATES[name], tuple(wires), duration, excess)


def readout_errors(backend: "BackendV2", qubits: Sequence[int]) -> dict[str, list[float]]:
    """The target holds only the mean of the two flips, so the properties come first."""
    properties = backend.properties() if hasattr(backend, "properties") else None
    measures = backend.target.get("measure", {})
    flips: dict[str, list[float]] = {"0->1": [], "1->0": []}
    for qubit in qubits:
        known = properties.qubit_property(qubit) if properties else {}
        mean = getattr(measures.get((qubit,)), "error", None) or 0.0
        is_asymmetric = "prob_meas1_prep0" in known and "prob_meas0_prep1" in known
        flips["0->1"].append(known["prob_meas1_prep0"][0] if is_asymmetric else mean)
        flips["1->0"].append(known["prob_meas0_prep1"][0] if is_asymmetric else mean)
    return flips


def _depolarizing(error: float, duration: float, t1: Floats, t2: Floats) -> float:
    """The depolarising probability that, with relaxation, gives the average gate error."""
    size = 2 ** len(t1)
    process_fidelity = np.prod((1 + np.exp(-duration / t1) + 2 * np.exp(-duration / t2)) / 4)
    fidelity = (size * process_fidelity + 1) / (size + 1)
    excess = min(error, size / (size + 1)) - (1 - fidelity)
    if excess <= 0:
        return 0.0
    return float(min(size * excess / (size * fidelity - 1), size**2 / (size**2 - 1)))
