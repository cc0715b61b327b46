"""What the regression and classification tasks share."""

import sys
from typing import TYPE_CHECKING

from omegaconf import DictConfig

from qdiff._limits import check_count
from qdiff.cli._ansatz import load_ansatz
from qdiff.cli._dataset import Dataset
from qdiff.cli._output import Output
from qdiff.cli._reports import report_loss

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

# The command's keys, and the estimators' parameters that they set.
_PARAMETERS = {
    "qubits": "n_qubits",
    "layers": "n_layers",
    "edges": "edges",
    "loss": "loss",
    "optimizer": "optimizer",
    "learning_rate": "learning_rate",
    "epochs": "max_iter",
    "threshold": "threshold",
    "penalty": "penalty",
    "alpha": "alpha",
    "weight_scale": "weight_scale",
    "early_stopping": "early_stopping",
    "patience": "n_iter_no_change",
    "diff_method": "diff_method",
    "backend": "backend",
    "shots": "shots",
    "seed": "random_state",
    "n_jobs": "n_jobs",
    "torch_device": "torch_device",
    "checkpoint_dir": "checkpoint_dir",
}


def train(
    model: "BaseEstimator", rows: Dataset, config: DictConfig, output: Output
) -> dict[str, object]:
    """Fit ``model`` with the keys that the config sets, plot its loss, and describe the fit."""
    given = {name: config[key] for key, name in _PARAMETERS.items() if config[key] is not None}
    if ansatz := load_ansatz(config.ansatz):
        model.set_params(ansatz=ansatz, n_qubits="auto", n_layers="auto", weight_scale="auto")
    model.set_params(**given, verbose=config.progress and sys.stderr.isatty())
    if config.batches is not None:
        model.batch_size = -(-len(rows.y) // check_count("batches", config.batches))
    try:
        model.fit(rows.X, rows.y)
    except ValueError as error:
        # An error is to name the key that the user typed.
        name, _, rest = str(error).partition(" ")
        if key := next((key for key, known in _PARAMETERS.items() if known == name), None):
            raise ValueError(f"{key} {rest}") from error
        raise
    model.set_params(verbose=False, checkpoint_dir=None)
    report_loss(model, output)
    return {
        "qubits": model.n_qubits_,
        **({} if ansatz else {"layers": model.design_["n_layers"]}),
        "train_rows": len(rows.y),
        "epochs": model.n_iter_,
        "train_loss": model.loss_curve_[-1],
    }
