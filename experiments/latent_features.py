"""The Indian buffet process on planted images and on the attributes of animals."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

import stickbreak as sb
from stickbreak.experiments import datasets
from stickbreak.experiments.script import run_script, show
from stickbreak.models import IndianBuffet

_HELD_OUT = 0.1


def experiment(folder: Path) -> None:
    """Does the buffet recover four shapes from noisy 6 x 6 images, and predict hidden attributes of animals?

    The shapes count as recovered when there are exactly four features, and every pixel rounds to the true one.
    """
    rows = []
    for seed in range(10):
        images, shapes, present = datasets.planted_images(seed=seed)
        fit = sb.fit(IndianBuffet(), images, seed=seed)
        errors = np.abs(shapes[:, None] - fit.features).max(2)
        true, found = linear_sum_assignment(errors)
        right = np.mean((fit.assignments[:, found] > 0.5) == present[:, true])
        scores = {"features": fit.num_features, "worst_pixel": errors[true, found].max(), "assignments_right": right}
        recovered = fit.num_features == len(shapes) and scores["worst_pixel"] < 0.5
        rows.append(
            {"seed": seed, **scores, "recovered": recovered, "passes": fit.diagnose().ok, "seconds": fit.seconds}
        )
    fit.report(folder / "images.html")
    show(pd.DataFrame(rows), folder / "images.csv")

    animals, rows = datasets.animals(), []
    for seed in range(3):
        hidden = np.random.default_rng(seed).random(animals.shape) < _HELD_OUT
        shown, truth = animals.mask(hidden), animals.to_numpy()[hidden] == 1
        fit = sb.fit(IndianBuffet(), shown, seed=seed)
        means = np.broadcast_to((shown.sum() + 0.5) / (shown.count() + 1), animals.shape)  # never quite 0 or 1
        for name, chances in (("buffet", fit.reconstruction()[hidden]), ("column means", means[hidden])):
            loss = -np.log(np.where(truth, chances, 1 - chances)).mean()
            rows.append({"split": seed, "model": name, "log_loss": loss, "accuracy": np.mean((chances > 0.5) == truth)})
    fit.report(folder / "animals.html")
    print(fit, f"{fit.num_features} features in {fit.seconds:.0f} seconds", sep="\n")
    show(pd.DataFrame(rows), folder / "animals.csv")


if __name__ == "__main__":
    run_script(experiment, "latent_features")
