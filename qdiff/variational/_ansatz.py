"""A user's own circuit, and what running its function once tells about it."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple, Self

import numpy as np
import pennylane as qml
from numpy.typing import ArrayLike
from pennylane.measurements import ExpectationMP, ProbabilityMP
from pennylane.tape import QuantumScript

from qdiff._arrays import Floats, to_numpy
from qdiff._limits import check_count, require_memory
from qdiff.storage import Storable, schema


class Outline(NamedTuple):
    """The wires that a function uses, and how many numbers it returns."""

    wires: list[Hashable]
    n_outputs: int


@dataclass(eq=False)
class Ansatz(Storable):
    """A circuit of your own, for the variational estimators and :class:`AnsatzLayer`.

    Parameters
    ----------
    function : callable
        ``function(x, weights)``, for one row ``x`` of features. It applies gates, and returns
        expectation values or ``qml.probs``. It is traced once, so it must compute with NumPy or
        ``qml.math``, and must not branch on its arguments.
    weights : int, tuple of int, or array-like
        The shape of the weights, which are then drawn at random, or their initial values.

    Examples
    --------
    >>> from qdiff import QuantumRegressor
    >>> def circuit(x, weights):
    ...     qml.RY(weights[0] * x[0] + weights[1], wires=0)
    ...     return qml.expval(qml.Z(0)), qml.expval(qml.X(0))
    >>> X = np.linspace(-1, 1, 50)[:, None]
    >>> model = QuantumRegressor(ansatz=Ansatz(circuit, weights=2), random_state=0)
    >>> model.fit(X, np.sin(2 * X[:, 0])).predict([[0.5]]).round(1)
    array([0.8])
    """

    function: Callable[..., object]
    weights: int | tuple[int, ...] | ArrayLike

    _schema = schema("function", "weights")

    def __repr__(self) -> str:
        name = getattr(self.function, "__name__", self.function)
        return f"Ansatz({name}, weights={self.weights!r})"

    def get_params(self, deep: bool = True) -> dict[str, object]:
        """Both settings, so that a search can vary ``ansatz__weights``."""
        return {"function": self.function, "weights": self.weights}

    def set_params(self, **settings: object) -> Self:
        """Change settings, as scikit-learn's searches do."""
        if unknown := settings.keys() - self.get_params().keys():
            raise ValueError(f"An Ansatz has function and weights, and no {min(unknown)!r}.")
        vars(self).update(settings)
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the weights."""
        if (values := self._first_values()) is not None:
            return values.shape
        sizes = np.atleast_1d(self.weights).tolist()
        shape = tuple(check_count("Each size in weights", size, low=0) for size in sizes)
        require_memory(32 * math.prod(shape), "Training the weights", "Use fewer of them.")
        return shape

    def _first_values(self) -> Floats | None:
        sizes = self.weights if isinstance(self.weights, tuple) else (self.weights,)
        if all(isinstance(size, Integral) for size in sizes):
            return None
        values = to_numpy(self.weights)
        if values.dtype.kind not in "iuf" or not np.isfinite(values).all():
            raise ValueError(
                "weights must be a shape, such as (3, 4), or an array of finite real first values; "
                f"got {self.weights!r}."
            )
        return values.astype(float)

    def _call(self, x: object, weights: object) -> object:
        function = getattr(self.function, "qnode", self.function)  # under `qdiff.jit`
        return (function.func if isinstance(function, qml.QNode) else function)(x, weights)

    def _outline(self, n_features: int) -> Outline:
        """Run the function at a few points, and refuse one that no model could be made of."""
        if not callable(self.function):
            raise TypeError(f"An Ansatz takes a function(x, weights); got {self.function!r}.")
        rng = np.random.default_rng(0)
        x = rng.uniform(0.1, 1, n_features)
        x /= np.linalg.norm(x)  # so that an amplitude embedding accepts it
        weights, other_weights = rng.uniform(0.1, 1, (2, *self.shape))
        tape = self._record(x, weights)
        if weights.size and _are_alike(tape, self._record(x, other_weights)):
            raise ValueError(
                "The ansatz's function ignores its weights, so the circuit cannot be trained. Turn "
                "gates by them or, to train only the readout, give Ansatz(function, weights=0)."
            )
        wires = tape.wires.tolist()
        if all(isinstance(wire, int | np.integer) and wire >= 0 for wire in wires):
            wires = list(range(max(wires, default=0) + 1))
        sizes = (
            1 if isinstance(m, ExpectationMP) else 2 ** len(m.wires) for m in tape.measurements
        )
        return Outline(wires, sum(sizes))

    def _record(self, x: Floats, weights: Floats) -> QuantumScript:
        with qml.queuing.AnnotatedQueue() as queue:
            try:
                returned = self._call(x.copy(), weights.copy())
            except (IndexError, ValueError, TypeError) as error:
                raise ValueError(
                    f"The ansatz's function(x, weights) failed on a row with n_features={len(x)} "
                    f"and weights of shape {weights.shape}: {error}"
                ) from error
        tape = QuantumScript.from_queue(queue)
        results = list(returned) if isinstance(returned, tuple | list | np.ndarray) else [returned]
        if not results or not all(map(_is_expectation, results)):
            raise ValueError(
                "The ansatz's function must return expectations, such as [qml.expval(qml.Z(0)), "
                f"qml.expval(qml.X(1))], or qml.probs of some wires; it returned {returned!r}."
            )
        if list(map(id, results)) != list(map(id, tape.measurements)):
            raise ValueError("The ansatz's function must return all that it measures, in order.")
        if tape.batch_size is not None:
            raise ValueError(
                "The ansatz's function gives a gate several angles at once. Write it for one row: "
                "qml.RY(x[0], 0) in place of qml.RY(x, 0)."
            )
        return tape


def _is_expectation(result: object) -> bool:
    return isinstance(result, ExpectationMP | ProbabilityMP) and bool(result.wires)


def _are_alike(first: QuantumScript, second: QuantumScript) -> bool:
    return len(first) == len(second) and all(map(qml.equal, first, second))
