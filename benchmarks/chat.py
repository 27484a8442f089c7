"""CPU per streamed chunk, from the model to the server's `send`: python -m benchmarks.chat

Both sides get the same chunks from a model in the same process, and are called as ASGI
applications, so no HTTP is counted. The model gives its next chunk only when the last has been
sent, so that neither side can save by sending several together. A short answer's cost is taken
from a long one's, which leaves out what a request costs only once.
"""

import asyncio
import json
import os
import statistics
import tempfile
import time
import uuid

from benchmarks.quiet import QUIET

os.environ.update(QUIET)

import pydantic_ai
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.ui.ag_ui import AGUIAdapter
from pydantic_ai.ui.vercel_ai import VercelAIAdapter
from starlette.applications import Starlette
from starlette.routing import Route

from toolbound import Agent, AsyncAgent, Principal
from toolbound.backends import Backend
from toolbound.testing import Turn
from toolbound.ui import Chat

SHORT, LONG, ROUNDS = 100, 2100, 7
WORD = "lorem "


class Source:
    """The chunks of one answer, each given when the client has the one before."""

    def __init__(self):
        self.count, self._waiting = 0, None

    async def chunks(self):
        loop = asyncio.get_running_loop()
        for _ in range(self.count):
            self._waiting = loop.create_future()
            yield WORD
            await self._waiting

    def received(self):
        loop = self._waiting.get_loop()
        if loop is asyncio.get_running_loop():
            self._waiting.set_result(None)
        else:
            loop.call_soon_threadsafe(self._waiting.set_result, None)


class Model(Backend):
    name = "scripted:model"

    def __init__(self, source):
        self._source = source

    async def complete(self, request, listener):
        async for chunk in self._source.chunks():
            listener.text(chunk)
        return Turn(WORD * self._source.count, model=self.name)


def ours(kind, source, folder):
    async def login(request):
        return Principal("ana")

    return Chat(kind(Model(source), store=f"{folder}/{uuid.uuid4()}.db"), login=login)


def theirs(adapter, source):
    agent = pydantic_ai.Agent(FunctionModel(stream_function=lambda *_: source.chunks()))

    async def endpoint(request):
        return await adapter.dispatch_request(request, agent=agent)

    return Starlette(routes=[Route("/", endpoint, methods=["POST"])])


def vercel_body():
    message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": "Talk."}]}
    return {"id": str(uuid.uuid4()), "trigger": "submit-message", "messages": [message]}


def ag_ui_body():
    messages = [{"id": "m", "role": "user", "content": "Talk."}]
    rest = {"tools": [], "context": [], "state": {}, "forwardedProps": {}}
    return {"threadId": str(uuid.uuid4()), "runId": "r", "messages": messages, **rest}


async def cpu_of_answer(app, source, body, count):
    source.count, received = count, 0
    incoming = asyncio.Queue()
    incoming.put_nowait({"type": "http.request", "body": json.dumps(body).encode()})
    word = WORD.encode()

    async def send(message):
        nonlocal received
        if word in message.get("body", b""):
            received += 1
            source.received()

    scope = {
        "type": "http",
        "asgi": {"spec_version": "2.4"},
        "method": "POST",
        "path": "/",
        "query_string": b"",
        "headers": [(b"content-type", b"application/json")],
    }
    before = time.process_time()
    await app(scope, incoming.get, send)
    assert received == count, f"{received} of {count} chunks came on their own"
    return time.process_time() - before


async def main(folder):
    print("| Protocol | Server | CPU per chunk, µs | Of pydantic-ai's |\n|---|---|--:|--:|")
    source = Source()
    for protocol, body, adapter in [
        ("Vercel", vercel_body, VercelAIAdapter),
        ("AG-UI", ag_ui_body, AGUIAdapter),
    ]:
        apps = {
            "pydantic-ai": theirs(adapter, source),
            "Chat(AsyncAgent)": ours(AsyncAgent, source, folder),
            "Chat(Agent)": ours(Agent, source, folder),
        }
        costs = {name: [] for name in apps}
        for _ in range(ROUNDS + 1):
            for name, app in apps.items():
                short, long = [await cpu_of_answer(app, source, body(), n) for n in (SHORT, LONG)]
                costs[name].append((long - short) / (LONG - SHORT) * 1e6)
        medians = {name: statistics.median(each[1:]) for name, each in costs.items()}
        for name, cost in medians.items():
            print(f"| {protocol} | {name} | {cost:.1f} | {cost / medians['pydantic-ai']:.2f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(temporary))
