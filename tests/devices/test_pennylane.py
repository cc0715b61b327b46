"""What qdiff relies on inside PennyLane. A failure here names the place to change."""

import threading

import numpy as np
import pennylane as qml
import pytest
import torch

from qdiff._queuing import unrecorded
from qdiff.circuits.operators import with_parameters
from qdiff.devices import BatchDevice
from qdiff.devices._pennylane import returned_like, uncached


def test_a_device_with_its_own_gradient_is_handed_the_caller_s_tensors():
    """`qdiff.devices._pennylane.with_own_gradient`"""
    seen = []

    class Spy(BatchDevice):
        def execute(self, circuits, execution_config=None):
            seen.append(circuits[0].operations[0].data[0])
            return super().execute(circuits, execution_config)

    angle = torch.tensor(0.3, requires_grad=True)
    qml.QNode(lambda: [qml.RX(angle, 0), qml.expval(qml.Z(0))][1], Spy())()
    assert seen[0] is angle


def test_the_execution_cache_goes_by_a_tape_s_cached_hash():
    """`qdiff.devices._pennylane.uncached`"""
    tape, cache = qml.tape.QuantumScript([qml.H(0)], [qml.probs(0)]), {}
    qml.execute([tape, tape, uncached(tape)], qml.device("default.qubit"), cache=cache)
    assert len(cache) == 2


def test_a_qnode_keeps_how_its_function_nested_the_measurements():
    """`qdiff.devices._pennylane.returned_like`"""
    qnode = qml.QNode(lambda: [qml.probs(0), qml.probs(1)], BatchDevice(), shots=[1, 2])
    nest = returned_like(qnode, qnode.construct((), {}))
    assert nest((("a", "b"), ("c", "d"))) == (["a", "b"], ["c", "d"])


def test_an_open_queue_keeps_other_threads_from_recording():
    """`qdiff._queuing.unrecorded`"""
    order = []

    def record():
        with qml.queuing.AnnotatedQueue():
            order.append("other thread")

    with unrecorded():
        (thread := threading.Thread(target=record)).start()
        thread.join(0.2)
        order.append("this thread")
    thread.join()
    assert order == ["this thread", "other thread"]


def test_rebinding_still_needs_our_help():
    """`qdiff.circuits.operators.with_parameters` can go when PennyLane gets these right."""
    gate = qml.ControlledQubitUnitary(np.eye(2), [0, 1], control_values=[0])
    assert qml.ops.functions.bind_new_parameters(gate, [np.eye(2)]).control_values == [True]
    assert with_parameters(gate, [np.eye(2)]).control_values == [False]


def test_normalisation_still_loses_its_gradient_at_a_norm_of_one():
    """`qdiff.circuits.decomposition.normalised` reads these settings."""
    state = torch.tensor([0.6, 0.8], requires_grad=True)
    embedding = qml.AmplitudeEmbedding(state, 0, normalize=True)
    assert embedding.data[0] is state
    assert embedding.hyperparameters["normalize"] and embedding.hyperparameters["pad_with"] is None


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (lambda: qml.FlipSign([1, 0], [0, 1]), {"arr_bin"}),
        (lambda: qml.Reflection(qml.H(0)), {"base", "reflection_wires"}),
        (
            lambda: qml.AmplitudeAmplification(qml.H(0), qml.Z(0)),
            {"U", "O", "iters", "fixed_point", "reflection_wires"},
        ),
        (lambda: qml.SelectPauliRot(np.zeros(2), [0], 1), {"rot_axis"}),
    ],
)
def test_the_hyperparameters_that_lowering_reads(make, settings):
    assert settings <= set(make().hyperparameters)
