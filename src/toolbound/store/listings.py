"""Lists of runs. All that they show is masked."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

from toolbound.core.messages import Usage
from toolbound.core.principal import Principal
from toolbound.core.redaction import Redactor
from toolbound.core.run import RunStatus
from toolbound.core.views import Run
from toolbound.store import reading
from toolbound.store.database import Database, Sql
from toolbound.store.filters import Filter
from toolbound.store.indexes import PROMPT_INDEXED, indexable

PROMPT_SHOWN = 2000

HAS_SECRETS = (
    "EXISTS (SELECT 1 FROM journal_secrets WHERE journal_secrets.conversation = {}.conversation)"
)
_CALLED = (
    "EXISTS (SELECT 1 FROM calls JOIN runs AS own ON own.id = calls.run WHERE calls.conversation = "
    "runs.conversation AND calls.seq > runs.seq AND own.root = runs.id AND tool = ?)"
)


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
) -> list[RunSummary]:
    """List root runs, newest first. With a tool, only those in which it was called."""
    like = search and "%" + search.replace("!", "!!").replace("%", "!%").replace("_", "!_") + "%"
    condition, values = where(
        {
            "runs.id = ?": run_id,
            **wanted.conditions("runs."),
            _CALLED: wanted.tool,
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
        f"SELECT conversation, {HAS_SECRETS.format('runs')}, runs.id, status, name, runs.user_id, "
        "NULLIF(runs.tenant, ''), agent, model, prompt, created, ended, steps, calls, "
        "input_tokens, output_tokens, cached_tokens, cache_write_tokens, cost "
        "FROM runs CROSS JOIN conversations WHERE conversations.id = conversation "
        f"AND root = runs.id AND {condition} ORDER BY created DESC LIMIT ? OFFSET ?"
    )

    def look(sql: Sql) -> list[RunSummary]:
        found: list[RunSummary] = []
        redactor_of, seen = redactors(sql), 0
        while (missing := limit - len(found)) > 0:
            rows = sql.execute(query, (*values, missing, seen)).fetchall()
            for conversation, has_secrets, *fields in rows:
                run = _summary(fields, redactor_of(conversation, has_secrets))
                # A search must not confirm a guess at a secret.
                shown = f"{run.id} {run.user} {run.prompt}".lower()
                if not (search and has_secrets) or search.lower() in shown:
                    found.append(run)
            if len(rows) < missing:
                break
            seen += len(rows)
        return found

    return await database.scan(look)


def _summary(row: list[Any], redactor: Redactor) -> RunSummary:
    fields: list[Any] = [*row[:12], Usage(row[12], row[13], row[14], row[15], cost=row[16])]
    run = RunSummary(*fields)
    run.prompt = shown_prompt(run.prompt, redactor)
    return run


def shown_prompt(indexed: str, redactor: Redactor) -> str:
    masked = redactor.text(indexed)
    if len(indexed) == PROMPT_INDEXED:  # it was cut, perhaps in the middle of a secret
        masked = masked[: PROMPT_SHOWN - PROMPT_INDEXED]
    return masked[:PROMPT_SHOWN]
