"""Gemini's Interactions dialect, with Google's SDK and recorded traffic as the oracles."""

import json
import random

import pytest
from google import genai
from google.genai.interactions import CreateModelInteraction
from pydantic import BaseModel

from tests.models.loopback import Answer, Heard, ask, sse
from tests.models.replies import pieces
from tests.models.test_histories import ODD_HISTORIES, OUTPUT, TOOLS
from tests.models.test_recordings import recorded, replay
from toolbound import Model, hosted
from toolbound.core.errors import ModelError
from toolbound.core.messages import (
    Citation,
    Media,
    Results,
    ToolCall,
    ToolResult,
    Turn,
    UserMessage,
)
from toolbound.models.interactions.reader import InteractionsReader

NAME = "gemini-4-hydrogen"
HELLO = UserMessage("Hello")
ONE = Results((ToolResult("1"),))
PNG, MP3 = Media(b"\x89PNG", "image/png"), Media(b"ID3", "audio/mpeg")
USAGE = {"total_input_tokens": 10, "total_output_tokens": 5, "total_thought_tokens": 3}
each_mode = pytest.mark.parametrize("streamed", [True, False])


def text(words, **more):
    return {"type": "text", "text": words, **more}


def output(words, **more):
    return {"type": "model_output", "content": [text(words, **more)]}


def call(name, arguments, call_id="fc_1"):
    return {"type": "function_call", "id": call_id, "name": name, "arguments": arguments}


OK = output("Fine.")
THOUGHT = {"type": "thought", "summary": [text("Which gear?")], "signature": "c2ln"}
RICH = (THOUGHT, output("Oiling, café."), call("oil", {"gear": 7}), call("oil", {}, "fc_2"))


def deltas(step):
    """Split a step into how it opens and what is streamed of it."""
    kind = step["type"]
    if kind == "thought":
        said = [{"type": "thought_summary", "content": text(p)} for p in pieces("Which gear?")]
        return {"type": kind}, [*said, {"type": "thought_signature", "signature": "c2ln"}]
    if kind == "model_output":
        [item] = step["content"]
        notes = {"type": "text_annotation_delta", "annotations": item.get("annotations")}
        return {"type": kind}, [
            *map(text, pieces(item["text"])),
            *[notes] * ("annotations" in item),
        ]
    if kind == "function_call":
        written = json.dumps(step["arguments"], separators=(",", ":")) if step["arguments"] else ""
        streamed = [{"type": "arguments_delta", "arguments": piece} for piece in pieces(written)]
        return step | {"arguments": {}}, streamed
    opening = {key: step[key] for key in ("type", "id", "call_id") if key in step}
    return opening, [{key: value for key, value in step.items() if not key.endswith("id")}]


def ending(status="completed", usage=USAGE, **more):
    return {"id": "v1_1", "model": NAME, "status": status, "usage": usage, **more}


def events(*steps, **fields):
    made = [{"event_type": "interaction.created", "interaction": ending("in_progress", None)}]
    for index, step in enumerate(steps):
        opening, streamed = deltas(step)
        made.append({"event_type": "step.start", "index": index, "step": opening})
        made += [{"event_type": "step.delta", "index": index, "delta": d} for d in streamed]
        made.append({"event_type": "step.stop", "index": index})
    return [*made, {"event_type": "interaction.completed", "interaction": ending(**fields)}]


def says(*steps, **fields):
    def answer(seen):
        if seen.body["stream"]:
            return sse(*events(*steps, **fields), "[DONE]")
        return ending(steps=list(steps), **fields)

    return answer


def unknown_parts(value):
    """Yield what the SDK's types, which take anything, have no name for."""
    if isinstance(value, BaseModel):
        yield from value.model_extra or ()
        yield from [value] if type(value).__name__.startswith("Unknown") else ()
        value = list(vars(value).values())
    if isinstance(value, list):
        for item in value:
            yield from unknown_parts(item)
    elif type(value).__name__ == "UnrecognizedStr":
        yield value


def check_request(body):
    # The API takes a signature on a call, though the SDK's type for one lacks the field.
    assert set(unknown_parts(CreateModelInteraction.model_validate(body))) <= {"signature", NAME}
    steps = body["input"]
    assert body["store"] is False and steps[-1]["type"] in ("user_input", "function_result")
    made = [(s["id"], s["name"]) for s in steps if s["type"] == "function_call"]
    answered = [(s["call_id"], s["name"]) for s in steps if s["type"] == "function_result"]
    assert made == answered and len(dict(made)) == len(made)
    is_signed = False
    for step in steps:
        is_input = step["type"] in ("user_input", "function_result")
        is_signed = not is_input and (is_signed or "signature" in step)
        assert is_signed or step["type"] != "function_call", "missing signature"
        assert all(item.get("text", "x") for item in step.get("content", ())), "empty text"


@pytest.fixture
async def gemini(serve):
    """Start a server and a model for it. Every request that it gets is checked at the end."""
    servers = []

    async def begin(*answers, **options):
        servers.append(await serve(*answers or [says(OK)]))
        options = {"base_url": servers[-1].url, "api_key": "test-key", "retries": 0, **options}
        return servers[-1], Model(f"gemini-interactions:{NAME}", **options)

    yield begin
    for server in servers:
        for seen in server.seen:
            check_request(seen.body)


def sdk(server):
    options = {"base_url": server.url, "api_version": "v1beta"}
    return genai.Client(api_key="test-key", vertexai=False, http_options=options).aio


async def test_the_sdk_sends_the_same_request_for_the_same_input(gemini):
    server, model = await gemini(says(*RICH[:3]), stream=False, max_tokens=50)
    turn = await ask(model, tools=TOOLS)
    history = (
        UserMessage("", ("Look.", PNG, MP3)),
        turn,
        Results((ToolResult("1", True, (PNG,)),)),
    )
    theirs = (hosted.web_search(), hosted.web_fetch(), hosted.code_execution())
    theirs += (hosted.file_search("fileSearchStores/a", max_results=3),)
    offered = {"tools": TOOLS, "hosted": theirs, "output": OUTPUT}
    await ask(model, *history, instructions="Be brief.", choice="required", forced="oil", **offered)
    async with sdk(server) as client:
        await client.interactions.create(**server.seen[1].body)
    ours, theirs = server.seen[1:]
    assert (ours.path, ours.body) == (theirs.path, theirs.body)
    assert ours.headers["x-goog-api-key"] == theirs.headers["x-goog-api-key"]
    assert ours.body["response_format"]["schema"] == OUTPUT
    assert ours.body["generation_config"]["tool_choice"]["allowed_tools"]["tools"] == ["oil"]


async def as_the_sdk_reads(client, streamed):
    reply = await client.interactions.create(model=NAME, input="Hello", stream=streamed)
    if not streamed:
        calls = [(s.id, s.name, s.arguments) for s in reply.steps if s.type == "function_call"]
        return reply.output_text or "", calls, reply.usage
    heard = [one async for one in reply]
    streamed = [one for one in heard if one.event_type == "step.delta"]
    calls = [
        (
            s.step.id,
            s.step.name,
            json.loads("".join(d.delta.arguments for d in streamed if d.index == s.index)),
        )
        for s in heard
        if s.event_type == "step.start" and s.step.type == "function_call"
    ]
    said = "".join(one.delta.text for one in streamed if one.delta.type == "text")
    return said, calls, heard[-1].interaction.usage


async def test_every_recorded_reply_is_read_as_the_sdk_reads_it(gemini, serve):
    records = recorded("gemini-interactions")
    _, model = await gemini(*map(replay, records))
    async with sdk(await serve(*map(replay, records))) as client:
        for record in records:
            said, calls, usage = await as_the_sdk_reads(client, record["request"]["stream"])
            turn = await ask(model)
            made = [(c.provider_id, c.name, json.loads(c.arguments)) for c in turn.calls]
            assert (turn.text, made, turn.stop) == (said, calls, "end")
            assert turn.usage.total_tokens == usage.total_tokens
            assert turn.usage.reasoning_tokens == usage.total_thought_tokens
            assert b"signature_REDACTED" in bytes(turn.native)
            if "google_search" in record["conversation"]:
                # The recording's ids were redacted in part, so its result has lost its call.
                assert {one.name for one in turn.hosted} == {"google_search"}
                assert turn.usage.web_searches == 1
                assert "uefa.com" in str(turn.hosted) and "<style>" not in str(turn.hosted)
                assert turn.text[: turn.citations[0].end] == turn.text.partition("\n")[0]
            else:
                assert not turn.hosted
    assert len(records) > 10


@each_mode
async def test_a_turn_is_heard_as_it_comes_and_replayed_unaltered(gemini, streamed):
    server, model = await gemini(says(*RICH, status="requires_action"), says(OK), stream=streamed)
    heard = Heard()
    turn = await ask(model, tools=TOOLS, heard=heard)
    assert turn.calls == (ToolCall("oil", '{"gear":7}', "fc_1"), ToolCall("oil", "{}", "fc_2"))
    assert (turn.text, turn.reasoning, turn.response_id) == ("Oiling, café.", "Which gear?", "v1_1")
    assert heard.fragments[0, "oil"] == (['{"gea', 'r":7}'] if streamed else ['{"gear":7}'])
    assert heard.calls == list(turn.calls[:streamed])
    await ask(model, HELLO, turn, Results(ONE.items * 2), tools=TOOLS)
    assert server.seen[1].body["input"][1:5] == list(RICH)
    assert server.seen[0].path == "/v1beta/interactions" + "?alt=sse" * streamed


async def test_any_history_goes_out_in_a_form_that_gemini_takes(gemini):
    server, model = await gemini()
    for history in ODD_HISTORIES.values():
        for choice in ("auto", "none", "required"):
            await ask(model, *history, tools=TOOLS, choice=choice)
    choices = [seen.body["generation_config"]["tool_choice"] for seen in server.seen]
    assert choices == ["validated", "none", "any"] * len(ODD_HISTORIES)


async def test_a_file_that_a_result_cannot_hold_follows_it(gemini):
    server, model = await gemini()
    files = [Media(b"x", kind) for kind in ("audio/m4a", "video/quicktime", "application/pdf")]
    results = Results((ToolResult("1", media=(PNG,)), ToolResult("2", media=(MP3,))))
    await ask(model, UserMessage("", tuple(files)), Turn("", (ToolCall("oil", "{}"),) * 2), results)
    prompt, _, _, first, second, later = server.seen[0].body["input"]
    assert [item["type"] for item in prompt["content"]] == ["audio", "video", "document"]
    assert (first["result"][1]["type"], second["result"]) == ("image", "2")
    assert "not from the user" in later["content"][0]["text"] and "data" in later["content"][1]


@pytest.mark.parametrize(
    "field", ["stream_function_call_arguments", "thinking_summaries", "validated", "c2ln"]
)
async def test_what_a_model_refuses_is_left_out(gemini, field):
    message = "Corrupted thought signature." if field == "c2ln" else f"'{field}' is not supported."
    refusal = Answer({"error": {"code": "invalid_request", "message": message}}, 400)
    server, model = await gemini(says(*RICH[:3]), refusal, says(OK))
    await ask(model, HELLO, await ask(model, tools=TOOLS), ONE, tools=TOOLS)
    assert [field.encode() in seen.raw for seen in server.seen[1:]] == [True, False]


@each_mode
async def test_hosted_tools_are_recorded_with_their_citations_and_never_run(gemini, streamed):
    cited = {"type": "url_citation", "url": "https://oil.test", "start_index": 6, "end_index": 11}
    steps = (
        {"type": "google_search_call", "id": "s", "arguments": {"queries": ["oil"]}},
        {"type": "google_search_result", "call_id": "s", "result": [{"search_suggestions": "<b>"}]},
        THOUGHT,
        call("docs:find", {"q": "oil"}, "m"),
        {"type": "function_result", "call_id": "m", "name": "docs:find", "result": "Use oil."},
        output("So: "),
        output("café slick", annotations=[cited]),
        THOUGHT,
        call("oil", {"gear": 1}),
    )
    usage = USAGE | {"grounding_tool_count": [{"type": "google_search", "count": 2}]}
    server, model = await gemini(says(*steps, usage=usage), says(OK), stream=streamed)
    heard = Heard()
    turn = await ask(model, tools=TOOLS, heard=heard)
    assert [(one.name, one.arguments, one.result) for one in turn.hosted] == [
        ("google_search", '{"queries":["oil"]}', '{"url":"https://oil.test"}'),
        ("docs:find", '{"q":"oil"}', "Use oil."),
    ]
    assert turn.citations == (Citation("https://oil.test", start=9, end=14),)
    assert (turn.text[9:14], turn.usage.web_searches) == ("slick", 2)
    assert [one.name for one in turn.calls] == ["oil"] and heard.fragments.keys() == {(0, "oil")}
    await ask(model, HELLO, turn, ONE, tools=TOOLS)
    assert server.seen[1].body["input"][1:-1] == list(steps)


@each_mode
async def test_a_new_kind_of_step_or_a_billed_tool_counts_as_outside_content(gemini, streamed):
    step = {"type": "weather_lookup", "id": "w", "found": "rain"}
    billed = says(OK, usage=USAGE | {"total_tool_use_tokens": 4})
    _, model = await gemini(says(step, OK), billed, stream=streamed)
    assert [(one.name, one.result) for one in (await ask(model)).hosted] == [
        ("weather_lookup", "rain")
    ]
    assert len((await ask(model)).hosted) == 1


@each_mode
async def test_a_long_turn_is_continued_and_each_request_is_billed(gemini, streamed):
    paused = says(output("One, "), status="requires_continuation", continuation_token="more")
    server, model = await gemini(paused, says(output("two.")), stream=streamed)
    turn = await ask(model)
    assert (turn.text, turn.stop, turn.usage.total_tokens) == ("One, two.", "end", 36)
    assert server.seen[1].body == server.seen[0].body | {"continuation_token": "more"}


@each_mode
@pytest.mark.parametrize(
    ("fields", "stop"),
    [
        ({"status": "incomplete"}, "length"),
        ({"status": "budget_exceeded"}, "length"),
        ({"status": "requires_continuation"}, "length"),
        ({"status": "in_progress"}, "malformed"),
        ({"status": "failed", "errors": [{"code": "safety", "message": "No."}]}, "refusal"),
        ({"status": "failed", "errors": [{"code": "malformed_function_call"}]}, "malformed"),
    ],
)
async def test_calls_run_only_after_a_good_status(gemini, streamed, fields, stop):
    _, model = await gemini(says(call("oil", {}), **fields), stream=streamed)
    heard = Heard()
    turn = await ask(model, tools=TOOLS, heard=heard)
    assert (turn.stop, heard.calls) == (stop, [])
    assert stop != "length" or turn.calls[0].arguments == ""


@pytest.mark.parametrize("code", ["parameter_unknown", "failed_precondition", "payment_required"])
async def test_a_fault_of_the_request_inside_a_stream_is_not_a_passing_one(gemini, code):
    _, model = await gemini(sse({"event_type": "error", "error": {"code": code, "message": "No."}}))
    with pytest.raises(ModelError) as raised:
        await ask(model)
    assert (raised.value.code, raised.value.retryable) == (code, False)


async def test_too_many_calls_are_fed_back_also_when_the_status_is_400(gemini):
    _, model = await gemini(Answer({"error": {"code": "too_many_tool_calls"}}, status=400))
    assert (await ask(model, tools=TOOLS)).stop == "malformed"


async def test_a_call_that_never_stopped_is_neither_run_nor_continued(gemini):
    for fields in ({}, {"status": "requires_continuation", "continuation_token": "more"}):
        made = events(call("oil", {"gear": 7}), **fields)
        server, model = await gemini(sse(*made[:3], made[-1]))
        assert ((await ask(model)).stop, len(server.seen)) == ("length", 1)


def error(code):
    return sse(*events(OK)[:3], {"event_type": "error", "error": {"code": code, "message": "Why."}})


@pytest.mark.parametrize(
    ("answer", "words", "is_retried"),
    [
        (error("rate_limit_exceeded"), "Why.", True),
        (error("invalid_request"), "Why.", False),
        (sse(*events(OK)[:-1], "[DONE]"), "ended before", True),
        (says(status="failed"), "the interaction is failed", True),
        (
            Answer(json.dumps([{"error": {"code": 400, "message": "Bad key."}}]), 400),
            "Bad k",
            False,
        ),
    ],
)
async def test_failures_are_typed(gemini, answer, words, is_retried):
    _, model = await gemini(answer)
    with pytest.raises(ModelError, match=words) as caught:
        await ask(model)
    assert caught.value.retryable == is_retried


def test_events_in_any_order_give_a_turn_or_a_typed_error():
    chance, made, turns = random.Random(3), events(*RICH), 0
    odd = [text(7), {"type": "arguments_delta", "arguments": {"a": 1}}, {"type": "image"}, {}, None]
    odd += [{"type": "text_annotation_delta", "annotations": [{"type": "url_citation"}, 1]}]
    odd = [{"event_type": "step.delta", "index": i, "delta": d} for d in odd for i in range(3)]
    for _ in range(500):
        mixed = list(made)
        mixed.insert(chance.randrange(len(mixed)), chance.choice(made + odd))
        del mixed[chance.randrange(len(mixed))]
        reader = InteractionsReader({}, Heard())
        try:
            reader.feed(json.dumps(one).encode() for one in mixed)
            turns += isinstance(reader.turn(), Turn)
        except ModelError as failure:
            assert failure.code in ("unreadable", "cut")
    assert turns > 50
