import unicodedata
from collections import Counter

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro.infer import MCMC, NUTS, Predictive
from scipy import sparse

from stickbreak.models import HDP, LDA, Corpus, InputError, Stream, Vocabulary

TOKENS = [["oak", "elm", "oak"], [], ["ash", "elm"]]
COUNTS = np.array([[0, 1, 2], [0, 0, 0], [1, 1, 0]])
PAIRS = [[(1, 1), (2, 2.0)], [], [(0, 1), (1, 1)]]


def bags(corpus):
    return [{corpus.words[at]: row[at] for at in np.flatnonzero(row)} for row in corpus[:].counts.toarray()]


@pytest.mark.parametrize(
    "data",
    [
        TOKENS,
        iter(TOKENS),
        ["Oak, elm and OAK!", None, "The ash; 42 elm"],
        pd.Series(["oak elm oak", np.nan, "ash elm"], dtype="string"),
        pd.DataFrame({"text": ["oak elm oak", "", "ash elm"]}),
        list(map(Counter, TOKENS)),
        pd.DataFrame(COUNTS, columns=["ash", "elm", "oak"]),
        Corpus(sparse.csc_matrix(COUNTS), ["ash", "elm", "oak"]),
        Corpus(PAIRS, {0: "ash", 1: "elm", 2: "oak"}),
        Stream(lambda: iter(PAIRS), ["ash", "elm", "oak"]),
        Stream(TOKENS),
    ],
)
def test_every_form_gives_the_same_corpus(data):
    corpus = HDP().prepare(data)
    assert corpus.words == ["ash", "elm", "oak"]
    assert corpus[:].counts.toarray().tolist() == COUNTS.tolist()


@pytest.mark.parametrize("data", [COUNTS, 1.0 * COUNTS, sparse.coo_array(COUNTS), PAIRS])
def test_counts_keep_their_columns(data):
    assert HDP().prepare(data).counts.toarray().tolist() == COUNTS.tolist()


def test_marks_stay_in_their_word():
    texts = ["น้ำ ที่นี่ น้ำ", "机器 学习，机器", "हिन्दी भाषा", unicodedata.normalize("NFD", "Café") + " café l\u2019été"]  # noqa: RUF001
    assert bags(HDP().prepare(texts)) == [
        {"น้ำ": 2, "ที่นี่": 1},
        {"机器": 2, "学习": 1},
        {"हिन्दी": 1, "भाषा": 1},
        {"café": 2, "l'été": 1},
    ]


@pytest.mark.parametrize(
    ("options", "words", "dropped"),
    [
        ({}, "ash elm oak", {"stop words": 2}),
        ({"stop_words": ()}, "7 ash elm oak the", {}),
        ({"stop_words": ["The", "elm"]}, "7 ash oak", {"stop words": 3}),
        ({"min_docs": 2}, "elm", {"stop words": 2, "too rare": 4}),
        ({"max_share": 0.5}, "ash oak", {"stop words": 2, "too common": 2}),
        ({"max_words": 1}, "oak", {"stop words": 2, "beyond max_words": 3}),
        ({"lowercase": False}, "Oak ash elm oak", {"stop words": 2}),
        ({"tokeniser": lambda text: text.split()[1:2]}, "elm oak", {}),
    ],
)
def test_vocabulary_options(options, words, dropped):
    corpus = Vocabulary(**options).build(["the Oak oak oak elm", "ash elm 7"])
    assert (corpus.words, corpus.dropped) == (words.split(), dropped)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.array([[1, 0], [2, 0.5]]), "document 1, word 1: 0.5 is not a count.*TF-IDF"),
        (sparse.csr_array([[1, -1]]), "-1 is not a count"),
        ([[(0, 1)], [(3, 0.2)]], "document 1, word 3"),
        (np.array([[np.inf, 1]]), "inf is not a count"),
        (np.array([[1e12]]), "over the limit"),
        ([[(10**9, 1)]], "numbers below"),
        (np.ones(3), "documents by words"),
        ([], "no documents"),
        (["", "the"], "1 dropped as stop words"),
        (np.zeros((2, 2)), "no tokens"),
        ([[1, 2], [3, 4]], "document 0 must hold words"),
        (["oak", 3], "document 1 is int"),
        ([["oak"], [(0, 1)]], "all be text"),
        ("corpus.txt", "read_corpus"),
        (pd.DataFrame({"a": ["x"], "b": ["y"]}), "choose the column"),
        (["今天天气很好我们去公园散步。"], "no spaces between its words"),
    ],
)
def test_bad_documents_are_refused_with_the_cause(data, message):
    with pytest.raises(InputError, match=message):
        HDP().prepare(data)


@given(
    st.lists(st.lists(st.sampled_from("abcdef"), max_size=30), min_size=1, max_size=8).filter(any),
    st.floats(0.05, 0.95),
)
def test_streaming_and_splitting_lose_no_token(documents, share):
    corpus, streamed = (HDP().prepare(data) for data in (documents, Stream(documents)))
    assert bags(corpus) == bags(streamed) == list(map(Counter, documents))
    kept, held = corpus.split(share)
    assert (kept.counts + held.counts != corpus.counts).nnz == 0
    assert np.all(np.abs(held.lengths - share * corpus.lengths) < 1)


def test_the_models_run_under_numpyro():
    simulated = jax.jit(lambda key: Predictive(HDP(truncation=5), num_samples=50)(key, COUNTS, simulate=True))
    prior = simulated(jax.random.key(0))
    assert (prior["obs"].sum(-1) == COUNTS.sum(1)).all()
    np.testing.assert_allclose(prior["topics"].sum(-1), 1, atol=1e-5)
    mcmc = MCMC(NUTS(LDA(2, doc_concentration=1, smoothing=0.5)), num_warmup=200, num_samples=200, progress_bar=False)
    mcmc.run(jax.random.key(0), np.array([[30, 0], [0, 30]]))
    drawn = mcmc.get_samples()
    assert (drawn["doc_topics"] @ drawn["topics"])[:, [0, 1], [0, 1]].mean() > 0.9
