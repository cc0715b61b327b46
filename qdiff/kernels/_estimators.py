"""scikit-learn estimators on trainable quantum kernels."""

from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass
from itertools import combinations
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from qdiff._arrays import Floats
from qdiff._fitting import all_or_nothing
from qdiff._limits import check_number
from qdiff._scaling import ScaleFreeRegressor, check_range, moments
from qdiff.kernels._problems import SOLVER_TOLERANCE, Classification, Regression
from qdiff.kernels._rows import merge_rows
from qdiff.kernels._training import TrainableMachine
from qdiff.storage import schema

MAX_CLASSES = 100


@dataclass(eq=False, repr=False)
class QuantumSVC(ClassifierMixin, TrainableMachine):
    """A support vector classifier whose quantum kernel is trained too.

    The fit first *aligns* the kernel: it trains the map's parameters θ to minimise the optimum of
    the SVM's dual, Σ αᵢ − ½ Σ αᵢαⱼyᵢyⱼ K(xᵢ, xⱼ), as in Glick et al., arXiv:2105.03406.

    Parameters
    ----------
    feature_map : CovariantMap, ZZMap, TableMap or FeatureMap, optional
        By default a :class:`TableMap`. It is left as it is; the trained one is ``feature_map_``.
    C : float or "auto", default="auto"
        The penalty on errors, as in ``sklearn.svm.SVC``. By default it is 1 during alignment, and
        is then chosen from 1/4 to 16,384 by cross-validation, together with the kernel's width.
        That search runs no extra circuits on a processor. With fewer than 25 rows, C stays 1.
    align : {"svc", "target", None}, default="svc"
        Train θ by the SVM's dual loss, by centred target alignment, or not at all.
    class_weight : dict or "balanced", optional
        Multiplies C for each class.
    kernel : {"fidelity", "projected"}, default="fidelity"
        :class:`FidelityKernel` or :class:`ProjectedKernel`. The latter ignores ``power``,
        ``diagonal`` and ``tolerance``, and by default gives a :class:`TableMap` one wire for each
        feature.
    gamma : float or "auto", default="auto"
        The projected kernel's γ. By default it is chosen with C.
    gradient : {"auto", "exact", "parameter-shift", "spsa"}, default="auto"
        By default exact on "auto", qdiff.batch and default.qubit without shots, if torch can
        differentiate the map. Otherwise SPSA, which takes two matrices in each step.
    max_iter : int, default=20
        The most steps of alignment.
    n_starts : int, default=8
        How many values of θ are tried before the descent, including the map's own. A covariant map
        spreads them over a period, a ZZ map repeatedly halves θ, and other maps try only their own.
    learning_rate : float, default=0.1
        Adam's initial rate, with shots or SPSA. Exact losses are minimised by L-BFGS instead.
    subsample : int, "auto" or None, default="auto"
        The most rows that alignment uses: by default 512 with exact gradients, else 64. The final
        machine is fitted to all rows.
    scale : bool or "auto", default="auto"
        Standardise the features. By default that is done only for a :class:`TableMap`, and heavy
        tails are first made normal if that helps in cross-validation.
    power : float or "auto", default="auto"
        Each entry of the kernel is raised to this power, and the solver sees the positive
        semidefinite part of the result. For a :class:`TableMap` whose bandwidth is open or whose
        matrix is measured, "auto" is chosen by cross-validation. Otherwise it is 1, unless nine
        rows in ten have no fidelity above 0.1 with another row, as happens on many wires. It then
        takes the median row's highest fidelity to 0.5.
    backend, shots, diagonal, tolerance, n_jobs, torch_device, dtype
        As in :class:`FidelityKernel`. A fitted model predicts with their current values.
    random_state : int, Generator or None, default=None
        Seeds the subsample, SPSA and the shots.
    checkpoint_dir : path-like, optional
        A folder in which alignment keeps its progress, so that a broken fit resumes.

    Attributes
    ----------
    theta_ : float or ndarray
        The trained parameters.
    feature_map_ : feature map
        A copy of the map that holds ``theta_``, and any bandwidth that was chosen.
    loss_curve_ : list of float
        The loss at the map's own θ, at the best start if there are several, and at each step.
    classes_ : ndarray of shape (n_classes,)
    support_ : ndarray of shape (n_support,)
        The indices of the support vectors in the training data. Equal rows count as one.
    support_vectors_ : ndarray of shape (n_support, n_features)
        As :meth:`scaled` gives them.
    support_features_ : ndarray of shape (n_support, 3 * n_wires) or None
        Their expectations, for a projected kernel. Prediction then runs the new rows alone.
    dual_coef_ : ndarray of shape (n_classes * (n_classes - 1) / 2, n_support)
        With ``intercept_``, one SVM for each pair of classes, positive for the later class.
    gram_ : ndarray or None
        The training matrix, if it was measured: one row for each distinct training row, in order.
    C_, power_ : float
        The penalty, and the power of K that the solver saw.
    gamma_ : float or None
        The γ of a projected kernel.

    Examples
    --------
    >>> X, y = [[0, 0], [0, 1], [3, 0], [3, 1]], ["left", "left", "right", "right"]
    >>> print(QuantumSVC().fit(X, y).predict([[2.5, 0.5]]))
    ['right']
    """

    align: str | None = "svc"
    _: KW_ONLY
    class_weight: Mapping[Hashable, float] | str | None = None

    _schema = TrainableMachine._schema | schema("class_weight", "classes_")

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Align the kernel, then fit the classifier. ``sample_weight`` multiplies each row's C."""
        rows, names = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(names)
        origins, counts = merge_rows(rows, np.unique(names, return_inverse=True)[1], sample_weight)
        classes, labels = np.unique(names[origins], return_inverse=True)
        if not 2 <= len(classes) <= MAX_CLASSES:
            found = f"one class only, {classes[0]}" if len(classes) == 1 else f"{len(classes):,}"
            raise ValueError(f"QuantumSVC needs from 2 to {MAX_CLASSES} classes; y has {found}.")
        factors = compute_class_weight(
            self.class_weight, classes=classes, y=names[origins], sample_weight=counts
        )
        for factor in factors:
            check_number("Each class_weight", factor, open_low=True)
        problem = Classification(labels, counts * factors[labels], self._first_C())
        self._fit(rows[origins], origins, counts, problem)
        self.classes_ = classes
        return self

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return the margin, of shape (rows,), or for more classes a score for each of them.

        As in ``sklearn.svm.SVC``, a score is the class's votes among the pairwise machines, plus
        less than a third from their margins, which breaks ties.
        """
        margins = self._scores(X)
        if len(self.classes_) == 2:
            return margins[:, 0]
        pairs = np.array(list(combinations(range(len(self.classes_)), 2)))
        earlier, later = np.eye(len(self.classes_))[pairs.T]
        votes = (margins > 0) @ later + (margins <= 0) @ earlier
        confidence = margins @ (later - earlier)
        return votes + confidence / (3 * (np.abs(confidence) + 1))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the class of each row."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]


@dataclass(eq=False, repr=False)
class QuantumSVR(ScaleFreeRegressor, TrainableMachine):
    """Support vector regression whose quantum kernel is trained too.

    It predicts Σ βᵢ K(xᵢ, x) + b, and aligns θ as :class:`QuantumSVC` does.

    Parameters
    ----------
    feature_map, C
        As in :class:`QuantumSVC`.
    align : {"svr", "target", None}, default="svr"
        Train θ by the solver's dual loss, by centred target alignment, or not at all.
    epsilon : float, default=0.1
        Errors up to this size cost nothing. Where the features are standardised the target is
        too, and ``epsilon`` and ``C`` are in units of its standard deviation.
    kernel, gamma, gradient, max_iter, n_starts, learning_rate, subsample, scale, power
        As in :class:`QuantumSVC`.
    backend, shots, diagonal, tolerance, n_jobs, torch_device, dtype, random_state, checkpoint_dir
        As in :class:`QuantumSVC`.

    Attributes
    ----------
    theta_, feature_map_, loss_curve_, support_, support_vectors_, dual_coef_, intercept_
        As in :class:`QuantumSVC`.
    C_, power_, gamma_, support_features_
        As in :class:`QuantumSVC`.

    Examples
    --------
    >>> X = np.linspace(-1, 1, 20)[:, None]
    >>> QuantumSVR().fit(X, X[:, 0] ** 2).score(X, X[:, 0] ** 2) > 0.9
    True
    """

    align: str | None = "svr"
    _: KW_ONLY
    epsilon: float = 0.1

    _schema = TrainableMachine._schema | schema("epsilon")

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Align the kernel, then fit the regressor. ``sample_weight`` multiplies each row's C."""
        rows, values = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        origins, counts = merge_rows(rows, values.astype(float), sample_weight)
        targets = values[origins].astype(float)
        mean, spread = moments(targets, "y", counts) if self._scales() else (0.0, 1.0)
        epsilon = check_number("epsilon", self.epsilon)
        problem = Regression((targets - mean) / spread, counts, self._first_C(), epsilon)
        if not self._scales():
            # A prediction is within C a row of the intercept, which need not reach an outlier.
            most = max(1e6, problem.C * counts.sum())
            check_range(np.quantile(targets, [0.25, 0.75]), "y", "set scale=True", 0, most)
            check_range(targets, "y", "set scale=True", SOLVER_TOLERANCE, np.inf)
        self._fit(rows[origins], origins, counts, problem)
        for solution in filter(None, (self.__dict__, self._fallback)):
            solution["dual_coef_"] = spread * solution["dual_coef_"]
            solution["intercept_"] = spread * solution["intercept_"] + mean
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the prediction for each row."""
        return self._scores(X)[:, 0]
