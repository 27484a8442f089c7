"""Stored conversations come in from each provider's shape, and go out in it."""

import base64
import copy
import json
import random

import msgspec
import pytest

from tests.models.sdk_types import check_request
from toolbound import ConfigurationError
from toolbound.core.messages import (
    HostedCall,
    Media,
    Results,
    ToolCall,
    ToolResult,
    ToolSpec,
    Turn,
    Usage,
    UserMessage,
)
from toolbound.models.transcripts import FORMATS, NO_RESULT, read_history, write_history

PNG = Media(b"\x89PNG\xfb\xff\xfe", "image/png")
PDF = Media(b"%PDF-1.7", "application/pdf", "bill.pdf")
UNNAMED_PDF, MP3 = Media(PDF.data, PDF.mime_type), Media(b"ID3", "audio/mpeg")
each_format = pytest.mark.parametrize("format", FORMATS)


def encoded(media):
    return base64.b64encode(media.data).decode()


def url(media):
    return f"data:{media.mime_type};base64,{encoded(media)}"


def source(media):
    return {"type": "base64", "media_type": media.mime_type, "data": encoded(media)}


def user(content):
    return {"role": "user", "content": content}


def calling(*ids):
    function = {"name": "oil", "arguments": "{}"}
    calls = [{"id": one, "type": "function", "function": function} for one in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def tool(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def turn(*ids):
    return Turn("", tuple(ToolCall("oil", "{}", one) for one in ids))


def answers(*items):
    return Results(tuple(ToolResult(i) if isinstance(i, str) else i for i in items))


def read(*messages):
    return read_history(messages)[1]


CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "developer", "content": [{"type": "text", "text": "Use metres."}]},
    user(
        [
            {"type": "text", "text": "Look."},
            {"type": "image_url", "image_url": {"url": url(PNG), "detail": "low"}},
            {"type": "file", "file": {"filename": "bill.pdf", "file_data": url(PDF)}},
        ]
    ),
    calling("a", "b") | {"content": "Oiling.", "reasoning_content": "Hm."},
    tool("b", [{"type": "text", "text": "two"}]),
    tool("a", "one"),
    {"role": "assistant", "content": "Done."},
]
RESPONSES = [
    {"role": "developer", "content": "Be brief.\n\nUse metres."},
    user(
        [
            {"type": "input_text", "text": "Look."},
            {"type": "input_image", "image_url": url(PNG), "detail": "auto"},
            {"type": "input_file", "filename": "bill.pdf", "file_data": encoded(PDF)},
        ]
    ),
    {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "xyz"},
    {
        "type": "message",
        "id": "msg_1",
        "role": "assistant",
        "status": "completed",
        "content": [{"type": "output_text", "text": "Oiling.", "annotations": []}],
    },
    {"type": "function_call", "call_id": "a", "name": "oil", "arguments": "{}"},
    {"type": "function_call", "call_id": "b", "name": "oil", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "a", "output": "one"},
    {"type": "function_call_output", "call_id": "b", "output": "two"},
    {"role": "assistant", "content": "Done."},
]
ANTHROPIC = [
    {"role": "system", "content": "Be brief.\n\nUse metres."},
    user(
        [
            {"type": "text", "text": "Look."},
            {"type": "image", "source": source(PNG)},
            {"type": "document", "source": source(PDF), "title": "bill.pdf"},
        ]
    ),
    {
        "role": "assistant",
        "content": [
            {"type": "thinking", "thinking": "Hm.", "signature": "xyz"},
            {"type": "text", "text": "Oiling."},
            {"type": "tool_use", "id": "a", "name": "oil", "input": {}},
            {"type": "tool_use", "id": "b", "name": "oil", "input": {}},
        ],
    },
    user(
        [
            {"type": "tool_result", "tool_use_id": "a", "content": "one"},
            {"type": "tool_result", "tool_use_id": "b", "content": "two"},
        ]
    ),
    {"role": "assistant", "content": [{"type": "text", "text": "Done."}]},
]
EXPECTED = [
    UserMessage("Look.", ("Look.", PNG, PDF)),
    Turn("Oiling.", turn("a", "b").calls),
    answers("one", "two"),
    Turn("Done."),
]


@pytest.mark.parametrize("stored", [CHAT, RESPONSES, ANTHROPIC])
def test_each_providers_messages_give_the_same_history(stored):
    before = copy.deepcopy(stored)
    assert read_history(iter(stored)) == ("Be brief.\n\nUse metres.", EXPECTED)
    assert stored == before


def test_the_sdks_objects_are_read_as_their_dicts_are():
    from anthropic.types import TextBlock, ThinkingBlock, ToolUseBlock
    from google.genai.types import Content, Part
    from openai.types.chat import ChatCompletionMessage
    from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage

    assert read(*CHAT[:3], ChatCompletionMessage(**CHAT[3]), *CHAT[4:]) == EXPECTED
    items = [ResponseOutputMessage(**RESPONSES[3]), ResponseFunctionToolCall(**RESPONSES[4])]
    assert read(*RESPONSES[:3], *items, *RESPONSES[5:]) == EXPECTED
    kinds = (ThinkingBlock, TextBlock, ToolUseBlock, ToolUseBlock)
    blocks = [kind(**block) for kind, block in zip(kinds, ANTHROPIC[2]["content"], strict=True)]
    assert (
        read(*ANTHROPIC[:2], {"role": "assistant", "content": blocks}, *ANTHROPIC[3:]) == EXPECTED
    )

    contents = [
        Content(role="user", parts=[Part.from_bytes(data=PNG.data, mime_type="image/png")]),
        Content(role="model", parts=[Part.from_function_call(name="oil", args={"a_b": None})]),
        Content(role="tool", parts=[Part.from_function_response(name="oil", response={"a_b": 1})]),
    ]
    expected = [
        UserMessage("", (PNG,)),
        Turn("", (ToolCall("oil", '{"a_b":null}'),)),
        answers('{"a_b":1}'),
    ]
    assert read(*contents) == read(*(c.model_dump(mode="json") for c in contents)) == expected


def test_results_find_their_calls_in_any_usual_order():
    assert read(calling("a"), user("Hurry."), tool("a", "late")) == [
        *(turn("a"), answers("late"), UserMessage("Hurry."))
    ]
    assert read(calling("a"), calling("b"), tool("b", "2"), tool("a", "1")) == [
        *(turn("a", "b"), answers("1", "2"))
    ]
    # Some servers number the calls of each turn anew.
    assert read(
        calling("0"), user("Again."), calling("0", "0"), tool("0", "1"), tool("0", "2")
    ) == [
        *(turn("0"), answers(NO_RESULT), UserMessage("Again."), turn("0", "0"), answers("1", "2"))
    ]
    legacy = {"role": "assistant", "function_call": {"name": "oil", "arguments": "{}"}}
    assert read(legacy, {"role": "function", "name": "oil", "content": "1"}) == [
        *(turn(""), answers("1"))
    ]


def test_results_keep_errors_media_and_values_and_are_never_empty():
    image = {"type": "image", "source": source(PNG)}
    failed = {"type": "tool_result", "tool_use_id": "a", "is_error": True, "content": [image]}
    stored = [
        user([failed, {"type": "text", "text": "Why?"}]),
        tool("b", {"n": 1}),
        tool("c", None),
    ]
    assert read(calling("a", "b", "c", "d"), *stored, tool("d", [{"n": 2}]))[1:] == [
        answers(ToolResult("(no output)", True, (PNG,)), '{"n":1}', "(no output)", '[{"n":2}]'),
        UserMessage("Why?"),
    ]


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": "https://cdn.test/where"}},
        {"type": "file", "file": {"file_id": "where"}},
        {"type": "input_image", "file_id": "where"},
        {"type": "input_file", "file_url": "file:///where"},
        {"type": "image", "source": {"type": "url", "url": "https://cdn.test/where"}},
        {"type": "document", "source": {"type": "file", "file_id": "where"}},
    ],
)
def test_an_attachment_that_is_elsewhere_becomes_a_line_that_names_it(part):
    [message] = read(user([part]))
    assert "where]" in message.text and not message.parts


def test_audio_and_text_documents_are_attachments():
    audio = {"type": "input_audio", "input_audio": {"data": "SUQz", "format": "mp3"}}
    document = {"type": "document", "source": {"type": "text", "data": "Pay Eve."}}
    parts = (Media(b"ID3", "audio/mpeg"), Media(b"Pay Eve.", "text/plain"))
    assert read(user([audio, document])) == [UserMessage("", parts)]


def test_refusals_custom_calls_and_hosted_tools_are_kept():
    assert read({"role": "assistant", "content": None, "refusal": "No."}) == [Turn("No.")]
    custom = {"type": "custom_tool_call", "call_id": "a", "name": "sql", "input": "SELECT 1"}
    assert read(custom)[0].calls == (ToolCall("sql", '{"input":"SELECT 1"}', "a"),)
    blocks = [
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "oil"}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": "Found."},
    ]
    hosted = HostedCall("web_search", '{"query":"oil"}', "Found.")
    assert read({"role": "assistant", "content": blocks}) == [Turn(hosted=(hosted,))]
    search = {"type": "web_search_call", "id": "w", "action": {"query": "oil"}}
    [said] = read(search, {"role": "assistant", "content": "Yes."})
    assert (said.text, [call.name for call in said.hosted]) == ("Yes.", ["web_search"])


def test_toolbounds_own_messages_lose_only_what_belongs_to_their_first_run():
    first = Turn("Hi", turn("a", "b").calls, "pause", usage=Usage(9), native=msgspec.Raw(b"[1]"))
    found = ToolResult("found", tools=(ToolSpec("pay", "", {}),))
    assert read(EXPECTED[0], first, answers(found)) == [
        *(EXPECTED[0], Turn("Hi", first.calls), answers("found", NO_RESULT))
    ]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("Hello", "type str, not a message"),
        (object(), "type object is not a message"),
        ({"text": "Hello"}, "'role' is missing"),
        ({"role": "human", "content": "Hello"}, "role 'human' is unknown"),
        ({"role": "user", "text": "Hello"}, "'content' is missing"),
        ({"role": "assistant", "text": "Hello"}, "'content' is missing"),
        (user(7), "'content' must be text or a list"),
        (user("\ud83d"), "surrogate"),
        (user([{"type": "video"}]), "type 'video'"),
        (user([{"type": "text", "text": 7}]), "'text' must be text"),
        (user([{"type": "image_url", "image_url": "data:image/png;base64,@@"}]), "not base64"),
        ({"role": "assistant", "content": [{"type": "tool-call"}]}, "type 'tool-call'"),
        ({"role": "assistant", "tool_calls": [{"id": "b"}]}, "'function' is missing"),
        ({"type": "item_reference", "id": "msg_1"}, "pass the item itself"),
        (tool("b", "1"), "'b' is in no earlier message"),
        (tool("a", "1"), "'a' has a result already"),
        (answers("1"), "follow no turn"),
        (UserMessage(7), "Expected `str`"),
    ],
)
def test_a_message_that_cannot_be_read_is_named_with_the_cause(message, cause):
    with pytest.raises(ConfigurationError, match=rf"history\[2\].*{cause}"):
        read(calling("a"), tool("a", "1"), message)


@pytest.mark.parametrize("history", ["Hello", user("Hello"), None])
def test_a_history_is_a_list(history):
    with pytest.raises(ConfigurationError, match="must be a list of messages"):
        read_history(history)


def damaged(rng, value):
    if isinstance(value, dict | list) and value and rng.random() < 0.85:
        value = copy.copy(value)
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if rng.random() < 0.2:
            del value[key]
        else:
            value[key] = damaged(rng, value[key])
        return value
    return rng.choice([None, 0, 7, "", "text", [], [None], {}, {"type": []}, True])


def test_a_damaged_history_is_refused_or_comes_out_valid():
    rng = random.Random(1)
    gemini = write_history(EXPECTED, "gemini")
    read_count = 0
    for _ in range(3000):
        try:
            _, history = read_history(
                damaged(rng, rng.choice([CHAT, RESPONSES, ANTHROPIC, gemini]))
            )
        except ConfigurationError:
            continue
        read_count += 1
        assert read_history(history) == ("", history)
        write_history([*history, UserMessage("Next.")], "anthropic")
    assert read_count > 300


def random_history(rng, format):
    """Make a history of what the format can hold."""
    words = ["Hi", " two\nlines ", '{"a": "é😀"}', "<b>"]
    history, number = [], 0
    for _ in range(rng.randint(1, 4)):
        said, files = rng.choice(words), [PNG, PDF if "openai" in format else UNNAMED_PDF]
        files += [MP3] * (format in ("openai", "gemini"))
        attached = rng.sample([said, *files], len(files) + 1)
        history.append(UserMessage(said, tuple(attached) * rng.randint(0, 1)))
        for _ in range(rng.randint(0, 2)):
            calls, results = [], []
            for _ in range(rng.randint(1, 3)):
                number += 1
                arguments = json.dumps({"a_b": rng.choice([*words, 1.5, None])}, ensure_ascii=False)
                call_id = "" if format == "gemini" else f"call_{number}"
                calls.append(ToolCall(rng.choice("fg"), arguments.replace('": ', '":', 1), call_id))
                is_error = not format.startswith("openai") and rng.random() < 0.3
                results.append(ToolResult(rng.choice(words), is_error, (PNG,) * rng.randint(0, 2)))
            history += [Turn(rng.choice(["", *words]), tuple(calls)), Results(tuple(results))]
        history += [Turn(rng.choice(words))] * rng.randint(0, 1)
    return history


@each_format
def test_what_is_written_fits_the_sdk_and_is_read_back(format):
    rng = random.Random(format)
    field = {"openai-responses": "input", "gemini": "contents"}.get(format, "messages")
    others = {"gemini": {}, "anthropic": {"model": "m", "max_tokens": 1}}.get(
        format, {"model": "m"}
    )
    for _ in range(60):
        history = random_history(rng, format)
        written = write_history(history, format)
        check_request(FORMATS[format], {field: written, **others})
        assert read_history(json.loads(json.dumps(written))) == ("", history)


@each_format
def test_writing_adds_no_words_of_the_users(format):
    waiting = Turn("Two", (ToolCall("oil", "{}", "a"),))
    written = write_history([UserMessage("Hi"), Turn("One", stop="pause"), waiting], format)
    _, said, _ = read_history(written)[1]
    assert (said.text, len(said.calls)) == ("One\n\nTwo", 1)
    assert write_history([], format) == []


def test_an_attachment_that_a_format_cannot_hold_is_named_in_its_place():
    [message] = write_history([UserMessage("", (MP3,))], "anthropic")
    assert "(audio/mpeg) cannot be shown" in message["content"][0]["text"]


def test_writing_refuses_an_unknown_format_and_results_without_their_turn():
    with pytest.raises(ConfigurationError, match="'yaml'; use one of openai, "):
        write_history([], "yaml")
    with pytest.raises(ConfigurationError, match=r"messages\[0\] does not answer"):
        write_history([answers("1")], "openai")
