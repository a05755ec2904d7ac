"""The sticky franchise: a restaurant for each row of the table, with a customer for each transition.

A table in a state's own restaurant is owed either to the shared sticks or to the stickiness. Only the first kind
is a draw from the sticks (Fox, Sudderth, Jordan and Willsky, 2011).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, logit, xlogy
from jaxtyping import Array, Float, Int, PRNGKeyArray

from stickbreak.inference.gibbs.franchise import redraw_top_concentration
from stickbreak.inference.gibbs.scalars import lattice_step, log_scale_prior
from stickbreak.models import concentration
from stickbreak.models.dirichlet import sample_log_dirichlet
from stickbreak.models.markov import Dynamics, MarkovProgram

Along = Callable[[Float[Array, "M 1"]], Float[Array, "M 1"]]


class Tables(NamedTuple):
    served: Float[Array, "K"]
    """Those owed to the sticks, by state."""
    sticky: Float[Array, ""]


def first_dynamics(program: MarkovProgram, top: float) -> Dynamics:
    guesses = concentration.start(program.transition_concentration, 3.0), concentration.start(program.stickiness, 0.5)
    return Dynamics(np.float64(top), program.equal_weights, *map(np.float64, guesses))


def seat(key: Any, dynamics: Dynamics, counts: Float[Array, "1+K K"], tables_of: Callable[..., Array]) -> Tables:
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


def move_settings(
    program: MarkovProgram,
    dynamics: Dynamics,
    counts: Float[Array, "1+K K"],
    tables: Tables,
    choose: Callable[[Int[Array, ""], Along], Float[Array, "1"]],
) -> Dynamics:
    """Shift log alpha, then log kappa, by what `choose` makes of the log density of a shift."""
    learns_alpha, learns_kappa = (name in program.learned for name in ("transition_concentration", "stickiness"))
    directions = np.array([[1.0, -1.0 * learns_kappa]] * learns_alpha + [[0.0, 1.0]] * learns_kappa)

    def shifted(now: Dynamics, shift: Array, direction: Array) -> tuple[Array, Array]:
        stickiness = jax.nn.sigmoid(logit(now.stickiness) + shift * direction[1])
        return now.transition_concentration * jnp.exp(shift * direction[0]), stickiness

    def along(index: Array, now: Dynamics) -> Dynamics:
        direction = jnp.asarray(directions)[index]

        def log_density(shifts: Float[Array, "M 1"]) -> Float[Array, "M 1"]:
            alpha, stickiness = shifted(now, shifts, direction)
            kappa = alpha * stickiness / (1 - stickiness)
            seating = tables.served.sum() * jnp.log(alpha) + xlogy(tables.sticky, kappa + 1e-300)
            total = seating + _row_terms(alpha, kappa, counts)[:, None] + log_prior(program, alpha, stickiness)
            return jnp.where(jnp.isfinite(total), total, -jnp.inf)

        alpha, stickiness = shifted(now, choose(index, log_density)[0], direction)
        return now._replace(transition_concentration=alpha, stickiness=stickiness if learns_kappa else now.stickiness)

    moved: Dynamics = jax.lax.fori_loop(0, len(directions), along, dynamics) if len(directions) else dynamics
    return moved


def redraw_settings(
    key: PRNGKeyArray, program: MarkovProgram, dynamics: Dynamics, counts: Float[Array, "1+K K"], tables: Tables
) -> Dynamics:
    """Both concentrations and the stickiness, with the sticks and the table summed out."""
    top_key, key = jax.random.split(key)
    top = redraw_top_concentration(top_key, program.concentration, 0.0, dynamics.concentration, tables.served)

    def choose(index: Array, log_density: Along) -> Array:
        return lattice_step(jax.random.fold_in(key, index), jnp.zeros(1), log_density)

    return move_settings(program, dynamics._replace(concentration=top), counts, tables, choose)


def redraw_weights(
    key: PRNGKeyArray, program: MarkovProgram, dynamics: Dynamics, served: Float[Array, "K"]
) -> Dynamics:
    if not program.is_infinite:
        return dynamics
    return dynamics._replace(log_weights=program.sticks(dynamics.concentration).sample_posterior(key, served))


def redraw_table(key: PRNGKeyArray, dynamics: Dynamics, counts: Float[Array, "1+K K"]) -> Float[Array, "1+K K"]:
    return sample_log_dirichlet(key, jnp.exp(dynamics.log_shapes) + counts)
