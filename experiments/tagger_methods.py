"""NUTS, SVI and the point estimate of a conditional random field, on twenty sentences at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import stickbreak as sb
from stickbreak.experiments import datasets
from stickbreak.experiments.script import run_script, show
from stickbreak.models import LinearChainCRF

SUBSETS = ("conll2000", "conll2000", "english_lines", "english_ewt", "thai")
SCALES = (0.3, 1.0, 3.0, None)
TRAINING, HELD_OUT = 20, 400


def _rows(folder: Path) -> Iterator[dict[str, Any]]:
    for seed, name in enumerate(SUBSETS):
        rng, features = np.random.default_rng(seed), datasets.chunking_template() if name == "conll2000" else None
        train, test = (part[rng.permutation(len(part))] for part in datasets.tagged(name))
        for scale in SCALES:
            model = LinearChainCRF(features, scale=scale)
            fits = [
                sb.fit(model, train[:TRAINING], method, seed=seed, progress=False) for method in ("nuts", "svi", "map")
            ]
            comparison = sb.compare(*fits, held_out=test[:HELD_OUT])
            if (seed, scale) == (0, 1.0):
                comparison.report(folder / "comparison.html")
            for method, scores in comparison.scores.drop(columns=["difference", "difference_error"]).iterrows():
                setting = {"subset": f"{seed}: {name}", "weights": fits[0].index.size, "scale": str(scale or "learned")}
                yield setting | {"method": method, **scores}


def experiment(folder: Path) -> None:
    """Which method gives the better probabilities for held-out tokens when there is little to learn from?"""
    table = pd.DataFrame(_rows(folder))
    show(table, folder / "fits.csv")
    table["wins"] = table["log_loss"] == table.groupby(["subset", "scale"])["log_loss"].transform("min")
    totals = dict.fromkeys(["log_loss", "calibration_error", "accuracy", "marginal_distance", "seconds"], "mean")
    totals |= {"wins": "sum", "diagnostics_ok": "sum"}
    show(table.groupby(["scale", "method"], sort=False).agg(totals).reset_index(), folder / "by_scale.csv")
    preset = table[table["scale"] != "learned"].groupby("method").agg(totals).sort_values("log_loss")
    show(preset.reset_index(), folder / "preset_scales.csv")
    print(f"Over the preset scales, {preset.index[0]} has the lowest log loss.")


if __name__ == "__main__":
    run_script(experiment, "tagger_methods")
