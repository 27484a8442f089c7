"""The bytes of prompts' attachments, which are kept apart from the facts that name them."""

from collections.abc import Collection, Iterator

import msgspec
from msgspec.structs import replace

from toolbound.core.fact_parts import Attachment, Parts
from toolbound.core.facts import RunSubmitted
from toolbound.core.history import attachments_in
from toolbound.store.database import Sql
from toolbound.store.indexes import Statement

_INSERT = "INSERT INTO journal_attachments VALUES (?, ?, ?) ON CONFLICT DO NOTHING"


def attachments_of(fact: RunSubmitted) -> Iterator[Attachment]:
    for parts in (fact.parts, *(message.parts for message in fact.history)):
        yield from attachments_in(parts)


def set_apart(fact: RunSubmitted, conversation: int) -> tuple[RunSubmitted, list[Statement]]:
    """Return a fact without its attachments' bytes, and the statements that store those."""

    def emptied(parts: Parts) -> Parts:
        return tuple(part if isinstance(part, str) else replace(part, data=b"") for part in parts)

    bodies = {each.digest: each.data for each in attachments_of(fact)}
    history = tuple(replace(message, parts=emptied(message.parts)) for message in fact.history)
    statements = [Statement(_INSERT, (conversation, *each)) for each in bodies.items()]
    return replace(fact, parts=emptied(fact.parts), history=history), statements


def load(sql: Sql, conversation: int, digests: Collection[str]) -> dict[str, bytes]:
    query = "SELECT digest, body FROM journal_attachments WHERE conversation = ? AND digest = ?"
    cursors = [sql.execute(query, (conversation, digest)) for digest in digests]
    return {digest: bytes(body) for cursor in cursors for digest, body in cursor.fetchall()}


def delete_unused(sql: Sql, conversation: int) -> None:
    """Delete the attachments that none of a conversation's remaining runs has."""
    query = "SELECT digest FROM journal_attachments WHERE conversation = ?"
    if not (unused := {row[0] for row in sql.execute(query, (conversation,)).fetchall()}):
        return
    firsts = sql.execute(
        "SELECT body FROM runs JOIN facts ON facts.conversation = runs.conversation "
        "AND facts.seq = runs.seq WHERE runs.conversation = ? AND is_damaged = 0",
        (conversation,),
    )
    for (body,) in firsts.fetchall():
        try:
            submitted = msgspec.json.decode(body, type=RunSubmitted)
        except ValueError:
            return  # a damaged run may have any of them
        unused -= {each.digest for each in attachments_of(submitted)}
    sql.executemany(
        "DELETE FROM journal_attachments WHERE conversation = ? AND digest = ?",
        [(conversation, digest) for digest in unused],
    )
