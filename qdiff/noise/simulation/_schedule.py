"""When each gate runs: how long wires wait, and which gates form a layer.

Both are written into the circuit as marks on single wires, so that any light cone of the result
keeps the noise that it has in the whole.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import pennylane as qml
from pennylane.operation import Channel

from qdiff._queuing import unrecorded
from qdiff.circuits.circuit import Circuit, Instruction
from qdiff.noise.description import Layer, Noise
from qdiff.noise.simulation._gate_noise import GateNoise, LayerStart, Mark, Wait

_ROUNDING = 1e-12  # of sums of durations, relative to them


def waits(
    gates: Sequence[tuple[Sequence[int], float]], n_wires: int
) -> list[list[tuple[int, float]]]:
    """The waits, as (wire, duration), before each of the (wires, duration) and after the last.

    Each gate runs as late as possible, as on IBM's processors, and all wires end together.

    Examples
    --------
    >>> waits([([0], 3.0), ([1], 1.0)], n_wires=2)
    [[(1, 2.0)], [], []]
    """
    left = [0.0] * n_wires  # from the start of each wire's next gate to the end
    found = []
    for wires, duration in [*reversed(gates), (range(n_wires), 0.0)]:
        end = max((left[wire] for wire in wires), default=0.0)
        found.append([(w, end - left[w]) for w in wires if end - left[w] > _ROUNDING * end])
        for wire in wires:
            left[wire] = end + duration
    return found[::-1]


def scheduled(circuit: Circuit, noise: Noise, qubits: Sequence[int]) -> Circuit:
    """``circuit`` with the marks that ``noise`` asks for. Its columns stay as they are."""
    return _scheduled(circuit, noise, tuple(qubits)) if noise.is_scheduled else circuit


@lru_cache(maxsize=256)
@unrecorded()
def _scheduled(circuit: Circuit, noise: Noise, qubits: tuple[int, ...]) -> Circuit:
    if any(isinstance(gate.op, Mark) for gate in circuit.gates):
        return circuit
    errors, n_wires = GateNoise(noise, dict(enumerate(qubits))), circuit.n_wires
    gates = list(_timed_gates(circuit))
    if noise.idle:
        pauses = waits([(op.wires.labels, errors.duration(op)) for op, _ in gates], n_wires)
        marks = [[Instruction(Wait(time, wire), None) for wire, time in each] for each in pauses]
        pairs = zip(gates, marks[1:], strict=True)
        gates = marks[0] + [part for gate, after in pairs for part in (gate, *after)]
    if noise.layers:
        gates = list(_Layering(gates, errors.noise.layers, qubits).gates())
    return Circuit(circuit.labels, tuple(gate for gate in gates if gate.is_observable))


def _timed_gates(circuit: Circuit) -> Iterator[Instruction]:
    """The gates and barriers, each on the wires that it holds up."""
    for gate in circuit.gates:
        op = gate.op
        if isinstance(op, qml.Identity):
            yield from (Instruction(qml.Identity(wire), None) for wire in op.wires)
        elif isinstance(op, qml.Barrier) and not op.hyperparameters["only_visual"]:
            yield Instruction(qml.Barrier(op.wires or range(circuit.n_wires)), None)
        elif gate.is_observable:
            yield gate


class _Layering:
    """Entanglers gathered into runs of the noise's layers, with the other gates between those.

    An entangler joins the first run after those of its wires whose layer can have its pair. Any
    other gate follows the runs that were begun before it, but precedes its wires' next one.
    """

    def __init__(
        self, gates: Sequence[Instruction], layers: Sequence[Layer], qubits: Sequence[int]
    ) -> None:
        self._layers, self._n_wires = layers, len(qubits)
        holders: dict[frozenset[int], set[int]] = {}
        for index, layer in enumerate(layers):
            for pair in layer.pairs:
                holders.setdefault(frozenset(pair), set()).add(index)

        self._candidates: list[set[int]] = []  # for each run, the layers that hold all its pairs
        self._runs: list[list[Instruction]] = []
        first_free, places = [0] * self._n_wires, []
        for gate in gates:
            wires = gate.op.wires.labels
            run = max(first_free[wire] for wire in wires)
            if _is_entangler(gate):
                if not (possible := holders.get(frozenset(wires))):
                    raise ValueError(
                        f"{gate.op.name} acts on the wires {[qubits[wire] for wire in wires]} of "
                        "the noise, and none of its layers has that pair. Add the pair to a "
                        "layer, or add a layer with no rates for it."
                    )
                places.append(self._join(gate, possible, run))
                run = places[-1] + 1
            else:
                places.append(len(self._runs))
                run = len(self._runs) if isinstance(gate.op, qml.Barrier) else run
            for wire in wires:
                first_free[wire] = run

        self._before: list[list[Instruction]] = [[] for _ in range(len(self._runs) + 1)]
        next_run = [len(self._runs)] * self._n_wires
        for gate, place in zip(reversed(gates), reversed(places), strict=True):
            run = min(place, *(next_run[wire] for wire in gate.op.wires))
            if not _is_entangler(gate):
                self._before[run].append(gate)
            for wire in gate.op.wires:
                next_run[wire] = run

    def gates(self) -> Iterator[Instruction]:
        """The gates in their new order, with a mark on every wire before each run."""
        for run, entanglers in enumerate(self._runs):
            yield from reversed(self._before[run])
            layer = min(sorted(self._candidates[run]), key=lambda k: len(self._layers[k].pairs))
            yield from (Instruction(LayerStart(layer, run, w), None) for w in range(self._n_wires))
            yield from entanglers
        yield from reversed(self._before[-1])

    def _join(self, gate: Instruction, possible: set[int], run: int) -> int:
        while run < len(self._runs) and not self._candidates[run] & possible:
            run += 1
        if run == len(self._runs):
            self._runs.append([])
            self._candidates.append(set(possible))
        self._runs[run].append(gate)
        self._candidates[run] &= possible
        return run


def _is_entangler(gate: Instruction) -> bool:
    return len(gate.op.wires) > 1 and not isinstance(gate.op, Channel | qml.Barrier)
