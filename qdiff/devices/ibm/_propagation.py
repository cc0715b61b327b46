"""Expectations of a wide circuit on a fake, by Pauli propagation of its transpiled gates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qdiff._arrays import Floats, to_numpy
from qdiff.circuits.outcomes import Expectations
from qdiff.circuits.quantities import Basis, Quantities
from qdiff.circuits.request import Request
from qdiff.devices.ibm._fakes import MAX_DENSITY_QUBITS
from qdiff.devices.ibm._transpile import Transpiled
from qdiff.devices.pauli import PauliCircuit, TooManyWords, measure

_MOST_TABLE_WIRES = 8


def can_propagate(request: Request) -> bool:
    """Whether it is too wide for a density matrix, and asks for nothing but a few numbers a row."""
    quantities = request.quantities
    is_local = all(len(table.wires) <= _MOST_TABLE_WIRES for table in quantities.tables)
    is_wide = request.circuit.n_wires > MAX_DENSITY_QUBITS
    return is_wide and is_local and bool(quantities.size) and not quantities.draws


def propagate(
    request: Request, circuits: Sequence[Transpiled], rng: np.random.Generator
) -> Expectations | None:
    """The means over its shots, given its circuit for each basis. None if that is too deep."""
    bases = [_Propagated(request, circuit, rng) for circuit in circuits]
    try:
        numbers = request.quantities.numbers(bases, request.n_rows)
    except TooManyWords:
        return None
    return Expectations(numbers, request.shots)


@dataclass(frozen=True)
class _Propagated:
    """One basis's outcomes, worked out as they are asked for. Measured wires come first."""

    request: Request
    transpiled: Transpiled
    rng: np.random.Generator

    def parities(self, words: Sequence[Sequence[int]]) -> Floats:
        return self._measure(Quantities(tuple(tuple((k, "Z") for k in sorted(w)) for w in words)))

    def probabilities(self, positions: Sequence[int]) -> Floats:
        return self._measure(Quantities(tables=(Basis(tuple(positions), "Z" * len(positions)),)))

    def _measure(self, quantities: Quantities) -> Floats:
        circuit, qubits, (matrix, offsets) = self.transpiled.gates
        shots, by_column = self.request.shots, matrix.tocsr()
        moved = [column for column, _ in self.request.shifts]
        if (np.diff(by_column.indptr)[moved] == 1).all():  # then one sweep gives all the shifts
            rows, entries = to_numpy(self.request.rows), by_column.indptr[moved]
            amounts = by_column.data[entries] * [amount for _, amount in self.request.shifts]
            shifts = tuple(zip(by_column.indices[entries].tolist(), amounts.tolist(), strict=True))
        else:
            rows, shifts = self.request.angles, ()
        native = Request(circuit, quantities, shots, rows @ matrix + offsets, shifts=shifts)
        result, _ = measure(PauliCircuit(circuit, self.transpiled.noise, qubits), native, self.rng)
        if isinstance(result, Expectations):
            return to_numpy(result.values)
        outcomes = [table.draw(shots or 0, self.rng, in_order=False) for table in result]
        return quantities.numbers(outcomes, native.n_rows)
