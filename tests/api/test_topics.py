"""Topic fits through Python, including the inputs that break other tools."""

import itertools
import json
from pathlib import Path

import arviz_stats
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import stickbreak as sb
from stickbreak.experiments.datasets import bars
from stickbreak.models import HDP, LDA, Corpus, Stream, Vocabulary
from support import THEMES, themed_texts

TEXTS = themed_texts()
SHORT = sb.Gibbs(2, 40, 60)


@pytest.fixture(scope="module")
def fit():
    return sb.fit(HDP(), [*TEXTS, ""], SHORT)


@pytest.fixture(scope="module")
def guided():
    return sb.fit(HDP(), [*TEXTS, ""], sb.SVI(draws=40))


@pytest.fixture(params=["fit", "guided"])
def either(request):
    return request.getfixturevalue(request.param)


def test_topics_are_those_in_use_and_every_distribution_sums_to_one(either):
    assert sorted(map(sorted, either.top_words(6)[:3])) == sorted(map(sorted, THEMES))
    assert 3 <= either.num_topics == len(either.topics) < 12 < either.info["truncation"]
    assert either.stability[:3].min() > 0.9
    assert either.doc_topics.shape == (46, either.num_topics)
    for table in (either.topics, either.doc_topics, either.word_probs(range(46)), either.weights[None]):
        assert table.min() > 0
        np.testing.assert_allclose(table.sum(1), 1)
    leading = either.doc_topics[:45].argmax(1)
    assert (leading == np.tile(leading[:3], 15)).all()
    assert either.document_table()["topic_1"][:45].tolist() == leading.tolist()
    np.testing.assert_allclose(either.doc_topics[-1], either.weights, atol=0.12)  # an empty document has the prior


def test_new_documents_keep_their_place_and_unseen_words_are_reported(either):
    new = ["Oak and pine, birch, maple, zebra", "", "quagga", "iron zinc gold silver"]
    with pytest.warns(UserWarning, match=r"2 tokens \(20.0%\)"):
        shares, scores = either.predict(new), either.log_predictive(new)
    assert either.unseen(new).tolist() == [1, 0, 1, 0]
    assert shares[[0, 3]].argmax(1).tolist() == either.doc_topics[[1, 2]].argmax(1).tolist()
    np.testing.assert_allclose(shares[1], shares[2])
    assert scores[1:3].tolist() == [0, 0]
    assert 4 * np.log(1 / 18) < scores[3] < 4 * np.log(1 / 6)
    np.testing.assert_allclose(either.predict(new[3]), shares[3:])  # the other documents make no difference


def test_word_probabilities_and_perplexity_follow_their_formulas():
    train, held = HDP().prepare(TEXTS).split(0.25)
    fit = sb.fit(HDP(), train, SHORT)
    states, tokens, expected = fit.run.posterior.spaced_states(400)[0], train.tokens, []
    for labels, shapes, smoothing in zip(states["labels"], states["shapes"], states["smoothing"], strict=True):
        shares, topics = np.tile(shapes, (45, 1)), np.full((len(shapes), 18), smoothing)
        np.add.at(shares, (tokens.documents, labels), 1)
        np.add.at(topics, (labels, tokens.words), 1)
        expected.append(shares / shares.sum(1, keepdims=True) @ (topics / topics.sum(1, keepdims=True)))
    np.testing.assert_allclose(fit.word_probs([7, 3]), np.mean(expected, 0)[[7, 3]])
    logs = (held.counts.toarray() * np.log(np.mean(expected, 0))).sum(1)
    assert fit.perplexity(rest=held) == pytest.approx((np.exp(-logs.sum() / 270), np.exp(-logs / 6).mean(), 270, 0))
    # The generating process has a perplexity of 8.9, and uniform words one of 18.
    assert 8 < fit.perplexity(themed_texts(300, seed=1)).per_token < 10.5


def test_coherence_is_the_mean_npmi(fit):
    present = fit.corpus.counts.toarray() > 0
    columns = [present[:, fit.vocabulary.index(word)] for word in fit.top_words(4)[0]]
    pairs = [(np.mean(a & b), a.mean() * b.mean()) for a, b in itertools.combinations(columns, 2)]
    assert fit.coherence(4)[0] == pytest.approx(
        np.mean([np.log(both / apart) / -np.log(both) for both, apart in pairs])
    )


@pytest.mark.parametrize("method", [sb.Gibbs(2, 20, 150), sb.SVI(draws=20)], ids=["gibbs", "svi"])
def test_planted_bars_are_found_and_stable(method):
    counts, planted = bars(400, 60)
    fit = sb.fit(HDP(), counts, method)
    distances = cdist(planted, fit.topics, "cityblock") / 2
    assert distances.min(1).max() < 0.15
    assert fit.stability[distances.argmin(1)].min() > 0.8
    assert fit.weights[distances.argmin(1)].sum() > 0.9


def test_topics_found_in_noise_are_unstable_and_the_diagnosis_says_so():
    noise = np.random.default_rng(0).multinomial(30, np.full(400, 1 / 400), 150)
    fit = sb.fit(HDP(), noise, SHORT)
    assert fit.stability.max() < 0.5
    assert f" 0 of {fit.num_topics} topics" in fit.diagnose().problems[-1].message


@pytest.mark.long
def test_svi_finds_a_topic_that_its_start_did_not_see():
    texts = [*themed_texts(500) * 16, "quagga okapi tapir " * 10]
    for seed in range(3):  # the start sees a quarter of the documents
        fit = sb.fit(HDP(), texts, sb.SVI(draws=20, restarts=1), seed=seed)
        assert ["okapi", "quagga", "tapir"] in list(map(sorted, fit.top_words(3)))


@pytest.mark.parametrize("method", [SHORT, sb.SVI(draws=20)], ids=["gibbs", "svi"])
@pytest.mark.parametrize("documents", [[["oak"]], ["oak elm oak ash"], [["น้ำ", "机器"], [], ["น้ำ"]]])
def test_tiny_corpora(documents, method):
    fit = sb.fit(HDP(), documents, method)
    assert 1 <= fit.num_topics <= 4
    np.testing.assert_allclose(fit.doc_topics.sum(1), np.ones(len(documents)))
    assert np.isfinite(fit.summary()["mean"]).all()


def test_the_truncation_grows_unless_it_is_given():
    documents = [[f"{topic}-{word}" for word in range(3)] * 4 for topic in range(50)] * 2
    grown, held = (sb.fit(HDP(truncation=sticks), documents, SHORT) for sticks in (None, 32))
    assert 45 <= grown.num_topics <= 60
    assert ["truncation" in [one.check for one in fit.diagnose().problems] for fit in (grown, held)] == [False, True]


def test_a_seed_fixes_the_fit_and_a_stream_changes_nothing(fit, guided, tmp_path):
    assert sb.fit(HDP(), [*TEXTS, ""], SHORT).summary().equals(fit.summary())
    streamed = sb.fit(HDP(), Stream(iter([*TEXTS, ""])), sb.SVI(draws=40))
    np.testing.assert_array_equal(streamed.doc_topics, guided.doc_topics)
    path = streamed.save(tmp_path / "fit.nc")
    assert sb.load(path).top_words() == guided.top_words()
    with pytest.raises(sb.InputError, match="data="):
        sb.load(path).word_probs([0])
    np.testing.assert_array_equal(sb.load(path, data=Stream([*TEXTS, ""])).doc_topics, guided.doc_topics)
    with pytest.raises(sb.InputError, match="not the documents"):
        sb.load(path, data=TEXTS)


@pytest.mark.parametrize("method", [SHORT, sb.SVI(draws=20), sb.NUTS(2, 10, 10), sb.SVI("mean-field", 300, draws=20)])
def test_a_loaded_fit_is_whole_and_draws_on_as_the_original_does(method, tmp_path):
    fit = sb.fit(LDA(3), TEXTS, method)
    assert sorted(map(sorted, fit.top_words(6))) == sorted(map(sorted, THEMES))
    loaded = sb.load(fit.save(tmp_path / "fit.nc"))
    assert (repr(loaded), loaded.corpus.titles) == (repr(fit), fit.corpus.titles)
    assert loaded.idata.equals(fit.idata)
    assert loaded.topic_table().equals(fit.topic_table())
    np.testing.assert_array_equal(loaded.predict(TEXTS), fit.predict(TEXTS))
    assert loaded.extend().summary().equals(fit.extend().summary())


def test_format_1_still_opens():
    folder = Path(__file__).parent / "saved"
    fit, expected = sb.load(folder / "topics-1.nc"), json.loads((folder / "topics-1.json").read_text())
    assert fit.top_words() == expected["top_words"]
    np.testing.assert_allclose(fit.word_probs([0]), expected["word_probs"])


def test_a_file_does_not_hold_a_tokeniser(tmp_path):
    model = LDA(3, vocabulary=Vocabulary(tokeniser=lambda text: text.split("|")))
    path = sb.fit(model, [text.replace(" ", "|") for text in TEXTS], SHORT).save(tmp_path / "fit.nc")
    with pytest.raises(sb.InputError, match="own tokeniser"):
        sb.load(path).predict(["oak|pine"])
    np.testing.assert_array_equal(sb.load(path).predict([["oak", "pine"]]), sb.load(path, model).predict(["oak|pine"]))


def test_arviz_comparison_and_pyldavis(fit, guided):
    assert "num_topics" in arviz_stats.summary(fit.idata).index
    assert -np.log(18) < fit.pointwise()["log_likelihood"]["obs"].mean() < -np.log(6)
    scores = sb.compare(fit, guided).scores["predictive_score"]
    assert scores.between(-np.log(10.5), -np.log(8)).all()
    arguments = fit.pyldavis(3)
    assert arguments["topic_term_dists"].shape == (3, len(arguments["vocab"]))
    np.testing.assert_allclose(arguments["doc_topic_dists"].sum(1), 1)


def test_mistakes_are_named_before_any_work(fit):
    large = Corpus(np.ones((2, 2000), int))
    for call, message in [
        (lambda: sb.fit(HDP(), large, "nuts"), "too large for NUTS.*Use Gibbs"),
        (lambda: sb.fit(HDP(), Stream(TEXTS), "gibbs"), "streamed corpus needs SVI"),
        (lambda: LDA(0), "num_topics"),
        (lambda: LDA(10**6), "limited to"),
        (lambda: HDP(smoothing=-1), "smoothing must be"),
        (lambda: fit.predict(np.ones((1, 5))), "5 columns, and the fit has 18 words"),
        (lambda: fit.word_probs([99]), "46 fitted documents"),
        (lambda: fit.perplexity(rest=TEXTS[:2]), "rest has 2 documents"),
        (lambda: sb.compare(fit, sb.fit(HDP(), TEXTS[:9], SHORT)), "different data"),
    ]:
        with pytest.raises(sb.InputError, match=message):
            call()
