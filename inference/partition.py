"""The partition that minimises the expected variation of information to a set of sampled partitions.

With f(n) = n log n, that loss is sum_c f(n_c) - 2 E[sum_ck f(n_ck)] plus a constant, where n_ck counts the
rows in our cluster c and a draw's cluster k. It needs only those tables, never a matrix of row pairs.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.special import xlogy

from stickbreak.models.base import NDArray

_CANDIDATES = 20
_POLISHED = 3
_TINY = 1e-9


class _Loss:
    def __init__(self, draws: Int[NDArray, "S N"]) -> None:
        self.count, size = draws.shape
        cells = np.unique(draws.T + np.arange(self.count) * (int(draws.max()) + 1), return_inverse=True)[1]
        self.members = sparse.csr_array((np.ones(draws.size), cells.ravel(), np.arange(size + 1) * self.count))
        self.f = xlogy(np.arange(2 * size + 2), np.arange(2 * size + 2))

    def tables(self, labels: Int[NDArray, "N"]) -> tuple[Int[NDArray, "C"], Int[NDArray, "cells C"]]:
        """Cluster sizes and the stacked tables, with one empty cluster at the end."""
        clusters, cells = labels.max() + 2, self.members.shape[1]
        flat = self.members.indices * clusters + np.repeat(labels, self.count)
        return np.bincount(labels, minlength=clusters), np.bincount(flat, minlength=cells * clusters).reshape(cells, -1)

    def by_cluster(self, sizes: Int[NDArray, "C"], table: Int[NDArray, "cells C"]) -> Float[NDArray, "C"]:
        return np.asarray(self.f[sizes] - 2 * self.f[table].sum(0) / self.count)

    def __call__(self, labels: Int[NDArray, "N"]) -> float:
        return float(self.by_cluster(*self.tables(labels)).sum())

    def with_rows_moved(self, labels: Int[NDArray, "N"]) -> Int[NDArray, "N"] | None:
        """Move at once every row that would gain alone, or as many of the best as still gain together."""
        sizes, table = self.tables(labels)
        step, rows = np.diff(self.f), np.arange(len(labels))
        joining = step[sizes] - 2 * (self.members @ step[table]) / self.count
        leaving = step[sizes - 1] - 2 * (self.members @ step[table - 1]) / self.count
        change = joining - leaving[rows, labels, None]
        change[rows, labels] = 0
        movers = np.argsort(change.min(1), kind="stable")[: np.count_nonzero(change.min(1) < -_TINY)]
        current = self.by_cluster(sizes, table).sum()
        while len(movers):
            moved = labels.copy()
            moved[movers] = change[movers].argmin(1)
            if self(moved) < current - _TINY:
                return moved
            movers = movers[: len(movers) // 2]
        return None

    def with_clusters_merged(self, labels: Int[NDArray, "N"]) -> Int[NDArray, "N"] | None:
        sizes, table = self.tables(labels)
        shares = table / np.maximum(sizes, 1)
        partners = (shares.T @ shares - 2 * self.count * np.eye(len(sizes))).argmax(1)
        own = self.by_cluster(sizes, table)
        change = self.by_cluster(sizes + sizes[partners], table + table[:, partners]) - own - own[partners]
        best = change.argmin()
        return np.where(labels == best, partners[best], labels) if change[best] < -_TINY else None


def by_size(labels: Int[NDArray, "N"]) -> Int[NDArray, "N"]:
    """Number the clusters from 0, largest first, and equal ones in order of appearance."""
    _, first, inverse, sizes = np.unique(labels, return_index=True, return_inverse=True, return_counts=True)
    return np.asarray(np.argsort(np.lexsort((first, -sizes)))[inverse])


def point_partition(draws: Int[NDArray, "S N"]) -> Int[NDArray, "N"]:
    """Local search by row moves and merges, from the best few of the draws."""
    loss = _Loss(draws)

    def polished(labels: Int[NDArray, "N"]) -> Int[NDArray, "N"]:
        while True:
            better = loss.with_clusters_merged(labels)
            if better is None and (better := loss.with_rows_moved(labels)) is None:
                return labels
            labels = by_size(better)

    candidates = sorted(map(by_size, draws[:: -(-len(draws) // _CANDIDATES)]), key=loss)
    return min([np.zeros(draws.shape[1], int), *map(polished, candidates[:_POLISHED])], key=loss)
