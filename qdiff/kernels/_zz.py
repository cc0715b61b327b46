"""The second-order Pauli-Z feature map."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pennylane as qml
from numpy.typing import ArrayLike
from pennylane.operation import Operator
from pennylane.wires import Wires, WiresLike

from qdiff._arrays import Array, namespace
from qdiff._graphs import MAX_WIRES, NAMED_GRAPHS, Edges, GraphLike, named_graph, read_graph
from qdiff._limits import check_choice, check_count
from qdiff._traits import is_processor
from qdiff.devices import AngleTemplate, Backend
from qdiff.kernels._map import BaseMap, check_shared_or_each
from qdiff.noise import best_qubits
from qdiff.storage import Stored, schema

MAX_REPS = 100


class ZZEmbedding(AngleTemplate):
    """``reps`` times: H and RZ on every wire, then ZZ on every edge. Wires' angles come first."""

    num_params = 1
    ndim_params = (1,)

    def __init__(self, angles: Array, wires: WiresLike, edges: Edges, reps: int) -> None:
        self._hyperparameters = {"edges": edges, "reps": reps}
        super().__init__(angles, wires=wires)

    @staticmethod
    def compute_decomposition(
        angles: Array, wires: Wires, edges: Edges, reps: int
    ) -> list[Operator]:
        gates = []
        for _ in range(reps):
            gates += [qml.Hadamard(wire) for wire in wires]
            gates += [qml.RZ(angles[..., i], wire) for i, wire in enumerate(wires)]
            for column, (i, j) in enumerate(edges, start=len(wires)):
                gates.append(qml.IsingZZ(angles[..., column], [wires[i], wires[j]]))
        return gates


@dataclass(eq=False, repr=False)
class ZZMap(BaseMap):
    """One feature for each wire, encoded in the phases of single wires and of pairs.

    With z = θ·x, each repetition is H and RZ(2 zᵢ) on every wire, then ZZ(2 (π − zᵢ)(π − zⱼ)) on
    every edge. At θ = 1 its kernel equals that of Qiskit's ``zz_feature_map``.

    Parameters
    ----------
    n_wires : int, optional
        By default, as many as the data has features.
    reps : int, default=2
        The number of repetitions.
    edges : {"full", "linear", "ring"} or list of pairs, default="full"
        The pairs that interact. `from_backend` takes them from a processor.
    theta : float or array of shape (n_wires,), default=1.0
        The bandwidth, shared or one for each feature. Alignment trains it.

    Examples
    --------
    >>> ZZMap(edges="ring").count_wires(n_features=5)
    5
    """

    n_wires: int | None = None
    reps: int = 2
    edges: "str | GraphLike" = "full"
    theta: ArrayLike = 1.0

    _schema = schema("n_wires", "reps", "edges", "theta")

    @classmethod
    def from_backend(
        cls, backend: Backend, n_wires: int, reps: int = 2, theta: ArrayLike = 1.0
    ) -> Self:
        """Take the live couplers among a processor's best qubits, so that no swap is needed.

        Parameters
        ----------
        backend : str or BackendV2
            Such as ``"fake_fez"``.
        n_wires : int
            As many as the data has features.
        reps : int, default=2
        theta : float or array, default=1.0

        Examples
        --------
        >>> ZZMap.from_backend("fake_manila", 3).edges
        [(0, 1), (1, 2)]
        """
        edges = best_qubits(backend, check_count("n_wires", n_wires)).edges
        return cls(n_wires, reps, list(edges), theta)

    def count_wires(self, n_features: int) -> int:
        if self.n_wires is not None and check_count("n_wires", self.n_wires) != n_features:
            raise ValueError(
                f"ZZMap on {self.n_wires} wires takes {self.n_wires} features; got {n_features}."
            )
        return n_features

    def check_theta(self, theta: Array, n_features: int) -> None:
        check_shared_or_each(theta, n_features, "features")

    def other_starts(self, theta: np.ndarray, count: int) -> list[np.ndarray]:
        # The usual fault of this map is a kernel so narrow that it has no gradient.
        return [theta / 2**step for step in range(1, count + 1)]

    def operations(self, X: Array, theta: Array, wires: Sequence[Hashable]) -> list[Operator]:
        edges = self._edges(len(wires))
        scaled = theta * X
        first, second = (np.pi - scaled[..., [edge[end] for edge in edges]] for end in (0, 1))
        angles = 2 * namespace(X).concatenate([scaled, first * second], -1)
        return [ZZEmbedding(angles, wires, edges, check_count("reps", self.reps, high=MAX_REPS))]

    def _edges(self, n_wires: int) -> Edges:
        if not isinstance(self.edges, str):
            return read_graph(self.edges, n_wires)[0]
        if is_processor(self.edges):
            raise ValueError(
                "A processor's best qubits change with its calibration, and a map's edges must "
                f"not. Use ZZMap.from_backend({self.edges!r}, {n_wires})."
            )
        check_choice("edges", self.edges, NAMED_GRAPHS)
        return named_graph(self.edges, n_wires)

    def __getstate__(self) -> Stored:
        # Of a backend or a graph object, only the edges are kept.
        edges = self.edges if isinstance(self.edges, str) else list(self._edges(MAX_WIRES))
        return {**super().__getstate__(), "edges": edges}
