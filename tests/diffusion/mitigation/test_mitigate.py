"""mitigate() and intervals(), for QNodes and fitted models."""

import copy
import inspect
import pickle
from pathlib import Path

import numpy as np
import pennylane as qml
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import qdiff
from qdiff import Noise, mitigate
from qdiff.diffusion import MitigatedDevice, intervals

NOISE = Noise(depolarizing=0.008, readout=0.03)
QUICK = {"iterations": 100, "simulations": 4096, "width": 32, "depth": 2, "random_state": 0}
EXAMPLES = np.random.default_rng(0).uniform(0, 1.5, (100, 2))
INPUTS = np.random.default_rng(1).uniform(0, 1.5, (60, 2))
VERSION_1 = Path(__file__).parents[2] / "storage" / "v1"


def circuit(x, layers=2):
    for _ in range(layers):
        qml.RY(x[..., 0], "a")
        qml.RY(x[..., 1], "b")
        qml.CNOT(("a", "b"))
    energy = qml.Z("a") @ qml.Z("b") + 0.5 * qml.X("a")
    return qml.expval(energy), qml.probs("b"), qml.var(qml.Z("a"))


def noisy_device():
    return qml.device("qdiff.trajectory", noise=NOISE, seed=0)


def rmse(first, second):
    return np.sqrt(np.mean((np.asarray(first) - second) ** 2))


EXACT = qml.QNode(circuit, qml.device("default.qubit"))


@pytest.fixture(scope="module")
def qnode():
    return qml.QNode(circuit, noisy_device(), shots=4000)


@pytest.fixture(scope="module")
def mitigated(qnode):
    return mitigate(qnode, EXAMPLES, **QUICK)


def test_a_qnode_keeps_its_signature_and_shapes_and_loses_its_error(qnode, mitigated):
    assert isinstance(mitigated, qml.QNode)
    assert inspect.signature(mitigated) == inspect.signature(qnode)
    for x in INPUTS[0], INPUTS[:1], INPUTS[:2], INPUTS[:0]:
        assert list(map(np.shape, mitigated(x))) == list(map(np.shape, qnode(x)))
    for ours, raw, truth in zip(mitigated(INPUTS), qnode(INPUTS), EXACT(INPUTS), strict=True):
        assert rmse(ours, truth) < rmse(raw, truth) / 2


def test_fitting_sends_nothing_and_intervals_run_the_circuits_once(qnode, mitigated):
    with qml.Tracker(qnode.device) as tracker:
        mitigate(qnode, EXAMPLES, **QUICK | {"iterations": 1})
        assert not tracker.totals
        value, low, high, flagged = intervals(mitigated, INPUTS)
    assert tracker.totals["executions"] == 2 * len(INPUTS)
    truth = EXACT(INPUTS)[0]
    assert np.mean((low[0] <= truth) & (truth <= high[0])) >= 0.85
    assert np.mean(high[0] - low[0]) / 2 < rmse(qnode(INPUTS)[0], truth) / 2
    assert np.all((low[0] < value[0]) & (value[0] < high[0]))
    assert low[1].shape == flagged[1].shape == (len(INPUTS), 2)
    assert not flagged[0].any()


def test_given_another_inputs_counts_it_returns_that_inputs_answer(qnode, mitigated, monkeypatch):
    run = qnode.device.run

    def swapped(requests):
        return run([request.select(slice(None, None, -1)) for request in requests])

    monkeypatch.setattr(qnode.device, "run", swapped)
    ours, truth = mitigated(INPUTS)[0], EXACT(INPUTS)[0]
    assert rmse(ours, truth[::-1]) < 0.06
    assert rmse(ours, truth) > 0.5


def test_another_depth_gets_readout_correction_and_is_flagged(mitigated):
    with pytest.warns(UserWarning, match="plain readout correction"):
        ours = qml.set_shots(mitigated, None)(INPUTS, layers=3)[0]
    no_readout_error = qml.device("qdiff.trajectory", noise=Noise(depolarizing=0.008))
    np.testing.assert_allclose(ours, qml.QNode(circuit, no_readout_error)(INPUTS, 3)[0], atol=1e-9)
    result = intervals(mitigated, INPUTS[0], layers=3)
    assert result.flagged[0]
    assert (result.low[0], result.high[0]) == (-np.inf, np.inf)


def test_other_weights_arguments_and_inputs_are_flagged():
    @qml.qnode(noisy_device(), shots=4000)
    def model(x, weight=0.7, power=2.0):
        qml.RY(x, 0)
        qml.RY(weight, 1)
        qml.CNOT((0, 1))
        qml.RY(x**power, 0)
        qml.RX(2 * x, 1)
        return qml.expval(qml.Z(0) @ qml.Z(1))

    mitigated = mitigate(model, EXAMPLES[:, 0], **QUICK)
    assert not intervals(mitigated, INPUTS[:, 0]).flagged.any()
    assert intervals(mitigated, INPUTS[:, 0], weight=0.72).flagged.all()
    assert intervals(mitigated, 1.45, power=3.5).flagged
    np.testing.assert_array_equal(intervals(mitigated, np.array([1, -1.0])).flagged, [False, True])


def test_mitigating_again_covers_weights_that_have_moved():
    weight = torch.tensor(0.4, requires_grad=True)

    @qml.qnode(noisy_device(), shots=4000)
    def model(x):
        qml.RY(x, 0)
        qml.RY(weight, 1)
        qml.CNOT((0, 1))
        return qml.expval(qml.Z(1))

    mitigated = mitigate(model, EXAMPLES[:, 0], **QUICK)
    weight.data += 0.05
    assert intervals(mitigated, INPUTS[:, 0]).flagged.all()
    _, low, high, flagged = intervals(mitigate(mitigated, EXAMPLES[:, 0], **QUICK), INPUTS[:, 0])
    truth = np.cos(INPUTS[:, 0]) * np.cos(0.45)
    assert not flagged.any()
    assert np.mean((low <= truth) & (truth <= high)) >= 0.85


def test_a_drift_that_all_circuits_share_does_not_average_out(mitigated):
    drifted = qml.device("qdiff.trajectory", noise=Noise(depolarizing=0.01, readout=0.037), seed=0)
    qnode = mitigated.update(device=MitigatedDevice(drifted, mitigated.device.mitigator, seed=0))
    inputs = np.full((100, 2), 0.7)
    mean = intervals(lambda: qnode(inputs)[0].mean())
    assert not mean.flagged
    assert mean.low < EXACT(inputs[0])[0] < mean.high
    each = intervals(qnode, inputs)
    assert mean.high - mean.low > 0.3 * np.mean(each.high[0] - each.low[0])


def test_a_function_must_run_the_same_circuits_each_time(mitigated):
    sizes = iter([2, 3])
    with pytest.raises(ValueError, match="same circuits"):
        intervals(lambda: mitigated(INPUTS[: next(sizes)]))


def test_gradients_are_mitigated_too(qnode, mitigated):
    def gradient(circuit):
        x = torch.tensor(INPUTS, requires_grad=True)
        circuit(x)[0].sum().backward()
        return x.grad.numpy()

    truth = gradient(EXACT)
    assert rmse(gradient(mitigated), truth) < rmse(gradient(qnode), truth) / 3
    by_autograd = qml.grad(lambda x: mitigated(x)[0])(qml.numpy.array(INPUTS[0]))
    np.testing.assert_allclose(by_autograd, truth[0], atol=0.1)


def test_counts_other_arguments_and_calibration_runs_on_a_fake():
    @qml.qnode(qml.device("qdiff.ibm", wires=2, backend="fake_manila", seed=1), shots=20_000)
    def tally(angle, repeats):
        qml.RY(angle, 0)
        for _ in range(repeats):
            qml.CNOT((0, 1))
            qml.Barrier((0, 1))
        return qml.counts(all_outcomes=True)

    options = QUICK | {"fixed": {"repeats": 9}, "calibration_circuits": 4}
    mitigated = mitigate(tally, np.linspace(0, 3, 30), **options)
    assert tally.device.spent.circuits == 4
    counts = mitigated(2.0, 9)
    assert sum(counts.values()) == 20_000
    assert counts["11"] / 20_000 == pytest.approx(np.sin(1.0) ** 2, abs=0.015)
    assert tally(2.0, 9)["11"] / 20_000 < np.sin(1.0) ** 2 - 0.05
    with qdiff.ibm_options(layout=[2, 1]), pytest.warns(UserWarning, match="plain readout"):
        mitigated(2.0, 9)
    with pytest.raises(TypeError, match="real-valued"):
        intervals(mitigated, 2.0, 9)


@pytest.fixture(scope="module")
def regressor():
    y = np.sin(2 * EXAMPLES[:, 0]) * EXAMPLES[:, 1]
    return qdiff.QuantumRegressor(2, 2, max_iter=40, random_state=0).fit(EXAMPLES, y)


def test_a_regressor_is_mitigated_saved_and_left_untouched(regressor, tmp_path):
    noisy = pickle.loads(pickle.dumps(regressor)).set_params(backend="fake_manila", shots=20_000)
    mitigated = mitigate(noisy, EXAMPLES, **QUICK)
    assert type(mitigated) is type(noisy)
    assert noisy.backend == "fake_manila"
    qdiff.save(mitigated, tmp_path / "model.qdiff")
    truth = regressor.predict(INPUTS)
    limit = rmse(noisy.predict(INPUTS), truth) / 2
    for model in (
        mitigated,
        qdiff.load(tmp_path / "model.qdiff"),
        pickle.loads(pickle.dumps(mitigated)),
    ):
        assert rmse(model.predict(INPUTS), truth) < limit
    _, low, high, _ = intervals(mitigated.predict, INPUTS)
    assert np.mean((low <= truth) & (truth <= high)) >= 0.8


def test_a_model_with_other_weights_is_flagged(regressor):
    noisy = copy.deepcopy(regressor).set_params(backend=noisy_device(), shots=4000)
    device = mitigate(noisy, EXAMPLES, **QUICK).backend
    assert not intervals(noisy.set_params(backend=device).predict, INPUTS).flagged.any()
    other = clone(regressor).set_params(max_iter=35).fit(EXAMPLES, regressor.predict(EXAMPLES))
    assert intervals(other.set_params(backend=device, shots=4000).predict, INPUTS).flagged.all()
    assert not intervals(mitigate(other, EXAMPLES, **QUICK).predict, INPUTS).flagged.any()


def test_a_kernel_flags_rows_unlike_its_examples():
    kernel = qdiff.FidelityKernel(qdiff.ZZMap(2), backend=noisy_device(), shots=4000)
    mitigated = mitigate(kernel, EXAMPLES[:40], **QUICK)
    rows = np.vstack([INPUTS[:10], [4.0, 0.5]])
    _, low, high, flagged = intervals(mitigated, rows, EXAMPLES[:10])
    truth = qdiff.FidelityKernel(qdiff.ZZMap(2))(rows, EXAMPLES[:10])
    assert flagged[-1].all()
    assert not flagged[:-1].any()
    assert np.mean((low <= truth) & (truth <= high)) >= 0.85


def test_a_version_1_file_still_gives_its_results():
    expected = np.load(VERSION_1 / "mitigated_regressor.npz")
    model = qdiff.load(VERSION_1 / "mitigated_regressor.qdiff")
    np.testing.assert_allclose(model.predict(expected["X"]), expected["y"], atol=1e-4)


@pytest.mark.parametrize("kind", ["classifier", "svc"])
def test_classifiers_are_mitigated_in_a_pipeline(kind):
    if kind == "svc":
        model = qdiff.QuantumSVC(qdiff.ZZMap(2), align=None, random_state=0)
    else:
        model = qdiff.QuantumClassifier(2, 2, max_iter=30, random_state=0)
    labels = np.where(EXAMPLES[:40, 0] > EXAMPLES[:40, 1], "left", "right")
    pipeline = make_pipeline(StandardScaler(), model).fit(EXAMPLES[:40], labels)
    method = "decision_function" if kind == "svc" else "predict_proba"
    truth = getattr(pipeline, method)(INPUTS[:20])
    model.set_params(backend=noisy_device(), shots=50_000)
    mitigated = mitigate(pipeline, EXAMPLES[:40], **QUICK)
    ours, raw = (getattr(model, method)(INPUTS[:20]) for model in (mitigated, pipeline))
    assert rmse(ours, truth) < rmse(raw, truth) / 2
    assert set(mitigated.predict(INPUTS[:20])) == {"left", "right"}


def test_what_cannot_be_mitigated_is_refused(regressor):
    with pytest.raises(ValueError, match="no noise model"):
        mitigate(EXACT, EXAMPLES)
    with pytest.raises(ValueError, match="no noise model"):
        mitigate(regressor, EXAMPLES)
    with pytest.raises(NotFittedError):
        mitigate(qdiff.QuantumRegressor(backend=noisy_device()), EXAMPLES)
    with pytest.raises(TypeError, match="takes a QNode"):
        mitigate(circuit, EXAMPLES)
    with pytest.raises(ValueError, match="no mitigated circuit"):
        intervals(EXACT, INPUTS)
