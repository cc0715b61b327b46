"""How `qml.math`, which dispatches through autoray, takes stand-ins.

PennyLane believes that an array needs a gradient only if it belongs to a framework that it knows.
So a trainable stand-in passes for autograd's, most of whose functions hand it on to NumPy's.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import autoray
import numpy as np

from qdiff.circuits.tracer._array import TracedArray, Tracing, TrainableArray
from qdiff.circuits.tracer._imaginary import ImaginaryArray

autoray.register_backend(TracedArray, "numpy")
autoray.register_backend(TrainableArray, "autograd")
autoray.register_backend(ImaginaryArray, "numpy")

#: Autograd's forms of these would break a stand-in up into its elements.
_WHOLE: dict[str, Callable[..., Any]] = {
    "array": lambda value, **_: Tracing().asarray(value).copy(),  # type: ignore[attr-defined]
    "asarray": lambda value, **_: Tracing().asarray(value),
    **{name: getattr(np, name) for name in ("concatenate", "hstack", "stack", "vstack")},
}


@contextmanager
def keeping_stand_ins_whole() -> Iterator[None]:
    """Replaces those functions for the time of a trace. Threads must take turns at this."""
    originals = {name: autoray.get_lib_fn("autograd", name) for name in _WHOLE}
    try:
        for name, original in originals.items():
            autoray.register_function("autograd", name, partial(_choose, _WHOLE[name], original))
        yield
    finally:
        for name, original in originals.items():
            autoray.register_function("autograd", name, original)


def _choose(whole: Callable, original: Callable, /, *args: Any, **kwargs: Any) -> Any:
    items = args[0] if args and isinstance(args[0], list | tuple) else args[:1]
    is_ours = any(isinstance(item, TracedArray) for item in items)
    return (whole if is_ours else original)(*args, **kwargs)
