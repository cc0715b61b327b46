"""The variational regressor."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin
from sklearn.utils.validation import check_array, validate_data

from qdiff._arrays import Floats
from qdiff._scaling import ScaleFreeRegressor
from qdiff.storage import schema
from qdiff.variational._base import VariationalEstimator
from qdiff.variational._data import rescaled, standardiser
from qdiff.variational._loss import squared_error


class QuantumRegressor(MultiOutputMixin, ScaleFreeRegressor, VariationalEstimator):
    """Regression by a data re-uploading circuit, with a linear readout of its ⟨Z⟩.

    It predicts ⟨Z⟩ V + d, with the ⟨Z⟩ of a :class:`ReuploadingLayer`, and minimises the mean
    squared error of the standardised targets with Adam. ``backend``, ``shots``, ``n_jobs`` and
    ``torch_device`` may be set anew after fitting, to predict elsewhere.

    Parameters
    ----------
    n_qubits : int or "auto", default="auto"
        "auto" is 4, or one for each output or class up to 8, or the wires of pairs in ``edges``.
    n_layers : int, default=3
        How many times the features are uploaded.
    diff_method, edges, backend, shots
        As in :class:`ReuploadingLayer`. By default, a ring, exact results and parameter shift.
    learning_rate : float, default=0.02
        Adam's rate. With F > 4 features, the weights w take 2/√F of it.
    max_iter : int, default=300
        The most epochs in one call of ``fit``.
    batch_size : int or "auto", default="auto"
        The most rows in a step. "auto" is about 128, less on small tables and more on large ones.
    alpha : float, default=0.25
        The strength of the penalty, which drives the weights of useless features to zero.
    weight_scale : float or "auto", default="auto"
        The spread of the first weights w. Raise it for targets that oscillate quickly.
    betas : pair of float, default=(0.9, 0.99)
        Adam's decay rates.
    averaging : float, default=0.95
        The decay of the running average of the weights, which is the fitted model. 0 turns it off.
    early_stopping : bool, default=True
        Hold out rows, stop when their loss no longer falls, and keep the best epoch. Where fewer
        than 5 would be held out, the training loss is watched instead.
    validation_fraction : float, default=0.15
        The share of rows to hold out, at most 10,000 of them.
    n_iter_no_change : int, default=30
        The epochs without gain after which early stopping stops.
    threshold : float, default=0
        Stop as soon as an epoch's training loss is below this.
    standardize : bool, default=True
        Scale each feature and target to mean 0 and variance 1.
    readout : bool, default=True
        With False, output k is ⟨Z⟩ of wire k itself, and ``standardize`` maps targets to [-1, 1].
    warm_start : bool, default=False
        Go on from the last fit, with its weights, scaling and optimiser.
    checkpoint_dir : path-like, optional
        Keep a checkpoint there. After a crash, the same fit resumes from it.
    torch_device : str, default="cpu"
        "cuda" trains and predicts on a GPU.
    n_jobs : int, optional
        joblib workers for predicting more than 16,384 rows. Results do not depend on it.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int or generator, optional
        Seeds the weights, the batches and the shots.

    Attributes
    ----------
    qnode_ : QNode
        The circuit, on the present backend. It takes what :meth:`angles` returns.
    layer_ : ReuploadingLayer
        The trained layer. It takes standardised features.
    readout_coef_, readout_intercept_ : ndarray of shapes (n_qubits, outputs) and (outputs,)
    x_mean_, x_scale_, y_mean_, y_scale_ : ndarray
        The standardisation of features and targets.
    loss_curve_, validation_curve_ : list of float
        Each epoch's loss, without the penalty, on the training and on the held-out rows.
    n_iter_, n_steps_, n_qubits_, n_outputs_, n_features_in_ : int

    Examples
    --------
    >>> X = np.linspace(-1, 1, 50)[:, None]
    >>> model = QuantumRegressor(random_state=0).fit(X, np.sin(2 * X[:, 0]))
    >>> model.predict([[0.5]]).round(1)
    array([0.8])
    """

    _loss = staticmethod(squared_error)
    _schema = VariationalEstimator._schema | schema(
        "n_outputs_", "y_mean_", "y_scale_", flat_target="_flat_target"
    )

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict the targets: shape (rows,) or (rows, outputs), as ``y`` was in ``fit``."""
        values = self._outputs(X) * self.y_scale_ + self.y_mean_
        return values[:, 0] if self._flat_target else values

    def _targets(self, X: ArrayLike, y: ArrayLike, warm: bool) -> tuple[Floats, np.ndarray, int]:
        rows, given = validate_data(self, X, y, dtype=np.float64, multi_output=True, reset=not warm)
        targets = check_array(given, dtype=np.float64, ensure_2d=False, input_name="y")
        self._flat_target = targets.ndim == 1
        targets = targets.reshape(len(targets), -1)
        n_outputs = targets.shape[1]
        if not warm:
            self.n_outputs_ = n_outputs
            self.y_mean_, self.y_scale_ = standardiser(targets, "y", self.standardize)
            if self.standardize and not self.readout:
                half_range = np.ptp(targets, axis=0) / 2
                self.y_mean_ = targets.min(axis=0) + half_range
                self.y_scale_ = np.where(half_range > 0, half_range, 1.0)
        elif n_outputs != self.n_outputs_:
            raise ValueError(f"warm_start needs {self.n_outputs_} outputs; y has {n_outputs}.")
        return rows, rescaled(targets, self.y_mean_, self.y_scale_, "y"), n_outputs
