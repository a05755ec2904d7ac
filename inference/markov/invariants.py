"""A hidden Markov model's label-invariant quantities, which depend only on the data and one draw."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from stickbreak.inference.components.states import MONITORED_ROWS, PROBES, large_size
from stickbreak.inference.gibbs.markov import State
from stickbreak.inference.posterior import Draw, spread
from stickbreak.models.base import NDArray
from stickbreak.models.markov import MarkovProgram, PreparedMarkov
from stickbreak.models.steps import Hidden, Steps

_STRETCHES = 8


def _monitored(prepared: PreparedMarkov) -> tuple[Int[NDArray, "M"], Int[NDArray, "P"]]:
    """All steps or some evenly spread stretches, and the positions among them of the few that are probes."""
    scored, steps = prepared.series.scored, prepared.informative
    if len(steps) > MONITORED_ROWS:
        middles = np.flatnonzero(scored)[spread(_STRETCHES, scored.sum())]
        reach = MONITORED_ROWS // _STRETCHES // 2
        steps = np.intersect1d(middles[:, None] + np.arange(-reach, reach), steps)
    places = np.flatnonzero(scored[steps])
    return steps, places[spread(PROBES, len(places))]


def probe_rows(prepared: PreparedMarkov) -> Int[NDArray, "P"]:
    steps, probes = _monitored(prepared)
    return np.asarray(prepared.layout.rows[steps[probes]])


class Monitor(NamedTuple):
    steps: Steps
    log_jacobian: Float[Any, "M"]
    probes: Int[Any, "P"]
    large_size: Any

    @classmethod
    def of(cls, prepared: PreparedMarkov) -> Monitor:
        at, probes = _monitored(prepared)
        steps = prepared.pack(prepared.series, at)
        jacobian = np.pad(prepared.log_jacobian(prepared.values[at]), (0, steps.weight.size - len(at)))
        on_device: Monitor = jax.device_put(cls(steps, jacobian, probes, large_size(len(prepared.values))))
        return on_device


def record(program: MarkovProgram, monitor: Monitor, state: State) -> Draw:
    family, weight = program.family.for_prediction(), monitor.steps.weight.ravel()
    log_density = Hidden(family, family.coefficients(state.params), state.table, monitor.steps).filtered()[1]
    log_density += monitor.log_jacobian
    quantities = {
        "num_states": jnp.count_nonzero(state.counts),
        "num_large_states": (state.counts >= monitor.large_size).sum(),
        "switch_rate": -jnp.expm1(jnp.diagonal(state.table, -1)) @ state.counts / jnp.maximum(state.counts.sum(), 1),
        "mean_log_likelihood": log_density @ weight / weight.sum(),
        "log_density": log_density[monitor.probes],
    }
    learned = {name: getattr(state, name) for name in program.learned}
    stats = {"last_stick_occupied": state.counts[-1] > 0} if program.is_infinite else {}
    kept = {
        "log_weights": state.log_weights,
        "transition_table": state.table,
        "hyper": state.hyper,
        "counts": state.counts,
    }
    return Draw(quantities | learned, stats, kept | state.params)
