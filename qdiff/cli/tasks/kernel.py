"""``task=kernel``: align a quantum kernel, and classify with it."""

from collections.abc import Sequence
from copy import copy
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from omegaconf import DictConfig, OmegaConf

from qdiff._graphs import MAX_WIRES
from qdiff._limits import check_choice, check_count
from qdiff._plotting import caption, draw_matrix, name_ticks
from qdiff.cli._dataset import Dataset, load_dataset
from qdiff.cli._output import Metrics, Output
from qdiff.cli._reports import report
from qdiff.datasets import make_cosets
from qdiff.kernels import (
    CovariantMap,
    FeatureMap,
    FidelityKernel,
    ProjectedKernel,
    QuantumSVC,
    TableMap,
    ZZMap,
)

_TREE = [(0, 2), (3, 4), (2, 5), (1, 4), (2, 3), (4, 6)]
_OPTIONS = (
    *("kernel", "gamma"),
    *("C", "align", "class_weight", "gradient", "max_iter", "n_starts", "subsample", "diagonal"),
    *("tolerance", "backend", "shots", "n_jobs", "torch_device", "checkpoint_dir"),
)
# The pictures cost circuits too, so they show few rows.
_MOST_ROWS, _MOST_OUTCOMES, _MOST_SIMULATED_WIRES = 40, 12, 20


def run(config: DictConfig, output: Output) -> Metrics:
    settings: Any = OmegaConf.to_container(config, resolve=True)
    feature_map = _feature_map(settings)
    train, test = _data(config, settings)
    model = QuantumSVC(
        feature_map, random_state=config.seed, **{name: settings[name] for name in _OPTIONS}
    )
    metrics = report(model.fit(train.X, train.y), test, output)

    order = np.argsort(train.y, kind="stable")
    shown = order[np.linspace(0, len(order) - 1, min(len(order), _MOST_ROWS)).astype(int)]
    rows = model.scaled(train.X.iloc[shown])
    after = model.kernel_
    unaligned = copy(model.feature_map_).set_params(theta=feature_map.theta)
    before = copy(after).set_params(feature_map=unaligned)
    with output.panels("gram", 2) as panels:
        for axes, kernel, name in zip(panels, (before, after), ("Before", "After"), strict=True):
            _draw_gram(axes, kernel(rows), train.y[shown], f"{name} alignment")
    if model.loss_curve_:
        steps = range(len(model.loss_curve_))
        output.table("alignment", {"step": steps, "loss": model.loss_curve_})
        with output.figure("alignment") as axes:
            _draw_curve(axes, model)
    n_qubits = after.count_wires(rows.shape[1])
    if isinstance(after, ProjectedKernel):
        with output.figure("features") as axes:
            _draw_features(axes, np.asarray(after.features(rows)), train.y[shown])
    elif config.backend != "auto" or n_qubits <= _MOST_SIMULATED_WIRES:
        with output.figure("outcomes") as axes:
            _draw_outcomes(axes, after, rows, train.X.index[shown])
    width = {"power": model.power_} if model.gamma_ is None else {"gamma": model.gamma_}
    return metrics | {
        **width,
        **model.feature_map_.positive_parameters(),
        "C": model.C_,
        "theta": model.theta_,
        "n_qubits": n_qubits,
        "support_vectors": len(model.support_),
        "loss_curve": model.loss_curve_,
    }


def _covariant(settings: dict[str, Any]) -> CovariantMap:
    edges, n_wires = settings["edges"], settings["n_qubits"]
    if isinstance(edges, str):
        return CovariantMap.from_backend(edges, n_wires)
    if edges is None and n_wires is not None:
        edges = list(pairwise(range(check_count("n_qubits", n_wires, low=2, high=MAX_WIRES))))
    return CovariantMap(_TREE if edges is None else edges, n_wires=n_wires)


def _feature_map(settings: dict[str, Any]) -> FeatureMap:
    kind, edges = settings["feature_map"], settings["edges"]
    check_choice("feature_map", kind, ("auto", "covariant", "table", "zz"))
    if kind == "auto":
        kind = "table" if settings["data"]["path"] is not None and edges is None else "covariant"
    makers = {
        "covariant": lambda: _covariant(settings),
        "table": lambda: TableMap(settings["n_qubits"]),
        "zz": lambda: ZZMap(settings["n_qubits"], edges=edges or "full"),
    }
    feature_map = makers[kind]()
    if settings["theta"] is not None:
        feature_map.set_params(theta=settings["theta"])
    return feature_map


def _data(config: DictConfig, settings: dict[str, Any]) -> tuple[Dataset, Dataset]:
    seed = config.data.split_seed
    if config.data.path is not None:
        return load_dataset(config.data, labels=True).split(config.data.test_size, seed)
    n_train = check_count("cosets.train", config.cosets.train, low=2)
    n_test = check_count("cosets.test", config.cosets.test, low=2)
    edges = _covariant(settings).edges
    X, y = make_cosets(edges, n_train + n_test, config.cosets.noise, random_state=seed)
    return Dataset.from_arrays(X, y, labels=True).split(n_test, seed)


def _draw_gram(axes: Axes, gram: np.ndarray, labels: np.ndarray, title: str) -> None:
    draw_matrix(axes, np.asarray(gram), "kernel", vmin=0, vmax=1)
    middles, names = _class_ticks(labels)
    name_ticks(axes, middles, names, room=32)
    axes.set_yticks(middles, names)
    axes.set(xlabel="training rows, by class", ylabel="training rows, by class", title=title)


def _draw_features(axes: Axes, features: np.ndarray, labels: np.ndarray) -> None:
    draw_matrix(axes, features, "expectation", vmin=-1, vmax=1, cmap="RdBu_r")
    n_wires = features.shape[1] // 3
    axes.set_xticks(n_wires * (np.arange(3) + 0.5) - 0.5, ["⟨X⟩", "⟨Y⟩", "⟨Z⟩"])
    for border in (n_wires, 2 * n_wires):
        axes.axvline(border - 0.5, color="black", linewidth=1)
    axes.set_yticks(*_class_ticks(labels))
    axes.set(
        xlabel=f"wires 0 to {n_wires - 1}, for each axis",
        ylabel="training rows, by class",
        title="What the projected kernel compares",
    )


def _class_ticks(labels: np.ndarray) -> tuple[np.ndarray, list[str]]:
    classes, starts, sizes = np.unique(labels, return_index=True, return_counts=True)
    return starts + (sizes - 1) / 2, [caption(name, 14) for name in classes]


def _draw_curve(axes: Axes, model: QuantumSVC) -> None:
    axes.plot(model.loss_curve_, "o-", markersize=3)
    loss = "1 − target alignment" if model.align == "target" else "SVM dual optimum"
    scanned = model.n_starts > 1 and not isinstance(model.feature_map, TableMap)
    steps = f"step; 1 is the best of {model.n_starts} starts" if scanned else "step"
    axes.set(xlabel=steps, ylabel=loss, title="Alignment")
    axes.locator_params("x", integer=True)


def _draw_outcomes(
    axes: Axes, kernel: FidelityKernel, rows: np.ndarray, numbers: Sequence[int]
) -> None:
    counts = kernel.outcomes(rows[0], rows[1])
    common = sorted(counts, key=counts.__getitem__, reverse=True)[:_MOST_OUTCOMES]
    colours = ["C1" if bits.count("1") <= kernel.tolerance else "C0" for bits in common]
    axes.bar_label(
        axes.barh(range(len(common)), [counts[b] for b in common], color=colours), padding=2
    )
    names = [b if len(b) <= 20 else f"{b[:10]}… ({b.count('1')} ones)" for b in common]
    axes.set_yticks(range(len(common)), names, family="monospace")
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.set(
        xlabel=f"count in {sum(counts.values()):,} shots; orange is the fidelity",
        ylabel="most frequent outcomes",
        title=f"Overlap circuit of rows {numbers[0]} and {numbers[1]}",
    )
