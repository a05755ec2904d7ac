"""CoNLL-2000 chunking with CRF++'s template."""

from pathlib import Path

import pandas as pd

import stickbreak as sb
from stickbreak.experiments import datasets
from stickbreak.experiments.script import run_script, show
from stickbreak.models import LinearChainCRF


def experiment(folder: Path) -> None:
    """How do the two weight sets, the two priors, a cross-validated scale and SVI differ at full size?"""
    (train, test), template = datasets.tagged("conll2000"), datasets.chunking_template()
    settings = {
        "seen pairs, as CRFsuite": (LinearChainCRF(template, scale=1), "map"),
        "all pairs, as CRF++ -f 3": (LinearChainCRF(template, scale=1, pairs="all", min_count=3), "map"),
        "all pairs": (LinearChainCRF(template, scale=1, pairs="all"), "map"),
        "seen pairs, L1": (LinearChainCRF(template, "laplace", scale=1), "map"),
        "seen pairs, cross-validated": (LinearChainCRF(template), "map"),
        "seen pairs, SVI": (LinearChainCRF(template, scale=1), "svi"),
    }
    rows = []
    for name, (model, method) in settings.items():
        fit = sb.fit(model, train, method)
        scores = fit.evaluate(test).scores
        row = {
            "setting": name,
            "weights": fit.info.get("nonzero", fit.index.size),
            "scale": fit.info.get("scale", model.scale),
        }
        row |= {name: 100 * scores[name] for name in ("accuracy", "chunk_f1", "calibration_error")}
        rows.append(row | {"log_loss": scores["log_loss"], "seconds": fit.seconds, "diagnostics_ok": fit.diagnose().ok})
    fit.report(folder / "svi.html", test)
    show(pd.DataFrame(rows), folder / "chunking.csv")


if __name__ == "__main__":
    run_script(experiment, "chunking")
