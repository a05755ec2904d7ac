"""tomotopy and gensim, on a `Corpus`."""

import subprocess
import warnings
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import sparse

from stickbreak.experiments import completion
from stickbreak.experiments.benchmarks import gensim_side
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


def run_gensim(python: str, train: Corpus, held: Corpus, max_time: float | None) -> dict[str, float]:
    with TemporaryDirectory() as folder:
        sparse.save_npz(counts := f"{folder}/counts.npz", train.counts)
        subprocess.run([python, "-I", gensim_side.__file__, counts, f"{folder}/out", str(max_time or "")], check=True)
        with np.load(f"{folder}/out.npz") as results:
            seconds, shares, topics = float(results["seconds"]), results["shares"] + 1e-12, results["topics"]
    shares /= shares.sum(1, keepdims=True)
    chances = completion.held_out_chances(lambda rows: shares[rows] @ topics, train, held)
    return {"averaged": completion.perplexity(chances), "seconds": seconds}
