"""The operations that a formula is made of, each with its derivatives."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np


class Operation(NamedTuple):
    """A function of arrays in the library `xp`, and a pullback to each operand, in NumPy.

    A pullback takes the result's cotangent, the result and the operands. None stands for zero.
    """

    function: Callable[..., Any]
    pullbacks: tuple[Callable[..., np.ndarray] | None, ...]


def _named(name: str, *pullbacks: Callable[..., np.ndarray] | None) -> Operation:
    def function(xp: ModuleType, *operands: Any) -> Any:
        return getattr(xp, name)(*operands)

    return Operation(function, pullbacks)


def _same(g: np.ndarray, *_: np.ndarray) -> np.ndarray:
    return g


def _by_base(g: np.ndarray, y: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return g * b * a ** np.where(b, b - 1, 1)


def _by_winner(g: np.ndarray, y: np.ndarray, own: np.ndarray, other: np.ndarray) -> np.ndarray:
    return g * (y == own) / (1 + (own == other))


_EXTREME = (_by_winner, lambda g, y, a, b: _by_winner(g, y, b, a))
_SLOPES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "abs": lambda y, x: np.sign(x),
    "sqrt": lambda y, x: 0.5 / y,
    "exp": lambda y, x: y,
    "expm1": lambda y, x: y + 1,
    "log": lambda y, x: 1 / x,
    "log1p": lambda y, x: 1 / (1 + x),
    "sin": lambda y, x: np.cos(x),
    "cos": lambda y, x: -np.sin(x),
    "tan": lambda y, x: 1 + y * y,
    "sinh": lambda y, x: np.cosh(x),
    "cosh": lambda y, x: np.sinh(x),
    "tanh": lambda y, x: 1 - y * y,
    "arcsin": lambda y, x: (1 - x * x) ** -0.5,
    "arccos": lambda y, x: -((1 - x * x) ** -0.5),
    "arctan": lambda y, x: 1 / (1 + x * x),
    "arcsinh": lambda y, x: (x * x + 1) ** -0.5,
    "arccosh": lambda y, x: (x * x - 1) ** -0.5,
    "arctanh": lambda y, x: 1 / (1 - x * x),
}

#: Under NumPy's names. Comparisons give 0 or 1, and `sum` adds along the last of two axes.
OPERATIONS: dict[str, Operation] = {
    "add": _named("add", _same, _same),
    "subtract": _named("subtract", _same, lambda g, y, a, b: -g),
    "multiply": _named("multiply", lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    "divide": _named("divide", lambda g, y, a, b: g / b, lambda g, y, a, b: -g * y / b),
    "remainder": _named("remainder", _same, lambda g, y, a, b: -g * (a // b)),
    "power": Operation(
        lambda xp, a, b: a**b, (_by_base, lambda g, y, a, b: g * y * np.log(np.where(a, a, 1)))
    ),
    "arctan2": _named(
        "arctan2",
        lambda g, y, a, b: g * b / (a * a + b * b),
        lambda g, y, a, b: -g * a / (a * a + b * b),
    ),
    "maximum": _named("maximum", *_EXTREME),
    "minimum": _named("minimum", *_EXTREME),
    "where": Operation(
        lambda xp, c, a, b: xp.where(c != 0, a, b),
        (None, lambda g, y, c, a, b: np.where(c, g, 0), lambda g, y, c, a, b: np.where(c, 0, g)),
    ),
    "less": Operation(lambda xp, a, b: 1.0 * (a < b), (None, None)),
    "less_equal": Operation(lambda xp, a, b: 1.0 * (a <= b), (None, None)),
    "equal": Operation(lambda xp, a, b: 1.0 * (a == b), (None, None)),
    "floor": _named("floor", None),
    "sign": _named("sign", None),
    "detach": Operation(lambda xp, a: a, (None,)),
    "sum": Operation(lambda xp, a: a.sum(1), (lambda g, y, a: g[:, None].repeat(a.shape[1], 1),)),
    **{name: _named(name, lambda g, y, x, f=slope: g * f(y, x)) for name, slope in _SLOPES.items()},
}
