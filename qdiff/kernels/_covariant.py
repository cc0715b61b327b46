"""The covariant feature map of Glick et al."""

from collections.abc import Hashable, Sequence
from typing import Self

import numpy as np
import pennylane as qml
from numpy.typing import ArrayLike
from pennylane.operation import Operator
from pennylane.wires import Wires, WiresLike

from qdiff._arrays import Array, like, namespace
from qdiff._graphs import MAX_WIRES, Edges, GraphLike, read_graph
from qdiff._limits import check_count
from qdiff._traits import is_processor
from qdiff.devices import AngleTemplate, Backend
from qdiff.kernels._map import BaseMap, check_shared_or_each
from qdiff.noise import best_qubits, find_backend
from qdiff.storage import Stored, schema


class CovariantEmbedding(AngleTemplate):
    """RY(θ) on every wire, CZ on every edge, then RZ and RX by the wire's two features."""

    num_params = 2
    ndim_params = (1, 1)

    def __init__(self, features: Array, theta: Array, wires: WiresLike, edges: Edges) -> None:
        self._hyperparameters = {"edges": edges}
        super().__init__(features, theta, wires=wires)

    @staticmethod
    def compute_decomposition(
        features: Array, theta: Array, wires: Wires, edges: Edges
    ) -> list[Operator]:
        gates = [qml.RY(theta[..., i], wire) for i, wire in enumerate(wires)]
        gates += [qml.CZ([wires[i], wires[j]]) for i, j in edges]
        for i, wire in enumerate(wires):
            gates.append(qml.RZ(-2 * features[..., 2 * i + 1], wire))
            gates.append(qml.RX(-2 * features[..., 2 * i], wire))
        return gates


class CovariantMap(BaseMap):
    """Two features for each wire, applied as rotations to a trainable entangled state.

    RY(θ) on every wire, CZ on every edge, then RZ(−2 x[2i+1]) and RX(−2 x[2i]) on wire i. On a
    sparse graph its kernel is computed exactly with no state, at hundreds of wires. The map is from
    Glick et al., arXiv:2105.03406.

    Parameters
    ----------
    edges : list of pairs, NetworkX graph, Qiskit coupling map or backend
        The graph, on wires 0 to n − 1. Direction and repeats do not count.
    theta : float or array of shape (n,), default=0.1
        One angle that all wires share, or one for each.
    n_wires : int, optional
        By default, one more than the highest wire in ``edges``.

    Examples
    --------
    >>> CovariantMap([(1, 0), (1, 2)]).graph()
    (((0, 1), (1, 2)), 3)
    """

    _schema = schema("edges", "theta", "n_wires")

    def __init__(
        self, edges: GraphLike, theta: ArrayLike = 0.1, *, n_wires: int | None = None
    ) -> None:
        self.edges = edges
        self.theta = theta
        self.n_wires = n_wires
        self.graph()

    @classmethod
    def from_backend(
        cls, backend: Backend, n_wires: int | None = None, theta: ArrayLike = 0.1
    ) -> Self:
        """Take the live couplers of an IBM processor, so that the circuit needs no swaps.

        Parameters
        ----------
        backend : str or BackendV2
            Such as ``"fake_fez"``.
        n_wires : int, optional
            Keep this many connected qubits, the best by its calibration. By default, all.
        theta : float or array, default=0.1
        """
        if n_wires is not None:
            check_count("n_wires", n_wires, high=find_backend(backend).num_qubits)
        qubits, edges = best_qubits(backend, n_wires)
        return cls(list(edges), theta, n_wires=len(qubits))

    def graph(self) -> tuple[Edges, int]:
        """The undirected edges, and the number of wires."""
        if self.n_wires is not None:
            check_count("n_wires", self.n_wires, high=MAX_WIRES)
        return read_graph(self.edges, self.n_wires)

    def count_wires(self, n_features: int) -> int:
        edges, n_wires = self.graph()
        if n_features == 2 * n_wires:
            return n_wires
        problem = (
            f"CovariantMap on {n_wires} wires takes {2 * n_wires} features, two a wire; "
            f"got {n_features}."
        )
        beyond = [edge for edge in edges if 2 * edge[1] >= n_features]
        if beyond and n_features % 2 == 0:
            problem += f" The edge {beyond[0]} is off a graph of {n_features // 2} wires."
        raise ValueError(problem)

    def check_theta(self, theta: Array, n_features: int) -> None:
        check_shared_or_each(theta, self.count_wires(n_features), "wires")

    def other_starts(self, theta: np.ndarray, count: int) -> list[np.ndarray]:
        # On many wires the kernel, and so the gradient, vanishes away from the best θ.
        return [theta + np.pi * step / (count + 1) for step in range(1, count + 1)]

    def operations(self, X: Array, theta: Array, wires: Sequence[Hashable]) -> list[Operator]:
        each = theta * like(np.ones(len(wires)), X, X.dtype)
        return [CovariantEmbedding(X, each, wires, self.graph()[0])]

    def wire_factors(self, X: Array, theta: Array) -> Array:
        """Return W of shape (rows, wires, 2, 2): the state is Σₛ (−1)^(Σ sᵢsⱼ) ⊗ᵢ W[i][:, sᵢ]."""
        xp = namespace(X)
        cos, sin = xp.cos(X[:, 0::2]) + 0j, 1j * xp.sin(X[:, 0::2])
        phase = xp.exp(1j * X[:, 1::2])
        from_zero, from_one = phase * xp.cos(theta / 2), phase.conj() * xp.sin(theta / 2)
        entries = [cos * from_zero, sin * from_one, sin * from_zero, cos * from_one]
        return xp.stack(entries, -1).reshape(len(X), -1, 2, 2)

    def __getstate__(self) -> Stored:
        # Of a backend or a graph object, only the edges are kept.
        edges, n_wires = self.graph()
        width = {"n_wires": n_wires} if is_processor(self.edges) else {}  # its last may be dead
        return {**super().__getstate__(), "edges": list(edges), **width}
