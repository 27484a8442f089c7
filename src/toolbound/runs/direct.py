"""Calls that come from outside the loop, through a Toolbox.

They hold no lease, so many processes may make them in one conversation at once.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from toolbound.calls.closing import CANCELLED, cut_short
from toolbound.calls.decisions import ask_in_place
from toolbound.calls.deferral import end_if_due
from toolbound.calls.order import Predecessor, standing_after
from toolbound.calls.process import ask_in_advance, process_call
from toolbound.calls.program_writes import calls_in_words
from toolbound.calls.results import approval_required, deferred, finished, refusal
from toolbound.calls.session import RunSession
from toolbound.core.call import CallState, CallStatus
from toolbound.core.errors import Code, DamagedRecord, StoreError
from toolbound.core.fact_parts import Outcome
from toolbound.core.facts import NoticesDelivered
from toolbound.runs.batch import cancel_all, groups
from toolbound.runs.provision import provided
from toolbound.store.journal import Journal


class Answer(NamedTuple):
    """What a Toolbox's caller is told of a call."""

    outcome: Outcome
    asked: CallState | None  # the call on which a person must decide first
    notices: str  # about earlier writes
    deferred: CallState | None = None  # or the call whose result it waits for

    @property
    def awaited(self) -> CallState | None:
        return self.asked or self.deferred


async def process_reply(calls: Sequence[CallState], session: RunSession) -> None:
    """Take a reply's calls in a turn's order. Later writes wait with one that has to wait."""
    standing: Predecessor = "done"
    awaited = None
    for is_write, group in groups(calls, session.tools):
        if is_write:
            await process_direct(group[0], session, standing, awaited)
            standing = standing_after(group[0], standing)
            awaited = awaited or (await answer(group[0], session.journal)).awaited
        elif len(group) == 1:
            await process_direct(group[0], session)
        else:
            tasks = [asyncio.create_task(process_direct(call, session)) for call in group]
            try:
                await asyncio.gather(*tasks)
            finally:
                await cancel_all(task for task in tasks if not task.done())


async def process_direct(
    call: CallState,
    session: RunSession,
    predecessor: Predecessor = "done",
    awaited: CallState | None = None,
) -> None:
    """Take one call to its result, or as far as it goes. `awaited` holds up its predecessor."""
    if session.caller.deps_for:
        async with provided(session) as with_deps:
            await process_direct(call, with_deps, predecessor, awaited)
        return
    journal = session.journal
    try:
        if predecessor == "waiting":
            await _wait_behind(awaited or call, call, session)
            return
        while not call.finished:
            facts = await process_call(call, session, predecessor)
            if facts and not await journal.commit(facts.copy):
                continue
            waiting = question_of(call)
            if waiting is call and session.caller.on_approval:
                await ask_in_place(session, [call])
            # Another process may have decided the child's question already; then it goes on.
            if call.waits or (call.child and session.store.worker.is_draining):
                return
    except asyncio.CancelledError:
        # A started write reports for itself, and a call with a receipt can be delivered again.
        has_receipt = call.proposed and call.proposed.receipt
        if call.status == "proposed" and not has_receipt and not call.child:
            with suppress(StoreError):
                await journal.append([cut_short(call, CANCELLED)])
        raise


async def _wait_behind(awaited: CallState, call: CallState, session: RunSession) -> None:
    twin = await ask_in_advance(call, session, "waiting")
    if awaited.deferral and not twin:
        ended = finished(call, deferred(awaited.id, is_behind=True))
    else:
        ended = finished(call, approval_required(twin or awaited, is_behind=twin is None))
    await session.journal.commit(
        lambda: [ended] if call.status == "proposed" and not call.child else []
    )


def question_of(call: CallState) -> CallState | None:
    """Return the call that waits for a person: this one, or one in its child run."""
    return _with_status("waiting", call)


def _with_status(status: CallStatus, call: CallState) -> CallState | None:
    calls = [call, *(call.child.open_calls() if call.child else ())]
    return next((each for each in calls if each.status == status), None)


async def answer(call: CallState, journal: Journal) -> Answer:
    if (outcome := call.outcome) is None:
        asked = question_of(call)
        if not asked and (inner := _with_status("deferred", call)):
            is_inside = inner is not call
            waits = _with_progress(deferred(inner.id, is_inside=is_inside), call)
            return Answer(waits, None, call.notices, inner)
        waits = _with_progress(approval_required(asked or call, asked is None), call)
        return Answer(waits, asked, call.notices)
    other = await journal.find_call(outcome.waits_for) if outcome.waits_for else None
    if outcome.error and outcome.error.code == Code.DEFERRED:
        return Answer(outcome, None, call.notices, other)
    return Answer(outcome, other if other and other.question else None, call.notices)


def _with_progress(waits: Outcome, call: CallState) -> Outcome:
    """Add to the answer of a program that has paused which writes it has made so far."""
    child, error = call.child, waits.error
    if not (child and child.program and error):
        return waits
    if not (done := [each for each in child.writes() if each.applied == "yes"]):
        return waits
    words = (
        f"These writes took effect: {calls_in_words(done, not child.program.untrusted_at)}. It "
        f"then came to a call that waits. {error.message}"
    )
    return replace(refusal(error.code, words), waits_for=waits.waits_for)


async def deliver_notices(call: CallState, session: RunSession) -> None:
    """Add to a call's answer what has been learnt of earlier writes, so that the model knows."""
    journal, scope = session.journal, call.run.scope
    scopes = journal.state.guards.scopes_with_notices
    if scope not in scopes or call.notices:
        return
    if session.caller.model_in_loop:
        scopes.discard(scope)
    if (due := await journal.lookups.due_deferred(scope)) is not None:
        scopes.add(scope)  # they may end at any time
        for call_id in due:
            with suppress(DamagedRecord):
                if other := await journal.find_call(call_id):
                    async with provided(session) as with_deps:  # for its `result` hook
                        await end_if_due(session.store, journal, other, with_deps)
    if not session.caller.model_in_loop:
        # Plain code hears of a settlement only by delivering that very request again.
        if (
            call.status == "settled"
            and not (await journal.lookups.writes([call.id]))[call.id].told_at
        ):
            told = NoticesDelivered(run=call.run.id, call=call.id, about=(call.id,), text="")
            await journal.append([told])
        return
    if notices := await journal.lookups.undelivered_notices(scope):
        scopes.add(scope)  # there may be more
        # A call that is delivered again gives what was learnt of it as its own result.
        text = " ".join(notice.text for notice in notices if notice.call != call.id)
        about = tuple(notice.call for notice in notices)
        await journal.append(
            [NoticesDelivered(run=call.run.id, call=call.id, about=about, text=text)]
        )
