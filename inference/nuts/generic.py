"""NumPyro's own NUTS kernel under the chain driver, for any NumPyro function."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import numpyro

from stickbreak.inference.chains import Plan, Sampler, chunked, extend, resumed_states
from stickbreak.inference.compiling import shared_jit
from stickbreak.inference.methods import NUTS
from stickbreak.inference.posterior import Draw, Posterior
from stickbreak.inference.workers import Progress
from stickbreak.models.base import InputError, Sites

_PLAN = Plan(1000, 1000, 8000)


class GenericNUTS(Sampler):
    """A chain's state is NumPyro's, with its keys as raw data so that it can be saved."""

    def __init__(
        self,
        model: Callable[..., Any],
        arguments: tuple[Any, ...],
        method: NUTS,
        record: Callable[[Sites], Draw],
        info: dict[str, Any],
        plan: Plan = _PLAN,
        finish: Callable[[Draw], Draw] = lambda draws: draws,
    ) -> None:
        """`finish` adds to a chunk of draws on the host."""
        self._plan, self._finish = plan, finish
        self.method, self._arguments, self._record, self._info = method, arguments, record, info
        self._kernel = numpyro.infer.NUTS(model, target_accept_prob=method.target_accept)
        self._advance = shared_jit(lambda state, steps: chunked(self._step, state, steps, self.chunk))

    @property
    def chunk(self) -> int:
        return 20

    def plan(self) -> Plan:
        return self._plan.obeying(self.method)

    def info(self) -> dict[str, Any]:
        return self._info | {"moves": []}

    def start(self, count: int, rng: np.random.Generator) -> list[Any]:
        @shared_jit
        def first_state(key: Any) -> Any:
            state = self._kernel.init(key, self.plan().warmup, model_args=self._arguments, model_kwargs={})
            return _with_keys(state, jax.random.key_data)

        keys = jax.random.split(jax.random.key(int(rng.integers(2**31))), count)
        states = [jax.device_get(first_state(key)) for key in keys]
        if not all(np.isfinite(part).all() for at in states for part in (at.potential_energy, *at.z_grad.values())):
            raise InputError(
                "no start was found at which the model's density and gradient are finite; "
                "check that the data lie in the support of their distribution"
            )
        return states

    def advance(self, state: Any, warming: bool, steps: int) -> tuple[Any, Draw]:
        state, draws = self._advance(state, steps)  # the kernel counts its own warm-up
        return state, draws if warming else self._finish(draws)

    def extend(self, earlier: Posterior, draws: int, progress: Progress) -> Posterior:
        states = resumed_states(earlier, self.start(1, np.random.default_rng(0))[0])
        return extend(self, earlier, states, draws, progress)[0]

    def _step(self, state: Any) -> tuple[Any, Draw]:
        state = self._kernel.sample(_with_keys(state, jax.random.wrap_key_data), self._arguments, {})
        stats = {
            "diverging": state.diverging,
            "n_steps": state.num_steps,
            "acceptance_rate": state.accept_prob,
            "step_size": state.adapt_state.step_size,
            "energy": state.energy,
        }
        sites = self._kernel.postprocess_fn(self._arguments, {})(state.z)
        return _with_keys(state, jax.random.key_data), self._record(sites)._replace(stats=stats)


def _with_keys(state: Any, convert: Callable[[Any], Any]) -> Any:
    adaptation = state.adapt_state._replace(rng_key=convert(state.adapt_state.rng_key))
    return state._replace(rng_key=convert(state.rng_key), adapt_state=adaptation)
