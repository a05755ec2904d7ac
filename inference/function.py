"""Fitting a user's own NumPyro function."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array
from numpyro import handlers

from stickbreak.inference import chains
from stickbreak.inference.methods import NUTS, SVI, Method
from stickbreak.inference.nuts.generic import GenericNUTS
from stickbreak.inference.posterior import Arrays, Draw, Posterior
from stickbreak.inference.svi import autoguide, restarts
from stickbreak.inference.workers import Progress
from stickbreak.models.base import InputError, Sites

type Invariants = Sequence[str] | Callable[[Sites], Sites] | None


@dataclass(frozen=True)
class Function:
    """A NumPyro function with its arguments, and the quantities by which to judge its posterior."""

    model: Callable[..., Any]
    arguments: tuple[Any, ...]
    invariants: Invariants

    def __post_init__(self) -> None:
        if self.arguments and isinstance(data := self.arguments[0], dict) and len(data) > 1:
            names = list(inspect.signature(self.model).parameters)
            if set(data) <= set(names) and names[0] in data:
                raise InputError("a function is called as model(data); for keywords, give lambda data: model(**data)")

    def _trace(self, sites: Sites, seed: Any = 0) -> dict[str, Any]:
        model = handlers.substitute(handlers.seed(self.model, seed), sites)
        return dict(handlers.trace(model).get_trace(*self.arguments))

    @cached_property
    def _prior_trace(self) -> dict[str, Any]:
        starting = handlers.substitute(handlers.seed(self.model, 0), substitute_fn=numpyro.infer.init_to_sample)
        return dict(handlers.trace(starting).get_trace(*self.arguments))

    @cached_property
    def observed(self) -> Arrays:
        return {
            name: np.asarray(site["value"])
            for name, site in self._prior_trace.items()
            if site.get("is_observed") and np.size(site["value"])  # a factor observes nothing
        }

    @property
    def factors(self) -> list[str]:
        return [
            name for name, site in self._prior_trace.items() if site.get("is_observed") and name not in self.observed
        ]

    def _info(self) -> dict[str, Any]:
        sites = _unobserved(self._prior_trace)
        if not sites:
            raise InputError("the model has no latent site to infer")
        if callable(self.invariants):
            names = list(self.invariants(sites))
        else:
            names = [self.invariants] if isinstance(self.invariants, str) else list(self.invariants or sites)
            if unknown := [name for name in names if name not in sites]:
                raise InputError(f"the model has no site {unknown[0]!r}; it has {', '.join(sites)}")
        plates = {
            name: [frame.name for frame in sorted(site["cond_indep_stack"], key=lambda frame: frame.dim)]
            for name, site in self._prior_trace.items()
            if site["type"] == "sample" and len(site["cond_indep_stack"]) == np.ndim(site["value"]) > 0
        }
        return {"invariants": names, "dims": plates}

    def record(self, sites: Sites) -> Draw:
        derived = self.invariants(sites) if callable(self.invariants) else {}
        return Draw({name: jnp.asarray(value) for name, value in (sites | derived).items()}, {}, {})

    def _optimiser(self, method: SVI) -> autoguide.Optimiser:
        if method.batch_size:
            raise InputError("for your own function, take minibatches with numpyro.plate(subsample_size=...)")

        def record(sites: Sites, seed: Array) -> Draw:
            return self.record(_unobserved(self._trace(sites, jax.random.wrap_key_data(seed))))

        return autoguide.Optimiser(autoguide.Problem(self.model, self.arguments, record, ours=False), method)

    def fit(self, method: Method, seed: int, progress: Progress) -> Posterior:
        rng, info = np.random.default_rng(seed), self._info()
        if isinstance(method, SVI):
            runs = self._optimiser(method).restarts(method.restarts or 2, info, rng, progress)
            return restarts.best_of(runs, method.draws or restarts.DEFAULT_DRAWS, 0, rng, progress)
        if not isinstance(method, NUTS):
            raise InputError("Gibbs needs one of stickbreak's models; use NUTS or SVI for your own function")
        sampler = GenericNUTS(self.model, self.arguments, method, self.record, info)
        return chains.sample(sampler, sampler.start(method.chains or chains.DEFAULT_CHAINS, rng), progress)

    def extend(self, method: Any, earlier: Posterior, draws: int, progress: Progress) -> Posterior:
        if not callable(self.invariants) and set(earlier.quantities) - set(_unobserved(self._prior_trace)):
            raise InputError("this fit was made with an invariants function: pass that to load() as invariants=")
        if isinstance(method, SVI):
            return restarts.extend(self._optimiser(method).sampler, earlier, draws, progress)
        return GenericNUTS(self.model, self.arguments, method, self.record, earlier.info).extend(
            earlier, draws, progress
        )

    def log_likelihood(self, draws: Arrays, batch_ndims: int) -> Arrays:
        """The pointwise log-likelihood of each observed site."""
        seeded = handlers.seed(self.model, 0)
        pointwise = numpyro.infer.log_likelihood(seeded, draws, *self.arguments, batch_ndims=batch_ndims)
        return {name: np.asarray(pointwise[name]) for name in self.observed}


def _unobserved(trace: dict[str, Any]) -> Sites:
    return {
        name: site["value"]
        for name, site in trace.items()
        if site["type"] == "deterministic"
        or (site["type"] == "sample" and not site["is_observed"] and not site["fn"].is_discrete)
    }
