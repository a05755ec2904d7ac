"""The chain kernel as NumPyro distributions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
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


def _draws(one: Callable[[PRNGKeyArray], Array], key: PRNGKeyArray, sample_shape: tuple[int, ...]) -> Array:
    draws = jax.lax.map(one, jax.random.split(key, int(np.prod(sample_shape))))
    return jnp.reshape(draws, (*sample_shape, *draws.shape[1:]))


def _each(score: Callable[[Any], Array], value: Any, event_shape: tuple[int, ...]) -> Float[Array, "*b"]:
    """The score of a value, or of each in a batch of them."""
    batch = jnp.shape(value)[: -len(event_shape)]
    if not batch or jnp.shape(value)[len(batch) :] != event_shape:
        return score(value)
    return jnp.reshape(jax.lax.map(score, jnp.reshape(value, (-1, *event_shape))), batch)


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
        return _each(lambda one: kernel.log_normaliser(self._chain(one)), value, self.event_shape)

    def sample(self, key: PRNGKeyArray, sample_shape: tuple[int, ...] = ()) -> Array:
        steps, states = len(self.starts), self.initial_logits.size
        prior = self._with_scores(jnp.zeros((steps, states)))

        def one(key: PRNGKeyArray) -> Array:
            path_key, emission_key = jax.random.split(key)
            every = self.emission.expand((steps, states)).sample(emission_key)
            return jnp.asarray(every[np.arange(steps), kernel.sample_path(path_key, prior)])

        return _draws(one, key, sample_shape)

    def marginals(self, value: Any) -> Float[Array, "N K"]:
        """Each step's probability of each state, given all the observations."""
        return jnp.asarray(kernel.marginals(self._chain(value)).states)

    def best_path(self, value: Any) -> Int[Array, "N"]:
        return jnp.asarray(kernel.best_path(self._chain(value)))

    def sample_path(self, key: PRNGKeyArray, value: Any) -> Int[Array, "N"]:
        """A draw of the states given the observations."""
        return jnp.asarray(kernel.sample_path(key, self._chain(value)))


class LinearChain(dist.Distribution):  # type: ignore[misc]
    """Labels with a probability in proportion to exp(their unary scores + the scores of their transitions).

    A value holds the number of each token's label, or -1 where that is unknown and is summed over.

    Args:
        unary: (tokens, labels) with the sentences end to end, or padded (sentences, tokens, labels). -inf forbids.
        transitions: from the row's label to the column's: one matrix, or one for the step into each token.
        lengths: of the sentences. Left out, each is as long as its axis. With padding they may be traced.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    pytree_data_fields = ("unary", "transitions", "starts", "padding")

    def __init__(
        self, unary: Float[Any, "*S N K"], transitions: Float[Any, "*steps K K"], lengths: Int[Any, "S"] = None
    ) -> None:
        self.unary, self.transitions = jnp.asarray(unary), jnp.asarray(transitions)
        shape, square = self.unary.shape[:-1], self.unary.shape[-1:] * 2
        if len(shape) not in (1, 2) or self.transitions.shape not in (square, shape + square):
            raise InputError(
                "unary must have shape (tokens, K) or (sentences, tokens, K), and transitions (K, K) or one such "
                f"matrix for each token; got {self.unary.shape} and {self.transitions.shape}"
            )
        lengths = np.full(shape[:-1], shape[-1]) if lengths is None else lengths
        self.padding: Any = np.zeros(shape, bool)
        if len(shape) == 1:
            self.starts: Any = starts_of(lengths)
            suits = self.starts.shape == shape
        else:
            self.padding = jnp.arange(shape[1]) >= jnp.reshape(jnp.asarray(lengths), (-1, 1))
            self.starts = self.padding | (np.arange(shape[1]) == 0)
            known = np.zeros(1) if isinstance(lengths, jax.core.Tracer) else np.asarray(lengths)
            suits = self.starts.shape == shape and known.min() >= 0 and known.max() <= shape[1]
        if not suits:
            raise InputError(f"these lengths do not suit unary scores of shape {self.unary.shape}")
        super().__init__((), shape, validate_args=False)

    @constraints.dependent_property(is_discrete=True)  # type: ignore[untyped-decorator]
    def support(self) -> Any:
        return constraints.independent(constraints.integer_interval(-1, self.unary.shape[-1] - 1), self.event_dim)

    def _chain(self, allowed: Any = True) -> kernel.Chain:
        """A padding token is a sentence of its own with one possible label, so it adds nothing."""
        size, varies = self.unary.shape[-1], self.transitions.ndim > 2
        unary = jnp.where(
            self.padding[..., None], jnp.log(np.arange(size) == 0), jnp.where(allowed, self.unary, -jnp.inf)
        )
        chain = kernel.Chain(unary.reshape(-1, size), self.transitions, self.starts.ravel())
        picks = np.arange(self.starts.size)[:, None]
        return replace(chain, transitions=self.transitions.reshape(-1, size, size), picks=picks) if varies else chain

    def _allowed(self, value: Any) -> Any:
        if value is None:
            return True
        if jnp.shape(value) != self.event_shape:
            raise InputError(f"the labels must have shape {self.event_shape}, not {jnp.shape(value)}")
        return (jnp.asarray(value)[..., None] < 0) | (jnp.asarray(value)[..., None] == np.arange(self.unary.shape[-1]))

    def log_prob_of_sets(self, allowed: Bool[Any, "*S N K"]) -> Float[Array, ""]:
        """The log probability that every token has one of the labels allowed it."""
        return kernel.log_normaliser(self._chain(allowed)) - kernel.log_normaliser(self._chain())

    def log_prob(self, value: Any) -> Float[Array, "*b"]:
        def score(labels: Any) -> Array:
            allowed, chain = self._allowed(labels), self._chain()
            if not isinstance(labels, np.ndarray) or labels.min() < 0 or labels.max() >= self.unary.shape[-1]:
                return self.log_prob_of_sets(allowed)
            path = jnp.where(self.padding, 0, labels.astype(int)).ravel()  # one path needs no sum
            return jnp.asarray(kernel.path_scores(chain, path).sum() - kernel.log_normaliser(chain))

        return _each(score, value, self.event_shape)

    def _labels(self, path: Array) -> Int[Array, "*S N"]:
        return jnp.where(self.padding, -1, path.reshape(self.event_shape))

    def sample(self, key: PRNGKeyArray, sample_shape: tuple[int, ...] = ()) -> Array:
        return _draws(lambda key: self._labels(kernel.sample_path(key, self._chain())), key, sample_shape)

    def marginals(self, given: Any = None) -> Float[Array, "*S N K"]:
        """Each token's probability of each label, where the labels in `given` that are not -1 are known."""
        states = kernel.marginals(self._chain(self._allowed(given))).states
        return jnp.where(self.padding[..., None], 0, states.reshape(self.unary.shape))

    def best_path(self, given: Any = None) -> Int[Array, "*S N"]:
        return self._labels(kernel.best_path(self._chain(self._allowed(given))))
