import numpy as np
import pennylane as qml
import pytest
import torch
from sklearn.base import clone
from sklearn.decomposition import KernelPCA
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.gaussian_process.kernels import WhiteKernel
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_info, threadpool_limits

from qdiff import CovariantMap, FeatureMap, FidelityKernel, Noise, ProjectedKernel, TableMap, ZZMap

KINDS = [FidelityKernel, ProjectedKernel]


def wave(x, theta):
    qml.RY(theta * x[0], 0)


@pytest.mark.parametrize("kind", KINDS)
def test_the_gradient_is_that_of_torch(rng, kind):
    X, theta = rng.normal(size=(4, 3)), np.array([-0.3, 0.0, 0.8])
    kernel = kind(ZZMap(theta=theta))
    gram, gradient = kernel(X, eval_gradient=True)
    expected = torch.autograd.functional.jacobian(lambda t: kernel(X, theta=t), torch.tensor(theta))
    assert np.array_equal(gram, kernel(X))
    np.testing.assert_allclose(gradient, expected, atol=1e-7)


def test_the_gradient_leaves_the_number_of_threads_as_it_was(rng):
    kernel = FidelityKernel(TableMap(theta=np.zeros(2)))
    with threadpool_limits(2, user_api="blas"):
        before = {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}
        kernel(rng.normal(size=(5, 2)), eval_gradient=True)
        after = {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}
    assert 2 in before.values()
    assert before.items() <= after.items()


def test_positive_parameters_are_trained_by_their_logarithm(rng):
    feature_map, X = TableMap(2, 2.0, [0.5, -0.5]), rng.normal(size=(4, 2))
    kernel = ProjectedKernel(feature_map, 3.0, theta_bounds=(-1, 1))
    np.testing.assert_allclose(kernel.theta, [0.5, -0.5, np.log(2), np.log(3)])
    np.testing.assert_allclose(kernel.bounds[[0, 3]], [[-1, 1], np.log([1e-5, 1e5])])
    gram, gradient = kernel(X, eval_gradient=True)
    np.testing.assert_allclose(gradient[..., 3], gram * np.log(gram), atol=1e-8)
    assert clone(kernel) == kernel != kernel.clone_with_theta(np.zeros(4))
    kernel.theta = np.zeros(4)
    assert (kernel.gamma, kernel.feature_map.bandwidth, feature_map.bandwidth) == (1, 1, 2)
    assert kernel.set_params(theta_bounds="fixed").n_dims == 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_gaussian_process_finds_a_frequency(rng, kind):
    X = rng.uniform(-2, 2, (40, 1))
    y = np.sin(2 * X[:, 0]) + rng.normal(scale=0.05, size=40)
    kernel = 1.0 * kind(FeatureMap(wave, theta=1.7)) + WhiteKernel(0.1)
    process = GaussianProcessRegressor(kernel).fit(X, y)
    assert abs(process.kernel_.k1.k2.feature_map.theta) == pytest.approx(2, abs=0.1)
    mean, spread = process.predict([[4.0]], return_std=True)
    assert abs(mean - np.sin(8)) < 3 * spread < 1


def test_a_gaussian_process_classifier_aligns_the_covariant_map(tree, cosets):
    X, y = cosets
    kernel = FidelityKernel(CovariantMap(tree, 1.2))
    process = GaussianProcessClassifier(kernel).fit(X[:20], y[:20])
    assert np.sin(process.kernel_.theta) == pytest.approx(1, abs=0.01)
    assert process.score(X[20:], y[20:]) == 1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("model", [KernelRidge(), KernelPCA(2)], ids=repr)
def test_scikit_learn_asks_for_whole_matrices(rng, kind, model):
    X, device = rng.normal(size=(12, 2)), qml.device("qdiff.batch")
    kernel, model = kind(ZZMap(), backend=device), clone(model)
    use = getattr(model, "predict", None) or model.transform
    model.set_params(kernel="precomputed").fit(kernel(X[:8]), X[:8, 0])
    expected = use(kernel(X[8:], X[:8]))
    with qml.Tracker(device) as tracker:
        model.set_params(kernel=kernel).fit(X[:8], X[:8, 0])
    assert tracker.totals["batches"] == 1
    np.testing.assert_allclose(use(X[8:]), expected, atol=1e-9)


def test_a_search_reaches_the_map(rng):
    X = rng.uniform(-2, 2, (30, 1))
    model = KernelRidge(0.01, kernel=FidelityKernel(FeatureMap(wave, theta=1.0)))
    search = GridSearchCV(model, {"kernel__feature_map__theta": [1.0, 3.0]}, cv=2)
    assert search.fit(X, np.sin(3 * X[:, 0])).best_estimator_.kernel.theta == [3]


@pytest.mark.parametrize("kind", KINDS)
def test_a_measured_kernel_serves_a_process_but_is_not_trained_by_it(rng, kind):
    X, kernel = rng.normal(size=(20, 1)), kind(FeatureMap(wave, theta=1.0), shots=4000)
    process = GaussianProcessRegressor(kernel.set_params(random_state=0), alpha=0.05)
    with pytest.raises(ValueError, match="optimizer=None"):
        process.fit(X, np.sin(X[:, 0]))
    process.set_params(kernel__theta_bounds="fixed").fit(X, np.sin(X[:, 0]))
    assert process.score(X / 2, np.sin(X[:, 0] / 2)) > 0.9


def test_a_measured_diagonal(rng):
    device, X = qml.device("qdiff.trajectory", noise=Noise(readout=0.1)), rng.normal(size=(3, 2))
    np.testing.assert_allclose(FidelityKernel(ZZMap(), backend=device).diag(X), 1)
    measured = FidelityKernel(ZZMap(), backend=device, diagonal="measured")
    np.testing.assert_allclose(measured.diag(X), 0.81)


@pytest.mark.parametrize("options", [{"theta_bounds": (1, 0)}, {"gamma_bounds": (0, 1)}])
def test_bad_bounds_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ProjectedKernel(ZZMap(), **options).bounds  # noqa: B018
