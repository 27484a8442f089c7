"""Background calls: finishing those that can go on, and telling the model in a run of its own."""

import time
from contextlib import AsyncExitStack, suppress

from msgspec.structs import replace

from toolbound.calls.approvals import release_if_obsolete
from toolbound.calls.closing import close_background_calls
from toolbound.calls.decisions import ask_in_place
from toolbound.calls.order import standing_after
from toolbound.calls.process import process_call
from toolbound.calls.session import Caller, RunSession
from toolbound.core.call import CallState
from toolbound.core.conversation import Rested
from toolbound.core.errors import NeedsCaller
from toolbound.core.facts import BackgroundRested
from toolbound.core.ids import new_id
from toolbound.core.run import RunState
from toolbound.core.views import needs_in_words
from toolbound.runs import lifecycle
from toolbound.runs.children import session_of
from toolbound.runs.loop import advance_root
from toolbound.runs.provision import with_deps, with_model
from toolbound.runs.reporting import reporting
from toolbound.runs.turn import AgentConfig
from toolbound.store import due
from toolbound.store.journal import Journal
from toolbound.store.store import RunRow, Store
from toolbound.store.worker import Lease, LeaseLost


async def resume(store: Store, config: AgentConfig, caller: Caller, row: RunRow) -> Rested:
    """Take a run on, its background calls first.

    If one of those ends and the conversation is at rest, the run returned is a new one, in which
    the model has been told.
    """
    journal = await store.journal(row.conversation)
    run, latest = journal.state.runs.get(row.root), journal.state.current
    if latest and latest.submitted.follows == row.root and _was_interrupted(latest):
        # Its caller has never been given that run's id.
        await lifecycle.resume(store, config, caller, await store.run_row(latest.id), journal)
        if not (run and (run.background or run.has_untold_ending)):
            return latest, journal.state
    if run and run.submitted.agent == config.name and (run.background or run.has_untold_ending):
        await journal.redactor()
        await release_if_obsolete(journal, run.background_calls())
        was_ended = run.ended is not None
        if _is_due(run) or (caller.on_approval and run.background):
            follower = await _go_on(store, journal, config, caller, run)
            if follower or was_ended:
                return follower or run, journal.state
    elif row.is_due and (run is None or run.ended):
        await due.leave_ended(store.database, row.root)  # a later run has told the model
    return await lifecycle.resume(store, config, caller, row, journal)


def _was_interrupted(run: RunState) -> bool:
    return run.status == "running" or bool(run.ended and run.ended.resumable)


def _is_due(run: RunState) -> bool:
    now = time.time()
    return run.has_untold_ending or (run.background_due(now) or now + 1) <= now


async def _go_on(
    store: Store, journal: Journal, config: AgentConfig, caller: Caller, run: RunState
) -> RunState | None:
    if lifecycle.lacks_something(run.submitted, config, caller):
        raise NeedsCaller(f"run {run.id} was not resumed: {needs_in_words(run.submitted)}")
    while not store.worker.is_draining:
        with suppress(LeaseLost):
            async with journal.leased() as lease, AsyncExitStack() as stack:
                assert lease
                chosen = await with_model(config, run.submitted.user)
                provided = await with_deps(caller, run.submitted.user, stack)
                return await _under_lease(store, journal, chosen, provided, run, lease)
        await journal.refresh()
    return None


async def _under_lease(
    store: Store, journal: Journal, config: AgentConfig, caller: Caller, run: RunState, lease: Lease
) -> RunState | None:
    tools, user = await config.tools.refresh(), await caller.current(run.submitted.user)
    root = RunSession(store, journal, run, tools, caller, user, lease, config.model)
    with reporting(journal, run.id, caller.events):
        for call in list(run.background):
            async with AsyncExitStack() as stack:
                await _process(call, root, await session_of(call, root, stack))

    current = journal.state.current
    if not (run.has_untold_ending and current and current.ended):
        # A run that waits or works is told with its next results.
        await journal.append([BackgroundRested(run=run.id)], lease)
        return None
    submitted = replace(
        run.submitted,
        run=new_id("run"),
        at=time.time(),
        prompt="",
        added_by="",
        parts=(),
        history=(),
        choice="auto",
        follows=run.id,
        # Or one message could start a chain of runs with no end.
        first_run=run.first_run,
        limits=run.limits_left(),
    )
    with reporting(journal, submitted.run, caller.events):
        session = await lifecycle.activate(store, journal, config, caller, lease, submitted)
        if not await journal.append([BackgroundRested(run=run.id)], lease):
            await due.leave_ended(store.database, run.id)
        await advance_root(config, session)
    return session.run


async def _process(call: CallState, root: RunSession, session: RunSession | None) -> None:
    assert call.detached
    ahead, journal = call.run.calls.get(call.detached.behind or ""), root.journal
    if call.finished or (ahead and not ahead.finished):
        return
    if session is None:
        reason = "its agent is no longer a tool"
        await close_background_calls(root.store, journal, [call], root.lease, reason)
        return
    while not call.finished and not root.store.worker.is_draining:
        facts = await process_call(
            call, session, standing_after(ahead, "done") if ahead else "done"
        )
        await journal.append(facts, root.lease)
        if session.caller.on_approval:
            await ask_in_place(session, [call])
        if call.waits:
            return
