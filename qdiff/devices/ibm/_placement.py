"""The backend that a device stands for, and the qubits that its circuits stay on."""

import hashlib
import warnings
from collections.abc import Hashable, Sequence
from functools import lru_cache, partial
from typing import Any

from qiskit.providers import BackendV2

from qdiff._qiskit import (
    NameFromFile,
    describe_instance,
    instance_of,
    is_plugin_device,
    is_real,
    unused_keywords,
    without_token,
)
from qdiff.circuits.circuit import Circuit
from qdiff.circuits.quantities import Basis
from qdiff.devices.ibm._client import patiently
from qdiff.devices.ibm._fake_noise import is_named_fake
from qdiff.devices.ibm._options import Options
from qdiff.devices.ibm._routing import Layout
from qdiff.devices.ibm._transpile import Transpiled
from qdiff.noise import find_backend

Placement = dict[str, Any]
"""Under ``"least_busy"`` the processor that this once meant, and under other keys its qubits.

It is plain data, since model files and journals hold it.
"""


class Processor:
    """What was ``given`` as a backend, found under the options in force when it is needed."""

    def __init__(self, given: Any, min_qubits: int) -> None:
        if isinstance(given, NameFromFile):
            raise ValueError(
                f"This model was saved on the processor {given!r}, and a loaded file sends no job "
                f"until you name its backend: qdiff.load(path, backend={given!r}), or "
                "set_params(backend=...) with that or any other."
            )
        if is_plugin_device(given) and (unused := unused_keywords(given)):
            warnings.warn(f"qdiff.ibm transpiles by itself, and ignores {unused}.", stacklevel=3)
        self.given, self._min_qubits = given, min_qubits
        self.name = str(given) if isinstance(given, str) else find_backend(given).name
        self._found: dict[Hashable, BackendV2] = {}

    def backend(self, options: Options, placement: Placement) -> BackendV2:
        if not isinstance(self.given, str):
            return _checked(find_backend(self.given), options)
        name = placement.get("least_busy", self.name) if self.name == "least_busy" else self.name
        keywords = {
            key: getattr(options, key) for key in ("account", "instance", "fractional_gates")
        }
        if (key := (name, *keywords.values())) not in self._found:
            backend = patiently(partial(find_backend, name, self._min_qubits, **keywords), 4)
            self._found[key] = self._found[backend.name, *keywords.values()] = backend
        return self._found[key]

    def __getstate__(self) -> dict[str, object]:
        # A named fake is large, and so goes by name too.
        is_fake = isinstance(self.given, BackendV2) and is_named_fake(self.given)
        given = self.name if is_fake else without_token(self.given)
        return vars(self) | {"given": given, "_found": {}}

    def __deepcopy__(self, memo: dict[int, object]) -> "Processor":
        return self


def _checked(backend: BackendV2, options: Options) -> BackendV2:
    """A backend's object has its instance and gates already, so options must agree with it."""
    if not is_real(backend):
        return backend
    crn = instance_of(backend)
    is_elsewhere = options.instance not in (None, crn) and (
        options.instance != describe_instance(backend.service, crn)["name"]
    )
    if is_elsewhere or (options.fractional_gates and "rzz" not in backend.target):
        raise ValueError(
            f"This object of {backend.name} has another instance or other gates than the options "
            f"ask for. Give backend={backend.name!r} by name, or leave those options out."
        )
    return backend


@lru_cache(maxsize=256)
def transpiled(calibration: Hashable, *arguments: Any) -> Transpiled:
    """A backend can be refreshed or edited in place, so its ``calibration`` keys the cache too."""
    return Transpiled(*arguments)


def pinned_layout(
    circuit: Circuit,
    basis: Basis,
    backend: BackendV2,
    calibration: Hashable,
    level: int,
    placement: Placement,
) -> Layout:
    """The qubits that ``placement`` has for such a circuit. If none, it gains today's best."""
    labels, key = list(map(repr, circuit.labels)), _key(backend.name, circuit)
    if key not in placement:
        chosen = transpiled(calibration, circuit, basis, backend, None, level).native.layout
        qubits = chosen.initial_index_layout(filter_ancillas=True)
        placement[key] = dict(zip(labels, qubits, strict=True))
    return tuple(placement[key][label] for label in labels)


def users_layout(
    labels: Sequence[Hashable], wires: Sequence[Hashable] | None, layout: Layout, backend: BackendV2
) -> Layout:
    """The qubit under each label, if the user chose them. Refuses what the backend lacks."""
    name, n_qubits = backend.name, backend.num_qubits
    if len(labels) > n_qubits:
        raise ValueError(
            f"{name} has {n_qubits} qubits, and {len(labels)} wires were asked for. Use fewer "
            "wires, or a larger backend such as 'fake_fez'."
        )
    if layout is None:
        return None
    order = range(len(layout)) if wires is None else wires
    on_chip = all(0 <= qubit < n_qubits for qubit in layout)
    if not on_chip or len(layout) < len(order) or not set(labels) <= set(order):
        raise ValueError(
            f"layout must give one of the qubits 0 to {n_qubits - 1} of {name} for each of the "
            f"wires {list(wires or labels)}, in the device's order; got {list(layout)}."
        )
    return tuple(layout[order.index(label)] for label in labels)


@lru_cache(maxsize=256)
def _key(processor: str, circuit: Circuit) -> str:
    """Circuits share their qubits if the same wires interact in them."""
    labels = [repr(label) for label in circuit.labels]
    links = {
        tuple(sorted(labels[wire] for wire in gate.op.wires))
        for gate in circuit.gates
        if gate.is_observable and len(gate.op.wires) > 1
    }
    digest = hashlib.sha256(repr((sorted(labels), sorted(links))).encode()).hexdigest()
    return f"{processor} {digest[:16]}"
