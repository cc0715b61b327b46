"""The likeliest joint state, and how sure that is."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import scipy

from qdiff._arrays import Array, Integers


class MostProbable(NamedTuple):
    """The likeliest joint state of some nodes.

    Attributes
    ----------
    state : dict
        The state of each node.
    probability : float or tensor
        Its posterior probability.
    confidence : float or None
        How certain it is that no other state is likelier. It is 1 for an exact answer, and with
        shots one minus the p-value of a test against the runner-up. None if noise allows no
        interval.

    Examples
    --------
    >>> from qdiff import BayesianNetwork, QuantumInference
    >>> inference = QuantumInference(BayesianNetwork.example("burglary"))
    >>> inference.query(["burglary", "earthquake"], {"alarm": "yes"}).most_probable()
    MostProbable(state={'burglary': 'no', 'earthquake': 'no'}, probability=0.396..., confidence=1.0)
    """

    state: dict[Hashable, Hashable]
    probability: float | Array
    confidence: float | None


def confidence_in_leader(counts: Integers) -> float:
    """1 − p, of the two-sided sign test between the largest count and the next."""
    second, first = np.partition(np.append(counts, 0), -2)[-2:]
    return max(1 - 2 * float(scipy.special.bdtrc(first - 1, first + second, 0.5)), 0.0)
