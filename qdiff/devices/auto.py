"""What ``backend="auto"`` runs on: whichever exact simulation is estimated to cost least."""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np

from qdiff._arrays import Array, is_tensor
from qdiff._queuing import unrecorded
from qdiff.circuits.circuit import Circuit
from qdiff.circuits.cones import loses_covariance, simulation_cost
from qdiff.circuits.lowering import lower
from qdiff.circuits.request import Request
from qdiff.circuits.transfers import has_pauli_gates
from qdiff.devices._execution import Evaluation
from qdiff.devices.batch import BatchDevice
from qdiff.devices.pauli import PauliDevice, TooManyWords, fits_tables
from qdiff.engine.pauli import EXACT_LIMITS, Limits

# Costs count the updates of amplitudes, as those of light cones do.
_COST_OF_RECORDING_A_WORD = 250_000
_COST_OF_RECORDING_A_STEP = 100
_COST_OF_REPLAYING_A_STEP = 5  # for each row, in whole passes of 8
_RUNS_THAT_SHARE_A_RECORD = 8
_STEPS_RECORDED_FOR_EACH_KEPT = 4
_FEWEST_WIRES = 9  # below this, a state takes less time than weighing the choice
_GAIN_OF_A_GPU = 30
_COST_OF_WRONG_SCATTER = _COST_OF_REPLAYING_A_STEP * EXACT_LIMITS.steps  # for each row


class AutoDevice(BatchDevice):
    """`qdiff.batch`, which hands a circuit to exact Pauli propagation where that is cheaper.

    Only recording a propagation tells its cost. So it is recorded within what a few runs on the
    state vector or its light cones would cost, and either the record or its failure is kept.
    """

    def evaluate(
        self, requests: Sequence[Request], trainable: Sequence[tuple[bool, ...]], method: str | None
    ) -> Evaluation:
        pairs = zip(requests, trainable, strict=True)
        choices = [self._is_cheaper_to_propagate(*pair, method) for pair in pairs]
        if not any(choices):
            return super().evaluate(requests, trainable, method)
        if all(choices):
            return self._propagate(requests, trainable, method)

        on_words = [k for k, is_propagated in enumerate(choices) if is_propagated]
        on_states = [k for k, is_propagated in enumerate(choices) if not is_propagated]
        propagated, simulated = (
            way([requests[k] for k in some], [trainable[k] for k in some], method)
            for way, some in ((self._propagate, on_words), (super().evaluate, on_states))
        )
        places = np.argsort(on_words + on_states).tolist()

        def pullback(cotangents: Sequence[Array]) -> list[Array]:
            gradients = [
                *propagated.pullback([cotangents[k] for k in on_words]),
                *simulated.pullback([cotangents[k] for k in on_states]),
            ]
            return [gradients[k] for k in places] + gradients[len(places) :]  # then in states

        answers = propagated.answers + simulated.answers
        return Evaluation([answers[k] for k in places], pullback)

    def _propagate(
        self, requests: Sequence[Request], trainable: Sequence[tuple[bool, ...]], method: str | None
    ) -> Evaluation:
        self._pauli.tracker = self.tracker
        try:
            return self._pauli.evaluate(requests, trainable, method)
        except TooManyWords as error:  # any other request was recorded when it was chosen
            raise TooManyWords(f"This circuit is too wide for a state vector. {error}") from None

    @cached_property
    def _pauli(self) -> PauliDevice:
        return PauliDevice(self.wires, seed=self._rng)

    def _is_cheaper_to_propagate(
        self, request: Request, trainable: tuple[bool, ...], method: str | None
    ) -> bool:
        circuit, quantities = request.circuit, request.quantities
        needs_state = quantities.state or quantities.squares or request.initial is not None
        if circuit.n_wires < _FEWEST_WIRES or needs_state or not len(request.rows):
            return False
        shifted = trainable if method == "parameter-shift" else ()
        cost = simulation_cost(request, self.traits, shifted)
        if is_tensor(request.rows) or str(self.torch_device) != "cpu":
            cost /= _GAIN_OF_A_GPU
        if loses_covariance(request, self.traits.state_base):
            cost = max(cost, _COST_OF_WRONG_SCATTER * max(8, len(request.rows)))
        budget = cost * _RUNS_THAT_SHARE_A_RECORD
        most_words = budget / _COST_OF_RECORDING_A_WORD
        if quantities.size > most_words or not (
            fits_tables(quantities) and _can_propagate(circuit)
        ):
            return False
        if cost == math.inf:
            return True
        break_even = cost / _COST_OF_REPLAYING_A_STEP / max(8, len(request.rows))
        most = min(budget / _COST_OF_RECORDING_A_STEP, break_even * _STEPS_RECORDED_FOR_EACH_KEPT)
        try:
            if self._pauli.count_words(request) > most_words:  # shots add the words' products
                return False
            steps = self._pauli.count_steps(request, np.array(trainable, bool), _limits(most))
        except TooManyWords:
            return False
        return steps < break_even


def _limits(steps: float) -> Limits:
    """Powers of four, so that few attempts are made however the number of rows varies."""
    steps = min(steps, EXACT_LIMITS.steps)
    rounded = min(4 ** math.ceil(math.log(steps, 4)), EXACT_LIMITS.steps)
    return Limits(min(rounded, EXACT_LIMITS.words), rounded)


@lru_cache(maxsize=256)
@unrecorded()
def _can_propagate(circuit: Circuit) -> bool:
    wires = {wire: wire for wire in range(circuit.n_wires)}
    return all(has_pauli_gates(part) for gate in circuit.gates for part in lower(gate, wires))
