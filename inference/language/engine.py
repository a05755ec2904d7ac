"""The language model with its sentences: its start, its budgets and its invariant quantities."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Int

from stickbreak.inference.chains import Plan
from stickbreak.inference.gibbs.seating import Counts, Layout, SeatingChain, SeatingState
from stickbreak.inference.language.predictive import Predictor
from stickbreak.inference.methods import Gibbs, Method
from stickbreak.inference.posterior import Draw, spread
from stickbreak.inference.sweeping.engine import Engine
from stickbreak.inference.workers import Progress
from stickbreak.models import concentration
from stickbreak.models.base import InputError, NDArray
from stickbreak.models.language import LanguageProgram
from stickbreak.models.ngrams import NGrams

_PROBES = 5
_SMALL_CELLS = 200_000


@dataclass(frozen=True)
class LanguageEngine(Engine):
    program: LanguageProgram
    ngrams: NGrams

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.ngrams.dishes)

    @property
    def _cells(self) -> int:
        return len(self.ngrams.tokens) * self.program.order

    @property
    def _rounds(self) -> int:
        """Of a sweep and a redraw of the settings, which hold each other in place."""
        return 3 if self._cells <= _SMALL_CELLS else 1

    @property
    def work(self) -> float:
        return self._rounds * (40.0 * self._cells + 5e5)

    def plan(self) -> Plan:
        if self._cells <= _SMALL_CELLS:
            return Plan(100, 300, int(np.clip(2e10 // self.work, 600, 4800)))
        half = int(np.clip(5e9 // self.work, 20, 400))
        return Plan(half, half, half)

    def info(self) -> dict[str, Any]:
        return {
            "sweeps_per_draw": self._rounds,
            "moves": ["reseat customers"],
            "probe_tokens": self._probes[0].tolist(),
        }

    def check(self, method: Method) -> None:
        if not isinstance(method, Gibbs):
            raise InputError(
                "a seating cannot be summed out, so the language model's method is Gibbs. NUTS and SVI can infer its "
                "discounts and strengths given one: fit(model, gibbs_fit.seating(), method)"
            )

    def compile_jobs(self) -> list[Callable[[], object]]:
        rng = np.random.default_rng(0)
        tiny = LanguageEngine(self.program, NGrams.of(["a a"], self.program.order, "words", 1))
        return [lambda: (self.layout, self._probes), lambda: tiny.chain(tiny.like(), rng).sweep()]

    def like(self, discount: float = 0.5, strength: float = 1.0) -> SeatingState:
        """One table for each dish, as in Kneser-Ney smoothing."""
        layout, program = self.layout, self.program
        histograms = np.zeros((layout.slots[-1], 2), np.int32)
        histograms[layout.slots[:-1]] = Counts.of(layout, np.ones(len(layout.dishes))).dishes
        settings = concentration.start(program.discount, discount), concentration.start(program.strength, strength)
        return SeatingState(histograms, *(np.full(program.order, value) for value in settings))

    def start(self, rng: np.random.Generator, progress: Progress) -> SeatingState:
        chain = self.chain(self.like(rng.uniform(0.6, 0.9), rng.lognormal()), rng)
        chain.sweep()
        return chain.state

    def chain(self, state: SeatingState, rng: np.random.Generator) -> SeatingChain:
        return SeatingChain(self.program, self.ngrams, self.layout, state, rng)

    def advance(self, chain: SeatingChain) -> None:
        for _ in range(self._rounds):
            chain.step()

    @cached_property
    def _probes(self) -> tuple[Int[NDArray, "P"], Int[NDArray, "L P"], Int[NDArray, "L P"]]:
        """Tokens spread through the sentences, with their contexts and dishes."""
        ngrams, places = self.ngrams, spread(_PROBES, len(self.ngrams.tokens))
        contexts = ngrams.contexts((words[places] for words in ngrams.histories(ngrams.tokens)), len(places))
        return places, contexts, ngrams.find(contexts, ngrams.tokens[places])

    def record(self, chain: SeatingChain) -> Draw:
        (_, discount, strength), tables = chain.state, chain.counts.dishes[:, 1]
        counts = Counts(*(part[..., None] for part in chain.counts))
        chances = Predictor(self.ngrams, self.layout, counts, discount[:, None], strength[:, None]).chances(
            *self._probes[1:]
        )
        quantities = {name: getattr(chain.state, name) for name in self.program.learned}
        quantities["num_tables"] = tables.sum() + len(self.ngrams.dishes.counts) - len(tables)
        quantities["log_probability"] = np.log(chances[:, 0])
        narrow = tables.astype(self._table_type)
        return Draw(quantities, {}, {"tables": narrow, "discount": discount, "strength": strength})

    @cached_property
    def _table_type(self) -> Any:
        return np.min_scalar_type(self.ngrams.dishes.counts.max())
