"""The fidelity kernel, and the choice among the three ways to compute it."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Self

import numpy as np
import pennylane as qml
from numpy.typing import ArrayLike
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
from qdiff._limits import check_choice, check_count, check_shots, require_memory
from qdiff._seeding import Seed, rng_for
from qdiff.devices import Backend, traits_of
from qdiff.kernels._base import REAL_TYPES, BaseKernel, Rows
from qdiff.kernels._contraction import can_contract, fill_by_contraction, should_contract
from qdiff.kernels._hyperparameters import Bounds
from qdiff.kernels._map import BaseMap
from qdiff.kernels._overlap import Overlaps
from qdiff.kernels._sampled import MEASURED_BYTES, draw_shots, repair
from qdiff.kernels._states import MAX_STATE_WIRES, fill_from_states
from qdiff.storage import schema


@dataclass(eq=False, repr=False)
class FidelityKernel(BaseKernel):
    """``K(x, y) = |⟨0|U(y)† U(x)|0⟩|²``, as a matrix or as a scikit-learn kernel.

    It serves ``SVC``, ``KernelRidge``, ``KernelPCA`` and Gaussian processes, which train θ.

    Parameters
    ----------
    feature_map : CovariantMap, ZZMap, TableMap or FeatureMap
        The circuit U.
    backend : str or Device, default="auto"
        A PennyLane device or its name, ``"fake_…"`` or ``"ibm_…"``.
    shots : int, optional
        Shots for each entry. By default the kernel is exact.
    method : {"auto", "states", "contraction", "overlap"}, default="auto"
        One state for each row, a tensor network on a :class:`CovariantMap`'s graph, or one circuit
        for each pair of rows. A named backend runs those overlap circuits if it has shots or noise.
        ``backend="auto"`` takes the cheaper exact method, and draws any shots from the binomial
        distribution that an ideal overlap circuit would give.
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
    theta_bounds : pair of floats or "fixed", optional
        Where a Gaussian process may move the map's θ; by default, within π of its start.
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
    theta_bounds: Bounds | None = None
    random_state: Seed = None

    _schema = BaseKernel._schema | schema("method", "repair", "diagonal", "tolerance", "n_jobs")
    _if_missing = {"theta_bounds": None}  # noqa: RUF012

    def diag(self, X: Rows) -> Floats:
        """Return K(x, x) for each row: 1, unless the diagonal is measured."""
        if self.diagonal != "measured" or self._is_exact():
            return super().diag(X)
        rows = check_array(X, dtype=np.float64)
        n_wires = self.count_wires(rows.shape[1])
        theta = to_numpy(self.feature_map.resolve_theta(None, rows.shape[1]))
        device, wires = self._device(n_wires, self._rng(rows, theta), "cpu")
        overlaps = Overlaps(self.feature_map, device, wires, self.shots, self.tolerance)
        each = np.arange(len(rows))
        return to_numpy(overlaps.of_pairs(rows, each, each, theta))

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
        n_wires = super().count_wires(n_features)
        check_choice("method", self.method, ("auto", "states", "contraction", "overlap"))
        check_choice("diagonal", self.diagonal, ("assumed", "measured"))
        check_count("tolerance", self.tolerance, low=0, high=n_wires - 1)
        return n_wires

    def _has_exact_gradient(self) -> bool:
        return self.shots is None and traits_of(self.backend).state_gradient is not None

    def _by_parameter_shift(self) -> Self:
        return replace(self, method="overlap")

    def _finish(self, matrix: Floats, X: Floats) -> Floats:
        is_measured = not self._is_exact() or self.tolerance or self.method == "overlap"
        if self.repair and is_measured and len(X):
            return repair(matrix, X, self.diagonal == "assumed")
        return matrix

    def _matrix(self, X: Array, Y: Array | None, theta: Array, n_wires: int) -> Array:
        given = [X, theta] if Y is None else [X, theta, Y]
        shape, tracked = (len(X), len(X if Y is None else Y)), any(map(is_traced, given))
        rng = self._rng(*given)
        method = self._choose(n_wires, shape, tracked)
        measured = method == "overlap" or self.shots is not None
        xp, dtype = namespace(X), REAL_TYPES[self.dtype]
        require_memory(
            shape[0] * shape[1] * (MEASURED_BYTES if measured else np.dtype(dtype).itemsize),
            f"A Gram matrix of {shape[0]:,} by {shape[1]:,}",
            "Use fewer rows, or ask for the matrix in blocks.",
        )
        matrix = xp.empty(shape, dtype=getattr(xp, dtype), device=X.device)
        if 0 in shape:
            return matrix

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
        return matrix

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
                "backend='auto' and no bit-flip tolerance, or a processor, or ProjectedKernel. "
                "TableMap takes many features on few wires."
            )
        shots_will_do = free or self.shots is None or self.method == "states"
        return "states" if gives_states and exact_will_do and shots_will_do else "overlap"
