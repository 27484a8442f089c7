"""Reasoning, commentary and markup are kept apart from the answer, streamed or whole."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.models.loopback import PROVIDERS, Answer, Heard, ask, spec, sse
from tests.models.replies import Say, calls, chunk, events, fragment, pieces, stream, whole
from toolbound import AsyncAgent, tool
from toolbound.core.errors import ModelError
from toolbound.core.messages import UserMessage
from toolbound.models.base import Toolset
from toolbound.models.chat.reader import ChatReader
from toolbound.models.offer import offer_for

OIL = [spec("oil", gear={"type": "integer"})]
CALL = '<tool_call>\n{"name": "oil", "arguments": {"gear": 1}}\n</tool_call>'
each_form = pytest.mark.parametrize("streamed", [True, False])


def message(text, phase):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "role": "assistant", "content": content, "phase": phase}


def responses(*items, streamed, early_phase=True):
    reply = {"id": "r", "status": "completed", "output": list(items)}
    made = []
    for index, item in enumerate(items):
        at = {"output_index": index}
        added = item if early_phase else item | {"phase": None}
        made.append({"type": "response.output_item.added", "item": added, **at})
        for number, part in enumerate(item.get("summary", ())):
            kind = {"type": "response.reasoning_summary_text.delta", "summary_index": number}
            made += [{**kind, **at, "delta": piece} for piece in pieces(part["text"])]
        for part in item.get("content", ()):
            kind = {"type": "response.output_text.delta"}
            made += [{**kind, **at, "delta": piece} for piece in pieces(part["text"])]
        made.append({"type": "response.output_item.done", "item": item, **at})
    return sse(*made, {"type": "response.completed", "response": reply}) if streamed else reply


def thinking(provider, streamed):
    """Return a reply that thinks "Two and two." and says "Four."."""
    reply, made = whole(provider, Say("Four.")), events(provider, Say("Four."))
    thought = "Two and two."
    if provider == "openai":
        summary = [{"type": "summary_text", "text": thought}]
        reasoning = {"type": "reasoning", "summary": summary}
        return responses(reasoning, message("Four.", None), streamed=streamed)
    if provider == "anthropic":
        reply["content"][0]["thinking"] = thought
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(thought)]
        made[2:2] = [{"type": "content_block_delta", "index": 0, "delta": d} for d in deltas]
    elif provider == "gemini":
        reply["candidates"][0]["content"]["parts"].insert(0, {"text": thought, "thought": True})
        parts = [{"text": piece, "thought": True} for piece in pieces(thought)]
        made[:0] = [{"candidates": [{"content": {"parts": [part]}}]} for part in parts]
    elif provider == "mistral":

        def block(text):
            return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}

        answer = {"type": "text", "text": "Four."}
        reply["choices"][0]["message"]["content"] = [block(thought), answer]
        made[:0] = [chunk({"content": [block(piece)]}) for piece in pieces(thought)]
    else:
        reply["choices"][0]["message"]["reasoning_content"] = thought
        made[:0] = [chunk({"reasoning": p, "reasoning_content": p}) for p in pieces(thought)]
    return sse(*made) if streamed else reply


@each_form
@pytest.mark.parametrize("provider", PROVIDERS)
async def test_reasoning_is_heard_and_kept_apart(serve, provider, streamed):
    heard = Heard()
    turn = await ask((await serve(thinking(provider, streamed))).model(provider), heard=heard)
    assert (turn.reasoning, turn.text) == ("Two and two.", "Four.")
    assert len(heard.thoughts) == (3 if streamed else 1) and turn.response_id


@pytest.mark.parametrize("provider", ["openai", "openai-chat", "anthropic"])
async def test_arguments_are_heard_as_they_stream_under_the_declared_name(serve, provider):
    def answer(seen):
        tool = seen.body["tools"][0]
        made = events(provider, calls((tool.get("function", tool)["name"], {"path": "a/b"})))
        if provider == "openai":
            kind = {"type": "response.function_call_arguments.delta", "output_index": 1}
            made[3:3] = [{**kind, "delta": piece} for piece in pieces('{"path": "a/b"}')]
        return sse(*made)

    heard, tools = Heard(), [spec("files.read", path={"type": "string"})]
    await ask((await serve(answer)).model(provider), tools=tools, heard=heard)
    assert heard.fragments == {(0, "files.read"): pieces('{"path": "a/b"}')}


@pytest.mark.parametrize(
    ("provider", "asked", "refusal"),
    [
        ("openai", b'"summary":"auto"', "You must be verified to generate reasoning summaries."),
        ("anthropic", b'"summarized"', "thinking.adaptive.display: Extra inputs are not permitted"),
        ("gemini", b"includeThoughts", "include_thoughts is only enabled when thinking is enabled"),
    ],
)
async def test_a_summary_is_asked_for_until_it_is_refused(serve, provider, asked, refusal):
    refused = Answer({"error": {"message": refusal}}, 400)
    server = await serve(lambda seen: refused if asked in seen.raw else stream(provider, Say("Hi")))
    model = server.model(provider)
    assert [(await ask(model)).text for _ in range(2)] == ["Hi", "Hi"]
    assert [asked in seen.raw for seen in server.seen] == [True, False, False]


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("openai:gpt-4.1", {}),
        ("anthropic:claude-haiku-4-5", {}),
        ("anthropic:claude-opus-5", {"thinking": {"type": "disabled"}}),
        ("gemini:gemini-2.0-flash", {}),
        ("gemini", {"generation_config": {"thinking_config": {"thinking_budget": 0}}}),
    ],
)
async def test_a_model_that_does_not_think_is_asked_for_no_summary(serve, name, given):
    server = await serve(stream(name.partition(":")[0], Say("Hi")))
    await ask(server.model(name), settings=given)
    assert b"summar" not in server.seen[0].raw and b"Thoughts" not in server.seen[0].raw


@each_form
@pytest.mark.parametrize("early_phase", [True, False])
async def test_commentary_is_no_part_of_the_answer(serve, streamed, early_phase):
    items = [message(text, "commentary") for text in ("I'll work it out.", "Nearly there.")]
    items.append(message("42", "final_answer"))
    server = await serve(responses(*items, streamed=streamed, early_phase=early_phase))
    turn = await ask(server.model("openai"))
    assert (turn.text, turn.commentary) == ("42", "I'll work it out.\n\nNearly there.")


@each_form
async def test_commentary_alone_is_no_answer(serve, streamed):
    progress = message("I'll work it out.", "commentary")
    replies = [responses(m, streamed=streamed) for m in (progress, message("42", "final_answer"))]
    server = await serve(*replies)
    run = await AsyncAgent(server.model("openai"), [], store=":memory:").run("Six sevens?")
    assert (run.status, run.output) == ("done", "42")
    assert server.seen[1].body["input"][-1] == progress


@each_form
@pytest.mark.parametrize(
    ("text", "read"), [("<think>Hm</think>42", ("42", "Hm", "end")), (CALL, ("", "", "malformed"))]
)
async def test_markup_from_a_responses_server_is_not_the_answer(serve, streamed, text, read):
    server = await serve(responses(message(text, None), streamed=streamed))
    turn = await ask(server.model("openai"), tools=OIL)
    assert (turn.text, turn.reasoning, turn.stop) == read


def read_chat(parts, tools=OIL):
    heard = Heard()
    reader = ChatReader(offer_for(Toolset(tools), "plain", True).by_wire_name, heard)
    made = [*(chunk({"content": part}) for part in parts), chunk(finish="stop")]
    reader.feed(json.dumps(event).encode() for event in made)
    turn = reader.turn()
    assert ("".join(heard.deltas), "".join(heard.thoughts)) == (turn.text, turn.reasoning)
    return turn, heard


MARKUP = {
    "<think>Two < three.</think>\n\nFour.": ("Four.", "Two < three.", "end"),
    " [THINK]Hm[/THINK]Four [1].": ("Four [1].", "Hm", "end"),
    f"<think>Perhaps {CALL}</think>No.": ("No.", f"Perhaps {CALL}", "end"),
    "Two and two.\n</think>\n\nFour.": ("Four.", "Two and two.\n", "end"),
    "One.\n<think>Hm</think>Two.": ("One.\nTwo.", "Hm", "end"),
    "<think>I never stop <": ("", "I never stop <", "malformed"),
    f"Oiling.\n{CALL}": ("Oiling.\n", "", "malformed"),
    f"<think>Hm</think>{CALL[:30]}": ("", "Hm", "malformed"),
    '[TOOL_CALLS]oil[ARGS]{"gear":1}': ("", "", "malformed"),
    "<function=oil><parameter=gear>1</parameter></function>": ("", "", "malformed"),
    '{"name": "oil", "parameters": {"gear": 1}}': ("", "", "malformed"),
    '[{"name": "oil", "arguments": {"gear": 1.5}}]': ("", "", "malformed"),
    '{"name": "oil", "arguments": {}}\n{"name": "oil", "arguments": {}}': ("", "", "malformed"),
    '{"type": "function", "function": {"name": "oil", "arguments": "{}"}}': ("", "", "malformed"),
    '<tool_use>{"name": "oil"}</tool_use>': ("", "", "malformed"),
    "<|START_THINKING|>Hm<|END_THINKING|>42": ("42", "Hm", "end"),
    "<mm:think>Hm</mm:think>42": ("42", "Hm", "end"),
    "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>42": (
        "42",
        "Hm",
        "end",
    ),
    **{
        text: (text, "", "end")
        for text in (
            f"Qwen writes:\n```xml\n{CALL}\n<think>a</think>\n```",
            "Use `<think>` and `</think>`, or a <think> and a </think> tag.",
            "The <tool_call> tag holds JSON.",
            'The page says "<tool_call>{}</tool_call>".',
            '{"name": "Ada", "arguments": 2}',
            '[{"name": "oil", "arguments": {}}, 2]',
            '[1] names the "arguments".',
            "  a < b [0] <thin",
            "<th",
            "It ends with </think>.",
            "Write <think>this</think>\nlike so.",
            "<poem>\n<thought>Rain</thought>\n</poem>",
            '{"log": "a</think>b <tool_call>{}"}',
        )
    },
}


@pytest.mark.parametrize("text", MARKUP)
@settings(derandomize=True, deadline=None, database=None, max_examples=15)
@given(cuts=st.sets(st.integers(1, 100)))
def test_markup_in_the_content_is_read_alike_however_it_is_cut(text, cuts):
    ends = [0, *sorted(cuts), None]
    for parts in [text], list(text), [text[a:b] for a, b in pairwise(ends)]:
        turn, _ = read_chat(parts)
        assert (turn.text, turn.reasoning, turn.stop) == MARKUP[text] and turn.calls == ()


def test_markup_is_never_streamed_as_the_answer():
    _, heard = read_chat(f"<think>Hm</think>Oiling.{CALL}")
    assert heard.restarts == 0 and heard.deltas == list("Oiling.")


async def test_a_call_in_text_is_fed_back_and_not_run(serve):
    oiled = []

    def oil(gear: int) -> str:
        """Oil a gear."""
        oiled.append(gear)
        return "ok"

    script = Say(CALL), Say(CALL, (("oil", {"gear": 2}),)), Say("Done.")
    server = await serve(*(stream("vllm", say) for say in script))
    run = await AsyncAgent(server.model("vllm"), [tool.read(oil)], store=":memory:").run("Oil.")
    assert (run.output, oiled) == ("Done.", [2])
    assert "written as text" in server.seen[1].body["messages"][-1]["content"]


async def test_reasoning_in_the_content_goes_back_as_it_came(serve):
    server = await serve(stream("vllm", Say("<think>Hm</think>Four.")))
    model = server.model("vllm")
    await ask(model, UserMessage("Sum?"), await ask(model), UserMessage("Sure?"))
    assert server.seen[1].body["messages"][1]["content"] == "<think>Hm</think>Four."


async def test_a_stream_that_gives_no_reason_is_accepted_where_it_is_whole(serve):
    text, usage = chunk({"content": "Oiled."}), {"choices": [], "usage": {"prompt_tokens": 1}}
    half, call = (fragment(part, id="a", name="oil") for part in ('{"gear":', '{"gear":1}'))
    server = await serve(None)
    model = server.model("vllm", retries=0)

    async def read(*made):
        server.answers = [sse(*made, "[DONE]")]
        return await ask(model, tools=[*OIL, spec("stop")])

    for broken in [text], [half, usage], [fragment(id="a", name="oil")]:
        with pytest.raises(ModelError, match="ended before"):
            await read(*broken)
    assert (await read(text, usage)).text == "Oiled."
    assert (await read(call)).calls[0].arguments == '{"gear":1}'
    assert (await read(fragment(id="a", name="stop"))).stop == "end"
    assert (await read(text)).text == "Oiled."  # this server has shown that it gives none


@pytest.mark.parametrize(
    ("fields", "stop"),
    [
        ({"status": "completed"}, "length"),
        ({"status": "incomplete", "incomplete_details": {"reason": "max_messages"}}, "length"),
        ({"status": "incomplete", "incomplete_details": {"reason": "a_later_one"}}, "refusal"),
    ],
)
async def test_half_a_message_is_no_answer(serve, fields, stop):
    server = await serve({"output": [message("Half", None) | {"status": "incomplete"}], **fields})
    assert (await ask(server.model("openai", stream=False))).stop == stop
