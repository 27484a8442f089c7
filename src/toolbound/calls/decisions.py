"""What people decide: approvals, denials and unknown outcomes. The first decision wins."""

import functools
import inspect
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from toolbound.calls.approvals import preview, release_obsolete_approvals
from toolbound.calls.closing import cut_short
from toolbound.calls.deferral import end_if_due
from toolbound.calls.hooks import run_check, run_hook
from toolbound.calls.keys import key_of
from toolbound.calls.results import (
    MAX_ERROR_CHARACTERS,
    Refused,
    failure,
    settlement,
    success,
    trust_in_given,
)
from toolbound.calls.session import RunSession
from toolbound.calls.validate import validate
from toolbound.calls.validated import ValidatedCall
from toolbound.core.call import CallState, call_id_of
from toolbound.core.errors import (
    AlreadyDecided,
    CallError,
    Code,
    ConfigurationError,
    Conflict,
    NotAllowed,
    NotFound,
)
from toolbound.core.fact_parts import Outcome, Trust
from toolbound.core.facts import CallDecided, Fact
from toolbound.core.messages import JsonObject
from toolbound.core.principal import APPLICATION, Principal
from toolbound.core.redaction import as_secrets, texts_in
from toolbound.core.values import clean
from toolbound.core.views import Pending, pending_view
from toolbound.store.journal import Journal
from toolbound.store.store import Store
from toolbound.tools import callables
from toolbound.tools.encoding import encode_arguments
from toolbound.tools.tool import AnyTool
from toolbound.tools.validation import Invalid, parse

APPROVE_SCOPE = "approve"

log = logging.getLogger("toolbound")


@dataclass(frozen=True, slots=True)
class Decision:
    """What an `on_approval` callback may return when True or False is not enough."""

    approved: bool
    by: Principal | None = None
    reason: str = ""
    remember: bool | Literal["server"] = False  # "server" covers all of its MCP server's tools
    arguments: JsonObject | None = None


def objection(call: CallState, person: Principal | None) -> str:
    """Why this person may not decide on this call; empty if they may. None is the application."""
    approvers = call.checked.approvers if call.checked else ()
    owner = call.run.submitted.user
    is_over_budget = call.is_undecided and call.question and "budget" in call.question.questions
    if is_over_budget and person and person.is_same_user(owner):
        return "it is over a budget, so it needs someone other than the one who asked"
    return objection_to(person, owner, approvers)


def objection_to(person: Principal | None, owner: Principal, approvers: Sequence[str]) -> str:
    if person and person.tenant != owner.tenant:
        return "it belongs to another tenant"
    if approvers:
        if person is None or not person.scopes.issuperset(approvers):
            return f"it needs a person (by=) who holds {', '.join(approvers)}"
        return (
            "it needs a second person, not the one who asked" if person.is_same_user(owner) else ""
        )
    if person is None or person.is_same_user(owner) or APPROVE_SCOPE in person.scopes:
        return ""
    return f"it needs the user who asked, or a holder of the scope {APPROVE_SCOPE}"


def may_see(user: Principal | None, owner: Principal, approvers: Sequence[str]) -> bool:
    return user is None or user.is_same_user(owner) or not objection_to(user, owner, approvers)


def is_visible(user: Principal | None, call: Pending) -> bool:
    return may_see(user, call.user, call.approvers)


async def find_call(
    store: Store, call_id: str, by: Principal | None, user: Principal | None
) -> tuple[Journal, CallState]:
    """Find a call by its id or its question's. One beyond this person's reach is `NotFound`."""
    row, call_id = await store.run_of_call(call_id), call_id_of(call_id)
    journal = await store.journal(row.conversation)
    call = await journal.find_call(call_id) or (await store.fold_run(row))[0].calls[call_id]
    approvers = call.checked.approvers if call.checked else ()
    if not may_see(user, row.owner, approvers) or (by and by.tenant != row.owner.tenant):
        raise NotFound(f"there is no call {call_id}")
    return journal, call


async def shown_question(journal: Journal, call: CallState) -> Pending | None:
    """Show a call as a person is asked about it, if it was ever put to one or started."""
    has_record = call.question or call.started or call.status == "deferred"
    return pending_view(call, await journal.redactor()) if has_record else None


def demand_right(call: CallState, person: Principal | None) -> None:
    if reason := objection(call, person):
        raise NotAllowed(
            f"{person.id if person else 'the application'} may not decide on call {call.id}: "
            f"{reason}"
        )


async def record_decision(
    store: Store,
    journal: Journal,
    call: CallState,
    question_id: str,
    decision: Decision,
    session: RunSession | None,
    *,
    replaces: bool = False,
) -> None:
    """Approve or deny a call. With a session that has its tool, an edit is checked first.

    An edit changes the arguments that it names. If it `replaces` them, the others are dropped.
    """
    by, edited = decision.by, None
    if decision.approved or by:
        demand_right(call, by)
    if decision.approved and (decision.arguments or replaces) and call.is_undecided:
        assert call.checked
        kept = {} if replaces else call.checked.arguments
        edited, _ = await _edited(call, {**kept, **(decision.arguments or {})}, session)

    def propose() -> Sequence[Fact]:
        # Asked anew since this person looked, it is no longer the question that they answered.
        is_current = call.is_undecided and call.question_id == question_id
        if not is_current or time.time() >= call.expires:
            raise AlreadyDecided(f"call {call.id} {_fate(call)}")
        return [
            CallDecided(
                run=call.run.id,
                call=call.id,
                approved=bool(decision.approved),
                by=(by or APPLICATION).id,
                reason=clean(decision.reason or ""),
                remember=bool(decision.approved and decision.remember),
                arguments=edited,
                is_for_server=decision.remember == "server",
            )
        ]

    await journal.commit(propose, durable=True)
    assert call.question
    if decision.approved and (decision.remember or "unknown" in call.question.questions):
        await release_obsolete_approvals(store, journal, call)


def _fate(call: CallState) -> str:
    if call.decision and not call.decision.lapsed:
        verdict = "approved" if call.decision.approved else "denied"
        return f"was already {verdict} by {call.decision.by}"
    if call.status == "waiting" and time.time() < call.expires:
        return f"has been put to a person anew, as {call.question_id}"
    if call.status == "waiting":
        return "has expired"
    return "does not wait for approval"


class TriedEdit(NamedTuple):
    arguments: JsonObject | None  # None if nothing changes
    preview: str | None
    is_checked: bool  # by the tool's own hooks


async def try_edit(call: CallState, arguments: JsonObject, session: RunSession | None) -> TriedEdit:
    """Check the arguments that are to replace a call's, and preview them. Nothing is recorded."""
    edited, validated = await _edited(call, arguments, session)
    if not (validated and session):
        return TriedEdit(edited, None, False)
    try:
        shown = await preview(validated, session)
    except Refused:
        raise ConfigurationError("the preview of the edited call has failed") from None
    redactor = (await session.journal.redactor()).for_approver()
    return TriedEdit(edited, shown and redactor.text(shown), True)


async def _edited(
    call: CallState, arguments: JsonObject, session: RunSession | None
) -> tuple[JsonObject | None, ValidatedCall | None]:
    """Return the approver's arguments, None if nothing changes, and the call if it is checked."""
    assert call.checked
    tool = session.tools.by_name.get(call.tool) if session else None
    try:
        given = parse(encode_arguments(arguments))
        edited: JsonObject = tool.validate(given).given if tool else given
    except Invalid as faults:
        raise ConfigurationError(f"the edited arguments are invalid: {faults}") from None
    # Without the deps that the call was made with, its hooks would look in the wrong place.
    validated = None
    if tool and session and (session.caller.has_own_deps or not call.checked.own_deps):
        validated = await _check_edit(call, edited, session)
    return None if edited == call.checked.arguments else edited, validated


async def _check_edit(state: CallState, edited: JsonObject, session: RunSession) -> ValidatedCall:
    assert state.checked
    redactor = await session.journal.redactor()
    secret = texts_in([edited.get(name) for name in state.checked.secret])
    redactor.add(as_secrets(secret, lambda _: False))
    try:
        call = await validate(state, session, edited, state.checked.arguments)
        if call.tool.options.key:
            await key_of(call, session)
        if "conditions" in call.tool.hooks:
            await run_hook("conditions", call, session)
        await run_check(call, session)
    except Refused as refused:
        assert refused.outcome.error
        why = redactor.text(refused.outcome.error.message)
        raise ConfigurationError(f"the edited call would be refused: {why}") from None
    return call


async def resolve(
    store: Store,
    journal: Journal,
    call: CallState,
    outcome: Outcome,
    by: Principal | None,
    note: str,
) -> None:
    """Record a person's word on a write whose outcome is unknown."""
    if by:
        demand_right(call, by)
    await end_if_due(store, journal, call, None)
    if call.status == "deferred":
        raise Conflict(f"call {call.id} waits for its result: complete it")
    if call.started and call.is_started_write and call.status in ("started", "unknown"):
        if outcome.applied == "no":
            await demand_attempt_over(store, call)
        status = await store.worker.attempt_status(call.worker, call.id, call.started.timeout)
        if status == "reporting" and call.status == "started":
            raise Conflict(f"call {call.id} is still running")
        await journal.commit(lambda: [cut_short(call, "")] if call.status == "started" else [])

    def propose() -> Sequence[Fact]:
        if call.status != "unknown":
            how = call.settlement and f"was already settled ({call.settlement.how})"
            raise AlreadyDecided(f"call {call.id} {how or 'has no unknown outcome'}")
        return [settlement(call, outcome, "resolved", by=(by or APPLICATION).id, note=clean(note))]

    await journal.commit(propose, durable=True)
    await release_obsolete_approvals(store, journal, call)


async def demand_attempt_over(store: Store, call: CallState) -> None:
    """Refuse to free a write, and so let it be done again, beside an attempt that can land."""
    assert call.started
    status = await store.worker.attempt_status(call.worker, call.id, call.started.timeout)
    if status != "over":
        raise Conflict(f"call {call.id} {_MAY_YET_LAND[status]}")


_IS_RUNNING = (
    "is still running and may yet take effect: wait for it, or end the process that has it"
)
_MAY_YET_LAND = {
    "reporting": _IS_RUNNING,
    "paused": _IS_RUNNING,
    "uncertain": "may be still running in a process that has fallen silent: try again once its "
    "tool's timeout and half a minute have passed",
}


def resolved_outcome(call: CallState, happened: bool, result: Any, tool: AnyTool | None) -> Outcome:
    """Make the outcome that a person reports. Its result is bounded and judged like any other."""
    if not happened:
        error = CallError(Code.TOOL_FAILED, "A person confirmed that this did not take effect.")
        return failure(error, applied="no")
    started = call.started
    limit = started.max_result if started else MAX_ERROR_CHARACTERS
    trust: Trust = "neutral"
    if result is None:
        result = {"resolved": "A person confirmed that this took effect."}
    else:
        is_trusted = True if started and started.is_trusted else None
        trust = trust_in_given(result, is_trusted, (tool and tool.vocabulary) or ())
    try:
        return success(result, trust, limit, "read_result", call.id, "yes")
    except (ValueError, TypeError, RecursionError) as error:
        raise ConfigurationError(f"this result cannot be recorded: {error}") from error


async def ask_in_place(session: RunSession, calls: Sequence[CallState]) -> None:
    """Put each waiting call to the application's callback, which may also leave it waiting."""
    caller, callback = session.caller, session.caller.on_approval
    assert callback
    for call in list(calls):
        if call.status != "waiting" or call.question_id in caller.asked:
            continue
        caller.asked.add(call.question_id)
        async with caller.asking:
            try:
                shown = pending_view(call, await session.journal.redactor())
                question = functools.partial(callback, shown)
                answer = await callables.run(question, inspect.iscoroutinefunction(callback))
                if answer is None:
                    continue
                if not isinstance(answer, bool | Decision):
                    raise TypeError(f"expected True, False, None or a Decision, not {answer!r}")
                decision = Decision(answer) if isinstance(answer, bool) else answer
                await record_decision(
                    session.store, session.journal, call, shown.id, decision, session
                )
            except AlreadyDecided:
                continue
            except (NotAllowed, ConfigurationError) as error:
                log.warning("The answer of on_approval does not count: %s", error)
            except Exception:
                log.exception("on_approval failed; call %s still waits", call.id)
