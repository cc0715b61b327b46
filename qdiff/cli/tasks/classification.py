"""``task=classification``: the variational classifier, on the iris flowers or on a table."""

from typing import Any

import numpy as np
from omegaconf import DictConfig

from qdiff.cli._dataset import Dataset, load_dataset, names_a_table
from qdiff.cli._output import Metrics, Output
from qdiff.cli._reports import report
from qdiff.cli._variational import train


def run(config: DictConfig, output: Output) -> Metrics:
    """Train on most rows, and test on the rest."""
    dataset = load_dataset(config.data, labels=True) if names_a_table(config.data) else _iris()
    rows, test = dataset.split(config.data.test_size, config.data.split_seed)

    # Only now, so that a fault in the input is reported without the wait for torch.
    from qdiff.variational import QuantumClassifier

    model = QuantumClassifier(class_weight=_class_weight(config.class_weight, rows))
    return train(model, rows, config, output) | report(model, test, output)


def _class_weight(given: object, rows: Dataset) -> Any:
    """With labels of the table's type, whether the command line read numbers or text."""
    if not isinstance(given, DictConfig):
        return given
    labels = {str(label): label for label in np.unique(rows.y).tolist()}
    return {labels.get(str(label), label): weight for label, weight in given.items()}


def _iris() -> Dataset:
    from sklearn.datasets import load_iris

    iris = load_iris()
    species = iris.target_names[iris.target]
    return Dataset.from_arrays(
        iris.data, species, labels=True, features=iris.feature_names, target="species"
    )
