"""Splitting text into the terms by which it is found, in any script.

A text is indexed under each word, and under each pair of words that touch: "ORD-7" under "ord",
"7" and "ord 7". A search asks for the pairs where it has any, so it finds neither ORD-77 nor ORD-8
with an amount of 7. "ORD123" is two words as well. In scripts that have no spaces, each character
counts as a word.
"""

import itertools
import re
import unicodedata
from collections.abc import Iterator

LONGEST_WORD = 100

# Thai and Lao, Burmese, Khmer, kana, Chinese characters, and Korean, which attaches its particles.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30fa\u30fc-\u30ff\u3400-\u9fff"
    "\uac00-\ud7a3\U00020000-\U0003ffff"
)
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # with their vowel signs, which \w leaves out
# These take milliseconds to compile, so `re` does that on first use.
_WORD = f"[{_UNSPACED}]|(?:[^\\W_{_UNSPACED}]|[{_INDIC}])+"
_TOUCHING = f"[\\w{_UNSPACED}{_INDIC}\u2010-\u2013\u2019./:@+#'-]+"
_LETTERS_AND_NUMBER = r"(?<![a-z0-9])([a-z]+)([0-9]{3,})(?![a-z0-9])"
_AMOUNT_WITH_ZEROS = r"(?<![0-9.])([0-9]+)\.(?:([1-9])0|00?)(?!\.?[0-9])"  # 12.50 is stored as 12.5
# Accents, Hebrew and Arabic vowel marks, and characters that have no shape.
_IGNORED = "[\xad\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\u200b-\u200f\u2060\ufeff]"


def terms_in(text: str) -> set[str]:
    """Return all the terms under which a text can be found."""
    return {term for words in _groups(text) for term in (*words, *_pairs(words))}


def terms_asked(search: str) -> set[str]:
    """Return the terms that a text must have to match a search."""
    return {term for words in _groups(search) for term in _pairs(words) or words}


def _pairs(words: list[str]) -> list[str]:
    return [f"{first} {second}" for first, second in itertools.pairwise(words)]


def _groups(text: str) -> Iterator[list[str]]:
    """Yield each group of words that touch, with no regard to letter case or accents."""
    if not text.isascii():
        text = unicodedata.normalize(
            "NFC", re.sub(_IGNORED, "", unicodedata.normalize("NFKD", text))
        )
    text = re.sub(_LETTERS_AND_NUMBER, r"\1-\2", text.casefold())
    for group in re.findall(_TOUCHING, re.sub(_AMOUNT_WITH_ZEROS, r"\1.\2", text)):
        yield [word[:LONGEST_WORD] for word in re.findall(_WORD, group)]
