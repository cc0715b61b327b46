"""The imaginary multiples of stand-ins, which is how PennyLane holds the time of an evolution."""

from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from qdiff.circuits.tracer._functions import QUESTIONS, Traced

COMPLEX = "it computes with complex numbers"


class ImaginaryArray(NDArrayOperatorsMixin):
    """i times the stand-in `imag`. It can be scaled, and nothing else."""

    dtype = np.dtype(complex)
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, imag: Traced) -> None:
        self.imag, self.shape, self.ndim = imag, imag.shape, imag.ndim
        self.needs_gradient = self.requires_grad = imag.needs_gradient

    @property
    def real(self) -> Traced:
        return self.imag.filled(0)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise self.imag.graph.refuse(COMPLEX)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and not options:
            if ufunc is np.negative:
                return ImaginaryArray(-self.imag)
            if ufunc in (np.multiply, np.divide):
                return scaled(ufunc.__name__, *inputs)
        raise self.imag.graph.refuse(COMPLEX)

    def __array_function__(self, function: Any, _: object, args: tuple, kwargs: dict) -> Any:
        if function.__name__ in QUESTIONS:
            return function(self.imag, *args[1:], **kwargs)
        if function in (np.real, np.imag):
            return getattr(self, function.__name__)
        if function is np.iscomplexobj:
            return True
        raise self.imag.graph.refuse(COMPLEX)


def is_imaginary(value: object) -> bool:
    """Whether `value` is a constant that is not zero, and has no real part."""
    return isinstance(value, complex) and not value.real and bool(value.imag)


def scaled(name: str, left: Any, right: Any) -> Traced:
    """The product or the quotient of two operands, each of which is real or imaginary."""
    (a, a_power), (b, b_power) = (
        (value.imag, 1) if isinstance(value, ImaginaryArray) or is_imaginary(value) else (value, 0)
        for value in (left, right)
    )
    power = (a_power + b_power if name == "multiply" else a_power - b_power) % 4  # of i
    result = getattr(np, name)(a, b)
    result = -result if power > 1 else result
    return ImaginaryArray(result) if power % 2 else result
