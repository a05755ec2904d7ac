import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stickbreak as sb
from stickbreak.cli import main
from stickbreak.models import PitmanYorLM
from support import assert_page_is_inert, assert_share

SHORT = sb.Gibbs(2, 10, 10)
SENTENCES = ["the cat sat on the mat", "the dog sat on the rug", "a cat saw the dog", "the dog saw a cat on the mat"]
WORDS = st.sampled_from(["the", "cat", "dog", "sat", "on", "a", "mat"])


@pytest.fixture(scope="module")
def fit():
    return sb.fit(PitmanYorLM(3), SENTENCES, SHORT)


@given(st.lists(WORDS, max_size=6))
def test_a_sentence_is_the_product_of_its_next_words(fit, words):
    each = [fit.next_word_probs(words[:at]) for at in range(len(words) + 1)]
    np.testing.assert_allclose([chances.sum() for chances in each], 1)
    total = sum(np.log(chances[word]) for chances, word in zip(each, [*words, "</s>"], strict=True))
    assert fit.log_predictive([["dog"], words])[1] == pytest.approx(total)
    assert fit.perplexity(" ".join(words)) == pytest.approx(np.exp(-total / (len(words) + 1)))


def test_sentences_as_people_give_them(fit):
    marked = [f" <s> {sentence}\t</s>\r\n" for sentence in SENTENCES]
    for data in (marked, [*map(str.split, SENTENCES), []], pd.Series([None, *SENTENCES, " "]), iter(SENTENCES)):
        assert sb.fit(PitmanYorLM(3), data, SHORT).summary().equals(fit.summary())
    assert fit.next_word_probs("a cat </s> the").equals(fit.next_word_probs("<s> the"))
    assert fit.predict(["the dog sat", "on the mat"]) == ["on", "</s>"]


def test_unseen_words_are_counted_or_stand_in_as_unk(fit):
    with pytest.warns(UserWarning, match="1 tokens"):
        (score,) = fit.log_predictive(["the zebra sat"])
    steps = ("", "the"), ("the zebra", "sat"), ("the zebra sat", "</s>")
    assert score == pytest.approx(sum(np.log(fit.next_word_probs(before)[word]) for before, word in steps))
    assert fit.unseen(["the zebra sat", ""]).tolist() == [1, 0]
    rare = sb.fit(PitmanYorLM(3, min_count=2), SENTENCES, SHORT)
    assert "rug" not in rare.vocabulary
    assert rare.perplexity("on the zebra") == rare.perplexity("on the <unk>")


def test_generated_words_follow_the_predictive(fit):
    drawn = fit.generate(600, "the", max_tokens=1)
    assert_share(np.equal(drawn, "the dog"), fit.next_word_probs("the")["dog"])
    assert_share(np.equal(drawn, "the"), fit.next_word_probs("the")["</s>"])
    assert fit.generate(3, seed=1) == fit.generate(3, seed=1) != fit.generate(3, seed=2)


@pytest.mark.parametrize(("order", "sentences"), [(1, ["abab"]), (3, ["x"]), (3, ["กาก", "e\u0301 猫"])])
def test_characters_and_tiny_texts(order, sentences):
    fit = sb.fit(PitmanYorLM(order, 0.5, 1.0, unit="characters"), sentences, SHORT)
    assert fit.next_word_probs(sentences[0]).sum() == pytest.approx(1)
    assert 1 < fit.perplexity(sentences) <= len(fit.vocabulary) + 1
    assert fit.generate(1, sentences[0])[0].startswith(sentences[0])


def test_the_settings_given_a_seating_are_a_program(fit):
    point = sb.fit(PitmanYorLM(3, strength=1.0), fit.seating(), sb.SVI(steps=10, draws=20, restarts=1))
    assert point.idata.posterior["discount"].shape == (1, 20, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PitmanYorLM(0), "at least 1"),
        (lambda: PitmanYorLM(3, 1.0), "below 1"),
        (lambda: PitmanYorLM(unit="letters"), "'characters'"),
        (lambda: PitmanYorLM()(SENTENCES), "fit.seating"),
        (lambda: sb.fit(PitmanYorLM(), SENTENCES, "nuts"), "method is Gibbs"),
        (lambda: sb.fit(PitmanYorLM(), "one text"), "list of sentences"),
        (lambda: sb.fit(PitmanYorLM(), ["", " "]), "all empty"),
        (lambda: sb.fit(PitmanYorLM(), [["a"], ["b", 3]]), "sentence 1: tokens must be text"),
        (lambda: sb.fit(PitmanYorLM(), ["a </s> b"]), "sentence 0 has"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(sb.InputError, match=message):
        call()


def test_the_command_line(fit, tmp_path, monkeypatch, capsys):
    def run(command):
        assert main(command.split()) == 0
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    Path("clean.txt").write_text("\n".join(SENTENCES))
    Path("typed.txt.gz").write_bytes(gzip.compress(" \r\n\r\n".join(SENTENCES).encode("utf-8-sig")))
    pd.DataFrame({"id": range(4), "text": SENTENCES}).to_csv("table.csv", index=False)
    (results,) = {
        run(f"fit lm {name} --chains 2 --draws 10 --warmup 10 -o lm.nc --json")
        for name in ("clean.txt", "typed.txt.gz", "table.csv")
    }
    assert json.loads(results)["tokens"] == 25
    assert json.loads(run("perplexity lm.nc typed.txt.gz --json"))["perplexity"] == fit.perplexity(SENTENCES)
    assert run("predict lm.nc typed.txt.gz").splitlines()[2].startswith("3,the dog sat on the rug,7,0,")
    assert run("generate lm.nc -n 2 --prefix a").splitlines() == fit.generate(2, "a")


def test_words_stay_text(tmp_path):
    assert_page_is_inert(sb.fit(PitmanYorLM(3), ["<script>"] * 9, SHORT).report(tmp_path / "report.html"))
