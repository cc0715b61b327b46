"""Mitigation for whole QNodes, layers, kernels and fitted models."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np
import pennylane as qml
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import shuffle

from qdiff._fitting import attempt, fits_are_provisional
from qdiff._limits import check_choice
from qdiff._parallel import blocks
from qdiff._seeding import Seed, make_rng
from qdiff.devices import Backend, RowDevice
from qdiff.devices.ibm import restart_seed
from qdiff.diffusion.mitigation.backend import (
    NoisyDevice,
    TooWideError,
    noisy_device,
    noisy_row_device,
)
from qdiff.diffusion.mitigation.base import BaseMitigatedDevice
from qdiff.diffusion.mitigation.device import MitigatedDevice
from qdiff.diffusion.mitigation.expval.device import MitigatedExpvalDevice
from qdiff.diffusion.mitigation.expval.learner import ITERATIONS, METHODS, schedule_of
from qdiff.diffusion.mitigation.expval.planning import Allowance, RequestRecorder, plan_and_learn
from qdiff.diffusion.mitigation.mitigator import Mitigator
from qdiff.diffusion.mitigation.options import MitigatorOptions
from qdiff.diffusion.mitigation.recording import MOST_EXAMPLES, Recorder, record
from qdiff.storage import Storable

Target = TypeVar("Target", bound=qml.QNode | BaseEstimator | torch.nn.Module)

_ROWS_AT_ONCE = 128
_ENOUGH_CIRCUITS = 4096
_ENOUGH_EXAMPLES = 64  # for expectations, whose model needs no more than its known circuits


@attempt()
def mitigate(
    target: Target,
    examples: ArrayLike,
    *,
    method: str = "auto",
    overhead: float = 2.0,
    gains: Sequence[int] | None = None,
    fixed: Mapping[str, object] | None = None,
    random_state: Seed = None,
    **options: Any,
) -> Target:
    """A copy of a QNode, a layer, a kernel or a fitted model, whose results are mitigated.

    The target's backend must be ``qdiff.ibm`` (a fake or a real processor), or ``qdiff.trajectory``
    or ``qdiff.pauli`` with a noise. The copy is differentiable by parameter shift, and
    :func:`intervals` gives its error bars and flags.

    This call may run *known circuits*, which have the target's gates at angles that can be
    simulated. :func:`~qdiff.dry_run` prices them. A copy whose known circuits were only priced
    raises an error outside a dry run.

    Parameters
    ----------
    target : QNode, torch module with one qdiff layer, kernel, or fitted qdiff estimator
        An estimator may be in a pipeline. If the target is mitigated already, the copy gets a new
        mitigator in place of that one.
    examples : array-like
        Typical values of the QNode's first argument, one a row; or the model's training rows.
    method : {"auto", "counts", "diffusion", "readout", "zne", "zne-linear", "clifford"}
        ``"counts"`` is :class:`Mitigator`, which takes up to 8 wires and runs nothing beforehand.
        The others are those of :class:`ExpvalMitigator`, for any width. ``"auto"`` takes
        ``"counts"`` where it can, but ``"diffusion"`` for a torch module or with ``gains``.
    overhead : float, default=2.0
        Caps the extra cost. Known circuits and higher gains together add at most this many times
        the shots of running the examples once.
    gains : sequence of int, optional
        The odd factors by which folding amplifies the noise. By default ``(1, 3)`` for
        extrapolation and for circuits too deep to simulate, and otherwise ``(1,)``.
    fixed : mapping, optional
        Values for the QNode's other arguments, by name.
    random_state : int or Generator, optional
        By default the model's own.
    **options
        The keyword parameters of :class:`Mitigator`. Methods other than ``"counts"`` read only
        ``iterations``, ``progress`` and ``calibration_circuits``, the number of known circuits.

    Examples
    --------
    >>> from qdiff import Noise, intervals
    >>> @qml.qnode(qml.device("qdiff.trajectory", noise=Noise(readout=0.1)))
    ... def z(angle):
    ...     qml.RY(angle, 0)
    ...     return qml.expval(qml.Z(0))
    >>> quick = {"iterations": 20, "simulations": 1024, "random_state": 0}
    >>> mitigated = mitigate(z, np.linspace(0, 3, 20), **quick)
    >>> value, low, high, flagged = intervals(mitigated, 1.0)
    >>> print(low < np.cos(1.0) < high, flagged)
    True False
    """
    check_choice("method", method, ("auto", "counts", *METHODS))
    if unknown := options.keys() - {field.name for field in fields(MitigatorOptions)}:
        raise TypeError(f"mitigate has no option {min(unknown)!r}.")
    if method == "counts" and gains is not None:
        raise ValueError("Counts are mitigated at one gain. Leave out gains, or the method.")
    allowance = Allowance(overhead, gains, options.get("calibration_circuits"))
    allowance.check(method)
    if random_state is None:
        random_state = copy.deepcopy(getattr(target, "random_state", None))
    rng = make_rng(random_state)
    backend = _backend_of(target)
    if isinstance(backend, BaseMitigatedDevice):
        backend = backend.backend
    placement = dict(_placement_of(target))
    device = noisy_row_device(backend, rng, placement)
    if backend == "least_busy":  # by now another processor may be the least busy
        backend = device.backend.name
    is_priced = device.name == "qdiff.ibm" and fits_are_provisional()

    # The weights of a layer are yet to be trained, and a model of counts knows only its examples.
    may_count = gains is None and not isinstance(target, torch.nn.Module)
    if method == "counts" or (method == "auto" and may_count and isinstance(device, NoisyDevice)):
        with suppress(*[TooWideError] * (method == "auto")):
            counts = Recorder(noisy_device(device, rng))
            _run_examples(target, counts, examples, fixed or {}, _ENOUGH_CIRCUITS)
            mitigator = Mitigator.from_recorder(counts, random_state=random_state, **options)
            is_provisional = is_priced and mitigator.calibration_circuits > 0
            mitigated = MitigatedDevice(backend, mitigator, rng, placement, is_provisional)
            return _with_backend(target, mitigated)

    method = "diffusion" if method == "auto" else method
    schedule = schedule_of(options.get("iterations", ITERATIONS), options.get("progress", True))
    recorder = RequestRecorder(device)
    _run_examples(target, recorder, examples, fixed or {}, _ENOUGH_EXAMPLES)
    if random_state is None:  # a broken run must choose the known circuits that it has paid for
        angles = [request.angles for request in recorder.requests.values()]
        rng = make_rng(restart_seed(None, device, angles))
    recipes = plan_and_learn(recorder, method, allowance, schedule, rng)
    is_provisional = is_priced and any(recipe.n_known for recipe in recipes.values())
    return _with_backend(
        target, MitigatedExpvalDevice(backend, method, recipes, rng, placement, is_provisional)
    )


def _run_examples(
    target: Any,
    recorder: Recorder | RequestRecorder,
    examples: ArrayLike,
    fixed: Mapping[str, object],
    enough: int,
) -> None:
    if isinstance(target, qml.QNode):
        record(recorder, target, examples, fixed, min(enough, MOST_EXAMPLES))
        return
    model = _with_backend(target, recorder)
    if isinstance(model, torch.nn.Module):
        examples = torch.as_tensor(examples).to(next(model.parameters()))
    # Rows go in a block at a time, since a kernel method makes many circuits of each.
    rows, use = shuffle(examples, random_state=0), getattr(model, "predict", model)
    for block in blocks(np.shape(rows)[0], _ROWS_AT_ONCE):
        with torch.no_grad():
            use(rows[block])
        if recorder.n_rows >= enough:
            break


def _backend_of(target: Any) -> Backend:
    if isinstance(target, qml.QNode):
        return target.device
    if isinstance(target, torch.nn.Module):
        return _layer_of(target).backend
    name = _backend_parameter(target)
    return target.get_params()[name]


def _placement_of(target: Any) -> dict[str, object]:
    """The processor and qubits that a model has run on, where its mitigated copy stays."""
    owner = _backend_of(target)
    if isinstance(target, torch.nn.Module) and not isinstance(owner, RowDevice):
        owner = _layer_of(target)
    elif not isinstance(target, qml.QNode) and not isinstance(owner, RowDevice):
        step = _backend_parameter(target).rpartition("__")[0]
        estimator = target.get_params()[step] if step else target
        owner = getattr(estimator, "layer_", estimator)
    return getattr(owner, "_placement", {})


def _with_backend(target: Any, device: RowDevice) -> Any:
    if isinstance(target, qml.QNode):
        return target.update(device=device, diff_method="parameter-shift")
    own = _backend_of(target)
    model = copy.deepcopy(target, {id(own): own})
    if isinstance(model, torch.nn.Module):
        _layer_of(model).backend = device
        return model
    return model.set_params(**{_backend_parameter(model): device})


def _layer_of(module: torch.nn.Module) -> Any:
    layers = [part for part in module.modules() if isinstance(part, Storable)]
    layers = [layer for layer in layers if hasattr(layer, "backend")]
    if len(layers) != 1:
        raise TypeError(
            f"mitigate takes a torch module with one ReuploadingLayer or AnsatzLayer, and this has "
            f"{len(layers)}. Mitigate each layer by itself."
        )
    return layers[0]


def _backend_parameter(model: BaseEstimator) -> str:
    parameters = model.get_params() if hasattr(model, "get_params") else {}
    names = [name for name in parameters if name.rpartition("__")[2] == "backend"]
    if len(names) != 1 or hasattr(model, "best_estimator_"):
        raise TypeError(
            "mitigate takes a QNode, a layer, a kernel, or one fitted qdiff estimator, alone or in "
            f"a pipeline; got a {type(model).__name__}. Of a search, pass its best_estimator_."
        )
    return names[0]
