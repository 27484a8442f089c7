"""Giving results to the calls of a paused turn when a new message comes in place of a resume.

LangGraph just drops the paused steps, and a provider refuses a history with unanswered calls.
"""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from toolbound.adapters.bridge import Bridge
from toolbound.adapters.langchain.items import (
    NO_RESULT,
    call_of,
    is_from_user,
    last_reply,
    tool_message,
)
from toolbound.adapters.turn import Turn


async def with_missing_results(
    messages: Sequence[BaseMessage], bridge: Bridge, runtime: Any, run_id: str | None
) -> list[BaseMessage] | None:
    """Return the messages with a result for each call of the last reply. None if they need none.

    `run_id` is the run of that reply. Nothing is run here.
    """
    at = last_reply(messages)
    asked = next((i for i in range(at + 1, len(messages)) if is_from_user(messages[i])), None)
    if at < 0 or asked is None or not isinstance(reply := messages[at], AIMessage):
        return None
    answered = {m.tool_call_id for m in messages[at:] if isinstance(m, ToolMessage)}
    missing = [call for call in map(call_of, reply.tool_calls) if call.id not in answered]
    if not missing:
        return None
    session = await bridge.session(runtime, run_id, runtime.context)
    tools, made = session.tools, map(call_of, [*reply.invalid_tool_calls, *reply.tool_calls])
    ours = [call for call in made if tools.declared_name(call.name) in tools.by_name]
    if not any(call in ours for call in missing):
        return None
    turn, results = Turn(session, run_id, reply.id or "", ours, list), []
    for call in missing:
        found = await turn.find(ours.index(call)) if call in ours else None
        if found and (found.waits or (found.outcome and not found.outcome.waits_for)):
            results.append(tool_message(call, await bridge.box.result_of(found, session)))
        else:
            results.append(
                ToolMessage(NO_RESULT, tool_call_id=call.id, name=call.name, status="error")
            )
    return [*messages[:asked], *results, *messages[asked:]]
