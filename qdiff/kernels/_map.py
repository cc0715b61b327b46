"""What every feature map provides."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence

import numpy as np
import pennylane as qml
from numpy.typing import ArrayLike
from pennylane.operation import Operator
from sklearn.base import BaseEstimator

from qdiff._arrays import Array, Floats, is_tensor, is_traced, like, to_numpy
from qdiff._queuing import unrecorded
from qdiff.storage import Storable


class BaseMap(Storable, BaseEstimator, ABC):
    """A circuit U(x, θ) that prepares a state for each row x.

    Maps have scikit-learn's ``get_params``, so a grid search reaches ``feature_map__theta``.
    """

    theta: ArrayLike | None
    #: How firmly alignment holds θ near its start: the precision of a Gaussian prior.
    rigidity = 0.0

    @abstractmethod
    def count_wires(self, n_features: int) -> int:
        """The number of wires for rows of ``n_features``; an error if they do not fit."""

    @abstractmethod
    def check_theta(self, theta: Array, n_features: int) -> None:
        """Refuse a ``theta`` of the wrong shape."""

    @abstractmethod
    def operations(self, X: Array, theta: Array, wires: Sequence[Hashable]) -> list[Operator]:
        """The circuit, broadcast over the rows of ``X``."""

    def default_theta(self, n_features: int) -> ArrayLike | None:
        """The θ that is used when a call names none."""
        return self.theta

    def positive_parameters(self) -> dict[str, float]:
        """Settings beside θ that a Gaussian process may train, by name."""
        return {}

    def other_starts(self, theta: np.ndarray, count: int) -> list[np.ndarray]:
        """Up to ``count`` further values of θ that alignment should try before it descends."""
        return []

    def clip(self, X: Floats) -> Floats:
        """Return standardised rows as they are. A periodic map may clip their outliers here."""
        return X

    def is_differentiable(self, x: Array, theta: Array) -> bool:
        """Whether torch's gradients, by those of the rows and θ that need one, are right."""
        return True

    def resolve_theta(self, theta: Array | ArrayLike | None, n_features: int) -> Array:
        """Return ``theta``, or else the map's own, as a checked array or tensor."""
        given = self.default_theta(n_features) if theta is None else theta
        values: Array = given if is_tensor(given) else np.array(given, dtype=float)
        if not np.isfinite(to_numpy(values)).all():
            raise ValueError(f"theta must be finite numbers; got {values}.")
        self.check_theta(values, n_features)
        return values

    def __call__(
        self, x: Array, theta: Array | None = None, wires: Sequence[Hashable] | None = None
    ) -> None:
        """Apply the map inside a QNode, to one row or to a batch of rows."""
        if any(is_traced(value) and not is_tensor(value) for value in (x, theta)):
            raise TypeError("A feature map is differentiable in torch alone. Give it tensors.")
        if not is_tensor(x):
            x = np.asarray(x, dtype=float)
        elif not x.is_floating_point():
            x = x.double()
        theta = self.resolve_theta(theta, x.shape[-1])
        model = theta if is_tensor(theta) else x
        x, theta = like(x, model, model.dtype), like(theta, model, model.dtype)
        wires = range(self.count_wires(x.shape[-1])) if wires is None else wires
        with unrecorded():
            operations = self.operations(x, theta, wires)
        for operation in operations:
            qml.apply(operation)


def check_differentiable(feature_map: BaseMap, X: Array, theta: Array) -> None:
    if not feature_map.is_differentiable(X, theta):
        raise TypeError(
            "The quantum function cannot be differentiated in torch. Write its arithmetic with "
            "operators and qml.math, not NumPy, math or float(); or align with gradient='spsa'."
        )


def check_shared_or_each(theta: Array, count: int, unit: str) -> None:
    """Refuse a θ that is neither one number nor one for each of ``count`` units."""
    if tuple(theta.shape) not in ((), (1,), (count,)):
        raise ValueError(
            f"theta must be one number, or one for each of the {count} {unit}; "
            f"got shape {tuple(theta.shape)}."
        )
