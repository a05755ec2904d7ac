"""The chain kernel as a NumPyro distribution."""

from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from numpyro.distributions import constraints

from stickbreak.models.base import InputError, NDArray
from stickbreak.models.chain import kernel


def starts_of(lengths: Sequence[int] | NDArray) -> Bool[NDArray, "N"]:
    """Which steps begin a sequence, when sequences of these lengths lie end to end."""
    sizes = np.atleast_1d(lengths)
    if sizes.ndim > 1 or not sizes.size or sizes.dtype.kind not in "iu" or sizes.min() < 1:
        raise InputError(f"lengths must be whole numbers of at least 1, not {lengths!r}")
    starts = np.zeros(sizes.sum(), bool)
    starts[np.cumsum(sizes) - sizes] = True
    return starts


class HiddenMarkov(dist.Distribution):  # type: ignore[misc]
    """Observations of a hidden Markov chain, with the states summed out.

    A value holds its sequences end to end, with steps on the first axis. A step that is all NaN is missing, and so
    is one NaN cell where the emission's cells are independent.

    Args:
        initial_logits, transition_logits: log probabilities up to a constant, from the row's state to the column's.
            -inf forbids.
        emission: of batch shape (states,), or (steps, states) where it changes in time.
        lengths: the number of steps, or that of each sequence.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    pytree_data_fields = ("initial_logits", "transition_logits", "emission", "starts")

    def __init__(
        self,
        initial_logits: Float[Any, "K"],
        transition_logits: Float[Any, "K K"],
        emission: dist.Distribution,
        lengths: int | Sequence[int] | NDArray,
    ) -> None:
        self.initial_logits, self.transition_logits = jnp.asarray(initial_logits), jnp.asarray(transition_logits)
        self.emission, self.starts = emission, starts_of(np.atleast_1d(lengths))
        steps, states = len(self.starts), self.initial_logits.size
        shapes = self.initial_logits.shape, self.transition_logits.shape, emission.batch_shape
        if shapes[:2] != ((states,), (states, states)) or shapes[2] not in ((states,), (steps, states)):
            raise InputError(
                "for K states the logits must have shapes (K,) and (K, K), and the emission a batch shape of (K,) or "
                f"({steps}, K); got {', '.join(map(str, shapes))}"
            )
        super().__init__((), (steps, *emission.event_shape), validate_args=False)

    @constraints.dependent_property  # type: ignore[untyped-decorator]
    def support(self) -> Any:
        return constraints.independent(self.emission.support, 1)

    def _with_scores(self, scores: Float[Array, "N K"]) -> kernel.Chain:
        first = jnp.where(self.starts[:, None], jax.nn.log_softmax(self.initial_logits), 0)
        return kernel.Chain(scores + first, jax.nn.log_softmax(self.transition_logits), self.starts)

    def _chain(self, value: Any) -> kernel.Chain:
        if jnp.shape(value) != self.event_shape:
            raise InputError(f"the observations must have shape {self.event_shape}, not {jnp.shape(value)}")
        emission, cells = self.emission, jnp.asarray(value)[:, None]
        while isinstance(emission, dist.Independent):
            emission = emission.base_dist
        missing = jnp.isnan(cells).all(tuple(range(-emission.event_dim, 0)), keepdims=True)
        cells = jnp.where(missing, emission.support.feasible_like(jnp.nan_to_num(cells)), cells)
        if isinstance(emission, dist.CategoricalProbs | dist.CategoricalLogits):
            cells = cells.astype(int)  # NaN made them floats
        scores = emission.log_prob(cells)
        scores = jnp.where(missing.reshape(missing.shape[: scores.ndim]), 0, scores)
        return self._with_scores(scores.reshape(*scores.shape[:2], -1).sum(-1))

    def log_prob(self, value: Any) -> Float[Array, "*b"]:
        batch = jnp.shape(value)[: -self.event_dim]
        if not batch or jnp.shape(value)[len(batch) :] != self.event_shape:
            return kernel.log_normaliser(self._chain(value))
        flat = jnp.reshape(value, (-1, *jnp.shape(value)[len(batch) :]))
        return jnp.reshape(jax.lax.map(self.log_prob, flat), batch)

    def sample(self, key: PRNGKeyArray, sample_shape: tuple[int, ...] = ()) -> Array:
        steps, states = len(self.starts), self.initial_logits.size
        prior = self._with_scores(jnp.zeros((steps, states)))

        def one(key: PRNGKeyArray) -> Array:
            path_key, emission_key = jax.random.split(key)
            every = self.emission.expand((steps, states)).sample(emission_key)
            return jnp.asarray(every[np.arange(steps), kernel.sample_path(path_key, prior)])

        return jnp.reshape(
            jax.lax.map(one, jax.random.split(key, int(np.prod(sample_shape)))), self.shape(sample_shape)
        )

    def marginals(self, value: Any) -> Float[Array, "N K"]:
        """Each step's probability of each state, given all the observations."""
        return jnp.asarray(kernel.marginals(self._chain(value)).states)

    def best_path(self, value: Any) -> Int[Array, "N"]:
        return jnp.asarray(kernel.best_path(self._chain(value)))

    def sample_path(self, key: PRNGKeyArray, value: Any) -> Int[Array, "N"]:
        """A draw of the states given the observations."""
        return jnp.asarray(kernel.sample_path(key, self._chain(value)))
