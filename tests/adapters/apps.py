"""The three frameworks behind one interface, each talking to a scripted loopback server."""

import asyncio
import itertools
import json
from dataclasses import dataclass

from openai import AsyncOpenAI

from tests.models.loopback import Answer, Loopback, sse
from toolbound import Principal

ANA = Principal("ana", {"mail"})
SEARCH = {
    "type": "web_search_call",
    "id": "ws_1",
    "status": "completed",
    "action": {"type": "search", "query": "refunds"},
}


class Script:
    """Gives each queued turn once, and then answers in text. A turn is a list of calls."""

    def __init__(self):
        self.turns, self.finish = [], "tool_calls"
        self.ids = (f"call_{n}" for n in itertools.count())
        self.saver, self.threads = None, itertools.count()  # LangChain's, for all of a test's apps
        self.server = Loopback([self.answer])

    def answer(self, seen):
        turn = self.turns.pop(0) if self.turns else []
        if turn == "fail":
            return Answer({"error": {"message": "The model is down."}}, status=400)
        if seen.path.endswith("/responses"):
            return self._response(turn)
        calls = [
            {"index": n, "id": next(self.ids), "type": "function", "function": _function(*call)}
            for n, call in enumerate(turn)
        ]
        message = {"role": "assistant", "content": None if calls else "done"}
        message |= {"tool_calls": calls} if calls else {}
        reply = {"id": "r", "object": "chat.completion", "created": 1, "model": "m"}
        ending = {"index": 0, "finish_reason": self.finish if calls else "stop"}
        if not seen.body.get("stream"):
            return Answer(reply | {"choices": [ending | {"message": message}]})
        reply["object"] = "chat.completion.chunk"
        choices = [{"index": 0, "delta": message}, ending | {"delta": {}}]
        return Answer(sse(*(reply | {"choices": [choice]} for choice in choices), "[DONE]"))

    def _response(self, turn):
        output = [
            item
            if isinstance(item, dict)
            else {"type": "function_call", "call_id": next(self.ids), **_function(*item)}
            for item in turn
        ]
        if all(isinstance(item, dict) for item in turn):
            text = {"type": "output_text", "text": "done", "annotations": []}
            message = {"type": "message", "id": "m", "role": "assistant", "status": "completed"}
            output.append(message | {"content": [text]})
        reply = {"id": f"resp_{len(self.server.seen)}", "object": "response", "created_at": 1}
        reply |= {"model": "m", "status": "completed", "output": output, "tools": []}
        return Answer(reply | {"parallel_tool_calls": True, "tool_choice": "auto"})

    @property
    def last_request(self):
        return self.server.seen[-1].body

    @property
    def results(self):
        """The code of each result in the last request, or else its text."""
        texts = [str(m["content"]) for m in self.last_request["messages"] if m["role"] == "tool"]
        return list(map(_code_or_text, texts))

    @property
    def own_results(self):
        """The same without notices, which go with whichever of a turn's calls ends first."""
        return [
            _code_or_text(json.dumps(json.loads(t)["result"])) if t.startswith('{"notice"') else t
            for t in self.results
        ]


def _code_or_text(text):
    return json.loads(text)["error"]["code"] if text.startswith('{"error"') else text


def _function(name, arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"name": name, "arguments": text}


@dataclass
class Stop:
    """Where a run has come to rest."""

    saved: object  # its history or state, in the form in which an application would store it
    paused: list  # what the framework wants answers for


class App:
    """An application. `say` brings a message, and `resume` the answers, in the order of `paused`.

    An answer is True, False, None for none, or a dict of edited arguments. `go_on` resumes with
    nothing, and `hand_in` with the result of a deferred call.
    """

    def __init__(self, script, box, *, own=(), responses=False, stream=False, user=ANA, **options):
        self.script, self.stream, self.user = script, stream, user
        self.client = AsyncOpenAI(base_url=script.server.url, api_key="none")
        self.agent = self.build(box, own, responses, options)

    async def say(self, words, *turns, after=None):
        self.script.turns += turns
        return await self.start(words, after)

    async def go_on(self, stop):
        return await self.resume(stop, None)


class PydanticAI(App):
    def build(self, box, own, responses, options):
        from pydantic_ai import Agent, DeferredToolRequests
        from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
        from pydantic_ai.providers.openai import OpenAIProvider

        from toolbound.adapters.pydantic_ai import ToolboxToolset

        kind = OpenAIResponsesModel if responses else OpenAIChatModel
        self.model = kind("m", provider=OpenAIProvider(openai_client=self.client))
        toolset = ToolboxToolset(box, user=lambda ctx: ctx.deps, **options)
        output = [str, DeferredToolRequests]
        return Agent(self.model, tools=own, toolsets=[toolset], output_type=output)

    async def start(self, words, after, **options):
        from pydantic_ai import DeferredToolRequests, ModelMessagesTypeAdapter

        async def consume(context, events):
            async for _ in events:
                pass

        result = await self.agent.run(
            words,
            message_history=after and ModelMessagesTypeAdapter.validate_json(after.saved),
            deps=self.user,
            event_stream_handler=consume if self.stream else None,
            **options,
        )
        self.output = result.output
        is_paused = isinstance(self.output, DeferredToolRequests)
        paused = [*self.output.calls, *self.output.approvals] if is_paused else []
        return Stop(result.all_messages_json(), paused)

    async def resume(self, stop, *answers):
        from pydantic_ai import DeferredToolResults, ToolApproved

        approvals = {
            call.tool_call_id: ToolApproved(override_args=a) if isinstance(a, dict) else a
            for call, a in zip(stop.paused, _padded(answers), strict=False)
        }
        results = DeferredToolResults(approvals=approvals)
        return await self.start(None, stop, deferred_tool_results=results)

    async def go_on(self, stop):
        return await self.start(None, stop)

    async def hand_in(self, stop, call_id, result=None, error=None):
        from pydantic_ai import DeferredToolResults, ToolFailed

        first, *later = [call.tool_call_id for call in stop.paused]
        results = DeferredToolResults(
            calls={first: ToolFailed(error) if error else result},
            approvals=dict.fromkeys(later, True),
        )
        return await self.start(None, stop, deferred_tool_results=results)


class OpenAIAgents(App):
    def build(self, box, own, responses, options):
        from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, function_tool

        from toolbound.adapters.openai_agents import toolbox_tools

        kind = OpenAIResponsesModel if responses else OpenAIChatCompletionsModel
        self.model = kind("m", self.client)
        tools = toolbox_tools(box, user=lambda run: self.user, **options)
        return Agent(name="a", model=self.model, tools=[*tools, *map(function_tool, own)])

    async def start(self, words, after):
        given = [*(after.saved[0] if after else ()), {"role": "user", "content": words}]
        return await self._run(given, context={"plan": "gold"})

    async def resume(self, stop, *answers):
        from agents import RunState

        state = await RunState.from_string(self.agent, stop.saved[1])
        for item, answer in zip(state.get_interruptions(), _padded(answers), strict=False):
            if answer is not None:
                (state.approve if answer else state.reject)(item)
        return await self._run(state)

    async def _run(self, given, **options):
        from agents import Runner

        if self.stream:
            result = Runner.run_streamed(self.agent, given, **options)
            async for _ in result.stream_events():
                pass
        else:
            result = await Runner.run(self.agent, given, **options)
        self.result = result
        state = result.interruptions and result.to_state().to_string()
        return Stop((result.to_input_list(), state), result.interruptions)


class LangChain(App):
    """Each message has a thread of its own, and brings its history along."""

    is_sync = False

    def build(self, box, own, responses, options):
        from langchain.agents import create_agent
        from langchain_openai import ChatOpenAI
        from langgraph.checkpoint.memory import InMemorySaver

        from toolbound.adapters.langchain import ToolboxMiddleware

        self.model = ChatOpenAI(
            model="m",
            base_url=self.script.server.url,
            api_key="none",
            use_responses_api=responses,
            streaming=self.stream,
        )
        options = {"conversation": None, **options}
        self.middleware = ToolboxMiddleware(box, user=lambda runtime: runtime.context, **options)
        saver = self.script.saver = self.script.saver or InMemorySaver()
        return create_agent(self.model, own, middleware=[self.middleware], checkpointer=saver)

    async def start(self, words, after):
        messages = [*(after.saved[0] if after else ()), ("user", words)]
        return await self._run({"messages": messages}, next(self.script.threads))

    async def resume(self, stop, *answers):
        from langgraph.types import Command

        given = {
            asked.id: {"id": asked.value["id"], "approved": a is not False}
            | ({"arguments": a} if isinstance(a, dict) else {})
            for asked, a in zip(stop.paused, _padded(answers), strict=False)
            if a is not None
        }
        resume = next(iter(given.values()), None) if len(stop.paused) == 1 else given
        return await self._run(Command(resume=resume) if resume else None, stop.saved[1])

    async def hand_in(self, stop, call_id, result=None, error=None):
        from langgraph.types import Command

        given = {"id": call_id} | ({"error": error} if error else {"result": result})
        return await self._run(Command(resume=given), stop.saved[1])

    async def _run(self, given, thread):
        arguments = given, {"configurable": {"thread_id": thread}}
        if self.is_sync:
            state = await asyncio.to_thread(self.agent.invoke, *arguments, context=self.user)
        else:
            state = await self.agent.ainvoke(*arguments, context=self.user)
        paused = sorted(state.get("__interrupt__", ()), key=lambda asked: asked.value["tool"])
        return Stop((state["messages"], thread), paused)


class BlockingLangChain(LangChain):
    is_sync = True


def _padded(answers):
    return itertools.chain(answers, itertools.repeat(answers[-1]))
