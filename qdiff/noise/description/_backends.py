"""Finding a Qiskit backend by name, among IBM's fakes or through the user's saved account."""

from functools import cache
from typing import TYPE_CHECKING

from qdiff._qiskit import block_options, explained, is_plugin_device, may_pay, plugin_backend

if TYPE_CHECKING:
    from qiskit.providers import BackendV2
    from qiskit_ibm_runtime import QiskitRuntimeService


def find_backend(
    backend: "str | BackendV2",
    min_qubits: int = 1,
    *,
    account: str | None = None,
    instance: str | None = None,
    fractional_gates: bool = False,
) -> "BackendV2":
    """The Qiskit backend named ``"fake_…"``, ``"ibm_…"`` or ``"least_busy"``.

    A backend object is returned unchanged. ``"least_busy"`` is the processor with the shortest
    queue among those with at least ``min_qubits``. It skips paid instances that you have not
    chosen. The keywords apply only to real processors, and mean what they do in `ibm_options`,
    whose open block supplies the default ``account`` and ``instance``.

    Examples
    --------
    >>> find_backend("fake_manila").num_qubits
    5
    """
    from qiskit.providers import BackendV2

    if isinstance(backend, BackendV2):
        return backend
    if is_plugin_device(backend):
        return plugin_backend(backend)
    if not isinstance(backend, str):
        raise TypeError(f"backend must be a name or a Qiskit BackendV2; got {backend!r}.")
    if backend.startswith("fake_"):
        return _fake(backend)
    if backend.startswith("ibm_") or backend == "least_busy":
        chosen = block_options()
        service = sign_in(account or chosen.get("account"), instance or chosen.get("instance"))
        return _processor(service, backend, min_qubits, fractional_gates)
    raise ValueError(
        f"Unknown IBM backend {backend!r}. Use 'fake_manila' or another fake, the name of a "
        "processor such as 'ibm_fez', or 'least_busy'."
    )


@cache
def _fake(name: str) -> "BackendV2":
    from qiskit_ibm_runtime import fake_provider

    fakes = {
        fake.backend_name: fake
        for fake in vars(fake_provider).values()
        if getattr(fake, "backend_name", None)
    }
    if name not in fakes:
        raise ValueError(f"Unknown backend {name!r}. The fakes are: {', '.join(sorted(fakes))}.")
    return fakes[name]()


def sign_in(account: str | None = None, instance: str | None = None) -> "QiskitRuntimeService":
    """IBM's client for a saved ``account``, on one ``instance`` or else on those that it has."""
    import qiskit_ibm_runtime
    from qiskit_ibm_runtime.accounts.exceptions import AccountsError
    from qiskit_ibm_runtime.exceptions import IBMError, IBMInputValueError

    try:
        return qiskit_ibm_runtime.QiskitRuntimeService(name=account, instance=instance)
    except AccountsError:
        # Not chained: a message about a malformed account may quote its token.
        raise ValueError(
            f"A real processor needs an IBM account, and no valid one is saved"
            f"{f' as {account!r}' if account else ''}, or IBM cannot be reached to check it. Save "
            "one with qiskit_ibm_runtime.QiskitRuntimeService.save_account(...), or use 'fake_fez'."
        ) from None
    except IBMInputValueError as error:
        raise ValueError(
            f"{explained(error)} Check the options account and instance; "
            "qdiff.devices.ibm.quotas() lists an account's instances."
        ) from None
    except IBMError as error:
        raise ConnectionError(f"IBM did not let the saved account in: {explained(error)}") from None


def _processor(
    service: "QiskitRuntimeService", name: str, min_qubits: int, is_fractional: bool
) -> "BackendV2":
    from qiskit.providers.exceptions import QiskitBackendNotFoundError
    from qiskit_ibm_runtime.exceptions import IBMError, IBMInputValueError

    def suits(backend: "BackendV2") -> bool:
        has_gates = not is_fractional or "rzz" in backend.configuration().basis_gates
        return has_gates and not backend.configuration().simulator and may_pay(backend)

    gates = {"use_fractional_gates": is_fractional}
    try:
        try:
            if name == "least_busy":
                name = service.least_busy(min_qubits, filters=suits, **gates).name
            backend = service.backend(name, **gates)
        except QiskitBackendNotFoundError:
            raise _not_found(service, name, min_qubits) from None
        backend.properties()
    except IBMInputValueError as error:
        raise ValueError(f"{explained(error)} Leave out fractional_gates.") from None
    except IBMError as error:
        raise ConnectionError(f"IBM refused to describe {name}: {explained(error)}") from None
    return backend


def _not_found(service: "QiskitRuntimeService", name: str, min_qubits: int) -> Exception:
    # The client takes a refused listing for an empty one. This request shows the refusal.
    service.usage()
    backends = sorted(service.backends(), key=lambda backend: backend.name)
    if not backends or name in [backend.name for backend in backends]:
        return ConnectionError("IBM did not list the account's processors. Try again later.")
    names = [each.name + ("" if may_pay(each) else " (on a paid instance)") for each in backends]
    return ValueError(
        f"Your IBM account has no backend {name!r} with {min_qubits} or more qubits. "
        f"It has: {', '.join(names)}."
    )
