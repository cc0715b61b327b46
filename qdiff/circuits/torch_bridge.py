"""The torch side of `autodiff`, apart so that nothing else imports torch."""

import inspect
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qdiff._arrays import Array, Integers, TorchDevice, is_transformed, on_device
from qdiff.circuits.autodiff import Framework
from qdiff.circuits.derivatives import Derivative, too_high
from qdiff.circuits.function import Differentiable


class Torch(Framework):
    xp: ModuleType = torch

    def __init__(self, device: TorchDevice) -> None:
        self.device = device

    def asarray(self, value: object, dtype: str = "float64") -> Array:
        tensor = value if isinstance(value, Tensor) else torch.from_numpy(np.array(value, dtype))
        return tensor.to(self.device, getattr(torch, dtype))

    def columns(self, values: Array) -> Sequence[Array]:
        return self.xp.unbind_copy(values, -1)  # copies, so that callers may write to them

    def take(self, values: Array, indices: Integers) -> Array:
        """Indexing would have a gradient that is several times slower."""
        flat = torch.as_tensor(indices.ravel(), device=values.device)
        return self.xp.index_select(values, -1, flat).reshape(values.shape[:-1] + indices.shape)

    def apply(self, derivative: Derivative, arrays: Sequence[Array]) -> Sequence[Array]:
        return _apply(derivative, arrays)

    def call(self, function: Differentiable, inputs: Sequence[Array]) -> Sequence[Array]:
        tensors = [
            x if getattr(x, "dtype", None) is torch.float64 else self.asarray(x) for x in inputs
        ]
        return _Call.apply(function, None, *tensors)


def call_in_one_node(
    function: Differentiable, in_torch: Callable[..., Tensor], inputs: Sequence[Tensor]
) -> Tensor:
    """A function of plain arrays with one output, which `in_torch` computes too, but slower.

    That one serves for higher derivatives, and under `torch.func`.
    """
    if any(map(is_transformed, inputs)):
        return in_torch(*inputs)
    return _Call.apply(function, in_torch, *inputs)[0]


def _plain(tensors: Sequence[Tensor]) -> list[Array]:
    return [t.numpy(force=True) if t.is_cpu else on_device(t, t.device) for t in tensors]


def _tensors(arrays: Sequence[Array]) -> tuple[Tensor, ...]:
    return tuple([a if isinstance(a, Tensor) else torch.from_numpy(np.asarray(a)) for a in arrays])


def _apply(derivative: Derivative, arrays: Sequence[Array]) -> Sequence[Array]:
    return _Apply.apply(derivative, *arrays)


class _Apply(torch.autograd.Function):
    @staticmethod
    def forward(derivative: Derivative, *arrays: Tensor) -> tuple[Tensor, ...]:
        return _tensors(derivative(_plain(arrays)))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: object) -> None:
        ctx.derivative, *arrays = inputs
        ctx.save_for_backward(*arrays)
        ctx.save_for_forward(*arrays)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        needs = ctx.needs_input_grad[1:]
        return None, *ctx.derivative.vjp(_apply, ctx.saved_tensors, cotangents, needs)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> tuple[Tensor, ...]:
        arrays = ctx.saved_tensors
        return tuple(ctx.derivative.jvp(_apply, arrays, tangents[1:], [True] * len(arrays)))

    @staticmethod
    def vmap(info: Any, axes: tuple, derivative: Derivative, *arrays: Tensor) -> tuple[tuple, int]:
        size = info.batch_size
        batches = [
            array.expand(size, *array.shape) if axis is None else array.movedim(axis, 0)
            for array, axis in zip(arrays, axes[1:], strict=True)
        ]
        outputs = _Apply.apply(derivative.mapped(), *(batch.flatten(0, 1) for batch in batches))
        pairs = zip(outputs, batches, strict=False)
        return tuple(output.unflatten(0, batch.shape[:2]) for output, batch in pairs), 0


# Torch asks for this at each call, and working it out takes as long as all the rest.
vars(_Apply.forward)["__signature__"] = inspect.signature(_Apply.forward)


class _Call(torch.autograd.Function):
    """The older form of a function, which costs less and knows no transforms."""

    @staticmethod
    def forward(
        ctx: Any, function: Differentiable, in_torch: Callable | None, *inputs: Tensor
    ) -> tuple[Tensor, ...]:
        outputs, ctx.pullback = function(_plain(inputs))
        ctx.in_torch = in_torch
        ctx.save_for_backward(*inputs)
        return _tensors(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        inputs, builds_graph = ctx.saved_tensors, torch.is_grad_enabled()
        if builds_graph and ctx.in_torch:
            views = [x.view_as(x) for x in inputs]  # apart, though one may depend on another
            wanted, output = [view for view in views if view.requires_grad], ctx.in_torch(*views)
            found = iter(torch.autograd.grad(output, wanted, cotangents, create_graph=True))
            return None, None, *(next(found) if view.requires_grad else None for view in views)
        gradients = _tensors(ctx.pullback(_plain(cotangents)))
        if builds_graph:
            gradients = tuple(_FirstOrderOnly.apply(g, *inputs, *cotangents) for g in gradients)
        return None, None, *gradients


class _FirstOrderOnly(torch.autograd.Function):
    """Makes a second derivative an error, where torch would take the gradient as constant."""

    @staticmethod
    def forward(ctx: object, gradient: Tensor, *sources: Tensor) -> Tensor:
        return gradient.clone()

    @staticmethod
    def backward(ctx: object, *cotangents: Tensor) -> None:
        raise too_high(1)
