"""NUTS, SVI and Gibbs on consecutive eruptions of Old Faithful (Azzalini and Bowman, 1990)."""

from pathlib import Path

import stickbreak as sb
from stickbreak.experiments import datasets
from stickbreak.experiments.script import run_script, show
from stickbreak.models import InfiniteHMM


def experiment(folder: Path) -> None:
    """Do the three methods find the same posterior?"""
    fits = [sb.fit(InfiniteHMM(), datasets.geyser(), method) for method in ("gibbs", "nuts", "svi")]
    comparison = sb.compare(*fits)
    comparison.report(folder / "geyser.html")
    print(*(f"{fit!r}\n{fit.diagnose()}" for fit in fits), comparison.verdict, sep="\n\n", end="\n\n")
    shown = comparison.table[["fit", "reference_mean", "mean", "shift", "sd_ratio", "status"]]
    show(shown.reset_index(), folder / "agreement.csv")
    show(comparison.scores.reset_index(), folder / "scores.csv")


if __name__ == "__main__":
    run_script(experiment, "geyser")
