"""The benchmarks of the conditional random field, on CoNLL-2000. Each yields the rows of one table."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from io import StringIO
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

import stickbreak as sb
from stickbreak.cli import commands
from stickbreak.cli.arguments import parser
from stickbreak.experiments import datasets
from stickbreak.experiments.benchmarks import tagger_peers as peers
from stickbreak.experiments.benchmarks.isolation import Row, fresh, peak_gigabytes, timed
from stickbreak.inference.tagging.evaluation import chunks
from stickbreak.io.columns import Text
from stickbreak.models.tagging.sentences import objects

TARGET_F1 = 93.6
_COPIES = 5
_TRAINERS = {"l2sgd": {"c2": 0.5}, "pa": {}, "ap": {}}


@contextmanager
def _files() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        shutil.copy(datasets.locate(datasets.CHUNKING_TEMPLATE), Path(name) / "template")
        for part, source in zip(("train", "test"), datasets.TAGGED["conll2000"], strict=True):
            (Path(name) / part).write_text(Text.read(datasets.locate(source)).content, "utf-8")
        yield Path(name)


def _f1(folder: Path, found: list[list[Any]]) -> float:
    test = sb.read_sentences(folder / "test")
    true, cut = (chunks(objects(chain.from_iterable(labels)), test) for labels in (test.tags, found))
    return 200 * len(true.merge(cut)) / (len(true) + len(cut))


def _command(*words: Any) -> tuple[float, float]:
    options = parser().parse_args(["crf", *map(str, words)])
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        return timed(lambda: commands.run(options))[1], peak_gigabytes()


def _ours(folder: Path, *flags: Any) -> Row:
    seconds, gigabytes = fresh(_command, "learn", *(folder / name for name in ("template", "train", "ours")), *flags)
    fit = sb.load(folder / "ours")
    found = {"steps": fit.info["steps"], "objective": fit.info["objective"], "weights": fit.index.size}
    f1 = _f1(folder, fit.predict(sb.read_sentences(folder / "test")))
    return {
        "trainer": " ".join(map(str, ["stickbreak", *flags])),
        **found,
        "f1": f1,
        "seconds": seconds,
        "gigabytes": gigabytes,
    }


def _seconds(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    return timed(lambda: work(*arguments))


def _their_tagging(folder: Path) -> float:
    return _seconds(peers.tag, *(folder / name for name in ("template", "theirs", "large", "out")))[1]


def _theirs(folder: Path, algorithm: str, settings: dict[str, Any]) -> Row:
    template, model = folder / "template", folder / "theirs"
    (objective, steps, weights), seconds = fresh(
        _seconds, peers.learn, template, folder / "train", model, algorithm, settings
    )
    found = {"steps": steps, "objective": objective, "weights": weights}
    return {
        "trainer": f"CRFsuite {algorithm}",
        **found,
        "f1": _f1(folder, peers.tag(template, model, folder / "test")),
        "seconds": seconds,
    }


def crf_optimum() -> Iterator[Row]:
    """Seconds from files to a saved model at the optimum, with -c 1 and the pairs seen in training."""
    with _files() as folder:
        yield (theirs := _theirs(folder, "lbfgs", {"c2": 0.5}))
        for flags in ((), ("-e", 1e-5), ("-p", 1)):
            ours = _ours(folder, *flags)
            yield ours | {"ratio": theirs["seconds"] / ours["seconds"]}


def _first_to_reach(train: Callable[[int], Row], most_seconds: float) -> Row:
    """Of 5, 10, 15 and so on passes, until the target is reached or a run takes too long to be the quickest."""
    steps = 5
    while (row := train(steps))["f1"] < TARGET_F1 and row["seconds"] < most_seconds and row["steps"] == steps:
        steps += 5
    return row


def crf_race() -> Iterator[Row]:
    """Seconds from files to a saved model with a test F1 of 93.6: each of CRFsuite's quick trainers, and ours."""
    with _files() as folder:
        quickest = 60.0
        for name, settings in _TRAINERS.items():
            row = _first_to_reach(lambda n, a=name, s=settings: _theirs(folder, a, s | {"max_iterations": n}), quickest)  # type: ignore[misc]
            quickest = min(quickest, row["seconds"]) if row["f1"] >= TARGET_F1 else quickest
            yield row
        ours = _first_to_reach(lambda steps: _ours(folder, "-m", steps), 60.0)
        yield ours | {"ratio": quickest / ours["seconds"]}


def _one_by_one(folder: Path) -> Row:
    fit, sentences = sb.load(folder / "ours"), [[row[:-1] for row in rows] for rows in peers.read(folder / "test")]
    seconds = [timed(lambda one=one: fit.predict([one]))[1] for one in sentences]  # type: ignore[misc]
    later = 1e3 * np.array(seconds[1:])
    return {
        "first_ms": 1e3 * seconds[0],
        "median_ms": np.median(later),
        "99th_ms": np.quantile(later, 0.99),
        "worst_ms": later.max(),
    }


def crf_tagging() -> Iterator[Row]:
    """Seconds from a saved model and a column file to a tagged file; and milliseconds for each sentence on its own."""
    with _files() as folder:
        _ours(folder, "-m", 20), _theirs(folder, "l2sgd", {"max_iterations": 3})
        (folder / "large").write_text((folder / "train").read_text("utf-8") * _COPIES, "utf-8")
        words = "test", "-m", folder / "ours", folder / "large", "-o", folder / "out"
        rounds = [(*fresh(_command, *words), fresh(_their_tagging, folder)) for _ in range(3)]
        ours, gigabytes, theirs = np.median(rounds, 0)
        sizes = {"tokens": sb.read_sentences(folder / "large").num_tokens, "gigabytes": gigabytes}
        yield sizes | {"ours": ours, "crfsuite": theirs, "ratio": theirs / ours} | fresh(_one_by_one, folder)


BENCHMARKS = (crf_optimum, crf_race, crf_tagging)
