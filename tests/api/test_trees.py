import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import handlers
from sklearn.metrics import adjusted_rand_score

import stickbreak as sb
from stickbreak.cli import main
from stickbreak.experiments import datasets
from stickbreak.models import HLDA, Stream
from support import assert_page_is_inert, themed_texts

SHORT = sb.Gibbs(2, 20, 20)
COUNTS, PATHS = datasets.planted_tree(documents=330, length=80)


@pytest.fixture(scope="module")
def fit():
    return sb.fit(HLDA(3), COUNTS[:300], SHORT)


def test_a_planted_tree_is_recovered(fit):
    assert [adjusted_rand_score(PATHS[:300, level], fit.paths[:, level]) > 0.98 for level in (1, 2)] == [True, True]
    table = fit.topic_table()
    assert table["level"].value_counts().sort_index().tolist() == [1, 3, 9]
    assert (fit.parents < np.arange(13)).all()
    assert fit.stability.min() > 0.9
    for distributions in (fit.topics, fit.doc_topics, fit.word_probs([0, 5]), fit.weights[None]):
        np.testing.assert_allclose(distributions.sum(1), 1)


def test_an_unseen_document_gets_a_valid_path_with_its_probability(fit):
    strange = np.bincount(np.flatnonzero(COUNTS[:300].sum(0) == 1)[:10], minlength=COUNTS.shape[1]) * 9
    new = np.vstack([COUNTS[300:] * (COUNTS[:300].sum(0) > 0), 0 * strange, strange])
    found, chances = fit.predict(new), fit.path_probs(new)
    paths = found[["level_0", "level_1", "level_2"]].to_numpy()
    assert (fit.parents[paths] == np.c_[np.full(len(new), -1), paths[:, :2]]).all()
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    assert found["probability"].tolist() == chances.max(axis=1).tolist()
    assert adjusted_rand_score(PATHS[:, 2], np.r_[fit.paths[:, 2], paths[:30, 2]]) > 0.98
    assert found["new_branch"][:30].max() < 0.01 < 0.99 < found["new_branch"].iloc[-1]
    sizes = np.bincount(fit.paths[:, 2])[fit.leaves]
    np.testing.assert_allclose(chances.iloc[-2], sizes / 300, rtol=0.05)  # an empty document has the prior
    assert fit.log_predictive(new)[-2] == pytest.approx(0)
    assert fit.predict(new[3:4]).iloc[0].equals(found.iloc[3])


def test_completion_agrees_with_the_word_probabilities_and_beats_the_unigram(fit):
    rest = np.roll(COUNTS[:300], 1, 0) * (COUNTS[:300].sum(0) > 0)
    logs = np.log(fit.word_probs(range(300)))
    assert fit.perplexity(rest=rest).per_token == pytest.approx(np.exp(-(rest * logs).sum() / rest.sum()))
    shares = COUNTS.sum(0) / COUNTS.sum()
    assert fit.perplexity(COUNTS[300:]).per_token < 0.6 * np.exp(-shares[shares > 0] @ np.log(shares[shares > 0]))


def test_one_leaf_with_most_documents_does_not_take_over_its_ancestors():
    rng, leaves = (
        np.random.default_rng(0),
        ["aa"] * 80 + ["ab"] * 10 + ["ac"] * 4 + ["ba"] * 8 + ["bb"] * 3 + ["ca"] * 5,
    )
    fit = sb.fit(
        HLDA(3), [[f"{leaf[: rng.integers(3)]}_{rng.integers(10)}" for _ in range(60)] for leaf in leaves], SHORT
    )
    for level in (1, 2):
        assert adjusted_rand_score([leaf[:level] for leaf in leaves], fit.paths[:, level]) == 1


@pytest.mark.long
def test_the_depth_is_inferred():
    fit = sb.fit(HLDA(None, max_depth=5), COUNTS, SHORT)
    assert (fit.depth, np.median(fit.idata.posterior["num_levels"])) == (3, 3)
    assert adjusted_rand_score(PATHS[:, 2], fit.paths[:, 2]) > 0.98
    assert fit.diagnose().findings[2].ok
    assert list(fit.predict(COUNTS[:1]))[2:] == ["level_2", "probability", "new_branch"]
    assert "depth" in [one.check for one in sb.fit(HLDA(None, max_depth=3), COUNTS, SHORT).diagnose().problems]


@pytest.mark.long
def test_svi_keeps_a_planted_tree():
    counts, paths = datasets.planted_tree((3,), documents=30, length=40)
    fit = sb.fit(HLDA(2, smoothing=0.1), counts, sb.SVI(steps=250, draws=40))
    assert adjusted_rand_score(paths[:, 1], fit.paths[:, 1]) == 1
    assert fit.pointwise().log_likelihood.sizes["token"] == 30 * 40


def test_the_program_simulates_documents_as_long_as_the_data():
    def simulated(key):
        return handlers.trace(handlers.seed(HLDA(2, branches=2), key)).get_trace(COUNTS[:2], True)["obs"]["value"]

    assert jax.jit(simulated)(jax.random.key(0)).sum(1).tolist() == [80, 80]


@pytest.mark.parametrize("documents", [["oak"], ["oak pine oak", "", "oak pine oak"], [["แมว", "猫"], ["แมว"]] * 3])
def test_tiny_corpora(documents):
    fit = sb.fit(HLDA(3), documents, sb.Gibbs(1, 10, 0))
    assert fit.paths.shape == (len(documents), 3)
    assert np.isfinite(fit.log_predictive(documents)).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: HLDA(1), "at least 2"),
        (lambda: HLDA(3, max_depth=5), "depth=None"),
        (lambda: sb.fit(HLDA(), [[(0, 0.5)]]), "TF-IDF"),
        (lambda: sb.fit(HLDA(), Stream(themed_texts())), "in memory"),
        (lambda: sb.fit(HLDA(8), COUNTS, "nuts"), "too large for NUTS"),
        (lambda: sb.fit(HLDA(), COUNTS, sb.SVI(batch_size=5)), "no minibatches"),
        (lambda: HLDA(None)(COUNTS), "fewer branches"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(sb.InputError, match=message):
        call()


def test_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("texts.txt").write_text("\n".join(themed_texts()))
    assert main(["fit", "hlda", "texts.txt", "--draws", "10", "--warmup", "10", "-o", "out"]) == 0
    assert "a typical tree has 1 + " in capsys.readouterr().out
    assert list(pd.read_csv("out/topics.csv"))[:3] == ["topic", "level", "parent"]
    assert main(["predict", "out/gibbs.nc", "texts.txt", "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["level_2"]) == 45
    assert main(["perplexity", "out/gibbs.nc", "texts.txt", "--json"]) == 0
    assert 6 < json.loads(capsys.readouterr().out)["perplexity"] < 18


def test_words_stay_text(tmp_path):
    assert_page_is_inert(
        sb.fit(HLDA(3), [["<script>", r"$\oops$"]] * 4, sb.Gibbs(1, 10, 0)).report(tmp_path / "r.html")
    )
