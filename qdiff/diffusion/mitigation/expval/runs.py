"""Measured expectations, side by side with what simulation says of their decay."""

from dataclasses import dataclass, fields
from typing import Annotated, Self

import numpy as np

from qdiff._arrays import Floats, Integers
from qdiff.storage import Storable, schema

Cells = Annotated[Floats, "rows observables"]
"""One number for each *cell*: one observable of one row."""

ByGain = Annotated[Floats, "rows observables gains"]


@dataclass
class Runs(Storable):
    """Rows of one circuit structure. Every field has one entry for each row."""

    angles: Annotated[Floats, "rows columns"]
    values: ByGain
    errors: ByGain  # standard errors
    answers: Cells  # the noise-free values of known circuits, and NaN for the others
    decay: ByGain  # gate noise is expected to shrink a value by exp(-decay)
    misfit: ByGain  # how far the simulated noisy value lies from a merely shrunk one
    dropped: Cells  # the share of the squared weight that the simulation left out
    rates: Annotated[Integers, "rows observables few"]  # the rates that matter most
    shares: Annotated[Floats, "rows observables few"]  # of the decay, that each of them causes
    kinds: Annotated[Floats, "rows observables kinds"]  # the same, for each kind of rate

    _schema = schema(
        *("angles", "values", "errors", "answers", "decay", "misfit", "dropped"),
        *("rates", "shares", "kinds"),
    )

    def __len__(self) -> int:
        return len(self.angles)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __add__(self, other: Self) -> Self:
        pairs = ((getattr(self, field.name), getattr(other, field.name)) for field in fields(self))
        return type(self)(*map(np.concatenate, pairs))

    @property
    def is_known(self) -> np.ndarray:
        return ~np.isnan(self.answers[:, 0])

    @property
    def n_gains(self) -> int:
        return self.values.shape[2]


@dataclass
class Prior(Storable):
    """What is expected of the noise before any run, apart from the decay of each cell."""

    measured: Annotated[np.ndarray, "observables wires"]  # whether the observable reads the wire
    readout: Annotated[Floats, "observables"]  # readout shrinks a value by exp(-readout)
    offsets: Annotated[Floats, "observables"]  # and adds this, since it flips 1 more often than 0
    damping: float  # the share of gate noise that pulls towards |0⟩
    n_rates: int
    is_calibrated: bool
    length: float  # the usual distance between two rows of angles

    _schema = schema(
        "measured", "readout", "offsets", "damping", "n_rates", "is_calibrated", "length"
    )
