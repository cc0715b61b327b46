"""Finding out which circuits a QNode or a model sends, without running any of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import pennylane as qml
from numpy.typing import ArrayLike
from pennylane.operation import Channel, Operator
from pennylane.wires import Wires

from qdiff._arrays import Floats, is_tensor
from qdiff._queuing import unrecorded
from qdiff.circuits.circuit import Circuit, Instruction
from qdiff.circuits.operators import PLAIN_GATES
from qdiff.circuits.outcomes import Distribution
from qdiff.circuits.quantities import Basis
from qdiff.circuits.request import Request
from qdiff.devices import RowDevice
from qdiff.diffusion.mitigation.backend import NoisyDevice, TooWideError, as_outcomes, check_width

MAX_FAMILIES = 32
MOST_EXAMPLES = 2048


@dataclass
class Family:
    """One circuit structure in one basis, with the angles and shots that it was sent with."""

    circuit: Circuit
    basis: Basis
    blocks: list[Floats] = field(default_factory=list)
    shots: set[int | None] = field(default_factory=set)

    @property
    def angles(self) -> Floats:
        return np.concatenate(self.blocks, dtype=float)


class Recorder(RowDevice):
    """A stand-in for ``device`` that notes each request, and answers with uniform outcomes.

    With ``as_written``, counts and probabilities keep the order of wires that the circuit gave.
    """

    name = "qdiff.recorder"

    def __init__(
        self, device: NoisyDevice, wires: Wires | None = None, as_written: bool = False
    ) -> None:
        super().__init__(wires or device.wires, seed=0)
        self.device, self._as_written = device, as_written
        self.families: dict[str, Family] = {}
        self.n_rows = 0

    @property
    def takes_gate(self) -> Callable[[Operator], bool]:  # type: ignore[override]
        return self.device.takes_gate

    def run(self, requests: Sequence[Request]) -> Iterator[list[Distribution]]:
        for request in requests:
            wanted = request.quantities
            as_written = self._as_written and not wanted.words
            for basis in wanted.tables + wanted.draws if as_written else request.bases:
                check_width(request.circuit, basis)
                description = describe(request.circuit, basis)
                family = self.families.setdefault(description, Family(request.circuit, basis))
                family.blocks.append(request.angles)
                family.shots.add(request.shots)
            if len(self.families) > MAX_FAMILIES:
                raise TooWideError(
                    f"Each circuit structure and measurement basis needs a model of its own, and "
                    f"these examples have more than {MAX_FAMILIES}. Measure fewer bases, and let "
                    "the input set only the angles of gates."
                )
            self.n_rows += request.n_rows
            sizes = [1 << len(basis.wires) for basis in request.bases]
            yield [
                as_outcomes(np.full((request.n_rows, size), 1 / size), request) for size in sizes
            ]


def record(
    recorder: RowDevice,
    qnode: qml.QNode,
    examples: ArrayLike,
    fixed: Mapping[str, object],
    most: int = MOST_EXAMPLES,
) -> None:
    """Call ``qnode`` on ``recorder``, with rows of ``examples`` and the ``fixed`` arguments."""
    rows = examples.detach() if is_tensor(examples) else np.asarray(examples)
    if rows.ndim == 0 or len(rows) == 0:
        raise ValueError(
            "examples must hold values of the circuit's argument, one a row; got shape "
            f"{tuple(rows.shape)}."
        )
    if len(rows) > most:
        rows = rows[np.random.default_rng(0).choice(len(rows), most, replace=False)]
    probe = qnode.update(device=recorder, diff_method=None)
    for row in rows:
        probe(row, **fixed)


@lru_cache(maxsize=256)
def describe(circuit: Circuit, basis: Basis) -> str:
    """The name of a family: a line for its wires, one for each gate, and one for what is measured.

    A gate that can affect the measurement has its matrix, or with an angle its generator.
    """
    gates = [*circuit.gates, *(Instruction(op, None) for op in basis.gates)]
    in_cone = set(map(id, Circuit(circuit.labels, tuple(gates)).light_cone(basis.wires)))
    lines = [f"wires {' '.join(map(str, circuit.labels))}"]
    actions: dict[type | int, str] = {}  # plain gates of one kind all act alike
    for gate in gates:
        angle = "" if gate.column is None else f"(angle {gate.column})"
        kind = (
            type(gate.op)
            if type(gate.op) in PLAIN_GATES and (angle or not gate.op.data)
            else id(gate)
        )
        if id(gate) in in_cone and kind not in actions:
            actions[kind] = _entries(gate)
        action = actions[kind] if id(gate) in in_cone else ""
        lines.append(f"{gate.op.name}{angle} on {_numbers(gate.op.wires)}: {action}")
    return "\n".join([*lines, f"measure {basis.axes} on {_numbers(basis.wires)}"])


def _numbers(wires: Sequence[int]) -> str:
    return " ".join(map(str, wires))


@unrecorded()
def _entries(gate: Instruction) -> str:
    """The nonzero entries of the gate's matrices, as ``index=real,imaginary``."""
    op = gate.op
    if not gate.is_observable or isinstance(op, qml.Identity):
        return ""
    if isinstance(op, Channel):
        matrices = op.kraus_matrices()
    else:
        matrices = qml.matrix(op if gate.column is None else op.generator(), wire_order=op.wires)
    values = np.ravel(matrices).astype(complex).round(6) + 0  # which turns −0 into 0
    return " ".join(f"{k}={values[k].real:g},{values[k].imag:g}" for k in np.flatnonzero(values))
