"""Bayesian networks with named nodes and states."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

import networkx as nx
import numpy as np

from qdiff._limits import check_choice, check_number
from qdiff.bayes._counting import count_tables
from qdiff.bayes._factors import count_bits, factor_of
from qdiff.bayes._files import read_nodes
from qdiff.bayes._names import ByName, States, as_names, check_node, find_state, listing
from qdiff.bayes._node import Node, Table, checked_states, checked_table
from qdiff.bayes._plots import fit_figure, new_axes
from qdiff.bayes._query import Evidence, Likelihoods, describe_likelihood, describe_seen
from qdiff.storage import Storable, schema

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from pennylane.operation import Operator
    from pgmpy.models import DiscreteBayesianNetwork

_NO_YES = ("no", "yes")
_BURGLARY = (
    Node("burglary", _NO_YES, [0.999, 0.001]),
    Node("earthquake", _NO_YES, [0.998, 0.002]),
    Node(
        "alarm",
        _NO_YES,
        [[0.999, 0.001], [0.71, 0.29], [0.06, 0.94], [0.05, 0.95]],
        ("burglary", "earthquake"),
    ),
    Node("john_calls", _NO_YES, [[0.95, 0.05], [0.1, 0.9]], ("alarm",)),
    Node("mary_calls", _NO_YES, [[0.1, 0.9], [0.7, 0.3]], ("alarm",)),
)


class BayesianNetwork(Storable):
    """A discrete Bayesian network: P(x₁, …, xₙ) = ∏ᵢ P(xᵢ | parents of xᵢ).

    Parameters
    ----------
    nodes : iterable of Node
        In any order.
    edges : iterable of (parent, child), optional
        In place of ``nodes``: a structure whose states and tables :meth:`fit` will find.

    Attributes
    ----------
    nodes : dict of Node
        By name, parents before their children. Each table has an axis for each parent.

    Examples
    --------
    >>> from qdiff import Node
    >>> network = BayesianNetwork([
    ...     Node("rain", ["no", "yes"], [0.8, 0.2]),
    ...     Node("wet", ["no", "yes"], {"no": [0.9, 0.1], "yes": [0.2, 0.8]}, parents=["rain"]),
    ... ])
    >>> network.edges, network.nodes["wet"].table.shape
    ([('rain', 'wet')], (2, 2))
    """

    _schema = schema("nodes")

    def __init__(
        self, nodes: Iterable[Node] = (), *, edges: Iterable[Iterable[Hashable]] | None = None
    ) -> None:
        nodes = list(nodes)
        if not all(isinstance(node, Node) for node in nodes) or (nodes and edges is not None):
            raise TypeError(
                "Give either a list of Node(name, states, table, parents), or "
                "edges=[(parent, child), …] and then call fit(frame)."
            )
        if edges is None:
            self.nodes = _checked(nodes)
        else:
            graph = nx.DiGraph([tuple(edge) for edge in edges])
            self.nodes = {n: Node(n, (), None, tuple(graph.pred[n])) for n in _parents_first(graph)}

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Self:
        """Read a BIF, XMLBIF, Hugin NET or GeNIe XDSL file of any name, which may be gzipped."""
        try:
            return cls(read_nodes(Path(path)))
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error

    @classmethod
    def example(cls, name: str = "burglary") -> Self:
        """Return ``"burglary"``, or a network that pgmpy ships, such as asia, child or alarm."""
        if name == "burglary":
            return cls(_BURGLARY)
        paths = _pgmpy_examples()
        check_choice("The example's name", name, ["burglary", *paths])
        return cls.read(paths[name])

    @classmethod
    def from_pgmpy(cls, model: "DiscreteBayesianNetwork") -> Self:
        """Copy a ``pgmpy.models.DiscreteBayesianNetwork``."""
        tables = getattr(model, "cpds", None)
        if tables is None or not all(hasattr(cpd, "state_names") for cpd in tables):
            raise TypeError(
                f"Expected pgmpy's DiscreteBayesianNetwork; got {type(model).__name__}."
            )
        cpds = {cpd.variable: cpd for cpd in tables}
        states = {name: tuple(cpd.state_names[name]) for name, cpd in cpds.items()}
        nodes = []
        for name in model.nodes:
            if name not in cpds or set(cpds[name].variables[1:]) != set(model.get_parents(name)):
                raise ValueError(f"Node {name!r} has no table over its parents in the graph.")
            cpd = cpds[name]
            table = np.moveaxis(np.asarray(cpd.values), 0, -1)
            # A table may list a parent's states in another order than the parent does.
            for axis, parent in enumerate(cpd.variables[1:]):
                listed = {parent: tuple(cpd.state_names[parent])}
                order = [find_state(listed, parent, state) for state in states.get(parent, ())]
                table = table.take(order, axis)
            nodes.append(Node(name, states[name], table, cpd.variables[1:]))
        return cls(nodes)

    def fit(self, frame: "pd.DataFrame", pseudocount: float = 0.0) -> Self:
        """Set every table from counts in a data frame that has a column for each node.

        P(x | u) ∝ N(x, u) + ``pseudocount``, and a row with no counts becomes uniform. A node keeps
        its states if it has any, and otherwise takes the values in its column. A continuous column
        is refused: cut it into bins first.
        """
        check_number("pseudocount", pseudocount)
        self.nodes = _checked(count_tables(self.nodes, frame, pseudocount))
        return self

    def with_tables(self, tables: ByName[Table]) -> Self:
        """Return a copy with some nodes' tables replaced, as by torch tensors to differentiate."""
        for name in tables:
            check_node(self.states, name)
        return type(self)(
            replace(n, table=tables.get(n.name, n.table)) for n in self.nodes.values()
        )

    @property
    def states(self) -> States:
        """The names of each node's states."""
        states = {name: tuple(node.states) for name, node in self.nodes.items()}
        if not all(states.values()):
            raise ValueError("This network has edges and no tables yet. Call fit(frame) first.")
        return states

    @property
    def edges(self) -> list[tuple[Hashable, Hashable]]:
        """The pairs of a parent and its child."""
        return [(parent, name) for name, node in self.nodes.items() for parent in node.parents]

    @property
    def wires(self) -> dict[Hashable, list[Hashable]]:
        """Each node's wires in :meth:`circuit`, labelled ``name``, or ``name[0]`` and so on.

        They hold the position of its state in binary, the most significant bit first.
        """
        bits = {name: count_bits(len(states)) for name, states in self.states.items()}
        return {n: [n] if b == 1 else [f"{n}[{i}]" for i in range(b)] for n, b in bits.items()}

    def circuit(self) -> "list[Operator]":
        """Apply the gates that prepare the joint distribution, in a QNode or for ``qml.draw``."""
        from qdiff.bayes._circuit import apply_network

        wires = self.wires
        return apply_network([factor_of(node) for node in self.nodes.values()], wires)

    def plot(
        self,
        ax: "Axes | None" = None,
        query: Hashable | Iterable[Hashable] = (),
        evidence: Evidence | None = None,
        *,
        do: ByName[Hashable] | None = None,
        likelihood: Likelihoods | None = None,
        resize: bool | None = None,
    ) -> "Axes":
        """Draw the graph, with a query's nodes marked, and return the axes.

        The text shrinks with the picture, so labels never overlap. ``resize`` makes the figure as
        large as the network needs; by default only a new figure is resized.
        """
        from qdiff.bayes._drawing import draw_network

        evidence, do, likelihood = evidence or {}, do or {}, likelihood or {}
        roles = dict.fromkeys([*evidence, *likelihood], "observed") | dict.fromkeys(do, "set")
        roles |= dict.fromkeys(as_names(query), "queried")
        for name in roles:
            check_node(self.nodes, name)
        graph = nx.DiGraph({name: list(node.parents) for name, node in self.nodes.items()})
        graph.remove_edges_from(list(graph.out_edges(list(do))))
        captions = {name: describe_likelihood(values) for name, values in likelihood.items()}
        captions |= {name: describe_seen(seen) for name, seen in {**evidence, **do}.items()}
        axes = ax or new_axes()
        draw_network(axes, graph.reverse(), roles, captions)
        if resize or (resize is None and ax is None):
            fit_figure(axes)
        return axes

    def __repr__(self) -> str:
        return f"<BayesianNetwork of {len(self.nodes)} nodes: {listing(self.nodes)}>"


def _pgmpy_examples() -> dict[str, Path]:
    """The networks in pgmpy's package, found without its import, which takes seconds."""
    spec = find_spec("pgmpy")
    folder = Path(str(spec and spec.origin)).parent / "utils" / "example_models"
    return {path.name.partition(".")[0]: path for path in sorted(folder.glob("*.bif.gz"))}


def _checked(nodes: list[Node]) -> dict[Hashable, Node]:
    if not nodes:
        raise ValueError("The network is empty: it has no nodes.")
    states = {}
    for node in nodes:
        if node.name in states:
            raise ValueError(f"Node {node.name!r} is given twice.")
        states[node.name] = checked_states(node)
    parents = {node.name: as_names(node.parents) for node in nodes}
    order = _parents_first(nx.DiGraph(parents).reverse())
    tables = {n.name: checked_table(n.name, parents[n.name], states, n.table) for n in nodes}
    return {name: Node(name, states[name], tables[name], parents[name]) for name in order}


def _parents_first(graph: nx.DiGraph) -> list[Hashable]:
    try:
        return list(nx.topological_sort(graph))
    except nx.NetworkXUnfeasible:
        cycle = [repr(parent) for parent, _ in nx.find_cycle(graph)]
        raise ValueError(
            f"The network has a cycle: {' -> '.join([*cycle, cycle[0]])}. Remove one of its edges."
        ) from None
