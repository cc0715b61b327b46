"""Running requests at several gains, and reading all their numbers as Pauli expectations."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import compress, islice, product
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from qdiff._arrays import Floats, like, to_numpy
from qdiff.circuits.circuit import Circuit
from qdiff.circuits.quantities import Quantities
from qdiff.circuits.request import Request
from qdiff.devices import RowDevice
from qdiff.diffusion.mitigation.backend import EXACT_SHOTS, MAX_WIRES
from qdiff.diffusion.mitigation.counts import nearest_distribution
from qdiff.diffusion.mitigation.expval.folding import Folded, fold, fold_after_routing
from qdiff.diffusion.mitigation.expval.runs import ByGain, Cells
from qdiff.engine.gates import Word


class Parities:
    """Quantities as Pauli words: its own, and for a table of probabilities all its parities."""

    def __init__(self, quantities: Quantities) -> None:
        tables = quantities.tables
        if quantities.draws or quantities.state or any(table.gates for table in tables):
            raise ValueError(
                "This method mitigates expectations and variances of Pauli words, and "
                f"probabilities. Samples, counts and other observables need method='counts', "
                f"and at most {MAX_WIRES} wires."
            )
        if widths := [len(table.wires) for table in tables if len(table.wires) > MAX_WIRES]:
            raise ValueError(
                f"Mitigation takes probabilities of at most {MAX_WIRES} wires, and these are of "
                f"{widths[0]}. Measure fewer wires, or expectations; for a kernel, ProjectedKernel."
            )
        words, signs = list(quantities.words), [np.eye(len(quantities.words))]
        for table in tables:
            letters = list(zip(table.wires, table.axes, strict=True))
            subsets = islice(product((0, 1), repeat=len(letters)), 1, None)
            words += [tuple(compress(letters, subset)) for subset in subsets]
            signs.append(linalg.hadamard(1 << len(letters), dtype=float)[:, 1:])
        self.words: tuple[Word, ...] = tuple(words)
        self.from_numbers = sparse.csr_array(linalg.block_diag(*signs))
        sizes = [1] * len(quantities.words)
        sizes += [len(table) for table in signs[1:] for _ in table]
        self.to_numbers = sparse.csr_array(self.from_numbers.T / np.array(sizes))
        self._ends = np.cumsum([len(part) for part in signs])[:-1]

    def numbers(self, values: Floats) -> Floats:
        """The quantities from the words' values, on the last axis."""
        flat = values.reshape(-1, values.shape[-1]) @ self.to_numbers
        words, *tables = np.split(flat, self._ends, axis=1)
        # The projection adds the uniform distribution, which no parity holds.
        numbers = np.hstack([words, *map(nearest_distribution, tables)])
        return numbers.reshape(*values.shape[:-1], -1)


parities_of = lru_cache(maxsize=64)(Parities)


class Folding(NamedTuple):
    """The gains that a circuit runs at, and the fewest wires of a gate that is folded."""

    gains: tuple[int, ...] = (1,)
    least_wires: int = 2

    def of(self, circuit: Circuit, device: RowDevice) -> list[Folded]:
        """The circuit at each gain, as ``device`` is to run it."""
        if device.name == "qdiff.ibm" and self.least_wires == 2:
            return [fold_after_routing(circuit, gain) for gain in self.gains]
        return [fold(circuit, gain, self.least_wires, device.takes_gate) for gain in self.gains]


class Measurement:
    """The values and standard errors of ``requests``, from one batch on ``device``."""

    def __init__(
        self,
        device: RowDevice,
        requests: Sequence[Request],
        foldings: Sequence[Folding],
        trainable: Sequence[tuple[bool, ...]] | None = None,
        method: str | None = None,
    ) -> None:
        self._requests = requests
        self._folds = [
            folding.of(request.circuit, device)
            for request, folding in zip(requests, foldings, strict=True)
        ]
        folded, marks = [], []
        for index, (request, folds) in enumerate(zip(requests, self._folds, strict=True)):
            for circuit, sources, signs, originals in folds:
                rows = like(to_numpy(request.rows)[:, sources] * signs, request.rows)
                folded.append(replace(request, circuit=circuit, rows=rows))
                is_trainable = np.zeros(len(sources), bool)
                is_trainable[originals] = trainable[index] if trainable else False
                marks.append(tuple(is_trainable.tolist()))
        answers, self._pullback = device.evaluate(folded, marks, method)
        numbers = (np.vstack([to_numpy(part.numbers) for part in parts]) for parts in answers)
        self.values: list[ByGain] = []
        self.errors: list[ByGain] = []
        for request, folds in zip(requests, self._folds, strict=True):
            from_numbers = parities_of(request.quantities).from_numbers
            values = np.stack([next(numbers) @ from_numbers for _ in folds], axis=-1)
            shots = request.shots or EXACT_SHOTS
            self.values.append(values)
            self.errors.append(np.sqrt((np.maximum(1 - values**2, 0) + 2 / shots) / shots))

    def pullback(self, cotangents: Sequence[Cells], weights: Sequence[ByGain]) -> list[Floats]:
        """The gradient in each request's rows, of the sum of its values times ``weights``."""
        of_numbers = [
            like(cotangent * weight @ parities_of(request.quantities).from_numbers.T, request.rows)
            for request, cotangent, by_gain in zip(self._requests, cotangents, weights, strict=True)
            for weight in np.moveaxis(by_gain, -1, 0)
        ]
        gradients = iter(self._pullback(of_numbers))
        return [
            np.sum([to_numpy(next(gradients))[:, each.originals] for each in folds], axis=0)
            for folds in self._folds
        ]
