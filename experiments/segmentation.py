"""Thai word segmentation as character tagging."""

from pathlib import Path

import pandas as pd

import stickbreak as sb
from stickbreak.experiments import datasets
from stickbreak.experiments.script import run_script, show
from stickbreak.models import HMMTagger, LinearChainCRF


def experiment(folder: Path) -> None:
    """How many words are cut out exactly, among those seen in training and those not?"""
    train, test = datasets.tagged("thai", segment=True)
    fits = {"HMM": sb.fit(HMMTagger(), train), "CRF": sb.fit(LinearChainCRF("characters"), train)}
    rows = [{"model": name, **fit.evaluate(test).scores, "seconds": fit.seconds} for name, fit in fits.items()]
    show(pd.DataFrame(rows), folder / "words.csv")
    fits["CRF"].report(folder / "segmentation.html", test)


if __name__ == "__main__":
    run_script(experiment, "segmentation")
