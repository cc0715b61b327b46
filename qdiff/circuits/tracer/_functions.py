"""NumPy's and torch's functions, in terms of a few operations and of moving registers about."""

import math
import string
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

Traced: TypeAlias = Any  # a `TracedArray`, whose module imports this one
Axes: TypeAlias = int | Sequence[int] | None

#: NumPy's functions that only move the elements of their first argument, an array or a list.
MOVES = frozenset(
    """
    array_split atleast_1d atleast_2d broadcast_to column_stack concatenate copy delete diagonal
    dstack expand_dims flip fliplr flipud hsplit hstack moveaxis ravel repeat reshape roll split
    squeeze stack swapaxes take tile transpose unstack vsplit vstack
    """.split()  # noqa: SIM905
)
#: Those that read only its shape.
QUESTIONS = frozenset({"ndim", "shape", "size"})
#: Other names, torch's among them, for what NumPy calls so.
ALIASES = {
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **dict.fromkeys(["absolute", "fabs"], "abs"),
    **dict.fromkeys(["cat", "concat"], "concatenate"),
    **dict.fromkeys(["div", "truediv", "true_divide"], "divide"),
    **dict.fromkeys(["mm", "mv"], "matmul"),
    **{"mul": "multiply", "sub": "subtract", "neg": "negative", "pow": "power", "mod": "remainder"},
    **{"clamp": "clip", "unsqueeze": "expand_dims", "amax": "max", "amin": "min", "eq": "equal"},
    **{"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "ne": "not_equal"},
}


def _reduce(last: Callable, a: Traced, axis: Axes = None, *, keepdims: bool = False) -> Traced:
    """Reduce any axes, by a function that reduces the `last` one."""
    axes = normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)
    moved = np.moveaxis(a, axes, range(a.ndim - len(axes), a.ndim))
    kept = moved.shape[: a.ndim - len(axes)]
    result = last(moved.reshape(*kept, math.prod(moved.shape[len(kept) :])))
    return np.expand_dims(result, axes) if keepdims else result


def _in_pairs(combine: Callable, a: Traced) -> Traced:
    while (length := a.shape[-1]) > 1:
        half = length // 2
        pairs = combine(a[..., :half], a[..., half : 2 * half])
        a = np.concatenate([pairs, a[..., 2 * half :]], -1)
    return a[..., 0]


_sum = partial(_reduce, lambda a: a.sum_last())
_mean = partial(_reduce, lambda a: a.sum_last() / a.shape[-1])


def _norm(a: Traced, ord: None = None, axis: Axes = None, keepdims: bool = False) -> Traced:
    if ord is not None and (ord != 2 or (a.ndim > 1 and not isinstance(axis, int))):
        raise NotImplementedError(f"a norm of order {ord}")
    return np.sqrt(_sum(a * a, axis, keepdims=keepdims))


def _cumsum(a: Traced, axis: int | None = None) -> Traced:
    parts = np.unstack(a.reshape(-1) if axis is None else a, axis=axis or 0)
    totals = [parts[0]]
    for part in parts[1:]:
        totals.append(totals[-1] + part)
    return np.stack(totals, axis or 0)


def _clip(a: Traced, min: Traced = None, max: Traced = None) -> Traced:
    a = a if min is None else np.where(a < min, min, a)
    return a if max is None else np.where(a > max, max, a)


def _isclose(a: Traced, b: Traced, rtol: float = 1e-5, atol: float = 1e-8) -> Traced:
    return abs(a - b) <= atol + rtol * abs(b)


def _matmul(a: Traced, b: Traced) -> Traced:
    if a.shape[-1] != b.shape[-min(2, b.ndim)]:
        raise ValueError(f"The shapes {a.shape} and {b.shape} have no matrix product.")
    if b.ndim == 1:
        return (a * b).sum(-1)
    return (a[:, None] * b).sum(-2) if a.ndim == 1 else (a[..., None] * b[..., None, :, :]).sum(-2)


def _tensordot(a: Traced, b: Traced, axes: Any = 2) -> Traced:
    own, other = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    own, other = normalize_axis_tuple(own, a.ndim), normalize_axis_tuple(other, b.ndim)
    left, right = list(string.ascii_lowercase[: a.ndim]), list(string.ascii_uppercase[: b.ndim])
    for first, second in zip(own, other, strict=True):
        right[second] = left[first]
    free = "".join(letter for letter in left + right if (left + right).count(letter) == 1)
    return _einsum(f"{''.join(left)},{''.join(right)}->{free}", a, b)


def _dot(a: Traced, b: Traced) -> Traced:
    return _tensordot(a, b, (-1, -min(2, b.ndim))) if a.ndim and b.ndim else a * b


def _einsum(subscripts: str, *operands: Traced) -> Traced:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    letters = sorted(set(inputs) - set(",."))
    output = output if arrow else "..." + "".join(c for c in letters if inputs.count(c) == 1)
    if not output.startswith("...") and "." in output:
        raise NotImplementedError(f"the subscripts {subscripts!r}")
    summed = [letter for letter in letters if letter not in output]
    order, factors = [*output.strip("."), *summed], []
    for own, operand in zip(inputs.split(","), operands, strict=True):
        present = "".join(letter for letter in order if letter in own)
        arrange = partial(np.einsum, f"{own}->...{present}")
        arranged = arrange(operand) if isinstance(operand, np.ndarray) else operand.moved(arrange)
        factors.append(arranged[..., *(slice(None) if c in own else None for c in order)])
    return reduce(np.multiply, factors).sum(tuple(range(-len(summed), 0)))


#: The rest, under NumPy's names. Truth is 0 or 1.
FUNCTIONS: dict[str, Callable[..., Traced]] = {
    **dict.fromkeys(["conj", "conjugate", "positive"], np.copy),
    **dict.fromkeys(["imag", "zeros_like"], lambda a: a.filled(0)),
    **dict.fromkeys(["iscomplexobj", "iscomplex"], lambda a: False),
    **dict.fromkeys(["logical_and", "bitwise_and"], lambda a, b: (a != 0) * (b != 0)),
    **dict.fromkeys(["logical_or", "bitwise_or"], lambda a, b: np.maximum(abs(a), abs(b)) != 0),
    **dict.fromkeys(["logical_not", "invert"], lambda a: a == 0),
    **dict.fromkeys(["deg2rad", "radians"], lambda a: a * (np.pi / 180)),
    "real": lambda a: a,
    "ones_like": lambda a: a.filled(1),
    "negative": lambda a: a * -1.0,
    "square": lambda a: a * a,
    "reciprocal": lambda a: 1 / a,
    "hypot": lambda a, b: np.sqrt(a * a + b * b),
    "exp2": lambda a: 2**a,
    "log2": lambda a: np.log(a) / np.log(2),
    "log10": lambda a: np.log(a) / np.log(10),
    "floor_divide": lambda a, b: np.floor((a - a % b) / b + 0.5),  # 1 // 0.1 is 9, not 10
    "ceil": lambda a: -np.floor(-a),
    "sigmoid": lambda a: 0.5 + 0.5 * np.tanh(0.5 * a),
    "relu": lambda a: np.where(a <= 0, 0, a),
    "greater": lambda a, b: np.less(b, a),
    "greater_equal": lambda a, b: np.less_equal(b, a),
    "not_equal": lambda a, b: np.equal(a, b) == 0,
    "clip": _clip,
    "isclose": _isclose,
    "allclose": lambda *arguments, **options: _isclose(*arguments, **options).all(),
    "all": partial(_reduce, lambda a: (a == 0).sum_last() == 0),
    "any": partial(_reduce, lambda a: abs(a).sum_last() != 0),
    "sum": _sum,
    "mean": _mean,
    "prod": partial(_reduce, partial(_in_pairs, np.multiply)),
    "max": partial(_reduce, partial(_in_pairs, np.maximum)),
    "min": partial(_reduce, partial(_in_pairs, np.minimum)),
    "norm": _norm,
    "cumsum": _cumsum,
    "matmul": _matmul,
    "dot": _dot,
    "tensordot": _tensordot,
    "einsum": _einsum,
    "outer": lambda a, b: a.reshape(-1, 1) * b.reshape(-1),
}
#: Torch's that mean the same as NumPy's of that name, given `dim` as `axis`, beside the above.
TORCH_MOVES = {"broadcast_to", "concatenate", "expand_dims", "hstack", "reshape", "stack"}
#: Those of the above that return something else in torch.
NOT_TORCH = frozenset({"allclose", "max", "min"})
