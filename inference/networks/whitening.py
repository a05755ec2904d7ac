"""Coordinates in which a Markov network's posterior is about equally wide in all directions.

Many changes to the tables leave every probability as it was, so only the prior holds those, while the data pin the
others. Without these coordinates, trajectories grow longer with the root of the number of cases.
"""

from functools import reduce

import numpy as np
from jaxtyping import Float, Int

from stickbreak.inference.posterior import spread
from stickbreak.models.base import NDArray
from stickbreak.models.networks.junction import UNSEEN
from stickbreak.models.networks.kinds import MarkovNetwork
from stickbreak.models.networks.likelihood import Cases

MOST_ENTRIES = 2000
_ROWS = 5000


def _chances(column: Int[NDArray, "N"], size: int) -> Float[NDArray, "N S"]:
    """An unseen cell has the shares of the seen ones."""
    seen = column[:, None] == np.arange(size)
    return np.asarray(np.where(column[:, None] == UNSEEN, (seen.sum(0) + 1) / (seen.sum() + size), seen))


def _joint(first: Float[NDArray, "N A"], second: Float[NDArray, "N B"]) -> Float[NDArray, "N AB"]:
    return (first[:, :, None] * second[:, None]).reshape(len(first), -1)


def covariance_factor(network: MarkovNetwork, cases: Cases) -> Float[NDArray, "P P"]:
    """A case's information about the logs is roughly the covariance of the entries that cases meet."""
    count = len(cases.inverse)
    rows = cases.distinct[:, np.sort(cases.inverse)[spread(_ROWS, count)]]
    chances, start = list(map(_chances, rows, network.factors.sizes, strict=True)), np.ones((rows.shape[1], 1))
    met = np.hstack([reduce(_joint, (chances[at] for at in scope), start) for scope in network.factors.scopes])
    information = count * np.cov(met.T, bias=True) + np.eye(met.shape[1]) / network.scale**2
    values, vectors = np.linalg.eigh(information)
    # The symmetric root is unique, so a saved chain means the same on another machine.
    return np.asarray(vectors / np.sqrt(np.maximum(values, network.scale**-2)) @ vectors.T)
