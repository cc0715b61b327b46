"""The estimators' parameters, and what follows from them before any circuit runs."""

import math
import os
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from qdiff._arrays import TorchDevice
from qdiff._fitting import fits_are_provisional
from qdiff._graphs import MAX_WIRES, GraphLike, read_graph
from qdiff._limits import check_choice, check_count, check_number
from qdiff._seeding import Seed
from qdiff._traits import is_processor
from qdiff.devices import Backend
from qdiff.variational._ansatz import Ansatz
from qdiff.variational._data import batch_count
from qdiff.variational._design import MOST_WIDE_LAYERS, Design, narrow_design, wide_designs
from qdiff.variational._optimizers import LBFGS, resolve_optimizer
from qdiff.variational._training import Settings
from qdiff.variational._weights import PENALTIES

Auto = Literal["auto"]


@dataclass(eq=False, repr=False)
class Parameters:
    """`QuantumRegressor` describes each."""

    n_qubits: int | Auto = "auto"
    n_layers: int | Auto = "auto"
    diff_method: str = "parameter-shift"
    _: KW_ONLY
    ansatz: Ansatz | None = None
    edges: "str | GraphLike | None" = None
    backend: Backend = "auto"
    shots: int | None = None
    loss: str | Callable[..., Any] = "auto"
    optimizer: str | Callable[..., Any] = "auto"
    learning_rate: float | Auto = "auto"
    max_iter: int = 300
    batch_size: int | Auto = "auto"
    penalty: str = "auto"
    alpha: float | Auto = "auto"
    weight_scale: float | Auto = "auto"
    betas: tuple[float, float] = (0.9, 0.99)
    averaging: float = 0.95
    early_stopping: bool = True
    validation_fraction: float = 0.15
    n_iter_no_change: int = 30
    threshold: float = 0.0
    callback: Callable[[Any], object] | None = None
    standardize: bool = True
    tame_tails: bool | Auto = "auto"
    clip: bool = True
    readout: bool = True
    warm_start: bool = False
    checkpoint_dir: str | os.PathLike[str] | None = None
    torch_device: TorchDevice = "cpu"
    n_jobs: int | None = None
    verbose: bool = False
    random_state: Seed = None

    def _check_parameters(self) -> None:
        for name in "early_stopping", "standardize", "readout", "clip":
            check_choice(name, getattr(self, name), (True, False))
        check_choice("tame_tails", self.tame_tails, ("auto", True, False))
        check_choice("penalty", self.penalty, ("auto", *PENALTIES))
        check_number("validation_fraction", self.validation_fraction, high=0.5)
        if not (self.callback is None or callable(self.callback)):
            raise TypeError(f"callback must be a function of the model; got {self.callback!r}.")
        if self.ansatz is not None and (self.edges is not None or self.n_layers != "auto"):
            raise ValueError(
                "edges and n_layers shape the built-in circuit. With an ansatz, leave them out."
            )

    def _designs(self, n_rows: int, n_features: int, n_outputs: int) -> list[Design]:
        """The designs that the parameters leave open."""
        narrow = narrow_design(n_outputs)
        if isinstance(edges := self._plain_edges(), list):
            narrow = narrow._replace(n_qubits=read_graph(edges)[1])
        if self.optimizer != "auto" and resolve_optimizer(self.optimizer)[0] is LBFGS:
            narrow = narrow._replace(penalty="ridge")  # a lasso's corners would halt it
        wide = wide_designs(n_rows, n_features, n_outputs) if self._may_widen() else []
        designs: list[Design] = []
        for design in map(self._overruled, [narrow, *wide]):
            designs += [] if design in designs else [design]
        return designs

    def _may_widen(self) -> bool:
        """Trying designs takes held-out rows, and circuits that are cheap at any width."""
        is_free = self.ansatz is None and self.edges is None and self.n_qubits == "auto"
        is_shallow = self.n_layers in ("auto", *range(1, MOST_WIDE_LAYERS + 1))
        return is_free and is_shallow and self.readout and self._may_try_designs()

    def _may_try_designs(self) -> bool:
        is_exact = isinstance(self.backend, str) and self.backend == "auto" and self.shots is None
        return is_exact and bool(self.early_stopping) and not self.threshold

    def _overruled(self, design: Design) -> Design:
        """The design, with each setting that the user has given in place of its own."""
        given = {name: getattr(self, name) for name in Design._fields}
        return design._replace(**{k: value for k, value in given.items() if value != "auto"})

    def _settings(self, design: Design, n_rows: int, epochs_done: int = 0) -> Settings:
        kind, optimizer = resolve_optimizer(design.optimizer)
        if kind.searches_line and self.shots is not None:
            raise ValueError(
                f"optimizer={design.optimizer!r} compares losses, which shots would blur. "
                "Use 'adam', 'spsa' or 'natural', or shots=None."
            )
        rate = kind.default_rate if self.learning_rate == "auto" else self.learning_rate
        batches = batch_count(n_rows, self.batch_size)
        averaging = check_number("averaging", self.averaging, high=1)
        patience = check_count("n_iter_no_change", self.n_iter_no_change)
        threshold = check_number("threshold", self.threshold)
        # A dry run's results are random, and it is to count the most that a fit can cost.
        may_stop = not fits_are_provisional()
        return Settings(
            optimizer=optimizer,
            epochs=epochs_done + check_count("max_iter", self.max_iter),
            batches=1 if kind.searches_line else batches,
            learning_rate=check_number("learning_rate", rate, high=10, open_low=True),
            averaging=0 if kind.searches_line else averaging,
            threshold=threshold if may_stop else 0,
            patience=patience if may_stop and self.early_stopping else math.inf,
            train_readout=bool(self.readout),
            verbose=bool(self.verbose),
        )

    def _plain_edges(self) -> str | list[tuple[int, int]] | None:
        """Of a backend only its name, and of a graph object only its pairs."""
        if self.edges is None or isinstance(self.edges, str):
            return self.edges
        if is_processor(self.edges):
            return self.edges.name  # type: ignore[union-attr]
        return list(read_graph(self.edges, MAX_WIRES)[0])

    def _betas(self) -> tuple[float, float]:
        if not hasattr(self.betas, "__len__") or len(self.betas) != 2:
            raise ValueError(f"betas must be a pair of numbers; got {self.betas!r}.")
        first, second = (check_number("Each of betas", b, high=0.999999) for b in self.betas)
        return first, second
