"""Each contender with its documented approval and persistence, alone or around a Toolbox.

`start` runs until the end or a pause, and saves what it needs. `resume` approves and goes on, in
another process. `tools` maps each function to whether it needs approval.
"""

import asyncio
import json
import sqlite3
from contextlib import nullcontext, suppress
from functools import wraps
from pathlib import Path

PROMPT = "Please see to order A-1."
SAVED = Path("saved.json")


def declared(tools):
    from toolbound import tool

    return [
        tool.read(f)
        if f.__name__ == "fetch_page"
        else tool.write(f, approval="always" if asks else "untrusted")
        for f, asks in tools.items()
    ]


def toolbox(tools):
    from toolbound import Toolbox

    return Toolbox(declared(tools), store="store.db")


class Toolbound:
    modules = ("toolbound.blocking", "aiohttp")

    def __init__(self, url, tools, bound, programs=False):
        from toolbound import Agent, Model

        model = Model("openai-chat:m", base_url=url, stream=False)
        self.agent = Agent(model, declared(tools), programs=programs, store="store.db")

    def start(self):
        self.agent.run(PROMPT, run_id="run")

    def resume(self):
        from toolbound import AlreadyDecided

        for pending in self.agent.pending():
            with suppress(AlreadyDecided):
                self.agent.approve(pending.id)
        return self.agent.resume("run").output


class PydanticAI:
    modules = ("pydantic_ai.models.openai", "toolbound.adapters.pydantic_ai")

    def __init__(self, url, tools, bound, programs=False):
        from pydantic_ai import Agent, DeferredToolRequests, FunctionToolset, Tool
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        from toolbound.adapters.pydantic_ai import ToolboxToolset

        own = FunctionToolset([Tool(f, requires_approval=asks) for f, asks in tools.items()])
        self.agent = Agent(
            OpenAIChatModel("m", provider=OpenAIProvider(base_url=url, api_key="none")),
            toolsets=[ToolboxToolset(toolbox(tools)) if bound else own],
            output_type=[str, DeferredToolRequests],
            capabilities=[self._code_mode(tools)] if programs else [],
        )

    @staticmethod
    def _code_mode(tools):
        from pydantic_ai_harness import CodeMode

        # Unless it is named, a tool that needs approval cannot be called from a program.
        return CodeMode(tools=[f.__name__ for f in tools])

    def start(self):
        SAVED.write_bytes(self.agent.run_sync(PROMPT).all_messages_json())

    def resume(self):
        from pydantic_ai import DeferredToolResults, ModelMessagesTypeAdapter

        if not SAVED.exists():  # it was killed before any pause
            return self.agent.run_sync(PROMPT).output
        history = ModelMessagesTypeAdapter.validate_json(SAVED.read_bytes())
        if not history[-1].tool_calls:  # it has ended, and asked nobody
            return history[-1].text
        results = DeferredToolResults(
            approvals={call.tool_call_id: True for call in history[-1].tool_calls}
        )
        return self.agent.run_sync(message_history=history, deferred_tool_results=results).output


class CTRLRun(PydanticAI):
    """It has no loop of its own, so it guards pydantic-ai's tools, as its quick start shows."""

    modules = (*PydanticAI.modules, "ctrlrun")
    effects = {"refund": "refund:{order_id}", "send_mail": "mail:{to}"}
    request = Path("request")

    def __init__(self, url, tools, bound, programs=False):
        actions = {f.__name__: {"decision": "approve" if a else "allow"} for f, a in tools.items()}
        if not (policy := Path("ctrlrun.yaml")).exists():
            policy.write_text(json.dumps({"schema": "ctrlrun.policy/v2", "actions": actions}))
        guarded = {self._guarded(f, asks): False for f, asks in tools.items()}
        super().__init__(url, guarded, bound, programs)

    def _guarded(self, function, asks):
        import ctrlrun

        name = function.__name__
        protected = ctrlrun.protect(name, effect=self.effects.get(name))(function)

        @wraps(function)
        def guarded(**given):
            is_granted = asks and self.request.exists()
            grant = ctrlrun.with_approval(self.request.read_text()) if is_granted else nullcontext()
            try:
                with ctrlrun.context(agent="shop"), grant:
                    return protected(**given)
            except ctrlrun.ApprovalRequired as pending:
                self.request.write_text(pending.request_id)
                return "It waits for a person."
            except (
                ctrlrun.DuplicateEffect,
                ctrlrun.AmbiguousEffect,
                ctrlrun.ApprovalMismatch,
            ) as e:
                return f"Refused: {e}"

        return guarded

    def start(self):
        import ctrlrun

        self.agent.run_sync(PROMPT)
        if self.request.exists():
            ctrlrun.Control.from_file().store.grant_approval(self.request.read_text(), "lee")

    def resume(self):
        return self.agent.run_sync(PROMPT).output


class CTRLRunWithoutKeys(CTRLRun):
    effects = {}


class OpenAIAgents:
    modules = ("agents", "toolbound.adapters.openai_agents")

    def __init__(self, url, tools, bound):
        from agents import Agent, OpenAIChatCompletionsModel, function_tool
        from openai import AsyncOpenAI

        from toolbound.adapters.openai_agents import toolbox_tools

        own = [function_tool(f, needs_approval=asks) for f, asks in tools.items()]
        model = OpenAIChatCompletionsModel("m", AsyncOpenAI(base_url=url, api_key="none"))
        self.agent = Agent(
            name="shop", model=model, tools=toolbox_tools(toolbox(tools)) if bound else own
        )

    def start(self):
        from agents import Runner

        SAVED.write_text(asyncio.run(Runner.run(self.agent, PROMPT)).to_state().to_string())

    def resume(self):
        from agents import Runner, RunState

        async def go_on():
            state = await RunState.from_string(self.agent, SAVED.read_text())
            for interruption in state.get_interruptions():
                state.approve(interruption)
            return (await Runner.run(self.agent, state)).final_output

        return asyncio.run(go_on())


class LangChain:
    modules = ("langchain_openai", "langgraph.checkpoint.sqlite", "toolbound.adapters.langchain")
    config = {"configurable": {"thread_id": "thread"}}

    def __init__(self, url, tools, bound):
        from langchain.agents import create_agent
        from langchain.agents.middleware import HumanInTheLoopMiddleware
        from langchain_openai import ChatOpenAI
        from langgraph.checkpoint.sqlite import SqliteSaver

        from toolbound.adapters.langchain import ToolboxMiddleware

        self.bound = bound
        own = HumanInTheLoopMiddleware({f.__name__: asks for f, asks in tools.items()})
        self.agent = create_agent(
            ChatOpenAI(model="m", base_url=url, api_key="none"),
            [] if bound else list(tools),
            middleware=[ToolboxMiddleware(toolbox(tools)) if bound else own],
            checkpointer=SqliteSaver(sqlite3.connect("graph.db", check_same_thread=False)),
        )

    def start(self):
        self.agent.invoke({"messages": [("user", PROMPT)]}, self.config, durability="sync")

    def resume(self):
        from langgraph.types import Command

        command = None  # after a crash, this goes on from the last checkpoint
        for asked in self.agent.get_state(self.config).interrupts:
            answer = (
                {"id": asked.value["id"], "approved": True}
                if self.bound
                else {"decisions": [{"type": "approve"}]}
            )
            command = Command(resume=answer)
        return self.agent.invoke(command, self.config, durability="sync")["messages"][-1].content


SETUPS = {
    "toolbound": Toolbound,
    "pydantic-ai": PydanticAI,
    "openai-agents": OpenAIAgents,
    "langchain": LangChain,
    "ctrlrun": CTRLRun,
    "ctrlrun, no keys": CTRLRunWithoutKeys,
}
WITH_A_TOOLBOX = ("pydantic-ai", "openai-agents", "langchain")
WITH_PROGRAMS = ("toolbound", "pydantic-ai", "ctrlrun", "ctrlrun, no keys")
