"""The facts that someone is yet to be told of. Each is entered in the fact's own transaction."""

from typing import NamedTuple

from toolbound.core import facts
from toolbound.core.conversation import Conversation
from toolbound.core.facts import Fact
from toolbound.store.database import Database, Sql
from toolbound.store.indexes import Place, Statement

WATCH_SECONDS = 2.0
_REMOVE = "DELETE FROM journal_outbox WHERE conversation = ? AND seq = ?"


class Entry(NamedTuple):
    conversation: int
    seq: int
    attempts: int


def changes_for(place: Place, fact: Fact, state: Conversation) -> list[Statement]:
    """Enter a question, an unknown outcome or the end of an agent's run, if anyone listens."""
    if isinstance(fact, facts.RunEnded):
        root = state.runs[fact.run]
        is_wanted = root.notifies and not root.served
        return [_enter(place, root.submitted.agent)] if is_wanted else []
    if not isinstance(fact, facts.CallHeld | facts.CallStarted | facts.CallFinished):
        return []
    call = state.calls[fact.call]
    top = call.top
    if not (top.proposed.notifies if top.proposed else top.run.notifies):
        return []
    sender = top.run.submitted.agent
    if isinstance(fact, facts.CallHeld):
        return [_enter(place, sender)]
    # No worker resumes a Toolbox's write, so its claim is entered, in case no result follows.
    if isinstance(fact, facts.CallStarted):
        is_watched = top.is_direct and fact.checked.effect == "write"
        return [_enter(place, sender, WATCH_SECONDS)] if is_watched else []
    changes = [_enter(place, sender)] if fact.outcome.applied == "unknown" else []
    if top.is_direct and call.is_started_write:
        changes.append(Statement(_REMOVE, (place.conversation, call.started_at)))
    return changes


def _enter(place: Place, sender: str, seconds: float = 0.0) -> Statement:
    text = "INSERT INTO journal_outbox VALUES (?, ?, ?, epoch_now() + ?, 0)"
    return Statement(text, (place.conversation, place.seq, sender, seconds))


async def seconds_until_due(database: Database, sender: str) -> float | None:
    """Return how long it is until a sender's next entry is due. None if it has none."""
    query = "SELECT MIN(due) - epoch_now() FROM journal_outbox WHERE sender = ?"
    row = await database.read(lambda sql: sql.execute(query, (sender,)).fetchone())
    return None if row[0] is None else float(row[0])


async def claim(database: Database, sender: str, limit: int, seconds: float) -> list[Entry]:
    """Take the entries that are longest due. They fall due again unless they are removed."""

    def take(sql: Sql) -> list[Entry]:
        rows = sql.execute(
            "UPDATE journal_outbox SET due = epoch_now() + ?, attempts = attempts + 1 "
            "WHERE due <= epoch_now() AND (conversation, seq) IN (SELECT conversation, seq "
            "FROM journal_outbox WHERE sender = ? AND due <= epoch_now() ORDER BY due LIMIT ?) "
            "RETURNING conversation, seq, attempts",
            (seconds, sender, limit),
        )
        return sorted(map(Entry._make, rows.fetchall()))

    return await database.write(take)


async def put_off(database: Database, entry: Entry, seconds: float) -> None:
    text = (
        "UPDATE journal_outbox SET due = epoch_now() + ?, attempts = ? "
        "WHERE conversation = ? AND seq = ?"
    )
    values = (seconds, entry.attempts, entry.conversation, entry.seq)
    await database.write(lambda sql: sql.executemany(text, [values]))


async def remove(database: Database, entry: Entry) -> None:
    await database.write(lambda sql: sql.executemany(_REMOVE, [entry[:2]]))
