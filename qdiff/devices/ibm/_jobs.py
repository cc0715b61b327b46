"""Packing circuits and their angle rows into as few jobs as IBM's limits allow."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from qiskit import QuantumCircuit

from qdiff._arrays import Floats
from qdiff.devices.ibm._convert import observables
from qdiff.devices.ibm._cost import Cost, total
from qdiff.devices.ibm._journal import Entry
from qdiff.devices.ibm._native import split_measurements
from qdiff.devices.ibm._primitives import Load, Primitive
from qdiff.devices.ibm._routing import Layout
from qdiff.devices.ibm._transpile import Transpiled
from qdiff.engine.gates import Word

MAX_EXECUTIONS = 10_000_000
MAX_INSTRUCTIONS = 26_800_000
MAX_SECONDS = 3 * 3600
# The lowest limit that IBM has published.
MAX_PAYLOAD_BYTES = 50_000_000
# Upper bounds on the encoded sizes. They also keep a circuit to 250,000 gates, and so far below
# IBM's limits for one, of which the lowest is 5 million two-qubit gates.
_BYTES_PER_ANGLE = 12
_BYTES_PER_GATE = 200


class Pub(NamedTuple):
    """A circuit with the rows of angles to bind to it: one primitive unified bloc."""

    primitive: Primitive
    circuit: Transpiled
    angles: Floats
    shots: int
    load: Load
    layout: Layout  # the user's own
    words: tuple[Word, ...] = ()  # the Estimator's observables, on the classical bits

    @property
    def cost(self) -> Cost:
        rows, load = len(self.angles), self.load
        shots = rows * load.executions + load.calibration_shots
        depth = self.circuit.two_qubit_depth
        return Cost(0, rows * load.circuits, shots, depth, load.seconds_per_shot)

    def for_qiskit(self) -> tuple:
        native, bindings = self.circuit.native, self.circuit.bindings(self.angles)
        if not self.primitive.estimates:
            return native, bindings, self.shots
        gates, measured = split_measurements(native)
        unmeasured = QuantumCircuit(*native.qregs)
        for gate in gates.data:
            unmeasured.append(gate)
        return unmeasured, observables(self.words, measured, native.num_qubits), bindings[:, None]


@dataclass
class Job:
    """One submission. ``sources`` gives, for each of its PUBs, the one that it was cut from."""

    pubs: list[Pub]
    sources: list[int]

    @property
    def cost(self) -> Cost:
        """What it asks of a processor."""
        return total([Cost(jobs=1), *(pub.cost for pub in self.pubs)])

    def name_in(self, journal: Path, settings: object) -> str:
        """Its `digest`, or that of version 0.2 and before, which left out matrices, if in use."""
        older = self.digest(settings, with_matrices=False)
        entry = Entry(journal, f"{older}-0")
        return older if entry.path.exists() or entry.has_results else self.digest(settings)

    def digest(self, settings: object, with_matrices: bool = True) -> str:
        """A name for what the job computes under ``settings``.

        It is taken before transpiling, whose result changes with each day's calibration.
        """
        checksum = hashlib.sha256(repr(settings).encode())
        for pub in self.pubs:
            circuit = _fingerprint(pub.circuit, pub.layout, with_matrices)
            circuit += repr(pub.words) if pub.words else ""
            checksum.update(repr((circuit, pub.angles.shape, pub.shots)).encode())
            # A restart on another machine may round the last bits differently.
            checksum.update((pub.angles.round(10) + 0.0).tobytes())
        return checksum.hexdigest()[:24]

    def moved(self, pubs: Sequence[Pub]) -> Self:
        """The same job, cut from ``pubs`` that were transpiled for other qubits."""
        pairs = zip(self.pubs, self.sources, strict=True)
        return type(self)([pubs[k]._replace(angles=old.angles) for old, k in pairs], self.sources)


@lru_cache(maxsize=256)
def _fingerprint(circuit: Transpiled, layout: Layout, with_matrices: bool) -> str:
    return circuit.logical.fingerprint(layout, with_matrices)


def share_of_a_job(load: Load) -> int:
    """A row's executions, counted more heavily on a processor that meets the time limit first.

    The weight is a power of two, so that a new calibration cuts a call into the same jobs.
    """
    excess = MAX_EXECUTIONS * load.seconds_per_shot / (0.8 * MAX_SECONDS)
    return load.executions * 2 ** math.ceil(math.log2(max(1, excess)))


def pack(pubs: Sequence[Pub]) -> list[Job]:
    """Cut ``pubs`` into jobs, keeping the order of rows. IBM wants equal shots within a job."""

    def kind(index: int) -> tuple[bool, int]:
        return pubs[index].primitive.estimates, pubs[index].shots

    groups = groupby(sorted(range(len(pubs)), key=kind), key=kind)
    return [job for _, sources in groups for job in _fill(pubs, list(sources)) if job.pubs]


def _fill(pubs: Sequence[Pub], sources: list[int]) -> Iterator[Job]:
    limits = np.array([MAX_EXECUTIONS, MAX_INSTRUCTIONS, MAX_PAYLOAD_BYTES])
    job, room = Job([], []), limits
    for source in sources:
        pub = pubs[source]
        angles, n_gates = pub.angles, len(pub.circuit.native)
        row_bytes = _BYTES_PER_ANGLE * max(pub.circuit.native.num_parameters, angles.shape[1], 1)
        once = np.array([0, 0, _BYTES_PER_GATE * n_gates])
        each = np.array([share_of_a_job(pub.load), pub.load.instructions, row_bytes])
        while len(angles):
            rows = min(len(angles), int(((room - once) // each).min()))
            if rows > 0:
                job.pubs.append(pub._replace(angles=angles[:rows]))
                job.sources.append(source)
                angles, room = angles[rows:], room - once - rows * each
            elif job.pubs:
                yield job
                job, room = Job([], []), limits
            else:
                raise ValueError(
                    f"A circuit of {n_gates:,} native gates is too large for one IBM job. Use a "
                    "shallower circuit."
                )
    yield job
