"""The estimator that takes noise out of measured expectation values."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from qdiff._arrays import Floats
from qdiff._fitting import all_or_nothing
from qdiff._limits import check_choice, check_count, require_memory
from qdiff._seeding import Seed, make_rng
from qdiff.devices import Backend, TrajectoryDevice
from qdiff.diffusion.mitigation.backend import noisy_row_device
from qdiff.diffusion.mitigation.expval.decay import N_DRAWS
from qdiff.diffusion.mitigation.expval.estimate import ExpvalEstimate, joined
from qdiff.diffusion.mitigation.expval.family import Family, noise_on
from qdiff.diffusion.mitigation.expval.known import Known, answers_of
from qdiff.diffusion.mitigation.expval.learner import (
    ITERATIONS,
    MAX_KNOWN,
    METHODS,
    check_gains,
    learn,
    schedule_of,
)
from qdiff.diffusion.mitigation.expval.runs import ByGain
from qdiff.diffusion.mitigation.expval.tracing import Traced, check_inputs, trace_rows
from qdiff.noise import Noise
from qdiff.storage import Storable, schema

_MOST_EXAMPLES = 32
_LEAST_ERROR = 1e-4
_LARGEST_VALUE = 2.0  # readout correction can take a value past 1, but not this far


@dataclass(eq=False, repr=False)
class ExpvalMitigator(Storable, BaseEstimator):
    """Estimate a circuit's noise-free Pauli expectations from measured ones, at any width.

    Pauli propagation simulates how much each kind of error shrinks each value. The error rates are
    fitted to known circuits, whose noise-free values can be computed, and to runs with amplified
    noise. A score model then gives each value's posterior. The simulation never says what a value
    is: negate or halve the measurements, and the estimates follow.

    Parameters
    ----------
    circuit : QNode or quantum function
        Takes one input, and returns expectations of Pauli words. Inputs that lead to different
        gates, such as another depth, are fitted separately.
    noise : Noise, str, Device or BackendV2, optional
        The expected noise, or the backend whose calibration gives it. By default that of the
        QNode's device, if it has any. It is not needed with known circuits or several gains.
    gains : sequence of float, default=(1,)
        The factors by which the gates' noise was amplified, in rising order.
    method : {"diffusion", "readout", "zne", "zne-linear", "clifford"}, default="diffusion"
        The others are baselines: readout correction, exponential or linear extrapolation, and
        regression on the known circuits. Their intervals hold shot noise alone.
    iterations : int, default=800
        Steps of Adam for the score model.
    progress : bool, default=True
        Show a progress bar, on a terminal.
    random_state : int, Generator or None

    Attributes
    ----------
    loss_curve_ : list of float

    Examples
    --------
    >>> import pennylane as qml
    >>> def chain(angle):
    ...     qml.RY(angle, 0)
    ...     for wire in range(49):
    ...         qml.CNOT((wire, wire + 1))
    ...     return qml.expval(qml.Z(49))
    >>> mitigator = ExpvalMitigator(chain, gains=(1, 3), iterations=20, random_state=0)
    >>> mitigator = mitigator.fit([0.5, 2.0], known=([0.0], [0.80, 0.51]), errors=0.002)
    >>> estimate = mitigator.estimate([np.pi / 3], [0.40, 0.26], errors=0.002)
    >>> estimate.values.round(1), estimate.flagged
    (array([[0.5]]), array([[False]]))
    """

    _schema = schema(
        *("circuit", "noise", "gains", "method", "iterations", "progress", "random_state"),
        *("gains_", "models_", "loss_curve_"),
    )

    circuit: Callable[..., object]
    noise: "Noise | Backend | None" = None
    gains: Sequence[float] = (1,)
    _: KW_ONLY
    method: str = "diffusion"
    iterations: int = ITERATIONS
    progress: bool = True
    random_state: Seed = None

    @all_or_nothing
    def fit(
        self,
        examples: ArrayLike,
        known: tuple[ArrayLike, ArrayLike] | None = None,
        *,
        errors: ArrayLike | None = None,
        answers: ArrayLike | None = None,
    ) -> Self:
        """Learn how noise acts on the circuit at inputs like ``examples``.

        Parameters
        ----------
        examples : array-like
            Typical values of the circuit's argument, one a row. A few do.
        known : pair of inputs and values, optional
            Inputs that can be simulated, such as near-Clifford ones, and what the processor
            measured for them, with shape (rows, gains, observables). With four or more,
            cross-validation on them also calibrates the intervals.
        errors : float or array-like, optional
            The standard errors of the known values. By default, like those given to `estimate`.
        answers : array-like of shape (rows, observables), optional
            Their noise-free values, if you have them. By default they are computed.
        """
        check_choice("method", self.method, METHODS)
        gains, schedule = (
            check_gains(self.gains, self.method),
            schedule_of(self.iterations, self.progress),
        )
        if not callable(self.circuit):
            raise TypeError(f"circuit must be a QNode or a quantum function; got {self.circuit!r}.")
        rng, rows = make_rng(self.random_state), check_inputs("examples", examples)
        device, families = self._device(rng), dict[str, Family]()

        def family_of(name: str, traced: Traced) -> Family:
            if name not in families:
                noise = noise_on(traced.circuit, device)
                families[name] = Family(traced.circuit, traced.words, noise, gains, traced.angles)
            return families[name]

        sample = np.random.default_rng(0).permutation(len(rows))[:_MOST_EXAMPLES]
        groups = trace_rows(self.circuit, rows[sample])
        if len(groups) > 1 and known is None:  # any other example may have gates of its own too
            groups = trace_rows(self.circuit, rows)
        for name, traced in groups.items():
            family_of(name, traced)
        if known is not None:
            for name, traced, runs in self._known(known, errors, answers, gains):
                family_of(name, traced).known = runs
        self.models_, self.loss_curve_ = learn(self.method, families, schedule, rng)
        self.gains_ = gains
        return self

    def estimate(
        self, inputs: ArrayLike, values: ArrayLike, errors: ArrayLike = 0.01
    ) -> ExpvalEstimate:
        """The noise-free expectations behind ``values``, with their intervals and flags.

        With several gains, every row helps to determine the noise, so pass a whole experiment.

        Parameters
        ----------
        inputs : array-like
            The circuit's argument for each row.
        values : array-like of shape (rows, gains, observables)
            An axis of length one may be left out.
        errors : float or array-like, default=0.01
            The values' standard errors, which are at most 1/√shots.
        """
        check_is_fitted(self)
        rows = check_inputs("inputs", inputs)
        groups = trace_rows(self.circuit, rows)
        measured = _check_values("values", values, len(rows), self.gains_, groups)
        spreads = _check_errors(errors, measured)
        n_bytes = 20.0 * N_DRAWS * measured[..., 0].size
        require_memory(n_bytes, "Holding the posterior", "Pass fewer rows at once.")
        parts = []
        for name, (circuit, words, some, angles) in groups.items():
            if name not in self.models_:
                raise ValueError(
                    f"Input {some[0]} gives other gates or observables than any example did. Fit "
                    "again with examples and known circuits like it."
                )
            model = self.models_[name]
            parts.append(model.estimate(circuit, words, angles, measured[some], spreads[some]))
        estimate = joined(parts, [row for traced in groups.values() for row in traced.rows])
        if _grow_with_gain(measured, spreads):
            warnings.warn(
                "The values grow with the gain, so all are flagged. Are they in the order of "
                f"gains={self.gains!r}, with shape (rows, gains, observables)?",
                stacklevel=2,
            )
            return replace(estimate, flagged=np.ones_like(estimate.flagged))
        return estimate

    def _device(self, rng: np.random.Generator) -> object:
        own = getattr(self.circuit, "device", None)
        if isinstance(self.noise, Noise):
            return TrajectoryDevice(getattr(own, "wires", None), noise=self.noise)
        if self.noise is None:
            return own
        return noisy_row_device(self.noise, rng)

    def _known(
        self,
        known: tuple[ArrayLike, ArrayLike],
        errors: ArrayLike | None,
        answers: ArrayLike | None,
        gains: Floats,
    ) -> list[tuple[str, Traced, Known]]:
        if not isinstance(known, tuple | list) or len(known) != 2:
            raise TypeError("known must be a pair: the inputs, and the values measured for them.")
        inputs = check_inputs("The known inputs", known[0])
        groups = trace_rows(self.circuit, inputs)
        values = _check_values("The known values", known[1], len(inputs), gains, groups)
        spreads = np.full_like(values, np.nan) if errors is None else _check_errors(errors, values)
        if answers is not None:
            answers = _check_values("answers", answers, len(inputs), gains[:1], groups)[..., 0]
        runs = []
        for name, traced in groups.items():
            circuit, words, some, angles = traced
            check_count("The number of known circuits", len(some), high=MAX_KNOWN)
            ideal = answers_of(circuit, words, angles) if answers is None else answers[some]
            if ideal is None:
                raise ValueError(
                    "Some known circuit is too deep to simulate. Choose inputs that put all but a "
                    "few angles at multiples of π/2, or give their noise-free values as answers."
                )
            runs.append((name, traced, Known(angles, values[some], spreads[some], ideal)))
        return runs


def _check_values(
    name: str, values: ArrayLike, n_rows: int, gains: Floats, groups: dict[str, Traced]
) -> ByGain:
    if isinstance(values, np.ma.MaskedArray):  # or masked numbers would pass for measurements
        values = np.ma.filled(values.astype(float), np.nan)
    array = np.asarray(values, dtype=float)
    shape = (n_rows, len(gains), len(next(iter(groups.values())).words))
    if not _fits(array, shape):
        raise ValueError(
            f"{name} must have shape (rows, gains, observables) = {shape}; got {array.shape}."
        )
    array = array.reshape(shape)
    if (faulty := np.argwhere(~(np.abs(array) <= _LARGEST_VALUE))).size:
        place = tuple(faulty[0].tolist())
        raise ValueError(
            f"{name} must be Pauli expectations, from −1 to 1, but {array[place]} stands at "
            f"(row, gain, observable) = {place}. Correct it, or leave that row out."
        )
    return array.mT


def _check_errors(errors: ArrayLike, values: ByGain) -> ByGain:
    array, shape = np.asarray(errors, dtype=float), values.mT.shape
    if array.ndim and not _fits(array, shape):
        raise ValueError(f"errors must be a number or have shape {shape}; got {array.shape}.")
    if not np.all(np.isfinite(array) & (array >= 0)):
        raise ValueError("errors must be standard errors: finite, and at least 0.")
    array = array.reshape(shape) if array.ndim else np.full(shape, array)
    return np.maximum(array, _LEAST_ERROR).mT


def _fits(array: Floats, shape: tuple[int, ...]) -> bool:
    if array.ndim >= len(shape):
        return array.shape == shape
    return array.squeeze().shape == tuple(size for size in shape if size != 1)


def _grow_with_gain(values: ByGain, errors: ByGain) -> bool:
    first, last = (np.sum(values[..., k] ** 2 - errors[..., k] ** 2) for k in (0, -1))
    doubt = 2 * np.linalg.norm((values * errors)[..., [0, -1]])
    return bool(last - first > max(5 * doubt, 0.2 * abs(first)))
