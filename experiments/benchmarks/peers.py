"""The peers: mixtures as people write them by hand in NumPyro and PyMC, and scikit-learn's.

The one-column samplers take standardised values and our prior's constants, so all sides have the same
posterior. They return draws of (concentration, weights, means, sds) with leading axes (chain, draw).
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS
from scipy import special, stats
from sklearn.mixture import BayesianGaussianMixture

from stickbreak.inference.components.states import large_size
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
        precision = numpyro.sample("precision", dist.Gamma(_DOF / 2, _DOF * (floor + variance) / 2).expand([sticks]))
        sd = numpyro.deterministic("sd", precision**-0.5)
        mean = numpyro.sample("mean", dist.Normal(0, sd / jnp.sqrt(floor / 4 + mean_precision)))
        weights = numpyro.deterministic("weights", stick_weights(fractions))
        mixture = dist.MixtureSameFamily(dist.Categorical(weights, validate_args=False), dist.Normal(mean, sd))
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


def sampler(name: str) -> Callable[[NDArray, int, float, int], list[NDArray]]:
    """The named sampler, with its libraries already imported."""
    if name == "numpyro":
        return numpyro_nuts
    for library in ("pymc", "nutpie"):
        import_module(library)
    return pymc_nutpie


def invariants(values: NDArray, probes: list[int], concentration: NDArray, *components: NDArray) -> dict[str, NDArray]:
    """The quantities by which our own samplers are judged, from a peer's draws."""
    rng, found = np.random.default_rng(0), []
    for weights, mean, sd in zip(*(array.reshape(-1, array.shape[-1]) for array in components), strict=True):
        joint = weights * np.exp(-(((values[:, None] - mean) / sd) ** 2) / 2) / sd
        cumulative = joint.cumsum(1)
        counts = np.bincount((cumulative < rng.random((len(values), 1)) * cumulative[:, -1:]).sum(1))
        log_density = np.log(cumulative[:, -1])
        found.append(
            [(counts > 0).sum(), (counts >= large_size(len(values))).sum(), log_density.mean(), *log_density[probes]]
        )
    return {"concentration": concentration, "others": np.reshape(found, (*concentration.shape, -1))}


def numpyro_full_mixture(values: NDArray, sticks: int) -> None:
    dim = values.shape[1]
    concentration = numpyro.sample("concentration", dist.Gamma(2, 2))
    fractions = numpyro.sample("fractions", dist.Beta(1, concentration).expand([sticks - 1]))
    with numpyro.plate("stick", sticks):
        mean = numpyro.sample("mean", dist.Normal(0, 2).expand([dim]).to_event(1))
        sd = numpyro.sample("sd", dist.LogNormal().expand([dim]).to_event(1))
        correlation = numpyro.sample("correlation", dist.LKJCholesky(dim, 2.0))
    components = dist.MultivariateNormal(mean, scale_tril=sd[..., None] * correlation, validate_args=False)
    weights = dist.Categorical(stick_weights(fractions), validate_args=False)
    numpyro.sample("obs", dist.MixtureSameFamily(weights, components), obs=values)


def fit_sklearn(values: NDArray, components: int) -> BayesianGaussianMixture:
    fitted = BayesianGaussianMixture(n_components=components, max_iter=20_000, random_state=0).fit(values)
    if not fitted.converged_:
        raise RuntimeError("scikit-learn did not converge")
    return fitted


def sklearn_log_densities(fitted: BayesianGaussianMixture, values: NDArray) -> list[NDArray]:
    """The density at its point estimate, and its Student-t predictive. Its own `score` is not normalised."""
    df = fitted.degrees_of_freedom_ + 1 - values.shape[1]
    widening = fitted.degrees_of_freedom_ * (1 + 1 / fitted.mean_precision_) / df
    normals = map(stats.multivariate_normal, fitted.means_, fitted.covariances_, strict=True)
    students = map(stats.multivariate_t, fitted.means_, widening[:, None, None] * fitted.covariances_, df, strict=True)
    return [
        special.logsumexp([law.logpdf(values) for law in laws], axis=0, b=fitted.weights_[:, None])
        for laws in (normals, students)
    ]
