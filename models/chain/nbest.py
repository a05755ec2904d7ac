"""The best few paths of one sequence."""

import heapq
from collections.abc import Callable, Iterator
from itertools import count

import numpy as np
from jaxtyping import Float, Int

from stickbreak.models.base import NDArray


def best_paths(
    prefixes: Float[NDArray, "T K"], into: Float[NDArray, "T K K"], most: int
) -> Iterator[Int[NDArray, "T"]]:
    """Up to `most` possible paths, best first, from `kernel.best_prefixes` and the transition scores into each step.

    Read from its end, a path is the best one but for some detours. So each is a better path with one more detour,
    earlier than those it had, and a heap of those candidates gives them in order.
    """
    length, size = prefixes.shape
    ties: Callable[[], int] = count().__next__
    heap: list[tuple[float, int, NDArray, int, int]] = [
        (0.0, ties(), np.full(length, -1), length - 1, int(prefixes[-1].argmax()))
    ]
    for left in reversed(range(most)):
        if not heap or prefixes[-1].max() == -np.inf:
            return
        loss, _, parent, turn, state = heapq.heappop(heap)
        path = parent.copy()
        path[turn] = state
        for step in range(turn, 0, -1):
            path[step - 1] = (prefixes[step - 1] + into[step, :, path[step]]).argmax()
            if path[step - 1] == parent[step - 1]:  # from here back they are the same
                break
        yield path
        heap = heapq.nsmallest(left, heap) if len(heap) > 4 * most else heap
        steps = np.arange(turn if parent[0] >= 0 else length)
        choices = prefixes[steps]
        choices[: length - 1] += into[steps[: length - 1] + 1, :, path[steps[: length - 1] + 1]]
        losses = choices[steps, path[steps]][:, None] - choices
        losses[steps, path[steps]] = np.inf
        for at in np.argsort(losses, None, kind="stable")[:left].tolist():
            if losses.flat[at] < np.inf:
                heapq.heappush(heap, (loss + float(losses.flat[at]), ties(), path, at // size, at % size))
