"""SVI with a NumPyro autoguide or the user's own guide."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray
from numpyro import handlers
from numpyro.infer import Trace_ELBO, autoguide
from numpyro.infer.util import log_density
from numpyro.util import check_model_guide_match

from stickbreak.inference.checkpoints import Loop
from stickbreak.inference.compiling import shared_jit
from stickbreak.inference.methods import SVI
from stickbreak.inference.posterior import Draw
from stickbreak.inference.svi.outline import OutlinedGuide
from stickbreak.inference.svi.restarts import Restart, Sample
from stickbreak.inference.workers import Progress, in_parallel
from stickbreak.models.base import InputError, NDArray, Sites
from stickbreak.models.random import new_seed

STEP_BUDGET = 50_000
_WINDOW = 250
_LEARNING_RATES = (0.03, 0.01, 0.003, 0.001)
_MOST_FULL_RANK = 5000
_NAMED = {
    "mean-field": autoguide.AutoDiagonalNormal,
    "low-rank": autoguide.AutoLowRankMultivariateNormal,
    "full": autoguide.AutoMultivariateNormal,
}


def is_named(guide: Any) -> bool:
    return guide is None or isinstance(guide, str)


@dataclass(frozen=True)
class Problem:
    model: Callable[..., Any]
    arguments: tuple[Any, ...]
    record: Callable[[Sites, Array], Draw]
    """What to keep of the latent sites drawn with a seed."""
    minibatch: Callable[[PRNGKeyArray, tuple[Any, ...]], tuple[Any, ...]] | None = None
    starts: Sequence[Sites] = ()
    """Unconstrained values of the sites, and of any parameters, for each restart of a named guide."""
    finish: Callable[[Draw, NDArray], Draw] = lambda draws, _: draws
    """Completes a chunk of draws on the host, given their seeds."""
    ours: bool = True
    """A user's function is left to NumPyro, which checks it and looks for a start where its density is finite."""


def _bound(key: PRNGKeyArray, params: Any, model: Any, guide: Any, arguments: tuple[Any, ...]) -> Array:
    """`Trace_ELBO` adds its sites in an order that differs between processes, and so would the compiled code."""
    model_key, guide_key = jax.random.split(key)
    log_guide, drawn = log_density(handlers.seed(guide, guide_key), arguments, {}, params)
    log_model, scored = log_density(handlers.replay(handlers.seed(model, model_key), drawn), arguments, {}, params)
    check_model_guide_match(scored, drawn)
    return jnp.asarray(log_model - log_guide)


class Optimiser:
    """Adam, whose learning rate drops each time the bound levels off."""

    def __init__(self, problem: Problem, method: SVI) -> None:
        self.problem, self.method = problem, method
        choice = method.guide or "mean-field"
        self.name = choice if is_named(choice) else getattr(choice, "__name__", type(choice).__name__)
        if choice == "conjugate":
            raise InputError("this model has no conjugate guide; use 'mean-field', 'low-rank' or 'full'")
        if autoguide.AutoLaplaceApproximation in (choice, type(choice)):
            raise InputError("AutoLaplaceApproximation draws only its mode as a guide; use 'low-rank' or 'full'")
        if choice == "full" and problem.starts and ravel_pytree(problem.starts[0])[0].size > _MOST_FULL_RANK:
            raise InputError(f"the 'full' guide is limited to {_MOST_FULL_RANK} parameters; use 'low-rank'")
        # A full factor has many entries that all feel Adam's first steps, so it starts narrow.
        make: Any = partial(_NAMED[choice], init_scale=0.03) if is_named(choice) else choice
        arguments = partial(self._arguments, key := jax.random.key(0), problem.arguments)
        self.guide: Any
        if is_named(choice) and problem.ours:
            self.guide = OutlinedGuide(problem.model, arguments, make)
            self.svi = numpyro.infer.SVI(self.guide.outline, self.guide.inner, optax.sgd(1.0), Trace_ELBO())
            first = self.svi.init(key)
        else:
            self.guide = make(problem.model) if isinstance(choice, type | str) else choice
            self.svi = numpyro.infer.SVI(problem.model, self.guide, optax.sgd(1.0), Trace_ELBO())
            first = self.svi.init(key, *arguments())
        self.first = self.svi.optim.get_params(first.optim_state)
        self._adam = optax.scale_by_adam(b2=0.99)
        self._window, self._draws = shared_jit(self._run_window), shared_jit(self._draw_many)

    def _arguments(self, key: PRNGKeyArray, given: tuple[Any, ...]) -> tuple[Any, ...]:
        return self.problem.minibatch(key, given) if self.problem.minibatch else given

    def _run_window(self, carry: Any, seed: Array, rate: float, steps: int) -> tuple[Any, Array]:
        def loss(params: Any, key: PRNGKeyArray) -> Array:
            batch_key, key = jax.random.split(key)
            arguments = self._arguments(batch_key, self.problem.arguments)
            return -_bound(key, self.svi.constrain_fn(params), self.problem.model, self.guide, arguments)

        def step(index: Array, both: tuple[Any, Array]) -> tuple[Any, Array]:
            (params, memory), losses = both
            value, gradient = jax.value_and_grad(loss)(
                params, jax.random.fold_in(jax.random.wrap_key_data(seed), index)
            )
            direction, remembered = self._adam.update(gradient, memory)
            moved = jax.tree.map(lambda old, change: old - rate * self._damping(old) * change, params, direction)
            finite = jnp.isfinite(value + optax.tree.norm(gradient))
            kept = jax.tree.map(partial(jnp.where, finite), (moved, remembered), both[0])
            return kept, losses.at[index].set(jnp.where(finite, value, jnp.inf))

        after: tuple[Any, Array] = jax.lax.fori_loop(0, steps, step, (carry, jnp.zeros(_WINDOW)))
        return after

    def _damping(self, param: Array) -> float:
        """The many entries of a covariance factor add up, so each takes a smaller step."""
        latents = getattr(self.guide, "latent_dim", np.inf)
        return float(min(1.0, np.sqrt(latents / max(param.size, 1))))

    def _draw_many(self, params: Any, seeds: Array) -> Draw:
        constrained = self.svi.constrain_fn(params)

        def one(seed: Array) -> Draw:
            guide = handlers.substitute(handlers.seed(self.guide, jax.random.wrap_key_data(seed)), constrained)
            trace = handlers.trace(guide).get_trace(*self.problem.arguments)
            sites = {name: site["value"] for name, site in trace.items() if site["type"] == "sample"}
            return self.problem.record(constrained | sites, seed)

        draws: Draw = jax.lax.map(one, seeds)
        return draws

    def sampler(self, leaves: Sequence[NDArray]) -> Sample:
        params = jax.tree.unflatten(jax.tree.structure(self.first), leaves)
        return lambda seeds: self.problem.finish(jax.device_get(self._draws(params, seeds)), seeds)

    def _start(self, index: int, rng: np.random.Generator) -> Any:
        if not is_named(self.method.guide):
            return self.first
        location = self.first["auto_loc"]
        if self.problem.starts:
            params = {name: value for name, value in self.problem.starts[index].items() if name in self.first}
            return self.first | params | {"auto_loc": self.guide.flattened(self.problem.starts[index])}
        drawn = rng.uniform(-2, 2, location.shape).astype(location.dtype) if index or self.problem.ours else location
        return self.first | {"auto_loc": drawn}

    def restarts(self, count: int, info: dict[str, Any], rng: np.random.Generator, progress: Progress) -> list[Restart]:
        streams = rng.spawn(count)
        budget = self.method.steps or STEP_BUDGET

        def run(index: int) -> Restart:
            params = self._start(index, streams[index])
            carry, steps, level, earlier = (params, self._adam.init(params)), 0, 0, np.inf
            loop = Loop(progress.checkpoints, lambda: (carry, steps, level, earlier, streams[index]))

            def unfinished() -> bool:
                return bool(steps < budget and (self.method.steps or level < len(_LEARNING_RATES)))

            while unfinished():
                size, rate = (min(_WINDOW, budget - steps), _LEARNING_RATES[min(level, len(_LEARNING_RATES) - 1)])
                carry, window = self._window(carry, new_seed(streams[index]), rate, size)
                losses = np.asarray(window)[:size]
                typical = float(np.median(losses))
                level += size == _WINDOW and earlier <= typical < np.inf
                earlier, before, steps = typical, steps, steps + size
                if saved := loop.turn(not unfinished()):
                    carry, steps, level, earlier, _ = saved
                progress.advance(steps - before)
            leaves = jax.device_get(jax.tree.leaves(carry[0]))
            converged = bool(level >= len(_LEARNING_RATES))
            return Restart(self.sampler(leaves), -earlier, steps, converged, info | {"guide": self.name}, leaves)

        progress.begin("optimising", self.method.steps and self.method.steps * count)
        return in_parallel(run, range(count), progress)
