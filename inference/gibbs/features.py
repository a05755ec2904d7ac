"""The compiled steps of the buffet's Gibbs sampler, with the weights summed out.

Cells are divided by their noise, and missing or binary cells stand behind Gaussian ones. Then all columns' weights
have one posterior covariance, which follows each change by an update of rank one (Doshi-Velez and Ghahramani, 2009).
Features are kept in no order: the sticks' density is then alpha^K (min p)^alpha / prod p in their chances p.
"""

import math
from typing import Any, NamedTuple

from jaxtyping import Float, Int

from stickbreak.inference.native import inner, kernel, uniform
from stickbreak.models.base import NDArray
from stickbreak.models.random import GOLDEN

MISSING, REAL = 0, 2
"""Kinds of cell. A binary one is its sign: -1 or 1."""
_DEEP = -20.0


class Working(NamedTuple):
    """The last feature is the offset, which every row has."""

    has: Int[NDArray, "N K+1"]
    logits: Float[NDArray, "K"]
    cells: Float[NDArray, "N D"]
    kinds: Int[NDArray, "N D"]
    covariance: Float[NDArray, "K+1 K+1"]
    means: Float[NDArray, "K+1 D"]
    by_feature: Float[NDArray, "3 K+1"]
    by_column: Float[NDArray, "3 D"]
    column: Int[NDArray, "N"]
    stream: Int[NDArray, "1"]


@inner
def next_uniform(stream: Any) -> Any:
    """Above 0, so that it has a log."""
    stream[0] += GOLDEN
    return 1 - uniform(stream[0])


@inner
def _normal_above(stream: Any, low: Any) -> Any:
    """A standard normal variate above `low`, by rejection from the normal or an exponential (Robert, 1995)."""
    while low < 0.3:
        drawn = math.sqrt(-2 * math.log(next_uniform(stream))) * math.cos(2 * math.pi * next_uniform(stream))
        if drawn > low:
            return drawn
    rate = (low + math.sqrt(low * low + 4)) / 2
    while True:
        drawn = low - math.log(next_uniform(stream)) / rate
        if not -2 * math.log(next_uniform(stream)) < (drawn - rate) ** 2:  # a NaN ends the loop too
            return drawn


@inner
def row_score(cells: Any, kinds: Any, means: Any, sharpness: Any, factor: Any) -> Any:
    """A row's log probability, but for the normalisers of real cells. Cell d has the sd 1 / (factor sharpness[d])."""
    total, product = 0.0, 1.0
    for d in range(len(cells)):
        if kinds[d] == REAL:
            total -= ((cells[d] - means[d]) * sharpness[d] * factor) ** 2 / 2
        elif kinds[d] != MISSING:
            margin = kinds[d] * means[d] * sharpness[d] * factor
            if margin < _DEEP:
                total -= margin**2 / 2 + math.log(-margin * math.sqrt(2 * math.pi))
            else:
                product *= math.erfc(-margin * math.sqrt(0.5)) / 2
            if product < 1e-200:
                total, product = total + math.log(product), 1.0
    return total + math.log(product)


@inner
def _update(own: Any, direction: Any, residual: Any, scale: Any) -> None:
    for k in range(len(direction)):
        step = scale * direction[k]
        if step != 0:
            for j in range(len(direction)):
                own.covariance[k, j] += step * direction[j]
            for d in range(len(residual)):
                own.means[k, d] -= step * residual[d]


@inner
def _project(own: Any, amounts: Any, direction: Any, predicted: Any) -> Any:
    """Fill in covariance @ amounts and amounts @ means, and return the quadratic form."""
    form = 0.0
    for j in range(len(direction)):
        direction[j] = 0
    for d in range(len(predicted)):
        predicted[d] = 0
    for k in range(len(amounts)):
        if amounts[k] != 0:
            for j in range(len(direction)):
                direction[j] += amounts[k] * own.covariance[k, j]
            for d in range(len(predicted)):
                predicted[d] += amounts[k] * own.means[k, d]
    for k in range(len(amounts)):
        form += amounts[k] * direction[k]
    return form


@kernel
def sweep_rows(own: Working) -> None:
    """Offer each row each feature, with its missing and hidden cells summed out, and then redraw those.

    A rare feature is offered less often, which spares the work on empty sticks.
    """
    (amounts, direction, offers), (predicted, trial, ones) = own.by_feature, own.by_column
    for k in range(len(own.logits)):
        offers[k] = min(1.0, len(own.has) * math.exp(own.logits[k]))
    for d in range(len(ones)):
        ones[d] = 1
    for row in range(len(own.has)):
        cells, kinds, real = own.cells[row], own.kinds[row], 0
        for k in range(len(amounts)):
            amounts[k] = own.has[row, k]
        form = _project(own, amounts, direction, predicted)
        for d in range(len(cells)):
            trial[d] = cells[d] - predicted[d]
            real += kinds[d] == REAL
        _update(own, direction, trial, 1 / (1 - form))
        variance = 1 + _project(own, amounts, direction, predicted)
        score = row_score(cells, kinds, predicted, ones, variance**-0.5) - real * math.log(variance) / 2
        for k in range(len(own.logits)):
            sign = 1 - 2 * amounts[k]
            # Always flipping an even chance would make a cycle.
            if next_uniform(own.stream) > (0.9 * offers[k] if sign > 0 else 0.9):
                continue
            moved = variance + 2 * sign * direction[k] + own.covariance[k, k]
            for d in range(len(cells)):
                trial[d] = predicted[d] + sign * own.means[k, d]
            proposed = row_score(cells, kinds, trial, ones, moved**-0.5) - real * math.log(moved) / 2
            if math.log(next_uniform(own.stream)) < proposed - score + sign * (own.logits[k] - math.log(offers[k])):
                amounts[k] += sign
                own.has[row, k] = sign > 0
                variance, score = 1 + _project(own, amounts, direction, predicted), proposed
        spread = math.sqrt(variance)
        for d in range(len(cells)):
            if kinds[d] == MISSING:
                cells[d] = predicted[d] + spread * _normal_above(own.stream, -math.inf)
            elif kinds[d] != REAL:
                cells[d] = predicted[d] + kinds[d] * spread * _normal_above(
                    own.stream, -kinds[d] * predicted[d] / spread
                )
            trial[d] = cells[d] - predicted[d]
        _update(own, direction, trial, -1 / variance)


@inner
def _log_chance(logit: Any) -> Any:
    return min(logit, 0.0) - math.log1p(math.exp(-abs(logit)))


@inner
def _log_density(logit: Any, holders: Any, rows: Any, least: Any, concentration: Any) -> Any:
    """Of a feature's log odds and of which rows have it. `least` is the smallest log chance among the others."""
    log_chance = _log_chance(logit)
    return holders * log_chance + (rows - holders + 1) * (log_chance - logit) + concentration * min(log_chance, least)


@inner
def _offer_column(own: Any, k: Any, log_ratio: Any, signal: Any) -> Any:
    """Replace feature k by `own.column` with a Metropolis step, to which the prior and proposal give `log_ratio`."""
    (overlaps, direction, old), (predicted, residual, weights) = own.by_feature, own.by_column
    width, pivot, holders, strength = len(residual), own.covariance[k, k], 0.0, 0.0
    for j in range(len(overlaps)):
        overlaps[j], old[j] = 0, own.covariance[k, j]
    for d in range(width):
        residual[d], weights[d] = 0, own.means[k, d]
        strength += weights[d] ** 2
    for row in range(len(own.column)):
        if own.column[row]:
            holders += 1
            for j in range(len(overlaps)):
                overlaps[j] += own.has[row, j]
            for d in range(width):
                residual[d] += own.cells[row, d]
    overlaps[k] = 0
    # Without feature k, the covariance and the means lose their parts along `old`.
    precision = signal**-2 + holders - _project(own, overlaps, direction, predicted) + direction[k] ** 2 / pivot
    along, gain = direction[k] / pivot, -width * math.log(precision * pivot) / 2 - strength / pivot / 2
    for d in range(width):
        residual[d] -= predicted[d] - along * weights[d]
        gain += residual[d] ** 2 / precision / 2
    if not math.log(next_uniform(own.stream)) < gain + log_ratio:
        return False
    for j in range(len(old)):
        direction[j] -= along * old[j]
    for d in range(width):
        weights[d] = -weights[d]
    _update(own, old, weights, -1 / pivot)
    direction[k] = -1
    _update(own, direction, residual, 1 / precision)
    for row in range(len(own.column)):
        own.has[row, k] = own.column[row]
    return True


@kernel
def sweep_features(own: Working, holders: NDArray, concentration: float, signal: float) -> None:
    """For each feature: move its chance, offer a fresh one from the prior in its place, and offer its exclusive or
    with another. The last undoes features that are sums, differences or complements of the true ones."""
    rows, count, stream = len(own.has), len(own.logits), own.stream
    for k in range(count):
        least = 0.0
        for j in range(count):
            if j != k:
                least = min(least, _log_chance(own.logits[j]))
        for _ in range(3):
            reach = 5 / math.sqrt(0.5 + holders[k] * (rows - holders[k]) / rows)
            logit = own.logits[k] + reach * (2 * next_uniform(stream) - 1)
            gain = _log_density(logit, holders[k], rows, least, concentration)
            gain -= _log_density(own.logits[k], holders[k], rows, least, concentration)
            if math.log(next_uniform(stream)) < gain:
                own.logits[k] = logit
        for fresh in (True, False):
            new, log_ratio = 0, 0.0
            if fresh:
                # The prior's log chance is flat above the others' least, and exponential below it.
                log_chance = -next_uniform(stream) * (1 / concentration - least)
                if log_chance < least:
                    log_chance = least + math.log(next_uniform(stream)) / concentration
                logit, chance = log_chance - math.log(-math.expm1(log_chance)), math.exp(log_chance)
                for row in range(rows):
                    own.column[row] = next_uniform(stream) <= chance
                    new += own.column[row]
            else:
                others, other = 0, count
                for j in range(count + 1):
                    if j != k and holders[j]:
                        others += 1
                        if next_uniform(stream) * others <= 1:
                            other = j
                for row in range(rows):
                    own.column[row] = own.has[row, k] ^ own.has[row, other]
                    new += own.column[row]
                logit = own.logits[k] + math.log((new + 0.5) / (rows - new + 0.5))
                logit -= math.log((holders[k] + 0.5) / (rows - holders[k] + 0.5))
                log_ratio = _log_density(logit, new, rows, least, concentration)
                log_ratio -= _log_density(own.logits[k], holders[k], rows, least, concentration)
                if not (new and holders[k]):
                    continue
            if not (new or holders[k]) or _offer_column(own, k, log_ratio, signal):
                own.logits[k], holders[k] = logit, new
