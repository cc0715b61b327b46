"""`qdiff.ibm`: IBM's processors and their fakes, with all rows and shifts in one job."""

import copy
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import pennylane as qml
from numpy.typing import NDArray
from pennylane.devices import ExecutionConfig
from pennylane.measurements import ShotsLike
from pennylane.wires import WiresLike
from qiskit.providers import BackendV2
from qiskit_ibm_runtime import IBMBackend

from qdiff._limits import require_memory
from qdiff._seeding import Seed
from qdiff._traits import traits_of
from qdiff.circuits.circuit import Circuit
from qdiff.circuits.outcomes import Bits, Distribution, Outcomes
from qdiff.circuits.quantities import Basis
from qdiff.circuits.request import Request
from qdiff.devices.base import RowDevice
from qdiff.devices.ibm import _jobs
from qdiff.devices.ibm._convert import keep_folds, takes_gate
from qdiff.devices.ibm._cost import Cost
from qdiff.devices.ibm._fakes import is_named_fake
from qdiff.devices.ibm._jobs import Pub, pack
from qdiff.devices.ibm._options import check_options, is_dry_run, options_in_force, record_dry_run
from qdiff.devices.ibm._runtime import Dispatcher
from qdiff.devices.ibm._transpile import Layout, Transpiled, calibration_key
from qdiff.noise import NoisyCircuit, find_backend


@lru_cache(maxsize=256)
def _transpiled(calibration: Hashable, *arguments: Any) -> Transpiled:
    """A backend can be refreshed or edited in place, so its ``calibration`` keys the cache too."""
    return Transpiled(*arguments)


class IBMDevice(RowDevice):
    """An IBM processor, or a fake of one that runs locally.

    Each circuit structure is transpiled once, and all its rows and parameter shifts go out as the
    bindings of one SamplerV2 job. On real processors, jobs are noted in a journal so that none is
    paid for twice, and a budget refuses those that would overspend.

    Parameters
    ----------
    wires : int or sequence, optional
        The wires' number or labels. By default, those that each circuit uses.
    backend : str or qiskit.providers.BackendV2, default="fake_manila"
        A fake's name, ``"ibm_…"`` or ``"least_busy"`` from your saved Qiskit account, or a backend.
    seed : int or numpy.random.Generator, optional
        Seeds the shots of a simulated backend.
    **options
        ``budget``, ``job_dir``, ``layout``, ``optimization_level``, ``tags``,
        ``dynamical_decoupling``, ``twirling``, ``session``, ``retries`` and ``progress``, as in
        `ibm_options`.

    Attributes
    ----------
    spent : Cost
        All that this device has sent.

    Examples
    --------
    >>> device = qml.device("qdiff.ibm", backend="fake_manila", seed=0)
    >>> circuit = qml.QNode(lambda x: (qml.RY(x, 0), qml.expval(qml.Z(0)))[1], device, shots=100)
    >>> circuit(np.linspace(0, 3, 20)).shape, device.spent.jobs
    ((20,), 1)
    """

    name = "qdiff.ibm"
    request_size = None
    takes_gate = staticmethod(takes_gate)

    def __init__(
        self,
        wires: WiresLike | None = None,
        backend: str | BackendV2 = "fake_manila",
        *,
        seed: Seed = None,
        shots: ShotsLike = None,
        **options: object,
    ) -> None:
        super().__init__(wires, seed=seed, shots=shots)
        self.own_options = check_options(options)
        self._backend = find_backend(backend, len(self.wires or [0]))
        self.traits = traits_of(self._backend)
        self._asked_for = backend if isinstance(backend, str) else self._backend.name
        self._entries_had: set[Path] = set()
        self.spent = Cost()
        self._layout(self.wires or (), options_in_force(self.own_options).layout)

    @property
    def backend(self) -> BackendV2:
        """The Qiskit backend."""
        if isinstance(self._backend, str):
            self._backend = find_backend(self._backend)
        return self._backend

    @property
    def shifts_every_gate(self) -> bool:  # type: ignore[override]
        """Gradients that earlier versions paid for are in the journal with all their shifts."""
        return self.traits.costs_money

    def preprocess_transforms(
        self, execution_config: ExecutionConfig | None = None
    ) -> qml.CompilePipeline:
        return qml.CompilePipeline(keep_folds) + super().preprocess_transforms(execution_config)

    def noisy_circuit(self, circuit: Circuit, basis: Basis) -> NoisyCircuit:
        """How this device runs ``circuit`` and measures ``basis``, for any angles and drift.

        It is the transpiled circuit under the calibration of the qubits used. Nothing is sent.
        """
        return self._transpile(circuit, basis, calibration_key(self.backend)).noisy

    def close(self) -> None:
        """Close the Session that this device opened, if any."""
        if "session" in self.own_options:
            self.own_options["session"].close()

    def run(self, requests: Sequence[Request]) -> Iterator[Sequence[Outcomes]]:
        if not all(request.shots for request in requests):
            raise ValueError(
                "qdiff.ibm needs shots, since a processor gives samples and no exact values. Give "
                "the model shots=1024, or the QNode qml.set_shots(1024)."
            )
        # Requests of one structure and basis become rows of one PUB.
        groups: dict[tuple[Circuit, Basis, int], list[Request]] = {}
        for request in requests:
            for basis in request.bases:
                groups.setdefault((request.circuit, basis, request.shots or 0), []).append(request)
        n_angles = sum(r.n_rows * r.circuit.n_columns * len(r.bases) for r in requests)
        require_memory(24 * n_angles, "Holding this call's angles", "Use fewer rows at a time.")
        calibration = calibration_key(self.backend)
        pubs = [
            self._pub(self._transpile(circuit, basis, calibration), shots, members)
            for (circuit, basis, shots), members in groups.items()
        ]
        if is_dry_run():
            for job in pack(pubs):
                record_dry_run(job.cost)
            yield from ([_pretend(r, basis) for basis in r.bases] for r in requests)
            return
        n_bytes = sum(len(p.angles) * p.shots * (p.circuit.native.num_clbits + 2) for p in pubs)
        require_memory(n_bytes, "Holding this call's samples", "Use fewer rows or shots at a time.")
        rows_left = {
            key: _rows(parts, len(key[1].wires), key[2], pub.shots)
            for key, pub, parts in zip(groups, pubs, self._sample(pubs), strict=True)
        }
        for request in requests:
            outcomes = []
            for basis in request.bases:
                key = (request.circuit, basis, request.shots or 0)
                bits, rows_left[key] = np.split(rows_left[key], [request.n_rows])
                outcomes.append(Bits(bits))
            yield outcomes

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, object]:
        # A real backend holds the account's token, and a named fake is large: both go by name.
        state = dict(vars(self))
        if isinstance(self._backend, IBMBackend) or is_named_fake(self._backend):
            state["_backend"] = self._backend.name
        return state

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        other = object.__new__(type(self))
        other.__dict__ = copy.deepcopy(self.__dict__, memo | {id(self._backend): self._backend})
        return other

    def _sample(self, pubs: list[Pub]) -> list[list[NDArray[np.uint8]]]:
        """For each PUB, the packed bits of the pieces that jobs cut it into."""
        jobs = pack(pubs)
        dispatcher = Dispatcher(self.backend, options_in_force(self.own_options), self.spent)
        results = dispatcher.run(jobs, self._asked_for, self._entries_had, self._rng)
        pieces: list[list[NDArray[np.uint8]]] = [[] for _ in pubs]
        for job, samples in zip(jobs, results, strict=True):
            for source, piece in zip(job.sources, samples, strict=True):
                pieces[source].append(piece)
        return pieces

    def _pub(self, transpiled: Transpiled, shots: int, requests: list[Request]) -> Pub:
        """More shots than a job may have are taken as several equal rows."""
        angles = np.concatenate([request.angles for request in requests], dtype=float)
        repeats = -(-shots // _jobs.MAX_EXECUTIONS)
        layout = self._layout(requests[0].circuit.labels, options_in_force(self.own_options).layout)
        fingerprint = transpiled.logical.fingerprint(layout)
        return Pub(transpiled, angles.repeat(repeats, axis=0), -(-shots // repeats), fingerprint)

    def _transpile(self, circuit: Circuit, basis: Basis, calibration: Hashable) -> Transpiled:
        options = options_in_force(self.own_options)
        layout, level = self._layout(circuit.labels, options.layout), options.optimization_level
        return _transpiled(calibration, circuit, basis, self.backend, layout, level)

    def _layout(self, labels: Sequence[Hashable], layout: Layout) -> Layout:
        """The qubit under each label, if the user chose them. Refuses what the backend lacks."""
        name, n_qubits = self.backend.name, self.backend.num_qubits
        if len(labels) > n_qubits:
            raise ValueError(
                f"{name} has {n_qubits} qubits, and {len(labels)} wires were asked for. Use fewer "
                "wires, or a larger backend such as 'fake_torino'."
            )
        if layout is None:
            return None
        wires: Sequence[Hashable] = range(len(layout)) if self.wires is None else self.wires
        on_chip = all(0 <= qubit < n_qubits for qubit in layout)
        if not on_chip or len(layout) < len(wires) or not set(labels) <= set(wires):
            raise ValueError(
                f"layout must give one of the qubits 0 to {n_qubits - 1} of {name} for each of the "
                f"wires {list(self.wires or labels)}, in the device's order; got {list(layout)}."
            )
        return tuple(layout[wires.index(label)] for label in labels)


def _pretend(request: Request, basis: Basis) -> Outcomes:
    """Random outcomes for a dry run, in little memory and without the device's seed."""
    rng, width, shots = np.random.default_rng(0), len(basis.wires), request.shots or 0
    if 2**width <= shots:
        uniform = Distribution(np.broadcast_to(0.5**width, (request.n_rows, 2**width)))
        return uniform.draw(shots, rng, request.quantities.in_order)
    bits = rng.integers(2, size=(shots, width), dtype=np.uint8)
    return Bits(np.broadcast_to(bits, (request.n_rows, shots, width)))


def _rows(pieces: list[NDArray[np.uint8]], width: int, shots: int, each: int) -> NDArray[np.uint8]:
    """Qiskit's packed samples, with ``each`` shots a row, as bits of shape (rows, shots, width)."""
    # Twirling may round the shots up.
    packed = np.concatenate([piece[:, :each] for piece in pieces])
    packed = packed.reshape(-1, -(-shots // each) * each, packed.shape[-1])[:, :shots]
    return np.unpackbits(packed[..., ::-1], axis=-1, count=width, bitorder="little")
