"""The device: what it takes, and how it differentiates."""

import warnings
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import pennylane as qml
from pennylane.measurements import ShotsLike
from pennylane.operation import Channel, Operator
from pennylane.wires import WiresLike

from qdiff._arrays import Array, Floats, like, to_numpy
from qdiff._limits import check_number
from qdiff._seeding import Seed
from qdiff._traits import traits_of
from qdiff.circuits.circuit import Circuit
from qdiff.circuits.lowering import is_native, is_word_evolution
from qdiff.circuits.outcomes import Distribution, Expectations
from qdiff.circuits.request import Answer, Request
from qdiff.circuits.shift import shifted_request
from qdiff.devices._execution import Evaluation
from qdiff.devices.base import RowDevice
from qdiff.devices.pauli._propagator import Dropped, PauliCircuit
from qdiff.devices.pauli._shots import is_joint, measure, needed
from qdiff.devices.trajectory import gates_under
from qdiff.engine.pauli import Limits
from qdiff.noise import Noise
from qdiff.noise.simulation import check_width, noise_wires
from qdiff.storage import Storable, Stored

_ROTATIONS_OF_ANY_WIDTH = (qml.PauliRot, qml.MultiRZ, qml.GlobalPhase)
_ALARMING_WEIGHT = 0.05


class PauliDevice(RowDevice, Storable):
    """The device ``qdiff.pauli``: shallow or near-Clifford circuits of any width.

    It propagates each measured Pauli word backwards through the gates, and so holds no state
    vector. ``expval`` and ``var`` of Pauli sums may span any number of wires, and ``probs``,
    ``sample`` and ``counts`` up to 12.

    Parameters
    ----------
    wires : int or sequence, optional
        The wires' number or labels. Per-wire noise follows their order, as on `TrajectoryDevice`.
    noise : Noise, optional
        It is applied as on `TrajectoryDevice`.
    cutoff : float, default=0
        Terms with a smaller coefficient are dropped after each gate, which makes results
        approximate: see `dropped_weight`. With 0, results are exact, and a circuit that is too
        deep raises a ``MemoryError``.
    seed : int or numpy.random.Generator, optional
        Seeds the shots.
    shots : int, optional
        A default for QNodes, which PennyLane deprecates: give shots to the QNode.

    Examples
    --------
    >>> @qml.qnode(qml.device("qdiff.pauli"))
    ... def ghz(x):
    ...     qml.RY(x, 0)
    ...     for wire in range(155):
    ...         qml.CNOT([wire, wire + 1])
    ...     return qml.expval(qml.Z(155))
    >>> ghz(np.array([0.0, np.pi / 3]))
    array([1. , 0.5])
    """

    name = "qdiff.pauli"
    traits = traits_of(name)
    request_size = 1 << 24

    def __init__(
        self,
        wires: WiresLike | None = None,
        *,
        noise: Noise | None = None,
        cutoff: float = 0.0,
        seed: Seed = None,
        shots: ShotsLike = None,
    ) -> None:
        super().__init__(wires, seed=seed, shots=shots)
        if not isinstance(noise, Noise | None):
            raise TypeError(
                "noise must be a qdiff.Noise, such as Noise(damping=0.01) or "
                f"Noise.from_backend('fake_fez'); got {noise!r}."
            )
        self.noise, self.cutoff = noise, check_number("cutoff", cutoff, high=0.5)
        self.traits = replace(
            self.traits,
            is_exact=noise is None and not self.cutoff,
            has_local_noise=noise is None or not noise.layers,
        )
        if noise is not None:
            self.takes_gate = gates_under(noise)  # type: ignore[method-assign, assignment]
            self.shifts_every_gate = not noise.keeps_axes
            if self.wires is not None:
                check_width(noise, len(self.wires))
        # Over-rotated shifts miss the derivative. As on hardware, that is what is given by default.
        self._shifts_err = noise is not None and bool(np.any(noise.over_rotation))
        if self._shifts_err:
            self.traits = replace(self.traits, gradient_methods=("parameter-shift", "adjoint"))
        self._dropped: list[tuple[Sequence[Hashable], Dropped]] = []  # since the last call began

    @staticmethod
    def takes_gate(op: Operator) -> bool:
        if len(op.wires) > 2:
            return type(op) in _ROTATIONS_OF_ANY_WIDTH or is_word_evolution(op)
        return isinstance(op, Channel) or (is_native(op) and type(op) is not qml.SelectPauliRot)

    def dropped_weight(self, observable: Operator | None = None) -> Floats:
        """For each row of the last call, how much of an observable the cutoff took away.

        The weight is the sum of the squares of the dropped coefficients, relative to that sum for
        the observable itself. It is 0 for an exact result. A large weight is a sign of a large
        error, but it does not bound the error. If the call had several tapes or a shot vector,
        their rows are concatenated.

        Parameters
        ----------
        observable : Operator, optional
            A sum of Pauli words that the call measured. By default, the word that lost the most.
        """
        runs = [(labels, dropped) for labels, dropped in self._dropped if dropped]
        if not runs:
            raise ValueError("This device has measured nothing yet. Call a QNode on it first.")
        if observable is None:
            tables = [np.hstack([weights for _, weights in dropped]) for _, dropped in runs]
            return np.concatenate([table.max(1, initial=0.0) for table in tables])
        terms = {frozenset(w.items()): c for w, c in (observable.pauli_rep or {}).items() if w}
        by_run = [_by_word(*run) for run in runs]
        columns = [[run[word] for run in by_run if word in run] for word in terms]
        if not terms or not all(columns):
            raise ValueError(f"{observable} is no sum of Pauli words that the last call measured.")
        weights = list(map(np.concatenate, columns))
        if len(set(map(len, weights))) > 1:
            raise ValueError(
                f"The last call measured the words of {observable} on different rows. Ask for "
                "each word apart."
            )
        squares = [abs(complex(qml.math.toarray(c))) ** 2 for c in terms.values()]
        return np.average(weights, axis=0, weights=squares)

    def run(self, requests: Sequence[Request]) -> Iterator[list[Distribution] | Expectations]:
        for request in requests:
            result, dropped = measure(self.source(request.circuit), request, self._rng)
            self._report(request.circuit, dropped)
            yield result

    def evaluate(
        self, requests: Sequence[Request], trainable: Sequence[tuple[bool, ...]], method: str | None
    ) -> Evaluation:
        """Without shots, one sweep gives the gradient that all of the shifted circuits would."""
        self._dropped = []
        is_measured = any(request.shots or request.quantities.state for request in requests)
        if is_measured or (self._shifts_err and method == "parameter-shift"):
            return super().evaluate(requests, trainable, method)
        self.track(requests)
        propagators = [self.source(r.circuit).propagator(r.quantities) for r in requests]
        masks = [np.array(columns, bool) for columns in trainable]
        answers = []
        for request, propagator, mask in zip(requests, propagators, masks, strict=True):
            numbers, dropped = propagator.numbers(to_numpy(request.rows), mask)
            self._report(request.circuit, dropped)
            answers.append([Answer(like(numbers, request.rows))])

        def pullback(cotangents: Sequence[Array]) -> list[Array]:
            if self.tracker.active and method == "adjoint":
                self.tracker.update(vjp_batches=1, vjps=len(requests))
                self.tracker.record()
            elif self.tracker.active:
                pairs = zip(requests, trainable, strict=True)
                self.track([shifted_request(*pair, self.shifts_every_gate) for pair in pairs])
            runs = zip(requests, propagators, cotangents, masks, strict=True)
            return [
                like(propagator.gradient(to_numpy(r.rows), to_numpy(c), mask), r.rows, r.rows.dtype)
                for r, propagator, c, mask in runs
            ]

        return Evaluation(answers, pullback)

    def tangent(self, request: Request, method: str | None) -> None:
        """These derivatives come from shifted rows, which would contradict the adjoint gradient."""
        if self._shifts_err and method == "adjoint":
            raise ValueError(
                "Under over_rotation, diff_method='adjoint' gives only first derivatives, in "
                "reverse mode. For forward mode or a higher order, use 'parameter-shift', whose "
                "shifts are over-rotated as on hardware."
            )

    def numbers_per_row(self, request: Request) -> int:
        if request.shifts and not is_joint(request.quantities):
            return request.size  # the products of words are held for one shift at a time
        return self.count_words(request) + (0 if request.shifts else request.rows.shape[1])

    def count_words(self, request: Request) -> int:
        """About how many words `request` propagates."""
        return sum(quantities.size for quantities in needed(self.source(request.circuit), request))

    def count_steps(self, request: Request, trainable: np.ndarray, limits: Limits) -> int:
        """The steps that each row of `request` replays. They are recorded, within `limits`."""
        source, rows = self.source(request.circuit), to_numpy(request.rows)
        parts = [part for each in needed(source, request) for part in source.propagator(each).parts]
        return sum(part.count_steps(rows, trainable, limits) for part in parts if part.words)

    def source(self, circuit: Circuit) -> PauliCircuit:
        """`circuit` under this device's noise and cutoff."""
        qubits = () if self.noise is None else noise_wires(self.noise, self.wires, circuit.labels)
        return PauliCircuit(circuit, self.noise, qubits, self.cutoff)

    def _report(self, circuit: Circuit, dropped: Dropped) -> None:
        self._dropped.append((circuit.labels, dropped))
        if not (self.cutoff and dropped):
            return
        largest = max(weights.max(initial=0.0) for _, weights in dropped)
        if self.tracker.active:
            self.tracker.update(dropped_weight=largest)
            self.tracker.record()
        if largest > _ALARMING_WEIGHT:
            warnings.warn(
                f"cutoff={self.cutoff:g} dropped {largest:.0%} of an observable's weight, so its "
                "value may be far off, even if a smaller cutoff gives about the same.",
                stacklevel=2,
            )

    def _to_stored(self) -> Stored:
        wires = None if self.wires is None else self.wires.tolist()
        return {"wires": wires, "seed": self._rng, "noise": self.noise, "cutoff": self.cutoff}

    @classmethod
    def _from_stored(cls, state: Stored) -> Self:
        return cls(**state)


def _by_word(labels: Sequence[Hashable], dropped: Dropped) -> dict[frozenset, Floats]:
    """One run's dropped weights, keyed by each word's pairs of a label and an axis."""
    return {
        frozenset((labels[wire], axis) for wire, axis in word): rows
        for words, weights in dropped
        for word, rows in zip(words, weights.T, strict=True)
    }
