"""What qdiff's devices share: everything but running rows of angles."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import starmap

import autograd
import numpy as np
import pennylane as qml
from pennylane.devices import Device, ExecutionConfig
from pennylane.exceptions import DeviceError
from pennylane.math import Interface
from pennylane.measurements import ShotsLike
from pennylane.operation import Operator
from pennylane.tape import QuantumScript, QuantumScriptOrBatch
from pennylane.typing import Result
from pennylane.wires import WiresLike

from qdiff._arrays import Array, like, to_numpy
from qdiff._seeding import Seed, make_rng
from qdiff._traits import DeviceTraits
from qdiff.circuits.cones import Split, light_cones
from qdiff.circuits.decomposition import can_bind, reads_values
from qdiff.circuits.function import Tangent
from qdiff.circuits.operators import TakesGate, is_trainable
from qdiff.circuits.outcomes import Distribution, Expectations, Outcomes
from qdiff.circuits.request import Answer, Part, Request
from qdiff.circuits.shift import ShiftGradient
from qdiff.circuits.tracing import JAX, framework_of, trace
from qdiff.devices._execution import (
    Evaluation,
    Gradients,
    RowFunction,
    check_request,
    execute,
    joined,
)
from qdiff.devices._pennylane import (
    BRIDGED,
    callers_interface,
    check_pennylane_shift,
    with_own_gradient,
)
from qdiff.devices._preprocess import prepare

_prepare = qml.transform(prepare)


class RowDevice(Device):
    """A PennyLane device that runs one circuit structure at many rows of angles.

    A subclass implements two methods. `takes_gate` says which gates are native, and `run` runs
    requests: each is a circuit, its rows of angles and the bases to measure. The subclass inherits
    decomposition, arbitrary wire labels, broadcasting, shot vectors, tracking, and parameter shift
    on batched angles under torch, autograd and JAX. `qdiff.devices.conformance` tests it.

    Attributes
    ----------
    traits : DeviceTraits
        What the device can do. By default it counts as noisy hardware that may be billed.
    request_size : int or None
        Requests are split so that their angles and probabilities hold about this many numbers.
        None leaves them whole, for a device that returns bits and splits its own jobs.
    shifts_every_gate : bool
        Whether parameter shift also moves gates that commute with what is measured, such as a last
        RZ. Only noise that turns one Pauli operator into another gives those a gradient.

    Examples
    --------
    >>> from qdiff.devices.outcomes import Distribution
    >>> class Coin(RowDevice):  # reads every wire as a fair coin, whatever the gates
    ...     takes_gate = staticmethod(lambda op: op.name == "Hadamard")
    ...
    ...     def run(self, requests):
    ...         for request in requests:
    ...             sizes = [2 ** len(basis.wires) for basis in request.bases]
    ...             yield [Distribution(np.full((request.n_rows, n), 1 / n)) for n in sizes]
    >>> qml.QNode(lambda: qml.probs(wires=0), Coin())()
    array([0.5, 0.5])
    """

    traits = DeviceTraits()
    request_size: int | None = 1 << 21
    shifts_every_gate = False

    def __init__(
        self, wires: WiresLike | None = None, *, seed: Seed = None, shots: ShotsLike = None
    ) -> None:
        super().__init__(wires=wires, shots=shots)
        self._rng = make_rng(seed)

    @staticmethod
    @abstractmethod
    def takes_gate(op: Operator) -> bool:
        """Whether `op` is a native gate. Any other is decomposed.

        A gate with one scalar parameter takes it from a column of the angles, and must have
        `parameter_frequencies`. Other gates arrive with constant, unbatched parameters. The method
        is static because decompositions are cached under it.
        """

    @abstractmethod
    def run(self, requests: Sequence[Request]) -> Iterable[Sequence[Outcomes] | Expectations]:
        """Run each request, and yield its outcomes in each of its bases, or its `Expectations`.

        An outcome is either the `Bits` that were measured or an exact `Distribution`. If the
        request has shots, the base class samples them from an exact result. One call receives a
        whole batch of tapes, or a whole gradient. A request has at least one row and one basis.
        """

    def acceptor(self, tape: QuantumScript, method: str | None) -> TakesGate:
        """A predicate that is true of those operators of `tape` that need no decomposition."""
        return partial(can_bind, takes_gate=self.takes_gate)

    def takes_initial_state(self, tape: QuantumScript, method: str | None) -> bool:
        """Whether the tape's first operator is a `StatePrep` to pass on as `Request.initial`."""
        return False

    def gradient_methods(self, has_shots: bool) -> tuple[str, ...]:
        """The device's own differentiation methods, the best first."""
        return ("parameter-shift",) if has_shots else self.traits.gradient_methods

    def supports_derivatives(
        self, execution_config: ExecutionConfig | None = None, circuit: QuantumScript | None = None
    ) -> bool:
        return execution_config is None or self._method(execution_config, circuit) is not None

    supports_vjp = supports_derivatives

    def setup_execution_config(
        self, config: ExecutionConfig | None = None, circuit: QuantumScript | None = None
    ) -> ExecutionConfig:
        config = config or ExecutionConfig()
        if callers_interface(config) is not None:
            return config
        if (method := self._method(config, circuit)) is not None:
            return with_own_gradient(config, method, self._is_bridged(config, circuit, method))
        check_pennylane_shift(config, circuit)
        return replace(config, convert_to_numpy=config.interface != Interface.TORCH)

    def preprocess_transforms(
        self, execution_config: ExecutionConfig | None = None
    ) -> qml.CompilePipeline:
        pipeline = qml.CompilePipeline()
        pipeline.add_transform(_prepare, device=self, method=own_gradients(execution_config).method)
        return pipeline

    def execute(
        self, circuits: QuantumScriptOrBatch, execution_config: ExecutionConfig | None = None
    ) -> Result:
        if isinstance(circuits, QuantumScript):
            return self.execute((circuits,), execution_config)[0]
        values = (value for tape in circuits for value in tape.get_parameters(trainable_only=False))
        framework = framework_of(values, callers_interface(execution_config))
        gradients = own_gradients(execution_config)
        traces = [trace(tape, self, framework, gradients.method) for tape in circuits]
        return execute(self, traces, [tape.shots for tape in circuits], framework, gradients)

    def compute_vjp(
        self,
        circuits: QuantumScriptOrBatch,
        cotangents: Result,
        execution_config: ExecutionConfig | None = None,
    ) -> Result:
        """Gradients for frameworks or tapes that go through PennyLane's bridge."""
        if isinstance(circuits, QuantumScript):
            return self.compute_vjp((circuits,), (cotangents,), execution_config)[0]
        config = execution_config or ExecutionConfig(gradient_method="best")
        config = self.setup_execution_config(config, circuits[0])
        weights, _ = qml.pytrees.flatten(cotangents)

        def weighted_sum(parameters: Sequence[Sequence[Array]]) -> Array | int:
            tapes = [
                tape.bind_new_parameters(list(values), tape.trainable_params)
                for tape, values in zip(circuits, parameters, strict=True)
            ]
            results, _ = qml.pytrees.flatten(self.execute(tapes, config))
            pairs = zip(results, weights, strict=True)
            return sum(autograd.numpy.real(autograd.numpy.sum(r * np.asarray(w))) for r, w in pairs)

        parameters = [[np.asarray(value) * 1.0 for value in t.get_parameters()] for t in circuits]
        return tuple(map(tuple, autograd.grad(weighted_sum)(parameters)))

    def evaluate(
        self, requests: Sequence[Request], trainable: Sequence[tuple[bool, ...]], method: str | None
    ) -> Evaluation:
        """Each request's answers, part by part, and the pullback of their numbers to its rows."""
        answers: list[list[Answer]] = [[] for _ in requests]
        for index, _, answer in self._measure_parts(requests):
            answers[index].append(answer)
        pullback = ShiftGradient(self._measure_parts, requests, trainable, self.shifts_every_gate)
        return Evaluation(answers, pullback)

    def row_function(
        self, request: Request, trainable: tuple[bool, ...], method: str | None
    ) -> RowFunction:
        """`evaluate` for a request that `qdiff.jit` will run many times, at other rows."""

        def run(rows: Array, initial: Array | None) -> tuple[Array, Callable]:
            check_request(new := replace(request, rows=rows, initial=initial))
            (answers,), pullback = self.evaluate([new], [trainable], method)
            return joined(new, answers), lambda cotangent: pullback([cotangent])

        return run

    def tangent(self, request: Request, method: str | None) -> Tangent | None:
        """A way to differentiate along a direction, if the device has a quicker one than shifts."""
        return None

    def measure(self, requests: Sequence[Request]) -> Iterator[Answer]:
        """Run requests, each light cone apart where that is cheaper, and reduce them to numbers."""
        if not self.traits.gives_state and any(request.quantities.state for request in requests):
            raise DeviceError(
                f"{self.name} has no state vector to give. Measure expval, var, probs, sample or "
                "counts, or use qdiff.batch."
            )
        splits = [Split(request, self.traits.state_base) for request in requests]
        narrow = [request for split in splits for request in split.requests]
        answers = starmap(self._answer, zip(narrow, self.run(narrow), strict=True))
        for split in splits:
            yield split.join([next(answers) for _ in split.requests])
        next(answers, None)  # lets `run` end

    def track(self, requests: Sequence[Request], **counts: int) -> None:
        """Count the circuits and shots that hardware would run for `requests`."""
        if not self.tracker.active:
            return
        circuits = [request.n_rows * max(1, len(request.bases)) for request in requests]
        if any(request.shots for request in requests):
            counts["shots"] = sum(
                n * (r.shots or 0) for n, r in zip(circuits, requests, strict=True)
            )
        self.tracker.update(batches=1, executions=sum(circuits), **counts)
        self.tracker.record()

    def numbers_per_row(self, request: Request) -> int:
        """How many numbers running one row of `request` holds."""
        parts = [cone.quantities for cone in light_cones(request, self.traits.state_base)]
        tables = max(
            sum(1 << len(basis.wires) for basis in quantities.bases)
            for quantities in parts or [request.quantities]
        )
        return request.rows.shape[1] + request.size + tables

    def _answer(self, request: Request, result: Sequence[Outcomes] | Expectations) -> Answer:
        quantities, shots = request.quantities, request.shots
        if isinstance(result, Expectations):
            if quantities.draws:
                raise DeviceError(f"{self.name} gives no samples. Measure expval, var or probs.")
            values = result.values
            if shots and result.shots is None:
                values = quantities.sample(to_numpy(values), shots, self._rng)
            return Answer(like(values, request.rows))
        outcomes = [
            outcome.draw(shots, self._rng, quantities.in_order)
            if shots and isinstance(outcome, Distribution) and outcome.shots is None
            else outcome
            for outcome in result
        ]
        numbers = like(quantities.numbers(outcomes, request.n_rows), request.rows)
        return Answer(numbers, outcomes if quantities.draws else ())

    def _measure_parts(self, requests: Sequence[Request]) -> Iterator[tuple[int, Part, Answer]]:
        parts = [
            (index, part)
            for index, request in enumerate(requests)
            if request.quantities.wires or request.quantities.state
            for part in request.split(self._most_rows(request))
        ]
        if parts:
            pieces = [part.request for _, part in parts]
            self.track(pieces)
            for (index, part), answer in zip(parts, self.measure(pieces), strict=True):
                yield index, part, answer

    def _most_rows(self, request: Request) -> int:
        if self.request_size is None:
            return max(1, request.n_rows)
        return max(1, self.request_size // max(1, self.numbers_per_row(request)))

    def _method(self, config: ExecutionConfig, tape: QuantumScript | None) -> str | None:
        """The own method that `config` asks for. One with options is PennyLane's."""
        methods = self.gradient_methods(bool(tape is not None and tape.shots))
        method = config.gradient_method
        method = methods[0] if method in ("best", "device") else method
        if config.gradient_keyword_arguments or method not in methods:
            return None
        if self._is_bridged(config, tape, method):
            return method
        # Through PennyLane's bridge a device's VJP breaks `jax.jacobian`, so it is not a default.
        is_asked_for = config.gradient_method == "adjoint" and config.derivative_order == 1
        return method if is_asked_for else None

    def _is_bridged(self, config: ExecutionConfig, tape: QuantumScript | None, method: str) -> bool:
        """Whether our own bridge can take the caller's arrays through `tape`."""
        is_jax = config.interface in JAX
        if tape is None or not (is_jax or config.derivative_order > 1):
            return config.interface in BRIDGED
        if is_jax and not all(map(_has_numbers, tape.measurements)):
            return False
        gates = tape.operations[self.takes_initial_state(tape, method) :]
        return config.interface in BRIDGED and not reads_values(gates, self.takes_gate)


def own_gradients(config: ExecutionConfig | None) -> Gradients:
    if config and config.use_device_gradient:
        return Gradients(config.gradient_method, config.derivative_order)
    return Gradients(max_order=1)


def _has_numbers(measurement: qml.measurements.MeasurementProcess) -> bool:
    """Whether its result is made of numbers alone, with no draws, and in a constant basis."""
    obs = measurement.obs
    if obs is not None and obs.pauli_rep is None and is_trainable(obs):
        return False
    return isinstance(measurement, qml.measurements.StateMeasurement)
