"""BM25 over words and their relatives. Import it on use: numpy and bm25s take a while to load."""

import functools
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable

import bm25s  # type: ignore[import-untyped]
import numpy as np
from numpy.typing import NDArray

from toolbound.search.words import terms

Scores = NDArray[np.float32]
Mask = NDArray[np.bool_]

MAX_QUERY_CHARACTERS = 4_000

# A relative has most of the shorter word's runs of letters, as in a compound or another ending.
_RUN = 4
_SHARE = 0.7
_RELATIVE_WEIGHT = 0.3
_MOST_RELATIVES = 20

logging.getLogger("bm25s").setLevel(logging.WARNING)  # it sets its own level to DEBUG


class Lexical:
    """An index of texts, which are known by their positions."""

    def __init__(self, texts: Iterable[str]) -> None:
        documents = [terms(text) for text in texts]
        self._size = len(documents)
        self._index = bm25s.BM25()
        self._is_empty = not any(documents)
        if not self._is_empty:
            self._index.index(documents, show_progress=False)
        self._by_run: defaultdict[str, list[str]] = defaultdict(list)
        for word in set().union(*documents):
            for run in _runs(word):
                self._by_run[run].append(word)
        self._relatives = functools.lru_cache(4096)(functools.partial(_relatives, self._by_run))

    def scores(self, query: str) -> Scores:
        """Give zero to a text that has no word of the query, and no relative of one."""
        if self._is_empty:
            return np.zeros(self._size, np.float32)
        words = list(dict.fromkeys(terms(query[:MAX_QUERY_CHARACTERS])))
        scores = self._sum(words)
        for word in words:
            if relatives := [other for other in self._relatives(word) if other not in words]:
                # They count only as far as they say more than the word itself.
                extra = self._sum(relatives)
                extra *= _RELATIVE_WEIGHT
                texts, weights = self._postings(word)
                extra[texts] = np.maximum(0, extra[texts] - weights)
                scores += extra
        return scores

    def _sum(self, words: list[str]) -> Scores:
        scores = np.zeros(self._size, np.float32)
        for word in words:
            np.add.at(scores, *self._postings(word))
        return scores

    def _postings(self, word: str) -> tuple[NDArray[np.int32], Scores]:
        """Return the texts that have a word, and its score in each."""
        matrix, column = self._index.scores, self._index.vocab_dict.get(word)
        span = slice(0) if column is None else slice(*matrix["indptr"][column : column + 2])
        return matrix["indices"][span], matrix["data"][span]


def _runs(word: str) -> set[str]:
    if not word.isalpha():
        return set()  # a number or a code that is nearly the same is another one
    length = _RUN if word[0] < "\u0590" else _RUN - 1  # later scripts leave out or join vowels
    return {word[at : at + length] for at in range(len(word) - length + 1)}


def _relatives(by_run: dict[str, list[str]], word: str) -> list[str]:
    """Return the words of an index that are related to this one, the closest first."""
    runs = _runs(word)
    shared = Counter(other for run in runs for other in by_run.get(run, ()) if other != word)
    related = [
        (-count, len(other), other)
        for other, count in shared.items()
        if count >= _SHARE * min(len(runs), len(runs) + len(other) - len(word))
    ]
    return [other for _, _, other in sorted(related)[:_MOST_RELATIVES]]


def best(scores: Scores, k: int) -> list[int]:
    """Return the positions of the `k` highest scores above zero. Of equals, the earlier wins."""
    hits = np.flatnonzero(scores > 0)
    if 0 < k < len(hits):
        hits = hits[scores[hits] >= np.partition(scores[hits], -k)[-k]]
    return [int(hit) for hit in hits[np.argsort(-scores[hits], kind="stable")[: max(k, 0)]]]
