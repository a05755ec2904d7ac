"""The HDP against LDA, after Teh, Jordan, Beal and Blei (2006)."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import stickbreak as sb
from stickbreak.experiments import completion
from stickbreak.experiments.script import run_script, show
from stickbreak.models import HDP, LDA
from stickbreak.plots.style import colour, panels

SIZES = (10, 50, 200, 500, 1000, 2000, 4000, 8000)


def experiment(folder: Path) -> None:
    """Does the HDP, told no number of topics, predict AP and KOS as well as the best LDA?"""
    rows, figure = [], Figure()
    for name, panel in zip(("ap", "kos"), panels(figure, 2, 2, 3.2), strict=True):
        train, held = completion.split(name)
        for model in (HDP(), *map(LDA, SIZES)):
            fit = sb.fit(model, train)
            case = {"data": name, "model": type(model).__name__, "topics": model.size or fit.num_topics}
            rows.append(case | completion.perplexities(fit, held) | {"seconds": fit.seconds})
            if isinstance(model, HDP):
                print(fit.diagnose(), flush=True)
        hdp, *lda = rows[-len(SIZES) - 1 :]
        panel.plot(SIZES, [row["averaged"] for row in lda], "o-", color=colour(0), label="LDA")
        panel.axhline(hdp["averaged"], color=colour(1), linewidth=1)
        panel.plot(hdp["topics"], hdp["averaged"], "D", color=colour(1), label="HDP")
        panel.set(title=name.upper(), xscale="log", xlabel="topics", ylabel="held-out perplexity")
        panel.legend(frameon=False)
    figure.savefig(folder / "perplexity.png", dpi=130)
    show(pd.DataFrame(rows), folder / "perplexity.csv")


if __name__ == "__main__":
    run_script(experiment, "topic_sizes")
