"""Hierarchical LDA with a corpus: its budgets, its truncation and its label-invariant quantities."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np
from scipy.stats import entropy

from stickbreak.inference.chains import Plan
from stickbreak.inference.diagnostics import MAX_LAST_STICK
from stickbreak.inference.gibbs.nested import TreeChain, TreeState, level_counts
from stickbreak.inference.methods import SVI, Gibbs, Method
from stickbreak.inference.nested import starts
from stickbreak.inference.nested.predictive import draw_chances
from stickbreak.inference.nested.summary import LEVEL_IN_USE
from stickbreak.inference.nuts.nested import TreeTarget, draw_sticks
from stickbreak.inference.posterior import Draw, Posterior
from stickbreak.inference.sweeping.engine import ProgramEngine
from stickbreak.inference.topics.invariants import Probes
from stickbreak.inference.topics.run import MAX_SAMPLED_TOKENS
from stickbreak.inference.topics.sampler import SMALL_TOKENS
from stickbreak.inference.workers import Progress
from stickbreak.models.base import InputError, NDArray, Sites
from stickbreak.models.corpus import Corpus
from stickbreak.models.nested import HLDA, TreeProgram
from stickbreak.models.random import new_seed
from stickbreak.models.topics import Cells

PRACTICAL_DENSE_SIZE, MOST_DENSE_SIZE = 500_000, 20_000_000
_FEWEST_BRANCHES = 3


@dataclass(frozen=True)
class TreeEngine(ProgramEngine):
    model: HLDA
    corpus: Corpus
    branches: tuple[int, ...] = ()
    """Where a method has truncated the tree."""

    @cached_property
    def program(self) -> TreeProgram:
        return replace(self.model.program(), branches=self.branches) if self.branches else self.model.program()

    @property
    def _sweeps(self) -> int:
        return 4 if self.corpus.num_tokens <= SMALL_TOKENS else 2

    @property
    def work(self) -> float:
        return 40.0 * self._sweeps * self.program.depth * self.corpus.num_tokens + 4e6

    def plan(self) -> Plan:
        if self.corpus.num_tokens <= SMALL_TOKENS:
            return Plan(150, 300, int(np.clip(2e10 // self.work, 600, 4800)))
        half = int(np.clip(1.5e10 // self.work, 30, 250))
        return Plan(half, half, half)

    def info(self) -> dict[str, Any]:
        sticks = {"branches": list(self.branches), "truncation": max(self.branches)} if self.branches else {}
        moves = ["collapsed sweeps", "move subtrees"] + ["exchange levels"] * bool(self.model.depth)
        return (
            {"depth": self.program.depth, "sweeps_per_draw": self._sweeps, "moves": moves}
            | sticks
            | self._probes.info()
        )

    def check(self, method: Method) -> None:
        if self.corpus.streamed or self.corpus.num_tokens > MAX_SAMPLED_TOKENS:
            raise InputError(f"HLDA takes a corpus in memory, of at most {MAX_SAMPLED_TOKENS:,} tokens")
        if isinstance(method, Gibbs):
            return
        fewest = (self.model.branches or _FEWEST_BRANCHES,) * (self.program.depth - 1)
        program = replace(self.program, branches=self.branches or fewest)
        size = program.size(self.corpus.counts.nnz, len(self.corpus.words))
        name, length = ("SVI", "steps") if isinstance(method, SVI) else ("NUTS", "draws")
        if size > (limit := MOST_DENSE_SIZE if getattr(method, length) else PRACTICAL_DENSE_SIZE):
            raise InputError(
                f"this corpus is too large for {name}: {'at least ' * (not self.branches)}{program.widths[-1]:,} paths "
                f"make a size of {size:,}, and the limit is {limit:,}. Use Gibbs"
                + f", or give {length} to run it all the same"
                * (size <= MOST_DENSE_SIZE)
            )

    def compile_jobs(self) -> list[Callable[[], object]]:
        rng, tiny = np.random.default_rng(0), Corpus(np.ones((1, 1)))
        fixed = replace(self.program, concentration=1.0, doc_concentration=1.0, smoothing=1.0)
        small = TreeChain(fixed, tiny, starts.first_state(fixed, tiny, np.zeros(1, int), rng), rng)
        return [small.step, lambda: self.chain(self.like(), np.random.default_rng(0)).redraw_settings()]

    def start(self, rng: np.random.Generator, progress: Progress) -> TreeState:
        return starts.start(self.program, self.corpus, self.model.depth is None, rng, progress)

    def like(self) -> TreeState:
        return starts.first_state(self.program, self.corpus, np.zeros(len(self.corpus), int), np.random.default_rng(0))

    def chain(self, state: TreeState, rng: np.random.Generator) -> TreeChain:
        return TreeChain(self.model.program(), self.corpus, state, rng)

    def advance(self, chain: TreeChain) -> None:
        chain.step(self._sweeps)
        if self.model.depth:  # an inferred depth keeps its unused levels last
            chain.exchange_levels()

    @cached_property
    def _probes(self) -> Probes:
        return Probes.of(self.corpus)

    def record(self, chain: TreeChain) -> Draw:
        """Levels that are not in use have nodes and settings straight from the prior, which say nothing."""
        state, tree, totals, depth = chain.state, chain.tree, chain.words.totals, self.program.depth
        shares = np.add.reduceat(totals, tree.firsts[:-1]) / totals.sum()
        quantities: dict[str, Any] = {
            "num_topics": np.count_nonzero(totals * (shares >= LEVEL_IN_USE)[tree.level_of]),
            "effective_topics": round(np.exp(entropy(totals))),
        }
        if inferred := self.model.depth is None:
            quantities["num_levels"] = np.count_nonzero(shares >= LEVEL_IN_USE)
        else:
            quantities["num_nodes"] = chain.num_nodes[1:]
            quantities["level_share"] = shares
        learned = [name for name in self.program.learned if name == "doc_concentration" or not inferred]
        quantities |= {name: getattr(state, name) for name in learned}
        rows, words = self._probes.documents, self._probes.words
        nodes, own = tree.paths[rows], tree.levels[self.corpus.tokens.positions(rows)[1]]
        held = np.array([chain.words.row(word)[path] for word, path in zip(words, nodes, strict=True)])
        doc_shapes = level_counts(self._probes.tokens, own, depth) + state.shapes
        chances = draw_chances(doc_shapes, held, totals[nodes], state.smoothing, len(self.corpus.words), chain.rng)
        quantities["log_probability"] = np.log(chances)
        quantities["log_likelihood"] = chain.word_evidence()
        kept = {"paths": state.paths, "levels": state.levels, "shapes": state.shapes, "smoothing": state.smoothing}
        stats = {"last_level_in_use": shares[-1] >= LEVEL_IN_USE} if inferred else {}
        return Draw(quantities, stats, kept | {"concentration": state.concentration})

    @cached_property
    def target(self) -> TreeTarget:
        cells, tokens = Cells.of(self.corpus), self.corpus.tokens
        return TreeTarget(self.program, cells, Cells(tokens.documents, tokens.words, None, cells.shape))

    @property
    def own_program(self) -> tuple[Self, Callable[..., Any], tuple[Any, ...]]:
        return replace(self, branches=self.model.program().branches), self.model, (self.corpus,)

    def sized(self, pilot: Posterior, states: list[TreeState], method: Method) -> tuple[Self, list[TreeState]]:
        branches, rng = self.program.branches, np.random.default_rng(0)
        if not self.model.branches:
            drawn = pilot.spaced_states(400)[0]
            trees = list(zip(drawn["paths"], drawn["concentration"], strict=True))
            # A guide keeps its sticks in one order, so it needs no room for empty ones among them.
            trees = [(state.paths, 0 * state.concentration) for state in states] if isinstance(method, SVI) else trees
            farthest = [draw_sticks(*trees[at % len(trees)], rng).max(0) for at in range(2000)]
            needed = np.quantile(farthest, 1 - MAX_LAST_STICK / 4 / len(branches), 0, method="higher")
            branches = tuple(max(_FEWEST_BRANCHES, int(sticks) + 2) for sticks in needed)
        engine = replace(self, branches=branches)
        engine.check(method)
        return engine, states

    def guide_start(self, state: TreeState, rng: np.random.Generator) -> Sites:
        return self._lift(state, draw_sticks(state.paths, 0 * state.concentration, rng), rng)[0]

    def lift(self, state: TreeState, rng: np.random.Generator) -> tuple[Sites, bool]:
        return self._lift(state, draw_sticks(state.paths, state.concentration, rng), rng)

    def _lift(self, state: TreeState, sticks: NDArray, rng: np.random.Generator) -> tuple[Sites, bool]:
        last, widths = np.array(self.branches) - 1, np.array(self.program.widths)
        leaves = np.minimum(sticks, last) @ (widths[-1] // widths[1:])
        placed = state._replace(paths=leaves[:, None] // (widths[-1] // widths), levels=state.levels.astype(int))
        return jax.device_get(self.target.lift(placed, new_seed(rng))), bool((sticks >= last).any())

    def variances(self, state: TreeState) -> Sites:
        return self.target.variances()
