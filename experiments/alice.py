"""Predicting the next character of Alice in Wonderland, after Teh, Jordan, Beal and Blei (2006)."""

import logging
import string
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

import stickbreak as sb
from stickbreak.experiments import datasets
from stickbreak.experiments.script import run_script, show
from stickbreak.models import Categorical, InfiniteHMM
from stickbreak.models.base import NDArray
from stickbreak.plots.style import colour, panels

SYMBOLS = string.ascii_lowercase + " "
SPLITS = 5
SMOOTHING = 0.1
"""The Dirichlet prior of each state's characters, for the infinite model and for variational Bayes."""
SIZES = (*range(1, 11), 12, 14, 16, 18, 20, 25, 30)
_LENGTHS = range(30, 76)  # the paper's sentences average 51 symbols
_STARTS = range(3)


def _coded(sentences: list[str]) -> tuple[NDArray, list[int]]:
    return np.array([[SYMBOLS.index(symbol)] for symbol in "".join(sentences)]), list(map(len, sentences))


def _finite_scores(train: list[str], test: list[str], states: int) -> dict[str, float]:
    """The test sentences' log probability under the best of several starts; under its posterior mean, for VB."""
    from hmmlearn import hmm, vhmm

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    options = {"n_features": len(SYMBOLS), "n_iter": 200, "tol": 0.05, "implementation": "scaling"}
    priors = {"startprob_": 1 / states, "transmat_": 1 / states, "emissionprob_": SMOOTHING}
    # A thousandth of a count keeps maximum likelihood from an infinite perplexity.
    slight = {f"{name}prior": 1.001 for name in priors}
    points = [
        hmm.CategoricalHMM(states, random_state=seed, **slight, **options).fit(*_coded(train)) for seed in _STARTS
    ]

    def refined(point: Any) -> Any:
        """From its own random starts, hmmlearn's VB underflows under this prior."""
        model = vhmm.VariationalCategoricalHMM(states, init_params="", **options)
        for name, prior in priors.items():
            rows = len(train) if name == "startprob_" else len("".join(train)) / states
            setattr(model, f"{name}prior_", np.full_like(getattr(point, name), prior))
            setattr(model, f"{name}posterior_", prior + rows * getattr(point, name))
        return model.fit(*_coded(train))

    ml, vb = (max(fits, key=lambda fit: fit.monitor_.history[-1]) for fits in (points, map(refined, points)))
    mean = hmm.CategoricalHMM(states, **options)
    for name in priors:
        masses = getattr(vb, f"{name}posterior_")
        setattr(mean, name, masses / masses.sum(-1, keepdims=True))
    return {"ML": ml.score(*_coded(test)), "VB": mean.score(*_coded(test))}


def experiment(folder: Path) -> None:
    """Does any finite HMM, by maximum likelihood or variational Bayes, predict better than the infinite one?"""
    sentences, rows = [sentence for sentence in datasets.alice() if len(sentence) in _LENGTHS], []
    for split in range(SPLITS):
        chosen = [sentences[index] for index in np.random.default_rng(split).permutation(len(sentences))[:60]]
        train, test = chosen[:20], chosen[20:]
        fit = sb.fit(InfiniteHMM(Categorical(SMOOTHING), alphabet=SYMBOLS), train, sb.Gibbs(draws=500), seed=split)
        scores = {("infinite", round(fit.summary().loc["num_states", "mean"])): fit.log_predictive(test).sum()}
        for states in SIZES:
            scores |= {(method, states): score for method, score in _finite_scores(train, test, states).items()}
        rows += [(split, *key, np.exp(-score / len("".join(test)))) for key, score in scores.items()]
    table = pd.DataFrame(rows, columns=["split", "method", "states", "perplexity"])
    ours = table[table["method"] == "infinite"]
    show(ours, folder / "infinite.csv")
    finite = table.drop(ours.index)
    finite["excess"] = finite["perplexity"] - ours["perplexity"].to_numpy()[finite["split"]]
    summary = finite.groupby(["method", "states"], as_index=False).agg(
        perplexity=("perplexity", "mean"), excess=("excess", "mean"), paired_error=("excess", stats.sem)
    )
    show(summary, folder / "finite.csv")

    (panel,) = panels(figure := Figure(), 1, 1, 3.6)
    panel.axhline(ours["perplexity"].mean(), color=colour(0), label="infinite HMM")
    for index, (method, curve) in enumerate(summary.groupby("method"), 1):
        panel.errorbar(curve["states"], curve["perplexity"], curve["paired_error"], color=colour(index), label=method)
    panel.set(xlabel="states", ylabel="test perplexity", ylim=(0.9 * ours["perplexity"].mean(), 25))
    panel.legend(frameon=False)
    figure.savefig(folder / "perplexity.png", dpi=120)


if __name__ == "__main__":
    run_script(experiment, "alice")
