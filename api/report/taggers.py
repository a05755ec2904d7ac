"""The sections of a report that only a tagger has."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from stickbreak import wording
from stickbreak.models.tagging.sentences import DICTIONARIES, Sentences
from stickbreak.plots import taggers as plots
from stickbreak.report.blocks import Block, Section, picture, table
from stickbreak.results import Fit
from stickbreak.tagger_fit import Assessment, TaggerFit

_WEIGHTS, _SENTENCES, _CONFUSIONS, _CONTEXT = 30, 15, 10, 6


def findings(fits: Mapping[str, Fit], held_out: Any) -> list[Section]:
    """Every fit's scores, and the details of the first."""
    taggers = {name: fit for name, fit in fits.items() if isinstance(fit, TaggerFit)}
    if not taggers:
        return []
    assessed = {name: fit.assess(fit.scored_on(held_out)) for name, fit in taggers.items()}
    (name, fit), results = next(iter(taggers.items())), {name: one.evaluation for name, one in assessed.items()}
    sentences, under = fit.scored_on(held_out), f" under {name}" * (len(fits) > 1)
    source = f"Scores on {len(sentences):,} held-out sentences."
    if held_out is None:
        source = (
            f"Scores on {len(sentences):,} sentences that were fitted, so they flatter the tagger. For honest ones, "
            "give held-out sentences: report(path, held_out=...), or stickbreak crf test --report."
        )
    scores = pd.DataFrame({name: result.scores for name, result in results.items()}).rename(
        lambda key: key.replace("_", " ")
    )
    pairs = results[name].confusion.stack().rename("tokens").reset_index()
    mistakes = pairs[(pairs["true"] != pairs["predicted"]) & (pairs["tokens"] > 0)].nlargest(_CONFUSIONS, "tokens")
    caption = (
        f"Left: what each of up to {plots.MOST_LABELS} labels is mistaken for{under}. Right: reliability, with "
        "two standard errors. Below the diagonal a tagger is too sure of itself."
    )
    errors: list[Block] = [picture(plots.errors(Figure(), results), caption)]
    errors += ["The commonest mistakes.", table(mistakes)] if len(mistakes) else ["No token was mistaken."]
    intervals = (
        "A point estimate has no intervals: fit by SVI or NUTS for those."
        if fit.method == "map"
        else "With 90% intervals."
    )
    weights = picture(plots.strongest(Figure(), fit.weights(_WEIGHTS)), f"The largest weights. {intervals}")
    return [
        ("Accuracy", [source, table(scores.reset_index(names="score")), table(results[name].by_type.reset_index())]),
        ("Errors and calibration", errors),
        (f"Strongest features{under}", [wording.prior_scale(fit), weights]),
        (
            f"Least certain sentences{under}",
            [
                "By the share of errors that the tagger expects, each around its most doubtful token.",
                table(_doubts(fit, sentences, assessed[name])),
            ],
        ),
    ]


def _doubts(fit: TaggerFit, sentences: Sentences, assessed: Assessment) -> pd.DataFrame:
    """A sentence counts as at least `_CONTEXT` tokens long, or single words would fill the list."""
    marginals = sentences.split(assessed.marginals)
    expected = np.array([(1 - own.max(1)).sum() for own in marginals])
    rows = []
    for at in np.argsort(-expected / sentences.lengths.clip(_CONTEXT), kind="stable")[
        : min(_SENTENCES, np.count_nonzero(expected))
    ]:
        tokens, worst = sentences[int(at)], int(marginals[at].max(1).argmin())
        words = [str(next(iter(row[0]), "")) if sentences.kind == DICTIONARIES else row[0] for row in tokens]
        words[worst] = f"[{words[worst]}]"
        shown = ("" if fit.segments_words else " ").join(
            word[:40] for word in words[max(0, worst - _CONTEXT) : worst + _CONTEXT + 1]
        )
        chances = marginals[at][worst]
        options = ", ".join(f"{fit.labels[label]} {chances[label]:.2f}" for label in np.argsort(-chances)[:3])
        true = tokens[worst][-1]
        rows.append((at, round(expected[at], 1), shown, options, true if isinstance(true, str | int) else ""))
    return pd.DataFrame(rows, columns=["sentence", "expected errors", "tokens", "likeliest labels", "true label"])
