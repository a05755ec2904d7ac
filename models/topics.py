"""The hierarchical Dirichlet process over documents, and latent Dirichlet allocation as its fixed-size case."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, Float, Int

from stickbreak.models import concentration as settings
from stickbreak.models.base import InputError, Module, padding_for, settle_count
from stickbreak.models.corpus import Corpus
from stickbreak.models.dirichlet import log_dirichlet
from stickbreak.models.sharding import over_shards
from stickbreak.models.sticks import DEFAULT_TRUNCATION, StickBreaking
from stickbreak.models.vocabulary import Vocabulary

MAX_TOPICS = 16_384
MAX_DENSE_CELLS = 100_000_000


@dataclass(frozen=True, eq=False)
class Cells(Module):
    """The entries of a document-term matrix that are not zero, and then copies of the last that count for nothing."""

    documents: Int[Any, "C"]
    words: Int[Any, "C"]
    counts: Float[Any, "C"]
    shape: tuple[int, int]

    @classmethod
    def of(cls, corpus: Corpus) -> Cells:
        shape = len(corpus), len(corpus.words)
        if corpus.streamed or shape[0] * shape[1] > MAX_DENSE_CELLS:
            raise InputError(
                f"the NumPyro program takes a corpus in memory of at most {MAX_DENSE_CELLS:,} documents x words; "
                "use Gibbs, or SVI with its default guide"
            )
        entries = corpus.counts.tocoo()
        more = (0, padding_for(entries.nnz, 256))
        documents, words = (np.pad(places, more, "edge") for places in (entries.row, entries.col))
        return cls(documents, words, np.pad(entries.data.astype(float), more), shape)


@dataclass(frozen=True, eq=False)
class TopicProgram(Module):
    """A topic model with every setting resolved. Without a `concentration`, the topics weigh the same: LDA."""

    concentration: Any
    doc_concentration: Any
    smoothing: Any
    truncation: int

    @property
    def has_sticks(self) -> bool:
        return self.concentration is not None

    @property
    def learned(self) -> list[str]:
        names = ("concentration", "doc_concentration", "smoothing")
        return [name for name in names if settings.is_learned(getattr(self, name))]

    def prior(self, num_documents: int, num_words: int) -> tuple[Float[Array, "D T"], Float[Array, "T V"]]:
        """The logs of the documents' weights and of the topics."""
        log_weights = np.full(self.truncation, -np.log(self.truncation))
        if self.has_sticks:
            concentration = settings.sample("concentration", self.concentration)
            sticks = StickBreaking(concentration, self.truncation, validate_args=False)
            log_weights = numpyro.sample("log_weights", sticks)
        log_shapes = jnp.log(settings.sample("doc_concentration", self.doc_concentration)) + log_weights
        log_smoothing = jnp.full(num_words, jnp.log(settings.sample("smoothing", self.smoothing)))
        return (
            log_dirichlet("doc_variates", log_shapes, num_documents),
            log_dirichlet("topic_variates", log_smoothing, self.truncation),
        )

    def __call__(self, cells: Cells) -> tuple[Float[Array, "D T"], Float[Array, "T V"]]:
        doc_topics, topics = map(jnp.exp, self.prior(*cells.shape))

        def of_documents(run: Int[Array, "n"], doc_topics: Array, topics: Array) -> tuple[Float[Array, ""], tuple[()]]:
            rows, chances = cells.documents - run[0], doc_topics.at[run].get(mode="clip") @ topics
            own = jnp.where((rows >= 0) & (rows < len(run)), chances.at[rows, cells.words].get(mode="clip"), 1)
            return cells.counts @ jnp.log(own), ()

        numpyro.factor("likelihood", over_shards(len(doc_topics), of_documents, doc_topics, topics)[0])
        return doc_topics, topics


@dataclass(frozen=True, eq=False, kw_only=True)
class CorpusModel:
    """What flat and hierarchical topic models share."""

    doc_concentration: Any = None
    smoothing: Any = None
    vocabulary: Vocabulary = field(default_factory=Vocabulary)

    def __post_init__(self) -> None:
        settings.check("doc_concentration", self.doc_concentration)
        settings.check("smoothing", self.smoothing)
        if not isinstance(self.vocabulary, Vocabulary):
            raise InputError(
                "vocabulary must be Vocabulary(...); to name the columns of counts, use Corpus(counts, words)"
            )

    def prepare(self, data: Any) -> Corpus:
        """Check the documents and count their words."""
        return self.vocabulary.build(data)

    def _priors(self) -> dict[str, Any]:
        return {
            "doc_concentration": settings.resolve(self.doc_concentration, settings.gamma_prior(1, 0.1)),
            "smoothing": settings.resolve(self.smoothing, settings.log_normal_prior(-3, 1.5)),
        }

    def _shown(self, *leading: str) -> str:
        priors = (f"{name}={settings.show(setting)}" for name, setting in self._priors().items())
        words = [f"vocabulary={self.vocabulary!r}"] * (self.vocabulary != Vocabulary())
        return f"{type(self).__name__}({', '.join([*leading, *priors, *words])})"


def simulate_counts(corpus: Corpus, chances: Float[Array, "D V"]) -> None:
    """The site "obs": documents as long as those of the corpus."""
    longest = int(corpus.lengths.max())
    numpyro.sample("obs", dist.Multinomial(corpus.lengths, chances, total_count_max=longest, validate_args=False))


class TopicModel(CorpusModel, ABC):
    @property
    @abstractmethod
    def size(self) -> int | None:
        """The number of topics or sticks, where it is given."""

    @abstractmethod
    def _concentration(self) -> Any: ...

    def program(self, truncation: int = DEFAULT_TRUNCATION) -> TopicProgram:
        return TopicProgram(self._concentration(), truncation=self.size or truncation, **self._priors())

    def __call__(self, data: Any, simulate: bool = False) -> None:
        """The NumPyro program, with tokens' topics summed out. `simulate` draws counts like `data` as site "obs"."""
        corpus = self.prepare(data)
        cells = Cells.of(corpus)
        doc_topics, topics = map(jnp.exp, self.program().prior(*cells.shape)) if simulate else self.program()(cells)
        numpyro.deterministic("doc_topics", doc_topics)
        numpyro.deterministic("topics", topics)
        if simulate:
            simulate_counts(corpus, doc_topics @ topics)


@dataclass(frozen=True, eq=False, repr=False)
class HDP(TopicModel):
    """Topics with no fixed number. `model(data)` is a NumPyro program.

    Each of the first three is a number, which fixes it, or a NumPyro distribution as its prior.

    Args:
        concentration: of the corpus's topic weights; larger gives more topics. The default is Gamma(2, 0.5).
        doc_concentration: how closely a document's weights follow the corpus's. The default is Gamma(1, 0.1).
        smoothing: each word's Dirichlet shape in a topic. The default is LogNormal(-3, 1.5).
        truncation: the number of sticks. Left out, `sb.fit` grows it until it does not bind, and under
            NumPyro's own inference it is 32.
        vocabulary: how text is cut into words, and which are kept.
    """

    concentration: Any = None
    truncation: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        settings.check("concentration", self.concentration)
        settle_count(self, "truncation", 2, MAX_TOPICS)

    @property
    def size(self) -> int | None:
        return self.truncation

    def _concentration(self) -> Any:
        return settings.resolve(self.concentration, settings.gamma_prior(2, 0.5))

    def __repr__(self) -> str:
        sticks = [f"truncation={self.truncation}"] * bool(self.truncation)
        return self._shown(f"concentration={settings.show(self._concentration())}", *sticks)


@dataclass(frozen=True, eq=False, repr=False)
class LDA(TopicModel):
    """`num_topics` topics, each with the Dirichlet shape `doc_concentration / num_topics` in a document.

    The other arguments are those of `HDP`.
    """

    num_topics: int

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_topics is None:
            raise InputError("LDA needs num_topics; HDP() does not")
        settle_count(self, "num_topics", 1, MAX_TOPICS)

    @property
    def size(self) -> int:
        return self.num_topics

    def _concentration(self) -> None:
        return None

    def __repr__(self) -> str:
        return self._shown(f"num_topics={self.num_topics}")
