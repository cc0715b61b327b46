"""The projected kernel of Huang et al.: a Gaussian kernel on each wire's Bloch vector."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Annotated, Self

import numpy as np
import pennylane as qml
from pennylane.devices import Device

from qdiff._arrays import Array, TorchDevice, is_traced, like, namespace, to_numpy
from qdiff._limits import check_choice, check_number, require_memory
from qdiff._parallel import blocks, map_shards
from qdiff._seeding import Seed
from qdiff.devices import Backend, RowDevice, make_qnode, traits_of
from qdiff.kernels._base import REAL_TYPES, BaseKernel, Rows, Theta, as_given
from qdiff.kernels._hyperparameters import Bounds, Tunable, check_bounds
from qdiff.kernels._map import BaseMap
from qdiff.kernels._rows import distinct_rows
from qdiff.kernels._tiles import fill_tiles
from qdiff.storage import schema

Features = Annotated[Array, "rows 3*wires"]

# Rows in one call of the device; amplitudes, where it holds a state for each row.
_CALL_ROWS, _CALL_AMPLITUDES = 4096, 2**22
_TILE = 512
_LEAST_VARIANCE = 1e-12  # so that rounding errors are not blown up


@dataclass(eq=False, repr=False)
class ProjectedKernel(BaseKernel):
    """K(x, y) = exp(−γ Σ (⟨P⟩ₓ − ⟨P⟩ᵧ)²), summed over X, Y and Z on every wire.

    This is the kernel of Huang et al., arXiv:2011.01938. It takes three circuits for each row,
    where a fidelity takes one for each pair, and it does not vanish on many wires. Like
    :class:`FidelityKernel`, it is a scikit-learn kernel, and differentiable in torch.

    Parameters
    ----------
    feature_map : CovariantMap, ZZMap, TableMap or FeatureMap
        The circuit that prepares each row's state.
    gamma : float, optional
        Larger values give a narrower kernel. By default 1 / wires. If it is given, a Gaussian
        process trains it.
    backend : str or Device, default="auto"
        A PennyLane device or its name, ``"fake_…"`` or ``"ibm_…"``. ``"auto"`` is exact on
        hundreds of wires if the map is shallow.
    shots : int, optional
        Shots for each of a row's three circuits. A training matrix stays positive semidefinite.
    diff_method : {"auto", "parameter-shift"}, default="auto"
        By default the backend's best, which with shots is parameter shift.
    n_jobs, torch_device, dtype, theta_bounds, random_state
        As in :class:`FidelityKernel`.
    gamma_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        Where a Gaussian process may move ``gamma``.

    Examples
    --------
    >>> from qdiff import FeatureMap
    >>> kernel = ProjectedKernel(FeatureMap(lambda x: qml.RY(x[0], wires=0)), gamma=0.5)
    >>> kernel.features([[0.0], [np.pi / 2]]).round(6) + 0
    array([[0., 0., 1.],
           [1., 0., 0.]])
    >>> kernel([[0.0]], [[0.0], [np.pi / 2]]).round(6)
    array([[1.      , 0.367879]])
    """

    feature_map: BaseMap
    gamma: float | None = None
    _: KW_ONLY
    backend: Backend = "auto"
    shots: int | None = None
    diff_method: str = "auto"
    n_jobs: int | None = None
    torch_device: TorchDevice = "cpu"
    dtype: str = "complex128"
    theta_bounds: Bounds | None = None
    gamma_bounds: Bounds = (1e-5, 1e5)
    random_state: Seed = None

    _schema = BaseKernel._schema | schema("gamma", "diff_method", "n_jobs", "gamma_bounds")

    def features(self, X: Rows, *, theta: Theta = None) -> Features:
        """Return each row's ⟨X⟩ on all wires, then its ⟨Y⟩, then its ⟨Z⟩.

        The kernel is scikit-learn's RBF kernel on these features, so you can try other values of
        ``gamma`` without new circuits. A tensor in gives a tensor out.
        """
        X, _, theta, n_wires = self._checked(X, None, theta)
        rows, _, angles = self._together(X, None, theta)
        return as_given(self._features(rows, angles, n_wires), X, theta)

    def count_wires(self, n_features: int) -> int:
        """Check the settings, and return the number of wires for rows of ``n_features``."""
        if self.gamma is not None:
            check_number("gamma", self.gamma, open_low=True)
        check_choice("diff_method", self.diff_method, ("auto", "parameter-shift"))
        return super().count_wires(n_features)

    def _has_exact_gradient(self) -> bool:
        return self._gradient_method() != "parameter-shift"

    def _by_parameter_shift(self) -> Self:
        return replace(self, diff_method="parameter-shift")

    def _gradient_method(self) -> str:
        if self.shots is None and self.diff_method == "auto":
            return traits_of(self.backend).gradient_methods[0]
        return "parameter-shift"

    def _tunables(self) -> list[Tunable]:
        bounds = check_bounds("gamma", self.gamma_bounds, above=0)
        if self.gamma is None:
            return super()._tunables()
        gamma = check_number("gamma", self.gamma, open_low=True)
        return [*super()._tunables(), Tunable("gamma", np.array(gamma), bounds, True)]

    def _gamma(self, features: Features) -> Array | float:
        return 3 / features.shape[1] if self.gamma is None else self.gamma

    def _matrix(self, X: Array, Y: Array | None, theta: Array, n_wires: int) -> Array:
        shape, dtype = (len(X), len(X if Y is None else Y)), REAL_TYPES[self.dtype]
        require_memory(
            shape[0] * shape[1] * np.dtype(dtype).itemsize,
            f"A Gram matrix of {shape[0]:,} by {shape[1]:,}",
            "Use fewer rows, or ask for the matrix in blocks.",
        )
        pool = X if Y is None else namespace(X).concatenate([X, Y])
        features = self._features(pool, theta, n_wires)
        right = None if Y is None else features[len(X) :]
        return gaussian(features[: len(X)], right, self._gamma(features), dtype)

    def _features(self, X: Array, theta: Array, n_wires: int) -> Features:
        if not len(X):
            return like(np.empty((0, 3 * n_wires)), X, X.dtype)
        rng, inverse = self._rng(X, theta), None
        if not is_traced(X):  # equal rows still have gradients of their own
            first, inverse = distinct_rows(to_numpy(X))
            X = X[first]
        device, wires = self._device(n_wires, rng, X.device)
        method = self._gradient_method() if is_traced(X) or is_traced(theta) else None
        measure = partial(_measure, self.feature_map, device, wires, self.shots, method, theta)
        calls = blocks(len(X), _rows_in_a_call(device, n_wires))
        # Workers would get copies of one generator, and lose the gradient.
        is_plain = isinstance(X, np.ndarray) and self._is_exact() and len(calls) > 1
        parts = map_shards(measure, ((X[rows],) for rows in calls), self.n_jobs if is_plain else 1)
        features = namespace(X).concatenate(list(parts))
        return features if inverse is None else features[inverse]


class SelfScaledKernel(ProjectedKernel):
    """For alignment: γ follows the rows' spread, so θ gains nothing by narrowing the kernel."""

    couples_rows = True

    def _gamma(self, features: Features) -> Array | float:
        return usual_gamma(features)


def usual_gamma(features: Features) -> Array | float:
    """One over the total variance, like scikit-learn's ``gamma="scale"``."""
    variance = ((features - features.mean(0)) ** 2).sum() / len(features)
    return (variance + _LEAST_VARIANCE) ** -1


def gaussian(
    left: Features, right: Features | None, gamma: Array | float, dtype: str = "float64"
) -> Array:
    """exp(−γ |left[i] − right[j]|²); with no ``right``, among the rows of ``left``."""
    xp, others = namespace(left), left if right is None else right
    matrix = xp.empty((len(left), len(others)), dtype=getattr(xp, dtype), device=left.device)
    if len(left) and len(others):
        # Around their mean, since |a|² + |b|² − 2ab cancels where rows are close and far from 0.
        centre = others.mean(0)
        right = None if right is None else right - centre
        fill_tiles(matrix, partial(_gaussian_tile, gamma), left - centre, right, _TILE, 1)
    return matrix


def _gaussian_tile(gamma: Array | float, left: Features, right: Features | None) -> Array:
    xp, products = namespace(left), left @ (left if right is None else right).T
    if right is None:
        rows = columns = xp.diagonal(products)
    else:
        rows, columns = (left * left).sum(1), (right * right).sum(1)
    distances = rows[:, None] + columns - 2 * products
    return xp.exp(-distances.clip(0) * gamma)


def _measure(
    feature_map: BaseMap,
    device: Device,
    wires: list[Hashable],
    shots: int | None,
    diff_method: str | None,
    theta: Array,
    X: Array,
) -> Features:
    def circuit(X: Array, theta: Array) -> list[qml.measurements.ExpectationMP]:
        feature_map(X, theta, wires)
        # Axis by axis, so that a device groups them into three bases.
        return [qml.expval(axis(wire)) for axis in (qml.X, qml.Y, qml.Z) for wire in wires]

    xp = namespace(X)
    columns = make_qnode(circuit, device, shots=shots, diff_method=diff_method)(X, theta)
    # A map that reads no feature gives one value for all rows.
    return xp.stack([xp.broadcast_to(like(c, X, X.dtype), (len(X),)) for c in columns], 1)


def _rows_in_a_call(device: Device, n_wires: int) -> int:
    base = traits_of(device).state_base
    if isinstance(device, RowDevice) or base is None:
        return _CALL_ROWS
    return max(1, _CALL_AMPLITUDES // base**n_wires)
