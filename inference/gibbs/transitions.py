"""The sticky franchise: a restaurant for each row of the table, with a customer for each transition.

A table in a state's own restaurant is owed either to the shared sticks or to the stickiness. Only the first kind
is a draw from the sticks (Fox, Sudderth, Jordan and Willsky, 2011).
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, logit
from jaxtyping import Array, Float, PRNGKeyArray

from stickbreak.inference.gibbs.franchise import redraw_top_concentration
from stickbreak.inference.gibbs.scalars import lattice_step, log_scale_prior
from stickbreak.models import concentration
from stickbreak.models.dirichlet import sample_log_dirichlet
from stickbreak.models.markov import Dynamics, MarkovProgram

type TablesOf = Callable[..., Float[Array, "1+K K"]]
type Move = Callable[[Float[Array, "1"], Callable[[Array], Array]], Float[Array, "1"]]
"""From a value and its log density to a drawn or a better value."""


class Tables(NamedTuple):
    served: Float[Array, "K"]
    """Those owed to the sticks, by state."""
    sticky: Float[Array, ""]


def first_dynamics(program: MarkovProgram, top: float) -> Dynamics:
    guesses = concentration.start(program.transition_concentration, 3.0), concentration.start(program.stickiness, 0.5)
    return Dynamics(np.float64(top), program.equal_weights, *map(np.float64, guesses))


def seat(key: Any, dynamics: Dynamics, counts: Float[Array, "1+K K"], tables_of: TablesOf) -> Tables:
    shapes = jnp.exp(dynamics.log_shapes)
    served = tables_of(key, counts, shapes, part=jnp.broadcast_to(shapes[0], shapes.shape))
    return Tables(served.sum(0), jnp.trace(tables_of(key, counts, shapes) - served, -1))


def _row_terms(alpha: Array, kappa: Array, counts: Float[Array, "1+K K"]) -> Array:
    totals = alpha + kappa * (np.arange(len(counts)) > 0)
    return (gammaln(totals) - gammaln(totals + counts.sum(1))).sum(-1)


def log_evidence(dynamics: Dynamics, counts: Float[Array, "1+K K"]) -> Float[Array, ""]:
    """The log probability of a path with these counts, the table summed out."""
    shapes, alpha = jnp.exp(dynamics.log_shapes), dynamics.transition_concentration
    cells = jnp.where(counts > 0, gammaln(shapes + counts) - gammaln(shapes), 0)
    return cells.sum() + _row_terms(alpha, alpha * jnp.exp(logit(dynamics.stickiness)), counts)


def log_prior(program: MarkovProgram, alpha: Array, stickiness: Array) -> Array:
    """The density of log alpha and of the log odds of the stickiness, where they are learned."""
    total = jnp.zeros_like(alpha * stickiness)
    if "transition_concentration" in program.learned:
        total += log_scale_prior(program.transition_concentration, jnp.log(alpha))
    if "stickiness" in program.learned:
        total += log_scale_prior(program.stickiness, jnp.log(stickiness)) + jnp.log1p(-stickiness)
    return total


def _where_finite(log_density: Array) -> Array:
    return jnp.where(jnp.isfinite(log_density), log_density, -jnp.inf)


def move_stickiness(program: MarkovProgram, dynamics: Dynamics, counts: Float[Array, "1+K K"], move: Move) -> Dynamics:
    """With the tables summed out, since given them a large kappa could hardly move."""
    if "stickiness" not in program.learned:
        return dynamics
    alpha, stays = dynamics.transition_concentration, jnp.diagonal(counts, -1)

    def log_density(log_odds: Float[Array, "M 1"]) -> Float[Array, "M 1"]:
        kappa = alpha * jnp.exp(log_odds)
        shapes = alpha * jnp.exp(dynamics.log_weights) + kappa
        evidence = (gammaln(shapes + stays) - gammaln(shapes)).sum(1) + _row_terms(alpha, kappa, counts)
        return _where_finite(evidence[:, None] + log_prior(program, alpha, jax.nn.sigmoid(log_odds)))

    return dynamics._replace(stickiness=jax.nn.sigmoid(move(logit(dynamics.stickiness)[None], log_density)[0]))


def move_alpha(
    program: MarkovProgram, dynamics: Dynamics, counts: Float[Array, "1+K K"], tables: Tables, move: Move
) -> Dynamics:
    """Kappa stays as it is, unless the stickiness is fixed."""
    if "transition_concentration" not in program.learned:
        return dynamics
    before = dynamics.transition_concentration

    def stickiness_at(alpha: Array) -> Array:
        held = "stickiness" not in program.learned
        return dynamics.stickiness if held else jax.nn.sigmoid(logit(dynamics.stickiness) + jnp.log(before / alpha))

    def log_density(log_alpha: Float[Array, "M 1"]) -> Float[Array, "M 1"]:
        alpha = jnp.exp(log_alpha)
        stickiness = stickiness_at(alpha)
        kappa = alpha * stickiness / (1 - stickiness)
        seating = tables.served.sum() * log_alpha + tables.sticky * jnp.log(kappa + 1e-300)
        return _where_finite(
            seating + _row_terms(alpha, kappa, counts)[:, None] + log_prior(program, alpha, stickiness)
        )

    alpha = jnp.exp(move(jnp.log(before)[None], log_density)[0])
    return dynamics._replace(transition_concentration=alpha, stickiness=stickiness_at(alpha))


def redraw_settings(
    key: PRNGKeyArray, program: MarkovProgram, dynamics: Dynamics, counts: Float[Array, "1+K K"], tables_of: TablesOf
) -> tuple[Dynamics, Float[Array, "K"]]:
    """The stickiness, the tables served and both concentrations. The sticks must be redrawn after them."""
    sticky_key, seat_key, alpha_key, top_key = jax.random.split(key, 4)
    dynamics = move_stickiness(program, dynamics, counts, partial(lattice_step, sticky_key))
    tables = seat(seat_key, dynamics, counts, tables_of)
    dynamics = move_alpha(program, dynamics, counts, tables, partial(lattice_step, alpha_key))
    top = redraw_top_concentration(top_key, program.concentration, 0.0, dynamics.concentration, tables.served)
    return dynamics._replace(concentration=top), tables.served


def redraw_weights(
    key: PRNGKeyArray, program: MarkovProgram, dynamics: Dynamics, served: Float[Array, "K"]
) -> Dynamics:
    if not program.is_infinite:
        return dynamics
    return dynamics._replace(log_weights=program.sticks(dynamics.concentration).sample_posterior(key, served))


def redraw_table(key: PRNGKeyArray, dynamics: Dynamics, counts: Float[Array, "1+K K"]) -> Float[Array, "1+K K"]:
    return sample_log_dirichlet(key, jnp.exp(dynamics.log_shapes) + counts)
