"""The facts that someone is yet to be told of. Each is entered in the fact's own transaction."""

from typing import NamedTuple

from toolbound.core import facts
from toolbound.core.conversation import Conversation
from toolbound.core.facts import Fact
from toolbound.store.database import Database, Sql
from toolbound.store.indexes import Place, Statement


class Entry(NamedTuple):
    conversation: int
    seq: int
    attempts: int


def entry_for(place: Place, fact: Fact, state: Conversation) -> Statement | None:
    """Enter a question, an unknown outcome or the end of an agent's run, if anyone listens."""
    if isinstance(fact, facts.RunEnded):
        root = state.runs[fact.run]
        is_wanted = root.notifies and not root.served
    elif isinstance(fact, facts.CallHeld) or (
        isinstance(fact, facts.CallFinished) and fact.outcome.applied == "unknown"
    ):
        top = state.calls[fact.call].top
        root, is_wanted = top.run, top.proposed.notifies if top.proposed else top.run.notifies
    else:
        return None
    text = "INSERT INTO journal_outbox VALUES (?, ?, ?, epoch_now(), 0)"
    values = (place.conversation, place.seq, root.submitted.agent)
    return Statement(text, values) if is_wanted else None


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
    text = "UPDATE journal_outbox SET due = epoch_now() + ? WHERE conversation = ? AND seq = ?"
    await database.write(lambda sql: sql.executemany(text, [(seconds, *entry[:2])]))


async def remove(database: Database, entry: Entry) -> None:
    text = "DELETE FROM journal_outbox WHERE conversation = ? AND seq = ?"
    await database.write(lambda sql: sql.executemany(text, [entry[:2]]))
