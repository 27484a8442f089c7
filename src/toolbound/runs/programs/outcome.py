"""What the model is told of a program: only what it has returned or printed, and of its writes."""

import re
from typing import Any

import msgspec
from msgspec.structs import replace

from toolbound.calls.program_writes import (
    calls_in_words,
    is_replayed,
    writes_after_replayed,
    writes_in_words,
)
from toolbound.calls.results import failure, success
from toolbound.calls.session import RunSession
from toolbound.core.call import CallState
from toolbound.core.errors import CallError, Code
from toolbound.core.fact_parts import Outcome, Trust
from toolbound.runs.batch import is_ordered
from toolbound.runs.programs.calls import raised_by
from toolbound.runs.programs.sandbox import Report
from toolbound.runs.programs.source import Source
from toolbound.tools.annotations import holds_only

PRINTED_WITH_A_FAILURE = 2000

_WITHHELD = (
    "Its message and what it printed are withheld, as they may quote untrusted text. To see them, "
    "catch the error and print it; later writes then wait for a person."
)
_UNAWAITED = re.compile(r'(?<!\\)"<(coroutine [\w .<>]+|gather\(\d+\))>"')  # as a whole value


async def outcome_of(report: Report, source: Source, session: RunSession, limit: int) -> Outcome:
    """Make the outcome of a program that has ended by itself. `session` is its own."""
    if report.faults:
        words = f"Nothing was run. {report.faults}"
        return failure(CallError(Code.INVALID_ARGUMENTS, words), limit)
    if report.error or report.value is None:
        return _raised(report, session, limit)
    value = msgspec.json.decode(report.value)
    if report.unstarted or _UNAWAITED.search(report.value):
        sites = [source.sites[number] for number in sorted(set(report.unstarted))]
        what = ", ".join(f"{site.name} (line {site.line})" for site in sites) or "its last line"
        return halted(Code.TOOL_FAILED, f"{what} was never awaited, so did not run", session, limit)
    if report.printed:
        value = {"result": value, "printed": _printed(report, limit)}
    return await _returned(value, source, session, limit)


def halted(code: Code, reason: str, session: RunSession, limit: int) -> Outcome:
    return _failed(code, f"The program was stopped, because {reason}.", session, limit)


def _hides_text(session: RunSession) -> bool:
    """Tell whether showing what the program has read would be the first to taint."""
    assert session.run.program
    return bool(session.run.program.untrusted_at) and not session.journal.state.guards.taint


def _raised(report: Report, session: RunSession, limit: int) -> Outcome:
    words = f"{report.error} at line {report.line}" if report.line else report.error
    failed = [call for call in session.run.calls.values() if _error_of(call)]
    cause = next((call for call in failed[::-1] if report.message == _error_of(call)), None)
    if not _hides_text(session):
        words += f": {report.message}"
        if report.printed:
            words += f"\nIt printed: {_printed(report, PRINTED_WITH_A_FAILURE)}"
    elif cause and cause.decision and not cause.decision.approved:
        words += f": {cause.tool}: {report.message}"  # these are a person's words
    else:
        words += f", where {cause.tool} gave {_safe_code(cause)}. " if cause else ". "
        words += _WITHHELD
    return _failed(Code.TOOL_FAILED, f"The program raised {words}", session, limit)


def _error_of(call: CallState) -> str:
    return raised_by(call)[:2000]


def _safe_code(call: CallState) -> str:
    """Return a failed call's code, unless an outsider may have chosen it."""
    assert call.finished and call.finished.outcome.error
    code = call.finished.outcome.error.code
    return code if code in set(Code) or call.finished.outcome.trust != "untrusted" else "an error"


def _failed(code: Code, words: str, session: RunSession, limit: int) -> Outcome:
    run, hides = session.run, _hides_text(session)
    assert run.program
    # The writes come first, so that no long message can push them out.
    writes = writes_in_words(run, with_arguments=not hides)
    if run.submitted.dry_run:
        writes = "This is a dry run, in which a write gives a preview in place of its result."
    trust: Trust = "untrusted" if run.program.untrusted_at and not hides else "neutral"
    told = failure(CallError(code, f"{writes} {words}"), limit, trust=trust)
    return replace(told, is_secret=_has_secrets(session))


def _printed(report: Report, limit: int) -> str:
    text = report.printed[:limit]
    return text if len(text) == report.printed_size else f"{text} [cut from {report.printed_size}]"


async def _returned(value: Any, source: Source, session: RunSession, limit: int) -> Outcome:
    run = session.run
    assert run.program and run.served
    has_words = not holds_only(value, frozenset())
    trust: Trust = "untrusted" if run.program.untrusted_at and has_words else "neutral"
    shows = trust == "untrusted" or not run.program.untrusted_at
    made = [call for step in run.program.steps for call in step]
    writes = [call for call in made if is_ordered(call.tool, session.tools)]
    missed = [call for call in writes if not call.took_effect]
    notes = {
        "These writes did not take effect": missed,
        "These had been done before, and were not repeated": [
            call for call in writes if is_replayed(call) or (call.took_effect and _error_of(call))
        ],
        "This is a dry run, so these changed nothing": [
            call for call in writes if run.submitted.dry_run and call not in missed
        ],
        "An approver has changed the arguments of these": [
            call for call in made if call.decision and call.decision.arguments
        ],
    }
    told = [f"{k}: {calls_in_words(v, shows)}." for k, v in notes.items() if v]
    if later := await writes_after_replayed(session):
        told.append(
            "What was not repeated may no longer hold, because the failed program went on to these "
            f"writes: {calls_in_words(later, with_arguments=False)}. If so, make them again."
        )
    if unreached := _unreached_writes(source, made, session):
        told.append(f"It never came to these writes: {unreached}.")
    return replace(
        success(value, trust, limit, session.tools.reader, run.served.id),
        notice=" ".join(told),
        is_partial=bool(missed or later),
        is_secret=_has_secrets(session),
    )


def _unreached_writes(source: Source, made: list[CallState], session: RunSession) -> str:
    """Name the writes in its code that it never made, as in a function that nothing awaits."""
    runner = session.tools.program_runner
    tools = runner.callable_by(session.user, session.run.submitted.only) if runner else {}
    called = {call.tool for call in made}
    return ", ".join(
        f"{site.name} (line {site.line})"
        for site in source.sites
        if (tool := tools.get(site.name)) and tool.effect == "write" and tool.name not in called
    )


def _has_secrets(session: RunSession) -> bool:
    """Tell whether it has received a secret, which it may show in a form that cannot be masked."""
    return any(call.has_secret_result for call in session.run.calls.values())
