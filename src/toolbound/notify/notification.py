"""What a receiver is told. It is read from the journal when it is sent, and masked."""

import dataclasses
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from toolbound.core.facts import CallFinished, CallHeld, RunEnded
from toolbound.core.ids import digest
from toolbound.core.messages import JsonObject
from toolbound.core.principal import Principal
from toolbound.core.redaction import Redactor
from toolbound.core.views import Pending, Run, pending_from, run_view
from toolbound.store import reading
from toolbound.store.folding import fold_call
from toolbound.store.outbox import Entry
from toolbound.store.store import Store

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


async def notification_of(store: Store, entry: Entry) -> Notification:
    """Raises `NotFound` if the conversation has been deleted since."""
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

    assert isinstance(fact, CallHeld | CallFinished)
    call = await database.read(lambda sql: fold_call(sql, fact.call))
    redactor = Redactor(await database.read(lambda sql: reading.secrets(sql, conversation)))
    record = fact if isinstance(fact, CallHeld) else call and call.started
    assert call and record
    view = pending_from(record, call.tool, call.at, call.run.root.submitted, redactor)
    view.arguments = redactor.arguments(record.checked)  # it may reach more than the approver
    view.idempotency_key = getattr(record, "idempotency_key", None)
    kind: NotificationType = "question" if record is fact else "unknown_outcome"
    return Notification(
        event_id, kind, fact.at, row.root, row.conversation_name, view.user, call=view
    )
