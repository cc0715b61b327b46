"""Where a network's boxes and arrows go: in layers from the top down, with few crossings.

An arrow that skips layers gets a waypoint in each, which keeps its distance as a box does. So no
arrow runs through a box. Lengths are in points.
"""

from collections.abc import Hashable
from itertools import pairwise
from typing import NamedTuple

import networkx as nx
import numpy as np

from qdiff.bayes._names import ByName

_GAP_ACROSS, _GAP_DOWN = 9.0, 30.0
_SWEEPS = 24

Point = tuple[float, float]
_Layers = list[list[int]]


class Layout(NamedTuple):
    """The middle of each box, and for each edge the points from its parent to its child."""

    centres: dict[Hashable, Point]
    routes: list[list[Point]]


def lay_out(graph: nx.DiGraph, sizes: ByName[Point]) -> Layout:
    """``sizes`` are the width and the height of each node's box."""
    numbers = {name: number for number, name in enumerate(graph)}
    depth_of = _depths(graph)
    depths, boxes = [depth_of[name] for name in graph], [sizes[name] for name in graph]
    chains, steps = [], nx.empty_graph(len(graph), nx.DiGraph)
    for parent, child in graph.edges:
        skipped = range(depth_of[parent] + 1, depth_of[child])
        waypoints = range(len(depths), len(depths) + len(skipped))
        depths += skipped
        boxes += [(0.0, 0.0)] * len(skipped)
        chains.append([numbers[parent], *waypoints, numbers[child]])
        nx.add_path(steps, chains[-1])

    layers: _Layers = [[] for _ in range(max(depths) + 1)]
    for item in nx.dfs_preorder_nodes(steps.to_undirected(as_view=True)):
        layers[depths[item]].append(item)
    widths, heights = np.array(boxes).T
    x = _spread(_untangled(layers, steps), steps, widths)
    bands = np.array([heights[layer].max(initial=0) for layer in layers])
    middles = np.cumsum(bands + _GAP_DOWN) - bands / 2

    def port(item: int, towards: int) -> Point:
        """Where an arrow meets a box. Several share its side, in the order of their other ends."""
        is_above = depths[towards] < depths[item]
        others = sorted(steps.pred[item] if is_above else steps.succ[item], key=x.__getitem__)
        across = ((others.index(towards) + 1) / (len(others) + 1) - 0.5) * widths[item]
        return x[item] + across, middles[depths[item]] + heights[item] * (-0.5 if is_above else 0.5)

    routes = []
    for chain in chains:
        start, end = port(chain[0], chain[1]), port(chain[-1], chain[-2])
        across = [start[0], *x[chain[1:-1]], end[0]]
        # Straight down through each layer, so that an arrow turns only between them.
        route = [
            (position, middles[depths[item]] + side * bands[depths[item]] / 2)
            for item, position in zip(chain, across, strict=True)
            for side in (-1, 1)
        ]
        routes.append([start, *route[1:-1], end])
    return Layout({name: (x[n], middles[depths[n]]) for name, n in numbers.items()}, routes)


def _depths(graph: nx.DiGraph) -> dict[Hashable, int]:
    """Each node is below its parents, and next to its children if they are no fewer."""
    generations = enumerate(nx.topological_generations(graph))
    depths = {name: depth for depth, layer in generations for name in layer}
    for name in reversed(depths):
        if graph.out_degree(name) >= max(graph.in_degree(name), 1):
            depths[name] = min(depths[child] for child in graph[name]) - 1
    return depths


def _untangled(layers: _Layers, steps: nx.DiGraph) -> _Layers:
    """Sort each layer by its neighbours' mean place, down and up in turn. Keep the best sweep."""
    place = {item: index for layer in layers for index, item in enumerate(layer)}

    def crossings() -> int:
        total = 0
        for layer in layers[:-1]:
            ends = [(place[item], place[child]) for item in layer for child in steps.succ[item]]
            tops, bottoms = np.reshape(ends, (-1, 2)).T
            total += int(((tops[:, None] < tops) & (bottoms[:, None] > bottoms)).sum())
        return total

    best, fewest = [list(layer) for layer in layers], crossings()
    for sweep in range(_SWEEPS):
        links, order = (steps.succ, layers[::-1]) if sweep % 2 else (steps.pred, layers)
        for _, layer in pairwise(order):
            movable = [item for item in reversed(layer) if links[item]]  # so ties take turns
            means = {i: sum(place[j] for j in links[i]) / len(links[i]) for i in movable}
            ranked = iter(sorted(movable, key=means.__getitem__))
            layer[:] = [next(ranked) if item in means else item for item in layer]
            place.update({item: index for index, item in enumerate(layer)})
        if (count := crossings()) < fewest:
            best, fewest = [list(layer) for layer in layers], count
    return best


def _spread(layers: _Layers, steps: nx.DiGraph, widths: np.ndarray) -> np.ndarray:
    """Move each item towards its neighbours, as far as the order and the gaps in its layer let."""
    x = np.zeros(len(widths))
    guides = {item: [item, *nx.all_neighbors(steps, item)] for item in steps}
    # A waypoint follows the one above it alone, so that a long arrow runs straight down.
    guides |= {below: [above] for above, below in steps.edges if not widths[[above, below]].any()}
    for _ in range(_SWEEPS):
        for layer in filter(None, layers):
            packed = np.cumsum(widths[layer] + _GAP_ACROSS) - widths[layer] / 2
            wanted = [x[guides[item]].mean() for item in layer]
            x[layer] = packed + _nearest_ascending(wanted - packed)
    return x


def _nearest_ascending(values: np.ndarray) -> np.ndarray:
    """Isotonic regression. Importing SciPy's would take longer than a query and its pictures."""
    sums: list[float] = []
    counts: list[int] = []
    for total in values.tolist():
        count = 1
        while sums and sums[-1] / counts[-1] > total / count:
            total, count = total + sums.pop(), count + counts.pop()
        sums.append(total)
        counts.append(count)
    return np.repeat(np.divide(sums, counts), counts)
