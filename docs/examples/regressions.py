"""A Dirichlet process mixture of straight lines."""

from dataclasses import dataclass

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import stickbreak as sb
from stickbreak.models import ConditionalFamily, DPMixture


@dataclass(frozen=True, eq=False)
class Line(ConditionalFamily):
    def prior(self, num_components, hyper):
        with numpyro.plate("line", num_components):
            return {
                "intercept": numpyro.sample("intercept", dist.Normal(0, 5)),
                "slope": numpyro.sample("slope", dist.Normal(0, 5).expand([self.dim - 1]).to_event(1)),
                "noise": numpyro.sample("noise", dist.LogNormal(-1, 1)),
            }

    def response(self, params, covariates):
        return dist.Normal(params["intercept"] + params["slope"] @ covariates, params["noise"])


rng = np.random.default_rng(0)
dose, slopes = rng.uniform(-2, 2, 120), np.repeat([2.0, -1.0], [80, 40])
table = pd.DataFrame({"dose": dose, "effect": slopes * dose + rng.normal(0, 0.3, 120)})  # the response comes last

fit = sb.fit(DPMixture(Line(), truncation=8), table, sb.NUTS(chains=2, draws=200))
print(fit.clusters())
print(fit.log_predictive(pd.DataFrame({"dose": [1, 1, 1], "effect": [2, 0.5, -1]})))  # of the effect, given the dose
