"""What lets one piece of code serve NumPy's arrays and torch's tensors.

Nothing here imports torch or autograd: whoever holds one of their arrays has done so already.
"""

import sys
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    import torch

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Shape: TypeAlias = tuple[int, ...]
TorchDevice: TypeAlias = "str | torch.device"
DType: TypeAlias = "np.dtype | type | torch.dtype"


class Array(Protocol):
    """An array of NumPy, torch or autograd. ``Annotated[Array, "rows columns"]`` gives its shape.

    The three share their operators and most methods, but type the arguments differently.
    """

    def __array__(self) -> np.ndarray: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Any]: ...
    def __getitem__(self, index: Any, /) -> "Array": ...
    def __setitem__(self, index: Any, values: Any, /) -> None: ...
    def __abs__(self) -> Any: ...
    def __float__(self) -> float: ...
    def __add__(self, other: Any, /) -> "Array": ...
    def __sub__(self, other: Any, /) -> "Array": ...
    def __rsub__(self, other: Any, /) -> "Array": ...
    def __mul__(self, other: Any, /) -> "Array": ...
    def __rmul__(self, other: Any, /) -> "Array": ...
    def __truediv__(self, other: Any, /) -> "Array": ...
    def __pow__(self, other: Any, /) -> "Array": ...
    def __matmul__(self, other: Any, /) -> "Array": ...
    def reshape(self, *args: Any, **kwargs: Any) -> "Array": ...
    def sum(self, *args: Any, **kwargs: Any) -> "Array": ...
    def mean(self, *args: Any, **kwargs: Any) -> "Array": ...
    def conj(self) -> "Array": ...
    @property
    def real(self) -> "Array": ...
    @property
    def T(self) -> "Array": ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def dtype(self) -> Any: ...
    @property
    def device(self) -> Any: ...


def is_instance(value: object, module: str, name: str) -> bool:
    """``isinstance`` that imports nothing: an instance implies that its module is loaded."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def is_tensor(value: object) -> "TypeGuard[torch.Tensor]":
    return type(value) is not np.ndarray and is_instance(value, "torch", "Tensor")


def is_traced(value: object) -> bool:
    """Whether a gradient in ``value`` may be asked for, by torch, autograd, JAX or `qdiff.jit`."""
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(map(is_traced, np.asarray(value).flat))
    if is_tensor(value):
        wants_gradient = value.requires_grad and sys.modules["torch"].is_grad_enabled()
        return wants_gradient or is_transformed(value)
    kind = type(value).__name__
    return kind == "ArrayBox" or "Tracer" in kind or getattr(value, "needs_gradient", False)


def is_transformed(tensor: "torch.Tensor") -> bool:
    """Whether `torch.func` or forward mode follows ``tensor``, which `requires_grad` hides."""
    torch = sys.modules["torch"]
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        return True
    forward = torch.autograd.forward_ad
    return forward._current_level >= 0 and forward.unpack_dual(tensor).tangent is not None


def namespace(array: Array) -> ModuleType:
    """The library that ``array`` belongs to."""
    return sys.modules["torch"] if is_tensor(array) else np


def transpose(array: Array, axes: Sequence[int]) -> Array:
    return array.permute(tuple(axes)) if is_tensor(array) else np.asarray(array).transpose(axes)


def to_numpy(array: "Array | ArrayLike") -> np.ndarray:
    return array.numpy(force=True) if is_tensor(array) else np.asarray(array)


def like(values: "Array | ArrayLike", model: Array, dtype: "DType | None" = None) -> Array:
    """``values`` in the library and on the device of ``model``, and in ``dtype`` if given."""
    if is_tensor(model):
        return namespace(model).as_tensor(values, dtype=dtype, device=model.device)
    return np.asarray(to_numpy(values), dtype)  # type: ignore[arg-type]


def on_device(array: Array, torch_device: TorchDevice) -> Array:
    """``array`` without its gradient: as a tensor on a GPU, and in NumPy on the CPU.

    At the sizes of a training step NumPy is several times quicker than torch, and wakes no threads.
    """
    if str(torch_device) == "cpu":
        return to_numpy(array)
    import torch

    return torch.as_tensor(array, device=torch_device).detach().resolve_conj()
