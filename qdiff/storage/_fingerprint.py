"""A digest of what a file can only name: functions, gates, torch modules and devices."""

import sys
from collections.abc import Callable, Mapping
from hashlib import sha256
from numbers import Number
from operator import attrgetter
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING

import joblib
import numpy as np

from qdiff._arrays import is_instance, is_tensor, to_numpy
from qdiff._traits import traits_of

if TYPE_CHECKING:
    from qiskit.providers import BackendV2

# Their code is not edited between two runs, and their private attributes are mostly caches.
_LIBRARIES = sys.stdlib_module_names | {
    *("numpy", "scipy", "sklearn", "torch", "autograd", "autoray", "qdiff", "pennylane"),
    *("pennylane_lightning", "qiskit", "qiskit_aer", "qiskit_ibm_runtime"),
}
# Attributes of devices and modules that change with use, or that hold a budget and a connection.
_INCIDENTAL = ("tracker", "spent", "training", "own_options")
_MAX_DEPTH = 40


def fingerprint(value: object) -> str:
    """A hash of ``value`` that is the same in every process, and changes when the value is edited.

    It covers your own code, the variables which that reads, and the settings of library objects.

    Examples
    --------
    >>> fingerprint(lambda x: 2 * x) == fingerprint(lambda x: 3 * x)
    False
    """
    # Each object is described once. It is held, so that no other is given its id.
    known: dict[int, tuple[object, str]] = {}

    def describe(item: object, depth: int) -> str:
        if item is None or isinstance(item, Number | str | bytes | range):
            return repr(item)
        if isinstance(item, ModuleType | BuiltinFunctionType | np.ufunc):
            return item.__name__
        if is_tensor(item) or isinstance(item, np.ndarray):
            return joblib.hash(np.array(to_numpy(item), order="C"))
        if id(item) not in known:
            known[id(item)] = item, "itself"
            parts = _parts(item) if depth < _MAX_DEPTH else []
            text = repr([describe(part, depth + 1) for part in parts])
            known[id(item)] = item, sha256(text.encode()).hexdigest()
        return known[id(item)][1]

    return describe([value], 0)


def _parts(item: object) -> list[object]:
    """The values that decide what ``item`` does."""
    if isinstance(item, Mapping):
        return list(item.items())
    if isinstance(item, list | tuple):
        return list(item)
    if isinstance(item, set | frozenset):
        return sorted(item, key=repr)
    if isinstance(item, CodeType):
        return [item.co_code, item.co_names, item.co_consts]
    if isinstance(item, FunctionType):
        closure = [cell.cell_contents for cell in item.__closure__ or () if cell != CellType()]
        if item.__module__ == "pennylane.noise.conditionals":  # it keeps its last call's wires
            closure = [v | {"wires": None} if type(v) is dict else v for v in closure]
        read = _reads(item) if _is_users(item.__module__) else []
        return [item.__code__, item.__defaults__, item.__kwdefaults__, closure, read]
    if isinstance(item, type):
        own = {k: v for k, v in vars(item).items() if not k.startswith("_") or callable(v)}
        return (
            [item.__name__, own, item.__bases__] if _is_users(item.__module__) else [item.__name__]
        )
    is_own = _is_users(type(item).__module__)
    attributes = {
        name: value
        for name, value in getattr(item, "__dict__", {}).items()
        if name not in _INCIDENTAL
        and (not name.startswith("_") or (isinstance(value, Number) and is_own))
    }
    hidden = [read(item) for kind, read in _HIDDEN_SETTINGS.items() if is_instance(item, *kind)]
    return [type(item), attributes, hidden]


def _is_users(module: str | None) -> bool:
    return str(module).partition(".")[0] not in _LIBRARIES


def _reads(function: FunctionType) -> list[object]:
    """What its names stand for in its own module, and in the user's modules that it names."""
    names, scopes, values = _names(function.__code__), [function.__globals__], []
    for scope in scopes:
        for value in map(scope.get, names):
            values.append(value)
            is_module = isinstance(value, ModuleType) and _is_users(value.__name__)
            if is_module and not any(vars(value) is seen for seen in scopes):
                scopes.append(vars(value))
    return values


def _names(code: CodeType) -> list[str]:
    inner = [name for part in code.co_consts if isinstance(part, CodeType) for name in _names(part)]
    return [*code.co_names, *inner]


def _device_settings(device: object) -> list[object]:
    parts = [getattr(device, name, None) for name in ("wires", "backend", "original_device")]
    return [*parts, getattr(device, "own_options", {}).get("layout")]


def _simulated_noise(backend: "BackendV2") -> list[object]:
    """A real processor has none: it is the same processor after it is calibrated again."""
    if traits_of(backend).costs_money:
        return []
    noise = [repr(sorted(backend.target.items())), repr(backend.target.qubit_properties)]
    if is_instance(backend, "qiskit_aer", "AerSimulator") and backend.options.noise_model:
        errors = backend.options.noise_model.to_dict()["errors"]
        return [noise, sorted(fingerprint(error | {"id": None}) for error in errors)]
    return [noise]


# By module and class: what decides an object's behaviour, and is not a public attribute.
_HIDDEN_SETTINGS: dict[tuple[str, str], Callable[..., object]] = {
    ("types", "MethodType"): attrgetter("__func__", "__self__"),
    ("functools", "partial"): attrgetter("func", "args", "keywords"),
    ("builtins", "staticmethod"): attrgetter("__func__"),
    ("builtins", "property"): attrgetter("fget"),
    ("torch.nn", "Module"): lambda module: dict(module.named_children()),
    ("pennylane.wires", "Wires"): list,
    ("pennylane.operation", "Operator"): lambda op: op._flatten(),
    ("pennylane", "NoiseModel"): attrgetter("model_map", "meas_map", "metadata"),
    ("pennylane.devices", "Device"): _device_settings,
    ("qiskit.providers", "BackendV2"): _simulated_noise,
}
