"""Independence, read from the graph alone."""

from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import Any

import networkx as nx


def active_trail(
    graph: nx.Graph, sources: Collection[str], targets: Collection[str], given: Collection[str]
) -> list[str] | None:
    """A shortest trail that `given` does not block, in a directed or an undirected graph.

    A walker's state is its variable, and whether it came down an arrow into it.
    """
    directed = graph.is_directed()
    opened = set(given).union(*(nx.ancestors(graph, name) for name in given)) if directed else set()

    def onward(state: tuple[str, bool]) -> Iterator[tuple[str, bool]]:
        name, from_parent = state
        if name not in given:
            yield from ((other, directed) for other in graph[name])
        if directed and (name in opened if from_parent else name not in given):
            yield from ((other, False) for other in graph.predecessors(name))

    queue = [(name, False) for name in sources]
    before: dict[tuple[str, bool], Any] = dict.fromkeys(queue)
    for state in queue:
        if state[0] in targets:
            trail = [state]
            while before[trail[-1]]:
                trail.append(before[trail[-1]])
            return [name for name, _ in reversed(trail)]
        queue += (fresh := [reached for reached in onward(state) if reached not in before])
        before |= dict.fromkeys(fresh, state)
    return None


def show_trail(graph: nx.Graph, trail: list[str]) -> str:
    def link(one: str, other: str) -> str:
        return "--" if not graph.is_directed() else "->" if graph.has_edge(one, other) else "<-"

    return trail[0] + "".join(f" {link(one, other)} {other}" for one, other in pairwise(trail))
