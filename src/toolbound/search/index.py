"""Ranking by words and, where the embedder is at hand, by meaning. Everything here may block."""

import logging
import threading
import time
from collections.abc import Iterable, Sequence
from concurrent import futures

import numpy as np

from toolbound.core.background import start_thread
from toolbound.core.errors import ModelError
from toolbound.search.embedder import MODEL, Embedder, Vectors, load_embedder
from toolbound.search.lexical import Lexical, Mask, Scores, best
from toolbound.search.mode import Mode

DOWNLOAD_SECONDS = 60.0
PATIENCE_SECONDS = 10.0  # of a model's request, while the vectors are first computed
RETRY_SECONDS = 300.0

RELATED = 0.15  # below this cosine, a text that shares no word with the query is no match
CLOSE = 0.3

# BM25 has no scale. Dividing by the best score bounds it; the addend keeps weak matches weak.
_WORDS_WEIGHT = 0.8
_WORDS_ADDEND = 10.0
# The embedder knows English, whose words it seldom cuts into more pieces than this on average.
_USUAL_PIECES = 1.5

log = logging.getLogger("toolbound")


class Index:
    """Entries known by their positions, each given as all its words and as a short gist."""

    def __init__(self, words: Iterable[str], gists: Iterable[str], mode: Mode) -> None:
        self._lexical = Lexical(words)
        texts = [] if mode == "lexical" else list(gists)
        self._meanings = _Meanings(texts, is_required=mode == "hybrid") if texts else None

    def rank(
        self,
        query: str,
        k: int,
        among: Mask | None = None,
        *,
        least: float = RELATED,
        hurry: bool = False,
    ) -> list[int]:
        """Return up to `k` positions, best first. `hurry` does not wait long for vectors."""
        scores = self._lexical.scores(query)
        if among is not None:
            scores = scores * among
        if self._meanings and _is_latin(query) and (found := self._meanings.cosines(query, hurry)):
            cosines, trust = found
            fits = (scores > 0) | (cosines > least)
            fused = 1 + trust * cosines + _WORDS_WEIGHT * scores / (scores.max() + _WORDS_ADDEND)
            scores = np.where(fits if among is None else fits & among, fused, 0)
        return best(scores, k)


def _is_latin(query: str) -> bool:
    """Tell whether the embedder can read a query. To it, all texts in another script are alike."""
    letters = [character for character in query[:400] if character.isalpha()]
    return 2 * sum(letter < "\u0250" for letter in letters) > len(letters)


class _Meanings:
    """The vectors of the texts, which are made in the background."""

    def __init__(self, texts: Sequence[str], is_required: bool) -> None:
        self._texts, self._is_required = texts, is_required
        self._has_warned = False
        self._start()

    def _start(self) -> None:
        self._began, self._is_loaded = time.monotonic(), threading.Event()
        self._job = start_thread(self._compute)

    def _compute(self) -> tuple[Embedder, Vectors]:
        try:
            embedder = load_embedder()
        finally:
            self._is_loaded.set()
        return embedder, embedder.vectors(self._texts)

    def cosines(self, query: str, hurry: bool) -> tuple[Scores, float] | None:
        """Return how close each text is to the query, and how far that can be trusted, up to 1."""
        if self._job.done() and self._job.exception() and not self._left_of(RETRY_SECONDS):
            self._start()
        if hurry and not self._is_required:
            if futures.wait([self._job], self._left_of(PATIENCE_SECONDS)).not_done:
                return None
        elif not self._is_loaded.wait(self._left_of(DOWNLOAD_SECONDS)):
            self._give_up(f"it was not downloaded within {DOWNLOAD_SECONDS:g} seconds")
            return None
        if error := self._job.exception():
            self._give_up(f"{type(error).__name__}: {error}")
            return None
        embedder, vectors = self._job.result()
        # Not `@`, which would wake BLAS's threads on cores that the application is using.
        cosines: Scores = np.einsum("ij,j->i", vectors, embedder.vector(query))
        return cosines, (_USUAL_PIECES / max(_USUAL_PIECES, embedder.pieces_per_word(query))) ** 3

    def _left_of(self, seconds: float) -> float:
        return max(0.0, self._began + seconds - time.monotonic())

    def _give_up(self, cause: str) -> None:
        fault = (
            f"The embedder {MODEL} is not available ({cause}). Set TOOLBOUND_EMBEDDER to a folder "
            "that holds it, or TOOLBOUND_SEARCH=lexical to do without."
        )
        if self._is_required:
            raise ModelError(fault)
        if not self._has_warned:
            self._has_warned = True
            log.warning("%s Searching by words alone.", fault)
