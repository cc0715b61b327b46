"""What a Mitigator makes of counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
import pennylane as qml
from numpy.typing import NDArray
from pennylane.operation import Operator

from qdiff._arrays import Floats
from qdiff._limits import check_number
from qdiff.circuits.quantities import Basis

Observables: TypeAlias = Operator | Sequence[Operator]


class Interval(NamedTuple):
    """The ends of a central posterior interval, extended to a bound such as ±1 if that is near."""

    low: Floats
    high: Floats


@dataclass(frozen=True, eq=False)
class Estimate:
    """The noise-free distribution behind some counts. Several runs add a first axis to all.

    Attributes
    ----------
    basis : MeasuredBasis
    probabilities : ndarray of shape (2**n,)
        The estimate, in PennyLane's order of outcomes.
    draws : ndarray of shape (n_draws, 2**n)
        Posterior draws, or NaN if the run is flagged. If known circuits have widened them, a rare
        outcome's probability can be negative.
    flagged : bool
        Whether the counts were unlike any in training. ``probabilities`` is then plain readout
        correction, whose error is unknown, and an interval spans every possible value.

    Examples
    --------
    >>> from qdiff.circuits.quantities import Basis
    >>> probabilities, draws = np.array([0.8, 0.2]), np.float32([[0.7, 0.3], [0.9, 0.1]])
    >>> Estimate(Basis((0,), "Z"), probabilities, draws, np.False_).expval(qml.Z(0)).round(2)
    np.float64(0.6)
    """

    basis: Basis
    probabilities: Floats
    draws: NDArray[np.float32]
    flagged: NDArray[np.bool_]

    def expval(self, observables: Observables) -> Floats:
        """The expectation of a sum of Pauli words, or of each of a list of them on a last axis."""
        return self.probabilities @ self._eigenvalues(observables)

    def interval(self, observables: Observables | None = None, level: float = 0.9) -> Interval:
        """The interval of :meth:`expval`, or without ``observables`` of each probability."""
        size = self.probabilities.shape[-1]
        eigenvalues = np.eye(size) if observables is None else self._eigenvalues(observables)
        draws = np.moveaxis(self.draws, -2, 0) @ eigenvalues
        points = [self.probabilities @ eigenvalues, sparsest(self) @ eigenvalues]
        low, high = central(draws, points, level)
        least, most = eigenvalues.min(axis=0), eigenvalues.max(axis=0)
        low = np.where(np.isnan(low), least, np.maximum(low, least - 1e-12))
        high = np.where(np.isnan(high), most, np.minimum(high, most + 1e-12))
        return Interval(low[()], high[()])

    def _eigenvalues(self, observables: Observables) -> Floats:
        if isinstance(observables, Sequence) and not isinstance(observables, str):
            return np.column_stack([self._eigenvalues(observable) for observable in observables])
        sentence = getattr(observables, "pauli_rep", None)
        if sentence is None:
            raise TypeError(
                f"An observable must be a sum of Pauli words, as qml.Z(0); got {observables!r}."
            )
        measured = dict(zip(self.basis.wires, self.basis.axes, strict=False))
        for word in sentence:
            if not word.items() <= measured.items():
                raise ValueError(
                    f"{word} cannot be read from counts along {self.basis.axes!r} on the wires "
                    f"{list(self.basis.wires)}. Have the circuit return it, and pass the counts "
                    "of its own basis."
                )
        diagonal = {
            qml.pauli.PauliWord(dict.fromkeys(word, "Z")): weight
            for word, weight in sentence.items()
        }
        matrix = qml.pauli.PauliSentence(diagonal).to_mat(self.basis.wires, format="csr")
        return matrix.diagonal().real


def sparsest(estimate: Estimate) -> Floats:
    """The estimate without its rare outcomes, if the draws allow that none of them ever occurs.

    No central interval reaches a bound, which is where a Clifford circuit's values lie.
    """
    probabilities, draws = estimate.probabilities, np.moveaxis(estimate.draws, -2, 0)
    is_rare = draws.mean(axis=0) < 2 * draws.std(axis=0)
    share = (draws * is_rare).sum(axis=-1, keepdims=True)
    kept = np.where(is_rare & (share.mean(axis=0) < 2 * share.std(axis=0)), 0, probabilities)
    total = kept.sum(axis=-1, keepdims=True)
    return np.divide(kept, total, out=probabilities.copy(), where=total > 0)


def central(draws: Floats, points: list[Floats], level: float) -> Interval:
    """The middle share ``level`` of ``draws``, which lie along the first axis, and ``points``."""
    tail = (1 - check_number("level", level, high=1, open_low=True)) / 2
    ends = [*np.quantile(draws, [tail, 1 - tail], axis=0, method="hazen"), *points]
    rounding = 1e-6 * np.abs(points[0])  # draws have single precision
    return Interval(np.min(ends, axis=0) - rounding, np.max(ends, axis=0) + rounding)
