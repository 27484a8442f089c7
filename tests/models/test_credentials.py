"""Keys and headers that come from functions, and who is said to have answered."""

import asyncio
import itertools
import logging
import threading
import traceback

import pytest

from tests.models.loopback import Answer, ask
from tests.models.replies import Say, stream, whole
from toolbound import ConfigurationError, Model, ModelError

HI = stream("openai-chat", Say("Hi"))
SECRET = "very-secret-token"


def refused(message="no", status=401):
    return Answer({"error": {"message": message}}, status, {"retry-after-ms": "0"})


def counter(kind):
    """Return a function of this kind that gives key-1, key-2 and so on."""
    numbers = itertools.count(1)

    async def later():
        return f"key-{next(numbers)}\n"

    return {"async": later, "awaitable": lambda: later(), "sync": lambda: f"key-{next(numbers)}"}[
        kind
    ]


@pytest.mark.parametrize("kind", ["sync", "async", "awaitable"])
async def test_functions_are_asked_on_each_attempt(serve, kind):
    server = await serve(HI, refused(status=503), HI)
    model = server.model("openai-chat", api_key=counter(kind), headers={"X-Team": counter(kind)})
    await ask(model)
    await ask(model)
    sent = [(seen.headers["authorization"], seen.headers["x-team"]) for seen in server.seen]
    assert sent == [(f"Bearer key-{n}", f"key-{n}") for n in (1, 2, 3)]


async def test_a_function_that_blocks_holds_up_no_other_request(serve):
    server, answered = await serve(HI), threading.Event()
    slow = server.model("openai-chat", api_key=lambda: answered.wait(60) and "slow")
    waiting = asyncio.create_task(ask(slow))
    await ask(server.model("openai-chat", api_key="quick"))
    answered.set()
    await waiting
    assert [seen.headers["authorization"] for seen in server.seen] == [
        "Bearer quick",
        "Bearer slow",
    ]


@pytest.mark.parametrize(("api_key", "requests"), [(lambda: SECRET, 2), (SECRET, 1)])
async def test_a_refused_key_is_asked_for_once_more_if_it_can_change(serve, api_key, requests):
    server = await serve(refused())
    with pytest.raises(ModelError, match="401"):
        await ask(server.model("openai-chat", api_key=api_key))
    assert len(server.seen) == requests


@pytest.mark.parametrize(
    "options", [{"api_key": lambda: SECRET * 200}, {"headers": {"x-team": lambda: SECRET}}]
)
async def test_what_a_function_gave_is_never_shown(serve, caplog, options):
    def echo(seen):
        return refused(f"strict mode is not for {seen.headers}", 400)

    caplog.set_level(logging.DEBUG)
    model = (await serve(echo)).model("openai-chat", **options)
    with pytest.raises(ModelError, match="redacted") as caught:
        await ask(model)
    assert SECRET not in f"{model!r} {caught.value} {caught.value.body} {caplog.text}"


@pytest.mark.parametrize(("failure", "falls_back"), [(KeyError, False), (ConnectionError, True)])
async def test_a_function_that_fails_is_named_without_its_words(serve, failure, falls_back):
    def vault():
        raise RuntimeError(SECRET) from failure(SECRET)

    server = await serve(HI)
    with pytest.raises(ModelError, match="credentials failed with RuntimeError") as caught:
        await ask(server.model("openai-chat", api_key=vault, retries=0))
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert caught.value.retryable == falls_back and not server.seen


@pytest.mark.parametrize("value", [None, "", SECRET.encode(), f"{SECRET}\r\nx-admin: 1"])
async def test_a_function_that_gives_no_usable_text_is_refused(serve, value):
    server = await serve(HI)
    for options in ({"api_key": lambda: value}, {"headers": {"x-team": lambda: value}}):
        with pytest.raises(ConfigurationError) as caught:
            await ask(server.model("openai-chat", **options))
        assert SECRET not in str(caught.value) and not server.seen


async def test_of_two_google_keys_the_one_that_googles_sdk_takes_is_sent(serve, monkeypatch):
    from google import genai

    server = await serve(whole("gemini", Say("Hi")))
    monkeypatch.setenv("GEMINI_API_KEY", "gemini-key")
    monkeypatch.setenv("GOOGLE_API_KEY", "google-key")
    await ask(server.model("gemini"))
    with genai.Client(vertexai=False, http_options={"base_url": server.url}) as client:
        await asyncio.to_thread(client.models.generate_content, model="m", contents="Hello")
    assert [seen.headers["x-goog-api-key"] for seen in server.seen] == ["google-key"] * 2


async def test_a_turn_names_the_fallback_that_answered(serve):
    down, up = await serve(refused(status=503)), await serve(whole("anthropic", Say("Hi"), 7))
    turn = await ask(down.model("openai", retries=0, fallback=up.model("anthropic")))
    assert (turn.model, turn.response_id) == ("anthropic:claude-sonnet-5-6", "reply7")
    assert turn.server == up.url.removeprefix("http://")


async def test_a_turn_names_the_model_that_the_server_fell_back_on(serve):
    server = await serve(whole("anthropic", Say("Hi")) | {"model": "claude-haiku-4-5"})
    settings = {"fallbacks": [{"model": "claude-haiku-4-5"}]}
    turn = await ask(server.model("anthropic", settings=settings))
    assert turn.model == "anthropic:claude-haiku-4-5"
    assert turn.usage.cost == pytest.approx(100 * 1e-6 + 20 * 5e-6)
    assert Model("anthropic:claude-sonnet-5-6").name == (await ask(server.model("anthropic"))).model
