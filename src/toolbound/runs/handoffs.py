"""Hand-offs: an agent passes its conversation to another, which goes on with the same run.

The run stays that of the agent that it was given to, with its user, limits and budgets. Only the
instructions, the tools and the model change, so every guard holds as it did.
"""

import copy
import dataclasses
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import cached_property, reduce
from typing import Any

from msgspec.structs import replace

from toolbound.calls.results import refusal, success
from toolbound.calls.session import Caller, RunSession
from toolbound.calls.validated import RuntimeTool, ValidatedCall
from toolbound.core.errors import Code, ConfigurationError
from toolbound.core.fact_parts import Outcome
from toolbound.core.principal import Principal
from toolbound.runs.provision import with_deps
from toolbound.runs.registry import ToolRegistry
from toolbound.runs.turn import AgentConfig
from toolbound.tools.contract import Definition
from toolbound.tools.tool import AnyTool

_NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}


class Handoff(RuntimeTool):
    hands_off = True

    def __init__(self, find_agent: Callable[[], Any], target: str, options: dict[str, Any]) -> None:
        name = options.get("name") or f"transfer_to_{target}"
        words = f"Hand this conversation to the agent {target or name}, which answers from then on."
        # As a write, it is skipped if one before it in its turn has failed.
        super().__init__(dict, "write", options, Definition(name, words, _NO_ARGUMENTS))
        if self.options.background:
            raise ConfigurationError("a hand-off cannot go on in the background")
        self._find_agent, self.slots = find_agent, None
        self.make_config: Callable[[], AgentConfig] | None = None

    @cached_property
    def agent(self) -> Any:
        found = self._find_agent()
        return getattr(found, "aio", found)

    @cached_property
    def config(self) -> AgentConfig:
        config = self.make_config() if self.make_config else getattr(self.agent, "config", None)
        if not isinstance(config, AgentConfig):
            raise ConfigurationError(f"{self.name} hands off to something that is not an agent")
        return config

    def with_config(self, make: Callable[[], AgentConfig]) -> "Handoff":
        """Return a copy with another target. That is made on use, as hand-offs can form a ring."""
        changed = copy.copy(self)
        changed.__dict__.pop("config", None)
        changed.make_config = make
        return changed

    async def perform(self, call: ValidatedCall, session: RunSession) -> Outcome:
        run, target = call.state.run, self.config.name
        if target == run.agent:
            raise ConfigurationError(
                f"{self.name} hands off from one agent named {target!r} to another; give each "
                "its own name="
            )
        if call.state.detached or any(c.outcome and c.outcome.hands_to for c in run.turn_calls):
            return refusal(Code.SKIPPED, "Not run: the conversation has moved on since this call.")
        told = f"Handed off. From here on, the agent {target} answers."
        outcome = success(told, "neutral", self.options.max_result, self.name, call.state.id)
        return replace(outcome, hands_to=target)


def handoff(
    to: Any, name: str | None = None, description: str | None = None, **options: Any
) -> AnyTool:
    """Make the tool with which a model hands its conversation to another agent.

    `to` is the agent. For one that is defined later, give a function that returns it, and a `name`.
    Takes the options `scopes`, `approval` and `approvers`.
    """
    options = {"name": name, "description": description, **options}
    config = getattr(getattr(to, "aio", to), "config", None)
    if isinstance(config, AgentConfig):
        if config.name == "agent":
            raise ConfigurationError("an agent that is handed off to needs its own name=")
        return Handoff(lambda: to, config.name, options)
    if not (callable(to) and name):
        raise ConfigurationError(
            "handoff takes an agent, or else a function that returns one and a name for the tool"
        )
    return Handoff(to, "", options)


Path = tuple[Handoff, ...]


async def reachable(
    tools: ToolRegistry, start: str, user: Principal | None = None
) -> dict[str, Path]:
    """Return the shortest path to each other agent, by the hand-offs that this user may use."""
    paths: dict[str, Path] = {}
    queue: list[tuple[ToolRegistry, Path]] = [(tools, ())]
    for registry, path in queue:
        for tool in (await registry.refresh()).handoffs:
            assert isinstance(tool, Handoff)
            target = tool.config
            if target.name in paths and paths[target.name][-1].agent is not tool.agent:
                raise ConfigurationError(
                    f"hand-offs lead to two agents named {target.name!r}; give each its own name="
                )
            is_new = target.name != start and target.name not in paths
            if is_new and (user is None or tool.allows(user)):
                paths[target.name] = (*path, tool)
                queue.append((target.tools, paths[target.name]))
    return paths


async def registries_in_reach(first: AgentConfig) -> list[ToolRegistry]:
    """Return the tools of an agent, and those of each that it can hand off to."""
    paths = await reachable(first.tools, first.name)
    return [first.tools, *(path[-1].config.tools for path in paths.values())]


def caller_along(path: Path, caller: Caller) -> Caller:
    return reduce(Caller.delegating, [tool.config.caller for tool in path], caller)


def config_along(path: Path, first: AgentConfig) -> AgentConfig:
    """Return the configuration of the agent at the end of a path, as it serves the first one."""
    if not path:
        return first
    target = path[-1].config
    return dataclasses.replace(
        target,
        model=first.model if first.usual else target.model,  # a run's own model holds throughout
        window=None if first.usual else target.window,
        output=first.output,
        caller=caller_along(path, first.caller),
    )


async def session_along(path: Path, first: RunSession, stack: AsyncExitStack) -> RunSession:
    if not path:
        return first
    caller = await with_deps(caller_along(path, first.caller), first.user, stack)
    return dataclasses.replace(first, tools=await path[-1].config.tools.refresh(), caller=caller)


async def session_of_agent(
    name: str, first: RunSession, stack: AsyncExitStack
) -> RunSession | None:
    """Return a run's session with the tools of one of its agents. None if that is out of reach."""
    start = first.run.submitted.agent
    if name in ("", start):
        return first
    path = (await reachable(first.tools, start, first.user)).get(name)
    return await session_along(path, first, stack) if path else None
