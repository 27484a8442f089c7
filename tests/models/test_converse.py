"""Bedrock's Converse dialect, with botocore's model of the service as the oracle."""

import json
import random
from itertools import pairwise

import pytest
from botocore.eventstream import EventStream
from botocore.parsers import EventStreamJSONParser, create_parser
from botocore.validate import validate_parameters

from tests.models import converse_wire as wire
from tests.models.converse_wire import delta, event, frame, start, stream, whole
from tests.models.loopback import Answer, Heard, ask, request, spec
from tests.models.test_histories import ODD_HISTORIES, OUTPUT, TOOLS
from toolbound import AsyncAgent, Model, tool
from toolbound.core.errors import ContextOverflow, ModelError
from toolbound.core.messages import (
    Citation,
    HostedTool,
    Media,
    Results,
    ToolCall,
    ToolResult,
    ToolSpec,
    Turn,
    Usage,
    UserMessage,
)
from toolbound.models.converse.reader import ConverseReader

NOVA = "us.amazon.nova-2-lite-v1:0"
LLAMA = "us.meta.llama4-scout-17b-instruct-v1:0"
QWEN = "qwen.qwen3-next-80b-a3b"
ARN = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/abc"
HELLO = UserMessage("Hello")
OK = {"text": "Fine."}
PNG, PDF = Media(b"\x89PNG", "image/png"), Media(b"%PDF", "application/pdf", "Q1_résumé  2.pdf")
CALLED = [HELLO, Turn("On it.", (ToolCall("oil", "{}", "a"),)), Results((ToolResult("1"),))]
POINT = {"cachePoint": {"type": "default"}}
each_mode = pytest.mark.parametrize("streamed", [True, False])


def use(name, arguments, call_id="tooluse_1", **more):
    return {"toolUse": {"toolUseId": call_id, "name": name, "input": arguments, **more}}


def thought(text, **more):
    return {"reasoningContent": {"reasoningText": {"text": text, **more}}}


def says(*blocks, **options):
    return lambda seen: (stream if seen.path.endswith("-stream") else whole)(*blocks, **options)


def refuses(words, status=400):
    return Answer({"message": words}, status)


RICH = (
    thought("Which gear?", signature="c2ln"),
    {"reasoningContent": {"redactedContent": "AAEC"}},
    {"text": "Oiling the gears, café."},
    use("oil", {"gear": 7}),
    use("rest", {}, "tooluse_2"),
)


@pytest.fixture
async def bedrock(serve):
    """Start a server and a model for it. Every request that it gets is checked at the end."""
    made = []

    async def begin(*answers, name=NOVA, **options):
        server = await serve(*answers or [says(OK)])
        made.append((server, name))
        options = {"api_key": "test-key", "retries": 0, **options}
        return server, Model(f"bedrock-converse:{name}", base_url=server.url, **options)

    yield begin
    for server, name in made:
        for seen in server.seen:
            wire.check_request(seen, name)


def test_botocore_reads_the_replies_that_these_tests_serve():
    class Body:
        def stream(self):
            return stream(*RICH)

    shape = wire.operation("ConverseStream").output_shape.members["stream"]
    events = list(EventStream(Body(), shape, EventStreamJSONParser(), "ConverseStream"))
    for one in events:
        validate_parameters(one, shape)
    deltas = [e["contentBlockDelta"]["delta"] for e in events if "contentBlockDelta" in e]
    assert "".join(piece.get("text", "") for piece in deltas) == RICH[2]["text"]
    shape = wire.operation("Converse").output_shape
    reply = {"status_code": 200, "headers": {}, "body": json.dumps(whole(*RICH)).encode()}
    parsed = create_parser("rest-json").parse(reply, shape)
    del parsed["ResponseMetadata"]
    assert parsed == wire.as_parameters(whole(*RICH), shape)


@each_mode
async def test_a_turn_is_heard_as_it_comes_and_replayed_unaltered(bedrock, streamed):
    server, model = await bedrock(says(*RICH, stop="tool_use"), says(OK), stream=streamed)
    heard = Heard()
    turn = await ask(model, tools=TOOLS, heard=heard)
    assert turn.calls == (
        ToolCall("oil", '{"gear":7}', "tooluse_1"),
        ToolCall("rest", "{}", "tooluse_2"),
    )
    assert (turn.text, turn.reasoning, turn.stop) == (RICH[2]["text"], "Which gear?", "end")
    assert turn.usage == Usage(40, 5, 20, 10)
    assert heard.fragments[0, "oil"] == (['{"gea', 'r":7}'] if streamed else ['{"gear":7}'])
    assert heard.calls == list(turn.calls[:streamed])

    await ask(model, HELLO, turn, Results((ToolResult("1"), ToolResult("no", True))), tools=TOOLS)
    _, said, answered = server.seen[1].body["messages"]
    assert said["content"] == list(RICH)
    assert [block["toolResult"].get("status") for block in answered["content"]] == [None, "error"]


async def test_reasoning_goes_back_only_if_signed_and_only_to_its_model(bedrock):
    server, model = await bedrock(says(thought("Hm."), {"text": "\n"}, OK), says(RICH[0], OK))
    unsigned, signed = await ask(model), await ask(model)
    await ask(model, HELLO, unsigned, HELLO)
    other, qwen = await bedrock(name=QWEN)
    await ask(qwen, HELLO, signed, HELLO)
    assert unsigned.reasoning == "Hm."
    assert [one.seen[-1].body["messages"][1]["content"] for one in (server, other)] == [[OK], [OK]]


@pytest.mark.parametrize("name", [NOVA, LLAMA, QWEN, ARN])
async def test_any_history_goes_out_in_a_form_that_bedrock_takes(bedrock, name):
    server, model = await bedrock(name=name, max_tokens=50)
    histories = [*ODD_HISTORIES.values(), [Turn("Welcome."), HELLO], CALLED]
    for history in histories:
        for choice in ("auto", "none", "required"):
            await ask(model, *history, tools=TOOLS, choice=choice, instructions="Be brief.")
        await ask(model, *history)
    assert len(server.seen) == 4 * len(histories)
    assert server.seen[0].body["inferenceConfig"] == {"maxTokens": 50}


async def test_a_model_that_cannot_stream_calls_is_asked_for_whole_replies(bedrock):
    refusal = refuses("This model doesn't support tool use in streaming mode.")
    server, model = await bedrock(refusal, says(OK), name=LLAMA)
    assert [(await ask(model, tools=TOOLS)).text for _ in range(2)] == ["Fine."] * 2
    actions = [seen.path.rpartition("/")[2] for seen in server.seen]
    assert actions == ["converse-stream", "converse", "converse"]


async def test_no_tool_choice_means_none_so_the_tools_go_or_words_stand_in(bedrock):
    server, model = await bedrock(says(use("oil", {})), says(OK), name=QWEN)
    asked = request(tools=TOOLS, choice="none")
    asked.history += [await model.complete(asked, Heard()), CALLED[2]]
    await model.complete(asked, Heard())
    first, second = (seen.body for seen in server.seen)
    assert "toolConfig" not in first and len(first["messages"]) == 1
    assert second["toolConfig"].keys() == {"tools"}
    assert "without calling a tool" in second["messages"][-1]["content"][0]["text"]


async def test_a_forced_choice_gives_way_step_by_step(bedrock):
    refusal = "This model doesn't support the toolConfig.toolChoice.{} field."
    server, model = await bedrock(*(refuses(refusal.format(k)) for k in ("tool", "any")), says(OK))
    await ask(model, tools=TOOLS, choice="required", forced="oil")
    choices = [seen.body["toolConfig"].get("toolChoice") for seen in server.seen]
    assert choices == [{"tool": {"name": "oil"}}, {"any": {}}, None]
    assert b"Call the tool oil now." in server.seen[-1].raw


@pytest.mark.parametrize(
    ("name", "words", "gone"),
    [
        (NOVA, "extraneous key [cachePoint] is not permitted", b"cachePoint"),
        (ARN, "This model doesn't support the status field. Remove status", b'"status"'),
        (ARN, "This model doesn't support system messages.", b'"system"'),
        (
            ARN,
            "Conversation blocks and tool use blocks cannot be provided in the same turn",
            b"Oili",
        ),
        (ARN, "User messages cannot contain reasoning content.", b"reasoningContent"),
        (ARN, "This model doesn't support the image content block", b'"image"'),
        (QWEN, "This model doesn't support the strict field.", b'"strict"'),
    ],
)
async def test_what_a_model_refuses_is_left_out_from_then_on(bedrock, name, words, gone):
    server, model = await bedrock(says(*RICH[:4]), refuses(words), says(OK), name=name)
    asked = request(tools=TOOLS, instructions="Be brief.")
    asked.history += [
        await model.complete(asked, Heard()),
        Results((ToolResult("no", True, (PNG,)),)),
    ]
    await model.complete(asked, Heard())
    await model.complete(asked, Heard())
    assert [gone in seen.raw for seen in server.seen[1:]] == [True, False, False]
    assert b"Be brief." in server.seen[-1].raw


async def test_an_output_schema_is_enforced_where_it_leaves_room_for_calls(bedrock):
    server, model = await bedrock(name=QWEN)
    await ask(model, output=OUTPUT)
    await ask(model, output=OUTPUT, tools=TOOLS)
    other, nova = await bedrock()
    await ask(nova, output=OUTPUT)
    structure = server.seen[0].body["outputConfig"]["textFormat"]["structure"]
    assert json.loads(structure["jsonSchema"]["schema"]) == OUTPUT | {"additionalProperties": False}
    for body in (server.seen[1].body, other.seen[0].body):
        assert "outputConfig" not in body and '"city"' in body["system"][0]["text"]


async def test_definitions_are_written_out_unless_they_are_recursive(bedrock):
    def tool_with(name, definition):
        at = {"$ref": "#/$defs/Place", "description": "Where."}
        return ToolSpec(name, "", spec("", at=at).parameters | {"$defs": {"Place": definition}})

    tree = {"type": "array", "items": {"$ref": "#/$defs/Place"}}
    server, model = await bedrock()
    await ask(model, tools=[tool_with("go", {"type": "string"}), tool_with("climb", tree)])
    tools = server.seen[0].body["toolConfig"]["tools"]
    flat, recursive = (one["toolSpec"]["inputSchema"]["json"] for one in tools)
    assert flat == spec("", at={"type": "string", "description": "Where."}).parameters
    assert recursive["$defs"] == {"Place": tree}


async def test_cache_points_go_only_where_the_model_takes_them(bedrock):
    server, model = await bedrock()
    for history in ([HELLO], CALLED):
        await ask(model, *history, tools=TOOLS, instructions="Be brief.")
    await ask(model, instructions="Be brief.", settings={"cachePoint": None})
    other, qwen = await bedrock(name=QWEN)
    await ask(qwen, instructions="Be brief.")
    third, claude = await bedrock(name="global.anthropic.claude-sonnet-5-6")
    await ask(claude, *CALLED, tools=TOOLS, instructions="Be brief.")
    assert third.seen[0].raw.count(b"cachePoint") == 3
    first = server.seen[0].body
    assert first["system"][-1] == first["messages"][-1]["content"][-1] == POINT
    assert [seen.raw.count(b"cachePoint") for seen in server.seen + other.seen] == [2, 1, 0, 0]


@pytest.mark.parametrize("name", [NOVA, QWEN])
async def test_files_go_in_prompts_and_results(bedrock, name):
    server, model = await bedrock(name=name)
    files = (PNG, PDF, PDF, Media(b"ID3", "audio/mp3"), Media(b"....", "video/quicktime"))
    calls = (ToolCall("oil", "{}"),) * 2
    results = Results((ToolResult("1", media=(PNG,)), ToolResult("2", media=(PDF,))))
    await ask(model, UserMessage("", files), Turn("", calls), results, tools=TOOLS)
    prompt, _, answered, _, later = (m["content"] for m in server.seen[0].body["messages"])
    formats = [next(iter(block.values()))["format"] for block in prompt[:-1]]
    assert formats == ["png", "pdf", "pdf", "mp3", "mov"]
    assert len(answered[0]["toolResult"]["content"]) == (2 if name == NOVA else 1)
    assert "not from the user" in later[0]["text"] and any("document" in b for b in later)


@each_mode
async def test_hosted_tools_are_recorded_with_their_citations_and_never_run(bedrock, streamed):
    found = {"toolUseId": "s1", "type": "nova_grounding_result", "status": "success"}
    citation = {"location": {"web": {"url": "https://oil.test/a", "domain": "oil.test"}}}
    blocks = (
        use("nova_grounding", {"query": "oil"}, "s1", type="server_tool_use"),
        {"toolResult": found | {"content": [{"text": "Oil is slick."}]}},
        {"text": "So: "},
        {"citationsContent": {"content": [{"text": "slick."}], "citations": [citation]}},
        use("oil", {"gear": 1}),
    )
    server, model = await bedrock(says(*blocks), says(OK), stream=streamed)
    offered = {"tools": TOOLS, "hosted": (HostedTool("web_search"),)}
    turn = await ask(model, **offered)
    assert server.seen[0].body["toolConfig"]["tools"][-1] == {
        "systemTool": {"name": "nova_grounding"}
    }
    [search] = turn.hosted
    assert (search.name, search.arguments) == ("nova_grounding", '{"query":"oil"}')
    assert "Oil is slick." in search.result and "https://oil.test/a" in search.result
    assert turn.citations == (Citation("https://oil.test/a", "oil.test", "", 4, 10),)
    assert [call.name for call in turn.calls] == ["oil"]
    await ask(model, HELLO, turn, CALLED[2], **offered)
    assert server.seen[1].body["messages"][1]["content"] == [
        *blocks[:3],
        {"text": "slick."},
        blocks[4],
    ]


@each_mode
async def test_every_stop_reason_of_the_service_is_known(bedrock, streamed):
    reasons = wire.operation("Converse").output_shape.members["stopReason"].enum
    answers = [says(use("oil", {}), stop=reason) for reason in [*reasons, "new_reason"]]
    _, model = await bedrock(*answers, stream=streamed)
    stops = [(await ask(model)).stop for _ in answers]
    assert dict(zip([*reasons, "new_reason"], stops, strict=True)) == {
        **dict.fromkeys(("end_turn", "tool_use", "stop_sequence"), "end"),
        **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "length"),
        **dict.fromkeys(("guardrail_intervened", "content_filtered"), "refusal"),
        **dict.fromkeys(
            ("malformed_model_output", "malformed_tool_use", "new_reason"), "malformed"
        ),
    }


async def test_a_call_that_was_cut_off_is_not_taken_for_one_without_arguments(bedrock):
    opened = start(0, toolUse={"toolUseId": "a", "name": "oil"})
    never_closed = [opened, delta(0, toolUse={"input": "{}"}), *stream(stop="tool_use")[1:]]
    _, model = await bedrock(stream(use("oil", {}), stop="max_tokens"), never_closed)
    heard = Heard()
    turn = await ask(model, heard=heard)
    assert (turn.stop, turn.calls[0].arguments, heard.calls) == ("length", "", [])
    assert (await ask(model)).stop == "length"


def exception(kind, **fields):
    return [delta(0, text="So"), frame(fields, message_type="exception", exception_type=kind)]


@pytest.mark.parametrize(
    ("answer", "is_retried"),
    [
        (exception("throttlingException", message="Too many tokens, please wait."), True),
        (exception("internalServerException", message="please wait"), True),
        (exception("serviceUnavailableException", message="please wait"), True),
        (exception("modelStreamErrorException", originalMessage="please wait"), True),
        (exception("validationException", message="please wait"), False),
        (
            [frame({}, message_type="error", error_code="Internal", error_message="please wait")],
            True,
        ),
        (refuses("please wait", 429), True),
        (refuses("please wait", 403), False),
    ],
)
async def test_an_error_in_a_stream_is_the_error_that_it_would_be_before(
    bedrock, answer, is_retried
):
    _, model = await bedrock(answer)
    with pytest.raises(ModelError, match="please wait") as caught:
        await ask(model)
    assert caught.value.retryable == is_retried


async def test_an_overflow_and_a_models_mistake_are_told_from_failures(bedrock):
    mistake = "Model produced invalid sequence as part of ToolUse."
    too_long = exception("validationException", message="Input is too long for requested model.")
    in_stream = exception("modelStreamErrorException", message=mistake)
    _, model = await bedrock(too_long, in_stream, refuses(mistake, 424))
    with pytest.raises(ContextOverflow):
        await ask(model)
    for turn in (await ask(model), await ask(model)):
        assert (turn.stop, turn.detail) == ("malformed", mistake)


def read(data, cuts=()):
    reader = ConverseReader({}, Heard())
    framing = reader.framing()
    for begin, end in pairwise([0, *cuts, len(data)]):
        reader.feed(framing.feed(data[begin:end]))
    reader.feed(framing.close())
    return reader.turn()


def test_a_stream_reads_the_same_wherever_it_is_split_and_never_when_damaged():
    chance, frames = random.Random(2), stream(*RICH)
    data = b"".join(frames)
    expected, before_usage = read(data), len(data) - len(frames[-1])
    for count in (1, 2, 9, 100, len(data)):
        assert read(data, sorted(chance.sample(range(len(data)), count))) == expected
    for at in chance.sample(range(before_usage), 200):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            with pytest.raises(ModelError) as caught:
                read(damaged)
            assert caught.value.retryable


def test_frames_in_any_order_give_a_turn_or_a_typed_error():
    chance = random.Random(3)
    odd = [delta(0, text=7), delta(3, toolUse={}), start(1, toolUse={}), event("metadata", trace=1)]
    odd += [delta(2, citation={"location": 1}), delta(1, toolResult=[]), event("messageStop")]
    frames, turns = stream(*RICH), 0
    for _ in range(500):
        mixed = chance.sample(frames + odd, chance.randint(0, 6)) + frames[-2:]
        try:
            turns += isinstance(read(b"".join(mixed)), Turn)
        except ModelError as error:
            assert error.code == "unreadable"
    assert turns > 50


async def test_new_events_are_passed_over_and_new_blocks_count_as_outside_content(bedrock):
    frames = stream(OK)
    _, model = await bedrock([event("keepAlive"), delta(5, mapResult={"road": "A1"}), *frames])
    turn = await ask(model)
    assert (turn.text, [call.name for call in turn.hosted]) == ("Fine.", ["mapResult"])


async def test_an_agent_runs_a_write_once_across_a_broken_stream(bedrock):
    oiled = []

    @tool.write
    def oil(gear: int) -> str:
        """Oil a gear."""
        oiled.append(gear)
        return "oiled"

    calling = stream(use("oil", {"gear": 7}), stop="tool_use")
    _, model = await bedrock(Answer(calling[:-2], drop=True), calling, says(OK), retries=1)
    run = await AsyncAgent(model, tools=[oil], store=":memory:").run("Oil gear 7.")
    assert (run.text, oiled) == ("Fine.", [7])


@each_mode
@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("<thinking>Hm</thinking>\n42", ("42", "Hm", "end")),
        ('{"name": "oil", "parameters": {}}', ("", "", "malformed")),
        ("Write `<thinking>`.", ("Write `<thinking>`.", "", "end")),
    ],
)
async def test_markup_in_the_text_is_not_the_answer(serve, streamed, text, read):
    server, heard = await serve(says({"text": text})), Heard()
    options = {"api_key": "key", "region": "us-east-1", "stream": streamed}
    turn = await ask(server.model(f"bedrock:{NOVA}", **options), tools=TOOLS, heard=heard)
    assert (turn.text, turn.reasoning, turn.stop) == read
    assert "".join(heard.deltas) == turn.text


def test_a_cache_write_for_an_hour_is_counted_apart():
    details = [{"ttl": "1h", "inputTokens": 70}, {"ttl": "5m", "inputTokens": 30}]
    usage = {"inputTokens": 1, "cacheWriteInputTokens": 100, "cacheDetails": details}
    reader = ConverseReader({}, Heard())
    reader.feed_whole(json.dumps({"output": {}, "stopReason": "end_turn", "usage": usage}).encode())
    assert reader.turn().usage == Usage(101, 0, 0, 100, long_cache_write_tokens=70)
