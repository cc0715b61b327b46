"""A seed repeats a call's shots, and gives calls on other rows shots of their own."""

import numpy as np
import pennylane as qml
import pytest

import qdiff
from qdiff._seeding import bookmark, device_rng
from tests.marks import slow

RNG = np.random.default_rng(0)
X = RNG.normal(size=(8, 2))
NEAR = [0.3, 0.2] + 1e-6 * RNG.normal(size=(30, 2))


def make_call(kind, backend):
    if kind == "kernel":
        model = qdiff.FidelityKernel(qdiff.TableMap(2), random_state=0)
        return model.set_params(backend=backend), lambda rows: model(rows, X[:1])[:, 0]
    model = {
        "svr": qdiff.QuantumSVR(qdiff.TableMap(2), align=None),
        "svc": qdiff.QuantumSVC(qdiff.TableMap(2), align=None),
        "regressor": qdiff.QuantumRegressor(2, 1, max_iter=1),
    }[kind]
    model.set_params(random_state=0).fit(X, np.sign(X[:, 0])).set_params(backend=backend)
    return model, getattr(model, "decision_function", model.predict)


@pytest.mark.parametrize(
    "backend", ["auto", "qdiff.batch", slow("default.qubit"), slow("lightning.qubit")]
)
@pytest.mark.parametrize("kind", ["kernel", "svr", "svc", "regressor"])
def test_rows_are_as_independent_in_calls_of_their_own_as_in_one(kind, backend):
    model, call = make_call(kind, backend)
    model.set_params(shots=1000)
    together, apart = call(NEAR), np.concatenate([call(row[None]) for row in NEAR])
    assert np.array_equal(call(NEAR), together)
    assert 0.5 < apart.std() / together.std() < 2


def test_other_angles_and_other_pairs_get_other_shots():
    kernel = qdiff.FidelityKernel(qdiff.ZZMap(), shots=1000, random_state=0)
    assert np.ptp([kernel(X[:1], X[1:2], theta=0.1 + 1e-9 * k) for k in range(9)]) > 0
    assert len({kernel.outcomes(row, X[0])["00"] for row in NEAR[:9]}) > 1


@pytest.mark.parametrize("name", ["qdiff.batch", "default.qubit", "lightning.qubit"])
def test_a_devices_generator_is_where_we_look_for_it(name):
    device = qml.device(name, wires=1, seed=0)
    sample = qml.QNode(lambda: (qml.H(0), qml.sample(wires=0))[1], device, shots=64)
    rewind = bookmark(device_rng(device))
    first, second = sample(), sample()
    rewind()
    assert np.array_equal(sample(), first)
    assert not np.array_equal(first, second)
