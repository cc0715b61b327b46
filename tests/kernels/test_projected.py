from itertools import pairwise

import numpy as np
import pennylane as qml
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics.pairwise import rbf_kernel

import qdiff
from qdiff import CovariantMap, FeatureMap, ProjectedKernel, TableMap, ZZMap


def own_map(x, theta):
    qml.RY(theta[0] * x[0], 0)
    qml.CRX(theta[1] * x[1], [0, 1])
    qml.IsingXY(x[2] * x[3], [1, 2])


MAPS = {
    "covariant": CovariantMap([(0, 1)], 0.7),
    "zz": ZZMap(theta=0.4),
    "table": TableMap(3, theta=[0.1, 0, -0.2, 0.3]),
    "own": FeatureMap(own_map, theta=[1.0, 0.5]),
}


def from_density_matrices(feature_map, X, gamma):
    """The kernel as the paper defines it, whose γ is twice ours."""
    wires = range(feature_map.count_wires(X.shape[1]))

    @qml.qnode(qml.device("default.qubit", wires=wires))
    def reduced(x):
        feature_map(x)
        return [qml.density_matrix(wire) for wire in wires]

    states = np.array([reduced(x) for x in X])
    return np.exp(-2 * gamma * (abs(states[:, None] - states) ** 2).sum((2, 3, 4)))


@pytest.mark.parametrize("name", MAPS)
@pytest.mark.parametrize("backend", ["auto", "qdiff.pauli", "default.qubit", "lightning.qubit"])
def test_it_is_the_kernel_of_reduced_density_matrices(rng, name, backend):
    X, kernel = rng.normal(size=(5, 4)), ProjectedKernel(MAPS[name], 0.3, backend=backend)
    expected = from_density_matrices(MAPS[name], X, 0.3)
    np.testing.assert_allclose(kernel(X), expected, atol=1e-12)
    np.testing.assert_allclose(kernel(X[:1], X[2:]), expected[:1, 2:], atol=1e-12)


def test_100_qubits_match_a_closed_form(rng):
    theta, X = 0.9, rng.normal(size=(600, 200))
    kernel = ProjectedKernel(CovariantMap(list(pairwise(range(100))), theta))
    # Each CZ shrinks a wire's ⟨X⟩ by its neighbour's ⟨Z⟩. RZ and RX then turn the Bloch vector.
    x, z = np.sin(theta) * np.cos(theta) ** np.array([1, *[2] * 98, 1]), np.cos(theta)
    about_x, about_z = -2 * X[:, 0::2], -2 * X[:, 1::2]
    x, y = x * np.cos(about_z), x * np.sin(about_z)
    cos, sin = np.cos(about_x), np.sin(about_x)
    expected = np.hstack([x, y * cos - z * sin, y * sin + z * cos])
    np.testing.assert_allclose(kernel.features(X), expected, atol=1e-12)
    np.testing.assert_allclose(kernel(X), rbf_kernel(expected, gamma=1 / 100), atol=1e-12)


@pytest.mark.parametrize("backend", ["qdiff.batch", "qdiff.pauli", "fake_manila"])
def test_a_distinct_row_takes_three_circuits(rng, backend):
    device, X = qdiff.devices.make_device(backend, 4, random_state=0), rng.normal(size=(5, 4))
    kernel = ProjectedKernel(ZZMap(reps=1, edges="linear"), backend=device, shots=2000)
    with qml.Tracker(device) as tracker:
        measured = kernel(X[[0, 1, 2, 2]], X)
    assert (tracker.totals["shots"], tracker.totals["batches"]) == (5 * 3 * 2000, 1)
    exact = ProjectedKernel(kernel.feature_map)(X[[0, 1, 2, 2]], X)
    np.testing.assert_allclose(measured, exact, atol=0.2 if "fake" in backend else 0.05)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 9), st.sampled_from([None, 1, 50]))
def test_a_training_matrix_is_a_kernel_matrix_with_any_shots(seed, rows, shots):
    X = np.random.default_rng(seed).integers(2, size=(rows, 3))
    kernel = ProjectedKernel(ZZMap(), shots=shots, random_state=seed)
    gram = kernel(X)
    assert np.array_equal(gram, gram.T)
    assert np.array_equal(gram, kernel(X))
    np.testing.assert_allclose(gram[(X[:, None] == X).all(2)], 1, atol=1e-14)
    assert np.linalg.eigvalsh(gram)[0] > -1e-12


@pytest.mark.parametrize("name", MAPS)
@pytest.mark.parametrize("diff_method", ["auto", "parameter-shift"])
def test_gradients_match_finite_differences(rng, name, diff_method):
    kernel = ProjectedKernel(MAPS[name], diff_method=diff_method)
    X, Y = torch.tensor(rng.normal(size=(2, 4)), requires_grad=True), rng.normal(size=(3, 4))
    theta = torch.tensor(MAPS[name].theta, dtype=torch.float64, requires_grad=True)
    both = lambda X, theta: kernel(X, Y, theta=theta).sum() + kernel(X, theta=theta).sum()  # noqa: E731
    assert torch.autograd.gradcheck(both, (X, theta), fast_mode=True)


def test_shapes_and_types(rng):
    X, kernel = rng.normal(size=(3, 2)), ProjectedKernel(ZZMap())
    assert kernel(X[:0], X).shape == (0, 3)
    assert kernel.features(X[:0]).shape == (0, 6)
    assert kernel(torch.tensor(X).float()).dtype == torch.float32
    assert ProjectedKernel(ZZMap(), dtype="complex64")(X).dtype == np.float32
    assert np.array_equal(ProjectedKernel(FeatureMap(lambda x: qml.H(0)))(X), np.ones((3, 3)))


@pytest.mark.parametrize("options", [{"gamma": 0}, {"gamma": "scale"}, {"diff_method": "best"}])
def test_bad_settings_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ProjectedKernel(ZZMap(), **options)(np.eye(2))


def test_too_many_rows_are_refused_before_any_circuit():
    with pytest.raises(MemoryError, match="1,000,000 by 1,000,000"):
        ProjectedKernel(ZZMap(), backend="no such device")(np.zeros((10**6, 1)))


def test_save_and_load(rng, tmp_path):
    X, kernel = rng.normal(size=(3, 4)), ProjectedKernel(MAPS["own"], 2, shots=9, random_state=0)
    qdiff.save(kernel, tmp_path / "kernel")
    assert np.array_equal(qdiff.load(tmp_path / "kernel", own_map)(X), kernel(X))
