"""Each contender as its own docs set it up. Each gives a coroutine function that makes one run.

Imports are inside, since a process loads only the contender that it measures.
"""

import asyncio
import inspect
import json
from functools import partial

from benchmarks.speed.scenarios import PROMPT, plain_definitions

STEPS = 1000


def toolbound(url, functions, stream):
    from toolbound import AsyncAgent, Limits, Model, events, tool

    model = Model("openai-chat:m", base_url=url, api_key="none", stream=stream)
    agent = AsyncAgent(model, [tool.read(f) for f in functions], limits=Limits(STEPS, STEPS))

    async def run():
        if not stream:
            return (await agent.run(PROMPT)).output
        return "".join(
            [e.text async for e in agent.stream(PROMPT) if isinstance(e, events.TextDelta)]
        )

    return run


def toolbox(functions):
    from toolbound import AsyncToolbox, tool

    return AsyncToolbox([tool.read(f) for f in functions])


def agno(url, functions, stream):
    from agno.agent import Agent
    from agno.models.openai import OpenAIChat

    agent = Agent(
        model=OpenAIChat(id="m", base_url=url, api_key="none"), tools=functions, telemetry=False
    )

    async def run():
        if not stream:
            return (await agent.arun(PROMPT)).content
        return "".join(
            [
                e.content or ""
                async for e in agent.arun(PROMPT, stream=True)
                if e.event == "RunContent"
            ]
        )

    return run


def langchain(url, functions, stream, bound=False):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    tools = {"tools": functions}
    if bound:
        from toolbound.adapters.langchain import ToolboxMiddleware

        tools = {"middleware": [ToolboxMiddleware(toolbox(functions))]}
    agent = create_agent(ChatOpenAI(model="m", base_url=url, api_key="none"), **tools)
    given, config = {"messages": [("user", PROMPT)]}, {"recursion_limit": STEPS}

    async def run():
        if not stream:
            return (await agent.ainvoke(given, config))["messages"][-1].content
        chunks = agent.astream(given, config, stream_mode="messages")
        return "".join([chunk.content async for chunk, _ in chunks if chunk.type != "tool"])

    return run


def openai_agents(url, functions, stream, bound=False):
    from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool
    from openai import AsyncOpenAI

    model = OpenAIChatCompletionsModel("m", AsyncOpenAI(base_url=url, api_key="none"))
    if bound:
        from toolbound.adapters.openai_agents import toolbox_tools

    tools = toolbox_tools(toolbox(functions)) if bound else [function_tool(f) for f in functions]
    agent = Agent(name="stock", model=model, tools=tools)

    async def run():
        if not stream:
            return (await Runner.run(agent, PROMPT, max_turns=STEPS)).final_output
        result = Runner.run_streamed(agent, PROMPT, max_turns=STEPS)
        async for _ in result.stream_events():
            pass
        return result.final_output

    return run


def pydantic_ai(url, functions, stream, bound=False):
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    tools = {"tools": functions}
    if bound:
        from toolbound.adapters.pydantic_ai import ToolboxToolset

        tools = {"toolsets": [ToolboxToolset(toolbox(functions))]}
    agent = Agent(
        OpenAIChatModel("m", provider=OpenAIProvider(base_url=url, api_key="none")), **tools
    )
    limits = UsageLimits(request_limit=STEPS)

    async def consume(context, events):
        async for _ in events:
            pass

    async def run():
        return (
            await agent.run(
                PROMPT, usage_limits=limits, event_stream_handler=consume if stream else None
            )
        ).output

    return run


def bare_loop(functions, ask):
    """The loop that people write by hand, around a function that gets one assistant message."""
    tools = plain_definitions(functions)
    by_name = {
        f.__name__: f if inspect.iscoroutinefunction(f) else partial(asyncio.to_thread, f)
        for f in functions
    }

    async def run():
        messages = [{"role": "user", "content": PROMPT}]
        while True:
            text, calls = await ask({"model": "m", "messages": messages, "tools": tools})
            if not calls:
                return text
            wanted = [call["function"] for call in calls]
            results = await asyncio.gather(
                *(by_name[f["name"]](**json.loads(f["arguments"])) for f in wanted)
            )
            messages.append({"role": "assistant", "tool_calls": calls})
            for call, result in zip(calls, results, strict=True):
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})

    return run


def openai_sdk(url, functions, stream):
    from openai import AsyncOpenAI

    create = AsyncOpenAI(base_url=url, api_key="none").chat.completions.create

    async def ask(request):
        if stream:
            parts = [
                c.choices[0].delta async for c in await create(**request, stream=True) if c.choices
            ]
        else:
            parts = [(await create(**request)).choices[0].message]
        return "".join(p.content or "" for p in parts), [
            c.model_dump() for p in parts for c in p.tool_calls or ()
        ]

    return bare_loop(functions, ask)


def floor(url, functions, stream):
    import aiohttp
    import msgspec

    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
    decode = msgspec.json.decode

    async def ask(request):
        data = msgspec.json.encode({**request, "stream": stream})
        async with session.post(f"{url}/chat/completions", data=data) as response:
            if stream:
                chunks = [
                    decode(line[6:])
                    async for line in response.content
                    if line.startswith(b"data: {")
                ]
                parts = [c["choices"][0]["delta"] for c in chunks if c["choices"]]
            else:
                parts = [decode(await response.read())["choices"][0]["message"]]
        return "".join(p.get("content") or "" for p in parts), [
            c for p in parts for c in p.get("tool_calls", ())
        ]

    return bare_loop(functions, ask)


# By the name under which each is shown: how to build it, and the package whose version counts.
CONTENDERS = {
    "toolbound": (toolbound, "toolbound"),
    "floor": (floor, "aiohttp"),
    "openai SDK": (openai_sdk, "openai"),
    "agno": (agno, "agno"),
    "openai-agents": (openai_agents, "openai-agents"),
    "pydantic-ai": (pydantic_ai, "pydantic-ai-slim"),
    "LangChain": (langchain, "langchain"),
}
ALONE = list(CONTENDERS)
for name in ("openai-agents", "pydantic-ai", "LangChain"):
    CONTENDERS[f"{name}+Toolbox"] = (partial(CONTENDERS[name][0], bound=True), CONTENDERS[name][1])
