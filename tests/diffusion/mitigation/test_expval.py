"""ExpvalMitigator, on values from density matrices and from published processors."""

import numpy as np
import pennylane as qml
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

import qdiff
from qdiff import ExpvalMitigator, Noise
from qdiff.diffusion.mitigation.expval import known, response
from qdiff.diffusion.mitigation.expval.tracing import trace_rows
from qdiff.engine.pauli import Limits
from scripts.benchmarks.hardware import EXPERIMENTS
from tests.data import shared_data

GAINS = (1, 2)
NOISE = Noise(depolarizing={"X": 0.002, "Y": 0.001, "Z": [0.002, 0.008, 0.004, 0.001]})
QUICK = {"iterations": 200, "random_state": 0}
KNOWN, INPUTS = np.split(np.random.default_rng(0).uniform(0, 1.2, (72, 2)), [12])


def ising(x, steps=3):
    for _ in range(steps):
        for wire in range(4):
            qml.RX(x[..., 0], wire)
        for wire in 0, 2, 1:
            qml.CNOT((wire, wire + 1))
            qml.RZ(x[..., 1], wire + 1)
            qml.CNOT((wire, wire + 1))
    return [qml.expval(word) for word in (qml.Z(0), qml.Z(1), qml.Y(2), qml.Z(2) @ qml.Z(3))]


def exact(inputs, circuit=ising):
    return np.transpose(qml.QNode(circuit, qml.device("default.qubit"))(inputs))


def measured(inputs, error, noise=NOISE, gains=GAINS, circuit=ising):
    devices = [qml.device("qdiff.trajectory", noise=noise.scaled(gain)) for gain in gains]
    values = np.transpose([qml.QNode(circuit, device)(inputs) for device in devices], (2, 0, 1))
    return np.random.default_rng(len(inputs)).normal(values, error)


def mean_error(values, truth):
    return np.abs(values - truth).mean()


def covered(estimate, truth, level=0.9):
    low, high = estimate.interval(level)
    return np.mean((low <= truth) & (truth <= high))


@pytest.fixture(scope="module")
def mitigator():
    runs = KNOWN, measured(KNOWN, 0.005)
    return ExpvalMitigator(ising, gains=GAINS, random_state=0).fit(INPUTS, runs, errors=0.005)


@pytest.fixture(scope="module")
def values():
    return measured(INPUTS, 0.005)


def test_known_circuits_do_without_a_calibration(mitigator, values):
    estimate, truth = mitigator.estimate(INPUTS, values, 0.005), exact(INPUTS)
    assert mean_error(estimate.values, truth) < mean_error(values[:, 0], truth) / 8
    assert 0.85 <= covered(estimate, truth) <= 0.96
    assert 0.4 <= covered(estimate, truth, 0.5) <= 0.65
    assert not estimate.flagged.any()


@pytest.mark.parametrize(("noise", "gains"), [(NOISE, (1,)), (None, GAINS)], ids=["noise", "gains"])
def test_a_calibration_or_gains_do_without_known_circuits(noise, gains):
    values, truth = measured(INPUTS, 0.003, NOISE.scaled(1.1), gains), exact(INPUTS)
    estimate = (
        ExpvalMitigator(ising, noise, gains, **QUICK).fit(INPUTS).estimate(INPUTS, values, 0.003)
    )
    assert mean_error(estimate.values, truth) < mean_error(values[:, 0], truth) / 4
    assert covered(estimate, truth) >= 0.85


@pytest.mark.parametrize("factor", [-1, 0.5, 0])
def test_it_measures_and_does_not_predict(mitigator, values, factor):
    plain, scaled = (mitigator.estimate(INPUTS, k * values, 0.005).values for k in (1, factor))
    assert mean_error(scaled, factor * plain) < 0.01


def test_it_follows_another_inputs_values_and_a_single_changed_one(mitigator, values):
    swapped = mitigator.estimate(INPUTS, values[::-1], 0.005).values
    assert mean_error(swapped, exact(INPUTS)[::-1]) < mean_error(swapped, exact(INPUTS)) / 8
    row, changed = np.abs(values[:, 0, 1]).argmax(), values.copy()
    changed[row, :, 1] *= -0.5
    estimate = mitigator.estimate(INPUTS, changed, 0.005)
    assert estimate.values[row, 1] == pytest.approx(-0.5 * exact(INPUTS)[row, 1], abs=0.06)


def test_intervals_narrow_with_more_shots(mitigator):
    intervals = [
        mitigator.estimate(INPUTS, measured(INPUTS, e), e).interval() for e in (0.03, 0.003)
    ]
    wide, narrow = (np.median(high - low) for low, high in intervals)
    assert narrow < wide / 2


@pytest.mark.slow
def test_known_circuits_calibrate_errors_that_the_prior_lacks():
    noise = Noise(depolarizing=0.002, damping=0.004, zz=0.04, over_rotation=0.03, readout=0.02)
    ours = ExpvalMitigator(ising, random_state=0)
    ours.fit(INPUTS, (KNOWN, measured(KNOWN, 0.005, noise, [1])), errors=0.005)
    values, truth = measured(INPUTS, 0.005, noise, [1]), exact(INPUTS)
    estimate = ours.estimate(INPUTS, values, 0.005)
    assert mean_error(estimate.values, truth) < mean_error(values[:, 0], truth) / 4
    assert 0.85 <= covered(estimate, truth) <= 0.96


def test_a_circuit_too_deep_to_simulate_leans_on_its_gains(monkeypatch):
    monkeypatch.setattr(response, "_EXACT_LIMITS", Limits(words=4, steps=4))
    monkeypatch.setattr(response, "_CUTOFF", 0.01)

    def deep(x):
        return ising(x, steps=8)

    inputs, clifford = INPUTS[:20] / 2, np.zeros((1, 2))
    ours = ExpvalMitigator(deep, gains=GAINS, **QUICK)
    ours.fit(inputs, (clifford, measured(clifford, 0.002, circuit=deep)))
    values, truth = measured(inputs, 0.002, circuit=deep), exact(inputs, deep)
    estimate = ours.estimate(inputs, values, 0.002)
    assert mean_error(estimate.values, truth) < mean_error(values[:, 0], truth) / 4
    assert covered(estimate, truth) >= 0.85


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 3), st.permutations(range(3))), min_size=1, max_size=10))
def test_answers_by_propagation_are_those_of_a_state(moves):
    def circuit(angle):
        for wire in range(3):
            qml.RY(angle + wire, wire)
        for kind, (first, second, _) in moves:
            qml.CNOT((first, second))
            if kind:
                (qml.RZ if kind < 3 else qml.RX)(angle, second if kind != 2 else first)
                qml.CNOT((first, second))
        return [qml.expval(qml.X(0)), qml.expval(qml.Y(1) @ qml.Z(2))]

    angles = np.array([0.3, 1.1])
    ((structure, words, _, rows),) = trace_rows(circuit, angles).values()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(known, "_WIDEST_STATE", 0)
        answers = known.answers_of(structure, words, rows)
    np.testing.assert_allclose(answers, exact(angles, circuit), atol=1e-10)


def test_near_clifford_circuits_stand_in_for_examples_that_are_too_deep(monkeypatch):
    answers_of = known.answers_of

    def only_near_clifford(circuit, words, rows):
        is_near = np.sum(np.abs(np.sin(2 * rows)) > 1e-9, axis=1) <= 2
        return answers_of(circuit, words, rows) if is_near.all() else None

    monkeypatch.setattr(known, "answers_of", only_near_clifford)
    monkeypatch.setattr(known, "_FREE_ANGLES", 2)
    ((circuit, words, _, examples),) = trace_rows(ising, INPUTS[:8]).values()
    angles, answers = known.choose_known(circuit, words, examples, 8, np.random.default_rng(0))
    assert len(angles) == 8
    np.testing.assert_allclose(answers, only_near_clifford(circuit, words, angles))
    assert np.all(np.abs(answers).max(axis=0) > 0.5)


@pytest.mark.parametrize(
    ("angle", "n_calls"),
    [(lambda x: np.sin(x[0]) * x[1], 2), (lambda x: x[0] if x[1] > 0.6 else -x[0], 12)],
    ids=["arithmetic", "a branch"],
)
def test_many_inputs_are_traced_in_one_call_where_that_gives_their_angles(angle, n_calls):
    calls = []

    def circuit(x):
        calls.append(x)
        qml.RX(angle(x), 0), qml.CNOT((0, 1)), qml.RY(0.3, 1)
        return qml.expval(qml.Z(1))

    (traced,) = trace_rows(circuit, INPUTS[:10]).values()
    np.testing.assert_allclose(traced.angles, [[angle(x), 0.3] for x in INPUTS[:10]])
    assert traced.rows == list(range(10)) and len(calls) == n_calls


def test_words_that_share_a_gradient_get_the_slopes_that_each_has_alone():
    def chain(x):
        for first in 0, 1:
            for wire in range(10):
                qml.RY(x + wire, wire)
            for wire in range(first, 9, 2):
                qml.CNOT((wire, wire + 1))
        return [qml.expval(qml.Z(wire)) for wire in range(10)]

    ((circuit, words, _, angles),) = trace_rows(chain, INPUTS[:3, 0]).values()
    gains = np.array([1.0, 2.0])
    together = response.Simulator(circuit, words, None).slopes(angles, gains)
    for k, word in enumerate(words):
        alone = response.Simulator(circuit, (word,), None).slopes(angles, gains)
        np.testing.assert_allclose(together.by_rate[:, k], alone.by_rate[:, 0], atol=1e-12)
        np.testing.assert_allclose(together.totals[:, k], alone.totals[:, 0], atol=1e-12)


def test_inputs_with_other_gates_are_fitted_apart():
    def circuit(x):
        for _ in range(int(x[0])):
            qml.RY(x[1], 0)
        return qml.expval(qml.Z(0))

    ours = ExpvalMitigator(circuit, **QUICK).fit(
        [[1, 1.0]], ([[1, 0], [2, 0]], [0.9, 0.5]), errors=0.002
    )
    estimate = ours.estimate([[2, 0.5], [1, 1.0], [2, 1.0]], [0.25, 0.45, -0.2], 0.002)
    np.testing.assert_allclose(estimate.values[:, 0], [0.5, 0.5, -0.4], atol=0.05)
    with pytest.raises(ValueError, match="other gates or observables"):
        ours.estimate([[3, 0.0]], [0.1])


def test_erased_impossible_and_misordered_values_are_flagged(mitigator, values):
    dead = Noise(readout=[0.01, 0.499, 0.01, 0.01])
    ours = ExpvalMitigator(ising, **QUICK).fit(INPUTS, (KNOWN, measured(KNOWN, 0.01, dead, [1])))
    estimate = ours.estimate(INPUTS, measured(INPUTS, 0.01, dead, [1]), 0.01)
    np.testing.assert_array_equal(estimate.flagged.mean(axis=0), [0, 1, 0, 0])
    np.testing.assert_array_equal(np.array(estimate.interval())[:, 0, 1], [-1, 1])
    assert mitigator.estimate(INPUTS[:1], [[1.4] * 4, [1.1] * 4], 0.005).flagged.all()
    with pytest.warns(UserWarning, match="grow with the gain"):
        assert mitigator.estimate(INPUTS, values[:, ::-1], 0.005).flagged.all()


def test_extrapolation_is_exact_for_its_own_curve():
    gains, truth = np.array([1, 1.5, 3]), np.array([0.8, -0.5, 0.3, 0.6])
    curves = {"zne": np.exp(-0.2 * gains), "zne-linear": 1 - 0.1 * gains}
    for method, curve in curves.items():
        ours = ExpvalMitigator(ising, gains=gains, method=method).fit(KNOWN)
        estimate = ours.estimate(KNOWN[:1], np.outer(curve, truth), 0.001)
        np.testing.assert_allclose(estimate.values, [truth])


def test_bad_input_is_refused(mitigator, values):
    with_nan = values.copy()
    with_nan[3, 1, 2] = np.nan
    for arguments, message in [
        ((INPUTS, values[:, :1]), r"\(rows, gains, observables\) = \(60, 2, 4\)"),
        ((INPUTS, values.mT), "must have shape"),
        ((INPUTS, with_nan), r"nan stands at \(row, gain, observable\) = \(3, 1, 2\)"),
        ((INPUTS, np.ma.array(values, mask=np.isnan(with_nan))), r"= \(3, 1, 2\)"),
        ((INPUTS, 100 * values), "from −1 to 1"),
        ((INPUTS, values, -1), "standard errors"),
        ((INPUTS, values, [0.1, 0.1]), "a number or have shape"),
        ((INPUTS * np.nan, values), "NaN or infinite"),
    ]:
        with pytest.raises(ValueError, match=message):
            mitigator.estimate(*arguments)
    for unfitted, message in [
        (ExpvalMitigator(ising), "Nothing shows how strong"),
        (ExpvalMitigator(ising, gains=(3, 1)), "rising order"),
        (ExpvalMitigator(ising, method="readout"), "needs the error rates"),
        (ExpvalMitigator(lambda x: qml.probs(0), NOISE), "single Pauli words"),
        (ExpvalMitigator(lambda x: qml.expval(2 * qml.Z(0)), NOISE), "single Pauli words"),
    ]:
        with pytest.raises(ValueError, match=message):
            unfitted.fit(INPUTS)


def test_it_is_saved_and_plotted(mitigator, values, tmp_path):
    qdiff.save(mitigator, tmp_path / "model.qdiff")
    loaded = qdiff.load(tmp_path / "model.qdiff", ising=ising)
    first, second = (each.estimate(INPUTS, values, 0.005) for each in (mitigator, loaded))
    np.testing.assert_allclose(first.interval(), second.interval())
    axes = first.plot(INPUTS[:, 0], observable=2, ax=Figure().subplots())
    np.testing.assert_array_equal(axes.containers[0][0].get_ydata(), first.values[:, 2])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "power", "target"),
    [("Eagle, each ⟨Z⟩", 1, 0.014), ("Brisbane", 1, 0.044), ("Algiers", 2, 0.066)],
    ids=["eagle", "brisbane", "algiers"],
)
def test_on_real_processors(name, power, target):
    experiment = EXPERIMENTS[name](shared_data("hardware"))
    estimate, truth = experiment.estimate(experiment.fit()), experiment.exact[~experiment.is_known]
    assert np.mean(np.abs(estimate.values - truth) ** power) <= target**power
    assert 0.85 <= covered(estimate, truth) <= 0.96
