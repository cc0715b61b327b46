"""The checks that every `RowDevice` must pass, yours too. Their reference is `default.qubit`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from unittest import TestCase

import numpy as np
import pennylane as qml
import torch
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from qdiff._arrays import Array
from qdiff.devices.base import RowDevice

__all__ = ["check_device"]

_ROWS = np.array([[0.3, -1.1], [0.0, 0.0], [2.5, 0.7]])
_SHOTS = 20_000


@dataclass(frozen=True)
class Subject:
    """How to make the device, and the shots that it needs, if any."""

    make_device: Callable[..., RowDevice]
    shots: int | None = None

    def qnode(
        self,
        function: Callable[..., object],
        wires: Sequence[object] | None = None,
        shots: int | tuple[int, ...] | None = None,
    ) -> qml.QNode:
        device = self.make_device(wires=wires, seed=0)
        return qml.QNode(function, device, shots=shots or self.shots)

    def assert_close(self, actual: object, expected: object, shots: int | None = None) -> None:
        """Each number here has a standard deviation of at most about 1 in one shot."""
        shots = shots or self.shots
        tolerance = 5 / shots**0.5 if shots else 1e-9
        assert_allclose(np.array(actual), np.array(expected), atol=tolerance, strict=True)


def check_device(make_device: Callable[..., RowDevice], *, shots: int | None = None) -> None:
    """Check a device's values, gradients, batches, shots, labels, tracking and limits.

    Parameters
    ----------
    make_device : callable
        Takes the keywords ``wires`` and ``seed``, and returns the device without noise. Often this
        is the device's class.
    shots : int, optional
        For a device that needs shots. Results must then lie within five standard errors of those
        of ``default.qubit``.

    Raises
    ------
    AssertionError
        At the first check that fails.

    Examples
    --------
    >>> from qdiff.devices import BatchDevice
    >>> check_device(BatchDevice)
    """
    for check in CHECKS:
        check(Subject(make_device, shots))


def _gates(x: Array, wires: Sequence[object] = (0, 1, 2)) -> None:
    a, b, c = wires
    qml.RY(x[..., 0], a)
    qml.H(c)
    qml.CRX(x[..., 1], [a, b])
    qml.Rot(0.3, 0.8, -0.4, b)
    qml.IsingXY(0.6, [c, b])


def _circuit(x: Array, wires: Sequence[object] = (0, 1, 2)) -> tuple[object, ...]:
    a, b, c = wires
    _gates(x, wires)
    return (
        qml.expval(0.6 * qml.X(a) + 0.4 * qml.Y(b) @ qml.Z(c)),
        qml.expval(qml.Hermitian(np.array([[0.5, 0.5j], [-0.5j, 0]]), b)),
        qml.var(qml.Y(c) / 2),
        qml.probs([c, a]),
    )


def _flat(results: Sequence[Array]) -> Array:
    *moments, probabilities = results
    return qml.math.concatenate([qml.math.stack(moments, axis=-1), probabilities], axis=-1)


def _expected(x: Array) -> Array:
    return _flat(qml.QNode(_circuit, qml.device("default.qubit"))(x))


def check_values(subject: Subject) -> None:
    subject.assert_close(_flat(subject.qnode(_circuit)(_ROWS[0])), _expected(_ROWS[0]))


def check_batches(subject: Subject) -> None:
    """A batch equals a loop over its rows, also with one row, none, or as many as features."""
    expected = np.array([_expected(row) for row in _ROWS])
    for n_rows in range(len(_ROWS) + 1):
        subject.assert_close(_flat(subject.qnode(_circuit)(_ROWS[:n_rows])), expected[:n_rows])


def check_gradients(subject: Subject) -> None:
    """Each of the device's methods differentiates a batch, under torch and autograd."""
    weights = np.cos(np.arange(7)) / 2

    def loss(values: Array) -> Array:
        return (values @ qml.math.convert_like(weights, values)).sum()

    rows = qml.numpy.array(_ROWS)
    expected = [qml.grad(lambda x: loss(_expected(x)))(row) for row in rows]
    qnode = subject.qnode(_circuit)
    for method in qnode.device.gradient_methods(bool(subject.shots)):
        qnode = qnode.update(diff_method=method)
        subject.assert_close(qml.grad(lambda x, f=qnode: loss(_flat(f(x))))(rows), expected)
        tensor = torch.tensor(_ROWS, requires_grad=True)
        (gradient,) = torch.autograd.grad(torch.as_tensor(loss(_flat(qnode(tensor)))), tensor)
        subject.assert_close(gradient.numpy(), expected)


def check_shots(subject: Subject) -> None:
    """Shots scatter as binomial draws do, anew at each call, and a seed repeats them."""
    sampled = _flat(subject.qnode(_circuit, shots=_SHOTS)(_ROWS[0]))
    subject.assert_close(sampled, _expected(_ROWS[0]), _SHOTS)

    def coin(x: Array) -> object:
        qml.RY(x, 0)
        return qml.expval(qml.Z(0))

    first, second = (subject.qnode(coin, shots=(100, 25)) for _ in range(2))
    angles = np.full(200, np.pi / 2)
    results = first(angles)
    assert_allclose(np.std(results, axis=1), [1 / 10, 1 / 5], rtol=0.25)
    assert_array_equal(second(angles), results, "The same seed gave other shots.")
    TestCase().assertFalse(np.array_equal(first(angles), results), "Two calls shared their shots.")


def check_labels(subject: Subject) -> None:
    """Wires may have any labels, and the device's order is that of a measurement of all."""
    labels = ("b", 7, 0)
    values = _flat(subject.qnode(_circuit, wires=[0, "b", "unused", 7])(_ROWS[0], labels))
    subject.assert_close(values, _expected(_ROWS[0]))

    def flip() -> object:
        qml.X(0)
        return qml.probs()

    subject.assert_close(subject.qnode(flip, wires=[1, 0])(), [0.0, 1, 0, 0])


def check_tracking(subject: Subject) -> None:
    """The tracker counts a circuit for each row, shift and basis."""

    def circuit(x: Array) -> object:
        qml.RY(x, 0)
        return qml.expval(qml.X(0) + qml.Z(0))

    qnode = subject.qnode(circuit, shots=10)
    with qml.Tracker(qnode.device) as tracker:
        qnode(torch.ones(3, requires_grad=True)).sum().backward()
    assert_equal(tracker.history["executions"], [3 * 2, 3 * 2 * 2])
    assert_equal(tracker.totals["shots"], 180)


def check_limits(subject: Subject) -> None:
    """What cannot be done is refused, and the device's traits are true."""
    raises = TestCase().assertRaisesRegex
    with raises(ValueError, "finite"):
        subject.qnode(_circuit)(np.array([0.1, np.nan]))
    with raises(qml.exceptions.WireError, "not found"):
        subject.qnode(_circuit, wires=[0, 1])(_ROWS[0])
    with raises(MemoryError, "40 wires"):
        subject.qnode(lambda: qml.probs(range(40)))()

    def state() -> object:
        _gates(_ROWS[0])
        return qml.state()

    qnode = subject.qnode(state, wires=range(3))
    if qnode.device.traits.gives_state and not subject.shots:
        subject.assert_close(qnode(), qml.QNode(state, qml.device("default.qubit", wires=3))())
    else:
        with raises(qml.exceptions.DeviceError, "state"):
            qnode()


CHECKS = (
    check_values,
    check_batches,
    check_gradients,
    check_shots,
    check_labels,
    check_tracking,
    check_limits,
)
