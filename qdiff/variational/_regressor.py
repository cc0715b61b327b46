"""The variational regressor."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin
from sklearn.utils.validation import check_array, validate_data

from qdiff._scaling import ScaleFreeRegressor
from qdiff.storage import schema
from qdiff.variational._base import VariationalEstimator
from qdiff.variational._data import Rows, rescaled, standardiser, weighted
from qdiff.variational._losses import REGRESSION


class QuantumRegressor(MultiOutputMixin, ScaleFreeRegressor, VariationalEstimator):
    """Regression by a variational circuit, with a linear readout of its expectations.

    It predicts ⟨O⟩ V + d, with the ⟨Z⟩ of a :class:`ReuploadingLayer` or the observables of an
    :class:`Ansatz`. In exact simulation it tries a narrow circuit and wide ones on held-out rows,
    and trains the best on all rows: that is what "auto" means below. Elsewhere it takes the narrow
    one. ``backend``, ``shots``, ``n_jobs`` and ``torch_device`` may be set anew after fitting, to
    predict elsewhere.

    Parameters
    ----------
    n_qubits : int or "auto", default="auto"
        A number rules out the wide designs. The narrow one has 4, or one for each output or class
        up to 8, or the wires of pairs in ``edges``.
    n_layers : int or "auto", default="auto"
        How many times the features are uploaded: 3 in the narrow design, and 2 in the wide ones.
    diff_method, edges, backend, shots
        As in :class:`ReuploadingLayer`. By default, a ring, exact results and parameter shift.
    ansatz : Ansatz, optional
        Your own circuit, in place of the built-in one.
    loss : {"auto", "squared_error", "absolute_error", "huber"} or callable, default="auto"
        Of the standardised targets; "auto" is the squared error. A function takes torch tensors
        ``(outputs, targets)``, and returns each row's loss or, if rows have no weights, the mean.
    optimizer : {"auto", "adam", "lbfgs", "spsa", "natural"} or callable, default="auto"
        Or a class of ``torch.optim``, its name, or a function that makes one from parameters. The
        narrow design takes Adam. L-BFGS takes all rows in each step, and no shots.
    learning_rate : float or "auto", default="auto"
        0.02, or 0.2 for the natural gradient. With F > 4 features, Adam gives w 2/√F of it.
    max_iter : int, default=300
        The most epochs for one design in one call of ``fit``.
    batch_size : int or "auto", default="auto"
        The most rows in a step. "auto" is about 128, less on small tables and more on large ones.
    penalty : {"auto", "sparse", "ridge"}, default="auto"
        "sparse", which the narrow design takes, drives the weights of useless features to zero.
    alpha : float or "auto", default="auto"
        The strength of the penalty: 0.25 in the narrow design.
    weight_scale : float or "auto", default="auto"
        The spread of the first weights. Raise it for targets that oscillate quickly.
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
    callback : callable, optional
        Called with the model, ready to predict, after each epoch of the design that is kept.
        Training stops if it returns True.
    standardize : bool, default=True
        Scale each feature and target to mean 0 and variance 1. Without it, features are neither
        tamed nor clipped.
    tame_tails : bool or "auto", default="auto"
        Map each heavy-tailed feature to normal scores. "auto" does, unless held-out rows object.
    clip : bool, default=True
        Hold each feature near its training range, beyond which the circuit would oscillate.
    readout : bool, default=True
        With False, output k is expectation k itself, and ``standardize`` maps targets to [-1, 1].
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
        The circuit, on the present backend. The built-in one takes what :meth:`angles` returns.
    layer_ : ReuploadingLayer or AnsatzLayer
        The trained layer. It takes what :meth:`inputs` returns.
    design_ : dict
        The parameters that "auto" stood for.
    readout_coef_, readout_intercept_ : ndarray of shapes (expectations, outputs) and (outputs,)
    x_mean_, x_scale_, y_mean_, y_scale_ : ndarray
        The standardisation of features and targets.
    x_knots_ : dict
        The quantiles of each feature that is tamed before that.
    x_range_ : ndarray of shape (2, features), or None
        Where the standardised features are clipped.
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

    _losses = REGRESSION
    _schema = VariationalEstimator._schema | schema(
        "n_outputs_", "y_mean_", "y_scale_", flat_target="_flat_target"
    )

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict the targets: shape (rows,) or (rows, outputs), as ``y`` was in ``fit``."""
        values = self._outputs(X) * self.y_scale_ + self.y_mean_
        return values[:, 0] if self._flat_target else values

    def _read(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None, warm: bool
    ) -> Rows:
        rows, given = validate_data(self, X, y, dtype=np.float64, multi_output=True, reset=not warm)
        targets = check_array(given, dtype=np.float64, ensure_2d=False, input_name="y")
        self._flat_target = targets.ndim == 1
        return weighted(rows, targets.reshape(len(targets), -1), sample_weight)

    def _with_targets(self, rows: Rows, warm: bool) -> tuple[Rows, int]:
        targets, n_outputs = np.asarray(rows.y), rows.y.shape[1]
        if not warm:
            self.n_outputs_ = n_outputs
            self.y_mean_, self.y_scale_ = standardiser(targets, "y", self.standardize, rows.weight)
            if self.standardize and not self.readout:
                half_range = np.ptp(targets, axis=0) / 2
                self.y_mean_ = targets.min(axis=0) + half_range
                self.y_scale_ = np.where(half_range > 0, half_range, 1.0)
        elif n_outputs != self.n_outputs_:
            raise ValueError(f"warm_start needs {self.n_outputs_} outputs; y has {n_outputs}.")
        return rows._replace(y=rescaled(targets, self.y_mean_, self.y_scale_, "y")), n_outputs
