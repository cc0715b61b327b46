"""The record that each run of a sweep leaves, on whichever machine a launcher starts it.

Records lie in ``SWEEP/.runs/START/NUMBER.json``. A folder for each start keeps apart the sweeps
that reuse a folder, and the runs' own folders can have any names.
"""

import io
import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from itertools import count, product
from pathlib import Path
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.utils import JobReturn
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from qdiff.cli._errors import one_line

Setting = int | float | str
"""The value of a swept key. What is not a number is text, as on the command line."""

_RECORDS = ".runs"
_started: list[Path] = []


@dataclass
class Run:
    """One run of a sweep. Its status is finished, failed, unfinished or not started."""

    number: int
    folder: str
    settings: dict[str, Setting]
    status: str = "unfinished"
    error: str = ""
    metrics: dict[str, Any] = field(default_factory=dict)
    plot: dict[str, Any] = field(default_factory=dict)  # the config's keys of that name
    grid: dict[str, list[Setting]] = field(default_factory=dict)  # all values of each swept key


class Recorder(Callback):
    """The Hydra callback that writes the records. Launchers send a copy of it with each run."""

    records: Path | None = None

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        self.sweep = Path(config.hydra.sweep.dir).absolute()
        self.records = self.sweep / _RECORDS / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"
        from_config = config.hydra.sweeper.get("params") or {}
        given = [f"{key}={values}" for key, values in from_config.items()]
        overrides = _by_key([*given, *_arguments(config)], GlobalHydra.instance().config_loader())
        swept = {key: each for key, each in overrides.items() if each.is_sweep_override()}
        self.keys = list(swept)
        # Only Hydra's own sweeper runs every combination.
        is_grid = config.hydra.runtime.choices["hydra/sweeper"] == "basic"
        is_grid &= all(each.is_discrete_sweep() for each in swept.values())
        self.grid = {key: _settings(each) for key, each in swept.items()} if is_grid else {}
        _started.append(self.records)

    def on_job_start(self, config: DictConfig, **kwargs: Any) -> None:
        self._write(config)

    def on_job_end(self, config: DictConfig, job_return: JobReturn, **kwargs: Any) -> None:
        try:
            with redirect_stderr(io.StringIO()):  # Hydra reports a failure again at the end
                metrics = job_return.return_value
        except Exception as error:
            self._write(config, status="failed", error=one_line(error))
        else:
            plot = OmegaConf.to_container(config.plot, resolve=True)
            self._write(config, status="finished", metrics=metrics, plot=plot)

    def _write(self, config: DictConfig, **outcome: Any) -> None:
        if self.records is None:  # a single run
            return
        from qdiff.storage import atomic_write

        overrides = _by_key(_arguments(config))
        run = Run(
            config.hydra.job.num,
            os.path.relpath(config.hydra.runtime.output_dir, self.sweep),
            {key: _setting(overrides[key]) for key in self.keys},
            grid=self.grid,
            **outcome,
        )
        with atomic_write(self.records / f"{run.number}.json") as file:
            file.write(json.dumps(asdict(run)).encode())


@contextmanager
def started_sweeps() -> Iterator[list[Path]]:
    """Yield a list that gets the folder of records of any sweep that starts in the block."""
    try:
        yield _started
    finally:
        _started.clear()


def latest_records(sweep: Path) -> Path:
    """The records of the last sweep that ran in this folder."""
    found = sorted((sweep / _RECORDS).glob("*/*.json"))
    if not found:
        raise ValueError(
            f"{sweep} holds no sweep that has started. Give a sweep's folder, multirun/DATE/TIME."
        )
    return found[-1].parent


def read_runs(records: Path) -> list[Run]:
    """All runs of a sweep in their order, or none if none has started."""
    runs = [Run(**json.loads(path.read_bytes())) for path in records.glob("*.json")]
    return sorted([*runs, *_not_started(runs)], key=lambda run: run.number)


def sweep_folder(records: Path) -> Path:
    return records.parents[1]


def _not_started(started: list[Run]) -> Iterator[Run]:
    """The combinations without a record. They take the numbers that are left."""
    if not started or not (grid := started[0].grid):
        return
    recorded = Counter(tuple(run.settings.values()) for run in started)
    taken = {run.number for run in started}
    numbers = (number for number in count() if number not in taken)
    for values in product(*grid.values()):
        recorded[values] -= 1
        if recorded[values] < 0:
            yield Run(next(numbers), "", dict(zip(grid, values, strict=True)), "not started")


def _arguments(config: DictConfig) -> Any:
    return OmegaConf.to_container(config.hydra.overrides.task, resolve=False)


def _by_key(arguments: list[str], loader: ConfigLoader | None = None) -> dict[str, Override]:
    """The parsed arguments. Only ``glob`` needs a loader, to list a group's configs."""
    overrides = OverridesParser.create(loader).parse_overrides(arguments)
    return {override.key_or_group: override for override in overrides}


def _settings(sweep: Override) -> list[Setting]:
    arguments = [f"key={value}" for value in sweep.sweep_string_iterator()]
    return [_setting(each) for each in OverridesParser.create().parse_overrides(arguments)]


def _setting(override: Override) -> Setting:
    value = override.value()
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    return value if isinstance(value, Setting) else override.get_value_string()
