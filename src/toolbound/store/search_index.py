"""The index of words behind searches. Readers bring it up to date, so runs do not pay for it.

`conversations.searchable` is the position up to which a conversation is in `journal_words`. Only
masked text goes in. A new secret, or pruning, drops the conversation's words in that very
transaction, and the next search reads it again.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from toolbound.core import facts
from toolbound.core.errors import DamagedRecord
from toolbound.core.facts import Fact
from toolbound.core.history import attachments_in
from toolbound.core.ids import age_of
from toolbound.core.principal import Principal
from toolbound.core.redaction import MASK, Redactor, texts_in
from toolbound.store import reading
from toolbound.store.database import Database, Sql
from toolbound.store.words import terms_asked, terms_in

SEARCHED_CHARACTERS = 100_000  # of each request, and of each call's arguments
BATCH_FACTS = 1000
BATCH_CONVERSATIONS = 100
ROWS_AT_ONCE = 200

# A word's `part` is one of these, or the id of a call that may come to wait in the inbox.
REQUEST, ELSEWHERE = "request", ""

_FACTS = (
    "SELECT facts.seq, runs.seq, body FROM facts LEFT JOIN runs ON runs.id = facts.root "
    "WHERE facts.conversation = ? AND facts.seq > ? AND facts.seq <= ? ORDER BY facts.seq"
)

_Row = tuple[str, int, int, str]  # term, conversation, position of the root run, and part


class _Behind(NamedTuple):
    conversation: int
    searchable: int
    seq: int
    erasures: int
    name: str
    user_id: str
    tenant: str


class _Read(NamedTuple):
    """The words of a conversation's next facts."""

    before: _Behind
    until: int
    rows: set[_Row]


async def catch_up(database: Database) -> None:
    """Index all that was in the journal when this began. Any number of processes may do so."""
    query = "SELECT id, seq FROM conversations WHERE seq > searchable ORDER BY id DESC"
    goals = await database.scan(lambda sql: sql.execute(query).fetchall())
    for start in range(0, len(goals), BATCH_CONVERSATIONS):
        some = dict(goals[start : start + BATCH_CONVERSATIONS])
        while found := await database.scan(partial(_read_next, some)):
            await database.write(partial(_store, found))


def _read_next(goals: dict[int, int], sql: Sql) -> list[_Read]:
    rows = sql.execute(
        "SELECT id, searchable, seq, erasures, name, user_id, tenant FROM conversations "
        f"WHERE id IN ({', '.join('?' * len(goals))}) ORDER BY id",
        list(goals),
    )
    found, room = [], BATCH_FACTS
    for each in map(_Behind._make, rows.fetchall()):
        if room > 0 and each.searchable < min(goals[each.conversation], each.seq):
            until = min(each.seq, each.searchable + BATCH_FACTS)
            found.append(_Read(each, until, set(_rows(sql, each, until))))
            room -= until - each.searchable
    return found


def _rows(sql: Sql, behind: _Behind, until: int) -> Iterator[_Row]:
    stored = sql.execute(_FACTS, (behind.conversation, behind.searchable, until))
    redactor = Redactor(reading.secrets(sql, behind.conversation))
    owner = Principal(behind.user_id, tenant=behind.tenant or None)
    for _, run, body in stored.fetchall():
        with suppress(DamagedRecord):
            fact = reading.read_fact(body, "")
            for part, terms in _terms_of(sql, fact, behind.name, owner, redactor) if run else ():
                yield from ((term, behind.conversation, run, part) for term in terms)


def _terms_of(
    sql: Sql, fact: Fact, conversation: str, owner: Principal, redactor: Redactor
) -> Iterator[tuple[str, set[str]]]:
    def masked(*texts: str) -> set[str]:
        shown = " ".join(map(redactor.text, texts))  # before the cut, which might halve a secret
        return terms_in(shown[:SEARCHED_CHARACTERS].replace(MASK, " "))

    # Names that are shown unmasked are found unmasked: a miss would confirm a secret too.
    who = f"{owner.id} {owner.tenant or ''}"
    match fact:
        case facts.RunSubmitted() if not fact.parent:
            files = [each.name for each in attachments_in(fact.parts)]
            named = "" if conversation == f"(run {fact.run})" else conversation
            yield REQUEST, masked(fact.prompt, *files) | terms_in(f"{who} {fact.agent} {named}")
            is_given = age_of(fact.run) == float("inf")  # by the application, as "ticket-4821" is
            yield REQUEST, terms_in(fact.run) if is_given else terms_asked(fact.run)
        case facts.RunSubmitted():
            yield ELSEWHERE, terms_asked(fact.run)
        case facts.HandedOff():
            yield ELSEWHERE, terms_in(fact.to)
        case facts.TurnTaken():
            for proposal, wire in zip(fact.calls, fact.turn.calls, strict=True):
                yield ELSEWHERE, masked(proposal.tool or wire.name) | terms_asked(proposal.id)
        case facts.CallsMade():
            for proposal in (each.proposal for each in fact.calls):
                yield ELSEWHERE, masked(proposal.tool or "") | terms_asked(proposal.id)
        case facts.CallProposed():
            yield ELSEWHERE, masked(fact.tool) | terms_asked(fact.call)
        case facts.CallDecided() | facts.CallCompleted() | facts.CallSettled():
            yield ELSEWHERE, terms_in(fact.by)
        case facts.CallFinished() if not fact.claim:  # a claim has the same arguments
            yield ELSEWHERE, masked(*texts_in(redactor.arguments(fact.checked)))
        case facts.CallHeld() | facts.CallStarted() | facts.CallDeferred():
            tool = sql.execute("SELECT tool FROM calls WHERE id = ?", (fact.call,)).fetchone()
            values = texts_in(redactor.arguments(fact.checked))
            ids = f"{fact.call} {getattr(fact, 'idempotency_key', '')}"
            yield fact.call, masked(*(tool or ()), *values) | terms_in(who) | terms_asked(ids)


def _store(found: list[_Read], sql: Sql) -> None:
    """Store the words of each conversation, unless they have gone stale since they were read."""
    sent = [
        (
            sql.execute(
                "UPDATE conversations SET searchable = ? "
                "WHERE id = ? AND searchable = ? AND erasures = ?",
                (until, before.conversation, before.searchable, before.erasures),
            ),
            # Apart from the update, which may have waited for the very append that brings one.
            sql.execute(
                "SELECT 1 FROM journal_secrets WHERE conversation = ? AND seq > ? LIMIT 1",
                (before.conversation, before.seq),
            ),
        )
        for before, until, _ in found
    ]
    rows: list[_Row] = []
    for read, (moved, new_secret) in zip(found, sent, strict=True):
        if moved.rowcount and new_secret.fetchone():
            forget(sql, read.before.conversation)
        elif moved.rowcount:
            rows += read.rows
    rows.sort()
    for start in range(0, len(rows), ROWS_AT_ONCE):
        some = rows[start : start + ROWS_AT_ONCE]
        marks = ", ".join(["(?, ?, ?, ?)"] * len(some))
        values = [value for row in some for value in row]
        sql.execute(f"INSERT INTO journal_words VALUES {marks} ON CONFLICT DO NOTHING", values)


def forget(sql: Sql, conversation: int) -> None:
    sql.execute("UPDATE conversations SET searchable = 0 WHERE id = ?", (conversation,))
    sql.execute("DELETE FROM journal_words WHERE conversation = ?", (conversation,))
