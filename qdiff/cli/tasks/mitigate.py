"""task=mitigate: a table of measured values, or else Ising circuits by several methods."""

import numpy as np
from matplotlib.axes import Axes
from omegaconf import DictConfig

from qdiff._limits import MAX_SHOTS, check_count, check_number
from qdiff._seeding import make_rng
from qdiff.cli._mitigate_table import mitigate_table
from qdiff.cli._output import Metrics, Output
from qdiff.devices import make_device
from qdiff.diffusion import ChainExperiment, Mitigator

_LABELS = {
    "raw": "Raw",
    "readout": "Readout\ncorrection",
    "zne": "Readout +\nbest ZNE",
    "mitigated": "Diffusion",
}
_MOST_ROWS = 100_000


def run(config: DictConfig, output: Output) -> Metrics:
    """Fit a mitigator, run unseen inputs on the backend, and report each method's error."""
    if config.data.path is not None or config.circuit is not None:
        return mitigate_table(config, output)
    experiment = ChainExperiment(
        check_count("qubits", config.qubits, low=2, high=1000),
        check_count("steps", config.steps, high=1000),
    )
    shots = check_count("shots", config.shots, low=3, high=MAX_SHOTS)
    low = check_number("low", config.low, low=-np.inf)
    high = check_number("high", config.high, low=low, open_low=True)
    level = check_number("level", config.level, high=1, open_low=True)
    rng = make_rng(config.data.split_seed)
    examples, X = (
        rng.uniform(low, high, (check_count(key, config[key], high=_MOST_ROWS), 2))
        for key in ("examples", "test_size")
    )
    device = make_device(config.backend, experiment.n_wires, random_state=make_rng(config.seed))
    mitigator = Mitigator(
        experiment,
        device,
        shots=shots,
        drift=config.drift,
        coherent=config.coherent,
        calibration_circuits=config.calibration_circuits,
        iterations=config.iterations,
        n_jobs=config.n_jobs,
        torch_device=config.torch_device,
        checkpoint_dir=config.checkpoint_dir,
        progress=config.progress,
        random_state=config.seed,
    ).fit(examples)
    # Counts are all that the saved model needs, so it loads without the circuit or the device.
    output.model(mitigator.set_params(circuit=None, noise=config.backend))

    truth, counts = experiment.values(experiment.ideal(X)), experiment.counts(X, device, shots)
    estimate = mitigator.estimate(counts)
    extrapolated = experiment.extrapolated(X, device, shots)
    best = min(extrapolated, key=lambda name: _rmse(extrapolated[name], truth))
    values = {
        "raw": experiment.values(counts),
        "readout": experiment.corrected(counts, X, device),
        "zne": extrapolated[best],
        "mitigated": estimate.expval(experiment.observables),
    }
    lower, upper = estimate.interval(experiment.observables, level)
    errors = {name: _rmse(value, truth) for name, value in values.items()}

    names = [str(observable) for observable in experiment.observables]
    h, J = X.repeat(len(names), axis=0).T
    inputs = {"h": h, "J": J, "observable": names * len(X)}
    columns = {"ideal": truth, **values, "low": lower, "high": upper}
    output.table("values", inputs | {name: column.ravel() for name, column in columns.items()})
    with output.panels("errors", 2) as (bars, scatter):
        _plot_errors(bars, errors, shots)
        _plot_values(scatter, values, truth)
    return {
        **{f"{name}_rmse": error for name, error in errors.items()},
        "zne_method": best,
        "interval_coverage": np.mean((lower <= truth) & (truth <= upper)),
        "flagged_runs": estimate.flagged.sum(),
    }


def _rmse(values: np.ndarray, truth: np.ndarray) -> float:
    return float(np.sqrt(np.mean((values - truth) ** 2)))


def _plot_errors(axes: Axes, errors: dict[str, float], shots: int) -> None:
    bars = axes.bar(
        list(_LABELS.values()), [errors[name] for name in _LABELS], color=["C7", "C7", "C1", "C0"]
    )
    axes.bar_label(bars, fmt="%.3f")
    axes.margins(y=0.1)
    axes.set(
        ylabel="RMSE of ⟨Z⟩ and neighbouring ⟨ZZ⟩",
        xlabel=f"method, at {shots:,} shots an input",
    )


def _plot_values(axes: Axes, values: dict[str, np.ndarray], truth: np.ndarray) -> None:
    for name, colour in ("raw", "C7"), ("zne", "C1"), ("mitigated", "C0"):
        label = _LABELS[name].replace("\n", " ")
        axes.scatter(truth, values[name], s=3, color=colour, alpha=0.6, linewidths=0, label=label)
    axes.axline((0, 0), slope=1, color="black", linewidth=0.6)
    axes.set(xlabel="noise-free value", ylabel="estimate")
    axes.legend(markerscale=3)
