"""tomotopy and gensim, on a `Corpus`."""

import time
import warnings
from typing import Any

import numpy as np
from jaxtyping import Float

from stickbreak.experiments import completion
from stickbreak.experiments.benchmarks.isolation import timed
from stickbreak.models import Corpus
from stickbreak.models.base import NDArray

THREADS = 2
_SNAPSHOTS = 20


def tomotopy_model(corpus: Corpus, kind: str, **options: Any) -> Any:
    import tomotopy

    warnings.filterwarnings("ignore", "The training result may differ")
    model = getattr(tomotopy, kind)(seed=0, **options)
    for words in np.split(corpus.tokens.words, corpus.tokens.starts[1:-1]):
        model.add_doc(list(map(str, words if len(words) else corpus.tokens.words[:1])))  # it would drop an empty one
    model.train(0, workers=THREADS)
    return model


def _tomotopy_chances(model: Any, train: Corpus, held: Corpus) -> Float[NDArray, "N"]:
    live = [topic for topic in range(model.k) if not hasattr(model, "is_live_topic") or model.is_live_topic(topic)]
    topics = np.zeros((len(live), len(train.words)))
    topics[:, list(map(int, model.used_vocabs))] = [model.get_topic_word_dist(topic) for topic in live]
    shares = np.array([document.get_topic_dist() for document in model.docs])
    if hasattr(model, "depth"):  # shares of the levels, on a path that the public property fails to return in 0.14
        by_level, shares = shares, np.zeros((len(shares), model.k))
        np.put_along_axis(shares, np.array([document._path for document in model.docs], int), by_level, 1)
    shares = shares[:, live] / shares[:, live].sum(1, keepdims=True)
    return completion.held_out_chances(lambda rows: shares[rows] @ topics, train, held)


def run_tomotopy(train: Corpus, held: Corpus, kind: str, options: dict[str, Any], seconds: float) -> dict[str, float]:
    """Train for `seconds`, averaging over states of the second half. Reading the states is not timed."""
    model, spent, snapshots = tomotopy_model(train, kind, **options), 0.0, list[NDArray]()
    while spent < seconds:
        spent += timed(lambda: model.train(1 if kind == "HLDAModel" else 10, workers=THREADS))[1]
        if spent >= seconds / 2 * (1 + (len(snapshots) + 1) / _SNAPSHOTS):
            snapshots.append(_tomotopy_chances(model, train, held))
    last, averaged = map(completion.perplexity, (snapshots[-1], np.mean(snapshots, 0)))
    return {"last_state": last, "averaged": averaged, "seconds": spent}


def run_gensim(train: Corpus, held: Corpus, max_time: float | None) -> dict[str, float]:
    """`HdpModel` with its defaults, which make one pass unless given a time. Only training is timed."""
    from gensim.models import HdpModel

    bags = [list(zip(row.indices.tolist(), row.data.tolist(), strict=True)) for row in train.counts]
    started = time.perf_counter()
    model = HdpModel(bags, dict(enumerate(train.words)), random_state=0, max_time=max_time)
    seconds, shares, topics = time.perf_counter() - started, model.inference(bags) + 1e-12, model.get_topics()
    shares /= shares.sum(1, keepdims=True)
    chances = completion.held_out_chances(lambda rows: shares[rows] @ topics, train, held)
    return {"averaged": completion.perplexity(chances), "seconds": seconds}
