"""Any history that the loop can hold goes out in a form that each provider accepts."""

import json

import pytest

from tests.models.loopback import PROVIDERS, Heard, ask, request, spec
from tests.models.replies import Say, calls, whole
from tests.models.rules import Service, history_of
from toolbound.core.messages import Media, Results, ToolCall, ToolResult, Turn, UserMessage

TOOLS = [spec("oil", gear={"type": "integer"}), spec("files.read", path={"type": "string"})]
OUTPUT = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
HELLO = UserMessage("Hello")
each_provider = pytest.mark.parametrize("provider", PROVIDERS)


def answers(*texts):
    return Results(tuple(ToolResult(text) for text in texts))


async def step(model, asked, *then):
    turn = await model.complete(asked, Heard())
    asked.history += [turn, *then]
    return turn


ODD_HISTORIES = {
    "two user messages": [HELLO, UserMessage("Anyone there?")],
    "blank words": [UserMessage(" "), Turn(" \n"), UserMessage("")],
    "an empty turn": [HELLO, Turn(), UserMessage("Well?")],
    "ends on a turn": [HELLO, Turn("One", stop="pause"), Turn("Two", stop="pause")],
    "user after results": [HELLO, Turn("", (ToolCall("oil", "{}"),)), answers("1"), HELLO],
    "empty turn after results": [
        *(HELLO, Turn("", (ToolCall("oil", "{}"),)), answers("1"), Turn(), HELLO)
    ],
    "bad ids, names and arguments": [
        HELLO,
        Turn(
            "Trying.",
            (
                ToolCall("oil", '{"gear": ', "tb0000001"),
                ToolCall("no such tool!", "[1]", "tb0000001"),
                ToolCall("", "", "functions.oil:0"),
                ToolCall("files.read", " ", "x" * 200),
            ),
        ),
        Results((ToolResult("no", is_error=True),) * 4),
    ],
}


@each_provider
@pytest.mark.parametrize("name", ODD_HISTORIES)
async def test_an_odd_history_is_accepted(service, provider, name):
    _, model = await service(provider, Say("Fine."), max_tokens=500)
    turn = await ask(model, *ODD_HISTORIES[name], tools=TOOLS, instructions="Be brief.")
    assert turn.text == "Fine."


@each_provider
@pytest.mark.parametrize("stream", [True, False])
async def test_each_request_extends_the_last_and_replays_its_state(service, provider, stream):
    script = [
        Say("Oiling.", (("oil", {"gear": 1}), ("oil", {"gear": 2}))),
        Say("Done."),
        Say("Bye"),
    ]
    server, model = await service(provider, *script, stream=stream)
    asked = request(tools=TOOLS, instructions="Be brief.")
    first = await step(model, asked, answers("one", "two"))
    await step(model, asked, UserMessage("Thanks"))
    asked.cache.clear()  # as after a restart
    await step(model, asked)

    assert [json.loads(call.arguments) for call in first.calls] == [{"gear": 1}, {"gear": 2}]
    assert (first.text, first.stop, first.usage.total_tokens) == ("Oiling.", "end", 120)
    assert len(server.accepted) > 1
    for earlier, later in zip(server.accepted, server.accepted[1:], strict=False):
        assert history_of(later)[: len(history_of(earlier))] == history_of(earlier)
        assert later["tools"] == earlier["tools"]
    replayed = [s for s in server.signatures if s in json.dumps(server.accepted[-1])]
    assert len(replayed) == {"openai": 2, "anthropic": 2, "gemini": 1}.get(provider, 0)


async def test_a_conversation_passes_from_each_provider_to_every_other(service):
    asked = request(tools=TOOLS)
    models = [
        (await service(provider, *[calls(("oil", {"gear": 1}, "same"))] * 2))[1]
        for provider in PROVIDERS
    ]
    for model in models * 2:
        assert (await step(model, asked, answers("oiled"))).calls[0].name == "oil"


@each_provider
async def test_a_cut_off_call_is_replayed_with_valid_arguments(service, provider):
    cut = Say(calls=(("oil", '{"gear": 1'),), cut=True)
    _, model = await service(provider, cut, Say("Sorry."))
    asked = request(tools=TOOLS)
    turn = await step(model, asked, answers("cut off"))
    assert (turn.stop, len(turn.calls)) == ("length", 1)
    assert (await step(model, asked)).text == "Sorry."


@each_provider
async def test_a_turn_that_was_only_thought_is_left_out(service, provider):
    _, model = await service(provider, Say(cut=True), Say("Now."), Say("Again."))
    asked = request(tools=TOOLS)
    await step(model, asked, UserMessage("Go on."))
    await step(model, asked, UserMessage("More."))
    assert (await step(model, asked)).text == "Again."


@each_provider
async def test_images_in_results_reach_the_model_and_other_media_are_named(service, provider):
    server, model = await service(provider, calls(("oil", {}), ("oil", {})), Say("A cat."))
    media = (Media(b"pixels", "image/png"), Media(b"%PDF", "application/pdf"), Media(b"", "x/zip"))
    asked = request(tools=TOOLS)
    await step(model, asked, Results((ToolResult("photo", media=media), ToolResult("plain"))))
    await step(model, asked)
    sent = json.dumps(server.accepted[-1])
    assert "cGl4ZWxz" in sent and "JVBERg==" in sent and "(x/zip) cannot be shown" in sent


@pytest.mark.parametrize(
    ("provider", "forced", "required", "none"),
    [
        ("openai", {"type": "function", "name": "oil"}, "required", "none"),
        ("openai-chat", {"type": "function", "function": {"name": "oil"}}, "required", "none"),
        ("anthropic", None, None, {"type": "none"}),
        ("llamacpp", "required", "required", "none"),
        (
            "gemini",
            {"mode": "ANY", "allowedFunctionNames": ["oil"]},
            {"mode": "ANY"},
            {"mode": "NONE"},
        ),
    ],
)
async def test_tool_choice(service, provider, forced, required, none):
    server, model = await service(provider, Say("a"), Say("b"), Say("c"), Say("d"))
    await ask(model, tools=TOOLS, choice="required", forced="oil")
    await ask(model, tools=TOOLS, choice="required")
    await ask(model, tools=TOOLS, choice="none")
    await ask(model, choice="none")
    sent = [
        body.get("tool_choice") or body.get("toolConfig", {}).get("functionCallingConfig")
        for body in server.accepted
    ]
    assert sent == [forced, required, none, None]


async def test_a_model_that_refuses_a_forced_choice_is_asked_in_words_that_stay(service):
    server, model = await service("anthropic", calls(("oil", {"gear": 1})), Say("Done."))
    asked = request(tools=TOOLS, choice="required", forced="oil")
    await step(model, asked, answers("oiled"))
    asked.choice, asked.forced = "auto", None
    await step(model, asked)
    first, second = (body["messages"] for body in server.accepted)
    assert first[-1] == second[1] == {"role": "user", "content": "Call the tool oil now."}
    assert second[2]["content"][0]["type"] == "thinking"


@pytest.mark.parametrize("change", ["instructions", "tools", "first result", "second result"])
async def test_thinking_bound_to_a_changed_prefix_is_left_out_and_later_thinking_kept(
    service, change
):
    server, model = await service("anthropic", *[calls(("oil", {"gear": 1}))] * 5)
    asked = request(tools=TOOLS, instructions="It is Monday.")
    for _ in range(3):
        await step(model, asked, answers("a long result"))
    if change == "instructions":
        asked.instructions = "It is Tuesday."
    elif change == "tools":
        asked.tools = request(tools=TOOLS[:1]).tools
    else:
        asked.history = list(asked.history)
        asked.history[2 if change == "first result" else 4] = answers("compacted")
    await step(model, asked, answers("more"))
    await step(model, asked)
    turns = [m["content"] for m in server.accepted[-1]["messages"] if m["role"] == "assistant"]
    thought = [content[0]["type"] == "thinking" for content in turns]
    assert thought == [change.endswith("result"), change == "second result", False, True]


@each_provider
async def test_found_tools_become_callable_without_changing_the_prefix(service, provider):
    found = spec("crm.lookup", email={"type": "string"})
    names = []

    def call_found(body):
        added = [*body["tools"], *history_of(body)[-1].get("tools", ())]
        names.extend(tool["name"] for tool in added if "crm" in tool.get("name", ""))
        return calls(((*names, "crm.lookup")[0], {"email": "a@b.c"}))

    server, model = await service(provider, calls(("oil", {})), call_found, Say("Found."))
    asked = request(tools=TOOLS)
    await step(model, asked, Results((ToolResult("definitions", tools=(found,)),)))
    turn = await step(model, asked, Results((ToolResult("again", tools=(found,)),)))
    await step(model, asked)
    assert turn.calls[0].name == "crm.lookup"
    assert len(names) == (provider == "openai")
    first, *_, last = server.accepted
    assert last["tools"] == first["tools"]


@pytest.mark.parametrize(
    ("name", "thinks"), [("claude-haiku-4-5", True), ("claude-sonnet-5-6", False)]
)
async def test_found_tools_join_claudes_list_while_no_signature_covers_it(serve, name, thinks):
    reply = whole("anthropic", calls(("oil", {})))
    server = await serve(reply | {"content": reply["content"][not thinks :]})
    model, asked = server.model(f"anthropic:{name}"), request(tools=TOOLS)
    await step(model, asked, Results((ToolResult("definitions", tools=(spec("lookup"),)),)))
    await step(model, asked)
    first, last = (seen.body for seen in server.seen)
    *kept, found = last["tools"]
    assert (kept, found["name"], found["defer_loading"]) == (first["tools"], "lookup", True)
    (result,) = last["messages"][-1]["content"]
    assert result["content"] == [{"type": "tool_reference", "tool_name": "lookup"}]


@pytest.mark.parametrize(
    ("provider", "tools", "field"),
    [
        ("openai", TOOLS, "text"),
        ("anthropic", TOOLS, "output_config"),
        ("gemini", TOOLS, "generationConfig"),
        ("mistral", [], "response_format"),
        ("openai-chat", [], "response_format"),
        ("vllm", TOOLS, None),
        ("deepseek", [], None),
    ],
)
async def test_output_goes_natively_or_as_an_instruction(service, provider, tools, field):
    server, model = await service(provider, Say("{}"))
    await ask(model, tools=tools, output=OUTPUT)
    (body,) = server.accepted
    assert [name for name in body if "city" in json.dumps(body[name])] == [field or "messages"]


async def test_an_output_beyond_anthropics_subset_is_an_instruction(service):
    server, model = await service("anthropic", Say("{}"))
    await ask(model, output={"type": "object", "properties": {"n": {"minimum": 3}}})
    assert '"minimum":3' in server.accepted[0]["system"][0]["text"]


@pytest.mark.parametrize(("name", "strict"), [("claude-opus-5-5", 19), ("claude-opus-5-6", 255)])
async def test_the_output_and_the_tools_share_anthropics_strict_budget(serve, name, strict):
    server = Service("anthropic", Say("{}"))
    model = (await serve(server)).model(f"anthropic:{name}")
    await ask(model, tools=[spec(f"t{n}") for n in range(260)], output=OUTPUT)
    assert sum("strict" in tool for tool in server.accepted[0]["tools"]) == strict


@pytest.mark.parametrize("mark", [{"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}, None])
async def test_anthropic_cache_marks_are_on_by_default_and_follow_the_setting(service, mark):
    settings = {} if mark == {"type": "ephemeral"} else {"cache_control": mark}
    server, model = await service("anthropic", Say("Hi"), settings=settings)
    await ask(model, tools=TOOLS, instructions="Be brief.")
    (body,) = server.accepted
    places = [body, body["system"][0], body["tools"][-1]]
    assert [place.get("cache_control") for place in places] == [mark] * 3


async def test_forbidden_parameter_names_are_mapped_and_mapped_back(service):
    def call(body):
        (name,) = body["tools"][0]["input_schema"]["properties"]
        return calls(("find", f'{{"{name}": 4.10}}'))

    server, model = await service("anthropic", call, Say("Done."))
    asked = request(tools=[spec("find", **{"filter[$gt]": {"type": "number"}})])
    turn = await step(model, asked, answers("none"))
    await step(model, asked)
    assert turn.calls[0].arguments == '{"filter[$gt]":4.10}'
    last = server.accepted[-1]
    replayed = last["messages"][1]["content"][1]["input"]
    assert replayed.keys() == last["tools"][0]["input_schema"]["properties"].keys()


async def test_settings_pass_through_merge_and_add_tools(service):
    settings = {"generationConfig": {"temperature": 0}}
    server, model = await service("gemini", Say("Hi"), settings=settings, max_tokens=9)
    await ask(model)
    assert server.accepted[0]["generationConfig"].items() >= {
        ("maxOutputTokens", 9),
        ("temperature", 0),
    }

    extra = {"name": "web", "input_schema": {"type": "object", "properties": {}}}
    server, model = await service("anthropic", Say("Hi"), settings={"tools": [extra]})
    await ask(model, tools=TOOLS[:1])
    assert [tool["name"] for tool in server.accepted[0]["tools"]] == ["oil", "web"]
