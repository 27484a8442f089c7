"""A Toolbox as LangChain middleware. A call that waits becomes a LangGraph interrupt."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Annotated, Any, NotRequired, TypedDict, Unpack

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ToolCallRequest
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage, ToolMessage
from langgraph.config import get_config
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.runtime import Runtime, get_runtime

from toolbound.adapters import history
from toolbound.adapters.bridge import Bridge, Options
from toolbound.adapters.history import Item, OutsideText
from toolbound.adapters.langchain import graphs, starts
from toolbound.adapters.langchain.items import (
    added_items,
    call_of,
    hosted_in,
    is_from_user,
    is_summary,
    last_reply,
    latest_message,
    read_items,
    tool_message,
    users_words,
)
from toolbound.adapters.langchain.overtaken import with_missing_results
from toolbound.adapters.langchain.requests import Requests, was_cut_off, watching
from toolbound.adapters.langchain.resumes import Resumes, pause, read_resumes, take_results
from toolbound.adapters.line import line_of
from toolbound.adapters.turn import Turn
from toolbound.blocking import Toolbox, wait_for
from toolbound.core.ids import new_id
from toolbound.toolbox import AsyncToolbox


class _Invocation(TypedDict):
    run_id: str | None
    last_reply: str | None  # the id of the latest reply before it
    given: NotRequired[list[str]]  # digests of the user's messages that it began with
    sources: NotRequired[list[str]]  # the tools that had brought outside text by then


class _State(AgentState[Any]):
    toolbound: NotRequired[Annotated[dict[str, _Invocation], PrivateStateAttr]]  # by toolbox


class ToolboxMiddleware(AgentMiddleware[Any, Any]):
    """Adds the user's tools to each request, and runs the calls that name no other tool."""

    state_schema = _State

    def __init__(self, box: Toolbox | AsyncToolbox, **options: Unpack[Options]) -> None:
        super().__init__()
        self._bridge = Bridge(box, {"conversation": _thread, **options})

    def before_agent(self, state: Any, runtime: Runtime[Any]) -> dict[str, Any]:
        return wait_for(lambda: self.abefore_agent(state, runtime))

    async def abefore_agent(self, state: Any, runtime: Runtime[Any]) -> dict[str, Any]:
        """Find the run for this invocation. Resuming after an interrupt does not come here."""
        messages = state["messages"]
        at = last_reply(messages)
        started = _Invocation(
            run_id=await self._find_run(messages, runtime),
            last_reply=messages[at].id if at >= 0 else None,
            given=users_words(messages),
            sources=await self._bridge.outside_sources(read_items(messages)),
        )
        update = {"toolbound": {**state.get("toolbound", {}), self._bridge.box.name: started}}
        earlier = self._invocation(state)["run_id"]
        if whole := await with_missing_results(messages, self._bridge, runtime, earlier):
            return update | {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *whole]}
        return update

    def after_agent(self, state: Any, runtime: Runtime[Any]) -> None:
        wait_for(lambda: self.aafter_agent(state, runtime))

    async def aafter_agent(self, state: Any, runtime: Runtime[Any]) -> None:
        await self._bridge.note_answer(runtime, self._invocation(state)["run_id"])

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]
    ) -> Any:
        with watching() as requests:
            response = handler(wait_for(lambda: self._before_request(request)))
        if items := self._after_reply(request, response, requests):
            wait_for(lambda: self._record(request, items))
        return response

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[Any]]
    ) -> Any:
        with watching() as requests:
            response = await handler(await self._before_request(request))
        await self._record(request, self._after_reply(request, response, requests))
        return response

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]
    ) -> Any:
        if not request.tool:
            return wait_for(lambda: self._call(request))
        with self._calling(request):
            return handler(request)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        if not request.tool:
            return await self._call(request)
        with self._calling(request):
            return await handler(request)

    def _calling(self, request: ToolCallRequest) -> AbstractContextManager[None]:
        self._note_run(request)
        return graphs.calling_tool(self._bridge.place(request.runtime))

    def _note_run(self, request: ModelRequest[Any] | ToolCallRequest) -> None:
        message = latest_message(request.state["messages"])
        run_id = self._invocation(request.state)["run_id"]
        graphs.note_run(self._bridge.place(request.runtime), message, run_id)

    async def _find_run(self, messages: Sequence[BaseMessage], runtime: Runtime[Any]) -> str | None:
        place = self._bridge.place(runtime)
        if not graphs.is_inside_a_tool():
            open_run = partial(self._run_of_graph, messages, runtime)
            return await graphs.run_in_graph(place, latest_message(messages), open_run)
        if not graphs.is_called_from(place):
            prompt = history.delegated_prompt(history.latest_words(read_items(messages)))
            await self._bridge.record_outside_text(runtime, None, [prompt])
        return None

    async def _run_of_graph(
        self, messages: Sequence[BaseMessage], runtime: Runtime[Any]
    ) -> str | None:
        """Return the run for a graph's first agent. A resumed graph may bring no new message."""
        message = next(filter(is_from_user, reversed(messages)), None)
        if not graphs.is_in_a_graph() or (resumed_with := starts.resumed_with()) is None:
            return await self._open_run(messages, runtime)
        if message and message.id and (known := await self._bridge.find_run(runtime, message.id)):
            return known
        is_new = message and str(message.text).strip() in resumed_with
        if is_new or await self._bridge.last_message_at(runtime) < await starts.time_of_input():
            return await self._open_run(messages, runtime)
        return None

    async def _open_run(self, messages: Sequence[BaseMessage], runtime: Runtime[Any]) -> str:
        is_new, key = True, new_id("message")
        for message in reversed(messages):
            if is_from_user(message):
                words = str(message.text)
                if is_new:
                    return await self._bridge.open_run(runtime, words, key, message.id or "")
                return await self._bridge.continue_run(runtime, words, [message.id or key])
            is_new = is_new and not isinstance(message, AIMessage | ToolMessage)
        return await self._bridge.continue_run(runtime, "", [key])

    def _invocation(self, state: Any) -> _Invocation:
        unknown = _Invocation(run_id=None, last_reply=None)
        found: _Invocation = state.get("toolbound", {}).get(self._bridge.box.name, unknown)
        return found

    async def _record(self, request: ModelRequest[Any], items: Iterable[Item]) -> None:
        run_id = self._invocation(request.state)["run_id"]
        await self._bridge.record_outside_text(request.runtime, run_id, items)

    async def _before_request(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        self._note_run(request)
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
        messages, at = request.messages, last_reply(request.messages)
        started = self._invocation(request.state)
        is_first = at < 0 or messages[at].id == started["last_reply"]
        outputs = [spec.name for spec in getattr(request.response_format, "schema_specs", ())]
        items = list(read_items(messages if is_first else messages[at:], outputs))
        if is_first and any(map(is_summary, messages)):
            # The summary was made before the history could be read, and may pass its text on.
            gone = set(started.get("sources", ())) - {
                *outputs,
                *await self._bridge.outside_sources(items),
            }
            items += [OutsideText("summary", name, None) for name in sorted(gone)]
        await self._record(request, items)
        return request.override(tools=[*request.tools, *ours])

    def _after_reply(
        self, request: ModelRequest[Any], response: Any, requests: Requests
    ) -> list[Item]:
        """Return the outside text that came with a reply, or that was added to its request."""
        given = self._invocation(request.state).get("given")
        sent = [*request.messages, *requests.behind(getattr(response, "result", [response]))]
        return [*hosted_in(response), *(() if given is None else added_items(sent, set(given)))]

    async def _call(self, request: ToolCallRequest) -> ToolMessage:
        self._note_run(request)
        call = request.tool_call
        turn, index, answered = await self._turn(request)
        line, is_paused = line_of(turn, index, get_runtime().control), False
        line.arrive(index)

        async def has_paused(previous: int) -> bool:
            return turn.calls[previous].id not in answered and await line.is_paused(previous)

        try:
            standing = await turn.standing(index, has_paused)
            earlier = await turn.find(index)
            has_waited = earlier and (earlier.status != "proposed" or earlier.child)
            resumed = read_resumes() if has_waited else Resumes([], [])
            refusal = await take_results(resumed, turn, index)
            progress = await turn.run(index, call["args"], standing, resumed.answers)
            if is_paused := progress.waits:
                await pause(turn, progress, resumed, refusal)
            result = await self._bridge.box.result_of(progress.call, turn.session)
        finally:
            line.leave(index, is_paused=is_paused)
        return tool_message(call_of(call), result)

    async def _turn(self, request: ToolCallRequest) -> tuple[Turn, int, set[str]]:
        """Return a call's turn, its place there, and the calls that never come to a tool."""
        messages, runtime = request.state["messages"], request.runtime
        at, own = last_reply(messages), call_of(request.tool_call)
        reply = messages[at] if at >= 0 else AIMessage("")
        run_id = self._invocation(request.state)["run_id"]
        session = await self._bridge.session(runtime, run_id, runtime.context)
        session.caller.marks_in_history = history.Marks(lambda: read_items(messages))
        tools, theirs = session.tools, {tool.name for tool in runtime.tools}
        # LangChain does not say where an unreadable call stood, so it counts as the first.
        answered = {m.tool_call_id for m in messages[at + 1 :] if isinstance(m, ToolMessage)}
        answered |= {call_of(call).id for call in reply.invalid_tool_calls}
        calls = [
            call
            for call in map(call_of, [*reply.invalid_tool_calls, *reply.tool_calls])
            if call.name not in theirs
            and (call.id not in answered or tools.declared_name(call.name) in tools.by_name)
        ]
        found = [index for index, call in enumerate(calls) if call == own] or [
            index for index, call in enumerate(calls) if call[:2] == own[:2]
        ]
        key = reply.id or str(get_config()["configurable"].get("checkpoint_ns"))
        turn = Turn(
            session,
            run_id,
            key if found else f"{key} {own.id}",  # other middleware has made or renamed this call
            calls if found else [own],
            lambda: read_items(messages[:at]),
            was_cut_off(reply),
            self._bridge.is_named(runtime),
        )
        return turn, found[0] if found else 0, answered


def _thread(runtime: object) -> Any:
    thread = get_config()["configurable"].get("thread_id")
    return None if thread is None else str(thread)
