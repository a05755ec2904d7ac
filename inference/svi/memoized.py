"""Natural-gradient steps for a conjugate guide.

The guide's global factors are set by expected statistics, and a natural-gradient step of size one replaces those.
Each minibatch's statistics are remembered (Hughes and Sudderth, 2013), so a step replaces only its own share. There
is no learning rate, and the lower bound is known at every step, which is what lets merges and deletions be judged.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from stickbreak.inference.gibbs.components import hyper_log_density, totals_by_label
from stickbreak.inference.gibbs.scalars import log_scale_prior
from stickbreak.models.base import NDArray
from stickbreak.models.families.base import Family
from stickbreak.models.random import categorical
from stickbreak.models.rows import Rows

_FULL_BATCH_ROWS = 2**14
_BATCH_ROWS = 2**13
_LOG_CONCENTRATIONS = np.linspace(-9, 9, 361)
_HYPER_STEPS = np.r_[0, np.outer([-1, 1], 2.0 ** np.arange(-7, 2)).ravel()]
_HYPER_GRID = np.linspace(-8, 8, 321)


class Memory(NamedTuple):
    """What each minibatch contributed when it was last visited."""

    statistics: Float[Any, "batches T F"]
    counts: Float[Any, "batches *rows T"]
    entropy: Float[Any, "batches"]
    hyper: Float[Any, "H"]


class Expected(NamedTuple):
    """The expected coefficients and log weights, which give the responsibilities."""

    coefficients: Float[Any, "T F"]
    log_weights: Float[Any, "*rows T"]


class Outcome(NamedTuple):
    memory: Memory
    expected: Expected
    bound: Any
    steps: Any
    converged: Any


def lay_out(order: Int[NDArray, "N"], size: int | None, block_of: Callable[[int], int]) -> tuple[NDArray, NDArray]:
    """The row at each (batch, block, place), with -1 for padding, and each row's flat position among those."""
    num_rows = len(order)
    if size is None:
        size = -(-num_rows // (1 if num_rows <= _FULL_BATCH_ROWS else -(-num_rows // _BATCH_ROWS)))
    size = min(size, num_rows)
    block = block_of(size)
    padded = -(-size // block) * block
    batch, place = np.divmod(np.arange(num_rows), size)
    source = np.full((batch[-1] + 1, padded), -1)
    source[batch, place] = order
    return source.reshape(len(source), -1, block), batch * padded + place


def stacked[Batches: Rows](rows: Batches, count: int) -> Batches:
    """Blocks as `count` batches of blocks, on the device."""
    batches: Batches = jax.device_put(
        jax.tree.map(lambda array: array.reshape(count, len(array) // count, *array.shape[1:]), rows)
    )
    return batches


def random_batch[Batches: Rows](key: PRNGKeyArray, batches: Batches) -> Batches:
    count = len(batches.weight)
    return batches[jax.random.randint(key, (), 0, count) if count > 1 else 0]


def concentration_grid(program: Any, counts: Float[Array, "T"]) -> tuple[Array, Array]:
    """Log concentrations, and the log joint probability of each with the counts."""
    if not program.learns_concentration:
        return jnp.log(program.concentration)[None], program.sticks(program.concentration).log_evidence(counts)[None]
    grid = jnp.asarray(_LOG_CONCENTRATIONS)
    log_prior = log_scale_prior(program.concentration, grid) + np.log(np.diff(_LOG_CONCENTRATIONS[:2]))
    return grid, log_prior + program.sticks(jnp.exp(grid)).log_evidence(counts)


def climb(current: Float[Array, "H"], log_density: Callable[[Float[Array, "M H"]], Array]) -> Float[Array, "H"]:
    """The best of some nearby values, for each of H independent scalars."""
    return current + jnp.asarray(_HYPER_STEPS)[log_density(current + _HYPER_STEPS[:, None]).argmax(0)]


def hyper_step(
    family: Family, hyper: Float[Array, "H"], coefficients: Float[Array, "T F"], sizes: Float[Array, "T"]
) -> tuple[Float[Array, ""], Float[Array, "H"]]:
    """The log prior of the hyperparameters, and better ones."""
    means, scales = family.hyperprior()
    better = climb(hyper, lambda nearby: hyper_log_density(family, nearby, coefficients, jnp.minimum(sizes, 1)))
    return -(((hyper - means) / scales) ** 2).sum() / 2, better


@partial(jax.jit, static_argnums=(0, 1))
def ascend(
    local_step: Callable[..., tuple[Array, Array, Array]],
    global_step: Callable[[Any, Memory], tuple[Expected, Array, Array]],
    program: Any,
    batches: Rows,
    memory: Memory,
    active: int,
    steps: int,
    tolerance: float,
) -> Outcome:
    """Cycle through the first `active` batches, until a pass raises the bound by less than `tolerance`."""
    # Totals are summed afresh, since subtracting a far outlier's statistics would leave only rounding error.
    # Summing within groups of batches, then over the groups, keeps that cheap when the batches are many.
    count = len(memory.entropy)
    width = math.isqrt(count)

    def group_totals(memory: Memory, group: Array) -> list[Array]:
        members = group * width + np.arange(width)
        return [jnp.take(shares, members, 0, mode="fill", fill_value=0).sum(0) for shares in memory[:3]]

    def with_entry(memory: Memory, at: Array, entry: Sequence[Array], hyper: Array) -> Memory:
        statistics, counts, entropy = (old.at[at].set(new) for old, new in zip(memory[:3], entry, strict=True))
        return Memory(statistics, counts, entropy, hyper)

    def step(carry: tuple[Outcome, Memory]) -> tuple[Outcome, Memory]:
        outcome, groups = carry
        batch = outcome.steps % active
        expected, bound, hyper = global_step(program, groups)
        total, statistics, counts = local_step(program.family, *expected, batches[batch])
        entropy = total - (expected.coefficients * statistics).sum() - (expected.log_weights * counts).sum()
        memory = with_entry(outcome.memory, batch, (statistics, counts, entropy), hyper)
        known = (batch == 0) & (outcome.steps > 0)  # every batch has been visited since the last move
        converged = known & (jnp.abs(bound - outcome.bound) < tolerance)
        outcome = Outcome(memory, expected, jnp.where(known, bound, outcome.bound), outcome.steps + 1, converged)
        return outcome, with_entry(groups, batch // width, group_totals(memory, batch // width), hyper)

    start = Outcome(memory, Expected(memory.statistics[0], memory.counts[0]), -jnp.inf, 0, False)
    statistics, counts, entropy = jax.vmap(group_totals, (None, 0))(memory, jnp.arange(-(-count // width)))
    groups = Memory(statistics, counts, entropy, memory.hyper)
    return jax.lax.while_loop(lambda carry: (carry[0].steps < steps) & ~carry[0].converged, step, (start, groups))[0]


@jax.jit
def expected_coefficients(program: Any, hyper: Float[Array, "H"], statistics: Float[Array, "T F"]) -> Array:
    return jnp.asarray(program.family.expected_coefficients(hyper, statistics))


@jax.jit
def labelled_statistics(program: Any, batches: Rows, batch: int, labels: Int[Array, "blocks B"]) -> Array:
    """The statistics of one batch's rows by label, where -1 leaves a row out."""

    def add_block(total: Array, inputs: tuple[Rows, Array]) -> tuple[Array, None]:
        return total + totals_by_label(program.family.statistics(inputs[0]), inputs[1], program.truncation), None

    width = jax.eval_shape(program.family.statistics, batches[0][0]).shape[0]
    return jax.lax.scan(add_block, jnp.zeros((program.truncation, width)), (batches[batch], labels))[0]


@jax.jit
def merged_evidence_gain(
    program: Any, hyper: Float[Array, "H"], statistics: Float[Array, "T F"], partners: Int[Array, "T"]
) -> Float[Array, "T"]:
    both = jnp.concatenate([statistics, statistics + statistics[partners]])
    own, merged = program.family.log_evidence(hyper, both).reshape(2, -1)
    return jnp.asarray(merged - own - own[partners])


def grid_draw(key: PRNGKeyArray, grid: Float[Array, "M H"], log_density: Float[Array, "M H"]) -> Float[Array, "H"]:
    choice_key, jitter_key = jax.random.split(key)
    choice = categorical(choice_key, jnp.exp(log_density - log_density.max(0)))
    return grid[0] + (grid[1] - grid[0]) * (choice + jax.random.uniform(jitter_key, choice.shape) - 0.5)


def hyper_sampler(
    family: Family, hyper: Float[Array, "H"], coefficients: Float[Array, "T F"], sizes: Float[Array, "T"]
) -> Callable[[PRNGKeyArray], Float[Array, "H"]]:
    grid = hyper + _HYPER_GRID[:, None]
    return partial(
        grid_draw, grid=grid, log_density=hyper_log_density(family, grid, coefficients, jnp.minimum(sizes, 1))
    )
