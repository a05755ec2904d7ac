"""Cutting text into words."""

import html
import string
import unicodedata
from collections.abc import Mapping
from functools import cache

import regex

from stickbreak.models.base import InputError

# Marks and joiners belong to their word, which `\w` of the standard library would cut in Thai or Hindi.
_WORD = regex.compile(r"[\p{L}\p{N}][\p{L}\p{M}\p{N}\u200c\u200d]*(?:'\p{L}[\p{L}\p{M}]*)*")
_LINK = regex.compile(r"(?i)\b(?:https?://|www\.)[!-~]+")
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}]{7}|[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{21}")
_UNSPACED_SHARE = 0.2
_MEANINGFUL = (
    "amount back bill bottom call cry describe detail empty fill find fire front full interest mill move name "
)
_MEANINGFUL += "part serious show side sincere system thick thin top"
_CONTRACTED = "does did having doing just can't don't doesn't didn't isn't aren't wasn't weren't won't wouldn't "
_CONTRACTED += "couldn't shouldn't hasn't haven't hadn't i'm i've i'd i'll you're you've you'll we're we've we'll "
_CONTRACTED += "they're they've he's she's it's that's there's what's let's"


def tokenise(text: str) -> list[str]:
    """Runs of letters and digits, with any apostrophes inside them. Web addresses are no words."""
    if "://" in text or "www." in text:
        text = _LINK.sub(" ", text)
    words: list[str] = _WORD.findall(unicodedata.normalize("NFC", html.unescape(text)).replace("\u2019", "'"))
    return words


@cache
def english_stop_words() -> frozenset[str]:
    """scikit-learn's list, without the words that can name a subject and with contractions and single letters."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return frozenset(ENGLISH_STOP_WORDS - set(_MEANINGFUL.split()) | {*_CONTRACTED.split(), *string.ascii_lowercase})


def require_segmented(frequencies: Mapping[str, int]) -> None:
    phrases = [word for word in frequencies if _UNSPACED.search(word)]
    if sum(frequencies[phrase] for phrase in phrases) > _UNSPACED_SHARE * sum(frequencies.values()):
        raise InputError(
            f"the text has no spaces between its words, as in {phrases[0][:20]!r}; segment it first, or give "
            "Vocabulary(tokeniser=...)"
        )
