"""Whole runs against servers that enforce each provider's rules."""

import asyncio
import json
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from tests.models.loopback import PROVIDERS, Answer
from tests.models.replies import Say, calls, whole
from tests.models.rules import Service, history_of
from toolbound import AsyncAgent, Limits, Media, Tool, Toolbox, Usage, handoff, tool
from toolbound.core.errors import ConfigurationError

each_provider = pytest.mark.parametrize("provider", PROVIDERS)


@pytest.fixture
def play(serve):
    async def run(provider, tools, *script, stream=True, **options):
        service = Service(provider, *script)
        model = (await serve(service)).model(provider, stream=stream)
        finished = await AsyncAgent(model, tools, store=":memory:", **options).run("Go ahead.")
        assert service.refused == [] and service.script == []
        assert finished.status == "done"
        return finished, service.accepted

    return run


def codes(run):
    return [call.error and call.error.code for call in run.calls]


@each_provider
@pytest.mark.parametrize("stream", [True, False])
async def test_parallel_reads_then_a_write(play, provider, stream):
    refunds = []

    @tool.read(trusted=True)
    def get_order(order_id: str, detail: int = 2) -> dict:
        """Look up an order."""
        return {"id": order_id, "detail": detail}

    @tool.write
    def refund(order_id: str, amount: Decimal) -> None:
        """Refund an order."""
        refunds.append((order_id, amount))

    run, sent = await play(
        provider,
        [get_order, refund],
        calls(("get_order", {"order_id": "A", "detail": None}), ("get_order", {"order_id": "B"})),
        calls(("refund", {"order_id": "A", "amount": "4.10"})),
        Say("Refunded."),
        stream=stream,
        instructions="Be brief.",
    )
    assert (run.output, codes(run), run.usage.total_tokens) == ("Refunded.", [None] * 3, 360)
    assert refunds == [("A", Decimal("4.10"))]
    assert json.dumps(sent[-1]).count(r"\"detail\":2") == 2


@each_provider
async def test_a_reused_id_still_pairs_each_result_with_its_call(play, provider):
    tickets = iter([11, 12, 13])

    @tool.write(repeatable=True)
    def next_ticket() -> int:
        """Take a ticket."""
        return next(tickets)

    same = calls(("next_ticket", {}, "same"))
    _, sent = await play(provider, [next_ticket], same, same, same, Say("Done."))
    text = json.dumps(history_of(sent[-1]))
    assert text.index('"11"') < text.index('"12"') < text.index('"13"')


@pytest.mark.parametrize("provider", ["openai", "openai-chat", "anthropic"])
async def test_empty_arguments_are_an_empty_object(play, provider):
    @tool.read
    def count_hives() -> int:
        """Count the hives."""
        return 4

    @tool.read
    def open_hive(n: int) -> int:
        """Open a hive."""
        return n

    script = [calls(("count_hives", text), ("open_hive", text)) for text in ("", "  ")]
    run, _ = await play(provider, [count_hives, open_hive], *script, Say("Done."))
    assert codes(run) == [None, "INVALID_ARGUMENTS"] * 2
    assert run.calls[1].error.message.count("n:") == 1


@each_provider
@pytest.mark.parametrize("admitted", [True, False])
async def test_a_cut_off_call_never_runs(play, provider, admitted):
    written = []

    @tool.write
    def write_card(to: str, text: str = "") -> None:
        """Write a card."""
        written.append(to)

    cut = Say(calls=(("write_card", '{"to":"desk","text":"Many hap'),), cut=admitted)
    run, _ = await play(provider, [write_card], cut, Say("Sorry."))
    assert written == [] and codes(run)[0] in ("CUT_OFF", admitted or "INVALID_ARGUMENTS")


async def test_constraints_that_gemini_is_not_sent_still_hold(play):
    @tool.read
    def stack(n: Annotated[int, Field(gt=0, multiple_of=5)] | None = None) -> int:
        """Stack boxes."""
        return n

    made = calls(*(("stack", {"n": n}) for n in (0, 7, 10)))
    run, _ = await play("gemini", [stack], made, Say("Done."))
    assert codes(run) == ["INVALID_ARGUMENTS", "INVALID_ARGUMENTS", None]


async def test_a_root_combinator_that_anthropic_is_not_sent_still_holds(play):
    schema = {
        "type": "object",
        "properties": {"chip": {"type": "string"}, "collar": {"type": "string"}},
        "anyOf": [{"required": ["chip"]}, {"required": ["collar"]}],
    }
    tools = [
        Tool.from_schema({"name": name, "input_schema": given}, lambda **_: 1, effect="read")
        for name, given in [("find_pet", schema), ("other", {"type": "object"})]
    ]
    made = calls(("find_pet", {}), ("find_pet", {"chip": "77"}))
    run, sent = await play("anthropic", tools, made, Say("Done."))
    assert codes(run) == ["INVALID_ARGUMENTS", None]
    assert [one["name"] for one in sent[0]["tools"][:2]] == ["find_pet", "other"]


async def test_a_bound_too_large_for_a_grammar_still_holds(play):
    @tool.read
    def ring_bell() -> bool:
        """Ring the bell."""
        return True

    @tool.read
    def save_essay(body: Annotated[str, Field(max_length=90_000)]) -> bool:
        """Check an essay."""
        return True

    made = calls(("ring_bell", {}), ("save_essay", {"body": "x" * 90_001}))
    run, sent = await play("llamacpp", [ring_bell, save_essay], made, Say("Done."), stream=False)
    assert codes(run) == [None, "INVALID_ARGUMENTS"]
    assert '"maxLength"' not in json.dumps(sent[0]["tools"][1])


@each_provider
async def test_structured_output_is_validated_and_asked_for_again(play, provider):
    class Verdict(BaseModel):
        late: bool
        days: int = 1

    script = Say('{"late": "perhaps"}'), Say('{"late": true, "days": null}')
    run, _ = await play(provider, [], *script, output=Verdict)
    assert run.output == Verdict(late=True, days=1)


async def test_a_call_that_the_provider_rejected_is_fed_back(serve):
    error = {"code": "tool_use_failed", "message": "missing properties: 'name'"}
    server = await serve(Answer({"error": error}, 400), whole("groq", Say("Sorry.")))
    run = await AsyncAgent(server.model("groq"), [], store=":memory:").run("Go ahead.")
    assert run.output == "Sorry."
    assert "missing properties" in server.seen[1].body["messages"][-1]["content"]


@each_provider
async def test_old_results_give_way_when_the_provider_reports_an_overflow(serve, provider):
    @tool.read
    def page(n: int) -> str:
        """Read a page."""
        return "words " * 1000

    service = Service(provider, *(calls(("page", {"n": n})) for n in range(8)), Say("Read."))
    overflow = Answer({"error": {"message": "prompt is too long"}}, 400)
    server = await serve(lambda seen: overflow if len(seen.raw) > 25_000 else service(seen))
    run = await AsyncAgent(server.model(provider), [page], store=":memory:").run("Go ahead.")
    assert (run.output, service.refused) == ("Read.", [])
    assert len(server.seen) > len(service.accepted)


async def test_a_stored_conversation_moves_between_providers_and_keeps_their_state(serve, tmp_path):
    @tool.read
    def oil() -> int:
        """Oil a gear."""
        return 1

    services = [Service(name, *[calls(("oil", {})), Say("Oiled.")] * 2) for name in PROVIDERS]
    models = [(await serve(service)).model(service.provider) for service in services]
    for model in models * 2:
        agent = AsyncAgent(model, [oil], store=tmp_path / "store.db")
        assert (await agent.run("Again.", conversation="one")).output == "Oiled."
    for service in services:
        kept = sum(
            signature in json.dumps(service.accepted[-1]) for signature in service.signatures
        )
        assert kept == {"openai": 3, "anthropic": 3, "gemini": 2}.get(service.provider, 0)


async def test_a_cost_limit_counts_the_price_and_needs_one(serve):
    server = await serve(whole("anthropic", Say("Hi")))
    options = {"store": ":memory:", "limits": Limits(cost=1.0)}
    assert (await AsyncAgent(server.model("anthropic"), **options).run("Hello")).usage.cost > 0
    with pytest.raises(ConfigurationError, match="price"):
        await AsyncAgent(server.model("anthropic:unheard-of"), **options).run("Hello")


async def test_a_cost_limit_counts_a_fallbacks_own_price_and_needs_one(serve):
    down, up = await serve(Answer({}, 503)), await serve(whole("anthropic", Say("Hi")))

    async def run(spare):
        model = down.model("openai", retries=0, price=(900, 900), fallback=spare)
        return await AsyncAgent(model, store=":memory:", limits=Limits(cost=1.0)).run("Hello")

    spare = up.model("anthropic")
    assert (await run(spare)).usage.cost == spare.cost(Usage(100, 20))
    with pytest.raises(ConfigurationError, match="anthropic:unheard-of"):
        await run(up.model("anthropic:unheard-of"))


async def test_a_refused_turn_ends_the_run_even_if_it_holds_a_call(serve):
    @tool.write
    def pay() -> None:
        pytest.fail("it ran")

    refused = whole("anthropic", calls(("pay", {}))) | {"stop_reason": "refusal"}
    service = Service("anthropic", Say("Hi"))
    server = await serve(refused | {"content": refused["content"][1:]}, service)
    agent = AsyncAgent(server.model("anthropic"), [pay], store=":memory:")
    run = await agent.run("Pay.")
    assert (run.status, codes(run), len(server.seen)) == ("failed", ["CUT_OFF"], 1)
    assert "refused" in run.reason
    assert (await agent.run("Hello.", conversation=run.conversation)).output == "Hi"


async def test_a_declaration_in_geminis_older_spelling_is_a_tool(play):
    tags = {"type": "ARRAY", "items": {"type": "INTEGER", "nullable": True}}
    parameters = {"type": "OBJECT", "properties": {"type": tags}}
    label = Tool.from_schema({"name": "label", "parameters": parameters}, lambda **_: 1, "read")
    made = calls(("label", {"type": [1, None]}), ("label", {"type": [True]}))
    run, _ = await play("gemini", [label], made, Say("Done."))
    assert codes(run) == [None, "INVALID_ARGUMENTS"]


def with_openai(url, box):
    from openai import OpenAI

    with OpenAI(api_key="none", base_url=url) as client:
        items = [{"role": "user", "content": "Refund A"}]
        while True:
            tools = box.schemas("openai")
            reply = client.responses.create(model="m", input=items, tools=tools, store=False)
            if not (results := box.respond(reply)):
                return reply.output_text
            items += [*reply.output, *results]


def with_openai_chat(url, box):
    from openai import OpenAI

    with OpenAI(api_key="none", base_url=url) as client:
        messages = [{"role": "user", "content": "Refund A"}]
        while True:
            tools = box.schemas("openai-chat")
            reply = client.chat.completions.create(model="m", messages=messages, tools=tools)
            if not (results := box.respond(reply)):
                return reply.choices[0].message.content
            messages += [reply.choices[0].message, *results]


def with_anthropic(url, box):
    from anthropic import Anthropic

    with Anthropic(api_key="none", base_url=url) as client:
        messages = [{"role": "user", "content": "Refund A"}]
        while True:
            tools = box.schemas("anthropic")
            reply = client.messages.create(model="m", max_tokens=9, messages=messages, tools=tools)
            if not (results := box.respond(reply)):
                return reply.content[-1].text
            messages += [{"role": "assistant", "content": reply.content}, *results]


@pytest.mark.parametrize(
    ("provider", "loop"),
    [("openai", with_openai), ("openai-chat", with_openai_chat), ("anthropic", with_anthropic)],
)
async def test_an_official_sdk_drives_a_toolbox(serve, provider, loop):
    refunds = []

    @tool.write
    def refund(order_id: str) -> None:
        """Refund an order."""
        refunds.append(order_id)

    made = calls(("refund", {"order_id": "A"}))
    service = Service(provider, made, made, Say("Refunded."))
    box = Toolbox([refund], store=":memory:")
    assert await asyncio.to_thread(loop, (await serve(service)).url, box) == "Refunded."
    assert (refunds, service.refused) == (["A"], [])
    assert "DUPLICATE" in json.dumps(service.accepted[-1])


@each_provider
async def test_a_stored_chat_may_open_with_a_greeting(service, provider):
    _, model = await service(provider, Say("Yes."))
    old = [{"role": "assistant", "content": "How can I help?"}]
    assert (await AsyncAgent(model).run("Open today?", history=old)).output == "Yes."


async def test_a_conversation_goes_on_with_a_model_that_does_not_take_an_earlier_file(service):
    _, hearing = await service("gemini", calls(("transfer_to_billing", {})))
    server, deaf = await service("anthropic", Say("One."), Say("Two."))
    agent = AsyncAgent(hearing, [handoff(AsyncAgent(deaf, name="billing"))])
    prompts = [["Listen.", Media(b"RIFF", "audio/wav")], "Well?"]
    assert [(await agent.run(p, conversation="c")).output for p in prompts] == ["One.", "Two."]
    assert "cannot be shown to this model" in json.dumps(server.accepted[-1])
