"""Circuits whose ideal result is known, which show how far a noisy device can be trusted."""

import math
from collections.abc import Sequence

import numpy as np
import pennylane as qml
from pennylane.operation import Operator
from pennylane.tape import QuantumScript

from qdiff._arrays import Floats
from qdiff._queuing import unrecorded
from qdiff.bayes._runner import Preparation, Runner
from qdiff.circuits.fold_mark import fold_mark
from qdiff.circuits.tracing import framework_of, trace

# After these numbers of quarter turns ⟨Z⟩ is 0, and an error in the angle moves the two apart.
_QUARTER_TURNS = (5, 7)
# So many CZ gates do nothing, and a ZZ error in each turns a wire one way or the other.
_ENTANGLERS = 8
_PHASE_PER_ERROR = (sum(_QUARTER_TURNS) * math.pi / 4, _ENTANGLERS)
_SIGNIFICANT = 4.0  # standard errors
ROUNDING = 1e-6


@unrecorded()
def folded(runner: Runner, rounds: int) -> list[Operator]:
    """The circuit, its inverse and the circuit again, with three times each of its errors."""
    if runner.is_processor:
        return [*runner.amplified(rounds), fold_mark(runner.wires)]
    circuit, inverse = _there_and_back(runner, rounds)
    return [circuit, inverse, circuit]


def _there_and_back(runner: Runner, rounds: int) -> list[Operator]:
    circuit = Preparation(runner.wires, tuple(runner.amplified(rounds)))
    return [circuit, qml.adjoint(circuit)]


@unrecorded()
def echo(runner: Runner, rounds: int, bit: int, shots: int | None) -> QuantumScript:
    """The circuit and its inverse, with ``bit`` on every wire: decay to 0 shows only from 1."""
    flips = [qml.X(wire) for wire in runner.wires if bit]
    measurement = qml.counts(wires=runner.wires) if shots else qml.probs(runner.wires)
    return QuantumScript(flips + _there_and_back(runner, rounds), [measurement], shots)


def echo_loss(runner: Runner, tape: QuantumScript, bit: int, result: dict | Floats) -> float:
    """The share of an echo's shots that gates spoilt, and readout too if that is not reported."""
    n_wires = len(runner.wires)
    if not isinstance(result, dict):
        return 1 - float(result[-bit])
    returned = result.get(str(bit) * n_wires, 0) / tape.shots.total_shots
    if runner.traits.knows_noise:
        returned /= max(np.prod(1 - readout_flips(runner, tape)[:, bit]), ROUNDING)
    return max((1 - returned) / (1 - 0.5**n_wires), 0.0)  # random bits can be right too


@unrecorded()
def calibrations(runner: Runner, shots: int | None) -> list[QuantumScript]:
    """Pairs of circuits that magnify coherent errors, which an inverse undoes and so hides."""
    wires = runner.wires
    tapes = [
        QuantumScript(
            [qml.RY(math.pi / 2, wire) for _ in range(count) for wire in wires],
            [qml.expval(qml.Z(wire)) for wire in wires],
            shots,
        )
        for count in _QUARTER_TURNS
    ]
    pairs = list(zip(wires[::2], wires[1::2], strict=False))
    layer = [gate for pair in pairs for gate in (qml.CZ(pair), qml.Barrier(pair))]
    for partner in (0.0, math.pi) if pairs else ():
        start = [qml.RY(*each) for a, b in pairs for each in ((math.pi / 2, a), (partner, b))]
        measurements = [qml.expval(qml.Y(first)) for first, _ in pairs]
        tapes.append(QuantumScript(start + layer * _ENTANGLERS, measurements, shots))
    return tapes


def coherent_error(results: Sequence[Floats], shots: int | None, loss: float) -> float:
    """The error a gate that `calibrations` showed; 0 if shots or decay could explain it."""
    chance = _SIGNIFICANT / math.sqrt(2 * shots) if shots else ROUNDING
    errors = [0.0]
    for first, second, phase in zip(results[::2], results[1::2], _PHASE_PER_ERROR, strict=False):
        gaps = np.atleast_1d(np.subtract(second, first)) / 2
        # An error may be in one wire, or small and in all.
        for gap, n_wires in ((np.abs(gaps).max(), 1), (abs(gaps.mean()), len(gaps))):
            if gap > chance / math.sqrt(n_wires) + loss / 10:
                errors.append(math.asin(gap) / phase)
    return max(errors)


def readout_flips(runner: Runner, tape: QuantumScript) -> Floats:
    """The reported readout errors of the qubits on which the tape's measured wires end up."""
    device = runner.device
    (prepared,), _ = device.preprocess_transforms()((tape,))
    traced = trace(prepared, device, framework_of(()), None)
    (basis,) = traced.readout.quantities.bases
    flips = device.noisy_circuit(traced.circuit, basis).readout_flips
    labels = [traced.circuit.labels[wire] for wire in basis.wires]
    return flips[[labels.index(wire) for wire in tape.measurements[0].wires]]
