"""The language model's benchmark."""

from collections.abc import Iterator

import stickbreak as sb
from stickbreak.experiments import datasets
from stickbreak.experiments.benchmarks.isolation import Row, fresh, peak_gigabytes, timed
from stickbreak.models import PitmanYorLM


def _ours(order: int, discount: float | None) -> Row:
    train, test, fit_model = datasets.treebank("train"), datasets.treebank("test"), sb.fit
    fit, seconds = timed(lambda: fit_model(PitmanYorLM(order, discount), train, progress=False))
    perplexity, scoring = timed(lambda: fit.perplexity(test))
    return {"perplexity": perplexity, "fit_seconds": seconds, "score_seconds": scoring, "peak_gb": peak_gigabytes()}


def treebank() -> Iterator[Row]:
    """The default language model on the Penn Treebank, and the hierarchical Dirichlet model."""
    for order, discount in ((5, None), (3, None), (3, 0.0)):
        yield {"order": order, "discount": "learned" if discount is None else discount} | fresh(_ours, order, discount)


BENCHMARKS = (treebank,)
