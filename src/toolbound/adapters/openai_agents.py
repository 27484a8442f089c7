"""A Toolbox as openai-agents tools. A question becomes one of its interruptions."""

import base64
import json
import weakref
from typing import Any, Unpack

from agents import FunctionTool, RunContextWrapper, Tool, ToolOutputImage, ToolOutputText
from agents.tool_context import ToolContext

from toolbound.adapters.bridge import Bridge, Who
from toolbound.blocking import Toolbox, wait_for
from toolbound.calls.decisions import Decision
from toolbound.core.ids import digest, new_id
from toolbound.models.offer import wire_name
from toolbound.toolbox import AsyncToolbox
from toolbound.tools.tool import AnyTool

_marks: dict[int, str] = {}


def toolbox_tools(box: Toolbox | AsyncToolbox, **who: Unpack[Who]) -> list[Tool]:
    """The tools as they are now. Each is enabled only for the users who may use it."""
    bridge = Bridge(box, who)
    return [_function_tool(bridge, tool) for tool in wait_for(bridge.every_tool)]


def _function_tool(bridge: Bridge, tool: AnyTool) -> FunctionTool:
    name = wire_name(tool.name)

    def options(context: RunContextWrapper[Any], call_id: str) -> dict[str, Any]:
        # Some servers reuse call ids. What the run has spent is the same again after a resume.
        usage = context.usage
        request_id = digest(
            call_id, usage.requests, usage.total_tokens, tool.effect == "read" and _mark_of(usage)
        )
        return {"request_id": request_id, "deps": context.context, **bridge.who(context)}

    async def is_enabled(context: RunContextWrapper[Any], agent: object) -> bool:
        return name in await bridge.tools(context)

    async def needs_approval(
        context: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str
    ) -> bool:
        return await bridge.box.ask(name, arguments, **options(context, call_id)) is not None

    async def invoke(context: ToolContext[Any], text: str) -> Any:
        decision = Decision(True) if context.is_tool_approved(name, context.tool_call_id) else None
        result = await bridge.call(
            name, _as_it_was_asked(text), decision, **options(context, context.tool_call_id)
        )
        images = [
            ToolOutputImage(
                image_url=f"data:{item.mime_type};base64,{base64.b64encode(item.data).decode()}"
            )
            for item in result.media
            if item.mime_type.startswith("image/")
        ]
        return [ToolOutputText(text=result.content), *images] if images else result.content

    return FunctionTool(
        name,
        tool.description,
        tool.spec.parameters,
        invoke,
        strict_json_schema=False,
        is_enabled=is_enabled,
        needs_approval=needs_approval,
    )


def _mark_of(usage: object) -> str:
    """Tells apart runs in memory. A read can be made again, so it need not be known on resuming."""
    if id(usage) not in _marks:
        _marks[id(usage)] = new_id("run")
        weakref.finalize(usage, _marks.pop, id(usage))
    return _marks[id(usage)]


def _as_it_was_asked(text: str) -> Any:
    """`needs_approval` is given parsed arguments, and must be known as the same call."""
    try:
        return json.loads(text or "{}")
    except (ValueError, RecursionError):
        return text
