"""Lists of runs. All that they show is masked."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

from toolbound.core.conversation import Conversation
from toolbound.core.errors import Code, DamagedRecord
from toolbound.core.messages import Usage
from toolbound.core.principal import Principal
from toolbound.core.redaction import Redactor
from toolbound.core.run import RunStatus
from toolbound.core.tally import REDELIVERED, count_calls
from toolbound.core.views import Run
from toolbound.store import reading, search_index
from toolbound.store.database import Database, Sql
from toolbound.store.filters import Filter
from toolbound.store.indexes import PROMPT_INDEXED, indexable
from toolbound.store.journal import restore
from toolbound.store.search import plan

PROMPT_SHOWN = 2000

HAS_SECRETS = (
    "EXISTS (SELECT 1 FROM journal_secrets WHERE journal_secrets.conversation = {}.conversation)"
)
_CALLED = (
    "EXISTS (SELECT 1 FROM calls JOIN runs AS own ON own.id = calls.run WHERE calls.conversation = "
    "runs.conversation AND calls.seq > runs.seq AND own.root = runs.id AND tool = ?)"
)
_IS_UNDER_WAY = "kind = 'agent' AND (ended IS NULL OR background_calls > 0)"

_Totals = tuple[int, int, Usage]  # steps, calls and usage


@dataclass(slots=True)
class RunSummary:
    """A line in a list of runs. Its counts include child runs, as those of a `Run` do."""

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
    is_dry: bool = False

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


def redactors(sql: Sql) -> Callable[[int, bool], Redactor]:
    of_conversation = cache(lambda conversation: Redactor(reading.secrets(sql, conversation)))
    blank = Redactor()
    return lambda conversation, has_secrets: of_conversation(conversation) if has_secrets else blank


async def list_runs(
    database: Database,
    wanted: Filter,
    *,
    status: str | None = None,
    conversation: str | None = None,
    search: str | None = None,
    before: float | None = None,
    run_id: str | None = None,
    limit: int = 50,
    catches_up: bool = True,
) -> list[RunSummary]:
    """List root runs, newest first. With a tool, only those in which it was called.

    A search first brings its index up to date, unless the caller sees to that.
    """
    condition, values = where(
        {
            "runs.id = ?": run_id,
            **wanted.conditions("runs."),
            "status = ?": status,
            "runs.conversation IN (SELECT id FROM conversations WHERE name = ?)": conversation,
            "created < ?": before,
            # This one only spares most runs the next, if the tool is seldom called.
            "runs.conversation + 0 IN (SELECT conversation FROM calls WHERE tool = ?)": wanted.tool,
            _CALLED: wanted.tool,
        }
    )

    def look(sql: Sql) -> list[RunSummary]:
        words = plan(sql, search)
        (tables, first), (has_words, last) = words.tables(), words.on_runs()
        rows = sql.execute(
            f"SELECT conversation, {HAS_SECRETS.format('runs')}, seq, {_IS_UNDER_WAY}, is_dry, id, "
            "status, (SELECT name FROM conversations WHERE conversations.id = conversation), "
            "user_id, NULLIF(tenant, ''), agent, model, prompt, created, ended "
            f"FROM {tables} WHERE root = id AND {condition} AND {has_words} "
            "ORDER BY created DESC LIMIT ?",
            (*first, *values, *last, max(limit, 0)),
        ).fetchall()
        redactor_of = redactors(sql)
        totals = _totals(sql, {row[0]: row[2] for row in sorted(rows, key=lambda row: -row[2])})
        found = []
        for conversation, has_secrets, _, is_under_way, is_dry, *fields in rows:
            counts = (is_under_way and _totals_so_far(sql, fields[0])) or totals[fields[0]]
            given: list[Any] = [*fields, *counts, bool(is_dry)]
            run = RunSummary(*given)
            run.prompt = shown_prompt(run.prompt, redactor_of(conversation, has_secrets))
            found.append(run)
        return found

    if search and catches_up:
        await search_index.catch_up(database)
    return await database.scan(look)


def roots_before(sql: Sql, conversation: int, before: int, limit: int) -> list[tuple[str, int]]:
    """Return a conversation's root runs before a position, with their own, latest first."""
    query = (
        "SELECT id, seq FROM runs WHERE conversation = ? AND seq < ? AND root = id "
        "AND is_damaged = 0 ORDER BY seq DESC LIMIT ?"
    )
    return sql.execute(query, (conversation, before, limit)).fetchall()


def _totals(sql: Sql, starts: dict[int, int]) -> dict[str, _Totals]:
    """Sum up each root run with its children, from these positions of these conversations on."""
    of_runs = (
        "SELECT root, SUM(steps), SUM(input_tokens), SUM(output_tokens), SUM(cached_tokens), "
        "SUM(cache_write_tokens), CASE WHEN SUM(CASE WHEN cost IS NULL THEN steps ELSE 0 END) = 0 "
        "THEN SUM(cost) END FROM runs WHERE conversation = ? AND seq >= ? GROUP BY root"
    )
    of_calls = (
        "SELECT root, COUNT(*) FROM calls JOIN runs ON runs.id = run WHERE calls.conversation = ? "
        "AND calls.seq >= ? AND COALESCE(code, '') NOT IN (?, ?) GROUP BY root"
    )
    uncounted = (REDELIVERED, Code.APPROVAL_REQUIRED.value)
    sent = [
        (sql.execute(of_runs, start), sql.execute(of_calls, (*start, *uncounted)))
        for start in starts.items()
    ]
    calls = dict(row for _, counted in sent for row in counted.fetchall())
    return {
        root: (int(steps), calls.get(root, 0), Usage(int(a), int(b), int(c), int(d), cost=cost))
        for summed, _ in sent
        for root, steps, a, b, c, d, cost in summed.fetchall()
    }


def _totals_so_far(sql: Sql, root: str) -> _Totals | None:
    """Read a run that is under way from its facts: its row dates from its last pause."""
    state = Conversation("", forgets=False)
    with suppress(DamagedRecord):
        restore(state, reading.run_facts(sql, root))
    run = state.runs.get(root)
    return (run.steps, count_calls(run.calls), run.usage) if run else None


def shown_prompt(indexed: str, redactor: Redactor) -> str:
    masked = redactor.text(indexed)
    if len(indexed) == PROMPT_INDEXED:  # it was cut, perhaps in the middle of a secret
        masked = masked[: PROMPT_SHOWN - PROMPT_INDEXED]
    return masked[:PROMPT_SHOWN]
