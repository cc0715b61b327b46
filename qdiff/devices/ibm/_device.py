"""`qdiff.ibm`: IBM's processors and their fakes, with all rows and shifts in one job."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
import pennylane as qml
from pennylane.devices import Device, ExecutionConfig
from pennylane.measurements import ShotsLike
from pennylane.wires import WiresLike
from qiskit.providers import BackendV2

from qdiff._limits import require_memory
from qdiff._qiskit import ProcessorName, is_plugin_device, is_real, plugin_options, plugin_seed
from qdiff._seeding import Seed, draw_seed
from qdiff._traits import traits_of
from qdiff.circuits.circuit import Circuit
from qdiff.circuits.outcomes import Expectations, Outcomes
from qdiff.circuits.quantities import Basis
from qdiff.circuits.request import Request
from qdiff.devices.base import RowDevice
from qdiff.devices.ibm import _pubs
from qdiff.devices.ibm._blocks import budget_in_force, is_dry_run, options_in_force, record_dry_run
from qdiff.devices.ibm._client import results_of
from qdiff.devices.ibm._convert import keep_folds, takes_gate
from qdiff.devices.ibm._cost import Cost
from qdiff.devices.ibm._jobs import Job, pack
from qdiff.devices.ibm._journal import Entry, Results
from qdiff.devices.ibm._options import Grouping, Options, check_options
from qdiff.devices.ibm._placement import Placement, Processor, users_layout
from qdiff.devices.ibm._propagation import can_propagate, propagate
from qdiff.devices.ibm._pubs import PubMaker, Task
from qdiff.devices.ibm._runs import has_older_run, run_in
from qdiff.devices.ibm._runtime import Dispatcher
from qdiff.noise import NoisyCircuit

_PLUGINS_SHOTS = 1024


class IBMDevice(RowDevice):
    """The device ``qdiff.ibm``: an IBM processor, or a fake that simulates one locally.

    A circuit is transpiled once, and a whole batch of angles or parameter shifts is sent as one
    job. On real processors, a budget caps the bill, and a journal on disk keeps a restarted run
    from paying for a job twice. A circuit also stays on the qubits that it first ran on.

    Parameters
    ----------
    wires : int or sequence, optional
        The wires' number or labels. By default, those that each circuit uses.
    backend : str, qiskit.providers.BackendV2 or Device, default="fake_manila"
        A fake's name, ``"ibm_…"`` or ``"least_busy"`` from your saved Qiskit account, a backend, or
        a ``qiskit.remote`` or ``qiskit.aer`` device, whose wires, options and Session it takes.
    seed : int or numpy.random.Generator, optional
        Seeds the shots of a simulated backend.
    placement : dict, optional
        Devices that are given the same dictionary keep to one real processor and its qubits.
    **options
        Any option of `ibm_options`, such as ``budget``.

    Attributes
    ----------
    spent : Cost
        All that this device has sent, and what IBM has billed for it.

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
        backend: str | BackendV2 | Device = "fake_manila",
        *,
        seed: Seed = None,
        shots: ShotsLike = None,
        placement: Placement | None = None,
        **options: object,
    ) -> None:
        inherited = backend.options if isinstance(backend, ProcessorName) else {}
        if is_plugin_device(backend):
            inherited, wires = plugin_options(backend), backend.wires  # type: ignore[union-attr]
            seed = seed if (own := plugin_seed(backend)) is None else own
        super().__init__(wires, seed=seed, shots=shots)
        self.own_options = check_options(inherited) | check_options(options)
        self._processor = Processor(backend, len(self.wires or [0]))
        self._placement = {} if placement is None else placement
        self._entries_had: set[Path] = set()
        self.traits = traits_of(self.backend)
        self.spent = Cost()
        users_layout(self.wires or (), self.wires, self._options().layout, self.backend)

    @property
    def backend(self) -> BackendV2:
        """The Qiskit backend."""
        return self._processor.backend(self._options(), self._placement)

    @property
    def shifts_every_gate(self) -> bool:  # type: ignore[override]
        """A user's noise model may be coherent, and older journals hold every gate's shifts."""
        if not self.traits.costs_money and self._maker().sampler.noise_model(self.backend):
            return True
        folder = self._options().journal(self.traits.costs_money)
        return folder is not None and has_older_run(folder)

    def preprocess_transforms(
        self, execution_config: ExecutionConfig | None = None
    ) -> qml.CompilePipeline:
        return qml.CompilePipeline(keep_folds) + super().preprocess_transforms(execution_config)

    def noisy_circuit(self, circuit: Circuit, basis: Basis) -> NoisyCircuit:
        """How this device runs ``circuit`` and measures ``basis``, for any angles and drift.

        It is the transpiled circuit under the calibration of the qubits used. Nothing is sent.
        """
        maker = self._maker()
        transpiled = maker.transpile(circuit, basis)
        if not is_dry_run():
            self._placement.update(maker.placement)
        if is_real(maker.backend) and maker.sampler.twirls_measurements:
            return transpiled.noisy.with_twirled_readout()
        return transpiled.noisy

    def close(self) -> None:
        """Close the Session or Batch that this device opened, if any."""
        if "session" in self.own_options:
            self.own_options["session"].close()

    def run(self, requests: Sequence[Request]) -> Iterator[Sequence[Outcomes] | Expectations]:
        requests, maker = [self._with_shots(request) for request in requests], self._maker()
        if (propagated := self._propagate(requests, maker)) is not None:
            yield from propagated
            return
        # A fake has no Estimator, but is priced as the processor that it stands for.
        is_priced = is_real(maker.backend) or is_dry_run()
        use_estimator = is_priced and maker.options.resilience_level is not None
        tasks = [_pubs.tasks_of(request, use_estimator) for request in requests]
        if is_dry_run():
            for cost in _costs(requests, tasks, maker):
                record_dry_run(cost)
            yield from ([_pubs.pretend(r, basis) for basis in r.bases] for r in requests)
        else:
            rows = _pubs.rows_by_task(requests, tasks)
            yield from _pubs.outcomes(requests, tasks, self._measure(rows, maker))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _options(self) -> Options:
        # `qiskit_session` lends a Session to the user's device for the length of its block.
        given = self._processor.given
        session = getattr(given, "session", None) if is_plugin_device(given) else None
        lent = {"session": Grouping(session=session)} if session else {}
        return options_in_force(self.own_options | lent)

    def _maker(self, recorded: Placement | None = None) -> PubMaker:
        """It works on a draft of the placement, which holds only once a job has been sent."""
        options, draft = self._options(), (recorded or {}) | self._placement
        backend = self._processor.backend(options, draft)
        if self._processor.name == "least_busy":
            draft["least_busy"] = backend.name
        return PubMaker(backend, options, self.wires, draft)

    def _with_shots(self, request: Request) -> Request:
        if request.shots:
            return request
        if not is_plugin_device(given := self._processor.given):
            raise ValueError(
                "qdiff.ibm needs shots, since a processor gives samples and no exact values. Give "
                "the model shots=1024, or the QNode qml.set_shots(1024)."
            )
        if not given.shots:
            warnings.warn(f"No shots were given, so {_PLUGINS_SHOTS} are taken.", stacklevel=2)
        return replace(request, shots=given.shots.total_shots or _PLUGINS_SHOTS)

    def _measure(self, rows: dict[Task, np.ndarray], maker: PubMaker) -> dict[Task, np.ndarray]:
        pubs = [maker.pub(*item) for item in rows.items()]
        sampled = [pub for pub in pubs if not pub.words]
        n_bytes = sum(len(p.angles) * p.shots * (p.circuit.native.num_clbits + 2) for p in sampled)
        require_memory(n_bytes, "Holding this call's samples", "Use fewer rows or shots at a time.")
        jobs = pack(pubs)
        with self._entries(jobs, maker) as entries:
            if is_real(maker.backend):
                results = self._send(jobs, entries, rows, maker)
            else:
                results = self._simulate(jobs, entries, maker.backend)
        pieces: list[list[np.ndarray]] = [[] for _ in pubs]
        for job, arrays in zip(jobs, results, strict=True):
            for source, piece in zip(job.sources, arrays, strict=True):
                pieces[source].append(piece)
        return dict(zip(rows, map(_pubs.joined, rows, pubs, pieces), strict=True))

    @contextmanager
    def _entries(self, jobs: list[Job], maker: PubMaker) -> Iterator[list[Entry]]:
        """Each job's entry in the journal, if there is one."""
        if (folder := maker.options.journal(is_real(maker.backend))) is None:
            yield []
            return
        settings = maker.options.identity(self._processor.name)
        digests = [job.name_in(folder, settings) for job in jobs]
        with run_in(folder).entries(digests, self._entries_had) as entries:
            yield entries

    def _send(
        self, jobs: list[Job], entries: list[Entry], rows: dict[Task, np.ndarray], maker: PubMaker
    ) -> list[Results]:
        recorded: Placement = {}
        for entry in entries:
            record = entry.read()
            if self._processor.name == "least_busy" and record.get("tag"):
                recorded["least_busy"] = record["backend"]
            recorded |= record.get("placement", {})
            # A checkpoint may skip all jobs but this one, which the budget may yet refuse.
            entry.update(placement=record.get("placement", {}) | self._placement)
        # A resumed run goes on where it was, whatever today's queues and calibration.
        if any(maker.placement.get(key) != value for key, value in recorded.items()):
            maker = self._maker(recorded)
            pubs = [maker.pub(*item) for item in rows.items()]
            jobs = [job.moved(pubs) for job in jobs]

        def pin(entry: Entry) -> None:
            self._placement.update(maker.placement)
            entry.update(placement=self._placement)

        budget = budget_in_force(self.own_options, is_real=True)
        dispatcher = Dispatcher(maker.backend, maker.options, budget, self.spent, pin)
        results = dispatcher.run(jobs, entries)
        self._placement.update(maker.placement)
        return results

    def _propagate(self, requests: Sequence[Request], maker: PubMaker) -> list[Expectations] | None:
        """A wide fake's results, charged as the jobs they stand for. None if it must sample."""
        is_local = maker.sampler.takes_calibration(maker.backend) and not is_dry_run()
        if not (is_local and all(map(can_propagate, requests))):
            return None
        results = []
        for request in requests:
            circuits = [maker.transpile(request.circuit, basis) for basis in request.bases]
            if (result := propagate(request, circuits, self._rng)) is None:
                return None
            results.append(result)
        tasks = [_pubs.tasks_of(request, use_estimator=False) for request in requests]
        costs = _costs(requests, tasks, maker)
        budget_in_force(self.own_options, is_real=False).spend(costs)
        for cost in costs:
            self.spent.add(cost)
        return results

    def _simulate(self, jobs: list[Job], entries: list[Entry], backend: BackendV2) -> list[Results]:
        # Jobs in the journal draw their seeds too, so a resumed run ends as an unbroken one.
        seeds = [draw_seed(self._rng) for _ in jobs]
        results = {k: kept for k, entry in enumerate(entries) if (kept := entry.load())}
        unsent = [k for k in range(len(jobs)) if k not in results]
        if unsent:
            budget_in_force(self.own_options, is_real=False).spend([jobs[k].cost for k in unsent])
        for k in unsent:
            pubs = jobs[k].pubs
            job = pubs[0].primitive.simulate(backend, [pub.for_qiskit() for pub in pubs], seeds[k])
            results[k] = results_of(job.result())
            self.spent.add(jobs[k].cost)
            if entries:
                entries[k].save(results[k])
        return [results[k] for k in range(len(jobs))]


def _costs(requests: Sequence[Request], tasks: Sequence[list[Task]], maker: PubMaker) -> list[Cost]:
    """Of the jobs that the requests would be, without making their rows of angles."""
    pubs = [maker.pub(*item) for item in _pubs.blank_rows(requests, tasks).items()]
    return [job.cost for job in pack(pubs)]
