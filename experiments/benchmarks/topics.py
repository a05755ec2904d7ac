"""The topic models' benchmarks. Each yields the rows of one table."""

import os
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from tempfile import TemporaryDirectory
from typing import Any, cast

import stickbreak as sb
from stickbreak.experiments import completion, datasets
from stickbreak.experiments.benchmarks import topic_peers as peers
from stickbreak.experiments.benchmarks.isolation import Row, fresh, peak_gigabytes, timed
from stickbreak.inference.methods import Method
from stickbreak.models import HDP, HLDA, LDA, Stream

_TOMOTOPY: dict[str, tuple[str, dict[str, Any]]] = {
    "HDP, defaults": ("HDPModel", {}),
    "HDP, 50 first topics": ("HDPModel", {"initial_k": 50, "alpha": 10, "gamma": 10}),
    **{f"LDA, {topics} topics": ("LDAModel", {"k": topics}) for topics in (50, 200, 500, 1000)},
}


def _ours(method: Method | None, twice: bool = False, corpus: str = "ap", depth: int | None = None) -> Row:
    """`twice` also times a second fit, which has nothing to compile. With a `depth`, the model is hierarchical LDA."""
    (train, held), fit_model, model = completion.split(corpus), sb.fit, cast(Any, HLDA(depth) if depth else HDP())
    (fit, seconds), *again = (timed(lambda: fit_model(model, train, method, progress=False)) for _ in range(1 + twice))
    return completion.perplexities(fit, held) | {"seconds": seconds, "compiled_seconds": again[0][1] if twice else None}


def _race(goal: Row, methods: Iterable[Method], corpus: str = "ap", depth: int | None = None) -> Iterator[Row]:
    """Ever longer runs, each in a new process, until one reaches the goal's perplexity.

    The ratios are with nothing compiled, with Numba's cache from an earlier process, and with everything compiled.
    """
    for method in methods:
        with TemporaryDirectory() as cache:
            if (ours := fresh(_ours, method, True, corpus, depth, numba_cache=cache))["averaged"] > goal["averaged"]:
                continue
            times = (
                ours["seconds"],
                fresh(_ours, method, False, corpus, depth, numba_cache=cache)["seconds"],
                ours["compiled_seconds"],
            )
        ratios = dict(
            zip(("ratio", "cached_ratio", "compiled_ratio"), (goal["seconds"] / t for t in times), strict=True)
        )
        options = ", ".join(f"{name}={value}" for name, value in vars(method).items() if value)
        yield {"side": f"{'HLDA' if depth else 'HDP'}, {type(method).__name__}({options})", **ours, **ratios}
        return


def perplexity() -> Iterator[Row]:
    """On AP, how soon Gibbs reaches the best perplexity that tomotopy attains in 30 seconds."""
    theirs = [
        {"side": f"tomotopy {name}"} | fresh(peers.run_tomotopy, *completion.split("ap"), *model, 30.0)
        for name, model in _TOMOTOPY.items()
    ]
    yield from theirs
    yield {"side": "HDP, defaults", **fresh(_ours, None)}
    lengths = (sb.Gibbs(draws=draws, warmup=draws) for draws in (5, 10, 15, 20, 30, 45, 70, 100))
    yield from _race(min(theirs, key=lambda row: row["averaged"]), lengths)


def tree() -> Iterator[Row]:
    """At depth 3, how soon HLDA reaches the best perplexity that tomotopy's HLDAModel attains in 30 seconds."""
    settings = [{}, *({"gamma": gamma, "eta": eta} for gamma, eta in ((10, 0.01), (100, 0.03), (100, 0.003)))]
    for corpus in ("abstracts", "ap"):
        theirs = [
            {"side": f"tomotopy {own or 'defaults'}"}
            | fresh(peers.run_tomotopy, *completion.split(corpus), "HLDAModel", {"depth": 3} | own, 30.0)
            for own in settings
        ]
        yield from ({"corpus": corpus} | row for row in theirs)
        yield {"corpus": corpus, "side": "HLDA, defaults", **fresh(_ours, None, False, corpus, 3)}
        lengths = (sb.Gibbs(draws=draws, warmup=draws) for draws in (2, 5, 10, 20, 40))
        yield from (
            {"corpus": corpus} | row for row in _race(min(theirs, key=lambda row: row["averaged"]), lengths, corpus, 3)
        )


def topic_svi() -> Iterator[Row]:
    """On AP, default SVI, and how soon SVI reaches the perplexity of gensim's HdpModel."""
    yield {"side": "HDP, SVI defaults", **fresh(_ours, sb.SVI())}
    if not (python := os.environ.get("GENSIM_PYTHON")):
        print("  gensim is left out: set GENSIM_PYTHON to a Python that has it", file=sys.stderr)
        return
    for name, max_time in (("30 seconds", 30), ("one pass", None)):
        yield (theirs := {"side": f"gensim, {name}"} | peers.run_gensim(python, *completion.split("ap"), max_time))
        yield from _race(theirs, (sb.SVI(steps=steps, draws=10) for steps in (1, 2, 4, 8, 16, 32, 64)))


def _our_sweeps(topics: int, sweeps: int) -> tuple[float, float]:
    """The seconds of a first fit, which compiles, and of a second."""
    corpus, fit_model = completion.split("ap")[0], sb.fit
    model, method = LDA(topics, doc_concentration=0.1 * topics, smoothing=0.01), sb.Gibbs(2, sweeps // 8, sweeps // 8)
    (fit, first), (_, second) = (timed(lambda: fit_model(model, corpus, method, progress=False)) for _ in range(2))
    assert fit.info["sweeps_per_draw"] * (fit.info["warmup"] + fit.run.posterior.shape[1]) == sweeps
    return first, second


def _their_sweeps(topics: int, sweeps: int) -> float:
    model = peers.tomotopy_model(completion.split("ap")[0], "LDAModel", k=topics, alpha=0.1, eta=0.01)
    model.optim_interval = 0
    return timed(lambda: model.train(sweeps, workers=peers.THREADS))[1]


def sweeps() -> Iterator[Row]:
    """Millions of tokens a second in LDA on AP, on two cores: our two chains against tomotopy's one."""
    for topics, count in ((50, 1000), (200, 1000), (1000, 400)):
        work = count * completion.split("ap")[0].num_tokens / 1e6
        (first, second), theirs = fresh(_our_sweeps, topics, count), fresh(_their_sweeps, topics, count)
        rates = {"per_chain": work / second, "total": 2 * work / second, "tomotopy": work / theirs}
        yield {
            "topics": topics,
            "sweeps": count,
            **rates,
            "ratio": 2 * theirs / second,
            "first_use": 2 * theirs / first,
        }


def _newsgroups(copies: int | None) -> Row:
    parts = [sb.read_corpus(datasets.locate(name), stream=True).documents for name in datasets.NEWSGROUPS]
    data = Stream(chain.from_iterable(part() for part in parts * copies)) if copies else datasets.corpus("newsgroups")
    fit, seconds = timed(lambda: sb.fit(HDP(), data, progress=False))
    topics, aligning = timed(lambda: fit.num_topics)
    sizes = {"method": fit.method, "streamed": bool(copies), "tokens": fit.corpus.num_tokens, "topics": topics}
    return sizes | {"fit_seconds": seconds, "align_seconds": aligning, "peak_gb": peak_gigabytes()}


def newsgroups() -> Iterator[Row]:
    """The default HDP on all of 20 Newsgroups: in memory, streamed, and streamed ten times over."""
    return (fresh(_newsgroups, copies) for copies in (None, 1, 10))


BENCHMARKS = (perplexity, sweeps, topic_svi, newsgroups, tree)
