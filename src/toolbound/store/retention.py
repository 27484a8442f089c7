"""Erasing conversations, or their old parts. Write keys stay: they must never be freed."""

import bisect
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Literal, NamedTuple

import msgspec

from toolbound.core.background import in_thread
from toolbound.core.errors import Conflict, DamagedRecord
from toolbound.core.facts import RunEnded
from toolbound.core.principal import Principal
from toolbound.core.redaction import hashed
from toolbound.store import attachments, search_index
from toolbound.store.append import given_id
from toolbound.store.database import Sql
from toolbound.store.indexes import encode
from toolbound.store.reading import read_fact, read_secret
from toolbound.store.store import RunRow, Store
from toolbound.store.worker import IS_ALIVE

BATCH = 200

_CONTENT = (
    "facts",
    "calls",
    "runs",
    "results",
    "journal_questions",
    "journal_deferred",
    "journal_outbox",
    "journal_attachments",
    "journal_pieces",
    "journal_words",
)
# These hold only digests and names, and pruning keeps them.
_GUARDS = (
    "journal_writes",
    "journal_receipts",
    "journal_secrets",
    "journal_remembered",
)
_HAS = "EXISTS (SELECT 1 FROM {0} WHERE {0}.conversation = conversations.id{1})"
_IS_OPEN_CALL = (
    "(calls.status IN ('started', 'unknown') OR calls.status = 'deferred' AND EXISTS (SELECT 1 "
    "FROM journal_deferred WHERE call_id = calls.id AND (is_write = 1 OR expires > epoch_now())))"
)
_IS_OPEN_RUN = "kind = 'agent' AND runs.root = runs.id AND (ended IS NULL OR background_calls > 0)"
# Its approver is shown what the user has written since.
_FOLLOWS_A_QUESTION = (
    "runs.prompt <> '' AND EXISTS (SELECT 1 FROM journal_questions AS asked JOIN runs AS own "
    "ON own.id = asked.root WHERE asked.conversation = runs.conversation AND own.seq < runs.seq "
    "AND asked.status = 'waiting' AND expires > epoch_now())"
)

AT_REST = (
    f"(token IS NULL OR NOT {IS_ALIVE.format('conversations.worker')}) AND NOT "
    + _HAS.format("calls", f" AND calls.status = 'started' AND {IS_ALIVE.format('calls.worker')}")
)
# A run that was given no conversation has one of its own, whose guards protect nothing later.
_HAS_NOTHING_TO_KEEP = " AND ".join(
    [
        "updated < ?",
        "NOT " + _HAS.format("calls", f" AND {_IS_OPEN_CALL}"),
        "NOT " + _HAS.format("runs", f" AND {_IS_OPEN_RUN}"),
        "NOT " + _HAS.format("journal_outbox", ""),
        "NOT "
        + _HAS.format("journal_questions", " AND status <> 'carried' AND expires > epoch_now()"),
        "(name LIKE '(run %)' OR tainted_at IS NULL AND NOT ("
        + " OR ".join(
            _HAS.format(table, "")
            for table in ("journal_writes", "journal_receipts", "journal_secrets")
        )
        + "))",
    ]
)

# What is pruned counts as told. So mark an agent's writes of which no finished run has told.
_KEEP_UNTOLD = """UPDATE journal_writes SET told_at = NULL WHERE conversation = ? AND told_at <= ?
    AND EXISTS (SELECT 1 FROM calls JOIN runs AS own ON own.id = calls.run
        JOIN runs AS root ON root.id = own.root WHERE calls.id = call_id AND root.kind = 'agent'
        AND (root.id <> ? OR told_at > ? OR journal_writes.is_late = 1))
    AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.conversation = journal_writes.conversation
        AND runs.seq > told_at AND kind = 'agent' AND runs.root = runs.id
        AND runs.status = 'done')"""


class Pruned(NamedTuple):
    emptied: int  # conversations of which no run is left
    shortened: int


class _Timed(msgspec.Struct):
    at: float = 0.0


async def delete_conversations(store: Store, user: Principal, name: str | None = None) -> int:
    """Erase a user's conversations, or the one with this name. Raises if one is at work."""
    condition = "tenant = ? AND user_id = ?" + ("" if name is None else " AND name = ?")
    values = (user.tenant or "", user.id, *([] if name is None else [name]))
    deleted = await in_thread(lambda: _delete_all(store, condition, values))
    await _leave_no_trace(store)
    left = f"SELECT name FROM conversations WHERE {condition}"
    if busy := await store.database.read(lambda sql: sql.execute(left, values).fetchone()):
        raise Conflict(f"conversation {busy[0]} is at work; cancel its run, then delete it")
    return deleted


async def prune(store: Store, cutoff: float) -> Pruned:
    """Erase the runs and calls that were over before this time."""

    def erase() -> Pruned:
        database = store.database
        deleted = _delete_all(store, _HAS_NOTHING_TO_KEEP, (cutoff,))
        query = "SELECT DISTINCT conversation FROM runs WHERE created < ?"
        old = database.write_blocking(lambda sql: sql.execute(query, (cutoff,)).fetchall())
        done = [database.write_blocking(partial(_prune, each, cutoff)) for (each,) in old]
        database.write_blocking(_delete_unused_toolsets)
        return Pruned(deleted + done.count("all"), done.count("some"))

    pruned = await in_thread(erase)
    await _leave_no_trace(store)
    return pruned


async def set_aside(store: Store, row: RunRow) -> None:
    """End a run whose record is damaged, so that its conversation can go on without it."""

    def mark(sql: Sql) -> None:
        _note_erasure(sql, row.conversation)
        sql.execute("UPDATE runs SET is_damaged = 1 WHERE id = ?", (row.root,))
        sql.execute(
            "UPDATE runs SET status = 'cancelled', ended = ?, wake_at = NULL, cancelling = 0 "
            "WHERE conversation = ? AND root = ? AND ended IS NULL",
            (time.time(), row.conversation, row.root),
        )
        sql.execute(
            "UPDATE runs SET wake_at = NULL, background_calls = 0 WHERE id = ?", (row.root,)
        )
        for table in ("journal_questions", "journal_deferred"):
            query = f"DELETE FROM {table} WHERE conversation = ? AND root = ?"
            sql.execute(query, (row.conversation, row.root))

    await store.database.write(mark)
    await store.database.flush()


async def _leave_no_trace(store: Store) -> None:
    store.forget_journals()
    await in_thread(lambda: store.database.maintain(erase=True))


def _delete_all(store: Store, condition: str, values: Sequence[Any]) -> int:
    def delete_some(sql: Sql) -> int:
        # With `seq`, one that is appended to while this statement waits for its row is spared.
        some = f"SELECT id, seq FROM conversations WHERE {condition} AND {AT_REST} LIMIT {BATCH}"
        rows = sql.execute(
            f"DELETE FROM conversations WHERE (id, seq) IN ({some}) AND {AT_REST} RETURNING id",
            values,
        ).fetchall()
        ids = [row[0] for row in rows]
        for table in (*_CONTENT, *_GUARDS) if ids else ():
            marks = ", ".join("?" * len(ids))
            sql.execute(f"DELETE FROM {table} WHERE conversation IN ({marks})", ids)
        return len(ids)

    return sum(iter(lambda: store.database.write_blocking(delete_some), 0))


def _note_erasure(sql: Sql, conversation: int) -> None:
    """Skip a position, so that a process which holds the old state has to look again."""
    query = "UPDATE conversations SET seq = seq + 1, erasures = erasures + 1 WHERE id = ?"
    sql.execute(query, (conversation,))
    search_index.forget(sql, conversation)


def _prune(conversation: int, cutoff: float, sql: Sql) -> Literal["all", "some", "none"]:
    """Erase each agent run and each Toolbox call that is old and has nothing open."""
    lock = f"UPDATE conversations SET seq = seq WHERE id = ? AND {AT_REST} RETURNING seq"
    if not (locked := sql.execute(lock, (conversation,)).fetchall()):
        return "none"
    until = _last_position_before(sql, conversation, locked[0][0], cutoff)
    units = sql.execute(
        # A Toolbox run is ended only by the next one, so its age is that of its start.
        "SELECT facts.root, top_call, MAX(CASE WHEN top_call = '' AND kind <> 'agent' "
        "THEN runs.seq ELSE facts.seq END) FROM facts JOIN runs ON runs.id = facts.root "
        "WHERE facts.conversation = ? GROUP BY 1, 2",
        (conversation,),
    ).fetchall()
    kept = _open_units(sql, conversation) | {(root, top) for root, top, n in units if n > until}
    kept |= {(root, "") for root, _ in kept}  # a call needs its run
    old = [(root, top) for root, top, _ in units if (root, top) not in kept]
    if not old:
        return "none"
    _note_erasure(sql, conversation)
    sql.execute(_KEEP_UNTOLD, (conversation, until, *_last_answer(sql, conversation)))
    sql.execute("UPDATE conversations SET pruned_until = ? WHERE id = ?", (until, conversation))
    sql.executemany("DELETE FROM facts WHERE root = ? AND top_call = ?", old)
    for table in ("calls", "runs", "journal_questions", "journal_deferred"):
        sql.execute(
            f"DELETE FROM {table} WHERE conversation = ? AND NOT EXISTS (SELECT 1 FROM facts "
            f"WHERE facts.conversation = {table}.conversation AND facts.seq = {table}.seq)",
            (conversation,),
        )
    sql.execute(
        "DELETE FROM results WHERE conversation = ? "
        "AND NOT EXISTS (SELECT 1 FROM calls WHERE calls.id = REPLACE(call_id, ?, ''))",
        (conversation, given_id("")),
    )
    sql.execute("DELETE FROM journal_pieces WHERE conversation = ?", (conversation,))
    attachments.delete_unused(sql, conversation)
    _hash_secrets(sql, conversation, until)
    return "some" if kept else "all"


def _last_answer(sql: Sql, conversation: int) -> tuple[str, int]:
    """Return the latest run that was done, and where it ended. Background calls may end later."""
    latest = (
        "SELECT id FROM runs WHERE conversation = ? AND kind = 'agent' AND root = id "
        "AND status = 'done' ORDER BY seq DESC LIMIT 1"
    )
    query = f"SELECT root, seq, body FROM facts WHERE root = ({latest}) ORDER BY seq DESC"
    rows = sql.execute(query, (conversation,))
    for root, position, body in rows.fetchall():
        with suppress(DamagedRecord):
            if isinstance(fact := read_fact(body, root), RunEnded) and fact.run == root:
                return root, position
    return "", 0


def _last_position_before(sql: Sql, conversation: int, length: int, cutoff: float) -> int:
    query = "SELECT body FROM facts WHERE conversation = ? AND seq >= ? ORDER BY seq LIMIT 1"

    def is_recent(position: int) -> bool:
        row = sql.execute(query, (conversation, position)).fetchone()
        try:
            return row is not None and msgspec.json.decode(row[0], type=_Timed).at >= cutoff
        except ValueError:
            return True  # a damaged fact has no age

    return bisect.bisect_left(range(1, length + 1), True, key=is_recent)


def _open_units(sql: Sql, conversation: int) -> set[tuple[str, str]]:
    of_table = (
        "SELECT facts.root, facts.top_call FROM {0} JOIN facts ON facts.seq = {0}.seq "
        "AND facts.conversation = {0}.conversation WHERE {0}.conversation = ? AND {1}"
    )
    query = " UNION ".join(
        [
            of_table.format("calls", _IS_OPEN_CALL),
            of_table.format("journal_questions", "status <> 'carried' AND expires > epoch_now()"),
            of_table.format("runs", _IS_OPEN_RUN),
            of_table.format("journal_outbox", "1 = 1"),
            of_table.format("runs", _FOLLOWS_A_QUESTION),
        ]
    )
    return set(map(tuple, sql.execute(query, (conversation,) * 5).fetchall()))


def _hash_secrets(sql: Sql, conversation: int, until: int) -> None:
    """Keep old secrets only in a form that masks later copies of them."""
    query = "SELECT digest, body FROM journal_secrets WHERE conversation = ? AND seq <= ?"
    rows = sql.execute(query, (conversation, until)).fetchall()
    sql.executemany(
        "UPDATE journal_secrets SET body = ? WHERE conversation = ? AND digest = ?",
        [(encode(hashed(read_secret(body))), conversation, key) for key, body in rows],
    )


def _delete_unused_toolsets(sql: Sql) -> None:
    stored = sql.execute("SELECT digest FROM toolsets").fetchall()
    rows = sql.execute("SELECT DISTINCT toolset || ' ' || earlier_toolsets FROM runs").fetchall()
    used = {digest for (digests,) in rows for digest in digests.split()}
    unused = [row for row in stored if row[0] not in used]
    sql.executemany("DELETE FROM toolsets WHERE digest = ?", unused)
