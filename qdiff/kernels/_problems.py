"""The learning problems, as functions of a Gram matrix: their solutions, and alignment losses."""

import math
import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np
from scipy.special import expit
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC, SVR

from qdiff._arrays import Floats, Integers

# libsvm's default leaves enough noise in the dual optimum to stop a line search.
SOLVER_TOLERANCE, _ALIGNMENT_TOLERANCE = 1e-3, 1e-5
_OUTLIER_REACH = 20  # interquartile ranges
# A held-out row counts as half an error on the boundary, and as 1/150 of one on the margin.
_STEEPNESS = 5


@dataclass
class Problem(ABC):
    """Targets and weights of the training rows, and the solver's settings."""

    targets: np.ndarray
    weights: Floats
    C: float

    @abstractmethod
    def solve(
        self, gram: Floats, tol: float = SOLVER_TOLERANCE, max_iter: int = -1
    ) -> tuple[Floats, Floats]:
        """Return coefficients (rows, outputs) and intercepts: scores are K @ coef + intercept."""

    @abstractmethod
    def prediction_loss(self, scores: Floats) -> float:
        """The weighted sum of these rows' losses, given each machine's output for each."""

    @abstractmethod
    def errors(self, scores: Floats) -> Floats:
        """Each row's weighted error, as the estimator's score counts it."""

    @abstractmethod
    def ideal_features(self) -> Floats:
        """Rows whose inner products are the kernel that would fit the targets best."""

    @abstractmethod
    def _linear_term(self, coefficients: Floats) -> float:
        """The part of the dual objective that has no kernel in it."""

    def solve_within(
        self, gram: Floats, max_iter: int, tol: float = SOLVER_TOLERANCE
    ) -> tuple[Floats, Floats, bool]:
        """`solve` in at most ``max_iter`` steps, and say whether that was enough."""
        with (
            warnings.catch_warnings(record=True, action="always") as caught,
            config_context(assume_finite=True, skip_parameter_validation=True),
        ):
            coefficients, intercepts = self.solve(gram, tol, max_iter)
        return coefficients, intercepts, all(w.category is not ConvergenceWarning for w in caught)

    def folds(self, count: int) -> Integers:
        """The fold that holds out each row, or −1 for none."""
        return np.arange(len(self.targets)) % count

    def choose_rows(self, count: int, rng: np.random.Generator) -> Integers:
        """Draw about ``count`` rows that stand for all."""
        return np.sort(rng.permutation(len(self.targets))[:count])

    def without_outliers(self) -> Self:
        """The problem with its wildest targets pulled in, so that none decides a search alone."""
        return self

    def without_names(self) -> Self:
        """The same problem, in a form that does not depend on how the targets were coded."""
        return self

    def restrict(self, rows: Integers) -> Self:
        return replace(self, targets=self.targets[rows], weights=self.weights[rows])

    def dual_loss(self, gram: Floats) -> tuple[float, Floats]:
        """The dual optimum and its derivative by the matrix, in which the optimal α is constant."""
        coefficients, _ = self.solve(gram, _ALIGNMENT_TOLERANCE)
        cotangent = -0.5 * coefficients @ coefficients.T
        return self._linear_term(coefficients) + float(np.vdot(cotangent, gram)), cotangent

    def target_loss(self, gram: Floats) -> tuple[float, Floats]:
        """One minus the centred kernel-target alignment, and its derivative by the matrix."""
        shares = self.weights / self.weights.sum()
        features = self.ideal_features()
        features = features - shares @ features
        ideal = features @ features.T
        means = gram @ shares
        centred = gram - means - means[:, None] + shares @ means
        measure = np.outer(shares, shares)
        size, ideal_size = (np.sqrt(np.vdot(measure, m**2)) for m in (centred, ideal))
        if size * ideal_size < 1e-15:
            return 1.0, np.zeros_like(gram)
        alignment = float(np.vdot(measure, centred * ideal) / (size * ideal_size))
        return 1 - alignment, measure * (alignment * centred / size - ideal / ideal_size) / size


class Classification(Problem):
    """Targets are 0, 1, …; each pair of classes has a machine, positive for the later class."""

    def solve(
        self, gram: Floats, tol: float = SOLVER_TOLERANCE, max_iter: int = -1
    ) -> tuple[Floats, Floats]:
        svm = SVC(kernel="precomputed", C=self.C, tol=tol, max_iter=max_iter, random_state=0)
        svm.fit(gram, self.targets, self.weights)
        # scikit-learn turns libsvm's signs round when there are two classes, and only then.
        sign = 1 if len(svm.classes_) == 2 else -1
        pairs = list(combinations(range(len(svm.classes_)), 2))
        coefficients = np.zeros((len(gram), len(pairs)))
        owners = np.repeat(np.arange(len(svm.classes_)), svm.n_support_)
        for column, (earlier, later) in enumerate(pairs):
            for own, row in ((earlier, later - 1), (later, earlier)):
                mine = owners == own
                coefficients[svm.support_[mine], column] = sign * svm.dual_coef_[row, mine]
        return coefficients, sign * svm.intercept_

    def prediction_loss(self, scores: Floats) -> float:
        """A smooth count of errors, which tells settings apart on far fewer rows than the count."""
        return float(self.weights @ expit(-_STEEPNESS * self._margins(scores)))

    def errors(self, scores: Floats) -> Floats:
        return self.weights * (self._margins(scores) <= 0)

    def _margins(self, scores: Floats) -> Floats:
        """Each row's least margin, among the machines of its own class."""
        n_classes = (1 + math.isqrt(1 + 8 * scores.shape[1])) // 2  # from the number of pairs
        earlier, later = np.triu_indices(n_classes, 1)
        own = self.targets[:, None]
        margins = np.select([own == later, own == earlier], [scores, -scores], np.inf)
        return margins.min(axis=1)

    def folds(self, count: int) -> Integers:
        """Each class is spread over the folds. Its only row is never held out."""
        places = self.targets.argsort(kind="stable").argsort()
        return np.where(np.bincount(self.targets)[self.targets] > 1, places % count, -1)

    def ideal_features(self) -> Floats:
        return np.eye(self.targets.max() + 1)[self.targets]

    def _linear_term(self, coefficients: Floats) -> float:
        return float(np.abs(coefficients).sum())

    def choose_rows(self, count: int, rng: np.random.Generator) -> Integers:
        """Draw each class in proportion, but at least two rows of it."""
        chosen = []
        for label in np.unique(self.targets):
            rows = rng.permutation(np.flatnonzero(self.targets == label))
            chosen.append(rows[: max(2, count * len(rows) // len(self.targets))])
        return np.sort(np.concatenate(chosen))

    def without_names(self) -> Self:
        # Numbered as they first appear.
        _, first = np.unique(self.targets, return_index=True)
        return replace(self, targets=first.argsort().argsort()[self.targets])


@dataclass
class Regression(Problem):
    """ε-insensitive regression."""

    epsilon: float

    def solve(
        self, gram: Floats, tol: float = SOLVER_TOLERANCE, max_iter: int = -1
    ) -> tuple[Floats, Floats]:
        svm = SVR(kernel="precomputed", C=self.C, epsilon=self.epsilon, tol=tol, max_iter=max_iter)
        svm.random_state = 0  # unused by the solver, but else drawn from the global generator
        svm.fit(gram, self.targets, self.weights)
        coefficients = np.zeros((len(gram), 1))
        coefficients[svm.support_] = svm.dual_coef_.T
        return coefficients, svm.intercept_

    def without_outliers(self) -> Self:
        low, high = np.quantile(self.targets, [0.25, 0.75])
        reach = _OUTLIER_REACH * (high - low) or np.inf
        return replace(self, targets=self.targets.clip(low - reach, high + reach))

    def prediction_loss(self, scores: Floats) -> float:
        return float(self.errors(scores).sum())

    def errors(self, scores: Floats) -> Floats:
        return self.weights * (scores[:, 0] - self.targets) ** 2

    def ideal_features(self) -> Floats:
        return self.targets[:, None]

    def _linear_term(self, coefficients: Floats) -> float:
        return float(self.targets @ coefficients[:, 0] - self.epsilon * np.abs(coefficients).sum())
