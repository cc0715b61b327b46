"""Objects to and from a JSON tree with plain arrays beside it.

JSON scalars and lists stand for themselves. Anything else is a JSON object whose ``kind`` says
how to read it.
"""

import hashlib
import json
import sys
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

import numpy as np

from qdiff._arrays import is_instance
from qdiff._qiskit import NameFromFile
from qdiff._traits import is_processor, traits_of
from qdiff.storage._storable import Storable, find_builder, has_stored_form, stored_name

if TYPE_CHECKING:
    from pennylane.devices import Device

Arrays = dict[str, np.ndarray]
Node = dict[str, Any]
"""A JSON object of the tree."""

_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}
_BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}


def digest(text: str, arrays: Mapping[str, np.ndarray]) -> str:
    """A checksum of a tree's text and its arrays."""
    checksum = hashlib.sha256(text.encode())
    for key in sorted(arrays):
        checksum.update(json.dumps([key, arrays[key].dtype.name, arrays[key].shape]).encode())
        checksum.update(arrays[key].reshape(-1).view(np.uint8).data)
    return checksum.hexdigest()


class Encoder:
    """Builds the tree. Collects the ``arrays``, and the ``externals`` that are only named."""

    def __init__(self) -> None:
        self.arrays: Arrays = {}
        self.externals: dict[str, object] = {}

    def encode(self, value: Any, role: str = "model") -> object:
        """Return the tree for ``value``, which its owner holds under the name ``role``."""
        if has_stored_form(value):
            state = value._to_stored() if isinstance(value, Storable) else value.__getstate__()
            name = stored_name(type(value))
            return {"kind": "object", "class": name, "state": self.encode(state, role)}
        if isinstance(value, np.generic | complex):
            return {"kind": "scalar", "array": self._array(np.asarray(value))}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.ndarray) or is_instance(value, "pandas", "Index"):
            return self._array(np.asarray(value))
        if isinstance(value, list):
            return [self.encode(item, role) for item in value]
        if isinstance(value, Mapping):
            items = [[self.encode(key), self.encode(item, str(key))] for key, item in value.items()]
            return {"kind": "dict", "items": items}
        if isinstance(value, tuple | range):
            return {"kind": "tuple", "items": self.encode(list(value), role)}
        if isinstance(value, set | frozenset):
            kind = "set" if isinstance(value, set) else "frozenset"
            return {"kind": kind, "items": self.encode(sorted(value, key=repr), role)}
        if isinstance(value, slice):
            return {"kind": "slice", "items": self.encode([value.start, value.stop, value.step])}
        if _is_dtype(value):
            is_type = isinstance(value, type)
            return {"kind": "scalar_type" if is_type else "dtype", "name": np.dtype(value).str}
        if isinstance(value, PurePath):
            return {"kind": "path", "text": value.as_posix()}
        if isinstance(value, np.random.Generator):
            return {"kind": "generator", "state": self.encode(value.bit_generator.state)}
        if isinstance(value, np.random.RandomState):
            return {"kind": "random_state", "state": self.encode(value.get_state(legacy=False))}
        if is_instance(value, "torch", "Tensor"):
            return {"kind": "tensor", "array": self._array(value.numpy(force=True))}
        if is_instance(value, "torch", "device"):
            return str(value)
        if is_instance(value, "pennylane.devices", "Device") and _is_told_by_name(value):
            return value.name
        return self._external(value, role)

    def _array(self, array: np.ndarray) -> Node:
        node = {"kind": "array", "dtype": array.dtype.str, "shape": array.shape}
        if array.dtype.kind in "OU":
            return node | {"items": self.encode(array.ravel().tolist())}
        key = str(len(self.arrays))
        flat = np.ascontiguousarray(array).reshape(-1)
        # safetensors has no double-precision complex type, and none for dates or bytes.
        plain = flat.dtype.kind in "biuf" and flat.dtype.isnative
        self.arrays[key] = flat if plain else flat.view(np.uint8)
        return node | {"key": key}

    def _external(self, value: Any, role: str) -> Node:
        name = next((name for name, known in self.externals.items() if known is value), None)
        if name is None:
            name = getattr(value, "__name__", "")
            name = name if name.isidentifier() else role.strip("_")
            while name in self.externals:
                name += "_"
            self.externals[name] = value
        node = {"kind": "external", "name": name}
        if is_instance(value, "torch.nn", "Module"):
            node["weights"] = self.encode(value.state_dict())
        return node


class Decoder:
    """Reads a tree back, taking what was only named from ``externals``."""

    def __init__(self, arrays: Arrays, externals: Mapping[str, Any], version: int) -> None:
        self.version = version
        self.arrays = arrays
        self.externals = externals
        self.names_processor = False

    def decode(self, node: Any) -> Any:
        """Return the value that ``node`` stands for."""
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        match node["kind"]:
            case "object":
                return find_builder(node["class"], self.version)(self.decode(node["state"]))
            case "array":
                return self._array(node)
            case "scalar":
                return self._array(node["array"])[()]
            case "dict":
                return {key: self._field(key, item) for key, item in self.decode(node["items"])}
            case "slice":
                return slice(*self.decode(node["items"]))
            case "dtype":
                return np.dtype(node["name"])
            case "scalar_type":
                return np.dtype(node["name"]).type
            case "path":
                return Path(node["text"])
            case "generator" | "random_state" as kind:
                return _generator(self.decode(node["state"]), legacy=kind == "random_state")
            case "tensor":
                import torch

                return torch.from_numpy(self._array(node["array"]))
            case "external":
                external = self.externals[node["name"]]
                if "weights" in node:
                    external.load_state_dict(self.decode(node["weights"]))
                return external
            case kind:
                return _COLLECTIONS[kind](self.decode(node["items"]))

    def _field(self, key: object, value: object) -> object:
        """Where jobs are paid for is the user's choice, and never a file's."""
        is_backend_name = key == "backend" and isinstance(value, str)
        if not (is_backend_name and is_processor(value) and traits_of(value).costs_money):
            return value
        self.names_processor = True
        return self.externals.get("backend", NameFromFile(value))

    def _array(self, node: Node) -> np.ndarray:
        if "items" in node:
            items = self.decode(node["items"])
            return np.fromiter(items, np.dtype(node["dtype"]), len(items)).reshape(node["shape"])
        return self.arrays[node["key"]].view(node["dtype"]).reshape(node["shape"])


def _is_told_by_name(device: "Device") -> bool:
    """Whether it is a plain exact simulator. A subclass or a transform of one keeps its name."""
    plugins = sys.modules["pennylane"].plugin_devices
    return traits_of(device.name).is_exact and type(device) is plugins[device.name].load()


def _is_dtype(value: object) -> bool:
    """Whether ``value`` is what scikit-learn's transformers keep as a dtype."""
    if isinstance(value, type):
        return value in (bool, int, float, *np.sctypeDict.values())
    return isinstance(value, np.dtype)


def _generator(state: Node, *, legacy: bool) -> np.random.Generator | np.random.RandomState:
    bits = _BIT_GENERATORS[state["bit_generator"]]()
    if legacy:
        random_state = np.random.RandomState(bits)
        random_state.set_state(state)
        return random_state
    bits.state = state
    return np.random.Generator(bits)
