"""Hierarchical LDA on planted trees and on scientific abstracts."""

from pathlib import Path

import pandas as pd
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score

import stickbreak as sb
from stickbreak.experiments import datasets
from stickbreak.experiments.script import run_script, show
from stickbreak.models import HLDA


def experiment(folder: Path) -> None:
    """Does HLDA recover a planted three-level tree, and do its branches follow the subjects of 1,000 abstracts?"""
    rows = []
    for seed, depth in enumerate((3, 3, 3, 3, 3, None)):
        counts, paths = datasets.planted_tree(seed=seed)
        fit = sb.fit(HLDA(depth), counts, seed=seed)
        levels = range(1, min(3, fit.depth))
        found = {f"rand_index_{level}": adjusted_rand_score(paths[:, level], fit.paths[:, level]) for level in levels}
        sizes = {"depth_given": bool(depth), "depth": fit.depth, "topics": fit.num_topics}
        rows.append({"seed": seed, **sizes, **found, "passes": fit.diagnose().ok, "seconds": fit.seconds})
    show(pd.DataFrame(rows), folder / "planted.csv")

    abstracts, rows = datasets.abstracts(), []
    fit = sb.fit(HLDA(3), abstracts["Abstract"])
    fit.report(folder / "report.html")
    for level in (1, 2):
        nodes = fit.paths[:, level]
        scores = {name: adjusted_mutual_info_score(abstracts[name], nodes) for name in ("Domain", "area")}
        purity = pd.crosstab(nodes, abstracts["Domain"]).max(axis=1).sum() / len(nodes)
        rows.append(
            {"level": level, "topics": len(set(nodes)), **scores, "domain_purity": purity, "seconds": fit.seconds}
        )
    show(pd.DataFrame(rows).rename(columns={"Domain": "domain_ami", "area": "area_ami"}), folder / "abstracts.csv")


if __name__ == "__main__":
    run_script(experiment, "subject_tree")
