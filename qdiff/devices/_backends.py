"""From a model's `backend` to a device, and to a QNode that runs on it."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import pennylane as qml
from pennylane.devices import Device, LegacyDevice
from pennylane.tape import QuantumScript
from pennylane.typing import PostprocessingFn

from qdiff._limits import check_shots, require_memory
from qdiff._qiskit import pays_by_itself
from qdiff._seeding import Seed, make_rng
from qdiff._traits import is_processor, traits_of
from qdiff.devices.auto import AutoDevice
from qdiff.devices.base import RowDevice
from qdiff.devices.batch import BatchDevice

if TYPE_CHECKING:
    from qiskit.providers import BackendV2

Backend: TypeAlias = "str | Device | BackendV2"


def make_device(
    backend: Backend,
    wires: int | None,
    *,
    random_state: Seed = None,
    torch_device: str = "cpu",
    dtype: str = "complex128",
    placement: dict[str, object] | None = None,
) -> Device:
    """Make the PennyLane device that a model's ``backend`` stands for.

    Parameters
    ----------
    backend : str, Device or qiskit.providers.BackendV2
        ``"auto"``, the name of a PennyLane device, a fake or real IBM processor (``"fake_manila"``,
        ``"ibm_fez"``, ``"least_busy"``), a Qiskit backend, or a device. ``"auto"`` is
        ``qdiff.batch``, with exact Pauli propagation where that is cheaper. A device is returned
        unchanged, except that ``qiskit.remote`` and ``qiskit.aer`` are wrapped in ``qdiff.ibm``.
    wires : int
        The number of wires.
    random_state : int or numpy.random.Generator, optional
        Seeds the shots. A generator is not copied, so restoring its state repeats the shots.
    torch_device, dtype : str
        Where and in what precision ``qdiff.batch`` simulates.
    placement : dict, optional
        Where ``qdiff.ibm`` records the real processor and qubits that it chose, so that a model's
        later devices use the same ones. Pass ``placement_of(model)``.

    Examples
    --------
    >>> make_device("auto", wires=4).name
    'qdiff.batch'
    """
    if pays_by_itself(backend):
        raise ValueError(
            "A transformed or subclassed qiskit.remote device would send jobs past any budget and "
            "dry run. Transform qml.device('qdiff.ibm', backend=the_plain_device) instead, or give "
            "the device's Qiskit backend."
        )
    if isinstance(backend, Device | LegacyDevice) and not is_processor(backend):
        return backend
    seed = make_rng(random_state)
    if is_processor(backend):
        return qml.device("qdiff.ibm", wires=wires, backend=backend, seed=seed, placement=placement)
    if not isinstance(backend, str):
        raise TypeError(
            f"backend must be a name, a PennyLane device or a Qiskit backend, got {backend!r}."
        )
    if backend in ("auto", "qdiff.batch"):
        kind = AutoDevice if backend == "auto" else BatchDevice
        return kind(wires, seed=seed, torch_device=torch_device, dtype=dtype)
    traits = traits_of(backend)
    if traits.state_base and wires and not backend.startswith("qdiff."):
        n_bytes = 32 * traits.state_base**wires
        require_memory(n_bytes, f"A state of {wires} qubits on {backend}", "Use fewer qubits.")
    if backend not in qml.plugin_devices:
        raise ValueError(
            f"Unknown backend {backend!r}. Use 'auto', an IBM processor such as 'fake_manila', "
            "'ibm_fez' or 'least_busy', or a PennyLane device: "
            f"{', '.join(sorted(qml.plugin_devices))}."
        )
    takes_seed = not traits.costs_money  # so one of the simulators that we know
    device = qml.device(backend, wires=wires, **({"seed": seed} if takes_seed else {}))
    return make_device(device, wires, random_state=seed)


def placement_of(model: object) -> dict[str, object]:
    """The record of the real processor and qubits that ``model`` runs on, for `make_device`.

    It is kept in the model's attribute ``_placement``. List that in the model's schema, so that a
    saved model keeps its qubits.

    Examples
    --------
    >>> from qdiff import FidelityKernel, ZZMap
    >>> placement_of(FidelityKernel(ZZMap()))
    {}
    """
    return model.__dict__.setdefault("_placement", {})


def make_qnode(
    function: Callable[..., object],
    device: Device,
    *,
    shots: int | None = None,
    diff_method: str | None = "parameter-shift",
    interface: str | None = "auto",
) -> qml.QNode:
    """Make a QNode that can differentiate a batch of angles, on any device.

    PennyLane's gradient transforms refuse batched trainable angles, so on a device that is not
    qdiff's the batch is split into one tape for each row.

    Examples
    --------
    >>> from qdiff.devices import make_device
    >>> def circuit(x):
    ...     qml.RY(x, 0)
    ...     return qml.expval(qml.Z(0))
    >>> qnode = make_qnode(circuit, make_device("lightning.qubit", 1))
    >>> qml.grad(lambda x: qnode(x).sum())(qml.numpy.array([0.5, -0.5]))
    array([-0.479...,  0.479...])
    """
    qnode = qml.QNode(function, device, interface, diff_method, shots=check_shots(shots))
    if isinstance(device, RowDevice) or diff_method in ("backprop", None):
        return qnode
    return _split_trainable_batch(qnode)


@qml.transform
def _split_trainable_batch(tape: QuantumScript) -> tuple[Sequence[QuantumScript], PostprocessingFn]:
    """One tape a row, since PennyLane's gradient transforms refuse batched trainable angles."""
    if tape.batch_size and tape.trainable_params:
        return qml.transforms.broadcast_expand(tape)
    return (tape,), lambda results: results[0]
