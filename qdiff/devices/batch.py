"""`qdiff.batch`: an exact simulator that runs a whole batch of angles at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np
import pennylane as qml
from pennylane.measurements import ShotsLike
from pennylane.operation import Operator
from pennylane.tape import QuantumScript
from pennylane.wires import WiresLike

from qdiff._arrays import (
    Array,
    DType,
    TorchDevice,
    is_tensor,
    is_traced,
    like,
    namespace,
    on_device,
    to_numpy,
)
from qdiff._cuda import check_torch_device
from qdiff._limits import check_choice
from qdiff._seeding import Seed
from qdiff._traits import require_wires, traits_of
from qdiff.circuits.circuit import Circuit, Instruction
from qdiff.circuits.cones import Split
from qdiff.circuits.function import Tangent
from qdiff.circuits.lowering import is_native, is_whole_reflection, program_of, whole_program
from qdiff.circuits.operators import PLAIN_GATES, TakesGate, innermost, is_users
from qdiff.circuits.outcomes import Distribution, Expectations
from qdiff.circuits.quantities import Basis, Quantities, renumbered_words
from qdiff.circuits.request import Answer, Request
from qdiff.circuits.templates import is_template
from qdiff.circuits.tracing import wire_labels
from qdiff.devices._execution import Evaluation, RowFunction, check_inputs
from qdiff.devices.base import RowDevice
from qdiff.engine.state import Amplitudes, Marginal, Paulis, Probe, Program, Simulation, SquaredSum
from qdiff.engine.state.small import SmallSimulation
from qdiff.engine.state.tangents import TangentSimulation

_REAL = {"complex128": "float64", "complex64": "float32"}
_WIDEST_TANGENT = 20  # wider circuits may need their light cones, which shifted rows are given

_Backward = Callable[[Array], tuple[Array, Array | None]]
"""From a cotangent to the gradients in the angles, and in any initial states."""


class BatchDevice(RowDevice):
    """The device ``qdiff.batch``: a state-vector simulator that runs a batch of angles at once.

    For each row θ of the batch it gives ⟨0|U(θ)† O U(θ)|0⟩. Gradients come from
    ``"parameter-shift"`` or, without shots, ``"adjoint"``. Batched angles may be trainable.

    Parameters
    ----------
    wires : int or sequence, optional
        The wires' number or labels. By default, those that each circuit uses.
    seed : int or numpy.random.Generator, optional
        Seeds the shots.
    torch_device : str, default="cpu"
        ``"cuda"`` simulates on a GPU. A circuit that is given CUDA tensors always runs there.
    dtype : {"complex128", "complex64"}, default="complex128"
        The precision of states.
    shots : int, optional
        A default for QNodes, which PennyLane deprecates: give shots to the QNode.

    Examples
    --------
    >>> import numpy as np
    >>> @qml.qnode(qml.device("qdiff.batch"))
    ... def circuit(x):
    ...     qml.RY(x, wires=0)
    ...     return qml.expval(qml.Z(0))
    >>> circuit(np.array([0.0, np.pi / 3]))
    array([1. , 0.5])
    """

    name = "qdiff.batch"
    traits = traits_of(name)
    takes_gate = staticmethod(is_native)

    def __init__(
        self,
        wires: WiresLike | None = None,
        *,
        seed: Seed = None,
        torch_device: TorchDevice = "cpu",
        dtype: "str | DType" = "complex128",
        shots: ShotsLike = None,
    ) -> None:
        super().__init__(wires, seed=seed, shots=shots)
        self.dtype = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
        check_choice("dtype", self.dtype, tuple(_REAL))
        self.torch_device = check_torch_device(torch_device)

    def takes_initial_state(self, tape: QuantumScript, method: str | None) -> bool:
        if not tape.operations or not isinstance(tape.operations[0], qml.StatePrep):
            return False
        prep = tape.operations[0]
        return prep.batch_size != 0 and (method == "adjoint" or not is_traced(prep.data[0]))

    def acceptor(self, tape: QuantumScript, method: str | None) -> TakesGate:
        can_bind = super().acceptor(tape, method)

        def accepts(op: Operator) -> bool:
            if type(op) in PLAIN_GATES:
                return True
            if type(op) in (qml.AmplitudeAmplification, qml.Reflection):
                # The engine's Grover rounds have no gradient, and one prepared state for all rows.
                wires = set(wire_labels(tape, self.wires))
                is_constant = not any(map(is_traced, tape.get_parameters(trainable_only=False)))
                return is_constant and tape.batch_size is None and is_whole_reflection(op, wires)
            # A user's gate would keep its circuit from being cached, and its parts do not.
            is_own_gate = is_users(type(innermost(op))) and not is_template(op)
            return not is_own_gate and can_bind(op)

        return accepts

    def run(self, requests: Sequence[Request]) -> Iterator[list[Distribution] | Expectations]:
        for request in requests:
            if request.shots:
                table = self._values(request, Quantities(tables=request.bases))
                yield request.distributions(to_numpy(table))
            else:
                yield Expectations(self._values(request, request.quantities))

    def numbers_per_row(self, request: Request) -> int:
        if request.shots:
            return super().numbers_per_row(request)
        # The engine bounds its own memory, so only a gradient's many values need splitting.
        return request.size + request.rows.shape[1] // 8 if request.shifts else 0

    def evaluate(
        self, requests: Sequence[Request], trainable: Sequence[tuple[bool, ...]], method: str | None
    ) -> Evaluation:
        if method != "adjoint":
            return super().evaluate(requests, trainable, method)
        if any(request.shots for request in requests):
            # PennyLane chose the method by a batch's first tape, which had no shots.
            if any(request.initial is not None for request in requests):
                raise ValueError(
                    "Adjoint cannot differentiate a StatePrep in a batch where some tapes have "
                    "shots. Execute those apart, or use diff_method='parameter-shift'."
                )
            return super().evaluate(requests, trainable, method)
        self.track(requests)
        runs = [self._adjoint(*pair) for pair in zip(requests, map(any, trainable), strict=True)]

        def pullback(cotangents: Sequence[Array]) -> list[Array]:
            if self.tracker.active:
                self.tracker.update(vjp_batches=1, vjps=len(requests))
                self.tracker.record()
            pairs = [backward(c) for (_, backward), c in zip(runs, cotangents, strict=True)]
            in_states = [gradient for _, gradient in pairs if gradient is not None]
            return [gradient for gradient, _ in pairs] + in_states

        return Evaluation([[answer] for answer, _ in runs], pullback)

    def row_function(
        self, request: Request, trainable: tuple[bool, ...], method: str | None
    ) -> RowFunction:
        general = super().row_function(request, trainable, method)
        is_plain = (method, self.dtype, str(self.torch_device)) == ("adjoint", "complex128", "cpu")
        is_narrow = request.circuit.n_wires <= SmallSimulation.MOST_WIRES
        if not (is_plain and is_narrow) or request.shots:
            return general
        has_initial = request.initial is not None
        program, probes = _plan(request.circuit, request.quantities, has_initial)
        if not (small := SmallSimulation.of(program, probes, from_zero=not has_initial)):
            return general

        def run(rows: Array, initial: np.ndarray | None) -> tuple[Array, Callable]:
            if type(rows) is not np.ndarray or len(rows) > small.most_rows or self.tracker.active:
                return general(rows, initial)
            check_inputs(rows, initial)
            return small.run(rows, initial)

        return run

    def tangent(self, request: Request, method: str | None) -> Tangent | None:
        is_narrow = request.circuit.n_wires <= _WIDEST_TANGENT
        if method != "adjoint" or request.shots or str(self.torch_device) != "cpu" or not is_narrow:
            return None
        program, probes = _plan(request.circuit, request.quantities, request.initial is not None)

        def run(inputs: list, direction: list, cotangent: np.ndarray | None) -> list[np.ndarray]:
            self.track([replace(request, rows=inputs[0])])
            angles, rates = inputs[0].astype(_REAL[self.dtype], copy=False), direction[0]
            simulation = TangentSimulation(program, angles, rates, *inputs[1:], *direction[1:])
            if cotangent is None:
                return [simulation.slopes(probes)]
            return [part for part in simulation.curvatures(probes, cotangent) if part is not None]

        return run

    def _adjoint(self, request: Request, is_trainable: bool) -> tuple[Answer, _Backward]:
        split = Split(request, self.traits.state_base)
        runs = [self._simulation(part, part.quantities) for part in split.requests]
        keep = is_trainable and len(runs) == 1  # the states of many cones would add up
        values = [simulation.measure(probes, keep=keep) for simulation, probes in runs]

        def backward(cotangent: Array) -> tuple[Array, Array | None]:
            in_angles = []
            for (simulation, probes), part in zip(runs, split.cotangents(cotangent), strict=True):
                gradient, in_state = simulation.adjoint(probes, like(part, simulation.angles))
                in_angles.append(gradient)
            if in_state is not None:  # then there is one run
                in_state = like(in_state, request.rows)
            return split.gradient(in_angles), in_state

        answer = split.join([Answer(like(part, request.rows)) for part in values])
        if request.size != 1 or request.initial is not None:
            return answer, backward
        # With one number a row, one sweep gives the whole Jacobian, for any later cotangent too.
        ones = namespace(request.rows).ones_like(answer.numbers)
        jacobian = cache(lambda: backward(ones)[0])
        return answer, lambda cotangent: (jacobian() * cotangent, None)

    def _values(self, request: Request, quantities: Quantities) -> Array:
        simulation, probes = self._simulation(request, quantities)
        if not request.shifts:
            return simulation.measure(probes)
        return simulation.measure_shifted(probes, request.shifts).reshape(request.n_rows, -1)

    def _simulation(
        self, request: Request, quantities: Quantities
    ) -> tuple[Simulation, list[Probe]]:
        program, probes = _plan(request.circuit, quantities, request.initial is not None)
        angles = request.rows
        if not is_tensor(angles):  # only tensors on a GPU come this far, and those stay there
            angles = on_device(angles, self.torch_device)
        angles = like(angles, angles, getattr(namespace(angles), _REAL[self.dtype]))
        initial = None if request.initial is None else like(request.initial, angles)
        return Simulation(program, angles, initial), probes


@lru_cache(maxsize=256)
def _plan(
    circuit: Circuit, quantities: Quantities, has_initial: bool
) -> tuple[Program, list[Probe]]:
    """The program and its probes. Gates and wires outside the measurements' light cone go."""
    gates = circuit.light_cone(quantities.wires)
    used = quantities.wires.union(*(gate.op.wires for gate in gates))
    kept = range(circuit.n_wires) if has_initial or quantities.state else sorted(used)
    n_wires, wires = len(kept), {wire: number for number, wire in enumerate(kept)}
    require_wires(BatchDevice.name, n_wires)
    if quantities.state:
        return whole_program(circuit), [Amplitudes(n_wires)]

    def marginal(basis: Basis) -> Marginal:
        rotations = [Instruction(op, None) for op in basis.rotations]
        rotation = program_of(rotations, wires) if rotations else None
        return Marginal(n_wires, [wires[wire] for wire in basis.wires], rotation)

    probes: list[Probe] = []
    if quantities.words:
        probes.append(Paulis(n_wires, renumbered_words(quantities.words, wires)))
    for words, coefficients in quantities.squares:
        probes.append(SquaredSum(n_wires, renumbered_words(words, wires), coefficients))
    return program_of(gates, wires), probes + [marginal(table) for table in quantities.tables]
