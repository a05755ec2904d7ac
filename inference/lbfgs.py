"""L-BFGS with an optional L1 penalty, which makes it Andrew and Gao's OWL-QN.

SciPy's has no such penalty, and at this size its bookkeeping takes as long as a gradient.
"""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg.blas import saxpy

from stickbreak.inference.checkpoints import Loop
from stickbreak.inference.workers import Progress
from stickbreak.models.base import NDArray

type Vector = Float[NDArray, "D"]
_HISTORY_BYTES = 2**27
PERIOD = 10
_SUFFICIENT = 1e-4
_MOST_TRIALS = 40


class Optimum(NamedTuple):
    point: Vector
    value: float
    steps: int
    converged: bool


class _Pair(NamedTuple):
    move: Vector
    change: Vector
    product: float


def _newton(slope: Vector, pairs: deque[_Pair]) -> Vector:
    """The slope times the remembered inverse curvature. Single precision is enough for a direction."""
    result, shares = slope.astype(np.float32), []
    for pair in reversed(pairs):
        shares.append(pair.move @ result / pair.product)
        saxpy(pair.change, result, a=-shares[-1])
    result *= pairs[-1].product / (pairs[-1].change @ pairs[-1].change) if pairs else 0.1
    for pair, share in zip(pairs, reversed(shares), strict=True):
        saxpy(pair.move, result, a=share - pair.change @ result / pair.product)
    return result


def _steepest(point: Vector, gradient: Vector, l1: float) -> Vector:
    """The subgradient that is nearest to zero."""
    return gradient + np.where(point == 0, -gradient.clip(-l1, l1), l1 * np.sign(point)) if l1 else gradient


def minimise(
    smooth: Callable[[Vector], tuple[float, Vector]],
    l1: float,
    point: Vector,
    units: Vector,
    budget: int,
    tolerance: float,
    progress: Progress,
) -> Optimum:
    """Of smooth(x) + l1 |x|. `units` are rough widths of the valley along each axis, and 0 holds a coordinate still."""

    def evaluate(point: Vector) -> tuple[float, Vector]:
        value, gradient = smooth(point)
        return value + (l1 and l1 * np.abs(point).sum()), gradient

    (value, gradient), inverse = evaluate(point), np.divide(1, units, out=np.zeros_like(units), where=units > 0)
    values, pairs = [value], deque[_Pair](maxlen=int(np.clip(_HISTORY_BYTES // point.nbytes, 6, 20)))

    def snapshot() -> tuple[Any, ...]:
        return point, gradient, np.array(values), *(np.array([pair[at] for pair in pairs]) for at in range(3))

    def converged() -> bool:
        return len(values) > PERIOD and bool(values[-PERIOD - 1] - values[-1] < tolerance * values[-1])

    loop = Loop(progress.checkpoints, snapshot, l1, budget, tolerance)
    while (step := len(values) - 1) < budget and not converged():
        slope = _steepest(point, gradient, l1)
        direction = _newton(slope * units, pairs) * units
        if l1:
            direction[(point == 0) & (direction * slope <= 0)] = 0
        for trial in range(_MOST_TRIALS):
            moved = point - direction / 3**trial if trial else point - direction
            if l1:
                moved[moved * point < 0] = 0
            (value, later), move = evaluate(moved), moved - point
            if value < values[-1] + _SUFFICIENT * min(slope @ move, 0):
                break
            if abs(slope @ direction) / 3**trial <= 1e-13 * max(1, values[-1]):  # rounding hides any gain
                return Optimum(point, values[-1], step, True)
        else:
            return Optimum(point, values[-1], step, False)
        both = (move * inverse).astype(np.float32), ((later - gradient) * units).astype(np.float32)
        if (product := float(both[0] @ both[1])) > 1e-30:  # partial labels can bend the objective the other way
            pairs.append(_Pair(*both, product))
        point, gradient = moved, later
        values.append(value)
        if saved := loop.turn(step + 1 == budget or converged()):
            point, gradient, values = saved[0], saved[1], saved[2].tolist()
            pairs = deque(map(_Pair, saved[3], saved[4], saved[5].tolist(), strict=True), pairs.maxlen)
        progress.advance(len(values) - 1 - step)
    return Optimum(point, values[-1], step, converged())
