"""From a proposal to a `ValidatedCall`: look up the tool, authorize, parse, validate and bind."""

import dataclasses
import time
from collections.abc import Iterable

from msgspec.structs import replace

from toolbound.calls.binding import bind
from toolbound.calls.hooks import guarded
from toolbound.calls.logs import log_failure
from toolbound.calls.middleware import hooked, run_middleware
from toolbound.calls.results import Refused, failure, refusal
from toolbound.calls.session import RunSession
from toolbound.calls.validated import RuntimeTool, ValidatedCall
from toolbound.core.background import in_thread
from toolbound.core.call import CallState
from toolbound.core.errors import CallError, Code
from toolbound.core.fact_parts import Checked, Outcome
from toolbound.core.facts import CallHeld
from toolbound.core.messages import JsonObject
from toolbound.core.principal import Principal
from toolbound.core.results import to_json
from toolbound.core.values import copied
from toolbound.tools.context import Context
from toolbound.tools.encoding import encode_arguments
from toolbound.tools.repair import is_shallow
from toolbound.tools.tool import AnyTool, Arguments
from toolbound.tools.validation import Invalid, parse

NOT_AVAILABLE = "This tool is not available to this user."
REPAIRS_KEPT = 100


async def validate(
    state: CallState,
    session: RunSession,
    edited: JsonObject | None = None,
    asked: JsonObject | None = None,
) -> ValidatedCall:
    """Validate a call as proposed, or as a person has `edited` what was `asked`. Raises `Refused`.

    Authorization comes first, because validation's messages would describe a tool that this
    user may not see.
    """
    tool = session.tools.by_name.get(state.tool)
    # If the user has lost a hand-off, the first agent's tool of that name is another tool.
    if tool is None or not (state.agent in ("", state.run.agent) or state.detached):
        raise await _no_such_tool(state, session)
    if edited is None and state.started:
        edited = state.started.checked.arguments
    text = state.raw_arguments if edited is None else to_json(edited)
    if state.refusal:
        raise _refused(failure(state.refusal), state, tool, text)
    user = (
        await _current_user(state, tool, session) if session.caller.current_scopes else session.user
    )
    if not tool.is_offered(user, state.run.submitted.only):
        raise _refused(refusal(Code.FORBIDDEN, NOT_AVAILABLE), state, tool, text)
    try:
        arguments = proposed = tool.validate(parse(text))
        if session.caller.middleware and not (tool.is_builtin or state.started or state.deferral):
            changed = await _through_middleware(state, tool, arguments, user, session)
            if edited is None:
                arguments = changed
            else:
                _refuse_overruled_edit(asked or {}, arguments.given, changed.given)
    except Refused:
        raise
    except Invalid as faults:
        raise _refused(_invalid(faults, tool), state, tool, text) from None
    except Exception as error:  # from the tool's own validators, or its schema
        checked = unvalidated(text, [tool])
        await log_failure(f"The validation of {tool.name}", state.id, checked, error, session)
        message = "The tool's validation failed. The call was not run."
        raise _refused(refusal(Code.TOOL_FAILED, message), state, tool, text) from error
    call = _validated(state, tool, arguments, user, session)
    if arguments is not proposed and arguments.fingerprint() != proposed.fingerprint():
        call = replace(call, original=proposed.fingerprint(), proposed=proposed.given)
    return (
        await guarded("binding", bind(call, session), call, session) if tool.options.bind else call
    )


async def with_edit(
    call: ValidatedCall, edited: JsonObject, asked: JsonObject, session: RunSession
) -> ValidatedCall:
    """Validate a person's edit of a call. Raises `Refused`."""
    changed = await validate(call.state, session, edited, asked)
    told = edited = changed.arguments.given
    if call.proposed is not None:  # what middleware has put in is not for the model
        hidden = _differences(call.proposed, call.arguments.given) - _differences(asked, edited)
        told = {name: value for name, value in edited.items() if name not in hidden}
        told |= {name: value for name, value in call.proposed.items() if name in hidden}
    return replace(
        changed,
        original=call.original or call.arguments.fingerprint(),
        proposed=call.proposed,
        told_edit=None if told == call.proposed else told,
    )


def _differences(one: JsonObject, other: JsonObject) -> set[str]:
    return {name for name in one | other if one.get(name, ...) != other.get(name, ...)}


def _refuse_overruled_edit(asked: JsonObject, edited: JsonObject, hooked: JsonObject) -> None:
    """Keep an edit from passing a hook's rule, and a hook from changing what a person chose."""
    if names := sorted(_differences(asked, edited) & _differences(edited, hooked)):
        message = f"{', '.join(names)}: the application does not allow this value"
        raise Refused(refusal(Code.INVALID_ARGUMENTS, message))


def as_asked(call: ValidatedCall, question: CallHeld | None) -> ValidatedCall:
    """Return a call with the very defaults that were made when a person was asked about it."""
    arguments = call.arguments
    if not (question and question.filled) or question.fingerprint != arguments.fingerprint():
        return call
    try:
        values = call.tool.contract.signature.convert(question.filled)[0]
    except ValueError:  # a default need not fit its own field
        return call
    return replace(call, arguments=dataclasses.replace(arguments, values=arguments.values | values))


def _validated(
    state: CallState, tool: AnyTool, arguments: Arguments, user: Principal, session: RunSession
) -> ValidatedCall:
    options, caller = tool.options, session.caller
    repairs = tuple(arguments.repairs[:REPAIRS_KEPT])
    checked = Checked(
        arguments.given,
        "write" if tool.effect == "write" and not isinstance(tool, RuntimeTool) else "read",
        options.version,
        repairs or (state.checked.repairs if state.checked else ()),
        tool.contract.secret,
        options.secret_result,
        tuple(sorted(options.approvers)) if options.approvers else (),
        own_deps=caller.has_own_deps,
    )
    deadline = time.time() + options.timeout
    context = Context(user, caller.deps, state.run.id, state.id, state.id, deadline)
    return ValidatedCall(state, tool, arguments, context, checked, checked.effect == "write")


async def _through_middleware(
    state: CallState, tool: AnyTool, arguments: Arguments, user: Principal, session: RunSession
) -> Arguments:
    """Show each hook valid arguments, so that no rule is passed by a spelling or a default."""
    checked = state.checked or unvalidated(state.raw_arguments, [tool], tool.options.version)
    context = Context(user, session.caller.deps, state.run.id, state.id)
    call = ValidatedCall(state, tool, Arguments({}, {}, dict), context, checked)
    for each in hooked(session.caller.middleware, "call"):
        defaults = {
            name: schema["default"]
            for name, schema in tool.schema.get("properties", {}).items()
            if isinstance(schema, dict) and "default" in schema and name not in arguments.given
        }
        shown = copied(arguments.given | defaults)
        hook = run_middleware(each, "call", tool.name, shown, context)
        returned = await guarded("middleware", hook, call, session)
        changed = shown if returned is None else returned
        given = {n: value for n, value in changed.items() if defaults.get(n, ...) != value}
        if given != arguments.given:
            arguments = tool.validate(parse(encode_arguments(given)))
    return arguments


async def _current_user(state: CallState, tool: AnyTool, session: RunSession) -> Principal:
    unread = Arguments({}, {}, dict)
    checked = state.checked or unvalidated(state.raw_arguments, [tool], tool.options.version)
    call = ValidatedCall(state, tool, unread, Context(), checked)
    return await guarded("authorization", session.caller.current(session.user), call, session)


def _invalid(faults: Invalid, tool: AnyTool) -> Outcome:
    if faults.is_unfinished:
        return refusal(Code.CUT_OFF, "The arguments were cut off, so the call was not run.", True)
    return failure(CallError(Code.INVALID_ARGUMENTS, str(faults)), tool.options.max_result)


def _refused(outcome: Outcome, state: CallState, tool: AnyTool, text: str) -> Refused:
    return Refused(outcome, state.checked or unvalidated(text, [tool], tool.options.version))


async def _no_such_tool(state: CallState, session: RunSession) -> Refused:
    only = state.run.submitted.only
    # Among thousands of names this takes long enough to hold up other runs.
    near = await in_thread(lambda: session.tools.near(state.tool, session.user, only))
    await session.journal.redactor()  # the name may be a secret, and it goes to the log
    checked = state.checked or unvalidated(state.raw_arguments, near)
    if state.refusal:
        return Refused(failure(state.refusal), checked)
    declared = await session.store.load_toolset(state.run.history.toolset)
    if state.question or any(spec.name == state.tool for spec in declared):
        return Refused(refusal(Code.FORBIDDEN, "This tool has been withdrawn."), checked)
    hint = f" Did you mean {' or '.join(tool.name for tool in near)}?" if near else ""
    message = f"There is no tool named {state.tool[:200]!r}.{hint}"
    return Refused(refusal(Code.UNKNOWN_TOOL, message), checked)


def unvalidated(text: str, tools: Iterable[AnyTool], version: str = "") -> Checked:
    """Read arguments for the record alone. A secret may be under a wrong name, so those count."""
    try:
        given = parse(text)
    except Invalid:
        given = None
    given = given if isinstance(given, dict) and is_shallow(given) else {}
    secret = {
        name
        for tool in tools
        if tool.contract.secret
        for name in given
        if name in tool.contract.secret or name not in tool.contract.names
    }
    return Checked(given, version=version, secret=tuple(sorted(secret)))
