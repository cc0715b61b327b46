"""mitigate() by expectations: its methods, its costs, its gradients, and wide circuits."""

import pickle
import warnings

import numpy as np
import pennylane as qml
import pytest
import torch

import qdiff
from qdiff import Noise, intervals, mitigate
from qdiff.circuits.quantities import Basis
from qdiff.devices.ibm._transpile import Transpiled
from qdiff.diffusion import MitigatedExpvalDevice
from qdiff.diffusion.mitigation.expval.measuring import Folding
from qdiff.diffusion.mitigation.expval.tracing import trace_rows

NOISE = Noise(depolarizing=0.004, damping=0.002, readout={"0->1": 0.01, "1->0": 0.04})
QUICK = {"iterations": 150, "random_state": 0}
EXAMPLES, INPUTS = np.random.default_rng(0).uniform(0, 1.5, (2, 24, 2))


def chain(x, n_wires=3, layers=2):
    for _ in range(layers):
        for wire in range(n_wires):
            qml.RY(x[..., wire % 2], wire)
        for wire in [*range(0, n_wires - 1, 2), *range(1, n_wires - 1, 2)]:
            qml.CZ((wire, wire + 1))
    return [qml.expval(qml.Z(wire)) for wire in range(n_wires)]


def noisy(function=chain, name="qdiff.trajectory", shots=20_000):
    return qml.QNode(function, qml.device(name, noise=NOISE, seed=0), shots=shots)


def rmse(first, second):
    return np.sqrt(np.mean((np.asarray(first) - np.asarray(second)) ** 2))


EXACT = qml.QNode(chain, qml.device("default.qubit"))


@pytest.fixture(scope="module")
def mitigated():
    return mitigate(noisy(), EXAMPLES, method="diffusion", **QUICK)


def test_a_circuit_too_wide_for_counts_is_mitigated_by_expectations():
    qnode, wide = noisy(name="qdiff.pauli"), {"n_wires": 40}
    result = intervals(ours := mitigate(qnode, EXAMPLES, fixed=wide, **QUICK), INPUTS, **wide)
    assert isinstance(ours.device, MitigatedExpvalDevice)
    # Two layers reach only two wires from each one, so a chain of 8 has the bulk's values.
    short = np.array(EXACT(INPUTS, n_wires=8))
    truth = np.vstack([short[:2], np.tile(short[2:4], (18, 1)), short[6:]])
    assert rmse(result.value, truth) < rmse(qnode(INPUTS, **wide), truth) / 4
    assert 0.85 <= np.mean((result.low <= truth) & (truth <= result.high)) <= 0.97


@pytest.mark.parametrize(
    ("method", "gain", "executions"),
    [("readout", 1.5, 24), ("zne", 4, 48), ("zne-linear", 3, 48), ("clifford", 4, 24)],
)
def test_baselines(method, gain, executions):
    qnode, truth = noisy(), EXACT(INPUTS)
    baseline = mitigate(qnode, EXAMPLES, method=method)
    with qml.Tracker(qnode.device) as tracker:
        assert rmse(baseline(INPUTS), truth) < rmse(noisy()(INPUTS), truth) / gain
    assert tracker.totals["executions"] == executions


def test_readout_correction_leaves_just_the_noise_of_the_gates():
    gates_only = qml.device("qdiff.trajectory", noise=Noise(depolarizing=0.004, damping=0.002))
    corrected = mitigate(noisy(shots=None), EXAMPLES, method="readout")
    np.testing.assert_allclose(corrected(INPUTS), qml.QNode(chain, gates_only)(INPUTS), atol=1e-9)


def test_sums_variances_and_probabilities():
    def several(x):
        qml.RY(x[..., 0], 0)
        qml.IsingXX(x[..., 1], (0, 1))
        qml.SX(1)
        return qml.expval(qml.Z(0) + 2 * qml.Y(1)), qml.var(qml.Z(0)), qml.probs((1, 0))

    qnode, exact = noisy(several), qml.QNode(several, qml.device("default.qubit"))
    ours = mitigate(qnode, EXAMPLES, gains=(1, 3), **QUICK)(INPUTS)
    for result, raw, truth in zip(ours, qnode(INPUTS), exact(INPUTS), strict=True):
        assert rmse(result, truth) < rmse(raw, truth) / 2
    np.testing.assert_allclose(ours[2].sum(axis=1), 1)


@pytest.mark.parametrize("options", [{"method": "diffusion"}, {"method": "zne"}])
def test_gradients_lose_their_bias(options):
    def gradient(qnode):
        x = torch.tensor(INPUTS, requires_grad=True)
        torch.stack(list(qnode(x))).sum().backward()
        return x.grad.numpy()

    truth, ours = gradient(EXACT), mitigate(noisy(), EXAMPLES, **options, **QUICK)
    assert rmse(gradient(ours), truth) < rmse(gradient(noisy()), truth) / 3


def test_a_layer_trains_through_mitigation_to_weights_that_hold_without_noise():
    x = torch.linspace(-1, 1, 16, dtype=torch.float64)[:, None]
    y, device = 0.7 * torch.sin(2 * x), qml.device("qdiff.trajectory", noise=NOISE.scaled(4))
    layer = qdiff.ReuploadingLayer(1, 1, 2, backend=device, random_state=0)
    errors = []
    for model in mitigate(layer, x, **QUICK), layer:
        optimizer = torch.optim.Adam(model.parameters(), 0.15)
        for _ in range(80):
            optimizer.zero_grad()
            torch.mean((model(x) - y) ** 2).backward()
            optimizer.step()
        model.backend = "auto"
        errors.append(rmse(model(x).detach(), y))
    assert errors[0] < errors[1] / 3


def test_an_error_that_circuits_share_does_not_average_out(mitigated):
    inputs = np.full((100, 2), 0.3)
    mean = intervals(lambda: mitigated(inputs)[0].mean())
    each = intervals(mitigated, inputs)
    assert mean.low < EXACT(inputs[0])[0] < mean.high
    assert 0.3 < (mean.high - mean.low) / np.mean(each.high[0] - each.low[0]) < 1


def test_other_gates_are_flagged(mitigated):
    with pytest.warns(UserWarning, match="plain readout correction"):
        mitigated(INPUTS, layers=3)
    assert np.all(intervals(mitigated, INPUTS, layers=3).flagged)
    assert np.shape(mitigated(INPUTS[:0])) == (3, 0)


@pytest.mark.parametrize(
    ("options", "known"), [({}, 32), ({"overhead": 0.5}, 12), ({"gains": (1, 3)}, 12)]
)
def test_the_dry_run_prices_it_within_the_overhead(options, known):
    qnode = qml.QNode(chain, qml.device("qdiff.ibm", backend="fake_manila", seed=0), shots=1000)
    with qdiff.dry_run() as plain:
        qnode(EXAMPLES)
    with qdiff.dry_run() as cost, warnings.catch_warnings(action="error", category=UserWarning):
        ours = mitigate(qnode, EXAMPLES, method="diffusion", iterations=1, **options)
        ours(EXAMPLES)
    assert ours.device.known_circuits == known
    assert cost.circuits == len(ours.device.gains) * (known + len(EXAMPLES))
    assert cost.shots <= (1 + options.get("overhead", 2)) * plain.shots
    assert cost.two_qubit_depth == ours.device.gains[-1] * plain.two_qubit_depth
    assert qnode.device.spent.circuits == 0


@pytest.mark.parametrize("method", ["clifford", "counts"])
def test_known_circuits_that_were_only_priced_mitigate_nothing_real(method, tmp_path):
    model = qdiff.QuantumRegressor(1, 1, max_iter=2, random_state=0).fit(EXAMPLES, EXAMPLES[:, 0])
    model.set_params(backend="fake_manila", shots=1000)
    options = {"calibration_circuits": 2, "iterations": 1, "simulations": 512}
    with qdiff.dry_run():
        priced = mitigate(model, EXAMPLES, method=method, **options)
        priced.predict(INPUTS)
        qdiff.save(priced, tmp_path / "model.qdiff")
        without_known_circuits = mitigate(model, EXAMPLES, method="readout")
    for copy in priced, qdiff.load(tmp_path / "model.qdiff"):
        with pytest.raises(ValueError, match="outside the dry run"):
            copy.predict(INPUTS)
    assert rmse(without_known_circuits.predict(INPUTS), model.predict(INPUTS)) < 0.2


def triangle(x):
    """On a line of qubits it needs a swap, and the transpiler drops its last gate."""
    for wire in range(3):
        qml.RY(x[..., wire % 2], wire)
    for pair in (0, 1), (1, 2), (2, 0):
        qml.CRX(x[..., 0], pair)
    qml.CZ((0, 1))
    return [qml.expval(qml.Z(wire)) for wire in range(3)]


@pytest.mark.parametrize("backend", ["fake_manila", "fake_sherbrooke", "fake_fez"])
def test_a_fold_repeats_just_the_entanglers_that_the_processor_runs(backend):
    device = qml.device("qdiff.ibm", backend=backend)
    (traced,) = trace_rows(triangle, INPUTS).values()
    circuits = [fold.circuit for fold in Folding((1, 3, 5)).of(traced.circuit, device)]
    plain, *folds = (
        Transpiled(c, Basis((0, 1, 2), "ZZZ"), device.backend, None, 2) for c in circuits
    )
    for gain, folded in zip((3, 5), folds, strict=True):
        assert folded.native.num_nonlocal_gates() == gain * plain.native.num_nonlocal_gates()
        assert folded.noisy.qubits == plain.noisy.qubits
        ideal = (each.noisy.ideal(traced.angles) for each in (plain, folded))
        np.testing.assert_allclose(*ideal, atol=1e-12)
    assert len({each.logical.fingerprint(None) for each in (plain, *folds)}) == 3


def test_extrapolation_on_a_processor_removes_the_noise_of_swaps():
    device = qml.device("qdiff.ibm", backend="fake_manila", seed=0)
    qnode, exact = qml.QNode(triangle, device, shots=10**6), qml.QNode(triangle, EXACT.device)
    x = INPUTS[:4]
    readout, zne = (mitigate(qnode, EXAMPLES, method=method) for method in ("readout", "zne"))
    assert rmse(zne(x), exact(x)) < rmse(readout(x), exact(x)) / 4


def test_a_model_is_saved_with_its_mitigation(tmp_path):
    model = qdiff.QuantumRegressor(2, 2, max_iter=20, random_state=0)
    truth = model.fit(EXAMPLES, EXAMPLES.prod(axis=1)).predict(INPUTS)
    model.set_params(backend="fake_manila", shots=20_000)
    ours = mitigate(model, EXAMPLES, method="diffusion", **QUICK)
    qdiff.save(ours, tmp_path / "model.qdiff")
    for copy in ours, qdiff.load(tmp_path / "model.qdiff"), pickle.loads(pickle.dumps(ours)):
        assert rmse(copy.predict(INPUTS), truth) < rmse(model.predict(INPUTS), truth) / 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "best"}, "method must be one of"),
        ({"gains": (1, 2)}, "odd gains"),
        ({"method": "zne", "overhead": 0.5}, "overhead=0.5 allows less"),
        ({"method": "zne", "gains": (1,)}, "two gains or more"),
        ({"method": "clifford", "overhead": 0}, "needs known circuits"),
        ({"method": "counts", "fixed": {"n_wires": 9}}, "at most 8 wires"),
    ],
)
def test_mistakes_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        mitigate(noisy(), EXAMPLES, **options)


def test_samples_of_a_wide_circuit_are_refused():
    with pytest.raises(ValueError, match="at most 8 wires"):
        mitigate(noisy(lambda x: (qml.RY(x[0], 0), qml.counts(wires=range(9)))[1]), EXAMPLES)
