"""The statements that keep the index tables in step with the facts.

`runs` and `calls` serve listings, figures and workers. The others answer what a new call asks of
its conversation, so that nothing has to fold a conversation from its start:

- `journal_writes`: each started write, to find repeats and unknown outcomes.
- `write_keys`: each use of a key. They cross conversations, and are never deleted.
- `journal_questions`: each question, until its answer has been acted on.
- `journal_deferred`: each call that waits for its result, until its caller can be told of its end.
- `journal_receipts`: the call, or the run, that a request or a message was recorded as.
- `journal_remembered` and `journal_secrets`: what not to ask again, and what to mask.

Each function here reads the state as it was before its fact.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from toolbound.core import facts
from toolbound.core.call import APPROVAL_SECONDS, CallState
from toolbound.core.conversation import Conversation
from toolbound.core.errors import Code
from toolbound.core.facts import CallFact, Fact, Secret
from toolbound.core.guards import remembered_from, taint_from
from toolbound.core.ids import digest
from toolbound.core.precedents import WriteDetails
from toolbound.core.principal import owner_digest
from toolbound.core.redaction import hashed
from toolbound.core.run import RunState
from toolbound.core.values import comparable_json

PROMPT_INDEXED = 3000

encode = msgspec.json.Encoder().encode


class KeyTaken(Exception):
    """Another call has just used this write's key."""


class RunIdTaken(Exception):
    """Another conversation has a run with this id."""


class ToolsetMissing(Exception):
    """The store does not have the definitions that a run declares."""


class Statement(NamedTuple):
    text: str
    values: tuple[Any, ...]
    or_else: type[Exception] | None = None  # raised if it changes no row


class Place(msgspec.Struct, frozen=True, gc=False):
    """Where a fact goes."""

    conversation: int
    seq: int
    root: str
    top_call: str  # the Toolbox call that it belongs to, if any


def indexable(text: str) -> str:
    return text.replace("\0", " ")  # PostgreSQL's text cannot hold it


def edit_digest(call: CallState, arguments: Any) -> str:
    """Identify arguments as JSON, since whoever edits them may not have the tool."""
    return call.identity(digest(comparable_json(arguments)))


def unit_of(call: CallState) -> tuple[str, str]:
    """Return the root run and the Toolbox call under which a call's facts are kept."""
    while served := call.run.served:
        call = served
    root = call.run.submitted
    return root.run, "" if root.kind == "agent" else call.id


def index_run(place: Place, fact: Fact, state: Conversation) -> Iterator[Statement]:
    is_root = place.root == fact.run
    match fact:
        case facts.RunSubmitted():
            yield _submission(place, fact, state)
        case facts.RunResumed():
            yield Statement(
                "UPDATE runs SET status = 'running', ended = NULL, model = ?, wake_at = ? "
                "WHERE id = ?",
                (fact.model, fact.at if is_root else None, fact.run),
            )
        case facts.ToolsDeclared():
            yield Statement(
                "UPDATE runs SET earlier_toolsets = earlier_toolsets || ' ' || toolset, "
                "toolset = ? WHERE id = ? AND EXISTS (SELECT 1 FROM toolsets WHERE digest = ?)",
                (fact.toolset, fact.run, fact.toolset),
                ToolsetMissing,
            )
        case facts.CallProposed() if place.top_call == fact.call:
            yield Statement("UPDATE runs SET calls = calls + 1 WHERE id = ?", (fact.run,))
        case facts.RunAnswered():
            text = "UPDATE {} SET answered_at = ? WHERE id = ?"
            yield Statement(text.format("runs"), (place.seq, fact.run))
            yield Statement(text.format("conversations"), (place.seq, place.conversation))
        case facts.CancelRequested():
            text = "UPDATE runs SET cancelling = 1, wake_at = ? WHERE id = ?"
            yield Statement(text, (fact.at, place.root))
        case facts.RunPaused():
            run = state.runs[fact.run]
            wake_at = min(fact.wake_at, run.background_due(fact.at) or fact.wake_at)
            yield _totals(fact, run, "waiting", wake_at if is_root else None, None)
        case facts.BackgroundRested():
            run = state.runs[fact.run]
            times = [run.background_due(fact.at), *(call.waits_until for call in run.open_calls())]
            is_idle = run.ended or (run.status == "waiting" and not run.has_news)
            wake_at_most = min(filter(None, times), default=None) if is_idle else fact.at
            yield Statement("UPDATE runs SET wake_at = ? WHERE id = ?", (wake_at_most, fact.run))
        case facts.RunEnded() if state.runs[fact.run].submitted.kind != "agent":
            text = "UPDATE runs SET status = ?, ended = ? WHERE id = ?"
            yield Statement(text, (fact.status, fact.at, fact.run))
        case facts.RunEnded():
            run = state.runs[fact.run]
            due = fact.at if run.has_untold_ending else run.background_due(fact.at)
            yield _totals(fact, run, fact.status, due, fact.at)
            # A child that fails takes the results of its writes with it.
            text = "UPDATE journal_writes SET told_at = NULL, is_late = 1 WHERE call_id = ?"
            for call in run.writes() if run.served and fact.status != "done" else ():
                yield Statement(text, (call.id,))


def _submission(place: Place, fact: facts.RunSubmitted, state: Conversation) -> Statement:
    is_agent = fact.kind == "agent"
    return Statement(
        "INSERT INTO runs (id, conversation, seq, root, tenant, user_id, kind, agent, toolset, "
        "prompt, status, created, wake_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) "
        "ON CONFLICT DO NOTHING",
        (
            *(fact.run, place.conversation, place.seq, place.root),
            *(fact.user.tenant or "", fact.user.id, fact.kind, fact.agent),
            state.history.toolset if is_agent else "",
            "" if fact.parent else indexable(fact.prompt[:PROMPT_INDEXED]),
            *("queued" if is_agent else "running", fact.at),
            fact.at if is_agent and not fact.parent else None,
        ),
        RunIdTaken,
    )


def _totals(
    fact: facts.RunPaused | facts.RunEnded,
    run: RunState,
    status: str,
    wake_at: float | None,
    ended: float | None,
) -> Statement:
    totals, usage = fact.totals, fact.totals.usage
    return Statement(
        "UPDATE runs SET status = ?, wake_at = ?, ended = ?, cancelling = cancelling * ?, "
        "steps = ?, calls = ?, input_tokens = ?, output_tokens = ?, cached_tokens = ?, "
        "cache_write_tokens = ?, cost = ? WHERE id = ?",
        (
            *(status, wake_at, ended, int(ended is None), totals.steps, totals.calls),
            *(usage.input_tokens, usage.output_tokens),
            *(usage.cached_tokens, usage.cache_write_tokens),
            # Where only a fallback's turns came priced, their sum would pass for the whole cost.
            None if run.has_unpriced_turns else usage.cost,
            fact.run,
        ),
    )


INSERT_CALL = "INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
UPSERT_CALL = f"""{INSERT_CALL} ON CONFLICT (id) DO UPDATE
    SET seq = excluded.seq, version = excluded.version, status = excluded.status,
    code = excluded.code, applied = excluded.applied, attempts = excluded.attempts,
    seconds = excluded.seconds, worker = excluded.worker"""


def call_row(place: Place, fact: CallFact, call: CallState) -> tuple[Any, ...]:
    """Return the values for `INSERT_CALL` or `UPSERT_CALL`."""
    code = applied = None
    checked, attempts, seconds = getattr(fact, "checked", None) or call.checked, 0, 0.0
    if isinstance(fact, facts.CallResult):
        told = fact if isinstance(fact, facts.CallFinished) else call.finished
        assert told
        attempts, seconds, applied = told.attempts, told.seconds, fact.outcome.applied
        code = told.outcome.error and indexable(told.outcome.error.code[:100])
    return (
        call.id,
        fact.run,
        place.conversation,
        place.seq,
        indexable(call.tool[:200]),
        checked.version if checked else "",
        call.after(fact),
        code,
        applied,
        attempts,
        seconds,
        call.at,
        _worker_after(fact, call),
        call.proposed.parent if call.proposed else call.run.submitted.parent,
    )


def running_read_row(place: Place, run: RunState | None, call: str, tool: str, at: float) -> Any:
    """Return the row by which a read can be found, and so completed, before it has ended."""
    run_id, parent = (run.id, run.submitted.parent) if run else (place.root, None)
    row = (call, run_id, place.conversation, place.seq, indexable(tool[:200]), "", "proposed")
    return (*row, None, None, 0, 0.0, at, None, parent)


def _worker_after(fact: CallFact, call: CallState) -> str | None:
    if isinstance(fact, facts.CallFinished):
        return call.worker if fact.may_be_running else None
    return fact.worker if isinstance(fact, facts.CallStarted) else None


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
        worker = _worker_after(fact, call)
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


def index_wake_up(place: Place, fact: CallFact, state: Conversation) -> Iterator[Statement]:
    """Make a run due in the very transaction that gives it something to do."""
    current, call = state.current, state.calls[fact.call]
    if isinstance(fact, facts.CallDetached) or (call.detached and type(fact) is facts.CallFinished):
        text = "UPDATE runs SET background_calls = background_calls + ?, wake_at = ? WHERE id = ?"
        yield Statement(text, (-1 if call.detached else 1, fact.at, place.root))
    elif isinstance(fact, facts.CallDecided | facts.CallCompleted) and not place.top_call:
        yield Statement("UPDATE runs SET wake_at = ? WHERE id = ?", (fact.at, place.root))
    elif isinstance(fact, facts.CallSettled) and current and current.status == "waiting":
        yield Statement("UPDATE runs SET wake_at = ? WHERE id = ?", (fact.at, current.id))


def index_secrets(place: Place, secrets: Iterable[Secret]) -> Iterator[Statement]:
    for secret in secrets:
        values = (place.conversation, digest(hashed(secret)), place.seq, encode(secret))
        yield Statement(
            "INSERT INTO journal_secrets VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", values
        )


def index_call_guards(
    place: Place, fact: CallFact, call: CallState, state: Conversation
) -> list[Statement]:
    """Index what later calls may ask about this one."""
    found: list[Statement] = []
    if not state.guards.taint and (taint := taint_from(place.seq, fact, call)):
        text = (
            "UPDATE conversations SET tainted_at = ?, tainted_by = ? "
            "WHERE id = ? AND tainted_at IS NULL"
        )
        found.append(Statement(text, (place.seq, indexable(taint.tool), place.conversation)))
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
            text = "UPDATE journal_writes SET has_notice = 0, told_at = ? WHERE call_id = ?"
            yield Statement(text, (place.seq, about))


def _write_ended(place: Place, fact: facts.CallResult, call: CallState) -> Statement:
    is_settlement = isinstance(fact, facts.CallSettled)
    # An agent's history takes a notice in by itself. A Toolbox has to deliver it.
    has_notice = bool(fact.late_notice and place.top_call)
    is_told = not has_notice and (bool(fact.late_notice) or not is_settlement)
    return Statement(
        "UPDATE journal_writes SET status = ?, worker = ?, known_at = ?, told_at = ?, is_late = ?, "
        "has_notice = ?, seq = COALESCE(?, seq) WHERE call_id = ?",
        (
            *(fact.outcome.applied or "no", _worker_after(fact, call), place.seq),
            *(place.seq if is_told else None, int(is_settlement or has_notice), int(has_notice)),
            *(None if is_settlement else place.seq, call.id),
        ),
    )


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
