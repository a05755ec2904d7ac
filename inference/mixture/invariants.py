"""The mixture's label-invariant quantities, which depend only on the data and one draw."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from stickbreak.inference.components.states import MONITORED_ROWS, PROBES, large_size
from stickbreak.inference.gibbs.mixture import State
from stickbreak.inference.posterior import Draw, spread
from stickbreak.models import kernel
from stickbreak.models.base import NDArray, padding_for
from stickbreak.models.concentration import is_learned
from stickbreak.models.mixture import MixtureProgram, PreparedMixture
from stickbreak.models.rows import Rows


def monitored_rows(prepared: PreparedMixture) -> tuple[Int[NDArray, "M"], Int[NDArray, "P"]]:
    """Rows evenly spread along the first column, and the positions among them of the few that are probes."""
    order = prepared.informative[np.argsort(prepared.values[prepared.informative, 0], kind="stable")]
    rows = order[spread(MONITORED_ROWS, len(order))]
    return rows, spread(PROBES, len(rows))


def probe_rows(prepared: PreparedMixture) -> Int[NDArray, "P"]:
    rows, probes = monitored_rows(prepared)
    return np.asarray(rows[probes])


class Monitor(NamedTuple):
    block: Rows
    log_jacobian: Float[Any, "B"]
    probes: Int[Any, "P"]
    large_size: Any

    @classmethod
    def of(cls, prepared: PreparedMixture) -> Monitor:
        rows, probes = monitored_rows(prepared)
        values, size = prepared.values[rows], len(rows) + padding_for(len(rows), 32)
        jacobian = np.pad(prepared.log_jacobian(values), (0, size - len(rows)))
        monitor = cls(prepared.pack_rows(rows, size)[0], jacobian, probes, large_size(len(prepared.informative)))
        on_device: Monitor = jax.device_put(monitor)
        return on_device


def record(program: MixtureProgram, monitor: Monitor, state: State) -> Draw:
    family, block = program.family.for_prediction(), monitor.block
    log_density = kernel.responsibilities(family, family.coefficients(state.params), state.row_weights, block)[0]
    log_density += family.log_base(block) + monitor.log_jacobian
    quantities = {
        "num_clusters": jnp.count_nonzero(state.counts),
        "num_large_clusters": (state.counts >= monitor.large_size).sum(),
        "mean_log_likelihood": log_density @ block.weight / block.weight.sum(),
        "log_density": log_density[monitor.probes],
    }
    learned = {"concentration": state.concentration} if program.learns_concentration else {}
    kept = {"log_weights": state.log_weights, "hyper": state.hyper, "counts": state.counts}
    if program.hierarchy and state.groups:
        kept |= {"group_table": state.groups.table, "group_concentrations": state.groups.concentrations}
        if is_learned(program.hierarchy.concentration):
            learned["group_concentration"] = program.hierarchy.by_level(state.groups.concentrations)
    return Draw(quantities | learned, {"last_stick_occupied": state.counts[-1] > 0}, kept | state.params)
