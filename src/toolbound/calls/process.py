"""The one path that every call takes, from whatever source and through whatever interface.

    validate -> find its approval -> gather evidence -> decide -> act on the verdict

Other processes may work in the same conversation meanwhile. So a question and a claim are
recorded only if nothing that the verdict rests on has changed, and otherwise the call starts over.
"""

import math
import time
from collections.abc import Callable

from msgspec.structs import replace

from toolbound.calls import approvals
from toolbound.calls.approvals import Approval, find_approval, handover, with_edit_noted
from toolbound.calls.binding import with_idempotency_key
from toolbound.calls.budgets import is_over
from toolbound.calls.closing import close_run
from toolbound.calls.decide import Allow, Ask, Preview, Reject, Replay, UnderWay, Wait, decide
from toolbound.calls.deferral import deferral_of, end_if_due
from toolbound.calls.evidence import Evidence, Mode, gather_evidence
from toolbound.calls.execute import run_read
from toolbound.calls.hooks import guarded, run_check
from toolbound.calls.logs import advise
from toolbound.calls.middleware import observed
from toolbound.calls.order import Predecessor
from toolbound.calls.progress import announce_start, reports_of
from toolbound.calls.recover import recover_write, settle_by_retry
from toolbound.calls.results import (
    Refused,
    approval_required,
    deferred,
    duplicate,
    failure,
    finished,
    refusal,
    success,
    trust_in_value,
)
from toolbound.calls.session import RunSession
from toolbound.calls.validate import as_asked, validate, with_edit
from toolbound.calls.validated import RuntimeTool, ValidatedCall
from toolbound.calls.write import Write, claim_of
from toolbound.core.call import CallState
from toolbound.core.errors import CallError, Code, Deferred, NotFound
from toolbound.core.fact_parts import Outcome, Trust
from toolbound.core.facts import CallFact, CallStarted
from toolbound.core.ids import digest
from toolbound.core.reasons import Reason, describe
from toolbound.store.rates import Bucket, wait_needed
from toolbound.store.results import stored_result
from toolbound.tools.slots import Slot

# The facts that end a call, for the caller to append. None if it has to start over.
Step = list[CallFact] | None

_NEXT_TIME = {
    None: "",
    "asks": " If it is wanted a second time, call it again, and a person will be asked.",
    "runs": " If it is wanted a second time, call it again.",
}


@observed("call")
async def process_call(
    state: CallState, session: RunSession, predecessor: Predecessor = "done", mode: Mode = "run"
) -> list[CallFact]:
    """Take a call as far as it can go now, and return the facts that the caller must append.

    A question and a write record themselves, so there are none for those. Leaving the rest to the
    caller lets the reads of one turn share a transaction.
    """
    while not state.finished:
        if state.status == "deferred":
            await end_if_due(session.store, session.journal, state, session)
            break
        if state.started and state.is_started_write:
            await recover_write(state, session)
        elif (facts := await _step(state, session, predecessor, mode)) is None:
            await session.journal.refresh()
        else:
            if facts and state.child and not state.child.ended:
                reason = "its parent's call was refused"
                await close_run(session.store, session.journal, state.child, session.lease, reason)
            return facts
    return []


async def ask_in_advance(
    state: CallState, session: RunSession, predecessor: Predecessor
) -> CallState | None:
    """Put a call's question, if it has one, and run nothing. Return the call that waits.

    A refusal is not recorded, because the writes before this call may yet change it.
    """
    facts: Step = []
    while state.status == "proposed":
        if (facts := await _step(state, session, predecessor, "ask")) is not None:
            break
        await session.journal.refresh()
    outcome = getattr(facts[-1], "outcome", None) if facts else None
    asked = session.journal.state.calls.get(outcome.waits_for) if outcome else state
    return asked if asked and asked.status == "waiting" else None


async def _step(
    state: CallState, session: RunSession, predecessor: Predecessor, mode: Mode
) -> Step:
    if state.question and (own := Approval.of(state)):
        if error := approvals.denial(own, time.time()):
            return [finished(state, failure(error), claim=state.claim)]
        # A hook may know more of an unknown outcome by now. Other questions only a person answers.
        if not own.decision and predecessor != "failed" and "unknown" not in own.question.questions:
            return []
    try:
        position = session.journal.seq
        call = await validate(state, session)
        has_questions = state.question or session.journal.state.guards.has_questions
        approval = await find_approval(call, session) if has_questions else None
        call, refused_edit = as_asked(call, approval.question) if approval else call, None
        if approval and (edit := approval.edit_of(call)) is not None:
            try:
                edited = await with_edit(call, edit, approval.question.checked.arguments, session)
                evidence = await gather_evidence(edited, session, approval, predecessor, mode)
                return await _act(edited, evidence, session, mode, position)
            except Refused as refused:  # the call must not be lost to a slip of the approver's
                assert refused.outcome.error
                refused_edit = Reason("edit refused", detail=refused.outcome.error.message[:500])
        evidence = await gather_evidence(call, session, approval, predecessor, mode)
        if refused_edit:
            evidence = replace(evidence, refused_edit=refused_edit)
        return await _act(call, evidence, session, mode, position)
    except Refused as refused:
        return [finished(state, refused.outcome, refused.checked, claim=state.claim)]


async def _act(
    call: ValidatedCall, evidence: Evidence, session: RunSession, mode: Mode, position: int
) -> Step:
    state, approval = call.state, evidence.approval

    def is_current() -> bool:
        return session.journal.seq == position or not _is_stale(call, evidence, session, position)

    if not evidence.recovered and not is_current():
        return None
    match verdict := decide(call, evidence):
        case Allow() if mode != "ask":
            return await _run(call, verdict, evidence, session, is_current)
        case Ask(reasons) if mode != "early":
            return await _ask(call, reasons, evidence, session, is_current)
        case Wait(asked) if asked is not state:
            return [finished(state, approval_required(asked), call.checked)]
        case UnderWay(twin):
            # A Toolbox's caller can deliver the call again, and so wait with it.
            return _end(call, deferred(twin if state.is_direct else None), None)
        case Reject(error) if error.code in (Code.DENIED, Code.SKIPPED):
            return _end(call, failure(error), approval, shared=True)
        case Reject(error) if error.code == Code.BUDGET_EXHAUSTED and call.original:
            raise Refused(failure(error))  # it is the edit that does not fit
        case Reject(error):
            return _end(call, failure(error), None)
        case Replay():
            return _end(call, await _replayed(verdict, call, session), approval)
        case Preview(reasons) if mode != "ask":
            await run_check(call, session)
            outcome, would_ask = await _dry_run(call, session), describe(reasons, call.tool.name)
            return [finished(state, outcome, call.checked, would_ask=would_ask)]
    return []


def _is_stale(call: ValidatedCall, evidence: Evidence, session: RunSession, position: int) -> bool:
    """Tell whether this call, its twins or its tool's doubts have changed since `position`."""
    state, guards = call.state, session.journal.state.guards
    if state.finished or state.is_started_write or state.deferral:
        return True
    approval = evidence.approval
    if approval and approval != Approval.of(approval.call):
        return True
    if call.is_write and guards.changed_since(position, state.tool):
        return True
    minds_twins = call.is_write and not call.tool.options.repeatable
    may_ask = approval or evidence.declared or evidence.untrusted
    return bool(minds_twins or may_ask) and any(
        guards.changed_since(position, each) for each in (call.identity, call.proposed_identity)
    )


def _end(
    call: ValidatedCall, outcome: Outcome, approval: Approval | None, *, shared: bool = False
) -> list[CallFact]:
    """End a call that does not run, and with it an identical one whose approval it has used up."""
    state = call.state
    is_carried = approval is not None and approval.call.finished is not None
    used = approval.call.id if approval and is_carried else None
    may_close = approval is not None and approval.call.is_direct
    closed = handover(approval, state, outcome if shared else None) if may_close else []
    outcome = with_edit_noted(call, outcome)
    return [*closed, finished(state, outcome, call.checked, claim=state.claim, approval=used)]


async def _ask(
    call: ValidatedCall,
    reasons: tuple[Reason, ...],
    evidence: Evidence,
    session: RunSession,
    is_current: Callable[[], bool],
) -> Step:
    """Put the call to a person, unless it would be refused anyway."""
    state, approval = call.state, evidence.approval
    key = evidence.key.entries[0].digest if evidence.key else None
    if evidence.predecessor == "waiting" and approvals.repeats_a_question(call, key):
        return []
    await run_check(call, session)
    if outcome := await _over_rate(call, session, spend=False):
        return _end(call, outcome, None)
    question = await approvals.question_about(
        call,
        reasons,
        session,
        key=key,
        asked_before=state.times_asked,
        is_ahead=evidence.predecessor == "waiting",
        budgets=evidence.budgets,
        approval=approval.call.id if approval and approval.call is not state else None,
    )
    new = [*handover(approval, state), question]
    if not await session.journal.commit(lambda: new if is_current() else (), session.lease):
        return None
    advise(call.tool.name, reasons, session)
    return []


async def _run(
    call: ValidatedCall,
    allowed: Allow,
    evidence: Evidence,
    session: RunSession,
    is_current: Callable[[], bool],
) -> Step:
    """Run a call in one of its tool's slots. The check comes last, to see what others did."""
    state, approval, tool = call.state, evidence.approval, call.tool
    slot = await tool.take_slot() if tool.slots else Slot()
    if slot is None:
        outcome = refusal(Code.RATE_LIMITED, "Earlier calls of this tool are still running.", True)
        return _end(call, outcome, None)
    try:
        if tool.slots and not is_current():
            return None
        if "check" in tool.hooks:
            await run_check(call, session)
        if tool.options.rate and not state.child and (over := await _over_rate(call, session)):
            return _end(call, over, None)
        used = approval.call.id if approval else None
        if call.is_write:
            call = await guarded(
                "binding", with_idempotency_key(call, allowed.idempotency_key), call, session
            )
            claim = _first_claim(call, allowed, evidence, session)
            has_run = await Write(call, session, claim).perform(
                is_current, slot, handover(approval, state)
            )
            if allowed.retry_of and state.applied == "yes":
                await settle_by_retry(allowed.retry_of, state, session)
            return [] if has_run else None
        if approval and not state.started:  # an approval is used once, whoever else has seen it
            new = [*handover(approval, state), claim_of(call, session, 1, used)]
            if not await session.journal.commit(lambda: new if is_current() else (), session.lease):
                return None
        return await _read(call, session, slot)
    finally:
        slot.release()
        session.journal.under_way.pop(state.id, None)


def _first_claim(
    call: ValidatedCall, allowed: Allow, evidence: Evidence, session: RunSession
) -> CallStarted:
    used = evidence.approval.call.id if evidence.approval else None
    claim = claim_of(call, session, 1, used, evidence.key.entries if evidence.key else ())
    if not (allowed.may_be_replayed or evidence.budgets or evidence.frees):
        return claim
    # What is over a budget here has been approved. The rest is checked again as it is counted.
    charges = tuple(replace(state.charge, may_pass=is_over(state)) for state in evidence.budgets)
    return replace(
        claim, may_be_replayed=allowed.may_be_replayed, charges=charges, frees=evidence.frees
    )


async def _read(call: ValidatedCall, session: RunSession, slot: Slot) -> list[CallFact]:
    began, claim = time.monotonic(), call.state.claim
    announce_start(call, session)
    outcome: Outcome | Deferred | None
    if isinstance(call.tool, RuntimeTool):
        try:
            outcome, attempts = await call.tool.perform(call, session), 1
        except Refused as refused:
            outcome, attempts = refused.outcome, 1
    else:
        outcome, attempts = await run_read(call, session, slot)
    if outcome is None:
        return []
    if isinstance(outcome, Deferred):
        return [deferral_of(call, outcome, session, claim, attempts)]
    outcome, seconds = with_edit_noted(call, outcome), round(time.monotonic() - began, 6)
    if child := call.state.child:  # it may have worked before a pause too
        seconds = max(seconds, round(child.seconds, 6))
    ended = finished(
        call.state, outcome, call.checked, claim=claim, attempts=attempts, seconds=seconds
    )
    return [replace(ended, progress=reports_of(call)) if call.context.on_progress else ended]


async def _replayed(replay: Replay, call: ValidatedCall, session: RunSession) -> Outcome:
    repeat_of = replay.earlier if replay.is_identical else None
    database, user = session.store.database, call.context.user
    try:
        stored = await stored_result(database, replay.earlier, user, whole=replay.as_own)
    except NotFound:  # erased since
        return duplicate(None, repeat_of, _NEXT_TIME[replay.next_time])
    first = stored.outcome
    if replay.as_own:
        whole = stored.whole if first.size else None
        return replace(first, applied=None, repeat_of=repeat_of, whole=whole)
    return duplicate(first, repeat_of, _NEXT_TIME[replay.next_time])


async def _dry_run(call: ValidatedCall, session: RunSession) -> Outcome:
    tool = call.tool
    value = {"dry_run": "Nothing was changed.", "preview": await approvals.preview(call, session)}
    # The real result would taint the conversation, so later calls are judged as they would be.
    trust: Trust = "untrusted" if trust_in_value(tool, None) == "untrusted" else "neutral"
    return success(value, trust, tool.options.max_result, session.tools.reader, call.state.id)


async def _over_rate(
    call: ValidatedCall, session: RunSession, *, spend: bool = True
) -> Outcome | None:
    """Return the refusal of a call that is over one of its tool's rates, or else count it."""
    tool, user = call.tool, call.context.user
    buckets = [
        Bucket(
            digest(tool.name, rate.calls, rate.seconds, rate.per_user and (user.tenant, user.id)),
            rate.calls,
            rate.seconds,
        )
        for rate in set(tool.options.rate)
    ]
    if not buckets or not (
        wait := await wait_needed(session.store.database, sorted(buckets), spend=spend)
    ):
        return None
    message = f"{tool.name} has been called too often."
    return failure(CallError(Code.RATE_LIMITED, message, True, math.ceil(wait * 1000)))
