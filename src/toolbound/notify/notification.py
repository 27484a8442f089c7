"""What a receiver is told. It is read from the journal when it is sent, and masked."""

import dataclasses
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from toolbound.core.facts import CallFinished, CallHeld, CallStarted, RunEnded
from toolbound.core.ids import digest
from toolbound.core.messages import JsonObject
from toolbound.core.principal import Principal
from toolbound.core.redaction import Redactor
from toolbound.core.views import Pending, Run, pending_from, run_view
from toolbound.store import reading
from toolbound.store.folding import fold_call
from toolbound.store.outbox import WATCH_SECONDS, Entry
from toolbound.store.store import Store
from toolbound.store.waiting import is_in_doubt

NotificationType = Literal["question", "unknown_outcome", "run_ended"]


@dataclass(frozen=True, slots=True)
class Notification:
    id: str  # the same each time that it is delivered
    type: NotificationType
    at: float
    run_id: str
    conversation: str
    user: Principal
    call: Pending | None = None  # what to approve or resolve
    run: Run[Any] | None = None  # what has ended

    def payload(self) -> JsonObject:
        """Return it in the shape that Standard Webhooks recommends, ready to be written as JSON."""
        data: JsonObject = {"id": self.id, "run_id": self.run_id, "conversation": self.conversation}
        data["user"] = {"id": self.user.id, "tenant": self.user.tenant}
        if call := self.call:
            names = [field.name for field in dataclasses.fields(call) if field.name != "user"]
            data["call"] = {name: getattr(call, name) for name in names}
        if run := self.run:
            names = ["id", "status", "reason", "text", "agent", "steps", "follows"]
            data["run"] = {name: getattr(run, name) for name in names}
        timestamp = datetime.fromtimestamp(self.at, UTC).isoformat()
        return {"type": self.type, "timestamp": timestamp, "data": data}


class NotYet(NamedTuple):
    """A write that is watched is still under way."""

    seconds: float  # until it is worth another look


async def notification_of(store: Store, entry: Entry) -> Notification | NotYet | None:
    """Return what to tell of an entry. None if it is a watched write that has ended.

    Raises `NotFound` if the conversation has been deleted since.
    """
    database, conversation = store.database, entry.conversation
    fact = await database.read(lambda sql: reading.fact_at(sql, conversation, entry.seq))
    row = await store.run_row(fact.run)
    # A run's id keeps it apart from the same position in another store.
    event_id = f"evt_{digest(row.root, conversation, entry.seq)[:24]}"
    if isinstance(fact, RunEnded):
        run, state = await store.load_run(row.root)
        shown = dataclasses.replace(
            run_view(run, state, state.redactor.text),
            status=fact.status,
            reason=state.redactor.text(fact.reason),
        )
        return Notification(
            event_id, "run_ended", fact.at, row.root, state.name, shown.user, run=shown
        )

    assert isinstance(fact, CallHeld | CallStarted | CallFinished)
    call = await database.read(lambda sql: fold_call(sql, fact.call))
    if isinstance(fact, CallStarted):
        if not call or call.finished or call.completion or call.claim != fact.claim:
            return None
        if not await database.read(lambda sql: is_in_doubt(sql, fact.call)):
            return NotYet(max((call.waits_until or 0) - time.time(), WATCH_SECONDS))
    if not isinstance(fact, CallHeld):  # one id, whether the watch or the result tells of it
        event_id = f"evt_{digest(row.root, fact.call)[:24]}"
    redactor = Redactor(await database.read(lambda sql: reading.secrets(sql, conversation)))
    record = fact if isinstance(fact, CallHeld) else call and call.started
    assert call and record
    view = pending_from(record, call.tool, call.at, call.run.root.submitted, redactor)
    view.arguments = redactor.arguments(record.checked)  # it may reach more than the approver
    view.idempotency_key = getattr(record, "idempotency_key", None)
    kind: NotificationType = "question" if isinstance(fact, CallHeld) else "unknown_outcome"
    return Notification(
        event_id, kind, fact.at, row.root, row.conversation_name, view.user, call=view
    )
