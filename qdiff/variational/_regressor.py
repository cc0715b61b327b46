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

    It applies a linear output layer to the ⟨Z⟩ of a :class:`ReuploadingLayer`, or to the
    expectation values of an :class:`Ansatz`.

    A *design* is a circuit size with an optimiser and a penalty, and fills in the parameters that
    are "auto". In exact simulation, a fit compares a narrow design with several wide ones on
    held-out rows, and trains the best on all rows. Elsewhere it takes the narrow design.

    To predict elsewhere, change ``backend``, ``shots``, ``n_jobs`` or ``torch_device`` after
    fitting.

    Parameters
    ----------
    n_qubits : int or "auto", default="auto"
        Giving a number rules out the wide designs. The narrow design has 4 qubits, or one for each
        output or class up to 8. If ``edges`` lists pairs, it has their wires.
    n_layers : int or "auto", default="auto"
        How many times the features are uploaded: 3 in the narrow design, and 2 in the wide ones.
    diff_method, edges, backend, shots
        As in :class:`ReuploadingLayer`. By default, a ring, exact results and parameter shift.
    ansatz : Ansatz, optional
        Your own circuit, in place of the built-in one.
    loss : {"auto", "squared_error", "absolute_error", "huber"} or callable, default="auto"
        "auto" is the squared error. A function takes torch tensors ``(outputs, targets)``, with the
        targets standardised, and returns each row's loss. If rows have no weights, it may return
        their mean.
    optimizer : {"auto", "adam", "lbfgs", "spsa", "natural"} or callable, default="auto"
        You may also give a class of ``torch.optim``, its name, or a function that makes an
        optimiser from parameters. The narrow design uses Adam. L-BFGS uses all rows in each step,
        and cannot run with shots.
    learning_rate : float or "auto", default="auto"
        "auto" is 0.02, or 0.2 for the natural gradient. With F > 4 features, Adam trains the
        features' weights at 2/√F times this rate.
    max_iter : int, default=300
        The most epochs for one design in one call of ``fit``.
    batch_size : int or "auto", default="auto"
        The most rows in a step. "auto" is about 128, less on small tables and more on large ones.
    penalty : {"auto", "sparse", "ridge"}, default="auto"
        "sparse" drives the weights of useless features to zero. The narrow design uses it, and the
        wide ones use "ridge".
    alpha : float or "auto", default="auto"
        The strength of the penalty: 0.25 in the narrow design.
    weight_scale : float or "auto", default="auto"
        The standard deviation of the initial weights. Raise it for targets that oscillate quickly.
    betas : pair of float, default=(0.9, 0.99)
        Adam's decay rates.
    averaging : float, default=0.95
        The fitted model is a running average of the weights, with this decay. 0 turns it off.
    early_stopping : bool, default=True
        Hold out rows, stop when their loss no longer falls, and keep the best epoch. Where fewer
        than 5 would be held out, the training loss is watched instead.
    validation_fraction : float, default=0.15
        The share of rows to hold out, at most 10,000 of them.
    n_iter_no_change : int, default=30
        Early stopping ends training after this many epochs without improvement.
    threshold : float, default=0
        Stop as soon as an epoch's training loss is below this.
    callback : callable, optional
        Called with the model, ready to predict, after each epoch of the design that is kept.
        Training stops if it returns True.
    standardize : bool, default=True
        Scale each feature and target to mean 0 and variance 1. False also turns off ``tame_tails``
        and ``clip``.
    tame_tails : bool or "auto", default="auto"
        Map each heavy-tailed feature to a normal distribution through its quantiles. "auto" does so
        unless the held-out rows are predicted better without it.
    clip : bool, default=True
        Hold each feature near its training range, beyond which the circuit would oscillate.
    readout : bool, default=True
        Use the linear output layer. With False, output k is expectation value k itself, and
        ``standardize`` maps the targets to [-1, 1].
    warm_start : bool, default=False
        Continue from the last fit, with its design, weights, scaling and optimiser.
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
        For each heavy-tailed feature, the quantiles through which it is mapped before that.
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
