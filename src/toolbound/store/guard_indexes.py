"""The statements for the indexes that answer what a new call asks of its conversation.

With these, nothing has to fold a conversation from its start:

- `journal_writes`: each started write, to find repeats and unknown outcomes.
- `write_keys`: each use of a key. They cross conversations, and are never deleted.
- `journal_questions`: each question, until its answer has been acted on.
- `journal_deferred`: each call that waits for its result, until its caller can be told of its end.
- `journal_receipts`: the call, or the run, that a request or a message was recorded as.
- `journal_remembered` and `journal_secrets`: what not to ask again, and what to mask.

Each function here reads the state as it was before its fact.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from toolbound.core import facts
from toolbound.core.call import APPROVAL_SECONDS, CallState
from toolbound.core.conversation import Conversation
from toolbound.core.errors import Code
from toolbound.core.fact_parts import Secret
from toolbound.core.facts import CallFact, Fact
from toolbound.core.guards import remembered_from, taint_from
from toolbound.core.ids import digest
from toolbound.core.precedents import WriteDetails
from toolbound.core.principal import owner_digest
from toolbound.core.redaction import hashed
from toolbound.core.values import comparable_json
from toolbound.store.indexes import (
    KeyTaken,
    Place,
    Statement,
    encode,
    index_taint,
    indexable,
    worker_after,
)


def edit_digest(call: CallState, arguments: Any) -> str:
    """Identify arguments as JSON, since whoever edits them may not have the tool."""
    return call.identity(digest(comparable_json(arguments)))


def index_keys(fact: CallFact, call: CallState) -> Iterator[Statement]:
    if isinstance(fact, facts.CallStarted):
        for entry in fact.key_entries:
            yield Statement(
                "INSERT INTO write_keys VALUES (?, ?, ?, ?, ?, NULL, ?, ?, ?, ?, ?, NULL, NULL) "
                "ON CONFLICT DO NOTHING",
                (
                    *(entry.digest, entry.number, call.id, owner_digest(call.run.submitted.user)),
                    *(fact.fingerprint, fact.worker, entry.exact, int(entry.is_alias)),
                    *(fact.idempotency_key, fact.timeout),
                ),
                KeyTaken,
            )
    elif applied := _applied_after(fact, call):
        worker = worker_after(fact, call)
        for key in call.key_digests:
            yield Statement(
                "UPDATE write_keys SET applied = ?, worker = ? WHERE digest = ? AND call_id = ?",
                (applied, worker, key, call.id),
            )
        yield from _index_freed_keys(call, applied == "yes")


def _index_freed_keys(call: CallState, is_freed: bool) -> Iterator[Statement]:
    """Free the uses that a write undoes, noting its own key for their successor to free."""
    own = " ".join(call.key_digests)
    for key, use in call.started.frees if call.started else ():
        yield Statement(
            "UPDATE write_keys SET freed_by = ?, then_frees = ? WHERE digest = ? AND call_id = ? "
            "AND COALESCE(freed_by, ?) = ?",
            (call.id if is_freed else None, own, key, use, call.id, call.id),
        )


def _applied_after(fact: CallFact, call: CallState) -> str | None:
    if isinstance(fact, facts.CallResult):
        return fact.outcome.applied or "no"
    if isinstance(fact, facts.CallCompleted) and call.status == "deferred" and not fact.error:
        return "yes"  # others need not wait until its result hook has been run
    is_deferred = isinstance(fact, facts.CallDeferred) and call.status == "started"
    return "deferred" if is_deferred else None


def index_secrets(place: Place, secrets: Iterable[Secret]) -> Iterator[Statement]:
    for secret in secrets:
        values = (place.conversation, digest(hashed(secret)), place.seq, encode(secret))
        yield Statement(
            "INSERT INTO journal_secrets VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", values
        )
    # The index of words may hold a secret that is new, so that conversation is read again.
    stale = (
        "(SELECT id FROM conversations WHERE id = ? AND searchable > 0 AND EXISTS "
        "(SELECT 1 FROM journal_secrets WHERE conversation = id AND journal_secrets.seq = ?))"
    )
    here = (place.conversation, place.seq)
    yield Statement(f"DELETE FROM journal_words WHERE conversation = {stale}", here)
    yield Statement(f"UPDATE conversations SET searchable = 0 WHERE id = {stale}", here)


def index_call_guards(
    place: Place, fact: CallFact, call: CallState, state: Conversation
) -> list[Statement]:
    """Index what later calls may ask about this one."""
    found: list[Statement] = []
    if not state.guards.taint and (taint := taint_from(place.seq, fact, call)):
        found.append(index_taint(place, taint.tool))
    if isinstance(fact, facts.CallFinished) and call.child:
        found += _inner_writes_told(place, fact, call)
    # Most calls are reads that end without a question, and there is no more to say of those.
    if isinstance(fact, facts.CallFinished) and not (
        call.started or call.question or call.deferral or fact.approval or fact.outcome.repeat_of
    ):
        return found
    found += _index_writes(place, fact, call)
    found += _index_questions(place, fact, call)
    found += _index_deferred(place, fact, call)
    return found + index_receipt(place, fact)


def index_receipt(place: Place, fact: Fact) -> list[Statement]:
    if not (receipt := getattr(fact, "receipt", "")):
        return []
    text = (
        "INSERT INTO journal_receipts VALUES (?, ?, ?, ?) ON CONFLICT (conversation, digest) "
        "DO UPDATE SET root = excluded.root, call_id = excluded.call_id"
    )
    return [Statement(text, (place.conversation, receipt, place.root, place.top_call))]


def _index_writes(place: Place, fact: CallFact, call: CallState) -> Iterator[Statement]:
    if isinstance(fact, facts.CallResult):
        if call.is_started_write:
            yield _write_ended(place, fact, call)
        elif first := fact.outcome.repeat_of:
            yield Statement(
                "UPDATE journal_writes SET repeats = repeats + 1 WHERE call_id = ?", (first,)
            )
    elif isinstance(fact, facts.CallStarted) and fact.checked.effect == "write":
        yield Statement(
            "INSERT INTO journal_writes (call_id, conversation, scope, tool, identity, seq, "
            "details, status, worker, alias) VALUES (?, ?, ?, ?, ?, ?, ?, 'started', ?, ?) "
            "ON CONFLICT (call_id) DO UPDATE SET seq = excluded.seq, worker = excluded.worker",
            (
                *(call.id, place.conversation, call.run.root.scope, indexable(call.tool)),
                *(call.identity(fact.fingerprint), place.seq),
                *(encode(WriteDetails.of(call, fact, place.seq)), fact.worker),
                call.identity(fact.original) if fact.original else None,
            ),
        )
    elif isinstance(fact, facts.CallDeferred):
        text = "UPDATE journal_writes SET status = ?, worker = NULL WHERE call_id = ?"
        yield Statement(text, (call.after(fact), call.id))
    elif isinstance(fact, facts.CallDecided) and fact.approved and not fact.lapsed:
        assert call.question
        for reason in call.question.reasons:
            if reason.kind == "unknown":
                text = (
                    "UPDATE journal_writes SET is_passed = 1 WHERE call_id = ? AND conversation = ?"
                )
                yield Statement(text, (reason.subject, place.conversation))
    elif isinstance(fact, facts.NoticesDelivered):
        for about in fact.about:
            # The notice of a pruned call names only its tool, which tells the user too little.
            text = (
                "UPDATE journal_writes SET has_notice = 0, told_at = "
                "(SELECT CAST(? AS BIGINT) FROM calls WHERE id = call_id) WHERE call_id = ?"
            )
            yield Statement(text, (place.seq, about))


def _write_ended(place: Place, fact: facts.CallResult, call: CallState) -> Statement:
    is_settlement = isinstance(fact, facts.CallSettled)
    # An agent's history takes a notice in by itself. A Toolbox has to deliver it.
    has_notice = bool(fact.late_notice and place.top_call)
    is_told = not has_notice and (bool(fact.late_notice) or not is_settlement)
    if (outer := _told_through(call)) and not outer.finished:
        is_told = False
    return Statement(
        "UPDATE journal_writes SET status = ?, worker = ?, known_at = ?, told_at = ?, is_late = ?, "
        "has_notice = ?, seq = COALESCE(?, seq) WHERE call_id = ?",
        (
            *(fact.outcome.applied or "no", worker_after(fact, call), place.seq),
            *(place.seq if is_told else None, int(is_settlement or has_notice), int(has_notice)),
            *(None if is_settlement else place.seq, call.id),
        ),
    )


def _told_through(call: CallState) -> CallState | None:
    """Return the outer call that must end before any model can pass this one's result on."""
    if call.top.is_direct:
        return None if call.is_direct else call.top
    return call.run.served if call.run.program else None


def _inner_writes_told(place: Place, fact: facts.CallFinished, call: CallState) -> list[Statement]:
    # Nothing tells a Toolbox's caller of a call that a new message has cut short.
    if not call.child or (call.is_direct and not fact.attempts):
        return []
    text = (
        "UPDATE journal_writes SET told_at = ? "
        "WHERE call_id = ? AND told_at IS NULL AND is_late = 0"
    )
    told = [each for each in call.child.writes() if each.finished and _told_through(each) is call]
    return [Statement(text, (place.seq, each.id)) for each in told]


def _index_deferred(place: Place, fact: CallFact, call: CallState) -> Iterator[Statement]:
    """A row that needs attention from its toolbox is given an `expires` in the past."""
    forget = "DELETE FROM journal_deferred WHERE call_id = ?"
    change = "UPDATE journal_deferred SET status = ?, expires = 0, seq = ? WHERE call_id = ?"
    if isinstance(fact, facts.CallDeferred) and call.status != "unknown":
        root = call.run.root
        user = root.submitted.user
        yield Statement(
            f"INSERT INTO journal_deferred VALUES ({', '.join('?' * 14)})",
            (
                *(call.id, place.conversation, place.seq, place.root, place.top_call, root.scope),
                *(indexable(call.tool), user.tenant or "", user.id, call.at),
                *((0, "completed") if call.completion else (fact.expires, "waiting")),
                *(int(call.is_started_write), int(fact.is_background)),
            ),
        )
    elif isinstance(fact, facts.NoticesDelivered):
        yield from (Statement(f"{forget} AND status = 'untold'", (each,)) for each in fact.about)
    elif call.status == "deferred" and isinstance(fact, facts.CallCompleted):
        yield Statement(change, ("completed", place.seq, call.id))
    elif call.status == "deferred" and isinstance(fact, facts.CallFinished):
        # A write's notice is in `journal_writes`.
        if fact.late_notice and call.is_direct and not call.is_started_write:
            yield Statement(change, ("untold", place.seq, call.id))
        else:
            yield Statement(forget, (call.id,))


def _index_questions(place: Place, fact: CallFact, call: CallState) -> Iterator[Statement]:
    if (used := getattr(fact, "approval", None)) and used != call.id:
        yield Statement("DELETE FROM journal_questions WHERE call_id = ?", (used,))
    if isinstance(fact, facts.CallHeld):
        yield Statement("DELETE FROM journal_questions WHERE call_id = ?", (call.id,))
        yield _question(place, fact, call)
    elif not call.question:
        return
    elif isinstance(fact, facts.CallDecided):
        yield from _decision(place, fact, call)
    elif isinstance(fact, facts.CallFinished) and _is_carried(fact, call):
        text = "UPDATE journal_questions SET status = 'carried' WHERE call_id = ?"
        yield Statement(text, (call.id,))
    elif isinstance(fact, facts.CallStarted | facts.CallFinished):
        yield Statement("DELETE FROM journal_questions WHERE call_id = ?", (call.id,))


def _is_carried(fact: facts.CallFinished, call: CallState) -> bool:
    """Tell whether an approved call was skipped, so that its approval serves the next try."""
    error, decision = fact.outcome.error, call.decision
    is_approved = call.status == "approved" and decision is not None and not decision.lapsed
    return is_approved and error is not None and error.code == Code.SKIPPED


def _question(place: Place, fact: facts.CallHeld, call: CallState) -> Statement:
    root = call.run.root
    user = root.submitted.user
    return Statement(
        f"INSERT INTO journal_questions VALUES ({'?, ' * 15}'waiting', 1)",
        (
            *(call.id, place.conversation, place.seq, place.root, place.top_call),
            *(root.scope, indexable(call.tool)),
            call.identity(fact.original or fact.fingerprint),
            edit_digest(call, fact.checked.arguments) if fact.original else None,
            *(fact.key, int(fact.is_ahead), user.tenant or "", user.id, call.at, fact.expires),
        ),
    )


def _decision(place: Place, fact: facts.CallDecided, call: CallState) -> Iterator[Statement]:
    yield Statement(
        "UPDATE journal_questions SET status = ?, expires = ?, edited = COALESCE(?, edited) "
        "WHERE call_id = ?",
        (
            *("approved" if fact.approved else "denied", fact.at + APPROVAL_SECONDS),
            *(None if fact.arguments is None else edit_digest(call, fact.arguments), call.id),
        ),
    )
    if not fact.approved:
        text = "UPDATE journal_questions SET can_carry = 0 WHERE root = ? AND is_ahead = 1"
        yield Statement(text, (place.root,))
    for scope, tool, kind in remembered_from(fact, call):
        text = "INSERT INTO journal_remembered VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
        yield Statement(text, (place.conversation, scope, indexable(tool), kind))
