"""A server that keeps the connection busy without answering meets the model's timeout."""

import asyncio
import itertools
import json

import pytest

from tests.models.loopback import PROVIDERS, Answer, ask, sse
from tests.models.replies import Say, chunk, events, fragment, whole
from toolbound.core.errors import ModelError


class Pause(asyncio.Event):
    async def wait(self):
        await asyncio.sleep(0.02)


def slowly(pieces):
    for piece in pieces:
        yield piece.encode()
        yield Pause()


def delta(kind, **fields):
    return sse({"type": "content_block_delta", "index": 0, "delta": {"type": kind, **fields}})


@pytest.mark.parametrize(
    ("provider", "opening", "filler"),
    [
        *[(provider, 0, ": keep-alive\n\n") for provider in PROVIDERS],
        ("openai-chat", 0, " \n"),
        ("openai-chat", 1, "\n"),
        ("openai-chat", 1, "data:\n\n"),
        ("openai-chat", 1, sse({"choices": []})),
        ("openai-chat", 1, sse(chunk({"role": "assistant", "content": ""}))),
        ("openai-chat", 1, sse(chunk({"content": " "}))),
        ("openai-chat", 1, sse(fragment("", id="a", name="oil"))),
        ("anthropic", 2, sse({"type": "ping"})),
        ("anthropic", 2, delta("thinking_delta", thinking="")),
        ("anthropic", 2, sse({"type": "message_delta", "delta": {}})),
        ("openai", 1, sse({"type": "keepalive", "sequence_number": 3})),
        ("openai", 1, sse({"type": "response.in_progress", "response": {"id": "r"}})),
        ("openai", 1, sse({"type": "response.output_text.delta", "delta": ""})),
        ("gemini", 1, sse({"candidates": [{"content": {"parts": [{"text": ""}]}}]})),
    ],
)
async def test_keep_alives_alone_end_in_the_timeout(serve, provider, opening, filler):
    start = [sse(event) for event in events(provider, Say("Hello there"))[:opening]]
    server = await serve(Answer(slowly(itertools.chain(start, itertools.repeat(filler)))))
    with pytest.raises(ModelError) as caught:
        await ask(server.model(provider, timeout=0.15, retries=0))
    assert caught.value.code == "timeout"


async def test_a_reply_that_keeps_growing_may_outlast_the_timeout(serve):
    say = Say("again" * 150)
    body = json.dumps(whole("openai-chat", say))
    large = sse(chunk({"content": "again" * 150, "pad": "x" * 150_000}, "stop"))
    hidden = [sse(event) for event in events("anthropic", Say("Hi"))]
    hidden[2:2] = [delta("thinking_delta", thinking="", estimated_tokens=9)] * 150
    replies = [(provider, map(sse, events(provider, say))) for provider in PROVIDERS]
    replies += [
        ("openai-chat", [body[at : at + 6] for at in range(0, len(body), 6)]),
        ("openai-chat", [large[at : at + 1000] for at in range(0, len(large), 1000)]),
        ("anthropic", hidden),
    ]
    models = [
        (await serve(Answer(slowly(pieces)))).model(provider, timeout=2, retries=0)
        for provider, pieces in replies
    ]
    turns = await asyncio.gather(*map(ask, models))
    assert [turn.text for turn in turns] == [say.text] * 7 + ["Hi"]
