"""Packing circuits and their angle rows into as few jobs as IBM's limits allow."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from qdiff._arrays import Floats
from qdiff.devices.ibm._cost import Cost
from qdiff.devices.ibm._transpile import Transpiled

MAX_EXECUTIONS = 10_000_000
# The lowest limit that IBM has published. Its limit of three hours is never met first.
MAX_PAYLOAD_BYTES = 50_000_000
# Upper bounds on the encoded sizes.
_BYTES_PER_ANGLE = 12
_BYTES_PER_GATE = 200


class Pub(NamedTuple):
    """A circuit with the rows of angles to bind to it: one primitive unified bloc."""

    circuit: Transpiled
    angles: Floats
    shots: int
    fingerprint: str


@dataclass
class Job:
    """One submission. ``sources`` gives, for each of its PUBs, the one that it was cut from."""

    pubs: list[Pub]
    sources: list[int]

    @property
    def cost(self) -> Cost:
        """What it asks of a processor."""
        return Cost(
            jobs=1,
            circuits=sum(len(pub.angles) for pub in self.pubs),
            shots=sum(len(pub.angles) * pub.shots for pub in self.pubs),
            two_qubit_depth=max(pub.circuit.two_qubit_depth for pub in self.pubs),
        )

    def digest(self, settings: object) -> str:
        """A name for what the job computes under ``settings``.

        It is taken before transpiling, whose result changes with each day's calibration.
        """
        checksum = hashlib.sha256(repr(settings).encode())
        for _, angles, shots, fingerprint in self.pubs:
            checksum.update(repr((fingerprint, angles.shape, shots)).encode())
            # A restart on another machine may round the last bits differently.
            checksum.update((angles.round(10) + 0.0).tobytes())
        return checksum.hexdigest()[:24]


def pack(pubs: Sequence[Pub]) -> list[Job]:
    """Cut ``pubs`` into jobs, keeping the order of rows. IBM wants equal shots within a job."""
    order = sorted(range(len(pubs)), key=lambda index: pubs[index].shots)
    groups = groupby(order, key=lambda index: pubs[index].shots)
    return [job for _, sources in groups for job in _fill(pubs, list(sources)) if job.pubs]


def _fill(pubs: Sequence[Pub], sources: list[int]) -> Iterator[Job]:
    job, executions, payload = Job([], []), MAX_EXECUTIONS, MAX_PAYLOAD_BYTES
    for source in sources:
        circuit, angles, shots, fingerprint = pubs[source]
        circuit_bytes = _BYTES_PER_GATE * len(circuit.native)
        row_bytes = _BYTES_PER_ANGLE * max(angles.shape[1], 1)
        while len(angles):
            rows = min(len(angles), executions // shots, (payload - circuit_bytes) // row_bytes)
            if rows > 0:
                job.pubs.append(Pub(circuit, angles[:rows], shots, fingerprint))
                job.sources.append(source)
                angles = angles[rows:]
                executions -= rows * shots
                payload -= circuit_bytes + rows * row_bytes
            elif job.pubs:
                yield job
                job, executions, payload = Job([], []), MAX_EXECUTIONS, MAX_PAYLOAD_BYTES
            else:
                raise ValueError(
                    f"A circuit of {len(circuit.native):,} native gates is too large for one IBM "
                    "job. Use a shallower circuit."
                )
    yield job
