"""How sure a count of independent samples is."""

import numpy as np
import scipy

from qdiff._arrays import Floats, Integers
from qdiff._limits import check_number


def check_level(level: float) -> float:
    return check_number("level", level, high=1, open_low=True)


def clopper_pearson(counts: Integers, total: int, level: float) -> tuple[Floats, Floats]:
    tail = (1 - level) / 2
    distinct, inverse = np.unique(counts, return_inverse=True)
    low = np.where(
        distinct > 0, scipy.special.betaincinv(distinct, total - distinct + 1, tail), 0.0
    )
    high = np.where(
        distinct < total, scipy.special.betaincinv(distinct + 1, total - distinct, 1 - tail), 1.0
    )
    return low[inverse], high[inverse]
