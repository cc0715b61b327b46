"""task=mitigate on a table of measured expectation values."""

import numpy as np
from omegaconf import DictConfig

from qdiff._limits import check_number
from qdiff._plotting import literal
from qdiff.cli._measured import load_circuit, read_measured
from qdiff.cli._output import Metrics, Output
from qdiff.diffusion import ExpvalMitigator

_MOST_PANELS = 4


def mitigate_table(config: DictConfig, output: Output) -> Metrics:
    """Mitigate the rows that are not known circuits, and write them beside what was measured."""
    level = check_number("level", config.level, high=1, open_low=True)
    table = read_measured(config.data)
    known, wanted = table.is_known, ~table.is_known
    if known.all():
        raise ValueError("Every row of the table is a known circuit, so none is left to mitigate.")
    inputs = table.inputs.to_numpy()
    inputs = inputs[:, 0] if inputs.shape[1] == 1 else inputs
    mitigator = ExpvalMitigator(
        load_circuit(config.circuit, table.words),
        config.calibration,
        table.gains.tolist(),
        method=config.method,
        progress=config.progress,
        random_state=config.seed,
    )
    runs = (inputs[known], table.values[known]) if known.any() else None
    mitigator.fit(inputs, runs, errors=table.errors[known])
    estimate = mitigator.estimate(inputs[wanted], table.values[wanted], table.errors[wanted])
    low, high = estimate.interval(level)

    raw, names = table.values[wanted, 0], list(table.words)
    results = {"raw": raw, "mitigated": estimate.values, "low": low, "high": high}
    results["flagged"] = estimate.flagged.astype(int)
    metrics = {
        "values": raw.size,
        "known_circuits": known.sum(),
        "flagged": estimate.flagged.sum(),
        "median_half_width": np.median(high - low) / 2,
    }
    if table.exact is not None:
        results["exact"] = exact = table.exact[wanted]
        metrics["raw_mae"] = np.abs(raw - exact).mean()
        metrics["mitigated_mae"] = np.abs(estimate.values - exact).mean()
        metrics["interval_coverage"] = np.mean((low <= exact) & (exact <= high))
    columns = {name: table.inputs[name][wanted].repeat(len(names)) for name in table.inputs}
    # An input may have any name, also that of a result.
    columns = {
        f"input {name}" if name in results else name: cells for name, cells in columns.items()
    }
    columns["observable"] = names * wanted.sum()
    output.table("values", columns | {name: cells.ravel() for name, cells in results.items()})

    scanned = table.inputs.nunique().idxmax()
    x, n_panels = table.inputs[scanned][wanted], min(len(names), _MOST_PANELS)
    with output.panels("values", n_panels) as panels:
        for column, axes in enumerate(panels):
            if table.exact is not None:
                axes.plot(x, exact[:, column], "_", color="black", markersize=9, label="Exact")
            estimate.plot(x, column, level=level, ax=axes)
            axes.set(xlabel=literal(scanned), ylabel=f"⟨{names[column]}⟩")
    return metrics
