"""The entry point: Hydra composes a config, and the task that it names runs."""

import atexit
import gc
import io
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from qdiff.cli._errors import is_mistake, one_line
from qdiff.cli._sweeps.records import read_runs, started_sweeps

_PACKAGE = Path(__file__).resolve().parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

_SWEEP_FLAGS = ("-m", "--multirun", "hydra.mode=MULTIRUN")
_LIST = re.compile(r"\[(.*)\]")
_ITEM = re.compile(r"""\s*("[^"]*"|'[^']*'|[^,]+)""")


class _Refusal(BaseException):
    """Carries an error past Hydra, which adds a line of its own to any Exception."""


def main() -> None:
    """Run the command in ``sys.argv``. A user's mistake ends it with one line and exit code 1."""
    wants_traceback = os.environ.get("HYDRA_FULL_ERROR") == "1"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    OmegaConf.register_new_resolver("qdiff_tasks", _describe_tasks, replace=True)
    is_sweep = any(each in _SWEEP_FLAGS or "launcher=" in each for each in sys.argv[1:])
    sys.argv[1:] = [_quote_if_needed(each, is_sweep=is_sweep) for each in sys.argv[1:]]
    # Unless it is told to pass errors on, Hydra prints them with a traceback.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        _run_hydra()
    except KeyboardInterrupt:
        print("qdiff: interrupted. Run the same command to resume.", file=sys.stderr)
        sys.exit(130)
    except (_Refusal, Exception) as caught:
        error = caught.args[0] if isinstance(caught, _Refusal) else caught
        if wants_traceback or not is_mistake(error):
            raise error from error.__cause__
        print(f"qdiff: error: {one_line(error)}", file=sys.stderr)
        sys.exit(1)
    finally:
        if not wants_traceback:
            del os.environ["HYDRA_FULL_ERROR"]


def task_names() -> list[str]:
    """The tasks, which are the files in ``conf/task``."""
    return sorted(path.stem for path in (CONF / "task").glob("*.yaml"))


def _run_hydra() -> None:
    # Hydra's own hook for the end of a sweep is skipped after a failed run or Ctrl-C, and it turns
    # errors into warnings. So the summary is written here.
    with _rare_full_collections(), started_sweeps() as sweeps:
        try:
            hydra.main(str(CONF), "config", version_base="1.3")(_job)()
        finally:
            for records in filter(read_runs, sweeps):
                from qdiff.cli._sweeps.summary import summarise

                summarise(records)


@contextmanager
def _rare_full_collections() -> Iterator[None]:
    """Keep the garbage collector from searching the objects of torch and PennyLane over and over.

    That takes seconds, while they load and again at exit. Young garbage is collected as usual.
    """
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, 100 * old)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(young, middle, old)


def _job(config: DictConfig) -> Mapping[str, object]:
    from qdiff.cli._run import run_task  # not needed for the help

    job = HydraConfig.get()
    task = job.runtime.choices["task"]
    try:
        if task not in task_names():
            raise ValueError(
                f"There is no code for task={task}. To keep your settings in a file, put it in "
                "experiment/ rather than task/, and give +experiment=NAME."
            )
        # Under hydra.job.chdir, a run would find neither its inputs nor its checkpoints.
        with chdir(job.runtime.cwd):
            return run_task(task, config, Path(job.runtime.output_dir))
    except Exception as error:
        # In a sweep, Hydra goes on with the other jobs, and then says which one failed.
        if job.mode == RunMode.MULTIRUN:
            raise
        raise _Refusal(error) from None


def _quote_if_needed(argument: str, *, is_sweep: bool) -> str:
    """Take as text a value that Hydra's grammar refuses, such as ``Price (€)`` or ``sin(2*x)``."""
    key, equals, value = argument.partition("=")
    if not equals or key.startswith("-") or _is_nested(value) or _parses(value):
        return argument
    listed = _LIST.fullmatch(value)
    parts = _ITEM.findall(listed[1] if listed else value) if listed or is_sweep else [value]
    items = ",".join(
        item if _parses(item) else QuotedString(item.strip(), Quote.single).with_quotes()
        for item in parts
    )
    return f"{key}=[{items}]" if listed else f"{key}={items}"


def _is_nested(value: str) -> bool:
    """Whether the value is a mapping, a list of lists or an unclosed list, which Hydra judges."""
    return value.startswith(("{", "[[")) or (value.startswith("[") and "]" not in value)


def _parses(value: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([f"key={value}"])
    except HydraException:
        return False
    return True


def _describe_tasks() -> str:
    """The help text, from the comments that open each task's file."""
    tasks, examples = ["Tasks:"], ["", "Examples:"]
    for name in task_names():
        lines = (CONF / "task" / f"{name}.yaml").read_text(encoding="utf-8").splitlines()
        tasks.append(f"  {name:<16}{lines[1].lstrip('# ')}")
        examples += [line[2:] for line in lines if line.startswith("#   qdiff")]
    return "\n".join(tasks + examples)
