"""Files of documents, through Python and the command line."""

import base64
import gzip
import io
import json
import re
from pathlib import Path

import pandas as pd
import pytest
from scipy import io as scipy_io
from scipy import sparse

import stickbreak as sb
from stickbreak.cli import main
from stickbreak.io import bags
from stickbreak.models import HDP
from support import THEMES, themed_texts

COUNTS = [[0, 1, 2], [0, 0, 0], [1, 1, 0]]
MARKET = "%%MatrixMarket matrix coordinate real general\n% by gensim\n3 3 4   \n1 2 1.0\n1 3 2\n3 1 1\n3 2 1\n"
FILES = {
    "lines.txt": "Oak, elm and oak.\n\nAsh; elm\n\n",
    "table.csv": 'id,text\n1,"Oak, elm and\nthe oak."\n2,\n3,The ash and the elm are there\n',
    "counts.dat": "2 1:1 2:2\n0\n2 1:1 0:1\n\n",
    "docword.txt": "3\n3\n4\n1 2 1\n1 3 2\n3 1 1\n3 2 1\n",
    "counts.mm": MARKET,
}


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(bags, "_BLOCK_LINES", 3)
    Path("words.txt").write_text("ash\r\nelm \noak\n\n")


def counts(path, **options):
    corpus = HDP().prepare(sb.read_corpus(path, **options))
    assert corpus.words == ["ash", "elm", "oak"]
    return corpus[:].counts.toarray().tolist()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", FILES)
def test_every_format_clean_or_from_windows_or_gzipped(name, stream):
    options = {"stream": stream} | ({} if name.startswith(("lines", "table")) else {"words": "words.txt"})
    Path(name).write_text(FILES[name])
    Path(name + ".gz").write_bytes(gzip.compress(FILES[name].replace("\n", "\r\n").encode("utf-8-sig")))
    assert counts(name, **options) == counts(name + ".gz", **options) == COUNTS


def test_a_folder_and_a_matrix_in_any_order():
    Path("texts/more").mkdir(parents=True)
    for name, text in {"a.txt": "oak elm\noak", "b": "", "more/c.txt": "ash elm", ".DS_Store": "\0"}.items():
        Path("texts", name).write_text(text)
    assert counts("texts") == counts("texts", stream=True) == COUNTS
    assert sb.read_corpus("texts").index.tolist() == ["a.txt", "b", "more/c.txt"]
    scipy_io.mmwrite("columns.mtx", sparse.csc_array(COUNTS))
    assert counts("columns.mtx", words="words.txt") == COUNTS
    with pytest.raises(sb.InputError, match="not in order of document"):
        counts("columns.mtx", words="words.txt", stream=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("1 0:1\n3 0:1 1:1\n", "line 2 is not a number N followed by N pairs"),
        ("1 0:1\n1 7:1\n", "line 2 is not made of word numbers from 0 to 2"),
        ("1 0:0.25\n", "0.25 is not a count"),
        (MARKET[:-6], "promises 4 entries, but it has 3"),
        (MARKET.replace("3 1 1", "3 0 1"), "line 6 is not within"),
        (MARKET.replace("3 1 1", "3 1"), "line 6 is not a document, a word and a count"),
        (MARKET.replace("general", "symmetric"), "general coordinate"),
        (MARKET.replace("3 3 4", "3 9 4"), "documents must be the rows"),
        ("999999999999\n3\n1\n1 1 1\n", "the limits are"),
        ("label\ttext\na\toak elm\n", "looks like a table"),
        ("caf\xe9 au lait", "not utf-8 text"),
    ],
)
def test_bad_files_get_a_message_that_names_the_cause(content, message):
    Path("bad.txt").write_bytes(content.encode("latin-1"))
    with pytest.raises(sb.InputError, match=f"bad.txt.*{message}"):
        sb.read_corpus("bad.txt", words="words.txt")


def test_fit_then_predict_and_compare(capsys):
    texts = [f"=1+1 <script>alert(1)</script> {text}" for text in themed_texts()]
    pd.DataFrame({"number": range(45), "text": texts}).to_csv("texts.csv", index=False)
    quick = "--draws 40 --method gibbs --method svi --max-share 0.99 --json"
    assert main(f"fit hdp texts.csv {quick} -o out".split()) == 0
    results = json.loads(capsys.readouterr().out)
    topics = results["fits"]["gibbs"]["topics"][:3]
    assert sorted(sorted(topic["words"][:6]) for topic in topics) == sorted(map(sorted, THEMES))
    assert results["dropped"] == {"stop words": 180, "too common": 135}
    documents = pd.read_csv("out/documents.csv")
    assert documents["text"].str.startswith("'=1+1").all()
    assert documents["topic_1"].tolist() == results["fits"]["gibbs"]["documents"]["topic_1"]
    page = Path("out/report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "t-SNE" in page
    assert "<script" not in page + "".join(
        base64.b64decode(svg).decode() for svg in re.findall(r"base64,([^\"]+)", page)
    )

    Path("new.txt").write_text("oak pine zebra maple\n\ngold zinc\n")
    assert main(["predict", "out/svi.nc", "new.txt"]) == 0
    printed = capsys.readouterr()
    assert pd.read_csv(io.StringIO(printed.out))["unseen"].tolist() == [1, 0, 0]
    assert "unseen in the fit" in printed.err
    assert main(["compare", "out/svi.nc", "out/gibbs.nc", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == results["comparison"]


def test_predict_reads_the_fitted_column_and_a_streamed_folder_keeps_its_names(capsys):
    Path("texts").mkdir()
    for name in ("d2", "d10"):
        Path("texts", name).write_text("oak &amp; elm b https://t.co/x1")
    quick = ["--topics", "1", "--stream", "--restarts", "1"]
    assert main(["fit", "lda", "texts", *quick, "-o", "named.csv"]) == 0
    assert pd.read_csv("named.csv")[["file", "tokens"]].to_numpy().tolist() == [["d10", 2], ["d2", 2]]
    Path("old.csv").write_text("id,text\n1,oak elm ash oak elm ash oak elm\n2,N/A\n")
    Path("new.csv").write_text("text,note\noak elm,a longer remark that is not the text\n")
    assert main(["fit", "lda", "old.csv", *quick, "-o", "fit.nc"]) == 0
    assert "8 tokens, 3 words in the column 'text'." in capsys.readouterr().out
    assert main(["predict", "fit.nc", "new.csv", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["tokens"] == [2]
    assert sb.load("fit.nc").unseen(pd.read_csv("new.csv")).tolist() == [0]
    assert HDP().prepare(pd.read_csv("new.csv")[["text"]].to_numpy()).words == ["elm", "oak"]


def test_lda_on_a_stream_of_counts_whose_words_are_hostile(capsys):
    Path("counts.mm").write_text(MARKET)
    Path("words.txt").write_text("=1+1\n<script>\n$\\oops$\n")
    assert main(["fit", "lda", "counts.mm", "--words", "words.txt", "--topics", "1", "--stream", "-o", "out"]) == 0
    assert "<script>" in capsys.readouterr().out
    assert "<script" not in Path("out/report.html").read_text()
    assert not pd.read_csv("out/topics.csv")["words"].str.startswith("=").any()
    assert main(["fit", "lda", "counts.mm", "--topics", "2", "--stream", "--method", "nuts"]) == 1
    assert "streamed corpus needs SVI" in capsys.readouterr().err
