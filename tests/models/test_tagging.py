from collections import Counter
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stickbreak.models import HMMTagger, InputError, LinearChainCRF, Sentences, Template
from stickbreak.models.tagging.hmm import Counts
from support import expand, toy_sentences

TEMPLATE = "# a comment\nU0:%x[-2,0]\nU0:%x[3,1]\n\nU{1}:%x[0,0]/%x[1,1]\nU\nB\nB2:%x[-1,1]"
CELLS = st.sampled_from(["a", "a/b", "b", "b/a", "_B-1", "#", "ก", "{}", "a\0b"])
SENTENCES = st.lists(st.lists(st.tuples(CELLS, CELLS, st.sampled_from("XYZ")), max_size=4), min_size=1, max_size=5)


@given(SENTENCES.filter(any), st.sampled_from([1, 2]))
def test_weights_are_those_of_the_expanded_lines(sentences, least):
    sentences = [*sentences, [("a", "a", "X"), ("a", "a", "Y")]]
    triples = [
        (key, rows[at - 1][-1] if key[0] == "B" else None, rows[at][-1])
        for rows in sentences
        for at, keys in enumerate(expand(TEMPLATE, rows))
        for key in keys
        if at or key[0] == "U"
    ]
    keys = {key for key, count in Counter(key for key, *_ in triples).items() if count >= least}
    seen, every = (
        LinearChainCRF(TEMPLATE, pairs=pairs, min_count=least).prepare(sentences).index for pairs in ("seen", "all")
    )
    assert sorted(map(tuple, seen.describe(np.arange(seen.size)).to_numpy()), key=str) == sorted(
        {triple for triple in triples if triple[0] in keys}, key=str
    )
    assert every.size == sum(len(every.labels) ** (1 + (key[0] == "B")) for key in keys)


def test_dictionaries_are_read_as_crfsuite_reads_them():
    token = {"word": "a", "upper": True, "lower": False, "length": 2.5, "next": {"word": "b"}, "tags": ["x", "y"]}
    prepared = LinearChainCRF().prepare(([[token]], [["X"]]))
    values = dict(zip(prepared.index.state_keys, prepared.design.states.toarray()[0], strict=False))
    assert values == {"word:a": 1, "upper": 1, "length": 2.5, "next:word:b": 1, "tags:x": 1, "tags:y": 1}


def test_a_false_value_shows_its_pair_and_transitions_can_all_have_weights():
    data = [[({"upper": True}, "X"), ({"upper": False}, "Y")]]
    assert [LinearChainCRF(pairs=pairs).prepare(data).index.size for pairs in ("seen", "all-transitions")] == [3, 6]


def test_every_form_of_data_gives_the_same_weights():
    rows = toy_sentences(5)
    tokens, labels = [[row[:2] for row in one] for one in rows], [[row[2] for row in one] for one in rows]
    forms = (
        rows,
        (tokens, labels),
        [tokens, labels],
        Sentences.of(tokens, labels),
        [[(row[:2], row[2]) for row in one] for one in rows],
    )
    for form in forms:
        prepared = LinearChainCRF().prepare(form)
        assert list(prepared.sentences) == rows and list(prepared.sentences[[3, 1]]) == [rows[3], rows[1]]


def test_words_become_labelled_characters():
    assert Sentences.of_words([["ab", " ", "c", "de f"], ["ghi"]]).tags == [list("BESSBESS"), list("BME")]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "no sentences"),
        ([[], []], "no sentences"),
        ("train.txt", "read_sentences reads a file"),
        (["a b"], "sentence 0 is 'a b', not a list"),
        ([["a", "b"]], "no labels"),
        ([[("a", "X")], [("a", "X"), ("b", "c", "X")]], "token 1 of sentence 1 has 3 columns"),
        (([["a"], ["b"]], [["X"], ["X", "Y"]]), "sentence 1 has 1 tokens but 2 labels"),
        ([[(np.inf, "X")]], "token 0 of sentence 0 has inf"),
        ([[({"x": 1}, "X"), ({"x": np.inf}, "X")]], "token 1 of sentence 0, 'x' is inf"),
        (((("a", "X"),), (("b", "Y"),)), "could be two sentences"),
        ([[["a", "b"]], [["X", "Y"]]], "could be two sentences"),
        ([[("a", 0.5)]], "label of token 0 of sentence 0"),
        ([[("a", None)]], "no token has a label"),
        ([[("a", label) for label in range(1001)]], "1,001 labels"),
    ],
)
def test_bad_data_is_named(data, message):
    with pytest.raises(InputError, match=message):
        LinearChainCRF().prepare(data)


@pytest.mark.parametrize("line", ["u:%x[0,0]", "U:%x[0]", "U:%X[0,0]", "U:x[0,0]", "U:%x[101,0]", "U:%x[0,2]"])
def test_a_bad_template_line_is_named(line):
    with pytest.raises(InputError, match=r"my\.tpl, line 3"):
        LinearChainCRF(Template(f"B\n\n{line}", "my.tpl")).prepare(toy_sentences(2))


def test_more_weights_than_memory_holds_are_refused(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64e9))
    sentences = [[(str(word), word % 500) for word in range(5000)]]
    with pytest.raises(InputError, match=r"1,249,750,000 weights would need \d+ GB.*pairs='seen'"):
        LinearChainCRF("B:%x[0,0]", pairs="all").prepare(sentences)


def test_the_hidden_markov_tagger_counts():
    model, sentences = HMMTagger(1, 1e-9), [[("a", "X"), ("b", "Y")], [], [("a", "X"), ("a", "X"), ("c", "X")]]
    moves, emissions = Counts(model, model.prepare(sentences)).means()
    np.testing.assert_allclose(moves, [[3 / 7, 2 / 7, 2 / 7], [1 / 4, 1 / 4, 2 / 4], [3 / 5, 1 / 5, 1 / 5]])
    np.testing.assert_allclose(
        emissions[:, :3] / emissions[:, :3].sum(1)[:, None], [[0.75, 0, 0.25], [0, 1, 0]], atol=1e-8
    )
    with pytest.raises(InputError, match="token 1 of sentence 0 has no single one"):
        model.prepare([[("a", "X"), ("b", None)]])
