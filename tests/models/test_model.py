"""Keys, addresses, retries, concessions, fallback and prices."""

import asyncio
import json

import pytest

from tests.models.loopback import PROVIDERS, Answer, Heard, ask, request, spec, sse
from tests.models.replies import Say, calls, events, stream
from toolbound.core.errors import ConfigurationError, ContextOverflow, ModelError
from toolbound.core.messages import Media, Results, ToolResult, Usage, UserMessage
from toolbound.models.endpoint import Endpoint
from toolbound.models.model import Model
from toolbound.models.pricing import Price, price_of
from toolbound.models.providers import find_provider

HI = stream("openai-chat", Say("Hi"))
NOW = {"retry-after-ms": "0"}
KEY = "sk-very-secret"


def refusal(message, status=400, headers=NOW, **fields):
    return Answer({"error": {"message": message, **fields}}, status, headers)


@pytest.mark.parametrize(
    ("provider", "variable", "header", "path"),
    [
        ("openai", "OPENAI_API_KEY", "authorization", "/v1/responses"),
        ("anthropic", "ANTHROPIC_API_KEY", "authorization", "/v1/messages"),
        ("mistral", "MISTRAL_API_KEY", "authorization", "/v1/chat/completions"),
        ("groq", "GROQ_API_KEY", "authorization", "/v1/chat/completions"),
        (
            "gemini",
            "GOOGLE_API_KEY",
            "x-goog-api-key",
            "/v1/models/m:streamGenerateContent?alt=sse",
        ),
    ],
)
async def test_the_key_comes_from_the_usual_variable_and_a_missing_one_is_named(
    serve, monkeypatch, provider, variable, header, path
):
    server = await serve(stream(provider, Say("Hi")))
    with pytest.raises(ConfigurationError, match=variable):
        await Endpoint(find_provider(provider), None, None, {}).sign("POST", "", b"", {})
    model = server.model(f"{provider}:m")
    await ask(model)
    monkeypatch.setenv(variable, f"{KEY}\n")
    await ask(model)
    assert header not in server.seen[0].headers
    assert server.seen[1].headers[header].endswith(KEY) and server.seen[1].path == path


@pytest.mark.parametrize(
    ("provider", "base_url"),
    [
        ("ollama", None),
        ("vllm", None),
        ("openai-chat", "https://models.example/v1"),
        ("openai", "http://api.openai.com/v1"),
    ],
)
async def test_a_key_in_the_environment_is_kept_from_other_hosts(
    serve, monkeypatch, provider, base_url
):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    endpoint = Endpoint(find_provider(provider), base_url, None, {})
    assert KEY not in str(await endpoint.sign("POST", "", b"", {}))


async def test_a_redirect_is_not_followed(serve):
    elsewhere = await serve(HI)
    server = await serve(Answer({}, 307, {"location": elsewhere.url}))
    with pytest.raises(ModelError, match="redirects"):
        await ask(server.model("openai-chat", api_key=KEY))
    assert elsewhere.seen == []


async def test_a_key_is_never_shown(serve):
    server = await serve(refusal(f"Incorrect key {KEY}\x1b[2J", 401))
    for options in ({"api_key": KEY}, {"headers": {"Api-Key": KEY}}):
        model = server.model("openai", **options)
        with pytest.raises(ModelError, match="401") as caught:
            await ask(model)
        shown = f"{model!r} {vars(model)} {caught.value} {caught.value.body}"
        assert KEY not in shown and "\x1b" not in str(caught.value)


async def test_a_key_in_the_query_is_never_shown(serve):
    server = await serve(refusal(f"Incorrect key {KEY}", 401))
    with pytest.raises(ModelError, match="redacted") as caught:
        await ask(Model("gemini:m", base_url=f"{server.url}?v=1&Key={KEY}"))
    assert KEY not in f"{caught.value} {caught.value.body}"


async def test_a_base_url_with_too_much_path_works_and_one_with_none_gets_advice(serve):
    server = await serve(
        lambda seen: HI if seen.path == "/v1/chat/completions" else refusal("", 404)
    )
    await ask(Model("openai-chat:m", base_url=f"{server.url}/v1/chat/completions"))
    with pytest.raises(ModelError, match="need /v1"):
        await ask(Model("openai-chat:m", base_url=server.url))


async def test_azure_is_reached_by_base_url_and_headers(serve, monkeypatch):
    server = await serve(HI)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    base_url = f"{server.url}/openai/deployments/d/?api-version=2026-01-01"
    await ask(Model("openai-chat:d", base_url=base_url, headers={"api-key": "azure"}))
    (seen,) = server.seen
    assert seen.path == "/openai/deployments/d/chat/completions?api-version=2026-01-01"
    assert seen.headers["api-key"] == "azure" and "authorization" not in seen.headers


@pytest.mark.parametrize(
    ("name", "variable", "path"),
    [
        ("anthropic:m", "ANTHROPIC_BASE_URL", "/v1/messages"),
        ("ollama:qwen3:4b", "OLLAMA_HOST", "/v1/chat/completions"),
        ("gemini:models/m", "GOOGLE_GEMINI_BASE_URL", "/v1beta/models/m:generateContent"),
    ],
)
async def test_the_address_can_come_from_the_environment(serve, monkeypatch, name, variable, path):
    server = await serve(stream(name.partition(":")[0], Say("Hi")))
    monkeypatch.setenv(variable, server.url)
    await ask(Model(name, stream=False))
    assert server.seen[0].path == path


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("gpt-6", {}, "provider:name"),
        ("opnai:gpt-6", {}, "unknown provider 'opnai'"),
        ("openai:m", {"base_url": "localhost:8000"}, "http"),
        ("openai:m", {"headers": {"x": "a\r\nb: c"}}, "header 'x'"),
        ("openai:m", {"api_key": b"key"}, "api_key"),
        ("openai:m", {"retries": -1}, "retries"),
        ("openai:m", {"timeout": 0}, "timeout"),
        ("openai:m", {"price": 3}, "price"),
        ("openai:m", {"settings": {"a": object()}}, "settings"),
        ("openai:m", {"fallback": "nothing"}, "provider:name"),
    ],
)
def test_a_bad_option_is_named_at_once(name, options, words):
    with pytest.raises(ConfigurationError, match=words):
        Model(name, **options)


@pytest.mark.parametrize(
    ("answer", "requests"),
    [
        *((refusal("later", status), 3) for status in (408, 409, 429, 500, 503, 529)),
        *((refusal("no", status), 1) for status in (400, 401, 403, 404, 422)),
        (Answer("<html>Bad gateway</html>", 502, NOW), 3),
        (refusal("no", 500, {"x-should-retry": "false"}), 1),
        (refusal("later", 400, {"x-should-retry": "true", **NOW}), 3),
        (refusal("much later", 429, {"retry-after": "121"}), 1),
        (refusal("later", 429, {"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}), 3),
        (refusal("much later", 429, {}, details=[{"retryDelay": "500s"}]), 1),
        (refusal("pay", 429, code="insufficient_quota"), 1),
        (refusal("pay", 429, details={"error_code": "enforced_spend_limit_reached"}), 1),
        (refusal("needs --jinja", 500, code=500, type="server_error"), 1),
    ],
)
async def test_what_is_retried(serve, answer, requests):
    server = await serve(answer)
    with pytest.raises(ModelError) as caught:
        await ask(server.model("openai-chat"))
    assert (len(server.seen), caught.value.status) == (requests, answer.status)


@pytest.mark.parametrize(
    "message",
    [
        "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
        "Prompt contains 40000 tokens, too large for model with 32768 maximum context length",
        "input length and `max_tokens` exceed context limit: 199000 + 16384 > 200000",
        "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
        "Please reduce the length of the messages or completion.",
    ],
)
async def test_context_overflow_is_recognized(serve, message):
    with pytest.raises(ContextOverflow):
        await ask((await serve(refusal(message))).model("openai-chat"))


@pytest.mark.parametrize(
    ("provider", "word", "message"),
    [
        ("anthropic", '"strict"', "Schema is too complex for compilation."),
        ("openai", '"strict":true', "Invalid schema for function 'oil'"),
        ("gemini", "VALIDATED", "Mode VALIDATED is not supported"),
        ("deepseek", "tool_choice", "Thinking mode does not support this tool_choice"),
        ("anthropic:claude-haiku-4-5", "tool_choice", 'tool_choice: type "any" is not supported'),
        ("openai-chat", "stream_options", "Unknown parameter: stream_options"),
        ("openai-chat", "max_completion_tokens", "Unknown parameter: max_completion_tokens"),
    ],
)
async def test_a_refused_feature_is_given_up_once_and_for_all(serve, provider, word, message):
    good = stream(provider.partition(":")[0], Say("Hi"))
    server = await serve(lambda seen: refusal(message) if word in seen.raw.decode() else good)
    model = server.model(provider, retries=0, max_tokens=9)
    asked = request(tools=[spec("oil")], choice="required" if "choice" in word else "auto")
    for _ in range(2):
        asked.cache = {}
        assert (await model.complete(asked, Heard())).text == "Hi"
    assert len(server.seen) == 3


async def test_reasoning_is_turned_off_where_it_rules_out_tools_unless_it_was_asked_for(serve):
    no = refusal("Function tools with reasoning_effort are not supported in /v1/chat/completions")
    server = await serve(lambda seen: HI if seen.body.get("reasoning_effort") == "none" else no)
    assert (await ask(server.model("openai-chat"), tools=[spec("oil")])).text == "Hi"
    thinker = server.model("openai-chat", settings={"reasoning_effort": "high"})
    with pytest.raises(ModelError, match="reasoning_effort"):
        await ask(thinker, tools=[spec("oil")])
    assert len(server.seen) == 3


async def test_a_concession_that_does_not_help_is_forgotten(serve):
    server = await serve(refusal("bad schema"), refusal("bad schema"), HI)
    model, asked = server.model("openai-chat"), request(tools=[spec("oil")])
    with pytest.raises(ModelError, match="bad schema"):
        await model.complete(asked, Heard())
    await model.complete(asked, Heard())
    assert server.seen[2].raw == server.seen[0].raw != server.seen[1].raw


@pytest.mark.parametrize(
    ("provider", "word", "message"),
    [
        ("anthropic", "signed", "The block is bound to a different conversation"),
        ("openai", "signed", "The encrypted content could not be verified."),
        ("gemini", "signed", "Corrupted thought signature."),
        ("vllm", "cGl4ZWxz", "This is not a multimodal model"),
    ],
)
async def test_refused_state_or_media_does_not_end_a_conversation(serve, provider, word, message):
    good = stream(provider, calls(("oil", {})))
    server = await serve(lambda seen: refusal(message) if word in seen.raw.decode() else good)
    model, asked = server.model(provider), request(tools=[spec("oil")])
    for _ in range(3):
        turn = await model.complete(asked, Heard())
        result = ToolResult("photo", media=(Media(b"pixels", "image/png"),))
        asked.history += [turn, Results((result,))]
    assert len(turn.calls) == 1 and len(server.seen) > 3


async def test_opaque_state_goes_only_to_the_service_that_made_it(serve):
    message = {"content": "Hi", "reasoning_content": "private"}
    server = await serve({"choices": [{"message": message, "finish_reason": "stop"}]})
    history = UserMessage("Hello"), await ask(server.model("deepseek")), UserMessage("Again")
    await ask(server.model("deepseek"), *history)
    await ask(server.model("groq"), *history)
    assert [b"private" in seen.raw for seen in server.seen[1:]] == [True, False]


async def test_the_timeout_is_for_silence(serve):
    begun = sse(*events("openai-chat", Say("Hi"))[:1]).encode()
    server = await serve([begun, asyncio.Event()])
    with pytest.raises(ModelError, match=r"no answer for 0\.05 s") as caught:
        await ask(server.model("openai-chat", timeout=0.05, retries=0))
    assert caught.value.retryable


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_a_server_that_holds_a_finished_stream_open_does_not_hold_us(
    serve, provider, monkeypatch
):
    monkeypatch.setattr("toolbound.models.transport.TRAILER_SECONDS", 0.05)
    made = events(provider, Say("Hi"))[: -1 if provider == "mistral" else None]
    server = await serve([sse(*made).encode(), asyncio.Event()])
    async with asyncio.timeout(60):
        assert (await ask(server.model(provider))).text == "Hi"


async def test_a_fallback_takes_over_in_an_outage_at_its_own_price(serve, caplog):
    down, also_down = await serve(refusal("down", 503)), await serve(refusal("down", 503))
    spare = await serve(stream("anthropic", Say("Here.")))
    fallback = [also_down.model("groq", retries=0), spare.model("anthropic", price=(1, 10))]
    model, heard = down.model("openai", fallback=fallback, price=(500, 500)), Heard()
    turn = await ask(model, heard=heard)
    assert (turn.text, turn.model) == ("Here.", "anthropic:claude-sonnet-5-6")
    assert turn.usage.cost == pytest.approx(300e-6) and heard.restarts == 4
    assert "503: down; asking anthropic:claude-sonnet-5-6 instead" in caplog.text
    await ask(model)
    assert len(down.seen) == 3 + 1


async def test_a_fallback_does_not_hide_a_mistake(serve):
    wrong, spare = await serve(refusal("no such model", 404)), await serve(HI)
    with pytest.raises(ModelError, match="no such model"):
        await ask(wrong.model("openai", fallback=spare.model("openai-chat")))
    assert spare.seen == []


def test_prices_and_context_windows():
    from genai_prices import Usage as Tokens
    from genai_prices import calc_price

    usage = Usage(1000, 100, cached_tokens=600, cache_write_tokens=200, reasoning_tokens=50)
    tokens = Tokens(
        input_tokens=1000, output_tokens=100, cache_read_tokens=600, cache_write_tokens=200
    )
    expected = calc_price(tokens, "claude-haiku-4-5", provider_id="anthropic").total_price
    model = Model("anthropic:claude-haiku-4-5")
    assert model.cost(usage) == price_of(model.name, usage) == float(expected) > 0
    assert model.context_window == 200_000
    assert price_of("gemini:gemini-2.5-flash", Usage(1000, 100)) > 0
    assert price_of("openrouter:anything", Usage(cost=0.5)) == 0.5
    for unknown in (Model("openai:unheard-of"), Model("ollama:gpt-oss")):
        assert unknown.cost(usage) is None and unknown.context_window is None
    given = Model("vllm:m", price=Price(2, 10, cached=1), context_window=8192)
    assert given.cost(usage) == pytest.approx(2400e-6) and given.context_window == 8192


async def test_a_turn_is_priced_only_by_its_provider_or_by_request(serve):
    reported = {"choices": [{"message": {"content": "Hi"}}], "usage": {"cost": 0.25}}
    server = await serve(HI, reported)
    assert (await ask(server.model("openai-chat:gpt-5.5"))).usage.cost is None
    assert (await ask(server.model("openrouter"))).usage.cost == 0.25


async def test_a_large_request_goes_out_whole(serve, recwarn):
    server = await serve(HI)
    await ask(server.model("openai-chat"), UserMessage("é" * 2_000_000))
    assert len(json.loads(server.seen[0].raw)["messages"][0]["content"]) == 2_000_000
    assert not [w for w in recwarn if "large body" in str(w.message)]
