import numpy as np
import pennylane as qml
import pytest
import torch
from sklearn.datasets import make_blobs
from sklearn.preprocessing import KernelCenterer

from qdiff.datasets import make_cosets
from qdiff.kernels import CovariantMap, FeatureMap, FidelityKernel, QuantumSVC, TableMap, _alignment
from qdiff.kernels._problems import Classification, Regression
from qdiff.noise import Noise
from qdiff.storage import _checkpoint
from tests.marks import slow


@pytest.mark.parametrize(
    ("name", "optima"), [("graph7", (12.00, 3.36)), ("graph10", (10.88, 2.79))]
)
def test_reference_optima_and_accuracies(public, name, optima):
    edges, X, y = public(name)
    for theta, optimum, accuracy in zip((0.1, np.pi / 2), optima, (0.47, 1.0), strict=True):
        model = QuantumSVC(CovariantMap(edges, theta), max_iter=1).fit(X[:20], y[:20])
        assert model.loss_curve_[0] == pytest.approx(optimum, abs=0.005)
        model.set_params(align=None).fit(X[:20], y[:20])
        assert model.score(X[20:], y[20:]) == pytest.approx(accuracy, abs=0.005)


@pytest.mark.parametrize("name", ["graph7", "graph10"])
@pytest.mark.parametrize("options", [{}, {"shots": 4096, "backend": "qdiff.batch", "max_iter": 8}])
def test_twenty_public_rows_classify_all_the_others(public, name, options):
    edges, X, y = public(name)
    model = QuantumSVC(CovariantMap(edges), random_state=0, **options).fit(X[:20], y[:20])
    assert model.score(X[20:], y[20:]) == 1


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"align": "target"},
        {"gradient": "parameter-shift", "max_iter": 5},
        {"gradient": "parameter-shift", "shots": 1000, "max_iter": 12},
        {"shots": 1000},
        {"subsample": 12},
        {"backend": "default.qubit"},
        pytest.param({"backend": "lightning.qubit"}, marks=pytest.mark.slow),
    ],
)
def test_descent_alone_finds_the_graph_state(tree, cosets, options):
    X, y = cosets
    feature_map = CovariantMap(tree, 1.0)
    model = QuantumSVC(feature_map, n_starts=1, random_state=0, **options).fit(X[:20], y[:20])
    assert model.theta_ == pytest.approx(np.pi / 2, abs=0.12)
    assert model.loss_curve_[-1] < model.loss_curve_[0]
    assert model.score(X[20:], y[20:]) == 1
    assert feature_map.theta == 1.0


def test_one_theta_a_wire(tree, cosets):
    model = QuantumSVC(CovariantMap(tree, np.linspace(0, 0.6, 7))).fit(*cosets)
    np.testing.assert_allclose(model.theta_, np.pi / 2, atol=0.2)


@pytest.mark.parametrize("align", ["svc", "target"])
@pytest.mark.parametrize("sizes", [slow([25, 6]), [14, 9, 4]])
def test_theta_does_not_depend_on_label_coding_or_row_order(align, sizes):
    X, y = make_blobs(sizes, 3, cluster_std=5, random_state=0)
    codings = ([0, 1, 2], [1, -1, 5], ["m", "z", "a"])
    thetas = [QuantumSVC(align=align).fit(X, np.array(names)[y]).theta_ for names in codings]
    thetas.append(QuantumSVC(align=align).fit(X[::-1], y[::-1]).theta_)
    assert np.abs(thetas[0]).max() > 0.01
    assert all(np.array_equal(theta, thetas[0]) for theta in thetas)


@pytest.mark.parametrize("kind", ["classes", "numbers"])
@pytest.mark.parametrize("loss", ["dual_loss", "target_loss"])
def test_gradients_match_finite_differences(rng, kind, loss):
    X, weights = rng.normal(size=(15, 3)), rng.uniform(0.5, 2, 15)
    problems = {
        "classes": Classification(np.arange(15) % 3, weights, 3.0),
        "numbers": Regression(rng.normal(size=15), weights, 3.0, 0.1),
    }
    function, kernel = getattr(problems[kind], loss), FidelityKernel(TableMap())
    theta, step = rng.normal(scale=0.3, size=3), 1e-4 * np.array([1, -2, 0.5])
    above, below = (function(kernel(X, theta=theta + sign * step))[0] for sign in (1, -1))
    with torch.no_grad():
        gradient = _alignment._backward(kernel, X, theta, function(kernel(X, theta=theta))[1])
    assert gradient @ step == pytest.approx((above - below) / 2, rel=1e-3)


def test_target_loss_is_centred_alignment(rng):
    y, gram = (np.arange(12) < 3).astype(int), FidelityKernel(TableMap())(rng.normal(size=(12, 2)))
    ours, ideal = (
        KernelCenterer().fit_transform(m) for m in (gram, np.outer(2.0 * y - 1, 2 * y - 1))
    )
    expected = np.vdot(ours, ideal) / np.linalg.norm(ours) / np.linalg.norm(ideal)
    assert Classification(y, np.ones(12), 1).target_loss(gram)[0] == pytest.approx(1 - expected)


def test_spsa_takes_two_batches_a_step(tree, cosets):
    device = qml.device("qdiff.batch", seed=0)
    model = QuantumSVC(CovariantMap(tree), backend=device, shots=50, n_starts=2, max_iter=3)
    with qml.Tracker(device) as tracker:
        model.fit(cosets[0][:6], cosets[1][:6])
    assert tracker.totals["batches"] == 2 + 2 * 3 + 1


def test_27_qubits_from_a_poor_start():
    feature_map = CovariantMap.from_backend("fake_mumbai")
    X, y = make_cosets(feature_map.edges, 140, random_state=0)
    assert QuantumSVC(feature_map).fit(X[:40], y[:40]).score(X[40:], y[40:]) >= 0.98


@pytest.mark.parametrize("align", [None, pytest.param("svc", marks=pytest.mark.slow)])
def test_156_qubits_with_unbalanced_classes(align):
    feature_map = CovariantMap.from_backend("fake_fez", theta=np.pi / 2)
    X, y = make_cosets(feature_map.edges, 100, random_state=0)
    train = [*range(0, 60, 2), *range(1, 20, 2), 0]
    model = QuantumSVC(feature_map, align=align).fit(X[train], y[train])
    assert model.score(X[60:], y[60:]) >= 0.95
    model.set_params(power=1, align=None).fit(X[train], y[train])
    assert model.score(X[60:], y[60:]) == 0.5


@pytest.mark.parametrize("options", [{}, {"shots": 100, "backend": "qdiff.batch", "max_iter": 4}])
def test_a_broken_fit_resumes_and_ends_the_same(monkeypatch, tmp_path, tree, cosets, options):
    X, y = cosets[0][:12], cosets[1][:12]
    model = QuantumSVC(CovariantMap(tree), random_state=0, checkpoint_dir=tmp_path, **options)
    compute, calls = _alignment.AlignmentLoss._compute, []

    def counted(*arguments):
        calls.append(None)
        if len(calls) == stop:
            raise KeyboardInterrupt
        return compute(*arguments)

    monkeypatch.setattr(_alignment.AlignmentLoss, "_compute", counted)
    monkeypatch.setattr(_checkpoint, "_SECONDS_BETWEEN_WRITES", 0)
    monkeypatch.setattr(_checkpoint, "_WORK_PER_WRITE", 0)
    stop = 0
    expected, total = (model.fit(X, y).theta_, model.dual_coef_), len(calls)
    stop = total + 10
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    model.fit(X, y)
    assert len(calls) == 2 * total + 1
    assert model.theta_ == expected[0]
    assert np.array_equal(model.dual_coef_, expected[1])
    assert not list(tmp_path.glob("*.checkpoint"))


@pytest.fixture
def unfinished(monkeypatch, tmp_path):
    """Fit with a checkpoint that is cut back to its first evaluations, as if by a kill."""
    monkeypatch.setattr(_checkpoint, "_SECONDS_BETWEEN_WRITES", 0)
    monkeypatch.setattr(_checkpoint, "_WORK_PER_WRITE", 0)
    update = _checkpoint.Checkpoint.update

    def update_and_stop(checkpoint, state):
        update(checkpoint, state)
        if len(state()[-1]) == 3:
            raise KeyboardInterrupt

    def fit(model, X, y):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(_checkpoint.Checkpoint, "update", update_and_stop)
            model.set_params(checkpoint_dir=tmp_path).fit(X, y)
        return next(tmp_path.iterdir())

    return fit


@pytest.mark.parametrize("theta", [0.0, 0.5])
@pytest.mark.parametrize("edit", ["unused", "factor", "gate", "wire", "noise"])
def test_a_fit_resumes_only_if_its_circuits_are_the_same(unfinished, rng, edit, theta):
    settings = {"unused": 0, "factor": 1, "gate": qml.RY, "wire": 0, "noise": 0.01}

    def function(x, theta):
        settings["gate"](settings["factor"] * theta * x[0], settings["wire"])
        qml.RY(x[1], 1)

    def make():
        device = qml.noise.insert(qml.device("default.mixed"), qml.BitFlip, settings["noise"])
        return QuantumSVC(FeatureMap(function, theta=theta), backend=device, max_iter=2)

    X, y = rng.normal(size=(4, 2)), [0, 1, 0, 1]
    path = unfinished(make(), X, y)
    settings[edit] = {"gate": qml.RX, "noise": 0.02}.get(edit, 2 if edit == "factor" else 1)
    make().set_params(checkpoint_dir=path.parent).fit(X, y)
    assert path.exists() == (edit != "unused")


def test_an_edit_that_shows_only_far_from_the_start_is_not_replayed(unfinished, rng):
    far = {"angle": 1.0}

    def function(x, theta):
        qml.RY((theta if abs(theta - 0.5) < 0.01 else far["angle"] * theta) * x[0], 0)

    X, y = rng.normal(size=(8, 1)), np.arange(8) % 2
    model = QuantumSVC(FeatureMap(function, theta=0.5), gradient="spsa", max_iter=3, random_state=0)
    unfinished(model, X, y)
    far["angle"] = 3.0
    assert model.fit(X, y).loss_curve_ == model.fit(X, y).loss_curve_


def test_an_unseeded_fit_resumes_on_its_own_subsample(unfinished, tree, cosets):
    model = QuantumSVC(CovariantMap(tree), subsample=12, max_iter=3)
    path = unfinished(model, *cosets)
    saved, thetas = path.read_bytes(), []
    for _ in range(2):
        path.write_bytes(saved)
        thetas.append(model.fit(*cosets).theta_)
    assert thetas[0] == thetas[1]


@pytest.mark.parametrize("backend", ["fake_manila", "qdiff.batch", "qdiff.trajectory"])
def test_a_resumed_fit_draws_the_shots_of_an_unbroken_one(unfinished, rng, backend):
    def make():
        options = {"noise": Noise(damping=0.01)} if "trajectory" in backend else {}
        device = backend if "fake" in backend else qml.device(backend, seed=0, **options)
        return QuantumSVC(TableMap(2), backend=device, shots=20, max_iter=2, random_state=0)

    X, y, model = rng.normal(size=(4, 2)), [0, 1, 0, 1], make()
    path = unfinished(model, X, y)
    assert model.fit(X, y).loss_curve_ == make().fit(X, y).loss_curve_
    assert not path.exists()
