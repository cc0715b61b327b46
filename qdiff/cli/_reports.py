"""Scores, predictions and plots of any model that predicts from a table."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from qdiff._plotting import caption, draw_matrix, name_ticks
from qdiff.cli._dataset import Dataset, Schema
from qdiff.cli._output import Output

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from sklearn.base import BaseEstimator

_MOST_POINTS = 5000
_MOST_PANELS = 4
_MOST_MARKED_EPOCHS = 30
_MOST_ANNOTATED_CLASSES = 15


def report(model: "BaseEstimator", test: Dataset, output: Output) -> dict[str, object]:
    """Save a fitted model, write and plot its predictions of the test rows, and score them."""
    output.model(model, test.schema)
    predicted = write_predictions(model, test.X, test.y, test.schema, output)
    return evaluate(test.y, predicted, test.schema, output)


def write_predictions(
    model: "BaseEstimator",
    X: pd.DataFrame,
    y: np.ndarray | None,
    schema: Schema,
    output: Output,
    has_y: np.ndarray | slice = slice(None),
) -> np.ndarray:
    """Write ``predictions.csv``, with ``y`` in the rows that have one; return the predictions."""
    rows = X if hasattr(model, "feature_names_in_") else X.to_numpy()
    probabilities = {}
    if hasattr(model, "predict_proba"):
        # One run of the circuits gives both, so that they agree also with shots.
        matrix = model.predict_proba(rows)
        predicted = model.classes_[matrix.argmax(axis=1)]
        probabilities = {f"probability {c}": matrix[:, k] for k, c in enumerate(model.classes_)}
    else:
        predicted = model.predict(rows)
    columns = {"row": X.index}
    for kind, values, known in (("actual", y, has_y), ("predicted", predicted, slice(None))):
        if values is not None:
            cells = np.full((len(X), len(schema.targets)), "", dtype=object)
            cells[known] = values.reshape(len(values), -1)
            for target, column in zip(schema.targets, cells.T, strict=True):
                columns[kind if len(schema.targets) == 1 else f"{kind} {target}"] = column
    output.table("predictions", columns | probabilities)
    return predicted


def evaluate(
    y: np.ndarray, predicted: np.ndarray, schema: Schema, output: Output
) -> dict[str, object]:
    """Plot predictions against the truth in ``fit``, and return the scores."""
    with output.panels("fit", min(len(schema.targets), _MOST_PANELS)) as panels:
        columns = (values.reshape(len(y), -1).T for values in (y, predicted))
        for panel in zip(panels, *columns, schema.targets, strict=False):
            (_draw_confusion if schema.labels else _draw_agreement)(*panel)
    return scores(y, predicted, schema)


def scores(y: np.ndarray, predicted: np.ndarray, schema: Schema) -> dict[str, object]:
    """``test_accuracy`` for labels, and ``test_mse`` and ``test_r2`` for numbers."""
    from sklearn.metrics import mean_squared_error, r2_score

    if schema.labels:
        return {"test_accuracy": np.mean(y.astype(str) == predicted.astype(str))}
    return {
        "test_mse": mean_squared_error(y, predicted),
        "test_r2": r2_score(y, predicted) if len(y) > 1 else None,
    }


def report_loss(model: "BaseEstimator", output: Output) -> None:
    """Write and plot a variational model's loss by epoch."""
    curves = {"training": model.loss_curve_, "validation": model.validation_curve_}
    curves = {name: curve for name, curve in curves.items() if len(curve)}
    # The validation curve is that of a trial on fewer rows, which may have stopped sooner.
    table = pd.DataFrame({name: pd.Series(curve) for name, curve in curves.items()})
    epochs = table.index + 1
    output.table("loss", {"epoch": epochs, **table})
    with output.figure("loss") as axes:
        marker = "." if len(epochs) <= _MOST_MARKED_EPOCHS else ""
        for (name, curve), line in zip(table.items(), ("-", "--"), strict=False):
            axes.plot(epochs, curve, linestyle=line, marker=marker, label=name)
        if table.max().max() > 20 * table.min().min() > 0:
            axes.set_yscale("log")
        loss = "cross-entropy" if hasattr(model, "classes_") else "mean squared error (scaled)"
        axes.set(xlabel="epoch", ylabel=loss if model.loss == "auto" else model.loss)
        axes.locator_params("x", integer=True)
        axes.legend()


def _draw_agreement(axes: "Axes", y: np.ndarray, predicted: np.ndarray, target: str) -> None:
    shown = slice(None, None, -(-len(y) // _MOST_POINTS))
    axes.scatter(y[shown], predicted[shown], s=8, alpha=0.7, linewidths=0, label="test rows")
    axes.axline((y[0], y[0]), slope=1, color="grey", linewidth=1, label="exact")
    axes.set(xlabel="actual", ylabel="predicted", title=caption(target))
    axes.legend()


def _draw_confusion(axes: "Axes", y: np.ndarray, predicted: np.ndarray, target: str) -> None:
    classes, codes = np.unique(np.concatenate([y, predicted]), return_inverse=True)
    counts = np.zeros((len(classes), len(classes)), dtype=int)
    np.add.at(counts, tuple(codes.reshape(2, -1)), 1)
    draw_matrix(axes, counts, "test rows", cmap="Blues", vmin=0)
    axes.set(xlabel="predicted", ylabel="actual", title=caption(target))
    if len(classes) <= _MOST_ANNOTATED_CLASSES:
        names = [caption(name, 14) for name in classes]
        name_ticks(axes, range(len(names)), names, room=32)
        axes.set_yticks(range(len(names)), names)
        size = min(8, 60 / len(classes))
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if count > counts.max() / 2 else "black"
            axes.text(column, row, count, ha="center", va="center", color=colour, size=size)
