"""The conjugate guide of a mixture: q(labels) q(components) q(sticks, concentration) q(hyperparameters)."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import xlogy
from jaxtyping import Array, Float, Int

from stickbreak.inference.gibbs.mixture import State
from stickbreak.inference.svi import memoized
from stickbreak.inference.svi.memoized import Expected, Memory
from stickbreak.models import kernel
from stickbreak.models.mixture import MixtureProgram
from stickbreak.models.random import as_key
from stickbreak.models.rows import Rows


def _global_step(program: Any, memory: Memory) -> tuple[Expected, Float[Array, ""], Float[Array, "H"]]:
    """The expectations, the bound and better hyperparameters, from a memory of any grouping of the batches."""
    family, counts = program.family, memory.counts.sum(0)
    order = jnp.argsort(-counts)  # the bound is highest with the largest clusters on the first sticks

    def evidence(expected: Expected) -> Array:
        sticks = jax.nn.logsumexp(memoized.concentration_grid(program, expected.log_weights[order])[1])
        return jnp.asarray(sticks + family.log_evidence(memory.hyper, expected.coefficients).sum())

    bound, expected = jax.value_and_grad(evidence)(Expected(memory.statistics.sum(0), counts))
    log_prior, hyper = memoized.hyper_step(family, memory.hyper, expected.coefficients, counts)
    return expected, bound + memory.entropy.sum() + log_prior, hyper


ascend = partial(memoized.ascend, kernel.expectation, _global_step)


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


class Guide(NamedTuple):
    """The fitted guide, with the largest cluster first."""

    statistics: Float[Any, "T F"]
    counts: Float[Any, "T"]
    hyper: Float[Any, "H"]
    coefficients: Float[Any, "T F"]
    log_chance_empty: Float[Any, "T"]
    count_variance: Float[Any, "T"]


def guide_sampler(program: Any, guide: Guide) -> Callable[[Array], State]:
    """A function from a seed to one draw."""
    family = program.family
    draw_hyper = memoized.hyper_sampler(family, guide.hyper, guide.coefficients, guide.counts)
    log_concentrations, log_joint = (array[:, None] for array in memoized.concentration_grid(program, guide.counts))

    def sample(seed: Array) -> State:
        hyper_key, concentration_key, sticks_key, params_key, empty_key, count_key = jax.random.split(as_key(seed), 6)
        concentration = program.concentration
        if program.learns_concentration:
            concentration = jnp.exp(memoized.grid_draw(concentration_key, log_concentrations, log_joint)[0])
        # A stick is empty with its exact probability under q(labels); other counts are normal about their mean.
        empty = jnp.log(jax.random.uniform(empty_key, guide.counts.shape)) < guide.log_chance_empty
        noise = jnp.sqrt(jnp.abs(guide.count_variance)) * jax.random.normal(count_key, empty.shape)
        return State(
            seed,
            concentration,
            program.sticks(concentration).sample_posterior(sticks_key, guide.counts),
            draw_hyper(hyper_key),
            family.sample_posterior(params_key, guide.hyper, guide.statistics),
            jnp.where(empty, 0, jnp.maximum((guide.counts + noise).round(), 1)),
        )

    return sample
