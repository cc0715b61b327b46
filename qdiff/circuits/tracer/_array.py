"""The stand-in for an array, as NumPy, torch and PennyLane see it."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pennylane as qml
from numpy.lib.mixins import NDArrayOperatorsMixin
from pennylane.operation import Operator

from qdiff._arrays import Array, Integers, is_tensor, is_traced, to_numpy
from qdiff.circuits.autodiff import Framework
from qdiff.circuits.tracer import _functions as functions
from qdiff.circuits.tracer._errors import TracedValueError, is_asked_by_user
from qdiff.circuits.tracer._formula import Formula
from qdiff.circuits.tracer._graph import Graph
from qdiff.circuits.tracer._imaginary import COMPLEX, ImaginaryArray, is_imaginary, scaled
from qdiff.circuits.tracer._operations import OPERATIONS

_MOST_GUARDS = 16
_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}
_METHODS = {"copy", "expand_dims", "ravel", "squeeze", "swapaxes"}  # `repeat` differs in torch


class TracedArray(NDArrayOperatorsMixin):
    """A real array whose values are unknown. It holds the `numbers` of their registers."""

    dtype = np.dtype(float)
    device = "cpu"
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, graph: Graph, numbers: Integers) -> None:
        self.graph, self.numbers = graph, numbers

    @staticmethod
    def of(graph: Graph, numbers: Integers) -> "TracedArray":
        kind = TrainableArray if graph.trainable[numbers].any() else TracedArray
        return kind(graph, np.asarray(numbers))

    @property
    def needs_gradient(self) -> bool:
        return bool(self.graph.trainable[self.numbers].any())

    requires_grad = needs_gradient
    shape = property(lambda self: self.numbers.shape)
    ndim = property(lambda self: self.numbers.ndim)
    size = property(lambda self: self.numbers.size)
    T = property(lambda self: self.moved(np.transpose))
    real = property(lambda self: self)
    imag = property(lambda self: self.filled(0))

    def moved(self, move: Callable[[Integers], Integers]) -> "TracedArray":
        return self.of(self.graph, move(self.numbers))

    def filled(self, value: float) -> "TracedArray":
        return self.of(self.graph, np.full(self.shape, self.graph.constant(value)))

    def sum_last(self) -> "TracedArray":
        return self.moved(self.graph.sum)

    def reshape(self, *shape: Any) -> "TracedArray":
        return self.moved(lambda numbers: numbers.reshape(*shape))

    def flatten(self) -> "TracedArray":
        return self.moved(np.ndarray.flatten)

    def max(self) -> "TracedArray":
        """Without an axis, since with one torch returns the indices too."""
        return self._call("max", self)

    def min(self) -> "TracedArray":
        return self._call("min", self)

    def detach(self) -> "TracedArray":
        return self._call("detach", self)

    numpy = detach  # which is how `qml.math.detach` treats autograd's arrays

    def unwrap(self) -> np.ndarray:
        """What PennyLane's own tensors compute with, since they defer to no other class."""
        return np.asarray(self)

    def double(self) -> "TracedArray":
        return self * 1.0 if self._has_booleans else self

    def astype(self, dtype: Any, copy: bool = True) -> "TracedArray":
        if np.dtype(dtype).kind not in "fc":
            self._refuse_value(f"astype({np.dtype(dtype)})")
        return self.copy() if copy and not self._has_booleans else self.double()

    def where(self, condition: Any, other: Any) -> "TracedArray":
        """Torch's method, whose arguments come in another order than its function's."""
        return self._call("where", condition, self, other)

    @property
    def _has_booleans(self) -> bool:
        return bool(self.graph.is_boolean[self.numbers].any())

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator["TracedArray"]:
        return (self.of(self.graph, numbers) for numbers in self.numbers)

    def __getitem__(self, index: Any) -> "TracedArray":
        return self.of(self.graph, self.numbers[self._known(index)])

    def __setitem__(self, index: Any, values: object) -> None:
        self.numbers[self._known(index)] = numbers_of(values, self.graph)
        self.__class__ = type(self.of(self.graph, self.numbers))

    def __repr__(self) -> str:
        """PennyLane tells operators apart by this text."""
        return f"TracedArray(shape={self.shape}, id={hash(self.numbers.tobytes()):x})"

    def __deepcopy__(self, memo: object) -> "TracedArray":
        return self.moved(np.copy)

    def __reduce__(self) -> NoReturn:
        raise self.graph.refuse("a gate holds an argument as something other than an angle")

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """Methods that are functions too, as ``x.sum(0)`` and torch's ``x.sin()`` are."""
        name = functions.ALIASES.get(name, name)
        if name in OPERATIONS or name in functions.FUNCTIONS or name in _METHODS:
            return lambda *args, **kwargs: self._call(name, self, *args, **_as_numpy(kwargs))
        raise AttributeError(f"A traced array has no attribute {name!r}.")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """An array of single stand-ins, which is what ``np.array([a, b])`` needs."""
        if dtype is not None and np.dtype(dtype) != object:
            raise self.graph.refuse(f"it converts an argument to an array of {np.dtype(dtype)}")
        elements = np.fromiter(self.reshape(-1), object, self.size)
        return elements.reshape(self.shape)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        (out,) = options.pop("out", (None,))
        if method != "__call__" or options:
            raise self.graph.refuse(f"it calls {ufunc.__name__}.{method} with options")
        result = self._call(ufunc.__name__, *inputs)
        if isinstance(out, TracedArray):
            is_mutable = out.ndim and self.graph.framework.updates_in_place(out.needs_gradient)
            if not is_mutable:  # then `+=` leaves other names, and earlier gates, as they were
                return result
        if out is not None:
            out[...] = result
        return result if out is None else out

    def __array_function__(self, function: Callable, _: object, args: tuple, kwargs: dict) -> Any:
        module, name = function.__module__, function.__name__
        if module != "numpy" and name != "norm":  # `np.linalg.diagonal` is not `np.diagonal`
            raise self.graph.refuse(f"it calls {module}.{name}")
        return self._call(name, *args, **kwargs)

    @classmethod
    def __torch_function__(
        cls, function: Callable, _: object, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        traced, name = next(_traced_in([args, *(kwargs or {}).values()])), function.__name__
        name = name.strip("_") if name.startswith("__") else name
        name = functions.ALIASES.get(name, name)
        if name in functions.NOT_TORCH | (functions.MOVES - functions.TORCH_MOVES):
            raise traced.graph.refuse(f"it calls torch.{name}")
        if function is sys.modules["torch"].Tensor.where:
            return _as_array(args[0], traced.graph).where(*args[1:], **(kwargs or {}))
        return traced._call(name, *args, **_as_numpy(kwargs or {}))

    def __bool__(self) -> bool:
        """PennyLane checks values, such as a state's norm. Each call then makes the same checks."""
        graph = self.graph
        if is_asked_by_user() or graph.examples is None or len(graph.guards) >= _MOST_GUARDS:
            self._refuse_value("a branch")
        formula = Formula(graph, [self.numbers])
        truth = bool(formula.outputs[0].take(formula.forward(graph.examples)))
        return graph.guards.setdefault(self.numbers.item(), truth)

    def __float__(self) -> NoReturn:
        self._refuse_value("a conversion to a Python number")

    __int__ = __index__ = __complex__ = __round__ = item = tolist = __float__

    def _refuse_value(self, use: str) -> NoReturn:
        untraceable = self.graph.refuse(f"a gate or a transform uses an argument in {use}")
        if not is_asked_by_user():
            raise untraceable
        raise TracedValueError(
            f"qdiff.jit runs this function once for all values of its arguments, so it cannot use "
            f"one in {use}. Compute with NumPy or qml.math in place of `math` and float(), choose "
            "between angles with np.where, or pass what the circuit branches on as an int or bool."
        )

    def _known(self, index: Any) -> Any:
        parts = index if isinstance(index, tuple) else (index,)
        if any(isinstance(part, TracedArray) for part in parts):
            self._refuse_value("an index")
        return to_numpy(index) if is_tensor(index) else index

    def _call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        """The function that NumPy calls `name`."""
        graph, name = self.graph, functions.ALIASES.get(name, name)
        if name in functions.QUESTIONS:
            return getattr(np, name)(self.numbers, *args[1:], **kwargs)
        if name in functions.MOVES:
            first, *rest = args
            if name.startswith("atleast") and rest:
                return tuple(self._call(name, array) for array in args)
            is_list = isinstance(first, list | tuple)
            numbers = [numbers_of(a, graph) for a in first] if is_list else numbers_of(first, graph)
            moved = getattr(np, name)(numbers, *rest, **kwargs)
            wrap = partial(self.of, graph)
            return list(map(wrap, moved)) if isinstance(moved, list | tuple) else wrap(moved)
        if name in functions.FUNCTIONS:
            n_arrays = {"einsum": len(args), "tensordot": 2, "dot": 2, "matmul": 2, "outer": 2}
            arrays = [_as_array(a, graph) for a in args[: n_arrays.get(name, 1)]]
            return functions.FUNCTIONS[name](*arrays, *args[len(arrays) :], **kwargs)
        if name not in OPERATIONS or kwargs:
            raise graph.refuse(f"it calls {name}")
        if name == "multiply" and any(isinstance(operand, Operator) for operand in args):
            return qml.s_prod(*(args if args[0] is self else args[::-1]), lazy=False)
        is_scaling = name in ("multiply", "divide")
        if is_scaling and any(isinstance(a, ImaginaryArray) or is_imaginary(a) for a in args):
            return scaled(name, *args)
        operands = [numbers_of(operand, graph) for operand in args]
        result = graph.apply(name, *operands)
        if name in _NEUTRAL and type(args[1]) is np.ndarray and args[1].dtype != object:
            # Scaling a table of angles leaves most of its columns as they are.
            result = np.where(args[1] == _NEUTRAL[name], operands[0], result)
        return self.of(graph, result)


class TrainableArray(TracedArray):
    """PennyLane takes it for autograd's, and so keeps the gates that its gradient needs."""


class Tracing(Framework):
    """The framework of a circuit whose arguments are stand-ins. Constants stay NumPy's."""

    def asarray(self, value: object, dtype: str = "float64") -> Array:
        if (traced := next(_traced_in(value), None)) is not None:
            return _as_array(value, traced.graph)
        return np.array(to_numpy(value), dtype)  # type: ignore[arg-type]


def holds_traced(value: object) -> bool:
    return next(_traced_in(value), None) is not None


def numbers_of(value: Any, graph: Graph) -> Integers:
    """The registers of a stand-in, of a constant, or of an array or a list that holds either."""
    if isinstance(value, TracedArray):
        if value.graph is not graph:
            raise graph.refuse("it uses an argument of another trace")
        return value.numbers
    if isinstance(value, ImaginaryArray):
        raise graph.refuse(COMPLEX)
    if isinstance(value, list | tuple) and holds_traced(value):
        return np.stack([numbers_of(item, graph) for item in value])
    if isinstance(value, np.ndarray) and value.dtype == object:
        elements = [numbers_of(element, graph) for element in np.asarray(value).flat]
        return np.array(elements, int).reshape(value.shape)
    if is_traced(value):
        raise graph.refuse("it reads a trainable array that is not one of its arguments")
    constant = to_numpy(value)
    if np.iscomplexobj(constant) and constant.imag.any():
        raise graph.refuse(COMPLEX)
    return graph.constant(constant.real)


def _as_array(value: Any, graph: Graph) -> Any:
    if isinstance(value, TracedArray | str):
        return value
    return TracedArray.of(graph, numbers_of(value, graph))


def _traced_in(value: object) -> Iterator[TracedArray]:
    if isinstance(value, TracedArray):
        yield value
    elif isinstance(value, ImaginaryArray):
        yield value.imag
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _traced_in(item)
    elif isinstance(value, np.ndarray) and value.dtype == object:
        yield from _traced_in(list(np.asarray(value).flat))


def _as_numpy(options: dict[str, Any]) -> dict[str, Any]:
    names = {"dim": "axis", "keepdim": "keepdims"}
    return {names.get(name, name): value for name, value in options.items()}
