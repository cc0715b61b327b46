"""What the classifier and the regressor share: their settings, and how they score new rows."""

import os
import warnings
from copy import copy
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from qdiff._arrays import Floats, Integers, TorchDevice, to_numpy
from qdiff._limits import check_choice
from qdiff._parallel import blocks
from qdiff._scaling import tame
from qdiff._seeding import Seed, rng_for
from qdiff.devices import Backend, make_device, placement_of, traits_of
from qdiff.kernels._base import BaseKernel
from qdiff.kernels._kernel import FidelityKernel
from qdiff.kernels._map import BaseMap
from qdiff.kernels._power import to_power
from qdiff.kernels._projected import ProjectedKernel, SelfScaledKernel, gaussian
from qdiff.kernels._sampled import repair
from qdiff.kernels._table import TableMap
from qdiff.storage import Storable, Stored, schema

# The settings that the estimators pass on to either kernel.
_KERNEL_OPTIONS = ("backend", "shots", "n_jobs", "torch_device", "dtype", "random_state")
# Entries of the matrix that prediction holds at once.
_BLOCK = 2**24


class Fitted:
    """What a fit sets, and prediction reads."""

    knots_: dict[int, Floats]
    mean_: Floats | float
    scale_: Floats | float
    feature_map_: BaseMap
    C_: float
    gamma_: float | None
    power_: float
    gram_: Floats | None
    support_: Integers
    support_vectors_: Floats
    support_features_: Floats | None
    dual_coef_: Floats
    intercept_: Floats
    _projection: Floats | None = None
    #: The attributes that differ in a machine at C = 1, where an exact fit chose a larger C.
    _fallback: dict[str, Any] | None = None


@dataclass(eq=False, repr=False)
class KernelMachine(Fitted, Storable, BaseEstimator):
    """A support vector machine on a trainable quantum kernel."""

    feature_map: BaseMap | None = None
    C: float | Literal["auto"] = "auto"
    align: str | None = None
    _: KW_ONLY
    kernel: str = "fidelity"
    gamma: float | Literal["auto"] = "auto"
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
        *(
            "subsample",
            "scale",
            "power",
            "checkpoint_dir",
            "diagonal",
            "tolerance",
            *_KERNEL_OPTIONS,
        ),
        *("n_features_in_", "feature_names_in_", "mean_", "scale_", "power_", "gram_"),
        *("feature_map_", "theta_", "loss_curve_", "n_iter_"),
        *("support_", "support_vectors_", "dual_coef_", "intercept_"),
        *("kernel", "gamma", "C_", "gamma_", "knots_", "support_features_"),
        projection="_projection",
        fallback="_fallback",
        placement="_placement",
    )
    _if_missing = {"kernel": "fidelity", "gamma": "auto"}  # noqa: RUF012

    @classmethod
    def _from_stored(cls, state: Stored) -> Self:
        if "feature_map_" in state:  # before format 3, a fit chose none of these
            state = {"C_": state["C"], "gamma_": None, "knots_": {}} | state
        return super()._from_stored(state)

    @property
    def kernel_(self) -> FidelityKernel | ProjectedKernel:
        """The trained kernel, on the current ``backend`` and ``shots``. It takes `scaled` rows."""
        check_is_fitted(self, "feature_map_")
        kernel = self._kernel(self.gamma_ is not None, self.gamma_)
        if traits_of(self.backend).costs_money:
            kernel.__dict__["_placement"] = placement_of(self)
        return kernel

    def scaled(self, X: ArrayLike) -> Floats:
        """Return the rows as the feature map gets them, after any scaling and clipping."""
        check_is_fitted(self, "feature_map_")
        rows = validate_data(self, X, dtype=np.float64, reset=False)
        return self._clip((tame(rows, self.knots_) - self.mean_) / self.scale_)

    def gram(self, X: ArrayLike, Y: ArrayLike | None = None) -> Floats:
        """Return the matrix that the solver sees: rows scaled, θ trained and the power applied.

        Give it to ``SVC(kernel="precomputed")`` to try other values of C with no new circuits.
        Without ``Y`` it is a training matrix, and so positive semidefinite.
        """
        kernel, rows = self.kernel_, self.scaled(X)
        others = rows if Y is None else self.scaled(Y)
        if isinstance(kernel, ProjectedKernel):
            return kernel(rows, others)
        kernel.repair = False
        is_training = np.array_equal(rows, others)
        if self._projection is not None and self._is_exact():
            left = self._against_support(kernel, rows) @ self._projection
            if is_training:
                return left @ left.T
            return left @ (self._against_support(kernel, others) @ self._projection).T
        gram = to_power(kernel(rows, others), self.power_)
        if is_training and not (self._is_exact() and self.power_.is_integer()):
            return repair(gram, rows, self.diagonal == "assumed")
        return gram

    def _kernel(self, is_projected: bool, gamma: float | None) -> FidelityKernel | ProjectedKernel:
        options = {name: getattr(self, name) for name in _KERNEL_OPTIONS}
        if is_projected:
            kind = SelfScaledKernel if gamma is None else ProjectedKernel
            return kind(self.feature_map_, gamma, **options)
        options |= {"diagonal": self.diagonal, "tolerance": self.tolerance}
        return FidelityKernel(self.feature_map_, **options)

    def _share_a_device(self, kernel: BaseKernel, X: Floats) -> None:
        """All calls share one device if it is paid for, and so one processor and one journal."""
        n_wires = kernel.count_wires(X.shape[1])
        if traits_of(self.backend).costs_money:
            rng, placement = rng_for(self.random_state, X), placement_of(self)
            kernel.backend = make_device(
                self.backend, n_wires, random_state=rng, placement=placement
            )

    def _scales(self) -> bool:
        check_choice("scale", self.scale, ("auto", True, False))
        table_map = self.feature_map is None or isinstance(self.feature_map, TableMap)
        return table_map if self.scale == "auto" else bool(self.scale)

    def _is_exact(self) -> bool:
        return self.shots is None and not self.tolerance and traits_of(self.backend).is_exact

    def _clip(self, X: Floats) -> Floats:
        return self.feature_map_.clip(X) if self._scales() else X

    def _against_support(self, kernel: FidelityKernel | ProjectedKernel, rows: Floats) -> Floats:
        if isinstance(kernel, ProjectedKernel):
            features = kernel.features(rows)
            return to_numpy(gaussian(features, self.support_features_, kernel._gamma(features)))
        return to_power(kernel(rows, self.support_vectors_), self.power_)

    def _scores(self, X: ArrayLike) -> Floats:
        """The output of each machine, from the kernel against the support vectors alone."""
        kernel, machine = self.kernel_, self._machine_for_noise()
        rows, kernel.feature_map = machine.scaled(X), machine.feature_map_
        self._share_a_device(kernel, rows)
        if isinstance(kernel, FidelityKernel):
            kernel.repair = False
        scores = [
            machine._against_support(kernel, rows[block]) @ machine.dual_coef_.T
            for block in blocks(len(rows), max(1, _BLOCK // max(len(machine.support_), 1)))
        ]
        return np.concatenate(scores) + machine.intercept_

    def _machine_for_noise(self) -> Self:
        """This machine, or the one at C = 1 if noise would drown the C of an exact fit.

        Shots put an error of up to ‖coefficients‖ / (2 √shots) on a margin of 1. Below a third
        of that, the model stays the one that was fitted, and its shots average out.
        """
        if self._fallback is None:
            return self
        # An SVR's coefficients are in its target's unit, which those at C = 1 reach.
        margin = np.abs(self._fallback["dual_coef_"]).max(initial=0.0)
        norm = np.hypot.reduce(self.dual_coef_, axis=-1, initial=0.0).max()  # squares may overflow
        has_few_shots = self.shots is not None and norm / (2 * self.shots**0.5) > margin / 3
        if traits_of(self.backend).is_exact and not has_few_shots:
            return self
        cause = f"{self.shots:,} shots" if has_few_shots else "this backend"
        warnings.warn(
            f"C={self.C_:g} was chosen for an exact kernel, and magnifies the noise of {cause}, "
            "so this prediction uses C=1. Fit with that noise to choose C for it.",
            stacklevel=2,
        )
        machine = copy(self)
        machine.__dict__.update(self._fallback)
        return machine
