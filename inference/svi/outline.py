"""An autoguide for a program that is never run outside compiled code.

An autoguide learns its model's sites by running it, with its gradient, one operation at a time. That compiles hundreds
of small functions, and takes longer than the fit. Here one trace finds the sites, and the autoguide sees one vector.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.distributions import biject_to, constraints
from numpyro.infer import init_to_feasible, init_to_value

from stickbreak.inference.compiling import shared_jit
from stickbreak.models.base import NDArray, Sites

_FLAT = "_flat_sites"


class OutlinedGuide:
    def __init__(self, model: Callable[..., Any], arguments: Callable[[], Any], make: Callable[..., Any]) -> None:
        """`make` builds the autoguide, as its class does."""
        self.shapes: dict[str, tuple[int, ...]] = {}
        """Of the unconstrained sites, in the order of the vector."""

        def survey() -> tuple[Any, Any]:
            program = handlers.substitute(handlers.seed(model, 0), substitute_fn=init_to_feasible)
            supports, params = {}, {}
            for name, site in handlers.trace(program).get_trace(*arguments()).items():
                if site["type"] == "param":
                    params[name] = site["value"], site["kwargs"].get("constraint", constraints.real)
                elif site["type"] == "sample" and not site["is_observed"]:
                    supports[name] = site["fn"].support
                    self.shapes[name] = biject_to(supports[name]).inverse_shape(jnp.shape(site["value"]))
            return supports, params

        self._supports, self._params = shared_jit(survey)()
        self._ends = np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes.values()])
        self.latent_dim = int(self._ends[-1])
        self.inner = make(self.outline, init_loc_fn=init_to_value(values={_FLAT: jnp.zeros(self.latent_dim)}))

    def outline(self, *_: Any) -> None:
        """A program with the model's parameters, and its sites as one."""
        for name, (value, constraint) in self._params.items():
            numpyro.param(name, value, constraint=constraint)
        numpyro.sample(_FLAT, dist.ImproperUniform(constraints.real, (), (self.latent_dim,)))

    def __call__(self, *_: Any) -> None:
        with handlers.block(hide=[_FLAT]):
            parts = jnp.split(self.inner()[_FLAT], self._ends[:-1])
        for (name, shape), part in zip(self.shapes.items(), parts, strict=True):
            transform, free = biject_to(self._supports[name]), part.reshape(shape)
            value = transform(free)
            numpyro.sample(name, dist.Delta(value, -transform.log_abs_det_jacobian(free, value).sum(), value.ndim))

    def flattened(self, free: Sites) -> NDArray:
        return np.concatenate([np.ravel(free[name]) for name in self.shapes])
