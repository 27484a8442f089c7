"""A Toolbox as a pydantic-ai toolset. A question becomes one of its deferred approvals."""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self, Unpack

from pydantic_ai import (
    AbstractToolset,
    ApprovalRequired,
    BinaryContent,
    RunContext,
    ToolDefinition,
    ToolReturn,
    ToolsetTool,
)
from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    ToolCallPart,
    ToolReturnPart,
)
from pydantic_core import SchemaValidator, core_schema

from toolbound.adapters import history
from toolbound.adapters.answers import NO_QUESTION, Answer
from toolbound.adapters.bridge import Bridge, Options
from toolbound.adapters.history import Call, UserMessage
from toolbound.adapters.pydantic_ai_items import hosted, last_reply, read_items
from toolbound.adapters.turn import Turn
from toolbound.blocking import Toolbox
from toolbound.toolbox import AsyncToolbox

_ANYTHING = SchemaValidator(core_schema.any_schema())  # the Toolbox validates
_MALFORMED_JSON_RETRIES = 3
_CUT_OFF = ("length", "content_filter", "error")
_KEY = "toolbound"  # in the metadata of a tool, and of a reply whose calls have paused


@dataclass(slots=True)
class _RunState:
    """What is remembered during one run of the framework."""

    prompt: Any = None  # as it was given to `run`
    run_id: str | None = None
    has_read_history: bool = False
    context: RunContext[Any] | None = None
    deliveries: Counter[tuple[str, int]] = field(default_factory=Counter)


class ToolboxToolset(AbstractToolset[Any]):
    def __init__(self, box: Toolbox | AsyncToolbox, **options: Unpack[Options]) -> None:
        self._bridge = Bridge(box, options)
        self._state: _RunState | None = None

    @property
    def id(self) -> str:
        return self._bridge.box.name

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        toolset = copy.copy(self)
        toolset._state = _RunState(ctx.prompt)
        return toolset

    async def __aexit__(self, *args: Any) -> None:
        # The last reply may have used a hosted tool, and no step follows it.
        if (state := self._state) and state.context and not any(args):
            ctx = state.context
            await self._bridge.record_outside_text(ctx, state.run_id, hosted(ctx.messages[-1:]))

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        await self._catch_up(ctx)
        caller = self._bridge.box.registry.caller
        return {
            name: ToolsetTool(
                toolset=self,
                tool_def=ToolDefinition(
                    name=name,
                    description=tool.description,
                    parameters_json_schema=tool.spec.parameters,
                    sequential=tool.effect == "write" or tool is caller,
                    metadata={_KEY: [self.id, name]},  # a wrapper may rename it
                ),
                max_retries=_MALFORMED_JSON_RETRIES,
                args_validator=_ANYTHING,
            )
            for name, tool in (await self._bridge.tools(ctx)).items()
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        state, call_id = self._state or _RunState(), ctx.tool_call_id or ""
        await self._read_history(ctx, state)
        turn, index = await self._turn_with(Call(call_id, name, tool_args), ctx, state)
        state.deliveries[turn.key, index] += 1

        async def is_paused(previous: int) -> bool:
            # Writes come in order, so one that was left out has been denied or answered for us.
            return state.deliveries[turn.key, previous] >= state.deliveries[turn.key, index]

        answers = []
        if ctx.tool_call_approved:
            answers.append(_approval(turn.calls[index], tool_args, ctx, tool))
            if answers[0].arguments is not None and answers[0].question != NO_QUESTION:
                tool_args = turn.calls[index].arguments  # the edit goes with the answer
        progress = await turn.run(index, tool_args, await turn.standing(index, is_paused), answers)
        if progress.waits:
            _note_shown(ctx, call_id, progress.question_id)
            raise ApprovalRequired(await turn.describe(progress))
        result = await self._bridge.box.result_of(progress.call, turn.session)
        media = [BinaryContent(item.data, media_type=item.mime_type) for item in result.media]
        return ToolReturn(result.content, content=media) if media else result.content

    async def _catch_up(self, ctx: RunContext[Any]) -> None:
        """Take in what has happened since the last reply, before the model's next request."""
        state = self._state or _RunState()
        state.context, latest = ctx, ctx.messages[last_reply(ctx.messages) + 1 :]
        if ctx.tools:  # those of the previous step, so this is not the run's first
            await self._read_history(ctx, state)
            await self._pass_on_denials(latest, ctx, state)
        if ctx.run_step == 1 and ctx.run_id:
            said = [
                item
                for item in read_items(latest, {}, state.prompt)
                if isinstance(item, UserMessage)
            ]
            if said:
                state.run_id = await self._bridge.open_run(ctx, said[-1].words, ctx.run_id)

    async def _read_history(self, ctx: RunContext[Any], state: _RunState) -> None:
        start = max(last_reply(ctx.messages), 0) if state.has_read_history else 0
        items = read_items(ctx.messages[start:], self._names(ctx), state)
        await self._bridge.record_outside_text(ctx, await self._run_id(ctx, state), items)
        state.has_read_history = True

    async def _pass_on_denials(
        self, latest: Sequence[ModelMessage], ctx: RunContext[Any], state: _RunState
    ) -> None:
        denied = {
            part.tool_call_id: history.as_text(part.content)
            for message in latest
            for part in message.parts
            if isinstance(part, ToolReturnPart) and part.outcome == "denied"
        }
        if denied:
            turn = await self._turn(ctx, state)
            for index, call in enumerate(turn.calls):
                if call.id in denied:
                    await turn.reject(index, Answer(False, _shown(ctx, call.id), denied[call.id]))

    async def _run_id(self, ctx: RunContext[Any], state: _RunState) -> str | None:
        """Return the run that the last reply belongs to, which an earlier run may have opened."""
        if state.run_id is None and ctx.run_id:
            keys: list[str] = []
            words = ""
            for message in reversed(ctx.messages[: last_reply(ctx.messages) + 1 or None]):
                if message.run_id and message.run_id not in keys:
                    keys.append(message.run_id)
                if words := history.latest_words(read_items([message], {}, state.prompt)):
                    break
            keys = keys or [f"resumed by {ctx.run_id}"]  # the history has lost its run ids
            state.run_id = await self._bridge.continue_run(ctx, words, keys)
        return state.run_id

    async def _turn(self, ctx: RunContext[Any], state: _RunState, only: Call | None = None) -> Turn:
        messages, at = ctx.messages, last_reply(ctx.messages)
        names, offered = self._names(ctx), ctx.tools
        reply = messages[at] if at >= 0 else ModelResponse([])
        assert isinstance(reply, ModelResponse)
        calls = [
            Call(part.tool_call_id, names.get(part.tool_name) or part.tool_name, part.args)
            for part in reply.tool_calls
            if names.get(part.tool_name) or part.tool_name not in offered
        ]
        run_id = await self._run_id(ctx, state)
        session = await self._bridge.session(ctx, run_id, ctx.deps)
        session.caller.marks_in_history = history.Marks(
            lambda: read_items(messages, names, state.prompt)
        )
        return Turn(
            session,
            run_id,
            f"{reply.timestamp.timestamp()} {only and only.id}",  # servers reuse ids, not times
            [only] if only else calls,
            lambda: read_items(messages[:at], names, state.prompt),
            reply.finish_reason in _CUT_OFF,
        )

    async def _turn_with(
        self, call: Call, ctx: RunContext[Any], state: _RunState
    ) -> tuple[Turn, int]:
        turn = await self._turn(ctx, state)
        found = [index for index, each in enumerate(turn.calls) if each[:2] == call[:2]]
        if not found:  # another tool has made this call, so it is in no reply
            return await self._turn(ctx, state, call), 0
        # Where calls share an id, each delivery is for the one that has had the fewest.
        return turn, min(found, key=lambda index: state.deliveries[turn.key, index])

    def _names(self, ctx: RunContext[Any]) -> dict[str, str | None]:
        """Map the model's names for our tools to the toolbox's, and output tools to None."""
        names: dict[str, str | None] = {}
        for name, definition in ctx.tools.items():
            box, own_name = (definition.metadata or {}).get(_KEY, (None, None))
            if box == self.id or definition.kind == "output":
                names[name] = own_name
        return names


def _shown(ctx: RunContext[Any], call_id: str) -> str | None:
    metadata = ctx.messages[last_reply(ctx.messages)].metadata if ctx.messages else None
    shown: str | None = (metadata or {}).get(_KEY, {}).get(call_id)
    return shown


def _note_shown(ctx: RunContext[Any], call_id: str, question_id: str) -> None:
    """Keep the question's id in the history, since an answer names only the call."""
    if (at := last_reply(ctx.messages)) >= 0:
        # New dicts, because the history that the application passed in shares the old ones.
        metadata = ctx.messages[at].metadata or {}
        shown = {**metadata.get(_KEY, {}), call_id: question_id}
        ctx.messages[at].metadata = {**metadata, _KEY: shown}


def _approval(
    call: Call, arguments: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
) -> Answer:
    match ctx.tool_call_metadata:
        case {"id": str() | None as given, "approvers": _}:  # the question's own, passed back
            question: str | None = given or NO_QUESTION
        case _:
            question = _shown(ctx, call.id)
    if arguments == ToolCallPart(call.name, call.arguments).args_as_dict():
        return Answer(True, question)
    is_whole = arguments.keys() >= set(tool.tool_def.parameters_json_schema.get("required", ()))
    return Answer(True, question, arguments=arguments, replaces=is_whole)
