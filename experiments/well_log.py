"""Change points of the well log, against those that five people marked (van den Burg and Williams, 2020)."""

from pathlib import Path

import numpy as np
import pandas as pd

import stickbreak as sb
from stickbreak.experiments import datasets
from stickbreak.experiments.script import run_script, show
from stickbreak.models import InfiniteHMM

MARGIN = 5


def _matched(marked: set[int], found: set[int]) -> int:
    """How many marked points have a found point of their own within the margin."""
    free = set(found)
    for point in sorted(marked):
        if near := [other for other in sorted(free) if abs(other - point) <= MARGIN]:
            free.remove(min(near, key=lambda other: abs(other - point)))
    return len(found) - len(free)


def scores(found: list[int], annotations: list[list[int]]) -> dict[str, float]:
    """Precision against everyone's marks, and recall averaged over the people. Step 0 counts as a change for all."""
    ours, marks = {0, *found}, [{0, *points} for points in annotations]
    precision = _matched(set().union(*marks), ours) / len(ours)
    recall = float(np.mean([_matched(points, ours) / len(points) for points in marks]))
    return {"changes": len(found), "precision": precision, "recall": recall, "f1": 2 / (1 / precision + 1 / recall)}


def experiment(folder: Path) -> None:
    """Do the infinite HMM's changes of state fall where people see change points?"""
    values, annotations = datasets.well_log()
    fit = sb.fit(InfiniteHMM(), values)
    fit.report(folder / "well_log.html")
    print(fit, fit.diagnose(), sep="\n")
    segments = fit.segments()
    lasting = segments[segments["steps"] > MARGIN]  # the series has brief spikes, which the people passed over
    rules = {
        "every change of label": segments["start"][1:],
        f"changes between states that last over {MARGIN} steps": lasting["start"][lasting["state"].diff() != 0][1:],
        "no change": [],
    }
    rows = [{"rule": rule, **scores(list(found), annotations)} for rule, found in rules.items()]
    people = [scores(own, [other for other in annotations if other is not own]) for own in annotations]
    show(
        pd.DataFrame([*rows, {"rule": "a person against the others", **pd.DataFrame(people).mean()}]), folder / "f1.csv"
    )


if __name__ == "__main__":
    run_script(experiment, "well_log")
