"""Compiled sweeps over tokens: from weights to scores, to marginals, and back to weights."""

import threading
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from stickbreak.models.base import NDArray
from stickbreak.models.tagging.weights import WeightIndex

_MANY = 5
_WIDEST = 200
_sweep = numba.njit(
    nogil=True, cache=True, error_model="numpy", fastmath={"contract", "reassoc"}, no_cfunc_wrapper=True, _nrt=False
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
    def of(cls, matrix: sparse.csr_array, index: WeightIndex) -> Places:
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
def _less_peaks(scores: Any, peaks: Any, shifted: Any) -> None:
    for token in range(len(shifted)):
        peak = -np.inf
        for label in range(shifted.shape[1]):
            peak = scores[token, label] if scores[token, label] > peak else peak
        peaks[token] = peak
        for label in range(shifted.shape[1]):
            shifted[token, label] = scores[token, label] - peak


@_sweep  # type: ignore[untyped-decorator]
def _pass(unary: Any, matrix: Any, resets: Any, step: int, arriving: Any, messages: Any, totals: Any) -> None:
    """Each token's message is its unary term times what arrives from its neighbour, and is scaled to sum to 1."""
    length, size = len(unary), np.uint64(unary.shape[1])
    for count in range(length):
        token = np.uint64(count if step > 0 else length - 1 - count)
        before = np.uint64(np.int64(token) - step)
        for label in range(size):
            arriving[token, label] = resets[token]
        for group in range(0 if resets[token] else len(matrix)):  # four rows at a time, as the rows are short
            a, b = messages[before, 4 * group], messages[before, 4 * group + 1]
            c, d = messages[before, 4 * group + 2], messages[before, 4 * group + 3]
            for label in range(size):
                arriving[token, label] += (a * matrix[group, 0, label] + b * matrix[group, 1, label]) + (
                    c * matrix[group, 2, label] + d * matrix[group, 3, label]
                )
        total = 0.0
        for label in range(size):
            total += arriving[token, label] * unary[token, label]
        totals[token], share = total, 1 / total
        for label in range(size):
            messages[token, label] = arriving[token, label] * unary[token, label] * share


def marginals(
    scores: Float[NDArray, "N K"], transitions: Float[NDArray, "K K"], starts: Bool[NDArray, "N"]
) -> tuple[Float[NDArray, "N"], Float[NDArray, "N K"], Float[NDArray, "K K"]] | None:
    """The chain kernel's `added`, `states` and `transitions`, several times sooner and with no shape to compile for.

    It takes only the case in which scaling cannot underflow: transition scores that all lie near each other, and a
    possible label at every token.
    """
    (length, size), peak = scores.shape, transitions.max()
    if not peak - transitions.min() < _WIDEST:
        return None
    (unary, from_before, from_after), (peaks, totals, spare) = np.empty((3, length, size)), np.empty((3, length))
    _less_peaks(scores, peaks, unary)
    if not np.isfinite(peaks).all():
        return None
    np.exp(unary, out=unary)
    padded, matrix, ends = size + -size % 4, np.exp(transitions - peak), np.append(starts[1:], True)
    (forward, backward), rows = np.zeros((2, length, padded)), np.zeros((2, padded, size))
    rows[:, :size] = matrix, matrix.T
    _pass(unary, rows[0].reshape(-1, 4, size), starts, 1, from_before, forward, totals)
    _pass(unary, rows[1].reshape(-1, 4, size), ends, -1, from_after, backward, spare)
    states = forward[:, :size] * from_after
    shares = 1 / (states @ np.ones(size))
    states *= shares[:, None]
    forward *= (shares * ~ends)[:, None]
    counts = (forward[:-1].T @ backward[1:])[:size, :size] * matrix
    return np.log(totals) + peaks + peak * ~starts, states, counts


@_sweep  # type: ignore[untyped-decorator]
def adagrad(touched: Any, gradient: Any, squares: Any, rates: Any, l1: Any, l2: Any, weights: Any) -> None:
    """A proximal step on the touched weights, which uses up their gradient."""
    for at in touched:
        squares[at] += gradient[at] ** 2
        step = rates[at] / np.sqrt(squares[at])
        moved = weights[at] - step * gradient[at]
        weights[at] = np.copysign(max(abs(moved) - step * l1[at], 0.0), moved) / (1 + step * l2[at])
        gradient[at] = 0


@cache
def compile_ahead() -> None:
    """Compile the sweeps, or load them, on a thread while the features are being found."""

    def call_each() -> None:
        none, vector, matrix = np.zeros(0, np.uint32), np.zeros(1), np.zeros((1, 1))
        places = Places(none.reshape(0, 2), none, none, none, np.zeros(0, np.float32))
        gather(*places, vector, vector, matrix)
        marginals(matrix, matrix, np.ones(1, bool))
        scatter(*places, matrix, vector)
        adagrad(none, *[vector] * 6)

    threading.Thread(target=call_each).start()
