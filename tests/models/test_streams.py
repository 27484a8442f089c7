"""Assembling a turn from a stream, however it is chopped, mangled or cut."""

import asyncio
import contextlib
import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.models.loopback import PROVIDERS, Answer, Heard, ask, request, sse
from tests.models.replies import Say, calls, chunk, events, fragment, pieces, stream, whole
from toolbound.core.errors import ModelError
from toolbound.core.messages import Results, ToolCall, ToolResult, UserMessage
from toolbound.models.chat import calls as fragments
from toolbound.models.chat import reader as chat_reader
from toolbound.models.dialect import Options
from toolbound.models.dialects import make_dialect
from toolbound.models.providers import find_provider
from toolbound.models.sse import EventParser

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)
each_provider = pytest.mark.parametrize("provider", PROVIDERS[:4])
TURN = Say("Oiling é.", (("oil", {"gear": 1}), ("oil", {"gear": 2})))
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text('{}[]"\\ aé\n', max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('}"a'), inner, max_size=3),
    max_leaves=6,
)


def read(provider, made, heard=None):
    reader = make_dialect(Options(find_provider(provider))).reader({}, heard or Heard())
    reader.feed(EventParser().feed(sse(*made).encode()))
    return reader.turn()


def chat_calls(*made):
    return list(read("openai-chat", [*made, chunk(finish="tool_calls")]).calls)


def test_two_calls_under_one_index_stay_apart():
    assert chat_calls(
        fragment('{"gear":1}', id="a", name="oil"), fragment('{"gear":2}', id="b", name="oil")
    ) == [ToolCall("oil", '{"gear":1}', "a"), ToolCall("oil", '{"gear":2}', "b")]


def test_a_new_id_without_a_name_opens_no_call():
    assert chat_calls(
        fragment(id="x1", name="moor"), fragment('{"berth":', id="x2"), fragment("6}", id="x3")
    ) == [ToolCall("moor", '{"berth":6}', "x1")]


@pytest.mark.parametrize("index", [0, None])
def test_calls_without_ids_stay_apart(index):
    made = [fragment('{"gear":1}', index=index, name="oil")] * 2
    assert chat_calls(*made) == [ToolCall("oil", '{"gear":1}')] * 2


@pytest.mark.parametrize(
    "made",
    [
        [fragment('{"a":', id="x", name="oil"), fragment("{}}", id="x", name="oil")],
        [fragment(id="x", name="o"), fragment(name="il"), fragment('{"a":{}}')],
        [fragment('{"a":{}}', id="x", name="oil")] * 2,
        [fragment('{"a":', index=None, id="x", name="oil"), fragment("{}}", index=None)],
        [fragment({"a": {}}, id="x", name="oil")],
    ],
    ids=["name repeated", "name in pieces", "call repeated", "no index", "arguments as a value"],
)
def test_one_call_in_any_servers_spelling(made):
    assert chat_calls(*made) == [ToolCall("oil", '{"a":{}}', "x")]


def test_interleaved_calls_are_joined_by_index_and_announced_in_order():
    heard = Heard()
    made = [
        fragment('{"n":', id="a", name="first"),
        fragment('{"n":2}', index=1, id="b", name="second"),
        fragment("1}"),
    ]
    turn = read("openai-chat", [*made, chunk(finish="stop")], heard)
    assert [call.arguments for call in turn.calls] == ['{"n":1}', '{"n":2}']
    assert (heard.calls, turn.stop) == (list(turn.calls), "end")


@seeded
@given(st.dictionaries(st.text('{}"\\a', max_size=3), JSON, max_size=3), st.integers(1, 9))
def test_a_chat_call_is_announced_exactly_when_its_json_is_whole(arguments, size):
    heard, text = Heard(), json.dumps(arguments)
    reader = chat_reader.ChatReader({}, heard)
    for piece in pieces(text, size):
        assert heard.calls == []
        reader.feed([json.dumps(fragment(piece, name="oil")).encode()])
    assert heard.calls == [ToolCall("oil", text)]


@each_provider
async def test_a_call_is_announced_while_the_stream_is_still_open(serve, provider):
    heard = Heard()
    made = events(provider, calls(("oil", {"gear": 1})))
    cut = {"openai-chat": -3, "anthropic": -2}.get(provider, -1)
    body = [sse(*made[:cut]).encode(), heard.called, sse(*made[cut:]).encode()]
    async with asyncio.timeout(20):
        turn = await ask((await serve(body)).model(provider), heard=heard)
    assert heard.calls == list(turn.calls)


def test_long_arguments_are_scanned_once(monkeypatch):
    scanned, escape = [], fragments._ESCAPE

    class Counting:
        def sub(self, replacement, text):
            scanned.append(len(text))
            return escape.sub(replacement, text)

    monkeypatch.setattr(fragments, "_ESCAPE", Counting())
    text = json.dumps({"text": '{a}"}}}' * 50_000})
    (call,) = chat_calls(fragment(id="a", name="save_scroll"), *map(fragment, pieces(text, 8)))
    assert call.arguments == text and sum(scanned) == len(text)


@each_provider
def test_a_stream_cut_before_its_terminal_event_gives_no_turn(provider):
    made = events(provider, TURN)
    terminal = len(made) - (3 if provider == "openai-chat" else 1)
    for length in range(terminal + 1):
        last = json.dumps(made[length - 1 : length])
        has_whole_call = provider == "openai-chat" and '}"}' in last
        for ending in [[]] if has_whole_call else ([], ["[DONE]"]):
            with pytest.raises(ModelError) as caught:
                read(provider, made[:length] + ending)
            assert caught.value.retryable
    assert read(provider, made[: terminal + 1]).stop == "end"


def paths(node, path=()):
    yield path
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield from paths(node[key], (*path, key))


@each_provider
@settings(seeded, max_examples=200)
@given(st.data())
def test_a_mangled_stream_gives_a_model_error_or_a_turn_that_can_be_replayed(provider, data):
    made = json.loads(json.dumps([e for e in events(provider, TURN) if e != "[DONE]"]))
    for _ in range(data.draw(st.integers(1, 3))):
        *steps, last = data.draw(st.sampled_from(list(paths(made))[1:]))
        parent = made
        for key in steps:
            parent = parent[key]
        if data.draw(st.booleans()):
            del parent[last]
        else:
            parent[last] = data.draw(JSON)
    dialect = make_dialect(Options(find_provider(provider)))
    reader = dialect.reader({}, Heard())
    with contextlib.suppress(ModelError):
        reader.feed(json.dumps(event).encode() for event in made)
        turn = reader.turn("", dialect.origin)
        after = Results((ToolResult("1"),) * len(turn.calls)) if turn.calls else UserMessage("Hm")
        assert json.loads(
            dialect.prepare(request(UserMessage("Hi"), turn, after), frozenset()).body
        )


@seeded
@given(
    st.lists(st.lists(st.text("aé:\u2028{", min_size=1).map("x{}x".format), min_size=1)),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "\ufeff"]),
    st.lists(st.integers(0, 200)),
)
def test_events_survive_any_line_ending_and_split(payloads, newline, mark, cuts):
    blocks = [[f"data:{line}" for line in lines] + [": hi", "event: e", ""] for lines in payloads]
    data = (mark + "".join(line + newline for block in blocks for line in block)).encode()
    parser = EventParser()
    found = [e for a, b in pairwise([0, *sorted(cuts), None]) for e in parser.feed(data[a:b])]
    assert found == ["\n".join(lines).encode() for lines in payloads]
    assert parser.close() == []


@pytest.mark.parametrize("piece", [b"x" * 100, b"data: more\n"])
def test_an_endless_event_is_refused(piece):
    parser = EventParser(limit=1000)
    with pytest.raises(ModelError, match="larger than"):
        for _ in range(1000):
            parser.feed(piece)


def anthropic_ending(reason, **details):
    made = events("anthropic", TURN)
    made[-2]["delta"] = {"stop_reason": reason, **details}
    return made


def gemini_ending(reason, **details):
    made = events("gemini", TURN)
    made[-1]["candidates"][0] |= {"finishReason": reason, **details}
    return made


def responses_refusal():
    item = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}
    return [{"type": "response.completed", "response": {"output": [item]}}]


@pytest.mark.parametrize(
    ("provider", "made", "stop", "detail"),
    [
        ("openai-chat", [chunk({"refusal": "No."}), chunk(finish="stop")], "refusal", "No."),
        ("openai-chat", [chunk(finish="content_filter")], "refusal", "content_filter"),
        ("openai-chat", [chunk({"content": "Hi"}, finish="novel")], "refusal", "novel"),
        ("openai-chat", [fragment("{}", name="a"), chunk(finish="novel")], "malformed", "novel"),
        ("mistral", [chunk(finish="model_length")], "length", ""),
        ("openai", responses_refusal(), "refusal", "No."),
        (
            "anthropic",
            anthropic_ending("refusal", stop_details={"explanation": "No."}),
            "refusal",
            "No.",
        ),
        ("anthropic", anthropic_ending("schema_enforcement_failed"), "malformed", "schema"),
        ("anthropic", anthropic_ending("model_context_window_exceeded"), "length", ""),
        ("gemini", gemini_ending("SAFETY"), "refusal", "SAFETY"),
        ("gemini", gemini_ending("ESCALATION"), "refusal", "ESCALATION"),
        (
            "gemini",
            [*events("gemini", Say("Half"))[:-1], gemini_ending("NOVEL")[-1]],
            "refusal",
            "NOVEL",
        ),
        ("anthropic", anthropic_ending("novel"), "malformed", "novel"),
        (
            "gemini",
            gemini_ending("UNEXPECTED_TOOL_CALL", finishMessage="Bad."),
            "malformed",
            "Bad.",
        ),
        ("gemini", [{"promptFeedback": {"blockReason": "SPII"}}], "refusal", "SPII"),
    ],
)
def test_why_a_turn_ended(provider, made, stop, detail):
    turn = read(provider, made)
    assert turn.stop == stop and detail in turn.detail


async def test_a_paused_anthropic_turn_goes_back_as_it_came(serve):
    search = {"type": "server_tool_use", "id": "srv", "name": "web_search", "input": {"q": "x"}}
    paused = {"content": [search], "stop_reason": "pause_turn"}
    server = await serve(paused, whole("anthropic", Say("Found.")))
    model = server.model("anthropic")
    turn = await ask(model)
    await ask(model, UserMessage("Hello"), turn)
    assert turn.stop == "pause"
    assert server.seen[1].body["messages"][-1] == {"role": "assistant", "content": [search]}


async def test_a_gemini_continuation_is_joined_and_every_hop_is_billed(serve):
    first = events("gemini", Say("One, "))
    first[-1]["candidates"][0] |= {"finishReason": "CONTINUATION", "continuationToken": "dG9r"}
    server = await serve(sse(*first), stream("gemini", Say("two.")))
    turn = await ask(server.model("gemini"))
    assert (turn.text, turn.stop, turn.usage.total_tokens) == ("One, two.", "end", 240)
    assert server.seen[1].body == server.seen[0].body | {"continuationToken": "dG9r"}


@pytest.mark.parametrize(
    ("provider", "error"),
    [
        ("openai-chat", {"error": {"code": 502, "message": "upstream"}}),
        ("mistral", chunk(finish="error")),
        ("openai", {"type": "error", "code": "server_error", "message": "oops"}),
        ("openai", {"type": "response.failed", "response": {"error": {"code": "server_error"}}}),
        ("anthropic", {"type": "error", "error": {"type": "overloaded_error", "message": "busy"}}),
        ("gemini", {"error": {"code": 503, "message": "busy"}}),
        ("gemini", None),
    ],
)
async def test_a_stream_that_fails_is_void_and_asked_for_again(serve, provider, error, monkeypatch):
    monkeypatch.setattr("random.uniform", lambda low, high: 0)
    begun = events(provider, Say("Never mind this", (("oil", {}),)))[:-3]
    broken = Answer(sse(*begun, *filter(None, [error])), drop=error is None)
    server, heard = await serve(broken, stream(provider, TURN)), Heard()
    turn = await ask(server.model(provider), heard=heard)
    assert (turn.text, len(turn.calls), heard.restarts) == (TURN.text, 2, 1)


@each_provider
async def test_a_reply_that_ignores_the_request_to_stream_is_read(serve, provider):
    turn = await ask((await serve(whole(provider, TURN))).model(provider, stream=True))
    assert (turn.text, len(turn.calls)) == (TURN.text, 2)


async def test_mistrals_streamed_thinking_goes_back_as_one_block(serve):
    def thinking(text):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}

    made = [chunk({"content": c}) for c in ([thinking("Hm")], [thinking("m.")], "Fo", "ur")]
    server = await serve(sse(*made, chunk(finish="stop")))
    model = server.model("mistral")
    await ask(model, UserMessage("2+2"), await ask(model), UserMessage("Sure?"))
    replayed = server.seen[1].body["messages"][1]["content"]
    assert replayed == [thinking("Hmm."), {"type": "text", "text": "Four"}]
