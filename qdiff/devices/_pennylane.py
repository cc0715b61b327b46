"""Where the devices rely on how PennyLane works inside. Tests watch each reliance."""

from collections.abc import Callable
from dataclasses import replace

import pennylane as qml
from pennylane.devices import ExecutionConfig
from pennylane.math import Interface
from pennylane.measurements import MeasurementProcess
from pennylane.tape import QuantumScript
from pennylane.typing import Result
from pennylane.workflow.qnode import _to_qfunc_output_type

from qdiff.circuits.tracing import JAX

#: The frameworks that `qdiff.circuits.autodiff` bridges to. Others take PennyLane's bridge.
BRIDGED = (Interface.AUTO, Interface.NUMPY, Interface.TORCH, Interface.AUTOGRAD, *JAX)


def with_own_gradient(config: ExecutionConfig, method: str, is_bridged: bool) -> ExecutionConfig:
    """Told that the interface is NumPy, PennyLane hands over the caller's own arrays."""
    callers = config.interface if is_bridged else Interface.NUMPY
    return replace(
        config,
        gradient_method=method,
        use_device_gradient=True,
        use_device_jacobian_product=True,
        grad_on_execution=False,
        interface=Interface.NUMPY if is_bridged else config.interface,
        device_options={**config.device_options, "interface": callers},
    )


def callers_interface(config: ExecutionConfig | None) -> Interface | None:
    """The interface that `with_own_gradient` put aside, if it has been applied."""
    return config.device_options.get("interface") if config else None


def check_pennylane_shift(config: ExecutionConfig, tape: QuantumScript | None) -> None:
    """Refuse a tape that PennyLane's parameter shift would differentiate wrongly, in silence."""
    if (
        config.gradient_method is not qml.gradients.param_shift
        or not tape
        or not tape.trainable_params
    ):
        return
    cause = (
        "With gradient_kwargs, or a trainable matrix under max_diff=2 or JAX, parameter shift is "
        "PennyLane's, which is wrong"
    )
    for measurement in tape.measurements:
        is_variance = isinstance(measurement, qml.measurements.VarianceMP)
        if is_variance and isinstance(measurement.obs, qml.ops.Sum | qml.ops.SProd):
            raise ValueError(f"{cause} for this variance. Measure expval(H @ H) and expval(H).")
    for op in tape.operations if config.derivative_order > 1 else ():
        if isinstance(op, qml.SpecialUnitary) and qml.math.requires_grad(op.data[0]):
            raise ValueError(f"{cause} for a SpecialUnitary's second derivatives. Use rotations.")


def uncached(tape: QuantumScript) -> QuantumScript:
    """A copy that PennyLane's ``cache=`` takes for no other tape, since its `hash` is unique."""
    copy = object.__new__(type(tape))
    copy.__dict__ = vars(tape) | {"hash": object()}
    return copy


def returned_like(qnode: qml.QNode, tape: QuantumScript) -> Callable[[Result], Result]:
    """Nests the results of the `tape` that `qnode` last made, as its function nested them."""
    output, is_vector = qnode._qfunc_output, tape.shots.has_partitioned_shots
    if not qnode.compile_pipeline and not is_vector:  # the common cases, which need no search
        if isinstance(output, MeasurementProcess):
            return lambda result: result
        is_list = type(output) in (tuple, list) and len(output) > 1
        if is_list and all(isinstance(item, MeasurementProcess) for item in output):
            return type(output)
    return lambda results: _to_qfunc_output_type(results, output, is_vector)
