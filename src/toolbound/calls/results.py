"""Turning what a tool returned or raised into the one result that the model reads."""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec.structs import replace

from toolbound.core.call import CallState
from toolbound.core.errors import CallError, Code, ToolError
from toolbound.core.fact_parts import Applied, Checked, Outcome, Trust
from toolbound.core.facts import CallFinished, CallSettled, CallStarted
from toolbound.core.messages import JsonObject
from toolbound.core.redaction import MASK
from toolbound.core.results import (
    bounded_error,
    content_as_json,
    cut_content,
    error_content,
    marked,
    to_json,
)
from toolbound.core.trust import addresses_in
from toolbound.core.values import clean
from toolbound.tools.annotations import holds_only
from toolbound.tools.encoding import encode_result
from toolbound.tools.tool import AnyTool

MAX_ERROR_CHARACTERS = 20_000
LONGEST_OWN_REFUSAL = 300
ARGUMENTS_IN_A_NOTICE = 2000


class Refused(Exception):
    """Raised where validation or one of a tool's hooks refuses a call."""

    def __init__(self, outcome: Outcome, checked: Checked | None = None) -> None:
        self.outcome = outcome
        self.checked = checked  # as far as the arguments could be read


def failure(
    error: CallError | ToolError,
    limit: int = MAX_ERROR_CHARACTERS,
    applied: Applied | None = None,
    trust: Trust = "neutral",
) -> Outcome:
    told = CallError(
        clean(str(error.code)), clean(error.message), error.retryable, error.retry_after_ms
    )
    told = bounded_error(told, limit, trust == "untrusted")
    return Outcome(error_content(told, None, trust == "untrusted"), told, trust, applied=applied)


def refusal(code: str, message: str, retryable: bool = False) -> Outcome:
    return failure(CallError(code, message, retryable))


def success(
    value: Any, trust: Trust, limit: int, reader: str, call_id: str, applied: Applied | None = None
) -> Outcome:
    """Encode, mark and bound a value. Raises if it cannot be encoded."""
    text, is_text, media = encode_result(value)
    content = text
    if trust == "untrusted" and len(text) <= limit:
        content = marked(to_json(text) if is_text else text)
    if len(content) <= limit:
        return Outcome(content, None, trust, is_text, applied=applied, media=media)
    content = cut_content(reader, call_id, text, is_text, trust == "untrusted", limit)
    return Outcome(content, None, trust, is_text, len(text), applied, media, whole=text)


def trust_in_value(tool: AnyTool, value: Any) -> Trust:
    if tool.options.trusted is not None:
        return "trusted" if tool.options.trusted else "untrusted"
    words = tool.vocabulary
    return "trusted" if words is not None and holds_only(value, words) else "untrusted"


def trust_in_given(value: Any, trusted: bool | None, vocabulary: Iterable[str] | None) -> Trust:
    """Judge a result that came from outside. Unless declared trusted, it vouches for nothing."""
    if trusted is not None:
        return "trusted" if trusted else "untrusted"
    is_closed = vocabulary is not None and holds_only(value, frozenset(vocabulary))
    return "neutral" if is_closed else "untrusted"


def trust_in_error(
    tool: AnyTool, error: ToolError, arguments: JsonObject, *, is_hook: bool = False
) -> Trust:
    """Judge an error by what was declared: on the error itself, or else on its tool.

    With neither, a hook speaks for the application, and so does a write whose result has no room
    for text. That is believed only of a short refusal that names no new address.
    """
    declared = tool.options.trusted if error.trusted is None else error.trusted
    # An MCP or OpenAPI tool relays its server's errors, whatever a `result` hook makes of values.
    is_relayed = tool.contract.definition is not None and "result" in tool.hooks
    is_own_write = tool.effect == "write" and not is_relayed
    if declared is None and (is_hook or (is_own_write and tool.vocabulary is not None)):
        text, given = f"{error.code} {error.message}", to_json(arguments)
        declared = len(text) <= LONGEST_OWN_REFUSAL and all(
            address in given for address in _addresses(text)
        )
    return "neutral" if declared else "untrusted"


def _addresses(text: str) -> list[str]:
    mail = [word.strip(".,;:!?()<>\"'") for word in text.split() if "@" in word]
    return [*addresses_in(text), *mail]


def duplicate(first: Outcome | None, repeat_of: str | None, advice: str = "") -> Outcome:
    """Make `DUPLICATE`, with the first call's result if there is one that this user may see."""
    message = f"This was already done, so this call was not run.{advice}"
    if first is None or first.error:
        return replace(refusal(Code.DUPLICATE, message), repeat_of=repeat_of)
    error = CallError(Code.DUPLICATE, f"{message} See first_result.")
    trust: Trust = "untrusted" if first.trust == "untrusted" else "neutral"
    return Outcome(error_content(error, content_as_json(first)), error, trust, repeat_of=repeat_of)


def approval_required(asked: CallState, is_behind: bool = False) -> Outcome:
    what = "an earlier call of this turn" if is_behind else "this"
    message = (
        f"A person has to approve {what} first (request {asked.question_id}). This was not run. "
        "Once it is approved, make the same call again."
    )
    return replace(refusal(Code.APPROVAL_REQUIRED, message), waits_for=asked.id)


def deferred(waiting: str | None, is_behind: bool = False, is_inside: bool = False) -> Outcome:
    """Make a Toolbox's answer while the call `waiting` has no result yet."""
    if is_behind:
        message = (
            "An earlier call of this turn is still under way, so this was not run. Make it again "
            "once you have been told that call's result."
        )
    elif is_inside:
        message = "This waits for a result from elsewhere. Make the same call again later."
    else:
        message = "This is under way. Do not call it again: you will be told its result later."
    return replace(refusal(Code.DEFERRED, message), waits_for=waiting)


def in_background(call: CallState, is_behind: bool) -> Outcome:
    """Make what an agent's model is told in place of the result of a call that it detaches."""
    statuses = {each.status for each in call.with_inner_calls()}
    awaited = "a person's approval" if "waiting" in statuses else "its result"
    message = (
        f"This is not done yet: it waits for {'an earlier call' if is_behind else awaited}, and "
        "goes on by itself. Do not call it again. You will be told how it ends."
    )
    return Outcome(to_json({"under_way": {"id": call.id, "message": message}}))


def _described(call: CallState) -> str:
    """Name a call as the model made it, since middleware may have added what it must not see."""
    if call.started and (edit := told_edit_of(call.started)) is not None:
        return f"{call.tool}({as_told(edit, call.started.checked)})"
    return f"{call.tool}({call.raw_arguments[:ARGUMENTS_IN_A_NOTICE]})"


def told_edit_of(started: CallStarted) -> JsonObject | None:
    """Return a started call's arguments as the model may know them, if a person changed any."""
    if started.is_rewritten:
        return started.told_edit
    return started.checked.arguments if started.original else None


def as_told(arguments: JsonObject, checked: Checked) -> str:
    shown = {name: MASK if name in checked.secret else value for name, value in arguments.items()}
    return to_json(shown)[:ARGUMENTS_IN_A_NOTICE]


def late_notice(call: CallState, outcome: Outcome) -> str:
    """Word what the model is told of a write whose outcome has become known."""
    if outcome.applied == "unknown" or not call.checked:
        return ""
    verdict = "did take effect" if outcome.applied == "yes" else "did not take effect"
    return (
        f"The outcome of the earlier call {_described(call)} is now known: it "
        f"{verdict}. Its result: {content_as_json(outcome)}"
    )


def finished(
    call: CallState,
    outcome: Outcome,
    checked: Checked | None = None,
    *,
    claim: int = 0,
    attempts: int = 0,
    seconds: float = 0.0,
    **details: Any,
) -> CallFinished:
    """Make the fact that gives a call its result, with a notice if the model has gone on."""
    checked = checked or call.checked
    if call.detached or (call.deferral and call.deferral.tells_model):
        details["late_notice"] = (
            f"The call {_described(call)}, which was under way, has ended. "
            f"{outcome.notice and outcome.notice + '. '}Its result: {content_as_json(outcome)}"
        )
    fact = CallFinished(
        run=call.run.id,
        call=call.id,
        outcome=outcome,
        checked=checked,
        claim=claim,
        attempts=attempts,
        seconds=seconds,
    )
    return replace(fact, **details) if details else fact


def settlement(
    call: CallState,
    outcome: Outcome,
    how: Literal["late result", "reconciled", "resolved", "completed"],
    **details: Any,
) -> CallSettled:
    """Make the fact that says what was learnt later of a write, with a notice for the model."""
    notice, outcome = late_notice(call, outcome), replace(outcome, is_secret=call.has_secret_result)
    return CallSettled(
        run=call.run.id, call=call.id, outcome=outcome, how=how, late_notice=notice, **details
    )
