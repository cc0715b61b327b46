"""What a ``backend`` from Qiskit or pennylane-qiskit stands for, told without importing either.

It reads private attributes of both: see ``tests/devices/ibm/test_upstream.py``.
"""

from collections import ChainMap
from typing import Any

from qdiff._arrays import is_instance

_FREE_PRICING = ("free", "trial")

# The options of each open `ibm_options` block, with the process that opened it. They hold for all
# threads: one that missed a block would spend past its budget.
open_blocks: list[tuple[int, dict[str, Any]]] = []


class ProcessorName(str):
    """What a pickle holds of a real backend: its name, and the ``options`` that find it again."""

    options: dict[str, object]


class NameFromFile(str):
    """A processor's name that a model file gave, and not the user. No device takes it."""


def block_options() -> ChainMap[str, Any]:
    """Each option as the innermost `ibm_options` block that sets it has it."""
    return ChainMap(*(given for _, given in reversed(open_blocks)))


def is_real(backend: object) -> bool:
    """Whether ``backend`` is the object of one of IBM's processors."""
    return is_instance(backend, "qiskit_ibm_runtime", "IBMBackend")


def without_token(value: Any) -> object:
    """A real backend, and a device on one, hold the account's token, and so go by name."""
    backend = value.backend if is_plugin_device(value) else value
    if not is_real(backend):
        return value
    name = ProcessorName(backend.name)
    name.options = plugin_options(value) if is_plugin_device(value) else {}
    if vars(backend).get("_instance"):
        name.options["instance"] = instance_of(backend) if may_pay(backend) else None
        name.options["fractional_gates"] = backend.options.use_fractional_gates or None
    return name


def instance_of(backend: Any) -> str:
    """The CRN of the instance that pays for jobs on a real backend."""
    return backend._instance


def describe_instance(service: Any, crn: str) -> dict[str, Any]:
    """The ``name`` and ``plan`` of an instance, and whether it ``is_free``."""
    found = next(each for each in service.instances() if each["crn"] == crn)
    return found | {"is_free": found["pricing_type"] in _FREE_PRICING}


def may_pay(backend: Any) -> bool:
    """Whether the instance behind a real backend is free, the only one, or the user's choice."""
    service, crn = backend.service, instance_of(backend)
    if service._default_instance or service._plans_preference or len(service.instances()) == 1:
        return True
    # Left to itself, the client takes the first instance that has the processor, free ones first.
    groups = service._backend_instance_groups
    unasked = next((group["crn"] for group in groups if backend.name in group["backends"]), None)
    return crn != unasked or describe_instance(service, crn)["is_free"]


def is_plugin_device(device: Any) -> bool:
    """Whether it is a ``qiskit.remote`` or ``qiskit.aer`` device that takes samples.

    One that was subclassed or transformed is not, and runs its circuits in its own way.
    """
    if is_instance(device, "pennylane.devices", "LegacyDeviceFacade"):
        inner = device.target_device
        is_aer = type(inner).__module__ == "pennylane_qiskit.aer"
        return is_aer and not inner._is_state_backend and not hasattr(device, "original_device")
    return type(device).__module__ == "pennylane_qiskit.remote"


def pays_by_itself(device: Any) -> bool:
    """Whether it is a transformed or subclassed ``qiskit.remote`` device on a real processor."""
    is_remote = is_instance(device, "pennylane_qiskit.qiskit_device", "QiskitDevice")
    return is_remote and is_real(device.backend) and not is_plugin_device(device)


def plugin_options(device: Any) -> dict[str, Any]:
    """The keywords that such a device was made with, under the names that ``qdiff.ibm`` has."""
    if hasattr(device, "run_args"):
        given, transpiling = {}, dict(device.transpile_args)
        # Aer's noise is on numbered qubits, which are the device's wires.
        transpiling.setdefault("initial_layout", range(len(device.wires)))
    else:
        given, transpiling = dict(device._kwargs), dict(device._transpile_args)
        del given["default_shots"]
    return {
        "layout": transpiling.get("initial_layout"),
        "optimization_level": transpiling.get("optimization_level"),
        "resilience_level": given.pop("resilience_level", 1 if "resilience" in given else None),
        "runtime_options": given or None,
    }


def plugin_seed(device: Any) -> int | None:
    """The ``seed_simulator`` that such a device was made with."""
    given = device.run_args if hasattr(device, "run_args") else device._kwargs
    return given.get("seed_simulator", dict(given.get("simulator", {})).get("seed_simulator"))


def plugin_backend(device: Any) -> Any:
    """Its Qiskit backend. ``qiskit.aer`` gives Aer its options with each run, so they are set."""
    if hasattr(device, "run_args"):
        known = set(device.backend.options) - {"memory", "seed_simulator", "shots"}
        device.backend.set_options(**{k: v for k, v in device.run_args.items() if k in known})
    return device.backend


def unused_keywords(device: Any) -> list[str]:
    """What such a device was told about transpiling that ``qdiff.ibm`` decides for itself."""
    given = set(device.transpile_args if hasattr(device, "run_args") else device._transpile_args)
    if device.compile_backend not in (None, device.backend):
        given.add("compile_backend")
    return sorted(given - {"initial_layout", "optimization_level", "seed_transpiler"})


def http_status(error: BaseException) -> int | None:
    """The status of the request behind an error of IBM's client: -1 if no answer came."""
    for each in error, error.__context__:
        if is_instance(each, "qiskit_ibm_runtime.exceptions", "IBMNotAuthorizedError"):
            return 401
        if is_instance(each, "qiskit_ibm_runtime.api.exceptions", "RequestsApiError"):
            return vars(each)["status_code"]
    return None


def explained(error: Exception) -> str:
    """What IBM said, and the way out if it has refused the client's version of its API."""
    text = str(getattr(error, "message", error)).rstrip(". ") + "."
    if http_status(error) == 410 or "version" in text.lower():
        text += (
            " If IBM no longer takes this client's API version, upgrade it: "
            'pip install "qiskit-ibm-runtime==0.49.*"'
        )
    return text
