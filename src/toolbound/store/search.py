"""The conditions by which a list asks the index of words."""

import re
from typing import Any, NamedTuple

from toolbound.core.errors import ConfigurationError
from toolbound.store.database import Sql
from toolbound.store.words import terms_asked

MOST_TERMS = 1000
TERMS_USED = 100  # the rarest, as each is a condition for the database to plan
RARE = 20_000  # with fewer entries than this, a term's runs are quicker to sort than to look for

_HAS_TERM = (
    "EXISTS (SELECT 1 FROM journal_words AS has WHERE has.term = ? "
    "AND has.conversation = {conversation} AND has.run = {run}{part})"
)
_ID_PART = r"(run|call)_[0-9a-f]{1,22}|[0-9a-f]{8,23}"  # fewer digits would match by chance
_WITH_ID = (
    "runs.id IN (SELECT root FROM runs WHERE id IN (SELECT id FROM runs WHERE id LIKE ? UNION "
    "SELECT run FROM calls WHERE id IN (SELECT id FROM calls WHERE id LIKE ?)))"
)


class Search(NamedTuple):
    terms: list[str]  # the rarest first
    is_rare: bool
    id_like: str | None = None  # in the place of terms, a pattern for a run's or a call's id

    def tables(self) -> tuple[str, list[Any]]:
        """Return what to select from in the place of `runs`, with its values."""
        if not self.is_rare:
            return "runs", []
        return (
            "(SELECT DISTINCT conversation AS found_in, run AS found_at FROM journal_words "
            "WHERE term = ?) AS found CROSS JOIN runs",
            self.terms[:1],
        )

    def on_runs(self) -> tuple[str, list[Any]]:
        """Return the condition that goes with `tables`, and its values."""
        if self.id_like:
            return _WITH_ID, [self.id_like] * 2
        joined = "runs.conversation = found_in AND runs.seq = found_at" if self.is_rare else "1 = 1"
        run = ("found_in", "found_at") if self.is_rare else ("runs.conversation", "runs.seq")
        rest = self.terms[self.is_rare :]
        return " AND ".join([joined, *[has_term(*run)] * len(rest)]), rest


def has_term(conversation: str, run: str, part: str = "") -> str:
    """Return the condition that a root run has a term, in any part or in those that fit `part`."""
    return _HAS_TERM.format(conversation=conversation, run=run, part=part and f" AND ({part})")


def plan(sql: Sql, text: str | None) -> Search:
    """Read a search. One with no word in it, such as "%", finds nothing."""
    if not isinstance(text, str | None):
        raise ConfigurationError(f"a search is a string, not {text!r:.60}")
    if not (text and text.strip()):
        return Search([], False)
    terms = terms_asked(text) or {""}
    if len(terms) > MOST_TERMS:
        raise ConfigurationError(f"a search has at most {MOST_TERMS:,} words")
    query = f"SELECT COUNT(*) FROM (SELECT 1 FROM journal_words WHERE term = ? LIMIT {RARE}) AS few"
    sent = {term: sql.execute(query, (term,)) for term in terms}
    counts = sorted((cursor.fetchone()[0], term) for term, cursor in sent.items())
    if not counts[0][0] and re.fullmatch(_ID_PART, part := text.strip().lower()):
        return Search([], False, f"%{part}%")
    return Search([term for _, term in counts[:TERMS_USED]], counts[0][0] < RARE)
