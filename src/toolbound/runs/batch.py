"""The calls of one turn: reads together, and writes one by one, in the order given."""

import asyncio
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from toolbound.calls.order import Predecessor, standing_after
from toolbound.calls.process import ask_in_advance, process_call
from toolbound.calls.results import in_background
from toolbound.calls.session import RunSession
from toolbound.core.call import CallState
from toolbound.core.facts import CallDetached, CallFact
from toolbound.runs.registry import ToolRegistry

# The reads that were started while their turn still streamed, by the id of their call.
EarlyReads = dict[str, "asyncio.Task[list[CallFact]]"]


def is_ordered(name: str, tools: ToolRegistry) -> bool:
    """Tell whether a call takes its place among the writes, as a misspelt one may have to."""
    tool = tools.by_name.get(name)
    return tool is None or tool.effect == "write"


def groups(
    calls: Sequence[CallState], tools: ToolRegistry
) -> Iterator[tuple[bool, list[CallState]]]:
    """Yield neighbouring reads together and each write alone, saying which are writes."""
    reads: list[CallState] = []
    for call in calls:
        if is_ordered(call.tool, tools):
            if reads:
                yield False, reads
            yield True, [call]
            reads = []
        else:
            reads.append(call)
    if reads:
        yield False, reads


async def process_turn(session: RunSession, early: EarlyReads) -> None:
    """Take the turn's calls as far as the first that has to wait for a person."""
    run = session.run
    turn = list(run.turn_calls)
    if early:
        is_spent = run.exhausted_limit(time.time())
        await drop_early(early, keep=() if is_spent else [c.id for c in turn if not c.refusal])
    standing: Predecessor = "done"
    is_blocked = False
    for is_write, calls in groups(turn, session.tools):
        if is_blocked and not (is_write and standing == "failed"):
            await _ask_ahead(calls, session)
        elif is_write:
            await _process(calls[0], session, standing)
        else:
            await _process_reads([call for call in calls if not call.is_answered], session, early)
        if is_write:
            standing = standing_after(calls[0], standing)
        is_blocked = is_blocked or not all(call.is_answered for call in calls)


async def _process(call: CallState, session: RunSession, standing: Predecessor = "done") -> None:
    if not call.is_answered and (facts := await process_call(call, session, standing)):
        await session.journal.append(facts, session.lease)


async def _process_reads(calls: list[CallState], session: RunSession, early: EarlyReads) -> None:
    if len(calls) == 1 and not early:
        await _process(calls[0], session)
        return
    begun = [call for call in calls if call.id in early]
    running = {
        early.pop(call.id) if call.id in early else asyncio.create_task(process_call(call, session))
        for call in calls
    }
    ended: asyncio.Queue[asyncio.Task[list[CallFact]]] = asyncio.Queue()
    try:
        for _ in range(2):  # a read that has its answer at hand then needs no callback
            await asyncio.sleep(0)
        for task in running:
            if task.done():
                ended.put_nowait(task)
            else:
                task.add_done_callback(ended.put_nowait)
        while running:
            # Each result is stored as it comes, with all that came at the same moment.
            done = [await ended.get(), *(ended.get_nowait() for _ in range(ended.qsize()))]
            running.difference_update(done)
            facts = [fact for task in done for fact in task.result()]
            await session.journal.append(facts, session.lease)
    finally:
        await cancel_all(running)
    if left := [call for call in begun if not call.finished]:  # they could not be judged early
        await _process_reads(left, session, early)


async def _ask_ahead(calls: list[CallState], session: RunSession) -> None:
    """Put later calls' questions now too, so that a person can answer them all at once."""
    for call in calls:
        if not call.detached:
            await ask_in_advance(call, session, "waiting")


def detachments(session: RunSession) -> list[CallFact]:
    """Return the facts that let the turn go on without its background calls that wait.

    The later writes of the turn wait with a write, and so go into the background too.
    """
    run, tools = session.run, session.tools
    # In a Toolbox nothing would come back for them, and a program needs each result.
    if run.root.submitted.kind != "agent" or run.program:
        return []
    found: list[CallFact] = []
    ahead = None
    for place, call in enumerate([call for call in run.turn_calls if not call.is_answered]):
        tool, is_write = tools.by_name.get(call.tool), is_ordered(call.tool, tools)
        may_detach = (tool and tool.options.background) or _waits_in_background(call)
        is_own_wait = may_detach and call.waits and not (is_write and place)
        behind = ahead if is_write else None
        if behind or is_own_wait:
            told = in_background(call, is_behind=behind is not None)
            found.append(CallDetached(run=run.id, call=call.id, told=told, behind=behind))
            ahead = call.id if is_write else ahead
    return found


def _waits_in_background(call: CallState) -> bool:
    """Tell whether a call is a program that waits only for calls of background tools."""
    inner = [each for each in call.with_inner_calls() if each.waits_until]
    return bool(call.child and call.child.program) and all(each.is_background for each in inner)


async def drop_early(early: EarlyReads, keep: Iterable[str] = ()) -> None:
    await cancel_all([early.pop(call_id) for call_id in early.keys() - set(keep)])


async def cancel_all(tasks: Iterable["asyncio.Task[Any]"]) -> None:
    tasks = list(tasks)
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.gather(*tasks, return_exceptions=True)
