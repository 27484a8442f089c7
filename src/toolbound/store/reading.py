"""Reading parts of a conversation: its facts, its guards, and what they are judged against."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import msgspec

from toolbound.core.errors import DamagedRecord, NotFound
from toolbound.core.fact_parts import Secret
from toolbound.core.facts import CallFinished, Fact, RunSubmitted
from toolbound.core.guards import Remembered, Taint
from toolbound.core.principal import Principal
from toolbound.core.trust import (
    REMEMBERED_CHARACTERS,
    REMEMBERED_SOURCES,
    Source,
    source_of_prompt,
    source_of_result,
)
from toolbound.store.append import decode
from toolbound.store.database import Sql

PAGE = 2000
NO_END = 2**62

read_secret = msgspec.json.Decoder(Secret).decode


class FactRow(NamedTuple):
    seq: int
    root: str
    top_call: str
    body: bytes


class Head(NamedTuple):
    """What the store knows of a conversation as a whole, at its latest position."""

    seq: int
    erasures: int  # how often some of its facts have been pruned or set aside
    pruned_until: int
    has_history: bool
    has_secrets: bool
    has_questions: bool
    has_writes: bool
    is_from_format_1: bool
    taint: Taint | None
    remembered: list[Remembered]
    scopes_with_notices: list[str]


def damaged(root: str) -> DamagedRecord:
    return DamagedRecord(f"the store's record of run {root} is damaged; cancel it to set it aside")


@contextmanager
def naming_damage(root: str) -> Iterator[None]:
    """Report a fact that does not fit its run's earlier ones as damage."""
    try:
        yield
    except (KeyError, AssertionError) as error:
        raise damaged(root) from error


def read_fact(body: bytes, root: str) -> Fact:
    try:
        fact: Fact = decode(body)
    except (ValueError, TypeError) as error:
        raise damaged(root) from error
    return fact


def head(sql: Sql, conversation: int) -> Head:
    has = "EXISTS (SELECT 1 FROM {} WHERE conversation = conversations.id)"
    found = sql.execute(
        "SELECT seq, erasures, pruned_until, tainted_at, tainted_by, has_history, "
        "is_from_format_1, "
        f"{', '.join(map(has.format, ['journal_secrets', 'journal_questions', 'journal_writes']))} "
        "FROM conversations WHERE id = ?",
        (conversation,),
    )
    remembered = sql.execute(
        "SELECT scope, tool, kind FROM journal_remembered WHERE conversation = ?", (conversation,)
    )
    scopes = sql.execute(
        "SELECT scope FROM journal_writes WHERE conversation = ? AND has_notice = 1 UNION "
        "SELECT scope FROM journal_deferred WHERE conversation = ? AND top_call <> ''",
        (conversation, conversation),
    )
    if (row := found.fetchone()) is None:
        raise NotFound("the conversation has been deleted")
    seq, erasures, pruned_until, tainted_at, tainted_by, history, is_old = row[:7]
    secrets, questions, writes = row[7:]
    return Head(
        seq=seq,
        erasures=erasures,
        pruned_until=pruned_until,
        has_history=bool(history),
        has_secrets=bool(secrets),
        has_questions=bool(questions),
        has_writes=bool(writes),
        is_from_format_1=bool(is_old),
        taint=Taint(tainted_at, tainted_by) if tainted_at else None,
        remembered=list(map(Remembered._make, remembered.fetchall())),
        scopes_with_notices=[scope for (scope,) in scopes.fetchall()],
    )


def facts_after(sql: Sql, conversation: int, seq: int) -> tuple[int, int, list[FactRow]]:
    """Return the conversation's length and its erasures, and then a page of its later facts."""
    found = sql.execute("SELECT seq, erasures FROM conversations WHERE id = ?", (conversation,))
    rows = sql.execute(
        "SELECT seq, root, top_call, body FROM facts WHERE conversation = ? AND seq > ? "
        f"ORDER BY seq LIMIT {PAGE}",
        (conversation, seq),
    ).fetchall()
    if (row := found.fetchone()) is None:
        raise NotFound("the conversation has been deleted")
    return row[0], row[1], list(map(FactRow._make, rows))


def fact_at(sql: Sql, conversation: int, seq: int) -> Fact:
    query = "SELECT body, root FROM facts WHERE conversation = ? AND seq = ?"
    if (row := sql.execute(query, (conversation, seq)).fetchone()) is None:
        raise NotFound("the conversation has been deleted")
    return read_fact(*row)


def history_facts(sql: Sql, conversation: int, after: int, until: int) -> list[FactRow]:
    """Return a page of the facts of an agent's runs."""
    rows = sql.execute(
        "SELECT facts.seq, facts.root, top_call, body FROM facts JOIN runs ON runs.id = facts.root "
        "WHERE facts.conversation = ? AND facts.seq > ? AND facts.seq <= ? AND kind = 'agent' "
        f"AND is_damaged = 0 ORDER BY facts.seq LIMIT {PAGE}",
        (conversation, after, until),
    )
    return list(map(FactRow._make, rows.fetchall()))


def unit_facts(sql: Sql, root: str, top_call: str, until: int) -> list[FactRow]:
    """Return the facts of one Toolbox call, or with no call those of its run itself."""
    rows = sql.execute(
        "SELECT seq, root, top_call, body FROM facts WHERE root = ? AND top_call = ? AND seq <= ? "
        "ORDER BY seq",
        (root, top_call, until),
    )
    return list(map(FactRow._make, rows.fetchall()))


def run_facts(sql: Sql, root: str, after: int = 0, until: int = NO_END) -> list[FactRow]:
    rows = sql.execute(
        "SELECT seq, root, top_call, body FROM facts WHERE root = ? AND seq > ? AND seq <= ? "
        "ORDER BY seq",
        (root, after, until),
    )
    return list(map(FactRow._make, rows.fetchall()))


def latest_runs(
    sql: Sql, user: Principal, name: str, before: int | None, limit: int | None
) -> tuple[int, list[tuple[str, int]]]:
    """Return a conversation's id, and its agents' root runs with their positions, latest first."""
    query = "SELECT id FROM conversations WHERE tenant = ? AND user_id = ? AND name = ?"
    if (found := sql.execute(query, (user.tenant or "", user.id, name)).fetchone()) is None:
        return 0, []
    rows = sql.execute(
        "SELECT id, seq FROM runs WHERE conversation = ? AND seq < ? AND root = id "
        "AND kind = 'agent' AND is_damaged = 0 ORDER BY seq DESC LIMIT ?",
        (found[0], min(before or NO_END, NO_END), min(limit or NO_END, NO_END)),
    )
    return found[0], [(root, seq) for root, seq in rows.fetchall()]


def unit_of_call(sql: Sql, call_id: str) -> tuple[str, str] | None:
    """Return the root run and the Toolbox call under which a call's facts are kept."""
    row = sql.execute(
        "SELECT root, top_call FROM calls JOIN facts ON facts.conversation = calls.conversation "
        "AND facts.seq = calls.seq WHERE calls.id = ?",
        (call_id,),
    ).fetchone()
    return (row[0], row[1]) if row else None


def secrets(sql: Sql, conversation: int) -> list[Secret]:
    rows = sql.execute("SELECT body FROM journal_secrets WHERE conversation = ?", (conversation,))
    return [read_secret(body) for (body,) in rows.fetchall()]


def sources(sql: Sql, conversation: int, until: int) -> list[Source]:
    """Return the latest prompts and results up to a position, as many as may vouch for a value."""
    found = [
        *_latest_sources(sql, "runs", "agent", conversation, until),
        *_latest_sources(sql, "calls", "tool", conversation, until),
    ]
    return sorted(found, key=lambda source: source.position)


def _latest_sources(
    sql: Sql, table: str, name: str, conversation: int, until: int
) -> Iterator[Source]:
    query = (
        f"SELECT facts.seq, {name}, body FROM {table} JOIN facts "
        f"ON facts.conversation = {table}.conversation AND facts.seq = {table}.seq "
        f"WHERE {table}.conversation = ? AND {table}.seq <= ? ORDER BY {table}.seq DESC LIMIT 250"
    )
    count = characters = 0
    while count < REMEMBERED_SOURCES and characters < REMEMBERED_CHARACTERS:
        rows = sql.execute(query, (conversation, until)).fetchall()
        if not rows:
            return
        count, until = count + len(rows), rows[-1][0] - 1
        for source in filter(None, (_source(*row) for row in rows)):
            characters += len(source.text)
            yield source


def _source(seq: int, tool: str, body: bytes) -> Source | None:
    try:
        fact = decode(body)
    except ValueError:
        return None  # damaged text vouches for nothing
    if isinstance(fact, RunSubmitted):
        return source_of_prompt(seq, fact)
    return source_of_result(seq, fact, tool) if isinstance(fact, CallFinished) else None
