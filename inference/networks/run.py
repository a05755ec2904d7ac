"""Fitting a network's tables by any method, and drawing more."""

import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers

from stickbreak.inference import chains
from stickbreak.inference.methods import NUTS, SVI, Gibbs, Method
from stickbreak.inference.networks import whitening
from stickbreak.inference.networks.engine import TableEngine
from stickbreak.inference.networks.invariants import Probes
from stickbreak.inference.nuts.generic import GenericNUTS
from stickbreak.inference.posterior import Draw, Posterior
from stickbreak.inference.svi import autoguide, restarts
from stickbreak.inference.sweeping import run as sweeping
from stickbreak.inference.workers import Progress
from stickbreak.models.base import InputError, Sites, float64
from stickbreak.models.networks.junction import UNSEEN
from stickbreak.models.networks.kinds import BayesianNetwork, LearnableNetwork, MarkovNetwork
from stickbreak.models.networks.likelihood import Cases

_NUTS_PLAN = chains.Plan(200, 200, 3200)


def default_method(network: LearnableNetwork) -> Method:
    return Gibbs() if isinstance(network, BayesianNetwork) else NUTS()


def check_method(network: LearnableNetwork, cases: Cases, method: Method) -> None:
    if (cases.distinct == UNSEEN).all():
        raise InputError("every cell of the data is empty")
    if max(network.factors.sizes) == 1 or not network.factors.scopes:
        raise InputError("the network has nothing to learn")
    if isinstance(method, Gibbs) and not isinstance(network, BayesianNetwork):
        raise InputError("a Markov network has no Gibbs sampler; use 'nuts' or 'svi'")
    if isinstance(method, SVI) and method.batch_size:
        raise InputError("a network takes no minibatches")
    network.tree(cases.distinct if isinstance(network, BayesianNetwork) else np.full((len(cases.distinct), 1), UNSEEN))


class _Program:
    """The NumPyro program on its data. Its draws are made in JAX, and their invariants afterwards."""

    def __init__(self, network: LearnableNetwork, cases: Cases) -> None:
        self.network, self.cases, self.probes = network, cases, Probes(network, cases)

    def record(self, sites: Sites, _: object = None) -> Draw:
        return Draw({}, {}, {"logs": handlers.substitute(self.network.prior, sites)()})

    def __call__(self, _: object) -> None:
        self.network(self.cases)

    def nuts(self, method: NUTS, whitened: bool) -> GenericNUTS:
        info = self.probes.info() | {"whitened": whitened}
        if not whitened:
            return GenericNUTS(self, (None,), method, self.record, info, _NUTS_PLAN, self.probes.added)
        assert isinstance(self.network, MarkovNetwork)
        factor = whitening.covariance_factor(self.network, self.cases)

        def model() -> None:
            free = numpyro.sample("free", dist.ImproperUniform(dist.constraints.real, (), factor.shape[:1]))
            handlers.condition(self, {"log_entries": factor @ free})(None)

        def record(sites: Sites) -> Draw:
            return self.record({"log_entries": sites["free"] @ factor.T})

        return GenericNUTS(model, (), method, record, info, _NUTS_PLAN, self.probes.added)

    def optimiser(self, method: SVI) -> autoguide.Optimiser:
        """A guide of the user's own is called with the data."""
        data = None if autoguide.is_named(method.guide) else self.network.variables.frame(self.cases.rows)
        problem = autoguide.Problem(self, (data,), self.record, finish=lambda draws, _: self.probes.added(draws))
        return autoguide.Optimiser(problem, method)


def fit(network: LearnableNetwork, cases: Cases, method: Method, seed: int, progress: Progress) -> Posterior:
    check_method(network, cases, method)
    program, rng = _Program(network, cases), np.random.default_rng(seed)
    with float64():
        if isinstance(method, NUTS):
            small = network.factors.starts[-1] <= whitening.MOST_ENTRIES
            sampler = program.nuts(method, isinstance(network, MarkovNetwork) and bool(small))
            return chains.sample(sampler, sampler.start(method.chains or chains.DEFAULT_CHAINS, rng), progress)
        if isinstance(method, SVI):
            runs = program.optimiser(method).restarts(method.restarts or 2, program.probes.info(), rng, progress)
            return restarts.best_of(runs, method.draws or restarts.DEFAULT_DRAWS, 0, rng, progress)
    assert isinstance(network, BayesianNetwork)
    return sweeping.fit(TableEngine(network, cases), method, seed, progress)


def extend(
    network: LearnableNetwork, cases: Cases, method: Method, earlier: Posterior, draws: int, progress: Progress
) -> Posterior:
    program = _Program(network, cases)
    with float64():
        if isinstance(method, NUTS):
            return program.nuts(method, earlier.info.get("whitened", False)).extend(earlier, draws, progress)
        if isinstance(method, SVI):
            return restarts.extend(program.optimiser(method).sampler, earlier, draws, progress)
    assert isinstance(network, BayesianNetwork)
    return sweeping.extend(TableEngine(network, cases), method, earlier, draws, progress)
