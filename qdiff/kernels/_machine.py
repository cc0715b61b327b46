"""What the classifier and the regressor share: align θ, solve, and score new rows."""

import os
from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from pennylane.operation import Operator
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from qdiff._arrays import Floats, Integers, TorchDevice, to_numpy
from qdiff._limits import check_choice, check_count, check_number, require_memory
from qdiff._parallel import blocks
from qdiff._queuing import unrecorded
from qdiff._scaling import check_range, has_usual_range, moments
from qdiff._seeding import Seed, device_rng, draw_seed, make_rng, rng_for
from qdiff.devices import Backend, make_device, placement_of, traits_of
from qdiff.devices.ibm import restart_seed
from qdiff.kernels._alignment import AlignmentLoss, Evaluation, align, choose_gradient
from qdiff.kernels._kernel import FidelityKernel
from qdiff.kernels._map import BaseMap
from qdiff.kernels._power import choose_power, positive_part
from qdiff.kernels._problems import Problem
from qdiff.kernels._sampled import repair
from qdiff.kernels._table import TableMap
from qdiff.storage import Checkpoint, Storable, fingerprint, schema

#: The settings that the estimators pass on to their kernel.
KERNEL_OPTIONS = ("backend", "shots", "diagonal", "tolerance", "n_jobs", "torch_device", "dtype")
_EXACT_SUBSAMPLE, _MEASURED_SUBSAMPLE = 512, 64
# Entries of the matrix that prediction holds at once.
_BLOCK = 2**24

Progress = tuple[Integers, int, list[Evaluation]]
"""What a checkpoint holds of an alignment: its rows, its seed and each evaluation's result."""


@dataclass(eq=False, repr=False)
class KernelMachine(Storable, BaseEstimator):
    """A support vector machine on a trainable fidelity kernel."""

    feature_map: BaseMap | None = None
    C: float = 1.0
    align: str | None = None
    _: KW_ONLY
    gradient: str = "auto"
    max_iter: int = 20
    n_starts: int = 8
    learning_rate: float = 0.1
    subsample: int | Literal["auto"] | None = "auto"
    scale: bool | Literal["auto"] = "auto"
    power: float | Literal["auto"] = "auto"
    backend: Backend = "auto"
    shots: int | None = None
    diagonal: str = "assumed"
    tolerance: int = 0
    n_jobs: int | None = None
    torch_device: TorchDevice = "cpu"
    dtype: str = "complex128"
    random_state: Seed = None
    checkpoint_dir: str | os.PathLike[str] | None = None

    _schema = schema(
        *("feature_map", "C", "align", "gradient", "max_iter", "n_starts", "learning_rate"),
        *("subsample", "scale", "power", "random_state", "checkpoint_dir", *KERNEL_OPTIONS),
        *("n_features_in_", "feature_names_in_", "mean_", "scale_", "power_", "gram_"),
        *("feature_map_", "theta_", "loss_curve_", "n_iter_"),
        *("support_", "support_vectors_", "dual_coef_", "intercept_"),
        projection="_projection",
        placement="_placement",
    )
    _projection = None

    @property
    def kernel_(self) -> FidelityKernel:
        """The trained kernel, on the current ``backend`` and ``shots``. It takes scaled rows."""
        check_is_fitted(self, "feature_map_")
        kernel = self._kernel(self.feature_map_)
        if traits_of(self.backend).costs_money:
            kernel.__dict__["_placement"] = placement_of(self)
        return kernel

    def gram(self, X: ArrayLike, Y: ArrayLike | None = None) -> Floats:
        """Return the matrix that the solver sees: rows scaled, θ trained and the power applied.

        Give it to ``SVC(kernel="precomputed")`` to try other values of C with no new circuits.
        Without ``Y`` it is a training matrix, and so positive semidefinite.
        """
        kernel = self.kernel_
        kernel.repair = False
        rows = self._rows(X)
        others = rows if Y is None else self._rows(Y)
        is_training = np.array_equal(rows, others)
        if self._projection is not None and self._is_exact():
            left = self._to_power(kernel(rows, self.support_vectors_)) @ self._projection
            if is_training:
                return left @ left.T
            right = self._to_power(kernel(others, self.support_vectors_)) @ self._projection
            return left @ right.T
        gram = self._to_power(kernel(rows, others))
        if is_training and not (self._is_exact() and self.power_.is_integer()):
            return repair(gram, rows, self.diagonal == "assumed")
        return gram

    def _kernel(self, feature_map: BaseMap) -> FidelityKernel:
        options = {name: getattr(self, name) for name in KERNEL_OPTIONS}
        return FidelityKernel(feature_map, random_state=self.random_state, **options)

    def _kernel_for_many_calls(self, feature_map: BaseMap, X: Floats) -> FidelityKernel:
        """All calls share one device if it is paid for, and so one processor and one journal."""
        kernel = self._kernel(feature_map)
        n_wires = kernel.count_wires(X.shape[1])
        if traits_of(self.backend).costs_money:
            rng, placement = rng_for(self.random_state, X), placement_of(self)
            kernel.backend = make_device(
                self.backend, n_wires, random_state=rng, placement=placement
            )
        return kernel

    def _scales(self) -> bool:
        check_choice("scale", self.scale, ("auto", True, False))
        table_map = self.feature_map is None or isinstance(self.feature_map, TableMap)
        return table_map if self.scale == "auto" else bool(self.scale)

    def _fit(self, X: Floats, origins: Integers, counts: Floats, problem: Problem) -> None:
        """Fit to distinct rows, which stand at ``origins`` in the user's data."""
        self._check_settings()
        self.__dict__.pop("_placement", None)  # a new fit chooses its processor and qubits anew
        require_memory(8 * len(X) ** 2, f"Fitting {len(X):,} rows", "Train on fewer rows.")
        self.mean_: Floats | float = 0.0
        self.scale_: Floats | float = 1.0
        if self._scales():
            self.mean_, self.scale_ = moments(X, "X", counts)
        X = (X - self.mean_) / self.scale_
        self.feature_map_ = feature_map = copy(self.feature_map or TableMap())
        kernel = self._kernel_for_many_calls(feature_map, X)
        theta = np.array(to_numpy(feature_map.resolve_theta(None, X.shape[1])), dtype=float)
        _check_angles(feature_map, X, theta)

        curve: list[float] = []
        checkpoint = Checkpoint(None)
        if self.align is not None and theta.size:
            rows = self._clip(X)
            checkpoint = self._checkpoint(rows, theta, problem)
            theta, curve = self._align(kernel, rows, theta, problem.without_names(), checkpoint)
        if theta.size:
            feature_map.theta = theta
        self.theta_, self.loss_curve_, self.n_iter_ = theta[()], curve, max(len(curve) - 1, 1)
        self._solve(replace(kernel, repair=False), self._clip(X), origins, problem)
        checkpoint.finish()

    def _solve(
        self, kernel: FidelityKernel, X: Floats, origins: Integers, problem: Problem
    ) -> None:
        gram = kernel(X)
        self.power_ = choose_power(gram, X) if self.power == "auto" else float(self.power)
        gram, order = self._to_power(gram), origins.argsort()
        is_exact = self._is_exact()
        gram = gram if is_exact else repair(gram, X, self.diagonal == "assumed")
        # An exact matrix is cheap to compute again; a measured one was paid for.
        self.gram_ = None if is_exact else gram[np.ix_(order, order)]
        # Of a kernel's powers, only the whole ones are sure to be kernels.
        projection = positive_part(gram) if is_exact and not self.power_.is_integer() else None
        if projection is None:
            coefficients, self.intercept_ = problem.solve(gram)
            support = order[coefficients[order].any(axis=1)]
        else:
            features = gram @ projection
            coefficients, self.intercept_ = problem.solve(features @ features.T)
            coefficients, support = projection @ (features.T @ coefficients), order
        self._projection = None if projection is None else projection[order]
        self.support_, self.support_vectors_ = origins[support], X[support]
        self.dual_coef_ = coefficients[support].T

    def _is_exact(self) -> bool:
        return self.shots is None and not self.tolerance and traits_of(self.backend).is_exact

    def _check_settings(self) -> None:
        check_number("C", self.C, open_low=True)
        check_choice("align", self.align, ("svc", "svr", "target", None))
        check_choice("gradient", self.gradient, ("auto", "exact", "parameter-shift", "spsa"))
        check_count("max_iter", self.max_iter)
        check_count("n_starts", self.n_starts)
        check_number("learning_rate", self.learning_rate, open_low=True)
        if self.subsample not in ("auto", None):
            check_count("subsample", self.subsample, low=2)
        if self.power != "auto":
            check_number("power", self.power, open_low=True)

    def _checkpoint(self, X: Floats, theta: Floats, problem: Problem) -> Checkpoint:
        if self.checkpoint_dir is None:
            return Checkpoint(None)
        identity = self.get_params(deep=False) | {"checkpoint_dir": None, "n_jobs": None}
        identity["feature_map"] = _digest(self.feature_map_, X, theta), theta
        rng = device_rng(self.backend)
        return Checkpoint(self.checkpoint_dir, identity, X, vars(problem), rng=rng)

    def _align(
        self,
        kernel: FidelityKernel,
        X: Floats,
        theta: Floats,
        problem: Problem,
        checkpoint: Checkpoint,
    ) -> tuple[Floats, list[float]]:
        gradient = choose_gradient(self.gradient, kernel, X, theta)
        usual = _EXACT_SUBSAMPLE if gradient == "exact" else _MEASURED_SUBSAMPLE
        size = usual if self.subsample == "auto" else self.subsample or len(X)
        rng = make_rng(restart_seed(self.random_state, self.backend, X))
        rows = problem.choose_rows(size, rng) if size < len(X) else np.arange(len(X))
        state: Progress = checkpoint.restore() or (rows, draw_seed(rng), [])
        rows, seed, results = state

        problem = problem.restrict(rows)
        matrix_loss, rigidity = problem.dual_loss, self.feature_map_.rigidity
        if self.align == "target":  # a mean over rows, where the dual loss is a sum
            matrix_loss, rigidity = problem.target_loss, rigidity / len(rows)
        keep = partial(checkpoint.update, lambda: state)
        digest = partial(_digest, self.feature_map_, X[rows]) if checkpoint.path else lambda _: ""
        loss = AlignmentLoss(
            kernel, X[rows], matrix_loss, theta, rigidity, gradient, seed, results, digest, keep
        )
        return align(loss, self.n_starts, self.max_iter, self.learning_rate)

    def _rows(self, X: ArrayLike) -> Floats:
        rows = validate_data(self, X, dtype=np.float64, reset=False)
        return self._clip((rows - self.mean_) / self.scale_)

    def _clip(self, X: Floats) -> Floats:
        """Keep an outlier from coming full circle, where it would look like the mean."""
        reach = self.feature_map_.reach(X.shape[1]) if self._scales() else np.inf
        return X.clip(-reach, reach)

    def _to_power(self, gram: Floats) -> Floats:
        if self.power_ != 1:
            np.power(gram.clip(0, None, out=gram), self.power_, out=gram)
        return gram

    def _scores(self, X: ArrayLike) -> Floats:
        """The output of each machine, from the kernel against the support vectors alone."""
        check_is_fitted(self, "feature_map_")
        rows, support = self._rows(X), self.support_vectors_
        kernel = replace(self._kernel_for_many_calls(self.feature_map_, rows), repair=False)
        scores = [
            self._to_power(kernel(rows[block], support)) @ self.dual_coef_.T
            for block in blocks(len(rows), max(1, _BLOCK // max(len(support), 1)))
        ]
        return np.concatenate(scores) + self.intercept_


def _gates(feature_map: BaseMap, X: Floats, theta: Floats) -> list[Operator]:
    wires = range(feature_map.count_wires(X.shape[-1]))
    with unrecorded():
        return feature_map.operations(X, theta, wires)


def _digest(feature_map: BaseMap, X: Floats, theta: Floats) -> str:
    """A map is known by its gates, whatever it reads. Those near θ stand for their gradient."""
    nearby = theta + np.random.default_rng(0).uniform(1e-3, 2e-3, theta.shape)
    return fingerprint([_gates(feature_map, X, np.asarray(point)) for point in (theta, nearby)])


def _check_angles(feature_map: BaseMap, X: Floats, theta: Floats) -> None:
    """Refuse features of an extreme scale, unless the map brings them to that of angles."""
    if not has_usual_range(X):
        with np.errstate(all="ignore"):
            gates = _gates(feature_map, X, theta)
        data = [to_numpy(values) for gate in gates for values in gate.data]
        angles = [
            values.real.reshape(len(X), -1) for values in data if values.shape[:1] == (len(X),)
        ]
        if not angles or not has_usual_range(np.hstack(angles)):
            check_range(X, "X", "set scale=True")
