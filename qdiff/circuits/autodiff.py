"""The bridge to torch, autograd and JAX.

A device differentiates one function, from rows of angles to rows of measured numbers. Gathering
the angles and combining the numbers stay in the caller's framework, which does their chain rule.
PennyLane's own bridge would copy CUDA tensors to the host and forget the forward pass.
"""

from collections.abc import Callable, Sequence
from types import ModuleType

import autograd
import autograd.builtins
import autograd.extend
import numpy as np
from autograd.numpy.numpy_boxes import ArrayBox
from autograd.tracer import getval

from qdiff._arrays import Array, Integers, is_tensor
from qdiff.circuits.derivatives import Derivative, too_high
from qdiff.circuits.function import Differentiable, Pullback


def is_complex(value: Array) -> bool:
    return value.is_complex() if is_tensor(value) else np.iscomplexobj(getval(value))


class Framework:
    """The array library of a call. This one is NumPy, which has no gradients."""

    xp: ModuleType = np
    compiles = False  # whether it traces code itself, and so has no values to give

    def asarray(self, value: object, dtype: str = "float64") -> Array:
        return np.asarray(value, dtype)

    def updates_in_place(self, needs_gradient: bool) -> bool:
        """Whether ``a += b`` changes the array, where otherwise it gives its name a new one."""
        return True

    def columns(self, values: Array) -> Sequence[Array]:
        """The slices along the last axis."""
        return list(values.T)

    def stack(self, arrays: Sequence[Array]) -> Array:
        """Arrays of one shape, side by side along a new last axis."""
        return self.xp.stack(arrays, -1)

    def take(self, values: Array, indices: Integers) -> Array:
        """Along the last axis."""
        return values[..., indices]

    def apply(self, derivative: Derivative, arrays: Sequence[Array]) -> Sequence[Array]:
        """Run circuits, so that the framework can differentiate and map them as it likes."""
        return derivative(arrays)

    def call(self, function: Differentiable, inputs: Sequence[Array]) -> Sequence[Array]:
        """Apply a function of plain arrays that gives its own pullback, and so one derivative."""
        return function(inputs)[0]


class Autograd(Framework):
    xp = autograd.numpy

    def asarray(self, value: object, dtype: str = "float64") -> Array:
        if not isinstance(value, ArrayBox):
            return np.asarray(value, dtype)
        return value * np.ones((), dtype)  # a box may hold a Python float, which has no astype

    def updates_in_place(self, needs_gradient: bool) -> bool:
        return not needs_gradient

    def stack(self, arrays: Sequence[Array]) -> Array:
        return _autograd_stack(*arrays)

    def apply(self, derivative: Derivative, arrays: Sequence[Array]) -> Sequence[Array]:
        return _autograd_apply(derivative, *arrays)

    def call(self, function: Differentiable, inputs: Sequence[Array]) -> Sequence[Array]:
        return _autograd_call(autograd.builtins.tuple(inputs), function, [])


@autograd.extend.primitive
def _autograd_stack(*arrays: Array) -> Array:
    """Autograd's own takes time in the square of the number of arrays."""
    return np.stack(arrays, -1)


autograd.extend.defvjp_argnums(
    _autograd_stack, lambda traced, *_: lambda gradient: [gradient[..., k] for k in traced]
)


@autograd.extend.primitive
def _autograd_apply(derivative: Derivative, *arrays: Array) -> Sequence[Array]:
    return tuple(derivative([np.asarray(array) for array in arrays]))


def _derivative_vjp(traced: Sequence[int], _: object, arguments: tuple, __: object) -> Callable:
    """Autograd's cotangents are the complex conjugates of torch's."""
    derivative, *arrays = arguments
    needs = [number in traced for number in range(1, len(arguments))]

    def vjp(cotangents: Sequence[Array]) -> list[Array]:
        conjugates = list(map(autograd.numpy.conj, cotangents))
        gradients = derivative.vjp(Autograd().apply, arrays, conjugates, needs)
        return [autograd.numpy.conj(gradients[number - 1]) for number in traced]

    return vjp


autograd.extend.defvjp_argnums(_autograd_apply, _derivative_vjp)


@autograd.extend.primitive
def _autograd_call(
    inputs: Sequence[Array], function: Differentiable, pullbacks: list[Pullback]
) -> Sequence[Array]:
    outputs, pullback = function([np.asarray(array) for array in inputs])
    pullbacks.append(pullback)
    return tuple(outputs)


def _autograd_vjp(
    _: object, inputs: Sequence[Array], function: Differentiable, pullbacks: list[Pullback]
) -> Pullback:
    def vjp(cotangents: Sequence[Array]) -> Sequence[Array]:
        if any(isinstance(array, ArrayBox) for array in (*inputs, *cotangents)):
            raise too_high(1)
        return tuple(array.conj() for array in pullbacks[0]([np.conj(c) for c in cotangents]))

    return vjp


autograd.extend.defvjp(_autograd_call, _autograd_vjp)
