"""Fitting a kernel machine: scale the rows, align θ, choose the width and C, and solve."""

from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np

from qdiff._arrays import Floats, Integers, to_numpy
from qdiff._limits import check_choice, check_count, check_number, require_memory
from qdiff._scaling import moments, tame
from qdiff._seeding import device_rng, draw_seed, make_rng
from qdiff.devices.ibm import restart_seed
from qdiff.kernels._alignment import AlignmentLoss, Evaluation, align, choose_gradient
from qdiff.kernels._base import BaseKernel
from qdiff.kernels._gates import check_angles, digest_of
from qdiff.kernels._kernel import FidelityKernel
from qdiff.kernels._machine import KernelMachine
from qdiff.kernels._power import choose_power, positive_part, to_power
from qdiff.kernels._problems import Problem
from qdiff.kernels._projected import ProjectedKernel, gaussian
from qdiff.kernels._rows import submatrix
from qdiff.kernels._sampled import repair
from qdiff.kernels._table import TableMap
from qdiff.kernels._tuning import USUAL_C, Tuner
from qdiff.storage import Checkpoint

_EXACT_SUBSAMPLE, _MEASURED_SUBSAMPLE = 512, 64
# The solver's steps grow with C. A chosen C that needs more than both of these allow is lowered.
_STEPS_A_ROW, _STEPS_TIMES_ROWS = 100, 2 * 10**8
_SOLUTION = (
    *("feature_map_", "support_", "support_vectors_"),
    *("dual_coef_", "intercept_", "_projection"),
)

Progress = tuple[Integers, int, list[Evaluation]]
"""What a checkpoint holds of an alignment: its rows, its seed and each evaluation's result."""


class TrainableMachine(KernelMachine):
    """What the fits of the classifier and the regressor share."""

    def _first_C(self) -> float:
        """The C of alignment, and of the machine unless a better one is found."""
        return USUAL_C if self.C == "auto" else check_number("C", self.C, open_low=True)

    def _fit(self, X: Floats, origins: Integers, counts: Floats, problem: Problem) -> None:
        """Fit to distinct rows, which stand at ``origins`` in the user's data."""
        self._check_settings()
        self.__dict__.pop("_placement", None)  # a new fit chooses its processor and qubits anew
        require_memory(8 * len(X) ** 2, f"Fitting {len(X):,} rows", "Train on fewer rows.")
        tuner = Tuner(problem, X, chooses_C=self.C == "auto")
        X = self._fit_scaling(X, counts, tuner)
        is_projected = self.kernel == "projected"
        self.feature_map_ = feature_map = copy(self.feature_map or TableMap())
        if is_projected and isinstance(feature_map, TableMap) and feature_map.n_wires is None:
            # A wire's Bloch vector has no room for several features.
            feature_map.n_wires = max(2, X.shape[1])
        self.gamma_ = None if self.gamma == "auto" or not is_projected else float(self.gamma)
        kernel = self._kernel(is_projected, self.gamma_)
        self._share_a_device(kernel, X)
        theta = np.array(to_numpy(feature_map.resolve_theta(None, X.shape[1])), dtype=float)
        check_angles(feature_map, X, theta)

        curve: list[float] = []
        checkpoint = Checkpoint(None)
        if self.align is not None and theta.size:
            rows = self._clip(X)
            checkpoint = self._checkpoint(rows, theta, problem)
            theta, curve = self._align(kernel, rows, theta, problem.without_names(), checkpoint)
        if theta.size:
            feature_map.theta = theta
        self.theta_, self.loss_curve_, self.n_iter_ = theta[()], curve, max(len(curve) - 1, 1)
        self._fallback = None
        if isinstance(kernel, ProjectedKernel):
            self._solve_projected(kernel, self._clip(X), origins, tuner)
        else:
            kernel, untuned = replace(kernel, repair=False), copy(feature_map)
            self._solve_fidelity(kernel, X, origins, tuner)
            if self.C == "auto" and self._is_exact() and self.C_ > USUAL_C:
                self._fit_fallback(replace(kernel, feature_map=untuned), X, origins, problem)
        checkpoint.finish()

    def _fit_scaling(self, X: Floats, counts: Floats, tuner: Tuner) -> Floats:
        self.knots_, self.mean_, self.scale_ = {}, 0.0, 1.0
        if self._scales():
            if self.scale == "auto":
                self.knots_ = tuner.choose_knots(X, counts)
            X = tame(X, self.knots_)
            self.mean_, self.scale_ = moments(X, "X", counts)
        return (X - self.mean_) / self.scale_

    def _solve_projected(
        self, kernel: ProjectedKernel, X: Floats, origins: Integers, tuner: Tuner
    ) -> None:
        features = to_numpy(kernel.features(X))
        self.gamma_, self.C_ = tuner.choose_gamma(features, self.gamma_)
        self.power_, self._projection = 1.0, None
        gram = to_numpy(gaussian(features, None, self.gamma_))
        coefficients = self._solve(gram, origins, tuner.problem)
        self.support_features_ = features[self._keep_support(coefficients, X, origins)]

    def _solve_fidelity(
        self, kernel: FidelityKernel, X: Floats, origins: Integers, tuner: Tuner
    ) -> None:
        feature_map, is_exact = self.feature_map_, self._is_exact()
        power, C = None if self.power == "auto" else float(self.power), None
        adapts = isinstance(feature_map, TableMap) and feature_map.bandwidth is None
        if adapts and is_exact:
            bandwidth, power, C = tuner.choose_bandwidth(kernel, X, power, self._scales())
            feature_map.set_params(bandwidth=bandwidth)
        X = self._clip(X)
        gram = kernel(X)
        if isinstance(feature_map, TableMap) and not is_exact:
            bandwidth = feature_map.bandwidth or 1.0
            # An exact fit may have chosen it, together with a C that no measured matrix bears.
            if adapts or (self.C == "auto" and bandwidth <= 1):
                power, C = tuner.choose_power(gram, power, bandwidth)
        self.power_ = power or choose_power(gram, X)
        gram = to_power(gram, self.power_)
        gram = gram if is_exact else repair(gram, X, self.diagonal == "assumed")
        # Of a kernel's powers, only the whole ones are sure to be kernels.
        projection = positive_part(gram) if is_exact and not self.power_.is_integer() else None
        if projection is not None:
            features = gram @ projection
            gram = features @ features.T
        self.C_ = C or tuner.choose_C(gram)
        coefficients = self._solve(gram, origins, tuner.problem)
        self.support_features_ = self._projection = None
        if projection is not None:
            coefficients = projection @ (features.T @ coefficients)
            self._projection = projection[origins.argsort()]
        self._keep_support(coefficients, X, origins, keeps_all=projection is not None)

    def _fit_fallback(
        self, kernel: FidelityKernel, X: Floats, origins: Integers, problem: Problem
    ) -> None:
        """Also solve at the usual C and bandwidth, which bear the noise of a later backend."""
        machine = copy(self).set_params(C=USUAL_C, power=self.power_)
        machine.feature_map_ = feature_map = kernel.feature_map
        if isinstance(feature_map, TableMap) and feature_map.bandwidth is None:
            feature_map.bandwidth = 1.0
        machine._solve_fidelity(kernel, X, origins, Tuner(problem, X, chooses_C=False))
        self._fallback = {name: getattr(machine, name) for name in _SOLUTION}

    def _solve(self, gram: Floats, origins: Integers, problem: Problem) -> Floats:
        """Fit the machines at ``C_``, and return each row's coefficients."""
        # An exact matrix is cheap to compute again; a measured one was paid for.
        order = origins.argsort()
        self.gram_ = None if self._is_exact() else submatrix(gram, order, order)
        steps = max(_STEPS_A_ROW * len(gram), _STEPS_TIMES_ROWS // len(gram))
        while self.C == "auto" and self.C_ > USUAL_C:
            trial = replace(problem, C=self.C_)
            coefficients, self.intercept_, converged = trial.solve_within(gram, steps)
            if converged:
                return coefficients
            self.C_ = max(USUAL_C, self.C_ / 16)
        coefficients, self.intercept_ = replace(problem, C=self.C_).solve(gram)
        return coefficients

    def _keep_support(
        self, coefficients: Floats, X: Floats, origins: Integers, keeps_all: bool = False
    ) -> Integers:
        """Keep the support vectors, in the user's order, and return which rows of X they are."""
        order = origins.argsort()
        support = order[coefficients[order].any(axis=1) | keeps_all]
        self.support_, self.support_vectors_ = origins[support], X[support]
        self.dual_coef_ = coefficients[support].T
        return support

    def _check_settings(self) -> None:
        check_choice("kernel", self.kernel, ("fidelity", "projected"))
        check_choice("align", self.align, ("svc", "svr", "target", None))
        check_choice("gradient", self.gradient, ("auto", "exact", "parameter-shift", "spsa"))
        check_count("max_iter", self.max_iter)
        check_count("n_starts", self.n_starts)
        check_number("learning_rate", self.learning_rate, open_low=True)
        if self.subsample not in ("auto", None):
            check_count("subsample", self.subsample, low=2)
        for name in ("gamma", "power"):
            if (value := getattr(self, name)) != "auto":
                check_number(name, value, open_low=True)
        if isinstance(self.feature_map, BaseKernel):
            raise TypeError(
                "feature_map takes a map, not a kernel. Pass the kernel's feature_map, with "
                "kernel='projected' or kernel='fidelity'."
            )

    def _checkpoint(self, X: Floats, theta: Floats, problem: Problem) -> Checkpoint:
        if self.checkpoint_dir is None:
            return Checkpoint(None)
        identity = self.get_params(deep=False) | {"checkpoint_dir": None, "n_jobs": None}
        identity["feature_map"] = digest_of(self.feature_map_, X, theta), theta
        rng = device_rng(self.backend)
        return Checkpoint(self.checkpoint_dir, identity, X, vars(problem), rng=rng)

    def _align(
        self,
        kernel: BaseKernel,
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
        digest = partial(digest_of, self.feature_map_, X[rows]) if checkpoint.path else lambda _: ""
        loss = AlignmentLoss(
            kernel, X[rows], matrix_loss, theta, rigidity, gradient, seed, results, digest, keep
        )
        return align(loss, self.n_starts, self.max_iter, self.learning_rate)
