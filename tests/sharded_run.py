"""Run by test_sharding.py in processes that have several devices. It prints results as JSON."""

import json
import sys
from contextlib import nullcontext

import jax
import numpy as np
from numpyro import handlers
from numpyro.infer.util import potential_energy, unconstrain_fn

import stickbreak as sb
from stickbreak.inference.components.run import engine_of
from stickbreak.models import HDP, HMM, DPMixture, HDPMixture, steps
from stickbreak.models.base import float64

RNG = np.random.default_rng(0)
VALUES = RNG.normal(np.repeat(RNG.integers(2, size=250) * 5.0, 10))
SEQUENCES = np.split(VALUES, np.sort(RNG.choice(np.arange(1, 2500), 20, replace=False)))
MIXTURE, CHAIN = DPMixture(truncation=4), HMM(2)
PROGRAMS = {
    "mixture": (MIXTURE, VALUES),
    "groups": (HDPMixture(truncation=4), SEQUENCES),
    "topics": (HDP(truncation=4), RNG.poisson(1.0, (7, 9))),
    "chain": (CHAIN, SEQUENCES),
}


def density_and_gradient(model, data):
    prepared = model.prepare(data)

    def prior_draw():
        trace = handlers.trace(handlers.seed(model, 1)).get_trace(prepared)
        sites = {name: site["value"] for name, site in trace.items() if site.get("is_observed") is False}
        return unconstrain_fn(model, (prepared,), {}, sites)

    rng = np.random.default_rng(1)
    free = jax.tree.map(lambda like: rng.normal(0, 0.5, like.shape), jax.eval_shape(prior_draw))
    both = jax.jit(jax.value_and_grad(lambda free: potential_energy(model, (prepared,), {}, free)))
    numbers = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(both(free))])
    return numbers.tolist(), "shard_map" in str(both.trace(free).jaxpr)


def sampled_counts():
    """The transitions of many paths drawn for two states that overlap, and their exact means."""
    prepared = CHAIN.prepare(SEQUENCES)
    family, state = prepared.program.family, engine_of(prepared).blank_state(prepared.program, 1.0)
    params = state.params | {"standard_mean": np.reshape([-0.3, 0.3], state.params["standard_mean"].shape)}
    rows, table = prepared.rows, np.log([[0.9, 0.1], [0.8, 0.2], [0.1, 0.9]])

    def counts(key):
        return rows.count(steps.sample_path(key, family, family.coefficients(params), table, rows), 2).ravel()

    drawn = jax.jit(lambda: jax.lax.map(counts, jax.random.split(jax.random.key(0), 400)))()
    exact = jax.jit(lambda: steps.expectation(family, family.coefficients(params), table, rows)[2].ravel())()
    return np.asarray(drawn).tolist(), np.asarray(exact).tolist()


def results(sharded):
    with sb.sharded() if sharded else nullcontext(), float64():
        found = {name: density_and_gradient(*pair) for name, pair in PROGRAMS.items()}
        guided = sb.fit(MIXTURE, VALUES, sb.SVI(steps=3, draws=20, restarts=1), progress=False)
        sampled = sb.fit(MIXTURE, VALUES, sb.Gibbs(1, 6, 2), progress=False)
        paths = sampled_counts()
    return found | {
        "step": np.concatenate([np.ravel(leaf) for leaf in guided.run.posterior.resume]).tolist(),
        "draws": sampled.run.posterior.quantities["log_density"].tolist(),
        "paths": paths,
    }


if __name__ == "__main__":
    address, process = sys.argv[1:]
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(address, 2, int(process), coordinator_bind_address=address)
    print(json.dumps(results(sharded=True) | {"devices": len(jax.devices())}))
