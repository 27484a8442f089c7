"""The three ways to do a task. Each gives a coroutine function that makes one run."""

from functools import partial

from benchmarks.programs.shop import send_voucher


def declared(functions):
    from toolbound import tool

    return [(tool.write if f is send_voucher else tool.read)(f, trusted=True) for f in functions]


def toolbound(task, url, store, *, programs):
    from toolbound import AsyncAgent, Limits, Model

    model = Model("openai-chat:m", base_url=url, api_key="none", stream=False)
    agent = AsyncAgent(
        model, declared(task.tools), programs=programs, limits=Limits(calls=None), store=store
    )

    async def run():
        return (await agent.run(task.prompt)).output

    return run


def pydantic_ai(task, url, store):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_ai_harness import CodeMode

    # Its default limits stop a program at 100 calls.
    mode = CodeMode(max_tool_calls=10_000, resource_limits={"max_suspensions": 30_000})
    model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=url, api_key="none"))
    agent = Agent(model, tools=task.tools, capabilities=[mode])

    async def run():
        return (await agent.run(task.prompt)).output

    return run


CONTENDERS = {
    "direct": partial(toolbound, programs=False),
    "program": partial(toolbound, programs=True),
    "pydantic-ai": pydantic_ai,
}
