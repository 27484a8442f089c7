"""The scans behind figures and exports."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from toolbound.core.errors import DamagedRecord
from toolbound.core.facts import HandedOff, RunResumed, TurnTaken
from toolbound.core.messages import Usage
from toolbound.store import reading
from toolbound.store.database import Database, Sql
from toolbound.store.filters import Filter
from toolbound.store.listings import where

MONDAY = 4 * 86400  # the first since the epoch; periods are counted from it, in UTC
TURN_SIZES = 8000  # prices change with a request's size only at multiples of this

# A cast rounds in PostgreSQL and truncates in SQLite, which may also be built without floor().
_SECOND = "CAST(created AS BIGINT) - CASE WHEN CAST(created AS BIGINT) > created THEN 1 ELSE 0 END"
_OF_ROOTS_THAT_CALLED = (
    "root IN (SELECT own.root FROM calls JOIN runs AS own ON own.id = calls.run WHERE tool = ?)"
)


class Figures:
    """The runs and calls that fit a filter, within one snapshot."""

    def __init__(self, sql: Sql, wanted: Filter) -> None:
        self._sql, self._wanted = sql, wanted

    def first_run(self, latest: float) -> float:
        """Return when the first run began, or `latest` if none had by then."""
        condition, values = where(self._wanted.on_owner())
        query = f"SELECT created FROM runs WHERE {condition} ORDER BY created LIMIT 1"
        row = self._sql.execute(query, values).fetchone()
        return min(float(row[0]), latest) if row else latest

    def calls(self, step: int) -> Iterator[Any]:
        """Yield each call's period, tool, version, status, code, attempts and seconds."""
        # An index by time would slow every step of every run, and a scan is quick enough.
        condition, values = where({**self._wanted.on_time(), "tool = ?": self._wanted.tool})
        owner, names = where(self._wanted.on_owner())
        if names:
            condition += f" AND conversation IN (SELECT id FROM conversations WHERE {owner})"
        cursor = self._sql.execute(
            f"SELECT {_period(step)}, tool, version, status, code, attempts, seconds "
            f"FROM calls WHERE {condition}",
            values + names,
        )
        return iter(cursor.fetchone, None)

    def runs(self, step: int) -> list[Any]:
        """Sum up agent runs by period, status of a root, model, and size of unpriced turns.

        A run that its totals cannot price has a row of its own, with its id after those. The sums
        are of cost, runs, dry runs, steps, calls, and input, output, cached and written tokens.
        """
        wanted = self._wanted
        condition, values = where({**wanted.conditions(), _OF_ROOTS_THAT_CALLED: wanted.tool})
        query = (
            f"SELECT {_period(step)}, CASE WHEN root = id THEN status END, model, "
            f"CASE WHEN cost IS NULL AND steps > 0 THEN input_tokens / steps / {TURN_SIZES} END, "
            "CASE WHEN is_uneven = 1 THEN id END, SUM(cost), COUNT(*), SUM(is_dry), SUM(steps), "
            "SUM(calls), SUM(input_tokens), SUM(output_tokens), "
            "SUM(cached_tokens), SUM(cache_write_tokens) "
            f"FROM runs WHERE kind = 'agent' AND {condition} GROUP BY 1, 2, 3, 4, 5"
        )
        return self._sql.execute(query, values).fetchall()

    def turns(self, run: str) -> Iterator[tuple[str, Usage]]:
        """Yield the model and the usage of each of a run's own turns."""
        (root,) = self._sql.execute("SELECT root FROM runs WHERE id = ?", (run,)).fetchone()
        model = ""
        with suppress(DamagedRecord):
            for row in reading.run_facts(self._sql, root):
                fact = reading.read_fact(row.body, root)
                if fact.run == run and isinstance(fact, RunResumed | HandedOff):
                    model = fact.model
                elif fact.run == run and isinstance(fact, TurnTaken):
                    yield fact.turn.model or model, fact.turn.usage


def _period(step: int) -> str:
    return f"({_SECOND} - {MONDAY}) / {step}"


async def roots_by_conversation(
    database: Database,
    *,
    since: float | None,
    until: float | None,
    tenant: str | None,
    user_id: str | None,
    agent: str | None,
    root: str | None,
) -> dict[int, set[str]]:
    """Return the root runs that fit, by conversation, the oldest conversation first."""
    condition, values = where(
        {
            "created >= ?": since,
            "created < ?": until,
            "tenant = ?": tenant,
            "user_id = ?": user_id,
            "agent = ?": agent,
            "id = ?": root,
        }
    )
    query = f"SELECT conversation, id FROM runs WHERE root = id AND {condition} ORDER BY created"
    chosen: dict[int, set[str]] = {}
    for conversation, run in await database.scan(lambda sql: sql.execute(query, values).fetchall()):
        chosen.setdefault(conversation, set()).add(run)
    return chosen
