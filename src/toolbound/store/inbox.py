"""All that waits for a person or a result as one list, counted and paged in the database."""

import time
from collections.abc import Callable, Sequence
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
    "(SELECT approvers FROM calls WHERE calls.id = call_id) AS approvers "
    "FROM {table} WHERE status = 'waiting' AND expires > ?"
)
_WAITS = (
    f"({_OF_TABLE.format(kind='approval', table='journal_questions')} UNION ALL "
    f"{_OF_TABLE.format(kind='deferred', table='journal_deferred')} UNION ALL "
    "SELECT 'unknown_outcome', calls.id, tool, tenant, user_id, calls.created, calls.seq, root, "
    f"approvers FROM calls CROSS JOIN runs WHERE runs.id = run AND {IS_IN_DOUBT}) AS waits"
)


class Reach(NamedTuple):
    """Whose inbox it is."""

    user: Principal | None  # None reaches the whole store
    may_decide: Callable[[Sequence[str]], bool]  # on another user's call, given its approvers
    reads_all_requests: bool


class Wanted(NamedTuple):
    filter: Filter = Filter()
    kind: str | None = None
    search: str = ""


class Position(NamedTuple):
    """A call's place in the list, which is oldest first."""

    at: float
    seq: int
    call: str


class Group(NamedTuple):
    kind: str
    tool: str
    size: int
    approvers: str | None  # as stored. None for the user's own calls


def count_groups(sql: Sql, reach: Reach, wanted: Wanted) -> list[Group]:
    """Count the calls that fit and are within reach."""
    source, values = _source(sql, reach, wanted)
    whose, own = "CASE WHEN user_id <> ? THEN approvers END", reach.user and reach.user.id
    rows = sql.execute(
        f"SELECT kind, tool, COUNT(*), {whose if own else 'NULL'} FROM {source} "
        f"GROUP BY 1, 2{', 4' if own else ''}",
        [own, *values] if own else values,
    )
    return [
        group
        for group in map(Group._make, rows.fetchall())
        if group.approvers is None or reach.may_decide(msgspec.json.decode(group.approvers or "[]"))
    ]


def page_of(
    sql: Sql, reach: Reach, wanted: Wanted, groups: list[Group], after: Position, limit: int
) -> list[Position]:
    """List the calls of these groups that come after a position."""
    source, values = _source(sql, reach, wanted)
    if reach.user:
        others = {group.approvers for group in groups} - {None}
        source += f" AND (user_id = ?{' OR approvers = ?' * len(others)})"
        values += [reach.user.id, *others]
    rows = sql.execute(
        f"SELECT created, seq, call_id FROM {source} AND (created, seq, call_id) > (?, ?, ?) "
        "ORDER BY created, seq, call_id LIMIT ?",
        (*values, *after, limit),
    )
    return list(map(Position._make, rows.fetchall()))


def _source(sql: Sql, reach: Reach, wanted: Wanted) -> tuple[str, list[Any]]:
    user, now = reach.user, time.time()
    condition, values = where(
        {
            "tenant IN (?)": user and (user.tenant or ""),
            "user_id IN (?)": user.id if user and not user.scopes else None,
            "kind = ?": wanted.kind,
            "tool = ?": wanted.filter.tool,
            **wanted.filter.conditions(),
        }
    )
    if terms := plan(sql, wanted.search).terms:
        # Whoever may not read a request must not learn its words by searching.
        reader = [] if user is None or reach.reads_all_requests else [user.id]
        part = f"has.part = call_id OR has.part = '{REQUEST}'{' AND own.user_id = ?' * len(reader)}"
        has_all = " AND ".join([has_term("own", part)] * len(terms))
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
