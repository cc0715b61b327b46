"""The variational classifier."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from qdiff._arrays import Floats
from qdiff._limits import check_number
from qdiff.storage import schema
from qdiff.variational._base import VariationalEstimator
from qdiff.variational._data import Rows, weighted
from qdiff.variational._losses import CLASSIFICATION


@dataclass(eq=False, repr=False)
class QuantumClassifier(ClassifierMixin, VariationalEstimator):
    """Classification by a variational circuit, with a softmax readout of its expectations.

    It takes two classes or more. Its other parameters and attributes are those of
    :class:`QuantumRegressor`, with one output for each class and no scaling of targets.

    Parameters
    ----------
    loss : {"auto", "log_loss", "hinge", "squared_error"} or callable, default="auto"
        "auto" is the cross-entropy, and the squared error is that of the probabilities. A function
        takes torch tensors of logits, and of labels as indices into ``classes_``.
    class_weight : "balanced" or dict, optional
        How much the rows of each label count beside the others.

    Attributes
    ----------
    classes_ : ndarray
        The labels, in the order of the columns of :meth:`predict_proba`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> QuantumClassifier(max_iter=30, random_state=0).fit(X, y).predict(X[[0, 50, 100]])
    array([0, 1, 2])
    """

    class_weight: str | dict[object, float] | None = field(default=None, kw_only=True)

    _losses = CLASSIFICATION
    _schema = VariationalEstimator._schema | schema("class_weight", "classes_")
    _if_missing = VariationalEstimator._if_missing | {"class_weight": None}

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """The probability of each class, of shape (rows, classes)."""
        return softmax(self._outputs(X), axis=1)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The most probable class of each row."""
        likeliest = self._outputs(X).argmax(axis=1)
        return self.classes_[likeliest]

    def _read(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None, warm: bool
    ) -> Rows:
        features, names = validate_data(self, X, y, dtype=np.float64, reset=not warm)
        check_classification_targets(names)
        labels = np.unique(np.asarray(weighted(features, names, sample_weight).y))
        if not warm:
            if len(labels) < 2:
                raise ValueError(f"y holds only one class, {labels[0]}. It needs two or more.")
            self.classes_ = labels
        elif new := set(labels.tolist()) - set(self.classes_.tolist()):
            raise ValueError(f"warm_start cannot add classes; y has the new labels {sorted(new)}.")
        return weighted(features, np.searchsorted(self.classes_, names), sample_weight)

    def _with_targets(self, rows: Rows, warm: bool) -> tuple[Rows, int]:
        return rows, len(self.classes_)

    def _importance(self, rows: Rows) -> Floats | None:
        if self.class_weight is None:
            return None
        codes = np.asarray(rows.y)
        if self.class_weight == "balanced":
            return 1 / np.bincount(codes, rows.weight)[codes]
        if not isinstance(self.class_weight, dict):
            raise ValueError(
                'class_weight must be "balanced" or a dict from labels to weights; '
                f"got {self.class_weight!r}."
            )
        labels = self.classes_.tolist()
        # A fold may lack a rare class, but a label beside a class without weight is misspelt.
        if (unknown := self.class_weight.keys() - labels) and labels - self.class_weight.keys():
            raise ValueError(f"class_weight names {unknown.pop()!r}, which is no label in y.")
        given = [self.class_weight.get(label, 1) for label in labels]
        weights = np.array([check_number("Each class_weight", weight) for weight in given])
        if not weights[codes].any():
            raise ValueError("class_weight gives every row a weight of zero.")
        return weights[codes]
