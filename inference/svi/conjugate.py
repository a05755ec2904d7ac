"""Natural-gradient steps for the conjugate guide of a mixture.

The guide is q(labels) q(components) q(sticks, concentration) q(hyperparameters). Its global factors are set
by expected statistics, and a natural-gradient step of size one replaces those. Each minibatch's statistics
are remembered (Hughes and Sudderth, 2013), so a step replaces only its own share. There is no learning rate,
and the lower bound is exact at every step, which is what lets merges and deletions be judged.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import xlogy
from jaxtyping import Array, Float, Int, PRNGKeyArray

from stickbreak.inference.gibbs.mixture import State, hyper_log_density, totals_by_label
from stickbreak.inference.gibbs.scalars import log_scale_prior
from stickbreak.models import kernel
from stickbreak.models.mixture import MixtureProgram
from stickbreak.models.random import as_key, categorical
from stickbreak.models.rows import Rows

_LOG_CONCENTRATIONS = np.linspace(-9, 9, 361)
_HYPER_STEPS = np.r_[0, np.outer([-1, 1], 2.0 ** np.arange(-7, 2)).ravel()]
_HYPER_GRID = np.linspace(-8, 8, 321)


class Memory(NamedTuple):
    """What each minibatch contributed when it was last visited."""

    statistics: Float[Any, "batches T F"]
    counts: Float[Any, "batches T"]
    entropy: Float[Any, "batches"]
    hyper: Float[Any, "H"]


class Expected(NamedTuple):
    """The expected coefficients and log weights, which give the responsibilities."""

    coefficients: Float[Any, "T F"]
    log_weights: Float[Any, "T"]


class Outcome(NamedTuple):
    memory: Memory
    expected: Expected
    bound: Any
    steps: Any
    converged: Any


def _concentration_grid(program: MixtureProgram, counts: Float[Array, "T"]) -> tuple[Array, Array]:
    """Log concentrations, and the log joint probability of each with the counts."""
    if not program.learns_concentration:
        return jnp.log(program.concentration)[None], program.sticks(program.concentration).log_evidence(counts)[None]
    grid = jnp.asarray(_LOG_CONCENTRATIONS)
    log_prior = log_scale_prior(program.concentration, grid) + np.log(np.diff(_LOG_CONCENTRATIONS[:2]))
    return grid, log_prior + program.sticks(jnp.exp(grid)).log_evidence(counts)


def _global_step(program: Any, memory: Memory) -> tuple[Expected, Float[Array, ""], Float[Array, "H"]]:
    """The expectations, the bound and better hyperparameters, from a memory of any grouping of the batches."""
    family, counts = program.family, memory.counts.sum(0)
    order = jnp.argsort(-counts)  # the bound is highest with the largest clusters on the first sticks

    def evidence(expected: Expected) -> Array:
        sticks = jax.nn.logsumexp(_concentration_grid(program, expected.log_weights[order])[1])
        return jnp.asarray(sticks + family.log_evidence(memory.hyper, expected.coefficients).sum())

    bound, expected = jax.value_and_grad(evidence)(Expected(memory.statistics.sum(0), counts))
    means, scales = family.hyperprior()
    bound += memory.entropy.sum() - (((memory.hyper - means) / scales) ** 2).sum() / 2
    nearby = memory.hyper + _HYPER_STEPS[:, None]
    best = hyper_log_density(family, nearby, expected.coefficients, jnp.minimum(counts, 1)).argmax(0)
    return expected, bound, memory.hyper + jnp.asarray(_HYPER_STEPS)[best]


@jax.jit
def ascend(
    program: MixtureProgram, batches: Rows, memory: Memory, active: int, steps: int, tolerance: float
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
        expected, bound, hyper = _global_step(program, groups)
        total, statistics, counts = kernel.expectation(program.family, *expected, batches[batch])
        entropy = total - (expected.coefficients * statistics).sum() - expected.log_weights @ counts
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


class Survey(NamedTuple):
    """What one pass learns about the responsibilities."""

    log_density: Float[Any, "*batches blocks B"]
    labels: Int[Any, "*batches blocks B"]
    merged_entropy_loss: Float[Any, "T"]
    log_chance_empty: Float[Any, "T"]
    count_variance: Float[Any, "T"]


@jax.jit
def survey(program: MixtureProgram, batches: Rows, batch: int, expected: Expected, partners: Int[Array, "T"]) -> Survey:
    def one_block(block: Rows) -> Survey:
        log_density, shares = kernel.responsibilities(program.family, *expected, block)
        shares = shares * block.weight
        merged, own = shares + shares[partners], xlogy(shares, shares).sum(1)
        return Survey(
            jnp.where(block.weight > 0, log_density + program.family.log_base(block), jnp.inf),
            shares.argmax(0),
            xlogy(merged, merged).sum(1) - own - own[partners],
            jnp.log1p(-jnp.minimum(shares, 1)).sum(1),
            (shares * (1 - shares)).sum(1),
        )

    blocks = jax.lax.map(one_block, batches[batch])
    return Survey(*blocks[:2], *(total.sum(0) for total in blocks[2:]))


@jax.jit
def merged_evidence_gain(
    program: Any, hyper: Float[Array, "H"], statistics: Float[Array, "T F"], partners: Int[Array, "T"]
) -> Float[Array, "T"]:
    both = jnp.concatenate([statistics, statistics + statistics[partners]])
    own, merged = program.family.log_evidence(hyper, both).reshape(2, -1)
    return jnp.asarray(merged - own - own[partners])


class Guide(NamedTuple):
    """The fitted guide, with the largest cluster first."""

    statistics: Float[Any, "T F"]
    counts: Float[Any, "T"]
    hyper: Float[Any, "H"]
    coefficients: Float[Any, "T F"]
    log_chance_empty: Float[Any, "T"]
    count_variance: Float[Any, "T"]


def _grid_draw(key: PRNGKeyArray, grid: Float[Array, "M H"], log_density: Float[Array, "M H"]) -> Float[Array, "H"]:
    choice_key, jitter_key = jax.random.split(key)
    choice = categorical(choice_key, jnp.exp(log_density - log_density.max(0)))
    return grid[0] + (grid[1] - grid[0]) * (choice + jax.random.uniform(jitter_key, choice.shape) - 0.5)


def guide_sampler(program: Any, guide: Guide) -> Callable[[Array], State]:
    """A function from a seed to one draw."""
    family, hypers = program.family, guide.hyper + _HYPER_GRID[:, None]
    hyper_density = hyper_log_density(family, hypers, guide.coefficients, jnp.minimum(guide.counts, 1))
    log_concentrations, log_joint = (array[:, None] for array in _concentration_grid(program, guide.counts))

    def sample(seed: Array) -> State:
        hyper_key, concentration_key, sticks_key, params_key, empty_key, count_key = jax.random.split(as_key(seed), 6)
        concentration = program.concentration
        if program.learns_concentration:
            concentration = jnp.exp(_grid_draw(concentration_key, log_concentrations, log_joint)[0])
        # A stick is empty with its exact probability under q(labels); other counts are normal about their mean.
        empty = jnp.log(jax.random.uniform(empty_key, guide.counts.shape)) < guide.log_chance_empty
        noise = jnp.sqrt(jnp.abs(guide.count_variance)) * jax.random.normal(count_key, empty.shape)
        return State(
            seed,
            concentration,
            program.sticks(concentration).sample_posterior(sticks_key, guide.counts),
            _grid_draw(hyper_key, hypers, hyper_density),
            family.sample_posterior(params_key, guide.hyper, guide.statistics),
            jnp.where(empty, 0, jnp.maximum((guide.counts + noise).round(), 1)),
        )

    return sample
