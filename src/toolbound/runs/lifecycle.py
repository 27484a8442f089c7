"""Starting, resuming and cancelling runs: taking the conversation, and giving it back."""

import asyncio
import itertools
import math
import time
from contextlib import AsyncExitStack, suppress
from functools import partial

from msgspec.structs import replace

from toolbound.calls.approvals import release_if_obsolete
from toolbound.calls.closing import CANCELLED, OVERTAKEN, close_background_calls, close_run
from toolbound.calls.deferral import take_completion
from toolbound.calls.middleware import rewrite_text
from toolbound.calls.session import Caller, EventSink, RunSession
from toolbound.core.background import in_thread
from toolbound.core.conversation import Conversation
from toolbound.core.errors import ConfigurationError, Conflict, NeedsCaller
from toolbound.core.facts import (
    BackgroundRested,
    CancelRequested,
    Fact,
    RunEnded,
    RunResumed,
    RunSubmitted,
    ToolsDeclared,
)
from toolbound.core.messages import Usage
from toolbound.core.run import RunState
from toolbound.core.values import clean
from toolbound.core.views import needs_in_words
from toolbound.runs import toolbox_runs
from toolbound.runs.loop import advance_root
from toolbound.runs.provision import with_deps, with_model
from toolbound.runs.reporting import replay, reporting
from toolbound.runs.toolsets import Toolsets
from toolbound.runs.turn import AgentConfig
from toolbound.store.indexes import RunIdTaken, ToolsetMissing
from toolbound.store.journal import Journal, pauses
from toolbound.store.store import RunRow, Store
from toolbound.store.worker import Lease, LeaseLost
from toolbound.tools.callables import Hook
from toolbound.tools.context import Context

Rested = tuple[RunState, Conversation]  # a run, and the state that it is part of


async def prepare(config: AgentConfig, caller: Caller, submitted: RunSubmitted) -> RunSubmitted:
    """Refuse a run that cannot work before anything is recorded, and fill in its words."""
    assert submitted.limits
    if submitted.limits.cost is not None or caller.cost_budgets:
        chosen = (await with_model(config, submitted.user)).model
        for model in (chosen, *chosen.fallbacks):
            if await in_thread(partial(model.cost, Usage(1, 1))) is None:
                raise ConfigurationError(
                    f"a cost limit needs a price, and none is known for {model.name}: give "
                    "Model(price=)"
                )
    is_forced = submitted.choice not in ("auto", "none", "required")
    if is_forced or submitted.only:
        tools = (await config.tools.refresh()).by_name
        for name in submitted.only or ():
            if name not in tools and not any(character in name for character in "*?["):
                raise ConfigurationError(f"tools names {name!r}, which this agent does not have")
        forced = tools.get(submitted.choice)
        if is_forced and not (
            forced and forced.is_offered(await caller.current(submitted.user), submitted.only)
        ):
            raise ConfigurationError(
                f'tool_choice is "auto", "none", "required" or a tool on offer, '
                f"not {submitted.choice!r}"
            )
    instructions, own = config.instructions, config.caller.middleware
    if callable(instructions) or own:
        async with AsyncExitStack() as stack:
            deps = (await with_deps(caller, submitted.user, stack)).deps
            context = Context(submitted.user, deps, submitted.run)
            prompt, added_by = await rewrite_text(own, "prompt", submitted.prompt, context)
            submitted = replace(submitted, prompt=prompt, added_by=added_by, vouches=not added_by)
            if callable(instructions):
                hook = Hook("instructions", instructions, (), leading=1)
                instructions = await hook({}, context, context)
    return replace(submitted, instructions=clean(str(instructions or "")))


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
        with suppress(RunIdTaken):
            await journal.commit(lambda: [submitted], durable=True)
        await _already_started(store, submitted, conversation)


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
            first.prompt == submitted.prompt
            and first.dry_run == submitted.dry_run
            and not first.parent
        ):
            return True
    raise Conflict(f"the run id {submitted.run} has been used for another request")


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
    if state.current and state.current.id != submitted.run and not state.current.ended:
        overtaken = RunSession(store, journal, state.current, tools, caller, user, lease)
        for call in (
            state.current.turn_calls if state.current.submitted.agent == config.name else ()
        ):
            if call.has_result_to_take:  # the model should not lose a result that has come
                await take_completion(store, journal, call, overtaken)
        await close_run(store, journal, state.current, lease, OVERTAKEN)
    resumed = RunResumed(run=submitted.run, model=config.model.name, notifies=caller.notifies)

    def opening() -> list[Fact]:
        return [resumed] if submitted.run in state.runs else [submitted, resumed]

    # Declaring the tools at once spares most runs a commit.
    is_first = submitted.run not in state.runs and not state.history.toolset
    is_first = is_first and submitted.choice == "auto"
    toolset = Toolsets.of(tools, user, submitted.only).fixed() if is_first else ""
    declared = [ToolsDeclared(run=submitted.run, toolset=toolset)] if toolset else []
    try:
        await journal.commit(lambda: [*opening(), *declared], lease)
    except ToolsetMissing:
        await journal.commit(opening, lease)
    return RunSession(store, journal, state.runs[submitted.run], tools, caller, user, lease)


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
        can_move = run.status != "waiting" or _has_news(run) or can_ask
        return is_current and (run.ended is None or run.ended is failure) and can_move

    for earlier in _ahead_in_line(journal.state, run):
        usual = config.usual or config
        with suppress(NeedsCaller):
            await resume(
                store,
                usual,
                usual.caller.lending(None, None, None),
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


def _has_news(run: RunState) -> bool:
    """Whether anything has happened for a waiting run to act on."""
    now = time.time()
    return (
        run.cancelling
        or run.has_news
        or any(now >= (call.waits_until or math.inf) for call in run.open_calls())
    )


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


async def wait(store: Store, row: RunRow, sink: EventSink | None) -> Rested:
    """Watch a run, wherever it is advanced, until it ends or needs a person."""
    journal = await store.journal(row.conversation)
    await journal.redactor()
    live = journal.state.runs.get(row.root) if row.kind == "agent" else None
    run, state = (live, journal.state) if live else await store.load_run(row.root)
    if sink:
        replay(run, state, sink)
    with reporting(journal, run.id, sink, with_text=True):
        for pause in pauses(0.25) if live else ():
            if run.ended or (run.status == "waiting" and not _has_news(run)):
                break
            await asyncio.sleep(pause)
            await journal.refresh()
    return run, state
