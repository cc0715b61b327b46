"""Running one task under the keys that all tasks share."""

import io
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

from omegaconf import DictConfig, OmegaConf

from qdiff._limits import check_choice, check_count, check_shots
from qdiff.cli._figures import check_formats
from qdiff.cli._output import Metrics, Output

_NOISY_SIMULATORS = ("qdiff.trajectory", "qdiff.pauli")


def run_task(name: str, config: DictConfig, folder: Path) -> Metrics:
    """Run a task, leave its results in ``folder``, and return its metrics."""
    check_shots(config.shots)
    for key, seed in ("seed", config.seed), ("data.split_seed", config.data.split_seed):
        if seed is not None:
            check_count(key, seed, low=0, high=2**32 - 1)
    output = Output(folder, check_formats(config.plot.format))
    task = import_module(f"qdiff.cli.tasks.{name}")
    options: Any = OmegaConf.to_container(config.ibm, resolve=True)
    check_choice("ibm.dry_run", options["dry_run"], (True, False))
    if config.backend == "auto" and not any(options.values()) and name != "jobs":
        metrics = task.run(_with_noisy_device(config), output)
    else:
        metrics = _run_with_ibm_options(task, config, output, options)
    return output.metrics(metrics)


def _with_noisy_device(config: DictConfig) -> DictConfig:
    """A copy of the config whose backend is the simulator itself, if that has a noise."""
    if config.backend != "qdiff.trajectory" and config.device_noise is None:
        return config
    values: Any = OmegaConf.to_container(config, resolve=True)
    given = values["device_noise"]
    if config.backend not in _NOISY_SIMULATORS or not isinstance(given, str | dict):
        raise ValueError(
            "backend=qdiff.trajectory and device_noise go together. Give both, as in "
            "'device_noise={damping:0.01}' or device_noise=fake_manila. qdiff.pauli takes it too."
        )
    import pennylane as qml

    from qdiff.noise import Noise, best_qubits

    if isinstance(given, dict):
        noise = Noise(**given)
    else:
        # Edges from the same processor are those of its best qubits, so the noise is theirs too.
        width = values.get("qubits", values.get("n_qubits"))
        is_placed = values.get("edges") == given and isinstance(width, int)
        noise = Noise.from_backend(given, best_qubits(given, width).qubits if is_placed else None)
    device = qml.device(config.backend, noise=noise, seed=config.seed)
    return DictConfig(values | {"backend": device}, flags={"allow_objects": True})


def _run_with_ibm_options(
    task: ModuleType, config: DictConfig, output: Output, options: dict[str, Any]
) -> Metrics:
    from qdiff.devices import ibm

    dry_run = options.pop("dry_run")
    with ibm.ibm_options(**options, progress=config.progress):
        config = _with_noisy_device(config)
        if not dry_run:
            return task.run(config, output)
        # A dry run's circuits are answered at random, so what the task makes of them is dropped.
        with ibm.dry_run() as cost, TemporaryDirectory() as scratch, redirect_stdout(io.StringIO()):
            task.run(config, Output(Path(scratch)))
    return cost.to_dict()
