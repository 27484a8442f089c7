"""A real HTTP server that gives scripted answers, and the small parts that tests share."""

import asyncio
import json
from dataclasses import dataclass, field

from aiohttp import web

from toolbound.core.messages import ToolSpec, UserMessage
from toolbound.models.base import Request, Toolset
from toolbound.models.model import Model

PROVIDERS = ["openai", "openai-chat", "anthropic", "gemini", "mistral"]
MODELS = {
    "openai": "gpt-6.3-astra",
    "anthropic": "claude-sonnet-5-6",
    "gemini": "gemini-4-hydrogen",
    "mistral": "mistral-large-latest",
}


@dataclass
class Answer:
    """`body` is a dict, text, None to hang up, or a list of bytes and events to wait for."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)
    drop: bool = False  # break the connection in place of ending the reply


@dataclass
class Seen:
    path: str
    headers: dict
    raw: bytes
    peer: object

    @property
    def body(self):
        return json.loads(self.raw)


class Loopback:
    """Gives its answers in order and repeats the last. An answer may be a function of `Seen`."""

    def __init__(self, answers):
        self.answers = list(answers)
        self.seen = []

    async def start(self):
        self.runner = web.ServerRunner(
            web.Server(self.handle, access_log=None, handler_cancellation=True),
            shutdown_timeout=0.1,
        )
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self.runner.addresses[0][1]}"
        return self

    async def stop(self):
        await self.runner.cleanup()

    def model(self, provider, **options):
        name = provider if ":" in provider else f"{provider}:{MODELS.get(provider, 'some-model')}"
        return Model(name, base_url=f"{self.url}/v1", **options)

    async def handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        peer = request.transport.get_extra_info("peername")
        seen = Seen(request.raw_path, headers, await request.content.read(), peer)
        self.seen.append(seen)
        answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        answer = answer(seen) if callable(answer) else answer
        answer = answer if isinstance(answer, Answer) else Answer(answer)
        if answer.body is None:
            request.transport.close()
            return web.Response()
        if isinstance(answer.body, dict):
            return web.json_response(answer.body, status=answer.status, headers=answer.headers)
        response = web.StreamResponse(status=answer.status, headers=answer.headers)
        response.content_type = "text/event-stream"
        await response.prepare(request)
        for piece in [answer.body.encode()] if isinstance(answer.body, str) else answer.body:
            await (piece.wait() if isinstance(piece, asyncio.Event) else response.write(piece))
        if answer.drop:
            request.transport.close()
        return response


class Heard:
    def __init__(self):
        self.restart()
        self.restarts = 0
        self.called = asyncio.Event()

    def text(self, delta):
        self.deltas.append(delta)

    def reasoning(self, delta):
        self.thoughts.append(delta)

    def commentary(self, delta):
        self.comments.append(delta)

    def arguments(self, index, tool, delta):
        self.fragments.setdefault((index, tool), []).append(delta)

    def call(self, index, call):
        assert index == len(self.calls)
        self.calls.append(call)
        self.called.set()

    def restart(self):
        self.deltas, self.thoughts, self.comments, self.calls = [], [], [], []
        self.fragments = {}
        self.restarts = getattr(self, "restarts", 0) + 1


def spec(name, required=None, **properties):
    required = list(properties) if required is None else required
    schema = {"type": "object", "properties": properties, "required": required}
    return ToolSpec(name, f"The {name} tool.", schema)


def request(*history, tools=(), **options):
    return Request(list(history or [UserMessage("Hello")]), Toolset(tools), **options)


async def ask(model, *history, heard=None, **options):
    heard = heard or Heard()
    turn = await model.complete(request(*history, **options), heard)
    assert "".join(heard.deltas) == turn.text
    assert "".join(heard.thoughts) == turn.reasoning
    assert "".join(heard.comments) == turn.commentary
    assert {key: "".join(pieces) for key, pieces in heard.fragments.items()} == {
        (index, call.name): call.arguments
        for index, call in enumerate(turn.calls)
        if call.arguments
    }
    return turn


def sse(*events):
    """Events as a stream. Those with a type are also named, as the SDKs expect."""
    lines = []
    for event in events:
        if isinstance(event, dict) and "type" in event:
            lines.append(f"event: {event['type']}\n")
        data = event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)
        lines.append(f"data: {data}\n\n")
    return "".join(lines)
