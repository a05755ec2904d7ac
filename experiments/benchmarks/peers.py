"""The default one-column mixture as people write it by hand in NumPyro and in PyMC.

Both take standardised values and our prior's constants, so all sides sample the same posterior. Both return
draws of (concentration, weights, means, standard deviations) with leading axes (chain, draw).
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

from stickbreak.models.base import NDArray

CHAINS, WARMUP, DRAWS = 2, 1000, 2000
_DOF = 3.0
_SITES = ("concentration", "weights", "mean", "sd")


def stick_weights(fractions: Any) -> Any:
    return jnp.append(fractions, 1) * jnp.append(1, jnp.cumprod(1 - fractions))


def numpyro_nuts(values: NDArray, sticks: int, floor: float, seed: int) -> list[NDArray]:
    def model() -> None:
        concentration = numpyro.sample("concentration", dist.Gamma(2, 2))
        fractions = numpyro.sample("fractions", dist.Beta(1, concentration).expand([sticks - 1]))
        variance, mean_precision = numpyro.sample("hyper", dist.LogNormal(-2, 2.5).expand([2]))
        precision = numpyro.sample(
            "precision", dist.Gamma(_DOF / 2, _DOF * (floor + variance) / 2).expand([sticks])
        )
        sd = numpyro.deterministic("sd", precision**-0.5)
        mean = numpyro.sample("mean", dist.Normal(0, sd / jnp.sqrt(floor / 4 + mean_precision)))
        weights = numpyro.deterministic("weights", stick_weights(fractions))
        mixture = dist.MixtureSameFamily(
            dist.Categorical(weights, validate_args=False), dist.Normal(mean, sd)
        )
        numpyro.sample("obs", mixture, obs=values)

    mcmc = MCMC(NUTS(model), num_warmup=WARMUP, num_samples=DRAWS, num_chains=CHAINS, progress_bar=False)
    mcmc.run(jax.random.key(seed))
    draws = mcmc.get_samples(group_by_chain=True)
    return [np.asarray(draws[name], float) for name in _SITES]


def pymc_nutpie(values: NDArray, sticks: int, floor: float, seed: int) -> list[NDArray]:
    import nutpie
    import pymc as pm

    with pm.Model() as model:
        concentration = pm.Gamma("concentration", 2, 2)
        weights = pm.StickBreakingWeights("weights", concentration, sticks - 1)
        hyper = pm.LogNormal("hyper", -2, 2.5, shape=2)
        precision = pm.Gamma("precision", _DOF / 2, _DOF * (floor + hyper[0]) / 2, shape=sticks)
        sd = pm.Deterministic("sd", precision**-0.5)
        mean = pm.Normal("mean", 0, sd / pm.math.sqrt(floor / 4 + hyper[1]))
        pm.NormalMixture("obs", weights, mean, sd, observed=values)
    compiled = nutpie.compile_pymc_model(model)
    trace = nutpie.sample(compiled, draws=DRAWS, tune=WARMUP, chains=CHAINS, seed=seed, progress_bar=False)
    return [trace.posterior[name].to_numpy() for name in _SITES]
