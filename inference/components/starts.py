"""Good but independent starting states for chains and autoguides."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int
from numpyro.infer.util import constrain_fn, potential_energy, unconstrain_fn

from stickbreak.inference import truncation
from stickbreak.inference.chains import DEFAULT_CHAINS
from stickbreak.inference.components import seeding, sizing
from stickbreak.inference.components.engine import Engine, Program, State
from stickbreak.inference.components.sampler import BlockedSampler, Chain
from stickbreak.inference.gibbs.components import sample_prior
from stickbreak.inference.methods import NUTS, Gibbs
from stickbreak.inference.workers import Progress, in_parallel, uses_handlers
from stickbreak.models.base import NDArray, Sites
from stickbreak.models.families.base import ConjugateFamily
from stickbreak.models.prepared import Prepared
from stickbreak.models.random import as_key, new_seed
from stickbreak.models.rows import Rows

_REFINE_FROM_ROWS = 500
_UNREFINED_CLUSTERS = 7
_ADAM_STEPS = 400


def start_chains(
    engine: Engine,
    prepared: Prepared,
    sticks: int | None,
    method: NUTS | Gibbs,
    rng: np.random.Generator,
    progress: Progress,
) -> tuple[BlockedSampler, list[Chain]]:
    """A sampler on `sticks` sticks, or on as many as the starting partitions suggest, and its chains."""
    progress.begin("finding starts")
    count, may_grow = method.chains or DEFAULT_CHAINS, sticks is None
    num_rows, program = len(prepared.informative), prepared.program
    cap = engine.cap(num_rows)
    conjugate = isinstance(program.family, ConjugateFamily)
    refined = conjugate and num_rows > _REFINE_FROM_ROWS
    if refined:
        # Chains take about as many sweeps as there are rows to merge overlapping clusters; optimising is quicker.
        partitions = engine.partitions(prepared, sticks, count, rng, progress)
    else:
        partitions = [
            _seeded(prepared, min(sticks or cap // 2, engine.most_seeds(conjugate)), stream)
            for stream in rng.spawn(count)
        ]
    partitions = [np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels] for labels in partitions]
    clusters = [int(labels.max()) + 1 for labels in partitions]
    typical = float(np.median(clusters))
    concentration = sizing.likely_concentration(program, engine.customers(num_rows, typical), typical)
    if sticks is None:
        # The posterior holds more clusters than an optimum does, and growing later means compiling again.
        most = max(*clusters, 0 if refined else _UNREFINED_CLUSTERS)
        sticks = truncation.at_least(max(engine.sticks_for(program, num_rows, most), max(clusters) + 8), cap)
    sampler = BlockedSampler.of(engine, prepared, method, sticks, may_grow)
    program, rows = sampler.program, sampler.rows
    blank = engine.blank_state(program, concentration)

    def settle(inputs: tuple[NDArray, NDArray]) -> Chain:
        labels, seed = inputs
        pinned = np.pad(labels, (0, rows.weight.size - num_rows)).reshape(rows.weight.shape)
        state = blank._replace(seed=seed)
        if not conjugate:
            state = state._replace(params=_fit_components(program, rows, pinned, state))
        return sampler.settled(state, pinned)

    progress.begin("compiling")
    return sampler, in_parallel(settle, list(zip(partitions, new_seed(rng, count), strict=True)), progress)


def _seeded(prepared: Prepared, most: int, rng: np.random.Generator) -> Int[NDArray, "N"]:
    rows = seeding.shuffled(prepared, rng)
    labels = seeding.seed_labels(prepared, rows, min(int(rng.integers(4, 9)), most), most, rng)
    return np.asarray(labels[np.argsort(rows)])


@jax.jit
@uses_handlers
def _fit_components(program: Program, rows: Rows, labels: Int[Array, "blocks B"], state: State) -> Sites:
    """The most probable parameters given the labels, for a family with no conjugate update."""
    family = program.family
    prior: tuple[Any, Any, Any] = (family.prior, (program.truncation, state.hyper), {})

    def loss(free: Sites) -> Float[Array, ""]:
        coefficients = family.coefficients(constrain_fn(*prior, free))

        @jax.checkpoint
        def fit(inputs: tuple[Rows, Array]) -> Array:
            block, own = inputs
            return jnp.dot(jnp.take_along_axis(family.score(coefficients, block), own[None], 0)[0], block.weight)

        return jnp.asarray(potential_energy(*prior, free) - jax.lax.map(fit, (rows, labels)).sum())

    adam = optax.adam(optax.cosine_decay_schedule(0.3, _ADAM_STEPS), b2=0.9)

    def step(_: Array, carry: tuple[Sites, Any]) -> tuple[Sites, Any]:
        updates, memory = adam.update(jax.grad(loss)(carry[0]), carry[1])
        return optax.apply_updates(carry[0], updates), memory

    free = unconstrain_fn(*prior, sample_prior(as_key(state.seed), program, state.hyper))
    fitted: Sites = constrain_fn(*prior, jax.lax.fori_loop(0, _ADAM_STEPS, step, (free, adam.init(free)))[0])
    return fitted
