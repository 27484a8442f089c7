"""Starting, resuming and cancelling runs: taking the conversation, and giving it back."""

import itertools
from contextlib import AsyncExitStack, suppress

from toolbound.calls.approvals import release_if_obsolete
from toolbound.calls.closing import CANCELLED, OVERTAKEN, close_background_calls, close_run
from toolbound.calls.deferral import take_completion
from toolbound.calls.session import Caller, RunSession
from toolbound.core.conversation import Conversation, Rested
from toolbound.core.errors import Conflict, NeedsCaller
from toolbound.core.facts import (
    BackgroundRested,
    CancelRequested,
    Fact,
    RunEnded,
    RunResumed,
    RunSubmitted,
    TextAdded,
    ToolsDeclared,
)
from toolbound.core.history import attachments_in
from toolbound.core.run import RunState
from toolbound.core.views import needs_in_words
from toolbound.runs import toolbox_runs
from toolbound.runs.handoffs import session_of_agent
from toolbound.runs.loop import advance_root
from toolbound.runs.provision import with_deps, with_model
from toolbound.runs.reporting import reporting
from toolbound.runs.toolsets import Toolsets
from toolbound.runs.turn import AgentConfig
from toolbound.store.indexes import RunIdTaken, ToolsetMissing
from toolbound.store.journal import Journal
from toolbound.store.store import RunRow, Store
from toolbound.store.worker import Lease, LeaseLost


async def start(
    store: Store,
    config: AgentConfig,
    caller: Caller,
    submitted: RunSubmitted,
    conversation: str | None,
    is_own_id: bool,
) -> Rested:
    """Run to the end or to a question. A run id that the caller chose may exist already."""
    if is_own_id or not await _already_started(store, submitted, conversation):
        name = conversation or _own_conversation(submitted)
        if is_own_id and not conversation:
            journal = store.new_conversation(submitted.user, name)
        else:
            journal = await store.open_conversation(submitted.user, name)
        with suppress(RunIdTaken, LeaseLost), reporting(journal, submitted.run, caller.events):
            async with journal.leased() as lease:
                assert lease
                if is_own_id or not await _already_started(store, submitted, conversation):
                    run = await _work(store, journal, config, caller, lease, submitted)
                    if not conversation:  # unlikely to go on, and freed only by the collector
                        journal.state.history.cache.clear()
                    return run, journal.state
        if not await _already_started(store, submitted, conversation):
            return await start(store, config, caller, submitted, conversation, is_own_id)
    return await resume(store, config, caller, await store.run_row(submitted.run))


async def submit(store: Store, submitted: RunSubmitted, conversation: str | None) -> None:
    """Record a run for a worker to take. The caller goes away, so this is synced."""
    if not await _already_started(store, submitted, conversation):
        journal = await store.open_conversation(
            submitted.user, conversation or _own_conversation(submitted)
        )
        # Another run may be the first to read the history.
        source = submitted.added_by if submitted.history else ""
        taint = [TextAdded(run=submitted.run, source=source)] if source else []
        with suppress(RunIdTaken):
            if await journal.commit(
                lambda: [*_submission(journal, submitted), *taint], durable=True
            ):
                return
        await _already_started(store, submitted, conversation)  # raises if it is another request


def _submission(journal: Journal, submitted: RunSubmitted) -> list[Fact]:
    if submitted.history and journal.seq and submitted.run not in journal.state.runs:
        raise Conflict(
            f"history= starts a conversation, and {journal.state.name!r} has begun already; to go "
            "on with it, leave history out"
        )
    return [submitted]


def _own_conversation(submitted: RunSubmitted) -> str:
    """Not the run's id itself: a caller may use one name for a run and for a conversation."""
    return f"(run {submitted.run})"


async def _already_started(store: Store, submitted: RunSubmitted, conversation: str | None) -> bool:
    row = await store.find_run(submitted.run)
    if row is None:
        return False
    if row.owner.is_same_user(submitted.user) and conversation in (None, row.conversation_name):
        first = (await store.fold_run(row))[0].runs[submitted.run].submitted
        if (
            (first.given or first.prompt) == (submitted.given or submitted.prompt)
            and _digests(first) == _digests(submitted)
            and first.dry_run == submitted.dry_run
            and not first.parent
        ):
            return True
    raise Conflict(f"the run id {submitted.run} has been used for another request")


def _digests(submitted: RunSubmitted) -> list[str]:
    return [each.digest for each in attachments_in(submitted.parts)]


async def _work(
    store: Store,
    journal: Journal,
    config: AgentConfig,
    caller: Caller,
    lease: Lease,
    submitted: RunSubmitted,
) -> RunState:
    async with AsyncExitStack() as stack:
        config = await with_model(config, submitted.user)
        caller = await with_deps(caller, submitted.user, stack)
        session = await activate(store, journal, config, caller, lease, submitted)
        await advance_root(config, session)
    return session.run


async def activate(
    store: Store,
    journal: Journal,
    config: AgentConfig,
    caller: Caller,
    lease: Lease,
    submitted: RunSubmitted,
) -> RunSession:
    """Make a run the conversation's current one, closing whichever it overtakes."""
    tools, user = await config.tools.refresh(), await caller.current(submitted.user)
    state = journal.state
    await journal.redactor()
    first = _submission(journal, submitted)
    if state.current and state.current.id != submitted.run and not state.current.ended:
        overtaken = RunSession(store, journal, state.current, tools, caller, user, lease)
        if state.current.submitted.agent == config.name:
            await _take_completions(overtaken)
        await close_run(store, journal, state.current, lease, OVERTAKEN)
    resumed = RunResumed(run=submitted.run, model=config.model.name, notifies=caller.notifies)

    def opening() -> list[Fact]:
        # In the commit that shows the prompt to the model, or a crash could part the two.
        source = "" if state.guards.taint else submitted.added_by
        taint = [TextAdded(run=submitted.run, source=source)] if source else []
        return [*(() if submitted.run in state.runs else first), resumed, *taint]

    # Declaring the tools at once spares most runs a commit.
    is_first = submitted.run not in state.runs and not state.history.toolset
    is_first = is_first and submitted.choice == "auto" and not state.history.holder
    toolset = Toolsets.of(tools, user, submitted.only).fixed() if is_first else ""
    declared = [ToolsDeclared(run=submitted.run, toolset=toolset)] if toolset else []
    try:
        await journal.commit(lambda: [*opening(), *declared], lease)
    except ToolsetMissing:
        await journal.commit(opening, lease)
    return RunSession(store, journal, state.runs[submitted.run], tools, caller, user, lease)


async def _take_completions(overtaken: RunSession) -> None:
    """Take in the results that have come for a run, so that its model does not lose them."""
    for call in [each for each in overtaken.run.turn_calls if each.has_result_to_take]:
        async with AsyncExitStack() as stack:
            session = await session_of_agent(call.agent, overtaken, stack)
            await take_completion(overtaken.store, overtaken.journal, call, session)


async def resume(
    store: Store, config: AgentConfig, caller: Caller, row: RunRow, journal: Journal | None = None
) -> Rested:
    """Take a run on, or wait for the live worker that has it."""
    journal = journal or await store.journal(row.conversation)
    run = journal.state.runs.get(row.root)
    if run is None or run.submitted.kind != "agent":
        return await store.load_run(row.root)
    if run.submitted.agent != config.name:
        raise Conflict(
            f"run {run.id} belongs to the agent {run.submitted.agent!r}, not to {config.name!r}"
        )
    failure = run.ended if run.ended and run.ended.resumable else None
    if (failure or not run.ended) and lacks_something(run.submitted, config, caller):
        raise NeedsCaller(f"run {run.id} was not resumed: {needs_in_words(run.submitted)}")
    await journal.redactor()
    await release_if_obsolete(journal, run.open_calls())

    def can_go_on() -> bool:
        if store.worker.is_draining:
            return False
        is_current = journal.state.runs.get(run.id) is run
        can_ask = caller.on_approval is not None or _waits_on_an_outcome(run)
        can_move = run.status != "waiting" or not run.is_at_rest() or can_ask
        return is_current and (run.ended is None or run.ended is failure) and can_move

    for earlier in _ahead_in_line(journal.state, run):
        usual = config.usual or config
        with suppress(NeedsCaller):
            await resume(
                store,
                usual,
                usual.caller.lending(None, None, None, caller.observer),
                await store.run_row(earlier.id),
            )
    with reporting(journal, run.id, caller.events):
        while can_go_on():
            with suppress(LeaseLost):
                async with journal.leased(can_go_on) as lease:
                    if lease:
                        await _work(store, journal, config, caller, lease, run.submitted)
                break
            await journal.refresh()
    return run, journal.state


def lacks_something(submitted: RunSubmitted, config: AgentConfig, caller: Caller) -> bool:
    given = {"deps": caller.has_own_deps, "model": config.usual is not None}
    return not all(given[name] for name in submitted.needs)


def _waits_on_an_outcome(run: RunState) -> bool:
    """Tell whether a `reconcile` hook could let a waiting run go on."""
    asked = [call.question for call in run.open_calls() if call.status == "waiting"]
    return any(question and "unknown" in question.questions for question in asked)


def _ahead_in_line(state: Conversation, run: RunState) -> list[RunState]:
    """Submitted runs take their turns in order, also when a worker comes for a later one first."""
    if run.status != "queued":
        return []
    ahead = itertools.takewhile(lambda other: other is not run, state.runs.values())
    return [
        r
        for r in ahead
        if r.status in ("queued", "running")
        and not r.parent
        and r.submitted.agent == run.submitted.agent
        and r.submitted.kind == "agent"
    ]


async def cancel(store: Store, row: RunRow) -> None:
    """Ask for the run to end, and see it ended: by its worker, or here if it has none."""
    journal = await store.journal(row.conversation)
    run = (
        await journal.find_run(row.root)
        if row.kind != "agent"
        else journal.state.runs.get(row.root)
    )
    if run is None:
        return
    if run.submitted.kind != "agent":
        await toolbox_runs.cancel(store, journal, run)
        return

    def request() -> list[Fact]:
        if run.status == "queued":
            return [RunEnded(run=run.id, status="cancelled", reason=CANCELLED, totals=run.totals)]
        return [] if run.cancelling else [CancelRequested(run=run.id)]

    await journal.commit(request, durable=True)
    for lease in store.worker.leases.copy():
        if lease.run == run.id:
            store.worker.tell_of_cancel_request(lease)

    def is_open() -> bool:
        return not run.ended or bool(run.background)

    while is_open():
        with suppress(LeaseLost):
            async with journal.leased(is_open) as taken:
                if taken and not run.ended:
                    await close_run(store, journal, run, taken, CANCELLED)
                if taken and run.background:
                    await close_background_calls(store, journal, run.background, taken, CANCELLED)
                    await journal.append([BackgroundRested(run=run.id)], taken)
