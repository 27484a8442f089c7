"""A Toolbox as a pydantic-ai toolset. A question becomes one of its deferred approvals."""

from typing import Any, Unpack

from pydantic_ai import (
    AbstractToolset,
    ApprovalRequired,
    BinaryContent,
    ModelResponse,
    RunContext,
    ToolDefinition,
    ToolReturn,
    ToolsetTool,
)
from pydantic_core import SchemaValidator, core_schema

from toolbound.adapters.bridge import Bridge, Who, described
from toolbound.blocking import Toolbox
from toolbound.calls.decisions import Decision
from toolbound.toolbox import AsyncToolbox

_ANYTHING = SchemaValidator(core_schema.any_schema())  # the Toolbox validates
_MALFORMED_JSON_RETRIES = 3


class ToolboxToolset(AbstractToolset[Any]):
    def __init__(self, box: Toolbox | AsyncToolbox, **who: Unpack[Who]) -> None:
        self._bridge = Bridge(box, who)

    @property
    def id(self) -> str:
        return self._bridge.box.name

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {
            name: ToolsetTool(
                toolset=self,
                tool_def=ToolDefinition(
                    name=name,
                    description=tool.description,
                    parameters_json_schema=tool.spec.parameters,
                    sequential=tool.effect == "write",
                ),
                max_retries=_MALFORMED_JSON_RETRIES,
                args_validator=_ANYTHING,
            )
            for name, tool in (await self._bridge.tools(ctx)).items()
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        reply = next((m for m in reversed(ctx.messages) if isinstance(m, ModelResponse)), None)
        result = await self._bridge.call(
            name,
            tool_args,
            Decision(True) if ctx.tool_call_approved else None,
            # Some servers reuse call ids, so the reply's time tells calls apart.
            request_id=f"{reply and reply.timestamp.timestamp()} {ctx.tool_call_id}",
            cut_off=bool(reply and reply.finish_reason in ("length", "content_filter", "error")),
            deps=ctx.deps,
            **self._bridge.who(ctx),
        )
        if result.pending:
            raise ApprovalRequired(described(result.pending))
        media = [BinaryContent(item.data, media_type=item.mime_type) for item in result.media]
        return ToolReturn(result.content, content=media) if media else result.content
