"""Claude's limits, its bills, and what its server does in the middle of a turn."""

import pytest
from anthropic.types.beta import BetaMessage

from tests.models.loopback import Answer, Heard, ask, sse
from tests.models.replies import Say, events, stream, whole
from toolbound import Price, Usage
from toolbound.core.errors import ModelError
from toolbound.core.messages import Results, ToolResult, UserMessage

HELLO = UserMessage("Hello")
FALLBACK = {
    "type": "fallback",
    "from": {"model": "claude-opus-5"},
    "to": {"model": "claude-opus-4-8"},
    "trigger": {"type": "refusal"},
}


def block(index, fields, *deltas, **stop):
    return [
        {"type": "content_block_start", "index": index, "content_block": fields},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index, **stop},
    ]


def text(index, words, **stop):
    return block(index, {"type": "text", "text": ""}, {"type": "text_delta", "text": words}, **stop)


def use(index, name, arguments, **stop):
    fields = {"type": "tool_use", "id": f"use{index}", "name": name, "input": {}}
    return block(index, fields, {"type": "input_json_delta", "partial_json": arguments}, **stop)


def turn_of(*blocks, reason="end_turn"):
    start, *_, ending, stop = events("anthropic", Say("x"))
    ending["delta"]["stop_reason"] = reason
    return sse(start, *(event for each in blocks for event in each), ending, stop)


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("claude-sonnet-5-6", 128_000),
        ("claude-opus-4-6", 128_000),
        ("claude-haiku-4-5-20251001", 64_000),
        ("claude-sonnet-4-20250514", 16_384),
        ("claude-opus-4-1", 16_384),
        ("some-deployment", 16_384),
    ],
)
async def test_a_reply_may_be_as_long_as_the_model_allows(serve, name, most):
    server = await serve(stream("anthropic", Say("Hi")))
    await ask(server.model(f"anthropic:{name}"))
    assert server.seen[0].body["max_tokens"] == most


async def test_a_maximum_that_is_refused_is_lowered(serve):
    refusal = Answer({"error": {"message": "max_tokens: 128000 > 32000"}}, 400)
    server = await serve(refusal, stream("anthropic", Say("Hi")))
    await ask(server.model("anthropic"))
    assert [seen.body["max_tokens"] for seen in server.seen] == [128_000, 16_384]


async def test_a_compaction_goes_back_whole(serve):
    delta = {"type": "compaction_delta", "content": "So far.", "encrypted_content": "SEALED"}
    opening = {"type": "compaction", "content": None, "encrypted_content": None}
    server = await serve(turn_of(block(0, opening, delta), text(1, "Hi")))
    model = server.model("anthropic")
    await ask(model, HELLO, await ask(model), HELLO)
    assert server.seen[1].body["messages"][1]["content"][0] == delta | {"type": "compaction"}


@pytest.mark.parametrize(
    "withdrawn", [use(3, "pay", '{"to":', incomplete=True), text(3, "Half", incomplete=True)]
)
async def test_only_the_calls_of_the_model_that_took_over_count(serve, withdrawn):
    thought = block(0, {"type": "thinking", "thinking": "", "signature": "signed"})
    before = [thought, text(1, "Well. "), use(2, "pay", '{"to":"a"}'), withdrawn]
    after = [block(3, FALLBACK), text(4, "Looking."), use(5, "look", "{}")]
    server = await serve(turn_of(*before, *after, reason="tool_use"))
    model, heard = server.model("anthropic"), Heard()
    turn = await ask(model, heard=heard)
    assert (turn.text, turn.stop, turn.hosted) == ("Well. Looking.", "end", ())
    assert [call.name for call in turn.calls] == [call.name for call in heard.calls] == ["look"]
    await ask(model, HELLO, turn, Results((ToolResult("ok"),)))
    replayed = server.seen[1].body["messages"][1]["content"]
    assert [each["type"] for each in replayed] == ["text", "fallback", "text", "tool_use"]


async def test_only_text_and_finished_hosted_calls_go_back_from_before_a_fallback(serve):
    search = {"type": "server_tool_use", "name": "web_search", "input": {}}
    kept = [
        search | {"id": "srvtoolu_1"},
        {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []},
        FALLBACK,
    ]
    dropped = [
        {"type": "connector_text", "connector_text": "Next,", "signature": "signed"},
        {"type": "redacted_thinking", "data": "sealed"},
        {"type": "a_later_kind"},
        search | {"id": "srvtoolu_2"},
    ]
    blocks = [block(n, fields) for n, fields in enumerate([*kept, *dropped, FALLBACK])]
    server = await serve(turn_of(*blocks, text(8, "Hi")))
    model = server.model("anthropic")
    await ask(model, HELLO, await ask(model), HELLO)
    assert server.seen[1].body["messages"][1]["content"][:-1] == [*kept, FALLBACK]


async def test_a_withdrawn_call_with_no_successor_cuts_the_turn(serve):
    reply = turn_of(use(0, "a", "{}"), use(1, "pay", "{}", incomplete=True), reason="tool_use")
    turn = await ask((await serve(reply)).model("anthropic"))
    assert ([call.name for call in turn.calls], turn.stop) == (["a"], "length")


def iteration(kind, tokens, **fields):
    cache = {"cache_creation_input_tokens": 0, "cache_read_input_tokens": 0}
    return {"type": kind, "input_tokens": tokens, "output_tokens": 20, **cache, **fields}


async def billed(serve, name, usage, **options):
    reply = whole("anthropic", Say("Hi")) | {"model": name}
    reply["usage"] |= usage
    BetaMessage.model_validate(reply)
    model = (await serve(reply)).model(f"anthropic:{name}", **options)
    usage = (await ask(model)).usage
    return usage, model.cost(usage)


@pytest.mark.parametrize("price", [None, Price(1, 5, 0.1, 1.25)])
async def test_a_cache_write_for_an_hour_costs_more(serve, price):
    kept = {"ephemeral_1h_input_tokens": 30_000, "ephemeral_5m_input_tokens": 10_000}
    counts = {"cache_creation_input_tokens": 40_000, "cache_creation": kept}
    _, cost = await billed(serve, "claude-haiku-4-5", counts, price=price)
    assert cost == pytest.approx((100 + 20 * 5 + 30_000 * 2 + 10_000 * 1.25) / 1e6)


async def test_tokens_outside_the_totals_are_counted(serve):
    counts = {"iterations": [iteration("compaction", 5000), iteration("message", 100)]}
    usage, _ = await billed(serve, "claude-haiku-4-5", counts)
    assert usage == Usage(5100, 40)


@pytest.mark.parametrize("kinds", [("advisor_message", "message"), ("message", "fallback_message")])
async def test_another_model_within_the_turn_is_billed_at_its_own_price(serve, kinds):
    iterations = [
        iteration(kinds[0], 1000, model="claude-opus-4-5"),
        iteration(kinds[1], 100, model="claude-haiku-4-5"),
    ]
    usage, cost = await billed(serve, "claude-haiku-4-5", {"iterations": iterations})
    assert usage.input_tokens == 1100
    assert cost == pytest.approx((1000 * 5 + 20 * 25 + 100 + 20 * 5) / 1e6)


@pytest.mark.parametrize(
    "error",
    [
        {"type": "rate_limit_error", "details": {"error_code": "contract_spend_limit_reached"}},
        {"details": {"error_code": "linked_organization_spend_limit_reached"}},
        {"code": "project_spend_limit_exceeded"},
        {"code": "credit_balance_exhausted"},
    ],
)
async def test_a_spend_limit_is_not_waited_for(serve, error):
    server = await serve(Answer({"error": error}, 429))
    with pytest.raises(ModelError):
        await ask(server.model("anthropic"))
    spare = (await serve(stream("gemini", Say("Hi")))).model("gemini")
    assert (await ask(server.model("anthropic", fallback=spare))).text == "Hi"
    assert len(server.seen) == 2
