"""Columns that hold whole quarter turns. Their rotations are Clifford gates, which cost nothing."""

import numpy as np
from numpy.typing import ArrayLike

from qdiff._arrays import Floats, Integers

_ROUNDING = 1e-15


def quarter_turns(angles: Floats) -> Floats:
    """How many quarter turns each angle is, or NaN for one that is no whole number of them."""
    turns = angles / (np.pi / 2)
    whole = np.rint(turns)
    return np.where(np.abs(turns - whole) <= _ROUNDING * (1 + np.abs(whole)), whole, np.nan)


def constants(rows: Floats, trainable: ArrayLike) -> Floats:
    """The angle of each column that is the same number of quarter turns in all rows, else NaN."""
    angles = np.where(trainable, np.nan, quarter_turns(rows[0]) * (np.pi / 2) + 0.0)  # no -0
    candidates = np.flatnonzero(~np.isnan(angles))
    varies = (rows[1:, candidates] != rows[0, candidates]).any(0)
    angles[candidates[varies]] = np.nan
    return angles


def alike(rows: Floats, trainable: ArrayLike) -> list[tuple[Integers, Floats]]:
    """The groups of rows that have the same quarter turns, each with those `constants`."""
    groups: dict[bytes, list[int]] = {}
    for number, row in enumerate(rows):
        groups.setdefault(constants(row[None], trainable).tobytes(), []).append(number)
    return [(np.array(members), np.frombuffer(key)) for key, members in groups.items()]
