"""The fit of a topic model: topics with their stability, documents' shares, and predictions."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from stickbreak.corpus_fit import CorpusFit
from stickbreak.inference.posterior import Posterior
from stickbreak.inference.topics import alignment
from stickbreak.inference.topics import run as inference
from stickbreak.inference.topics.predictive import Documents, Predictor
from stickbreak.inference.workers import Progress
from stickbreak.models.base import NDArray, require_count
from stickbreak.models.topics import TopicModel
from stickbreak.results import FilePath, require_dense

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class TopicFit(CorpusFit[TopicModel, Predictor]):
    """Topics are those in use, numbered from 0, heaviest first."""

    def _predictor(self, draws: int) -> Predictor:
        return Predictor.of(self._corpus, self.run.posterior, draws)

    @property
    def _smoothing(self) -> Float[NDArray, "K"]:
        return np.full(self.num_topics, np.mean([draw.smoothing for draw in self.predictor.draws]))

    @property
    def _width(self) -> int:
        return int(self.info["truncation"])

    @cached_property
    def alignment(self) -> alignment.Alignment:
        draws = self.predictor.draws
        chains = np.array([draw.chain for draw in draws])
        return alignment.align([draw.counts for draw in draws], chains, self.lexicon.frequencies)

    @property
    def stable_first(self) -> Int[NDArray, "K"]:
        """The stable topics and then the others, each heaviest first."""
        return np.argsort(self.stability < alignment.SAME_TOPIC, kind="stable")

    @property
    def doc_topics(self) -> Float[NDArray, "D K"]:
        """Each fitted document's share of each topic."""
        return self.shares(self.fitted())

    def shares(self, documents: Documents, most: int | None = None) -> Float[NDArray, "n K"]:
        require_dense(len(documents.rows), most or self.num_topics, "use document_table()")
        return self.predictor.doc_topics(documents, self.alignment.matches, most)

    def document_table(self, new: Any = None, count: int = 3) -> pd.DataFrame:
        """The `count` leading topics of each fitted or new document, with their shares."""
        require_count("count", count)
        documents, unseen = (self.fitted(), None) if new is None else self.new(new)
        leading = []
        for shares in map(self.shares, documents.blocks()):
            topics = np.argsort(-shares, 1, kind="stable")[:, :count].copy()
            leading.append((topics, np.take_along_axis(shares, topics, 1)))
        topics, shares = map(np.vstack, zip(*leading, strict=True))
        columns = {"tokens": documents.corpus.lengths} | ({} if unseen is None else {"unseen": unseen})
        for rank in range(topics.shape[1]):
            columns |= {f"topic_{rank + 1}": topics[:, rank], f"share_{rank + 1}": shares[:, rank]}
        return pd.DataFrame(columns).rename_axis("document")

    def predict(self, new: Any) -> Float[NDArray, "M K"]:
        """Each new document's share of each topic."""
        return self.shares(self._known(new))

    def log_predictive(self, new: Any, particles: int = 200) -> Float[NDArray, "M"]:
        """The log probability of each new document's words. With few `particles`, a long one's comes out low."""
        require_count("particles", particles)
        return self.predictor.log_evidence(self._known(new), particles)

    def pyldavis(self, topics: int = 100) -> dict[str, Any]:
        """The arguments of `pyLDAvis.prepare`, for the heaviest `topics`."""
        require_count("topics", topics)
        shares = self.shares(self.fitted(), topics)
        return {
            "topic_term_dists": self._topics(topics),
            "doc_topic_dists": shares / shares.sum(1, keepdims=True),
            "doc_lengths": self.corpus.lengths * shares.sum(1),
            "vocab": self.vocabulary,
            "term_frequency": self.lexicon.frequencies,
            "sort_topics": False,
            "start_index": 0,
        }

    def plot(self) -> Figure:
        """The heaviest topics with their words and stability."""
        from matplotlib import pyplot

        from stickbreak.plots.topics import heaviest

        return heaviest(pyplot.figure(), self)

    def report(self, path: FilePath, layout: str = "tsne") -> Path:
        """Write a self-contained HTML report. `layout` places the documents on its map: "tsne" or "umap"."""
        from stickbreak.report.pages import write_fit_report

        return write_fit_report(self, path, layout)

    def _extended(self, draws: int, progress: Progress) -> Posterior:
        return inference.extend(self.model, self.corpus, self.run.method, self.run.posterior, draws, progress)
