"""Calls that end elsewhere: handing one on, and ending it by its result or its timeout."""

import time
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from toolbound.calls.approvals import release_obsolete_approvals, with_edit_noted
from toolbound.calls.execute import outcome_of_value
from toolbound.calls.hooks import guarded
from toolbound.calls.middleware import Rewritten, hooked, rewrite_text
from toolbound.calls.results import (
    Refused,
    failure,
    finished,
    late_notice,
    refusal,
    settlement,
    success,
    trust_in_given,
)
from toolbound.calls.session import RunSession
from toolbound.calls.validate import validate
from toolbound.calls.validated import ValidatedCall
from toolbound.core.call import CallState
from toolbound.core.errors import CallError, Code, Deferred, Stop, ToolError
from toolbound.core.fact_parts import Applied, Outcome, ResultRules, Trust
from toolbound.core.facts import CallCompleted, CallDeferred, CallFact
from toolbound.core.principal import APPLICATION
from toolbound.core.values import clean
from toolbound.store.journal import Journal
from toolbound.store.store import Store
from toolbound.tools.encoding import Encoded

_NO_RESULT = "No result has come in time."
_WITHHELD = "The user's answer was withheld."
_UNKNOWN = (
    f"{_NO_RESULT} It may or may not take effect. Do not repeat it: tell the user that a person "
    "has to check."
)


def deferral_of(
    call: ValidatedCall, raised: Deferred, session: RunSession, claim: int, attempts: int
) -> CallDeferred:
    tool, options = call.tool, call.tool.options
    is_rewritten = tool.asks_user and any(hooked(session.caller.middleware, "prompt"))
    rules = ResultRules(
        limit=options.max_result,
        reader=session.tools.reader,
        trusted=options.trusted,
        has_hook=is_rewritten or "result" in tool.hooks,
        vocabulary=None if tool.vocabulary is None else tuple(sorted(tool.vocabulary)),
        schema=tool.contract.result_schema,
    )
    return CallDeferred(
        run=call.state.run.id,
        call=call.state.id,
        checked=call.checked,
        expires=time.time() + ((tool.is_external and tool.own_timeout) or raised.timeout),
        rules=rules,
        note=clean(raised.note),
        notice=with_edit_noted(call, Outcome("")).notice,
        claim=claim,
        attempts=attempts,
        is_external=tool.is_external,
        asks_user=tool.asks_user,
        is_background=options.background,
        tells_model=call.state.is_direct and session.caller.model_in_loop,
    )


async def end_if_due(
    store: Store, journal: Journal, state: CallState, session: RunSession | None
) -> None:
    """End a deferred call whose result has come, or whose time is up."""

    def time_out() -> list[CallFact]:
        if state.status != "deferred" or not state.waits_until or time.time() < state.waits_until:
            return []
        if state.is_started_write:
            return _ending(
                state, failure(CallError(Code.OUTCOME_UNKNOWN, _UNKNOWN), applied="unknown")
            )
        return _ending(state, refusal(Code.TIMEOUT, _NO_RESULT, retryable=True))

    await journal.commit(time_out)
    is_over = False
    if state.completion and state.started:
        status = await store.worker.attempt_status(state.worker, state.id, state.started.timeout)
        is_over = status == "over"
    if has_unused_result(state, is_over):
        await take_completion(store, journal, state, session)


async def give_up(journal: Journal, state: CallState, why: str) -> None:
    """End a deferred call whose result will not come. A write's outcome is then unknown."""
    is_write = state.is_started_write
    told = f"It may or may not have taken effect. Do not repeat it. What is known: {why}"
    error = CallError(Code.OUTCOME_UNKNOWN, told) if is_write else CallError(Code.TOOL_FAILED, why)
    outcome = failure(error, _rules_of(state).limit, _applied(state, "unknown"), "untrusted")
    await journal.commit(lambda: _ending(state, outcome) if state.status == "deferred" else [])


def has_unused_result(state: CallState, is_attempt_over: bool = False) -> bool:
    """Tell whether a result has come that can be taken now. Whoever brought it may have died."""
    if not state.completion or (state.completion.error and state.worker and not is_attempt_over):
        return False  # an attempt that may still be running can outdo an error
    is_guessed = state.settlement is not None and state.settlement.how in ("resolved", "reconciled")
    return is_guessed or state.status in ("started", "deferred", "unknown")


async def take_completion(
    store: Store, journal: Journal, state: CallState, session: RunSession | None
) -> None:
    """Make the result that was given to `complete` the call's own.

    If that takes a `result` hook and no session has it, this is left to a process that does. An
    unknown outcome cannot wait for that, and is settled without the value.
    """
    given = state.completion
    assert given
    outcome = await _outcome_of(given, state, journal, session)
    if outcome is None and (state.finished or session):
        outcome = without_value(state)
    if outcome:
        await journal.commit(lambda: _ending(state, outcome), durable=True)
        await release_obsolete_approvals(store, journal, state)


def without_value(state: CallState) -> Outcome:
    """Make the outcome of a completed call whose result cannot be put through its tool's hook."""
    value = {"completed": "This is done, but its result is not available."}
    return success(value, "neutral", 1000, "", state.id, _applied(state, "yes"))


def _ending(state: CallState, outcome: Outcome) -> list[CallFact]:
    if state.finished:
        is_settled = state.settlement and state.settlement.how == "completed"
        by = state.completion.by if state.completion else ""
        return [] if is_settled else [settlement(state, outcome, "completed", by=by)]
    deferral = state.deferral
    # A Toolbox's caller may have died before it was told that the write is under way.
    is_unannounced = not deferral and state.is_direct and state.is_started_write
    return [
        finished(
            state,
            replace(outcome, notice=deferral.notice) if deferral else outcome,
            claim=state.claim,
            attempts=deferral.attempts if deferral else state.claim,
            seconds=round(time.time() - deferral.at, 6) if deferral else 0.0,
            late_notice=late_notice(state, outcome) if is_unannounced else "",
        )
    ]


def _applied(state: CallState, applied: Applied) -> Applied | None:
    return applied if state.is_started_write else None


def _rules_of(state: CallState) -> ResultRules:
    if state.deferral:
        return state.deferral.rules
    started = state.started
    assert started
    trusted = started.is_trusted or None
    return ResultRules(started.max_result, trusted=trusted, has_hook=started.has_result_hook)


async def _outcome_of(
    given: CallCompleted, state: CallState, journal: Journal, session: RunSession | None
) -> Outcome | None:
    rules, applied = _rules_of(state), _applied(state, "yes")
    if given.error:
        is_trusted = rules.trusted if given.is_error_trusted is None else given.is_error_trusted
        trust: Trust = "neutral" if is_trusted else "untrusted"
        return failure(given.error, rules.limit, _applied(state, "no"), trust)
    if (text := await journal.lookups.given_result(state.id)) is None:
        return None  # another process has just taken it
    value = text if given.is_text else msgspec.json.decode(text)
    added_by = ""
    if rules.has_hook:
        call = await _with_its_tool(state, session) if session else None
        if not (call and session):
            return None
        try:
            if call.tool.asks_user:
                hooks = _as_a_prompt(value, call, session)
                value, added_by = await guarded("middleware", hooks, call, session, _WITHHELD)
        except Refused as refused:
            return refused.outcome
        if "result" in call.tool.hooks or not call.tool.asks_user:
            value = [value, *given.media] if given.media else _typed(value, call)
            return await outcome_of_value(value, call, session, applied)
    # Decoding would round a long decimal, so JSON goes on as it was given.
    shown = value if given.is_text else Encoded(text)
    trust = "untrusted" if added_by else trust_in_given(value, rules.trusted, rules.vocabulary)
    outcome = success(shown, trust, rules.limit, rules.reader, state.id, applied)
    if state.deferral and state.deferral.asks_user and not added_by:
        # Someone else may answer for the user, but their words are not the user's.
        is_own = given.by in (APPLICATION.id, state.run.submitted.user.id)
        outcome = replace(outcome, is_users_words=is_own, trust="trusted" if is_own else "neutral")
    return replace(outcome, media=given.media)


async def _as_a_prompt(answer: str, call: ValidatedCall, session: RunSession) -> Rewritten[str]:
    """Put an answer to `ask_user` through the hooks that the user's other words pass."""
    try:
        return await rewrite_text(session.caller.middleware, "prompt", answer, call.context)
    except Stop as stop:
        raise ToolError(Code.DENIED, _WITHHELD) from stop


async def _with_its_tool(state: CallState, session: RunSession) -> ValidatedCall | None:
    try:
        return await validate(state, session, state.checked.arguments if state.checked else None)
    except Refused:
        return None


def _typed(value: Any, call: ValidatedCall) -> Any:
    """Give a `result` hook the type that the tool declares, as a returned value would have."""
    if declared := call.tool.contract.result_type:
        with suppress(ValueError):  # then the hook sees it as it was given
            return declared.validate_python(value)
    return value
