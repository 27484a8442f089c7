"""The tools of an agent, a toolbox or a plain list, with those of any agents among them."""

from typing import Any, NamedTuple

from toolbound.runs.children import AgentTool
from toolbound.runs.handoffs import Handoff
from toolbound.runs.registry import ToolRegistry
from toolbound.runs.turn import AgentConfig
from toolbound.tools.tool import AnyTool


class Member(NamedTuple):
    name: str  # a child's is "parent/tool"
    config: AgentConfig | None  # of an agent
    tools: list[AnyTool]
    by_name: dict[str, AnyTool]  # the built-in ones too
    max_tools: int


async def members(subject: Any) -> list[Member]:
    """List the subject and then its children. Sources are asked for their tools."""
    subject = getattr(subject, "aio", subject)
    if isinstance(config := getattr(subject, "config", None), AgentConfig):
        return await _members(config.name, config, config.tools, set())
    if isinstance(registry := getattr(subject, "registry", None), ToolRegistry):
        return await _members(subject.name, None, registry, set())
    return await _members("tools", None, ToolRegistry(subject, 128), set())


async def _members(
    name: str, config: AgentConfig | None, registry: ToolRegistry, seen: set[int]
) -> list[Member]:
    seen.add(id(registry))
    await registry.refresh()
    found = [Member(name, config, registry.tools, registry.by_name, registry.max_tools)]
    for tool in registry.tools:
        if isinstance(tool, AgentTool | Handoff) and id(tool.config.tools) not in seen:
            found += await _members(f"{name}/{tool.name}", tool.config, tool.config.tools, seen)
    return found
