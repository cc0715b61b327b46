import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

from qdiff.datasets import make_cosets


def test_the_default_is_the_coset_task(run_task):
    result = run_task("task=kernel")
    assert result.metrics["test_accuracy"] == 1
    assert result.metrics["theta"] == pytest.approx(np.pi / 2, abs=0.1)
    curve = pd.read_csv(result.folder / "alignment.csv")["loss"]
    assert curve.tolist() == pytest.approx(result.metrics["loss_curve"])
    for name in ("gram.png", "alignment.png", "outcomes.png", "model.qdiff"):
        assert (result.folder / name).stat().st_size > 1000


@pytest.mark.parametrize("header", ["", "a,b,c,d,e,f,label"])
def test_cosets_from_a_file_with_or_without_a_header(run_task, tmp_path, header, unrendered):
    X, y = make_cosets([(0, 1), (1, 2)], 40, random_state=0)
    np.savetxt(
        tmp_path / "d.csv", np.column_stack([X, y]), delimiter=",", header=header, comments=""
    )
    result = run_task("task=kernel", "data.path=d.csv", "edges=[[0,1],[1,2]]", "shots=500")
    assert (result.metrics["test_accuracy"], result.metrics["n_qubits"]) == (1, 3)
    assert len(pd.read_csv(result.folder / "predictions.csv")) == 10


def test_an_ordinary_table_and_predicting_from_it(run_task, tmp_path):
    iris = load_iris(as_frame=True).frame
    iris.assign(target=np.array(["$a", "$b$", "=c"])[iris.target]).to_csv(
        tmp_path / "d.csv", index=False
    )
    result = run_task("task=kernel", "data.path=d.csv")
    assert result.metrics["test_accuracy"] > 0.9
    assert len(result.metrics["theta"]) == 4
    again = run_task("task=predict", f"model={result.folder}/model.qdiff", "data.path=d.csv")
    assert again.metrics["test_accuracy"] > 0.9


def test_mistakes(refused):
    assert "'covariant', 'table', 'zz'" in refused("task=kernel", "feature_map=rbf")
    assert "off the graph" in refused("task=kernel", "edges=[[0,9]]", "n_qubits=3")


def test_the_coset_task_on_another_number_of_qubits(run_task, unrendered):
    metrics = run_task("task=kernel", "n_qubits=4").metrics
    assert (metrics["test_accuracy"], metrics["n_qubits"]) == (1, 4)


def test_a_projected_kernel_and_predicting_from_it(run_task, tmp_path):
    load_iris(as_frame=True).frame.to_csv(tmp_path / "d.csv", index=False)
    result = run_task("task=kernel", "data.path=d.csv", "kernel=projected", "gamma=2", "C=3")
    assert result.metrics["test_accuracy"] > 0.9
    assert [result.metrics[name] for name in ("n_qubits", "gamma", "C")] == [4, 2, 3]
    assert (result.folder / "features.png").stat().st_size > 1000
    again = run_task("task=predict", f"model={result.folder}/model.qdiff", "data.path=d.csv")
    assert again.metrics["test_accuracy"] > 0.9
