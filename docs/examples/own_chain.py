"""A hand-written hidden chain of counts, which on each move draws its next state from shared sticks."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import stickbreak as sb
from stickbreak.models import HiddenMarkov, StickBreaking

STICKS = 4


def model(counts):
    log_weights = numpyro.sample("log_weights", StickBreaking(1.0, truncation=STICKS))
    rates = numpyro.sample("rates", dist.Gamma(2.0, 0.2).expand([STICKS]).to_event(1))
    moving = numpyro.sample("moving", dist.Beta(1.0, 5.0))
    transitions = jnp.log((1 - moving) * jnp.eye(STICKS) + moving * jnp.exp(log_weights))
    numpyro.sample("counts", HiddenMarkov(log_weights, transitions, dist.Poisson(rates), len(counts)), obs=counts)


def invariants(sites):
    weights = jnp.exp(sites["log_weights"])
    return {"mean_count": weights @ sites["rates"], "switch_rate": sites["moving"] * (1 - weights @ weights)}


counts = np.random.default_rng(0).poisson(np.tile(np.repeat([2, 15], 10), 6))
nuts = sb.fit(model, counts, sb.NUTS(chains=2, draws=400, warmup=300), invariants=invariants)
svi = sb.fit(model, counts, sb.SVI(steps=2000), invariants=invariants)

print(nuts.diagnose())
comparison = sb.compare(nuts, svi)
print(comparison.verdict)
comparison.report("own_chain.html")
