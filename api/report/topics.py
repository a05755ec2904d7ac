"""The sections of a report that only a topic model has."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from stickbreak import wording
from stickbreak.inference.topics.alignment import SAME_TOPIC
from stickbreak.plots import topics as plots
from stickbreak.report.blocks import Block, Section, picture, table
from stickbreak.results import Fit
from stickbreak.topic_fit import TopicFit

_TOPICS = 25
_MAPPED = range(10, 1501)
_SEARCHED_DOCUMENTS = 5000


def findings(fits: Mapping[str, Fit], layout: str) -> list[Section]:
    """The topics and documents of the first fit."""
    name, fit = next(iter(fits.items()))
    if not isinstance(fit, TopicFit):
        return []
    plots.require_layout(layout)
    caption = f"Blue topics have a stability of at least {SAME_TOPIC}, and head the table. Right: every topic in use."
    shown = fit.topic_table().round({"weight": 4, "stability": 2, "coherence": 2}).reset_index()
    shown, listed = shown.iloc[fit.stable_first].copy(), fit.stable_first[:_TOPICS]
    documents: list[Block] = []
    if fit.has_documents:
        rows = np.random.default_rng(0).permutation(np.flatnonzero(fit.corpus.lengths))[:_SEARCHED_DOCUMENTS]
        # The root of the length keeps a document of two words from being the most typical.
        scores = np.vstack([fit.shares(block)[:, listed] for block in fit.fitted(rows).blocks()])
        scores *= np.minimum(fit.corpus.lengths[rows, None], 100) ** 0.5
        typical = [_title(fit, row) for row in rows[scores.argmax(0)]]
        shown["typical document"] = typical + [""] * (len(shown) - len(typical))
        if len(mapped := rows[: _MAPPED[-1]]) in _MAPPED and fit.num_topics > 1:
            method = "t-SNE" if layout == "tsne" else "UMAP"
            text = f"A {method} map of {len(mapped):,} documents, by leading topic. Only short distances mean anything."
            documents.append(picture(plots.document_map(Figure(), fit, fit.shares(fit.fitted(mapped)), layout), text))
    topics: list[Block] = [
        wording.topic_count(fit),
        picture(plots.heaviest(Figure(), fit), caption),
        table(shown, _TOPICS),
    ]
    return [(f"Topics under {name}" if len(fits) > 1 else "Topics", topics), ("Documents", documents)]


def _title(fit: TopicFit, row: int) -> str:
    corpus = fit.corpus
    if corpus.titles:
        return f"{row}: {corpus.titles[row]}"
    counts = corpus.counts[np.array([row])]
    telling = counts.indices[np.argsort(-counts.data / np.sqrt(corpus.frequencies[counts.indices]))[:8]]
    return f"{row}: {' '.join(corpus.words[word] for word in telling)}"
