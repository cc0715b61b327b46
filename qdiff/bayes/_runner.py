"""Running a query's circuits, and rejecting what does not match the evidence."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Annotated

import numpy as np
import pennylane as qml
from pennylane.devices import Device
from pennylane.operation import Operation, Operator
from pennylane.tape import QuantumScript
from pennylane.wires import WiresLike

from qdiff._arrays import Array, Integers, like, to_numpy
from qdiff._queuing import unrecorded
from qdiff._traits import is_processor
from qdiff.bayes._circuit import QueryCircuit, constant_gates
from qdiff.bayes._search import Trial
from qdiff.devices import RowDevice, make_qnode, traits_of

_ROUNDING_ULPS = 450  # a simulated number that is smaller may be all rounding


class Preparation(Operation):
    """Constant gates as one operator. Of a ``qml.prod``, some devices would build the matrix."""

    num_params = 0

    def __init__(self, wires: WiresLike, gates: tuple[Operator, ...]) -> None:
        self.hyperparameters["gates"] = gates
        super().__init__(wires=wires)

    @staticmethod
    def compute_decomposition(wires: WiresLike, gates: tuple[Operator, ...]) -> list[Operator]:
        return [qml.apply(gate) if qml.QueuingManager.recording() else gate for gate in gates]

    def map_wires(self, wire_map: dict[Hashable, Hashable]) -> "Preparation":
        gates = tuple(gate.map_wires(wire_map) for gate in self.hyperparameters["gates"])
        return Preparation([wire_map.get(wire, wire) for wire in self.wires], gates)


class Runner:
    """A query's circuits on one device."""

    def __init__(self, query: QueryCircuit, device: Device, shape: tuple[int, ...]) -> None:
        self.query, self.device, self.traits = query, device, traits_of(device)
        self.wires = list(device.wires or range(query.n_qubits))[: query.n_qubits]
        asked = [wire for wires in query.asked.values() for wire in wires]
        self.measured = [self.wires[wire] for wire in (*query.required, *asked)]
        self.counts = np.zeros(shape, dtype=np.int64)

    def exact(self) -> Annotated[Array, "*asked"]:
        """P(asked nodes, evidence)."""
        joint = self._joint(self.query.gates)
        for gates in self.query.gradient_circuits:
            term = self._joint(gates)
            joint = joint + (term - like(to_numpy(term), term))  # adds a gradient, and no value
        return joint

    def least_probability(self, joint: Array) -> float:
        """The smallest sum of ``joint`` that is told apart from 0."""
        rounding = _ROUNDING_ULPS * float(np.finfo(to_numpy(joint).dtype).eps)
        # A state vector rounds amplitudes, and a density matrix the probabilities themselves.
        return rounding**2 if self.traits.is_exact else rounding

    @property
    def accepted(self) -> int:
        return int(self.counts.sum())

    def sample(self, rounds: Sequence[int], shots: int) -> list[Trial]:
        """Run a circuit for each number of rounds, all in one job, and keep the matching shots."""
        tapes = [self.tape(self.amplified(k), shots) for k in rounds]
        return list(map(self.keep, rounds, map(as_counts, self.execute(tapes), tapes)))

    def keep(self, rounds: int, counts: Integers) -> Trial:
        """Add the matching ones among a circuit's counts to the samples."""
        matching = to_numpy(self._matching(counts))
        self.counts += to_numpy(self._valid(matching))
        return Trial(rounds, int(counts.sum()), int(matching.sum()))

    def execute(self, tapes: Sequence[QuantumScript]) -> list:
        return list(qml.execute(tapes, self.device, diff_method=None))

    @unrecorded()
    def tape(self, gates: list[Operator], shots: int, parts: int = 1) -> QuantumScript:
        """With ``parts`` times the ``shots``: as rows on a processor, whose jobs have one size."""
        vector = [shots] * parts if self.is_processor and parts > 1 else shots * parts
        return QuantumScript(gates, [qml.probs(self.measured)], vector)

    @property
    def is_processor(self) -> bool:
        return self.traits.knows_noise and is_processor(getattr(self.device, "backend", None))

    @unrecorded()
    def amplified(self, rounds: int) -> list[Operator]:
        """The preparation, and so many Grover rounds."""
        if not rounds:
            return self._gates
        preparation = Preparation(self.wires, tuple(self._gates))
        bits = list(self.query.required.values())
        oracle = self._flip_sign(bits, self.measured[: len(bits)])
        if self.traits.is_exact:
            return [*self._gates, qml.AmplitudeAmplification(preparation, oracle, rounds)]
        # The same operator. The template's reflection would decompose into twice the gates or more.
        reflection = self._flip_sign([0] * len(self.wires), self.wires)
        return self._gates + [oracle, qml.adjoint(preparation), reflection, preparation] * rounds

    def _flip_sign(self, bits: list[int], wires: list[Hashable]) -> Operator:
        # PennyLane cannot decompose a one-wire FlipSign, which is Z up to a global phase.
        if len(bits) == 1 and not (self.traits.is_exact and isinstance(self.device, RowDevice)):
            return qml.Z(wires[0])
        return qml.FlipSign(bits, wires)

    @cached_property
    def _gates(self) -> list[Operator]:
        return constant_gates(self._on_device_wires(self.query.gates))

    def _on_device_wires(self, gates: list[Operator]) -> list[Operator]:
        if self.wires == list(range(len(self.wires))):
            return gates
        return [gate.map_wires(dict(enumerate(self.wires))) for gate in gates]

    def _joint(self, gates: list[Operator]) -> Array:
        gates = self._on_device_wires(gates)
        values = [value for gate in gates for value in gate.data]

        def circuit(*_: Array) -> qml.measurements.ProbabilityMP:
            for gate in gates:
                qml.apply(gate)
            return qml.probs(self.measured)

        # Not backprop, under which default.qubit turns a tensor's SelectPauliRot into zeros.
        method = "adjoint" if self.traits.state_gradient == "adjoint" else "parameter-shift"
        is_constant = qml.math.get_interface(*values) == "numpy"
        qnode = make_qnode(circuit, self.device, diff_method=None if is_constant else method)
        # The QNode finds the interface from its arguments.
        return self._valid(self._matching(qnode(*values)))

    def _matching(self, outcomes: Array) -> Array:
        """The part of a table over the measured wires that agrees with the evidence."""
        bits = tuple(self.query.required.values())
        sizes = [2 ** len(wires) for wires in self.query.asked.values()]
        return outcomes.reshape(*[2] * len(bits), *sizes)[bits]

    def _valid(self, table: Array) -> Array:
        """Drop the bit patterns that stand for no state, which only noise can give."""
        return table[tuple(map(slice, self.counts.shape))]


def as_counts(frequencies: Array | tuple[Array, ...], tape: QuantumScript) -> Integers:
    """The counts of all the tape's shots, from the frequencies in each of its equal parts."""
    mean = np.mean(frequencies, axis=0) if isinstance(frequencies, tuple) else to_numpy(frequencies)
    return np.rint(mean * tape.shots.total_shots).astype(np.int64)
