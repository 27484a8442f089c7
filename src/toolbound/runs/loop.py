"""The one loop. It reads what to do next from the journal, so every step is a resume."""

import asyncio
import dataclasses
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress

from toolbound.calls.approvals import release_if_obsolete
from toolbound.calls.closing import CANCELLED, close_run
from toolbound.calls.decisions import ask_in_place
from toolbound.calls.middleware import observed
from toolbound.calls.session import RunSession
from toolbound.core.errors import ContextOverflow, ModelError, Stop, StoreError
from toolbound.core.fact_parts import Ending
from toolbound.core.facts import (
    Fact,
    HandedOff,
    ModelCorrected,
    RunEnded,
    RunPaused,
    RunResumed,
    ToolsDeclared,
)
from toolbound.core.run import RunState
from toolbound.core.values import clean
from toolbound.models.base import Toolset
from toolbound.runs.batch import EarlyReads, detachments, drop_early, process_turn
from toolbound.runs.handoffs import config_along, reachable, session_along
from toolbound.runs.preparation import instructions_of, require_price
from toolbound.runs.provision import with_model
from toolbound.runs.spending import reason_not_to_spend
from toolbound.runs.toolsets import Toolsets
from toolbound.runs.turn import AgentConfig, take_turn
from toolbound.store.indexes import ToolsetMissing
from toolbound.store.worker import LeaseLost
from toolbound.tools.context import Context
from toolbound.tools.validation import Invalid


@observed("run")
async def advance(config: AgentConfig, session: RunSession) -> None:
    """Take a run on until it ends or has to wait, for a person or a result."""
    run, journal = session.run, session.journal
    try:
        if run.status != "running":
            await journal.append([RunResumed(run=run.id, model=config.model.name)], session.lease)
        if not run.history.holder:
            await _take_steps(config, session, "")
        while can_go_on(session):
            # The calls of a turn are finished by the agent that has made them.
            holder = run.agent if run.turn_calls or run.last_turn else run.history.holder
            async with AsyncExitStack() as stack:
                await _take_steps(*await _hand_to(holder, config, session, stack), holder)
    except (StoreError, LeaseLost):
        raise  # the run itself is sound, and can be resumed
    except Stop as stop:
        await _append_last(session, _ended(run, "stopped", str(stop) or "middleware stopped it"))
    except Exception as error:
        await _fail(session, error)


def can_go_on(session: RunSession) -> bool:
    run = session.run
    return run.status == "running" and not (run.root.cancelling or session.store.worker.is_draining)


async def _take_steps(config: AgentConfig, session: RunSession, holder: str) -> None:
    """Go on for as long as one agent can, which is until the conversation has another holder."""
    run, toolset, tools = session.run, Toolset(), None
    if session.tools.programs:
        session = dataclasses.replace(session, model=config.model)
    early: EarlyReads = {}
    try:
        while can_go_on(session):
            if run.turn_calls:
                await process_or_pause(session, early)
            elif verdict := _verdict(config, run):
                await _append_last(session, verdict)
            elif run.history.holder != holder and not run.last_turn:
                return
            elif not session.caller.cost_budgets or await _may_spend(session):
                step = run.own_steps
                if tools is not (await session.tools.refresh()).tools:
                    tools, toolset = session.tools.tools, await _declare(session)
                await take_turn(config, session, toolset, step, early)
    finally:
        if early:
            await drop_early(early)


async def _may_spend(session: RunSession) -> bool:
    if reason := await reason_not_to_spend(session):
        await _append_last(session, _ended(session.run, "stopped", reason))
    return reason == ""


async def _hand_to(
    holder: str, first: AgentConfig, session: RunSession, stack: AsyncExitStack
) -> tuple[AgentConfig, RunSession]:
    """Make an agent the run's own. If the user cannot reach it, the first agent answers."""
    run = session.run
    path = (await reachable(session.tools, first.name, session.user)).get(holder, ())
    config = await with_model(config_along(path, first), session.user)
    session = await session_along(path, session, stack)
    if run.limits.cost is not None or session.caller.cost_budgets:
        await require_price(config.model)
    if path:  # settings are one provider's own fields
        providers = {each.model.name.partition(":")[0] for each in (first, config)}
        config = dataclasses.replace(config, takes_settings=len(providers) == 1)
    elif run.submitted.first_instructions is not None:
        config = dataclasses.replace(config, instructions=run.submitted.first_instructions)
    if config.name != run.agent:
        words = await instructions_of(config, Context(session.user, session.caller.deps, run.id))
        handed = HandedOff(run=run.id, to=config.name, instructions=words, model=config.model.name)
        await session.journal.append([handed], session.lease)
    return config, session


async def advance_root(config: AgentConfig, session: RunSession) -> None:
    """`advance`, open to cancellation: of the caller's task, or by `cancel` in any process."""
    assert session.lease

    def interrupt() -> None:
        with suppress(RuntimeError):  # it is being interrupted already
            interruption.reschedule(0)

    try:
        async with asyncio.timeout(None) as interruption:
            session.lease.run, session.lease.on_cancel_request = session.run.id, interrupt
            await advance(config, session)
    except TimeoutError:
        if not interruption.expired():
            raise
        await session.journal.refresh()
    except asyncio.CancelledError:
        if not session.store.worker.is_draining:
            with suppress(StoreError, LeaseLost):
                await session.journal.refresh()  # the append that was cancelled may have landed
                await close_run(
                    session.store, session.journal, session.run, session.lease, CANCELLED
                )
        raise
    if session.run.cancelling and not session.run.ended:
        await close_run(session.store, session.journal, session.run, session.lease, CANCELLED)


def _verdict(config: AgentConfig, run: RunState) -> Fact | None:
    """What follows from the last turn and the budget; None if the model should take a turn."""
    turn = run.last_turn.turn if run.last_turn else None
    if turn is None or turn.stop == "pause" or run.stop_reason:
        reason = run.reason_to_stop(time.time())
        return _ended(run, "stopped", reason) if reason else None
    if turn.stop == "length":
        return _ended(run, "stopped", "the model's answer was cut off at its length limit")
    if turn.stop == "refusal":
        return _ended(run, "failed", "the model refused" + (turn.detail and f": {turn.detail}"))
    if turn.stop == "malformed":
        return ModelCorrected(
            run=run.id,
            message=f"Your last reply could not be read. Try again. {turn.detail[:2000]}".strip(),
        )
    try:
        if config.output:
            config.output.read(run.text)
    except Invalid as faults:
        message = (
            f"Your answer does not fit the required JSON Schema: {faults}. Answer again, with "
            "the JSON alone."
        )
        return ModelCorrected(run=run.id, message=message)
    return _ended(run, "done")


def _ended(run: RunState, status: Ending, reason: str = "", resumable: bool = False) -> RunEnded:
    return RunEnded(
        run=run.id, status=status, reason=clean(reason), resumable=resumable, totals=run.totals
    )


async def _append_last(session: RunSession, fact: Fact) -> None:
    is_last = isinstance(fact, RunEnded) and not session.run.served
    await session.journal.commit(lambda: [fact], session.lease, release=is_last)


async def process_or_pause(
    session: RunSession,
    early: EarlyReads,
    before_pause: Callable[[], Awaitable[None]] | None = None,
) -> None:
    """Take a run's open calls on, and pause it if some must wait."""
    run, state = session.run, session.journal.state
    decisions = state.decisions
    await process_turn(session, early)
    if not run.turn_calls or session.store.worker.is_draining:
        return
    await release_if_obsolete(session.journal, run.turn_calls)
    if session.caller.on_approval:
        await ask_in_place(session, run.turn_calls)
    if before_pause:
        await before_pause()

    def pause() -> Sequence[Fact]:
        calls = list(run.open_calls())
        waiting = [until for call in calls if (until := call.waits_until)]
        # A decision that came in meanwhile would otherwise wait for a resume that nobody makes.
        has_news = state.decisions != decisions or any(call.has_result_to_take for call in calls)
        if has_news or not waiting or run.root.cancelling:
            return []
        paused = RunPaused(run=run.id, wake_at=min(waiting), totals=run.totals)
        return detachments(session) or [paused]

    await session.journal.commit(pause, session.lease)


async def _declare(session: RunSession) -> Toolset:
    run, submitted = session.run, session.run.submitted
    toolsets = Toolsets.of(session.tools, session.user, submitted.only)
    sent = run.history.toolset
    digest, toolset = await toolsets.after(session.store, sent, submitted.prompt, submitted.choice)
    while digest != sent:
        try:
            await session.journal.append([ToolsDeclared(run=run.id, toolset=digest)], session.lease)
            break
        except ToolsetMissing:
            await session.store.save_toolset(digest, toolset.specs)
    return toolset


async def _fail(session: RunSession, error: Exception) -> None:
    """A model that fails is an outcome of the run. Anything else is the application's to see."""
    run = session.run
    reason = str(error) if isinstance(error, ModelError) else f"{type(error).__name__}: {error}"
    if isinstance(error, ContextOverflow):
        reason += " (to send less of a long conversation, give the agent max_history=)"
    if run.turn_calls:
        await close_run(session.store, session.journal, run, session.lease, clean(reason), "failed")
    else:
        await _append_last(session, _ended(run, "failed", reason, resumable=not run.served))
    if not isinstance(error, ModelError):
        raise error
