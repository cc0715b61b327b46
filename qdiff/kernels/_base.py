"""What the kernels share: their arguments, their device, and NumPy or torch in and out."""

from abc import abstractmethod
from collections.abc import Hashable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Annotated, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike
from pennylane.devices import Device
from sklearn.utils import check_array
from threadpoolctl import ThreadpoolController

from qdiff._arrays import Array, Floats, TorchDevice, is_tensor, is_traced, namespace, to_numpy
from qdiff._cuda import check_torch_device
from qdiff._limits import check_choice, check_shots
from qdiff._seeding import Seed, make_rng, rng_for
from qdiff.devices import Backend, make_device, placement_of, traits_of
from qdiff.kernels._hyperparameters import TunableKernel
from qdiff.kernels._map import BaseMap, check_differentiable
from qdiff.storage import Storable, schema

Rows = Annotated[Array | ArrayLike, "rows features"]
Theta = Array | ArrayLike | None

REAL_TYPES = {"complex128": "float64", "complex64": "float32"}

_FEW_ROWS, _FEW_WIRES = 1000, 10
_thread_pools = cache(ThreadpoolController)


class BaseKernel(Storable, TunableKernel):
    """A kernel between the states that a feature map prepares."""

    backend: Backend
    shots: int | None
    torch_device: TorchDevice
    dtype: str
    random_state: Seed

    #: Whether an entry depends on more rows than its own two.
    couples_rows = False
    _schema = schema(
        *("feature_map", "backend", "shots", "torch_device", "dtype", "theta_bounds"),
        "random_state",
        placement="_placement",
    )

    @overload
    def __call__(
        self, X: Floats, Y: Floats | None = None, *, theta: Floats | None = None
    ) -> Floats: ...
    @overload
    def __call__(self, X: Rows, Y: Rows | None = None, *, theta: Theta = None) -> Array: ...
    @overload
    def __call__(self, X: Rows, *, eval_gradient: Literal[True]) -> tuple[Floats, Floats]: ...
    def __call__(
        self, X: Rows, Y: Rows | None = None, eval_gradient: bool = False, *, theta: Theta = None
    ) -> Array | tuple[Floats, Floats]:
        """Return the matrix of K(X[i], Y[j]).

        Parameters
        ----------
        X : array or tensor of shape (n, n_features)
        Y : array or tensor of shape (m, n_features), optional
            By default ``X``, which makes this a training matrix.
        eval_gradient : bool, default=False
            For Gaussian processes: also return the training matrix's derivative by each
            hyperparameter, of shape (n, n, n_dims).
        theta : float, array or tensor, optional
            The map's parameters; by default its own.

        Returns
        -------
        ndarray of shape (n, m)
            A tensor if any argument is one, differentiable with respect to it, and in single
            precision if ``X`` is.
        """
        if eval_gradient:
            if Y is not None or theta is not None:
                raise ValueError("eval_gradient=True takes neither Y nor theta.")
            rows = check_array(X, dtype=np.float64)
            with _blas_threads_for(len(rows), self.count_wires(rows.shape[1])):
                return self(rows), self._gradient(rows)
        return self._evaluate(*self._checked(X, Y, theta))

    def diag(self, X: Rows) -> Floats:
        """Return K(x, x) for each row."""
        return np.ones(len(_check_table(X, "X")))

    def count_wires(self, n_features: int) -> int:
        """Check the settings, and return the number of wires for rows of ``n_features``."""
        if not isinstance(self.feature_map, BaseMap):
            raise TypeError(
                "feature_map must be a CovariantMap, ZZMap, TableMap or FeatureMap; got "
                f"{self.feature_map!r}. Wrap a quantum function as FeatureMap(function)."
            )
        check_shots(self.shots)
        check_choice("dtype", self.dtype, REAL_TYPES)
        return self.feature_map.count_wires(n_features)

    @abstractmethod
    def _matrix(self, X: Array, Y: Array | None, theta: Array, n_wires: int) -> Array:
        """The matrix of checked arguments, in their library."""

    @abstractmethod
    def _has_exact_gradient(self) -> bool:
        """Whether the backend differentiates the matrix without shifting parameters."""

    @abstractmethod
    def _by_parameter_shift(self) -> Self:
        """The same kernel, differentiated as hardware would do it."""

    def _finish(self, matrix: Floats, X: Floats) -> Floats:
        """The last step for a training matrix that is no tensor."""
        return matrix

    def _is_exact(self) -> bool:
        return self.shots is None and traits_of(self.backend).is_exact

    def _checked(
        self, X: Rows, Y: Rows | None, theta: Theta
    ) -> tuple[Array, Array | None, Array, int]:
        """The rows and θ as arrays, and the number of wires."""
        X, Y = _check_rows(X, Y)
        n_wires = self.count_wires(X.shape[1])
        theta = self.feature_map.resolve_theta(theta, X.shape[1])
        for rows in X, Y:
            if rows is not None and len(rows) and (is_traced(rows) or is_traced(theta)):
                check_differentiable(self.feature_map, rows, theta)
        return X, Y, theta, n_wires

    def _evaluate(self, X: Array, Y: Array | None, theta: Array, n_wires: int) -> Array:
        matrix = as_given(self._matrix(*self._together(X, Y, theta), n_wires), X, Y, theta)
        if Y is None and isinstance(matrix, np.ndarray):
            return self._finish(matrix, to_numpy(X))
        return matrix

    def _together(
        self, X: Array, Y: Array | None, theta: Array
    ) -> tuple[Array, Array | None, Array]:
        """The arguments in one library, on the device that computes."""
        tensors = [value for value in (X, Y, theta) if is_tensor(value)]
        if not tensors and str(self.torch_device) == "cpu":
            return X, Y, theta
        import torch

        cards = [tensor.device for tensor in tensors if tensor.device.type != "cpu"]
        where = cards[0] if cards else check_torch_device(self.torch_device)
        convert = partial(torch.as_tensor, dtype=torch.float64, device=where)
        return convert(X), None if Y is None else convert(Y), convert(theta)

    def _rng(self, *arguments: Array) -> np.random.Generator:
        if self.shots is None:
            return make_rng(self.random_state)
        return rng_for(self.random_state, *map(to_numpy, arguments))

    def _device(
        self, n_wires: int, rng: np.random.Generator, torch_device: TorchDevice
    ) -> tuple[Device, list[Hashable]]:
        """The device, and those of its wires that the map runs on."""
        device = make_device(
            self.backend,
            n_wires,
            random_state=rng,
            torch_device=str(torch_device),
            dtype=self.dtype,
            placement=placement_of(self),
        )
        wires = list(range(n_wires) if device.wires is None else device.wires)[:n_wires]
        if len(wires) < n_wires:
            raise ValueError(f"The map needs {n_wires} wires, and the device has {len(wires)}.")
        return device, wires


def as_given(result: Array, X: Array, *others: Array | None) -> Array:
    """A tensor only if an argument is one, and in single precision if ``X`` is such a tensor."""
    if is_tensor(result) and any(map(is_tensor, (X, *others))):
        return result.float() if is_tensor(X) and X.itemsize < 8 else result
    return to_numpy(result)


def _blas_threads_for(n_rows: int, n_wires: int) -> AbstractContextManager:
    """One thread for the small matrices of a Gaussian process.

    Its Cholesky factor leaves SciPy's threads spinning, and NumPy's would wait for their cores.
    """
    is_small = n_rows <= _FEW_ROWS and n_wires <= _FEW_WIRES
    return _thread_pools().limit(limits=1, user_api="blas") if is_small else nullcontext()


def _check_rows(X: Rows, Y: Rows | None) -> tuple[Array, Array | None]:
    """Return finite two-dimensional arrays; ``Y`` becomes None if it is the same as ``X``."""
    names = [list(getattr(rows, "columns", ())) for rows in (X, Y)]
    if all(names) and names[0] != names[1]:
        raise ValueError(f"X and Y must have the same columns; got {names[0]} and {names[1]}.")
    left = _check_table(X, "X")
    if Y is None or Y is X:
        return left, None
    right = _check_table(Y, "Y")
    if left.shape[1] != right.shape[1]:
        raise ValueError(
            f"X has {left.shape[1]} features and Y has {right.shape[1]}; they must agree."
        )
    same = not is_tensor(left) and not is_tensor(right) and np.array_equal(left, right)
    return left, None if same else right


def _check_table(rows: Rows, name: str) -> Array:
    if not is_tensor(rows):
        return check_array(rows, dtype=np.float64, ensure_min_samples=0, input_name=name)
    if rows.ndim != 2 or not namespace(rows).isfinite(rows).all():
        raise ValueError(
            f"{name} must be finite, of shape (rows, features); got shape {tuple(rows.shape)}."
        )
    return rows
