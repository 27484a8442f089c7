"""Questions for a person: putting one, finding its answer, and dropping one that is obsolete."""

import time
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from toolbound.calls.hooks import guarded
from toolbound.calls.origin import origin_of
from toolbound.calls.results import approval_required, as_told, finished
from toolbound.calls.session import RunSession
from toolbound.calls.trust import sources_of, with_sources_named
from toolbound.calls.validated import ValidatedCall
from toolbound.core.call import APPROVAL_SECONDS, CallState, reasons_of
from toolbound.core.errors import CallError, Code, DamagedRecord, NotFound
from toolbound.core.fact_parts import Outcome
from toolbound.core.facts import CallDecided, CallFact, CallHeld, ReasonsLifted
from toolbound.core.messages import JsonObject
from toolbound.core.precedents import placement_of
from toolbound.core.reasons import Reason, kinds_of
from toolbound.core.values import clean
from toolbound.store.guard_indexes import edit_digest
from toolbound.store.journal import Journal
from toolbound.store.store import Store
from toolbound.tools.encoding import encode_result

MAX_PREVIEW_CHARACTERS = 20_000


class Approval(NamedTuple):
    """A question and its answer, as they stood at one moment."""

    call: CallState  # the call that was asked about
    question: CallHeld
    decision: CallDecided | None

    @classmethod
    def of(cls, call: CallState) -> "Approval | None":
        return cls(call, call.question, call.decision) if call.question else None

    @property
    def is_given(self) -> bool:
        """Tell whether a person has said yes."""
        return self.decision is not None and self.decision.approved and not self.decision.lapsed

    def edit_of(self, call: ValidatedCall) -> JsonObject | None:
        """Return the arguments that were approved, if a person changed them from this call's."""
        if not (self.decision and self.decision.approved) or call.state.started:
            return None
        if self.decision.arguments is not None:
            return self.decision.arguments
        is_edited = self.question.fingerprint != call.arguments.fingerprint()
        asked = self.question.checked.arguments
        return asked if is_edited and asked != call.arguments.given else None


def denial(approval: Approval, now: float) -> CallError | None:
    """Return the answer to a call that a person refused, or on which nobody acted in time."""
    decision = approval.decision
    if decision and not decision.approved:
        reason = decision.reason and f" Their reason: {clean(decision.reason)}"
        return CallError(Code.DENIED, f"A person denied this call, so it was not run.{reason}")
    if now >= approval.call.expires and not approval.call.started:
        return CallError(Code.DENIED, "The request for approval expired, so this call was not run.")
    return None


async def find_approval(call: ValidatedCall, session: RunSession) -> Approval | None:
    """Return a call's own question, or else that of an identical call whose place it takes.

    In a Toolbox, making the identical call again is how an approved one goes on. Anywhere, an
    approval that was given for a skipped call serves the next try in that run.
    """
    state, journal = call.state, session.journal
    if state.question or state.started:
        return Approval.of(state)
    if not state.is_direct and not call.is_write:
        return None
    edited = edit_digest(state, call.arguments.given)
    root = state.run.root.id
    found = []
    for call_id in await journal.lookups.questions_like(
        call.proposed_identity, edited, root, state.is_direct
    ):
        earlier = await journal.find_call(call_id)
        if (
            earlier
            and earlier is not state
            and _is_open(earlier)
            and (approval := Approval.of(earlier))
            and not _is_for_another_request(approval, call)
        ):
            found.append(approval)
    found.sort(key=lambda each: each.question.checked.bindings != call.checked.bindings)
    return found[0] if found else None


def _is_for_another_request(approval: Approval, call: ValidatedCall) -> bool:
    """Tell whether an identical call's question, or its answer, must be left to that call."""
    asked, here, there = approval.question, placement_of(call.state), placement_of(approval.call)
    has_other_id = (
        bool(here.request_id and there.request_id) and here.request_id != there.request_id
    )
    if denial(approval, time.time()):  # a call that did not happen is no precedent
        denied_at = approval.decision.at if approval.decision else asked.expires
        message = call.state.run.root.submitted
        return has_other_id or (message.kind == "begun" and message.at > denied_at)
    has_deps = asked.checked.own_deps or call.checked.own_deps
    return has_other_id and (has_deps or asked.checked.bindings != call.checked.bindings)


def _is_open(call: CallState) -> bool:
    error = call.finished and call.finished.outcome.error
    return error.code == Code.SKIPPED if error else not (call.started or call.finished)


def repeats_a_question(call: ValidatedCall, key: str | None) -> bool:
    """Tell whether a write would only repeat one of its turn that a person was asked about."""
    for earlier in call.state.run.turn_calls if call.is_write else ():
        if (asked := earlier.question) and not earlier.finished and earlier.tool == call.state.tool:
            is_identical = asked.fingerprint == call.arguments.fingerprint()
            if (key and asked.key == key) or (is_identical and not call.tool.options.repeatable):
                return True
    return False


def handover(
    approval: Approval | None, to: CallState, outcome: Outcome | None = None
) -> list[CallFact]:
    """Return the fact that ends an identical call whose question or answer this call takes over.

    It gets `outcome` if one is given, and otherwise points to its successor.
    """
    if approval is None or approval.call is to or approval.call.finished:
        return []
    return [finished(approval.call, outcome or approval_required(to))]


def with_edit_noted(call: ValidatedCall, outcome: Outcome) -> Outcome:
    if call.told_edit is None:
        return outcome
    shown = as_told(call.told_edit, call.checked)
    return replace(outcome, notice=f"The approver changed the arguments to {shown}")


async def question_about(
    call: ValidatedCall, reasons: Sequence[Reason], session: RunSession, **details: Any
) -> CallHeld:
    """Make the fact that puts a call to a person. Raises `Refused` if its preview fails."""
    given = call.arguments.given
    filled = call.tool.contract.signature.with_made_defaults(given, call.arguments.values)
    return CallHeld(
        run=call.state.run.id,
        call=call.state.id,
        checked=call.checked,
        questions=kinds_of(reasons),
        reasons=await with_sources_named(reasons, call, session),
        revision=call.tool.revision,
        fingerprint=call.arguments.fingerprint(),
        original=call.original,
        origin=origin_of(call, session),
        filled=None if filled == given else filled,
        preview=await preview(call, session),
        sources=await sources_of(call, session),
        expires=time.time() + APPROVAL_SECONDS,
        is_background=call.tool.options.background,
        server=call.tool.server,
        **details,
    )


async def preview(call: ValidatedCall, session: RunSession) -> str | None:
    async def shown() -> str | None:
        value = await call.tool.hooks["preview"](call.arguments.values, call.context)
        return None if value is None else encode_result(value)[0]

    text = (
        await guarded("preview", shown(), call, session) if "preview" in call.tool.hooks else None
    )
    if text and len(text) > MAX_PREVIEW_CHARACTERS:
        text = (await session.journal.redactor()).text(text)  # or the cut might halve a secret
        return f"{text[:MAX_PREVIEW_CHARACTERS]} [cut from {len(text)} characters]"
    return text


async def release_obsolete_approvals(store: Store, journal: Journal, cause: CallState) -> None:
    """Let go on the calls whose questions were answered by what just happened to another call.

    Those under the same key may be in any conversation.
    """
    scope, keys = cause.run.root.scope, cause.key_digests
    for conversation, call_id in await journal.lookups.questions_on_tool(scope, cause.tool, keys):
        try:
            theirs = journal if conversation == journal.id else await store.journal(conversation)
            if waiting := await theirs.find_call(call_id):
                await release_if_obsolete(theirs, [waiting])
        except (NotFound, DamagedRecord):
            continue  # that conversation's trouble is not this one's


async def release_if_obsolete(journal: Journal, calls: Iterable[CallState]) -> None:
    """Drop the reasons that no longer hold. A call with none left is judged afresh."""
    for call in list(calls):
        question = call.question
        if call.status != "waiting" or not question or time.time() >= call.expires:
            continue
        remaining = await _remaining_reasons(journal, call, question)
        fact: CallFact
        if not remaining:
            fact = CallDecided(run=call.run.id, call=call.id, approved=True, by="", lapsed=True)
        elif len(remaining) < len(question.reasons):
            fact = ReasonsLifted(run=call.run.id, call=call.id, remaining=remaining)
        else:
            continue
        await journal.commit(partial(_if_still_asked, call, question, fact))


def _if_still_asked(call: CallState, question: CallHeld, fact: CallFact) -> list[CallFact]:
    return [fact] if call.question is question and call.status == "waiting" else []


async def _remaining_reasons(
    journal: Journal, call: CallState, question: CallHeld
) -> tuple[Reason, ...]:
    reasons = reasons_of(question)
    about = [reason.subject for reason in reasons if reason.kind == "unknown"]
    writes = await journal.lookups.writes(about)
    twins = [writes.get(reason.subject) for reason in reasons if reason.cause == "same write"]
    if any(twin and twin.status == "yes" for twin in twins):
        return ()  # most likely a DUPLICATE now, whatever else there was to approve
    is_any_in_doubt = "" in about and await _has_doubts(journal, call, question)

    def holds(reason: Reason) -> bool:
        if reason.kind != "unknown":
            target = question.origin.target if question.origin else ""
            return not journal.state.guards.remembers(reason.kind, call, question.server, target)
        if not (write := writes.get(reason.subject)):  # deleted, or not named by format 1
            return bool(reason.subject) or is_any_in_doubt
        is_passed = write.is_passed and reason.cause == "other write"
        return write.status in ("started", "unknown") and not is_passed

    return tuple(filter(holds, reasons))


async def _has_doubts(journal: Journal, call: CallState, question: CallHeld) -> bool:
    writes = await journal.lookups.earlier_writes(call.run.root.scope, call.tool, "")
    uses = await journal.lookups.key_uses([question.key]) if question.key else []
    return bool(writes.in_doubt) or any(use.status in ("started", "unknown") for use in uses)
