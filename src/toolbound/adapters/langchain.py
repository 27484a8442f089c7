"""A Toolbox as LangChain middleware. A question becomes a LangGraph interrupt."""

import base64
from collections.abc import Awaitable, Callable
from typing import Any, Unpack

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ToolCallRequest
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.config import get_config
from langgraph.types import interrupt

from toolbound.adapters.bridge import Bridge, Who, described, log
from toolbound.blocking import Toolbox, wait_for
from toolbound.calls.decisions import Decision
from toolbound.core.views import Pending
from toolbound.toolbox import AsyncToolbox, Result

_CUT_OFF = {"length", "max_tokens", "MAX_TOKENS", "content_filter", "incomplete"}


class ToolboxMiddleware(AgentMiddleware[Any, Any]):
    """Adds the user's tools to each request, and runs the calls that name no other tool."""

    def __init__(self, box: Toolbox | AsyncToolbox, **who: Unpack[Who]) -> None:
        super().__init__()
        self._bridge = Bridge(box, {"conversation": _thread, **who})

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]
    ) -> Any:
        return handler(wait_for(lambda: self._with_tools(request)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[Any]]
    ) -> Any:
        return await handler(await self._with_tools(request))

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]
    ) -> Any:
        return handler(request) if request.tool else wait_for(lambda: self._call(request))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        return await (handler(request) if request.tool else self._call(request))

    async def _with_tools(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        ours = [
            {
                "type": "function",
                "function": {
                    "name": name,
                    "description": tool.description,
                    "parameters": tool.spec.parameters,
                },
            }
            for name, tool in (await self._bridge.tools(request.runtime)).items()
        ]
        return request.override(tools=[*request.tools, *ours])

    async def _call(self, request: ToolCallRequest) -> ToolMessage:
        call = request.tool_call
        reply = next(m for m in reversed(request.state["messages"]) if isinstance(m, AIMessage))
        endings = map(reply.response_metadata.get, ("finish_reason", "stop_reason", "status"))
        options = {
            # The step's namespace is new for each step, and the same again when one is resumed.
            "request_id": f"{get_config()['configurable'].get('checkpoint_ns')} {call['id']}",
            # LangChain completes the JSON of a call that was cut off.
            "cut_off": not _CUT_OFF.isdisjoint(map(str, endings)),
            "deps": request.runtime.context,
            **self._bridge.who(request.runtime),
        }
        result = await self._bridge.call(call["name"], call["args"], None, **options)
        while result.pending:
            await self._bridge.decide(
                result.pending, _decision(result.pending), options.get("user")
            )
            result = await self._bridge.call(call["name"], call["args"], None, **options)
        status = "success" if result.ok else "error"
        return ToolMessage(
            _content(result), tool_call_id=call["id"], name=call["name"], status=status
        )


def _thread(runtime: object) -> Any:
    thread = get_config()["configurable"].get("thread_id")
    return None if thread is None else str(thread)


def _decision(pending: Pending) -> Decision:
    """Pause the graph. A resumed step is given its earlier answers again, in order, so each must
    name the question that it answers."""
    while True:
        answer = interrupt(described(pending))
        if not (
            isinstance(answer, dict) and isinstance(answer.get("approved"), bool) and "id" in answer
        ):
            log.warning('Resume with {"id": the id in the interrupt, "approved": True or False}')
        elif answer["id"] == pending.id:
            return Decision(
                answer["approved"],
                reason=answer.get("reason", ""),
                arguments=answer.get("arguments"),
            )


def _content(result: Result) -> Any:
    media = [
        {
            "type": "image" if item.mime_type.startswith("image/") else "file",
            "base64": base64.b64encode(item.data).decode(),
            "mime_type": item.mime_type,
        }
        for item in result.media
    ]
    return [{"type": "text", "text": result.content}, *media] if media else result.content
