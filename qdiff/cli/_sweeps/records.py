"""The record that each run of a sweep leaves, on whichever machine a launcher starts it.

Records lie in ``SWEEP/.runs/START/NUMBER.json``. A folder for each start keeps apart the sweeps
that reuse a folder, and the runs' own folders can have any names.
"""

import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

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
    """One run of a sweep. Its status is finished, failed or unfinished."""

    number: int
    folder: str
    settings: dict[str, Setting]
    status: str = "unfinished"
    error: str = ""
    metrics: dict[str, Any] = field(default_factory=dict)
    plot: dict[str, Any] = field(default_factory=dict)  # the config's keys of that name


class Recorder(Callback):
    """The Hydra callback that writes the records. Launchers send a copy of it with each run."""

    records: Path | None = None

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        self.sweep = Path(config.hydra.sweep.dir).absolute()
        self.records = self.sweep / _RECORDS / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"
        from_config = config.hydra.sweeper.get("params") or {}
        given = [f"{key}={values}" for key, values in from_config.items()]
        overrides = _by_key([*given, *_arguments(config)])
        self.keys = [key for key, override in overrides.items() if override.is_sweep_override()]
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
        raise ValueError(f"{sweep} holds no sweep. Give a sweep's folder, multirun/DATE/TIME.")
    return found[-1].parent


def read_runs(records: Path) -> list[Run]:
    """The runs that have started, in their order."""
    runs = [Run(**json.loads(path.read_bytes())) for path in records.glob("*.json")]
    return sorted(runs, key=lambda run: run.number)


def sweep_folder(records: Path) -> Path:
    return records.parents[1]


def _arguments(config: DictConfig) -> Any:
    return OmegaConf.to_container(config.hydra.overrides.task, resolve=False)


def _by_key(arguments: list[str]) -> dict[str, Override]:
    overrides = OverridesParser.create().parse_overrides(arguments)
    return {override.key_or_group: override for override in overrides}


def _setting(override: Override) -> Setting:
    value = override.value()
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    return value if isinstance(value, Setting) else override.get_value_string()
