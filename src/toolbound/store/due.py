"""Runs that need a worker: submitted, decided, expired or left half done.

`runs.wake_at` is set by the append that makes a run due, so no wake-up can be lost. To claim a run
is to put that time off a little: if the claimant does nothing, the run simply falls due again.
Claims only spread the work. It is the lease that keeps two workers out of one conversation.
"""

import time

from toolbound.core.ids import new_id
from toolbound.store.database import Database, Sql
from toolbound.store.worker import IS_ALIVE

CLAIM_SECONDS = 5.0
SETTLING_SECONDS = 2.0

INTERRUPTED = "status = 'running'"
# Of a conversation's queued runs only the first: the others would fill slots just to wait.
READY = """status <> 'running' AND (status <> 'queued' OR NOT EXISTS (
    SELECT 1 FROM runs AS earlier WHERE earlier.conversation = runs.conversation
    AND earlier.agent = runs.agent AND earlier.status = 'queued' AND earlier.root = earlier.id
    AND earlier.created < runs.created))"""
_IS_FREE = f"""(SELECT token IS NULL OR NOT {IS_ALIVE.format("conversations.worker")}
    FROM conversations WHERE conversations.id = runs.conversation)"""


async def claim(database: Database, agent: str, which: str, limit: int) -> list[str]:
    """Some `READY` or `INTERRUPTED` runs that no live worker holds, longest due first."""
    query = (
        f"SELECT id FROM runs WHERE wake_at <= epoch_now() AND agent = ? AND {which} "
        f"AND {_IS_FREE} ORDER BY wake_at LIMIT ?"
    )

    def look(sql: Sql) -> list[str]:
        # After an outage every worker looks dead, until its next heartbeat gets through.
        if time.monotonic() - database.last_outage < SETTLING_SECONDS:
            return []
        return [row[0] for row in sql.execute(query, (agent, limit)).fetchall()]

    def take(sql: Sql) -> list[str]:
        rows = sql.execute(
            "UPDATE runs SET wake_at = epoch_now() + ? WHERE wake_at <= epoch_now() "
            f"AND {which} AND id IN ({', '.join('?' * len(ids))}) RETURNING id",
            (CLAIM_SECONDS, *ids),
        )
        return [row[0] for row in rows.fetchall()]

    while limit > 0 and (ids := await database.read(look)):
        if claims := await database.write(take):
            return sorted(claims, key=ids.index)
    return []


async def put_off(database: Database, run: str, seconds: float) -> None:
    statement = (
        "UPDATE runs SET wake_at = epoch_now() + ? WHERE id = ? AND wake_at < epoch_now() + ?"
    )
    await database.write(lambda sql: sql.executemany(statement, [(seconds, run, seconds)]))


async def leave(database: Database, run: str) -> None:
    """Take a run that no worker can advance off the list, until something new happens to it."""
    statement = "UPDATE runs SET wake_at = NULL WHERE id = ?"
    await database.write(lambda sql: sql.executemany(statement, [(run,)]))


async def leave_ended(database: Database, run: str) -> None:
    """Take a run off the list if it has ended, and none of its calls goes on in the background."""
    statement = (
        "UPDATE runs SET wake_at = NULL WHERE id = ? AND ended IS NOT NULL AND background_calls = 0"
    )
    await database.write(lambda sql: sql.executemany(statement, [(run,)]))


async def store_identity(database: Database) -> str:
    """A name for this store that is the same on every machine, whatever its URL is there."""

    def find_or_make(sql: Sql) -> str:
        insert = "INSERT INTO settings VALUES ('identity', ?) ON CONFLICT DO NOTHING"
        sql.execute(insert, (new_id("store"),))
        return str(sql.execute("SELECT value FROM settings WHERE name = 'identity'").fetchone()[0])

    return await database.write(find_or_make)
