"""Fitting a tagger by any method, and drawing more."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from stickbreak.inference import chains
from stickbreak.inference.methods import MAP, NUTS, SVI, Method
from stickbreak.inference.nuts.generic import GenericNUTS
from stickbreak.inference.posterior import Draw, Posterior, stack
from stickbreak.inference.svi import autoguide, restarts, tagging
from stickbreak.inference.tagging.blocks import in_blocks
from stickbreak.inference.tagging.invariants import Probes
from stickbreak.inference.tagging.point import Solver
from stickbreak.inference.tagging.scale import cross_validate
from stickbreak.inference.tagging.training import Penalty, Training
from stickbreak.inference.workers import Progress
from stickbreak.models import concentration
from stickbreak.models.base import InputError, NDArray, Sites, float64
from stickbreak.models.tagging.crf import LinearChainCRF
from stickbreak.models.tagging.hmm import Counts, HMMTagger
from stickbreak.models.tagging.weights import Prepared

Tagger = LinearChainCRF | HMMTagger
SMALL_TOKENS = 2000
MOST_WEIGHTS = 200_000
"""For the methods that differentiate the NumPyro program."""


def default_method(model: Tagger, prepared: Prepared) -> Method:
    """Whichever gave the lowest held-out log loss in the experiments."""
    fixed = isinstance(model, LinearChainCRF) and not concentration.is_learned(model.scale_setting)
    return SVI() if fixed and prepared.sentences.num_tokens <= SMALL_TOKENS else MAP()


def uses_program(method: Method) -> bool:
    return isinstance(method, NUTS) or (isinstance(method, SVI) and method.guide not in (None, "mean-field"))


def _check_method(model: Tagger, method: Method) -> None:
    if isinstance(model, HMMTagger) and not isinstance(method, MAP):
        raise InputError("HMMTagger is fitted in closed form: leave the method out")
    if not isinstance(method, NUTS | SVI | MAP):
        raise InputError("a conditional random field has no Gibbs sampler; use 'map', 'svi' or 'nuts'")
    if isinstance(method, SVI) and method.batch_size and uses_program(method):
        raise InputError("only the 'mean-field' guide of a conditional random field takes minibatches")


def fit(model: Tagger, prepared: Prepared, method: Method, seed: int, progress: Progress) -> Posterior:
    _check_method(model, method)
    if prepared.design.allowed is None or not prepared.design.allowed.any(1).all():
        raise InputError("these sentences were prepared for prediction; fit the labelled sentences themselves")
    rng = np.random.default_rng(seed)
    if isinstance(model, HMMTagger):
        return _point(prepared, Counts(model, prepared).weights(), {"steps": 0, "converged": True})
    if isinstance(method, MAP):
        return _optimise(model, prepared, method, rng, progress)
    program = Program(model, prepared)
    if uses_program(method) and prepared.index.size > MOST_WEIGHTS:
        raise InputError(
            f"{prepared.index.size:,} weights are too many for NUTS or this guide (at most {MOST_WEIGHTS:,}); use "
            "'map' or mean-field 'svi', or leave out rare attributes (min_count, -f)"
        )
    with float64():
        if isinstance(method, NUTS):
            sampler = _NUTS(program, method)
            return chains.sample(sampler, sampler.start(method.chains or chains.DEFAULT_CHAINS, rng), progress)
        assert isinstance(method, SVI)
        if uses_program(method):
            runs = program.optimiser(method, rng).restarts(method.restarts or 2, {}, rng, progress)
        else:
            runs = tagging.restarts(model, prepared, program.probes, method, rng, progress)
        return restarts.best_of(runs, method.draws or restarts.DEFAULT_DRAWS, 0, rng, progress)


def extend(
    model: Any, prepared: Prepared, method: Method, earlier: Posterior, draws: int, progress: Progress
) -> Posterior:
    """`prepared` must hold all the fitted sentences if the method `uses_program`, and otherwise their `kept_part`."""
    program, rng = Program(model, prepared), np.random.default_rng(0)
    with float64():
        if isinstance(method, NUTS):
            return _NUTS(program, method).extend(earlier, draws, progress)
        assert isinstance(method, SVI)
        if uses_program(method):
            return restarts.extend(program.optimiser(method, rng).sampler, earlier, draws, progress)
        return restarts.extend(partial(tagging.sampler, program.probes), earlier, draws, progress)


def _point(prepared: Prepared, weights: NDArray, info: dict[str, Any]) -> Posterior:
    kept = weights.astype(np.float32)[None]
    quantities = Probes(prepared.index, prepared.sentences).of(kept)
    draws: Draw = stack([Draw(quantities, {}, {"weights": kept})])
    return Posterior("map", *draws, 1, info)


def _optimise(
    model: LinearChainCRF, prepared: Prepared, method: MAP, rng: np.random.Generator, progress: Progress
) -> Posterior:
    order = rng.permutation(np.flatnonzero(prepared.sentences.lengths))
    scale, info = model.scale_setting, {}
    if concentration.is_learned(scale):
        progress.begin("cross-validating the scale")
        scale, tried = cross_validate(model, prepared, order, method.threads, progress)
        info = {"scales_tried": list(tried), "held_out_log_likelihoods": list(tried.values())}
    progress.begin("optimising", method.steps)
    penalty, training = Penalty.of(model.prior, scale), Training(prepared, in_blocks(prepared, order))
    optimum = Solver(training, penalty, progress).solve(penalty, method)
    found = {"scale": scale, "objective": float(optimum.value), "steps": optimum.steps, "converged": optimum.converged}
    return _point(prepared, optimum.point, found | {"nonzero": int(np.count_nonzero(optimum.point))} | info)


@dataclass(frozen=True)
class Program:
    """The NumPyro program on its data. Its draws are made in JAX, and their invariants afterwards."""

    model: LinearChainCRF
    prepared: Prepared

    @cached_property
    def probes(self) -> Probes:
        return Probes(self.prepared.index, self.prepared.sentences)

    def __call__(self) -> None:
        self.model(self.prepared)

    def record(self, sites: Sites, _: Any = None) -> Draw:
        weights = sites["standardised"] * sites.get("scale", self.model.scale_setting)
        scale = {"scale": sites["scale"]} if "scale" in sites else {}
        return Draw(scale | {"weight_rms": jnp.sqrt(jnp.mean(weights**2))}, {}, {"weights": weights.astype(np.float32)})

    def probed(self, draws: Draw) -> Draw:
        draws = jax.device_get(draws)
        return draws._replace(quantities=draws.quantities | self.probes.of(draws.state["weights"]))

    def optimiser(self, method: SVI, rng: np.random.Generator) -> autoguide.Optimiser:
        scale = {"scale": np.zeros(())} if concentration.is_learned(self.model.scale_setting) else {}
        starts: list[Any] = [
            scale | {"standardised": rng.normal(0, 0.1, self.prepared.index.size)} for _ in range(method.restarts or 2)
        ]
        problem = autoguide.Problem(self, (), self.record, starts=starts, finish=lambda draws, _: self.probed(draws))
        return autoguide.Optimiser(problem, method)


class _NUTS(GenericNUTS):
    def __init__(self, program: Program, method: NUTS) -> None:
        super().__init__(program, (), method, program.record, {}, chains.Plan(200, 400, 3200), program.probed)

    @property
    def state_bytes(self) -> int:
        return 2**25
