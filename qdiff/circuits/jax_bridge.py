"""The JAX side of `autodiff`, apart so that nothing else imports JAX.

A `Derivative` is a primitive of its own, since `custom_vjp` has no forward mode, and `custom_jvp`
would need the whole Jacobian for a gradient. Compiled code calls it back on the host.
"""

import os
from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from qdiff._arrays import Array, Integers
from qdiff.circuits.autodiff import Framework
from qdiff.circuits.derivatives import Derivative

_IMPORTED_BY = os.getpid()


class Jax(Framework):
    xp: ModuleType = jnp
    compiles = True

    def asarray(self, value: Any, dtype: str = "float64") -> Array:
        return self.xp.asarray(value, jax.dtypes.canonicalize_dtype(dtype))

    def updates_in_place(self, needs_gradient: bool) -> bool:
        return False

    def columns(self, values: Array) -> Sequence[Array]:
        return self.xp.unstack(values, axis=-1)

    def take(self, values: Array, indices: Integers) -> Array:
        return values[..., indices.astype(np.int32)]  # a type that serves in either precision

    def apply(self, derivative: Derivative, arrays: Sequence[Array]) -> Sequence[Array]:
        return _apply(derivative, arrays)


def wait_for_compiled_code() -> None:
    """Let all that JAX has queued finish, also where its result was dropped."""
    if os.getpid() != _IMPORTED_BY:  # a fork lacks JAX's threads, and would wait for ever
        return
    with jax.ensure_compile_time_eval():
        # A device runs its computations in order, so these end last.
        jax.block_until_ready([jnp.zeros((), device=each) + 1 for each in jax.local_devices()])


_primitive = Primitive("qdiff_circuits")
_primitive.multiple_results = True


def _apply(derivative: Derivative, arrays: Sequence[Array]) -> Sequence[Array]:
    return _primitive.bind(*arrays, derivative=derivative)


def _abstract(*arrays: Any, derivative: Derivative) -> list[jax.core.ShapedArray]:
    real, shapes = arrays[0].dtype, [array.shape for array in arrays]
    return [
        jax.core.ShapedArray(shape, np.promote_types(real, "complex64") if is_complex else real)
        for shape, is_complex in derivative.function.outputs(shapes, derivative.is_gradient)
    ]


def _on_host(derivative: Derivative, kinds: Sequence[Any], *arrays: Any) -> list[np.ndarray]:
    """In double precision, whatever JAX's, and on copies, since XLA reuses its buffers."""
    outputs = derivative([np.array(a, np.promote_types(a.dtype, float)) for a in arrays])
    if derivative.is_gradient:  # compiled code runs again, and must then draw new shots
        derivative.function.forget()
    return [np.asarray(output, kind.dtype) for output, kind in zip(outputs, kinds, strict=True)]


def _eager(*arrays: Any, derivative: Derivative) -> list[jax.Array]:
    kinds = _abstract(*arrays, derivative=derivative)
    return list(map(jnp.asarray, _on_host(derivative, kinds, *arrays)))


def _lower(context: Any, *operands: Any, derivative: Derivative) -> Sequence[Any]:
    """`pure_callback` copies each argument to a device first, which outlasts a small circuit.

    Among several devices it is still needed, to run the circuits once and not on each.
    """
    kinds = context.avals_out
    callback = partial(_on_host, derivative.mapped(), kinds)
    if jax.device_count() > 1:
        return mlir.lower_fun(partial(jax.pure_callback, callback, kinds))(context, *operands)
    # XLA would merge like calls, and move one out of a loop, so that all had the same shots.
    has_shots = any(request.shots for request in derivative.function.requests)
    options: dict[str, Any] = {"has_side_effect": has_shots, "returns_token": False}
    arguments = context, callback, None, operands, context.avals_in, kinds
    return mlir.emit_python_callback(*arguments, **options)[0]


def _jvp(arrays: Sequence[Array], tangents: Sequence[Any], *, derivative: Derivative) -> tuple:
    moves = [type(tangent) is not ad.Zero for tangent in tangents]
    filled: list[Any] = list(map(ad.instantiate_zeros, tangents))
    return _apply(derivative, arrays), derivative.jvp(_apply, arrays, filled, moves)


def _transpose(cotangents: Sequence[Any], *arrays: Any, derivative: Derivative) -> list:
    """JAX's cotangents are the complex conjugates of torch's."""
    filled: list[Any] = [jnp.conj(ad.instantiate_zeros(cotangent)) for cotangent in cotangents]
    needs = list(map(ad.is_undefined_primal, arrays))
    gradients = derivative.vjp(_apply, arrays, filled, needs)
    return [None if gradient is None else gradient.conj() for gradient in gradients]


def _vmap(arrays: Sequence[Any], axes: Sequence[int | None], *, derivative: Derivative) -> tuple:
    pairs = list(zip(arrays, axes, strict=True))
    size = next(array.shape[axis] for array, axis in pairs if axis is not None)
    batches = [
        jnp.broadcast_to(a, (size, *a.shape)) if axis is None else jnp.moveaxis(a, axis, 0)
        for a, axis in pairs
    ]
    rows: list[Any] = [jax.lax.collapse(batch, 0, 2) for batch in batches]
    results = [
        output.reshape(*batch.shape[:2], output.shape[1])
        for output, batch in zip(_apply(derivative.mapped(), rows), batches, strict=False)
    ]
    return results, [0] * len(results)


_primitive.def_impl(_eager)
_primitive.def_abstract_eval(_abstract)
mlir.register_lowering(_primitive, _lower, cacheable=False)
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _vmap
