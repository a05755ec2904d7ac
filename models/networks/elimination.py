"""The order in which variables are summed out, which fixes the cliques of the junction tree.

NetworkX's heuristics ignore the numbers of states, which decide the memory, and take longer than the inference itself.
"""

import heapq
import math
from collections.abc import Collection, Iterable, Sequence

type Scope = tuple[int, ...]
_WORTH_ANOTHER_TRY = 1e6


def _greedy(
    graph: dict[int, set[int]], sizes: Sequence[int], last: Collection[int], rule: str, most: float
) -> list[Scope]:
    """It stops at the first clique of over `most` cells."""

    def cost(variable: int) -> tuple[bool, float, float, int]:
        around = graph[variable]
        weight = sum(math.log(sizes[other]) for other in around)
        if rule == "weight" or weight > math.log(most):  # counting the fill takes the square of the neighbours
            fill = 0.0 if rule == "weight" else math.inf
        elif rule == "fill":
            fill = sum(len(around - graph[other]) - 1 for other in around)
        else:
            fill = sum(sizes[one] * sizes[other] for one in around for other in around - graph[one] if other != one)
        return variable in last, fill, round(weight + math.log(sizes[variable]), 9), variable

    costs = {variable: cost(variable) for variable in graph}
    queue, cliques = sorted(costs.values()), []
    while graph:
        entry = heapq.heappop(queue)
        if costs.get(variable := entry[-1]) != entry:
            continue
        around, changed = graph.pop(variable), set()
        del costs[variable]
        cliques.append((variable, *around))
        if cells(cliques[-1], sizes) > most:
            break
        for other in around:
            for new in around - graph[other] - {other}:
                changed |= graph[other] & graph[new]
            graph[other] |= around
            graph[other] -= {other, variable}
        # A hub's cost stays beyond reach until most of its neighbours are gone.
        for other in (changed | around) - {variable}:
            if len(graph[other]) < 64:
                costs[other] = cost(other)
                heapq.heappush(queue, costs[other])
    return cliques


def cells(scope: Iterable[int], sizes: Sequence[int]) -> int:
    return math.prod(sizes[variable] for variable in scope)


def cliques(
    scopes: Iterable[Scope], free: Collection[int], sizes: Sequence[int], last: Scope, most: float
) -> list[Scope]:
    """One for each `free` variable: it, then its neighbours in the order in which they go. Those of `last` go last, and
    share a clique. If some clique must have over `most` cells, the list ends with it."""
    graph: dict[int, set[int]] = {variable: set() for variable in free}
    for scope in (*scopes, last):
        for variable in (own := graph.keys() & scope):
            graph[variable] |= own - {variable}
    tries: list[tuple[int, list[Scope]]] = []
    for rule in ("fill", "weighted fill", "weight"):
        found = _greedy({variable: set(around) for variable, around in graph.items()}, sizes, last, rule, most)
        tries.append((sum(cells(clique, sizes) for clique in found), found))
        if tries[-1][0] < _WORTH_ANOTHER_TRY:
            break
    best = min(tries)[1]
    rank = {clique[0]: at for at, clique in enumerate(best)}
    return [tuple(sorted(clique, key=lambda variable: rank.get(variable, len(rank)))) for clique in best]
