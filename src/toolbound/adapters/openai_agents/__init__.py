"""A Toolbox as openai-agents tools. A call that waits becomes one of its interruptions."""

import base64
import dataclasses
import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Unpack

from agents import (
    Agent,
    AgentHooks,
    FunctionTool,
    ModelBehaviorError,
    ModelResponse,
    RunContextWrapper,
    Tool,
    ToolApprovalItem,
    ToolOutputImage,
    ToolOutputText,
)
from agents.tool_context import ToolContext

from toolbound.adapters import history
from toolbound.adapters.answers import Answer
from toolbound.adapters.bridge import Bridge, Options
from toolbound.adapters.history import Call
from toolbound.adapters.line import Line, line_of
from toolbound.adapters.openai_agents.callers import calling_places, note_tool, watch_spans
from toolbound.adapters.openai_agents.items import added_items, latest_outputs, read_items
from toolbound.adapters.openai_agents.note import Note, read_note, write_note
from toolbound.adapters.openai_agents.pauses import StandIn
from toolbound.adapters.turn import Progress, Turn
from toolbound.blocking import Toolbox, wait_for
from toolbound.core.ids import new_id
from toolbound.models.offer import wire_name
from toolbound.toolbox import AsyncToolbox, Result
from toolbound.tools.tool import AnyTool

Context = RunContextWrapper[Any]

# "Always approve" never counts for a question about one particular earlier call.
_STANDING_KINDS = ("declared", "untrusted")


def toolbox_tools(box: Toolbox | AsyncToolbox, **options: Unpack[Options]) -> list[Tool]:
    """Return the tools as they are now. Each is enabled only for the users who may use it."""
    bridge = Bridge(box, options)
    watch_spans()
    tools = wait_for(bridge.every_tool)
    stand_in = StandIn(bridge.box.name, [wire_name(tool.name) for tool in tools])
    return [_Tool(bridge, tool, stand_in).as_function_tool() for tool in tools]


class ToolboxHooks(AgentHooks[Any]):
    """Shows an agent's requests and replies to its toolboxes, and calls the agent's `own` hooks.

    The tools put these on their agent when it first runs, since nothing else lets them see a turn.
    """

    def __init__(self, own: Any = None) -> None:
        self.own = own or AgentHooks()

    def __getattr__(self, name: str) -> Any:
        # The application may keep state on its hooks, and read it through `agent.hooks`.
        return getattr(object.__getattribute__(self, "own"), name)

    async def on_llm_start(
        self, context: Context, agent: Any, system_prompt: str | None, input_items: list[Any]
    ) -> None:
        await self.own.on_llm_start(context, agent, system_prompt, input_items)
        for bridge, _ in _toolboxes(agent):
            await _see_request(bridge, context, input_items)

    async def on_llm_end(self, context: Context, agent: Any, response: ModelResponse) -> None:
        await self.own.on_llm_end(context, agent, response)
        for bridge, names in _toolboxes(agent):
            await _see_reply(bridge, names, context, response)

    async def on_end(self, context: Any, agent: Any, output: Any) -> None:
        for bridge, _ in _toolboxes(agent):
            write_note(context, bridge.box.name, Note())  # the context may serve another run
        await self.own.on_end(context, agent, output)

    async def on_start(self, context: Any, agent: Any) -> None:
        await self.own.on_start(context, agent)

    async def on_handoff(self, context: Context, agent: Any, source: Any) -> None:
        await self.own.on_handoff(context, agent=agent, source=source)

    async def on_tool_start(self, context: Context, agent: Any, tool: Tool) -> None:
        await self.own.on_tool_start(context, agent, tool)
        note_tool(bridge.place(context) for bridge, _ in _toolboxes(agent))

    async def on_tool_end(self, context: Context, agent: Any, tool: Tool, result: object) -> None:
        await self.own.on_tool_end(context, agent, tool, result)


def _toolboxes(agent: Agent[Any]) -> list[tuple[Bridge, set[str]]]:
    """List the toolboxes among an agent's tools, each with the names of its tools.

    A tool that the application has renamed is left out, so each of its calls is a turn of its own.
    """
    found: dict[str, tuple[Bridge, set[str]]] = {}
    for tool in agent.tools:
        ours = getattr(getattr(tool, "needs_approval", None), "__self__", None)
        if isinstance(ours, _Tool) and ours.name == tool.name:
            found.setdefault(ours.bridge.box.name, (ours.bridge, set()))[1].add(tool.name)
    return list(found.values())


async def _see_request(bridge: Bridge, context: Context, items: Sequence[Any]) -> None:
    note, added = read_note(context, bridge.box.name), list(added_items(items, context.turn_input))
    if not note.is_open:
        note = Note(is_open=True, run_id=await _open_run(bridge, context))
        write_note(context, bridge.box.name, note)
    elif note.requests == context.usage.requests:  # no other agent has had a turn in between
        items = latest_outputs(items)
    await bridge.record_outside_text(context, note.run_id, [*read_items(items, note.names), *added])


async def _open_run(bridge: Bridge, context: Context) -> str | None:
    given: Sequence[Any] = context.turn_input
    key, words = new_id("message"), history.latest_words(read_items(given))
    if (callers := calling_places()) is not None or isinstance(context, ToolContext):
        # Another agent has called this one, so a model wrote its prompt.
        if bridge.place(context) not in (callers or ()):
            await bridge.record_outside_text(context, None, [history.delegated_prompt(words)])
        return None
    if any(item.get("role") == "user" for item in latest_outputs(given)):
        return await bridge.open_run(context, words, key)
    # A hand-off may have folded the user's message into a summary.
    return await bridge.continue_run(context, words or history.as_text(given[-1:]), [key])


async def _see_reply(
    bridge: Bridge, names: set[str], context: Context, response: ModelResponse
) -> None:
    output: Sequence[Any] = response.to_input_items()
    items = list(read_items(output))
    calls = {item.id: item for item in items if isinstance(item, Call)}
    earlier = read_note(context, bridge.box.name)
    note = Note(
        is_open=earlier.is_open,
        run_id=earlier.run_id,
        turn=new_id("turn"),
        requests=context.usage.requests,
        calls=[call for call in calls.values() if call.name in names],
        names={call.id: call.name for call in calls.values()},
        cut_off=any(item.get("status") == "incomplete" for item in output),
        kinds=earlier.kinds,
    )
    write_note(context, bridge.box.name, note)
    await bridge.record_outside_text(context, note.run_id, items)
    if not note.calls:  # not at the run's end, which after a hand-off is out of sight
        await bridge.note_answer(context, note.run_id)


class _Tool:
    def __init__(self, bridge: Bridge, tool: AnyTool, stand_in: StandIn) -> None:
        self._stand_in = stand_in
        self.bridge, self._tool, self.name = bridge, tool, wire_name(tool.name)

    def as_function_tool(self) -> FunctionTool:
        return dataclasses.replace(
            self._stand_in.template,
            name=self.name,
            description=self._tool.description,
            params_json_schema=self._tool.spec.parameters,
            on_invoke_tool=self.invoke,
            strict_json_schema=False,
            is_enabled=self.is_enabled,
            needs_approval=self.needs_approval,
        )

    async def is_enabled(self, context: Context, agent: object) -> bool:
        """Say whether the user has this tool. The SDK asks before each turn, and on resuming."""
        if isinstance(agent, Agent) and not isinstance(agent.hooks, ToolboxHooks):
            agent.hooks = ToolboxHooks(agent.hooks)
        watch_spans()  # the application may have set another provider since
        note = self._read(context)
        first = next((call for call in note.calls if call.id in note.shown), None)
        # One tool sees to them all. There is no `turn_input` while a saved state is only loaded.
        if first and first.name == self.name and context.turn_input:
            for call in note.calls:
                await self._take_up(context, agent, call)
        return self.name in await self.bridge.tools(context)

    async def needs_approval(
        self, context: Context, arguments: dict[str, Any], call_id: str
    ) -> bool:
        """Say whether the run must pause before the call is invoked."""
        if call_id in self._read(context).pauses:
            return False
        turn, index = await self._turn(context, call_id, json.dumps(arguments))
        written = turn.calls[index].arguments  # exact, whereas `arguments` has rounded numbers
        given = written if _parsed(written) == arguments else arguments
        line = line_of(turn, index, context.usage)
        line.arrive(index)
        standing = await turn.standing(index, partial(self._will_return, context, turn, line))
        progress = await turn.ask(index, given, standing)
        if progress.waits:
            self._note_pause(context, turn.calls[index], progress)
            line.leave(index, is_paused=True)
        else:
            line.step_out(index)
        return progress.waits

    async def invoke(self, context: ToolContext[Any], text: str) -> Any:
        turn, index = await self._turn(context, context.tool_call_id, text)
        line = line_of(turn, index, context.usage)
        line.arrive(index)
        is_paused = False
        try:
            standing = await turn.standing(index, partial(self._will_return, context, turn, line))
            answers = await self._take_answers(context, turn, index)
            progress = await turn.run(index, text, standing, answers)
            if is_paused := progress.waits and await self._pause(context, progress):
                return ""  # the SDK drops it
            return _output(await self.bridge.box.result_of(progress.call, turn.session))
        finally:
            line.leave(index, is_paused=is_paused)

    async def _pause(self, context: ToolContext[Any], progress: Progress) -> bool:
        """Pause for a call that was invoked. Return False if no run is there to be paused."""
        if not (context.tool_call and isinstance(context.agent, Agent)):
            return False
        shown_id = progress.question_id or (progress.deferred or progress.call).id
        await self._stand_in.pause(context, self.name, shown_id)
        note = self._read(context)
        note.shown.pop(context.tool_call_id, None)
        note.pauses[context.tool_call_id] = progress.question_id
        self._write(context, note)
        return True

    async def _take_answers(
        self, context: ToolContext[Any], turn: Turn, index: int
    ) -> list[Answer]:
        if (question := self._read(context).pauses.get(context.tool_call_id)) is None:
            return self._answers(context)
        answer = await self._stand_in.take_answer(context, question)
        if answer and not answer.approved:
            await turn.reject(index, answer)
        return [answer] if answer and answer.approved else []

    def _answers(self, context: ToolContext[Any]) -> list[Answer]:
        if not context.is_tool_approved(context.tool_name, context.tool_call_id):
            return []
        note = self._read(context)
        if (shown := note.shown.get(context.tool_call_id)) is not None:
            return [Answer(True, shown)]
        if note.is_open:  # this call has not paused, so the person chose "always approve"
            return [Answer(True, None, kinds=note.kinds.get(self.name, ()))]
        return [Answer(True, None)]

    async def _take_up(self, context: Context, agent: Any, call: Call) -> None:
        """Deny a paused call that was rejected, and let one go on that has nothing to wait for."""
        shown = self._read(context).shown.get(call.id)
        is_approved = context.is_tool_approved(call.name, call.id)
        if shown is None or is_approved:
            return
        turn, index = await self._turn(context, call.id, call.arguments)
        if is_approved is False:
            reason = context.get_rejection_message(call.name, call.id) or ""
            await turn.reject(index, Answer(False, shown, reason))
            return
        standing = await turn.standing(index, partial(self._will_return, context, turn, None))
        progress = await turn.ask(index, call.arguments, standing)
        self._note_pause(context, call, progress)
        previous = turn.previous_write(index) if progress.is_behind else None
        is_behind = previous is not None and self._is_paused(context, turn.calls[previous])
        if not (progress.asked or is_behind):
            # This yes is noted for no question, so it approves nothing in the toolbox.
            raw = {"type": "function_call", "call_id": call.id}
            raw |= {"name": call.name, "arguments": call.arguments}
            with suppress(ModelBehaviorError):  # the SDK knows it by more, so it stays paused
                context.approve_tool(ToolApprovalItem(agent, raw, call.name))

    async def _will_return(
        self, context: Context, turn: Turn, line: Line | None, index: int
    ) -> bool:
        """Tell whether a write is still to be run. With a `line`, first wait for its end."""
        call = turn.calls[index]
        is_rejected = context.is_tool_approved(call.name, call.id) is False
        if is_rejected or not isinstance(_parsed(call.arguments), dict):
            return False
        return line is None or self._is_paused(context, call) or await line.is_paused(index)

    def _note_pause(self, context: Context, call: Call, progress: Progress) -> None:
        note = self._read(context)
        note.shown[call.id] = progress.question_id
        if question := progress.asked and progress.asked.question:
            note.kinds[call.name] = [k for k in question.questions if k in _STANDING_KINDS]
        self._write(context, note)

    def _is_paused(self, context: Context, call: Call) -> bool:
        is_undecided = context.is_tool_approved(call.name, call.id) is None
        return is_undecided and call.id in self._read(context).shown

    async def _turn(self, context: Context, call_id: str, text: str) -> tuple[Turn, int]:
        note = self._read(context)
        key, calls = note.turn, note.calls
        index = next((index for index, call in enumerate(calls) if call.id == call_id), None)
        if index is None:  # no hook has seen its reply, so it is a turn of its own
            if not note.turn:
                note.turn = new_id("turn")
                self._write(context, note)
            call = Call(call_id, self.name, json.dumps(_parsed(text)))
            key, calls, index = f"{note.turn} {call_id}", [call], 0
        session = await self.bridge.session(context, note.run_id, context.context)
        given = context.turn_input
        session.caller.marks_in_history = history.Marks(lambda: read_items(given))
        earlier, is_named = partial(read_items, given), self.bridge.is_named(context)
        turn = Turn(session, note.run_id, key, calls, earlier, note.cut_off, is_named)
        return turn, index

    def _read(self, context: Context) -> Note:
        return read_note(context, self.bridge.box.name)

    def _write(self, context: Context, note: Note) -> None:
        write_note(context, self.bridge.box.name, note)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text or "{}")
    except (ValueError, RecursionError):
        return None


def _output(result: Result) -> Any:
    images = [
        ToolOutputImage(
            image_url=f"data:{item.mime_type};base64,{base64.b64encode(item.data).decode()}"
        )
        for item in result.media
        if item.mime_type.startswith("image/")
    ]
    return [ToolOutputText(text=result.content), *images] if images else result.content
