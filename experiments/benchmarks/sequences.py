"""The benchmarks of hidden Markov models. Each yields the rows of one table."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

import stickbreak as sb
from stickbreak.experiments import datasets
from stickbreak.experiments.benchmarks import sequence_peers as peers
from stickbreak.experiments.benchmarks.isolation import Row, fresh, peak_gigabytes, timed
from stickbreak.models import InfiniteHMM
from stickbreak.models.base import NDArray, float64
from stickbreak.models.chain import kernel
from stickbreak.models.chain.distributions import starts_of

_HELD_OUT = 20_000


def _our_gradient(initial: NDArray, transitions: NDArray, scores: NDArray, lengths: NDArray) -> Callable[[], Any]:
    def total(log_transitions: jax.Array, rows: jax.Array, starts: jax.Array) -> jax.Array:
        return kernel.log_normaliser(kernel.Chain(rows + starts[:, None] * np.log(initial), log_transitions, starts))

    compiled = jax.jit(jax.value_and_grad(total, (0, 1)))
    point = jax.device_put((np.log(transitions), scores, starts_of(lengths)))
    return lambda: jax.block_until_ready(compiled(*point))


def chain() -> Iterator[Row]:
    """Milliseconds for the likelihood and its gradient in 64 bits, once compiled, and our distance from hmmlearn."""
    rng = np.random.default_rng(0)
    for lengths in (np.array([10_000]), 1 + rng.geometric(1 / 20, 1000)):
        for states in (10, 20, 50):
            transitions = 0.9 * np.eye(states) + 0.1 * rng.dirichlet(np.ones(states), states)
            problem = rng.dirichlet(np.ones(states)), transitions, rng.normal(size=(lengths.sum(), states)), lengths
            with float64():
                sides = [side(*problem) for side in (_our_gradient, peers.hmmlearn_e_step, peers.dynamax_gradient)]
                (value, (counts, _)), (their_value, their_counts), _ = (side() for side in sides)
                rounds = [[np.median([timed(side)[1] for _ in range(7)]) for side in sides] for _ in range(5)]
            ours, hmmlearn, dynamax = 1e3 * np.median(rounds, 0)
            difference = max(abs(float(value) / their_value - 1), np.abs(np.asarray(counts) / their_counts - 1).max())
            yield {
                "sequences": len(lengths),
                "steps": lengths.sum(),
                "states": states,
                "ours": ours,
                "hmmlearn": hmmlearn,
                "dynamax": dynamax,
                "over_hmmlearn": hmmlearn / ours,
                "over_dynamax": dynamax / ours,
                "relative_difference": f"{difference:.0e}",
            }


def _ours(train: NDArray, test: NDArray) -> tuple[float, float, int]:
    def work() -> tuple[float, int]:
        fit = sb.fit(InfiniteHMM(), train, progress=False)
        return float(fit.log_predictive(test)[0]) / len(test), int(fit.num_states().idxmax())

    (score, states), seconds = timed(work)
    return score, seconds, states


def _hmmlearn(train: NDArray, test: NDArray, states: int) -> tuple[float, float]:
    def work() -> float:
        fits = [peers.fit_hmmlearn(train, None, states, seed) for seed in range(5)]
        return float(max(fits, key=lambda fit: fit.monitor_.history[-1]).score(test)) / len(test)

    return timed(work)


def hmm_race() -> Iterator[Row]:
    """Seconds to fit 100,000 steps and score 20,000 more: our default, and hmmlearn's best of five told the states."""
    for dim, states in ((3, 10), (2, 5), (6, 16)):
        values = datasets.switching(100_000 + _HELD_OUT, dim, states, seed=dim)[0]
        parts = values[:-_HELD_OUT], values[-_HELD_OUT:]
        (score, seconds, found), (their_score, their_seconds) = fresh(_ours, *parts), fresh(_hmmlearn, *parts, states)
        scores = {"our_score": score, "hmmlearn_score": their_score, "ours": seconds, "hmmlearn": their_seconds}
        yield {"columns": dim, "states": states, "found": found, **scores, "ratio": their_seconds / seconds}


def _fit_and_segment(length: int) -> Row:
    values = datasets.switching(length, 3, 10)[0]
    fit = sb.fit(InfiniteHMM(), values, progress=False)
    labels, seconds = timed(lambda: fit.labels)
    sizes = {"steps": length, "states": labels.max() + 1, "diagnostics_ok": fit.diagnose().ok}
    return sizes | {"fitting": fit.seconds, "segmenting": seconds, "gigabytes": peak_gigabytes()}


def hmm_length() -> Iterator[Row]:
    """Seconds and peak memory to fit and segment one long sequence, with defaults."""
    for length in (250_000, 500_000, 1_000_000):
        yield fresh(_fit_and_segment, length)


BENCHMARKS = (chain, hmm_race, hmm_length)
