"""Noise that differs from one row of angles to the next."""

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import ArrayLike

from qdiff._arrays import Floats


@dataclass(frozen=True, eq=False)
class Drift:
    """How the noise differs from its calibration, for each row of a batch of circuits.

    Each field is a number, or an array of shape (rows,) or (rows, wires). A two-wire gate takes
    the mean over its wires.

    Attributes
    ----------
    relaxation, gates, readout : array-like, default=1
        Factors that multiply three error probabilities: of decay under the Lindblad rates, of a
        calibrated gate's depolarising, and of a readout flip. ``readout`` may also have the shape
        (rows, measured wires, 2).
    over_rotation, zz : array-like, default=0
        Coherent errors, which are added to those of the `Noise`.

    Examples
    --------
    >>> Drift(gates=[0.5, 2.0]).by_wire(2, 3)["gates"].tolist()
    [[0.5, 0.5, 0.5], [2.0, 2.0, 2.0]]
    """

    relaxation: ArrayLike = 1.0
    gates: ArrayLike = 1.0
    readout: ArrayLike = 1.0
    over_rotation: ArrayLike = 0.0
    zz: ArrayLike = 0.0

    def by_wire(self, n_rows: int, n_wires: int) -> dict[str, Floats]:
        """The fields that differ from their defaults, with one value for each row and wire."""
        arrays = {}
        for field in fields(self):
            array = np.asarray(getattr(self, field.name), dtype=float)
            if array.ndim == 3 and field.name == "readout":
                arrays[field.name] = array
            elif array.shape not in ((), (n_rows,), (n_rows, 1), (1, n_wires), (n_rows, n_wires)):
                raise ValueError(
                    f"Drift.{field.name} must be a number, or have shape ({n_rows},) or "
                    f"({n_rows}, {n_wires}); got {array.shape}."
                )
            elif (array != field.default).any():
                column = array[:, None] if array.ndim == 1 else array
                arrays[field.name] = np.broadcast_to(column, (n_rows, n_wires))
        return arrays
