"""Appending facts to a conversation, with their index rows, in one transaction."""

from collections.abc import Sequence
from typing import Any

import msgspec

from toolbound.core import facts
from toolbound.core.conversation import Conversation
from toolbound.core.errors import ConfigurationError, NotFound, StoreError
from toolbound.core.facts import Fact, Secret
from toolbound.core.redaction import secrets_revealed_by
from toolbound.store import indexes
from toolbound.store.database import Sql
from toolbound.store.indexes import Place, Statement, encode, unit_of
from toolbound.store.worker import Lease, LeaseLost

decode = msgspec.json.Decoder(Fact).decode

_KEEP_RESULT = (
    "INSERT INTO results VALUES (?, ?, ?) ON CONFLICT (call_id) DO UPDATE SET body = excluded.body"
)


def place_of(conversation: int, seq: int, fact: Fact, state: Conversation) -> Place:
    if isinstance(fact, facts.CallBase):
        return Place(conversation, seq, *unit_of(state.calls[fact.call]))
    if isinstance(fact, facts.RunSubmitted) and fact.parent:
        return Place(conversation, seq, *unit_of(state.calls[fact.parent]))
    run = state.runs.get(fact.run)  # None for a root run that is submitted in the same batch
    if run and run.served:
        return Place(conversation, seq, *unit_of(run.served))
    is_direct = isinstance(fact, facts.CallProposed) and not (run and run.submitted.kind == "agent")
    return Place(conversation, seq, fact.run, getattr(fact, "call", "") if is_direct else "")


class Batch:
    """The statements for some facts, worked out from the state before them."""

    def __init__(
        self, conversation: int, seq: int, state: Conversation, new: Sequence[Fact]
    ) -> None:
        self._conversation, self._seq, self._at = conversation, seq, new[-1].at
        self._starts_history = False
        self.rows: list[tuple[Any, ...]] = []
        self.secrets: list[Secret] = []
        self._call_rows: list[tuple[Any, ...]] = []
        self._statements: list[Statement] = []
        for number, fact in enumerate(new, seq + 1):
            place = place_of(conversation, number, fact, state)
            self._index(place, fact, state)
            self.rows.append((*place, _readable(without_long_value(fact))))

    def _index(self, place: Place, fact: Fact, state: Conversation) -> None:
        call = state.calls[fact.call] if isinstance(fact, facts.CallBase) else None
        self._statements += indexes.index_guards(place, fact, call, state)
        if secrets := secrets_revealed_by(fact, call):
            self.secrets += secrets
            self._statements += indexes.index_secrets(place, secrets)
        if not isinstance(fact, facts.CallBase):
            self._statements += indexes.index_run(place, fact, state)
            if isinstance(fact, facts.RunSubmitted) and fact.kind == "agent" and not fact.parent:
                self._starts_history = True
        elif call and not isinstance(fact, facts.NoticesDelivered | facts.CallDelivered):
            self._call_rows.append(indexes.call_row(place, fact, call))
            if call.started or not isinstance(fact, facts.CallFinished):
                self._statements += indexes.index_keys(fact, call)
                self._statements += indexes.index_wake_up(place, fact, state)
            if isinstance(fact, facts.CallFinished | facts.CallSettled) and fact.outcome.whole:
                values = (call.id, place.conversation, fact.outcome.whole.encode())
                self._statements.append(Statement(_KEEP_RESULT, values))

    def append(self, sql: Sql, lease: Lease | None, release: bool) -> bool:
        """Return False, with nothing written, if the conversation has grown since it was read."""
        changes = ", worker = NULL, token = NULL" if release else ""
        changes += ", has_history = 1" if self._starts_history else ""
        values = (self.rows[-1][1], self._at, self._conversation, self._seq)
        moved = sql.execute(
            f"UPDATE conversations SET seq = ?, updated = ?{changes} "
            f"WHERE id = ? AND seq = ?{' AND token = ?' if lease else ''}",
            (*values, lease.token) if lease else values,
        )
        if not moved.rowcount:
            return self._was_appended(sql, lease)
        sql.executemany(
            "INSERT INTO facts (conversation, seq, root, top_call, body) VALUES (?, ?, ?, ?, ?)",
            self.rows,
        )
        if self._call_rows:
            sql.executemany(indexes.UPSERT_CALL, self._call_rows)
        # All are sent before any is checked, which spares a server's round trips.
        sent = [(sql.execute(text, values), or_else) for text, values, or_else in self._statements]
        for cursor, or_else in sent:
            if or_else and not cursor.rowcount:
                raise or_else
        return True

    def _was_appended(self, sql: Sql, lease: Lease | None) -> bool:
        row = sql.execute(
            "SELECT token, (SELECT body FROM facts WHERE conversation = id AND facts.seq = ?), "
            "seq FROM conversations WHERE id = ?",
            (self._seq + 1, self._conversation),
        ).fetchone()
        if row is None:
            raise NotFound("the conversation has been deleted")
        if row[2] < self._seq:
            raise StoreError("the store has lost facts, as after a restore; restart this process")
        # A commit whose acknowledgement was lost is tried again, and finds its own facts.
        if row[1] is not None and bytes(row[1]) == self.rows[0][-1]:
            return True
        if lease and row[0] != lease.token:
            raise LeaseLost
        return False


def without_long_value(fact: Fact) -> Fact:
    """Return a fact as the journal keeps it. A long result's whole value has its own table."""
    if isinstance(fact, facts.CallFinished | facts.CallSettled) and fact.outcome.whole is not None:
        outcome = msgspec.structs.replace(fact.outcome, whole=None)
        return msgspec.structs.replace(fact, outcome=outcome)
    return fact


def _readable(fact: Fact) -> bytes:
    """Encode a fact. One that could not be read back would spoil its conversation for good."""
    try:
        body = encode(fact)
        if not isinstance(fact, facts.CallFinished):  # holds nothing that was not checked
            decode(body)
    except (TypeError, ValueError) as error:
        raise ConfigurationError(f"this cannot be recorded: {error}") from error
    return body
