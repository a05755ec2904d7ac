"""Between the buffet's two states: the sites that NUTS and SVI move, and the features that Gibbs does."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro import handlers
from numpyro.infer.util import unconstrain_fn

from stickbreak.inference.gibbs.buffet import FeatureState
from stickbreak.inference.workers import uses_handlers
from stickbreak.models.base import Module, Sites
from stickbreak.models.buffet import FeatureProgram, Parameters, log_absent
from stickbreak.models.random import categorical

_FIRST_LOGIT = 3.0


@dataclass(frozen=True, eq=False)
class FeatureTarget(Module):
    program: FeatureProgram
    values: Float[Any, "N D"]
    summed: bool
    """Otherwise the rows' features have independent beliefs, which SVI optimises along with its guide."""

    def __call__(self) -> None:
        if self.summed:
            self.program(self.values)
            return
        logits = numpyro.param("logits", jnp.zeros((len(self.values), self.program.truncation)))
        numpyro.factor("likelihood", self.program.bound(self.values, self.prior(), logits).sum())

    def prior(self) -> Parameters:
        return self.program.prior(self.values.shape[1])

    def lower(self, sites: Sites, key: PRNGKeyArray) -> tuple[FeatureState, bool]:
        own, program = handlers.substitute(self.prior, sites)(), self.program
        key, order_key = jax.random.split(key)
        if self.summed:
            scores = program.pattern_scores(self.values, own).T
            has = jnp.asarray(program.patterns)[categorical(key, jnp.exp(scores - scores.max(0)))]
        else:
            has = jax.random.bernoulli(key, jax.nn.sigmoid(sites["logits"]))
        settings = (jnp.asarray(sites.get(name, getattr(program, name)), float) for name in ("concentration", "signal"))
        # A sweep whose order follows the chances that it changes would not be exact.
        order = jax.random.permutation(order_key, program.truncation)
        shuffled = has[:, order].astype(jnp.uint8), own.log_chances[order], own.weights.at[:-1].set(own.weights[order])
        return FeatureState._make([*shuffled, own.noise, *settings]), False

    @jax.jit
    @uses_handlers
    def lift(self, state: FeatureState) -> Sites:
        order = jnp.argsort(-state.log_chances)
        left = jnp.concatenate([jnp.zeros(1), state.log_chances[order]])
        sites: dict[str, Array] = {name: getattr(state, name) for name in self.program.learned}
        sites["log_sticks"] = left.at[:-1].add(log_absent(jnp.diff(left)))
        sites["weights"] = state.weights.at[:-1].set(state.weights[order])
        sites |= {"precision": state.noise**-2} if self.program.noise is None else {}
        free: Sites = unconstrain_fn(self.prior, (), {}, sites)
        rare = jnp.minimum(left[1:], 0) - _FIRST_LOGIT
        return free if self.summed else free | {"logits": jnp.where(state.has[:, order], _FIRST_LOGIT, rare)}

    def variances(self, state: FeatureState) -> dict[str, Any]:
        """As if every row had every feature, which is the stiffest that a weight can be."""
        rows = len(self.values) + 1 / state.signal**2
        return {
            "concentration": 1 / (self.program.truncation + 2),
            "signal": 1 / (2 * state.weights.size),
            "log_sticks": 1 / rows,
            "precision": 2 / (rows + len(state.weights)),
            "weights": np.asarray(state.noise**2 / rows),
        }
