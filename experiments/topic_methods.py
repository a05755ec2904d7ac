"""Three methods on a corpus small enough for NUTS."""

from pathlib import Path

import stickbreak as sb
from stickbreak.experiments import datasets
from stickbreak.experiments.script import run_script, show
from stickbreak.models import HDP, Vocabulary


def experiment(folder: Path) -> None:
    """Do NUTS, Gibbs and SVI find the same HDP posterior for 30 scientific abstracts over 80 words?"""
    model = HDP(vocabulary=Vocabulary(max_words=80))
    train, held = model.prepare(sb.read_corpus(datasets.locate(datasets.ABSTRACTS), column="Abstract")[:30]).split()
    fits = [sb.fit(model, train, method) for method in ("gibbs", "nuts", "svi")]
    comparison = sb.compare(*fits)
    comparison.report(folder / "report.html")
    print(*fits, comparison.verdict, sep="\n")
    show(comparison.table.reset_index(), folder / "comparison.csv")
    perplexities = [fit.perplexity(rest=held).per_token for fit in fits]
    show(comparison.scores.assign(perplexity=perplexities).reset_index(), folder / "scores.csv")


if __name__ == "__main__":
    run_script(experiment, "topic_methods")
