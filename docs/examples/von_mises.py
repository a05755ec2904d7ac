"""A family for angles, written once and used in three models."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import stickbreak as sb
from stickbreak.models import DPMixture, Family, HDPMixture, InfiniteHMM


@dataclass(frozen=True, eq=False)
class VonMises(Family):
    def prior(self, num_components, hyper):
        """An arrow's angle is the direction, and its length the concentration."""
        arrows = dist.Normal(0, 10).expand((num_components, self.dim, 2))
        return {"arrow": numpyro.sample("arrow", arrows.to_event(3))}

    def component(self, params):
        return dist.VonMises(**self.describe(params))

    def describe(self, params):
        x, y = params["arrow"][..., 0], params["arrow"][..., 1]
        return {"loc": jnp.arctan2(y, x), "concentration": jnp.hypot(x, y)}


# The first cluster lies across the cut at pi, where a Gaussian would see two.
angles = np.random.default_rng(0).vonmises(np.repeat([3.1, 0.5, 3.1], 30), 20.0)
method = sb.NUTS(chains=2, draws=50, warmup=50)

mixture = sb.fit(DPMixture(VonMises(), truncation=8), angles, method)
grouped = sb.fit(HDPMixture(VonMises(), truncation=8), [angles[:45], angles[45:]], method)
in_time = sb.fit(InfiniteHMM(VonMises(), truncation=8), angles, method)
print(mixture.labels, grouped.labels, in_time.segments(), sep="\n")
