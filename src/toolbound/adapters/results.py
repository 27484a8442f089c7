"""Ending a deferred call with what a framework was resumed with."""

from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from toolbound.adapters.history import Call, as_text
from toolbound.calls import completion
from toolbound.calls.closing import close_run, cut_short
from toolbound.calls.session import RunSession
from toolbound.core.call import CallState
from toolbound.core.errors import AlreadyDecided, ToolError
from toolbound.core.facts import Fact
from toolbound.runs.deliveries import canonical
from toolbound.runs.provision import provided
from toolbound.runs.registry import ToolRegistry
from toolbound.store.journal import Journal


class Completion(NamedTuple):
    result: Any = None
    error: ToolError | None = None


async def complete(given: Completion, call: CallState, session: RunSession) -> None:
    """Complete a call as the application. If a result has come already, that one stands.

    Raises `ConfigurationError` for a result that does not fit, and the call goes on waiting.
    """
    with suppress(AlreadyDecided):
        async with provided(session) as with_deps:
            own = with_deps if call.is_direct else None  # a child agent has its own tools
            await completion.complete(session.store, session.journal, call, *given, None, own)


async def stop_waiting(call: CallState, reason: str, session: RunSession) -> None:
    """End a call whose result, or whose child's, has not come. A write's outcome is unknown."""
    if not any(each.status == "deferred" and each.waits_until for each in call.with_inner_calls()):
        return
    if call.child:
        await close_run(session.store, session.journal, call.child, None, reason)
    await session.journal.commit(partial(_unless_ended, call, reason))


def _unless_ended(call: CallState, reason: str) -> list[Fact]:
    return [] if call.finished or call.completion else [cut_short(call, reason)]


async def deferred_like(
    wanted: Call, scope: str, journal: Journal, tools: ToolRegistry
) -> CallState | None:
    """Find a deferred call by its tool and arguments, for a history that has lost its place."""
    if scope not in journal.state.guards.scopes_with_notices:
        return None
    identity = tools.declared_name(wanted.name), canonical(as_text(wanted.arguments or "{}"))
    for root, call_id in await journal.lookups.deferred_calls(scope):
        call = await journal.find_call(call_id, root)
        is_awaited = call and call.is_direct and not call.is_background
        if call and is_awaited and (call.tool, canonical(call.raw_arguments)) == identity:
            return call
    return None
