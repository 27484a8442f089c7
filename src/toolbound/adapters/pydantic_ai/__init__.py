"""A Toolbox as a pydantic-ai toolset. A call that waits becomes one of its deferred requests."""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self, Unpack
from weakref import WeakValueDictionary

from pydantic_ai import (
    AbstractToolset,
    ApprovalRequired,
    CallDeferred,
    RunContext,
    ToolDefinition,
    ToolReturn,
    ToolsetTool,
)
from pydantic_ai._run_context import (
    _TOOL_FUNCTION_RUN_CONTEXT,
    current_enclosing_runs,
)
from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_core import SchemaValidator, core_schema

from toolbound.adapters import history
from toolbound.adapters.answers import NO_QUESTION, Answer
from toolbound.adapters.bridge import Bridge, Options, Place
from toolbound.adapters.history import Call, Item, UserMessage
from toolbound.adapters.pydantic_ai import notes
from toolbound.adapters.pydantic_ai.items import (
    hosted,
    inserted_texts,
    last_reply,
    read_items,
    text_of,
)
from toolbound.adapters.pydantic_ai.results import end_wait, media_of, show, untaken_results
from toolbound.adapters.turn import Turn
from toolbound.blocking import Toolbox
from toolbound.runs.direct import process_direct
from toolbound.toolbox import AsyncToolbox

_ANYTHING = SchemaValidator(core_schema.any_schema())  # the Toolbox validates
_MALFORMED_JSON_RETRIES = 3
_CUT_OFF = ("length", "content_filter", "error")
_KEY = "toolbound"  # in the metadata of a tool


@dataclass(slots=True)
class _RunState:
    """What is remembered during one run of the framework."""

    prompt: Any = None  # as it was given to `run`
    caller: RunContext[Any] | None = None  # of the tool that has started this agent
    has_no_message: bool = False  # the user's message is out of sight, with that tool's agent
    has_ended: bool = False  # a task that one of its tools started may outlive it
    run_id: str | None = None
    read_until: ModelMessage | None = None  # the last reply when the history was last read
    # The inserted texts that the run began with, and those that have been recorded since.
    texts: set[str] | None = None
    left_over: Sequence[ModelMessage] = ()  # what a paused run wrote after its last reply
    context: RunContext[Any] | None = None
    answered: set[tuple[datetime | None, str]] = field(default_factory=set)  # reply, and call
    deliveries: Counter[tuple[str, int]] = field(default_factory=Counter)


class ToolboxToolset(AbstractToolset[Any]):
    def __init__(self, box: Toolbox | AsyncToolbox, **options: Unpack[Options]) -> None:
        self._bridge = Bridge(box, options)
        self.run_state: _RunState | None = None

    @property
    def id(self) -> str:
        return self._bridge.box.name

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        toolset = copy.copy(self)
        toolset.run_state = _RunState(ctx.prompt, _caller(ctx))
        return toolset

    async def __aexit__(self, *args: Any) -> None:
        if self.run_state:
            self.run_state.has_ended = True
        # The last reply may have used a hosted tool, and no step follows it.
        if (state := self.run_state) and state.context and not any(args):
            ctx = state.context
            await self._take_results(ctx, state)  # it may have paused again with some in hand
            items = [*hosted(ctx.messages[-1:]), *self._added(ctx, state)]
            await self._bridge.record_outside_text(ctx, state.run_id, items)
            if not state.caller and self._has_answered(ctx):
                await self._bridge.note_answer(ctx, state.run_id)

    def _has_answered(self, ctx: RunContext[Any]) -> bool:
        """Tell whether a run has ended on a reply that calls nothing but output tools."""
        reply = ctx.messages[at] if (at := last_reply(ctx.messages)) >= 0 else None
        return isinstance(reply, ModelResponse) and all(
            (found := ctx.tools.get(part.tool_name)) and found.kind == "output"
            for part in reply.tool_calls
        )

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        caller = (await self._bridge.box.registry.refresh()).caller
        await self._catch_up(ctx)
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
        state, call_id = self.run_state or _RunState(), ctx.tool_call_id or ""
        state.context = ctx  # the one that has this step's tools
        await self.read_history(ctx, state)
        turn, index = await self._turn_with(Call(call_id, name, tool_args), ctx, state)
        state.deliveries[turn.key, index] += 1

        async def is_paused(previous: int) -> bool:
            # Writes come in order, so one that was left out has been denied or answered for us.
            return state.deliveries[turn.key, previous] >= state.deliveries[turn.key, index]

        answers = []
        if ctx.tool_call_approved:
            answers.append(notes.approval(turn.calls[index], tool_args, ctx, tool))
            if answers[0].arguments is not None and answers[0].question != NO_QUESTION:
                tool_args = turn.calls[index].arguments  # the edit goes with the answer
        progress = await turn.run(index, tool_args, await turn.standing(index, is_paused), answers)
        if progress.waits:
            notes.note_pause(ctx, call_id, progress, state.has_no_message)
            shown = await turn.describe(progress)
            if not (deferral := progress.deferred and progress.deferred.deferral):
                raise ApprovalRequired(shown)
            raise CallDeferred(shown, kind="question" if deferral.asks_user else "external")
        result = await self._bridge.box.result_of(progress.call, turn.session)
        if (at := last_reply(ctx.messages)) >= 0:
            state.answered.add((ctx.messages[at].timestamp, call_id))
        media = media_of(result)
        return ToolReturn(result.content, content=media) if media else result.content

    async def _catch_up(self, ctx: RunContext[Any]) -> None:
        """Take in what has happened since the last reply, before the model's next request."""
        state = self.run_state or _RunState()
        at = last_reply(ctx.messages)
        state.context, latest = ctx, ctx.messages[at + 1 :]
        if state.texts is None:
            await self._join_caller(ctx, state)
            state.texts = set(inserted_texts(ctx.messages))
            state.texts.add(text_of(UserPromptPart(state.prompt or "")))
            if replier := at >= 0 and ctx.messages[at].run_id:
                state.left_over = [message for message in latest if message.run_id == replier]
        await self._take_results(ctx, state, is_history=not ctx.tools)
        if ctx.tools:  # those of the previous step, so this is not the run's first
            await self.read_history(ctx, state)
            await self._pass_on_denials(latest, ctx, state)
        if ctx.run_step == 1 and ctx.run_id and not state.caller:
            await self._see_message(ctx, state, latest, ctx.run_id)

    async def _take_results(
        self, ctx: RunContext[Any], state: _RunState, *, is_history: bool = False
    ) -> None:
        """Take in the results that the application gave for deferred calls.

        The framework writes them into the history without telling a toolset. So each is recorded
        here, and then replaced by what the toolbox makes of it, before the model reads it. One
        that the run began with may be from a client, and counts only for an external tool.
        """
        bridge, names = self._bridge, self._names(ctx)
        for call, part, message in untaken_results(ctx, state.answered):
            if ctx.tools and not names.get(call.name):
                continue
            call = call._replace(name=names.get(call.name) or call.name)
            turn, index = await self._turn_with(call, ctx, state) if ctx.tools else (None, 0)
            if turn and await turn.find(index):
                if not (waiting := await turn.find_deferred(index)):
                    continue
                await end_wait(part, waiting, session := turn.session)
                answered = (await turn.run(index, turn.calls[index].arguments, "done")).call
            else:
                waiting = await bridge.find_deferred(
                    ctx, call, notes.noted(ctx, notes.AWAITED, call.id)
                )
                if not (waiting and waiting.deferral) or (is_history and waiting.finished):
                    continue
                answered = waiting.top
                session = await bridge.session(ctx, answered.run.id, ctx.deps)
                if waiting.deferral.is_external or not is_history:
                    await end_wait(part, waiting, session)
                await process_direct(answered, session)
            show(await bridge.box.result_of(answered, session), part)
            beside = [text for text in inserted_texts([message]) if text not in (state.texts or ())]
            await bridge.record_outside_text(ctx, state.run_id, map(history.added_text, beside))

    async def _join_caller(self, ctx: RunContext[Any], state: _RunState) -> None:
        """Go on in the run of the agent whose tool started this one, since no user has spoken."""
        place = self._bridge.place(ctx)
        _running[ctx.run_id, place] = self
        if not (caller := state.caller):
            return
        outer = _running.get((caller.run_id, place))
        if outer and outer.run_state and not outer.run_state.has_ended:
            await outer.read_history(caller, outer.run_state)
            state.run_id = outer.run_state.run_id
        else:
            words = history.latest_words(read_items(ctx.messages, {}, state.prompt))
            prompt = history.delegated_prompt(text_of(UserPromptPart(state.prompt or words)))
            await self._bridge.record_outside_text(ctx, None, [prompt])
        state.has_no_message = state.run_id is None
        if state.run_id and ctx.run_id:  # the application may resume this agent by itself
            await self._bridge.add_key(ctx, state.run_id, ctx.run_id)

    async def _see_message(
        self, ctx: RunContext[Any], state: _RunState, latest: Sequence[ModelMessage], key: str
    ) -> None:
        def said(messages: Sequence[ModelMessage]) -> list[str]:
            items = read_items(messages, {}, state.prompt)
            return [item.words for item in items if isinstance(item, UserMessage)]

        words = said(latest)
        if state.prompt is None:  # what was enqueued as the run paused is not from the user
            enqueued = said(state.left_over)
            words = [each for each in words if each not in enqueued]
        if words:
            state.run_id = await self._bridge.open_run(ctx, words[-1], key)
            state.has_no_message = False
        elif state.run_id:  # what this run enqueues will be the latest words if it pauses too
            await self._bridge.add_key(ctx, state.run_id, key)

    async def read_history(self, ctx: RunContext[Any], state: _RunState) -> None:
        messages = ctx.messages
        places = range(len(messages) - 1, -1, -1)
        start = next((at for at in places if messages[at] is state.read_until), 0)
        items = [
            *read_items(messages[start:], self._names(ctx), state.prompt),
            *self._added(ctx, state),
        ]
        await self._bridge.record_outside_text(ctx, await self._run_id(ctx, state), items)
        state.read_until = messages[at] if (at := last_reply(messages)) >= 0 else None
        if state.texts is not None:
            state.texts.update(inserted_texts(messages, self._vetted(ctx)))

    def _added(self, ctx: RunContext[Any], state: _RunState) -> list[Item]:
        """Return what was enqueued, or put in by a hook or a tool, and is not yet recorded."""
        if state.texts is None:
            return []
        texts = inserted_texts(ctx.messages, self._vetted(ctx))
        return [history.added_text(text) for text in texts if text not in state.texts]

    def _vetted(self, ctx: RunContext[Any]) -> set[str]:
        return {*self._names(ctx), *self._bridge.trusted}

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
                    await turn.reject(
                        index,
                        Answer(False, notes.noted(ctx, notes.SHOWN, call.id), denied[call.id]),
                    )

    async def _run_id(self, ctx: RunContext[Any], state: _RunState) -> str | None:
        """Return the run that the last reply belongs to, which an earlier run may have opened."""
        if state.run_id is None and (at := last_reply(ctx.messages)) >= 0:
            state.has_no_message |= notes.NO_MESSAGE in (ctx.messages[at].metadata or {})
        if state.run_id is None and ctx.run_id and not state.has_no_message:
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
            self._bridge.is_named(ctx),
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


# The toolset of each run under way, by the framework's id of the run.
_running = WeakValueDictionary[tuple[str | None, Place], ToolboxToolset]()


def _caller(ctx: RunContext[Any]) -> RunContext[Any] | None:
    """Return the context of the tool, output function or hook that has started a run.

    No public name gives it.
    """
    # A toolset that is made anew at each step finds its own run among the enclosing ones.
    found = [*reversed(current_enclosing_runs()), _TOOL_FUNCTION_RUN_CONTEXT.get()]
    return next((each for each in found if each and each.run_id != ctx.run_id), None)
