"""Reading rates and times as users give them: a number, one for each wire, or a mapping."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from qdiff._arrays import Floats
from qdiff.noise.description._calibration import NATIVE_GATES

PerWire: TypeAlias = float | Sequence[float]
PerKey: TypeAlias = PerWire | Mapping[str, PerWire]
# What users also call a gate, and the name that PennyLane's operator has.
_GATE_NAMES = NATIVE_GATES | {"I": "Identity", "H": "Hadamard"} | {a: f"Pauli{a}" for a in "XYZ"}


def per_wire(name: str, value: ArrayLike, low: float = 0.0, high: float = np.inf) -> PerWire:
    """Check a number, or one number for each wire, and return it as a float or a tuple."""
    try:
        array = np.asarray(value, dtype=float)
    except (TypeError, ValueError):
        array = None
    if array is None or array.ndim > 1 or array.size == 0:
        raise TypeError(f"{name} must be a number, or one number for each wire; got {value!r}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite; got {value!r}.")
    if (array < low).any():
        raise ValueError(f"{name} must not be negative; got {value!r}.")
    if (array > high).any():
        raise ValueError(f"{name} must be at most {high:g}; got {value!r}.")
    return tuple(array.tolist()) if array.ndim else float(array)


def one_number(name: str, value: float) -> float:
    """Check a rate or a time that cannot differ by wire."""
    checked = per_wire(name, value)
    if not isinstance(checked, float):
        raise TypeError(f"{name} must be a number; got {value!r}.")
    return checked


def per_key(name: str, value: PerKey, keys: Sequence[str], high: float = np.inf) -> PerKey:
    """Like `per_wire`, but also takes a mapping from some of ``keys`` to such values."""
    if not isinstance(value, Mapping):
        return per_wire(name, value, high=high)
    given = {str(key).upper(): rate for key, rate in value.items()}
    if unknown := sorted(set(given) - set(keys)):
        raise ValueError(f"{name} has the unknown keys {unknown}; use {list(keys)}.")
    return {key: per_wire(f"{name}[{key!r}]", given.get(key, 0.0), high=high) for key in keys}


def leaves(value: PerKey) -> list[PerWire]:
    """The per-wire values inside the result of `per_key`."""
    return list(value.values()) if isinstance(value, Mapping) else [value]


def map_leaves(function: Callable[[Floats], Floats], value: PerKey) -> PerKey:
    """Apply ``function`` to each per-wire value, as an array, keeping the mapping around them."""
    if isinstance(value, Mapping):
        return {key: function(np.asarray(leaf)).tolist() for key, leaf in value.items()}
    return function(np.asarray(value)).tolist()


def as_durations(durations: float | Mapping[str | int, float]) -> float | dict[str | int, float]:
    """Check one duration, or a mapping of them, whose gates get PennyLane's names."""

    def gate(key: str | int) -> str | int:
        if not isinstance(key, str | Integral):
            raise TypeError(f"durations are keyed by a gate's name or its width; got {key!r}.")
        return int(key) if str(key).isdecimal() else _GATE_NAMES.get(str(key), str(key))

    if isinstance(durations, Mapping):
        return {gate(k): one_number(f"durations[{k!r}]", value) for k, value in durations.items()}
    if np.ndim(durations):
        raise TypeError("durations must be a number, or a mapping from gates to numbers.")
    return one_number("durations", durations)


def table(value: PerKey, keys: Sequence[str], n_wires: int) -> Floats:
    """Values by key and by wire as an array of shape (wires, keys)."""
    columns = [value[key] if isinstance(value, Mapping) else value for key in keys]
    return np.stack([np.broadcast_to(column, n_wires) for column in columns], axis=1)
