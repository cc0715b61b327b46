"""A call's arguments, as the real arrays that a trace stands in for, and a key for all else."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any

import numpy as np
from autograd.tracer import getval

from qdiff._arrays import Array, is_instance, is_tensor, is_traced
from qdiff.circuits._keys import NoKeyError, freeze


def describe(value: Any, arrays: list[Array]) -> Hashable:
    """All that a trace depends on in `value`. Its real arrays are added to `arrays`."""
    if _is_real(value):
        arrays.append(value)
        return getattr(value, "shape", ()), is_traced(value)
    if isinstance(value, tuple | list):
        return type(value), *[describe(item, arrays) for item in value]
    if type(value) in (dict, OrderedDict):
        return type(value), *[(name, describe(item, arrays)) for name, item in value.items()]
    if isinstance(value, FunctionType | type):
        return value
    if _kind(value) == "c":  # which may be new at each call, and so is not worth a trace
        raise NoKeyError
    if hasattr(value, "__array__") and _kind(value) is None:  # it is more than its numbers
        raise NoKeyError
    kind: type = type(value)
    return kind, freeze(value)


def with_arrays(value: Any, replace: Callable[[Array], object]) -> Any:
    """`value` with each of its real arrays replaced, in the order in which `describe` adds them."""
    if _is_real(value):
        return replace(value)
    if isinstance(value, tuple | list):
        items = [with_arrays(item, replace) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if type(value) in (dict, OrderedDict):
        return type(value)((name, with_arrays(item, replace)) for name, item in value.items())
    return value


def _is_real(value: Any) -> bool:
    return isinstance(value, float) or _kind(value) == "f"


def _kind(value: Any) -> str | None:
    """NumPy's letter for the type of an array's elements, if it acts as a plain array does.

    A pandas series is indexed by labels, and a `np.matrix` has another product.
    """
    if type(value) is np.ndarray:
        return value.dtype.kind
    if is_tensor(value):
        return "f" if value.is_floating_point() else "c" if value.is_complex() else "i"
    if isinstance(value := getval(value), float):
        return "f"
    is_numpy = isinstance(value, np.ndarray | np.generic)
    if isinstance(value, np.matrix | np.ma.MaskedArray):
        return None
    return value.dtype.kind if is_numpy or is_instance(value, "jax", "Array") else None
