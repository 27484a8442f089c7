"""A hosted tool is offered in each provider's own words, and its citations come back alike."""

import pytest

from tests.models import test_hosted as traces
from tests.models.loopback import Heard, ask, request, spec, sse
from tests.models.replies import Say, calls, chunk, whole
from toolbound import AsyncAgent, Model
from toolbound.core.errors import ConfigurationError
from toolbound.core.messages import Results, ToolResult
from toolbound.hosted import (
    Citation,
    code_execution,
    file_search,
    from_definition,
    web_fetch,
    web_search,
)

URL = traces.URL
OIL = [spec("oil")]
NEAR = {"allowed_domains": ["news.example"], "location": {"country": "DE"}}
OFFERS = {
    "anthropic": (
        web_search(max_uses=2, **NEAR),
        web_fetch(blocked_domains=["ads.example"]),
        code_execution(),
        from_definition({"type": "tool_search_tool_bm25", "name": "tool_search_tool_bm25"}),
    ),
    "openai": (web_search(**NEAR), file_search("vs_1", max_results=3), code_execution()),
    "gemini": (web_search(), web_fetch(), code_execution(), file_search(["fileSearchStores/a"])),
}


@pytest.mark.parametrize("provider", OFFERS)
@pytest.mark.parametrize("tools", [OIL, []])
async def test_entries_fit_the_sdks_types_and_the_last_turn_can_use_none(service, provider, tools):
    server, model = await service(provider, calls(("oil", {})), Say("Done."))
    asked = request(tools=tools, hosted=OFFERS[provider])
    asked.history += [await model.complete(asked, Heard()), Results((ToolResult("ok"),))]
    asked.choice = "none"
    await model.complete(asked, Heard())
    first, last = server.accepted
    assert len(first["tools"]) == len(OFFERS[provider]) + len(tools)
    if provider == "gemini":
        assert len(last.get("tools", ())) == len(tools)
        assert not tools or first["toolConfig"]["includeServerSideToolInvocations"]
    else:
        assert last["tools"] == first["tools"] and last["tool_choice"] in ("none", {"type": "none"})
        assert "news.example" in str(first["tools"]) and "DE" in str(first["tools"])


async def test_claudes_thinking_is_not_replayed_once_the_hosted_tools_change(service):
    server, model = await service("anthropic", calls(("oil", {})), Say("Done."))
    asked = request(tools=OIL, hosted=(web_search(),))
    asked.history += [await model.complete(asked, Heard()), Results((ToolResult("ok"),))]
    asked.hosted = ()
    await model.complete(asked, Heard())
    assert "signature" not in str(server.accepted[1])


@pytest.mark.parametrize(
    ("name", "tool", "entry"),
    [
        ("mistral", file_search("lib"), {"type": "document_library", "library_ids": ["lib"]}),
        (
            "openrouter",
            web_search(blocked_domains=["a.example"]),
            {"type": "openrouter:web_search", "parameters": {"excluded_domains": ["a.example"]}},
        ),
        ("groq", from_definition({"type": "browser_search"}), {"type": "browser_search"}),
    ],
)
async def test_chat_servers_get_their_own_entries(serve, name, tool, entry):
    server = await serve(whole(name, Say("Hi")))
    await ask(server.model(name), hosted=(tool,))
    assert server.seen[0].body["tools"] == [entry]


@pytest.mark.parametrize(
    ("name", "tool", "words"),
    [
        ("anthropic", file_search("a"), "no hosted tool file_search; it has web_search"),
        ("openai", web_search(blocked_domains=["a.example"]), "no option blocked_domains"),
        ("gemini", web_search(allowed_domains=["a.example"]), "no option allowed_domains"),
        ("ollama", web_search(), "no hosted tool web_search"),
        ("gemini:gemini-2.5-flash", code_execution(), "beside other tools"),
        ("anthropic", web_search(), "rename your own"),
    ],
)
async def test_what_a_provider_lacks_fails_before_any_request(serve, name, tool, words):
    server = await serve({})
    with pytest.raises(ConfigurationError, match=words):
        await ask(server.model(name), hosted=(tool,), tools=[spec("web_search")])
    assert server.seen == []


async def test_the_embedded_model_has_no_hosted_tools():
    with pytest.raises(ConfigurationError, match="no hosted tools"):
        await ask(Model("local:/no/such/folder"), hosted=(web_search(),))


@pytest.mark.parametrize(
    "make",
    [
        lambda: web_search(allowed_domains=[]),
        lambda: web_search(allowed_domains="python.org"),
        lambda: web_search(allowed_domains=["a"], blocked_domains=["b"]),
        lambda: web_search(location={"town": "Ulm"}),
        lambda: web_fetch(max_uses=0),
        lambda: file_search([]),
        lambda: from_definition({}),
        lambda: from_definition("web_search"),
        lambda: from_definition({"type": "function", "name": "oil"}),
    ],
)
def test_a_bad_option_is_refused(make):
    with pytest.raises(ConfigurationError):
        make()


def cited_replies():
    """Yield replies that say "Thé. It is hot." and cite a page for the second sentence."""
    first, second = "Thé. ", "It is hot."
    place = {"type": "web_search_result_location", "url": URL, "title": "Tea"}
    blocks = [
        {"type": "text", "text": first},
        {"type": "text", "text": second, "citations": [place]},
    ]
    yield traces.anthropic(traces.SEARCH, traces.FOUND, *blocks)[:3]

    page = {"url": URL, "content": {"type": "document", "title": "Tea"}}
    fetched = {"type": "web_fetch_tool_result", "tool_use_id": "f1", "content": page}
    cites = {"citations": [{"type": "char_location", "document_title": "Tea"}]}
    yield traces.anthropic(fetched, blocks[0], blocks[1] | cites)[:3]

    note = {"type": "url_citation", "url": URL, "title": "Tea", "start_index": 0, "end_index": 10}
    content = [
        {"type": "output_text", "text": first},
        {"type": "output_text", "text": second, "annotations": [note]},
    ]
    yield traces.responses({"type": "message", "content": content})[:3]

    span = {"url": URL, "title": "Tea", "start_index": 5, "end_index": 15}
    notes = {"annotations": [{"type": "url_citation", "url_citation": span}]}
    reply = whole("openrouter", Say(first + second))
    reply["choices"][0]["message"] |= notes
    yield "openrouter", reply, [chunk({"content": first + second}), chunk(notes, "stop")]

    for segment in {"startIndex": 6, "endIndex": 16}, {"endIndex": 10, "text": second}:
        reply = whole("gemini", Say(first + second))
        reply["candidates"][0]["groundingMetadata"] = {
            "groundingChunks": [{"web": {"uri": "unused"}}, {"web": {"uri": URL, "title": "Tea"}}],
            "groundingSupports": [{"segment": segment, "groundingChunkIndices": [1, 7]}],
        }
        yield "gemini", reply, [reply]


@pytest.mark.parametrize(("provider", "reply", "made"), list(cited_replies()))
async def test_citations_name_their_source_and_the_words_that_rest_on_it(
    serve, provider, reply, made
):
    model = (await serve(reply, sse(*made))).model(provider)
    for turn in await ask(model), await ask(model):
        assert turn.citations == (Citation(URL, "Tea", "", 5, 15),)
        assert turn.text[5:15] == "It is hot." and turn.hosted


@pytest.mark.parametrize(("provider", "reply", "made"), list(cited_replies()))
async def test_a_run_that_searches_ends_with_a_cited_answer(serve, provider, reply, made):
    server = await serve(reply)
    agent = AsyncAgent(server.model(provider), [web_search()], store=":memory:")
    run = await agent.run("Is tea hot?")
    assert b"earch" in server.seen[0].raw and run.calls[0].is_hosted
    assert [run.text[each.start : each.end] for each in run.citations] == ["It is hot."]


async def test_a_run_with_a_tool_that_the_provider_lacks_makes_no_request(serve):
    server = await serve({})
    agent = AsyncAgent(server.model("ollama"), [web_search()], store=":memory:")
    with pytest.raises(ConfigurationError, match="no hosted tool web_search"):
        await agent.run("Hi")
    assert server.seen == [] and not await agent.runs()
