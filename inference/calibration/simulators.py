"""The simulator of each model, and that of a user's own function."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpyro import handlers
from numpyro.primitives import Messenger

from stickbreak.inference.calibration import tables, texts
from stickbreak.inference.calibration.simulation import Replica, Simulator, twice
from stickbreak.inference.function import Function, Invariants
from stickbreak.models.base import InputError, float64
from stickbreak.models.buffet import IndianBuffet
from stickbreak.models.hmm import MarkovModel
from stickbreak.models.language import PitmanYorLM
from stickbreak.models.mixture import DPMixture
from stickbreak.models.nested import HLDA
from stickbreak.models.networks.kinds import LearnableNetwork
from stickbreak.models.tagging.crf import LinearChainCRF
from stickbreak.models.tagging.hmm import HMMTagger
from stickbreak.models.topics import TopicModel

_OURS: dict[Any, Callable[[Any, Any], Simulator]] = {
    DPMixture | MarkovModel: tables.components,
    IndianBuffet: tables.features,
    LearnableNetwork: tables.network,
    TopicModel: texts.topics,
    HLDA: texts.tree,
    PitmanYorLM: texts.language,
    LinearChainCRF: texts.tagger,
}


def simulator_of(model: Any, like: Any, invariants: Invariants) -> Simulator:
    if isinstance(model, HMMTagger):
        raise InputError("HMMTagger is a point estimate, which has no intervals to calibrate")
    for kind, make in _OURS.items():
        if isinstance(model, kind):
            with float64():
                simulator = make(model, like)
            return simulator._replace(draw=partial(_in_float64, simulator.draw))
    return _of_function(Function(model, () if like is None else (like,), invariants))


def _in_float64(draw: Callable[[np.random.Generator], Replica], rng: np.random.Generator) -> Replica:
    with float64():
        return draw(rng)


class _Unobserved(Messenger):  # type: ignore[misc]
    """Draws an observed site in the shape of its data, which without a plate can be larger than its distribution's."""

    def process_message(self, site: dict[str, Any]) -> None:
        if site["type"] == "sample" and site["is_observed"]:
            law, shape = site["fn"], np.shape(site["value"])
            batch = np.broadcast_shapes(law.batch_shape, shape[: len(shape) - law.event_dim])
            site.update(fn=law.expand(batch), value=None, is_observed=False)


def _of_function(function: Function) -> Simulator:
    """The function keeps its arguments, and only the values of its observed sites change."""
    if function.factors or not function.observed:
        found = f"{function.factors[0]!r} is a factor" if function.factors else "it has none"
        raise InputError(f"calibration simulates a function's observed sites, sample(..., obs=...), but {found}")
    program = partial(function.model, *function.arguments)
    simulate = twice(_Unobserved(program), function.observed)

    def conditioned(observed: Any) -> None:
        handlers.condition(program, observed)()

    def draw(rng: np.random.Generator) -> Replica:
        both = simulate(rng)
        data, held_out = ({name: sites[name] for name in function.observed} for sites in both)
        latent: Any = {name: value for name, value in both[0].items() if name not in data}
        return Replica(data, held_out, function.record(latent).quantities)

    return Simulator(conditioned, draw)
