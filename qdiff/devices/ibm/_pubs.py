"""From a call's requests to PUBs, and from their results back to each request's outcomes."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pennylane as qml
from qiskit.providers import BackendV2

from qdiff._limits import require_memory
from qdiff._qiskit import is_real
from qdiff._queuing import unrecorded
from qdiff.circuits.circuit import Circuit
from qdiff.circuits.outcomes import Bits, Distribution, Expectations, Outcomes
from qdiff.circuits.quantities import Basis, Quantities, renumbered_words
from qdiff.circuits.request import Request
from qdiff.devices.ibm import _jobs
from qdiff.devices.ibm._jobs import Pub, share_of_a_job
from qdiff.devices.ibm._options import Options
from qdiff.devices.ibm._placement import Placement, pinned_layout, transpiled, users_layout
from qdiff.devices.ibm._primitives import Primitive
from qdiff.devices.ibm._routing import Layout
from qdiff.devices.ibm._transpile import Transpiled, calibration_key
from qdiff.engine.gates import Word

_MOST_PRETENDED_OUTCOMES = 256  # beyond these, drawing each row would take most of a dry run


class Task(NamedTuple):
    """What the rows of one PUB share: a basis for the Sampler, or the Estimator's quantities."""

    circuit: Circuit
    measured: Basis | Quantities
    shots: int


def tasks_of(request: Request, use_estimator: bool) -> list[Task]:
    quantities, shots = request.quantities, request.shots or 0
    if use_estimator and quantities.words and not (quantities.tables or quantities.draws):
        return [Task(request.circuit, quantities, shots)]
    if use_estimator:
        warnings.warn(
            "resilience_level applies only to circuits that return expectations alone. This one "
            "needs probabilities or samples, which come from the Sampler, unmitigated.",
            stacklevel=2,
        )
    return [Task(request.circuit, basis, shots) for basis in request.bases]


def rows_by_task(
    requests: Sequence[Request], tasks: Sequence[list[Task]]
) -> dict[Task, np.ndarray]:
    """Requests of one structure and measurement become rows of one PUB."""
    n_angles = sum(r.n_rows * r.circuit.n_columns * len(r.bases) for r in requests)
    require_memory(24 * n_angles, "Holding this call's angles", "Use fewer rows at a time.")
    groups: dict[Task, list[np.ndarray]] = {}
    for request, own in zip(requests, tasks, strict=True):
        angles = request.angles
        for task in own:
            groups.setdefault(task, []).append(angles)
    return {task: np.concatenate(parts, dtype=float) for task, parts in groups.items()}


def blank_rows(requests: Sequence[Request], tasks: Sequence[list[Task]]) -> dict[Task, np.ndarray]:
    """The shapes of `rows_by_task`, in no memory, for their cost alone."""
    counts: Counter[Task] = Counter()
    for request, own in zip(requests, tasks, strict=True):
        counts.update(dict.fromkeys(own, request.n_rows))
    return {task: np.broadcast_to(0.0, (n, task.circuit.n_columns)) for task, n in counts.items()}


@dataclass
class PubMaker:
    """Makes PUBs for ``backend``. On a real one, ``placement`` holds and gains their qubits."""

    backend: BackendV2
    options: Options
    wires: qml.wires.Wires | None
    placement: Placement

    @cached_property
    def sampler(self) -> Primitive:
        return Primitive(self.options, estimates=False)

    @cached_property
    def estimator(self) -> Primitive:
        return Primitive(self.options, estimates=True)

    def pub(self, task: Task, angles: np.ndarray) -> Pub:
        """More shots than a job may have are taken as several equal rows."""
        words: tuple[Word, ...] = ()
        if isinstance(task.measured, Basis):
            primitive, basis, n_bases = self.sampler, task.measured, 1
        else:
            primitive, n_bases = self.estimator, len(task.measured.bases)
            basis = _all_in_z(task.measured)
            words = renumbered_words(task.measured.words, {w: k for k, w in enumerate(basis.wires)})
        primitive.check_gates(self.backend, self.options.fractional_gates)
        circuit = self.transpile(task.circuit, basis)
        whole = primitive.load(self.backend, circuit, task.shots, n_bases)
        least = min(-(-share_of_a_job(whole) // _jobs.MAX_EXECUTIONS), task.shots)
        for repeats in range(least, task.shots + 1):
            shots = -(-task.shots // repeats)
            load = primitive.load(self.backend, circuit, shots, n_bases)
            if share_of_a_job(load) <= _jobs.MAX_EXECUTIONS:
                break
        layout = self._layout(task.circuit)
        rows = angles.repeat(repeats, axis=0) if repeats > 1 else angles
        return Pub(primitive, circuit, rows, shots, load, layout, words)

    def transpile(self, circuit: Circuit, basis: Basis) -> Transpiled:
        backend, calibration, level = (
            self.backend,
            self._calibration,
            self.options.optimization_level,
        )
        layout = self._layout(circuit)
        if layout is None and is_real(backend):
            layout = pinned_layout(circuit, basis, backend, calibration, level, self.placement)
        return transpiled(calibration, circuit, basis, backend, layout, level)

    @cached_property
    def _calibration(self) -> object:
        return calibration_key(self.backend)

    def _layout(self, circuit: Circuit) -> Layout:
        return users_layout(circuit.labels, self.wires, self.options.layout, self.backend)


def _all_in_z(quantities: Quantities) -> Basis:
    """The barrier keeps the last diagonal gates, which matter in the Estimator's other bases."""
    wires = tuple(sorted(quantities.wires))
    with unrecorded():
        return Basis(wires, "Z" * len(wires), (qml.Barrier(wires),), "barrier")


def joined(task: Task, pub: Pub, pieces: list[np.ndarray]) -> np.ndarray:
    """A task's results by row, from those of the pieces that jobs cut its ``pub`` into."""
    repeats = -(-task.shots // pub.shots)
    if not isinstance(task.measured, Basis):
        return np.concatenate(pieces).reshape(-1, repeats, len(pub.words)).mean(axis=1)
    # Twirling may round the shots up.
    packed = np.concatenate([piece[:, : pub.shots] for piece in pieces])
    packed = packed.reshape(-1, repeats * pub.shots, packed.shape[-1])[:, : task.shots]
    width = len(task.measured.wires)
    return np.unpackbits(packed[..., ::-1], axis=-1, count=width, bitorder="little")


def outcomes(
    requests: Sequence[Request], tasks: Sequence[list[Task]], rows_left: dict[Task, np.ndarray]
) -> Iterator[list[Outcomes] | Expectations]:
    """Deal each task's rows out to the requests that they came from."""
    for request, own in zip(requests, tasks, strict=True):
        parts = []
        for task in own:
            part, rows_left[task] = np.split(rows_left[task], [request.n_rows])
            parts.append(part)
        is_sampled = isinstance(own[0].measured, Basis)
        yield (
            [Bits(bits) for bits in parts] if is_sampled else Expectations(parts[0], request.shots)
        )


def pretend(request: Request, basis: Basis) -> Outcomes:
    """Random outcomes for a dry run, in little time and memory and without the device's seed."""
    rng, width, shots = np.random.default_rng(0), len(basis.wires), request.shots or 0
    if 2**width <= min(shots, _MOST_PRETENDED_OUTCOMES):
        uniform = Distribution(np.broadcast_to(0.5**width, (request.n_rows, 2**width)))
        return uniform.draw(shots, rng, request.quantities.in_order)
    bits = rng.integers(2, size=(shots, width), dtype=np.uint8)
    return _SameInEachRow(np.broadcast_to(bits, (request.n_rows, shots, width)))


class _SameInEachRow(Bits):
    """Only the first row is read, where a wide model's gradient has billions of bits."""

    def parities(self, words: Sequence[Sequence[int]]) -> np.ndarray:
        return Bits(self.bits[:1]).parities(words).repeat(len(self.bits), axis=0)

    def probabilities(self, positions: Sequence[int]) -> np.ndarray:
        return Bits(self.bits[:1]).probabilities(positions).repeat(len(self.bits), axis=0)

    def counts(self, positions: Sequence[int]) -> list[dict[str, int]]:
        return [dict(row) for row in Bits(self.bits[:1]).counts(positions) * len(self.bits)]
