"""A program's writes: telling the model of them, and finding them again when it is mended."""

import itertools
from collections.abc import Iterable

from toolbound.calls.binding import changed_bindings
from toolbound.calls.results import as_told, told_edit_of
from toolbound.calls.session import RunSession
from toolbound.calls.validated import ValidatedCall
from toolbound.core.call import CallState
from toolbound.core.precedents import WINDOW_SECONDS, FailedProgramsWrite, placement_of
from toolbound.core.run import RunState

ARGUMENTS_LISTED = 20
LONGEST_ARGUMENTS = 200

_MEND = (
    "If you mend it now, they give their first results and are not repeated. After the user's next "
    "message, leave them out."
)
_LEAVE_OUT = "Leave them out of any further program, which could repeat them."


def writes_in_words(program: RunState, *, with_arguments: bool, is_mendable: bool = True) -> str:
    """Say which of a program's writes took effect, and which may have."""
    writes = [*program.writes(), *filter(is_replayed, program.calls.values())]
    done = [call for call in writes if call.applied == "yes" or is_replayed(call)]
    doubtful = [call for call in writes if call.status in ("started", "deferred", "unknown")]
    words = "No write of it is known to have taken effect."
    if done:
        # An agent that is called again decides anew what to write.
        is_safe = is_mendable and all(call.run is program for call in done)
        advice = _MEND if is_safe else _LEAVE_OUT
        words = f"These writes took effect: {calls_in_words(done, with_arguments)}. {advice}"
    if doubtful:
        words += (
            f" These may or may not have: {calls_in_words(doubtful, with_arguments)}. Do not "
            "repeat those: tell the user that a person has to check."
        )
    return words


def is_replayed(call: CallState) -> bool:
    outcome = call.outcome
    return outcome is not None and outcome.repeat_of is not None and not outcome.error


async def writes_after_replayed(session: RunSession) -> list[CallState]:
    """List what failed programs wrote after the writes that a mended one took as done.

    Those that it took as done too are left out. The rest may have undone what it relies on.
    """
    calls = session.run.calls.values()
    taken = {call.outcome.repeat_of for call in calls if call.outcome and is_replayed(call)}
    earlier = [await session.journal.find_call(call_id) for call_id in taken if call_id]
    programs = {call.run.id: call.run for call in earlier if call and call.run.program}
    return [
        write
        for _, program in sorted(programs.items())
        for write in itertools.dropwhile(lambda each: each.id not in taken, program.writes())
        if write.id not in taken and write.applied != "no"
    ]


def calls_in_words(calls: Iterable[CallState], with_arguments: bool) -> str:
    """List calls by their place in the source. Their arguments may hold what the program read."""
    by_site: dict[str, list[str]] = {}
    for call in calls:
        where = f"{call.tool} (line {call.site.line})" if call.site else call.tool
        by_site.setdefault(where, []).append(_arguments_of(call)[:LONGEST_ARGUMENTS])
    listed = []
    for where, given in by_site.items():
        times = f" {len(given)} times" if len(given) > 1 else ""
        more = " and more" if len(given) > ARGUMENTS_LISTED else ""
        shown = f" with {', '.join(given[:ARGUMENTS_LISTED])}{more}" if with_arguments else ""
        listed.append(f"{where}{times}{shown}")
    return "; ".join(listed)


def _arguments_of(call: CallState) -> str:
    """Return what a call ran with, which an approver may have changed."""
    if call.started and (edit := told_edit_of(call.started)) is not None:
        return as_told(edit, call.started.checked)
    return call.raw_arguments


async def write_to_mend(call: ValidatedCall, session: RunSession) -> FailedProgramsWrite | None:
    """Return the write of a failed program that this one stands for: the nth for the nth."""
    state, root = call.state, call.state.run.root
    # Without `begin`, runs are only stretches of time, and a program may be mended in the next.
    since = state.top.at - WINDOW_SECONDS if root.submitted.kind == "window" else None
    found = await session.journal.lookups.writes_of_failed_programs(
        root.id, call.identity, call.proposed_identity, since
    )
    if not found:
        return None
    taken = dict.fromkeys(
        each.outcome.repeat_of
        for each in state.run.calls.values()
        if each.outcome and each.outcome.repeat_of
    )
    latest = await session.journal.lookups.writes(list(taken)[-1:]) if taken else {}
    reached = max((write.details.started_at for write in latest.values()), default=0)
    request_id = placement_of(state).request_id
    for each in found:
        details = each.write.details
        is_same = details.placement.request_id == request_id
        if is_same and each.write.call not in taken:
            # "Off, on" is not done by "on, off".
            is_other = details.started_at < reached or changed_bindings(details.bindings, call)
            return each._replace(is_certain=each.is_certain and not is_other)
    return None
