"""``task=summary``: a sweep's table and plot again, from the records of its runs."""

from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from qdiff.cli._output import Metrics, Output
from qdiff.cli._sweeps.records import latest_records
from qdiff.cli._sweeps.summary import summarise


def run(config: DictConfig, output: Output) -> Metrics:
    """Rewrite the summary in the sweep's own folder, and count its runs by their status."""
    if config.sweep is None:
        raise ValueError("Give the sweep's folder as sweep=FOLDER, such as multirun/DATE/TIME.")
    plot: Any = OmegaConf.to_container(config.plot, resolve=True)
    return summarise(latest_records(Path(str(config.sweep)).expanduser()), plot)
