"""The scans behind figures and exports."""

from collections.abc import Iterator
from typing import Any

from toolbound.store.database import Database, Sql
from toolbound.store.listings import where

MONDAY = 4 * 86400  # the first since the epoch; periods are counted from it, in UTC
TURN_SIZES = 8000  # prices change with a request's size only at multiples of this

# A cast rounds in PostgreSQL and truncates in SQLite, which may also be built without floor().
_SECOND = "CAST(created AS BIGINT) - CASE WHEN CAST(created AS BIGINT) > created THEN 1 ELSE 0 END"


class Figures:
    """The runs and calls of a time, and perhaps of one tenant or user, within one snapshot."""

    def __init__(
        self, sql: Sql, since: float | None, until: float, tenant: str | None, user_id: str | None
    ) -> None:
        self._sql, self._until = sql, until
        self._time = {"created >= ?": since, "created < ?": until}
        self._owner = {"tenant = ?": tenant, "user_id = ?": user_id}

    def first_run(self) -> float:
        """Return when the first run began, or the end of the time if none had."""
        condition, values = where(self._owner)
        query = f"SELECT created FROM runs WHERE {condition} ORDER BY created LIMIT 1"
        row = self._sql.execute(query, values).fetchone()
        return min(float(row[0]), self._until) if row else self._until

    def calls(self, step: int, tool: str | None) -> Iterator[Any]:
        """Yield each call's period, tool, version, status, code, attempts and seconds."""
        # An index by time would slow every step of every run, and a scan is quick enough.
        condition, values = where({**self._time, "tool = ?": tool})
        owner, names = where(self._owner)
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

        The sums are of cost, runs, steps, calls, and input, output, cached and written tokens.
        """
        condition, values = where({**self._time, **self._owner})
        query = (
            f"SELECT {_period(step)}, CASE WHEN root = id THEN status END, model, "
            f"CASE WHEN cost IS NULL AND steps > 0 THEN input_tokens / steps / {TURN_SIZES} END, "
            "SUM(cost), COUNT(*), SUM(steps), SUM(calls), SUM(input_tokens), SUM(output_tokens), "
            "SUM(cached_tokens), SUM(cache_write_tokens) "
            f"FROM runs WHERE kind = 'agent' AND {condition} GROUP BY 1, 2, 3, 4"
        )
        return self._sql.execute(query, values).fetchall()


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
