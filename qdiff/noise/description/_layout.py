"""Choosing a processor's qubits by its calibration."""

import heapq
import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from qdiff._graphs import (
    NAMED_GRAPHS,
    Edges,
    GraphLike,
    gate_errors,
    live_couplers,
    named_graph,
    read_graph,
)
from qdiff._limits import check_count
from qdiff._traits import is_processor
from qdiff.noise.description._backends import find_backend

if TYPE_CHECKING:
    from qiskit.providers import BackendV2
    from qiskit.transpiler import Target

# A qubit is priced for a shallow model: three layers, and then its readout.
_USES = {"sx": 6, "measure": 1}
_USES_OF_A_COUPLER = 2


class Patch(NamedTuple):
    """Some qubits of a processor, and the working couplers among them.

    Wire i is the physical qubit ``qubits[i]``. ``edges`` lists the couplers as pairs of wires.

    Examples
    --------
    >>> Patch(qubits=(7, 8, 12), edges=((0, 1), (1, 2))).qubits[2]  # under wire 2
    12
    """

    qubits: tuple[int, ...]
    edges: Edges


def best_qubits(backend: "str | BackendV2", n_qubits: int | None = None) -> Patch:
    """Choose connected qubits with low errors, and list the working couplers among them.

    A circuit whose two-qubit gates lie on those couplers needs no swaps. The search is greedy: it
    grows a patch from each qubit in turn, always by the neighbour that adds the least error, and
    keeps the best patch. If too few qubits are connected, the patch has several parts.

    Parameters
    ----------
    backend : str or BackendV2
        Such as ``"fake_fez"``.
    n_qubits : int, optional
        By default, all.

    Examples
    --------
    >>> best_qubits("fake_manila", 3).edges
    ((0, 1), (1, 2))
    """
    processor = find_backend(backend)
    size = processor.num_qubits
    if n_qubits is not None and check_count("n_qubits", n_qubits) > size:
        raise ValueError(
            f"n_qubits must be at most the {size} of {processor.name}; got {n_qubits}."
        )
    couplers = live_couplers(processor.target)
    qubits = list(range(size))
    if n_qubits not in (None, size):
        neighbours: list[dict[int, float]] = [{} for _ in qubits]
        for (a, b), error in couplers.items():
            neighbours[a][b] = neighbours[b][a] = _USES_OF_A_COUPLER * _cost(error)
        costs = _qubit_costs(processor.target)
        *_, qubits = min(_grow(start, n_qubits or size, costs, neighbours) for start in qubits)
    wire = {qubit: wire for wire, qubit in enumerate(qubits)}
    edges = sorted((wire[a], wire[b]) for a, b in couplers if a in wire and b in wire)
    return Patch(tuple(qubits), tuple(edges))


def resolve_edges(edges: "str | GraphLike", n_wires: int) -> Edges:
    """The pairs that a graph, a graph's name, or a processor's best ``n_wires`` qubits have."""
    if is_processor(edges):
        return best_qubits(edges, n_wires).edges
    if not isinstance(edges, str):
        return read_graph(edges, n_wires)[0]
    if edges not in NAMED_GRAPHS:
        raise ValueError(
            f"edges must be pairs of wires, one of {', '.join(NAMED_GRAPHS)}, or a processor such "
            f"as 'fake_fez'; got {edges!r}."
        )
    return named_graph(edges, n_wires)


def _cost(error: float) -> float:
    """Errors as what adds up along a circuit. One that leaves nothing is large, not infinite."""
    return -math.log(max(1 - error, 1e-9))


def _qubit_costs(target: "Target") -> list[float]:
    costs = np.zeros(target.num_qubits)
    for name, uses in _USES.items():
        for (qubit,), error in gate_errors(target, name).items():
            costs[qubit] += uses * _cost(error)
    return costs.tolist()


def _grow(
    start: int, size: int, costs: list[float], neighbours: list[dict[int, float]]
) -> tuple[int, float, list[int]]:
    """A patch's number of connected parts, its cost, and its qubits in order."""
    prices = dict(enumerate(costs))  # of each qubit left, with its couplers into the patch
    frontier, parts, total, patch = [(costs[start], start)], 1, 0.0, list[int]()
    while len(patch) < size:
        if not frontier:
            frontier, parts = [min((price, qubit) for qubit, price in prices.items())], parts + 1
        price, qubit = heapq.heappop(frontier)
        if prices.get(qubit) == price:  # or else it was taken, or has become dearer
            total += prices.pop(qubit)
            patch.append(qubit)
            for other in neighbours[qubit].keys() & prices.keys():
                prices[other] += neighbours[qubit][other]
                heapq.heappush(frontier, (prices[other], other))
    return parts, round(total, 12), sorted(patch)
