"""Cutting text into the terms by which it is found, on Unicode's scripts and categories."""

import functools
import itertools
import re
import unicodedata

import bm25s  # type: ignore[import-untyped]
import regex

from toolbound.core.stems import stem
from toolbound.core.unicode import folded, normalized

# Digits belong to a Latin code such as "ipv6", and only touch a word of another script.
_WORD = regex.compile(
    r"(?V1)[A-Za-z](?:\+\+|#)(?![\p{Latin}\p{N}])"  # C++ is not C#
    r"|[\p{Latin}\p{N}][\p{Latin}\p{N}\p{M}]*|[\p{L}\p{M}--\p{Latin}]+"
)
_CAMEL_JOINT = re.compile(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
# Scripts with no spaces between words, and Korean, which joins its particles to them.
_UNSPACED = regex.compile(r"([\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Line_Break=SA}]+)")
_WORD_BY_ITSELF = regex.compile(r"\p{Han}|^\p{Hangul}")  # a Korean word starts with its stem
# Accents, and the vowel signs and stretching strokes that Hebrew and Arabic mostly leave out.
_OPTIONAL_MARKS = regex.compile(r"(?=\p{Mn})[\u0300-\u06ff]|\u0640")
# Letters that Unicode does not take apart, and that another keyboard or case writes otherwise.
_VARIANTS = str.maketrans(
    dict(zip("ıłŁøØđĐکی", "ilLoOdDكي", strict=True)) | {"œ": "oe", "Œ": "oe", "æ": "ae", "Æ": "ae"}
)
_STOPWORDS = frozenset(bm25s.stopwords.STOPWORDS_EN_PLUS)
# By the first word of a letter's name in Unicode.
_LANGUAGES = {"LATIN": "english", "CYRILLIC": "russian", "ARABIC": "arabic"}


def split_name(name: str) -> str:
    """Write `files.getURLInfo` as `files get URL Info`."""
    return " ".join(_WORD.findall(_CAMEL_JOINT.sub(" ", name)))


def terms(text: str) -> list[str]:
    return list(itertools.chain.from_iterable(map(_terms_of_chunk, normalized(text).split())))


@functools.lru_cache(maxsize=65_536)
def _terms_of_chunk(chunk: str) -> tuple[str, ...]:
    found: list[str] = []
    for word in _WORD.findall(chunk):
        for index, piece in enumerate(_UNSPACED.split(word)):
            if piece:
                found += _pairs(piece) if index % 2 else _stems(piece)
    return tuple(found)


def _pairs(run: str) -> list[str]:
    """Return each pair of neighbouring characters, and each character that can be a word."""
    pairs = [run[at : at + 2] for at in range(len(run) - 1)]
    return pairs + _WORD_BY_ITSELF.findall(run) or [run]


def _stems(word: str) -> list[str]:
    plain = word
    if not word.isascii():
        plain = _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFD", word)).translate(_VARIANTS)
    parts = _CAMEL_JOINT.split(plain)
    # Whole as well, so that "youtube" finds "YouTube".
    spellings = map(folded, parts if len(parts) == 1 else [plain, *parts])
    is_acronym = len(word) > 1 and word.isupper()  # IT, US and WHO are no common words
    return [_stem(part) for part in spellings if part and (is_acronym or part not in _STOPWORDS)]


def _stem(word: str) -> str:
    script = "LATIN" if word.isascii() else unicodedata.name(word[0], "").partition(" ")[0]
    return stem(word, _LANGUAGES[script]) if script in _LANGUAGES else word
