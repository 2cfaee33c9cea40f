"""The cheapest set of vertices that separates sources from sinks, by Dinitz's maximum flow.

SciPy has that algorithm, but takes longer to import than most derivatives spend in all the passes.
"""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import TypeVar

Vertex = TypeVar("Vertex")
UNCUTTABLE = 1 << 30

_Residual = list[dict[int, int]]  # what is left of each arc from each node, and of its reverse


def cheapest_cut(
    cost: Mapping[Vertex, int],
    edges: Iterable[tuple[Vertex, Vertex]],
    sources: Iterable[Vertex],
    sinks: Iterable[Vertex],
) -> set[Vertex]:
    """Of equally cheap cuts, the one nearest the sinks."""
    # Vertex k becomes an arc from node 2k to node 2k + 1, so that cutting it is cutting an arc.
    entrance = {vertex: 2 * index for index, vertex in enumerate(cost)}
    start, end = 2 * len(cost), 2 * len(cost) + 1
    arcs = {(entrance[v], entrance[v] + 1): price for v, price in cost.items()}
    arcs |= {(entrance[a] + 1, entrance[b]): UNCUTTABLE for a, b in edges}
    arcs |= {(start, entrance[v]): UNCUTTABLE for v in sources}
    arcs |= {(entrance[v] + 1, end): UNCUTTABLE for v in sinks}
    residual: _Residual = [{} for _ in range(end + 1)]
    for (tail, head), capacity in arcs.items():
        residual[tail][head] = capacity
        residual[head].setdefault(tail, 0)
    while start in (near := _distances_to(end, residual)):
        _block(start, end, residual, near)
    return {v for v, node in entrance.items() if node + 1 in near and node not in near}


def _distances_to(end: int, residual: _Residual) -> dict[int, int]:
    distances, reached = {end: 0}, [end]
    for node in reached:  # grows meanwhile
        for other in residual[node]:
            if other not in distances and residual[other][node]:
                distances[other] = distances[node] + 1
                reached.append(other)
    return distances


def _block(start: int, end: int, residual: _Residual, distances: Mapping[int, int]) -> None:
    """Fills every shortest path."""
    untried: dict[int, list[int]] = {}
    path = [start]
    while path:
        if (node := path[-1]) == end:
            steps = list(pairwise(path))
            flow = min(residual[tail][head] for tail, head in steps)
            for tail, head in steps:
                residual[tail][head] -= flow
                residual[head][tail] += flow
            path = [start]
            continue
        if node not in untried:
            untried[node] = [n for n in residual[node] if distances.get(n) == distances[node] - 1]
        onward = untried[node]
        while onward and (not residual[node][onward[-1]] or untried.get(onward[-1]) == []):
            onward.pop()
        if onward:
            path.append(onward[-1])
        else:
            path.pop()
