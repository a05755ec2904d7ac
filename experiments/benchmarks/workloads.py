"""Simulated files of any size for every model, with what reads and fits them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import stickbreak as sb
from stickbreak import models
from stickbreak.models.base import NDArray

_TEMPLATE = "U0:%x[0,0]\nU1:%x[-1,0]\nU2:%x[1,0]\nB\n"
_VARIABLES = 12


class Workload(NamedTuple):
    model: Callable[[], Any]
    """Like the command, it runs in the folder of `write_files`."""
    file: str
    read: Callable[[str], Any]
    command: str
    methods: tuple[str, ...] = ("gibbs", "nuts", "svi")


def _spelled(numbers: NDArray) -> list[str]:
    return ["w" + str(number).translate(str.maketrans("0123456789", "abcdefghij")) for number in numbers]


def _texts(count: int, length: int, words: int, rng: np.random.Generator) -> str:
    topics = rng.dirichlet(np.full(words, 0.05), 8)
    chances = rng.dirichlet(np.full(8, 0.2), count) @ topics
    return "\n".join(" ".join(_spelled(rng.choice(words, length, p=own))) for own in chances)


def _tagged(count: int, rng: np.random.Generator) -> str:
    tags = rng.integers(3, size=(count, 15)).cumsum(1) % 8
    words = 5 * (rng.zipf(1.5, tags.shape) % 1000) + tags
    lines = (
        map("{} T{}\n".format, _spelled(own), labels, strict=True) for own, labels in zip(words, tags, strict=True)
    )
    return "\n".join(map("".join, lines))


def _structure(kind: str) -> str:
    """Each binary variable is joined to the two before it."""
    scopes = [range(max(0, last - 2), last + 1) for last in range(_VARIABLES)]
    listed = (" ".join(map(str, (len(scope), *scope))) for scope in scopes)
    tables = (f"{2 ** len(scope)}" + " 0.5" * 2 ** len(scope) for scope in scopes)
    return "\n".join([kind, str(_VARIABLES), " ".join("2" * _VARIABLES), str(_VARIABLES), *listed, *tables])


def write_files(folder: Path, times: int) -> None:
    """Files of `times` the usual size."""
    rng = np.random.default_rng(0)
    centres, shapes, rows = rng.normal(0, 4, (5, 4)), rng.normal(0, 2, (4, 16)), 2000 * times
    points = pd.DataFrame(rng.normal(centres[rng.integers(5, size=rows)]), columns=list("abcd"))
    series = pd.DataFrame(rng.normal(centres[rng.integers(5, size=rows // 20).repeat(20)]), columns=list("abcd"))
    sums = pd.DataFrame(rng.normal((rng.random((rows // 10, 4)) < 0.4) @ shapes, 0.5)).add_prefix("cell")
    cases = pd.DataFrame((rng.random((rows // 4, _VARIABLES)) < 0.3).cumsum(1) % 2, dtype="Int64")
    files = {
        "points.csv": points.to_csv(index=False),
        "groups.csv": points.assign(site=_spelled(rng.integers(10, size=rows))).to_csv(index=False),
        "series.csv": series.to_csv(index=False),
        "sums.csv": sums.to_csv(index=False),
        "cases.csv": cases.mask(rng.random(cases.shape) < 0.2).to_csv(index=False),
        "texts.txt": _texts(100 * times, 60, 300, rng),
        "notes.txt": _texts(20 * times, 30, 60, rng),
        "sentences.txt": _texts(rows, 15, 3000, rng),
        "tagged.txt": _tagged(100 * times, rng),
        "template": _TEMPLATE,
        "bayes.uai": _structure("BAYES"),
        "markov.uai": _structure("MARKOV"),
    }
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8")


def _network(file: str, *methods: str) -> Workload:
    read, command = partial(sb.read_table, header=True), f"fit network --header --structure {file}"
    return Workload(partial(sb.read_network, file), "cases.csv", read, command, methods)


WORKLOADS = {
    "mixture": Workload(models.DPMixture, "points.csv", sb.read_table, "fit mixture"),
    "hdp-mixture": Workload(
        partial(models.HDPMixture, group="site"), "groups.csv", sb.read_table, "fit hdp-mixture --group site"
    ),
    "hdp": Workload(models.HDP, "texts.txt", sb.read_corpus, "fit hdp"),
    "lda": Workload(partial(models.LDA, 8), "texts.txt", sb.read_corpus, "fit lda --topics 8"),
    "hlda": Workload(partial(models.HLDA, 2), "notes.txt", sb.read_corpus, "fit hlda --depth 2"),
    "infinite-hmm": Workload(models.InfiniteHMM, "series.csv", sb.read_table, "fit hmm"),
    "hmm": Workload(partial(models.HMM, 5), "series.csv", sb.read_table, "fit hmm --states 5"),
    "crf": Workload(
        partial(models.LinearChainCRF, _TEMPLATE, scale=1.0),
        "tagged.txt",
        sb.read_sentences,
        "crf learn template",
        ("map", "nuts", "svi"),
    ),
    "hmm-tagger": Workload(models.HMMTagger, "tagged.txt", sb.read_sentences, "crf learn hmm", ("map",)),
    "lm": Workload(models.PitmanYorLM, "sentences.txt", sb.read_corpus, "fit lm", ("gibbs",)),
    "ibp": Workload(models.IndianBuffet, "sums.csv", sb.read_table, "fit ibp"),
    "bayesian-network": _network("bayes.uai", "gibbs", "nuts", "svi"),
    "markov-network": _network("markov.uai", "nuts", "svi"),
}
