"""All that waits for a person or a result as one list, from the indexes alone."""

import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import msgspec

from toolbound.core.principal import Principal
from toolbound.store.database import Sql
from toolbound.store.filters import Filter
from toolbound.store.listings import where
from toolbound.store.search import has_term, plan
from toolbound.store.search_index import REQUEST
from toolbound.store.waiting import IS_IN_DOUBT

_OF_TABLE = (
    "SELECT '{kind}' AS kind, call_id, tool, tenant, user_id, created, seq, root, "
    "conversation, (SELECT approvers FROM calls WHERE calls.id = call_id) AS approvers "
    "FROM {table} WHERE status = 'waiting' AND expires > ?"
)
_WAITS = (
    f"({_OF_TABLE.format(kind='approval', table='journal_questions')} UNION ALL "
    f"{_OF_TABLE.format(kind='deferred', table='journal_deferred')} UNION ALL "
    "SELECT 'unknown_outcome', calls.id, tool, tenant, user_id, calls.created, calls.seq, root, "
    "calls.conversation, approvers FROM calls CROSS JOIN runs "
    f"WHERE runs.id = run AND {IS_IN_DOUBT}) AS waits"
)


class Reach(NamedTuple):
    """Whose inbox it is."""

    user: Principal | None  # None reaches the whole store
    may_decide: Callable[[Sequence[str]], bool]  # on another user's call, given its approvers
    reads_all_requests: bool


class Wanted(NamedTuple):
    filter: Filter = Filter()
    search: str = ""


class Position(NamedTuple):
    """A call's place in the list, which is oldest first."""

    at: float
    seq: int
    call: str


class Waiting(NamedTuple):
    position: Position
    kind: str
    tool: str


def count_waiting(sql: Sql, reach: Reach) -> int:
    source, values = _source(sql, reach, Wanted())
    if reach.user is None:
        return int(sql.execute(f"SELECT COUNT(*) FROM {source}", values).fetchone()[0])
    query = f"SELECT user_id = ?, approvers, COUNT(*) FROM {source} GROUP BY 1, 2"
    rows = sql.execute(query, (reach.user.id, *values)).fetchall()
    return sum(size for is_own, scopes, size in rows if is_own or _may_decide(reach, scopes))


def list_inbox(sql: Sql, reach: Reach, wanted: Wanted) -> list[Waiting]:
    """List all the calls that fit and are within reach, oldest first, without reading them."""
    source, values = _source(sql, reach, wanted)
    user, may_decide = reach.user, cache(partial(_may_decide, reach))
    rows = sql.execute(
        f"SELECT created, seq, call_id, kind, tool, user_id, {'approvers' if user else 'NULL'} "
        f"FROM {source}",
        values,
    )
    return sorted(
        Waiting(Position(at, seq, call), kind, tool)
        for at, seq, call, kind, tool, owner, scopes in rows.fetchall()
        if user is None or owner == user.id or may_decide(scopes)
    )


def _may_decide(reach: Reach, approvers: str) -> bool:
    return reach.may_decide(msgspec.json.decode(approvers or "[]"))


def _source(sql: Sql, reach: Reach, wanted: Wanted) -> tuple[str, list[Any]]:
    user, now = reach.user, time.time()
    terms, is_rare, id_like = plan(sql, wanted.search)
    condition, values = where(
        {
            "tenant IN (?)": user and (user.tenant or ""),
            "user_id IN (?)": user.id if user and not user.scopes else None,
            "tool = ?": wanted.filter.tool,
            "call_id || ' ' || root LIKE ?": id_like,
            **wanted.filter.conditions(),
        }
    )
    if is_rare:
        having = "SELECT conversation FROM journal_words WHERE term = ?"
        condition += f" AND conversation + 0 IN ({having})"  # the sum keeps it from leading
        values.append(terms[0])
    if terms:
        # Whoever may not read a request must not learn its words by searching.
        reader = [] if user is None or reach.reads_all_requests else [user.id]
        part = f"has.part = call_id OR has.part = '{REQUEST}'{' AND own.user_id = ?' * len(reader)}"
        has_all = " AND ".join([has_term("own.conversation", "own.seq", part)] * len(terms))
        condition += f" AND EXISTS (SELECT 1 FROM runs AS own WHERE id = waits.root AND {has_all})"
        values += [value for term in terms for value in (term, *reader)]
    return f"{_WAITS} WHERE {condition}", [now, now, *values]


def questions_alike(sql: Sql, conversation: int, root: str, tool: str) -> list[str]:
    """List the calls of one tool that wait for approval in one run, as those of a loop do."""
    rows = sql.execute(
        "SELECT call_id FROM journal_questions WHERE conversation = ? AND root = ? AND tool = ? "
        "AND status = 'waiting' AND expires > ? ORDER BY seq",
        (conversation, root, tool, time.time()),
    )
    return [call for (call,) in rows.fetchall()]


def is_in_doubt(sql: Sql, call_id: str) -> bool:
    query = f"SELECT 1 FROM calls WHERE id = ? AND {IS_IN_DOUBT}"
    return sql.execute(query, (call_id,)).fetchone() is not None
