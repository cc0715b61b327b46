"""The one record of what each device can do. Nothing else keeps a list of device names."""

from dataclasses import dataclass, replace

from qdiff._arrays import is_instance
from qdiff._qiskit import is_plugin_device


@dataclass(frozen=True)
class DeviceTraits:
    """What a device can do. The defaults describe unknown hardware: noisy, and possibly billed.

    Attributes
    ----------
    is_exact : bool
        Whether it is a simulator without noise.
    gradient_methods : tuple of str
        Its differentiation methods without shots, the best first. With shots, every device uses
        parameter shift.
    gives_state : bool
        Whether it returns a state vector.
    state_gradient : str or None
        The method that differentiates the state vector, if any does.
    knows_noise : bool
        Whether it has the method ``noisy_circuit``, a noise model that mitigation can train on.
    state_base : int or None
        A simulator's state has ``state_base ** wires`` entries: 2 for a state vector, and 4 for a
        density matrix. If this is set, a `RowDevice` runs each light cone as a circuit of its own
        where that is cheaper.
    max_wires : int or None
        The most wires of one state.
    costs_money : bool
        Whether running a circuit may be billed.
    has_local_noise : bool
        Whether noise correlates only wires that share a gate. Observables with disjoint light
        cones are then uncorrelated, as they are without noise.

    Examples
    --------
    >>> from qdiff.devices import DeviceTraits
    >>> DeviceTraits(is_exact=True, state_base=2, costs_money=False).gradient_methods
    ('parameter-shift',)
    """

    is_exact: bool = False
    gradient_methods: tuple[str, ...] = ("parameter-shift",)
    gives_state: bool = False
    state_gradient: str | None = None
    knows_noise: bool = False
    state_base: int | None = None
    max_wires: int | None = None
    costs_money: bool = True
    has_local_noise: bool = False


def _state_vector(method: str, *, of_state: bool, max_wires: int | None = None) -> DeviceTraits:
    return DeviceTraits(
        is_exact=True,
        gradient_methods=(method, "parameter-shift"),
        gives_state=True,
        state_gradient=method if of_state else None,
        state_base=2,
        max_wires=max_wires,
        costs_money=False,
    )


_BATCH = _state_vector("adjoint", of_state=True, max_wires=32)
_LIGHTNING = _state_vector("adjoint", of_state=False)
_PROCESSOR = DeviceTraits(knows_noise=True)
_FAKE_PROCESSOR = DeviceTraits(knows_noise=True, costs_money=False)
_BY_NAME = {
    "auto": _BATCH,
    "qdiff.batch": _BATCH,
    "qdiff.trajectory": DeviceTraits(
        knows_noise=True, state_base=4, max_wires=30, costs_money=False
    ),
    "qdiff.pauli": DeviceTraits(  # by default; the device itself answers for noise and a cutoff
        is_exact=True, gradient_methods=("adjoint", "parameter-shift"), costs_money=False
    ),
    "qdiff.ibm": _FAKE_PROCESSOR,  # by default; the device itself answers for its backend
    "default.qubit": _state_vector("backprop", of_state=True),
    "default.mixed": DeviceTraits(state_base=4, costs_money=False),
    "lightning.qubit": _LIGHTNING,
    "lightning.gpu": _LIGHTNING,
    "lightning.kokkos": _LIGHTNING,
}


def is_processor(backend: object) -> bool:
    """Whether ``backend`` is one for ``qdiff.ibm``: a Qiskit backend, its name or its device."""
    if isinstance(backend, str):
        return backend.startswith(("fake_", "ibm_", "least_busy"))
    return is_instance(backend, "qiskit.providers", "BackendV2") or is_plugin_device(backend)


def traits_of(backend: object) -> DeviceTraits:
    """What a backend can do, without making its device or contacting it.

    Parameters
    ----------
    backend : str, Device or qiskit.providers.BackendV2
        Anything that a model takes as ``backend``. For a device of your own, set its attribute
        ``traits``.

    Examples
    --------
    >>> from qdiff.devices import traits_of
    >>> traits_of("lightning.gpu").is_exact, traits_of("ibm_fez").costs_money
    (True, True)
    """
    if hasattr(backend, "original_device"):  # a transform, such as `qml.add_noise`, was applied
        original = traits_of(backend.original_device)
        return replace(original, is_exact=False, gives_state=False, state_gradient=None)
    if isinstance(own := getattr(backend, "traits", None), DeviceTraits):
        return own
    if is_plugin_device(backend):
        return traits_of(backend.backend)  # type: ignore[attr-defined]
    name = backend if isinstance(backend, str) else getattr(backend, "name", "")
    if is_processor(backend):
        is_local = name.startswith(("fake_", "aer_simulator", "generic_backend", "basic_simulator"))
        return _FAKE_PROCESSOR if is_local else _PROCESSOR
    return _BY_NAME.get(name, DeviceTraits())


def require_wires(name: str, n_wires: int) -> None:
    """Refuse a state that is wider than the simulator called ``name`` can hold."""
    most = traits_of(name).max_wires
    if most is not None and n_wires > most:
        raise MemoryError(
            f"This circuit needs a state of {n_wires} qubits, and {name} simulates at most {most}. "
            "Use fewer qubits or layers, or measure expectations of local observables."
        )
