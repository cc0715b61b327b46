"""One trace of a QNode: its circuits, and the formula that gives their angles."""

import copy
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import pennylane as qml
from pennylane.devices import ExecutionConfig
from pennylane.operation import Operator
from pennylane.tape import QuantumScript
from pennylane.typing import Result

from qdiff._arrays import Array, Floats, Integers, is_tensor, is_traced
from qdiff.circuits.autodiff import Framework
from qdiff.circuits.operators import PLAIN_GATES
from qdiff.circuits.readout import Readings
from qdiff.circuits.tracer import (
    Formula,
    Graph,
    TracedArray,
    TracedValueError,
    Tracing,
    UntraceableError,
    holds_traced,
    keeping_stand_ins_whole,
    numbers_of,
)
from qdiff.circuits.tracing import TracedCircuit, framework_of, trace
from qdiff.devices._execution import Gradients, execute
from qdiff.devices._pennylane import returned_like
from qdiff.devices.base import RowDevice, own_gradients
from qdiff.devices.jit._arguments import with_arrays
from qdiff.devices.jit._lean import FailedGuardError, LeanFunction, lean_function


class Trace:
    """A QNode's circuits for all values of the arrays in its arguments.

    Parameters
    ----------
    qnode : QNode
    args, kwargs
        A call's arguments, of whose real arrays only the shapes count.
    trainable : sequence of bool
        For each of those arrays, whether a gradient in it will be asked for.
    examples : sequence of arrays, optional
        Their values. Without them, a circuit whose gates check a value cannot be traced.

    Raises
    ------
    UntraceableError
        If the QNode has to be called in the usual way, where any fault of its own will recur.
    """

    def __init__(
        self,
        qnode: qml.QNode,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        trainable: Sequence[bool],
        examples: Sequence[Floats] | None = None,
    ) -> None:
        self.device: RowDevice = qnode.device
        if type(self.device).execute is not RowDevice.execute:
            raise UntraceableError(f"{self.device.name} executes tapes, not rows of angles")
        arrays: list[Array] = []
        with_arrays((args, kwargs), arrays.append)
        graph, flags = Graph(examples, framework_of(arrays)), iter(trainable)

        def stand_in(array: Array) -> TracedArray:
            return TracedArray.of(graph, graph.input(getattr(array, "shape", ()), next(flags)))

        args, kwargs = with_arrays((args, kwargs), stand_in)
        # A trainable tensor that is no argument must show itself, or it would be frozen.
        recording = sys.modules["torch"].enable_grad() if "torch" in sys.modules else nullcontext()
        try:
            # PennyLane's recording is global. An open queue holds its lock, so threads take turns.
            with qml.queuing.AnnotatedQueue(), recording, keeping_stand_ins_whole():
                tapes = self._record(copy.copy(qnode), args, kwargs, any(trainable))
                self._bind(tapes, graph)
        except (TracedValueError, UntraceableError):
            raise
        except Exception as error:
            raise UntraceableError(graph.failure or f"tracing it raised {error!r}") from error
        finally:
            graph.is_open = False
        if graph.failure:
            raise UntraceableError(graph.failure)

    def run(self, arrays: Sequence[Array], framework: Framework) -> Result:
        """The QNode's results, by the framework's own operations around the device's."""
        outputs = iter(self.formula.replay(arrays, framework))
        traces = []
        for traced, has_state in zip(self.circuits, self._traces_state, strict=True):
            angles, initial = next(outputs), next(outputs) if has_state else traced.initial
            initial = None if initial is None else framework.asarray(initial, "complex128")
            readout = traced.readout
            if self._has_coefficients:
                readout = readout.with_recipe(partial(self._read_out, arrays))
            traces.append(traced._replace(angles=angles, initial=initial, readout=readout))
        if self.guards and [bool(value) for value in next(outputs)] != self.guards:
            raise FailedGuardError
        return self.finish(execute(self.device, traces, self._shots, framework, self.gradients))

    def finish(self, results: Sequence[Result]) -> Result:
        """From the result of each circuit to what the QNode returns."""
        return self._shape(self._after_user(self._after_device(results))[0])

    def returns(self, result: Result) -> bool:
        """Whether the QNode returns its one circuit's `result` as it is."""
        return self.finish((result,)) is result

    @cached_property
    def lean(self) -> LeanFunction | None:
        """The same in NumPy with its own pullback, if it is one circuit with a linear readout."""
        if len(self.circuits) != 1 or self._shots[0].has_partitioned_shots or not self._is_linear:
            return None
        (traced,), shots, method = self.circuits, self._shots[0].total_shots, self.gradients.method
        return lean_function(self.device, traced, shots, method, self.formula, self.guards)

    def _record(
        self, qnode: qml.QNode, args: Sequence[Any], kwargs: dict[str, Any], is_trainable: bool
    ) -> Sequence[QuantumScript]:
        """The QNode's tapes, after its transforms and the device's."""
        pipeline = qnode.compile_pipeline
        if pipeline.is_informative or pipeline.has_classical_cotransform():
            raise UntraceableError("one of its transforms needs the arguments")
        tape = qnode.construct(args, kwargs)
        self._shape = returned_like(qnode, tape)
        varying = [
            m.obs for m in tape.measurements if m.obs is not None and holds_traced(m.obs.data)
        ]
        if varying and (pipeline or any(obs.pauli_rep is None for obs in varying)):
            raise UntraceableError("an argument enters an observable that is no plain Pauli sum")
        self._has_coefficients = bool(varying)
        parameters = tape.get_parameters(trainable_only=False)
        if any(is_traced(value) and not holds_traced(value) for value in parameters):
            raise UntraceableError("it reads a trainable array that is not one of its arguments")
        self.constant_tensors = [value for value in parameters if is_tensor(value)]
        tapes, self._after_user = pipeline((tape,))

        config = ExecutionConfig(
            gradient_method=qnode.diff_method,
            gradient_keyword_arguments=qnode.gradient_kwargs,
            derivative_order=qnode.execute_kwargs["max_diff"],
        )
        config = self.device.setup_execution_config(config, tapes[0])
        if is_trainable and qnode.diff_method is not None and not config.use_device_gradient:
            raise UntraceableError("its gradient is a transform of PennyLane's")
        self.gradients = own_gradients(config) if config.use_device_gradient else Gradients()
        tapes, self._after_device = self.device.preprocess_transforms(config)(tapes)
        self._shots = [tape.shots for tape in tapes]
        linear = (qml.measurements.ExpectationMP, qml.measurements.ProbabilityMP)
        is_linear = all(type(m) in linear for tape in tapes for m in tape.measurements)
        self._is_linear = is_linear and not varying
        return tapes

    def _bind(self, tapes: Sequence[QuantumScript], graph: Graph) -> None:
        """The formula's outputs are each circuit's angles and any traced state, then the guards."""
        self.circuits: list[TracedCircuit] = []
        self._traces_state, outputs = [], list[Integers]()
        for tape in tapes:
            traced = trace(tape, self.device, Tracing(), self.gradients.method)
            if any(_holds_argument(op) for op, _ in traced.circuit.gates):
                raise UntraceableError("a gate holds an argument as something other than an angle")
            outputs.append(angles := numbers_of(traced.angles, graph))
            trainable = tuple(np.max(graph.trainable[angles], 0, initial=False).tolist())
            traced = traced._replace(angles=np.broadcast_to(0.0, angles.shape), trainable=trainable)
            self._traces_state.append(holds_traced(traced.initial))
            if self._traces_state[-1]:
                outputs.append(states := numbers_of(traced.initial, graph))
                traced = traced._replace(initial=np.broadcast_to(0j, states.shape))
            self.circuits.append(traced)
        self.guards = list(graph.guards.values())
        self.formula = Formula(graph, [*outputs, np.array(list(graph.guards), int)])
        if self._has_coefficients:
            self._readout_formula = self._trace_readout(graph)

    def _trace_readout(self, graph: Graph) -> Formula:
        """The results, from the arguments and the measured numbers."""
        traced, *others = self.circuits
        quantities = traced.readout.quantities
        if others or traced.readout.needs_state or quantities.draws:
            raise UntraceableError("an argument enters an observable, beside states or samples")
        shape = (len(traced.angles), quantities.size)[not traced.is_batched :]
        readings = Readings(Tracing(), quantities, None)
        readings.numbers = cast(Array, TracedArray.of(graph, graph.input(shape, True)))
        results = traced.readout.results(readings)
        results = results if isinstance(results, tuple) else (results,)
        return Formula(graph, [numbers_of(result, graph) for result in results])

    def _read_out(self, arrays: Sequence[Array], readings: Readings) -> Result:
        results = self._readout_formula.replay([*arrays, readings.numbers], readings.framework)
        return tuple(result[()] for result in results) if results[1:] else results[0][()]


def _holds_argument(gate: Operator) -> bool:
    """Whether a stand-in is left in a gate whose angle has been taken out."""
    return type(gate) not in PLAIN_GATES and holds_traced(qml.pytrees.flatten(gate)[0])
