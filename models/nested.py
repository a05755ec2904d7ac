"""Hierarchical LDA: topics on a tree, with each document on one path from the root."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, Float

from stickbreak.models import concentration as settings
from stickbreak.models.base import InputError, Module, settle_count
from stickbreak.models.dirichlet import log_dirichlet
from stickbreak.models.sticks import StickBreaking
from stickbreak.models.topics import MAX_DENSE_CELLS, Cells, CorpusModel, simulate_counts

MAX_DEPTH = 16
DEFAULT_MAX_DEPTH = 8
DEFAULT_BRANCHES = 8
LEVEL_CONCENTRATION = 1.0
"""Of the sticks over levels: each takes a uniform share of what the levels above it leave."""


@dataclass(frozen=True, eq=False)
class TreeProgram(Module):
    """The model with every setting resolved. Node k of level l has the children k B to k B + B - 1 of level l + 1."""

    concentration: Any
    doc_concentration: Any
    smoothing: Any
    branches: tuple[int, ...]
    """The sticks of a node, for each level but the last."""

    @property
    def depth(self) -> int:
        return len(self.branches) + 1

    @property
    def widths(self) -> list[int]:
        """The nodes of each level."""
        return list(map(int, np.cumprod([1.0, *self.branches])))

    @property
    def learned(self) -> list[str]:
        names = ("concentration", "doc_concentration", "smoothing")
        return [name for name in names if settings.is_learned(getattr(self, name))]

    def size(self, num_cells: int, num_words: int) -> int:
        """The numbers behind one evaluation of the likelihood."""
        return self.widths[-1] * num_cells + sum(self.widths) * num_words

    def prior(self, num_documents: int, num_words: int) -> tuple[Float[Array, "P"], Float[Array, "D L"], list[Array]]:
        """The logs of the paths' weights, of the documents' weights over levels, and of each level's topics."""
        concentration = settings.sample("concentration", self.concentration, (self.depth - 1,))
        smoothing = settings.sample("smoothing", self.smoothing, (self.depth,))
        log_paths, log_topics = jnp.zeros(1), []
        for level, width in enumerate(self.widths):
            log_shapes = jnp.full(num_words, jnp.log(smoothing[level]))
            log_topics.append(log_dirichlet(f"topic_variates_{level}", log_shapes, width))
            if level < len(self.branches):
                sticks = StickBreaking(concentration[level], self.branches[level], validate_args=False)
                log_branches = numpyro.sample(f"log_branches_{level}", sticks.expand([width]).to_event(1))
                log_paths = (log_paths[:, None] + log_branches).ravel()
        log_levels = numpyro.sample("log_levels", StickBreaking(LEVEL_CONCENTRATION, self.depth, validate_args=False))
        log_shapes = jnp.log(settings.sample("doc_concentration", self.doc_concentration)) + log_levels
        return log_paths, log_dirichlet("doc_variates", log_shapes, num_documents), log_topics

    def path_scores(self, cells: Cells, log_paths: Array, log_levels: Array, log_topics: list[Array]) -> Array:
        """The log joint probability of each document's words and each path, with the levels summed out."""
        shares, chances = jnp.exp(log_levels)[cells.documents], jnp.zeros((len(cells.words), 1))
        for level, topics in enumerate(log_topics):
            own = shares[:, level, None] * jnp.exp(topics).T[cells.words]
            chances = (chances[..., None] + own.reshape(*chances.shape, -1)).reshape(own.shape)
        # A path may give a word no chance at all, and its zero weight must not make the gradient NaN.
        terms = cells.counts[:, None] * jnp.log(chances + np.finfo(chances.dtype).tiny ** 0.5)
        return jax.ops.segment_sum(terms, cells.documents, cells.shape[0]) + log_paths

    def __call__(self, cells: Cells) -> None:
        scores = self.path_scores(cells, *self.prior(*cells.shape))
        numpyro.factor("likelihood", jax.nn.logsumexp(scores, 1).sum())


@dataclass(frozen=True, eq=False, repr=False)
class HLDA(CorpusModel):
    """Topics on a tree from the nested Chinese restaurant process. `model(data)` is a NumPyro program.

    Args:
        depth: the number of levels, the root included. None infers how many of `max_depth` are in use.
        concentration: larger gives a node more children. A number fixes it, and a NumPyro distribution is the prior
            of each level's own. The default is Gamma(1, 1).
        doc_concentration: how closely a document's weights over levels follow the corpus's. As for `HDP`.
        smoothing: each word's Dirichlet shape in a topic, learned for each level. As for `HDP`.
        branches: the sticks of each node under NUTS and SVI. Left out, `sb.fit` takes enough that they do not bind,
            and under NumPyro's own inference it is 8. Gibbs has no limit.
        vocabulary: how text is cut into words, and which are kept.
    """

    depth: int | None = 3
    concentration: Any = None
    max_depth: int | None = field(default=None, kw_only=True)
    branches: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        settings.check("concentration", self.concentration)
        settle_count(self, "depth", 2, MAX_DEPTH)
        settle_count(self, "max_depth", 3, MAX_DEPTH)
        settle_count(self, "branches", 2)
        if self.depth and self.max_depth:
            raise InputError("max_depth limits a depth that is inferred; give it with depth=None")

    def program(self) -> TreeProgram:
        depth = self.depth or self.max_depth or DEFAULT_MAX_DEPTH
        concentration = settings.resolve(self.concentration, settings.gamma_prior(1, 1))
        return TreeProgram(concentration, branches=(self.branches or DEFAULT_BRANCHES,) * (depth - 1), **self._priors())

    def __call__(self, data: Any, simulate: bool = False) -> None:
        """The NumPyro program, with paths and levels summed out. `simulate` draws counts like `data` as site "obs"."""
        corpus, program = self.prepare(data), self.program()
        cells = Cells.of(corpus)
        if (size := program.size(len(cells.words), len(corpus.words))) > MAX_DENSE_CELLS:
            raise InputError(
                f"a tree of {program.widths[-1]:,} paths makes the NumPyro program {size:,} numbers large, and the "
                f"limit is {MAX_DENSE_CELLS:,}; use Gibbs, or fewer branches or levels"
            )
        if not simulate:
            return program(cells)
        log_paths, log_levels, log_topics = program.prior(*cells.shape)
        leaves = numpyro.sample("path", dist.Categorical(logits=log_paths).expand([len(corpus)]).to_event(1))
        on_path = jnp.stack([topics[leaves // (len(log_paths) // len(topics))] for topics in log_topics], 1)
        return simulate_counts(corpus, jnp.exp(log_levels[..., None] + on_path).sum(1))

    def __repr__(self) -> str:
        limits = [f"{name}={value}" for name in ("max_depth", "branches") if (value := getattr(self, name))]
        return self._shown(
            f"depth={self.depth}", f"concentration={settings.show(self.program().concentration)}", *limits
        )
