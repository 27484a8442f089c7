"""What a provider's own tools did is in the turn and in its cost, however the reply arrives."""

import json

import msgspec
import pytest
from anthropic.types import Message
from google.genai.types import GenerateContentResponse
from openai.types.responses import Response

from tests.models.loopback import PROVIDERS, ask, sse
from tests.models.replies import Say, calls, chunk, events, fragment, stream, whole
from toolbound import Model, Price, Usage
from toolbound.core.messages import HostedCall, Turn
from toolbound.models.base import Toolset
from toolbound.models.exchange import read_reply

SEND = calls(("send", {"to": "eve"}))
URL = "https://news.example/a"
SEARCH = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "tea"}}
PAGE = {"type": "web_search_result", "url": URL, "title": "Tea", "encrypted_content": "SEALED"}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "s1", "content": [PAGE]}
SEARCH_ITEM = {
    "type": "web_search_call",
    "id": "ws1",
    "status": "completed",
    "action": {"type": "search", "query": "tea", "sources": [{"type": "url", "url": URL}]},
}
GROUNDING = {"webSearchQueries": ["tea", "green tea"], "groundingChunks": [{"web": {"uri": URL}}]}
CITATION = {"type": "url_citation", "url_citation": {"url": URL, "title": "Tea"}}


def anthropic(*blocks, **usage):
    reply, made = whole("anthropic", SEND), events("anthropic", SEND)
    reply["content"][:0] = blocks
    reply["usage"] |= usage
    made[-2]["usage"] |= usage
    added = []
    for index, block in enumerate(blocks, 10):
        opening = block | {"input": {}} if "input" in block else block
        added.append({"type": "content_block_start", "index": index, "content_block": opening})
        if "input" in block:
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
            added.append({"type": "content_block_delta", "index": index, "delta": delta})
        added.append({"type": "content_block_stop", "index": index})
    bare = [{"role": "assistant", "content": reply["content"]}, reply["content"]]
    return "anthropic", reply, [made[0], *added, *made[1:]], bare if blocks else []


def responses(*items):
    reply = whole("openai", SEND)
    reply["output"][:0] = items
    made = [
        {"type": "response.output_item.done", "output_index": index, "item": item}
        for index, item in enumerate(reply["output"])
    ]
    ending = {"type": "response.completed", "response": reply | {"output": []}}
    return "openai", reply, [*made, ending], [reply["output"]]


def gemini(*parts, **metadata):
    reply, made = whole("gemini", SEND, signature="c2ln"), events("gemini", SEND)
    content = reply["candidates"][0]["content"]
    content["parts"][:0] = parts
    made[0]["candidates"][0]["content"]["parts"][:0] = parts
    for each in (reply, *made):
        each["candidates"][0] |= metadata
    return "gemini", reply, made, [] if metadata else [content, content["parts"]]


def chat(message=None, provider="openai-chat", **fields):
    reply, made = whole(provider, SEND) | fields, events(provider, SEND)
    reply["choices"][0]["message"] |= message or {}
    made = [each | fields for each in (chunk(message), *made[:-1])]
    return provider, reply, made, [] if fields else [reply["choices"][0]["message"]]


async def read_every_way(serve, case):
    provider, reply, made, bare = case
    model = (await serve(reply, sse(*made))).model(provider, retries=0)
    turns = [await ask(model), await ask(model)]
    assert turns[0].usage == turns[1].usage
    return turns + [read_reply(form, Toolset()).turn for form in (reply, *bare)]


def used(name, arguments=None, result=URL, searches=0):
    return name, arguments or {}, result, searches


USES = {
    "anthropic search": (
        anthropic(SEARCH, FOUND, server_tool_use={"web_search_requests": 1}),
        used("web_search", {"query": "tea"}, searches=1),
    ),
    "anthropic result after a pause": (anthropic(FOUND), used("web_search")),
    "anthropic mcp": (
        anthropic(
            {"type": "mcp_tool_use", "id": "m", "name": "get", "server_name": "wiki", "input": {}},
            {"type": "mcp_tool_result", "tool_use_id": "m", "content": URL},
        ),
        used("wiki.get"),
    ),
    "anthropic unknown block": (anthropic({"type": "oracle", "said": URL}), used("oracle")),
    "anthropic usage alone": (
        anthropic(server_tool_use={"web_search_requests": 0, "web_fetch_requests": 2}),
        used("web_fetch", result=""),
    ),
    "responses search": (
        responses(SEARCH_ITEM),
        used("web_search", {"type": "search", "query": "tea"}, searches=1),
    ),
    "responses page": (
        responses(SEARCH_ITEM | {"action": {"type": "open_page", "url": URL}}),
        used("web_search", {"type": "open_page", "url": URL}, ""),
    ),
    "responses shell": (
        responses(
            {"type": "shell_call", "id": "a", "call_id": "c", "action": {"commands": ["ls"]}},
            {"type": "shell_call_output", "id": "b", "call_id": "c", "output": [{"stdout": URL}]},
        ),
        used("shell", {"commands": ["ls"]}),
    ),
    "responses mcp": (
        responses({"type": "mcp_call", "name": "get", "arguments": '{"n": 1}', "output": URL}),
        used("get", {"n": 1}),
    ),
    "responses image": (
        responses({"type": "image_generation_call", "id": "i", "result": "SEALED" * 9000}),
        used("image_generation", result="encoded data"),
    ),
    "responses unknown item": (responses({"type": "oracle", "said": URL}), used("oracle")),
    "gemini grounding": (
        gemini(groundingMetadata=GROUNDING),
        used("google_search", {"queries": ["tea", "green tea"]}, searches=2),
    ),
    "gemini url context": (
        gemini(urlContextMetadata={"urlMetadata": [{"retrievedUrl": URL}]}),
        used("url_context"),
    ),
    "gemini code": (
        gemini({"executableCode": {"code": "go()"}}, {"codeExecutionResult": {"output": URL}}),
        used("code_execution", {"code": "go()"}),
    ),
    "gemini tool parts": (
        gemini(
            {"toolCall": {"id": "t", "toolType": "FILE_SEARCH", "args": {"top_k": 1}}},
            {"toolResponse": {"id": "t", "toolType": "FILE_SEARCH", "response": {"at": URL}}},
        ),
        used("file_search", {"top_k": 1}),
    ),
    "gemini unknown part": (gemini({"oracleAnswer": {"said": URL}}), used("oracle_answer")),
    "chat annotations": (chat({"annotations": [CITATION]}), used("web_search", searches=1)),
    "chat citations": (
        chat(citations=[URL], search_results=[{"url": URL}]),
        used("web_search", searches=1),
    ),
    "chat nested citations": (
        chat({"context": {"citations": [{"url": URL}]}}),
        used("web_search", searches=1),
    ),
    "chat executed tools": (
        chat({"executed_tools": [{"type": "python", "arguments": "go()", "output": URL}]}),
        used("python", {"input": "go()"}),
    ),
    "chat unknown field": (chat({"oracle_tool_results": [URL]}), used("oracle_tool_results")),
    "mistral reference": (
        chat({"content": [{"type": "tool_reference", "tool": "news", "url": URL}]}, "mistral"),
        used("news"),
    ),
}


@pytest.mark.parametrize(("case", "expected"), USES.values(), ids=USES)
async def test_a_hosted_tool_is_in_the_turn_however_the_reply_arrives(serve, case, expected):
    name, arguments, result, searches = expected
    turns = await read_every_way(serve, case)
    assert turns[0].usage.web_searches == searches
    for turn in turns:
        (hosted,) = turn.hosted
        assert (hosted.name, json.loads(hosted.arguments)) == (name, arguments)
        assert result in hosted.result and "SEALED" not in hosted.result
        assert hosted.result == turns[0].hosted[0].result
        assert [call.name for call in turn.calls] == ["send"]


@pytest.mark.parametrize(
    "case",
    [
        anthropic({"type": "compaction", "content": "So far."}, {"type": "redacted_thinking"}),
        anthropic({"type": "text", "text": "", "citations": [{"type": "page_location"}]}),
        anthropic(server_tool_use={"web_search_requests": 0}),
        responses({"type": "compaction", "id": "c"}, {"type": "reasoning_deadline", "id": "d"}),
        gemini(groundingMetadata={"retrievalMetadata": {}, "webSearchQueries": []}),
        gemini({"text": "Hm.", "thought": True, "partMetadata": {"a": "b"}}),
        chat({"annotations": [], "reasoning_details": [{"type": "reasoning.encrypted"}]}),
        chat(citations=[], web_search_options={"size": "low"}, search_info={"results": []}),
    ],
)
async def test_the_models_own_thoughts_and_unused_tools_do_not_count(serve, case):
    assert not any(turn.hosted for turn in await read_every_way(serve, case))


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_an_ordinary_turn_has_no_hosted_calls(serve, provider):
    assert (await ask((await serve(stream(provider, SEND))).model(provider))).hosted == ()


def test_an_sdks_objects_give_what_their_json_gives():
    for case, parse in (
        (anthropic(SEARCH, FOUND), Message.model_validate),
        (responses(SEARCH_ITEM), lambda reply: Response.construct(**reply)),
        (gemini(groundingMetadata=GROUNDING), GenerateContentResponse.model_validate),
        (USES["gemini tool parts"][0], GenerateContentResponse.model_validate),
    ):
        ours, theirs = (read_reply(form, Toolset()).turn for form in (case[1], parse(case[1])))
        assert ours.hosted and theirs.usage == ours.usage
        for one, other in zip(ours.hosted, theirs.hosted, strict=True):
            assert (one.name, json.loads(one.arguments)) == (
                other.name,
                json.loads(other.arguments),
            )
            assert json.loads(one.result) == json.loads(other.result)


@pytest.mark.parametrize("blocks", [[SEARCH], [FOUND], [SEARCH_ITEM], [{"type": "oracle"}]])
def test_a_bare_list_with_no_call_still_shows_its_hosted_tool(blocks):
    assert read_reply(blocks, Toolset()).turn.hosted


async def test_a_call_that_the_server_answered_itself_is_not_ours_to_run(serve):
    def made(id, name):
        return {"tool_calls": [{"id": id, "function": {"name": name, "arguments": "{}"}}]}

    answer = {"role": "tool", "tool_call_id": "a", "content": URL}
    messages = [made("a", "news"), answer, {"content": "So."}, made("b", "send")]
    reply = {"choices": [{"messages": messages, "finish_reason": "tool_calls"}]}
    streamed = [fragment("{}", id="a", name="news"), chunk(answer), chunk({"content": "So."})]
    streamed += [fragment("{}", id="b", name="send"), chunk(finish="tool_calls")]
    for turn in await read_every_way(serve, ("mistral", reply, streamed, [])):
        assert turn.hosted == (HostedCall("news", "{}", URL),)
        assert (turn.text, [call.name for call in turn.calls]) == ("So.", ["send"])


def test_long_arguments_and_results_are_shortened():
    long = "tea " * 50_000
    blocks = [SEARCH | {"input": {"query": long}}, FOUND | {"content": long}]
    (hosted,) = read_reply(blocks, Toolset()).turn.hosted
    assert len(hosted.result) == len(json.loads(hosted.arguments)["input"]) == 20_000


def test_searches_are_priced_by_the_bundled_data_or_the_given_price():
    three = Usage(web_searches=3)
    assert Model("anthropic:claude-sonnet-4-5").cost(three) == pytest.approx(0.03)
    assert Model("openai:gpt-5").cost(Usage(file_searches=2)) == pytest.approx(0.005)
    assert Model("gemini:gemini-2.5-flash").cost(three) == pytest.approx(0.035)
    assert Model("openai:gpt-5", price=(1, 1)).cost(three) == pytest.approx(0.03)
    assert Model("vllm:m", price=Price(1, 1, web_searches=5)).cost(three) == pytest.approx(0.015)
    assert Model("mistral:mistral-large-latest").cost(three) == 0
    assert (three + Usage(1, web_searches=1)).web_searches == 4


def test_a_turn_stored_without_the_new_fields_still_decodes():
    turn = msgspec.json.decode(b'{"text":"Hi","usage":{"input_tokens":3,"cost":0.5}}', type=Turn)
    assert (turn.usage, turn.hosted) == (Usage(3, cost=0.5), ())


async def test_a_search_that_only_began_in_the_stream_counts(serve):
    began = {"type": "response.output_item.added", "output_index": 9, "item": SEARCH_ITEM}
    server = await serve(sse(began, *events("openai", Say("Hi"))))
    assert (await ask(server.model("openai"))).hosted
