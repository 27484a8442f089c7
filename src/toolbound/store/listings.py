"""Lists of runs, and of calls that wait for a person. All that they show is masked."""

import itertools
import logging
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

from toolbound.core.call import CallState, call_id_of, narrowed
from toolbound.core.conversation import Conversation
from toolbound.core.errors import DamagedRecord
from toolbound.core.facts import CallHeld, ReasonsLifted, RunSubmitted
from toolbound.core.messages import Usage
from toolbound.core.principal import Principal
from toolbound.core.redaction import Redactor
from toolbound.core.run import RunStatus
from toolbound.core.views import Pending, Run, pending_from, pending_view
from toolbound.store import reading
from toolbound.store.database import Database, Sql
from toolbound.store.indexes import PROMPT_INDEXED, indexable
from toolbound.store.journal import restore
from toolbound.store.reading import damaged, read_fact
from toolbound.store.worker import IS_ALIVE

PAGE = 500
PROMPT_SHOWN = 2000

_HAS_SECRETS = (
    "EXISTS (SELECT 1 FROM journal_secrets WHERE journal_secrets.conversation = {}.conversation)"
)

log = logging.getLogger("toolbound")


@dataclass(slots=True)
class RunSummary:
    """A line in a list of runs.

    Its counts leave out child runs and date from its last pause or end.
    """

    id: str
    status: str
    conversation: str
    user: str
    tenant: str | None
    agent: str
    model: str
    prompt: str
    at: float
    ended: float | None
    steps: int
    calls: int
    usage: Usage

    def as_run(self, user: Principal, reason: str) -> Run[Any]:
        """Make what can be made of a run whose own facts cannot be read."""
        status = cast(RunStatus, self.status)
        return Run(
            id=self.id,
            status=status,
            reason=reason,
            conversation=self.conversation,
            user=user,
            prompt=self.prompt,
            text="",
            calls=[],
            pending=[],
            usage=self.usage,
            steps=self.steps,
            agent=self.agent,
            model=self.model,
            at=self.at,
            seconds=0.0,
            _read_output=str,
        )


def where(conditions: dict[str, Any]) -> tuple[str, list[Any]]:
    """Join the conditions whose values are given, and return them with those values."""
    used = {
        condition: indexable(value) if isinstance(value, str) else value
        for condition, value in conditions.items()
        if value is not None
    }
    return " AND ".join(["1 = 1", *used]), list(used.values())


def _redactors(sql: Sql) -> Callable[[int, bool], Redactor]:
    of_conversation = cache(lambda conversation: Redactor(reading.secrets(sql, conversation)))
    blank = Redactor()
    return lambda conversation, has_secrets: of_conversation(conversation) if has_secrets else blank


async def list_runs(
    database: Database,
    *,
    tenant: str | None = None,
    user_id: str | None = None,
    status: str | None = None,
    conversation: str | None = None,
    search: str | None = None,
    before: float | None = None,
    run_id: str | None = None,
    limit: int = 50,
) -> list[RunSummary]:
    """List root runs, newest first. The tenant "" stands for users who have none."""
    like = search and "%" + search.replace("!", "!!").replace("%", "!%").replace("_", "!_") + "%"
    condition, values = where(
        {
            "runs.id = ?": run_id,
            "runs.tenant = ?": tenant,
            "runs.user_id = ?": user_id,
            "status = ?": status,
            "conversations.name = ?": conversation,
            "created < ?": before,
            # Both sides are lowered alike, as SQLite lowers only ASCII.
            "lower(runs.id || ' ' || runs.user_id || ' ' || prompt) LIKE lower(?) ESCAPE '!'": (
                like or None
            ),
        }
    )
    query = (
        f"SELECT conversation, {_HAS_SECRETS.format('runs')}, runs.id, status, name, runs.user_id, "
        "NULLIF(runs.tenant, ''), agent, model, prompt, created, ended, steps, calls, "
        "input_tokens, output_tokens, cached_tokens, cache_write_tokens, cost "
        "FROM runs CROSS JOIN conversations WHERE conversations.id = conversation "
        f"AND root = runs.id AND {condition} ORDER BY created DESC LIMIT ? OFFSET ?"
    )

    def look(sql: Sql) -> list[RunSummary]:
        found: list[RunSummary] = []
        redactor_of, seen = _redactors(sql), 0
        while (wanted := limit - len(found)) > 0:
            rows = sql.execute(query, (*values, wanted, seen)).fetchall()
            for conversation, has_secrets, *fields in rows:
                run = _summary(fields, redactor_of(conversation, has_secrets))
                # A search must not confirm a guess at a secret.
                shown = f"{run.id} {run.user} {run.prompt}".lower()
                if not (search and has_secrets) or search.lower() in shown:
                    found.append(run)
            if len(rows) < wanted:
                break
            seen += len(rows)
        return found

    return await database.scan(look)


def _summary(row: list[Any], redactor: Redactor) -> RunSummary:
    fields: list[Any] = [*row[:12], Usage(row[12], row[13], row[14], row[15], cost=row[16])]
    run = RunSummary(*fields)
    masked = redactor.text(run.prompt)
    if len(run.prompt) == PROMPT_INDEXED:  # it was cut, perhaps in the middle of a secret
        masked = masked[: PROMPT_SHOWN - PROMPT_INDEXED]
    run.prompt = masked[:PROMPT_SHOWN]
    return run


async def list_questions(
    database: Database,
    user: Principal | None,
    may_see: Callable[[Pending], bool],
    *,
    tool: str | None = None,
    after: Pending | None = None,
    limit: int | None = None,
) -> list[Pending]:
    """List the questions that wait, oldest first. A damaged run is named in the log."""
    condition, values = where(
        {
            "expires > ?": time.time(),
            "tenant = ?": user and (user.tenant or ""),
            "user_id = ?": user.id if user and not user.scopes else None,
            "tool = ?": tool,
        }
    )
    query = (
        f"SELECT created, seq, call_id, conversation, {_HAS_SECRETS.format('asked')}, tool, root, "
        f"top_call FROM journal_questions AS asked WHERE status = 'waiting' AND {condition} "
        "AND created >= ? AND (created, seq, call_id) > (?, ?, ?) "
        "ORDER BY created, seq, call_id LIMIT ?"
    )

    def questions(sql: Sql) -> Iterator[Pending]:
        redactor_of, size = _redactors(sql), min(limit or PAGE, PAGE)
        last = _sort_key(sql, after)
        while rows := sql.execute(query, (*values, last[0], *last, size)).fetchall():
            last, size = tuple(rows[-1][:3]), PAGE
            units = _read_units(sql, {tuple(row[-2:]) for row in rows})
            for at, _, call_id, conversation, has_secrets, name, root, top_call in rows:
                submitted, asked = units[root, top_call]
                if submitted and call_id in asked:
                    redactor = redactor_of(conversation, has_secrets)
                    yield pending_from(asked[call_id], name, at, submitted, redactor)
                else:
                    log.error("A question is not listed, because %s", damaged(root))

    return await database.scan(lambda sql: _first(filter(may_see, questions(sql)), limit))


def _first(found: Iterator[Pending], limit: int | None) -> list[Pending]:
    return list(itertools.islice(found, None if limit is None else max(limit, 0)))


def _sort_key(sql: Sql, after: Pending | None) -> tuple[Any, ...]:
    if after is None:
        return (0.0, 0, "")
    call_id = call_id_of(after.id)
    row = sql.execute("SELECT seq FROM journal_questions WHERE call_id = ?", (call_id,)).fetchone()
    # Once that question is gone, the page starts with what is left of its turn.
    return (after.at, row[0] if row else 0, call_id)


def _read_units(
    sql: Sql, units: set[tuple[str, str]]
) -> dict[tuple[str, str], tuple[RunSubmitted | None, dict[str, CallHeld]]]:
    """Return for each agent run or Toolbox call its root's submission and its latest questions."""
    query = "SELECT body FROM facts WHERE root = ? AND top_call IN ('', ?) ORDER BY seq"
    sent = {unit: sql.execute(query, unit) for unit in units}
    return {unit: _questions_in(rows.fetchall(), unit[0]) for unit, rows in sent.items()}


def _questions_in(rows: list[Any], root: str) -> tuple[RunSubmitted | None, dict[str, CallHeld]]:
    asked: dict[str, CallHeld] = {}
    try:
        found = [read_fact(body, root) for (body,) in rows]
    except DamagedRecord:
        return None, asked
    for fact in found:
        if isinstance(fact, CallHeld):
            asked[fact.call] = fact
        elif isinstance(fact, ReasonsLifted) and fact.call in asked:
            asked[fact.call] = narrowed(asked[fact.call], fact)
    return found[0] if found and isinstance(found[0], RunSubmitted) else None, asked


async def list_unresolved(
    database: Database,
    user: Principal | None,
    may_see: Callable[[Pending], bool],
    limit: int | None,
) -> list[Pending]:
    """List the writes whose outcome is unknown, oldest first.

    A started write counts as unknown once its worker has gone, even if nobody resumes its run.
    """
    condition, values = where(
        {
            "runs.tenant = ?": user and (user.tenant or ""),
            "runs.user_id = ?": user.id if user and not user.scopes else None,
        }
    )
    query = (
        f"SELECT calls.id, calls.conversation, {_HAS_SECRETS.format('calls')} "
        "FROM calls CROSS JOIN runs WHERE runs.id = run AND calls.status <> 'finished' "
        "AND calls.status IN ('unknown', 'started') "
        f"AND (calls.status = 'unknown' OR NOT {IS_ALIVE.format('calls.worker')}) "
        f"AND {condition} ORDER BY calls.created, calls.seq"
    )

    def writes(sql: Sql) -> Iterator[Pending]:
        redactor_of = _redactors(sql)
        for call_id, conversation, has_secrets in sql.execute(query, values).fetchall():
            try:
                call = fold_call(sql, call_id)
            except DamagedRecord as error:
                log.error("An unknown outcome is not listed, because %s", error)
                continue
            if call and call.is_started_write:
                yield pending_view(call, redactor_of(conversation, has_secrets))

    return await database.scan(lambda sql: _first(filter(may_see, writes(sql)), limit))


def fold_call(sql: Sql, call_id: str) -> CallState | None:
    """Read one call, with no more of its conversation than its own state needs."""
    if (unit := reading.unit_of_call(sql, call_id)) is None:
        return None
    state = Conversation("", forgets=False)
    for top_call in dict.fromkeys(["", unit[1]]):
        restore(state, reading.unit_facts(sql, unit[0], top_call, sys.maxsize))
    return state.calls.get(call_id)
