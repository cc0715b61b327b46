import pytest

import qdiff

NETWORK = """variable A {{ type discrete [ 2 ] {{ a, b }}; }}
variable {node} {{ type discrete [ 2 ] {{ {state}, {other} }}; }}
probability ( A ) {{ table 0.1, 0.9; }}
probability ( {node} | A ) {{ (a) 0.2, 0.8; (b) 0.7, 0.3; }}
"""


def test_the_default_is_burglary_given_a_call(run_task):
    result = run_task("task=bayes")
    assert result.metrics["posterior"][1] == {
        "burglary": "yes",
        "probability": pytest.approx(0.0162837299),
    }
    assert "0.016284" in result.out
    for name in ("posterior.png", "network.png", "posterior.csv"):
        assert (result.folder / name).exists()
    assert "alarm" in qdiff.load(result.folder / "model.qdiff").network.nodes


def test_shots_on_an_example(run_task):
    arguments = ("network=asia", "query=[lung,tub]", "evidence={xray:yes,dysp:yes}", "shots=4096")
    metrics = run_task("task=bayes", *arguments).metrics
    assert metrics["marginals"]["lung"]["yes"] == pytest.approx(0.621, abs=0.03)
    assert metrics["preparations"] < metrics["rejection_preparations"]


@pytest.mark.parametrize(
    ("node", "state", "override"),
    [
        ("B", "True", "evidence={B:True}"),
        ("B", "FALSE", "+evidence.B=FALSE"),
        ("B", "yes", "evidence={B:true}"),  # what YAML makes of yes
        ("7", "0", "evidence={7:0}"),
        ("B", "1.50", "evidence={B:1.50}"),
        ("B", "null", "evidence={B:null}"),
    ],
)
def test_states_are_names(run_task, tmp_path, node, state, override, unrendered):
    (tmp_path / "n.bif").write_text(NETWORK.format(node=node, state=state, other="other"))
    metrics = run_task("task=bayes", "network=n.bif", "query=A", override).metrics
    assert metrics["marginals"]["A"]["a"] == pytest.approx(0.02 / 0.65)


def test_a_file_needs_no_extension(run_task, tmp_path, unrendered):
    (tmp_path / "asia").write_text(NETWORK.format(node="B", state="y", other="n"))
    assert set(run_task("task=bayes", "network=asia").metrics["marginals"]) == {"A", "B"}


def test_mistakes(refused, tmp_path):
    (tmp_path / "n.bif").write_text(NETWORK.format(node="B", state="1", other="1.0"))
    assert "could be '1' or '1.0'" in refused("task=bayes", "network=n.bif", "evidence={B:1}")
    assert "'no', 'yes'" in refused("task=bayes", "evidence={alarm:maybe}")
    assert "absent.bif" in refused("task=bayes", "network=absent.bif")
    assert "evidence={node:state" in refused("task=bayes", "evidence=alarm")


def test_observing_the_default_query_asks_about_the_rest(run_task, unrendered):
    marginals = run_task("task=bayes", "evidence={burglary:yes}").metrics["marginals"]
    assert marginals["alarm"]["yes"] == pytest.approx(0.94002)


def test_sets_soft_evidence_and_interventions_on_alarm(run_task):
    conditions = (
        "evidence={BP:[LOW,NORMAL]}",
        "do={LVFAILURE:TRUE}",
        "likelihood={CVP:[0.9,0.2,0.1],HISTORY:{TRUE:1,FALSE:3}}",
    )
    metrics = run_task("task=bayes", "network=alarm", "query=HYPOVOLEMIA", *conditions).metrics
    expected = qdiff.QuantumInference(qdiff.BayesianNetwork.example("alarm")).query(
        "HYPOVOLEMIA",
        {"BP": ["LOW", "NORMAL"]},
        do={"LVFAILURE": "TRUE"},
        likelihood={"CVP": [0.9, 0.2, 0.1], "HISTORY": [1, 3]},
    )
    assert metrics["marginals"]["HYPOVOLEMIA"]["TRUE"] == pytest.approx(expected.table[0])
    assert metrics["evidence_probability"] == pytest.approx(expected.evidence_probability)
    assert metrics["most_probable"]["state"] == {"HYPOVOLEMIA": "FALSE"}


def test_the_other_answers(run_task, refused, unrendered):
    best = run_task("task=bayes", "answer=most_probable", "network=alarm", "evidence={BP:LOW}")
    assert (len(best.metrics["state"]), best.metrics["confidence"]) == (36, 1)
    assert "TPR,LOW" in (best.folder / "most_probable.csv").read_text()
    cost = run_task("task=bayes", "answer=resources", "precision=0.05").metrics
    assert (cost["two_qubit_gates"], cost["rejection"]["two_qubit_gates"]) == (58, 6)
    assert "'most_probable'" in refused("task=bayes", "answer=mode")
    assert "do={node:state}" in refused("task=bayes", "do=alarm")
