"""A quantum kernel as scikit-learn's Gaussian processes see it: a vector of hyperparameters."""

from abc import abstractmethod
from copy import copy
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.gaussian_process.kernels import Hyperparameter, Kernel

from qdiff._arrays import Floats, to_numpy
from qdiff._limits import require_memory
from qdiff.kernels._map import BaseMap

Bounds = tuple[float, float] | Literal["fixed"]

_BANDWIDTH_BOUNDS = (1e-3, 1e2)
# Of central differences, whose error in double precision is then near 1e-10.
_STEP = 3e-6


class Tunable(NamedTuple):
    """A parameter, by its name in ``get_params``. A positive one is trained by its logarithm."""

    name: str
    value: Floats
    bounds: ArrayLike
    is_positive: bool

    @property
    def is_fixed(self) -> bool:
        return isinstance(self.bounds, str)

    def bounds_of_each(self) -> Floats:
        return np.broadcast_to(np.asarray(self.bounds, dtype=float), (self.value.size, 2))

    def as_trained(self, values: Floats) -> Floats:
        return np.log(values) if self.is_positive else values


class TunableKernel(BaseEstimator, Kernel):
    """scikit-learn's kernel, but with the map's θ as it is, since an angle has no logarithm."""

    feature_map: BaseMap
    theta_bounds: Bounds | None

    @property
    def hyperparameters(self) -> list[Hyperparameter]:
        """What a Gaussian process can train. A parameter that is None is not among them."""
        return [
            Hyperparameter(
                each.name,
                "numeric",
                "fixed" if each.is_fixed else each.bounds_of_each(),
                each.value.size,
            )
            for each in self._tunables()
        ]

    @property
    def theta(self) -> Floats:
        """The free hyperparameters, which are the map's θ and then the others' logarithms."""
        return np.concatenate([[], *(each.as_trained(each.value.ravel()) for each in self._free())])

    @theta.setter
    def theta(self, theta: ArrayLike) -> None:
        values, free = np.array(theta, dtype=float), self._free()
        if values.shape != (self.n_dims,):
            raise ValueError(f"theta must have shape ({self.n_dims},); got {values.shape}.")
        self.feature_map = copy(self.feature_map)  # the user's own may serve other kernels
        for each in free:
            part, values = np.split(values, [each.value.size])
            part = np.exp(part) if each.is_positive else part
            self.set_params(**{each.name: part.reshape(each.value.shape)[()]})

    @property
    def bounds(self) -> Floats:
        """The least and the most of each entry of ``theta``."""
        parts = [each.as_trained(each.bounds_of_each()) for each in self._free()]
        return np.concatenate([np.empty((0, 2)), *parts])

    def is_stationary(self) -> bool:
        """False: in general the kernel does not depend on x − y alone."""
        return False

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _are_equal(self, other)

    def __hash__(self) -> int:
        return hash(type(self))

    @abstractmethod
    def _is_exact(self) -> bool:
        """Whether a matrix has neither noise nor shots."""

    def _tunables(self) -> list[Tunable]:
        bounds = None if self.theta_bounds is None else check_bounds("theta", self.theta_bounds)
        tunables = []
        if self.feature_map.theta is not None and np.size(
            theta := to_numpy(self.feature_map.theta)
        ):
            theta = theta.astype(float)
            around = theta.reshape(-1, 1) + np.array([-np.pi, np.pi])
            tunables.append(Tunable("feature_map__theta", theta, bounds or around, False))
        for name, value in self.feature_map.positive_parameters().items():
            span = "fixed" if bounds == "fixed" else _BANDWIDTH_BOUNDS
            tunables.append(Tunable(f"feature_map__{name}", np.array(value), span, True))
        return tunables

    def _free(self) -> list[Tunable]:
        return [each for each in self._tunables() if not each.is_fixed]

    def _gradient(self, X: Floats) -> Floats:
        """The training matrix's derivative by each entry of ``theta``.

        All n² entries are wanted for each, which no backward pass gives. Differences take two
        matrices apiece, for any map, also one that torch cannot follow.
        """
        theta = self.theta
        if theta.size and not self._is_exact():
            raise ValueError(
                "A Gaussian process trains a kernel only on an ideal simulator without shots. "
                "Train there, then pass its kernel_ with your backend and optimizer=None; or fix "
                "the hyperparameters, as with theta_bounds='fixed'."
            )
        shape = (len(X), len(X), theta.size)
        job = f"The gradient of {len(X):,} rows by {theta.size:,} hyperparameters"
        require_memory(8 * np.prod(shape, dtype=float), job, "Use fewer rows, or one shared θ.")
        gradient, moved = np.empty(shape), copy(self).set_params(dtype="complex128")
        for index, step in enumerate(_STEP * np.eye(theta.size)):
            moved.theta = theta + step
            above = moved(X)
            moved.theta = theta - step
            gradient[..., index] = (above - moved(X)) / (2 * _STEP)
        return gradient


def check_bounds(name: str, bounds: Bounds, above: float = -np.inf) -> Bounds:
    """Return "fixed", or a least and a most value that are in order and ``above`` that."""
    if isinstance(bounds, str):
        if bounds == "fixed":
            return bounds
    elif np.shape(bounds) == (2,) and above < bounds[0] <= bounds[1]:
        return bounds[0], bounds[1]
    raise ValueError(
        f"{name}_bounds must be 'fixed', or (low, high) with {above:g} < low <= high; "
        f"got {bounds!r}."
    )


def _are_equal(left: object, right: object) -> bool:
    """Whether two values are equal, or two kernels or maps have equal parameters."""
    if not isinstance(left, BaseEstimator) or not isinstance(right, BaseEstimator):
        return left is right or np.array_equal(np.array(left, object), np.array(right, object))
    ours, theirs = left.get_params(deep=False), right.get_params(deep=False)
    return type(left) is type(right) and all(_are_equal(ours[key], theirs[key]) for key in ours)
