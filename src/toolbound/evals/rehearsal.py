"""An agent for evals: each call takes the usual path, but a stand-in does the writes."""

import copy
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from toolbound.calls.results import trust_in_value
from toolbound.calls.validated import RuntimeTool
from toolbound.core.errors import CallError, ModelError, ToolError
from toolbound.core.messages import HostedTool, JsonObject, ToolCall, Turn, UserMessage
from toolbound.core.results import to_json
from toolbound.evals.cases import Mock, RecordedTurn
from toolbound.evals.matching import as_json, fits
from toolbound.models.base import Backend, Listener, Request
from toolbound.runs.children import AgentTool
from toolbound.runs.handoffs import Handoff
from toolbound.runs.programs.registry import RegistryWithPrograms
from toolbound.runs.programs.stubs import example_result, result_schema
from toolbound.runs.turn import AgentConfig
from toolbound.tools import callables
from toolbound.tools.callables import Hook
from toolbound.tools.context import Context
from toolbound.tools.sources import ToolSource
from toolbound.tools.tool import AnyTool, Arguments, Tool

PRETENDED = {"ok": True}  # what a write returns when it is neither mocked nor live


class Script:
    """What one trial's stand-ins and its replayed model draw on."""

    def __init__(
        self, mocks: Mapping[str, Sequence[Mock]], recording: Sequence[RecordedTurn]
    ) -> None:
        self._mocks = {tool: list(entries) for tool, entries in mocks.items()}
        self.recording = recording

    def upcoming(self, tool: str, given: JsonObject) -> Mock | None:
        return next((mock for mock in self._mocks.get(tool, ()) if fits(mock.when, given)), None)

    def take(self, tool: str, given: JsonObject) -> Mock | None:
        """Take a call's mock. Each answers once, but the last that fits answers the rest."""
        entries = self._mocks.get(tool, [])
        fitting = [place for place, mock in enumerate(entries) if fits(mock.when, given)]
        if fitting and (len(fitting) > 1 or entries[fitting[0]].once):
            return entries.pop(fitting[0])
        return entries[fitting[0]] if fitting else None


script: ContextVar[Script] = ContextVar("toolbound_script")


@dataclasses.dataclass(frozen=True, slots=True)
class Staging:
    """How an agent is changed. Cases that change it alike share one copy, and so its caches."""

    mocked: frozenset[str]
    live: tuple[str, ...]
    replay: bool
    has_scopes: bool = False  # the case names its user's, and its word is the last
    has_programs: bool = False  # code may read a write's result, so that must have its shape

    def config(self, config: AgentConfig) -> AgentConfig:
        real = config.tools
        staging = dataclasses.replace(self, has_programs=bool(real.programs))
        tools = RegistryWithPrograms(
            [staging.tools(real.given), real.hosted],
            real.max_tools,
            real.search_mode,
            real.programs or False,
            has_model=True,
        )
        # The application's own on_approval might page a person.
        caller = dataclasses.replace(
            config.caller, on_approval=None, notifies=False, cost_budgets=()
        )
        if self.has_scopes:
            caller.current_scopes = None
        model = Replay(config.model.name) if self.replay else config.model
        limits = dataclasses.replace(config.limits, cost=None) if self.replay else config.limits
        return dataclasses.replace(config, model=model, tools=tools, caller=caller, limits=limits)

    def tools(self, given: Iterable[AnyTool | ToolSource]) -> list[Any]:
        each = {id(item): item for item in given}.values()
        return [_Source(i, self) if isinstance(i, ToolSource) else self._tool(i) for i in each]

    def _tool(self, tool: AnyTool) -> AnyTool:
        if isinstance(handing := tool, Handoff):
            return handing.with_config(lambda: self.config(handing.config))
        if isinstance(tool, AgentTool) and tool.name not in self.mocked:
            staged = copy.copy(tool)
            staged.config = self.config(tool.config)
            return staged
        is_real = tool.effect == "read" or any(fnmatchcase(tool.name, g) for g in self.live)
        if is_real and tool.name not in self.mocked:
            return tool
        pretended = example_result(tool) if self.has_programs and result_schema(tool) else PRETENDED
        return _stand_in(tool, is_real and not isinstance(tool, RuntimeTool), pretended)


class _Source(ToolSource):
    def __init__(self, source: ToolSource, staging: Staging) -> None:
        self._source, self._staging = source, staging
        self._seen: Sequence[AnyTool] | None = None
        self._staged: Sequence[AnyTool] = ()

    async def tools(self) -> Sequence[AnyTool]:
        if (current := await self._source.tools()) is not self._seen:
            self._seen, self._staged = current, self._staging.tools(current)
        return self._staged


def _stand_in(tool: AnyTool, is_real: bool, pretended: Any) -> AnyTool:
    """Copy a tool with its rules, but without its preview and reconcile hooks.

    Its body and its check run only where `is_real` and the mocks allow.
    """
    double: Any = copy.copy(tool)
    if isinstance(tool, RuntimeTool):
        double = Tool(dict, tool.effect, tool.given_options, tool.contract.definition)
    # Later calls must be judged as they would be after the real result.
    is_trusted = isinstance(tool, RuntimeTool) or trust_in_value(tool, None) == "trusted"
    double.options = dataclasses.replace(tool.options, trusted=is_trusted)
    rules = ("approval", "conditions", "key")
    double.hooks = {role: hook for role, hook in tool.hooks.items() if role in rules}
    double.hooks["check"] = partial(_check, tool)
    double.is_async = True
    double.body = lambda arguments, context: partial(
        _body, tool, is_real, pretended, arguments, context
    )
    return double  # type: ignore[no-any-return]


async def _check(tool: AnyTool, values: JsonObject, context: Context) -> Any:
    given = as_json(values)
    mock = script.get().upcoming(tool.name, given)
    if mock and mock.refuses:
        script.get().take(tool.name, given)
        raise _error(mock.refuses)
    own = tool.hooks.get("check") if mock is None or mock.check else None
    return await own(values, context) if own else None


async def _body(
    tool: AnyTool, is_real: bool, pretended: Any, arguments: Arguments, context: Context
) -> Any:
    mock = script.get().take(tool.name, as_json(arguments.values))
    if mock and (error := mock.raises or mock.refuses):
        raise _error(error)
    if mock and callable(mock.returns):
        answer = Hook(f"the mock of {tool.name}", mock.returns, tool.contract.names)
        return await answer(arguments.values, context)
    if mock or not is_real:
        return mock.returns if mock else pretended
    value = await callables.run(tool.body(arguments, context), tool.is_async)
    select = tool.hooks.get("result")
    return await select(arguments.values, context, value) if select else value


def _error(told: CallError) -> ToolError:
    return ToolError(told.code, told.message, told.retryable, told.retry_after_ms)


class Replay(Backend):
    """Answers from the trial's recording. A child's turns are found by the prompt it was given."""

    def __init__(self, name: str) -> None:
        self.name = f"replay:{name}"

    def check_hosted(self, tool: HostedTool) -> None:
        """Take every one, since no provider is asked."""

    async def complete(self, request: Request, listener: Listener) -> Turn:
        first, recording = request.history[0], script.get().recording
        turns = _child_turns(recording, first) or recording
        taken = sum(isinstance(message, Turn) for message in request.history)
        if taken >= len(turns):
            raise ModelError(f"the recording has {len(turns)} turns, and one more was needed")
        calls = [
            ToolCall(c.tool, c.arguments if isinstance(c.arguments, str) else to_json(c.arguments))
            for c in turns[taken].calls
        ]
        return Turn(turns[taken].text, tuple(calls), model=self.name)


def _child_turns(turns: Sequence[RecordedTurn], first: object) -> Sequence[RecordedTurn]:
    for call in (call for turn in turns for call in turn.calls if call.child):
        prompt = call.arguments.get("prompt") if isinstance(call.arguments, dict) else None
        if first == UserMessage(str(prompt)):
            return call.child
        if deeper := _child_turns(call.child, first):
            return deeper
    return ()
