"""One NUTS trajectory under a given diagonal metric, with its step size tuned during warm-up."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import PRNGKeyArray
from numpyro.infer import hmc_util
from numpyro.infer.util import potential_energy

from stickbreak.models.base import Sites

MAX_DEPTH = 8
DEPTH_WITH_JUMPS = 4
_FIRST_STEP = 0.1
_, _adapt = hmc_util.dual_averaging()


class Tuning(NamedTuple):
    averaging: tuple[Any, ...]
    """The dual averaging state. Its first two entries are the log step size and its running average."""
    stats: dict[str, Any]


class Options(NamedTuple):
    warming: Any
    target_accept: float
    max_depth: int


def first_tuning() -> Tuning:
    log_step = np.log(_FIRST_STEP)
    stats = {
        "diverging": np.False_,
        "n_steps": np.int64(0),
        "acceptance_rate": np.float64(0),
        "step_size": np.float64(0),
    }
    return Tuning((log_step, log_step, np.float64(0), np.int64(0), log_step + 1), stats)


def move(
    key: PRNGKeyArray, target: Callable[[], Any], free: Sites, variances: Sites, tuning: Tuning, options: Options
) -> tuple[Sites, Tuning]:
    """From the unconstrained sites `free` of the NumPyro program `target` to new ones."""
    momentum_key, tree_key = jax.random.split(key)
    position, unravel = ravel_pytree(free)
    metric = ravel_pytree({name: jnp.broadcast_to(variances[name], value.shape) for name, value in free.items()})[0]
    start, advance = hmc_util.velocity_verlet(
        lambda flat: potential_energy(target, (), {}, unravel(flat)), hmc_util.euclidean_kinetic_energy
    )
    step_size = jnp.exp(jnp.where(options.warming, tuning.averaging[0], tuning.averaging[1]))
    tree = hmc_util.build_tree(
        advance,
        hmc_util.euclidean_kinetic_energy,
        start(position, jax.random.normal(momentum_key, position.shape) / jnp.sqrt(metric)),
        metric,
        step_size,
        tree_key,
        max_tree_depth=(options.max_depth, MAX_DEPTH),
    )
    accept = tree.sum_accept_probs / tree.num_proposals
    adapted = _adapt(options.target_accept - accept, tuning.averaging)
    stats = {
        "diverging": tree.diverging,
        "n_steps": tree.num_proposals,
        "acceptance_rate": accept,
        "step_size": step_size,
    }
    averaging = jax.tree.map(partial(jnp.where, options.warming), adapted, tuning.averaging)
    return unravel(tree.z_proposal), Tuning(averaging, stats)
