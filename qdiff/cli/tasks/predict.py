"""``task=predict``: a saved model's predictions for the rows of a table."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from omegaconf import DictConfig
from sklearn.base import BaseEstimator

from qdiff._arrays import is_instance
from qdiff.cli._ansatz import load_function
from qdiff.cli._dataset import Schema, drop_incomplete
from qdiff.cli._output import Metrics, Output
from qdiff.cli._reports import evaluate, write_predictions
from qdiff.cli._tables import Table, closest, listed, read_table
from qdiff.storage import load, read_needs, read_notes

logger = logging.getLogger(__name__)


def run(config: DictConfig, output: Output) -> Metrics:
    """Predict every row, and score the predictions if the table has the target too."""
    if config.model is None:
        raise ValueError("Give the saved model as model=FILE, such as a run's model.qdiff.")
    path = Path(str(config.model)).expanduser()
    path = path / "model.qdiff" if path.is_dir() else path
    model = _load(path, config)
    if not hasattr(model, "predict"):
        raise ValueError(
            f"{path} holds a {type(model).__name__}, which does not predict from a table. "
            "Use it in Python, through qdiff.load."
        )
    mitigation = _configure(model, config, names_backend="backend" not in read_needs(path))

    notes = read_notes(path)
    schema = Schema(**notes["table"]) if "table" in notes else _schema_of(model)
    has_names = "table" in notes or hasattr(model, "feature_names_in_")
    table, schema = _read(config.data, schema, has_names=has_names)
    if config.data.missing == "drop":
        table = drop_incomplete(table, [table.find(name) for name in schema.features])
    X = schema.fill(schema.encode(table, allow_missing=config.data.missing == "median"))
    targets = [name for name in map(table.match, schema.targets) if name]
    if len(targets) < len(schema.targets) or table.complete(targets).cells.empty:
        write_predictions(model, X, None, schema, output)
        return {"rows": len(X), **mitigation}
    # A row without its target is still predicted, but cannot be scored.
    scored = table.complete(targets) if config.data.missing else table
    y, is_scored = _truth(model, scored, schema), X.index.isin(scored.cells.index)
    predicted = write_predictions(model, X, y, schema, output, is_scored)
    return {"rows": len(X), **mitigation} | evaluate(y, predicted[is_scored], schema, output)


def _load(path: Path, config: DictConfig) -> Any:
    """The config names any code to run, and the file never does."""
    needs = read_needs(path)
    functions = [name for name in needs if name != "backend"]
    function = load_function(config.ansatz) if functions else None
    if len(functions) == 1 and function is None:
        raise ValueError(
            f"The model in {path} uses {functions[0]}, and a file holds no code. If that is its "
            f"ansatz, give ansatz._target_=MODULE.{functions[0]}; else use qdiff.load in Python."
        )
    backend = {"backend": config.backend} if "backend" in needs else {}
    return load(path, *[function] if function else [], **backend)


def _configure(model: BaseEstimator, config: DictConfig, *, names_backend: bool) -> dict[str, bool]:
    """Apply the command's keys. For a model saved with mitigation, return whether that applies.

    The config decides where circuits run: a file never sends anyone's job to a paid processor.
    """
    settings = {key: config[key] for key in ("backend", "shots", "n_jobs", "torch_device")}
    settings["random_state"] = config.seed
    mitigation = {}
    for name, saved in model.get_params().items():
        if (key := name.rpartition("__")[2]) not in settings:
            continue
        value = settings[key]
        if is_instance(saved, "qdiff.diffusion.mitigation.base", "BaseMitigatedDevice"):
            mitigation["mitigated"] = names_backend and saved.backend == value
            if mitigation["mitigated"]:
                value = saved.with_backend(value, config.seed)
            elif names_backend:
                note = "The model's mitigation is for backend=%s, so it does not apply to this run."
                logger.warning(note, saved.backend)
            else:
                logger.warning(
                    "The model's mitigation is for a device that the file does not name, so it "
                    "does not apply to this run. In Python, give that device to qdiff.load."
                )
        model.set_params(**{name: value})
    return mitigation


def _schema_of(model: BaseEstimator) -> Schema:
    """The columns of a model that was fitted in Python."""
    if not hasattr(model, "n_features_in_"):
        raise ValueError(f"The {type(model).__name__} was saved before it was fitted.")
    numbered = [str(position + 1) for position in range(model.n_features_in_)]
    outputs = getattr(model[-1] if hasattr(model, "steps") else model, "n_outputs_", 1)
    labels = hasattr(model, "classes_")
    targets = ["target"] if labels or outputs == 1 else [f"target {k + 1}" for k in range(outputs)]
    return Schema(list(getattr(model, "feature_names_in_", numbered)), targets, labels)


def _read(options: DictConfig, schema: Schema, *, has_names: bool) -> tuple[Table, Schema]:
    """The table under the model's column names, and the schema with the targets to look for."""
    targets, dropped = listed(options.target), listed(options.drop)
    if targets and len(targets) != len(schema.targets):
        raise ValueError(
            f"The model has {len(schema.targets)} targets, and data.target names {len(targets)}."
        )
    expected = schema.features + (targets or schema.targets) + dropped
    table = read_table(options, [name for name in expected if not name.isdigit()])
    targets, dropped = ([table.find(name) for name in names] for names in (targets, dropped))
    if has_names and table.has_header:
        return table, replace(schema, targets=targets or schema.targets)
    if not all(name.isdigit() for name in schema.features) and options.header is not False:
        raise ValueError(
            f"{table.path} has no header to match with the model's columns "
            f"({', '.join(schema.features)}). Add one, or give data.header=false if the columns "
            "are in that order."
        )
    # Trained without a header too, the model has the numbers that its columns had then.
    named = targets + dropped
    has_columns = has_names and all(map(table.match, schema.features))
    if has_columns and not set(named) & set(schema.features):
        for name in (table.find(counter) for counter in schema.counters if counter not in named):
            if table.row_numbers(name) is None:
                raise ValueError(
                    f"{table.path}, column {name!r} is not a row number, as it was in training. "
                    "Keep the training table's columns, or name the target with data.target."
                )
        if not named:
            return table, schema
        dropped += schema.counters
    return _by_position(table, schema, targets, dropped), schema


def _by_position(table: Table, schema: Schema, targets: list[str], dropped: list[str]) -> Table:
    """Name the columns after the model's, where one side has no names to match."""
    if table.has_header:
        targets = targets or [name for name in map(table.match, schema.targets) if name]
    names = [name for name in table.cells.columns if name not in targets + dropped]
    count = len(schema.features)
    if not (table.has_header or targets) and len(names) == count + len(schema.targets):
        names, targets = names[:count], names[count:]
    if len(names) != count:
        raise ValueError(
            f"The model takes {count} features by position, and {table.path} has {len(names)}. "
            "Name any target with data.target, and other columns with data.drop."
        )
    renamed = schema.features + schema.targets[: len(targets)]
    return replace(table, cells=table.cells[names + targets].set_axis(renamed, axis=1))


def _truth(model: BaseEstimator, table: Table, schema: Schema) -> np.ndarray:
    """The true targets, with labels spelt as the model spells them."""
    if not schema.labels:
        return schema.read_targets(table)
    name = table.find(schema.targets[0])
    if model.classes_.dtype.kind in "iuf":
        values = table.numbers(name)
        typed = values.astype(model.classes_.dtype)
        cause = "is not a whole number, as the model's labels are"
        table.refuse(name, ~np.isclose(typed, values), cause, "Correct the cell.")
        return typed
    codes, cells = table.text(name).factorize()
    labels = [str(label) for label in model.classes_]
    return np.array([closest(cell, labels) or cell for cell in cells])[codes]
