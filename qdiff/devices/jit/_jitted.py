"""`qdiff.jit`: a trace for each shape of the arguments, and the quickest way to run it."""

import functools
import sys
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn, Self

import autograd
import numpy as np
import pennylane as qml
from numpy.typing import ArrayLike
from pennylane.math import Interface
from pennylane.typing import Result

from qdiff._arrays import Array, Floats, is_tensor, is_traced, is_transformed, to_numpy
from qdiff.circuits._keys import NoKeyError
from qdiff.circuits.autodiff import Framework
from qdiff.circuits.tracer import UntraceableError
from qdiff.circuits.tracing import framework_of
from qdiff.devices.jit._arguments import describe, with_arrays
from qdiff.devices.jit._lean import FailedGuardError
from qdiff.devices.jit._trace import Trace

_MOST_TRACES = 64
_ONE = np.ones((1, 1))

Runner = Callable[[Sequence[Array]], Any]
"""From a call's real arrays to its results."""


class UntracedWarning(UserWarning):
    """`jit` could not trace a QNode, and calls it as usual: the results are right, but slower."""


def jit(qnode: qml.QNode) -> "JittedQNode":
    """Record a QNode's gates once for each shape of its arguments, instead of at every call.

    The jitted function takes and returns what the QNode does, and is differentiable by the QNode's
    ``diff_method`` under torch, autograd and JAX. Real arrays and floats among the arguments are
    traced, so one record serves all their values. Any other argument is static: each new value is
    recorded again. Globals and closures keep the values that they had when they were recorded.

    Parameters
    ----------
    qnode : QNode
        A QNode on a qdiff device. On any other device it runs as usual, with an `UntracedWarning`.

    Examples
    --------
    >>> @jit
    ... @qml.qnode(qml.device("qdiff.batch"))
    ... def energy(angles):
    ...     qml.RY(angles[0] * np.sin(angles[1]), wires=0)
    ...     return qml.expval(qml.Z(0))
    >>> print(energy(np.array([np.pi, np.pi / 2])))
    -1.0
    >>> value, (gradient,) = energy.value_and_grad(np.array([np.pi / 2, np.pi / 2]))
    >>> gradient.round(6) + 0
    array([-1.,  0.])
    """
    if isinstance(qnode, JittedQNode):
        return qnode
    if not isinstance(qnode, qml.QNode):
        raise TypeError(
            f"qdiff.jit takes a QNode, got a {type(qnode).__name__}. Put @qdiff.jit above "
            "@qml.qnode(device), and above any transform."
        )
    return JittedQNode(qnode)


class JittedQNode:
    """A QNode that is recorded once, as `jit` returns it. Call it as you would the QNode.

    Attributes
    ----------
    qnode : QNode
        The QNode itself, to draw or transform.

    Examples
    --------
    >>> from qdiff import jit
    >>> fast = jit(qml.QNode(lambda: qml.probs(wires=0), qml.device("qdiff.batch")))
    >>> fast(), fast.qnode.device.name
    (array([1., 0.]), 'qdiff.batch')
    """

    def __init__(self, qnode: qml.QNode) -> None:
        functools.update_wrapper(self, qnode.func, updated=())
        self.qnode, self._interface = qnode, Interface(qnode.interface)
        self._runners: dict[Hashable, Runner] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Result:
        if "torch" in sys.modules and sys.modules["torch"].compiler.is_compiling():
            return sys.modules["torch"].compiler.disable(self._call)(args, kwargs)
        return self._call(args, kwargs)

    def value_and_grad(
        self, *arrays: ArrayLike, **constants: Any
    ) -> tuple[np.float64, tuple[Floats, ...]]:
        """The value of a scalar QNode, and its gradient with respect to each positional argument.

        It takes and returns NumPy arrays and bypasses the autodiff frameworks, which makes it the
        quickest way to serve NumPy and SciPy optimisers.

        Parameters
        ----------
        *arrays : array-like
            Real arguments.
        **constants
            Arguments that need no gradient.

        Returns
        -------
        value : float
        gradients : tuple of ndarray
            One for each of ``arrays``, in its shape.
        """
        args = [a if type(a) is np.ndarray and a.dtype == float else _real(a) for a in arrays]
        leaves: list[Any] = args.copy()
        try:
            key = *[a.shape for a in args], describe(constants, leaves) if constants else None
            if (runner := self._runners.get(key)) is None:
                flags = [k < len(args) for k in range(len(leaves))]
                runner = self._add(key, self._gradient_runner, args, constants, leaves, flags)
            value, gradients = runner(leaves)
            return value, tuple(gradients[: len(args)])
        except (NoKeyError, UntraceableError, FailedGuardError) as error:
            reason = _reason(error)
        result = _through_autograd(lambda values: self.qnode(*values, **constants), args)
        return _with_warning(result, reason, stacklevel=3)

    def __getattr__(self, name: str) -> Any:
        """The QNode's settings, which such callers as `qml.qnn.TorchLayer` read."""
        if name in ("func", "device", "diff_method", "interface", "shots"):
            return getattr(self.qnode, name)
        raise AttributeError(f"A jitted QNode has no attribute {name!r}. Ask its .qnode.")

    def __reduce__(self) -> str | tuple[type[Self], tuple[qml.QNode]]:
        """Without its traces. A decorated function goes by its name, as a plain one would."""
        name = getattr(self, "__qualname__", "")
        is_global = getattr(sys.modules.get(self.__module__), name, None) is self
        return name if is_global else (type(self), (self.qnode,))

    def __repr__(self) -> str:
        return f"jit({self.qnode!r})"

    def _call(self, args: tuple, kwargs: dict[str, Any]) -> Result:
        arrays: list[Array] = []
        try:
            key = describe((args, kwargs), arrays), *map(_library, arrays)
            runner = self._runners.get(key) or self._add(key, self._runner, args, kwargs, arrays)
            return runner(arrays)
        except (NoKeyError, UntraceableError, FailedGuardError) as error:
            reason = _reason(error)
        return _with_warning(self.qnode(*args, **kwargs), reason, stacklevel=4)

    def _add(self, key: Hashable, make_runner: Callable[..., Runner], *arguments: object) -> Runner:
        """A trace that fails is not tried again, and its reason is given once."""
        kept = dict(list(self._runners.items())[1 - _MOST_TRACES :])
        try:
            runner = make_runner(*arguments)
        except UntraceableError:
            self._runners = kept | {key: _untraced}
            raise
        self._runners = kept | {key: runner}
        return runner

    def _runner(self, args: tuple, kwargs: dict[str, Any], arrays: list[Array]) -> Runner:
        framework, trainable = framework_of(arrays, self._interface), list(map(is_traced, arrays))
        if framework.compiles:
            return self._compiled(args, kwargs, trainable, framework)
        tensors = [array for array in arrays if is_tensor(array)]
        has_values = not any(map(is_transformed, tensors))
        examples = list(map(_value, arrays)) if has_values else None
        trace = Trace(self.qnode, args, kwargs, trainable, examples)
        # As in the QNode, any tensor among the gates' parameters makes the results tensors.
        tensors += trace.constant_tensors
        framework = framework_of([*arrays, *tensors], self._interface)
        is_plain = has_values and all(tensor.is_cpu for tensor in tensors)
        is_first_order = trace.gradients.max_order == 1 or not any(trainable)
        if not (is_plain and is_first_order and (lean := trace.lean)):
            return lambda arrays: trace.run(arrays, framework)

        def run(arrays: Sequence[Array]) -> Result:
            results = framework.call(lean, arrays)
            return trace.finish((tuple(results) if len(results) > 1 else results[0],))

        return run

    def _compiled(
        self, args: tuple, kwargs: dict[str, Any], trainable: list[bool], framework: Framework
    ) -> Runner:
        """JAX compiles the arithmetic, and itself traces a function that uses `jax.numpy`."""
        try:
            trace = Trace(self.qnode, args, kwargs, trainable)
        except UntraceableError:
            trace = None
        if trace and any(traced.readout.quantities.draws for traced in trace.circuits):
            raise UntraceableError("JAX takes samples and counts only through PennyLane")
        template = with_arrays((args, kwargs), lambda _: 0.0)

        def run(arrays: Sequence[Array]) -> Result:
            if trace:
                return trace.run(arrays, framework)
            values = iter(arrays)
            args, kwargs = with_arrays(template, lambda _: next(values))
            return self.qnode(*args, **kwargs)

        return sys.modules["jax"].jit(run)

    def _gradient_runner(
        self, args: list[Floats], constants: dict[str, Any], arrays: list, trainable: list[bool]
    ) -> Runner:
        trace = Trace(self.qnode, args, constants, trainable, list(map(_value, arrays)))
        lean, number = trace.lean, np.float64(0)
        if not (lean and lean.is_scalar and trace.gradients.method and trace.returns(number)):
            return functools.partial(_through_autograd, lambda a: trace.run(a, framework_of(a)))

        def run(arrays: Sequence[Array]) -> tuple[np.float64, list[Array]]:
            table, pullback = lean.table(arrays)
            return table[0, 0], pullback(_ONE)

        return run


def _library(array: Array) -> str:
    """What kind of array it is, and on which GPU, since a runner serves only one."""
    if type(array) is np.ndarray or isinstance(array, float):
        return "numpy"
    if is_tensor(array):
        place = "torch" if array.is_cpu else str(array.device)
        return f"torch.func on {place}" if is_transformed(array) else place
    library = qml.math.get_interface(array)
    return "numpy" if isinstance(array, np.ndarray) else library


def _value(array: Array) -> Floats:
    return to_numpy(array.double() if is_tensor(array) else autograd.tracer.getval(array))


def _real(value: Any) -> Floats:
    array = to_numpy(value)
    if array.dtype.kind not in "fiub":
        raise TypeError(
            f"value_and_grad differentiates real arrays, and got {value!r}. Pass an argument that "
            "needs no gradient by its name."
        )
    return array.astype(float)


def _through_autograd(
    function: Callable[[Sequence[Array]], Result], arrays: Sequence[Any]
) -> tuple[np.float64, tuple[Floats, ...]]:
    def number(values: Sequence[Array]) -> Result:
        result = function(list(values))
        if isinstance(result, tuple | list | dict) or np.shape(autograd.tracer.getval(result)):
            raise ValueError(
                "value_and_grad needs a QNode that returns one number, such as one expval at one "
                "row of angles. Differentiate a loss on more results with torch, JAX or qml.grad."
            )
        return result

    value, gradients = autograd.value_and_grad(number)(tuple(map(to_numpy, arrays)))
    return np.float64(value), tuple(map(np.asarray, gradients))


def _untraced(arrays: Sequence[Array]) -> NoReturn:
    raise UntraceableError


def _reason(error: Exception) -> str:
    if isinstance(error, NoKeyError):
        return "an argument is complex, or an object that is neither a plain array nor a constant"
    return str(error)


def _with_warning(result: Any, reason: str, stacklevel: int) -> Any:
    """The warning follows the QNode's own call, so that it never hides a fault of the QNode."""
    if reason:
        message = f"qdiff.jit records this QNode anew at each call, since {reason}."
        warnings.warn(message, UntracedWarning, stacklevel=stacklevel)
    return result
