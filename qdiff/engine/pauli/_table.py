"""A circuit's gates as arrays."""

from collections.abc import Iterable
from typing import Annotated, NamedTuple

import numpy as np

from qdiff._arrays import Floats, Integers
from qdiff.engine.compiler import Records
from qdiff.engine.gates import Angle, Rotation
from qdiff.engine.pauli._constants import quarter_turns
from qdiff.engine.pauli._gates import Decay, Depolarize, PauliGate

# With I, X, Y, Z as 0 to 3, the product of two letters is their exclusive or, up to a phase.
LETTERS = {"X": 1, "Y": 2, "Z": 3}

ROTATION, CLIFFORD, DECAY, DEPOLARIZE, TRANSFER = range(5)
#: The factor that is 1 in every row. Parameter k has the factors 2k + 1 and 2k + 2.
ONE = 0
#: The first transfer matrix reads a wire in |0⟩: Z becomes I, and X and Y vanish.
START = 0

_GATE = np.dtype(
    [
        ("kind", "i8"),
        ("start", "i8"),  # its entries in `wires` and `letters`
        ("stop", "i8"),
        ("index", "i8"),  # its number of quarter turns, or its matrix
        ("factor", "i8"),  # its first one
        ("constant", "f8"),  # the angle or the rate, where the factor is ONE
    ]
)
_PARAMETER = np.dtype([("offset", "f8"), ("column", "i8"), ("scale", "f8"), ("is_rate", "i8")])
_ROUNDING = 1e-15


class Table(NamedTuple):
    gates: Records
    wires: Integers
    letters: Integers  # 0 under a gate that has no Pauli word
    previous: Integers  # the gate before this entry's on its wire, or -1
    last: Integers  # each wire's last gate, or -1
    matrices: Annotated[Floats, "matrices 16 16"]


class Gates:
    """A gate whose angle or rate depends on a column is a *parameter*, and gives two *factors*.

    Those are the cosine and the sine of a rotation, or ``exp(-rate)`` and zero.
    """

    def __init__(self, n_wires: int, gates: Iterable[PauliGate]) -> None:
        self._table, angles = _tabulate(n_wires, gates)
        offsets, columns, scales = np.array(angles, float).reshape(-1, 3).T
        self._positions = np.flatnonzero(columns >= 0)
        self._table.gates["constant"] = offsets
        self._table.gates["factor"][self._positions] = 1 + 2 * np.arange(len(self._positions))
        fields = offsets, columns, scales, self._table.gates["kind"] != ROTATION
        self.parameters = np.asarray(np.rec.fromarrays(fields, _PARAMETER))[self._positions]

    def table(self, fixed: Floats) -> Table:
        """The gates, given the values of the columns that are `fixed`, and NaN for the others."""
        gates, parameters = self._table.gates.copy(), self.parameters
        values = parameters["offset"] + parameters["scale"] * fixed[parameters["column"]]
        is_known = ~np.isnan(values)
        gates["factor"][self._positions[is_known]] = ONE
        gates["constant"][self._positions[is_known]] = values[is_known]
        turns = quarter_turns(gates["constant"])
        is_clifford = (gates["kind"] == ROTATION) & (gates["factor"] == ONE) & ~np.isnan(turns)
        gates["kind"][is_clifford] = CLIFFORD
        gates["index"][is_clifford] = turns[is_clifford] % 4
        return self._table._replace(gates=gates)


def _tabulate(n_wires: int, gates: Iterable[PauliGate]) -> tuple[Table, list[Angle]]:
    start = np.zeros((4, 4))
    start[[0, 3], 0] = 1
    matrices, numbers = [start], dict[bytes, int]()
    records: list[tuple[int, int, int, int, int, float]] = []
    angles: list[Angle] = []
    entries: list[tuple[int, int, int]] = []
    last = [-1] * n_wires
    for gate in gates:
        index = 0
        if isinstance(gate, Rotation | Decay):
            letters = [(wire, LETTERS[axis]) for wire, axis in gate.word]
        else:
            letters = [(wire, 0) for wire in gate.wires]
        if isinstance(gate, Rotation):
            kind, angle = ROTATION, gate.angle
        elif isinstance(gate, Decay):
            kind, angle = DECAY, gate.rate.times(2)
        elif isinstance(gate, Depolarize):
            kind, angle = DEPOLARIZE, gate.rate
        else:
            kind, angle = TRANSFER, Angle()
            index = numbers.setdefault(gate.matrix.tobytes(), len(matrices))
            if index == len(matrices):
                matrices.append(gate.matrix)
        for wire, letter in letters:
            entries.append((wire, letter, last[wire]))
            last[wire] = len(records)
        records.append((kind, len(entries) - len(letters), len(entries), index, ONE, 0.0))
        angles.append(angle)

    padded = np.zeros((len(matrices), 16, 16))
    for square, matrix in zip(padded, matrices, strict=True):
        square[: len(matrix), : len(matrix)] = np.where(np.abs(matrix) > _ROUNDING, matrix, 0)
    wires, letters_of, previous = np.array(entries, int).reshape(-1, 3).T.copy()
    table = Table(
        np.array(records, _GATE), wires, letters_of, previous, np.array(last, int), padded
    )
    return table, angles
