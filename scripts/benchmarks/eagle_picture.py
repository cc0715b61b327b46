"""The README's picture: what the 127-qubit processor measured, and what each method makes of it."""

from pathlib import Path

import numpy as np
import pennylane as qml
from matplotlib.figure import Figure

PICTURE = Path(__file__).parents[2] / "docs" / "eagle.png"
ANGLES = np.linspace(0, np.pi / 2, 100)


def draw(panels):
    """`panels` maps the label of each y axis to an experiment and its estimate."""
    figure = Figure(figsize=(10, 3.3), layout="constrained")
    for axes, (label, results) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        draw_panel(axes, *results)
        axes.set(xlabel="Angle θ of the RX gates", ylabel=label)
        axes.set_xticks(np.linspace(0, np.pi / 2, 5), ["0", "π/8", "π/4", "3π/8", "π/2"])
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PICTURE, dpi=140)


def draw_panel(axes, experiment, estimate):
    """Plot the mean of an experiment's observables, at the angles that were not known circuits."""
    test = ~experiment.is_known
    angles, exact = experiment.inputs[test], experiment.exact[test].mean(axis=1)
    curve = qml.QNode(experiment.circuit, qml.device("qdiff.pauli"))(ANGLES)
    axes.plot(ANGLES, np.mean(curve, axis=0), color="0.15", linewidth=1.2, label="Exact")
    for name, values, style in (
        ("Measured", experiment.values[test, 0], {"marker": "x", "color": "0.5"}),
        ("Authors' ZNE", experiment.extrapolated[test], {"marker": "s", "color": "#E69F00"}),
        ("qdiff", estimate.values, {"marker": "o", "color": "#0072B2", "markersize": 4.5}),
    ):
        means = values.mean(axis=1)
        error = np.abs(means - exact).mean()
        axes.plot(angles, means, linestyle="none", label=f"{name}, off by {error:.3f}", **style)
    axes.legend(frameon=False)
