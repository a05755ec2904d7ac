"""Sticks whose lengths depend on a covariate: the logit stick-breaking process."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import stickbreak as sb
from stickbreak.models import break_sticks

STICKS = 4


def outcome_at(age, sites):
    log_weights = break_sticks(sites["level"] + sites["trend"] * age[:, None])
    return dist.MixtureSameFamily(dist.Categorical(logits=log_weights), dist.Normal(sites["mean"], sites["sd"]))


def model(data):
    age, outcome = data
    sites = {
        "level": numpyro.sample("level", dist.Normal(0, 2).expand([STICKS - 1]).to_event(1)),
        "trend": numpyro.sample("trend", dist.Normal(0, 2).expand([STICKS - 1]).to_event(1)),
        "mean": numpyro.sample("mean", dist.Normal(0, 3).expand([STICKS]).to_event(1)),
        "sd": numpyro.sample("sd", dist.LogNormal(-0.5, 0.5)),
    }
    numpyro.sample("outcome", outcome_at(age, sites), obs=outcome)


def invariants(sites):
    """Sticks swap their labels, so the fit is judged on what it predicts."""
    return {"expected": outcome_at(jnp.array([-1.0, 0.0, 1.0]), sites).mean, "noise": sites["sd"]}


rng = np.random.default_rng(0)
age = rng.uniform(-2, 2, 200)
outcome = rng.normal(np.where(rng.logistic(size=200) < 2 * age, 2, -2), 0.5)

fit = sb.fit(model, (age, outcome), sb.NUTS(chains=2, draws=300, warmup=300), invariants=invariants)
print(fit.summary())
