"""From a user's function and its inputs to circuit structures with rows of angles."""

from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
import pennylane as qml
from numpy.typing import ArrayLike
from pennylane.measurements import ExpectationMP, MeasurementProcess
from pennylane.tape import QuantumScript

from qdiff._arrays import Floats, to_numpy
from qdiff._parallel import blocks
from qdiff._queuing import unrecorded
from qdiff.circuits.autodiff import Framework
from qdiff.circuits.binding import bind
from qdiff.circuits.circuit import Circuit
from qdiff.circuits.decomposition import can_bind, decompose
from qdiff.circuits.operators import PLAIN_GATES
from qdiff.circuits.tracer import Formula, Graph, TracedArray, numbers_of
from qdiff.devices import TrajectoryDevice
from qdiff.diffusion.mitigation.expval.family import family_name
from qdiff.engine.gates import Word

_FEWEST_ROWS_TO_TRACE = 4
_REGISTERS_AT_ONCE = 1 << 22


class Traced(NamedTuple):
    """The rows of the inputs that give one structure, and their angles."""

    circuit: Circuit
    words: tuple[Word, ...]
    rows: list[int]
    angles: Floats


def check_inputs(name: str, inputs: ArrayLike) -> np.ndarray:
    rows = to_numpy(inputs) if hasattr(inputs, "detach") else np.asarray(inputs)
    if rows.ndim == 0 or len(rows) == 0:
        raise ValueError(
            f"{name} must hold values of the circuit's argument, one a row; got shape {rows.shape}."
        )
    return rows


def trace_rows(function: Callable[..., object], inputs: np.ndarray) -> dict[str, Traced]:
    """Call ``function`` on each input, and group the circuits by their family's name."""
    if isinstance(function, qml.QNode):
        function = function.func
    make_tape = qml.tape.make_qscript(function)
    if (traced := _trace_once(make_tape, inputs)) is not None:
        return {family_name(traced.circuit, traced.words): traced}
    structures: dict[tuple | None, tuple[Circuit, tuple[Word, ...]]] = {}
    groups: dict[str, tuple[Circuit, tuple[Word, ...], dict[int, Floats]]] = {}
    for row, x in enumerate(inputs):
        tape = make_tape(x)
        if (outline := _outline(tape)) in structures:
            circuit, words = structures[outline]
            angles = np.array([op.data[0] for op in tape.operations if op.data], float)
        else:
            circuit, words, angles = _trace(tape)
            if outline is not None:
                structures[outline] = circuit, words
        if not np.isfinite(angles).all():
            raise ValueError(f"Input {row} gives an angle that is NaN or infinite.")
        groups.setdefault(family_name(circuit, words), (circuit, words, {}))[2][row] = angles
    if len({len(words) for _, words, _ in groups.values()}) > 1:
        raise ValueError("The circuit must return as many expectations for each input.")
    return {
        name: Traced(circuit, words, list(rows), np.array(list(rows.values())))
        for name, (circuit, words, rows) in groups.items()
    }


def _trace_once(make_tape: Callable[..., QuantumScript], inputs: np.ndarray) -> Traced | None:
    """All rows from one call on a stand-in, if the gates are plain and do not depend on the row.

    Whatever is amiss gives None, and is then reported for the row that has it.
    """
    if len(inputs) < _FEWEST_ROWS_TO_TRACE or inputs.dtype != float:
        return None
    first, graph = make_tape(inputs[0]), Graph(examples=None)
    if _outline(first) is None:
        return None
    try:
        tape = make_tape(TracedArray.of(graph, graph.input(inputs.shape[1:], is_trainable=False)))
        numbers = np.array(
            [numbers_of(op.data[0], graph) for op in tape.operations if op.data], int
        )
        is_alike = _shape(tape) == _shape(first) and numbers.ndim == 1
    except Exception:  # such as a branch on the input
        return None
    if graph.failure or not is_alike:
        return None
    circuit, words, expected = _trace(first)
    formula, parts = Formula(graph, [numbers]), []
    for rows in blocks(len(inputs), max(1, _REGISTERS_AT_ONCE // (1 + formula.size))):
        table = inputs[rows].reshape(len(inputs[rows]), -1)
        parts.append(formula.forward_rows([table], len(table))[formula.outputs[0].numbers].T)
    angles = np.concatenate(parts)
    if not (np.isfinite(angles).all() and np.allclose(angles[0], expected, rtol=1e-12, atol=1e-12)):
        return None
    return Traced(circuit, words, list(range(len(inputs))), angles)


def _shape(tape: QuantumScript) -> tuple[tuple, tuple]:
    gates = tuple((type(op), op.wires.labels) for op in tape.operations)
    return gates, tuple(map(_word, tape.measurements))


def _outline(tape: QuantumScript) -> tuple | None:
    """All that a tape of plain gates is, but for its angles. Any other tape has None."""
    is_plain = all(type(op) in PLAIN_GATES and len(op.wires) <= 2 for op in tape.operations)
    if not is_plain or not all(
        isinstance(angle, Real) for op in tape.operations for angle in op.data
    ):
        return None
    return _shape(tape)


@unrecorded()
def _trace(tape: QuantumScript) -> tuple[Circuit, tuple[Word, ...], Floats]:
    takes_gate = TrajectoryDevice.takes_gate
    gates = decompose(tape.operations, partial(can_bind, takes_gate=takes_gate), "ExpvalMitigator")
    labels = tape.wires.labels
    if all(isinstance(label, Integral) for label in labels):
        labels = tuple(sorted(labels))
    circuit, angles, _, is_batched = bind(gates, labels, takes_gate, Framework())
    if is_batched or not tape.measurements:
        raise ValueError(
            "For one input, the circuit must be one circuit that returns Pauli expectations, as in "
            "`return [qml.expval(qml.Z(wire)) for wire in wires]`."
        )
    numbers = {label: number for number, label in enumerate(labels)}
    words = tuple(
        tuple(sorted((numbers[wire], axis) for wire, axis in _word(measurement).items()))
        for measurement in tape.measurements
    )
    return circuit, words, to_numpy(angles)[0]


def _word(measurement: MeasurementProcess) -> qml.pauli.PauliWord:
    sentence = getattr(measurement.obs, "pauli_rep", None) or {}
    if isinstance(measurement, ExpectationMP) and list(sentence.values()) == [1]:
        (word,) = sentence
        if word:
            return word
    raise ValueError(
        f"The circuit must return expectations of single Pauli words; got {measurement}. Return "
        "each term of a sum by itself, and add up the estimate's values or draws."
    )
