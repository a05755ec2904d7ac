import base64
import io
import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from stickbreak.cli import main
from support import blob_labels

SCRIPT, FORMULA = "<script>alert(1)</script>", r"=1+1 $\oops$"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch, blobs):
    monkeypatch.chdir(tmp_path)
    blobs.set_axis([SCRIPT, FORMULA], axis=1).assign(note="=2+2", code=["1.10", "NA", "x", "y"] * 30).to_csv("data.csv")

    def call(*words, code=0):
        assert main(words) == code
        return capsys.readouterr()

    return call


def test_fit_then_predict_compare_and_report(run, tmp_path):
    results = json.loads(
        run(
            "fit",
            "mixture",
            "data.csv",
            "--method",
            "svi",
            "--method",
            "gibbs",
            "--draws",
            "50",
            "--warmup",
            "25",
            "-o",
            "out",
            "--json",
        ).out
    )
    assert results["columns"] == [SCRIPT, FORMULA]
    assert results["left_out"] == {"Unnamed: 0": "an identifier", "note": "text", "code": "text"}
    assert results["fits"]["gibbs"]["labels"] == blob_labels().tolist()
    assert "seconds" not in json.dumps(results)
    assert json.loads(run("compare", "out/svi.nc", "out/gibbs.nc", "--json").out) == results["comparison"]

    exported = pd.read_csv("out/labels.csv")
    assert exported["cluster"].tolist() == blob_labels().tolist()
    assert (exported["note"] == "'=2+2").all()
    assert "'" + FORMULA in exported
    assert pd.read_csv("out/labels.csv", dtype=str, na_filter=False)["code"][:2].tolist() == ["1.10", "NA"]
    again = json.loads(run("fit", "mixture", "out/labels.csv", "--method", "svi", "--json").out)
    assert again["left_out"]["cluster"] == "an earlier fit's result"
    assert pd.read_csv(io.StringIO(run("predict", "out/gibbs.nc", "data.csv").out))["cluster"].equals(
        exported["cluster"]
    )

    run("report", "out/svi.nc")
    for page in ((tmp_path / "out" / name).read_text() for name in ("report.html", "svi.html")):
        figures = [base64.b64decode(text).decode() for text in re.findall(r"base64,([^\"]+)", page)]
        assert "&lt;script&gt;" in page
        assert "<script" not in page + "".join(figures)
        assert FORMULA in figures[0]
        assert not re.search(r"(src|href)=\"(?!data:)", page)
        assert "keeps tiny extra clusters" in page


def test_a_table_of_flags_is_bernoulli(run):
    chances = np.where(blob_labels()[:, None] == np.arange(12) % 2, 0.95, 0.05)
    pd.DataFrame(np.random.default_rng(0).binomial(1, chances)).add_prefix("q").to_csv("flags.csv", index=False)
    printed = run("fit", "mixture", "flags.csv", "--method", "svi").out
    assert "Bernoulli" in printed
    assert "The point estimate has 2 clusters" in printed
    assert "probability[q11]" in printed


def test_text_output_names_the_columns(run):
    printed = run("fit", "mixture", "data.csv", "--method", "svi", "--columns", f"{SCRIPT},{FORMULA}").out
    assert "note (not selected)" in " ".join(printed.split())
    assert "The point estimate has 2 clusters" in printed


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fit mixture absent.csv", "no such file"),
        ("fit mixture data.csv --columns height", "no column 'height'"),
        ("fit mixture data.csv --columns note", "data row 1: '=2+2' is not a number"),
        ("fit mixture data.csv -o data.csv", "would replace the input"),
        ("fit mixture data.csv -o data.csv/more.html", "not a writable folder"),
        ("fit mixture data.csv -o out.pdf", "ending in .nc"),
        ("fit mixture data.csv --steps 5", "does not apply to gibbs"),
        ("fit mixture data.csv --family student-t --method gibbs", "not conjugate"),
        ("fit mixture data.csv --discount 2", "discount must be"),
        ("predict data.csv data.csv", "not a stickbreak fit"),
    ],
)
def test_bad_input_gets_one_line(run, words, message):
    printed = run(*words.split(), code=1)
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert message in printed.err


def test_help_and_usage_errors_import_nothing_heavy():
    script = """
import sys
from stickbreak.cli import main
try:
    main(sys.argv[1:])
finally:
    assert "numpy" not in sys.modules
"""
    helped, refused = (
        subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
        for words in (["fit", "mixture", "--help"], ["fit", "mixture"])
    )
    assert (helped.returncode, "--method" in helped.stdout) == (0, True)
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
