"""What every model promises: fit, diagnose, compare, predict, save, load, report and the command line."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest

import stickbreak as sb
from stickbreak import models
from stickbreak.cli import commands, main
from support import themed_texts, three_sites, toy_sentences, two_blobs

SAVED = Path(__file__).parent / "saved"
TEXTS, BLOBS, TAGGED = themed_texts(), two_blobs(), toy_sentences()
CASES = pd.DataFrame({"a": list("ynnyyn") * 3, "b": ["y", "n", None, "y", "n", "n"] * 3})
FILES = {
    "blobs.csv": BLOBS.to_csv(index=False),
    "sites.csv": three_sites()[0].to_csv(index=False),
    "cases.csv": CASES.to_csv(index=False),
    "texts.txt": "\n".join(TEXTS),
    "pair.bif": "network pair {}\n"
    + "".join(f"variable {name} {{ type discrete [2] {{ y, n }}; }}\n" for name in "ab")
    + "probability (a) { table 0.5, 0.5; }\nprobability (b | a) { (y) 0.5, 0.5; (n) 0.5, 0.5; }\n",
    "template": "U:%x[0,0]\nB\n",
    "tagged.txt": "".join("".join(" ".join(row) + "\n" for row in rows) + "\n" for rows in TAGGED),
}


class Case(NamedTuple):
    model: Any
    data: Any
    command: str
    method: Any = sb.Gibbs(2, 20, 10)
    flags: str = "--method gibbs --chains 2 --draws 20 --warmup 10 -o out.nc"


PAIR = models.BayesianNetwork(dict.fromkeys("ab", ("y", "n")), {"b": ["a"]})
ZOO = {
    "mixture": Case(models.DPMixture(), BLOBS, "fit mixture blobs.csv"),
    "groups": Case(models.HDPMixture(group="site"), three_sites()[0], "fit hdp-mixture sites.csv --group site"),
    "hdp": Case(models.HDP(), TEXTS, "fit hdp texts.txt"),
    "lda": Case(models.LDA(3), TEXTS, "fit lda texts.txt --topics 3"),
    "tree": Case(models.HLDA(3), TEXTS, "fit hlda texts.txt"),
    "hmm": Case(models.HMM(2), BLOBS, "fit hmm blobs.csv --states 2"),
    "language": Case(models.PitmanYorLM(3), TEXTS, "fit lm texts.txt"),
    "features": Case(models.IndianBuffet(), BLOBS, "fit ibp blobs.csv"),
    "network": Case(PAIR, CASES, "fit network cases.csv --structure pair.bif"),
    "crf": Case(
        models.LinearChainCRF(FILES["template"], scale=1.0),
        TAGGED,
        "crf learn template tagged.txt out.nc",
        sb.SVI(steps=50, draws=20),
        "-c 1 --method svi --steps 50 --draws 20",
    ),
}


def predictions(fit, data):
    found = fit.predict(data)
    return found if isinstance(found, list) else np.asarray(found).tolist(), fit.log_predictive(data).tolist()


@pytest.mark.parametrize("name", ZOO)
def test_python_and_the_command_line_give_one_whole_fit(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(commands, "_keep_compiled_code", lambda: None)
    for file, text in FILES.items():
        Path(file).write_text(text)
    model, data, command, method, flags = ZOO[name]
    main([*command.split(), *flags.split(), "--json"])
    assert json.loads(capsys.readouterr().out)
    fit, loaded, new = sb.fit(model, data, method), sb.load("out.nc"), data[:4]
    assert (loaded.info, loaded.diagnose().ok) == (fit.info, fit.diagnose().ok)
    assert loaded.idata.equals(fit.idata)
    assert repr(sb.load(fit.save("own.nc"))) == repr(fit)
    for _ in range(2):
        assert loaded.summary().equals(fit.summary())
        assert predictions(loaded, new) == predictions(fit, new)
        fit, loaded = fit.extend(3), loaded.extend(3)
    assert sb.compare(fit, loaded, held_out=new).scores["difference"].tolist() == [0, 0]
    assert "Diagnostics" in loaded.report("fit.html").read_text("utf-8")


@pytest.mark.parametrize("name", ["tree", "language", "features", "network"])
def test_format_1_still_opens(name):
    fit, expected = sb.load(SAVED / f"{name}-1.nc"), json.loads((SAVED / f"{name}-1.json").read_text())
    np.testing.assert_allclose(fit.summary()["mean"], expected["means"])
    np.testing.assert_allclose(fit.log_predictive(ZOO[name].data[:4]), expected["log_predictive"], rtol=1e-6)
    assert fit.extend(2).idata.posterior.sizes["draw"] == 7
