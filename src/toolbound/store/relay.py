"""Passing live pieces to followers in other processes, through the store.

That costs writes, so it starts only once a follower has said that it is there. Nothing is lost if
it fails: the follower then gets each turn whole, from the journal.
"""

import asyncio
import itertools
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from toolbound.core.errors import StoreError
from toolbound.core.live import Piece
from toolbound.store.database import Database, Sql
from toolbound.store.indexes import encode
from toolbound.store.worker import Lease

if TYPE_CHECKING:
    from toolbound.store.journal import Journal

INTERVAL_SECONDS = 0.05
FOLLOWED_SECONDS = 10.0

_tasks: set[asyncio.Task[None]] = set()  # a loop holds its tasks weakly


def start(journal: "Journal", database: Database, lease: Lease) -> None:
    _tasks.add(task := asyncio.create_task(_publish(journal, database, lease)))
    task.add_done_callback(_tasks.discard)


async def _publish(journal: "Journal", database: Database, lease: Lease) -> None:
    def insert(number: int, body: bytes, sql: Sql) -> None:
        sql.execute(
            "INSERT INTO journal_pieces SELECT id, token, ?, ? FROM conversations "
            "WHERE id = ? AND token = ? ON CONFLICT DO NOTHING",
            (number, body, journal.id, lease.token),
        )

    def delete_stale(sql: Sql) -> None:
        sql.execute(
            "DELETE FROM journal_pieces WHERE conversation = ? AND NOT EXISTS (SELECT 1 FROM "
            "conversations WHERE id = conversation AND conversations.token = journal_pieces.token)",
            (journal.id,),
        )

    unsent, numbers = journal.pieces_so_far(), itertools.count(1)
    journal.listeners += (hear := unsent.append,)
    try:
        with suppress(StoreError, UnicodeError):
            while journal.lease is lease:
                if unsent:
                    body = encode(unsent)
                    unsent.clear()
                    await database.write(partial(insert, next(numbers), body))
                await asyncio.sleep(INTERVAL_SECONDS)
    finally:
        journal.listeners = tuple(each for each in journal.listeners if each is not hear)
        with suppress(StoreError):
            await database.write(delete_stale)


class Subscription:
    """Reads the pieces of whichever other process advances a conversation."""

    def __init__(self, database: Database, conversation: int) -> None:
        self._database, self._conversation = database, conversation
        self._token, self._number = "", 0
        self._renew_at = 0.0

    async def new_pieces(self) -> list[Piece]:
        if (now := asyncio.get_running_loop().time()) >= self._renew_at:
            self._renew_at = now + FOLLOWED_SECONDS / 2
            await self._database.write(self._announce)
        query = (
            "SELECT conversations.token, number, body FROM conversations JOIN journal_pieces "
            "ON conversation = id AND journal_pieces.token = conversations.token "
            "WHERE id = ? AND number > CASE WHEN conversations.token = ? THEN ? ELSE 0 END "
            "ORDER BY number"
        )
        values = (self._conversation, self._token, self._number)
        rows = await self._database.read(lambda sql: sql.execute(query, values).fetchall())
        if rows:
            self._token, self._number, _ = rows[-1]
        return [piece for row in rows for piece in msgspec.json.decode(row[2], type=list[Piece])]

    def _announce(self, sql: Sql) -> None:
        sql.execute("DELETE FROM journal_followers WHERE expires < epoch_now()")
        sql.execute(
            "INSERT INTO journal_followers VALUES (?, epoch_now() + ?) "
            "ON CONFLICT (conversation) DO UPDATE SET expires = excluded.expires",
            (self._conversation, FOLLOWED_SECONDS),
        )
