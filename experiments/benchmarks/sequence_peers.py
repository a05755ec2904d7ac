"""hmmlearn and dynamax, as the benchmarks of hidden Markov models run them."""

import logging
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from stickbreak.models.base import NDArray


def hmmlearn_e_step(initial: NDArray, transitions: NDArray, scores: NDArray, lengths: NDArray) -> Callable[[], Any]:
    """Its scaled forward-backward pass as `fit` runs it: the likelihood, and the expected counts."""
    from hmmlearn.base import BaseHMM

    class Given(BaseHMM):  # type: ignore[misc]
        def _compute_log_likelihood(self, rows: NDArray) -> NDArray:
            return rows

    model = Given(len(initial), implementation="scaling")
    model.startprob_, model.transmat_ = initial, transitions

    def run() -> tuple[float, NDArray]:
        statistics, total = model._do_estep(scores, lengths)
        return total, statistics["trans"]

    return run


def dynamax_gradient(initial: NDArray, transitions: NDArray, scores: NDArray, lengths: NDArray) -> Callable[[], Any]:
    """Autodiff through its filter. Several sequences are padded with steps that score nothing."""
    from dynamax.hidden_markov_model import hmm_filter

    padded = np.zeros((len(lengths), lengths.max(), len(initial)))
    padded[np.arange(lengths.max()) < lengths[:, None]] = scores

    def total(log_transitions: jax.Array, batch: jax.Array) -> jax.Array:
        def one(rows: jax.Array) -> Any:
            return hmm_filter(jnp.asarray(initial), jnp.exp(log_transitions), rows).marginal_loglik

        return jnp.sum(jax.vmap(one)(batch) if len(batch) > 1 else one(batch[0]))

    compiled, point = jax.jit(jax.value_and_grad(total, (0, 1))), jax.device_put((np.log(transitions), padded))
    return lambda: jax.block_until_ready(compiled(*point))


def fit_hmmlearn(values: NDArray, lengths: Any, states: int, seed: int) -> Any:
    """EM with its quicker, scaled pass, until an iteration gains under 1e-5 a step, as our SVI stops."""
    from hmmlearn.hmm import GaussianHMM

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    options = {"n_iter": 100, "tol": 1e-5 * len(values), "implementation": "scaling", "random_state": seed}
    return GaussianHMM(states, "full", **options).fit(values, lengths)
