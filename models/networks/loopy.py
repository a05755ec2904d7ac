"""Loopy belief propagation: approximate marginals, exact where the factor graph has no cycle."""

from collections import defaultdict

import numpy as np
from jaxtyping import Float, Int
from scipy.special import log_softmax, logsumexp, softmax

from stickbreak.models.base import NDArray
from stickbreak.models.networks.junction import NEVER, UNSEEN, Factors

MAX_SWEEPS = 1000
_TOLERANCE = 1e-9
_FLOOR = -1e4
"""For a message's logs. Taking `NEVER` out of a sum again would leave nothing of the rest."""


def propagate(factors: Factors, logs: Float[NDArray, "P"], case: Int[NDArray, "V"]) -> tuple[list[NDArray], bool, bool]:
    """The marginals, whether the messages settled, and whether they leave every factor a possible entry.

    All messages move at once, half of the way. Factors of one shape are worked together.
    """
    states, by_shape = np.arange(max(factors.sizes)), defaultdict(list)
    allowed = (states < np.array(factors.sizes)[:, None]) & ((case[:, None] == UNSEEN) | (case[:, None] == states))
    for scope, table in zip(factors.scopes, factors.split(logs), strict=True):
        by_shape[table.shape].append((scope, table))
    groups = [tuple(map(np.array, zip(*members, strict=True))) for shape, members in by_shape.items() if shape]
    messages = [[np.zeros((len(tables), size)) for size in tables.shape[1:]] for _, tables in groups]
    beliefs = given = np.where(allowed, 0.0, NEVER)
    for _ in range(MAX_SWEEPS):
        fresh, change, possible = given.copy(), 0.0, True
        for (scopes, tables), sent in zip(groups, messages, strict=True):
            axes = range(1, tables.ndim)
            received = [
                log_softmax(beliefs[own, : old.shape[1]] - old, 1) for own, old in zip(scopes.T, sent, strict=True)
            ]
            spread = [
                np.expand_dims(one, tuple(other for other in axes if other != axis))
                for axis, one in zip(axes, received, strict=True)
            ]
            possible &= bool(sum(spread, tables).max(tuple(axes)).min() > _FLOOR / 2)
            for at, old in enumerate(sent):
                total = logsumexp(
                    sum(spread[:at] + spread[at + 1 :], tables), tuple(axis for axis in axes if axis != at + 1)
                )
                new = np.maximum(log_softmax(total, 1), _FLOOR)
                change = max(change, np.abs(softmax(new, 1) - softmax(old, 1)).max())
                sent[at] = (new + old) / 2
                np.add.at(fresh[:, : old.shape[1]], scopes[:, at], sent[at])
        beliefs = fresh
        if change < _TOLERANCE:
            break
    marginals = [softmax(belief[:size]) for belief, size in zip(beliefs, factors.sizes, strict=True)]
    return marginals, bool(change < _TOLERANCE), possible
