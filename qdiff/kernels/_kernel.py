"""The fidelity kernel, and the choice among the three ways to compute it."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated, overload

import numpy as np
import pennylane as qml
from numpy.typing import ArrayLike
from pennylane.devices import Device
from sklearn.base import BaseEstimator
from sklearn.utils import check_array

from qdiff._arrays import (
    Array,
    Floats,
    TorchDevice,
    is_tensor,
    is_traced,
    like,
    namespace,
    to_numpy,
)
from qdiff._cuda import check_torch_device
from qdiff._limits import check_choice, check_count, check_shots, require_memory
from qdiff._seeding import Seed, make_rng, rng_for
from qdiff.devices import Backend, make_device, placement_of, traits_of
from qdiff.kernels._contraction import can_contract, fill_by_contraction, should_contract
from qdiff.kernels._map import BaseMap, check_differentiable
from qdiff.kernels._overlap import Overlaps
from qdiff.kernels._sampled import MEASURED_BYTES, draw_shots, repair
from qdiff.kernels._states import MAX_STATE_WIRES, fill_from_states
from qdiff.storage import Storable, schema

Rows = Annotated[Array | ArrayLike, "rows features"]
Theta = Array | ArrayLike | None

#: The settings that the estimators pass on to their kernel.
KERNEL_OPTIONS = ("backend", "shots", "diagonal", "tolerance", "n_jobs", "torch_device", "dtype")
_REAL_TYPES = {"complex128": "float64", "complex64": "float32"}


@dataclass(eq=False, repr=False)
class FidelityKernel(Storable, BaseEstimator):
    """K(x, y) = |⟨0|U(y)† U(x)|0⟩|², for ``SVC(kernel=...)`` or as a precomputed matrix.

    Parameters
    ----------
    feature_map : CovariantMap, ZZMap, TableMap or FeatureMap
        The circuit U.
    backend : str or Device, default="auto"
        A PennyLane device or its name, ``"fake_…"`` or ``"ibm_…"``.
    shots : int, optional
        Shots for each entry. By default the kernel is exact.
    method : {"auto", "states", "contraction", "overlap"}, default="auto"
        One state a row, a tensor network on a :class:`CovariantMap`'s graph, or one circuit a
        pair. A named backend runs overlap circuits if it has shots or no pure state. With
        ``backend="auto"`` the cheaper exact way is taken, and shots are drawn from the binomial
        distribution that the ideal overlap circuit has.
    diagonal : {"assumed", "measured"}, default="assumed"
        Whether a row's overlap with itself is taken as 1 or run. Under noise it is below 1.
    tolerance : int, default=0
        Count outcomes with up to this many ones as all zeros, to forgive bit flips.
    repair : bool, default=True
        Make a measured training matrix positive semidefinite. Tensors, and matrices between two
        different sets of rows, are never changed.
    n_jobs : int, optional
        joblib workers for the blocks of an exact matrix.
    torch_device : str, default="cpu"
        Where NumPy input is computed. Tensors are computed where they are.
    dtype : {"complex128", "complex64"}, default="complex128"
        The precision of the states; the matrix is float64 or float32.
    random_state : int, Generator or None, default=None
        Seeds the shots. With an integer, the same call gives the same matrix, and calls with other
        rows or another θ are independent of it.

    Examples
    --------
    >>> from qdiff import FeatureMap
    >>> kernel = FidelityKernel(FeatureMap(lambda x: qml.RY(x[0], wires=0)))
    >>> kernel([[0.0]], [[0.0], [np.pi / 2], [np.pi]]).round(6)
    array([[1. , 0.5, 0. ]])
    """

    feature_map: BaseMap
    _: KW_ONLY
    backend: Backend = "auto"
    shots: int | None = None
    method: str = "auto"
    diagonal: str = "assumed"
    tolerance: int = 0
    repair: bool = True
    n_jobs: int | None = None
    torch_device: TorchDevice = "cpu"
    dtype: str = "complex128"
    random_state: Seed = None

    _schema = schema(
        "feature_map", "method", "repair", "random_state", *KERNEL_OPTIONS, placement="_placement"
    )

    @overload
    def __call__(
        self, X: Floats, Y: Floats | None = None, *, theta: Floats | None = None
    ) -> Floats: ...
    @overload
    def __call__(self, X: Rows, Y: Rows | None = None, *, theta: Theta = None) -> Array: ...
    def __call__(self, X: Rows, Y: Rows | None = None, *, theta: Theta = None) -> Array:
        """Return the matrix of K(X[i], Y[j]).

        Parameters
        ----------
        X : array or tensor of shape (n, n_features)
        Y : array or tensor of shape (m, n_features), optional
            By default ``X``, which makes this a training matrix.
        theta : float, array or tensor, optional
            The map's parameters; by default its own.

        Returns
        -------
        ndarray of shape (n, m)
            A tensor if any argument is one, differentiable with respect to it, and in single
            precision if ``X`` is.
        """
        X, Y = _check_rows(X, Y)
        n_wires = self.count_wires(X.shape[1])
        theta = self.feature_map.resolve_theta(theta, X.shape[1])
        for rows in X, Y:
            if rows is not None and len(rows) and (is_traced(rows) or is_traced(theta)):
                check_differentiable(self.feature_map, rows, theta)
        return self._evaluate(X, Y, theta, n_wires)

    def _evaluate(self, X: Array, Y: Array | None, theta: Array, n_wires: int) -> Array:
        tensors = [value for value in (X, Y, theta) if is_tensor(value)]
        is_single = is_tensor(X) and X.itemsize < 8
        if tensors or str(self.torch_device) != "cpu":
            import torch

            cards = [tensor.device for tensor in tensors if tensor.device.type != "cpu"]
            where = cards[0] if cards else check_torch_device(self.torch_device)
            convert = partial(torch.as_tensor, dtype=torch.float64, device=where)
            X, Y, theta = convert(X), None if Y is None else convert(Y), convert(theta)

        matrix, measured = self._matrix(X, Y, theta, n_wires)
        if tensors and is_tensor(matrix):
            return matrix.float() if is_single else matrix
        if measured and self.repair and Y is None:
            return repair(to_numpy(matrix), to_numpy(X), self.diagonal == "assumed")
        return to_numpy(matrix)

    def outcomes(self, x: ArrayLike, y: ArrayLike, shots: int | None = None) -> dict[str, int]:
        """Run the overlap circuit of two rows, and return how often each bit string came up.

        ``shots`` defaults to the kernel's own, or to 1,024 if it is exact.
        """
        pair = check_array([x, y], dtype=np.float64)
        n_wires = self.count_wires(pair.shape[1])
        theta = self.feature_map.resolve_theta(None, pair.shape[1])
        rng = rng_for(self.random_state, pair, to_numpy(theta))
        device, wires = self._device(n_wires, rng, self.torch_device)
        shots = check_shots(shots) or self.shots or 1024
        overlaps = Overlaps(self.feature_map, device, wires, shots)
        counts = overlaps.run(qml.counts, pair[0], pair[1], theta)
        return {str(bits): int(count) for bits, count in counts.items()}

    def count_wires(self, n_features: int) -> int:
        """Check the settings, and return the number of wires for rows of ``n_features``."""
        if not isinstance(self.feature_map, BaseMap):
            raise TypeError(
                "feature_map must be a CovariantMap, ZZMap, TableMap or FeatureMap; got "
                f"{self.feature_map!r}. Wrap a quantum function as FeatureMap(function)."
            )
        n_wires = self.feature_map.count_wires(n_features)
        check_shots(self.shots)
        check_choice("method", self.method, ("auto", "states", "contraction", "overlap"))
        check_choice("diagonal", self.diagonal, ("assumed", "measured"))
        check_choice("dtype", self.dtype, _REAL_TYPES)
        check_count("tolerance", self.tolerance, low=0, high=n_wires - 1)
        return n_wires

    def _matrix(self, X: Array, Y: Array | None, theta: Array, n_wires: int) -> tuple[Array, bool]:
        """Return the matrix, in the library of ``X``, and whether it is a measured one."""
        given = [X, theta] if Y is None else [X, theta, Y]
        shape, tracked = (len(X), len(X if Y is None else Y)), any(map(is_traced, given))
        seed = self.random_state
        rng = make_rng(seed) if self.shots is None else rng_for(seed, *map(to_numpy, given))
        method = self._choose(n_wires, shape, tracked)
        measured = method == "overlap" or self.shots is not None
        xp, dtype = namespace(X), _REAL_TYPES[self.dtype]
        require_memory(
            shape[0] * shape[1] * (MEASURED_BYTES if measured else np.dtype(dtype).itemsize),
            f"A Gram matrix of {shape[0]:,} by {shape[1]:,}",
            "Use fewer rows, or ask for the matrix in blocks.",
        )
        matrix = xp.empty(shape, dtype=getattr(xp, dtype), device=X.device)
        if 0 in shape:
            return matrix, False

        n_jobs = 1 if is_tensor(X) else self.n_jobs
        if can_contract(self.feature_map) and method == "contraction":
            fill_by_contraction(matrix, self.feature_map, X, Y, theta, n_jobs)
        elif method == "states":
            device, wires = self._device(n_wires, rng, X.device)
            fill_from_states(matrix, self.feature_map, device, wires, X, Y, theta, n_jobs)
        else:
            device, wires = self._device(n_wires, rng, X.device)
            overlaps = Overlaps(self.feature_map, device, wires, self.shots, self.tolerance)
            matrix[...] = overlaps.matrix(X, Y, theta, self.diagonal == "measured")
        if self.shots is not None and method != "overlap":
            others = None if Y is None else to_numpy(Y)
            drawn = draw_shots(to_numpy(matrix), to_numpy(X), others, self.shots, rng)
            matrix = like(drawn, matrix, matrix.dtype)
        return matrix, measured

    def _choose(self, n_wires: int, shape: tuple[int, int], tracked: bool) -> str:
        """The method for a matrix of ``shape``, whose gradient is needed if ``tracked``."""
        free = isinstance(self.backend, str) and self.backend == "auto"
        needs_circuits = self.tolerance > 0 or (tracked and self.shots is not None)
        if needs_circuits and self.method in ("states", "contraction"):
            raise ValueError(
                "Bit-flip tolerance and gradients with shots need overlap circuits; "
                f"got method={self.method!r}."
            )
        exact_will_do = self.method != "overlap" and not needs_circuits
        if free and exact_will_do and self.method != "states" and can_contract(self.feature_map):
            forced = self.method == "contraction" or n_wires > MAX_STATE_WIRES
            if should_contract(self.feature_map, shape, forced):
                return "contraction"
        if self.method == "contraction":
            raise ValueError("method='contraction' needs a CovariantMap, and backend='auto'.")

        traits = traits_of(self.backend)
        gives_states = traits.gives_state and (traits.state_gradient is not None or not tracked)
        if self.method == "states" and not gives_states:
            name = getattr(self.backend, "name", self.backend)
            raise ValueError(
                f"{name} gives no {'differentiable' if tracked else 'pure'} state. "
                "Use method='overlap'."
            )
        if traits.gives_state and n_wires > MAX_STATE_WIRES:
            raise ValueError(
                f"This map has {n_wires} wires, and a kernel is simulated on at most "
                f"{MAX_STATE_WIRES}. Wider, use a CovariantMap on a sparse graph with "
                "backend='auto' and no bit-flip tolerance, or a processor. TableMap takes many "
                "features on few wires."
            )
        shots_will_do = free or self.shots is None or self.method == "states"
        return "states" if gives_states and exact_will_do and shots_will_do else "overlap"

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
