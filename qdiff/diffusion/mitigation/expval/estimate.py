"""What an ExpvalMitigator makes of measured values."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Annotated

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from qdiff._arrays import Floats
from qdiff._limits import check_count, check_number
from qdiff.diffusion.mitigation.estimate import Interval
from qdiff.diffusion.mitigation.expval.posterior import NODES
from qdiff.diffusion.mitigation.expval.runs import Cells

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class ExpvalEstimate:
    """The noise-free expectations behind measured ones.

    Attributes
    ----------
    values : ndarray of shape (rows, observables)
        The posterior medians.
    flagged : ndarray of shape (rows, observables)
        Where noise has erased the value, or no value from −1 to 1 explains the measurement. The
        interval of such a value spans that whole range.
    linear : ndarray of shape (rows, observables)
        The estimates before the score model, which may lie beyond ±1.
    weights : ndarray of shape (rows, gains, observables)
        The linear map from an observable's values at all gains to its estimate, before pooling.
    measured : ndarray of shape (rows, gains, observables)
    draws : ndarray of shape (draws, rows, observables)
        Joint posterior draws, for the error of any function of the values. Noise that rows or
        observables share moves them together.

    Examples
    --------
    >>> import pennylane as qml, qdiff
    >>> def circuit(angle):
    ...     qml.RY(angle, 0)
    ...     return qml.expval(qml.Z(0))
    >>> mitigator = qdiff.ExpvalMitigator(circuit, iterations=20, random_state=0)
    >>> mitigator = mitigator.fit([1.0], known=([0.0, np.pi], [0.8, -0.8]), errors=0.005)
    >>> estimate = mitigator.estimate([1.0], [0.4], errors=0.005)
    >>> estimate.values.round(1), estimate.draws.mean(axis=(1, 2)).shape
    (array([[0.5]]), (128,))
    """

    values: Cells
    flagged: NDArray[np.bool_]
    linear: Cells
    weights: Annotated[Floats, "rows gains observables"]
    measured: Annotated[Floats, "rows gains observables"]
    quantiles: Annotated[Floats, "rows observables nodes"]
    scores: Annotated[NDArray[np.float32], "rows observables draws"]  # standard normal

    @property
    def draws(self) -> Annotated[Floats, "draws rows observables"]:
        return np.moveaxis(self._at(self.scores), -1, 0)

    def interval(self, level: float = 0.9) -> Interval:
        """The central posterior interval of each value, extended to ±1 if that is near."""
        score = special.ndtri((1 + check_number("level", level, high=1, open_low=True)) / 2)
        low, high = np.moveaxis(self._at(np.array([[[-score, score]]])), -1, 0)
        # No central interval reaches a bound, which is where a Clifford circuit's values lie.
        reach = self.values - low, high - self.values
        is_lowest, is_highest = self.linear - reach[1] <= -1, self.linear + reach[0] >= 1
        return Interval(
            np.where(self.flagged | is_lowest, -1.0, low),
            np.where(self.flagged | is_highest, 1.0, high),
        )

    def plot(
        self,
        x: ArrayLike | None = None,
        observable: int = 0,
        *,
        level: float = 0.9,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw one observable over ``x``, by default the rows: as measured, and as estimated."""
        import matplotlib.pyplot as plt

        column = check_count("observable", observable, low=0, high=self.values.shape[1] - 1)
        x = np.arange(len(self.values)) if x is None else np.ravel(x)
        if len(x) != len(self.values):
            raise ValueError(f"x must hold one number for each of the {len(self.values)} rows.")
        ax = ax or plt.subplots(layout="constrained")[1]
        n_gains = self.measured.shape[1]
        for gain, values in enumerate(self.measured[..., column].T):
            label = "Measured" + ", paler at later gains" * (n_gains > 1)
            ax.plot(x, values, ".", color="C7", alpha=1 / (1 + gain), label=None if gain else label)
        values, flagged = self.values[:, column], self.flagged[:, column]
        bars = np.abs([end[:, column] - values for end in self.interval(level)])
        label = f"Mitigated, with {level:.0%} interval"
        ax.errorbar(x, values, bars, fmt="o", markersize=4, color="C0", label=label)
        if flagged.any():
            ax.plot(x[flagged], values[flagged], "x", color="C3", zorder=3, label="Flagged")
        ax.set_ylabel("Expectation value")
        ax.legend()
        return ax

    def _at(self, scores: np.ndarray) -> Floats:
        """The quantiles at those of standard normal ``scores``, on the last axis."""
        position = (np.clip(scores, -8, 8) - NODES[0]) / (NODES[1] - NODES[0])
        below = np.clip(position.astype(int), 0, len(NODES) - 2)
        lower, upper = (np.take_along_axis(self.quantiles, below + k, axis=-1) for k in (0, 1))
        return np.clip(lower + (position - below) * (upper - lower), -1, 1)


def joined(parts: Sequence[ExpvalEstimate], rows: Sequence[int] | None = None) -> ExpvalEstimate:
    """One estimate from several. ``rows`` gives the place of each of their rows, in turn."""
    order = slice(None) if rows is None else np.argsort(rows)
    columns = ([getattr(part, field.name) for part in parts] for field in fields(ExpvalEstimate))
    return ExpvalEstimate(*(np.concatenate(column)[order] for column in columns))
