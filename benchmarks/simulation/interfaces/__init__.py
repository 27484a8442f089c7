"""The ways into toolbound. Each is loaded when it is first used, as the frameworks load slowly."""

import os
from importlib import import_module
from typing import NamedTuple

from benchmarks.quiet import QUIET
from benchmarks.simulation.interfaces.base import Interface


class Entry(NamedTuple):
    module: str
    name: str
    share: float  # of the random histories

    @property
    def is_slow(self) -> bool:
        return self.share <= 1


INTERFACES = {
    "agent": Entry("agents", "InPlace", 14),
    "child": Entry("agents", "Delegating", 6),
    "workers": Entry("agents", "Workers", 6),
    "toolbox": Entry("toolboxes", "NoBegin", 10),
    "begin": Entry("toolboxes", "Begin", 10),
    "begin-named": Entry("toolboxes", "BeginNamed", 10),
    "request-ids": Entry("toolboxes", "RequestIds", 10),
    "respond": Entry("toolboxes", "Respond", 10),
    "no-model": Entry("toolboxes", "NoModel", 10),
    "programs": Entry("programs", "InAgent", 1),
    "programs-toolbox": Entry("programs", "InToolbox", 1),
    "mcp": Entry("mcp_server", "Mcp", 5),
    "mcp-elicit": Entry("mcp_server", "McpWithElicitation", 5),
    "pydantic-ai": Entry("with_pydantic_ai", "PydanticAi", 1),
    "openai-agents": Entry("with_openai_agents", "OpenAiAgents", 1),
    "langchain": Entry("with_langchain", "LangChain", 1),
}


def load(name: str) -> type[Interface]:
    os.environ.update(QUIET)
    entry = INTERFACES[name]
    return getattr(import_module(f"{__name__}.{entry.module}"), entry.name)
