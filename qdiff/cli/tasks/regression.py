"""``task=regression``: the variational regressor, on a function of x or on a table."""

import numpy as np
from omegaconf import DictConfig

from qdiff._limits import check_count
from qdiff._plotting import caption
from qdiff.cli._dataset import Dataset, load_dataset, names_a_table
from qdiff.cli._formula import evaluate_formula
from qdiff.cli._output import Metrics, Output
from qdiff.cli._reports import report, scores, write_predictions
from qdiff.cli._variational import train

MAX_POINTS = 1_000_000
_TEST_POINTS = 200

# The example in its original form: the prediction is ⟨Z⟩ of one qubit, with nothing around it.
EXAMPLE = {
    "n_qubits": 1,
    "n_layers": 1,
    "learning_rate": 0.05,
    "betas": (0.85, 0.99),
    "max_iter": 200,
    "batch_size": MAX_POINTS,
    "threshold": 1e-4,
    "alpha": 0.0,
    "weight_scale": 0.1,
    "averaging": 0.0,
    "early_stopping": False,
    "standardize": False,
    "readout": False,
}


def run(config: DictConfig, output: Output) -> Metrics:
    """Train on the table if there is one, and otherwise on the function."""
    dataset = load_dataset(config.data, labels=False) if names_a_table(config.data) else None
    if dataset:
        rows, test = dataset.split(config.data.test_size, config.data.split_seed)
    else:
        rows, test = _sample(config)

    # Only now, so that a fault in the input is reported without the wait for torch.
    from qdiff.variational import QuantumRegressor

    model = QuantumRegressor().set_params(**({} if dataset else EXAMPLE))
    metrics = train(model, rows, config, output)
    if dataset:
        return metrics | report(model, test, output)

    output.model(model, test.schema)
    predicted = write_predictions(model, test.X, test.y, test.schema, output)
    output.table("fit", {"x": test.X["x"], "target": test.y, "model": predicted})
    with output.figure("fit") as axes:
        shown = slice(None, None, -(-len(rows.y) // 100))
        axes.plot(test.X["x"], test.y, color="lightgrey", linewidth=4, label="target")
        axes.plot(test.X["x"], predicted, label="model, ⟨Z⟩")
        axes.plot(rows.X["x"][shown], rows.y[shown], "k.", markersize=3, label="training points")
        axes.set(xlabel="x", ylabel="y", title=f"{caption(config.function, 30)}, scaled to [−1, 1]")
        axes.locator_params(nbins=5)
        axes.legend()
    return metrics | scores(test.y, predicted, test.schema)


def _sample(config: DictConfig) -> tuple[Dataset, Dataset]:
    """Training points on a grid from -1 to 1, and test points between them."""
    points = check_count("points", config.points, low=2, high=MAX_POINTS)
    x = np.append(np.linspace(-1, 1, points), np.linspace(-1, 1, 2 * _TEST_POINTS + 1)[1::2])
    y = evaluate_formula(str(config.function), x)
    low, span = y[:points].min(), np.ptp(y[:points])
    if span < 1e-12:
        raise ValueError(f"function={config.function} is the same at all {points} points.")
    y = 2 * (y - low) / span - 1
    rows, test = (
        Dataset.from_arrays(x[part, None], y[part], labels=False, features=["x"])
        for part in (slice(points), slice(points, None))
    )
    return rows, test
