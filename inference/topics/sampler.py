"""Gibbs and NUTS for a topic model, as samplers for the chain driver."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int, UInt32

from stickbreak.inference import truncation
from stickbreak.inference.chains import Plan, Sampler
from stickbreak.inference.gibbs.topics import Chain, Shared
from stickbreak.inference.methods import NUTS, SVI, Gibbs, Method
from stickbreak.inference.nuts import topics as nuts
from stickbreak.inference.nuts.trajectory import DEPTH_WITH_JUMPS, MAX_DEPTH, Options, Tuning, first_tuning
from stickbreak.inference.posterior import Draw, Posterior, stack
from stickbreak.inference.topics import invariants
from stickbreak.models.base import InputError, NDArray, Sites
from stickbreak.models.corpus import Corpus
from stickbreak.models.random import new_seed
from stickbreak.models.topics import MAX_TOPICS, Cells, TopicProgram

SMALL_TOKENS = 50_000
PRACTICAL_DENSE_SIZE, MOST_DENSE_SIZE = 50_000, 5_000_000
_KEPT_STATES = 40


class State(NamedTuple):
    """Topics are numbered in the order of their sticks."""

    seed: UInt32[NDArray, "2"]
    labels: Int[NDArray, "N"]
    shared: Shared
    free: Sites | None = None
    tuning: Tuning | None = None


def state_of(chain: Chain) -> State:
    order = chain.shared.order
    shared = chain.shared._replace(log_weights=chain.shared.log_weights[order], order=np.arange(len(order)))
    return State(new_seed(chain.rng), np.argsort(order).astype(np.int16)[chain.labels], shared)


def require_dense_size(corpus: Corpus, sticks: int, method: Method) -> None:
    """NUTS and the autoguides work on every weight of every document and topic."""
    size = sticks * max(len(corpus) + len(corpus.words), corpus.num_tokens // 20)
    name, length = ("this guide", "steps") if isinstance(method, SVI) else ("NUTS", "draws")
    if size > (limit := MOST_DENSE_SIZE if getattr(method, length) else PRACTICAL_DENSE_SIZE):
        raise InputError(
            f"this corpus is too large for {name}: {sticks} topics over {len(corpus):,} documents, "
            f"{len(corpus.words):,} words and {corpus.num_tokens:,} tokens make a size of {size:,}, and the limit is "
            f"{limit:,}. Use Gibbs, or SVI with its default guide"
            + f", or give {length} to run it all the same"
            * (size <= MOST_DENSE_SIZE)
        )


@dataclass(frozen=True)
class TopicSampler(Sampler):
    method: NUTS | Gibbs
    program: TopicProgram
    corpus: Corpus
    may_grow: bool

    @property
    def _sweeps(self) -> int:
        if isinstance(self.method, NUTS) and not self.method.moves:
            return 0
        return 10 if self.corpus.num_tokens <= SMALL_TOKENS else 4

    @property
    def chunk(self) -> int:
        return 10 if isinstance(self.method, NUTS) else int(np.clip(5e6 // self.corpus.num_tokens, 1, 20))

    @property
    def state_bytes(self) -> int:
        return int(np.clip(_KEPT_STATES * 2 * self.corpus.num_tokens, 2**24, 2**28))

    def plan(self) -> Plan:
        tokens = self.corpus.num_tokens
        if tokens <= SMALL_TOKENS:
            budget = 1000 if isinstance(self.method, NUTS) else 4000 if tokens <= SMALL_TOKENS // 10 else 1000
            return Plan(200, 500, budget).obeying(self.method)
        half = int(np.clip(5e7 / tokens, 30, 250))
        return Plan(half, half, half).obeying(self.method)

    def info(self) -> dict[str, Any]:
        moves = ["collapsed sweeps", "redraw weights and topics"] + ["reorder sticks"] * self.program.has_sticks
        return {
            "truncation": self.program.truncation,
            "sweeps_per_draw": self._sweeps,
            "moves": moves * bool(self._sweeps),
        }

    @cached_property
    def _probes(self) -> invariants.Probes:
        return invariants.Probes.of(self.corpus)

    @cached_property
    def cells(self) -> tuple[Cells, Cells]:
        """The counts, and one cell for each token."""
        cells, tokens = Cells.of(self.corpus), self.corpus.tokens
        both: tuple[Cells, Cells] = jax.device_put((cells, Cells(tokens.documents, tokens.words, None, cells.shape)))
        return both

    def lifted(self, state: State) -> State:
        """With the sites that NUTS moves."""
        if not isinstance(self.method, NUTS):
            return state
        free = nuts.lift(self.program, self.cells[1], state.labels, state.shared, state.seed)
        return state._replace(free=free, tuning=state.tuning or first_tuning())

    def record(self, chain: Chain) -> Draw:
        own = chain.labels[self.corpus.tokens.positions(self._probes.documents)[1]]
        draw = invariants.record(self.program, self._probes, own, chain.words, chain.shared, chain.rng)
        draw.quantities["log_likelihood"], draw.state["labels"] = chain.log_likelihood(), chain.labels.copy()
        return draw

    def kept_like(self, state: State) -> dict[str, Any]:
        return {"labels": state.labels, "shapes": state.shared.log_weights}

    def advance(self, state: State, warming: bool, steps: int) -> tuple[State, Draw]:
        rng, draws = np.random.default_rng(state.seed), []
        if isinstance(self.method, Gibbs):
            chain = Chain(self.program, self.corpus, state.labels, state.shared, rng)
            for _ in range(steps):
                self._jump(chain)
                draws.append(self.record(chain))
            return state_of(chain), stack(draws)
        options = Options(warming, self.method.target_accept, DEPTH_WITH_JUMPS if self._sweeps else MAX_DEPTH)
        for _ in range(steps):
            moved = nuts.trajectory(self.program, *self.cells, state.free, state.tuning, options, new_seed(rng))
            free, tuning, labels, shared = jax.device_get(moved)
            chain = Chain(self.program, self.corpus, labels, shared, rng)
            self._jump(chain)
            draws.append(self.record(chain))
            draws[-1].stats.update(tuning.stats)
            state = state_of(chain)._replace(free=free, tuning=tuning)
            state = self.lifted(state) if self._sweeps else state
        return state._replace(seed=new_seed(rng)), stack(draws)

    def _jump(self, chain: Chain) -> None:
        """On a small corpus, redrawing what is shared costs more than a sweep does."""
        for _ in range(min(2, self._sweeps)):
            chain.step(self._sweeps // 2)

    def enlarged(self, posterior: Posterior, states: list[Any]) -> tuple[Sampler, list[Any]] | None:
        sticks = self.program.truncation
        if not (self.may_grow and sticks < MAX_TOPICS and truncation.binds(posterior)):
            return None
        size = truncation.at_least(max(sticks + 1, self.sufficient(posterior, states)), MAX_TOPICS)
        if isinstance(self.method, NUTS) and size * (len(self.corpus) + len(self.corpus.words)) > MOST_DENSE_SIZE:
            return None
        return self.resized(size, states)

    def sufficient(self, posterior: Posterior, states: list[State]) -> int:
        """A truncation that holds these states and would rarely bind."""
        concentrations = posterior.quantities.get("concentration", states[0].shared.concentration)
        wanted = truncation.sufficient(concentrations, 0.0, self.corpus.num_tokens // 4, MAX_TOPICS)
        return truncation.at_least(max(wanted, *(int(state.labels.max()) + 1 for state in states)), MAX_TOPICS)

    def resized(self, sticks: int, states: list[State]) -> tuple[TopicSampler, list[State]]:
        sampler = replace(self, program=replace(self.program, truncation=sticks))

        def moved(state: State) -> State:
            log_weights = truncation.padded(state.shared.log_weights[:sticks], sticks)
            shared = state.shared._replace(log_weights=log_weights, order=np.arange(sticks))
            return sampler.lifted(state._replace(shared=shared))

        return sampler, list(map(moved, states))
