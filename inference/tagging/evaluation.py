"""Scoring a tagger against known labels: tokens, chunks, words and calibration."""

import re
import unicodedata
from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from stickbreak.models.base import InputError, NDArray
from stickbreak.models.tagging.attributes import factorise
from stickbreak.models.tagging.sentences import CHARACTERS, DICTIONARIES, Label, Sentences, objects

BINS = 10
_CHUNK_LABEL = re.compile(r"O|[BIESLUM](-.+)?", re.DOTALL)


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    scores: dict[str, float]
    by_type: pd.DataFrame
    """Precision, recall and F1 of each type of chunk, or where the labels mark none, of each label."""
    confusion: pd.DataFrame
    """Counts, with a row for each true label and a column for each predicted one."""
    reliability: pd.DataFrame
    """Tokens by the probability of their likeliest label, and how often that was right."""

    def __repr__(self) -> str:
        width = max(map(len, self.scores))
        lines = (
            f"{name:{width}}  {value:{',' if isinstance(value, int) else '.4f'}}" for name, value in self.scores.items()
        )
        return "\n".join(lines)


def marks_chunks(labels: Sequence[Label]) -> bool:
    """Whether these are labels such as B-NP, I-NP and O, in any of the usual schemes."""
    known = all(isinstance(label, str) and _CHUNK_LABEL.fullmatch(label) for label in labels)
    return known and any(str(label)[0] in "BI" for label in labels)


def chunks(labels: NDArray, sentences: Sentences) -> pd.DataFrame:
    """The first token, end and type of each chunk. As in conlleval, an I that continues nothing begins one."""
    codes, names = factorise(labels)
    places, types = np.array([name[0] for name in names], "U1")[codes], objects(name[2:] for name in names)[codes]
    if sentences.kind == CHARACTERS:
        places[[character.isspace() for character in sentences.columns[0]]] = "O"
    breaks = np.isin(places, list("BSUO")) | np.roll(np.isin(places, list("ELSUO")), 1) | (types != np.roll(types, 1))
    breaks[sentences.bounds[:-1][sentences.lengths > 0]] = True
    firsts = np.flatnonzero(breaks)
    found = pd.DataFrame({"first": firsts, "end": np.append(firsts, len(places))[1:], "type": types[firsts]})
    return found[places[firsts] != "O"]


def spelled(found: pd.DataFrame, sentences: Sentences) -> list[str]:
    return ["".join(sentences.columns[0][first:end]) for first, end in zip(found["first"], found["end"], strict=True)]


def vocabulary(sentences: Sentences) -> list[str]:
    """The distinct words."""
    words: Any = () if sentences.kind == DICTIONARIES else sentences.columns[0]
    if sentences.kind == CHARACTERS:
        words = spelled(chunks(sentences.known_labels(), sentences), sentences)
    return sorted({unicodedata.normalize("NFC", word) for word in set(words)})


def _rates(true: pd.Series, found: pd.Series, right: pd.Series) -> pd.DataFrame:
    counts = pd.concat({"true": true, "found": found, "right": right}, axis=1).fillna(0).astype(int)
    true, found, right = (counts[name] for name in counts)
    shares = {"precision": right / found, "recall": right / true, "f1": 2 * right / (true + found)}
    return pd.DataFrame(shares).fillna(0.0).join(counts).sort_values("true", ascending=False, kind="stable")


def _overall(by_type: pd.DataFrame, unit: str) -> dict[str, float]:
    total = _rates(*(pd.Series([by_type[name].sum()]) for name in ("true", "found", "right")))
    return {f"{unit}_{name}": float(total[name].iloc[0]) for name in ("precision", "recall", "f1")}


def _by_familiarity(words: Sequence[str], right: Bool[NDArray, "M"], known: Set[str], name: str) -> dict[str, float]:
    seen = np.array([unicodedata.normalize("NFC", word) in known for word in words], bool)
    parts = {f"known_{name}": right[seen], f"unknown_{name}": right[~seen]}
    return {key: float(part.mean()) for key, part in parts.items() if len(part)} | {
        "unknown_share": float(1 - seen.mean())
    }


def _calibration(marginals: Float[NDArray, "N K"], truth: Int[NDArray, "N"]) -> tuple[dict[str, float], pd.DataFrame]:
    """`truth` is -1 for a label that the tagger lacks, which is always an error but has no log loss."""
    tokens = pd.DataFrame({"confidence": marginals.max(1), "accuracy": marginals.argmax(1) == truth})
    bins = tokens.groupby((tokens["confidence"] * BINS).astype(int).clip(upper=BINS - 1).to_numpy())
    table = bins.mean().assign(tokens=bins.size()).reset_index(drop=True)
    error = np.average((table["confidence"] - table["accuracy"]).abs(), weights=table["tokens"])
    chances = marginals[np.flatnonzero(truth >= 0), truth[truth >= 0]].clip(1e-300)
    loss = {"log_loss": float(-np.log(chances).mean())} if len(chances) else {}
    return loss | {"calibration_error": float(error)}, table


def evaluate(
    sentences: Sentences,
    labels: Sequence[Label],
    path: Int[NDArray, "N"],
    marginals: Float[NDArray, "N K"],
    known: Set[str],
) -> Evaluation:
    """Only tokens with one label are scored, and chunks only if all have one."""
    scored = np.array([isinstance(label, str | int) for label in sentences.known_labels()], bool)
    if not scored.any():
        raise InputError("no token has a label to score against")
    true, found = sentences.known_labels()[scored], objects(labels)[path[scored]]
    numbers = {label: number for number, label in enumerate(labels)}
    names = [*labels, *(label for label in dict.fromkeys(true) if label not in numbers)]
    rows = pd.Index(names, dtype=object).get_indexer(true)
    counts = np.bincount(rows * len(labels) + path[scored], minlength=len(names) * len(labels)).reshape(len(names), -1)
    confusion = pd.DataFrame(counts, pd.Index(names, name="true"), pd.Index(labels, name="predicted"))
    scores: dict[str, float] = {"tokens": len(true), "accuracy": float((true == found).mean())}
    if strange := int((rows >= len(labels)).sum()):
        scores["tokens_with_new_labels"] = strange
    if scored.all() and marks_chunks(names):
        marked, cut = chunks(true, sentences), chunks(found, sentences)
        hits = marked["first"].isin(marked.merge(cut)["first"]).to_numpy()
        by_type = _rates(*(part["type"].value_counts() for part in (marked, cut, marked[hits])))
        scores |= _overall(by_type, "word" if sentences.kind == CHARACTERS else "chunk")
        if sentences.kind == CHARACTERS and len(marked):
            scores |= _by_familiarity(spelled(marked, sentences), hits, known, "word_recall")
    else:
        by_type = _rates(confusion.sum(axis=1), confusion.sum(), pd.Series(np.diagonal(counts), labels))
    if known and sentences.kind != CHARACTERS:
        scores |= _by_familiarity(sentences.columns[0][scored].tolist(), true == found, known, "word_accuracy")
    calibration, reliability = _calibration(marginals[scored], np.where(rows < len(labels), rows, -1))
    return Evaluation(scores | calibration, by_type.rename_axis("type"), confusion, reliability)
