import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1

import qdiff
from qdiff.cli._formula import evaluate_formula
from qdiff.cli.tasks.regression import EXAMPLE


def test_the_example_fits_sin_2x_with_one_bare_qubit(run_task):
    result = run_task()
    assert result.metrics["test_mse"] < 2e-4
    assert result.metrics["epochs"] <= 200
    assert "test_mse" in result.out
    assert {"fit.png", "loss.png", "predictions.csv"} < {p.name for p in result.folder.iterdir()}
    model = qdiff.load(result.folder / "model.qdiff")
    w, b = model.layer_.weight.item(), model.layer_.bias.item()
    curve = pd.read_csv(result.folder / "fit.csv")
    np.testing.assert_allclose(curve["model"], np.cos(w * curve["x"] + b))
    x = np.linspace(-1, 1, 7)
    np.testing.assert_allclose(model.predict(pd.DataFrame({"x": x})), np.cos(w * x + b))


@pytest.mark.slow
def test_the_example_converges_from_any_seed():
    x = np.linspace(-1, 1, 30)
    for seed in range(40):
        model = qdiff.QuantumRegressor(**EXAMPLE, random_state=seed).fit(x[:, None], np.sin(2 * x))
        assert model.loss_curve_[-1] < 1e-4


def test_the_example_takes_its_overrides(run_task):
    result = run_task(
        "layers=3", "learning_rate=0.1", "epochs=60", "batches=2", "points=40", "threshold=0",
        "shots=2000", "function=x^2 - cos(2*x)",
    )  # fmt: skip
    model = qdiff.load(result.folder / "model.qdiff")
    assert (model.n_layers, model.learning_rate, model.shots, model.n_steps_) == (3, 0.1, 2000, 120)
    assert result.metrics["train_rows"] == 40
    assert result.metrics["test_r2"] > 0.95


def test_formulas_follow_arithmetic():
    x = np.linspace(-1, 1, 5)
    found = evaluate_formula("-x^2 + 2*exp(x)/pi - abs(x)**3", x)
    np.testing.assert_allclose(found, -(x**2) + 2 * np.exp(x) / np.pi - abs(x) ** 3)


def test_a_table_is_learnt_and_scored_on_rows_it_did_not_see(run_task, tmp_path):
    X, y = make_friedman1(500, 5, random_state=1)
    frame = pd.DataFrame(X, columns=list("abcde"))
    frame.insert(2, "Price (€) $_{x$", y)
    frame.to_csv(tmp_path / "my données.csv", index=False)
    result = run_task("data.path=my données.csv", "data.target=price (€) $_{x$", "epochs=60")
    assert result.metrics["test_r2"] > 0.9
    written = pd.read_csv(result.folder / "predictions.csv")
    assert len(written) + result.metrics["train_rows"] == 500
    np.testing.assert_allclose(written["actual"], y[written["row"] - 2])
    errors = written["actual"] - written["predicted"]
    assert result.metrics["test_mse"] == pytest.approx(np.mean(errors**2))


def test_several_targets(run_task, tmp_path):
    X = np.random.default_rng(0).normal(size=(20, 3))
    pd.DataFrame(X, columns=list("abc")).to_csv(tmp_path / "table.csv", index=False)
    result = run_task("data.path=table.csv", "data.target=[a,c]", "epochs=2")
    columns = pd.read_csv(result.folder / "predictions.csv").columns
    assert list(columns) == ["row", "actual a", "actual c", "predicted a", "predicted c"]
