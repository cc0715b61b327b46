"""Cosines and sines of `lanes`."""

import math

import numpy as np

from qdiff.engine.compiler import inner

_PI_HIGH = float(np.float32(np.pi))
_PI_LOW = np.pi - _PI_HIGH + math.sin(np.pi)
# Taylor coefficients of cos(r) + i sin(r) / r in r², highest first: 1e-17 up to π/2.
_TAYLOR = np.array(
    [(-1) ** k * (1 + 1j / (2 * k + 1)) / math.factorial(2 * k) for k in range(10, -1, -1)]
)


@inner
def half_turn(angle: float) -> complex:
    """``exp(i angle / 2)`` in all lanes at once, which libm cannot do."""
    halves = round(angle * (0.5 / np.pi))
    rest = angle * 0.5 - halves * _PI_HIGH - halves * _PI_LOW
    series = rest * rest * _TAYLOR[0] + _TAYLOR[1]
    for k in range(2, len(_TAYLOR)):
        series = series * (rest * rest) + _TAYLOR[k]
    odd = halves - round(halves * 0.5) * 2.0
    return complex(series.real, series.imag * rest) * (1.0 - odd * odd * 2.0)
