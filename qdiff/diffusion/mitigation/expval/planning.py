"""Choosing and running the known circuits and the folds, within an overhead in shots."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pennylane.operation import Operator

from qdiff._limits import check_count, check_number
from qdiff.circuits.outcomes import Expectations
from qdiff.circuits.request import Request
from qdiff.devices import RowDevice
from qdiff.diffusion.mitigation.expval.device import Recipe, at_most_two_wires
from qdiff.diffusion.mitigation.expval.family import Family, family_name, noise_on, qubits_on
from qdiff.diffusion.mitigation.expval.known import Known, answers_of, choose_known
from qdiff.diffusion.mitigation.expval.learner import MAX_KNOWN, check_gains, learn
from qdiff.diffusion.mitigation.expval.measuring import Folding, Measurement, parities_of
from qdiff.diffusion.mitigation.recording import MAX_FAMILIES
from qdiff.diffusion.score.training import Schedule

_KNOWN_CIRCUITS = 32
_FOLDS = (1, 3)


class RequestRecorder(RowDevice):
    """A stand-in for ``device`` that gathers each family's rows, and answers with zeros."""

    name = "qdiff.recorder"
    request_size = None

    def __init__(self, device: RowDevice) -> None:
        super().__init__(device.wires, seed=0)
        self.device, self.n_rows = device, 0
        self.requests: dict[str, Request] = {}

    @property
    def takes_gate(self) -> Callable[[Operator], bool]:  # type: ignore[override]
        return at_most_two_wires(self.device.takes_gate)

    def run(self, requests: Sequence[Request]) -> Iterator[Expectations]:
        for request in requests:
            parities = parities_of(request.quantities)
            name, rows = family_name(request.circuit, parities.words), request.angles
            if name in self.requests:
                rows = np.vstack([self.requests[name].angles, rows])
            self.requests[name] = replace(request, rows=rows)
            self.n_rows += request.n_rows
            if len(self.requests) > MAX_FAMILIES:
                raise ValueError(
                    f"Each circuit structure needs known circuits of its own, and these examples "
                    f"have more than {MAX_FAMILIES}. Let the input set only the angles of gates."
                )
            yield Expectations(parities.numbers(np.zeros((request.n_rows, len(parities.words)))))


class Allowance(NamedTuple):
    """What `mitigate` may spend. The last two are None where it is to choose."""

    overhead: float
    gains: Sequence[int] | None
    known_circuits: int | None

    def check(self, method: str) -> None:
        check_number("overhead", self.overhead)
        if self.known_circuits is not None:
            check_count("calibration_circuits", self.known_circuits, low=0, high=MAX_KNOWN)
        gains = self.gains if self.gains is not None else _FOLDS if "zne" in method else (1,)
        if np.any(check_gains(gains, method) % 2 != 1) or max(gains) > 99:
            raise ValueError(f"Folding gives odd gains below 100, such as (1, 3); got {gains!r}.")
        if len(gains) - 1 > self.overhead:
            raise ValueError(
                f"The gains {tuple(gains)} take {len(gains) - 1} times the shots in addition, and "
                f"overhead={self.overhead} allows less. Raise it."
            )


def plan_and_learn(
    recorder: RequestRecorder,
    method: str,
    allowance: Allowance,
    schedule: Schedule,
    rng: np.random.Generator,
) -> dict[str, Recipe]:
    """Run the known circuits of all families in one batch, and fit a model to each."""
    if not recorder.requests:
        raise ValueError("No circuit was measured, so there is nothing to mitigate.")
    device, families, foldings, wanted = recorder.device, {}, {}, {}
    for name, request in recorder.requests.items():
        circuit, words = request.circuit, parities_of(request.quantities).words
        noise, gains = noise_on(circuit, device), _gains(method, allowance, request)
        families[name] = Family(circuit, words, noise, np.array(gains, float), request.angles)
        # A processor's noise is mostly that of its pairs, and folds would keep its other gates
        # from being merged.
        foldings[name] = Folding(gains, 1 if noise is not None and not noise.gates else 2)
        if count := _count_known(method, allowance, request.n_rows, len(gains)):
            wanted[name] = choose_known(circuit, words, request.angles, count, rng)

    requests = [replace(recorder.requests[name], rows=rows) for name, (rows, _) in wanted.items()]
    measured = Measurement(device, requests, [foldings[name] for name in wanted])
    for name, values, errors in zip(wanted, measured.values, measured.errors, strict=True):
        angles, answers = wanted[name]
        families[name].known = Known(angles, values, errors, answers)
    models, _ = learn(method, families, schedule, rng)
    return {
        name: Recipe(
            models[name],
            *foldings[name],
            qubits_on(family.circuit, device),
            n_known=len(family.known.angles) if family.known else 0,
        )
        for name, family in families.items()
    }


def _gains(method: str, allowance: Allowance, request: Request) -> tuple[int, ...]:
    if allowance.gains is not None:
        return tuple(map(int, allowance.gains))
    if method != "diffusion":
        return _FOLDS if "zne" in method else (1,)
    # Known circuits do more for their shots than folds, as long as they are like the examples.
    words = parities_of(request.quantities).words
    is_too_deep = answers_of(request.circuit, words, request.angles[:2]) is None
    return _FOLDS if is_too_deep and allowance.overhead > 1 else (1,)


def _count_known(method: str, allowance: Allowance, n_examples: int, n_gains: int) -> int:
    if method not in ("diffusion", "clifford"):
        return 0
    if allowance.known_circuits is not None:
        return allowance.known_circuits
    affordable = (allowance.overhead - (n_gains - 1)) * n_examples / n_gains
    return min(int(affordable), _KNOWN_CIRCUITS)
