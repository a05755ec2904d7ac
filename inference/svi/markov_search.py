"""The structured guide of a hidden Markov model, and its moves.

The guide is q(path) q(components) q(table) q(sticks, concentration), where q(path) is itself a Markov chain. The
memory's `hyper` ends with the transition concentration and the stickiness, which are held at their mode.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import digamma
from jaxtyping import Array, Float, Int

from stickbreak.inference.gibbs import transitions
from stickbreak.inference.gibbs.components import first_hyper
from stickbreak.inference.svi import memoized
from stickbreak.inference.svi.memoized import Expected, Memory, Outcome
from stickbreak.inference.svi.search import BIRTHS, LIVE, ROUGH, Search, live, sizes
from stickbreak.models.base import NDArray
from stickbreak.models.chain import kernel
from stickbreak.models.hmm import MAX_CELLS, MAX_STATES
from stickbreak.models.markov import Dynamics, MarkovProgram
from stickbreak.models.steps import Steps, expectation

_UNUSED_TABLES = 1e-3
_TRIAL_ROUNDS = 6
_HOPE = 4.0
"""A trial ends when it lags by this many times its last round's gain."""
_LATE_FAILURES = 2
_BIRTH_ROWS = 10
_LONGEST_BIRTH = 256


def _fractional_tables(_: None, counts: Array, shapes: Array, part: Array | None = None) -> Array:
    return (shapes if part is None else part) * (digamma(shapes + counts) - digamma(shapes))


def dynamics_of(program: MarkovProgram, counts: Float[Array, "1+K K"], hyper: Float[Array, "H+2"]) -> Dynamics:
    """Weights in proportion to the tables that they would bring, nearly."""
    dynamics = Dynamics(jnp.ones(()), jnp.asarray(program.equal_weights), hyper[-2], hyper[-1])
    if not program.is_infinite:
        return dynamics

    def weighed(served: Array) -> Dynamics:
        return dynamics._replace(log_weights=jnp.log((served + _UNUSED_TABLES) / (served.sum() + 1)))

    return weighed(transitions.seat(None, weighed(jnp.minimum(counts, 1).sum(0)), counts, _fractional_tables).served)


def _global_step(program: Any, memory: Memory) -> tuple[Expected, Float[Array, ""], Float[Array, "H+2"]]:
    family, counts, hyper = program.family, memory.counts.sum(0), memory.hyper[:-2]
    bound, coefficients = jax.value_and_grad(lambda totals: family.log_evidence(hyper, totals).sum())(
        memory.statistics.sum(0)
    )
    log_prior, hyper = memoized.hyper_step(family, hyper, coefficients, counts.sum(0))

    dynamics = dynamics_of(program, counts, memory.hyper)
    tables = transitions.seat(None, dynamics, counts, _fractional_tables)
    bound += transitions.log_evidence(dynamics, counts) + transitions.log_prior(program, *memory.hyper[-2:])
    if program.is_infinite:  # the weights only fix q(tables); given those, the sticks are summed out
        sticks = jax.nn.logsumexp(memoized.concentration_grid(program, -jnp.sort(-tables.served))[1])
        bound += sticks - tables.served @ dynamics.log_weights
    alpha, stickiness = dynamics[2:]
    totals = alpha / (1 - stickiness * (np.arange(len(counts)) > 0)) + counts.sum(1)
    table = digamma(jnp.exp(dynamics.log_shapes) + counts) - digamma(totals)[:, None]
    better = transitions.move_alpha(program, dynamics, counts, tables, memoized.climb)
    better = transitions.move_stickiness(program, better, counts, memoized.climb)
    return (
        Expected(coefficients, table),
        bound + log_prior + memory.entropy.sum(),
        jnp.append(hyper, jnp.stack(better[2:])),
    )


@jax.jit
def _best_path(program: MarkovProgram, batches: Steps, batch: int, expected: Expected) -> tuple[Array, Array]:
    """A batch's likeliest states, and its steps' log densities in them. That is inf where nothing is scored."""
    steps = batches[batch]
    scores = steps.scores(program.family, expected.coefficients)
    path = kernel.best_path(steps.chain(scores, expected.log_weights))
    log_density = jnp.take_along_axis(scores, path[:, None], 1)[:, 0] + jax.vmap(program.family.log_base)(steps).ravel()
    return path, jnp.where(steps.weight.ravel() > 0, log_density, jnp.inf)


@dataclass
class MarkovSearch(Search):
    batches: Steps

    _ascend = staticmethod(partial(memoized.ascend, expectation, _global_step))

    @staticmethod
    def cap(num_rows: int) -> int:
        return min(MAX_STATES, MAX_CELLS // num_rows)

    def seeded(self, rows: Int[NDArray, "n"], labels: Int[NDArray, "n"]) -> tuple[NDArray, NDArray, NDArray]:
        size, scored = self.program.truncation, np.ravel(self.batches.weight)[rows] > 0
        labels = labels if self.program.family.lags else self._with_stretches(labels)
        counts = np.zeros((1 + size, size))
        np.add.at(counts, (np.where(np.ravel(self.batches.linked)[rows], 1 + np.roll(labels, 1), 0), labels), 1)
        used = counts.any(0)
        counts[np.ix_(np.r_[True, used], used)] += 0.5  # a transition that starts at nothing is slow to appear
        hyper = np.r_[first_hyper(self.program.family), transitions.first_dynamics(self.program, 1.0)[2:]]
        return self.statistics(rows[scored], labels[scored]), counts, hyper

    def _with_stretches(self, clumps: Int[NDArray, "n"]) -> Int[NDArray, "n"]:
        """Clumps of values miss states that overlap and show only by lasting, so some stretches of time seed too.
        Where no state is spare, half of the starts take stretches alone."""
        used, place = int(clumps.max()) + 1, np.arange(len(clumps)) / len(clumps)
        if (spare := min(self.program.truncation - used - 1, BIRTHS)) < 2:
            return (place * used).astype(int) if self.rng.random() < 0.5 else clumps
        stretch, third = np.divmod((3 * spare * place).astype(int), 3)
        return np.where(third == 1, used + stretch, clumps)

    def labels(self, outcome: Outcome) -> Int[NDArray, "positions"]:
        return self._path(outcome)[0]

    def _path(self, outcome: Outcome) -> tuple[Int[NDArray, "positions"], Float[NDArray, "positions"]]:
        parts = [_best_path(self.program, self.batches, at, outcome.expected) for at in range(self.active)]
        states, log_densities = map(np.concatenate, zip(*jax.device_get(parts), strict=True))
        return states, log_densities

    def _pruned(self, best: Outcome, deletions: bool) -> Outcome:
        """Try merging each state with the one most like it, likeliest first. On all the data, only a few."""
        refused = set[frozenset[int]]()
        while self.steps_left > 0 and live(best).sum() > 1 and (deletions or len(refused) < _LATE_FAILURES):
            partners, gains = self._partners(best)
            pairs = ((int(k), int(partners[k])) for k in np.argsort(-gains) if live(best)[k])
            if (pair := next((pair for pair in pairs if frozenset(pair) not in refused), None)) is None:
                break
            if better := self._beating(_merged(best.memory, *pair), best):
                best = better
            else:
                refused.add(frozenset(pair))
        return best

    def _beating(self, memory: Memory, best: Outcome) -> Outcome | None:
        earlier = -np.inf
        for _ in range(_TRIAL_ROUNDS):
            trial = self.ascend(memory, 2, ROUGH)
            if trial.bound > best.bound:
                return trial
            if self.steps_left <= 0 or not trial.bound + _HOPE * (trial.bound - earlier) > best.bound:
                break
            memory, earlier = trial.memory, trial.bound
        return None

    def _with_births(self, outcome: Outcome) -> Memory | None:
        """New states beside old ones, each fitted to some of the old one's steps: the first around the worst
        explained step, and the others a stretch of time or the steps that follow one state."""
        if self.steps_left <= 0:
            return None
        (states, log_density), memory = self._path(outcome), self._with_room(outcome)
        scored, totals = np.flatnonzero(np.isfinite(log_density)), sizes(memory)
        slots = np.flatnonzero(totals < LIVE)[: min(BIRTHS, len(scored) // 2)]
        parents = self.rng.permutation(np.unique(states[scored]))
        # Whole states can lie outside the sample on which the search began.
        outliers = self._unlike_their_states(outcome, states, scored) if self.active > 1 else []
        for index, slot in enumerate(slots):
            own = scored[states[scored] == parents[index % len(parents)]]
            anchor = self.rng.choice(own) if index else log_density.argmin()
            parent, reach = states[anchor], _LONGEST_BIRTH ** self.rng.uniform(-0.2, 1)
            own = scored[states[scored] == parent]
            near = states[own - 1] == states[anchor - 1] if index % 3 == 2 else np.abs(own - anchor) < reach
            rows = outliers[index - 1] if 0 < index <= len(outliers) else own[near]
            parent = states[rows[0]]
            fitted = self.statistics(rows, np.full(len(rows), slot))[slot] * max(1, _BIRTH_ROWS / len(rows))
            typical = memory.statistics[:, parent].sum(0) / max(totals[parent], 1) * _BIRTH_ROWS * (index > 0)
            memory.statistics[: self.active, slot] = (fitted + typical) / self.active
            counts = memory.counts[: self.active]
            counts[:, 1 + slot] = counts[:, 1 + parent] / 4
            counts[:, :, slot] = counts[:, :, parent] / 4
            crossings = 1 + min(
                counts[:, 1 + slot, slot].sum(), counts[:, 1 + slot].sum() - 5 * counts[:, 1 + slot, slot].sum()
            )
            counts[:, 1 + slot, slot] *= 4
            counts[:, 1 + slot, parent] = counts[:, 1 + parent, slot] = max(crossings, 1) / self.active
        return memory if len(slots) else None

    def _unlike_their_states(self, outcome: Outcome, states: NDArray, scored: NDArray) -> list[Int[NDArray, "n"]]:
        """Of a random stretch of each state's steps, those that would gain by parting from it, most first."""
        stretches, gains = list[NDArray](), list[float]()
        half, totals = self.program.truncation // 2, outcome.memory.statistics.sum(0)
        hyper, used = outcome.memory.hyper[:-2], np.unique(states[scored])
        for group in np.array_split(used, -(-len(used) // half)):
            members = [scored[states[scored] == state] for state in group]
            chosen = [own[self.rng.integers(len(own)) :][: min(_LONGEST_BIRTH, len(own) // 4 + 1)] for own in members]
            parts = self.statistics(np.concatenate(chosen), np.repeat(np.arange(len(group)), list(map(len, chosen))))
            pairs = np.roll(np.arange(len(parts)), -half)
            parts[pairs[: len(group)]] = totals[group]
            evidence = np.asarray(memoized.merged_evidence_gain(self.program, hyper, parts, pairs))
            stretches, gains = stretches + chosen, gains + list(-evidence[: len(group)])
        return [stretches[index] for index in np.argsort(gains)[::-1] if gains[index] > 0]


def _merged(memory: Memory, state: int, partner: int) -> Memory:
    statistics, counts = memory.statistics.copy(), memory.counts.copy()
    for by_state in (statistics.swapaxes(0, 1), counts.T, counts[:, 1:].swapaxes(0, 1)):
        by_state[partner] += by_state[state]
        by_state[state] = 0
    return memory._replace(statistics=statistics, counts=counts)
