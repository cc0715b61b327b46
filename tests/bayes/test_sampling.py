import pickle
from pathlib import Path

import numpy as np
import pennylane as qml
import pytest
from matplotlib.figure import Figure

import qdiff
from qdiff.bayes import BayesianNetwork, Node, QuantumInference
from qdiff.bayes._search import Trial, spend_shots

JOHN = {"john_calls": "yes"}
SAVED = Path(__file__).parents[1] / "storage" / "v1"


@pytest.mark.parametrize(
    ("name", "asked", "evidence", "truth"),
    [
        ("burglary", {"burglary": "yes"}, JOHN, 0.0162837299),
        ("asia", {"lung": "yes"}, {"xray": "yes", "dysp": "yes"}, 0.6212527967),
    ],
)
def test_no_bias_and_intervals_that_cover(name, asked, evidence, truth):
    network = BayesianNetwork.example(name)
    runs = [
        QuantumInference(network, 1024, random_state=seed).query(list(asked), evidence)
        for seed in range(200)
    ]
    estimates = np.array([run.probability(asked) for run in runs])
    assert abs(estimates.mean() - truth) < 3 * estimates.std() / np.sqrt(200)
    intervals = [run.interval(asked) for run in runs]
    assert np.mean([low <= truth <= high for low, high in intervals]) >= 0.92


def ideal_device(chance, rng, jobs):
    """Counts of matches as Grover's formula gives them, with no circuit."""

    def run(rounds, shots):
        jobs.append(rounds)
        angle = np.arcsin(np.sqrt(chance))
        return [
            Trial(k, shots, rng.binomial(shots, np.sin((2 * k + 1) * angle) ** 2)) for k in rounds
        ]

    return run


def test_intervals_of_the_evidence_cover():
    rng, covered = np.random.default_rng(0), []
    for chance in np.geomspace(1e-5, 0.9, 1000):
        likelihood = spend_shots(ideal_device(chance, rng, []), 1024, max_rounds=1000)
        low, high = likelihood.probability_interval(0.95)
        covered.append(low <= chance <= high)
    assert 0.93 <= np.mean(covered) <= 0.975


@pytest.mark.parametrize("options", [{"shots": 2000}, {"precision": 0.025}])
@pytest.mark.parametrize("chance", [0.21, 0.29])
def test_the_evidence_is_not_taken_for_its_mirror_image(pair, chance, options):
    """One round takes both of these to 0.98."""
    inference = QuantumInference(
        pair(0.5, chance, chance), random_state=np.random.default_rng(0), **options
    )
    runs = [inference.query("A", {"B": 1}) for _ in range(100)]
    assert [run.evidence_probability for run in runs] == pytest.approx([chance] * 100, rel=0.15)
    assert {run.rounds for run in runs} <= {0, 1}
    assert np.mean([run.preparations / run.accepted for run in runs]) < 3.5  # 3.06 at best


def test_preparations_grow_as_the_inverse_square_root(pair):
    chances, costs = np.logspace(-1, -5, 5), []
    for chance in chances:
        network = pair(0.5, 0.5 * chance, 1.5 * chance)
        runs = [
            QuantumInference(network, 4096, random_state=s).query("A", {"B": 1}) for s in range(5)
        ]
        costs.append(np.mean([run.preparations / run.accepted for run in runs]))
        assert runs[0].evidence_probability == pytest.approx(chance, rel=0.1)
        assert runs[0].probability({"A": 1}) == pytest.approx(0.75, abs=0.03)
    assert np.polyfit(np.log(chances), np.log(costs), 1)[0] == pytest.approx(-0.5, abs=0.05)
    assert 1e4 / costs[3] > 50


@pytest.mark.parametrize("shots", [1, 2, 7, 64, 1000, 10**9])
@pytest.mark.parametrize("chance", [1.0, 0.9, 0.5, 0.2, 1e-3, 1e-6, 0.0])
def test_the_search_keeps_to_its_budgets_in_few_jobs(shots, chance):
    jobs = []
    trials = spend_shots(ideal_device(chance, np.random.default_rng(0), jobs), shots, 700).trials
    assert sum(trial.shots for trial in trials) == shots
    assert max(trial.rounds for trial in trials) <= 700
    assert len(jobs) <= 6
    if shots >= 1000 and chance:
        assert sum(trial.matched for trial in trials) > 0.45 * shots


def test_the_figures_of_a_run_match_what_the_device_ran(burglary):
    device = qml.device("default.qubit", seed=0)
    with qml.Tracker(device) as tracker:
        posterior = QuantumInference(burglary, 1000, backend=device).query("burglary", JOHN)
    assert tracker.history["shots"] == [trial.shots for trial in posterior.trials]
    assert posterior.shots == 1000
    assert posterior.preparations == sum(n * (2 * k + 1) for k, n, _ in posterior.trials)
    assert posterior.accepted == sum(trial.matched for trial in posterior.trials)
    assert posterior.rejection_preparations == pytest.approx(posterior.accepted / 0.0521, rel=0.1)
    assert not posterior.note


def test_one_half_is_a_fixed_point(pair):
    posterior = QuantumInference(pair(0.5, 0.3, 0.7), 4096, random_state=0).query("A", {"B": 1})
    assert (posterior.rounds, posterior.preparations) == (0, 4096)
    assert posterior.probability({"A": 1}) == pytest.approx(0.7, abs=0.03)


@pytest.mark.parametrize("chance", [0.5, 1e-4])
def test_a_precision_is_reached(pair, chance):
    inference = QuantumInference(pair(0.5, chance, chance), precision=0.01, random_state=0)
    posterior = inference.query("A", {"B": 1})
    low, high = posterior.interval({"A": 1})
    assert 0.0185 < high - low <= 0.02


@pytest.mark.parametrize("options", [{"shots": 500}, {"precision": 0.1}])
def test_no_accepted_sample_is_an_error(pair, options):
    inference = QuantumInference(pair(0.5, 1e-9, 1e-9), max_rounds=3, random_state=0, **options)
    with pytest.raises(ValueError, match=r"No sample was accepted.* 3 rounds, matched B=1"):
        inference.query("A", {"B": 1})


def test_frames_samples_and_seed(burglary):
    inference = QuantumInference(burglary, 2000, random_state=0)
    posterior = inference.query(["earthquake", "alarm"], JOHN)
    frame, samples = posterior.to_frame(), posterior.samples
    assert list(frame) == ["earthquake", "alarm", "probability", "low", "high"]
    assert len(samples) == posterior.accepted
    assert (samples.alarm == "yes").mean() == pytest.approx(posterior.probability({"alarm": "yes"}))
    assert not samples.alarm.is_monotonic_increasing
    assert tuple(frame.iloc[1, 3:]) == posterior.interval({"earthquake": "no", "alarm": "yes"})
    assert posterior.marginal("alarm").interval({"alarm": "no"}) == posterior.interval(
        {"alarm": "no"}
    )
    assert samples.equals(inference.query(["earthquake", "alarm"], JOHN).samples)


def test_names_stay_text_in_frames_and_plots():
    network = BayesianNetwork([Node("low", ["$1-$^", "$2$"], [0.5, 0.5])])
    posterior = QuantumInference(network, 10, random_state=0).query()
    assert list(posterior.to_frame()) == ["low", "probability", "(low)", "high"]
    figure = Figure()
    left, right = figure.subplots(1, 2)
    posterior.plot(left)
    network.plot(right, evidence={"low": "$1-$^"})
    figure.draw_without_rendering()
    assert left.get_yticklabels()[1].get_text() == r"\$2\$"


def test_save_load_and_pickle(tmp_path, burglary):
    inference = QuantumInference(burglary, 500, random_state=0)
    posterior = inference.query("burglary", JOHN)
    qdiff.save(inference, tmp_path / "inference.qdiff")
    qdiff.save(posterior, tmp_path / "posterior.qdiff")
    for copy in (qdiff.load(tmp_path / "inference.qdiff"), pickle.loads(pickle.dumps(inference))):
        assert str(copy.query("burglary", JOHN)) == str(posterior)
    assert str(qdiff.load(tmp_path / "posterior.qdiff")) == str(posterior)


def test_version_1_files():
    network = qdiff.load(SAVED / "inference.qdiff").network
    exact = QuantumInference(network).query("burglary", JOHN)
    assert exact.probability({"burglary": "yes"}) == pytest.approx(0.0162837299, abs=1e-10)
    posterior = qdiff.load(SAVED / "posterior.qdiff")
    assert (posterior.counts.tolist(), posterior.preparations) == ([731, 14], 4530)


@pytest.mark.parametrize("evidence", [{"asia": "yes", "xray": "yes"}, {"dysp": "yes"}])
def test_plain_rejection_estimates_the_evidence_by_its_share_of_the_shots(evidence):
    network = BayesianNetwork.example("asia")
    inference = QuantumInference(network, shots=4096, max_rounds=0, random_state=0)
    posterior = inference.query("tub", evidence)
    assert posterior.evidence_probability == pytest.approx(posterior.accepted / 4096, rel=2e-5)
    assert round(posterior.rejection_preparations) == 4096
