import numpy as np
import pandas as pd
import pennylane as qml
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

import qdiff
from qdiff.cli.tasks.regression import EXAMPLE

pytestmark = pytest.mark.usefixtures("unrendered")
# One design, trained once, where the defaults would compare several.
QUICK = ("epochs=2", "qubits=2", "layers=2", "early_stopping=false")


@pytest.fixture
def frame(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "floor area": rng.uniform(40, 200, 24).round(2),
            "city": ["Bern", "Oslo", "New York"] * 8,
            "rooms": rng.integers(1, 7, 24),
            "outcome": [3, 5] * 12,
        }
    )
    frame.to_csv(tmp_path / "train.csv", index=False)
    return frame


def predictions(result):
    return pd.read_csv(result.folder / "predictions.csv", index_col="row")["predicted"]


@pytest.mark.parametrize(
    "training",
    [["task=regression", *QUICK], ["task=classification", *QUICK], ["task=kernel"]],
    ids=lambda training: training[0],
)
def test_columns_are_matched_by_name(run_task, frame, training):
    trained = run_task(*training, "data.path=train.csv")
    expected = predictions(trained)
    new = frame.iloc[:, 2::-1].rename(columns={"floor area": "Floor_Area"}).assign(remark="?")
    new.assign(city=new["city"].str.upper()).to_excel("new.xlsx", index=False)
    result = run_task("task=predict", f"model={trained.folder}", "data.path=new.xlsx")
    assert result.metrics == {"rows": 24}
    np.testing.assert_allclose(predictions(result)[expected.index], expected)

    frame.iloc[expected.index - 2].to_parquet("test.parquet")
    scored = run_task("task=predict", f"model={trained.folder}", "data.path=test.parquet")
    (key, *_) = (key for key in scored.metrics if key.startswith("test_"))
    assert scored.metrics[key] == pytest.approx(trained.metrics[key])


@pytest.fixture
def model(run_task, frame):
    return f"model={run_task('data.path=train.csv', *QUICK).folder / 'model.qdiff'}"


def test_one_row_with_one_of_the_categories_is_enough(run_task, frame, model):
    frame.assign(outcome="").iloc[[4]].to_csv("one.csv", index=False)
    one, every = (run_task("task=predict", model, f"data.path={p}.csv") for p in ("one", "train"))
    assert predictions(one)[2] == pytest.approx(predictions(every)[6])


def test_a_table_that_does_not_fit_the_model_is_refused(refused, run_task, frame, model):
    frame.drop(columns="rooms").to_csv("new.csv", index=False)
    assert "no column 'rooms'" in refused("task=predict", model, "data.path=new.csv")
    frame.replace("Oslo", "Rome").to_csv("new.csv", index=False)
    line = refused("task=predict", model, "data.path=new.csv")
    assert "row 3, column 'city': 'Rome' is a new category" in line
    frame.to_csv("new.csv", index=False, header=False)
    assert "data.header=false" in refused("task=predict", model, "data.path=new.csv")
    assert (
        "test_r2"
        in run_task("task=predict", model, "data.path=new.csv", "data.header=false").metrics
    )
    assert "damaged" in refused("task=predict", "model=new.csv", "data.path=new.csv")


def test_missing_values_take_the_training_rows_medians(run_task, refused, frame):
    trained = run_task("data.path=train.csv", *QUICK)
    median = frame.drop(predictions(trained).index - 2)["floor area"].median()
    task = ["task=predict", f"model={trained.folder}", "data.path=new.csv"]
    new = frame.head(3).astype(object)
    new.loc[0, "floor area"] = median
    new.to_csv("new.csv", index=False)
    expected = predictions(run_task(*task))

    new.loc[0, "floor area"], new.loc[1, "outcome"] = "?", None
    new.to_csv("new.csv", index=False)
    assert "data.missing=median" in refused(*task)
    filled = run_task(*task, "data.missing=median")
    np.testing.assert_allclose(predictions(filled), expected)
    assert filled.metrics["test_mse"] == pytest.approx(np.mean((expected[[2, 4]] - 3) ** 2))
    np.testing.assert_allclose(predictions(run_task(*task, "data.missing=drop")), expected[[3, 4]])
    new.head(1).assign(outcome="?").to_csv("new.csv", index=False)
    assert predictions(run_task(*task, "data.missing=median"))[2] == pytest.approx(expected[2])


def test_notes_without_medians_still_predict(run_task, refused, frame, model):
    path, task = model.removeprefix("model="), ["task=predict", model, "data.path=train.csv"]
    expected, notes = predictions(run_task(*task)), qdiff.storage.read_notes(path)["table"]
    notes = {key: notes[key] for key in ("features", "targets", "labels", "categories")}
    qdiff.save(qdiff.load(path), path, notes={"table": notes})
    assert predictions(run_task(*task)).equals(expected)
    frame.assign(rooms=None).to_csv("train.csv", index=False)
    assert "no median of training rows" in refused(*task, "data.missing=median")


def test_a_row_counter_is_left_out_at_prediction_too(run_task, refused, frame):
    numbers = frame.drop(columns="city")
    numbers.to_csv("counted.csv", header=False)
    numbers.to_csv("bare.csv", header=False, index=False)
    trained = run_task("data.path=counted.csv", *QUICK)
    task, expected = ["task=predict", f"model={trained.folder}"], predictions(trained)
    assert "not a row number" in refused(*task, "data.path=bare.csv")
    for keys in ("counted.csv", "counted.csv data.target=4", "bare.csv data.target=3"):
        found = predictions(run_task(*task, *f"data.path={keys}".split()))
        np.testing.assert_allclose(found[expected.index], expected)


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    "make",
    [
        lambda: qdiff.QuantumRegressor(
            max_iter=2, backend=qml.device("default.mixed"), n_qubits=1, n_layers=1
        ),
        lambda: make_pipeline(MinMaxScaler(), qdiff.QuantumClassifier(max_iter=2)),
        lambda: qdiff.QuantumSVR(align=None),
    ],
    ids=["own device", "pipeline", "SVR"],
)
def test_a_model_saved_from_python(run_task, frame, make, named):
    X = frame[["floor area", "rooms"]].head(6)
    X.to_csv("new.csv", index=False)
    X = X if named else X.to_numpy()
    model = make().fit(X, frame["outcome"].head(6))
    qdiff.save(model, "mine.qdiff")
    result = run_task("task=predict", "model=mine.qdiff", "data.path=new.csv")
    np.testing.assert_allclose(predictions(result), model.predict(X), atol=1e-6)


def test_by_position_no_other_column_is_taken_for_a_feature(run_task, refused, frame):
    X, y = frame[["floor area", "rooms"]].to_numpy(), frame["outcome"]
    model = qdiff.QuantumRegressor(max_iter=2).fit(X, y)
    qdiff.save(model, "mine.qdiff")
    np.savetxt("new.csv", np.column_stack([y, X, y]), delimiter=",")
    task = ["task=predict", "model=mine.qdiff", "data.path=new.csv"]
    assert "takes 2 features by position" in refused(*task)
    result = run_task(*task, "data.target=1", "data.drop=[4]")
    np.testing.assert_allclose(predictions(result), model.predict(X))
    assert result.metrics["test_r2"] == pytest.approx(model.score(X, y))


def test_several_targets_can_be_named_again(run_task, refused, frame):
    both = ["data.path=train.csv", "data.target=[rooms,outcome]"]
    model = f"model={run_task(*both, *QUICK).folder}"
    assert "test_r2" in run_task("task=predict", model, *both).metrics
    assert "has 2 targets" in refused("task=predict", model, both[0], "data.target=rooms")


def test_the_command_and_not_the_file_chooses_the_backend(run_task, frame, model):
    path = model.removeprefix("model=")
    exact = predictions(run_task("task=predict", model, "data.path=train.csv"))
    saved = qdiff.load(path).set_params(backend="gone.qubit", shots=5)
    qdiff.save(saved, path, notes=qdiff.storage.read_notes(path))
    assert predictions(run_task("task=predict", model, "data.path=train.csv")).equals(exact)
    sampled = predictions(run_task("task=predict", model, "data.path=train.csv", "shots=10000"))
    assert 0 < (sampled - exact).abs().max() < 0.1
    other = run_task("task=predict", model, "data.path=train.csv", "shots=10000", "seed=1")
    assert not predictions(other).equals(sampled)


@pytest.mark.parametrize("method", ["readout", pytest.param("counts", marks=pytest.mark.slow)])
def test_mitigation_applies_on_the_backend_that_it_was_learnt_for(run_task, method):
    X = np.linspace(-1, 1, 8)[:, None]
    np.savetxt("new.csv", X, header="x", comments="")
    # The prediction is ⟨Z⟩ itself, which readout errors shift by about 0.01.
    model = qdiff.QuantumRegressor(random_state=0).set_params(**EXAMPLE | {"max_iter": 1})
    exact = model.fit(X, X[:, 0]).predict(X)
    model.set_params(backend="fake_manila", shots=10**5)
    qdiff.save(model, "raw.qdiff")
    quick = {"iterations": 200, "simulations": 2048}
    qdiff.save(qdiff.mitigate(model, X, method=method, **quick), "mitigated.qdiff")

    def predict(name, *keys):
        return run_task("task=predict", f"model={name}.qdiff", "data.path=new.csv", *keys)

    noisy = ("backend=fake_manila", "shots=100000")
    raw, kept = predict("raw", *noisy), predict("mitigated", *noisy)
    assert ("mitigated" not in raw.metrics, kept.metrics["mitigated"]) == (True, True)
    assert abs((predictions(kept) - exact).mean()) < abs((predictions(raw) - exact).mean()) / 3
    assert not predictions(predict("mitigated", *noisy, "seed=1")).equals(predictions(kept))
    elsewhere = predict("mitigated")
    assert not elsewhere.metrics["mitigated"]
    assert "is for backend=fake_manila" in elsewhere.out
    np.testing.assert_allclose(predictions(elsewhere), exact, atol=1e-9)


def test_mitigation_for_a_device_object_is_said_not_to_apply(run_task):
    X = np.linspace(-1, 1, 8)[:, None]
    np.savetxt("new.csv", X, header="x", comments="")
    model = qdiff.QuantumRegressor(n_qubits=1, n_layers=1, max_iter=2).fit(X, X[:, 0])
    model.set_params(backend=qml.device("qdiff.trajectory", noise=qdiff.Noise(readout=0.1)))
    qdiff.save(qdiff.mitigate(model, X, method="readout"), "mine.qdiff")
    result = run_task("task=predict", "model=mine.qdiff", "data.path=new.csv")
    assert not result.metrics["mitigated"]
    assert "does not apply" in result.out
