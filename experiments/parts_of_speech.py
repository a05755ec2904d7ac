"""Universal Dependencies part-of-speech tagging in English and Thai."""

from itertools import product
from pathlib import Path

import pandas as pd

import stickbreak as sb
from stickbreak.experiments import datasets
from stickbreak.experiments.script import run_script, show
from stickbreak.models import HMMTagger, LinearChainCRF

_PERCENT = ("accuracy", "known_word_accuracy", "unknown_word_accuracy", "unknown_share")


def experiment(folder: Path) -> None:
    """How much does the conditional random field gain over the hidden Markov tagger, and on which words?"""
    models: dict[str, HMMTagger | LinearChainCRF] = {
        "HMM": HMMTagger(),
        "CRF": LinearChainCRF(),
        "CRF, all pairs": LinearChainCRF(pairs="all"),
    }
    rows = []
    for corpus, name in product(("english_lines", "english_ewt", "thai"), models):
        train, test = datasets.tagged(corpus)
        fit = sb.fit(models[name], train)
        scores = fit.evaluate(test).scores
        row = {"corpus": corpus, "model": name} | {key: 100 * scores[key] for key in _PERCENT}
        rows.append(row | {"log_loss": scores["log_loss"], "seconds": fit.seconds})
    show(pd.DataFrame(rows), folder / "accuracy.csv")


if __name__ == "__main__":
    run_script(experiment, "parts_of_speech")
