"""The weights of groups that were not fitted, inferred from their rows under each posterior draw."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from stickbreak.inference.components.states import parameters
from stickbreak.inference.gibbs.mixture import count_labels
from stickbreak.inference.mixture.predictive import Predictor
from stickbreak.models.base import NDArray, float64
from stickbreak.models.dirichlet import sample_log_dirichlet
from stickbreak.models.families.base import Family
from stickbreak.models.hierarchy import Hierarchy
from stickbreak.models.random import as_key, new_seed
from stickbreak.models.rows import Rows

_SWEEPS = 20
_MOST_ROWS = 1000


def adapted(
    predictor: Predictor, values: Float[NDArray, "N D"], places: Int[NDArray, "N"], known: Int[NDArray, "L"]
) -> Predictor:
    """A predictor with one row of weights for each of L groups, where `known` is as from `Grouping.locate`."""
    hierarchy, tables = predictor.prepared.program.hierarchy, predictor.states["group_table"][:, known]
    assert hierarchy is not None
    new = known < hierarchy.spans[-1].start
    if new.any():
        rng = np.random.default_rng(0)
        rows = rng.permutation(np.flatnonzero(new[places]))
        rows = rows[np.argsort(places[rows], kind="stable")]
        rows = rows[np.arange(len(rows)) - np.searchsorted(places[rows], places[rows]) < _MOST_ROWS]
        strengths = _strengths(hierarchy, predictor.states["group_concentrations"], known[new])
        shapes = strengths[..., None] * np.exp(tables[:, new])
        packed = predictor.prepared.pack(values[rows], groups=(np.cumsum(new) - 1)[places[rows]])
        with float64():
            params, seeds = parameters(predictor.states), new_seed(rng, len(predictor))
            tables[:, new] = _infer(predictor.prepared.program.family, packed, params, shapes, seeds)
    return replace(predictor, states=predictor.states | {"group_table": tables}, groups=places)


def _strengths(hierarchy: Hierarchy, concentrations: Float[NDArray, "S C"], ancestors: NDArray) -> NDArray:
    """The concentration about each ancestor: for several new levels, the one that gives the same variance."""
    depths = np.searchsorted([span.start for span in hierarchy.spans], ancestors, "right")
    typical = np.asarray(hierarchy.by_level(concentrations))
    kept = np.cumprod((typical / (1 + typical))[:, ::-1], 1)[:, ::-1][:, depths]
    return np.asarray(kept / (1 - kept))


@jax.jit
def _infer(family: Family, rows: Rows, params: Any, shapes: Float[Array, "S L T"], seeds: Array) -> Array:
    def one(draw: Any) -> Array:
        own, prior, seed = draw
        coefficients = family.coefficients(own)

        def sweep(log_weights: Array, key: Array) -> tuple[Array, None]:
            label_key, weight_key = jax.random.split(key)
            counts = count_labels(label_key, family, coefficients, log_weights, rows)
            return sample_log_dirichlet(weight_key, prior + counts), None

        start = jnp.log(prior) - jnp.log(prior.sum(1, keepdims=True))
        return jax.lax.scan(sweep, start, jax.random.split(as_key(seed), _SWEEPS))[0]

    return jnp.asarray(jax.lax.map(one, (params, shapes, seeds)))
