"""Lists of the calls that wait: for approval, for their result, or to be resolved."""

import itertools
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from toolbound.core.call import call_id_of, narrowed
from toolbound.core.conversation import Conversation
from toolbound.core.errors import DamagedRecord
from toolbound.core.facts import (
    CallDeferred,
    CallFinished,
    CallHeld,
    CallStarted,
    ReasonsLifted,
    RunSubmitted,
)
from toolbound.core.principal import Principal
from toolbound.core.redaction import Redactor
from toolbound.core.results import value_of
from toolbound.core.views import Pending, pending_from, pending_view
from toolbound.store.budgets import with_current_budgets
from toolbound.store.database import Database, Sql
from toolbound.store.filters import Filter
from toolbound.store.folding import fold_call
from toolbound.store.indexes import PROMPT_INDEXED
from toolbound.store.listings import HAS_SECRETS, redactors, shown_prompt, where
from toolbound.store.reading import damaged, read_fact
from toolbound.store.worker import IS_ALIVE

PAGE = 500
LATER_MESSAGES = 20
_PARENT = "SELECT parent FROM calls WHERE id = ?"
# Of a row of `calls`: it is a write whose outcome is unknown, whose worker has gone, or whose
# result is overdue.
IS_IN_DOUBT = (
    "calls.status <> 'finished' AND calls.status IN ('unknown', 'started', 'deferred') "
    "AND (calls.status = 'unknown' "
    f"OR calls.status = 'started' AND NOT {IS_ALIVE.format('calls.worker')} "
    "AND EXISTS (SELECT 1 FROM journal_writes WHERE call_id = calls.id) "
    "OR calls.status = 'deferred' AND EXISTS (SELECT 1 FROM journal_deferred AS late WHERE "
    "call_id = calls.id AND is_write = 1 AND late.status = 'waiting' AND expires < epoch_now()))"
)

Table = Literal["journal_questions", "journal_deferred"]

log = logging.getLogger("toolbound")


class _Unit(NamedTuple):
    """What a list needs of one agent run, or of one Toolbox call."""

    submitted: RunSubmitted | None  # None if its record is damaged
    latest: dict[str, CallHeld | CallDeferred]  # by call
    idempotency_keys: dict[str, str]


def _reach(user: Principal | None, prefix: str = "") -> dict[str, Any]:
    return {
        f"{prefix}tenant IN (?)": user and (user.tenant or ""),
        f"{prefix}user_id IN (?)": user.id if user and not user.scopes else None,
    }


async def list_waiting(
    database: Database,
    table: Table,
    user: Principal | None,
    may_see: Callable[[Pending], bool],
    wanted: Filter,
    after: Pending | None = None,
    limit: int | None = None,
) -> list[Pending]:
    """List questions or deferred calls, oldest first. A damaged run is named in the log."""
    condition, values = where(
        {"expires > ?": time.time(), "tool = ?": wanted.tool, **_reach(user), **wanted.conditions()}
    )
    query = (
        f"SELECT created, seq, call_id, conversation, {HAS_SECRETS.format('asked')}, tool, root, "
        f"top_call FROM {table} AS asked WHERE status = 'waiting' AND {condition} "
        "AND created >= ? AND (created, seq, call_id) > (?, ?, ?) "
        "ORDER BY created, seq, call_id LIMIT ?"
    )

    def calls(sql: Sql) -> Iterator[Pending]:
        redactor_of, size = redactors(sql), min(limit or PAGE, PAGE)
        last = _sort_key(sql, table, after)
        while rows := sql.execute(query, (*values, last[0], *last, size)).fetchall():
            last, size = tuple(rows[-1][:3]), PAGE
            units = _read_units(sql, {tuple(row[-2:]) for row in rows})
            for at, _, call_id, conversation, has_secrets, name, root, top_call in rows:
                unit = units[root, top_call]
                if not (unit.submitted and (record := unit.latest.get(call_id))):
                    log.error("A call that waits is not listed, because %s", damaged(root))
                    continue
                redactor = redactor_of(conversation, has_secrets)
                shown = pending_from(record, name, at, unit.submitted, redactor)
                shown.idempotency_key = unit.idempotency_keys.get(call_id)
                if record.run != root:
                    shown.parent = sql.execute(_PARENT, (call_id,)).fetchone()[0]
                yield (
                    question_as_of_now(sql, shown, record, redactor)
                    if isinstance(record, CallHeld)
                    else shown
                )

    return await database.scan(lambda sql: _first(filter(may_see, calls(sql)), limit))


async def as_of_now(
    database: Database, questions: list[Pending], state: Conversation
) -> list[Pending]:
    """Bring questions that were read from the journal up to date, as a list shows them."""
    records = [state.calls[call_id_of(question.id)].question for question in questions]
    if not any(record and (record.is_background or record.budgets) for record in records):
        return questions
    return await database.read(
        lambda sql: [
            question_as_of_now(sql, question, record, state.redactor) if record else question
            for question, record in zip(questions, records, strict=True)
        ]
    )


def question_as_of_now(
    sql: Sql, question: Pending, record: CallHeld, redactor: Redactor
) -> Pending:
    """Add what the user has written since, and what is left of the budgets by now."""
    if record.is_background:
        question = replace(question, later_messages=_later_messages(sql, question.run_id, redactor))
    if record.budgets:
        question = replace(question, budgets=with_current_budgets(sql, record.budgets))
    return question


def _later_messages(sql: Sql, root: str, redactor: Redactor) -> tuple[str, ...]:
    """Return the latest of what the user has written in a run's conversation since that run."""
    later = (
        "FROM runs AS own JOIN {} AS later "
        "ON later.conversation = own.conversation AND later.seq > own.seq"
    )
    latest = f"ORDER BY later.seq DESC LIMIT {LATER_MESSAGES}"
    found = sql.execute(
        f"SELECT later.seq, later.prompt {later.format('runs')} "
        f"WHERE own.id = ? AND later.prompt <> '' {latest}",
        (root,),
    ).fetchall()
    answers = sql.execute(
        f"SELECT later.seq, body {later.format('calls')} JOIN facts ON facts.seq = later.seq "
        "AND facts.conversation = later.conversation "
        f"WHERE own.id = ? AND tool = 'ask_user' AND later.status = 'finished' {latest}",
        (root,),
    )
    for seq, body in answers.fetchall():
        with suppress(DamagedRecord):
            fact = read_fact(body, root)
            if isinstance(fact, CallFinished) and fact.outcome.is_users_words:
                found.append((seq, str(value_of(fact.outcome))[:PROMPT_INDEXED]))
    return tuple(shown_prompt(text, redactor) for _, text in sorted(found)[-LATER_MESSAGES:])


def _first(found: Iterator[Pending], limit: int | None) -> list[Pending]:
    return list(itertools.islice(found, None if limit is None else max(limit, 0)))


def _sort_key(sql: Sql, table: Table, after: Pending | None) -> tuple[Any, ...]:
    if after is None:
        return (0.0, 0, "")
    call_id = call_id_of(after.id)
    query = f"SELECT seq FROM {table} WHERE call_id = ? AND expires > 0"
    row = sql.execute(query, (call_id,)).fetchone()
    # Once that call is gone, the page starts with what is left of its turn.
    return (after.at, row[0] if row else 0, call_id)


def _read_units(sql: Sql, units: set[tuple[str, str]]) -> dict[tuple[str, str], _Unit]:
    query = "SELECT body FROM facts WHERE root = ? AND top_call IN ('', ?) ORDER BY seq"
    sent = {unit: sql.execute(query, unit) for unit in units}
    return {unit: _unit_of(rows.fetchall(), unit[0]) for unit, rows in sent.items()}


def _unit_of(rows: list[Any], root: str) -> _Unit:
    try:
        found = [read_fact(body, root) for (body,) in rows]
    except DamagedRecord:
        found = []
    unit = _Unit(found[0] if found and isinstance(found[0], RunSubmitted) else None, {}, {})
    for fact in found:
        if isinstance(fact, CallHeld | CallDeferred):
            unit.latest[fact.call] = fact
        elif isinstance(fact, CallStarted) and fact.checked.effect == "write":
            unit.idempotency_keys[fact.call] = fact.idempotency_key
        elif isinstance(fact, ReasonsLifted) and isinstance(
            held := unit.latest.get(fact.call), CallHeld
        ):
            unit.latest[fact.call] = narrowed(held, fact)
    return unit


def is_in_doubt(sql: Sql, call_id: str) -> bool:
    query = f"SELECT 1 FROM calls WHERE id = ? AND {IS_IN_DOUBT}"
    return sql.execute(query, (call_id,)).fetchone() is not None


async def list_unresolved(
    database: Database,
    user: Principal | None,
    may_see: Callable[[Pending], bool],
    wanted: Filter,
    limit: int | None,
) -> list[Pending]:
    """List the writes whose outcome is unknown, oldest first.

    A write counts as unknown once its worker has gone, or its result is overdue, even if nobody
    resumes its run.
    """
    owner = {**_reach(user, "runs."), **wanted.on_owner("runs.")}
    condition, values = where({**owner, "calls.tool = ?": wanted.tool, **wanted.on_time("calls.")})
    query = (
        f"SELECT calls.id, calls.conversation, {HAS_SECRETS.format('calls')} "
        f"FROM calls CROSS JOIN runs WHERE runs.id = run AND {IS_IN_DOUBT} "
        f"AND {condition} ORDER BY calls.created, calls.seq"
    )

    def writes(sql: Sql) -> Iterator[Pending]:
        redactor_of = redactors(sql)
        for call_id, conversation, has_secrets in sql.execute(query, values).fetchall():
            try:
                call = fold_call(sql, call_id)
            except DamagedRecord as error:
                log.error("An unknown outcome is not listed, because %s", error)
                continue
            if call and call.is_started_write:
                yield pending_view(call, redactor_of(conversation, has_secrets))

    return await database.scan(lambda sql: _first(filter(may_see, writes(sql)), limit))
