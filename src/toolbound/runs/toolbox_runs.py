"""The runs of a Toolbox: one for each message of the user, or else a window of recent calls."""

import time
from contextlib import suppress
from functools import partial

from toolbound.calls.closing import CANCELLED, OVERTAKEN, close_run, commit_endings, cut_short
from toolbound.core.call import CallState
from toolbound.core.errors import DamagedRecord
from toolbound.core.fact_parts import Ending, Totals
from toolbound.core.facts import Fact, MessageSeen, RunEnded, RunSubmitted
from toolbound.core.ids import new_id
from toolbound.core.precedents import WINDOW_SECONDS
from toolbound.core.principal import Principal
from toolbound.core.run import RunState, scope_of
from toolbound.core.values import clean
from toolbound.store.journal import Journal
from toolbound.store.store import Store


async def latest_run(journal: Journal, name: str) -> RunState | None:
    """Return the toolbox's latest run in this conversation, if it has not ended."""
    runs = journal.state.toolbox_runs
    if name not in runs and journal.seq:
        run_id = await journal.lookups.latest_toolbox_run(name)
        if run_id and (found := await journal.find_run(run_id)):
            runs.setdefault(name, found)
    run = runs.get(name)
    return None if run is None or run.ended else run


async def current_run(journal: Journal, user: Principal, name: str) -> RunState:
    """Return the run that a call joins when it names none, opening a new window if need be."""
    while True:
        run = await latest_run(journal, name)
        if run and (
            run.submitted.kind == "begun" or time.time() - run.submitted.at < WINDOW_SECONDS
        ):
            return run
        latest = journal.state.toolbox_runs.get(name)
        window = RunSubmitted(run=new_id("run"), user=user, kind="window", agent=name)

        def unless_raced(latest: RunState | None = latest, window: Fact = window) -> list[Fact]:
            return [window] if journal.state.toolbox_runs.get(name) is latest else []

        if await journal.commit(unless_raced):
            await _end_old_runs(journal, name)
            return journal.state.runs[window.run]


async def begin(
    store: Store,
    journal: Journal,
    user: Principal,
    name: str,
    prompt: str,
    *,
    is_named: bool,
    receipt: str = "",
    seen_at: float = 0.0,
) -> str:
    """Open a run for a message, and return its id. A `receipt` says that an adapter found it.

    In a named conversation the message denies what still waits. In a default one, other requests
    of the user may be under way beside it, and they are left alone.
    """
    run_id = new_id("run")
    position = journal.seq
    new: list[Fact] = [
        RunSubmitted(
            run=run_id,
            user=user,
            kind="begun",
            prompt=clean(prompt),
            agent=name,
            vouches=not receipt,
            at=seen_at or time.time(),
        ),
        *([MessageSeen(run=run_id, receipt=receipt)] if receipt else ()),
    ]
    if is_named:
        await _deny_what_waits(store, journal, scope_of(name), None, OVERTAKEN)
    if not await journal.commit(
        lambda: [] if journal.state.receipts.get(receipt, 0) > position else new
    ):
        return (await journal.lookups.deliveries([receipt]))[receipt].root
    if is_named:
        for earlier in await journal.lookups.open_toolbox_runs(name, new[0].at + 1):
            if earlier != run_id and earlier != journal.state.toolbox_runs[name].id:
                await _end(journal, earlier, "done")
    else:
        await _end_old_runs(journal, name)
    return run_id


async def see_message(
    store: Store,
    journal: Journal,
    user: Principal,
    name: str,
    words: str,
    *,
    is_named: bool,
    receipt: str,
    seen_at: float,
) -> str:
    """Return the run of a message that an adapter has found, opening it at first sight."""
    known = (await journal.lookups.deliveries([receipt])).get(receipt)
    if known and await journal.find_run(known.root):
        return known.root
    # The application may have called `begin` for this very message, so that its words vouch.
    run = await latest_run(journal, name)
    if run and run.submitted.kind == "begun" and (is_named or run.submitted.prompt == clean(words)):
        is_unused = not run.is_seen and not await journal.lookups.calls_in_run(run.id)
        seen = MessageSeen(run=run.id, receipt=receipt)
        if is_unused and await journal.commit(lambda: [] if run.is_seen else [seen]):
            return run.id
    return await begin(
        store, journal, user, name, words, is_named=is_named, receipt=receipt, seen_at=seen_at
    )


async def cancel(store: Store, journal: Journal, run: RunState) -> None:
    await _deny_what_waits(store, journal, run.scope, run.id, CANCELLED)
    await _end(journal, run.id, "cancelled")


async def _deny_what_waits(
    store: Store, journal: Journal, scope: str, run_id: str | None, reason: str
) -> None:
    """End the Toolbox calls that wait, except those in the background.

    Cancelling a run ends those too, and also its approvals.
    """
    guards, lookups = journal.state.guards, journal.lookups
    ended = ("waiting", "deferred", "approved") if run_id else ("waiting", "deferred")
    waiting = await lookups.open_questions(scope) if guards.has_questions else []
    if scope in guards.scopes_with_notices:
        waiting += [(call, root, "deferred") for root, call in await lookups.deferred_calls(scope)]
    for call_id, root, status in waiting:
        if status not in ended or run_id not in (None, root):
            continue
        try:
            call = await journal.find_call(call_id)
        except DamagedRecord:
            continue
        if call is None or not (top := call.top).is_direct or call.status not in ended:
            continue
        if not run_id and (call.is_background or call.has_result_to_take):
            continue
        if top.child and not top.child.ended:
            await close_run(store, journal, top.child, None, reason)
        ending = partial(_denial, top, ended, reason)
        await commit_endings(store, journal, top.with_inner_calls, ending, None)


def _denial(call: CallState, statuses: tuple[str, ...], reason: str) -> list[Fact]:
    return [cut_short(call, reason)] if call.child or call.status in statuses else []


async def _end_old_runs(journal: Journal, name: str) -> None:
    """End the old runs that have no open question, since nothing else tells that they are over."""
    old = await journal.lookups.open_toolbox_runs(name, time.time() - WINDOW_SECONDS)
    asking = await journal.lookups.open_questions(scope_of(name)) if old else []
    for run_id in set(old) - {root for _, root, _ in asking}:
        await _end(journal, run_id, "done")


async def _end(journal: Journal, run_id: str, status: Ending) -> None:
    with suppress(DamagedRecord):
        if await journal.find_run(run_id):
            totals = Totals(calls=await journal.lookups.calls_in_run(run_id))
            await journal.append([RunEnded(run=run_id, status=status, totals=totals)])
