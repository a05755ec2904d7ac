"""Compiled sweeps over tokens: from weights to scores, and from marginals back to weights."""

from typing import Any, NamedTuple

import numba
import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from stickbreak.models.base import NDArray
from stickbreak.models.tagging.weights import WeightIndex

_MANY = 5
_sweep = numba.njit(
    nogil=True, cache=True, error_model="numpy", fastmath={"contract"}, no_cfunc_wrapper=True, _nrt=False
)


class Places(NamedTuple):
    """The attributes of a block, each with its weights and the tokens where it occurs.

    Indices are unsigned, which spares Numba's test for negative ones.
    """

    weight_spans: Int[NDArray, "A 2"]
    cells: Int[NDArray, "D"]
    bounds: Int[NDArray, "A+1"]
    tokens: Int[NDArray, "M"]
    values: Float[NDArray, "M"]

    @classmethod
    def of(cls, matrix: sparse.csr_array, index: WeightIndex) -> "Places":
        order = np.sort(matrix.indices.astype(np.int64) << 32 | np.arange(matrix.nnz))
        ids, entries = order >> 32, order & 0xFFFFFFFF
        firsts = np.flatnonzero(np.diff(ids, prepend=-1))
        tokens = np.repeat(np.arange(matrix.shape[0], dtype=np.uint32), np.diff(matrix.indptr))[entries]
        spans, bounds = index.bounds[ids[firsts, None] + [0, 1]], np.append(firsts, matrix.nnz)
        cells = index.cells.view(np.uint32)
        return cls(spans.astype(np.uint32), cells, bounds.astype(np.uint32), tokens, matrix.data[entries])


@_sweep  # type: ignore[untyped-decorator]
def gather(spans: Any, cells: Any, bounds: Any, tokens: Any, values: Any, weights: Any, row: Any, scores: Any) -> None:
    """An attribute with many weights is added as a whole `row`, which vectorises, and any other weight by weight."""
    width = np.uint64(len(row))
    for at in range(len(spans)):
        first, end, since, until = spans[at, 0], spans[at, 1], bounds[at], bounds[at + 1]
        if end - first == width:
            for place in range(since, until):
                token, value = tokens[place], values[place]
                for cell in range(width):
                    scores[token, cell] += value * weights[first + cell]
        elif (end - first) * _MANY < width or until - since == 1:
            for weight in range(first, end):
                for place in range(since, until):
                    scores[tokens[place], cells[weight]] += values[place] * weights[weight]
        else:
            for cell in range(width):
                row[cell] = 0
            for weight in range(first, end):
                row[cells[weight]] = weights[weight]
            for place in range(since, until):
                token, value = tokens[place], values[place]
                for cell in range(width):
                    scores[token, cell] += value * row[cell]


@_sweep  # type: ignore[untyped-decorator]
def scatter(spans: Any, cells: Any, bounds: Any, tokens: Any, values: Any, by_cell: Any, totals: Any) -> None:
    """The transpose of `gather`."""
    width = np.uint64(by_cell.shape[1])
    for at in range(len(spans)):
        first, end, since, until = spans[at, 0], spans[at, 1], bounds[at], bounds[at + 1]
        if end - first == width:
            for place in range(since, until):
                token, value = tokens[place], values[place]
                for cell in range(width):
                    totals[first + cell] += value * by_cell[token, cell]
        elif until - since == 1:
            for weight in range(first, end):
                totals[weight] += values[since] * by_cell[tokens[since], cells[weight]]
        else:
            for weight in range(first, end):
                total, cell = 0.0, cells[weight]
                for place in range(since, until):
                    total += values[place] * by_cell[tokens[place], cell]
                totals[weight] += total


@_sweep  # type: ignore[untyped-decorator]
def adagrad(touched: Any, gradient: Any, squares: Any, rates: Any, l1: Any, l2: Any, weights: Any) -> None:
    """A proximal step on the touched weights, which uses up their gradient."""
    for at in touched:
        squares[at] += gradient[at] ** 2
        step = rates[at] / np.sqrt(squares[at])
        moved = weights[at] - step * gradient[at]
        weights[at] = np.copysign(max(abs(moved) - step * l1[at], 0.0), moved) / (1 + step * l2[at])
        gradient[at] = 0
