"""What the fits of flat and hierarchical topic models share: vocabulary, topics and scores."""

import warnings
from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float, Int
from scipy import sparse

from stickbreak.inference import diagnostics
from stickbreak.inference.comparison import waic
from stickbreak.inference.nested.predictive import TreePredictor
from stickbreak.inference.posterior import Arrays
from stickbreak.inference.topics import alignment, scores
from stickbreak.inference.topics.modes import explain_modes
from stickbreak.inference.topics.predictive import Documents, Predictor
from stickbreak.models.base import InputError, NDArray, require_count
from stickbreak.models.corpus import Corpus
from stickbreak.models.topics import CorpusModel
from stickbreak.models.vocabulary import Vocabulary
from stickbreak.results import POINTWISE_CELLS, ModelFit, Run, fingerprint, require_dense

_SCORED_DOCUMENTS, _SCORED_TOKENS, _SCORING_DRAWS = 100, 1000, 200


class Lexicon(NamedTuple):
    """What a fit knows of its corpus even without the documents."""

    words: list[str]
    named: bool
    frequencies: Int[NDArray, "V"]
    num_documents: int
    dropped: dict[str, int]
    column: str | None
    options: Vocabulary

    @classmethod
    def of(cls, corpus: Corpus, options: Vocabulary) -> Lexicon:
        return cls(corpus.words, corpus.named, corpus.frequencies, len(corpus), corpus.dropped, corpus.column, options)


def corpus_fingerprint(corpus: Corpus) -> str:
    return fingerprint([fingerprint((block.indptr, block.indices, block.data)) for block in corpus.blocks()])


class CorpusFit[Model: CorpusModel, Predicting: (Predictor, TreePredictor)](ModelFit[Model]):
    quantity_words: ClassVar[Mapping[str, str]] = {
        "log_probability": "probability of words",
        "effective_topics": "effective number of topics",
        "num_topics": "number of topics",
        "doc_concentration": "document concentration",
        "log_likelihood": "log-likelihood",
    }

    def __init__(self, run: Run, lexicon: Lexicon, corpus: Corpus | None, model: Model | None) -> None:
        super().__init__(run, model)
        self.lexicon, self._corpus = lexicon, corpus

    def attach(self, model: Model) -> None:
        self._model, self.lexicon = model, self.lexicon._replace(options=model.vocabulary)

    def attach_documents(self, corpus: Corpus) -> None:
        self._corpus = corpus

    @property
    def has_documents(self) -> bool:
        return self._corpus is not None

    @property
    def corpus(self) -> Corpus:
        if self._corpus is None:
            raise InputError("a saved fit does not hold a streamed corpus: open the file with load(path, data=...)")
        return self._corpus

    @property
    def vocabulary(self) -> list[str]:
        """The word of each column of `topics` and `word_probs`."""
        return list(self.lexicon.words)

    def describe_data(self) -> str:
        own = self.lexicon
        dropped = ", ".join(f"{tokens:,} ({reason})" for reason, tokens in own.dropped.items())
        text = f"{own.num_documents:,} documents, {own.frequencies.sum():,} tokens, {len(own.words):,} words"
        text += f" in the column {own.column!r}" * bool(own.column) + ", known only by number" * (not own.named)
        return f"{text}." + f" Tokens dropped: {dropped}." * bool(dropped)

    @cached_property
    def predictor(self) -> Predicting:
        saved = vars(self).get("alignment")
        draws = len(saved.matches) if saved else int(np.clip(2e7 / self.lexicon.frequencies.sum(), 20, 400))
        return self._predictor(draws)

    @abstractmethod
    def _predictor(self, draws: int) -> Predicting: ...

    @cached_property
    @abstractmethod
    def alignment(self) -> Any:
        """The topics' `matches` in the predictor's draws, and their `stability`."""

    @property
    @abstractmethod
    def _smoothing(self) -> Float[NDArray, "K"]: ...

    @property
    @abstractmethod
    def _width(self) -> int:
        """The topics that are open to a document."""

    @abstractmethod
    def log_predictive(self, new: Any) -> Float[NDArray, "M"]: ...

    @abstractmethod
    def document_table(self, new: Any = None) -> pd.DataFrame: ...

    @cached_property
    def _counts(self) -> sparse.csr_array:
        """Topics by words."""
        return alignment.averaged([draw.counts for draw in self.predictor.draws], self.alignment.matches).T.tocsr()

    @cached_property
    def _diagnosis(self) -> diagnostics.Diagnosis:
        found = diagnostics.diagnose(self.run.posterior)
        return explain_modes(found, self.run.posterior, lambda: (self.weights, self.stability))

    @property
    def num_topics(self) -> int:
        return len(self.alignment.stability)

    @property
    def weights(self) -> Float[NDArray, "K"]:
        """Each topic's share of the tokens."""
        return np.asarray(self._counts.sum(1) / self._counts.sum())

    @property
    def stability(self) -> Float[NDArray, "K"]:
        """From 0 to 1, how closely each topic recurs in the other chains. Below 0.5, do not interpret it."""
        return np.array(self.alignment.stability)

    @property
    def topics(self) -> Float[NDArray, "K V"]:
        """Each topic's distribution over `vocabulary`."""
        return self._topics(self.num_topics)

    def _topics(self, most: int) -> Float[NDArray, "K V"]:
        require_dense(min(most, self.num_topics), len(self.lexicon.words), "use top_words()")
        shapes = self._counts[:most].toarray()
        shapes += self._smoothing[:most, None]
        shapes /= shapes.sum(1, keepdims=True)
        return np.asarray(shapes)

    def fitted(self, indices: Any = slice(None)) -> Documents:
        try:
            rows = np.atleast_1d(np.arange(len(self.corpus))[indices])
        except IndexError as error:
            raise InputError(f"choose among the {len(self.corpus):,} fitted documents by position: {error}") from None
        if rows.ndim != 1 or not len(rows):
            raise InputError("choose one or more of the fitted documents, by a list of positions")
        return Documents(self.corpus, rows, fitted=True)

    def new(self, data: Any) -> tuple[Documents, Int[NDArray, "M"]]:
        """New documents over the fit's words, and each one's number of tokens that the fit has not seen."""
        own = self.lexicon
        if isinstance(data, pd.DataFrame) and own.column in data:
            data = data[own.column]
        corpus, unseen = own.options.encode(data, own.words, own.named, own.frequencies > 0)
        return Documents(corpus, np.arange(len(corpus)), fitted=False), unseen

    def _known(self, data: Any) -> Documents:
        documents, unseen = self.new(data)
        if unseen.any():
            share = unseen.sum() / (unseen.sum() + documents.corpus.num_tokens)
            message = f"{unseen.sum():,} tokens ({share:.1%}) are of words unseen in the fit, and were left out"
            warnings.warn(message, stacklevel=3)
        return documents

    def _top(self, count: int, relevance: float = 1.0) -> list[Int[NDArray, "W"]]:
        require_count("count", count)
        if not 0 <= relevance <= 1:
            raise InputError(f"relevance must be from 0 to 1, not {relevance}")
        counts = self._counts
        ranking = counts.data / self.lexicon.frequencies[counts.indices] ** (1 - relevance)
        spans = map(slice, counts.indptr, counts.indptr[1:], strict=False)
        return [counts.indices[span][np.argsort(-ranking[span], kind="stable")[:count]] for span in spans]

    def top_words(self, count: int = 10, relevance: float = 1.0) -> list[list[str]]:
        """Each topic's likeliest words. A `relevance` below 1 marks down words that are common everywhere."""
        return [[self.lexicon.words[word] for word in words] for words in self._top(count, relevance)]

    def coherence(self, count: int = 10, reference: Any = None) -> Float[NDArray, "K"]:
        """Each topic's NPMI, from -1 to 1, over its top words in the fitted or the `reference` documents."""
        require_count("count", count, 2)
        return scores.coherence(self._top(count), self.corpus if reference is None else self.new(reference)[0].corpus)

    def topic_table(self, count: int = 10) -> pd.DataFrame:
        """Each topic's weight, stability, coherence and top words."""
        columns = {"weight": self.weights, "stability": self.stability}
        columns |= {"coherence": self.coherence(max(count, 2))} if self.has_documents else {}
        return pd.DataFrame(columns | {"words": list(map(" ".join, self.top_words(count)))}).rename_axis("topic")

    def word_probs(self, doc_indices: Any) -> Float[NDArray, "n V"]:
        """The distribution of the next word in each of these fitted documents."""
        documents = self.fitted(doc_indices)
        require_dense(len(documents.rows), len(self.lexicon.words), "ask for fewer documents at a time")
        return self.predictor.word_probs(documents)

    def unseen(self, new: Any) -> Int[NDArray, "M"]:
        """How many tokens of each new document predictions leave out, because the fit has not seen their word."""
        return self.new(new)[1]

    def perplexity(self, new: Any = None, *, rest: Any = None, share: float = 0.1, seed: int = 0) -> scores.Perplexity:
        """Document completion: of a random `share` of each new document given its other tokens, or of `rest`, which
        holds further tokens of the fitted documents."""
        if (new is None) == (rest is None):
            raise InputError("give either new documents, or as rest= the tokens held out of the fitted ones")
        documents, unseen = self.new(rest if new is None else new)
        if new is None:
            given, held = self.fitted(), documents.corpus
            if len(held) != len(self.corpus):
                raise InputError(f"rest has {len(held):,} documents, and the fit has {len(self.corpus):,}")
        else:
            shown, held = documents.corpus.split(share, seed)
            given = documents._replace(corpus=shown)
        return scores.Perplexity.of(self.predictor.log_completion(given, held), held.lengths, int(unseen.sum()))

    def row_scores(self, held_out: Any = None) -> Float[NDArray, "N"] | None:
        if held_out is not None:
            return self.log_predictive(held_out)
        if not self.has_documents:
            return None
        rng = np.random.default_rng(0)
        documents = self.fitted(rng.permutation(np.flatnonzero(self.corpus.lengths))[:_SCORED_DOCUMENTS])
        chosen = rng.permutation(self.corpus.lengths[documents.rows].sum())[:_SCORED_TOKENS]
        draws = int(np.clip(1e5 / self._width, 20, _SCORING_DRAWS))
        return waic(self.predictor.log_likelihood(documents, chosen, draws))

    def _observed(self) -> Arrays:
        return {}

    def _axes(self) -> tuple[dict[str, list[str]], dict[str, Any]]:
        return {"log_probability": ["probe"]}, {"probe": range(len(self.info["probe_words"]))}

    def _is_small(self) -> bool:
        own, draws = self.lexicon, self.run.posterior.num_states
        cells = max(own.frequencies.sum(), self._width * (own.num_documents + len(own.words)))
        return self.has_documents and bool(draws * cells <= POINTWISE_CELLS)

    def _pointwise_tree(self) -> xr.DataTree:
        count = self.run.posterior.num_states
        require_dense(
            len(self.corpus), max(len(self.corpus.words), self.corpus.lengths.mean() * count), "use perplexity()"
        )
        return self._with_pointwise(self._predictor(count).log_likelihood(self.fitted(), ..., count), "token")
