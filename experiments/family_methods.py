"""NUTS against SVI for hierarchical LDA and the buffet."""

from pathlib import Path
from typing import Any

import stickbreak as sb
from stickbreak.experiments import datasets
from stickbreak.experiments.script import run_script, show
from stickbreak.models import HLDA, IndianBuffet


def experiment(folder: Path) -> None:
    """Do NUTS, SVI and Gibbs find the same posterior for a small planted tree, and for 60 noisy images?"""
    problems: dict[str, tuple[Any, Any]] = {
        "tree": (HLDA(2), datasets.planted_tree((3,), documents=30, length=40)[0]),
        "buffet": (IndianBuffet(), datasets.planted_images(60, noise=0.4)[0]),
    }
    for name, (model, data) in problems.items():
        comparison = sb.compare(*(sb.fit(model, data, method) for method in ("nuts", "svi", "gibbs")))
        comparison.report(folder / f"{name}.html")
        print(comparison.verdict)
        show(comparison.table.reset_index(), folder / f"{name}.csv")
        show(comparison.scores.reset_index(), folder / f"{name}_scores.csv")


if __name__ == "__main__":
    run_script(experiment, "family_methods")
