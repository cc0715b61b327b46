"""Graphs of wires: reading one from whatever holds it, and colouring its edges."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, count, cycle, pairwise
from numbers import Integral
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from networkx import Graph
    from qiskit.providers import BackendV2
    from qiskit.transpiler import CouplingMap, Target

Edges = tuple[tuple[int, int], ...]
GraphLike: TypeAlias = "Iterable[Iterable[int]] | Graph | CouplingMap | BackendV2"

MAX_WIRES = 10_000
NAMED_GRAPHS = ("full", "linear", "ring")


def read_graph(graph: GraphLike, n_wires: int | None = None) -> tuple[Edges, int]:
    """Return the sorted, undirected edges and the number of wires.

    ``graph`` is a list of pairs, a NetworkX graph, a Qiskit coupling map or a Qiskit backend.
    A coupling map lists each edge in both directions, and two CZ gates would cancel, so repeated
    edges count once. Of a backend, only the live couplers count.
    """
    if isinstance(graph, Iterator):  # models read theirs more than once
        raise TypeError(f"edges can be read only once, as {graph!r}. Give list(edges).")
    if target := getattr(graph, "target", None):
        graph, n_wires = list(live_couplers(target)), n_wires or target.num_qubits
    try:
        pairs = [tuple(edge) for edge in getattr(graph, "edges", lambda: graph)()]
    except TypeError:
        raise TypeError(
            f"edges must be a list of pairs of wires, such as [(0, 1), (1, 2)]; got {graph!r}."
        ) from None
    limit = MAX_WIRES if n_wires is None else n_wires
    for pair in pairs:
        if len(pair) != 2 or not all(isinstance(w, Integral) for w in pair) or pair[0] == pair[1]:
            raise ValueError(f"An edge must join two different wire numbers; got {pair}.")
        if not 0 <= min(pair) < max(pair) < limit:
            raise ValueError(f"The edge {pair} is off the graph of wires 0 to {limit - 1}.")
    edges = tuple(sorted({(int(min(pair)), int(max(pair))) for pair in pairs}))
    if n_wires is None and not edges:
        raise ValueError("edges is empty. Give at least one edge, or n_wires.")
    return edges, n_wires or 1 + max(high for _, high in edges)


def named_graph(name: str, n_wires: int) -> Edges:
    """The edges of one of `NAMED_GRAPHS`."""
    if name == "full":
        return tuple(combinations(range(n_wires), 2))
    closing = ((0, n_wires - 1),) if name == "ring" and n_wires > 2 else ()
    return (*pairwise(range(n_wires)), *closing)


def live_couplers(target: "Target") -> dict[tuple[int, int], float]:
    """The least error of a two-qubit gate on each pair of qubits, the lower qubit first.

    IBM marks a dead coupler or qubit only by an error of 1. A simulator couples all pairs.
    """
    errors: dict[tuple[int, int], float] = {}
    for name in target:
        for qubits, error in gate_errors(target, name).items():
            if len(qubits) == 2:
                pair = min(qubits), max(qubits)
                errors[pair] = min(error, errors.get(pair, error))
    if not errors:
        return dict.fromkeys(named_graph("full", target.num_qubits), 0.0)
    dead = {qubit for (qubit,), error in gate_errors(target, "sx").items() if error >= 1}
    live = (pair for pair in sorted(errors) if errors[pair] < 1 and dead.isdisjoint(pair))
    return {pair: errors[pair] for pair in live}


def gate_errors(target: "Target", name: str) -> dict[tuple[int, ...], float]:
    """The error of an instruction on each tuple of qubits that has it, or 0 if that is unknown."""
    calibrated = target.get(name, {}).items()
    return {on: getattr(gate, "error", None) or 0.0 for on, gate in calibrated if on is not None}


def colour_edges(edges: Sequence[Sequence[int]]) -> list[int]:
    """A colour for each edge, counted from 0, such that edges of one colour share no wire.

    A graph with no odd cycle, as IBM's processors are, gets the fewest possible: its highest
    degree. The method is König's, which frees a colour by exchanging two along a path.

    Examples
    --------
    >>> colour_edges([(0, 1), (3, 4), (1, 2), (2, 3)])
    [0, 1, 1, 0]
    """
    colours = [0] * len(edges)
    at: dict[int, dict[int, int]] = defaultdict(dict)  # each wire's edge of each colour

    def free(*wires: int) -> int:
        return next(colour for colour in count() if all(colour not in at[w] for w in wires))

    def paint(edge: int, colour: int) -> None:
        colours[edge] = colour
        for wire in edges[edge]:
            at[wire][colour] = edge

    for edge, (first, second) in enumerate(edges):
        wanted, spare = free(first), free(second)
        path, end = [], second
        for colour in cycle((wanted, spare)):
            if colour not in at[end]:
                break
            path.append(at[end][colour])
            end = sum(edges[path[-1]]) - end
        if end != first:  # which only an odd cycle leads back to
            for step in path:
                for wire in edges[step]:
                    del at[wire][colours[step]]
            for step in path:
                paint(step, wanted + spare - colours[step])
        paint(edge, free(first, second))
    return colours


def in_layers(edges: Edges) -> Edges:
    """``edges`` ordered by colour, so that their gates run in few parallel layers."""
    return tuple(edge for _, edge in sorted(zip(colour_edges(edges), edges, strict=True)))
