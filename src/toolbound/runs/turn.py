"""Asking the model for one turn, and starting its reads while it still streams."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

from toolbound.calls.budgets import cost_charges
from toolbound.calls.middleware import hooked, observed, rewrite_text
from toolbound.calls.session import Caller, RunSession
from toolbound.core.background import in_thread
from toolbound.core.errors import ContextOverflow, Stop
from toolbound.core.fact_parts import Totals
from toolbound.core.facts import Compacted, Fact, RunEnded, TextAdded, TurnTaken
from toolbound.core.limits import Limits
from toolbound.core.messages import Turn
from toolbound.models.base import Backend, Request, Toolset
from toolbound.runs.batch import EarlyReads
from toolbound.runs.listener import TurnListener
from toolbound.runs.output import OutputType
from toolbound.runs.proposals import (
    is_too_long,
    record_hosted_calls,
    with_users_secrets,
)
from toolbound.runs.registry import ToolRegistry
from toolbound.runs.rewriting import rewrite_request
from toolbound.tools.context import Context

COMPACT_AT = 0.8  # of the context window
SMALLEST_WINDOW = 3000  # below this many tokens the window is not even looked up


@dataclass(slots=True)
class AgentConfig:
    """What makes an agent, as the loop needs it."""

    name: str
    model: Backend
    tools: ToolRegistry
    instructions: str | Callable[..., Any]
    limits: Limits
    output: OutputType | None
    max_history: int | None
    caller: Caller  # the defaults of each run
    window: float | None = None
    takes_settings: bool = True  # those of the run
    usual: "AgentConfig | None" = (
        None  # the agent's own, if this one has a run's model in its place
    )


@observed("turn")
async def take_turn(
    config: AgentConfig, session: RunSession, toolset: Toolset, step: int, early: EarlyReads
) -> None:
    """Ask the model and record its turn, unless another process has taken this step first.

    That can happen to the child of a Toolbox call, which holds no lease.
    """
    run, last = session.run, session.run.reason_for_last_turn()
    if await _is_near_the_limit(config, run.history.tokens):
        await _compact(session, keep_latest=True)
    # Text that middleware may change is not streamed until it has seen all of it.
    is_held = bool(config.caller.middleware) and any(hooked(config.caller.middleware, "answer"))
    listener, began = TurnListener(session, early, last, is_held), time.monotonic()
    session.journal.under_way[run.id] = listener.pieces
    try:
        turn = await _ask_within_window(config, session, toolset, last, step, listener)
    finally:
        session.journal.under_way.pop(run.id, None)  # a second caller may have taken the turn too
    if turn is None:
        return
    budgets = session.caller.cost_budgets
    if (run.limits.cost is not None or budgets) and turn.usage.cost is None:
        model = next((m for m in config.model.fallbacks if m.name == turn.model), config.model)
        usage = replace(turn.usage, cost=model.cost(turn.usage))
        turn = replace(turn, usage=usage)
    stop = None
    if is_held:  # the hook is not shown the other words, and so could not clean them
        turn = replace(turn, reasoning="", commentary="")
        turn, stop = await _rewritten_answer(turn, config, session)
    # With one step in all and nothing to call, nothing was cut short.
    last = last if run.own_steps or toolset.specs or session.tools.hosted else ""
    seconds = round(time.monotonic() - began, 6)
    journal, proposals = session.journal, listener.proposals(turn)
    calls = [await with_users_secrets(p, journal) if p.secrets else p for p in proposals]
    if turn.hosted:
        await record_hosted_calls(session, turn.hosted)
    fact = TurnTaken(
        run=run.id, step=step, turn=_storable(turn), calls=tuple(calls), seconds=seconds, last=last
    )
    if budgets:
        fact = replace(fact, charges=cost_charges(session, turn.usage.cost or 0))
    if stop:
        await journal.append([fact], session.lease)
        raise stop
    is_answer = turn.stop == "end" and not (turn.calls or last or config.output or run.served)
    if not (is_answer and await _end_with(fact, session)):
        await journal.append([fact], session.lease)


async def _ask_within_window(
    config: AgentConfig,
    session: RunSession,
    toolset: Toolset,
    last: str,
    step: int,
    listener: TurnListener,
) -> Turn | None:
    """Ask for the turn, and again with a shorter history for as long as it is too long."""
    run = session.run
    while run.own_steps == step:
        if run.history.unloaded:
            await session.journal.load_attachments(run.history)
        try:
            request = _request(config, session, toolset, last)
            if session.caller.middleware or run.submitted.added_by:
                request = await _rewritten_request(request, session)
            return await _ask(config, session, request, listener)
        except ContextOverflow:
            if not (
                await _compact(session, keep_latest=True)
                or await _compact(session, keep_latest=False)
            ):
                raise
    return None


def _context(session: RunSession) -> Context:
    return Context(session.user, session.caller.deps, session.run.id)


async def _note_added_text(added_by: str, session: RunSession) -> None:
    if added_by and not session.journal.state.guards.taint:
        await session.journal.append(
            [TextAdded(run=session.run.id, source=added_by)], session.lease
        )


async def _rewritten_request(request: Request, session: RunSession) -> Request:
    request, added_by = await rewrite_request(session.caller.middleware, request, _context(session))
    await _note_added_text(session.run.submitted.added_by or added_by, session)
    return request


async def _rewritten_answer(
    turn: Turn, config: AgentConfig, session: RunSession
) -> tuple[Turn, Exception | None]:
    """Return the turn to record. One that is withheld is recorded too, for what it has cost."""
    rewrite = partial(rewrite_text, config.caller.middleware, "answer", context=_context(session))
    try:
        if turn.stop == "refusal" and turn.detail.strip():  # its words become the run's reason
            turn = replace(turn, detail=(await rewrite(turn.detail)).value, native=Turn().native)
        if not turn.text.strip():
            return turn, None
        text, added_by = await rewrite(turn.text)
    except Exception as error:
        withheld = Turn(usage=turn.usage, model=turn.model, hosted=turn.hosted)
        # A run that has failed can be resumed, and its model is then asked again.
        return withheld if isinstance(error, Stop) else replace(withheld, stop="malformed"), error
    await _note_added_text(added_by, session)
    if text == turn.text:
        return turn, None
    # A provider may refuse calls without the signed bytes that came with them.
    native = turn.native if turn.calls else Turn().native
    citations = tuple(replace(c, quote="", start=None, end=None) for c in turn.citations)
    return replace(turn, text=text, native=native, citations=citations), None


async def _end_with(answer: TurnTaken, session: RunSession) -> bool:
    """Record a plain answer and the run's end in one commit, unless it is being cancelled."""
    run, used = session.run, answer.turn.usage
    usage = run.own_usage + used
    if used.cost is None:  # the other turns' cost must not pass for the whole
        usage = replace(usage, cost=None)
    totals = Totals(run.own_steps + 1, run.own_calls, usage)
    new: list[Fact] = [answer, RunEnded(run=run.id, status="done", totals=totals)]
    journal = session.journal
    return bool(
        await journal.commit(lambda: () if run.cancelling else new, session.lease, release=True)
    )


def _storable(turn: Turn) -> Turn:
    """Leave out what is recorded apart, and arguments that are too long to be read at all."""
    if any(map(is_too_long, turn.calls)):
        calls = [replace(c, arguments="{}") if is_too_long(c) else c for c in turn.calls]
        turn = replace(turn, calls=tuple(calls), native=Turn().native)
    return replace(turn, hosted=()) if turn.hosted else turn


async def _is_near_the_limit(config: AgentConfig, tokens: int) -> bool:
    if tokens <= SMALLEST_WINDOW:
        return False
    if config.window is None:  # the first look-up loads a table, which takes a while
        config.window = await in_thread(lambda: config.model.context_window) or float("inf")
    return tokens > COMPACT_AT * config.window


async def _ask(
    config: AgentConfig, session: RunSession, request: Request, listener: TurnListener
) -> Turn | None:
    """The turn, or None if the run's time ran out first."""
    if session.run.limits.seconds is None:
        return await config.model.complete(request, listener)
    try:
        async with asyncio.timeout(session.run.seconds_left(time.time())) as timeout:
            return await config.model.complete(request, listener)
    except TimeoutError:
        if timeout.expired():
            return None
        raise


def _request(config: AgentConfig, session: RunSession, toolset: Toolset, last: str) -> Request:
    run = session.run
    choice, forced = run.submitted.choice, None
    if last:
        choice = "none"
    elif choice != "none" and run.own_steps:
        choice = "auto"  # forcing every turn would never let the model answer
    elif choice not in ("auto", "none", "required"):
        # After a hand-off, the tool may be another agent's.
        choice, forced = ("required", choice) if choice in session.tools.by_name else ("auto", None)
    history = run.history.window(config.max_history) if config.max_history else run.history.messages
    output = config.output.schema if config.output else None
    hosted = session.tools.hosted and session.tools.hosted_on_offer(run.submitted.only)
    return Request(
        history,
        toolset,
        run.instructions,
        choice,
        forced,
        output,
        run.history.cache,
        run.submitted.settings if config.takes_settings else None,
        hosted,
    )


async def _compact(session: RunSession, keep_latest: bool) -> bool:
    before = session.run.history.compaction_point(keep_latest)
    if before is not None:
        await session.journal.append(
            [Compacted(run=session.run.id, before=before, reader=session.tools.reader)],
            session.lease,
        )
    return before is not None
