import base64
import gzip
import io
import json
import re
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import stickbreak as sb
from stickbreak.cli import main
from stickbreak.models import DPMixture, HMMTagger, LinearChainCRF
from stickbreak.models.chain import kernel
from support import toy_sentences

TEMPLATE = "# Unigram\nU0:%x[0,0]\nU1:%x[-1,1]\n\nB\n"
TRAIN, TEST = toy_sentences(40), toy_sentences(6, seed=1)
SAVED = Path(__file__).parent / "saved"
CONLLU = """# sent_id = 1
# text = Don't go.
1-2	Don't	_	_	_	_	_	_	_	_
1	Do	do	AUX	VB	_	3	aux	_	_
2	n't	not	PART	RB	_	3	advmod	_	_
3	go	go	VERB	VB	_	0	root	_	SpaceAfter=No
3.1	there	_	ADV	_	_	_	_	3:advmod	_
4	.	.	_	.	_	3	punct	_	_

1	#	#	SYM	NN	_	0	root	_	_
2	10 000	10 000	NUM	CD	_	1	nummod	_	_

"""


def columns(sentences, between=" "):
    return "".join("".join(between.join(row) + "\n" for row in rows) + "\n" for rows in sentences)


def tags(sentences):
    return [[row[-1] for row in rows] for rows in sentences]


@pytest.fixture(scope="module")
def fit():
    return sb.fit(LinearChainCRF(TEMPLATE, scale=1), TRAIN, "map")


@pytest.fixture(scope="module")
def svi():
    return sb.fit(LinearChainCRF(TEMPLATE, scale=1), TRAIN, sb.SVI(steps=200, draws=40))


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {
        "template": TEMPLATE,
        "train": columns(TRAIN),
        "test": columns(TEST),
        "ud.conllu": CONLLU,
    }.items():
        Path(name).write_text(text, "utf-8")

    def call(command, stdin="", code=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        assert main(command.split()) == code
        return capsys.readouterr()[bool(code)]

    return call


def test_predictions_take_any_form_and_obey_given_tags(fit):
    bare = [[row[:2] for row in rows] for rows in TEST]
    assert fit.predict(bare) == fit.predict(TEST) == tags(TEST)
    assert fit.predict([[], bare[0], []]) == [[], tags(TEST)[0], []] and fit.predict([]) == []
    assert [len(one) for one in (*fit.marginals([[]]), *fit.nbest([[]]), *fit.sample_paths([[]], 2))] == [0, 1, 2]
    given = [["O", {"O", "B-VP"}] + [None] * (len(bare[0]) - 2)]
    (best,), (marginals,), (drawn,) = (
        fit.predict(bare[:1], given),
        fit.marginals(bare[:1], given),
        fit.sample_paths(bare[:1], 9, given),
    )
    assert all(path[0] == "O" and path[1] in given[0][1] for path in (best, *drawn))
    assert marginals["O"][0] == pytest.approx(1) and fit.nbest(bare[:1], 3, given)[0][0].labels == best
    for wrong, message in (([["a"]], "2 columns besides the label, but these have 1"), (["a"], "in a list of its own")):
        with pytest.raises(sb.InputError, match=message):
            fit.predict(wrong)
    with pytest.raises(sb.InputError, match="token 0 of sentence 0 is given the label 'Q'"):
        fit.predict([[("a", "a")]], [["Q"]])


def test_new_lengths_compile_nothing(fit):
    fit.predict(TEST[:1])
    compiled = kernel.best_path._cache_size()
    fit.predict([TEST[0][:3]]), fit.predict([TEST[1] * 20])
    assert kernel.best_path._cache_size() == compiled


def test_scores_count_a_new_label_as_an_error(fit):
    rows = [
        ("the", "t", "B-NP"),
        ("dog", "d", "I-NP"),
        ("sees", "s", "B-LST"),
        ("a", "a", "B-NP"),
        ("cow", "c", "B-NP"),
    ]
    result, chances = fit.evaluate([rows]), fit.marginals([rows])[0]
    expected = {
        "accuracy": 3 / 5,
        "chunk_precision": 1 / 3,
        "chunk_recall": 1 / 4,
        "chunk_f1": 2 / 7,
        "unknown_share": 1 / 5,
    }
    expected |= {"known_word_accuracy": 3 / 4, "unknown_word_accuracy": 0, "tokens_with_new_labels": 1}
    expected["log_loss"] = -np.mean([np.log(chances[rows[at][2]][at]) for at in (0, 1, 3, 4)])
    assert {name: result.scores[name] for name in expected} == pytest.approx(expected)
    assert result.confusion["B-VP"]["B-LST"] == 1 and result.reliability["tokens"].sum() == 5
    assert fit.log_predictive([rows, TEST[0]])[0] == -np.inf and np.isfinite(fit.row_scores([rows, TEST[0]])).all()


def test_a_sentence_of_5000_tokens_in_any_script():
    long = [(word + "ไทย", initial, label + "é中") for rows in toy_sentences(800) for word, initial, label in rows][
        :5000
    ]
    fit = sb.fit(LinearChainCRF(TEMPLATE, scale=1), [long], "map")
    assert fit.predict([long]) == tags([long]) and np.isfinite(fit.log_predictive([long])).all()
    np.testing.assert_allclose(fit.marginals([long])[0].sum(axis=1), 1)


def test_a_large_fit_keeps_a_sample_on_which_it_draws_the_same():
    fit = sb.fit(LinearChainCRF(TEMPLATE, scale=1), 100 * TRAIN, sb.SVI(steps=20, draws=20))
    assert fit.fitted.sentences.num_tokens < 20_000 < fit.fitted.num_tokens
    first = fit.idata.posterior["log_odds"].to_numpy()
    assert (fit.extend().idata.posterior["log_odds"][:, :20] == first).all()


def test_tiny_data_and_wrong_methods():
    for scale, method in ((None, "map"), (1, "svi")):
        fit = sb.fit(LinearChainCRF(scale=scale), [[("a", 7)]])
        assert (fit.method, fit.predict([["a", "b"]])) == (method, [[7, 7]])
    for model, method in ((LinearChainCRF(), "gibbs"), (HMMTagger(), "nuts"), (DPMixture(), "map")):
        with pytest.raises(sb.InputError, match=r"no Gibbs|closed form|only taggers"):
            sb.fit(model, TRAIN, method)


def test_segmentation_from_words_to_raw_text(run):
    words = [[row[0] for row in rows] for rows in TRAIN]
    fit, new = sb.fit(LinearChainCRF("characters", scale=1), words, "map"), [[row[0] for row in rows] for rows in TEST]
    assert fit.segment([*map("".join, new), "", " old  dog"]) == [*new, [], ["old", "dog"]]
    assert (
        fit.evaluate(new).scores["word_f1"] == 1
        and fit.evaluate([["the", "olddog"]]).scores["unknown_word_recall"] == 0
    )
    Path("spaced").write_text("".join(" ".join(line) + "\n" for line in words))
    run("crf learn characters spaced model --segment")
    assert [line[:2] for line in run("crf test -m model -n 1", "\na b").splitlines()] == ["# ", "a\t", "␣\t", "b\t", ""]
    assert run("crf test -m model", "thedogseesacat.\n\nacatrunadog.") == "the dog sees a cat .\n\na cat run a dog .\n"


def test_saved_fits_are_whole(fit, svi, tmp_path):
    tokens = [[({"word": word, "size": np.float32(len(word))}, label) for word, _, label in rows] for rows in TRAIN]
    tokens[0][0], tokens[0][1] = (tokens[0][0][0], None), (tokens[0][1][0], {"I-NP", "O"})
    others = (sb.fit(LinearChainCRF(scale=1), tokens, "map"), tokens[:3]), (sb.fit(HMMTagger(), TRAIN), TEST)
    for one, new in ((fit, TEST), *others, (svi, TEST)):
        loaded = sb.load(one.save(tmp_path / "model"))
        assert (repr(loaded), loaded.nbest(new), repr(loaded.model)) == (repr(one), one.nbest(new), repr(one.model))
        assert loaded.pointwise().equals(one.pointwise()) and loaded.weights().equals(one.weights())
    longer = sb.fit(svi.model, TRAIN, sb.SVI(steps=200, draws=80))
    assert loaded.extend().summary().equals(longer.summary())
    with h5py.File(tmp_path / "model", "r+") as file:
        file["tagger/cells"][0] = 99
    with pytest.raises(sb.InputError, match="damaged"):
        sb.load(tmp_path / "model")


def test_format_1_opens_in_a_new_process():
    script = """
import json, sys, stickbreak as sb
rows = json.load(sys.stdin)
fits = {name: sb.load(f"{sys.argv[1]}/{name}-1.nc") for name in ("crf", "hmm")}
print(json.dumps({name: fit.log_predictive(rows).tolist() for name, fit in fits.items()}))
"""
    expected = json.loads((SAVED / "taggers-1.json").read_text())
    rows = json.dumps(expected.pop("sentences")).encode()
    found = json.loads(
        subprocess.run([sys.executable, "-c", script, SAVED], input=rows, check=True, capture_output=True).stdout
    )
    np.testing.assert_allclose([found[name] for name in expected], list(expected.values()))


def test_comparisons_and_reports_keep_text_as_text(fit, svi, tmp_path):
    comparison = sb.compare(fit, svi, held_out=TEST)
    distances = [
        (ours - theirs).abs().sum(axis=1) / 2
        for ours, theirs in zip(fit.marginals(TEST), svi.marginals(TEST), strict=True)
    ]
    assert list(comparison.fits) == ["SVI", "MAP"] and "no uncertainty" in comparison.verdict
    assert comparison.scores["marginal_distance"]["MAP"] == pytest.approx(np.concatenate(distances).mean())
    assert comparison.scores["predictive_score"]["MAP"] == pytest.approx(fit.log_predictive(TEST).mean())
    assert "With 90% intervals" in comparison.report(tmp_path / "both.html").read_text()
    assert sb.compare(fit, sb.fit(HMMTagger(), TRAIN)).status == "inconclusive"
    script = r"<script>$\oops$"
    odd = sb.fit(LinearChainCRF(scale=1), [[(script, script), ("=1+1", "=1+1")], [(script, "=1+1")]], "map")
    page = odd.report(tmp_path / "odd.html").read_text()
    pictures = "".join(base64.b64decode(image).decode() for image in re.findall(r"base64,([^\"]*)", page))
    assert "<script" not in page + pictures and "&lt;script&gt;" in page and "&lt;script&gt;" in pictures


def test_the_command_line_has_the_layout_of_crfpp(run, fit):
    learned = json.loads(run("crf learn -c 1 -f 1 -e 0.0001 -m 500 -p 2 -a CRF-L2 template train model --json"))
    assert learned["fits"]["map"]["settings"]["objective"] == pytest.approx(fit.info["objective"])
    expected = columns([[(*row, row[-1]) for row in rows] for rows in TEST], "\t")
    assert run("crf test -m model test") == run("crf test -m model", columns(TEST)) == expected
    assert run("crf test -m model test test -o out") == "" and Path("out").read_text() == 2 * expected
    one = [[("a", "a"), ("#", "#")]]
    (best, second), chances = fit.nbest(one, 2)[0], fit.marginals(one)[0]
    tops = [
        f"{word}\t{word}\t{label}/{chances[label][at]:.6f}"
        for at, (word, label) in enumerate(zip("a#", best.labels, strict=True))
    ]
    rests = ["".join(f"\t{label}/{chance:.6f}" for label, chance in row.items()) for _, row in chances.iterrows()]
    assert run("crf test -v1 -m model", "a a\n# #") == f"# {best.probability:.6f}\n{tops[0]}\n{tops[1]}\n\n"
    assert run("crf test -v2 -m model", "a a\n# #").splitlines()[1:3] == [tops[0] + rests[0], tops[1] + rests[1]]
    assert run("crf test -n 2 -m model", "a a\n# #").splitlines()[4:6] == [
        f"# 1 {second.probability:.6f}",
        f"a\ta\t{second.labels[0]}",
    ]
    assert run("crf test -m model", "\n") == "" and json.loads(run("crf test -m model test --json"))["chunk_f1"] == 1
    run("crf learn -c 4 template train model"), run("crf learn -c 4 -a crf-l1 --pairs all template train sparse")
    assert (sb.load("model").model.scale, sb.load("sparse").model) == (2, LinearChainCRF(TEMPLATE, "laplace", 4, "all"))
    assert "marginal_distance" in run("compare model sparse --held-out test")


def test_bad_files_are_named_and_nothing_is_lost(run):
    Path("short").write_text(columns(TRAIN).replace("dog d ", "dog ", 1))
    line = columns(TRAIN).split("dog d ")[0].count("\n") + 1
    assert f"short, line {line}: 2 columns, where most lines have 3" in run("crf learn template short model", code=1)
    Path("wide").write_text("B\nU:%x[0,2]")
    assert "wide, line 2: there is no column 2" in run("crf learn wide train model", code=1)
    assert "test exists and is not a model" in run("crf learn template train test", code=1)
    assert "-c must be a positive" in run("crf learn -c 0 template train model", code=1)
    run("crf learn template train model")
    assert "would replace the input" in run("crf test -m model test -o test", code=1)
    assert "standard input, line 2: 1 column, but" in run("crf test -m model", "\na\n", code=1)
    assert "has labels in column 1" in run("crf test -m model", "a B-NP\n", code=1)
    assert Path("test").read_text() == columns(TEST)


def test_column_files_as_people_save_them(tmp_path):
    rows, file = [*TEST, [("\u3000", "\xa0", "O")]], tmp_path / "file"
    clean = columns(rows)
    for text in (
        clean.rstrip("\n"),
        "\ufeff\n" + clean.replace("\n", " \r\n"),
        " " + clean.replace(" ", "\t ").replace("\n\n", "\n\t\n\n"),
    ):
        file.write_bytes(text.encode())
        assert list(sb.read_sentences(file)) == rows
    file.with_suffix(".gz").write_bytes(gzip.compress(clean.encode("utf-16")))
    assert list(sb.read_sentences(file.with_suffix(".gz"), encoding="utf-16")) == rows
    assert sb.read_sentences(file, unknown="O").tags[-1] == [None]
    with pytest.raises(sb.InputError, match="name its encoding"):
        sb.read_sentences(file.with_suffix(".gz"))


def test_conllu(run):
    assert list(sb.read_sentences("ud.conllu")) == [
        [("Do", "AUX"), ("n't", "PART"), ("go", "VERB"), (".", None)],
        [("#", "SYM"), ("10 000", "NUM")],
    ]
    characters = sb.read_sentences("ud.conllu", segment=True)
    assert ("".join(characters.words[0]), "".join(characters.tags[0])) == ("Don't go.", "BMMMESBES")
    run("crf learn words ud.conllu model --columns form,lemma --label xpos -c 10")
    assert run("crf test -m model", CONLLU).startswith("Do\tdo\tVB\tVB\n")
    Path("blank.conllu").write_text(CONLLU.replace("\tRB\t", "\t_\t"))
    run("crf test -m model blank.conllu -o filled.conllu.gz")
    assert gzip.decompress(Path("filled.conllu.gz").read_bytes()).decode() == CONLLU
    assert run("crf test -m model", CONLLU.split("\n", 2)[2]) == run("crf test -m model ud.conllu")
    assert "add --segment" in run("crf learn characters ud.conllu other", code=1)
    Path("broken.conllu").write_text(CONLLU.replace("\tgo\tgo", "\tgo"))
    assert "broken.conllu, line 6" in run("crf test -m model broken.conllu", code=1)
