"""On a noisy device an interval holds the truth, or there is none."""

import numpy as np
import pennylane as qml
import pytest
from scipy.stats import norm

import qdiff
from qdiff import Noise
from qdiff.bayes import BayesianNetwork, Node, QuantumInference
from qdiff.bayes._extrapolation import _radius
from qdiff.circuits.circuit import Circuit, Instruction
from qdiff.circuits.fold_mark import fold_mark
from qdiff.circuits.quantities import Basis

JOHN, BURGLARY = {"john_calls": "yes"}, {"burglary": "yes"}


def noisy(seed=0, **noise):
    return qml.device("qdiff.trajectory", noise=Noise(**noise), seed=seed)


@pytest.mark.parametrize(("shots", "widest"), [(4096, 1), (96_000, 0.15)])
def test_the_interval_on_manila_holds_the_truth(burglary, shots, widest):
    device = qml.device("qdiff.ibm", wires=4, backend="fake_manila", seed=0)
    posterior = QuantumInference(burglary, shots, backend=device).query("burglary", JOHN)
    low, high = posterior.interval(BURGLARY)
    assert low <= 0.0162837 <= high <= widest
    low, high = posterior.evidence_interval()
    assert low <= 0.0521390 <= high
    assert posterior.counts[1] / posterior.accepted > 0.04  # as measured
    assert (device.spent.jobs, device.spent.shots, posterior.shots) == (2, shots, shots)


@pytest.mark.parametrize("level", [0.2, 0.5, 0.95, 0.999])
def test_an_interval_is_just_wide_enough_for_its_bias(level):
    bias = np.linspace(0, 5, 51)
    radius = _radius(level, np.ones(51), bias)
    covered = norm.cdf(radius, loc=bias) - norm.cdf(-radius, loc=bias)
    assert (covered >= level - 1e-12).all()
    assert covered[[0, -1]] == pytest.approx(level)


@pytest.mark.parametrize("seed", [1, 7, 19])
def test_the_bias_of_a_routed_circuit_is_mostly_removed(seed):
    rng = np.random.default_rng(seed)
    nodes = [Node(n, [0, 1], rng.dirichlet([2, 2], [2] * n), range(n)) for n in (1, 2)]
    network = BayesianNetwork([Node(0, [0, 1], [0.97, 0.03]), *nodes])  # a triangle needs swaps
    truth = QuantumInference(network).query(0, {2: 1}).table[1]
    inference = QuantumInference(network, 300_000, backend="fake_lima", random_state=0)
    posterior = inference.query(0, {2: 1})
    low, high = posterior.interval({0: 1})
    raw_error = abs(posterior.counts[1] / posterior.accepted - truth)
    assert low <= truth <= high and abs(posterior.table[1] - truth) < raw_error / 3


def test_a_marked_circuit_is_folded_with_its_swaps():
    device = qml.device("qdiff.ibm", backend="fake_manila")
    gates = [Instruction(qml.RY(0.0, 0), 0)]
    gates += [Instruction(qml.CNOT(pair), None) for pair in ([0, 1], [1, 2], [2, 0])]
    plain, folded = (
        device.noisy_circuit(Circuit((0, 1, 2), (*gates, *end)), Basis((0, 1, 2), "ZZZ"))
        for end in ([], [Instruction(fold_mark(range(3)), None)])
    )
    assert folded.qubits == plain.qubits
    np.testing.assert_allclose(folded.ideal([[0.7]]), plain.ideal([[0.7]]), atol=1e-12)
    no_readout = qdiff.Drift(readout=0.0, gates=0.01, relaxation=0.0)
    errors = [
        each.probabilities([[0.7]], no_readout) - plain.ideal([[0.7]]) for each in (plain, folded)
    ]
    np.testing.assert_allclose(errors[1], 3 * errors[0], atol=0.1 * np.abs(errors[0]).max())


@pytest.mark.slow
def test_intervals_cover_for_joint_states_marginals_and_the_evidence():
    rows = [[0.99, 0.01], [0.95, 0.05], [0.8, 0.2]]
    nodes = [Node("A", range(3), [0.5, 0.3, 0.2]), Node("B", [0, 1], rows, ["A"])]
    network = BayesianNetwork([*nodes, Node("C", [0, 1], [0.9, 0.1])])
    exact, covered = QuantumInference(network).query(["C", "A"], {"B": 1}), []
    for seed in range(10):
        device = noisy(seed, depolarizing=1e-4, damping=5e-4, readout={"0->1": 0.02, "1->0": 0.06})
        posterior = QuantumInference(network, 20_000, backend=device).query(["C", "A"], {"B": 1})
        frame = posterior.marginal(["A", "C"]).to_frame()
        covered += [*((frame.low <= exact.table.T.ravel()) & (exact.table.T.ravel() <= frame.high))]
        low, high = posterior.interval({"C": 1})
        covered.append(low <= 0.1 <= high < low + 0.25)
        low, high = posterior.evidence_interval()
        covered.append(low <= 0.06 <= high)
        assert posterior.table.sum() == pytest.approx(1)
    assert np.mean(covered) >= 0.95


def test_a_good_device_amplifies_as_the_template_does(pair):
    device = noisy(depolarizing=1e-6)
    inference = QuantumInference(pair(0.5, 1e-3, 3e-3), 10**5, max_rounds=50, backend=device)
    posterior = inference.query("A", {"B": 1})
    rounds, shots, matched = posterior.trials[-1]
    assert rounds > 5
    assert matched / shots == pytest.approx(np.sin((2 * rounds + 1) * 0.002**0.5) ** 2, abs=0.01)
    low, high = posterior.interval({"A": 1})
    assert low <= 0.75 <= high < low + 0.03
    assert posterior.most_probable()[::2] == ({"A": 1}, 0.999)


def test_a_precision_is_reached_under_mild_noise(pair):
    inference = QuantumInference(pair(0.5, 0.3, 0.3), precision=0.02, backend=noisy(readout=0.01))
    low, high = inference.query("A", {"B": 1}).interval({"A": 1})
    assert low <= 0.5 <= high <= low + 0.04


@pytest.mark.parametrize(
    ("device", "shots", "cause"),
    [
        (noisy(depolarizing=0.03), 4096, "too deep for this device"),
        (noisy(damping=0.2), 4096, "too deep|coherent"),
        (noisy(over_rotation=0.05), 4096, "coherent error of about 0.0[456]"),
        (noisy(zz=0.08), 4096, "coherent error of about 0.0[6-9]"),
        (noisy(readout=0.1), 20, "takes 64 shots"),
        (noisy(readout=0.1), None, "mitigation needs shots"),
        (
            qml.noise.insert(qml.device("default.mixed", seed=0), qml.BitFlip, 0.02),
            4096,
            "reports its readout",
        ),
    ],
    ids=["deep", "damped", "over-rotated", "zz", "few shots", "no shots", "unreported"],
)
def test_no_interval_where_the_bias_has_no_bound(tmp_path, pair, device, shots, cause):
    network = BayesianNetwork(
        [*pair(0.3, 0.2, 0.7).nodes.values(), Node("C", [0, 1], np.eye(2), ["B"])]
    )
    qdiff.save(
        QuantumInference(network, shots, backend=device).query("A", {"C": 1}), tmp_path / "p"
    )
    posterior = qdiff.load(tmp_path / "p")
    for ask in (lambda: posterior.interval({"A": 1}), posterior.evidence_interval):
        with pytest.raises(ValueError, match=cause):
            ask()
    assert "biased by noise" in str(posterior)
    assert posterior.most_probable().confidence is None
    assert shots is None or posterior.to_frame().low.isna().all()


def test_a_device_that_passes_its_checks_has_plain_intervals(pair):
    inference = QuantumInference(pair(0.3, 0.2, 0.7), 2000, backend="default.mixed", random_state=0)
    posterior = inference.query("A", {"B": 1})
    low, high = posterior.interval({"A": 1})
    assert low < 0.6 < high < low + 0.1
    assert (posterior.noisy, posterior.note, posterior.shots) == (False, "", 2000)


def test_a_mitigated_posterior_is_saved_whole(tmp_path, pair):
    inference = QuantumInference(pair(0.3, 0.2, 0.7), 2000, backend=noisy(readout=0.05))
    posterior = inference.query("A", {"B": 1})
    qdiff.save(posterior, tmp_path / "posterior.qdiff")
    assert str(qdiff.load(tmp_path / "posterior.qdiff")) == str(posterior)


@pytest.mark.parametrize("shots", [None, 8000])
def test_noise_gives_no_posterior_to_impossible_evidence_in_ones_own_circuit(shots):
    def bell():
        qml.Hadamard("a")
        qml.CNOT(["a", "b"])
        qml.Hadamard("c")

    device = noisy(readout=0.1)
    with qml.Tracker(device) as tracker, pytest.raises(ValueError, match="probability 0"):
        QuantumInference(bell, shots, backend=device).query("c", {"a": 0, "b": 1})
    assert not tracker.totals
    possible = QuantumInference(bell, shots, backend=device).query("c", {"a": 1, "b": 1})
    assert possible.table == pytest.approx([0.5, 0.5], abs=0.1)
